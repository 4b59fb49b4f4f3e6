"""Reading of RDF syntaxes, data frames and DGL graphs."""

import numpy as np
import pandas as pd
import pyoxigraph
import pytest
import torch

from gnnlit.data import load_graph, read_triples
from gnnlit.dgl_import import dgl
from gnnlit.errors import GnnlitError

BASE = "http://x.example/"
N_TRIPLES = rf"""
<{BASE}a.b#c> <{BASE}knows> <{BASE}d> .
<{BASE}d> <{BASE}knows> _:friend .
<{BASE}a.b#c> <{BASE}motto> "a. b \"c\" d e"@en .
<{BASE}a.b#c> <{BASE}size> "4"^^<http://www.w3.org/2001/XMLSchema#integer> .
<{BASE}d> <http://www.w3.org/2000/01/rdf-schema#label> "Cologne"@en-GB .
<{BASE}d> <http://www.w3.org/2000/01/rdf-schema#label> "Colonia"@es .
<{BASE}d> <http://www.w3.org/2000/01/rdf-schema#label> "Coellen"@de .
"""


@pytest.mark.parametrize("suffix", [".nt", ".ttl", ".rdf", ".jsonld", ".ttl.gz"])
def test_rdf_syntaxes_give_same_graph(write_file, suffix):
    quads = pyoxigraph.parse(N_TRIPLES, pyoxigraph.RdfFormat.N_TRIPLES)
    syntax = pyoxigraph.RdfFormat.from_extension(suffix.removesuffix(".gz").removeprefix("."))
    content = pyoxigraph.serialize(quads, format=syntax)
    graph = load_graph(write_file("g" + suffix, content), holdout=0)
    assert graph.entities == ["_:friend", BASE + "a.b#c", BASE + "d"]
    assert graph.train.tolist() == [[1, 0, 2], [2, 0, 0]]
    assert graph.names[2] == "Cologne"
    assert graph.literals.kinds == {BASE + "motto": "text", BASE + "size": "number"}
    assert (graph.literals.numbers[1, 0], graph.literals.texts[1]) == (4, 'a. b "c" d e')


def test_unlabelled_blank_nodes_get_deterministic_names(write_file):
    path = write_file("g.ttl", f"@prefix : <{BASE}> . :a :r [ :r :b ], [ :r :c ] .")
    assert load_graph(path, holdout=0).entities == [
        "_:g.0",
        "_:g.1",
        BASE + "a",
        BASE + "b",
        BASE + "c",
    ]


def test_rdf_syntax_error_names_line(write_file):
    with pytest.raises(GnnlitError, match=r"g\.nt is not valid N-Triples.*line 2"):
        load_graph(write_file("g.nt", f"<{BASE}a> <{BASE}r> <{BASE}b> .\n<{BASE}a> <{BASE}r> .\n"))


def test_data_frames_and_parquet_give_same_triples(tmp_path, write_file, get_triples):
    frame = pd.DataFrame(
        {"Object": [7, 8], "subject": ["007", "NA"], "predicate": "r"}, index=[5, 3]
    )
    frame.to_parquet(tmp_path / "g.parquet")
    compressed_path = write_file("g.parquet.gz", (tmp_path / "g.parquet").read_bytes())
    unnamed = frame.iloc[:, [1, 2, 0]].set_axis(["who", "does", "what"], axis=1)
    for source in (frame, unnamed, tmp_path / "g.parquet", compressed_path):
        assert get_triples(load_graph(source, holdout=0)) == {("007", "r", "7"), ("NA", "r", "8")}


def test_mapping_of_data_frames_defines_splits(get_triples):
    train = pd.DataFrame([("a", "r", 1), (1, "r", "b")])
    test = pd.DataFrame([("b", "r", "a")])
    graph = load_graph({"train": train, "test": test})
    assert get_triples(graph) == {("a", "r", "1"), ("1", "r", "b")}
    assert get_triples(graph, "test") == {("b", "r", "a")}
    with pytest.raises(GnnlitError, match="Expected the key train"):
        load_graph({"train": train, "tests": test})


def test_null_in_data_frame_error_names_row():
    with pytest.raises(GnnlitError, match="row 2: the tail is missing"):
        load_graph(pd.DataFrame({"head": ["a", "b"], "relation": "r", "tail": ["b", None]}))


def test_dgl_graph_gives_triples_and_literals(get_triples):
    source = dgl.graph(([0, 1], [1, 2]))
    assert get_triples(load_graph(source, holdout=0)) == {("0", "edge", "1"), ("1", "edge", "2")}
    source.edata["etype"] = torch.tensor([3, 4])
    source.ndata["x"] = torch.tensor([[1.0, 2.0], [3.0, np.nan], [5.0, 6.0]])
    graph = load_graph(source, holdout=0)
    assert get_triples(graph) == {("0", "3", "1"), ("1", "4", "2")}
    assert graph.literals.attributes == ["x[0]", "x[1]"]
    np.testing.assert_array_equal(graph.literals.numbers, source.ndata["x"])


def test_dgl_heterograph_names_nodes_by_type(get_triples):
    edges = {("user", "plays", "game"): ([0], [1]), ("user", "follows", "user"): ([1], [0])}
    source = dgl.heterograph(edges)
    source.nodes["user"].data["age"] = torch.tensor([30, 40])
    graph = load_graph(source, holdout=0)
    assert get_triples(graph) == {("user/0", "plays", "game/1"), ("user/1", "follows", "user/0")}
    np.testing.assert_array_equal(graph.literals.numbers[:, 0], [np.nan, 30, 40])


def test_unsupported_object_is_rejected():
    for read_source in (load_graph, read_triples):
        with pytest.raises(GnnlitError, match="Cannot read from a float"):
            read_source(1.5)


def build_masked_path(**masks):
    """Build the DGL path 0 -> 1 -> ... -> 5 with these edge masks."""
    graph = dgl.graph((list(range(5)), list(range(1, 6))))
    graph.edata.update({name: torch.tensor(mask) for name, mask in masks.items()})
    return graph


@pytest.mark.parametrize(
    ("masks", "expected_heads"),
    [
        (
            {
                "train_mask": [1, 1, 1, 0, 0],
                "val_mask": [0, 0, 0, 1, 0],
                "test_mask": [0, 0, 0, 0, 1],
            },
            [[0, 1, 2], [3], [4]],
        ),
        ({"test_mask": [True, False, False, False, False]}, [[1, 2, 3, 4], [], [0]]),
        (
            {"train_mask": [1] * 5, "valid_mask": [[0.0], [1.0], [0.0], [0.0], [0.0]]},
            [[0, 2, 3, 4], [1], []],
        ),
    ],
)
def test_dgl_edge_masks_define_split(masks, expected_heads):
    graph = load_graph(build_masked_path(**masks))
    assert [
        split[:, 0].tolist() for split in (graph.train, graph.valid, graph.test)
    ] == expected_heads
    assert not graph.own_split


def test_dgl_edges_in_no_mask_and_node_masks_are_noted(get_triples):
    source = build_masked_path(train_mask=[1, 1, 0, 0, 0], test_mask=[0, 0, 1, 0, 0])
    source.ndata["train_mask"] = torch.ones(6, dtype=torch.bool)
    graph = load_graph(source)
    assert get_triples(graph) == {("0", "edge", "1"), ("1", "edge", "2")}
    assert "ignored its node masks" in graph.notes[0]
    assert "2 train, 0 valid and 1 test edges" in graph.notes[1]
    assert "left out 2 edges in no mask" in graph.notes[2]


def test_dgl_edge_type_without_masks_is_in_train(get_triples):
    edges = {("user", "plays", "game"): ([0, 1], [0, 0]), ("user", "follows", "user"): ([1], [0])}
    source = dgl.heterograph(edges)
    source.edges["plays"].data["test_mask"] = torch.tensor([False, True])
    graph = load_graph(source)
    assert get_triples(graph) == {("user/0", "plays", "game/0"), ("user/1", "follows", "user/0")}
    assert get_triples(graph, "test") == {("user/1", "plays", "game/0")}


@pytest.mark.parametrize(
    ("masks", "message"),
    [
        ({"test_mask": [[0, 1]] * 5}, r"shape \(5, 2\); expected \(5,\)"),
        ({"test_mask": [1] * 5}, "has no triples"),
    ],
)
def test_invalid_dgl_masks_are_rejected(masks, message):
    with pytest.raises(GnnlitError, match=message):
        load_graph(build_masked_path(**masks))


def test_dgl_edge_without_masks_inherits_split_of_reverse(get_triples):
    source = dgl.heterograph(
        {
            ("user", "buys", "item"): ([0, 0, 1, 1], [0, 1, 0, 1]),
            ("item", "rev_buys", "user"): ([1, 0, 1, 0, 2], [1, 1, 0, 0, 0]),
        }
    )
    source.edges["buys"].data["train_mask"] = torch.tensor([1, 0, 0, 0])
    source.edges["buys"].data["val_mask"] = torch.tensor([0, 1, 0, 0])
    source.edges["buys"].data["test_mask"] = torch.tensor([0, 0, 1, 0])
    graph = load_graph(source)
    assert get_triples(graph) == {
        ("user/0", "buys", "item/0"),
        ("item/0", "rev_buys", "user/0"),
        ("item/2", "rev_buys", "user/0"),
    }
    for split, user, item in (("valid", "user/0", "item/1"), ("test", "user/1", "item/0")):
        assert get_triples(graph, split) == {(user, "buys", item), (item, "rev_buys", user)}


@pytest.mark.parametrize("train_masks", [{}, {"train_mask": [1, 1, 1, 1, 0]}])
def test_dgl_added_self_loops_are_in_train(get_triples, train_masks):
    source = build_masked_path(test_mask=[0, 0, 0, 0, 1], **train_masks)
    graph = load_graph(dgl.add_self_loop(source))
    assert get_triples(graph, "test") == {("4", "edge", "5")}
    assert len(graph.train) == 4 + 6


def test_dgl_masks_are_ignored_in_named_split():
    source = build_masked_path(train_mask=[0, 1, 1, 0, 0], test_mask=[1, 0, 0, 0, 0])
    graph = load_graph({"train": source})
    assert graph.train[:, 0].tolist() == [0, 1, 2, 3, 4]
    assert not any("mask" in note for note in graph.notes)
