"""Fitting and cross-validated selection of the stacked rankers.

The decoder has memorized the training triples, so a ranker that reads its scores must learn from
the validation triples.
"""

import copy
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gnnlit.data.splitting import find_underrepresented_relations
from gnnlit.evaluation import Scorer
from gnnlit.evidence.ensemble import STACKING_FOLD_COUNT, RankerEnsemble, append_stacking_feature
from gnnlit.evidence.feature_extractor import FeatureExtractor
from gnnlit.evidence.learning.dataset import RankingDataset
from gnnlit.evidence.learning.ranker_training import (
    MIN_NETWORK_POSITIVES,
    NETWORK_HIDDEN_DIM,
    RankerHyperparameters,
    create_linear_ranker,
    fit_ranker,
)
from gnnlit.evidence.learning.sampling import build_subsampled_dataset, iter_dataset_shards
from gnnlit.evidence.ranker import Ranker
from gnnlit.evidence.retrieval import DECODER_COLUMNS

# Relative to the setting `cases`. Validation queries are scarcer than masked ones, and worth more.
VALID_QUERY_MULTIPLIER = 1.5
CONFIDENCE_QUANTILE = 0.1
MIN_THRESHOLD_QUERIES = 40
MIN_RELATIVE_MRR = 0.98
_QUERY_CHUNK_SIZE = 512
# The stacked features end with `DECODER_COLUMNS`, then the inductive ranker's log-softmax.
_INDUCTIVE_COLUMN = -1
_DECODER_LOG_PROBABILITY_COLUMN = -1 - len(DECODER_COLUMNS)


def fit_stacked_rankers(
    extractor: FeatureExtractor,
    ensemble: RankerEnsemble,
    decoder_scorer: Scorer,
    valid_triples: Tensor,
) -> tuple[RankerEnsemble, dict[str, Any]]:
    """Fit several models of stacked ranker, and keep the one with the best out-of-fold MRR.

    Returns:
        `ensemble` with its stacked rankers and confidence thresholds; and the entries of
        metrics.json that give the selected model's name and every model's MRR.
    """
    graph = extractor.graph
    dataset = build_subsampled_dataset(
        _iter_validation_shards(extractor, ensemble, decoder_scorer, valid_triples),
        partial(_create_blend_ranker, relation_count=graph.relation_count),
    )
    assert dataset is not None
    models = fit_stacking_models(dataset, graph.relation_count)
    reciprocal_rank_sums = {
        name: _sum_out_of_fold_reciprocal_ranks(rankers, dataset)
        for name, rankers in models.items()
    }
    positive_count = max(1, int(dataset.is_positive.sum()))
    mrrs = {name: sums.sum().item() / positive_count for name, sums in reciprocal_rank_sums.items()}
    best_name = max(mrrs, key=mrrs.__getitem__)  # a tie goes to the simpler model

    thresholds = _compute_confidence_thresholds(
        dataset, reciprocal_rank_sums[best_name], 2 * graph.relation_count
    )
    # The stacked rankers are untested on a relation that the validation triples lack.
    is_underrepresented = find_underrepresented_relations(
        graph.triples, valid_triples.numpy(), graph.relation_count
    )
    thresholds[torch.from_numpy(is_underrepresented).repeat(2)] = torch.inf
    ensemble = replace(ensemble, stacked=models[best_name], confidence_thresholds=thresholds)
    return ensemble, {"ranker": best_name, "shortlist_mrr": mrrs}


def fit_stacking_models(
    dataset: RankingDataset, relation_count: int
) -> dict[str, tuple[Ranker, ...]]:
    """Build the competing models of stacked ranker, by name and in order of complexity.

    A model is one ranker per fold, fitted to the positives of the other folds. "decoder" and
    "blend" have fixed weights. "network" is omitted if `dataset` has too few positives.
    """
    blend = _create_blend_ranker(dataset, relation_count)
    decoder_only = copy.deepcopy(blend)
    decoder_only.shared_weights[_INDUCTIVE_COLUMN] = 0
    models = {
        "decoder": (decoder_only,) * STACKING_FOLD_COUNT,
        "blend": (blend,) * STACKING_FOLD_COUNT,
    }
    target_masks = [
        dataset.is_positive & (dataset.labels != fold) for fold in range(STACKING_FOLD_COUNT)
    ]
    hyperparameters = RankerHyperparameters()
    models["linear"] = tuple(
        fit_ranker(copy.deepcopy(blend), dataset, is_target, hyperparameters)
        for is_target in target_masks
    )
    if dataset.is_positive.sum() >= MIN_NETWORK_POSITIVES:
        models["network"] = tuple(
            fit_ranker(blend.with_network(NETWORK_HIDDEN_DIM), dataset, is_target, hyperparameters)
            for is_target in target_masks
        )
    return models


def _iter_validation_shards(
    extractor: FeatureExtractor,
    ensemble: RankerEnsemble,
    decoder_scorer: Scorer,
    valid_triples: Tensor,
) -> Iterator[RankingDataset]:
    """Yield datasets of validation queries, with the inductive ranker's output as last feature."""
    max_queries = round(VALID_QUERY_MULTIPLIER * extractor.settings.cases)
    for shard in iter_dataset_shards(extractor, decoder_scorer, valid_triples, max_queries):
        inductive_log_softmax = ensemble.compute_inductive_log_softmax(shard.batch)
        yield replace(shard, batch=append_stacking_feature(shard.batch, inductive_log_softmax))


def _create_blend_ranker(dataset: RankingDataset, relation_count: int) -> Ranker:
    """Create a linear ranker that averages the decoder's and the inductive log-probabilities."""
    ranker = create_linear_ranker(dataset, relation_count)
    for column in (_DECODER_LOG_PROBABILITY_COLUMN, _INDUCTIVE_COLUMN):
        # The weights apply to standardized features, so this is 1/2 in the original units.
        ranker.shared_weights[column] = ranker.feature_scale[column] / 2
    return ranker


def _sum_out_of_fold_reciprocal_ranks(
    rankers: tuple[Ranker, ...], dataset: RankingDataset
) -> Tensor:
    """Sum each query's reciprocal ranks, scoring the positives of fold i with `rankers[i]`.

    Returns:
        Float64 of shape [query_count].
    """
    sums = torch.zeros(len(dataset), dtype=torch.float64)
    for fold, ranker in enumerate(rankers):
        fold_queries = dataset.find_queries_containing(dataset.labels == fold)
        for query_indices in fold_queries.split(_QUERY_CHUNK_SIZE):
            chunk = dataset.select_queries(query_indices)
            reciprocal_ranks = chunk.compute_reciprocal_ranks(ranker(chunk.batch))
            reciprocal_ranks.masked_fill_(chunk.labels != fold, 0)
            sums.index_add_(0, query_indices[chunk.batch.query_indices], reciprocal_ranks)
    return sums


def _compute_confidence_thresholds(
    dataset: RankingDataset, stacked_reciprocal_rank_sums: Tensor, directed_relation_count: int
) -> Tensor:
    """Compute each relation's confidence below which the inductive ranker scores a query alone.

    A query's confidence is the inductive ranker's top log-softmax, and the threshold is its
    `CONFIDENCE_QUANTILE` over the relation's validation queries. Random validation triples include
    few harder cases, such as a whole album with no genre, so the stacked rankers score those badly.

    Args:
        dataset: The validation queries.
        stacked_reciprocal_rank_sums: Each query's out-of-fold result under the stacked rankers.
        directed_relation_count: The length 2R of the result.

    Returns:
        The thresholds. A relation gets -inf unless it has `MIN_THRESHOLD_QUERIES` queries, on which
        the inductive ranker reaches `MIN_RELATIVE_MRR` of the stacked rankers' MRR.
    """
    batch = dataset.batch
    inductive_log_softmax = batch.features[:, _INDUCTIVE_COLUMN]
    confidences = batch.compute_max_scores(inductive_log_softmax)
    inductive_reciprocal_rank_sums = torch.zeros_like(stacked_reciprocal_rank_sums).index_add(
        0, batch.query_indices, dataset.compute_reciprocal_ranks(inductive_log_softmax)
    )
    thresholds = torch.full((directed_relation_count,), -torch.inf)
    has_enough_queries = batch.query_relations.bincount() >= MIN_THRESHOLD_QUERIES
    for relation in has_enough_queries.nonzero()[:, 0].tolist():
        has_relation = batch.query_relations == relation
        inductive_total = inductive_reciprocal_rank_sums[has_relation].sum()
        if inductive_total >= MIN_RELATIVE_MRR * stacked_reciprocal_rank_sums[has_relation].sum():
            thresholds[relation] = confidences[has_relation].quantile(
                CONFIDENCE_QUANTILE, interpolation="lower"
            )
    return thresholds
