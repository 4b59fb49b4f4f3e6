"""Quantile regression of a numeric or date attribute, with a 90% conformal interval."""

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gnnlit.cleaning.imputation.dataset import ImputationDataset
from gnnlit.cleaning.imputation.forest import iter_forest_weights
from gnnlit.cleaning.imputation.group_statistics import compute_group_quantiles
from gnnlit.cleaning.imputation.ridge import predict_with_ridge
from gnnlit.cleaning.imputation.votes import Votes, VotingModel

INTERVAL_COVERAGE = 0.9
QUANTILE_LEVELS = (0.05, 0.25, 0.5, 0.75, 0.95)
MEDIAN_COLUMN = 2
QUARTILE_COLUMNS = slice(1, 4)  # 25%, 50% and 75%
INTERVAL_COLUMNS = slice(0, 5, 2)  # 5%, 50% and 95%
MIN_VALUES_FOR_RANGE_CLIPPING = 200  # with so many, intervals are clipped to the observed range
SHRINKAGE_FACTOR = 0.3
BLEND_WEIGHTS = np.linspace(0, 1, 11)


class NumberPredictions(NamedTuple):
    """Out-of-fold predictions for each row of a dataset, in the attribute's units."""

    low: np.ndarray
    value: np.ndarray
    high: np.ndarray
    outlier_scores: np.ndarray  # of the observed values; at most a tenth of them exceed 1
    error: float  # mean absolute error
    baseline_error: float  # of predicting the median
    is_baseline: bool


def predict_numbers(dataset: ImputationDataset) -> NumberPredictions:
    """Predict the attribute by the model, or by the median unless the model clearly beats it."""
    literals = dataset.features.literals
    transform = dataset.features.transforms[literals.attributes.index(dataset.attribute)]
    observed_values = literals.get_column(dataset.attribute)[dataset.observed_entities]
    targets = transform.transform(observed_values)
    # Errors are computed in units of a power of two, which is exact and cannot overflow.
    error_unit = math.ldexp(0.5, math.frexp(np.abs(observed_values).max())[1])

    def compute_absolute_errors(quantiles: np.ndarray) -> np.ndarray:
        medians = quantiles[: len(targets), MEDIAN_COLUMN]
        return np.abs(
            transform.inverse_transform(medians) / error_unit - observed_values / error_unit
        )

    model_quantiles = _predict_model_quantiles(dataset, targets)
    if transform.log_unit:
        model_quantiles[:, MEDIAN_COLUMN] = _shrink_to_median(model_quantiles, np.median(targets))
    baseline_quantiles = _predict_baseline_quantiles(dataset, targets)
    model_errors = compute_absolute_errors(model_quantiles)
    baseline_errors = compute_absolute_errors(baseline_quantiles)

    # The blend weights were selected on these values too, so the gain must exceed a standard error.
    gains = baseline_errors - model_errors
    is_baseline = bool(gains.mean() <= gains.std() / math.sqrt(len(gains)))
    quantiles = baseline_quantiles if is_baseline else model_quantiles
    errors = baseline_errors if is_baseline else model_errors
    low, value, high = transform.inverse_transform(_compute_conformal_interval(quantiles, targets))
    return NumberPredictions(
        low=low,
        value=value,
        high=high,
        outlier_scores=_compute_outlier_scores(quantiles, targets),
        error=float(errors.mean()) * error_unit,
        baseline_error=float(baseline_errors.mean()) * error_unit,
        is_baseline=is_baseline,
    )


def _predict_baseline_quantiles(dataset: ImputationDataset, targets: np.ndarray) -> np.ndarray:
    """Give each row the marginal `QUANTILE_LEVELS` of the targets outside its fold."""
    quantiles = np.empty((len(dataset), len(QUANTILE_LEVELS)))
    for train_mask, predict_mask in dataset.iter_folds():
        quantiles[predict_mask] = np.quantile(targets[train_mask[: len(targets)]], QUANTILE_LEVELS)
    return quantiles


def _predict_model_quantiles(dataset: ImputationDataset, targets: np.ndarray) -> np.ndarray:
    """Predict each row's conditional quantiles by stacking, as [row_count, len(QUANTILE_LEVELS)].

    Weighted votes and ridge regression give a base prediction. A quantile regression forest then
    predicts both its residual and the target itself, and the two results are blended.
    """
    winsorized_targets = _winsorize(targets)
    ridge_estimates = np.hstack(predict_with_ridge(dataset, winsorized_targets[:, None]))
    vote_estimates, vote_confidences = _predict_with_votes(dataset, targets)
    vote_estimates = np.where(np.isnan(vote_estimates), ridge_estimates[:, :1], vote_estimates)
    base_predictions = _select_best_blend(
        vote_estimates[:, :1], ridge_estimates[:, :1], targets, column=0
    )
    residuals = targets - base_predictions[: len(targets), 0]

    estimates = np.hstack([vote_estimates, ridge_estimates])
    forest_features = np.column_stack(
        [
            base_predictions,
            estimates,
            estimates - base_predictions,
            vote_confidences,
            dataset.select_tree_features(winsorized_targets[:, None]),
        ]
    )
    forest_targets = np.column_stack(
        [
            _scale_to_unit_variance(winsorized_targets),
            _scale_to_unit_variance(_winsorize(residuals)),
        ]
    )
    residual_quantiles = []
    target_quantiles = []
    for weights in iter_forest_weights(forest_features, forest_targets):
        residual_quantiles.append(_compute_weighted_quantiles(weights, residuals))
        target_quantiles.append(_compute_weighted_quantiles(weights, targets))
    quantiles = _select_best_blend(
        base_predictions + np.vstack(residual_quantiles),
        np.vstack(target_quantiles),
        targets,
        column=MEDIAN_COLUMN,
    )
    return quantiles.clip(targets.min(), targets.max())


def _predict_with_votes(
    dataset: ImputationDataset, targets: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Aggregate out-of-fold votes into each row's estimates and confidence features.

    The columns are those of all votes, then of the covariates' alone, then of the indicators'.
    """
    padded_targets = np.pad(targets, (0, len(dataset.missing_entities)), constant_values=np.nan)
    model = VotingModel(dataset, padded_targets)
    folds = list(dataset.iter_folds())
    covariate_votes = Votes.concatenate(model.compute_covariate_votes(*fold) for fold in folds)
    indicator_votes = Votes.concatenate(model.compute_indicator_votes(*fold) for fold in folds)
    all_votes = Votes.concatenate([covariate_votes, indicator_votes])
    aggregates = [
        votes.aggregate_by_row(len(dataset))
        for votes in (all_votes, covariate_votes, indicator_votes)
    ]
    estimates, confidences = zip(*aggregates, strict=True)
    return np.hstack(estimates), np.nan_to_num(np.hstack(confidences))


def _select_best_blend(
    first: np.ndarray, second: np.ndarray, targets: np.ndarray, column: int
) -> np.ndarray:
    """Return the convex combination of two prediction matrices with the least absolute error.

    The error compares `column` of the first rows with `targets`.
    """
    blends = (weight * first + (1 - weight) * second for weight in BLEND_WEIGHTS)
    return min(blends, key=lambda blend: np.abs(blend[: len(targets), column] - targets).sum())


def _compute_weighted_quantiles(weights: sparse.csr_array, values: np.ndarray) -> np.ndarray:
    """Compute the `QUANTILE_LEVELS` of `values` under each row of `weights`, [rows, values]."""
    entries = weights.tocoo()
    return compute_group_quantiles(
        entries.row, values[entries.col], entries.data, weights.shape[0], QUANTILE_LEVELS
    )


def _shrink_to_median(quantiles: np.ndarray, global_median: float) -> np.ndarray:
    """Shrink each row's predicted median towards `global_median`, within its own quartiles.

    If values span orders of magnitude, one extreme error outweighs hundreds of good predictions.
    """
    lower, median, upper = quantiles[:, QUARTILE_COLUMNS].T
    return median + SHRINKAGE_FACTOR * (np.clip(global_median, lower, upper) - median)


def _compute_conformal_interval(quantiles: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Scale the predicted 5% to 95% intervals by one factor, so that they cover 90% of `targets`.

    Returns:
        The lower bounds, medians and upper bounds, of shape [3, row_count].
    """
    lower_widths, upper_widths, scores = _compute_nonconformity(
        quantiles[:, INTERVAL_COLUMNS], targets, min_width_fraction=0.05
    )
    medians = quantiles[:, MEDIAN_COLUMN]
    conformal_rank = min(math.ceil(INTERVAL_COVERAGE * (len(targets) + 1)), len(targets))
    factor = np.sort(scores)[conformal_rank - 1]
    bounds = np.stack([medians - factor * lower_widths, medians, medians + factor * upper_widths])
    if len(targets) >= MIN_VALUES_FOR_RANGE_CLIPPING:
        return bounds.clip(targets.min(), targets.max())
    return bounds.clip(0 if targets.min() >= 0 else -np.inf)


def _compute_outlier_scores(quantiles: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Score each target's distance from its predicted median, so that at most 10% exceed 1.

    The unit is the predicted quartile range, because a few wrong values widen the 90% interval and
    thereby mask each other.
    """
    _, _, scores = _compute_nonconformity(
        quantiles[:, QUARTILE_COLUMNS], targets, min_width_fraction=0.25
    )
    return scores / max(np.quantile(scores, INTERVAL_COVERAGE), 1)


def _compute_nonconformity(
    bounds: np.ndarray, targets: np.ndarray, min_width_fraction: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Measure each target's residual in units of the predicted interval's width on that side.

    Args:
        bounds: The lower bound, median and upper bound of each row, [row_count, 3].
        targets: The true values of the first rows.
        min_width_fraction: This fraction of the typical interval width is added to both sides, so
            that neither is zero.

    Returns:
        The widths below and above the median, each [row_count], and the scores, [len(targets)].
    """
    low, median, high = bounds.T
    typical_width = np.median(high - low) or np.mean(high - low) or targets.std() or 1
    min_width = min_width_fraction * typical_width
    lower_widths = median - low + min_width
    upper_widths = high - median + min_width
    observed = slice(len(targets))
    residuals = targets - median[observed]
    scores = np.maximum(residuals / upper_widths[observed], -residuals / lower_widths[observed])
    return lower_widths, upper_widths, scores


def _winsorize(values: np.ndarray) -> np.ndarray:
    """Clip `values` to their 3% and 97% quantiles, so outliers do not dominate a squared error."""
    return values.clip(*np.quantile(values, [0.03, 0.97]))


def _scale_to_unit_variance(values: np.ndarray) -> np.ndarray:
    return values / (values.std() or 1)
