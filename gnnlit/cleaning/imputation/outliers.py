"""Detection of stored values that are far from what the rest of the graph predicts."""

import numpy as np
import pandas as pd

from gnnlit.cleaning.imputation.categories import predict_categories
from gnnlit.cleaning.imputation.dataset import ImputationDataset
from gnnlit.cleaning.imputation.features import ImputationFeatures
from gnnlit.cleaning.imputation.numbers import predict_numbers
from gnnlit.utils.progress import track_progress

_NO_ENTITIES = np.empty(0, np.int64)


def find_outliers(features: ImputationFeatures, attributes: list[str]) -> pd.DataFrame:
    """List the stored values of `attributes` whose outlier score exceeds 1, the highest first.

    Returns:
        The columns entity, attribute, value, instead (the prediction), low, high, surprise (the
        outlier score) and swapped_with. Entities are IDs, dates are years and categories are codes.
    """
    tables = []
    for attribute in track_progress(attributes):
        if attribute in features.literals.categories:
            scored = _score_stored_categories(features, attribute)
        else:
            scored = _score_stored_numbers(features, attribute)
        tables.append(scored[scored["surprise"] > 1].assign(attribute=attribute))
    outliers = _mark_swapped_values(pd.concat(tables, ignore_index=True))
    return outliers.sort_values("surprise", ascending=False, kind="stable")


def _score_stored_numbers(features: ImputationFeatures, attribute: str) -> pd.DataFrame:
    """Score each stored value with and without its entity's other numbers, and keep the higher.

    Two wrong values can mask each other: if one city has its coordinates swapped, the model learns
    from it that a second city's swapped coordinates are consistent.
    """
    entities = features.find_observed_entities(attribute)
    has_other_numbers = np.isfinite(features.transformed_numbers[entities]).sum() > len(entities)
    tables = []
    for uses_other_numbers in (False, True) if has_other_numbers else (False,):
        dataset = ImputationDataset(features, attribute, entities, _NO_ENTITIES, uses_other_numbers)
        predictions = predict_numbers(dataset)
        columns = {
            "entity": entities,
            "value": features.literals.get_column(attribute)[entities],
            "instead": predictions.value,
            "low": predictions.low,
            "high": predictions.high,
            "surprise": predictions.outlier_scores,
        }
        tables.append(pd.DataFrame(columns))
    return pd.concat(tables).sort_values("surprise").drop_duplicates("entity", keep="last")


def _score_stored_categories(features: ImputationFeatures, attribute: str) -> pd.DataFrame:
    """Tabulate each stored category with its entity's predicted one and its outlier score."""
    entities = features.find_observed_entities(attribute)
    category = features.literals.categories[attribute]
    predictions = predict_categories(ImputationDataset(features, attribute, entities, _NO_ENTITIES))
    columns = {
        "entity": category.entities,
        "value": category.codes,
        "instead": predictions.codes[np.searchsorted(entities, category.entities)],
        "low": np.nan,
        "high": np.nan,
        "surprise": predictions.outlier_scores,
    }
    return pd.DataFrame(columns)


def _mark_swapped_values(outliers: pd.DataFrame) -> pd.DataFrame:
    """Find pairs of an entity's numeric outliers that would both be plausible if exchanged.

    Each gets the other's attribute in a new column swapped_with, and the product of their scores.
    """
    numeric_outliers = outliers.dropna(subset="low").reset_index(names="row")
    pairs = numeric_outliers.merge(numeric_outliers, on="entity", suffixes=("", "_other"))

    def is_corrected_by_swap(suffix: str, other_suffix: str) -> pd.Series:
        stored = pairs[f"value{suffix}"]
        swapped = pairs[f"value{other_suffix}"]
        predicted = pairs[f"instead{suffix}"]
        halves_error = (swapped - predicted).abs() < (stored - predicted).abs() / 2
        return halves_error & swapped.between(pairs[f"low{suffix}"], pairs[f"high{suffix}"])

    is_swap = is_corrected_by_swap("", "_other") & is_corrected_by_swap("_other", "")
    swaps = pairs[is_swap].sort_values("surprise_other").drop_duplicates("row", keep="last")
    swaps = swaps.set_index("row").reindex(outliers.index)
    return outliers.assign(
        surprise=outliers["surprise"] * swaps["surprise_other"].fillna(1),
        swapped_with=swaps["attribute_other"],
    )
