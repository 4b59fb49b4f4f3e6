"""Confidence intervals for differences in mean reciprocal rank (MRR)."""

import math
from typing import NamedTuple, Self

import numpy as np
from scipy import stats


class MrrDifference(NamedTuple):
    """A mean difference in MRR, with the half-width `margin` of its 95% confidence interval."""

    mean: float
    margin: float

    @classmethod
    def from_paired_differences(cls, differences: np.ndarray, comparison_count: int = 1) -> Self:
        """Estimate the difference in MRR between two models, and its confidence interval.

        Both the seeds and the held-out triples are samples, so the margin is Welch's 95% interval
        over the sum of their variances. It is infinite with fewer than two triples.

        Args:
            differences: Paired differences in reciprocal rank, of shape [seed_count, triple_count].
            comparison_count: The number of simultaneous comparisons, for a Bonferroni correction.
        """
        mean = float(differences.mean())
        seed_count, triple_count = differences.shape
        if triple_count < 2:
            return cls(mean, math.inf)
        samples = [differences.mean(0)]
        if seed_count > 1:
            samples.append(differences.mean(1))
        sizes = np.array([len(sample) for sample in samples])
        variances = np.array([sample.var(ddof=1) for sample in samples]) / sizes
        if not variances.any():
            return cls(mean, 0.0)
        degrees_of_freedom = 1 / ((variances / variances.sum()) ** 2 / (sizes - 1)).sum()
        quantile = stats.t.ppf(1 - 0.025 / comparison_count, degrees_of_freedom)
        return cls(mean, float(quantile * math.sqrt(variances.sum())))

    @property
    def sign(self) -> int:
        """1 for a significant gain, -1 for a significant loss, 0 if the interval contains zero."""
        return int(math.copysign(1, self.mean)) if abs(self.mean) > self.margin else 0

    def __str__(self) -> str:
        margin = f"{self.margin:.3f}" if math.isfinite(self.margin) else "unknown"
        return f"{self.mean:+.3f} ± {margin}"
