"""Packing of ID tuples into sortable integer keys, and binary search in sorted keys.

Importing this module does not load PyTorch. A function annotated with `Array` accepts NumPy arrays
or tensors on any device, and returns the type that it was given.
"""

from typing import TYPE_CHECKING, TypeVar

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

Array = TypeVar("Array", np.ndarray, "Tensor")

_LOW_BIT_COUNT = 32
_LOW_BIT_MASK = (1 << _LOW_BIT_COUNT) - 1


def pack_pairs(high: Array, low: Array) -> Array:
    """Pack pairs of integer IDs into int64 keys that sort by `high`, then by `low`.

    The arguments broadcast. `high` must be below 2**31 and `low` below 2**32. A pair with a
    negative ID gets a negative key, so it matches no key of valid IDs.
    """
    if isinstance(high, np.ndarray | np.integer | int):
        return np.asarray(high, dtype=np.int64) << _LOW_BIT_COUNT | low
    return high.long() << _LOW_BIT_COUNT | low


def unpack_pairs(keys: Array) -> tuple[Array, Array]:
    """Split keys from `pack_pairs` into their `high` and `low` IDs."""
    return keys >> _LOW_BIT_COUNT, keys & _LOW_BIT_MASK


def pack_triples(
    heads: np.ndarray,
    relations: np.ndarray,
    tails: np.ndarray,
    entity_count: int,
    relation_count: int,
) -> np.ndarray:
    """Pack triples into uint64 keys that sort by head, then relation, then tail.

    Sorting the keys is many times faster than sorting rows of three IDs.

    Args:
        heads: Non-negative IDs of any integer dtype, of shape [triple_count].
        relations: Likewise, each below `relation_count`.
        tails: Likewise, each below `entity_count`.
    """
    keys = heads.astype(np.uint64)
    for ids, id_count in ((relations, relation_count), (tails, entity_count)):
        keys *= np.uint64(id_count)
        # The explicit dtype casts in small buffers; uint64 + int64 would promote to float64.
        np.add(keys, ids, out=keys, dtype=np.uint64, casting="unsafe")
    return keys


def unpack_triples(keys: np.ndarray, entity_count: int, relation_count: int) -> np.ndarray:
    """Convert keys from `pack_triples` to int64 triples of shape [triple_count, 3]."""
    triples = np.empty((len(keys), 3), dtype=np.uint64)
    heads, relations, tails = triples.T
    np.divmod(keys, np.uint64(entity_count), out=(heads, tails))
    np.divmod(heads, np.uint64(relation_count), out=(heads, relations))
    return triples.view(np.int64)


def mark_run_starts(sorted_keys: np.ndarray) -> np.ndarray:
    """Return a Boolean mask of the first element of each run of equal `sorted_keys`."""
    is_run_start = np.ones(len(sorted_keys), dtype=bool)
    np.not_equal(sorted_keys[1:], sorted_keys[:-1], out=is_run_start[1:])
    return is_run_start


def sort_unique_keys(keys: np.ndarray) -> np.ndarray:
    """Sort the one-dimensional `keys` in place, and return a copy without duplicates."""
    keys.sort()
    return keys[mark_run_starts(keys)]


def find_keys(sorted_keys: Array, keys: Array) -> Array:
    """Return the index of each of `keys` in `sorted_keys`, or -1 where it is absent.

    Args:
        sorted_keys: Ascending keys, of shape [key_count]. The first duplicate is the one found.
        keys: Keys of the same dtype and of any shape, which the int64 result has too.
    """
    if isinstance(sorted_keys, np.ndarray):
        if not len(sorted_keys):
            return np.full(np.shape(keys), -1, dtype=np.int64)
        indices = np.searchsorted(sorted_keys, keys).clip(max=len(sorted_keys) - 1)
        return np.where(sorted_keys[indices] == keys, indices, -1)

    import torch

    if not len(sorted_keys):
        return torch.full_like(keys, -1, dtype=torch.int64)
    indices = torch.searchsorted(sorted_keys, keys.contiguous()).clamp_(max=len(sorted_keys) - 1)
    return indices.masked_fill_(sorted_keys.take(indices) != keys, -1)


def contains_keys(sorted_keys: Array, keys: Array) -> Array:
    """Return a Boolean mask of the `keys` that occur in the ascending `sorted_keys`."""
    return find_keys(sorted_keys, keys) >= 0
