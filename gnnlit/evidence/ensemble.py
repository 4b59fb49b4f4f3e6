"""A run's rankers, and the stacking rule that combines their scores."""

import copy
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from gnnlit.evidence.ranker import Ranker
from gnnlit.evidence.ranking_batch import RankingBatch

STACKING_FOLD_COUNT = 3  # of the validation triples
_MIN_LOG_SOFTMAX = -24.0


@dataclass(frozen=True, eq=False)
class RankerEnsemble:
    """An inductive ranker, and the rankers that are stacked on it and on the decoder.

    Attributes:
        inductive: Reads no entity embeddings, and so also serves entities that have none.
        stacked: Each reads all signals, the decoder's features and the inductive ranker's
            log-softmax. Ranker i was fitted to the validation triples outside fold i, and the
            ensemble's score is their mean. Empty if the run has no reranking stage.
        inverse_relations: For each of the 2R directed relations, the relation of the inverse
            triples that the split kept together with its triples; or -1.
        confidence_thresholds: One per directed relation. If the inductive ranker's top
            log-softmax for a query is below it, that ranker alone scores the query.
        original_entity_ids: Each entity's id when the rankers were fitted, of shape [N]; or None
            if the ids are unchanged.
        test_split_keeps_inverses: Whether the test split, like the validation split, holds no
            triple whose inverse is a training triple.
    """

    inductive: Ranker
    stacked: tuple[Ranker, ...]
    inverse_relations: Tensor
    confidence_thresholds: Tensor
    original_entity_ids: Tensor | None = None
    test_split_keeps_inverses: bool = False

    def compute_inductive_log_softmax(self, batch: RankingBatch) -> Tensor:
        """Return the inductive ranker's log-softmax [P], from the leading columns that it reads."""
        inductive_batch = batch.with_features(batch.features[:, : self.inductive.feature_count])
        return batch.compute_log_softmax(self.inductive(inductive_batch))

    def compute_log_softmax(
        self, batch: RankingBatch, inductive_log_softmax: Tensor, is_out_of_distribution: Tensor
    ) -> Tensor:
        """Return each pair's log-softmax [P] under the mean score of the stacked rankers.

        Pairs in the mask `is_out_of_distribution` [P], and all pairs of a query below its
        confidence threshold, keep their `inductive_log_softmax` [P] instead. The stacked rankers
        divide the remaining probability among the query's other pairs.
        """
        stacked_batch = append_stacking_feature(batch, inductive_log_softmax)
        # All stacked rankers have the same feature statistics.
        self.stacked[0].standardize_features(stacked_batch.features, in_place=True)
        scores = torch.stack(
            [ranker.score_standardized_batch(stacked_batch) for ranker in self.stacked]
        ).mean(0)
        confidences = batch.compute_max_scores(inductive_log_softmax)
        is_low_confidence = confidences < self.confidence_thresholds[batch.query_relations]
        uses_inductive = is_out_of_distribution | is_low_confidence[batch.query_indices]
        if not uses_inductive.any():
            return batch.compute_log_softmax(scores)
        remaining = replace(
            batch, log_weights=batch.log_weights.masked_fill(uses_inductive, -torch.inf)
        )
        log_remaining_mass = remaining.compute_log_normalizers(inductive_log_softmax)
        return torch.where(
            uses_inductive,
            inductive_log_softmax,
            remaining.compute_log_softmax(scores) + log_remaining_mass[batch.query_indices],
        )

    def to(self, device: torch.device) -> Self:
        """Return an ensemble that scores batches on `device`. This one stays on the CPU."""
        if device.type == "cpu":
            return self
        return replace(
            self,
            inductive=copy.deepcopy(self.inductive).to(device),
            stacked=tuple(copy.deepcopy(ranker).to(device) for ranker in self.stacked),
            confidence_thresholds=self.confidence_thresholds.to(device),
        )

    def adapt_to_measured_model(self) -> Self:
        """Return the ensemble that ranks the held-out splits, from the training triples alone.

        The inductive ranker favours a pair that lacks only its inverse, as such a pair is often a
        true missing triple. If no held-out triple is one, it would only displace the held-out
        answers, so the stacked rankers then score those pairs too.
        """
        if not self.test_split_keeps_inverses:
            return self
        return replace(self, inverse_relations=torch.full_like(self.inverse_relations, -1))

    def select_out_of_fold_ranker(self, fold: int) -> Self:
        """Keep only the stacked ranker that was not fitted to the validation triples of `fold`."""
        return replace(self, stacked=(self.stacked[fold],))

    def assign_folds(self, triples: Tensor, fold_count: int) -> Tensor:
        """Return each triple's fold, hashing the entity ids that the rankers were fitted with."""
        if self.original_entity_ids is not None:
            # Entities that were added later have larger ids, which wrap around.
            triples = self.original_entity_ids[triples % len(self.original_entity_ids)]
        return assign_folds(triples, fold_count)

    def remap_entities(self, old_ids: Tensor) -> Self:
        """Return the ensemble for renumbered entities, where entity i had the id `old_ids[i]`."""
        if self.original_entity_ids is not None:
            old_ids = self.original_entity_ids[old_ids]
        return replace(self, original_entity_ids=old_ids)


def append_stacking_feature(batch: RankingBatch, inductive_log_softmax: Tensor) -> RankingBatch:
    """Build the stacked rankers' input: `batch` with `inductive_log_softmax` [P] as last column."""
    column = inductive_log_softmax.clamp(_MIN_LOG_SOFTMAX, 0)[:, None]
    return batch.with_features(torch.cat([batch.features, column], dim=1))


def assign_folds(triples: Tensor, fold_count: int) -> Tensor:
    """Assign each of `triples` [T, 3] a fold below `fold_count`, by hashing its two entities.

    The hash ignores the relation and the direction, so a triple and its inverse share a fold.
    """
    low_ids, high_ids = triples[:, ::2].aminmax(dim=1)
    hashes = (low_ids * 0x9E3779B1 + high_ids * 0x85EBCA77) * 0x2545F491 >> 24
    return hashes % fold_count
