"""Fitting of the inductive ranker.

It learns from training triples that are masked from its signals. The masking can be repeated, so
it yields as many training queries as are needed.
"""

from collections.abc import Iterator
from functools import partial
from itertools import chain

import numpy as np
import torch

from gnnlit.evidence.ensemble import RankerEnsemble
from gnnlit.evidence.feature_extractor import FeatureExtractor
from gnnlit.evidence.learning.dataset import RankingDataset
from gnnlit.evidence.learning.masking import sample_triple_mask
from gnnlit.evidence.learning.ranker_training import (
    MIN_NETWORK_POSITIVES,
    NETWORK_HIDDEN_DIM,
    RankerHyperparameters,
    create_linear_ranker,
    fit_ranker,
)
from gnnlit.evidence.learning.sampling import (
    build_subsampled_dataset,
    iter_cold_start_shards,
    iter_dataset_shards,
)
from gnnlit.evidence.ranker import Ranker

MAX_MASKING_ROUNDS = 6


def fit_inductive_ensemble(extractor: FeatureExtractor, query_budget: int) -> RankerEnsemble:
    """Fit the inductive ranker, and return it as an ensemble without stacked rankers.

    Args:
        extractor: Signals that read no entity embeddings, on all training triples.
        query_budget: About the number of training queries; see `iter_masked_shards`.
    """
    relation_count = extractor.graph.relation_count
    create_ranker = partial(create_linear_ranker, relation_count=relation_count)
    dataset = build_subsampled_dataset(iter_masked_shards(extractor, query_budget), create_ranker)
    if dataset is None:  # the graph is so small that no triple was masked
        ranker = Ranker(extractor.feature_count, 2 * relation_count)
    else:
        ranker = create_ranker(dataset)
        if dataset.is_positive.sum() >= MIN_NETWORK_POSITIVES:
            ranker = ranker.with_network(NETWORK_HIDDEN_DIM)
        max_steps = RankerHyperparameters.max_steps * _get_budget_multiplier(extractor)
        fit_ranker(ranker, dataset, dataset.is_positive, RankerHyperparameters(max_steps=max_steps))
    return RankerEnsemble(
        inductive=ranker,
        stacked=(),
        inverse_relations=torch.full((2 * relation_count,), -1),
        confidence_thresholds=torch.full((2 * relation_count,), -torch.inf),
    )


def iter_masked_shards(extractor: FeatureExtractor, query_budget: int) -> Iterator[RankingDataset]:
    """Yield datasets whose positives are training triples that were masked from the signals.

    Each round masks a new random subset of the triples, and fits the signals to the remainder, so
    that no positive leaks into its features. It stops after `query_budget` queries or
    `MAX_MASKING_ROUNDS` rounds. Both limits are doubled on a graph without literals.
    """
    graph = extractor.graph
    rng = np.random.default_rng(extractor.settings.seed)
    multiplier = _get_budget_multiplier(extractor)
    remaining_queries = query_budget * multiplier
    for _ in range(MAX_MASKING_ROUNDS * multiplier):
        is_masked, is_cold_start = sample_triple_mask(graph, rng)
        masked_extractor = extractor.with_graph(graph.without_triples(is_masked), learned={})
        masked_triples = torch.from_numpy(graph.triples[is_masked])
        for shard in chain(
            iter_dataset_shards(masked_extractor, None, masked_triples, remaining_queries),
            iter_cold_start_shards(
                masked_extractor, masked_triples, torch.from_numpy(is_cold_start), remaining_queries
            ),
        ):
            remaining_queries -= len(shard)
            yield shard
        if remaining_queries <= 0:
            return


def _get_budget_multiplier(extractor: FeatureExtractor) -> int:
    """Return the factor of the training budget: 2 for reranking without literals, otherwise 1.

    Without literals, half of the signals have no input, so a query costs half as much.
    """
    return 2 if extractor.settings.signals and not extractor.graph.has_literals.any() else 1
