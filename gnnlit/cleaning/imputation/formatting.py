"""Formatting of attribute values in the source data's spelling, precision and date format."""

import math

import numpy as np

from gnnlit.data.parsing.value_formats import ISO_DATE_FORMAT, PERCENTAGE_FORMAT, format_value
from gnnlit.features.literals import Literals

MAX_SIGNIFICANT_DIGITS = 7  # at the magnitude of the median


def format_values(
    literals: Literals, attribute: str, values: np.ndarray, is_stored: bool
) -> np.ndarray:
    """Convert internal values of `attribute` (numbers or category codes) to their display form.

    Args:
        literals: The observed values, which supply the format and the precision.
        attribute: The attribute's name.
        values: The values to convert.
        is_stored: Whether they come from the data. Predictions are rounded to the data's precision.

    Returns:
        An object array: strings for categories, dates and percentages, and otherwise numbers.
    """
    if attribute in literals.categories:
        return np.array(literals.categories[attribute].display_values, object)[values.astype(int)]
    default_format = ISO_DATE_FORMAT if literals.kinds[attribute] == "date" else ""
    value_format = literals.value_formats.get(attribute, default_format)
    if not is_stored and value_format in ("", PERCENTAGE_FORMAT):
        values = values.round(_infer_decimal_count(literals.get_column(attribute)))
    if value_format:
        return np.array([format_value(value, value_format) for value in values.tolist()], object)
    return np.array([_to_int_if_exact(value) for value in values.tolist()], object)


def _to_int_if_exact(number: float) -> int | float:
    """Convert `number` to int if it is an integer that a float64 represents exactly."""
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


def _infer_decimal_count(values: np.ndarray) -> int:
    """Return the fewest decimals that represent over 95% of the finite, non-zero `values`."""
    magnitudes = np.abs(values[np.isfinite(values) & (values != 0)])
    if not len(magnitudes):
        return 0
    median_exponent = math.floor(math.log10(np.median(magnitudes)))
    max_decimal_count = max(0, MAX_SIGNIFICANT_DIGITS - 1 - median_exponent)
    for decimal_count in range(max_decimal_count):
        is_exact = np.isclose(magnitudes.round(decimal_count), magnitudes, rtol=1e-12, atol=0)
        if is_exact.mean() > 0.95:
            return decimal_count
    return max_decimal_count
