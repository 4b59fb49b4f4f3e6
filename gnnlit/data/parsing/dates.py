"""Parsing of dates in common formats into fractional years: noon on 2 July 1987 is 1987.5."""

import calendar
import math
import re
from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

MONTH_NAMES = (
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
)
MIN_TWO_DIGIT_YEAR = 1950  # a two-digit year lies in the 100 years that start here
OPTIONAL_WEEKDAY_PATTERN = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
COMPACT_DATE_PATTERN = re.compile(r"(\d{4})(\d\d)(\d\d)")

_TIME_PATTERN = (
    r"(?:(?:T|,? )(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?"
    r"(?: ?(?P<half>[AP])M)?)?"
    r" ?(?:Z|UTC|GMT|(?P<offset_sign>[+-])(?P<offset>\d\d(?::?\d\d)?))?"
)
_MONTH_PREFIXES = [name[:length] for name in MONTH_NAMES for length in range(3, len(name) + 1)]
_MONTH_NAME_PATTERN = rf"(?P<month_name>{'|'.join(_MONTH_PREFIXES)})\.?"
_DAY_PATTERN = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
# The groups `leading` and `middle` are the day and the month, in an order that is not yet known.
_DATE_PATTERNS = [
    re.compile(pattern + _TIME_PATTERN, re.IGNORECASE)
    for pattern in (
        r"(?P<year>[+-]?\d{4,12})-(?P<month>\d\d?)(?:-(?P<day>\d\d?))?",
        r"(?P<year>\d{4})(?P<separator>[/.])(?P<month>\d\d?)(?P=separator)(?P<day>\d\d?)",
        r"(?P<leading>\d\d?)(?P<separator>[/.-]) ?(?P<middle>\d\d?)(?P=separator)"
        r" ?(?P<year>\d{4}|\d\d)",
        r"(?P<month>\d\d?)/(?P<year>\d{4})",
        rf"{OPTIONAL_WEEKDAY_PATTERN}(?:{_DAY_PATTERN}[ -])?{_MONTH_NAME_PATTERN}"
        r",?[ -](?P<year>\d{4}|\d\d)",
        rf"{OPTIONAL_WEEKDAY_PATTERN}{_MONTH_NAME_PATTERN} {_DAY_PATTERN},? (?P<year>\d{{4}})",
    )
]
_YEAR_PATTERN = re.compile(r"[+-]?\d{1,4}")
_ISO_DATE_PATTERN = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}([ T][0-9]{2}:[0-9]{2}:[0-9]{2})?$"
# 1.2.10 is more often a version number, and "May 09" a day without a year.
_AMBIGUOUS_PATTERN = re.compile(r"(\d\.\d\d?|\d\d\.\d)\.\d\d|[a-z]+\.? \d\d", re.IGNORECASE)


def match_date(text: str) -> re.Match[str] | None:
    """Match the whole of `text` against each date format that has a month; return the first."""
    for pattern in _DATE_PATTERNS:
        if match := pattern.fullmatch(text):
            return match
    return None


def extract_date_fields(text: str) -> dict[str, str]:
    """Return the non-empty named groups of a date with a month, or {} if `text` is none."""
    match = match_date(text)
    return {name: value for name, value in match.groupdict().items() if value} if match else {}


def is_date(text: str) -> bool:
    """Return whether `text` is a date with a month, and unlikely to be anything else."""
    return bool(extract_date_fields(text)) and not _AMBIGUOUS_PATTERN.fullmatch(text)


def has_two_digit_year(text: str) -> bool:
    """Return whether `text` is a date whose year has two digits."""
    return len(extract_date_fields(text).get("year", "")) == 2


def is_year(text: str) -> bool:
    """Return whether `text` is an integer of at most four digits."""
    return bool(_YEAR_PATTERN.fullmatch(text))


def find_possible_orders(text: str) -> set[str]:
    """Return which of "dmy" and "mdy" fit a date such as 01/02/2024.

    The set is empty if the order is irrelevant or neither fits.
    """
    fields = extract_date_fields(text)
    if "leading" not in fields or int(fields["leading"]) == int(fields["middle"]):
        return set()
    if fields["separator"] == ".":  # no locale writes the month first with dots
        return {"dmy"}
    month_by_order = {"dmy": int(fields["middle"]), "mdy": int(fields["leading"])}
    return {order for order, month in month_by_order.items() if month <= 12}


def parse_date(text: str, order: str = "dmy") -> float:
    """Parse a date as a fractional year, in UTC and the proleptic Gregorian calendar, or NaN.

    `order` is "dmy" or "mdy", and applies to dates such as 01/02/2024.
    """
    if is_year(text):
        return float(text)
    compact_match = COMPACT_DATE_PATTERN.fullmatch(text)
    fields = extract_date_fields("-".join(compact_match.groups()) if compact_match else text)
    if not fields:
        return math.nan
    if "leading" in fields:
        day_group, month_group = ("leading", "middle") if order == "dmy" else ("middle", "leading")
        fields |= {"day": fields[day_group], "month": fields[month_group]}
    year = int(fields["year"])
    if len(fields["year"]) == 2:
        year = MIN_TWO_DIGIT_YEAR + (year - MIN_TWO_DIGIT_YEAR) % 100
    year_start = get_proxy_year_start(year)
    try:
        seconds = (_build_datetime(fields, year_start.year) - year_start).total_seconds()
    except ValueError:
        return math.nan
    seconds += float(fields.get("second", "0").replace(",", ".")) - _get_utc_offset_seconds(fields)
    return year + seconds / (86_400 * count_days_in_year(year))


def parse_iso_dates(texts: pa.Array) -> np.ndarray:
    """Parse strings such as "2024-01-31", with an optional time, as fractional years.

    This is the vectorised fast path. Any other string gives NaN.
    """
    iso_texts = pc.if_else(pc.match_substring_regex(texts, _ISO_DATE_PATTERN), texts, None)
    timestamps = pd.to_datetime(iso_texts.to_pandas(), format="ISO8601", errors="coerce")
    return to_fractional_years(timestamps.to_numpy())


def to_fractional_years(timestamps: np.ndarray) -> np.ndarray:
    """Convert a datetime64 array to float64 years, with the elapsed fraction of each year."""
    years = timestamps.astype("datetime64[Y]")
    year_starts = years.astype("datetime64[D]")
    year_ends = (years + np.timedelta64(1, "Y")).astype("datetime64[D]")
    return 1970 + years.astype(np.int64) + (timestamps - year_starts) / (year_ends - year_starts)


def get_proxy_year_start(year: int) -> datetime:
    """Return 1 January of a year as long as `year`. `datetime` supports only years 1 to 9999."""
    return datetime(2000 if calendar.isleap(year) else 2001, 1, 1)


def count_days_in_year(year: int) -> int:
    """Return 366 for a leap year of the proleptic Gregorian calendar, and otherwise 365."""
    return 366 if calendar.isleap(year) else 365


def _build_datetime(fields: dict[str, str], year: int) -> datetime:
    """Build a `datetime` in `year`, to the minute, from the matched groups of a date."""
    month, day, hour, minute = (
        int(fields.get(name, 0)) for name in ("month", "day", "hour", "minute")
    )
    if "month_name" in fields:
        abbreviations = [name[:3] for name in MONTH_NAMES]
        month = 1 + abbreviations.index(fields["month_name"][:3].lower())
    if "half" in fields:
        hour = hour % 12 + (12 if fields["half"].upper() == "P" else 0)
    # Wikidata writes an unknown month or day as 00.
    return datetime(year, month or 1, day or 1, hour, minute)


def _get_utc_offset_seconds(fields: dict[str, str]) -> int:
    """Return the signed UTC offset in the matched groups of a date, or 0 if it has none."""
    digits = fields.get("offset", "").replace(":", "").ljust(4, "0")
    seconds = 3600 * int(digits[:2]) + 60 * int(digits[2:])
    return -seconds if fields.get("offset_sign") == "-" else seconds
