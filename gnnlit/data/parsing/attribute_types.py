"""Inference of an attribute's type, and parsing of its values, from the column as a whole."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnnlit.data.arrow_columns import get_distinct_values
from gnnlit.data.options import ReadContext, ReadOptions
from gnnlit.data.parsing import dates
from gnnlit.data.parsing.attribute_values import AttributeValues, ValuesByAttribute
from gnnlit.data.parsing.numbers import (
    find_possible_marks,
    find_required_marks,
    is_number,
    parse_number,
    parse_plain_numbers,
)
from gnnlit.data.source_tables import LiteralTable
from gnnlit.data.table import DATE, NUMBER, STRING, UNTYPED, Table
from gnnlit.errors import GnnlitError

_SAMPLE_SIZE = 2_000
_MAX_SORTED_ENTRY_COUNT = 100_000
_MAX_MEAN_CATEGORY_WORD_COUNT = 4
_SMALL_CATEGORY_SIZE = 20  # this many distinct values are a category even if none repeats


def infer_attribute_types(
    attributes: ValuesByAttribute, declared_types: Mapping[str, str]
) -> dict[str, str]:
    """Return the declared or else inferred type of each attribute with a non-missing value."""
    attribute_types = {}
    for attribute, chunks in attributes.items():
        is_text_file = any(chunk.source_table.is_text for chunk in chunks)
        declared_type = declared_types.get(attribute, "text" if is_text_file else None)
        if all(chunk.mask_missing(declared_type or "number").all() for chunk in chunks):
            continue
        attribute_types[attribute] = declared_type or infer_attribute_type(
            AttributeValues.concatenate(chunks)
        )
    return attribute_types


def infer_attribute_type(values: AttributeValues) -> str:
    """Infer "number", "date", "text" or "category" from a sample of the non-missing values.

    The attribute is numeric if at least half of its values are. Otherwise it is text if they are
    long or rarely repeat, and else a category.
    """
    values = values.drop_rows(values.mask_missing())
    codes = _sample_codes(values)
    texts = values.texts.take(codes).to_pylist()
    sample = list(zip(texts, values.typed_values.types[codes].tolist(), strict=True))
    type_by_value = {value: _classify_value(*value) for value in set(sample)}
    value_types = [type_by_value[value] for value in sample]

    if value_types.count(STRING) <= len(sample) / 2:
        # Bare years count as dates, but one stray date among measurements does not decide.
        date_count = value_types.count(DATE)
        year_count = sum(
            value_type == NUMBER and dates.is_year(text)
            for value_type, text in zip(value_types, texts, strict=True)
        )
        return "date" if date_count > 0 and date_count + year_count > len(sample) / 2 else "number"
    if np.mean([text.count(" ") + 1 for text in texts]) > _MAX_MEAN_CATEGORY_WORD_COUNT:
        return "text"
    max_category_size = max(_SMALL_CATEGORY_SIZE, len(values) / 2)
    return "text" if values.count_distinct_strings() > max_category_size else "category"


def parse_values(values: AttributeValues, attribute_type: str, context: ReadContext) -> np.ndarray:
    """Parse each row as a "number" or a "date": float64 [row_count], with NaN where invalid.

    A value that the source stores with a matching type is used exactly, without parsing.
    """
    types = values.typed_values.types
    is_exact = (types == DATE) | ((types == NUMBER) & (attribute_type == "number"))
    numbers = np.where(is_exact, values.typed_values.numbers, np.nan)[values.codes]
    needs_parsing = np.isnan(numbers)
    if needs_parsing.any():
        unparsed = values.drop_rows(~needs_parsing)
        parse_entries = _parse_date_entries if attribute_type == "date" else _parse_number_entries
        numbers[needs_parsing] = parse_entries(unparsed, context)[unparsed.codes]
    return numbers


def parse_number_column(rows: Table, attribute: str, context: ReadContext) -> np.ndarray:
    """Parse the last of the three columns of `rows` as float64, with NaN where invalid.

    `attribute` names the column in error messages.
    """
    values = AttributeValues.from_last_column(
        attribute, np.arange(len(rows)), rows, LiteralTable(rows)
    )
    return parse_values(values.drop_unused_entries(), "number", context)


def _sample_codes(values: AttributeValues) -> np.ndarray:
    """Return the dictionary codes of at most `_SAMPLE_SIZE` evenly spaced rows.

    The rows are sorted by text first, unless that is too slow, so that their order is irrelevant.
    """
    codes = values.codes
    if len(values) > _SAMPLE_SIZE and len(values.texts) <= _MAX_SORTED_ENTRY_COUNT:
        order = pc.sort_indices(values.texts).to_numpy()
        codes = np.repeat(order, np.bincount(values.codes, minlength=len(order))[order])
    return codes[:: len(values) // _SAMPLE_SIZE + 1]


def _classify_value(text: str, declared_type: int) -> int:
    """Classify one value as `NUMBER`, `DATE` or `STRING`, from its declared type and its text."""
    if declared_type == NUMBER or (declared_type == UNTYPED and is_number(text)):
        return NUMBER
    return DATE if declared_type == DATE or dates.is_date(text) else STRING


def _fill_unparsed(texts: pa.Array, numbers: np.ndarray, parse: Callable[[str], float]) -> None:
    """Replace each NaN in `numbers`, in place, by the slow scalar `parse` of its text."""
    is_unparsed = np.isnan(numbers)
    numbers[is_unparsed] = [parse(text) for text in texts.filter(is_unparsed).to_pylist()]


def _parse_number_entries(values: AttributeValues, context: ReadContext) -> np.ndarray:
    """Parse each dictionary entry as a number, with one decimal mark for all; NaN if invalid."""
    decimal_mark = _infer_decimal_mark(values, context.options)
    if decimal_mark == ".":
        numbers = parse_plain_numbers(values.texts)
    else:
        numbers = np.full(len(values.texts), np.nan)
    _fill_unparsed(values.texts, numbers, partial(parse_number, decimal_mark=decimal_mark))
    return numbers


def _infer_decimal_mark(values: AttributeValues, options: ReadOptions) -> str:
    """Return "." or ",": from `values`, or else `options.decimal`, or else the rest of the table.

    Raises:
        GnnlitError: None of these resolves a value such as 1,234.
    """
    has_punctuation = pc.match_substring_regex(values.texts, "[.,]")
    punctuated_texts = values.texts.filter(has_punctuation).to_pylist()
    marks = find_required_marks(punctuated_texts)
    if len(marks) == 1:
        return marks.pop()
    if options.decimal:
        return options.decimal
    ambiguous_texts = [text for text in punctuated_texts if find_possible_marks(text)]
    if not ambiguous_texts:
        return "."
    table = values.source_table.rows
    has_commas = any("," in text for text in ambiguous_texts)
    if not has_commas and table.separator in (None, ","):
        return "."

    if not marks:
        is_long_form = values.source_table.attribute_names is None
        value_columns = table.columns[2:] if is_long_form else table.columns[1:]
        marks = find_required_marks(
            text for column in value_columns for text in get_distinct_values(column).to_pylist()
        )
    if len(marks) == 1:
        return marks.pop()
    if not marks and not has_commas and table.separator != ";":
        return "."
    example = ambiguous_texts[0]
    raise GnnlitError(
        f"{_locate_text(values, example)}: cannot tell whether {example!r} and the other values "
        f"of {values.attribute!r} have a decimal point or a decimal comma. Write them all in one "
        "format, without thousands separators, or give --decimal . or --decimal ,"
    )


def _parse_date_entries(values: AttributeValues, context: ReadContext) -> np.ndarray:
    """Parse each dictionary entry as a fractional year; NaN if invalid.

    Two-digit years are valid only if at least half of the rows have one.
    """
    years = dates.parse_iso_dates(values.texts)
    is_non_iso = np.isnan(years)
    non_iso_texts = values.texts.filter(is_non_iso).to_pylist()
    has_two_digit_year = np.zeros(len(years), dtype=bool)
    has_two_digit_year[is_non_iso] = [dates.has_two_digit_year(text) for text in non_iso_texts]
    accepts_two_digit_years = has_two_digit_year[values.codes].mean() >= 0.5
    if accepts_two_digit_years:
        context.add_note(
            f"{values.source_table.rows.source}: took the two-digit years of {values.attribute!r} "
            f"to lie between {dates.MIN_TWO_DIGIT_YEAR} and {dates.MIN_TWO_DIGIT_YEAR + 99}."
        )
    elif has_two_digit_year.any():
        non_iso_texts = values.texts.filter(is_non_iso & ~has_two_digit_year).to_pylist()
    order = _infer_date_order(values, non_iso_texts, context.options)
    _fill_unparsed(values.texts, years, partial(dates.parse_date, order=order))
    return years if accepts_two_digit_years else np.where(has_two_digit_year, np.nan, years)


def _infer_date_order(values: AttributeValues, texts: list[str], options: ReadOptions) -> str:
    """Return "dmy" or "mdy": the only order that fits all `texts`, or else `options.date_order`.

    Raises:
        GnnlitError: Neither decides. The message locates an example in `values`.
    """
    orders_by_text = {
        text: orders for text in texts if (orders := dates.find_possible_orders(text))
    }
    if not orders_by_text:
        return "dmy"
    common_orders = set.intersection(*orders_by_text.values())
    if len(common_orders) == 1:
        return common_orders.pop()
    if options.date_order:
        return options.date_order
    example = next(iter(orders_by_text))
    raise GnnlitError(
        f"{_locate_text(values, example)}: cannot tell whether {example!r} and the other dates of "
        f"{values.attribute!r} have the day or the month first. Write them as 2024-01-31, or "
        "give --date-order dmy or --date-order mdy."
    )


def _locate_text(values: AttributeValues, text: str) -> str:
    """Return the file and line, for a message, of the first row whose value is `text`."""
    return values.format_location(pc.index(values.decode_texts(), text).as_py())
