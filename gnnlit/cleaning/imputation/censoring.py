"""Right-censored dates: an absent closing date can mean that the entity is still open.

An attribute is treated as an end date if it follows another date of the same entity, or if it is
rare among the most recent entities. Whether an absent value is missing or censored then depends on
how many similar entities have one.
"""

import numpy as np
from sklearn.tree import DecisionTreeClassifier

from gnnlit.cleaning.imputation.dataset import (
    MIN_FEATURE_SUPPORT,
    MIN_OBSERVED_VALUES,
    ImputationDataset,
)
from gnnlit.cleaning.imputation.features import ImputationFeatures
from gnnlit.cleaning.imputation.numbers import NumberPredictions

# A numeric attribute may hold years if its median and its 99% quantile lie in this range.
MIN_YEAR = 1700
MAX_YEAR = 2100
MIN_ORDERED_FRACTION = 0.95  # of the entities, for one date to follow another
MAX_RECENT_RATE_RATIO = 0.5  # the observed rate of the latest quartile over that of the earliest
MAX_LABEL_FREQUENCY = 0.98  # allows for a few missing values in almost complete data


def estimate_event_probabilities(
    dataset: ImputationDataset, predictions: NumberPredictions
) -> np.ndarray | None:
    """Estimate, for each entity without the end date, the probability that it has ended already.

    This is positive-unlabelled learning (Elkan and Noto 2008). If a fraction p of similar entities
    has the date and a fraction c of the events is recorded, then p / c of them have ended, and
    p / c - p have ended without a record. The groups with the highest p are assumed to have ended
    entirely, which gives the label frequency c.

    Returns:
        Probabilities aligned with `dataset.missing_entities`, or None if the attribute is not a
        censored end date.
    """
    is_observed = np.arange(len(dataset)) < dataset.observed_count
    if is_observed.all() or not _is_end_date(dataset, predictions, is_observed):
        return None
    observed_rates = _predict_observed_rates(dataset, is_observed)
    if np.ptp(observed_rates) == 0:  # the values are missing completely at random
        return None
    label_frequency = min(np.quantile(observed_rates[is_observed], 0.75), MAX_LABEL_FREQUENCY)
    rates = np.minimum(observed_rates[~is_observed], label_frequency)
    return (rates / label_frequency - rates) / (1 - rates)


def _is_end_date(
    dataset: ImputationDataset, predictions: NumberPredictions, is_observed: np.ndarray
) -> bool:
    """Test whether the attribute is a date that follows another, or is rare in recent entities.

    A date that only precedes others is a start date.
    """
    features = dataset.features
    if not _is_temporal(features, dataset.attribute):
        return False
    dates = [name for name in features.literals.attributes if _is_temporal(features, name)]
    if any(_is_usually_later(features, dataset.attribute, other) for other in dates):
        return True
    if any(_is_usually_later(features, other, dataset.attribute) for other in dates):
        return False
    return _is_rare_in_recent_entities(is_observed, predictions)


def _is_temporal(features: ImputationFeatures, attribute: str) -> bool:
    """Test whether a numeric `attribute` holds dates, or numbers that look like years."""
    if not len(features.find_observed_entities(attribute)):
        return False
    median, high = np.nanquantile(features.literals.get_column(attribute), [0.5, 0.99])
    return features.literals.kinds[attribute] == "date" or MIN_YEAR <= median <= high <= MAX_YEAR


def _is_usually_later(features: ImputationFeatures, attribute: str, other_attribute: str) -> bool:
    """Test whether `attribute` follows `other_attribute` in almost all entities that have both."""
    literals = features.literals
    differences = literals.get_column(attribute) - literals.get_column(other_attribute)
    differences = differences[np.isfinite(differences)]
    return (
        len(differences) >= MIN_OBSERVED_VALUES
        and (differences >= 0).mean() >= MIN_ORDERED_FRACTION
        and np.median(differences) > 0
    )


def _is_rare_in_recent_entities(is_observed: np.ndarray, predictions: NumberPredictions) -> bool:
    """Test whether the date is observed far less often in the latest quartile than in the first.

    The predicted dates order the entities in time, so they need no start date.
    """
    if predictions.is_baseline:
        return False
    earliest, *_, latest = np.array_split(is_observed[np.argsort(predictions.value)], 4)
    return latest.mean() < MAX_RECENT_RATE_RATIO * earliest.mean()


def _predict_observed_rates(dataset: ImputationDataset, is_observed: np.ndarray) -> np.ndarray:
    """Group the rows with a decision tree, and return the observed fraction of each row's leaf."""
    constant_column = np.ones(len(is_observed))  # a tree needs at least one feature
    features = np.column_stack(
        [dataset.select_tree_features(is_observed[:, None]), constant_column]
    )
    tree = DecisionTreeClassifier(
        criterion="entropy",
        min_samples_leaf=MIN_FEATURE_SUPPORT,
        # Minimum description length: a split must save the bits that encode its threshold.
        min_impurity_decrease=np.log2(len(is_observed)) / len(is_observed),
        random_state=0,
    )
    return tree.fit(features, is_observed).predict_proba(features)[:, 1]
