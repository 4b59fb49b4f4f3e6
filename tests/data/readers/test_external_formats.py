"""Reading of the files, directories and objects that other tools produce."""

import json
import zipfile

import networkx as nx
import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

from gnnlit.data import load_graph, read_triples
from gnnlit.errors import GnnlitError

ROWS = [("Åsa", "lives in", "Elm"), ("Bo", "knows", "Åsa"), ("Bo", "lives in", "Elm")]
FRAME = pd.DataFrame(ROWS, columns=["head", "relation", "tail"])
LINKS = [{"source": head, "target": tail, "type": relation} for head, relation, tail in ROWS]
NODES = [{"id": "Åsa", "age": 30}, {"id": "Bo", "age": 41.5}, {"id": "Elm"}, {"id": "Zed"}]
N_TRIPLES = "".join(f"<{head}> <{relation}> <{tail}> .\n" for head, relation, tail in ROWS)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        *(
            ("g.json", FRAME.to_json(orient=orient))
            for orient in ("records", "columns", "index", "split", "values", "table")
        ),
        ("g.json", json.dumps(FRAME.to_dict("list"))),
        ("g.json", "\ufeff" + json.dumps({"version": 1, "result": {"edges": LINKS}}, indent=2)),
        ("g.json", json.dumps({"elements": {"edges": [{"data": link} for link in LINKS]}})),
        ("g.json", FRAME.to_json(orient="records", lines=True)),
        ("g.jsonl.gz", "\r\n\r\n".join(map(json.dumps, ROWS))),
        ("g.csv.bz2", FRAME.to_csv()),
        ("g.CSV.xz", FRAME.to_csv()),
        ("g.nt.bz2", N_TRIPLES),
        ("g.txt", "# a dump\n" + N_TRIPLES),
    ],
)
def test_file_formats_give_same_triples(read_text_graph, name, content):
    assert read_text_graph(content, name)[0] == set(ROWS)


@pytest.mark.parametrize(
    "source",
    [
        ROWS,
        set(ROWS),
        LINKS,
        [list(row) for row in ROWS],
        np.array(ROWS),
        FRAME.to_records(False),
        FRAME.to_dict("list"),
        pa.table(FRAME),
    ],
)
def test_arrays_and_lists_give_same_triples(get_triples, source):
    assert get_triples(load_graph(source, holdout=0)) == set(ROWS)
    assert get_triples(load_graph({"train": source})) == set(ROWS)
    assert set(read_triples(source).itertuples(index=False)) == set(ROWS)


@pytest.mark.parametrize(
    "literals",
    [
        [("Bo", "age", 4)],
        np.array([["Bo", "age", "4"]]),
        [{"id": "Bo", "age": 4}],
        [[("Bo", "age", 4)]],
    ],
)
def test_literals_can_be_arrays_and_lists(literals):
    assert load_graph(ROWS, literals=literals, holdout=0).literals.numbers[0].tolist() == [4]


@pytest.mark.parametrize(
    "source_format", ["networkx", "graphml", "xml", "json", "xlsx", "directory", "frames"]
)
def test_node_and_edge_tables_give_same_graph(tmp_path, write_file, get_triples, source_format):
    source = nx.MultiDiGraph()
    source.add_nodes_from(
        (node["id"], {key: node[key] for key in node if key != "id"}) for node in NODES
    )
    source.add_edges_from(
        (head, tail, {"type": relation, "source": "survey"}) for head, relation, tail in ROWS
    )
    frames = {"nodes": pd.DataFrame(NODES), "edges": pd.DataFrame(LINKS)}
    if source_format in ("graphml", "xml"):
        nx.write_graphml(source, source := tmp_path / f"g.{source_format}")
    elif source_format == "json":
        source = write_file(
            "g.json", json.dumps({"directed": True, "nodes": NODES, "links": LINKS})
        )
    elif source_format == "xlsx":
        with pd.ExcelWriter(source := tmp_path / "g.xlsx") as workbook:
            pd.DataFrame({"About": ["Made by hand"]}).to_excel(
                workbook, sheet_name="Notes", index=False
            )
            for name, frame in frames.items():
                frame.to_excel(workbook, sheet_name=name, index=False)
    elif source_format == "directory":
        for name, frame in frames.items():
            source = write_file(f"data/{name}.csv", frame.to_csv(index=False)).parent
    elif source_format == "frames":
        source = frames
    graph = load_graph(source, holdout=0)
    assert get_triples(graph) == set(ROWS)
    assert graph.entities == ["Bo", "Elm", "Zed", "Åsa"]
    np.testing.assert_array_equal(graph.literals.numbers[:, 0], [41.5, np.nan, np.nan, 30])


def test_undirected_edges_are_read_in_both_directions(tmp_path, write_file, get_triples):
    source = nx.Graph([((0, 1), 2)])
    nx.write_graphml(source, tmp_path / "g.graphml")
    as_json = {"directed": False, "nodes": [], "links": [{"source": "(0, 1)", "target": 2}]}
    for variant in (source, tmp_path / "g.graphml", write_file("g.json", json.dumps(as_json))):
        assert get_triples(load_graph(variant, holdout=0)) == {
            ("(0, 1)", "edge", "2"),
            ("2", "edge", "(0, 1)"),
        }


def test_multigraph_keys_are_relations(get_triples):
    source = nx.MultiDiGraph([(head, tail, relation, {}) for head, relation, tail in ROWS])
    assert get_triples(load_graph(source, holdout=0)) == set(ROWS)


def test_graphml_defaults_and_labels_are_read(write_file, get_triples):
    path = write_file(
        "g.graphml",
        """<graphml><key id="k" for="node" attr.name="ok" attr.type="boolean"><default>1</default>
        </key><graph><node id="a"/><node id="b"><data key="k">false</data></node>
        <edge source="a" target="b" label="knows"/></graph></graphml>""",
    )
    graph = load_graph(path, holdout=0)
    assert get_triples(graph) == {("a", "knows", "b")}
    assert graph.literals.categories["ok"].codes.tolist() == [1, 0]


def test_d3_links_refer_to_node_indices(read_text_graph):
    content = {"nodes": [{"name": "a"}, {"name": "b"}], "links": [{"source": 1, "target": 0}]}
    assert read_text_graph(json.dumps(content), "g.json")[0] == {("1", "edge", "0")}


def test_workbook_sheets_can_be_splits_with_title(tmp_path, get_triples):
    workbook = openpyxl.Workbook()
    workbook.active.title = "Train"
    for row in [
        ["Who is where"],
        [],
        ["head", "relation", "tail"],
        *ROWS[:2],
        [7, "is", 12345678902],
    ]:
        workbook.active.append(row)
    workbook.create_sheet("test").append(ROWS[2])
    workbook.save(tmp_path / "g.xlsx")
    graph = load_graph(tmp_path / "g.xlsx")
    assert get_triples(graph) == {*ROWS[:2], ("7", "is", "12345678902")}
    assert get_triples(graph, "test") == {ROWS[2]}
    workbook.active["C5"] = None
    workbook.save(tmp_path / "g.xlsx")
    with pytest.raises(GnnlitError, match="sheet Train, row 5: the tail is missing"):
        load_graph(tmp_path / "g.xlsx")


@pytest.mark.parametrize(
    "files",
    [
        {
            "entity2id.txt": "3\nÅsa\t2\nBo 0\nElm\t1\n",
            "relation2id.txt": "2\r\nlives in\t0\r\nknows\t1\r\n",
            "train2id.txt": "2\n2 1 0\n0 2 1\n",
            "test2id.txt": "1\n0\t1\t0",
        },
        {
            "entity_ids.del": "2\tÅsa\n0\tBo\n1\tElm\n",
            "relation_ids.del": "0\tlives in\n1\tknows\n",
            "train.del": "2\t0\t1\n0\t1\t2\n",
            "test.del": "0\t0\t1\n",
        },
    ],
)
def test_openke_and_libkge_ids_are_mapped_to_names(write_file, get_triples, files):
    *_, test_path = (write_file(f"data/{name}", content) for name, content in files.items())
    graph = load_graph(test_path.parent)
    assert (get_triples(graph), get_triples(graph, "test")) == (set(ROWS[:2]), {ROWS[2]})
    test_path.write_text("0 0 1\n9 0 0\n")
    with pytest.raises(GnnlitError, match="line 2: the id 9 is not in"):
        load_graph(test_path.parent)
    test_path.write_text("0 0 1\n0 0\n")
    with pytest.raises(GnnlitError, match="line 2: expected head, "):
        load_graph(test_path.parent)


def test_literale_subdirectory_is_read_and_unread_files_are_noted(write_file):
    for name in ("README.md", ".DS_Store", "e1rel_to_e2.json", "literals/numerical_literals.npy"):
        write_file(f"data/{name}", "x")
    write_file("data/literals/numerical_literals.txt", "a\tage\t3\n")
    graph = load_graph(write_file("data/train.txt", "a\tr\tb\n").parent)
    assert graph.literals.numbers[0].tolist() == [3]
    assert "2 files ('e1rel_to_e2.json', 'literals/numerical_literals.npy')" in graph.notes[0]


@pytest.mark.parametrize("name", ["parts", "g.parquet", "data/train.parquet"])
def test_parquet_partitions_are_one_table(write_file, tmp_path, get_triples, name):
    directory = write_file(f"{name}/_SUCCESS", "").parent
    FRAME[:1].to_parquet(directory / "part-0.parquet", index=False)
    FRAME[1:].to_parquet(directory / "part-1.parquet", index=False)
    assert get_triples(load_graph(tmp_path / name.split("/")[0], holdout=0)) == set(ROWS)


def test_split_file_names_can_have_affixes(write_file, get_triples):
    write_file("data/kg_train.tsv", "a\tr\tb\n")
    graph = load_graph(write_file("data/test-00000-of-00001.jsonl", '["b", "r", "a"]').parent)
    assert (get_triples(graph), get_triples(graph, "test")) == (
        {("a", "r", "b")},
        {("b", "r", "a")},
    )


def test_directory_with_one_edge_list_reads_names(write_file):
    write_file("data/names.txt", "a\tAda\n")
    graph = load_graph(write_file("data/who.csv", "a,r,b\n").parent, holdout=0)
    assert (graph.names, graph.notes) == (["Ada", "b"], [])


def test_directory_of_rdf_files_is_one_graph(write_file, get_triples):
    write_file("data/one.nt", "<a> <r> <b> .")
    graph = load_graph(write_file("data/two.ttl", "<b> <r> <c> .").parent, holdout=0)
    assert get_triples(graph) == {("a", "r", "b"), ("b", "r", "c")}


def test_neo4j_import_files_use_id_spaces(write_file):
    write_file("data/people.csv", "personId:ID(Person),name,:LABEL\n1,Ann,Person\n")
    write_file("data/films.csv", "filmId:ID(Film),title\n1,Tides\n")
    roles = write_file("data/roles.csv", ":START_ID(Person),:END_ID(Film),:TYPE\n1,1,ACTED_IN\n")
    graph = load_graph(roles.parent, holdout=0)
    assert (graph.entities, graph.names) == (["Film/1", "Person/1"], ["Tides", "Ann"])


def test_directory_prefers_table_named_as_edges(write_file, get_triples):
    write_file("data/people.csv", "who,age\nBo,4\n")
    write_file("data/truth.csv", "head,relation,tail\nBo,knows,Elm\n")
    graph = load_graph(
        write_file("data/links.tsv", FRAME.to_csv(header=False, index=False)).parent, holdout=0
    )
    assert (get_triples(graph), graph.literals.attributes) == (set(ROWS), ["age"])
    assert "did not use 'truth'" in graph.notes[-1]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("g.jsonl", '["a", "r", "b"]\n\n["a", "r"]\n', "line 3: the tail is missing"),
        ("g.json", '[\n{"head": }]', "line 2: not valid JSON"),
        ("g.json", '{"a": {"b": 1}, "c": 2}', "contains no list of records"),
        ("g.json", '{"a": ["b"], "b": ["a"]}', "contains no list of records"),
        ("g.json", "", "has no triples"),
        ("g.json", '[["Åsa", "r", "b"]]'.encode("cp1252"), "--encoding"),
        ("g.graphml", "<graphml><graph>", "cannot be read.*line 1"),
        ("g.graphml", "<graphml/>", "has no triples"),
        ("g.sqlite", "not a database, though long enough" * 9, "not a database"),
        ("g.nt", "", "has no triples"),
    ],
)
def test_invalid_file_is_rejected(read_text_graph, name, content, message):
    with pytest.raises(GnnlitError, match=message):
        read_text_graph(content, name)


@pytest.mark.parametrize("suffix", [".gz", ".bz2", ".xz"])
def test_truncated_compressed_file_is_rejected(write_file, suffix):
    path = write_file("g.csv" + suffix, FRAME.to_csv())
    path.write_bytes(path.read_bytes()[:-12])
    with pytest.raises(GnnlitError, match="cannot be read"):
        load_graph(path)


def test_graphml_uses_requested_encoding(write_file, get_triples):
    graph = nx.path_graph([f"Åsa {number}" for number in range(200)], nx.DiGraph)
    path = write_file("g.graphml", "\n".join(nx.generate_graphml(graph)).encode("utf-16"))
    with pytest.raises(GnnlitError, match="--encoding"):
        load_graph(path)
    actual = get_triples(load_graph(path, encoding="utf-16", holdout=0))
    assert actual == {(head, "edge", tail) for head, tail in graph.edges}


def test_id_directory_file_names_ignore_case(write_file, get_triples):
    write_file("data/Entity_IDs.del", "0\ta\n1\tb\n")
    write_file("data/RELATION_IDS.DEL", "0\tr\n")
    write_file("data/train.DEL", "0\t0\t1\n")
    graph = load_graph(write_file("data/Test.del", "1\t0\t0\n").parent)
    assert (get_triples(graph), get_triples(graph, "test")) == (
        {("a", "r", "b")},
        {("b", "r", "a")},
    )


def test_unsupported_binary_format_error_names_format(tmp_path):
    FRAME.to_feather(path := tmp_path / "g.feather")
    with pytest.raises(GnnlitError, match=r"does not read \.feather files\. Save it as Parquet"):
        load_graph(path)


def write_zip(path, members):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def test_zipped_table_is_read_in_directory(write_file, get_triples):
    directory = write_file("data/ports.csv", "code,size\nEWR,5\nJFK,7\n").parent
    flights = "id,origin\n1,JFK\n"
    write_zip(
        directory / "flights.csv.zip", {"flights.csv": flights, "__MACOSX/._flights.csv": "\0"}
    )
    write_zip(directory / "old.csv.zip", {"a.csv": flights, "b.csv": flights})
    for _ in ("only the archive", "the archive beside its content"):
        graph = load_graph(directory, holdout=0)
        assert get_triples(graph) == {("flights/1", "flights.origin", "ports/JFK")}
        assert "did not read 1 file ('old.csv.zip')" in graph.notes[0]
        write_file("data/flights.csv", flights)


def test_multi_file_or_corrupt_zip_is_rejected(tmp_path):
    path = write_zip(tmp_path / "g.csv.zip", {"a.csv": "a,r,b", "b.csv": "b,r,c"})
    with pytest.raises(GnnlitError, match="Extract it"):
        load_graph(path)
    archive_bytes = write_zip(path, {"g.csv": "a,r,b\n"}).read_bytes()
    path.write_bytes(archive_bytes.replace(b"a,r,b", b"a,r,c"))
    with pytest.raises(GnnlitError, match="cannot be read: Bad CRC"):
        load_graph(path)
