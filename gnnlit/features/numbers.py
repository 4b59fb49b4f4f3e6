"""The encoding of numbers and dates as features, with one `NumericScale` per attribute."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

VALUES_PER_BIN = 100
MAX_BIN_COUNT = 12


@dataclass(frozen=True)
class NumericScale:
    """An increasing, piecewise linear map from an attribute's values to positions in [0, 1].

    Attributes:
        values: The ascending breakpoints of the map, in float64.
        positions: The position of each breakpoint.
        bin_count: The number of soft bins that encode a position. With 0, the position itself is
            the only feature, and a missing value is treated as the value 0.
        is_scaled: False if the only feature is the raw value rather than its position.
    """

    values: np.ndarray
    positions: np.ndarray
    bin_count: int
    is_scaled: bool = True

    @classmethod
    def fit_quantile(cls, column: np.ndarray) -> Self:
        """Map each value to its mid-rank quantile, which ignores units, skew and outliers."""
        values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
        if not len(values):
            return cls(np.zeros(1), np.full(1, 0.5), 1)
        positions = (counts.cumsum() - counts / 2) / counts.sum()
        bin_count = np.clip(counts.sum() // VALUES_PER_BIN, 2, MAX_BIN_COUNT)
        return cls(values, positions, int(min(bin_count, len(values))))

    @classmethod
    def fit_minmax(cls, column: np.ndarray) -> Self:
        """Fit LiteralE's min-max scaling, in which missing values are zeros within the range."""
        filled = np.nan_to_num(column)
        values = np.unique([filled.min(), filled.max()])
        return cls(values, np.array([0.0, 1.0])[: len(values)], 0)

    @classmethod
    def fit_raw(cls, column: np.ndarray) -> Self:
        """Fit a scale whose feature is the unscaled value, or 0 where the value is missing."""
        return replace(cls.fit_minmax(column), is_scaled=False)

    @property
    def feature_count(self) -> int:
        return max(1, self.bin_count)

    def compute_positions(self, column: np.ndarray) -> np.ndarray:
        """Map each value to its position in [0, 1], keeping NaN."""
        return np.where(np.isnan(column), np.nan, np.interp(column, self.values, self.positions))

    def encode(self, column: np.ndarray) -> np.ndarray:
        """Encode values [N] as features [N, feature_count].

        With bins, a value splits a weight of 1 between the two nearest; a missing value has none.
        """
        if not self.bin_count:
            filled = np.nan_to_num(column)
            return (self.compute_positions(filled) if self.is_scaled else filled)[:, None]
        fractional_bins = self.compute_positions(column)[:, None] * (self.bin_count - 1)
        distances = np.abs(fractional_bins - np.arange(self.bin_count))
        return np.nan_to_num(np.maximum(0, 1 - distances))
