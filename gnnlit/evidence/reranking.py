"""The two-stage scorer: the decoder and the signals retrieve candidates, and rankers score them."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from gnnlit.evaluation import QueryScorer, Scorer
from gnnlit.evidence.baselines import FrequencyScorer
from gnnlit.evidence.candidates import CandidateBatch
from gnnlit.evidence.ensemble import STACKING_FOLD_COUNT, RankerEnsemble
from gnnlit.evidence.feature_extractor import FeatureExtractor
from gnnlit.evidence.graph_index import GraphIndex
from gnnlit.evidence.ranking_batch import RankingBatch
from gnnlit.evidence.retrieval import build_ranking_batch, split_queries
from gnnlit.kernels import SparseRows, TripleIndex, isin_triples

MASKING_FOLD_COUNT = 8  # a triple of the graph is scored with its whole fold masked
_MAX_CACHED_TRIPLES = 4_000_000  # in the masked graphs that are kept between calls
_MAX_DEMOTION = 1e3  # how far below the reranked scores any other score may lie


class TripleBatch(NamedTuple):
    """Some requested triples, among the retrieved candidates of their queries.

    Attributes:
        rows: The triples' indices in the request.
        extractor: The source of the features. Its graph contains none of the triples.
        batch: The candidates of the triples' queries, including the triples.
        pair_indices: Each triple's index in `batch`.
    """

    rows: Tensor
    extractor: FeatureExtractor
    batch: RankingBatch
    pair_indices: Tensor


@dataclass(frozen=True, eq=False)
class RerankingScorer(QueryScorer):
    """Scores each query's retrieved candidates with the rankers, and all other entities below them.

    The other entities keep the decoder's order. Without a decoder, they are ordered by how often
    they answer the relation.

    Attributes:
        extractor: Proposes candidates, and computes their features.
        ensemble: The rankers, on the CPU.
        decoder_scorer: The first stage. If None, the inductive ranker scores alone.
        valid_triples: The triples that the stacked rankers were fitted to.
    """

    extractor: FeatureExtractor
    ensemble: RankerEnsemble
    decoder_scorer: Scorer | None
    valid_triples: Tensor
    _fold_extractors: dict[int, FeatureExtractor] = field(default_factory=dict)

    @property
    def entity_count(self) -> int:
        return self.extractor.graph.entity_count

    @property
    def relation_count(self) -> int:
        return self.extractor.graph.relation_count

    @property
    def first_unseen_entity(self) -> int:
        """The id from which entities were added after training; `entity_count` if none were."""
        return self.entity_count - self.extractor.graph.inputs.unseen_entity_count

    @property
    def device(self) -> torch.device:
        """The device of the rankers' arithmetic and the [B, N] scores. Signals run on the CPU."""
        if self.decoder_scorer is None:
            return torch.device("cpu")
        return self.decoder_scorer.entities.device

    @cached_property
    def device_ensemble(self) -> RankerEnsemble:
        """The rankers, on `device`."""
        return self.ensemble.to(self.device)

    def with_extractor(self, extractor: FeatureExtractor, decoder_scorer: Scorer | None) -> Self:
        """Return a scorer that applies the same rankers to another graph's features and decoder."""
        return replace(
            self, extractor=extractor, decoder_scorer=decoder_scorer, _fold_extractors={}
        )

    def iter_masked_scorers(self, triples: Tensor) -> Iterator[tuple[Tensor, Self]]:
        """Partition `triples`, yielding each part's row indices and a scorer that cannot see it.

        That scorer's graph lacks the part's triples, and no others. The parts are small relative
        to the graph, so that most of the evidence for each triple remains.
        """
        graph = self.extractor.graph
        part_count = min(
            len(triples), 1 + 2 * MASKING_FOLD_COUNT * len(triples) // len(graph.triples)
        )
        for part in range(part_count):
            rows = torch.arange(part, len(triples), part_count)
            masked_triples = triples[rows]
            if self.decoder_scorer is not None:
                masked_triples = self.decoder_scorer.add_implied_triples(masked_triples)
            is_masked = isin_triples(torch.from_numpy(graph.triples), masked_triples).numpy()
            extractor = self.extractor.with_graph(graph.without_triples(is_masked))
            yield rows, self.with_extractor(extractor, self.decoder_scorer)

    def iter_out_of_fold_scorers(self, triples: Tensor) -> Iterator[tuple[Tensor, Self]]:
        """Partition `triples`, yielding each part's row indices and a scorer not fitted to it.

        A validation triple gets the one stacked ranker that held its fold out. Any other triple
        gets this scorer.
        """
        folds = torch.full((len(triples),), -1)
        if self.decoder_scorer is not None:
            is_fitted = isin_triples(triples, self.valid_triples)
            folds[is_fitted] = self.ensemble.assign_folds(triples[is_fitted], STACKING_FOLD_COUNT)
        for fold in folds.unique().tolist():
            rows = (folds == fold).nonzero()[:, 0]
            if fold < 0:
                yield rows, self
            else:
                yield rows, replace(self, ensemble=self.ensemble.select_out_of_fold_ranker(fold))

    @torch.no_grad()
    def score_entities(self, entities: Tensor, relations: Tensor) -> Tensor:
        """Score all N entities for each query: shape [B, N], with log-softmax at the candidates."""
        scores = torch.empty(len(entities), self.entity_count, device=self.device)
        for rows in split_queries(relations, self.entity_count):
            decoder_scores = self.compute_decoder_scores(entities[rows], relations[rows])
            batch = build_ranking_batch(
                self.extractor, entities[rows], relations[rows], decoder_scores
            )
            log_softmax = self.compute_log_softmax(batch, self.extractor.graph)
            scores[rows] = self.expand_to_all_entities(batch, log_softmax, decoder_scores)
        return scores

    def compute_decoder_scores(self, entities: Tensor, relations: Tensor) -> Tensor | None:
        """Return the first-stage scores [B, N] of the queries, or None if there is no decoder."""
        if self.decoder_scorer is None:
            return None
        return self.decoder_scorer.score_entities(entities, relations)

    def compute_log_softmax(
        self, batch: RankingBatch, graph: GraphIndex, inductive_log_softmax: Tensor | None = None
    ) -> Tensor:
        """Return the rankers' log-softmax of each pair in `batch`, of shape [P] on the CPU.

        The result is differentiable with respect to `batch.features`.

        Args:
            batch: The pairs, on any device.
            graph: The graph that their features were extracted from.
            inductive_log_softmax: The inductive ranker's result on `device`, if already computed.
        """
        batch = batch.to(self.device)
        ensemble = self.device_ensemble
        if inductive_log_softmax is None:
            inductive_log_softmax = ensemble.compute_inductive_log_softmax(batch)
        if self.decoder_scorer is None:
            return inductive_log_softmax
        is_out_of_distribution = self._mark_out_of_distribution_pairs(batch.candidates, graph)
        return ensemble.compute_log_softmax(
            batch, inductive_log_softmax, is_out_of_distribution.to(self.device)
        ).cpu()

    def expand_to_all_entities(
        self, batch: RankingBatch, log_softmax: Tensor, decoder_scores: Tensor | None
    ) -> Tensor:
        """Build scores [B, N] with `log_softmax` [P] at the retrieved candidates of `batch`.

        Every other entity scores lower, in the order of `decoder_scores`, which is overwritten.
        If that is None, the order is by how often the entity answers the query's relation.
        """
        base_scores = decoder_scores
        if base_scores is None:
            heads = torch.from_numpy(batch.candidates.queries.heads)
            base_scores = self._frequency_scorer.score_entities(heads, batch.query_relations)
        is_retrieved = batch.is_retrieved
        tails = torch.from_numpy(batch.candidates.tails)
        return merge_reranked_scores(
            base_scores,
            rows=batch.query_indices[is_retrieved].to(base_scores.device),
            columns=tails[is_retrieved].to(base_scores.device),
            reranked_scores=log_softmax[is_retrieved].to(base_scores.device),
        )

    def contains_triples(self, triples: Tensor) -> Tensor:
        """Return a mask [T] of the directed `triples` [T, 3] that are in the signals' graph."""
        return torch.from_numpy(self.extractor.graph.holds(*triples.numpy().T))

    def iter_triple_batches(self, triples: Tensor) -> Iterator[TripleBatch]:
        """Yield the directed `triples` [T, 3] in batches, among their queries' candidates.

        A triple that is in the graph would leak into its own features, so they are extracted with
        its fold masked. `triples` may contain duplicates.
        """
        folds = torch.where(
            self.contains_triples(triples),
            self.ensemble.assign_folds(triples, MASKING_FOLD_COUNT),
            -1,
        )
        for fold in folds.unique().tolist():
            extractor = self.extractor if fold < 0 else self._get_fold_extractor(fold)
            fold_rows = (folds == fold).nonzero()[:, 0]
            queries = TripleIndex.from_triples(triples[fold_rows])
            answer_entries = queries.answer_rows.enumerate_entries()
            rows_by_answer = SparseRows.from_pairs(
                queries.find_triples(*triples[fold_rows].T), fold_rows, len(queries.answers)
            )
            for chunk in split_queries(queries.relations, self.entity_count):
                entities = queries.entities[chunk]
                relations = queries.relations[chunk]
                answers = queries.answer_rows.select_rows(chunk)
                decoder_scores = self.compute_decoder_scores(entities, relations)
                batch = build_ranking_batch(extractor, entities, relations, decoder_scores, answers)
                occurrences = rows_by_answer.select_rows(answer_entries.select_rows(chunk).columns)
                pair_indices = batch.find_pairs(answers)[occurrences.row_indices]
                yield TripleBatch(occurrences.columns, extractor, batch, pair_indices)

    def _mark_out_of_distribution_pairs(
        self, candidates: CandidateBatch, graph: GraphIndex
    ) -> Tensor:
        """Return a mask [P] of the pairs that resemble no validation triple.

        Such a pair has an entity unseen in training, or has its inverse triple in `graph` although
        the split kept inverses together. Only the inductive ranker was trained on those cases.
        """
        heads = candidates.heads
        tails = candidates.tails
        is_out_of_distribution = np.maximum(heads, tails) >= self.first_unseen_entity
        inverse_relations = self.ensemble.inverse_relations.numpy()[candidates.relations]
        rows = np.flatnonzero(inverse_relations >= 0)
        is_out_of_distribution[rows] |= graph.holds(
            heads[rows], inverse_relations[rows], tails[rows]
        )
        return torch.from_numpy(is_out_of_distribution)

    def _get_fold_extractor(self, fold: int) -> FeatureExtractor:
        """Return the extractor whose graph lacks the triples of `fold`, from a bounded cache."""
        # One lookup only, because another thread may clear the cache at any time.
        extractor = self._fold_extractors.get(fold)
        if extractor is None:
            graph = self.extractor.graph
            if len(self._fold_extractors) * len(graph.triples) > _MAX_CACHED_TRIPLES:
                self._fold_extractors.clear()
            folds = self.ensemble.assign_folds(torch.from_numpy(graph.triples), MASKING_FOLD_COUNT)
            extractor = self.extractor.with_graph(graph.without_triples((folds == fold).numpy()))
            self._fold_extractors[fold] = extractor
        return extractor

    @cached_property
    def _frequency_scorer(self) -> FrequencyScorer:
        return FrequencyScorer(self.extractor.graph)


def merge_reranked_scores(
    base_scores: Tensor, rows: Tensor, columns: Tensor, reranked_scores: Tensor
) -> Tensor:
    """Write `reranked_scores` at `base_scores[rows, columns]`, and shift the other entries below.

    The other entries of a row keep their order, down to `_MAX_DEMOTION` below its lowest reranked
    score. `base_scores` [B, N] is modified in place and returned.
    """
    min_reranked = reranked_scores.new_zeros(len(base_scores))
    min_reranked.scatter_reduce_(0, rows, reranked_scores, "amin")
    base_scores[rows, columns] = -torch.inf
    max_remaining = base_scores.amax(1).nan_to_num_(neginf=0)
    base_scores.add_((min_reranked - 1 - max_remaining)[:, None])
    base_scores.clamp_(min=(min_reranked - _MAX_DEMOTION)[:, None])
    return base_scores.index_put_((rows, columns), reranked_scores)
