"""Imputation of one attribute's missing values, with a report of its cross-validated error."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gnnlit.cleaning.imputation.categories import CategoryPredictions, predict_categories
from gnnlit.cleaning.imputation.censoring import estimate_event_probabilities
from gnnlit.cleaning.imputation.dataset import ImputationDataset
from gnnlit.cleaning.imputation.features import ImputationFeatures
from gnnlit.cleaning.imputation.numbers import NumberPredictions, predict_numbers
from gnnlit.data.parsing.value_formats import PERCENTAGE_FORMAT

IMPUTATION_COLUMNS = ["entity", "attribute", "value", "low", "high", "probability"]
_ERROR_UNITS = {"category": "share wrong", "date": "years"}


class ImputedAttribute(NamedTuple):
    """The imputed values of one attribute."""

    table: pd.DataFrame  # `IMPUTATION_COLUMNS`, with entity IDs, dates as years and category codes
    error_report: dict[str, Any]


def impute_attribute(
    features: ImputationFeatures, attribute: str, missing_entities: np.ndarray
) -> ImputedAttribute:
    """Fit a model to the observed values of `attribute`, and predict it for `missing_entities`.

    A number gets a 90% interval and a category its probability. For a right-censored end date, the
    probability is that the event has occurred at all.
    """
    observed_entities = features.find_observed_entities(attribute)
    dataset = ImputationDataset(features, attribute, observed_entities, missing_entities)
    predictions: NumberPredictions | CategoryPredictions
    if attribute in features.literals.categories:
        predictions = predict_categories(dataset)
        columns = {"value": predictions.codes, "probability": predictions.probability}
    else:
        predictions = predict_numbers(dataset)
        columns = {"value": predictions.value, "low": predictions.low, "high": predictions.high}
        event_probabilities = estimate_event_probabilities(dataset, predictions)
        if event_probabilities is not None:
            columns["probability"] = np.pad(event_probabilities, (dataset.observed_count, 0))
    table = pd.DataFrame({"entity": dataset.entities, "attribute": attribute} | columns)
    table = table.reindex(columns=IMPUTATION_COLUMNS)[dataset.observed_count :]
    return ImputedAttribute(table, _build_error_report(dataset, predictions))


def _build_error_report(
    dataset: ImputationDataset, predictions: NumberPredictions | CategoryPredictions
) -> dict[str, Any]:
    """Report the cross-validated error of the predictions and of the median or mode baseline.

    The unit is "" if the errors are in the attribute's own unit.
    """
    literals = dataset.features.literals
    attribute_type = literals.kinds[dataset.attribute]
    baseline_name = "commonest value" if attribute_type == "category" else "median"
    is_percentage = literals.value_formats.get(dataset.attribute) == PERCENTAGE_FORMAT
    factor = 100 if is_percentage else 1
    return {
        "attribute": dataset.attribute,
        "known": dataset.observed_count,
        "error": factor * predictions.error,
        "simple_error": factor * predictions.baseline_error,
        "unit": "percentage points" if is_percentage else _ERROR_UNITS.get(attribute_type, ""),
        "simple": baseline_name,
        "method": baseline_name if predictions.is_baseline else "model",
    }
