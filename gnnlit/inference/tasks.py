"""The interface of a link-prediction task, and the task of predicting an entity.

A query is a pair of IDs, and a query triple is a query followed by the ID of one answer.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import InitVar, dataclass, field
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.nn import functional

from gnnlit.calibration.cardinality import CardinalityPrior
from gnnlit.evaluation import Scorer
from gnnlit.kernels import SparseRows, TripleIndex, add_reciprocal_triples

if TYPE_CHECKING:
    from gnnlit.calibration.calibrated_scorer import CalibratedScorer
    from gnnlit.calibration.calibrator import CalibrationParameters

MAX_SCORES_PER_BATCH = 1 << 22
MIN_QUERIES_PER_BATCH = 32

RelationIds = TypeVar("RelationIds", int, Tensor)


class ScoredAnswers(NamedTuple):
    """Answers to a list of queries, as CPU tensors of shape [answer_count]."""

    query_indices: Tensor
    answer_ids: Tensor
    scores: Tensor
    probabilities: Tensor  # calibrated: that the triple is true
    softmax_probabilities: Tensor  # among the query's candidates
    is_known: Tensor  # whether the triple is in the data

    @classmethod
    def concatenate(cls, batches: list["ScoredAnswers"]) -> "ScoredAnswers":
        return cls(*map(torch.cat, zip(*batches, strict=True)))

    def select(self, rows: Tensor) -> "ScoredAnswers":
        """Return the answers at `rows`, which are indices or a Boolean mask."""
        return ScoredAnswers(*(column[rows] for column in self))


class BatchScores(NamedTuple):
    """The scores of a batch of B queries, and of P answers that were explicitly requested."""

    scores: Tensor  # [B, candidate_count]
    requested_scores: Tensor  # [P]; reranked even if the answer was not retrieved
    calibration: "CalibrationParameters | None" = None  # [B + P]: the queries, then the answers


@dataclass(eq=False)
class PredictionTask(ABC):
    """One type of query, with its scoring function and its known answers.

    Attributes:
        scorer: The first stage.
        known_triples: The true (head, relation, tail) triples, which filter the answers.
        temperatures: The softmax temperature of each query group. None means 1.
        false_triples: Triples that are labelled false, and so are never proposed.
    """

    scorer: Scorer
    known_triples: InitVar[Tensor]
    temperatures: Tensor | None = None
    false_triples: Tensor | None = field(default=None, kw_only=True)

    def __post_init__(self, known_triples: Tensor) -> None:
        self.known_query_triples = self.to_query_triples(
            self.scorer.add_implied_triples(known_triples)
        )

    @property
    @abstractmethod
    def candidate_count(self) -> int:
        """The number of possible answers to a query."""

    @abstractmethod
    def to_query_triples(self, triples: Tensor) -> Tensor:
        """Rearrange (head, relation, tail) rows as a query's two IDs followed by its answer."""

    @abstractmethod
    def score_batch(self, queries: Tensor, requested: SparseRows) -> BatchScores:
        """Score all candidates of `queries` [B, 2], and exactly the `requested` answers of each."""

    @abstractmethod
    def compute_probabilities(
        self,
        query_triples: Tensor,
        answers: ScoredAnswers,
        calibration: "CalibrationParameters | None",
    ) -> Tensor:
        """Compute the calibrated probability that each of `query_triples` [P, 3] is true.

        Args:
            query_triples: The queries with their answers.
            answers: Their scores and softmax probabilities. `answers.probabilities` is not read.
            calibration: Their calibration parameters, if `score_batch` returned any.
        """

    def get_group_ids(self, queries: Tensor) -> Tensor:
        """Return each query's index into `temperatures`. By default all queries share one."""
        return queries.new_zeros(len(queries))

    def get_temperatures(self, queries: Tensor) -> Tensor:
        """Return the softmax temperature of each of `queries` [B, 2], as [B]."""
        if self.temperatures is None:
            return torch.ones(len(queries))
        return self.temperatures[self.get_group_ids(queries)]

    def mask_false_answers(self, queries: Tensor, scores: Tensor) -> None:
        """Set `scores` [B, candidate_count] to -inf, in place, for the answers labelled false."""
        if self.false_triples is None or not len(self.false_triples):
            return
        index = _index_queries(queries)
        false_answers = index.collect_answers(self.to_query_triples(self.false_triples))
        false_answers = false_answers.select_rows(index.find_queries(*queries.T))
        scores[false_answers.row_indices, false_answers.columns] = -torch.inf

    def iter_batches(self, queries: Tensor) -> Iterator[tuple[Tensor, SparseRows]]:
        """Split `queries` [Q, 2], in group order, into batches whose scores fit in memory.

        Yields:
            A batch's indices into `queries`, and a row of known answers for each of them.
        """
        index = _index_queries(queries)
        is_queried = torch.zeros(self.scorer.entity_count, dtype=torch.bool)
        is_queried[index.entities] = True
        relevant_triples = self.known_query_triples[is_queried[self.known_query_triples[:, 0]]]
        known_answers = index.collect_answers(relevant_triples)
        distinct_indices = index.find_queries(*queries.T)
        batch_size = max(MIN_QUERIES_PER_BATCH, MAX_SCORES_PER_BATCH // self.candidate_count)
        for rows in self.get_group_ids(queries).argsort(stable=True).split(batch_size):
            yield rows, known_answers.select_rows(distinct_indices[rows])


@dataclass(eq=False, kw_only=True)
class EntityTask(PredictionTask):
    """Predicts the answer to (entity, relation, ?). A head query uses the reciprocal relation.

    Attributes:
        calibrated_scorer: The source of the probabilities. Without it they are NaN.
        uses_reranker: Whether `calibrated_scorer` gives the scores too, in place of the decoder.
        cardinality_prior: Lowers the probability for an entity that has all its answers already.
    """

    calibrated_scorer: "CalibratedScorer | None" = None
    uses_reranker: bool = False
    cardinality_prior: CardinalityPrior | None = None

    @property
    def candidate_count(self) -> int:
        return self.scorer.entity_count

    def get_group_ids(self, queries: Tensor) -> Tensor:
        """Return each query's directed relation, as each has a separate temperature."""
        return queries[:, 1]

    def to_query_triples(self, triples: Tensor) -> Tensor:
        """Return the tail queries of `triples` [T, 3] and then their head queries, as [2T, 3]."""
        return add_reciprocal_triples(triples, self.scorer.relation_count)

    def invert_relations(self, relations: RelationIds) -> RelationIds:
        """Map each directed relation ID to that of the opposite direction."""
        relation_count = self.scorer.relation_count
        return (relations + relation_count) % (2 * relation_count)

    def get_known_answers(self, entity: int, relation: int) -> Tensor:
        """Return the answers to the query (entity, relation, ?) in the known triples."""
        entities, relations, answers = self.known_query_triples.T
        return answers[(entities == entity) & (relations == relation)]

    def score_batch(self, queries: Tensor, requested: SparseRows) -> BatchScores:
        """Score every entity for `queries` [B, 2], with the reranker or else the decoder.

        A reranked score is the log softmax probability plus the log of the expected number of
        missing answers, which makes scores comparable across queries.
        """
        entities, relations = queries.T
        calibration = None
        if self.calibrated_scorer is not None:
            log_softmax, query_calibration, pair_scores = self.calibrated_scorer.score_queries(
                entities, relations, requested
            )
            calibration = query_calibration.concatenate([query_calibration, pair_scores.parameters])
            if self.uses_reranker:
                log_counts = query_calibration.log_expected_count.to(log_softmax.device)
                scores = log_softmax.add_(log_counts[:, None])
                return BatchScores(scores, pair_scores.scores.to(scores.device), calibration)
        scores = self.scorer.score_entities(entities, relations)
        return BatchScores(scores, scores[requested.row_indices, requested.columns], calibration)

    def compute_probabilities(
        self,
        query_triples: Tensor,
        answers: ScoredAnswers,
        calibration: "CalibrationParameters | None",
    ) -> Tensor:
        """Calibrate the softmax probabilities, and apply the false labels and cardinality prior."""
        if calibration is None or self.calibrated_scorer is None:
            return torch.full_like(answers.softmax_probabilities, torch.nan)
        if self.uses_reranker:
            log_softmax = answers.scores - calibration.log_expected_count
        else:
            log_softmax = answers.softmax_probabilities.log()
        probabilities = calibration.compute_log_probabilities(log_softmax).exp()
        graph = self.calibrated_scorer.reranker.extractor.graph
        probabilities[graph.is_labelled_false(*query_triples.numpy().T)] = 0
        prior = self.cardinality_prior
        if prior is None:
            return probabilities

        # The calibrator sees only the query, but the answer's side has a cardinality too.
        entities, relations, answer_ids = query_triples.T
        inverse_relations = self.invert_relations(relations)
        query_discounts = prior.compute_held_out_discount(entities, relations)
        answer_discounts = prior.compute_held_out_discount(answer_ids, inverse_relations)
        discounted = probabilities * (query_discounts * answer_discounts)
        capped = discounted.minimum(prior.compute_max_probability(answer_ids, inverse_relations))
        return torch.where(answers.is_known, probabilities, capped)


def _index_queries(queries: Tensor) -> TripleIndex[Tensor]:
    """Index the distinct rows of `queries` [Q, 2], each with the placeholder answer 0."""
    return TripleIndex.from_triples(functional.pad(queries, (0, 1)))
