"""The rankers' input: a batch of candidates with their features."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from gnnlit.evidence.candidates import CandidateBatch
from gnnlit.kernels import (
    SparseRows,
    find_keys,
    pack_pairs,
    segment_log_softmax,
    segment_logsumexp,
    segment_max,
    segment_weighted_sum,
)


@dataclass(frozen=True, eq=False)
class RankingBatch:
    """The P (query, candidate) pairs of B queries, grouped by query, with their features.

    Attributes:
        candidates: The pairs' entity and relation ids, which stay on the CPU.
        features: Float32, of shape [P, F].
        log_weights: The log of each pair's weight in its query's softmax denominator, of shape [P].
            It is 0 for a retrieved candidate, and positive for one that represents a subsample.
            It is -inf for a pair that is scored on request, and changes no other pair's softmax.
        query_indices: Each pair's query, of shape [P], on the device of `features`.
        query_relations: Each query's relation, of shape [B], on the device of `features`.
    """

    candidates: CandidateBatch
    features: Tensor
    log_weights: Tensor
    query_indices: Tensor
    query_relations: Tensor

    @classmethod
    def from_candidates(
        cls, candidates: CandidateBatch, features: Tensor, log_weights: Tensor
    ) -> Self:
        """Build a batch on the CPU, whose index tensors share memory with `candidates`."""
        return cls(
            candidates,
            features,
            log_weights,
            query_indices=torch.from_numpy(candidates.query_indices),
            query_relations=torch.from_numpy(candidates.queries.relations),
        )

    @property
    def query_count(self) -> int:
        return len(self.query_relations)

    @property
    def pair_count(self) -> int:
        return len(self.query_indices)

    @property
    def is_retrieved(self) -> Tensor:
        """A mask [P] of the pairs that count in their query's softmax denominator."""
        return self.log_weights.isfinite()

    def to(self, device: torch.device) -> Self:
        """Return the batch with its tensors on `device`."""
        return replace(
            self,
            features=self.features.to(device),
            log_weights=self.log_weights.to(device),
            query_indices=self.query_indices.to(device),
            query_relations=self.query_relations.to(device),
        )

    def with_features(self, features: Tensor) -> Self:
        """Return the same pairs with other `features`, of shape [P, any]."""
        return replace(self, features=features)

    def find_pairs(self, entities_by_query: SparseRows) -> Tensor:
        """Return the pair index of each (query, entity) entry of `entities_by_query`, or -1."""
        pair_keys = pack_pairs(self.query_indices, torch.from_numpy(self.candidates.tails))
        sorted_keys, order = pair_keys.sort()
        entry_keys = pack_pairs(entities_by_query.row_indices, entities_by_query.columns)
        # The appended element maps a missing key's index, -1, to -1.
        return torch.cat([order, order.new_full((1,), -1)])[find_keys(sorted_keys, entry_keys)]

    def compute_log_softmax(self, scores: Tensor) -> Tensor:
        """Normalize the pairs' `scores` [P] by a weighted log-softmax within each query."""
        return segment_log_softmax(scores, self.query_indices, self.query_count, self.log_weights)

    def compute_log_normalizers(self, scores: Tensor) -> Tensor:
        """Return the log of each query's weighted softmax denominator for `scores` [P]: [B]."""
        return segment_logsumexp(scores + self.log_weights, self.query_indices, self.query_count)

    def compute_max_scores(self, scores: Tensor) -> Tensor:
        """Return the maximum of `scores` [P] over each query's retrieved candidates: [B]."""
        retrieved_scores = scores.masked_fill(~self.is_retrieved, -torch.inf)
        return segment_max(retrieved_scores, self.query_indices, self.query_count)

    def compute_expectations(self, values: Tensor, log_softmax: Tensor) -> Tensor:
        """Average `values` [P, D] within each query, under the distribution `log_softmax` [P].

        Returns:
            The weighted means, of shape [B, D].
        """
        weights = (log_softmax + self.log_weights).exp()
        return segment_weighted_sum(values, weights, self.query_indices, self.query_count)
