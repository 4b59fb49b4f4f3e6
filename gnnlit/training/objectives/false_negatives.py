"""Masking of likely false negatives: entities that lack a relation which their peers have.

A city with no country, when nearly all entities with a time zone have one, is in some country. 1-N
training would count it as a negative of every (?, country, X), and so train the model to rank it
last for exactly the triple that is missing. Such entities are masked in those queries instead.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional

from gnnlit.kernels import SparseRows, TripleIndex

MIN_ANSWER_PROBABILITY = 0.5  # above which an entity is expected to answer a relation
MIN_MASKED_FRACTION = 0.01  # of all entities, for a relation to get a mask
MASKED_LOGIT = -64.0
_RELATION_CHUNK_SIZE = 64


class LogitOffsets(NamedTuple):
    """A constant low-rank matrix `query_factors @ candidate_factors.T` added to the logits."""

    query_factors: Tensor  # [B, K]
    candidate_factors: Tensor  # [candidate_count, K]


@dataclass(frozen=True)
class FalseNegativeMask:
    """For K relations, the entities to exclude from the negatives of their queries."""

    relations: Tensor  # [K], ascending
    is_masked: Tensor  # float32 [N, K]: 1 if the entity is a likely false negative, else 0

    @classmethod
    def from_queries(
        cls,
        queries: TripleIndex[Tensor],
        entity_count: int,
        max_relation_count: int,
        device: torch.device,
    ) -> Self | None:
        """Build the mask for the relations with the most false negatives; None if too few.

        Args:
            queries: The training triples, in both directions.
            entity_count: The number of entities.
            max_relation_count: The maximum K.
            device: The device of the result.
        """
        if not max_relation_count:
            return None
        answered_relations = SparseRows.from_pairs(
            queries.answers, queries.relations[queries.query_indices], entity_count
        )
        relation_ids = torch.arange(int(answered_relations.columns.max()) + 1)
        masked_fractions = torch.cat(
            [
                _detect_false_negatives(answered_relations, chunk).mean(0)
                for chunk in relation_ids.split(_RELATION_CHUNK_SIZE)
            ]
        )
        top_relations = masked_fractions.argsort(descending=True, stable=True)[:max_relation_count]
        has_enough = masked_fractions[top_relations] >= MIN_MASKED_FRACTION
        relations = top_relations[has_enough].sort().values
        if not len(relations):
            return None
        is_masked = _detect_false_negatives(answered_relations, relations)
        return cls(relations.to(device), is_masked.to(device))

    def select_candidates(self, entity_ids: Tensor) -> Self:
        """Return the mask restricted to the rows `entity_ids`, for a sampled candidate set."""
        return type(self)(self.relations, self.is_masked[entity_ids])

    def compute_logit_offsets(self, query_relations: Tensor) -> LogitOffsets:
        """Return offsets that add `MASKED_LOGIT` to the masked candidates of B queries."""
        has_mask = query_relations[:, None] == self.relations
        return LogitOffsets(torch.where(has_mask, MASKED_LOGIT, 0.0), self.is_masked)


def _detect_false_negatives(answered_relations: SparseRows, relations: Tensor) -> Tensor:
    """Flag the entities that never answer a relation although similar entities mostly do.

    An entity's probability of answering r is estimated as the mean, over the relations s that it
    does answer, of the fraction of s's answers that also answer r.

    Args:
        answered_relations: For each entity, the distinct relations that it answers.
        relations: The K ascending relations to examine.

    Returns:
        A float32 indicator of shape [N, K].
    """
    entity_ids = answered_relations.row_indices
    relation_ids = answered_relations.columns
    is_examined = torch.isin(relation_ids, relations)
    columns = torch.searchsorted(relations, relation_ids[is_examined])
    is_answer = torch.zeros(len(answered_relations), len(relations))
    is_answer[entity_ids[is_examined], columns] = 1

    answer_counts = torch.bincount(relation_ids)
    overlaps = torch.zeros(len(answer_counts), len(relations))
    overlaps.index_add_(0, relation_ids, is_answer[entity_ids])
    overlaps /= answer_counts.clamp(min=1)[:, None]
    probabilities = functional.embedding_bag(
        relation_ids, overlaps, answered_relations.offsets[:-1], mode="mean"
    )
    return torch.where(probabilities > MIN_ANSWER_PROBABILITY, 1 - is_answer, 0)
