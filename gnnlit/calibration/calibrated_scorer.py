"""A reranking scorer combined with its probability calibrator."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import torch
from torch import Tensor

from gnnlit.calibration.calibrator import (
    CalibrationParameters,
    ProbabilityCalibrator,
    summarise_queries,
)
from gnnlit.evidence.graph_index import GraphIndex
from gnnlit.evidence.ranking_batch import RankingBatch
from gnnlit.evidence.reranking import RerankingScorer, merge_reranked_scores
from gnnlit.evidence.retrieval import build_ranking_batch, split_queries
from gnnlit.kernels import SparseRows, add_reciprocal_triples

RERANKED_RELATION_COUNT = 16
_MAX_DRAWS_PER_ANSWER = 2  # relative to the largest answer count of the relation's queries


class PairScores(NamedTuple):
    """The log-softmax of P (query, answer) pairs, and each pair's query's parameters."""

    log_softmax: Tensor
    parameters: CalibrationParameters

    @classmethod
    def allocate(cls, pair_count: int) -> Self:
        """Create uninitialized scores for `pair_count` pairs."""
        return cls(torch.empty(pair_count), CalibrationParameters.allocate(pair_count))

    def assign_rows(self, rows: Tensor, source: Self) -> None:
        """Overwrite the pairs at `rows`, which are indices or a mask, with `source`."""
        self.log_softmax[rows] = source.log_softmax
        self.parameters.assign_rows(rows, source.parameters)

    @property
    def scores(self) -> Tensor:
        """The log-softmax, shifted for each query so that it is comparable between queries."""
        return self.log_softmax + self.parameters.log_expected_count

    @property
    def log_probabilities(self) -> Tensor:
        """The log-probability that each pair is a true triple."""
        return self.parameters.compute_log_probabilities(self.log_softmax)


@dataclass(frozen=True, eq=False)
class CalibratedScorer:
    """Scores queries and triples with `reranker`, and adds the parameters of `calibrator`."""

    reranker: RerankingScorer
    calibrator: ProbabilityCalibrator

    def with_reranker(self, reranker: RerankingScorer) -> Self:
        """Return the same calibrator with a masked, out-of-fold or extended `reranker`."""
        return replace(self, reranker=reranker)

    def score_queries(
        self, entities: Tensor, relations: Tensor, requested: SparseRows
    ) -> tuple[Tensor, CalibrationParameters, PairScores]:
        """Score all N entities for the B queries (entities[i], relations[i], ?).

        Args:
            entities: Of shape [B].
            relations: Directed relation ids, of shape [B].
            requested: For each query, entities that the rankers score even if not retrieved.

        Returns:
            Scores [B, N] as from `RerankingScorer.score_entities`; the parameters of the B queries;
            and the rankers' scores of the entries of `requested`.
        """
        reranker = self.reranker
        scores = torch.empty(len(entities), reranker.entity_count, device=reranker.device)
        query_parameters = CalibrationParameters.allocate(len(entities))
        requested_scores = PairScores.allocate(len(requested.columns))
        requested_entries = requested.enumerate_entries()
        for rows in split_queries(relations, reranker.entity_count):
            requested_rows = requested.select_rows(rows)
            decoder_scores = reranker.compute_decoder_scores(entities[rows], relations[rows])
            batch = build_ranking_batch(
                reranker.extractor, entities[rows], relations[rows], decoder_scores, requested_rows
            )
            log_softmax, parameters = self.score_batch(batch, reranker.extractor.graph)
            scores[rows] = reranker.expand_to_all_entities(batch, log_softmax, decoder_scores)
            query_parameters.assign_rows(rows, parameters)
            requested_scores.assign_rows(
                requested_entries.select_rows(rows).columns,
                _select_pairs(batch, log_softmax, parameters, batch.find_pairs(requested_rows)),
            )
        # A requested triple that is in the graph leaked into its features: rescore it, masked.
        query_indices = requested.row_indices
        triples = torch.stack(
            [entities[query_indices], relations[query_indices], requested.columns], dim=1
        )
        is_in_graph = reranker.contains_triples(triples)
        requested_scores.assign_rows(is_in_graph, self.score_triples(triples[is_in_graph]))
        return scores, query_parameters, requested_scores

    def score_triples(self, triples: Tensor) -> PairScores:
        """Score each (entity, directed relation, answer) row, with it masked from the graph."""
        pair_scores = PairScores.allocate(len(triples))
        for rows, extractor, batch, pair_indices in self.reranker.iter_triple_batches(triples):
            log_softmax, parameters = self.score_batch(batch, extractor.graph)
            pair_scores.assign_rows(
                rows, _select_pairs(batch, log_softmax, parameters, pair_indices)
            )
        return pair_scores

    def score_relations(self, entity_pairs: Tensor, requested: SparseRows) -> tuple[Tensor, Tensor]:
        """Score all R relations for each (head, tail) row of `entity_pairs` [B, 2].

        The decoder retrieves `RERANKED_RELATION_COUNT` relations. Each is scored by its triple's
        log-probability, averaged over both directions, and the other relations score lower.

        Returns:
            Scores of shape [B, R]; and the log-probability of each entry of `requested`, which has
            a row of relation ids for each entity pair.
        """
        relation_count = self.reranker.relation_count
        decoder_scorer = self.reranker.decoder_scorer
        if decoder_scorer is not None and relation_count > RERANKED_RELATION_COUNT:
            base_scores = decoder_scorer.score_relations(entity_pairs).cpu()
        else:
            base_scores = torch.zeros(len(entity_pairs), relation_count)
        top_scores = base_scores.topk(min(relation_count, RERANKED_RELATION_COUNT)).values
        retrieved_rows, retrieved_relations = (base_scores >= top_scores[:, -1:]).nonzero().T

        heads, tails = entity_pairs[torch.cat([retrieved_rows, requested.row_indices])].T
        relations = torch.cat([retrieved_relations, requested.columns])
        directed = add_reciprocal_triples(torch.stack([heads, relations, tails], 1), relation_count)
        log_probabilities = self.score_triples(directed).log_probabilities.view(2, -1).mean(0)
        retrieved_scores, requested_scores = log_probabilities.tensor_split([len(retrieved_rows)])
        scores = merge_reranked_scores(
            base_scores, retrieved_rows, retrieved_relations, retrieved_scores
        )
        return scores, requested_scores

    @torch.no_grad()
    def score_batch(
        self, batch: RankingBatch, graph: GraphIndex
    ) -> tuple[Tensor, CalibrationParameters]:
        """Return each pair's log-softmax [P] and each query's parameters [B], on the CPU.

        `graph` is the one that the features of `batch` were extracted from.
        """
        reranker = self.reranker
        device_batch = batch.to(reranker.device)
        is_unseen_head = torch.as_tensor(
            batch.candidates.queries.heads >= reranker.first_unseen_entity, device=reranker.device
        )
        summaries, inductive_log_softmax = summarise_queries(
            reranker.device_ensemble.inductive, device_batch, is_unseen_head
        )
        parameters = self.calibrator(summaries.cpu(), batch.query_relations)
        log_draw_count = parameters.log_draw_count.minimum(
            self._max_log_draw_counts[batch.query_relations]
        )
        log_softmax = reranker.compute_log_softmax(device_batch, graph, inductive_log_softmax)
        return log_softmax, parameters._replace(log_draw_count=log_draw_count)

    @cached_property
    def _max_log_draw_counts(self) -> Tensor:
        """Each directed relation's cap on `log_draw_count`, of shape [2R].

        For a relation on which the inductive ranker is never wrong, nothing else bounds the count.
        """
        answer_counts = self.reranker.extractor.graph.answer_counts
        max_answer_counts = torch.from_numpy(answer_counts.max(0).toarray().ravel())
        return (_MAX_DRAWS_PER_ANSWER * max_answer_counts.clamp(min=1)).log()


def _select_pairs(
    batch: RankingBatch,
    log_softmax: Tensor,
    parameters: CalibrationParameters,
    pair_indices: Tensor,
) -> PairScores:
    """Gather `log_softmax` [P] and the queries' `parameters` [B] for some pairs of `batch`."""
    query_indices = batch.query_indices[pair_indices]
    return PairScores(log_softmax[pair_indices], parameters.select(query_indices))
