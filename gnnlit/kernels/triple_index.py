"""An index of triples by their (entity, relation) query, in compressed sparse row (CSR) form.

Importing this module does not load PyTorch.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Generic

import numpy as np

from gnnlit.kernels.keys import Array, find_keys, mark_run_starts, pack_pairs, pack_triples

if TYPE_CHECKING:
    from torch import Tensor

    from gnnlit.kernels.sparse import SparseRows


@dataclass(frozen=True, eq=False)
class TripleIndex(Generic[Array]):
    """Triples grouped by their distinct (entity, relation) queries, in ascending order.

    Query i is (entities[i], relations[i], ?), and its answers are
    `answers[offsets[i]:offsets[i + 1]]`, ascending. To index head queries too, pass the triples
    through `add_reciprocal_triples`. To group by other columns, permute the columns.

    All arrays are int64. An index built from a NumPy array takes and returns NumPy arrays; one
    built from a tensor takes and returns tensors on that tensor's device.
    """

    entities: Array  # [query_count]
    relations: Array  # [query_count]
    offsets: Array  # [query_count + 1]
    answers: Array  # [triple_count]

    @staticmethod
    def from_triples(triples: Array, *, keep_duplicates: bool = False) -> "TripleIndex[Array]":
        """Index `triples`, non-negative IDs of shape [triple_count, 3], in any order."""
        heads, relations, tails = _to_numpy(triples).T
        head_count, relation_count, tail_count = (
            int(ids.max(initial=0)) + 1 for ids in (heads, relations, tails)
        )
        if head_count * relation_count * tail_count > 1 << 64:
            raise ValueError(
                f"triples has IDs up to ({head_count - 1}, {relation_count - 1}, "
                f"{tail_count - 1}), which do not fit in a 64-bit key."
            )
        keys = pack_triples(heads, relations, tails, tail_count, relation_count)
        index = TripleIndex.from_keys(
            keys, tail_count, relation_count, keep_duplicates=keep_duplicates
        )
        return TripleIndex(
            entities=_convert_like(index.entities, triples),
            relations=_convert_like(index.relations, triples),
            offsets=_convert_like(index.offsets, triples),
            answers=_convert_like(index.answers, triples),
        )

    @staticmethod
    def from_keys(
        keys: np.ndarray, entity_count: int, relation_count: int, *, keep_duplicates: bool = False
    ) -> "TripleIndex[np.ndarray]":
        """Index triples packed by `pack_triples`. `keys` is overwritten, to save memory."""
        keys.sort()
        if not keep_duplicates:
            is_distinct = mark_run_starts(keys)
            if not is_distinct.all():
                keys = keys[is_distinct]
        answers = np.empty_like(keys)
        np.divmod(keys, np.uint64(entity_count), out=(keys, answers))
        starts = np.flatnonzero(mark_run_starts(keys))
        entities, relations = np.divmod(keys[starts].view(np.int64), relation_count)
        offsets = np.append(starts, len(keys))
        return TripleIndex(entities, relations, offsets, answers.view(np.int64))

    def __len__(self) -> int:
        """Return the number of distinct queries."""
        return len(self.entities)

    @property
    def answer_counts(self) -> Array:
        """The number of answers of each query, of shape [query_count]."""
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def query_indices(self) -> Array:
        """The query that each element of `answers` belongs to, of shape [triple_count]."""
        indices = np.repeat(np.arange(len(self)), _to_numpy(self.answer_counts))
        return _convert_like(indices, self.answers)

    @cached_property
    def query_keys(self) -> Array:
        """The ascending `pack_pairs` keys of the queries, which are comparable across indexes."""
        return pack_pairs(self.entities, self.relations)

    @cached_property
    def _triple_keys(self) -> Array:
        return pack_pairs(self.query_indices, self.answers)

    @cached_property
    def answer_rows(self) -> "SparseRows":
        """The answers as tensors with one row per query, sharing this index's memory."""
        from gnnlit.kernels.sparse import SparseRows

        return SparseRows(_to_tensor(self.offsets), _to_tensor(self.answers))

    def compute_entity_offsets(self, entity_count: int) -> Array:
        """Return offsets such that entity e has the queries `offsets[e]` to `offsets[e + 1]`."""
        offsets = np.searchsorted(_to_numpy(self.entities), np.arange(entity_count + 1))
        return _convert_like(offsets, self.entities)

    def find_queries(self, entities: Array, relations: Array) -> Array:
        """Return the index of each (entity, relation) query, or -1. The arguments broadcast."""
        return find_keys(self.query_keys, pack_pairs(entities, relations))

    def find_triples(self, entities: Array, relations: Array, answers: Array) -> Array:
        """Return the index of each triple in `self.answers`, or -1. The arguments broadcast."""
        query_indices = self.find_queries(entities, relations)
        return find_keys(self._triple_keys, pack_pairs(query_indices, answers))

    def contains_triples(self, entities: Array, relations: Array, answers: Array) -> Array:
        """Return a Boolean mask of the triples that are in the index. The arguments broadcast."""
        return self.find_triples(entities, relations, answers) >= 0

    def count_answers(self, entities: Array, relations: Array) -> Array:
        """Return the number of answers of each (entity, relation) query; 0 if it is absent."""
        query_indices = self.find_queries(entities, relations)
        # An absent query has index -1, so its difference is offsets[0] - offsets[-1] <= 0.
        return (self.offsets[query_indices + 1] - self.offsets[query_indices]).clip(min=0)

    def get_answers(self, entity: int, relation: int) -> Array:
        """Return the ascending answers of one query, as a view; empty if the query is absent."""
        key = pack_pairs(np.array([entity], np.int64), np.array([relation], np.int64))
        query_index = int(find_keys(self.query_keys, _convert_like(key, self.answers))[0])
        if query_index < 0:
            return self.answers[:0]
        return self.answers[int(self.offsets[query_index]) : int(self.offsets[query_index + 1])]

    def select_answers(self, entities: Array, relations: Array) -> "SparseRows":
        """Return a row of answers for each (entity, relation) query; empty if it is absent."""
        query_indices = self.find_queries(entities, relations)
        return self._padded_answer_rows.select_rows(_to_tensor(query_indices + 1))

    @cached_property
    def _padded_answer_rows(self) -> "SparseRows":
        """`answer_rows` after one empty row, which stands for every absent query."""
        from gnnlit.kernels.sparse import SparseRows

        offsets = _convert_like(np.append(0, _to_numpy(self.offsets)), self.offsets)
        return SparseRows(_to_tensor(offsets), _to_tensor(self.answers))

    def collect_answers(self, triples: Array) -> "SparseRows":
        """Return, for each query of this index, its answers in other `triples` [count, 3]."""
        from gnnlit.kernels.sparse import SparseRows

        query_indices = self.find_queries(triples[:, 0], triples[:, 1])
        is_match = query_indices >= 0
        rows = _to_tensor(query_indices[is_match])
        return SparseRows.from_pairs(rows, _to_tensor(triples[is_match, 2]), len(self))


def add_reciprocal_triples(triples: Array, reciprocal_offset: int) -> Array:
    """Return `triples` [T, 3], followed by each (h, r, t) as (t, r + reciprocal_offset, h)."""
    if isinstance(triples, np.ndarray):
        directed = np.concatenate([triples, triples[:, ::-1]])
    else:
        import torch

        directed = torch.cat([triples, triples.flip(1)])
    directed[len(triples) :, 1] += reciprocal_offset
    return directed


def isin_triples(triples: Array, other_triples: Array) -> Array:
    """Return a Boolean mask of the rows of `triples` [T, 3] that occur in `other_triples`."""
    if len(other_triples) > len(triples):
        # Sort only the rows whose (entity, relation) query occurs in `triples`.
        queries = TripleIndex.from_triples(triples)
        query_indices = queries.find_queries(other_triples[:, 0], other_triples[:, 1])
        other_triples = other_triples[query_indices >= 0]
    index = TripleIndex.from_triples(other_triples)
    return index.contains_triples(triples[:, 0], triples[:, 1], triples[:, 2])


def _to_numpy(array: "np.ndarray | Tensor") -> np.ndarray:
    return array if isinstance(array, np.ndarray) else array.cpu().numpy()


def _to_tensor(array: "np.ndarray | Tensor") -> "Tensor":
    import torch

    return torch.from_numpy(array) if isinstance(array, np.ndarray) else array


def _convert_like(array: np.ndarray, template: Array) -> Array:
    """Convert `array` to a tensor on the device of `template`, if `template` is a tensor."""
    if isinstance(template, np.ndarray):
        return array
    return _to_tensor(array).to(template.device)
