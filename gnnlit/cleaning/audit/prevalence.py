"""Mixture proportion estimation: how frequent each type of error is among the observed triples.

Where a type of corruption is separable from a relation's observed triples, almost no true triple
scores as high as the more obvious half of the corruptions. So the observed triples that do are
taken to be errors, with as many again that are less obvious (Blanchard et al. 2010). Where it is
not, as in a relation that is hard to predict, resembling a corruption is no evidence of error, and
the rate stays at a low prior.
"""

import math

import torch
from torch import Tensor

from gnnlit.cleaning.audit.dataset import AuditDataset

OBVIOUS_FRACTION = 0.5
PRIOR_ERROR_RATE = 0.002  # of each corruption type
# Errors that are a fraction e of a relation cap its density ratio at 1 / e, so this admits 20%.
MIN_SEPARABLE_RATIO = 5.0
_INITIAL_ERROR_RATE = 0.01
_THRESHOLD_ITERATIONS = 3
_EM_ITERATIONS = 100
_MIN_RECALL = 0.05
_TYPE_PRIOR_COUNT = 0.5  # the pseudo-count of errors of each type
_RELATION_PRIOR_COUNT = 3.0  # the obvious errors at which a relation's own rate has half the weight


def mark_separable_types(dataset: AuditDataset, log_ratios: Tensor) -> Tensor:
    """Return a mask [row_count, type_count] of the types that are separable in each row's relation.

    A corruption type is separable in a relation if at least half of those corruptions have a
    density ratio above `MIN_SEPARABLE_RATIO`.

    Args:
        dataset: The observed and corrupted rows.
        log_ratios: Each row's log density ratio of each corruption type to the observed triples,
            of shape [row_count, type_count].
    """
    rows = (~dataset.is_observed).nonzero()[:, 0]
    labels = dataset.labels[rows]
    votes = torch.where(log_ratios[rows, labels] > math.log(MIN_SEPARABLE_RATIO), 1, -1)
    margins = votes.new_zeros(int(dataset.relations.max()) + 1, log_ratios.shape[1])
    margins.index_put_((dataset.relations[rows], labels), votes, accumulate=True)
    return (margins >= 0)[dataset.relations]


def estimate_error_rates(dataset: AuditDataset, log_ratios: Tensor, is_separable: Tensor) -> Tensor:
    """Estimate the rate of each type of error in each row's relation: [row_count, type_count].

    The observed rows that score as obvious errors of a separable type are divided among the types
    by expectation-maximization, and each type's count is corrected for its recall. Where a type is
    not separable, its rate is at most `PRIOR_ERROR_RATE`.

    Args:
        dataset: The observed and corrupted rows.
        log_ratios: The log density ratios, of shape [row_count, type_count].
        is_separable: The result of `mark_separable_types`.
    """
    is_observed = dataset.is_observed
    type_count = log_ratios.shape[1]
    type_counts = dataset.labels[~is_observed].bincount(minlength=type_count)
    error_rates = torch.full((type_count,), _INITIAL_ERROR_RATE)
    separable_log_ratios = log_ratios.masked_fill(~is_separable, -torch.inf)
    for _ in range(_THRESHOLD_ITERATIONS):
        error_scores = (separable_log_ratios + error_rates.log()).logsumexp(1)
        weights = compute_corruption_weights(dataset, error_rates.where(is_separable, 0))
        is_obvious = _mark_obvious_errors(error_scores, weights)
        obvious_labels = dataset.labels[is_obvious & (weights > 0)]
        recalls = obvious_labels.bincount(minlength=type_count) / type_counts.clamp(min=1)
        obvious_log_ratios = separable_log_ratios[is_obvious & is_observed]
        for _ in range(_EM_ITERATIONS):
            responsibilities = (obvious_log_ratios + error_rates.log()).softmax(1)
            error_counts = responsibilities.sum(0) + _TYPE_PRIOR_COUNT
            error_rates = error_counts / is_observed.sum() / recalls.clamp(min=_MIN_RECALL)
    return error_rates.where(is_separable, error_rates.clamp(max=PRIOR_ERROR_RATE))


def compute_corruption_weights(dataset: AuditDataset, error_rates: Tensor) -> Tensor:
    """Return how many real errors each row represents, given `error_rates` [row_count, type_count].

    The result has shape [row_count], and is 0 at the observed rows.
    """
    rows = (~dataset.is_observed).nonzero()[:, 0]
    labels = dataset.labels[rows]
    weights = torch.zeros(len(error_rates))
    weights[rows] = (
        error_rates[rows, labels] * dataset.is_observed.sum() / labels.bincount()[labels]
    )
    return weights


def estimate_relation_factors(
    dataset: AuditDataset, error_scores: Tensor, weights: Tensor, is_evidence: Tensor
) -> Tensor:
    """Estimate the error rate of each row's relation, relative to the overall rate: [row_count].

    It is the smoothed ratio of the relation's observed rows that score as obvious errors to the
    number that the corruptions, with their `weights`, predict. Only the rows in the mask
    `is_evidence` count: those that resemble mainly the separable corruption types.
    """
    weights = weights.masked_fill(~is_evidence, 0)
    is_obvious = _mark_obvious_errors(error_scores, weights) & is_evidence
    relations = dataset.relations
    actual_counts = relations.bincount(is_obvious & dataset.is_observed).float()
    expected_counts = relations.bincount(weights.masked_fill(~is_obvious, 0))
    factors = (actual_counts + _RELATION_PRIOR_COUNT) / (expected_counts + _RELATION_PRIOR_COUNT)
    return factors[relations]


def _mark_obvious_errors(error_scores: Tensor, weights: Tensor) -> Tensor:
    """Return a mask of the rows that score as high as the top `OBVIOUS_FRACTION` by `weights`.

    If all `weights` are 0, no row is obvious.
    """
    if not weights.any():
        return torch.zeros_like(weights, dtype=torch.bool)
    sorted_scores, order = error_scores.sort(descending=True)
    cumulative_weights = weights[order].cumsum(0)
    cutoff_index = torch.searchsorted(cumulative_weights, OBVIOUS_FRACTION * cumulative_weights[-1])
    return error_scores >= sorted_scores[cutoff_index]
