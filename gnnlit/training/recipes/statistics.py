"""The statistics of a graph on which a recipe may depend."""

from dataclasses import dataclass
from typing import Self, TypeVar

import numpy as np

from gnnlit.data import KnowledgeGraph
from gnnlit.kernels.keys import pack_pairs, sort_unique_keys
from gnnlit.settings import Settings

NumberT = TypeVar("NumberT", int, float)

DENSE_TRIPLES_PER_ENTITY = 8


@dataclass(frozen=True, kw_only=True)
class GraphStatistics:
    """Counts of a graph's training split, and the size of its validation split."""

    entity_count: int
    relation_count: int
    triple_count: int
    query_count: int  # distinct (entity, relation) queries, in both directions
    valid_count: int
    redundancy: float  # the fraction of triples whose entity pair another triple links too

    @classmethod
    def from_graph(cls, graph: KnowledgeGraph, settings: Settings) -> Self:
        """Count the queries and links of `graph.train`. Only the protocol is read of `settings`."""
        heads, relations, tails = graph.train.T
        reciprocal_offset = settings.get_reciprocal_offset(len(graph.relations))
        query_keys = np.concatenate(
            [pack_pairs(heads, relations), pack_pairs(tails, relations + reciprocal_offset)]
        )
        query_count = len(sort_unique_keys(query_keys))
        del query_keys
        pair_keys = pack_pairs(np.minimum(heads, tails), np.maximum(heads, tails))
        _, link_counts = np.unique(pair_keys, return_counts=True)
        return cls(
            entity_count=len(graph.entities),
            relation_count=int(np.count_nonzero(np.bincount(relations))),
            triple_count=len(graph.train),
            query_count=query_count,
            valid_count=len(graph.valid),
            redundancy=1 - int((link_counts == 1).sum()) / len(graph.train),
        )

    @property
    def is_dense(self) -> bool:
        """Whether there are at least `DENSE_TRIPLES_PER_ENTITY` triples per entity."""
        return self.triple_count >= DENSE_TRIPLES_PER_ENTITY * self.entity_count

    @property
    def mean_answer_count(self) -> float:
        """The mean number of answers per query. A triple answers a tail and a head query."""
        return 2 * self.triple_count / self.query_count


def clamp(value: NumberT, minimum: NumberT, maximum: NumberT) -> NumberT:
    """Return `value`, limited to the range from `minimum` to `maximum`."""
    return min(max(value, minimum), maximum)


def compute_ramp(value: float, zero_at: float, one_at: float) -> float:
    """Map `value` linearly so that `zero_at` gives 0 and `one_at` gives 1, clamped to [0, 1]."""
    return clamp((value - zero_at) / (one_at - zero_at), 0.0, 1.0)
