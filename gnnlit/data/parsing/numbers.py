"""Parsing of numbers in common formats: 1234.5, 1,234.5, 1.234,5, 1 234,5, 12 %, $5, (5)."""

import math
import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_PYTHON_FLOAT_PATTERN = re.compile(r"[+-]?(\d+(_\d+)*(\.\d*)?|\.\d+)([eE][+-]?\d+)?")
_ASCII_FLOAT_PATTERN = r"^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?$"
_NON_NUMERIC_CHARACTER_PATTERN = re.compile("[_a-df-zA-DF-Z]")
_ACCOUNTING_NEGATIVE_PATTERN = re.compile(r"^\((.+)\)$|^([^+-]+)-$")
_CURRENCY_PATTERN = re.compile(r" ?[$€£¥₹] ?")
_UNICODE_TO_ASCII = str.maketrans("−－＋．，％", "--+.,%")


def _compile_number_pattern(decimal_mark: str, group_separators: str) -> re.Pattern[str]:
    """Compile a regex for a number whose digits are ungrouped, in thousands, or in lakhs.

    Its groups are the sign, the integer digits, the fraction, the exponent and the percent sign.
    """
    separator = f"[{group_separators}]"
    integer = (
        rf"\d*|[1-9]\d{{0,2}}(?:{separator}\d{{3}})+|[1-9]\d?(?:{separator}\d\d)+{separator}\d{{3}}"
    )
    return re.compile(rf"([+-]?)({integer})(?:[{decimal_mark}](\d*))?([eE][+-]?\d+)?( ?%)?")


_PATTERN_BY_DECIMAL_MARK = {
    ".": _compile_number_pattern(".", ", '’"),
    ",": _compile_number_pattern(",", ". '’"),
}


def parse_number(text: str, decimal_mark: str = ".") -> float:
    """Parse `text` with the given decimal mark. Return NaN unless it is a finite number."""
    if decimal_mark == "." and _PYTHON_FLOAT_PATTERN.fullmatch(text):
        value = float(text)
    else:
        text = _CURRENCY_PATTERN.sub("", text.translate(_UNICODE_TO_ASCII).strip('"'))
        text = _ACCOUNTING_NEGATIVE_PATTERN.sub(r"-\1\2", text)
        match = _PATTERN_BY_DECIMAL_MARK[decimal_mark].fullmatch(text)
        if not match:
            return math.nan
        sign, integer, fraction, exponent, percent_sign = match.groups("")
        if not (integer or fraction):
            return math.nan
        digits = re.sub(r"\D", "", integer)
        value = float(f"{sign}{digits}.{fraction}{exponent}")
        if percent_sign:
            value /= 100
    return value if math.isfinite(value) else math.nan


def parse_plain_numbers(texts: pa.Array) -> np.ndarray:
    """Parse finite ASCII floats such as "-1.5e3" as float64, and any other string as NaN.

    This is the vectorised fast path of `parse_number`.
    """
    plain_texts = pc.if_else(pc.match_substring_regex(texts, _ASCII_FLOAT_PATTERN), texts, None)
    numbers = plain_texts.cast(pa.float64()).to_numpy(zero_copy_only=False)
    return np.where(np.isfinite(numbers), numbers, np.nan)


def find_possible_marks(text: str) -> str:
    """Return the decimal marks with which `text` is a valid number: "", ".", "," or ".,"."""
    return "".join(mark for mark in ".," if not math.isnan(parse_number(text, mark)))


def find_required_marks(texts: Iterable[str]) -> set[str]:
    """Return each decimal mark, "." or ",", that is the only valid one for some of `texts`."""
    marks: set[str] = set()
    for text in texts:
        if "." not in text and "," not in text:
            continue
        # A plain float can only require the point, and trying both marks is slow.
        if "." not in marks or not _PYTHON_FLOAT_PATTERN.fullmatch(text):
            marks.add(find_possible_marks(text))
    return marks & {".", ","}


def is_number(text: str) -> bool:
    """Return whether `text` is evidence of a numeric column, with either decimal mark.

    Underscores are valid in a numeric column, but by themselves suggest a code such as 2023_24.
    """
    if _NON_NUMERIC_CHARACTER_PATTERN.search(text):
        return False
    return bool(_PYTHON_FLOAT_PATTERN.fullmatch(text) or find_possible_marks(text))
