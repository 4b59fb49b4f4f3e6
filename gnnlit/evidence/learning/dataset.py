"""The rankers' training data: candidate lists whose positives are held-out triples."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from gnnlit.evidence.candidates import CandidateBatch, QueryBatch
from gnnlit.evidence.ranking_batch import RankingBatch
from gnnlit.kernels import SparseRows, segment_argsort, segment_logsumexp, segment_rank
from gnnlit.kernels.sparse import compute_offsets
from gnnlit.process import release_freed_memory

NEGATIVE_LABEL = -1
HARD_NEGATIVE_COUNT = 20
EASY_NEGATIVE_RATE = 1 / 10
_TIE_PENALTY = 1e-6
_MEMORY_RELEASE_INTERVAL = 8  # shards


@dataclass(frozen=True, eq=False)
class RankingDataset:
    """Labelled (query, candidate) pairs. Its length is the number of queries.

    Attributes:
        batch: The P pairs, with their features.
        labels: Of shape [P]. A positive has its triple's stacking fold, and a negative has
            `NEGATIVE_LABEL`.
        negative_log_weights: Of shape [P]: the log of each negative's importance weight in the
            loss. Unlike `batch.log_weights`, it is finite for the sampled negatives that were not
            retrieved.
    """

    batch: RankingBatch
    labels: Tensor
    negative_log_weights: Tensor

    def __len__(self) -> int:
        return self.batch.query_count

    @property
    def is_positive(self) -> Tensor:
        """A mask [P] of the pairs that are held-out triples."""
        return self.labels != NEGATIVE_LABEL

    @classmethod
    def concatenate(cls, shards: list[Self]) -> Self:
        """Concatenate datasets, emptying the list `shards` so that no features are held twice."""
        candidates = _concatenate_candidates([shard.batch.candidates for shard in shards])
        log_weights = torch.cat([shard.batch.log_weights for shard in shards])
        labels = torch.cat([shard.labels for shard in shards])
        negative_log_weights = torch.cat([shard.negative_log_weights for shard in shards])
        features = torch.empty(len(labels), shards[0].batch.features.shape[1])
        stop = len(labels)
        while shards:
            start = stop - shards[-1].batch.pair_count
            features[start:stop] = shards.pop().batch.features
            stop = start
            if (len(shards) + 1) % _MEMORY_RELEASE_INTERVAL == 0:
                release_freed_memory()
        batch = RankingBatch.from_candidates(candidates, features, log_weights)
        return cls(batch, labels, negative_log_weights)

    def select_queries(self, query_indices: Tensor) -> Self:
        """Copy the queries at `query_indices`, in that order, with all their pairs."""
        pair_rows = self._pair_rows.select_rows(query_indices)
        queries = self.batch.candidates.queries.select(query_indices.numpy())
        return self._gather_pairs(queries, pair_rows)

    def find_queries_containing(self, pair_mask: Tensor) -> Tensor:
        """Return the ascending indices of the queries that have a pair in `pair_mask` [P]."""
        return self.batch.query_indices[pair_mask].unique_consecutive()

    def subsample_negatives(self, scores: Tensor) -> Self:
        """Keep each query's `HARD_NEGATIVE_COUNT` top-scoring negatives, and sample the others.

        A sampled negative gets the importance weight 1 / `EASY_NEGATIVE_RATE`, which keeps the
        softmax denominator unbiased. Positives and unretrieved negatives are all kept.

        Args:
            scores: Pilot ranker scores, of shape [P].
        """
        batch = self.batch
        is_retrieved_negative = ~self.is_positive & batch.is_retrieved
        negative_scores = scores.masked_fill(~is_retrieved_negative, -torch.inf)
        ranks = segment_rank(negative_scores, batch.query_indices)
        is_easy = is_retrieved_negative & (ranks >= HARD_NEGATIVE_COUNT)
        is_kept = ~is_easy | (torch.rand(len(scores)) < EASY_NEGATIVE_RATE)
        log_importance = torch.where(is_easy, -torch.tensor(EASY_NEGATIVE_RATE).log(), 0)
        reweighted = type(self)(
            replace(batch, log_weights=batch.log_weights + log_importance),
            self.labels,
            self.negative_log_weights + log_importance,
        )
        kept_counts = batch.query_indices[is_kept].bincount(minlength=len(self))
        pair_rows = SparseRows(compute_offsets(kept_counts), is_kept.nonzero()[:, 0])
        return reweighted._gather_pairs(batch.candidates.queries, pair_rows)

    def compute_margins(self, scores: Tensor) -> Tensor:
        """Subtract from `scores` [P] the weighted log-sum-exp of each query's negatives' scores."""
        query_indices = self.batch.query_indices
        negative_scores = (scores + self.negative_log_weights).masked_fill(
            self.is_positive, -torch.inf
        )
        return scores - segment_logsumexp(negative_scores, query_indices, len(self))[query_indices]

    def compute_reciprocal_ranks(self, scores: Tensor) -> Tensor:
        """Return each positive's reciprocal rank among its query's retrieved negatives.

        Negatives count with their importance weights, and win ties.

        Args:
            scores: Of shape [P].

        Returns:
            Float64 of shape [P], with 0 at the negatives.
        """
        query_indices = self.batch.query_indices
        is_positive = self.is_positive
        order = segment_argsort(
            torch.where(is_positive, scores - _TIE_PENALTY, scores), query_indices
        )
        negative_weights = self.batch.log_weights.exp().masked_fill(is_positive, 0)
        cumulative_weights = negative_weights[order].double().cumsum(0)
        query_starts = torch.searchsorted(query_indices, query_indices)
        earlier_query_weights = torch.cat([cumulative_weights.new_zeros(1), cumulative_weights])[
            query_starts
        ]
        outranking_weights = torch.empty_like(cumulative_weights)
        outranking_weights.scatter_(0, order, cumulative_weights - earlier_query_weights)
        return torch.where(is_positive, 1 / (1 + outranking_weights), 0)

    @cached_property
    def _pair_rows(self) -> SparseRows:
        """The indices of each query's pairs."""
        offsets = torch.from_numpy(self.batch.candidates.offsets)
        return SparseRows(offsets, torch.arange(self.batch.pair_count))

    def _gather_pairs(self, queries: QueryBatch, pair_rows: SparseRows) -> Self:
        """Build the dataset in which query i of `queries` has the pairs in row i of `pair_rows`."""
        pair_indices = pair_rows.columns
        tails = self.batch.candidates.tails[pair_indices.numpy()]
        batch = RankingBatch.from_candidates(
            CandidateBatch(queries, pair_rows.offsets.numpy(), tails),
            self.batch.features.index_select(0, pair_indices),
            self.batch.log_weights[pair_indices],
        )
        return type(self)(batch, self.labels[pair_indices], self.negative_log_weights[pair_indices])


def _concatenate_candidates(batches: list[CandidateBatch]) -> CandidateBatch:
    """Return one batch with the queries and candidates of all `batches`, in order."""
    queries = QueryBatch(
        np.concatenate([batch.queries.heads for batch in batches]),
        np.concatenate([batch.queries.relations for batch in batches]),
    )
    candidate_counts = np.concatenate([np.diff(batch.offsets) for batch in batches])
    offsets = np.concatenate([[0], candidate_counts.cumsum()])
    return CandidateBatch(queries, offsets, np.concatenate([batch.tails for batch in batches]))
