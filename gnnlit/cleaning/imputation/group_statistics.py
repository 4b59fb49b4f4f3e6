"""Vectorised weighted means and quantiles of grouped values."""

from collections.abc import Sequence

import numpy as np

_TIE_TOLERANCE = 1e-7


def compute_group_quantiles(
    group_ids: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray,
    group_count: int,
    levels: Sequence[float] = (0.5,),
) -> np.ndarray:
    """Compute each group's weighted quantiles, [group_count, len(levels)]; NaN if it is empty."""
    order = np.lexsort((values, group_ids))
    return compute_sorted_group_quantiles(
        group_ids[order], values[order], weights[order], group_count, levels
    )


def compute_sorted_group_quantiles(
    group_ids: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray,
    group_count: int,
    levels: Sequence[float] = (0.5,),
) -> np.ndarray:
    """Compute each group's weighted quantiles, from entries sorted by group ID and then by value.

    Returns:
        Shape [group_count, len(levels)], with NaN for an empty group. A level that falls exactly
        between two values gets their mean.
    """
    group_weights = np.bincount(group_ids, weights, group_count)
    nonempty_groups = np.flatnonzero(group_weights)
    # Each group's weights are normalised, so the k-th non-empty group spans k to k + 1.
    cumulative_weights = np.cumsum(weights / group_weights[group_ids])
    target_weights = np.arange(len(nonempty_groups))[:, None] + levels
    lower = values[np.searchsorted(cumulative_weights, target_weights - _TIE_TOLERANCE)]
    upper = values[np.searchsorted(cumulative_weights, target_weights + _TIE_TOLERANCE)]
    quantiles = np.full((group_count, len(levels)), np.nan)
    quantiles[nonempty_groups] = (lower + upper) / 2
    return quantiles


def compute_group_means(
    group_ids: np.ndarray, values: np.ndarray, weights: np.ndarray, group_count: int
) -> np.ndarray:
    """Compute each group's weighted mean, [group_count]; NaN if it is empty."""
    group_weights = np.bincount(group_ids, weights, group_count)
    weighted_sums = np.bincount(group_ids, weights * values, group_count)
    return weighted_sums / np.where(group_weights > 0, group_weights, np.nan)
