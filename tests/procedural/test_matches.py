"""Tests of aggregation and matches@k, on vectors small enough to compute by hand."""

import itertools

import numpy as np
import pytest

from gnnlit import GnnlitError
from gnnlit.dgl_import import dgl
from gnnlit.procedural import (
    REPRESENTATIONS,
    Matches,
    aggregate,
    embed,
    generate_rules,
    represent,
    subgraph,
)

from .conftest import build_rules

NODE_VECTORS = {
    "A": (0, 0),
    "B": (3, 0),
    "C": (6, 4),
    "D": (2, 3),
    "x": (3, 4),
    "y": (0, 4),
    "z": (6, 0),
}
PAPER_METRIC = {"similarity": "agreement", "tie_aware": False}


def get_node_vectors(graph):
    """Return each node's vector from `NODE_VECTORS`, or (3, -2) for a value node."""
    return np.array([NODE_VECTORS.get(label, (3, -2)) for label in graph.labels])


@pytest.mark.parametrize(
    ("distance", "head", "expected_sums", "expected_scores"),
    [
        ("euclidean", False, [15, 36, 12, 16, 33, 12, 30, 0], [0.75, 1, 2, 1.5, 2]),
        ("euclidean", True, [15, 36, 15, 16, 39, 16, 32, 3], [0.75, 1, 1.75, 1.25, 1.75]),
        ("jaccard", False, [3, 8, 12 / 7, 16 / 7, 3.3, 1.2, 14 / 3, 0], [0.5, 1, 1.75, 1.25, 1.75]),
        ("jaccard", True, [3, 8, 33 / 7, 16 / 7, 9.3, 5.2, 20 / 3, 3], [0.25, 0.5, 1.5, 1, 1.5]),
    ],
)
def test_aggregates_and_scores_match_hand_computed_values(
    four_quality_rules, distance, head, expected_sums, expected_scores
):
    graph = represent(four_quality_rules)
    vectors = aggregate(graph, get_node_vectors(graph), distance, head)
    assert list(vectors.index) == list("ABCD")
    assert vectors.to_numpy().ravel() == pytest.approx(expected_sums)
    metrics = [
        Matches(four_quality_rules, 1, **PAPER_METRIC),
        Matches(four_quality_rules, 1, similarity="agreement"),
        Matches(four_quality_rules, 2, **PAPER_METRIC),
        Matches(four_quality_rules, 2, tie_aware=False),
        Matches(four_quality_rules, 2),
    ]
    assert [metric.score(vectors) for metric in metrics] == expected_scores
    assert [
        Matches(four_quality_rules, 1, tie_aware=tie_aware).score(vectors)
        for tie_aware in (False, True)
    ] == expected_scores[:2]
    assert not graph.dgl.ndata


@pytest.mark.parametrize(
    ("name", "expected"), [("chained", [24, 20]), ("chained-shortcut", [36, 36])]
)
def test_chained_representations_aggregate_over_two_hops(four_quality_rules, name, expected):
    graph = represent(four_quality_rules, name)
    assert aggregate(graph, get_node_vectors(graph), head=False).loc["B"].tolist() == expected


def test_jaccard_accepts_signed_vectors_unless_undefined():
    graph = represent(build_rules(("q", "p", 1)))
    tail_then_head = np.array([(-1, 3), (1, -2)])
    sums = aggregate(graph, tail_then_head, "jaccard", head=False)
    assert sums.loc["q"].tolist() == [1.75 * -1, 1.75 * 3]
    with pytest.raises(GnnlitError, match="sum to zero"):
        aggregate(graph, np.array([(1, -1), (0, -2)]), "jaccard")


def test_complex_vectors_are_split_into_real_and_imaginary(four_quality_rules):
    graph = represent(four_quality_rules)
    pairs = get_node_vectors(graph)
    assert aggregate(graph, pairs @ [[1], [1j]]).equals(aggregate(graph, pairs))


@pytest.mark.parametrize(
    ("name", "edges_per_rule"), [*zip(REPRESENTATIONS, (1, 1, 2, 3, 1), strict=True)]
)
def test_aggregate_sums_over_subgraph_edges(name, edges_per_rule):
    rules = generate_rules()
    graph = represent(rules, name)
    embeddings = embed(graph, "untrained", dim=3)
    sums = aggregate(graph, embeddings, head=False)
    for quality, rule_count in rules.frame()["quality"].value_counts().items():
        quality_graph = subgraph(graph, quality)
        heads, tails = (
            embeddings[quality_graph.ndata[dgl.NID][ends].numpy()] for ends in quality_graph.edges()
        )
        assert len(heads) == edges_per_rule * rule_count
        expected = np.linalg.norm(heads - tails, axis=1) @ tails
        assert sums.loc[quality].to_numpy() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("similarity", ["overlap", "agreement"])
@pytest.mark.parametrize("tie_aware", [True, False])
@pytest.mark.parametrize("k", [1, 2])
def test_random_baseline_is_mean_over_all_permutations(
    four_quality_rules, similarity, tie_aware, k
):
    metric = Matches(four_quality_rules, k, similarity=similarity, tie_aware=tie_aware)
    scores = [metric.score(vectors) for vectors in itertools.permutations([[0], [1], [3], [7]])]
    assert metric.chance == pytest.approx(np.mean(scores))


def test_excluded_quality_is_neither_query_nor_neighbour(four_quality_rules):
    vectors = [[0], [1], [10], [1.1]]
    assert Matches(four_quality_rules, 1, **PAPER_METRIC).score(vectors) == 0.25
    assert Matches(four_quality_rules, 1, **PAPER_METRIC, exclude="D").score(vectors) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 4}, "k = 4 must be less than the number of qualities.*4 qualities.*k to 3 or less"),
        ({"k": 3, "exclude": ["A"]}, "k = 3 must be less.*3 qualities"),
        ({"k": 0}, "at least 1"),
        ({"exclude": ["AA"]}, "no quality 'AA'.*Did you mean 'A'"),
        ({"similarity": "cosine"}, "Choose from overlap, agreement"),
    ],
)
def test_matches_rejects_invalid_options(four_quality_rules, options, message):
    with pytest.raises(GnnlitError, match=message):
        Matches(four_quality_rules, **options)


def test_vectors_with_wrong_row_count_are_rejected(four_quality_rules):
    graph = represent(four_quality_rules)
    with pytest.raises(GnnlitError, match="each of 4 qualities"):
        Matches(four_quality_rules).score(get_node_vectors(graph))
    with pytest.raises(GnnlitError, match="has 7 nodes"):
        aggregate(graph, np.ones((4, 2)))


@pytest.mark.parametrize(
    ("k", "overlap", "random_baseline", "untrained"),
    [(3, 19 / 13, 0.75, 1.93), (5, 43 / 13, 25 / 12, 3.73)],
)
def test_baselines_of_published_rules(published_rules, k, overlap, random_baseline, untrained):
    paper_metric = Matches(published_rules, k, **PAPER_METRIC, exclude="overall_ok")
    overlap_metric = Matches(published_rules, k, tie_aware=False, exclude="overall_ok")
    assert paper_metric.score(published_rules.incidence()) == k
    assert overlap_metric.score(published_rules.incidence()) == pytest.approx(overlap)
    assert paper_metric.chance == pytest.approx(random_baseline)
    graph = represent(published_rules)
    embeddings_by_seed = (embed(graph, "untrained", seed=seed) for seed in range(200))
    scores = [
        paper_metric.score(aggregate(graph, embeddings, head=False))
        for embeddings in embeddings_by_seed
    ]
    assert np.mean(scores) == pytest.approx(untrained, abs=0.05)
