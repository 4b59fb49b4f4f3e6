"""Weighted voting: many single-feature estimates of a numeric value, each with its expected error.

A covariate votes for its value plus the median offset to the target: an actor was born about 40
years before a film's release. An indicator votes for the median target of the other entities that
have it, such as those with the same award or region.
"""

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from gnnlit.cleaning.imputation.dataset import ImputationDataset, NumericCovariates
from gnnlit.cleaning.imputation.group_statistics import (
    compute_group_means,
    compute_group_quantiles,
    compute_sorted_group_quantiles,
)

VOTE_QUANTILE_LEVELS = (0.5, 0.1, 0.25, 0.75, 0.9)
WEIGHT_EXPONENT = 3  # a vote's weight is (error + ERROR_EPSILON) ** -WEIGHT_EXPONENT
ERROR_EPSILON = 0.002
PRIOR_PSEUDOCOUNT = 2  # the weight of the prior when a vote's error is estimated


class Votes(NamedTuple):
    """Estimates of the target in parallel arrays, with any number of entries per dataset row."""

    rows: np.ndarray
    values: np.ndarray
    errors: np.ndarray  # expected, relative to the error of predicting the global median

    @classmethod
    def concatenate(cls, vote_sets: Iterable[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*vote_sets, strict=True)))

    def aggregate_by_row(self, row_count: int) -> tuple[np.ndarray, np.ndarray]:
        """Aggregate each row's votes, weighted by a power of their inverse error.

        Returns:
            Estimates of shape [row_count, 7]: the quantiles at `VOTE_QUANTILE_LEVELS` (the median
            first) and two weighted means; NaN without votes. Confidence features of shape
            [row_count, 2]: the log of the total weight, and the 10% to 90% quantile range.
        """
        rows, values, errors = self
        weights = (errors + ERROR_EPSILON) ** -WEIGHT_EXPONENT
        quantiles = compute_group_quantiles(rows, values, weights, row_count, VOTE_QUANTILE_LEVELS)
        means = compute_group_means(rows, values, weights, row_count)
        tempered_means = compute_group_means(rows, values, np.sqrt(weights), row_count)
        log_total_weights = np.log1p(np.bincount(rows, weights, row_count))
        quantile_ranges = quantiles[:, -1] - quantiles[:, 1]
        return (
            np.column_stack([quantiles, means, tempered_means]),
            np.column_stack([log_total_weights, quantile_ranges]),
        )


class VotingModel:
    """Computes the votes for one fold of a dataset from the targets of its training rows.

    Args:
        dataset: The rows and their features.
        targets: Shape [row_count], with NaN where the value is missing.
    """

    def __init__(self, dataset: ImputationDataset, targets: np.ndarray) -> None:
        self.targets = targets
        self.baseline_error = np.nanmean(np.abs(targets - np.nanmedian(targets))) or 1.0

        # The entries are sorted once, so that the medians of each fold take a single pass.
        rows, covariate_ids, values = dataset.covariates
        order = np.lexsort((targets[rows] - values, covariate_ids))
        self.covariates = NumericCovariates(rows[order], covariate_ids[order], values[order])
        rows, indicator_ids = dataset.indicators.matrix.nonzero()
        order = np.lexsort((targets[rows], indicator_ids))
        self.indicator_rows = rows[order]
        self.indicator_ids = indicator_ids[order]
        self.indicator_relations = dataset.indicators.relations

    def compute_covariate_votes(self, train_mask: np.ndarray, predict_mask: np.ndarray) -> Votes:
        """Estimate the targets of `predict_mask` as each covariate's value plus its median offset.

        Offsets are fitted on the rows of `train_mask`. A covariate that predicts no better than the
        global median casts no vote.
        """
        rows, covariate_ids, values = self.covariates
        is_train = train_mask[rows]
        median_offsets, deviations, sample_sizes = _compute_medians_and_deviations(
            covariate_ids[is_train],
            self.targets[rows[is_train]] - values[is_train],
            self.covariate_weights[is_train],
            self.covariates.covariate_count,
        )
        degrees_of_freedom = np.maximum(sample_sizes - 1, 0)
        errors = (deviations / self.baseline_error + PRIOR_PSEUDOCOUNT) / (
            degrees_of_freedom + PRIOR_PSEUDOCOUNT
        )
        is_voting = predict_mask[rows] & (errors < 1)[covariate_ids]
        voting_ids = covariate_ids[is_voting]
        estimates = values[is_voting] + median_offsets[voting_ids]
        return Votes(rows[is_voting], estimates, errors[voting_ids])

    def compute_indicator_votes(self, train_mask: np.ndarray, predict_mask: np.ndarray) -> Votes:
        """Estimate the targets of `predict_mask` as each indicator's median training target.

        An indicator's error is shrunk towards the pooled error of its relation.
        """
        rows = self.indicator_rows
        relations = self.indicator_relations
        is_train = train_mask[rows]
        train_targets = self.targets[rows[is_train]]
        medians, deviations, sample_sizes = _compute_medians_and_deviations(
            self.indicator_ids[is_train], train_targets, np.ones(len(train_targets)), len(relations)
        )
        relative_deviations = deviations / self.baseline_error
        degrees_of_freedom = np.maximum(sample_sizes - 1, 0)
        relation_errors = (np.bincount(relations, relative_deviations) + PRIOR_PSEUDOCOUNT) / (
            np.bincount(relations, degrees_of_freedom) + PRIOR_PSEUDOCOUNT
        )
        errors = (relative_deviations + PRIOR_PSEUDOCOUNT * relation_errors[relations]) / (
            degrees_of_freedom + PRIOR_PSEUDOCOUNT
        )
        errors *= np.sqrt(1 + 1 / np.maximum(sample_sizes, 1))  # the median is an estimate too
        is_voting = predict_mask[rows] & (sample_sizes > 0)[self.indicator_ids]
        voting_ids = self.indicator_ids[is_voting]
        return Votes(rows[is_voting], medians[voting_ids], errors[voting_ids])

    @cached_property
    def covariate_weights(self) -> np.ndarray:
        """Entry weights that sum to 1 per (row, covariate), however many neighbours a row has."""
        rows, covariate_ids, _ = self.covariates
        keys = rows * self.covariates.covariate_count + covariate_ids
        _, key_indices, key_counts = np.unique(keys, return_inverse=True, return_counts=True)
        return 1 / key_counts[key_indices]


def _compute_medians_and_deviations(
    group_ids: np.ndarray, values: np.ndarray, weights: np.ndarray, group_count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Compute each group's weighted median, summed absolute deviation from it, and total weight.

    The entries must be sorted by group ID and then by value.
    """
    medians = compute_sorted_group_quantiles(group_ids, values, weights, group_count)[:, 0]
    deviations = np.bincount(group_ids, weights * np.abs(values - medians[group_ids]), group_count)
    return medians, deviations, np.bincount(group_ids, weights, group_count)
