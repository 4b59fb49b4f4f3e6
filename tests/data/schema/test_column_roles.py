"""Inference of the role of each column of an edge list."""

import pandas as pd
import pytest

from gnnlit.data import load_graph, read_triples
from gnnlit.errors import GnnlitError


def format_table(header, row_template, triples):
    """Format `triples` as text. The template's fields are h, r, t, the index i and a weight w."""
    rows = (
        row_template.format(h=head, r=relation, t=tail, i=index, w=f"0.{index + 1}")
        for index, (head, relation, tail) in enumerate(triples)
    )
    return "\n".join([header, *rows] if header else rows) + "\n"


def with_default_relation(triples):
    return {(head, "edge", tail) for head, _, tail in triples}


@pytest.mark.parametrize(
    ("header", "row_template"),
    [
        ("node1,relation,node2,source", "{h},{r},{t},survey"),
        ("source,source_id,type,target_id", "survey,{h},{r},{t}"),
        ("id,node1,label,node2", "e{i},{h},{r},{t}"),
        ("source,from,to,type", "survey,{h},{t},{r}"),
        ("source,target,type,start,end", "{h},{t},{r},2020-01-01,2021-01-01"),
        ("source,target,type,start,end", "{h},{t},{r},1990,2001"),
        (":START_ID(Person),:END_ID(Town),:TYPE,since:int", "{h},{t},{r},{i}"),
        ("~id,~from,~to,~label", "{i},{h},{t},{r}"),
        ("Source,Target,Type,Id,Label,Weight", "{h},{t},Directed,{i},{r},1"),
        ("subject,predicate,object,relation", "{h},{r},{t},RO:1"),
        ("source,target,type,label", "{h},{t},{r},is {r}"),
        ("source,target,verb", "{h},{t},{r}"),
        ("head,relation,value", "{h},{r},{t}"),
        ("person,town,relation", "{h},{t},{r}"),
        ("person,town,type,weight", "{h},{t},{r},{w}"),
        ("who,does,where", "{h},{r},{t}"),
        ("node1,label,node2,node1;label,node2;label", "{h},{r},{t},Name {i},Town {i}"),
        ("head_type,head,relation,tail_type,tail", "person,{h},{r},town,{t}"),
    ],
)
def test_roles_are_assigned_by_column_name(read_text_graph, visit_triples, header, row_template):
    assert read_text_graph(format_table(header, row_template, visit_triples))[0] == set(
        visit_triples
    )


@pytest.mark.parametrize(
    ("header", "row_template", "ignored"),
    [
        ("", "{h},{t}", ""),
        ("", "{h} {t}", ""),
        ("% sym unweighted\n% 36 12 8", "{h}   {t}", ""),
        ("# A network, made up\n# Nodes: 20\tEdges: 36\tDirected\n# From\tTo", "{h}\t{t}", ""),
        ("person,town", "{h},{t}", ""),
        (",person,town", "{i},{h},{t}", ""),
        ("source,target,weight", "{h},{t},{w}", "'weight'"),
        ("source,target,weight", "{h},{t},2", "'weight'"),
        ("source,target,label,remarks", "{h},{t},{w},checked", "'label', 'remarks'"),
        ("src,dst,seen", "{h},{t},2020-01-01", "'seen'"),
        ("userId,placeId,rating,timestamp", "{h},{t},4,88{i}", "'rating', 'timestamp'"),
        ("Source,Target,Type,Id,Label,Weight", "{h},{t},Undirected,{i},,1", "'Type', 'Id'"),
    ],
)
def test_edge_list_without_relation_gets_default_relation(
    read_text_graph, visit_triples, header, row_template, ignored
):
    actual, notes = read_text_graph(format_table(header, row_template, visit_triples))
    assert actual == with_default_relation(visit_triples)
    assert "with the one relation 'edge'" in notes
    assert ignored in notes


def test_headerless_weight_column_needs_overlapping_endpoints(read_text_graph, visit_triples):
    with pytest.raises(GnnlitError, match="--columns"):
        read_text_graph(format_table("", "{h} {t} {w}", visit_triples))
    assert read_text_graph("a b 0.5\nb c 1.5\n")[0] == {("a", "edge", "b"), ("b", "edge", "c")}


@pytest.mark.parametrize(
    ("header", "row_template", "columns"),
    [
        ("", "{h},{t},{r}", {"head": 1, "relation": 3, "tail": 2}),
        ("", "{r},{h},{t}", {"head": 2, "relation": 1, "tail": 3}),
        ("", "{h},{r},{t},{w}", {"head": "1", "relation": "2", "tail": "3"}),
        ("a,b,c", "{h},{t},{r}", {"head": "a", "relation": "c", "tail": "b"}),
        ("kind,x_index,x,y_index,y", "{r},{i},{h},{i},{t}", {"head": 3, "relation": 1, "tail": 5}),
        (
            "from,to,source,target,type",
            "{h},{t},a,b,{r}",
            {"head": "From", "relation": 5, "tail": "to"},
        ),
        ("source,target,type,label", "{h},{t},road,{r}", {"relation": "label"}),
        ("who,relation,target,source", "{h},{r},{t},survey", {"head": 1, "relation": 2, "tail": 3}),
        ("source,target,mode,verb", "{h},{t},road,{r}", {"relation": "verb"}),
    ],
)
def test_ambiguous_roles_are_rejected_until_columns_is_given(
    read_text_graph, visit_triples, header, row_template, columns
):
    content = format_table(header, row_template, visit_triples)
    with pytest.raises(GnnlitError, match=r"(?s)cannot tell .*--columns.*\n  2  "):
        read_text_graph(content)
    assert read_text_graph(content, columns=columns)[0] == set(visit_triples)


@pytest.mark.parametrize("row_template", ["{0} {1} {2}", "{0} {1} 10820409{0}{1}", "r{2} {0} {1}"])
def test_reordered_integer_columns_are_rejected(read_text_graph, row_template):
    rows = [
        row_template.format(head, (head + step) % 20, step % 2)
        for head in range(20)
        for step in (1, 2)
    ]
    with pytest.raises(GnnlitError, match="--columns"):
        read_text_graph("\n".join(rows))


@pytest.mark.parametrize(
    ("header", "row_template"),
    [
        ("Person;Stadt;Gewicht", "{h};{t};0,{i}5"),
        ("id,name,age", "{i},{h} {i},3{i}"),
        ("drug,target,source", "{h},{t},survey"),
    ],
)
def test_entity_column_is_not_read_as_relation(
    read_text_graph, visit_triples, header, row_template
):
    with pytest.raises(GnnlitError, match="--columns"):
        read_text_graph(format_table(header, row_template, visit_triples))


def test_headerless_integer_ratings_are_rejected(read_text_graph):
    with pytest.raises(GnnlitError, match="--columns"):
        read_text_graph("".join(f"{i % 12} {12 + i % 8} {1 + i % 5}\n" for i in range(24)))


def test_user_and_movie_ids_have_separate_id_spaces(write_file, get_triples):
    path = write_file("ratings.csv", "userId,movieId,rating\n1,1,4\n1,2,5\n2,1.0,3\n")
    graph = load_graph(path, literals=write_file("films.csv", "movieId,year\n2,1999\n"), holdout=0)
    assert graph.entities == ["movie/1", "movie/2", "user/1", "user/2"]
    assert ("user/2", "edge", "movie/1") in get_triples(graph)
    assert graph.literals.numbers[1].tolist() == [1999]
    assert load_graph(path, columns={"head_type": ""}, holdout=0).entities == ["1", "2"]
    follows_path = write_file("follows.csv", "user_id,author_id\n1,2\n2,1\n1,1\n")
    assert load_graph(follows_path, holdout=0).entities == ["1", "2"]


def test_total_row_below_edges_is_skipped(read_text_graph):
    actual, notes = read_text_graph("source,target,weight\nTotal,b,1\nb,c,2\nTotal,,3\n")
    assert actual == {("Total", "edge", "b"), ("b", "edge", "c")}
    assert "line 4: skipped as a total" in notes


def test_many_relations_among_few_entities_are_accepted(read_text_graph):
    rows = [
        f"{head},{relation},{(head + relation) % 5}" for head in range(5) for relation in range(20)
    ]
    assert len(read_text_graph("\n".join(rows))[0]) == 100


def test_columns_without_relation_gives_default_relation(read_text_graph, visit_triples):
    actual, _ = read_text_graph(
        format_table("", "{h},{r},{t}", visit_triples), columns={"head": 1, "tail": 3}
    )
    assert actual == with_default_relation(visit_triples)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"head": "who", "tail": "tail"}, "which column 'who' is"),
        ({"head": 1, "tail": 9}, "which column 9 is"),
        ({"head": 1}, "both head and tail"),
        ({"head": 1, "tail": "head"}, "one column twice"),
        ({"subject": 1}, "no role 'subject'"),
    ],
)
def test_invalid_columns_option_is_rejected(read_text_graph, columns, message):
    with pytest.raises(GnnlitError, match=message):
        read_text_graph("head,relation,tail\na,r,b\n", columns=columns)


def test_unused_options_are_rejected(read_text_graph):
    with pytest.raises(GnnlitError, match="no table of edges for --columns"):
        read_text_graph("<a> <r> <b> .", "g.nt", columns={"head": 1, "tail": 3})
    with pytest.raises(GnnlitError, match="--key who names no column"):
        read_text_graph("a,r,b", key="who")


def test_positional_roles_of_data_frame_are_noted():
    graph = load_graph(pd.DataFrame({"a": ["x"], "b": ["r"], "c": ["y"]}), holdout=0)
    assert graph.notes == ["the data frame: read 'a' as head, 'b' as relation, 'c' as tail."]


@pytest.mark.parametrize(
    ("label_name", "true_text", "false_text"),
    [
        ("label", 1, -1),
        ("Label", "1.00", "0E+00"),
        ("truth", "TRUE", "no"),
        ("negated", "", "True"),
    ],
)
def test_false_rows_are_stored_separately(
    write_file, get_triples, label_name, true_text, false_text
):
    path = write_file(
        "g.csv", f"head,relation,tail,{label_name}\na,r,b,{true_text}\nb,r,c,{false_text}\n"
    )
    graph = load_graph(path, holdout=0)
    assert get_triples(graph) == {("a", "r", "b")}
    assert graph.false_triples["train"].tolist() == [[1, 0, 2]]
    assert graph.summary()["false_triples"] == 1
    assert read_triples(path)["tail"].tolist() == ["b"]
    assert read_triples(path, labelled=True)["label"].tolist() == [True, False]


def test_label_column_is_detected_without_relation_or_header(read_text_graph):
    assert read_text_graph("source,target,label\na,b,1\nb,c,0\n")[0] == {("a", "edge", "b")}
    columns = {"head": 1, "relation": 2, "tail": 3}
    assert read_text_graph("a,r,b,1\nb,r,c,-1\n", columns=columns)[0] == {("a", "r", "b")}
    assert len(read_text_graph("a,r,b,1\nb,r,c,-1\n", columns=columns | {"label": ""})[0]) == 2


def test_invalid_label_is_rejected(read_text_graph):
    with pytest.raises(GnnlitError, match=r"line 4: the label column 'label' contains 'maybe'"):
        read_text_graph("head,relation,tail,label\na,r,b,1\nb,r,c,0\nc,r,d,maybe\n")


@pytest.mark.parametrize(
    "content",
    [
        "head_type,head_id,relation,tail_type,tail_id\nperson,0,r,town,0\n",
        ":START_ID(person),:END_ID(town),:TYPE\n0,0,r\n",
    ],
)
def test_ids_shared_by_types_are_qualified(write_file, get_triples, content):
    sizes = pd.DataFrame({"id": [0, 0], "type": ["person", "town"], "size": [2, 900]})
    graph = load_graph(write_file("g.csv", content), literals=sizes, holdout=0)
    assert get_triples(graph) == {("person/0", "r", "town/0")}
    assert graph.literals.numbers[:, 0].tolist() == [2, 900]


def test_float_ids_are_merged_with_integer_ids(read_text_graph):
    assert read_text_graph("1,r,2.0\n2,r,7.0\n007,r,1.0\n")[0] == {
        ("1", "r", "2"),
        ("2", "r", "7"),
        ("007", "r", "1"),
    }
    assert ("1", "r", "1.0") in read_text_graph("1,r,1.0\n1.5,r,1\n")[0]


def test_literal_tails_become_attributes(write_file, get_triples):
    rows = [
        "a\tknows\tb",
        "a\tage\t30\nb\tage\t41",
        "a\theight\t1.5\nb\theight\t2",
        "a\tborn\t2001-01-01",
        'b\tmotto\t"carpe diem"@la',
        "a\tbought\t17\na\tbought\t18",
    ]
    path = write_file("g.tsv", "\n".join(rows))
    graph = load_graph(path, holdout=0)
    assert get_triples(graph) == {("a", "knows", "b"), ("a", "bought", "17"), ("a", "bought", "18")}
    assert graph.literals.attributes == ["age", "born", "height"]
    assert graph.literals.numbers[graph.entities.index("a")].tolist() == [30, 2001, 1.5]
    assert graph.literals.categories["motto"].values == ["carpe diem"]
    graph = load_graph(path, holdout=0, kinds={"age": "entity", "bought": "number"})
    assert graph.relations == ["age", "knows"]


def test_integer_tails_can_remain_entities(read_text_graph):
    assert len(read_text_graph("1,knows,2\n2,gender,90\n1,gender,91\n")[0]) == 3
    assert len(read_text_graph("u1,lives in,7\nu2,lives in,8\n")[0]) == 2
