"""Parsing of single numbers and dates."""

import math
from datetime import datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gnnlit.data.parsing.dates import parse_date
from gnnlit.data.parsing.numbers import parse_number


@pytest.mark.parametrize(
    ("text", "decimal_mark", "value"),
    [
        ("1,234.5", ".", 1234.5),
        ("1.234,5", ",", 1234.5),
        ("1 234,5", ",", 1234.5),
        ("1'234.5", ".", 1234.5),
        ("12,34,567", ".", 1234567),
        ("1_000", ".", 1000),
        ("1,5E-3", ",", 0.0015),
        ("12.5 %", ".", 0.125),
        ("-$5", ".", -5),
        ("5,50 €", ",", 5.5),
        ("(5)", ".", -5),
        ("5-", ".", -5),
        ("−5", ".", -5),
        ("۲۰۱۰", ".", 2010),
    ],
)
def test_parse_number_accepts_common_formats(text, decimal_mark, value):
    assert parse_number(text, decimal_mark) == value


@pytest.mark.parametrize(
    "text", ["", ".", "-", "%", "1,23", "0,123", "1.2.3", "5 kg", "1e999", "3-4"]
)
def test_parse_number_returns_nan_for_invalid_text(text):
    assert math.isnan(parse_number(text))


@settings(derandomize=True)
@given(st.floats(allow_nan=False, allow_infinity=False))
def test_parse_number_round_trips_floats(value):
    assert parse_number(repr(value)) == parse_number(repr(value).replace(".", ","), ",") == value


@pytest.mark.parametrize(
    "text",
    [
        "1987-07-02T12:00:00Z",
        "1987-07-02 12:00:00.000000",
        "1987-07-02T06:30-05:30",
        "1987/7/2 12:00",
        "02.07.1987 12:00",
        "2 July 1987, 12:00",
        "02-Jul-1987 12:00",
        "Thursday, July 2nd, 1987 12:00 PM",
    ],
)
def test_parse_date_accepts_common_formats(text):
    assert parse_date(text) == 1987.5


def test_unknown_month_or_day_defaults_to_first():
    assert parse_date("-0044-00-00T00:00:00Z") == -44
    assert parse_date("Mar 1987") == parse_date("1987-03-00") == 1987 + 59 / 365


@pytest.mark.parametrize(
    "text", ["1900-02-29", "2020-13", "2020-01-01 25:00", "Marble 1987", "9" * 400 + "-01"]
)
def test_parse_date_returns_nan_for_invalid_text(text):
    assert math.isnan(parse_date(text))


@settings(derandomize=True)
@given(st.datetimes(max_value=datetime(9000, 1, 1)), st.integers(1, 10**9))
def test_parse_date_is_monotonic(timestamp, seconds):
    later = timestamp + timedelta(seconds=seconds)
    assert parse_date(timestamp.isoformat()) < parse_date(later.isoformat())
