"""Inference of the format of an attribute's values, so that an imputed value can match it.

A format is a template for `str.format`, such as "{day:02}/{month:02}/{year:04}". Runs store these
templates, so the names of their fields are part of the run format.
"""

import math
import re
from collections import Counter
from datetime import timedelta

import numpy as np

from gnnlit.data.parsing import dates
from gnnlit.data.parsing.attribute_values import AttributeValues

ISO_DATE_FORMAT = "{year:04}-{month:02}-{day:02}"
PERCENTAGE_FORMAT = "{percent:.10g}%"
_SAMPLE_SIZE = 200
_SECONDS_PER_UNIT = {  # from finest to coarsest
    "second": 1,
    "minute": 60,
    "day": 86_400,
    "month": 2_629_746,
    "year": 31_556_952,
}


def infer_value_format(values: AttributeValues, numbers: np.ndarray, attribute_type: str) -> str:
    """Infer the format template of dates or percentages from a sample; "" for plain numbers.

    The first `len(values)` elements of `numbers` are the parsed values, with NaN where invalid.
    """
    rows = np.flatnonzero(np.isfinite(numbers[: len(values)]))
    rows = rows[:: len(rows) // _SAMPLE_SIZE + 1]
    texts = values.texts.take(values.codes[rows]).to_pylist()
    if attribute_type == "date" and texts:
        return _infer_date_format(texts, numbers[rows])
    percentage_count = sum(text.endswith("%") for text in texts)
    return PERCENTAGE_FORMAT if percentage_count > len(texts) / 2 else ""


def format_value(number: float, template: str) -> str:
    """Format a fraction as a percentage, or a fractional year as a date, according to `template`.

    A date is rounded to the finest unit in `template`.
    """
    if template == PERCENTAGE_FORMAT:
        return template.format(percent=100 * number)
    unit_seconds = next(
        seconds for unit, seconds in _SECONDS_PER_UNIT.items() if f"{{{unit}" in template
    )
    number += unit_seconds / 2 / _SECONDS_PER_UNIT["year"]
    year = math.floor(number)
    elapsed = timedelta(days=(number - year) * dates.count_days_in_year(year))
    timestamp = dates.get_proxy_year_start(year) + elapsed
    if year < 0:
        template = template.replace("{year:04}", "{year:05}")  # the sign counts towards the width
    return template.format(
        year=year,
        month=timestamp.month,
        month_name=dates.MONTH_NAMES[timestamp.month - 1].capitalize(),
        day=timestamp.day,
        hour=timestamp.hour,
        hour_of_12=(timestamp.hour - 1) % 12 + 1,
        half="A" if timestamp.hour < 12 else "P",
        minute=timestamp.minute,
        second=timestamp.second,
    )


def _infer_date_format(texts: list[str], years: np.ndarray) -> str:
    """Return the most frequent format template of `texts`, which were parsed as `years`."""
    day_first_years = [dates.parse_date(text, order="dmy") for text in texts]
    is_day_first = np.allclose(day_first_years, years, rtol=0, atol=1e-3)
    templates = [_build_date_template(text, is_day_first) for text in texts]
    layout_counts = Counter(template.replace(":02", "") for template in templates)
    [(layout, _)] = layout_counts.most_common(1)
    matching = [template for template in templates if template.replace(":02", "") == layout]
    # A value such as 25 is no evidence of zero padding, so one unpadded value decides a field.
    template = matching[0]
    for unpadded_field in re.findall(r"\{\w+\}", "".join(matching)):
        template = template.replace(unpadded_field.replace("}", ":02}"), unpadded_field)
    return template


def _build_date_template(text: str, is_day_first: bool) -> str:
    """Convert one date to a format template: "1/02/2024" gives "{day}/{month:02}/{year:04}"."""
    if dates.COMPACT_DATE_PATTERN.fullmatch(text):
        return ISO_DATE_FORMAT.replace("-", "")
    without_weekday = re.sub(f"^{dates.OPTIONAL_WEEKDAY_PATTERN}", "", text, flags=re.IGNORECASE)
    match = dates.match_date(without_weekday)
    if not match:
        return "{year}" if dates.is_year(text) else ISO_DATE_FORMAT
    if is_day_first:
        field_by_group = {"leading": "day", "middle": "month"}
    else:
        field_by_group = {"leading": "month", "middle": "day"}
    if match["half"]:
        field_by_group["hour"] = "hour_of_12"

    template = match.string
    groups = [group for group, value in match.groupdict().items() if value]
    for group in sorted(groups, key=match.start, reverse=True):
        replacement = _build_field_template(field_by_group.get(group, group), match[group])
        template = template[: match.start(group)] + replacement + template[match.end(group) :]
    return re.sub(r"(?<=\})(st|nd|rd|th)", "", template)


def _build_field_template(field_name: str, text: str) -> str:
    """Return the template fragment that reproduces the style of `text`, one field of a date."""
    match field_name:
        case "separator":
            return text
        case "offset_sign":  # times are stored in UTC, so every offset becomes +00:00
            return "+"
        case "offset":
            return re.sub(r"\d", "0", text)
        case "year":
            return "{year:04}"
        case "month_name":
            return "{month_name:.3}" if len(text) == 3 else "{month_name}"
        case _:
            return f"{{{field_name}:02}}" if len(text) > 1 else f"{{{field_name}}}"
