"""Assembly, splitting and summary of a `KnowledgeGraph`."""

import dataclasses
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gnnlit.data import load_graph
from gnnlit.errors import GnnlitError
from gnnlit.utils import limits
from gnnlit.utils.names import get_local_name, normalise_name

NODES = st.sampled_from("abcdefgh")
TRIPLES = st.lists(st.tuples(NODES, st.sampled_from(["x", "y"]), NODES), min_size=1, max_size=40)


def test_duplicates_and_split_overlap_are_removed_and_noted(write_directory, get_triples):
    train = "a r b; a r b; a r b; b r c"
    graph = load_graph(write_directory(train=train, valid="c r a", test="a r b; c r a; a r c"))
    assert graph.train.tolist() == [[0, 0, 1], [1, 0, 2]]
    assert get_triples(graph, "test") == {("a", "r", "c")}
    notes = "\n".join(graph.notes)
    assert "merged 2 repeated triples" in notes
    assert "1 test triple found in train" in notes
    assert "1 test triple found in valid" in notes


def test_names_only_in_test_split_are_kept_and_noted(write_directory, get_triples):
    graph = load_graph(write_directory(train="a r b", test="a q z"))
    assert get_triples(graph, "test") == {("a", "q", "z")}
    assert graph.valid.shape == (0, 3)
    notes = "\n".join(graph.notes)
    assert "1 entity found only in valid or test ('z')" in notes
    assert "1 relation found only in valid or test ('q')" in notes


def test_dgl_graph_has_training_edges_in_both_directions(write_directory):
    graph = load_graph(
        write_directory(train="a r b; b s c", test="c r d", numerical_literals="b x 2")
    )
    edges = np.column_stack([*graph.dgl.edges(), graph.dgl.edata["relation"]])
    assert edges.tolist() == [[0, 1, 0], [1, 2, 1], [1, 0, 2], [2, 1, 3]]
    np.testing.assert_array_equal(graph.dgl.ndata["numbers"][:, 0], [np.nan, 2, np.nan, np.nan])
    assert graph.dgl is graph.dgl
    assert dataclasses.replace(graph, train=graph.train[:1]).dgl.num_edges() == 2


def test_summary_reports_counts_coverage_and_leakage(write_directory):
    files = {
        "train": "a parent b; a parent c; b knows c",
        "test": "b child a; c knows d",
        "numerical_literals": "a age 30; b age 5; b born 2020-01-01",
        "literals": "a hair red",
    }
    summary = json.loads(json.dumps(load_graph(write_directory(**files)).summary()))
    counts = [summary[key] for key in ("entities", "relations", "attributes", "literals")]
    assert counts == [4, 3, 2, 3]
    assert summary["triples"] == {"train": 3, "valid": 0, "test": 2}
    assert [tuple(row.values()) for row in summary["coverage"]] == [
        ("age", "number", 2, 0.5),
        ("born", "date", 1, 0.25),
        ("hair", "category", 1, 0.25),
    ]
    pair = {"relation": "child", "inverse": "parent", "triples": 1}
    assert summary["leakage"]["test"] == {"triples": 1, "share": 0.5, "pairs": [pair]}


@settings(max_examples=40, deadline=None, derandomize=True)
@given(TRIPLES, st.randoms(use_true_random=False))
def test_split_covers_all_ids_in_train_and_ignores_row_order(triples, random):
    triples += [(head, "x", tail) for head in "abc" for tail in "uvw"]
    graph = load_graph(pd.DataFrame(triples))
    shuffled = load_graph(pd.DataFrame(random.sample(triples, len(triples))))
    splits = [graph.train, graph.valid, graph.test]
    assert [split.tolist() for split in splits] == [
        split.tolist() for split in (shuffled.train, shuffled.valid, shuffled.test)
    ]
    names = [
        (graph.entities[head], graph.relations[relation], graph.entities[tail])
        for head, relation, tail in np.vstack(splits)
    ]
    assert sorted(names) == sorted(set(triples))
    assert set(graph.train[:, [0, 2]].ravel()) == set(range(len(graph.entities)))
    assert set(graph.train[:, 1]) == set(range(len(graph.relations)))


def test_split_is_determined_by_seed():
    frame = pd.DataFrame([(head, "r", tail) for head in range(10) for tail in range(10, 20)])
    first, repeated, other = (load_graph(frame, seed=seed) for seed in (0, 0, 1))
    assert (len(first.train), len(first.valid), len(first.test)) == (80, 10, 10)
    assert first.test.tolist() == repeated.test.tolist() != other.test.tolist()


@pytest.mark.parametrize("inverse", ["r", "inverse of r"])
def test_triple_and_its_inverse_are_in_same_split(inverse):
    pairs = [(head, tail) for head in range(10) for tail in range(10, 20)]
    graph = load_graph(
        [(head, "r", tail) for head, tail in pairs]
        + [(tail, inverse, head) for head, tail in pairs]
    )
    for triples, expected_count in ((graph.train, 160), (graph.valid, 20), (graph.test, 20)):
        endpoints = {(head, tail) for head, _, tail in triples.tolist()}
        assert len(triples) == expected_count
        assert endpoints == {(tail, head) for head, tail in endpoints}
    assert graph.summary()["leakage"]["test"]["triples"] == 0


def test_missing_inverse_triple_is_not_added(get_triples):
    rows = {("a", "r", "b"), ("b", "r", "a"), ("b", "r", "c")}
    assert get_triples(load_graph(rows, holdout=0)) == rows


def test_summary_samples_triples_in_source_order():
    rows = [[head, "r", "z"] for head in "gfedcba"]
    summary = load_graph(rows, literals=[("a", "hair", "red")], holdout=0).summary()
    assert summary["sample"] == rows[:5]
    assert (summary["relation_names"], summary["attribute_names"]) == (["r"], ["hair"])


def test_graph_records_whether_split_was_generated(get_triples):
    frame = pd.DataFrame([(head, "r", tail) for head in range(10) for tail in range(10, 20)])
    generated = load_graph(frame)
    unsplit = load_graph(frame, holdout=0)
    predefined = load_graph({"train": frame[:90], "test": frame[90:]})
    with_valid = predefined.with_valid()
    flags = [
        (graph.own_split, graph.own_valid) for graph in (generated, unsplit, predefined, with_valid)
    ]
    assert flags == [(True, True), (False, False), (False, False), (False, True)]
    assert (len(with_valid.train), len(with_valid.valid)) == (81, 9)
    assert get_triples(with_valid) | get_triples(with_valid, "valid") == get_triples(predefined)
    assert get_triples(with_valid, "test") == get_triples(predefined, "test")
    assert generated.with_valid() is generated


def test_isolated_entities_of_wide_table_do_not_change_split(get_triples):
    frame = pd.DataFrame([(head, "r", tail) for head in "bdfh" for tail in "jlnp"])
    without_literals = load_graph(frame)
    graph = load_graph(frame, literals=pd.DataFrame({"id": list("abk"), "size": [1, 2, 3]}))
    assert graph.entities == list("abdfhjklnp")
    assert graph.literals.numbers[[0, 1, 6], 0].tolist() == [1, 2, 3]
    assert "kept 2 entities with no edge ('a', 'k')" in graph.notes[0]
    for split in ("train", "valid", "test"):
        assert get_triples(graph, split) == get_triples(without_literals, split)
    with pytest.raises(GnnlitError, match="none of its entities"):
        load_graph(frame, literals=pd.DataFrame({"id": ["B", "D"], "size": [1, 2]}))


def test_matched_records_with_literals_can_be_split():
    matches = pd.DataFrame([(f"a{i}", "same as", f"b{i}") for i in range(20)])
    records = pd.DataFrame({"id": [*matches[0], *matches[2]], "year": [*range(20)] * 2})
    graph = load_graph(matches, literals=records)
    assert (len(graph.train), len(graph.valid), len(graph.test)) == (16, 2, 2)


def test_relation_that_is_only_edge_of_its_heads_is_held_out():
    rows = [(f"city{i}", "in", f"land{i % 10}") for i in range(400)]
    rows += [(f"land{i}", "trades", f"land{j}") for i in range(10) for j in range(i)]
    cities = pd.DataFrame({"id": [f"city{i}" for i in range(400)], "size": range(400)})
    graph = load_graph(pd.DataFrame(rows), literals=cities)
    for held_out in graph.valid, graph.test:
        assert (held_out[:, 1] == graph.relations.index("in")).sum() >= 30


def test_star_graph_cannot_be_split():
    with pytest.raises(GnnlitError, match=r"Cannot split 20 triples.*only triple of.*train\.txt"):
        load_graph(pd.DataFrame([("hub", "has", f"leaf{i}") for i in range(20)]))


@pytest.mark.parametrize(
    "limit_name",
    [
        "bytes in one file",
        "rows in one table",
        "triples",
        "entities",
        "relations",
        "cells in the table of entities by numeric attributes",
    ],
)
def test_graph_exceeding_limit_is_rejected(write_directory, monkeypatch, limit_name):
    monkeypatch.setitem(limits.LIMITS, limit_name, 1)
    with pytest.raises(GnnlitError, match=f"{limit_name}, and the limit is 1"):
        load_graph(write_directory(train="a r b; b s c", numerical_literals="a x 1"))


def test_directory_accepts_any_format_and_letter_case(write_file, get_triples):
    write_file("d/Train.CSV", "a,r,b\n")
    write_file("d/numerical_literals.txt", "")
    graph = load_graph(write_file("d/dev.tsv.gz", "b\tr\ta\n").parent)
    assert get_triples(graph, "valid") == {("b", "r", "a")}
    with pytest.raises(GnnlitError, match=r"both Train\.CSV and train\.txt"):
        load_graph(write_file("d/train.txt", "a\tr\tb\n").parent)
    with pytest.raises(GnnlitError, match=r"has no train\.txt"):
        load_graph(write_file("e/test.txt", "a\tr\tb\n").parent)


def test_world_dataset_has_expected_content(get_triples):
    world = load_graph("world")
    assert (len(world.train), len(world.valid), len(world.test)) == (16_401, 2_050, 2_050)
    assert world.notes == []
    assert world.literals.count_coverage()["latitude"] == 6_204
    assert world.names.count("Paris") == 1
    paris = world.names.index("Paris")
    assert (world.entities[paris], "country", "France") in get_triples(world)
    assert world.literals.attributes == ["area", "latitude", "longitude", "population"]
    assert world.literals.numbers[paris, 1:3] == pytest.approx([48.85, 2.35], abs=0.01)


@settings(derandomize=True)
@given(st.text())
def test_normalise_name_is_idempotent(text):
    name = normalise_name(text)
    assert normalise_name(name) == name
    assert not set(name) & set("\r\n\t\ufeff\xa0")


def test_get_local_name_returns_last_iri_segment():
    identifiers = ["http://x.example/a.b#c", "https://x.example/a/b/", "urn:x:y", "Europe/Paris"]
    assert [get_local_name(name) for name in identifiers] == ["c", "b", "y", "Europe/Paris"]


def test_loading_imports_no_heavy_library():
    code = """if True:
        import sys, gnnlit.utils.names
        assert "pandas" not in sys.modules
        gnnlit.load_graph("world").summary()
        assert not {"torch", "dgl", "sklearn", "scipy"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", code], check=True)
