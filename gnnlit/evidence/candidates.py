"""Batches of queries, and of their candidate answers."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np


@dataclass(frozen=True, eq=False)
class QueryBatch:
    """B queries (heads[i], relations[i], ?), as int64 arrays.

    A query for a head has the reciprocal relation r + R, so the answer is always the tail.
    """

    heads: np.ndarray
    relations: np.ndarray

    def __post_init__(self) -> None:
        # Numba would compile each kernel a second time for strided arrays.
        object.__setattr__(self, "heads", np.ascontiguousarray(self.heads))
        object.__setattr__(self, "relations", np.ascontiguousarray(self.relations))

    def __len__(self) -> int:
        return len(self.heads)

    def select(self, rows: np.ndarray) -> Self:
        """Return the queries at `rows`, which are indices or a Boolean mask."""
        return type(self)(self.heads[rows], self.relations[rows])


@dataclass(frozen=True, eq=False)
class CandidateBatch:
    """P (query, candidate) pairs, grouped by query in CSR form.

    Query i has the candidates `tails[offsets[i]:offsets[i + 1]]`. `heads`, `relations` and `tails`
    give the same pairs as P triples. All arrays are int64.
    """

    queries: QueryBatch
    offsets: np.ndarray  # [B + 1]
    tails: np.ndarray  # [P]

    @classmethod
    def from_padded(cls, queries: QueryBatch, candidates: np.ndarray) -> Self:
        """Build a batch from a matrix [B, K] of candidate entities, in which -1 is padding."""
        is_candidate = candidates >= 0
        offsets = np.concatenate([[0], is_candidate.sum(1).cumsum()])
        return cls(queries, offsets, candidates[is_candidate])

    @classmethod
    def from_triple(cls, head: int, relation: int, tail: int) -> Self:
        """Build a batch of one query, whose only candidate is `tail`."""
        queries = QueryBatch(np.array([head]), np.array([relation]))
        return cls.from_padded(queries, np.array([[tail]]))

    def __len__(self) -> int:
        return len(self.tails)

    @cached_property
    def query_indices(self) -> np.ndarray:
        """The index of each pair's query, of shape [P]."""
        return np.repeat(np.arange(len(self.queries)), np.diff(self.offsets))

    @cached_property
    def heads(self) -> np.ndarray:
        """The head of each pair's query, of shape [P]."""
        return self.queries.heads[self.query_indices]

    @cached_property
    def relations(self) -> np.ndarray:
        """The relation of each pair's query, of shape [P]."""
        return self.queries.relations[self.query_indices]
