"""Notations that are detected over a whole attribute: points, units, lists and numeric codes."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnnlit.data.arrow_columns import get_codes, normalise_texts, to_numpy
from gnnlit.data.options import ReadContext
from gnnlit.data.parsing.attribute_types import infer_attribute_type
from gnnlit.data.parsing.attribute_values import AttributeValues, ValuesByAttribute
from gnnlit.data.table import STRING, UNTYPED, TypedValues

_POINT_PATTERNS = (
    r"(?i)^(?:<[^>]*> ?)?point ?\( ?(?P<x>[-+.\de]+) +(?P<y>[-+.\de]+) ?\)$",  # WKT
    r"^@(?P<y>[-+.\d]+)/(?P<x>[-+.\d]+)$",  # KGTK
    r"^\(?(?P<y>-?\d\d?\.\d+), ?(?P<x>-?\d{1,3}\.\d+)\)?$",  # latitude, longitude
)
_WILDCARD_PATTERN = r"(?:##|\?\?|XX|xx|uu)"
# A date with only a year, or a year and a month, as in YAGO's 1987-##-##.
_PARTIAL_DATE_PATTERN = rf"^(-?\d{{4}})-(?:(\d\d)|{_WILDCARD_PATTERN})-{_WILDCARD_PATTERN}$"
_KGTK_DATE_PATTERN = r"^\^(-?\d{4}-[\d:TZ+-]+)(?:/\d+)?$"
_PYTHON_LIST_PATTERN = r"""^\[(['"].*['"])?\]$"""  # how pandas writes a list of strings to CSV
_PYTHON_LIST_SEPARATOR_PATTERN = r"""['"], ?['"]"""
# A unit with no space before it must be a common one, or 221B and 4K would be measurements.
_COMMON_UNIT_PATTERN = (
    "[kmcµ]?[gm]|lbs?|oz|ft|in|mi|m?[lL]|m?s|min|h|[kKMGT]B|[kMG]?(?:Hz|W)|°[CF]?|px"
)
_MEASUREMENT_PATTERN = (
    r"^(?P<number>[-+−]?\d(?:[\d.,]*\d)?)"
    rf"(?P<unit> [\pL°µ][\pL°/²³23]{{0,11}}\.?|{_COMMON_UNIT_PATTERN})$"
)
_ZERO_PADDED_CODE_PATTERN = r"^0\d{4,}$"  # such as a postal code
_NON_NUMERIC_CHARACTER_PATTERN = r"[^-+.,\deE]"
_LIST_SEPARATORS = "|;"
_PROBE_ENTRY_COUNT = 50  # a notation is searched for only if one of the first entries has it


def expand_notations(
    attributes: ValuesByAttribute, declared_types: Mapping[str, str], context: ReadContext
) -> dict[str, list[AttributeValues]]:
    """Rewrite points, measurements, lists and partial dates as plain values.

    A point becomes the two attributes NAME.x and NAME.y. An attribute in `declared_types` is
    tested only for the notations that suit its type.
    """
    expanded: dict[str, list[AttributeValues]] = {}
    for attribute, chunks in attributes.items():
        for chunk in chunks:
            for values in _expand_notation(chunk, declared_types.get(attribute), context):
                expanded.setdefault(values.attribute, []).append(values)
    return expanded


def _expand_notation(
    values: AttributeValues, declared_type: str | None, context: ReadContext
) -> list[AttributeValues]:
    """Rewrite `values` by the first notation that they use and that suits `declared_type`.

    The result has two attributes for a point, and otherwise one.
    """
    if declared_type is None:
        for pattern in _POINT_PATTERNS:
            if _is_majority_match(values, pattern):
                return [_extract_coordinate(values, pattern, axis) for axis in "xy"]

    may_be_date = declared_type in (None, "date")
    if may_be_date and _is_majority_match(values, _KGTK_DATE_PATTERN):
        texts = pc.replace_substring_regex(values.texts, _KGTK_DATE_PATTERN, r"\1")
        return [replace(values, texts=texts)]

    may_be_string = declared_type in (None, "category", "text")
    if may_be_string and _is_majority_match(values, _PYTHON_LIST_PATTERN):
        texts = pc.replace_substring_regex(values.texts, r"""^\[['"]?|['"]?\]$""", "")
        return [_split_list_items(replace(values, texts=texts), _PYTHON_LIST_SEPARATOR_PATTERN)]

    if may_be_date and pc.match_substring_regex(values.texts, _PARTIAL_DATE_PATTERN).true_count:
        texts = pc.replace_substring_regex(values.texts, _PARTIAL_DATE_PATTERN, r"\1-\2-00")
        return [replace(values, texts=pc.replace_substring(texts, "--00", "-00-00"))]

    # The measurement pattern takes milliseconds to compile, so plain numbers skip it.
    if (
        declared_type in (None, "number")
        and _has_early_match(values, _NON_NUMERIC_CHARACTER_PATTERN)
        and _is_majority_match(values, _MEASUREMENT_PATTERN)
    ):
        return [_strip_majority_unit(values, context)]

    if declared_type is None and _has_zero_padded_codes(values):
        return [replace(values, typed_values=TypedValues.from_type(STRING, len(values.texts)))]

    if declared_type in (None, "category"):
        for separator in _LIST_SEPARATORS:
            if _has_delimited_lists(values, separator, is_category=declared_type == "category"):
                context.add_note(
                    f"{values.source_table.rows.source}: read {values.attribute!r} as lists, with "
                    f"{separator!r} between the items."
                )
                return [_split_list_items(values, f"[{separator}]")]
    return [values]


def _has_early_match(values: AttributeValues, pattern: str) -> bool:
    """Return whether any of the first `_PROBE_ENTRY_COUNT` dictionary entries matches `pattern`."""
    return pc.match_substring_regex(values.texts[:_PROBE_ENTRY_COUNT], pattern).true_count > 0


def _is_majority_match(values: AttributeValues, pattern: str) -> bool:
    """Return whether over half of the non-missing values match the regex `pattern`."""
    if not _has_early_match(values, pattern):
        return False
    is_match = to_numpy(pc.match_substring_regex(values.texts, pattern))[values.codes]
    return is_match.sum() > (~values.mask_missing()).sum() / 2


def _extract_coordinate(values: AttributeValues, point_pattern: str, axis: str) -> AttributeValues:
    """Return the regex group `axis` of each point, as the attribute "NAME.x" or "NAME.y"."""
    coordinates = pc.struct_field(pc.extract_regex(values.texts, point_pattern), axis)
    return _overwrite_texts(replace(values, attribute=f"{values.attribute}.{axis}"), coordinates)


def _strip_majority_unit(values: AttributeValues, context: ReadContext) -> AttributeValues:
    """Remove the unit that over half of the values have, if any: "5 kg" becomes "5".

    Values in another unit are unchanged, and later fail to parse as numbers.
    """
    measurements = pc.extract_regex(values.texts, _MEASUREMENT_PATTERN)
    units = pc.utf8_trim(pc.struct_field(measurements, "unit"), " .")
    unit_counts = units.take(values.codes).drop_null().value_counts().to_pylist()
    count, unit = max((entry["counts"], entry["values"]) for entry in unit_counts)
    if count <= (~values.mask_missing()).sum() / 2 or infer_attribute_type(values) == "date":
        return values
    context.add_note(
        f"{values.source_table.rows.source}: read {values.attribute!r} as numbers of {unit!r}."
    )
    numbers = pc.if_else(pc.equal(units, unit), pc.struct_field(measurements, "number"), None)
    return _overwrite_texts(values, numbers)


def _overwrite_texts(values: AttributeValues, texts: pa.Array) -> AttributeValues:
    """Replace each dictionary entry for which `texts` is not null, and mark it as untyped."""
    types = np.where(to_numpy(texts.is_valid()), UNTYPED, values.typed_values.types)
    return replace(
        values,
        texts=pc.coalesce(texts, values.texts),
        typed_values=values.typed_values._replace(types=types),
    )


def _has_zero_padded_codes(values: AttributeValues) -> bool:
    """Return whether untyped `values` include a code such as 01234, and so are not quantities.

    Delimited text in long form is exempt: the benchmarks store their numeric literals that way.
    """
    if values.source_table.attribute_names is None and values.source_table.rows.separator:
        return False
    padded_texts = values.texts.filter(pc.starts_with(values.texts, "0"))
    has_code = pc.match_substring_regex(padded_texts, _ZERO_PADDED_CODE_PATTERN).true_count > 0
    return has_code and bool((values.typed_values.types == UNTYPED).all())


def _has_delimited_lists(values: AttributeValues, separator: str, is_category: bool) -> bool:
    """Return whether the values are lists of categories with `separator` between the items.

    For a declared category, one separator suffices. Otherwise a tenth of the values must have
    one, and the items must repeat.
    """
    if not np.isnan(values.typed_values.numbers).all():
        return False
    has_separator = to_numpy(pc.match_substring(values.texts, separator))[values.codes]
    if is_category:
        return bool(has_separator.any())
    if has_separator.sum() < max(len(values) / 10, 1):
        return False
    items = _split_list_items(values, f"[{separator}]")
    return items.count_distinct_strings() < len(items) and infer_attribute_type(items) == "category"


def _split_list_items(values: AttributeValues, separator_pattern: str) -> AttributeValues:
    """Split each value at the regex `separator_pattern`, into one string-typed row per item."""
    lists = pc.split_pattern_regex(values.decode_texts(), separator_pattern)
    items = normalise_texts(lists.flatten()).dictionary_encode()
    entry_count = len(items.dictionary)
    return replace(
        values.take_rows(pc.list_parent_indices(lists).to_numpy()),
        codes=get_codes(items),
        texts=items.dictionary,
        typed_values=TypedValues.from_type(STRING, entry_count),
        is_non_english=np.zeros(entry_count, dtype=bool),
    )
