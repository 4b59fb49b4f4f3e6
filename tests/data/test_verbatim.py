"""Reading and assembly without layout inference, on which run migrations depend."""

import pandas as pd

from gnnlit.data import verbatim


def read_source(source):
    return verbatim.read_source(source, "utf-8", rdf_suffixes=(".ttl",), base_iri="file:///")


def test_directory_resolves_to_its_components(write_directory):
    directory = write_directory(train="a r b", dev="b r a", names="a Ada", other="x")
    components, label = verbatim.resolve_components(directory, "utf-8")
    assert {name: path.name for name, path in components.items()} == {
        "train": "train.txt",
        "valid": "dev.txt",
        "names": "names.txt",
    }
    assert label == str(directory)


def test_rdf_uses_base_iri_and_discards_datatypes(write_file):
    path = write_file("g.ttl", "<a> <r> <b> ; <age> 3 .")
    edges, [literals] = read_source(path)
    assert edges.get_row(0) == ["file:///a", "file:///r", "file:///b"]
    assert literals.rows.get_row(0) == ["file:///a", "file:///age", '"3"^^-']


def test_assemble_graph_merges_no_names_and_expands_no_notations():
    edges = read_source(pd.DataFrame([("7", "r", "7.0"), ("7", "height", "1.5")]))
    literals = read_source(pd.DataFrame([("7", "weight", "5 kg"), ("7", "name", "Ada")]))
    graph = verbatim.assemble_graph(
        {"train": edges}, lambda _: [verbatim.LiteralTable(literals)], "g", verbatim.ReadOptions()
    )
    assert graph.entities == ["1.5", "7", "7.0"]
    assert graph.names == ["1.5", "Ada", "7.0"]
    assert graph.train.tolist() == [[1, 0, 0], [1, 1, 2]]
    assert graph.literals.kinds == {"weight": "category"}
