"""Fitting of the probability calibrator, by positive-unlabelled learning.

The data shows how likely a candidate is to be a masked triple. It cannot show how many true triples
were never recorded, so that fraction is assumed: it is 1 minus the setting `completeness`.
"""

import math

import torch
from torch import Tensor

from gnnlit.calibration.calibrator import MIN_LOG_SOFTMAX, ProbabilityCalibrator
from gnnlit.calibration.dataset import MASKED_FRACTION, CalibrationDataset, build_dataset
from gnnlit.evidence.fitting import use_seeded_rng
from gnnlit.evidence.learning.optimization import ParameterGroup, minimize_with_adam
from gnnlit.evidence.reranking import RerankingScorer

CONFIDENT_PROBABILITY = 0.8
CAP_PRIOR_COUNT = 10  # this many confident hits halve the distance of a relation's cap from 1
_EPOCH_COUNT = 12
_MIN_STEPS = 50
_BATCH_SIZE = 256
_LEARNING_RATE = 0.01
_PRIOR_PRECISION = 1.0
_MAX_GRADIENT_NORM = 1.0


def fit_calibrator(reranker: RerankingScorer, held_out_count: int) -> ProbabilityCalibrator:
    """Fit a calibrator to the inductive ranker's softmax on randomly masked training triples.

    Args:
        reranker: Supplies the graph, the signals, the inductive ranker and the seed.
        held_out_count: The number of recorded triples that are not in the reranker's graph.
    """
    extractor = reranker.extractor.select_inductive_signals()
    settings = extractor.settings
    triple_count = len(extractor.graph.triples)
    unrecorded_fraction = 1 - settings.completeness
    visible_fraction = (1 - unrecorded_fraction) * triple_count / (triple_count + held_out_count)
    with use_seeded_rng(settings.seed), torch.no_grad():
        dataset = build_dataset(extractor, reranker.ensemble.inductive)
        calibrator = ProbabilityCalibrator(
            dataset.summaries.shape[1], 2 * extractor.graph.relation_count
        )
        _train_calibrator(calibrator, dataset, visible_fraction, unrecorded_fraction)
        max_probabilities = _compute_max_probabilities(calibrator, dataset)
        calibrator.log_max_probabilities.copy_(max_probabilities.log())
    return calibrator.eval()


def _train_calibrator(
    calibrator: ProbabilityCalibrator,
    dataset: CalibrationDataset,
    visible_fraction: float,
    unrecorded_fraction: float,
) -> None:
    """Minimize the weighted binary cross-entropy of which candidates are masked triples.

    The calibrator predicts whether an unrecorded triple is true. The loss converts that to the
    probability of being masked, from the two fractions.

    Args:
        calibrator: It is trained in place.
        dataset: The queries and their labels.
        visible_fraction: The fraction of all true triples that is in the graph before masking.
        unrecorded_fraction: The fraction of all true triples that was never recorded.
    """
    query_count = len(dataset.weights)
    if not query_count:
        return
    # Per true triple that was never recorded: the number that were masked, and the number that are
    # absent from the masked graph for any reason.
    masked_fraction = MASKED_FRACTION * visible_fraction
    masked_ratio = masked_fraction / unrecorded_fraction
    absent_ratio = (1 - visible_fraction + masked_fraction) / unrecorded_fraction
    loss_scale = _BATCH_SIZE * dataset.weights.median()

    def compute_loss(step: int) -> Tensor:
        batch = dataset.select(torch.randint(query_count, (_BATCH_SIZE,)))
        log_true = _predict_log_probabilities(calibrator, batch)
        log_correction = math.log(masked_ratio) - torch.log1p((absent_ratio - 1) * log_true.exp())
        # Every recorded triple of a cold-start entity is masked.
        log_masked = log_true + torch.where(
            batch.is_cold_start[:, None], math.log(visible_fraction), log_correction
        )
        losses = -torch.where(batch.is_masked, log_masked, torch.log1p(-log_masked.exp()))
        return losses.sum(1) @ batch.weights / loss_scale

    minimize_with_adam(
        compute_loss,
        [ParameterGroup(list(calibrator.parameters()), _LEARNING_RATE)],
        step_count=max(_MIN_STEPS, _EPOCH_COUNT * query_count // _BATCH_SIZE),
        weight_decay=_PRIOR_PRECISION / query_count,
        max_gradient_norm=_MAX_GRADIENT_NORM,
    )


def _predict_log_probabilities(
    calibrator: ProbabilityCalibrator, dataset: CalibrationDataset
) -> Tensor:
    """Return the log-probability that each candidate in `dataset` is true, of shape [Q, K]."""
    parameters = calibrator(dataset.summaries, dataset.relations).unsqueeze()
    return parameters.compute_log_probabilities(dataset.log_softmax.clamp(min=MIN_LOG_SOFTMAX))


def _compute_max_probabilities(
    calibrator: ProbabilityCalibrator, dataset: CalibrationDataset
) -> Tensor:
    """Return each relation's cap [2R] on probabilities: 0.5, rising to 1 with confident hits.

    A hit is a masked triple with a probability above `CONFIDENT_PROBABILITY`. A certain triple is
    masked hardly more often than one with even odds, so a few examples cannot tell the two apart.
    Without the cap, the network would transfer confidence from other relations.
    """
    is_confident = _predict_log_probabilities(calibrator, dataset).exp() > CONFIDENT_PROBABILITY
    query_hit_counts = (is_confident & dataset.is_masked).sum(1).float()
    hit_counts = torch.zeros_like(calibrator.log_max_probabilities).index_add(
        0, dataset.relations, query_hit_counts
    )
    return 1 - 0.5 * CAP_PRIOR_COUNT / (hit_counts + CAP_PRIOR_COUNT)
