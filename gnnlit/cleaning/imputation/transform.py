"""A variance-stabilising transform for the values of one numeric attribute."""

from dataclasses import dataclass
from typing import Self

import numpy as np

MIN_SKEWNESS_REDUCTION = 0.2  # that the logarithmic transform must achieve to be selected
# Within this range, sums of values fit the trees' float32 and their squares fit float64.
MIN_RAW_MAGNITUDE = 1e-30
MAX_RAW_MAGNITUDE = 1e30
_MAX_RATIO = 1e300  # of a value to `log_unit`, so that the division cannot overflow
_MAX_FLOAT64 = np.finfo(np.float64).max


@dataclass(frozen=True)
class ValueTransform:
    """The signed logarithm asinh(value / log_unit), or the identity if `log_unit` is None.

    The logarithm suits skewed attributes, such as populations, whose errors grow with their values.
    """

    log_unit: float | None

    @classmethod
    def fit(cls, values: np.ndarray) -> Self:
        """Select the logarithm if `values` are non-negative and it clearly reduces their skewness.

        NaN values, and those below the 5% quantile, do not count against it. Values that are too
        large or too small to compute with get the logarithm in any case, with a unit so large that
        it is nearly linear for all but their outliers.
        """
        magnitudes = np.abs(values[np.isfinite(values) & (values != 0)])
        if not len(magnitudes):
            return cls(None)
        min_unit = magnitudes.max() / _MAX_RATIO
        log_transform = cls(max(np.quantile(magnitudes, 0.05), min_unit))
        quantiles = np.nanquantile(values, [0.05, 0.5, 0.95])
        if quantiles[0] >= 0:
            raw_skewness = _compute_quantile_skewness(*quantiles)
            log_skewness = _compute_quantile_skewness(*log_transform.transform(quantiles))
            if raw_skewness - log_skewness > MIN_SKEWNESS_REDUCTION:
                return log_transform
        if MIN_RAW_MAGNITUDE <= magnitudes.max() <= MAX_RAW_MAGNITUDE:
            return cls(None)
        return cls(max(np.quantile(magnitudes, 0.95, method="lower"), min_unit))

    def transform(self, values: np.ndarray) -> np.ndarray:
        """Map `values` from the attribute's units to the transformed scale."""
        return np.arcsinh(values / self.log_unit) if self.log_unit else values

    def inverse_transform(self, transformed: np.ndarray) -> np.ndarray:
        """Map values on the transformed scale back to the attribute's units."""
        if not self.log_unit:
            return transformed
        with np.errstate(over="ignore"):  # an interval's bound may lie beyond the largest float
            return (np.sinh(transformed) * self.log_unit).clip(-_MAX_FLOAT64, _MAX_FLOAT64)


def _compute_quantile_skewness(low: float, median: float, high: float) -> float:
    """Compute the absolute Bowley skewness from the median and two symmetric quantiles."""
    return abs((high - median) - (median - low)) / (high - low) if high > low else 0.0
