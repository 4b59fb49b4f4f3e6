"""Counting of held-out triples whose entity pair occurs reversed in training."""

import numpy as np

from gnnlit.data.leakage import compute_inverse_leakage

RELATIONS = ["a", "b", "c"]


def test_triple_counts_once_and_each_inverse_relation_gives_a_pair():
    train = np.array([[1, 0, 0], [1, 2, 0], [3, 2, 2], [4, 1, 5]])
    held_out = np.array([[0, 1, 1], [2, 0, 3], [2, 1, 3], [4, 0, 5]])
    assert compute_inverse_leakage(held_out, train, RELATIONS) == {
        "triples": 3,
        "share": 0.75,
        "pairs": [
            {"relation": "b", "inverse": "c", "triples": 2},
            {"relation": "a", "inverse": "c", "triples": 1},
            {"relation": "b", "inverse": "a", "triples": 1},
        ],
    }
    leakage = compute_inverse_leakage(held_out, train, RELATIONS, max_pair_count=1)
    assert leakage["pairs"] == [{"relation": "b", "inverse": "c", "triples": 2}]


def test_empty_split_has_no_leakage():
    train = np.array([[0, 0, 1]])
    expected = {"triples": 0, "share": 0, "pairs": []}
    assert compute_inverse_leakage(train[:0], train, RELATIONS) == expected
