"""Tests of key packing and of the sorted-key lookup."""

import subprocess
import sys

import numpy as np
import pytest
import torch

from gnnlit.kernels import (
    contains_keys,
    find_keys,
    pack_pairs,
    pack_triples,
    sort_unique_keys,
    unpack_pairs,
    unpack_triples,
)
from gnnlit.kernels.cpu.search import lower_bound

for_each_library = pytest.mark.parametrize(
    "to_array", [np.asarray, torch.as_tensor], ids=["numpy", "torch"]
)


@for_each_library
def test_find_keys_returns_first_index_or_minus_one(to_array):
    sorted_keys = to_array([2, 5, 5, 9])
    keys = to_array([[9, 5, 2], [-1, 6, 10]])
    indices = find_keys(sorted_keys, keys)
    assert type(indices) is type(keys)
    assert indices.tolist() == [[3, 1, 0], [-1, -1, -1]]
    assert contains_keys(sorted_keys, keys).tolist() == [[True] * 3, [False] * 3]


@for_each_library
def test_find_keys_accepts_empty_arguments(to_array):
    keys = to_array([0, -1])
    assert find_keys(keys[:0], keys).tolist() == [-1, -1]
    assert find_keys(keys[:1], keys[:0]).tolist() == []


@for_each_library
def test_pack_pairs_promotes_int32_and_preserves_order(to_array):
    high = to_array(np.array([0, 1, 1, 2**31 - 1], np.int32))
    low = to_array(np.array([2**31 - 1, 0, 7, 3], np.int32))
    keys = pack_pairs(high, low)
    assert keys.tolist() == [2**31 - 1, 2**32, 2**32 + 7, 2**63 - 2**32 + 3]
    assert [ids.tolist() for ids in unpack_pairs(keys)] == [high.tolist(), low.tolist()]


@for_each_library
def test_pack_pairs_gives_negative_key_for_negative_id(to_array):
    assert (pack_pairs(to_array([-1, 4]), to_array([4, -1])) < 0).all()


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_pack_triples_is_exact_beyond_int64(dtype):
    entity_count, relation_count = 10_000_000, 100_000
    triples = np.array([[0, 1, 2], [9_999_999, 99_999, 9_999_999]], dtype)
    keys = pack_triples(*triples.T, entity_count, relation_count)
    assert keys.tolist() == [10_000_002, 10**19 - 1]
    unpacked = unpack_triples(keys, entity_count, relation_count)
    assert unpacked.dtype == np.int64
    assert unpacked.tolist() == triples.tolist()


def test_sort_unique_keys_drops_duplicates():
    assert sort_unique_keys(np.array([7, 0, 7, 3, 0], np.uint64)).tolist() == [0, 3, 7]
    assert sort_unique_keys(np.array([], np.uint64)).tolist() == []


def test_lower_bound_searches_only_the_given_range():
    sorted_values = np.array([1, 3, 3, 8, 9])
    assert [lower_bound(sorted_values, 1, 4, value) for value in (0, 3, 4, 9)] == [1, 1, 3, 4]


def test_numpy_index_and_lookup_do_not_import_torch():
    code = (
        "import sys, numpy as np\n"
        "from gnnlit.kernels import TripleIndex, isin_triples\n"
        "triples = np.array([[0, 1, 2]])\n"
        "assert TripleIndex.from_triples(triples).contains_triples(*triples.T).all()\n"
        "assert isin_triples(triples, triples).all()\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
