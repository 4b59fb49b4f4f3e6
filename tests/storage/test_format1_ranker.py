"""The features of format 1's linear ranker, against their definitions."""

import itertools
import math
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from gnnlit.storage.migrations.format1_ranker import FEATURE_NAMES, SUPPORT_UNITS, DenseFeatures
from gnnlit.storage.migrations.format1_traversal import Rules

ENTITY_COUNT = 7
RELATION_COUNT = 2
DIRECTED_RELATION_COUNT = 2 * RELATION_COUNT
NO_SECOND_RELATION = DIRECTED_RELATION_COUNT  # the last index of a rule table: one-step rules


def build_rule_table(seed):
    """Return random (confidence, walk confidence) by [relation, first, second]; 0 is no rule."""
    rng = np.random.default_rng(seed)
    shape = (DIRECTED_RELATION_COUNT, DIRECTED_RELATION_COUNT, DIRECTED_RELATION_COUNT + 1)
    table = rng.uniform(0.1, 1, (*shape, 2)).astype(np.float32)
    table[rng.random(shape) < 0.3] = 0
    return table


def convert_to_rules(rule_table):
    rows = rule_table.reshape(-1, 2)
    keys = np.flatnonzero(rows[:, 0])
    return Rules(keys, rows[keys, 0], rows[keys, 1])


def compute_features(dense_features, head, relation):
    """Return each feature of one query by name, [N], without the log scaling of the support."""
    scores = torch.zeros(1, dense_features.tfidf.shape[0])
    values = dense_features.compute_features(scores, torch.tensor([head]), torch.tensor([relation]))
    features = dict(zip(FEATURE_NAMES, values[0], strict=True))
    return features | {name: features[name].expm1() * unit for name, unit in SUPPORT_UNITS.items()}


def enumerate_expected_features(triples, rule_table, head, relation):
    """Compute the graph features of one query from their definitions, by brute force."""
    edges = set(triples) | {(t, r + RELATION_COUNT, h) for h, r, t in triples}
    out_degrees = Counter((h, r) for h, r, _ in edges)
    expected = {name: np.zeros(ENTITY_COUNT) for name in ("link", "paths", "walks")}
    for source, first, tail in edges:
        if source == head:
            confidence = rule_table[relation, first, NO_SECOND_RELATION, 0]
            expected["link"][tail] = max(expected["link"][tail], confidence)
    for (source, first, middle), (start, second, tail) in itertools.product(edges, edges):
        if source == head != tail and middle == start:
            confidence, walk_confidence = rule_table[relation, first, second]
            walk_probability = 1 / (out_degrees[head, first] * out_degrees[middle, second])
            expected["paths"][tail] += confidence
            expected["walks"][tail] += walk_probability * walk_confidence

    weights = np.zeros((ENTITY_COUNT, DIRECTED_RELATION_COUNT, ENTITY_COUNT))
    for h, r, t in edges:
        posting_count = out_degrees[t, (r + RELATION_COUNT) % DIRECTED_RELATION_COUNT]
        weights[h, r, t] = (posting_count**0.5 * math.log1p(posting_count)) ** -0.5
    norms = np.sqrt((weights**2).sum((1, 2))).clip(1e-9)
    is_shared = (weights > 0).sum(0) > 1
    unit_vectors = (weights * is_shared).reshape(ENTITY_COUNT, -1) / norms[:, None]
    cosines = unit_vectors @ unit_vectors.T
    is_answer = weights[:, relation] > 0
    votes = (cosines[head] * (np.arange(ENTITY_COUNT) != head)) @ is_answer
    expected["peers"] = votes / max(votes.sum(), 1e-12)
    expected["siblings"] = is_answer[head] @ cosines / max(1, is_answer[head].sum())
    expected["answers"] = np.log1p(is_answer.sum(0) - is_answer[head])
    expected["answered"] = expected["answers"] > 0
    expected["degree"] = np.log1p((weights > 0).sum((1, 2)) - is_answer[head])
    return expected


ENTITY_IDS = st.integers(0, ENTITY_COUNT - 1)
TRIPLES = st.tuples(ENTITY_IDS, st.integers(0, RELATION_COUNT - 1), ENTITY_IDS)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    triples=st.sets(TRIPLES, min_size=1, max_size=25),
    head=ENTITY_IDS,
    relation=st.integers(0, DIRECTED_RELATION_COUNT - 1),
    rule_seed=st.integers(0, 100),
)
def test_graph_features_match_definitions(triples, head, relation, rule_seed):
    rule_table = build_rule_table(rule_seed)
    empty_tfidf = sparse.csr_array((ENTITY_COUNT, 0), dtype=np.float32)
    dense_features = DenseFeatures(
        np.array(sorted(triples)), RELATION_COUNT, empty_tfidf, convert_to_rules(rule_table)
    )
    actual = compute_features(dense_features, head, relation)
    for name, expected in enumerate_expected_features(triples, rule_table, head, relation).items():
        np.testing.assert_allclose(actual[name], expected, rtol=1e-6, atol=1e-5, err_msg=name)


def test_text_that_names_entity_supports_it():
    # Dunes: "film by Vale". Vale: "director". Elm: "film director". Columns: film, vale, director.
    weight = 0.5**0.5
    combined = [[weight, weight, 0], [0, weight, weight], [weight, 0, weight]]
    names = [[0, 0, 0], [0, 1, 0], [0, 0, 0]]
    texts = [combined[0], [0, 0, 1], combined[2]]
    tfidf = sparse.csr_array(np.hstack([combined, names, texts], dtype=np.float32))
    no_rules = convert_to_rules(np.zeros((1, 2), np.float32))
    actual = compute_features(DenseFeatures(np.array([[0, 0, 2]]), 1, tfidf, no_rules), 0, 0)
    assert actual["mentions"].tolist() == pytest.approx([0, 0.5**0.5, 0], abs=1e-5)
    assert actual["words"].tolist() == pytest.approx([1, 0.5, 0.5], abs=1e-5)
