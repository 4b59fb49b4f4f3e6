"""Tests of the five graph representations of rules, and of their export as RDF."""

import numpy as np
import pytest
from pyoxigraph import Literal, parse

from gnnlit import GnnlitError
from gnnlit.procedural import REPRESENTATIONS, represent, write_rdf

from .conftest import build_rules

DIRECT_EDGES = {
    ("warp", "implies", "temp"),
    ("warp", "implies", "fan"),
    ("gaps", "implies", "temp"),
}
CHAINED_EDGES = {
    *[("warp", "implies", "2.5"), ("warp", "implies", "-1.0"), ("gaps", "implies", "4.0")],
    *[("2.5", "quantifies", "temp"), ("-1.0", "quantifies", "fan"), ("4.0", "quantifies", "temp")],
}
EXPECTED_EDGES = {
    "unquantified": DIRECT_EDGES,
    "relation": {("warp", "2.5", "temp"), ("warp", "-1.0", "fan"), ("gaps", "4.0", "temp")},
    "chained": CHAINED_EDGES,
    "chained-shortcut": CHAINED_EDGES | DIRECT_EDGES,
    "literal-shortcut": DIRECT_EDGES,
}
EXPECTED_LITERALS = {
    *[("warp", "implies", 2.5), ("warp", "implies", -1), ("gaps", "implies", 4)],
    *[("temp", "quantified_by", 2.5), ("temp", "quantified_by", 4), ("fan", "quantified_by", -1)],
}


def count_graph_elements(rules):
    """Return the numbers of nodes, edges and literals in each representation of `rules`."""
    graphs = [represent(rules, name) for name in REPRESENTATIONS]
    return [
        (graph.dgl.num_nodes(), graph.dgl.num_edges(), len(graph.attributes)) for graph in graphs
    ]


def read_labelled_triples(path):
    """Read the triples of an RDF file, with each node replaced by its label."""
    triples = [(quad.subject, quad.predicate.value, quad.object) for quad in parse(path=path)]
    labels = {s: o.value for s, p, o in triples if p.endswith("#label")}
    return {
        (labels[s], p.rpartition("/")[2], float(o.value) if isinstance(o, Literal) else labels[o])
        for s, p, o in triples
        if not p.endswith("#label")
    }


@pytest.mark.parametrize("name", REPRESENTATIONS)
def test_dgl_graph_and_rdf_have_expected_edges(three_rules, name, tmp_path):
    graph = represent(three_rules, name)
    labels = graph.labels
    edges = {
        (labels[head], graph.relations[relation], labels[tail])
        for head, relation, tail in graph.to_triples()
    }
    assert edges == EXPECTED_EDGES[name]
    for path in (tmp_path / "graph.ttl", tmp_path / "graph.nt"):
        write_rdf(graph, path)
        assert read_labelled_triples(path) == EXPECTED_EDGES[name] | (
            EXPECTED_LITERALS if "literal" in name else set()
        )


def test_node_edge_and_literal_counts(three_rules):
    assert count_graph_elements(three_rules) == [
        (4, 3, 0),
        (4, 3, 0),
        (7, 6, 0),
        (7, 9, 0),
        (4, 3, 6),
    ]


def test_counts_of_published_rules(published_rules):
    assert (
        len(published_rules),
        len(published_rules.qualities),
        len(published_rules.parameters),
    ) == (48, 14, 28)
    expected = [(42, 48, 0), (42, 48, 0), (90, 96, 0), (90, 144, 0), (42, 48, 96)]
    assert count_graph_elements(published_rules) == expected


def test_equal_values_get_one_relation_but_separate_nodes():
    rules = build_rules(("a", "x", 0.0), ("b", "y", -0.0))
    assert represent(rules, "relation").relations == ["0.0"]
    assert represent(rules, "chained").dgl.num_nodes() == 6


def test_quality_and_parameter_may_have_same_name():
    graph = represent(build_rules(("heat", "heat", 1)))
    assert graph.nodes == ["parameter/heat", "quality/heat"]
    assert graph.to_triples().tolist() == [[1, 0, 0]]


def test_knowledge_graph_averages_values_per_node(three_rules):
    knowledge_graph = represent(three_rules, "literal-shortcut").to_knowledge_graph()
    assert knowledge_graph.names == ["fan", "temp", "gaps", "warp"]
    assert knowledge_graph.literals.attributes == ["implies", "quantified_by"]
    expected = [[np.nan, -1], [np.nan, 3.25], [4, np.nan], [0.75, np.nan]]
    np.testing.assert_array_equal(knowledge_graph.literals.numbers, expected)


def test_write_rdf_escapes_names_and_does_not_overwrite(tmp_path):
    rows = [('<a> "b" .', "東/村 %#", 1e22), ("a/b", "c", 1), ("a", "b/c", 1)]
    graph = represent(build_rules(*rows), "relation")
    path = tmp_path / "graph.ttl"
    write_rdf(graph, path, base_iri="https://example.org/")
    assert read_labelled_triples(path) == {
        (quality, repr(float(value)), parameter) for quality, parameter, value in rows
    }
    assert represent(build_rules(*rows), "chained").dgl.num_nodes() == 9
    with pytest.raises(GnnlitError, match="exists"):
        write_rdf(graph, path)
