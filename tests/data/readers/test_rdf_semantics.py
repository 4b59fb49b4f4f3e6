"""RDF datatypes, schema statements, reification and relative IRIs."""

import pytest

from gnnlit.data import load_graph
from gnnlit.utils.names import get_local_name

PREFIXES = """
    @prefix : <http://x.example/> . @prefix owl: <http://www.w3.org/2002/07/owl#> .
    @prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
    @prefix xsd: <http://www.w3.org/2001/XMLSchema#> .
"""


@pytest.fixture
def load_turtle(write_file):
    return lambda text, **options: load_graph(
        write_file("g.ttl", PREFIXES + text), holdout=0, **options
    )


@pytest.fixture
def get_local_triples(get_triples):
    return lambda graph: {" ".join(map(get_local_name, triple)) for triple in get_triples(graph)}


@pytest.mark.parametrize(
    ("first", "second", "attribute_type", "expected"),
    [
        ('"1234"^^xsd:string', '"777"^^xsd:string', "category", ["1234", "777"]),
        ('"01234"', '"12345"', "category", ["01234", "12345"]),
        ('"12"', '"7"', "number", [12, 7]),
        ('"1E10"^^xsd:hexBinary', '"2E20"^^xsd:hexBinary', "category", ["1e10", "2e20"]),
        ('"1"^^xsd:boolean', "true", "category", ["true"]),
        ('"2001+02:00"^^xsd:gYear', '"-0044"^^xsd:gYear', "date", [2001, -44]),
        ('"PT1M30S"^^xsd:duration', '"-P1DT0.5S"^^xsd:duration', "number", [90, -86400.5]),
        ("1.125", '"2.375"^^xsd:double', "number", [1.125, 2.375]),
    ],
)
def test_xsd_datatype_determines_attribute_type(
    load_turtle, first, second, attribute_type, expected
):
    literals = load_turtle(f":a :r :b ; :x {first} . :b :x {second} .", decimal=",").literals
    assert list(literals.kinds.values()) == [attribute_type]
    actual = [
        category.values for category in literals.categories.values()
    ] or literals.numbers.T.tolist()
    assert actual == [expected]


def test_schema_statements_are_dropped(load_turtle, get_local_triples):
    graph = load_turtle("""
        <http://x.example/> a owl:Ontology ; :creator :me .
        :knows a owl:ObjectProperty ; rdfs:label "knows" ;
            rdfs:domain [ a owl:Class ; owl:unionOf ( :Person :Firm ) ] .
        :Person a owl:Class ; rdfs:subClassOf :Agent,
            [ a owl:Restriction ; owl:onProperty :knows ] .
        :a a :Person, owl:NamedIndividual ; :knows :b ; owl:sameAs :c .
    """)
    assert get_local_triples(graph) == {"a type Person", "a knows b", "a sameAs c"}
    assert "left out 17 statements about the schema" in graph.notes[0]


def test_taxonomy_is_kept_as_graph(load_turtle, get_local_triples):
    assert get_local_triples(load_turtle(":Cat a owl:Class ; rdfs:subClassOf :Pet .")) == {
        "Cat subClassOf Pet"
    }


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("g.ttl", "<a> <r> <b> {| <by> <c> ; <sure> 0.9 |} ."),
        ("g.nt", '<a> <r> <b> .\n<< <a> <r> <b> >> <by> <c> .\n<c> <says> << <a> <r> "x" >> .\n'),
        ("g.nt", "<a> <r> <b> .\n<c> <says> <<( <a> <r> <b> )>> .\n"),
    ],
)
def test_reified_statements_are_dropped(read_text_graph, name, content):
    actual, notes = read_text_graph(content, name)
    assert actual == {("a", "r", "b")}
    assert "about other statements" in notes


def test_literal_of_non_entity_is_dropped(load_turtle, get_local_triples):
    graph = load_turtle(':a :r :b . :export :title "Made up" .')
    assert (get_local_triples(graph), graph.literals.kinds) == ({"a r b"}, {})


def test_relative_iris_match_across_files(write_file, get_triples):
    write_file("data/train.nt", "<a> <r> <#b> .\n<a> <r> <file:///c> .\n")
    write_file("data/literals.ttl", "<a> <age> 3 .")
    graph = load_graph(write_file("data/test.ttl", "<#b> <r> <a> .").parent)
    assert graph.entities == ["#b", "a", "file:///c"]
    assert get_triples(graph, "test") == {("#b", "r", "a")}
    assert graph.literals.numbers[1].tolist() == [3]


def test_terms_can_contain_spaces_and_brackets(read_text_graph, write_file):
    path = write_file("g.nt", '_:a <is in> <New York> .\n_:a <says> "x <y> z> . \\" <" .\n')
    graph = load_graph(path, holdout=0, kinds={"says": "text"})
    assert (graph.entities, graph.relations) == (["New York", "_:a"], ["is in"])
    assert graph.literals.texts[1] == 'x <y> z> . " <'


def test_batch_size_does_not_change_graph(read_text_graph, monkeypatch):
    content = "".join(f"<e{i}> <r{i % 3}> <e{i * 7 % 20}> .\n" for i in range(20))
    expected = read_text_graph(content, "g.nt")
    monkeypatch.setattr("gnnlit.data.readers.rdf._STATEMENTS_PER_BATCH", 3)
    monkeypatch.setattr("gnnlit.data.readers.rdf._BATCHES_PER_MERGE", 2)
    assert read_text_graph(content, "g.nt") == expected


def test_dot_segments_resolve_equally_in_all_syntaxes(write_file, get_triples):
    line = "<./a> <r> <../../b> .\n"
    actual = [
        get_triples(load_graph(write_file(name, line), holdout=0)) for name in ("g.nt", "g.ttl")
    ]
    assert actual == [{("a", "r", "/b")}] * 2
