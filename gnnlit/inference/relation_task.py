"""The task of predicting the relation between two entities."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from torch import Tensor

from gnnlit.inference.answers import compute_triple_probabilities
from gnnlit.inference.tasks import BatchScores, EntityTask, PredictionTask, ScoredAnswers
from gnnlit.kernels import SparseRows

if TYPE_CHECKING:
    from gnnlit.calibration.calibrator import CalibrationParameters


@dataclass(eq=False, kw_only=True)
class RelationTask(PredictionTask):
    """Predicts the answer to (head, ?, tail).

    Attributes:
        entity_task: Gives a triple's probability, from its tail query and its head query.
    """

    entity_task: EntityTask

    @property
    def candidate_count(self) -> int:
        return self.scorer.relation_count

    def to_query_triples(self, triples: Tensor) -> Tensor:
        """Reorder (head, relation, tail) rows as (head, tail, relation)."""
        return triples[:, [0, 2, 1]]

    def score_batch(self, queries: Tensor, requested: SparseRows) -> BatchScores:
        """Score every relation for the (head, tail) pairs `queries`, by reranker or decoder."""
        calibrated_scorer = self.entity_task.calibrated_scorer
        if calibrated_scorer is not None and self.entity_task.uses_reranker:
            scores, requested_scores = calibrated_scorer.score_relations(queries, requested)
            return BatchScores(scores, requested_scores)
        scores = self.scorer.score_relations(queries)
        return BatchScores(scores, scores[requested.row_indices, requested.columns])

    def compute_probabilities(
        self,
        query_triples: Tensor,
        answers: ScoredAnswers,
        calibration: "CalibrationParameters | None",
    ) -> Tensor:
        """Compute the probability of each (head, tail, relation) row with the entity task."""
        if not len(query_triples):
            return answers.softmax_probabilities
        return compute_triple_probabilities(self.entity_task, query_triples[:, [0, 2, 1]])
