"""Each signal's features and proposals, against values computed from its definition."""

import itertools
import math
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import gnnlit
from gnnlit.evidence import CandidateBatch, QueryBatch
from gnnlit.evidence.feature_extractor import FeatureExtractor
from gnnlit.evidence.graph_index import GraphIndex
from gnnlit.evidence.signals import regression

from .graphs import BUILT_IN_SIGNALS, SignalHarness, build_album_triples, build_triple_frame

ENTITIES = st.sampled_from("abcdefg")
TRIPLE_SETS = st.sets(st.tuples(ENTITIES, st.sampled_from("rs"), ENTITIES), min_size=4, max_size=25)


def invert_log_scale(value, scale):
    return math.expm1(value) * scale


def add_reciprocal_edges(triples):
    return set(triples) | {(tail, f"~{relation}", head) for head, relation, tail in triples}


@settings(max_examples=25, deadline=None, derandomize=True)
@given(TRIPLE_SETS, st.data())
def test_count_features_match_their_definitions(triples, data):
    edges = add_reciprocal_edges(triples)
    harness = SignalHarness(sorted(triples), ("peers", "linked", "room"))
    head, relation, _ = data.draw(st.sampled_from(sorted(edges)))
    postings = {}
    for h, r, t in edges:
        postings.setdefault((r, t), set()).add(h)
    answers = {t for h, r, t in edges if (h, r) == (head, relation)}
    head_neighbours = {t for h, _, t in edges if h == head}
    for tail in set(harness.graph.entities) - answers:
        confidences_by_side = {"head's": [0, 0], "candidate's": [0, 0]}
        for peers in postings.values():
            if head in peers:
                voters = {h for h, r, _ in edges if r == relation and h in peers - {head}}
                vote_count = sum((voter, relation, tail) in edges for voter in voters)
                confidences_by_side["head's"].append(vote_count / (len(voters) + 2))
            if tail in peers:
                confidences_by_side["candidate's"].append(len(peers & answers) / (len(peers) + 1))
        features = harness.measure_triple("peers", head, relation, tail)
        for side, confidences in confidences_by_side.items():
            *_, second_best, best = sorted(confidences)
            for column, scale, expected in (
                ("best", 0.02, best),
                ("second best", 0.02, second_best),
                ("squares", 0.001, sum(confidence**2 for confidence in confidences)),
            ):
                actual = invert_log_scale(features[f"{side} {column}"], scale)
                assert actual == pytest.approx(expected, abs=1e-5)

        features = harness.measure_triple("linked", head, relation, tail)
        assert bool(features["linked"]) == (tail in head_neighbours)
        assert bool(features["reversed"]) == ((tail, relation, head) in edges)
        common_count = sum(h == tail and t in head_neighbours for h, _, t in edges)
        assert math.expm1(features["neighbours shared"]) == pytest.approx(common_count, abs=1e-4)

        features = harness.measure_triple("room", head, relation, tail)
        head_count = len(postings.get((relation, tail), ()))
        assert math.expm1(features["candidate's answers"]) == pytest.approx(head_count, abs=1e-4)
        assert math.expm1(features["head's answers"]) == pytest.approx(len(answers), abs=1e-4)
        assert features["itself"] == (head == tail)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(TRIPLE_SETS, st.data())
def test_walk_probabilities_match_their_definition(triples, data):
    edges = add_reciprocal_edges(triples)
    harness = SignalHarness(sorted(triples), ("chains",))
    head, relation, _ = data.draw(st.sampled_from(sorted(edges)))
    group_sizes = Counter((h, r) for h, r, _ in edges)
    relation_counts = Counter(h for h, _ in group_sizes)
    expected = Counter()
    paths = [([head], 1.0)]
    for length in (1, 2, 3):
        paths = [
            ([*path, t], probability / relation_counts[h] / group_sizes[h, r])
            for (path, probability), (h, r, t) in itertools.product(paths, edges)
            if h == path[-1] and t not in path
        ]
        for path, probability in paths:
            if probability >= 1 / 2000:
                expected[length, path[-1]] += probability
    for tail, length in itertools.product(harness.graph.entities, (2, 3)):
        feature = harness.measure_triple("chains", head, relation, tail)[f"walk of {length}"]
        assert invert_log_scale(feature, 0.001) == pytest.approx(expected[length, tail], abs=1e-5)


def test_rule_confidence_is_smoothed_fraction_of_true_groundings():
    parents = [(f"{a}{i}", "parent", f"{b}{i}") for i in range(30) for a, b in ("ab", "bc")]
    harness = SignalHarness(parents + [(f"a{i}", "grandparent", f"c{i}") for i in range(20)])
    features = harness.measure_triple("paths", "a25", "grandparent", "c25")
    assert invert_log_scale(features["best path"], 0.01) == pytest.approx(20 / (30 + 10))
    features = harness.measure_triple("chains", "c25", "~grandparent", "a25")
    assert invert_log_scale(features["best rule"], 0.003) == pytest.approx(20 / (30 + 8))
    assert not any(harness.measure_triple("paths", "a25", "grandparent", "c24").values())
    assert harness.propose_entities("paths", "a25", "grandparent") == ["c25"]
    assert harness.propose_entities("paths", "a5", "grandparent") == []  # c5 is a known answer


def test_ridge_matches_ease_in_float64():
    likes = np.random.default_rng(0).random((12, 8)) < 0.75
    harness = SignalHarness(
        [(f"u{user:02}", "likes", f"m{film}") for user, film in np.argwhere(likes)]
    )
    assert min(*likes.sum(0), *likes.sum(1)) >= regression.MIN_POSTINGS
    penalty = regression.PENALTY_PER_NONZERO * 2 * likes.sum() / 20
    user, film = np.argwhere(~likes)[0]
    features = harness.measure_triple("ridge", f"u{user:02}", "likes", f"m{film}")
    for side, matrix, cell in (
        ("head's", likes, (user, film)),
        ("candidate's", likes.T, (film, user)),
    ):
        inverse = np.linalg.inv(matrix.T @ matrix.astype(float) + penalty * np.eye(matrix.shape[1]))
        expected = (matrix - matrix @ inverse / inverse.diagonal())[cell]
        assert math.sinh(features[side]) * 0.01 == pytest.approx(expected, rel=2e-3)


def test_words_and_spelling_retrieve_isolated_duplicate():
    titles = ["sparse kernels for graphs", "a theory of dense forests", "on tidal flats"]
    records = pd.DataFrame(
        {"id": ["1", "2", "3", "4"], "about": [*titles, "sparse kernals for graphs"]}
    )
    harness = SignalHarness([("2", "same", "3")], literals=records, kinds={"about": "text"})
    assert harness.propose_entities("spelling", "1", "same")[0] == "4"
    assert harness.propose_entities("words", "1", "same")[0] == "4"
    shared_weight = math.log(5 / 2.5) ** 2
    unique_weight = math.log(5 / 1.5) ** 2
    cosine = invert_log_scale(harness.measure_triple("words", "1", "same", "4")["all words"], 0.3)
    assert cosine == pytest.approx(3 * shared_weight / (3 * shared_weight + unique_weight))


def test_informative_difference_is_scored_equally_in_both_directions():
    years = np.random.default_rng(0).integers(1900, 2000, 200)
    rows = [
        (f"{prefix}{i}", year + offset)
        for i, year in enumerate(years)
        for prefix, offset in (("c", 25), ("p", 0))
    ]
    literals = pd.DataFrame(rows, columns=["id", "born"])
    harness = SignalHarness([(f"c{i}", "parent", f"p{i}") for i in range(200)], literals=literals)
    negative = f"p{np.abs(years - years[0]).argmax()}"
    positive_score = harness.measure_triple("differences", "c0", "parent", "p0")["sum"]
    assert positive_score > 3
    assert harness.measure_triple("differences", "c0", "parent", negative)["sum"] < -1
    assert harness.measure_triple("differences", "p0", "~parent", "c0")["sum"] == positive_score


def test_nearest_neighbours_vote_by_reciprocal_rank():
    literals = pd.DataFrame({"id": [f"t{i}" for i in range(200)], "east": range(200)})
    triples = [(f"t{i}", "in", f"land{i // 25}") for i in range(200) if i != 12]
    harness = SignalHarness(triples, literals=literals)
    votes = invert_log_scale(harness.measure_triple("nearest", "t12", "in", "land0")["vote 1"], 0.1)
    assert votes == pytest.approx(sum(1 / rank for rank in range(1, 21)))
    assert harness.measure_triple("nearest", "t12", "in", "land5")["vote 1"] == 0
    assert harness.propose_entities("nearest", "land0", "~in")[0] == "t12"


def test_results_are_independent_of_thread_count():
    entity_pairs = np.random.default_rng(0).integers(60, size=(400, 2))
    triples = {(f"e{head}", f"r{head * tail % 3}", f"e{tail}") for head, tail in entity_pairs}
    extractor = SignalHarness(sorted(triples)).extractor
    queries = QueryBatch(np.arange(180) % 60, np.arange(180) % 6)
    results = []
    original_thread_count = torch.get_num_threads()
    try:
        for thread_count in (1, 3):
            torch.set_num_threads(thread_count)
            candidates = extractor.generate_candidates(queries, np.full(180, 4))
            results.append((candidates.tails, extractor.extract_features(candidates)))
    finally:
        torch.set_num_threads(original_thread_count)
    for serial_result, parallel_result in zip(*results, strict=True):
        np.testing.assert_array_equal(serial_result, parallel_result)
    assert not extractor.graph.holds(candidates.heads, candidates.relations, candidates.tails).any()


def test_fitting_does_not_reorder_shared_token_tables():
    names = ["red fox", "grey fox", "old grey red owl"]
    triples = build_triple_frame([(names[0], "r", name) for name in names])
    run_settings = gnnlit.Settings.from_values(signals=BUILT_IN_SIGNALS, device="cpu")
    inputs = gnnlit.load_graph(triples, holdout=0).inputs(run_settings)
    original_indices = [table.positions.indices.tolist() for table in inputs.tokens]
    extractor = FeatureExtractor.fit(GraphIndex.from_inputs(inputs), run_settings, BUILT_IN_SIGNALS)
    assert {"words", "spelling"} <= set(extractor.signals)
    assert [table.positions.indices.tolist() for table in inputs.tokens] == original_indices


@pytest.mark.parametrize("control", ["shuffle_literals", "presence_only"])
def test_control_removes_literal_information_from_every_signal(control):
    rng = np.random.default_rng(0)
    words = ["".join(rng.choice(list("abcdefghijklmnop"), 8)) for _ in range(200)]
    rows = [
        (f"{side}{i}", word, f"about {word} and others", f"group {i % 20}", i)
        for i, word in enumerate(words)
        for side in "01"
    ]
    literals = pd.DataFrame(rows, columns=["id", "name", "text", "group", "size"])
    triples = [(f"0{i}", "same", f"1{i}") for i in range(150)]
    attribute_types = {"text": "text", "group": "category"}

    def extract_held_out_features(harness, tail_shift):
        heads, relations, tails = np.transpose(
            [
                harness.get_ids(f"0{i}", "same", f"1{150 + (i + tail_shift) % 50}")
                for i in range(150, 200)
            ]
        )
        candidates = CandidateBatch.from_padded(QueryBatch(heads, relations), tails[:, None])
        return harness.extractor.extract_features(candidates)

    def compute_effect_sizes(**overrides):
        """Return each feature's standardised difference between true and corrupted triples."""
        harness = SignalHarness(
            triples, settings=overrides, literals=literals, kinds=attribute_types
        )
        positives = extract_held_out_features(harness, tail_shift=0)
        negatives = extract_held_out_features(harness, tail_shift=23)
        differences = np.abs(positives.mean(0) - negatives.mean(0))
        return differences / (positives.std(0) + negatives.std(0) + 0.01)

    assert (compute_effect_sizes() > 2).sum() >= 8
    assert compute_effect_sizes(**{control: True}).max() < 0.5


def test_two_hop_features_predict_genre_from_artist():
    harness = SignalHarness(build_album_triples(), ("kin", "classes"))
    positive = harness.measure_triple("kin", "t0", "genre", "g0")
    negative = harness.measure_triple("kin", "t0", "genre", "g1")
    assert positive["head's best"] == pytest.approx(np.log1p(5 / 7 / 0.02))
    assert negative["head's best"] == 0
    positive = harness.measure_triple("classes", "t0", "genre", "g0")
    negative = harness.measure_triple("classes", "t0", "genre", "g1")
    assert positive["probability"] > 0.8
    assert positive["probability"] + negative["probability"] == pytest.approx(1, abs=1e-5)
    reciprocal = harness.measure_triple("classes", "g0", "~genre", "t0")
    assert reciprocal["candidate's log-probability"] == positive["log-probability"]
    assert not any(harness.measure_triple("classes", "t0", "album", "a0").values())


def test_excluding_linked_also_drops_one_hop_rules():
    triples = [(f"a{i}", relation, f"b{i}") for i in range(20) for relation in ("likes", "knows")]

    def measure_paths(excluded_signals):
        harness = SignalHarness(triples[:-1], ("paths",), {"without_signals": excluded_signals})
        return harness.measure_triple("paths", "a19", "knows", "b19")

    assert measure_paths(())["link"] > 0
    assert not any(measure_paths(("linked",)).values())
