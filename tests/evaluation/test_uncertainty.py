import math

import numpy as np
import pytest

from gnnlit.evaluation.uncertainty import MrrDifference

T_QUANTILE_TWO_DEGREES = 4.3027
EXPECTED_MARGIN = T_QUANTILE_TWO_DEGREES * 0.1 / math.sqrt(3)


def test_one_seed_gives_t_interval_over_triples():
    difference = MrrDifference.from_paired_differences(np.array([[0.1, 0.2, 0.3]]))
    assert difference == pytest.approx((0.2, EXPECTED_MARGIN), rel=1e-4)
    assert difference.sign == 0
    assert str(difference) == "+0.200 ± 0.248"


def test_seed_variance_widens_interval_regardless_of_triple_count():
    differences = np.repeat([[0.1], [0.2], [0.3]], 1000, axis=1)
    difference = MrrDifference.from_paired_differences(differences)
    assert difference == pytest.approx((0.2, EXPECTED_MARGIN), rel=1e-4)


@pytest.mark.parametrize(
    ("differences", "comparison_count", "expected_sign"),
    [
        (np.array([[0.19, 0.2, 0.21]]), 1, 1),
        (-np.array([[0.19, 0.2, 0.21]]), 1, -1),
        (np.array([[0.19, 0.2, 0.21]]), 1000, 0),
        (np.zeros((3, 5)), 1, 0),
        (np.ones((3, 1)), 1, 0),
    ],
)
def test_sign_is_nonzero_only_if_significant(differences, comparison_count, expected_sign):
    difference = MrrDifference.from_paired_differences(differences, comparison_count)
    assert difference.sign == expected_sign


def test_false_positive_rate_is_at_most_five_percent():
    rng = np.random.default_rng(0)
    trials = (rng.normal(size=(3, 50)) + rng.normal(size=50) for _ in range(300))
    assert sum(abs(MrrDifference.from_paired_differences(trial).sign) for trial in trials) <= 15
