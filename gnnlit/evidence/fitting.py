"""Entry points that fit the reranking stage to a trained decoder."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from gnnlit.evaluation import Scorer
from gnnlit.evidence.baselines import BASELINE_DESCRIPTIONS
from gnnlit.evidence.feature_extractor import FeatureExtractor
from gnnlit.evidence.graph_index import GraphIndex
from gnnlit.evidence.learning.inductive import fit_inductive_ensemble
from gnnlit.evidence.learning.inverses import find_inverse_relations
from gnnlit.evidence.learning.stacking import fit_stacked_rankers
from gnnlit.evidence.reranking import RerankingScorer
from gnnlit.evidence.signals import LearnedArrays
from gnnlit.features.inputs import Inputs
from gnnlit.settings import Settings

# Without a reranking stage, a small inductive ranker over these signals is still fitted. From it,
# the probability calibrator tells whether a query has a missing answer at all.
CALIBRATION_SIGNALS = ("paths", "room")
CALIBRATION_RANKER_QUERY_COUNT = 4000


def build_graph_index(inputs: Inputs, decoder_scorer: Scorer, settings: Settings) -> GraphIndex:
    """Index the training triples, literals and entity embeddings that the signals read.

    Under the undirected protocol, each triple is indexed in both directions.
    """
    if not decoder_scorer.reciprocal_offset:
        triples = decoder_scorer.add_implied_triples(torch.from_numpy(inputs.train))
        inputs = replace(inputs, train=triples.unique(dim=0).numpy())
    embeddings = decoder_scorer.entities.detach().cpu().numpy() if settings.signals else None
    return GraphIndex.from_inputs(inputs, embeddings)


def fit_feature_extractor(
    inputs: Inputs,
    decoder_scorer: Scorer,
    settings: Settings,
    learned: Mapping[str, LearnedArrays] | None = None,
) -> FeatureExtractor:
    """Fit the signals in `settings`, and those that calibration and the baselines need.

    A signal whose arrays are in `learned` reuses them.
    """
    signal_names = dict.fromkeys([*settings.signals, *CALIBRATION_SIGNALS, *BASELINE_DESCRIPTIONS])
    graph = build_graph_index(inputs, decoder_scorer, settings)
    return FeatureExtractor.fit(graph, settings, signal_names, learned)


def fit_reranker(
    extractor: FeatureExtractor,
    decoder_scorer: Scorer,
    valid_triples: Tensor,
    split_keeps_inverses: bool = False,
) -> tuple[RerankingScorer, dict[str, Any]]:
    """Fit the inductive ranker to masked training triples, and the stacked ones to validation.

    If the settings select no signals, only a small inductive ranker is fitted, for calibration.

    Args:
        extractor: The result of `fit_feature_extractor`.
        decoder_scorer: The trained first stage.
        valid_triples: Of shape [T, 3].
        split_keeps_inverses: Whether each triple is in the same split as its inverse, as in a
            split that gnnlit generated.

    Returns:
        The scorer, and the entries of metrics.json that record the model selection.
    """
    settings = extractor.settings
    with use_seeded_rng(settings.seed), torch.no_grad():
        if not settings.signals:
            extractor = extractor.select_signals(CALIBRATION_SIGNALS)
            ensemble = fit_inductive_ensemble(extractor, CALIBRATION_RANKER_QUERY_COUNT)
            return RerankingScorer(extractor, ensemble, None, valid_triples), {}
        extractor = extractor.select_signals(settings.signals)
        ensemble = fit_inductive_ensemble(extractor.select_inductive_signals(), settings.cases)
        ensemble, selection_metrics = fit_stacked_rankers(
            extractor, ensemble, decoder_scorer, valid_triples
        )
    if split_keeps_inverses:
        graph = extractor.graph
        inverse_relations = find_inverse_relations(graph.triples, graph.relation_count)
        ensemble = replace(ensemble, inverse_relations=torch.from_numpy(inverse_relations))
    return RerankingScorer(extractor, ensemble, decoder_scorer, valid_triples), selection_metrics


@contextmanager
def use_seeded_rng(seed: int) -> Iterator[None]:
    """Seed PyTorch's default CPU generator for the block, and restore its state afterwards."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
