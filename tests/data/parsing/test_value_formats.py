"""Inference of the format in which an attribute's values are written."""

import pandas as pd
import pytest

from gnnlit.data import load_graph
from gnnlit.data.parsing.dates import parse_date
from gnnlit.data.parsing.value_formats import format_value


def load_literals(values):
    names = [f"e{i}" for i in range(len(values))]
    edges = pd.DataFrame({"head": names, "relation": "r", "tail": "hub"})
    table = pd.DataFrame({"entity": names, "attribute": "a", "value": values})
    return load_graph({"train": edges}, literals=table).literals


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["2020-01-31", "2021-12-25"], "1987-03-04"),
        (["31/01/2020", "25/12/2021"], "04/03/1987"),
        (["12/25/2021", "11/30/2019", "1/2/2020"], "3/4/1987"),
        (["31.01.2020", "25.12.2021"], "04.03.1987"),
        (["01-Jan-1995", "14-Feb-1997"], "04-Mar-1987"),
        (["Friday, January 3rd, 2020", "March 5, 2021"], "March 4, 1987"),
        (["2020-01", "2021-12"], "1987-03"),
        (["1990", "1991", "2020-01-31"], "1987"),
        (["2020-01-31T10:00:00+02:00", "2020-02-01T11:30:00-05:00"], "1987-03-04T09:05:00+00:00"),
        (["1/31/2020 3:15 PM", "2/1/2020 11:00 AM"], "3/4/1987 9:05 AM"),
    ],
)
def test_date_is_formatted_like_source_values(values, expected):
    assert (
        format_value(parse_date("1987-03-04 09:05"), load_literals(values).value_formats["a"])
        == expected
    )


@pytest.mark.parametrize("text", ["-0044-03-15", "0476-09-04", "2024-02-29", "1999-12-31"])
def test_date_round_trips_through_its_format(text):
    assert format_value(parse_date(text), load_literals([text]).value_formats["a"]) == text


def test_only_percentages_have_a_number_format():
    assert format_value(0.125, load_literals(["12%", "7 %"]).value_formats["a"]) == "12.5%"
    assert load_literals(["12", "7"]).value_formats == {}


def test_category_keeps_modal_spelling():
    category = load_literals(["NEW YORK", "New York", "New York", "Oslo"]).categories["a"]
    assert (category.values, category.display_values) == (
        ["new york", "oslo"],
        ["New York", "Oslo"],
    )
