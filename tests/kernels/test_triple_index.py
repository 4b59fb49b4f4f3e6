"""Tests of the triple index, on NumPy arrays and on tensors."""

import numpy as np
import pytest
import torch

from gnnlit.kernels import TripleIndex, add_reciprocal_triples, isin_triples

TRIPLES = [[2, 0, 5], [0, 1, 4], [2, 0, 1], [0, 1, 4], [2, 3, 0]]


@pytest.fixture(params=[np.asarray, torch.as_tensor], ids=["numpy", "torch"])
def to_array(request):
    return lambda values: request.param(np.array(values, np.int64))


@pytest.fixture
def index(to_array):
    return TripleIndex.from_triples(to_array(TRIPLES))


def to_lists(rows):
    return [columns.tolist() for columns in rows.columns.split(rows.row_lengths.tolist())]


def test_triples_are_grouped_by_query_in_ascending_order(index, to_array):
    assert len(index) == 3
    assert type(index.answers) is type(to_array([]))
    assert index.entities.tolist() == [0, 2, 2]
    assert index.relations.tolist() == [1, 0, 3]
    assert index.offsets.tolist() == [0, 1, 3, 4]
    assert index.answers.tolist() == [4, 1, 5, 0]
    assert index.answer_counts.tolist() == [1, 2, 1]
    assert index.query_indices.tolist() == [0, 1, 1, 2]
    assert index.compute_entity_offsets(4).tolist() == [0, 1, 1, 3, 3]
    assert to_lists(index.answer_rows) == [[4], [1, 5], [0]]


def test_keep_duplicates_retains_repeated_triples(to_array):
    index = TripleIndex.from_triples(to_array(TRIPLES), keep_duplicates=True)
    assert to_lists(index.answer_rows) == [[4, 4], [1, 5], [0]]


def test_from_triples_does_not_modify_its_argument(to_array):
    triples = to_array(TRIPLES)
    TripleIndex.from_triples(triples)
    assert triples.tolist() == TRIPLES


def test_query_lookups_handle_absent_queries(index, to_array):
    entities = to_array([2, 1, 0, 9, -1])
    relations = to_array([0, 0, 1, 9, 0])
    assert index.find_queries(entities, relations).tolist() == [1, -1, 0, -1, -1]
    assert index.count_answers(entities, relations).tolist() == [2, 0, 1, 0, 0]
    assert to_lists(index.select_answers(entities, relations)) == [[1, 5], [], [4], [], []]
    assert index.get_answers(2, 0).tolist() == [1, 5]
    assert index.get_answers(1, 0).tolist() == []


def test_triple_lookups_handle_absent_triples(index, to_array):
    triples = to_array([[2, 0, 5], [2, 0, 4], [1, 0, 4], [2, 3, 0], [2, 3, 99]])
    assert index.find_triples(*triples.T).tolist() == [2, -1, -1, 3, -1]
    assert index.contains_triples(*triples.T).tolist() == [True, False, False, True, False]


def test_collect_answers_keeps_only_indexed_queries(index, to_array):
    other_triples = to_array([[2, 3, 7], [1, 1, 1], [2, 3, 6], [0, 1, 0], [2, 3, 7]])
    assert to_lists(index.collect_answers(other_triples)) == [[0], [], [6, 7]]


def test_empty_index_contains_nothing(to_array):
    triples = to_array(TRIPLES)
    index = TripleIndex.from_triples(triples[:0])
    assert len(index) == 0
    assert not index.contains_triples(*triples.T).any()
    assert index.count_answers(triples[:, 0], triples[:, 1]).tolist() == [0] * 5
    assert to_lists(index.select_answers(triples[:, 0], triples[:, 1])) == [[]] * 5


def test_ids_beyond_64_bit_key_are_rejected(to_array):
    with pytest.raises(ValueError, match="do not fit in a 64-bit key"):
        TripleIndex.from_triples(to_array([[2**30, 2**10, 2**30]]))


def test_add_reciprocal_triples_appends_reversed_triples(to_array):
    triples = to_array([[0, 1, 4]])
    assert add_reciprocal_triples(triples, 10).tolist() == [[0, 1, 4], [4, 11, 0]]
    assert triples.tolist() == [[0, 1, 4]]


@pytest.mark.parametrize(("count", "other_count"), [(60, 90), (0, 5), (5, 0)])
def test_isin_triples_matches_python_set(to_array, count, other_count):
    generator = np.random.default_rng(0)
    triples = generator.integers(5, size=(count, 3))
    other_triples = generator.integers(6, size=(other_count, 3))
    expected = [triple in other_triples.tolist() for triple in triples.tolist()]
    assert isin_triples(to_array(triples), to_array(other_triples)).tolist() == expected
