"""Fitting and evaluating everything that follows a trained model, up to its `RunArtifacts`."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from gnnlit.calibration.calibrator import ProbabilityCalibrator
from gnnlit.calibration.fitting import fit_calibrator
from gnnlit.calibration.temperature import fit_temperatures
from gnnlit.data import KnowledgeGraph
from gnnlit.data.source_tables import SPLITS
from gnnlit.evaluation import QueryScorer, Scorer
from gnnlit.evaluation.ranking import evaluate_splits
from gnnlit.evidence.baselines import select_best_baseline
from gnnlit.evidence.feature_extractor import FeatureExtractor
from gnnlit.evidence.fitting import build_graph_index, fit_feature_extractor, fit_reranker
from gnnlit.evidence.reranking import RerankingScorer
from gnnlit.nn import PairTerm
from gnnlit.pipeline.ranker_reuse import RankerSource
from gnnlit.pipeline.splits import get_splits, select_final_splits
from gnnlit.storage.saving import ModelArtifacts, RunArtifacts
from gnnlit.training.trainer import TrainingResult
from gnnlit.utils.progress import report_status


@dataclass(frozen=True, eq=False)
class SecondStage:
    """What is fitted and measured after training. It holds no reference to the model's encoder.

    Attributes:
        fitted_terms: The pair terms that were fitted on the validation triples, by name.
        calibrator: An earlier run's, or None if one is still to be fitted.
        temperatures: The contents of calibration.json.
        metrics: The contents of metrics.json.
    """

    fitted_terms: dict[str, PairTerm]
    reranker: RerankingScorer
    calibrator: ProbabilityCalibrator | None
    temperatures: dict[str, Any]
    metrics: dict[str, Any]


def fit_second_stage(
    graph: KnowledgeGraph, result: TrainingResult, ranker_source: RankerSource | None
) -> SecondStage:
    """Fit the pair terms, signals and rankers for a model of the train split, and evaluate it.

    Args:
        result: The trained model, which has seen no validation or test triple.
        ranker_source: An earlier run whose rankers and learned signal state are reused if they fit.
    """
    settings = result.settings
    splits = {name: torch.tensor(triples) for name, triples in get_splits(graph).items()}
    final_splits = select_final_splits(graph)
    fitted_terms = fit_pair_terms(result, splits["valid"])
    decoder_scorer = _add_pair_terms(result.scorer, fitted_terms)

    report_status("Fitting the second stage..." if settings.evidence else "Counting...")
    learned = None
    if ranker_source:
        learned = ranker_source.load_learned_arrays(measured=final_splits != ["train"])
    extractor = fit_feature_extractor(result.inputs, decoder_scorer, settings, learned)
    if ranker_source and ranker_source.has_same_features(extractor):
        reranker, calibrator = ranker_source.load_reranker(
            extractor, decoder_scorer, splits["valid"]
        )
        ranker_record = ranker_source.get_ranker_record()
        # An update is measured as its earlier run was, so that their metrics are comparable.
        keeps_inverses = graph.own_split and reranker.ensemble.test_split_keeps_inverses
    else:
        calibrator = None
        keeps_inverses = graph.own_split
        reranker, ranker_record = fit_reranker(
            extractor, decoder_scorer, splits["valid"], split_keeps_inverses=graph.own_valid
        )
    ensemble = replace(reranker.ensemble, test_split_keeps_inverses=keeps_inverses)
    reranker = replace(reranker, ensemble=ensemble)

    report_status("Measuring...")
    measured_reranker = None
    if settings.evidence:
        measured_reranker = replace(reranker, ensemble=ensemble.adapt_to_measured_model())
    metrics = _evaluate_scorers(measured_reranker, decoder_scorer, extractor, splits)
    metrics |= {"answers_from": final_splits} | ranker_record | result.record
    temperatures = fit_temperatures(
        None if settings.evidence else decoder_scorer, splits["train"], splits["valid"]
    )
    return SecondStage(fitted_terms, reranker, calibrator, temperatures, metrics)


def refit_signals(
    second_stage: SecondStage, result: TrainingResult, ranker_source: RankerSource | None
) -> SecondStage:
    """Move `second_stage` to the model in `result`: keep the rankers, and refit the signals.

    Args:
        result: A model that was also trained on held-out triples, which the signals now read.
        ranker_source: An earlier run whose learned signal state is reused.
    """
    reranker = second_stage.reranker
    decoder_scorer = _add_pair_terms(result.scorer, second_stage.fitted_terms)
    graph_index = build_graph_index(result.inputs, decoder_scorer, reranker.extractor.settings)
    learned = ranker_source.load_learned_arrays(measured=False) if ranker_source else {}
    reranker = reranker.with_extractor(
        reranker.extractor.with_graph(graph_index, learned),
        None if reranker.decoder_scorer is None else decoder_scorer,
    )
    return replace(second_stage, reranker=reranker)


def build_model_artifacts(result: TrainingResult, second_stage: SecondStage) -> ModelArtifacts:
    """Collect the trained model of `result`, its encoded entities and its fitted signals."""
    return ModelArtifacts(result.model, result.scorer.entities, second_stage.reranker.extractor)


def build_run_artifacts(
    graph: KnowledgeGraph, result: TrainingResult, second_stage: SecondStage
) -> RunArtifacts:
    """Fit the probability calibrator unless `second_stage` has one, and collect what a run saves.

    Args:
        result: The final model, whose triples the signals of `second_stage` read.
    """
    calibrator = second_stage.calibrator
    if calibrator is None:
        report_status("Fitting probabilities...")
        # The test split is assumed to be as large as the valid one, so not even its size leaks.
        held_out_split_count = len(SPLITS) - len(select_final_splits(graph))
        calibrator = fit_calibrator(second_stage.reranker, len(graph.valid) * held_out_split_count)
    return RunArtifacts(
        graph=graph,
        inputs=result.inputs,
        final_model=build_model_artifacts(result, second_stage),
        fitted_terms=second_stage.fitted_terms,
        ensemble=second_stage.reranker.ensemble,
        calibrator=calibrator,
        temperatures=second_stage.temperatures,
        metrics=second_stage.metrics,
    )


def fit_pair_terms(result: TrainingResult, valid_triples: Tensor) -> dict[str, PairTerm]:
    """Fit the selected pair terms that are not trained with the model, and return them by name.

    Each is fitted on `valid_triples` [T, 3], on top of the scores with the terms before it.
    """
    fitted_terms: dict[str, PairTerm] = {}
    for name in PairTerm.get_selected_names(result.settings):
        term_class = PairTerm.get_registered_class(name)
        if not term_class.is_jointly_trained:
            term = term_class(result.model.sizes, result.settings)
            term.read(result.inputs)
            term.to(result.scorer.entities.device)
            term.fit(_add_pair_terms(result.scorer, fitted_terms), valid_triples)
            fitted_terms[name] = term.eval()
    return fitted_terms


def _add_pair_terms(scorer: Scorer, terms: dict[str, PairTerm]) -> Scorer:
    """Return a copy of `scorer` that applies `terms` after its own pair terms."""
    return replace(scorer, terms=(*scorer.terms, *terms.values()))


def _evaluate_scorers(
    reranker: RerankingScorer | None,
    decoder_scorer: Scorer,
    extractor: FeatureExtractor,
    splits: dict[str, Tensor],
) -> dict[str, Any]:
    """Compute the run's rank metrics, and the test metrics of its decoder and of a baseline.

    Args:
        reranker: The run's scorer, or None if the decoder alone answers.
        extractor: Has the signals of the counting baselines, of which the best is reported.
    """

    def evaluate_test_split(scorer: QueryScorer) -> dict[str, Any]:
        return evaluate_splits(scorer, splits, ("test",))["test"]

    baseline_name, baseline = select_best_baseline(
        extractor, splits["valid"], undirected=not decoder_scorer.reciprocal_offset
    )
    if reranker is None:
        metrics = evaluate_splits(decoder_scorer, splits)
        decoder_metrics = metrics["test"]
    else:
        metrics = evaluate_splits(reranker, splits)
        decoder_metrics = evaluate_test_split(decoder_scorer)
    return metrics | {
        "decoder_test": decoder_metrics,
        "baseline_test": evaluate_test_split(baseline),
        "baseline": baseline_name,
    }
