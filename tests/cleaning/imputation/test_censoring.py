"""Distinguishing a right-censored end date from an unrecorded one."""

import numpy as np
import pytest

from gnnlit.cleaning.imputation.censoring import estimate_event_probabilities
from gnnlit.cleaning.imputation.dataset import ImputationDataset
from gnnlit.cleaning.imputation.numbers import predict_numbers

from .features import build_features

ENTITY_COUNT = 400
STARTS = np.linspace(1900, 2000, ENTITY_COUNT)
ENDS = STARTS + np.random.default_rng(0).uniform(1, 3, ENTITY_COUNT)
IS_UNRECORDED = np.random.default_rng(1).random(ENTITY_COUNT) < 0.15


def estimate_probabilities(is_absent, starts=STARTS, ends=ENDS, triples=()):
    """Estimate the event probability of each entity whose end date `is_absent`."""
    numbers = np.column_stack([np.where(is_absent, np.nan, ends), starts])
    numbers = np.pad(numbers, [(0, 20), (0, 0)], constant_values=np.nan)
    features = build_features(triples, numbers)
    dataset = ImputationDataset(
        features, "a00", features.find_observed_entities("a00"), np.flatnonzero(is_absent)
    )
    return estimate_event_probabilities(dataset, predict_numbers(dataset))


def test_group_that_never_has_the_end_date_is_censored_at_any_age():
    is_censored = np.arange(ENTITY_COUNT) % 3 == 0
    states = [(i, 0, ENTITY_COUNT + is_censored[i]) for i in range(ENTITY_COUNT)]
    probabilities = estimate_probabilities(is_censored | IS_UNRECORDED, triples=states)
    assert list(probabilities > 0.5) == list(~is_censored[is_censored | IS_UNRECORDED])


@pytest.mark.parametrize("missing_rate", [0.15, 0.5, 0.85])
def test_dates_missing_at_random_are_not_censored(missing_rate):
    assert (
        estimate_probabilities(np.random.default_rng(1).random(ENTITY_COUNT) < missing_rate) is None
    )


def test_censoring_is_detected_from_recent_entities_without_a_start_date():
    decades = (STARTS.clip(max=1999).astype(int) - 1900) // 10
    is_censored = decades >= 7
    triples = [(i, 0, ENTITY_COUNT + decades[i]) for i in range(ENTITY_COUNT)]
    # A few recent entities have ended, so the censored ones get late predictions.
    is_censored[::20] = False
    probabilities = estimate_probabilities(
        is_censored, np.full(ENTITY_COUNT, np.nan), triples=triples
    )
    assert probabilities.max() < 0.1


@pytest.mark.parametrize(("starts", "ends"), [(ENDS, STARTS), (STARTS - 500, ENDS - 500)])
def test_start_dates_and_non_year_numbers_are_not_censored(starts, ends):
    assert estimate_probabilities(STARTS > 1970, starts, ends) is None
