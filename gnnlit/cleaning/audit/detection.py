"""Estimation of each observed triple's probability of error, without labels.

Classifiers learn to tell synthetic corruptions from the observed triples, which gives a density
ratio. If some features are ten times as frequent among corruptions as among observed triples, and
5% of the observed triples are wrong, then half of those with such features are wrong.
"""

from dataclasses import replace

import numpy as np
import torch
from scipy import optimize, special
from torch import Tensor

from gnnlit.cleaning.audit.classifiers import predict_mlp_log_ratios, predict_tree_log_ratios
from gnnlit.cleaning.audit.dataset import AuditDataset, build_audit_dataset
from gnnlit.cleaning.audit.prevalence import (
    compute_corruption_weights,
    estimate_error_rates,
    estimate_relation_factors,
    mark_separable_types,
)
from gnnlit.errors import GnnlitError
from gnnlit.evidence import Signal
from gnnlit.evidence.feature_extractor import FeatureExtractor
from gnnlit.evidence.graph_index import GraphIndex
from gnnlit.features.inputs import Inputs
from gnnlit.settings import Settings

_MAX_CALIBRATION_ROWS = 200_000
# Of the calibration curve's (scale, offset, sharpness).
_CURVE_PRIOR_MEAN = (1.0, 0.0, 2.0)
_CURVE_PRIOR_VARIANCE = 4
_CURVE_BOUNDS = ((0.5, 2), (-5, 5), (1, 4))


@torch.no_grad()
def detect_errors(inputs: Inputs, triples: Tensor, settings: Settings) -> tuple[Tensor, Tensor]:
    """Estimate the probability that each of `triples` [T, 3] is wrong, from the others.

    Signals that read entity embeddings are not used, because those have memorized the triples.
    Progress is reported up to `FEATURE_PROGRESS_FRACTION`, and the caller reports completion.

    Args:
        inputs: Supplies the literals. Its own triples are ignored.
        triples: The triples to check, which may contain duplicates.
        settings: Supplies the seed, and selects the signals. If it selects none that is usable,
            all usable ones are used.

    Returns:
        The distinct triples in ascending order, and the log of each one's probability of error.
    """
    graph = GraphIndex.from_inputs(replace(inputs, train=np.unique(triples.numpy(), axis=0)))
    usable_names = [
        name for name, signal_class in Signal.registry.items() if not signal_class.reads_vectors
    ]
    signal_names = [name for name in usable_names if name in settings.signals]
    if not signal_names:
        signal_names = usable_names
    dataset = build_audit_dataset(FeatureExtractor.fit(graph, settings, signal_names))
    if dataset.is_observed.all():
        raise GnnlitError(
            "Nearly every possible triple is in the graph, so no corrupted triple can be sampled "
            "to compare them with."
        )
    log_probabilities = estimate_log_error_probabilities(dataset, settings.seed)
    return torch.from_numpy(graph.triples), log_probabilities


def estimate_log_error_probabilities(dataset: AuditDataset, seed: int) -> Tensor:
    """Return the log-probability that each observed triple in `dataset` is wrong, as float64.

    An MLP's and a tree ensemble's estimates are averaged, adjusted by each relation's error rate,
    and passed through a fitted calibration curve.
    """
    # The default generator is shared with other threads, such as a server's or the caller's.
    generator = torch.Generator().manual_seed(seed)
    log_ratios = predict_mlp_log_ratios(dataset, generator)
    is_separable = mark_separable_types(dataset, log_ratios)
    error_rates = estimate_error_rates(dataset, log_ratios, is_separable)
    weights = compute_corruption_weights(dataset, error_rates)
    type_scores = log_ratios + error_rates.log()
    mlp_scores = type_scores.logsumexp(1)
    overall_rate = weights.sum() / dataset.is_observed.sum()
    tree_scores = predict_tree_log_ratios(dataset, weights, generator) + overall_rate.log()
    error_scores = (mlp_scores + tree_scores) / 2

    is_evidence = type_scores.softmax(1).where(is_separable, 0).sum(1) > 0.5
    relation_factors = estimate_relation_factors(dataset, error_scores, weights, is_evidence)
    error_scores = error_scores + relation_factors.log()
    is_observed = dataset.is_observed
    curve_parameters = _fit_calibration_curve(
        error_scores.numpy(), is_observed.numpy(), (weights * relation_factors).numpy()
    )
    observed_scores = error_scores[is_observed].double().numpy()
    return torch.from_numpy(_apply_calibration_curve(observed_scores, *curve_parameters))


def _apply_calibration_curve(
    error_scores: np.ndarray, scale: float, offset: float, sharpness: float
) -> np.ndarray:
    """Map `error_scores` to log-probabilities by a soft minimum of 0 and an affine function.

    The greater `sharpness` is, the more abruptly the curve saturates at 0.
    """
    return special.log_expit(sharpness * (scale * error_scores + offset)) / sharpness


def _fit_calibration_curve(
    error_scores: np.ndarray, is_observed: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Fit the (scale, offset, sharpness) of `_apply_calibration_curve` by penalized likelihood.

    At a score where a fraction q of the observed triples is wrong, the weighted odds that a row is
    a corruption are q. That gives a likelihood which needs no error labels.

    Args:
        error_scores: Of observed and corrupted rows, of shape [row_count].
        is_observed: A mask of the observed rows.
        weights: The number of real errors that each corruption represents; 0 for observed rows.
    """
    subsample = slice(None, None, 1 + len(weights) // _MAX_CALIBRATION_ROWS)
    scores = error_scores[subsample].astype(float)
    corruption_weights = weights[subsample]
    row_weights = corruption_weights + is_observed[subsample]
    prior_mean = np.array(_CURVE_PRIOR_MEAN)

    def compute_loss(parameters: np.ndarray) -> float:
        log_odds = _apply_calibration_curve(scores, *parameters)
        prior_loss = np.sum((parameters - prior_mean) ** 2) / (2 * _CURVE_PRIOR_VARIANCE)
        return row_weights @ np.log1p(np.exp(log_odds)) - corruption_weights @ log_odds + prior_loss

    return optimize.minimize(compute_loss, prior_mean, bounds=_CURVE_BOUNDS).x
