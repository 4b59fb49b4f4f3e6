"""Values with a declared type, and notations that are detected over a whole column."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gnnlit.data import load_graph, read_literals
from gnnlit.data.vectors import read_vectors
from gnnlit.errors import GnnlitError

NAN = np.nan


@pytest.fixture
def load_typed_column(load_people, tmp_path):
    """Load a column x for Ann and Bob, and assert that a data frame and Parquet agree on it."""

    def load_typed_column(cells, **options):
        frame = pd.DataFrame({"id": ["Ann", "Bob"], "x": cells})
        frame.to_parquet(tmp_path / "x.parquet")
        from_frame, from_parquet = (
            load_people(source, **options).literals for source in (frame, tmp_path / "x.parquet")
        )
        assert from_frame.kinds == from_parquet.kinds
        assert_array_equal(from_frame.numbers, from_parquet.numbers)
        return from_frame

    return load_typed_column


@pytest.mark.parametrize(
    ("cells", "attribute_type", "expected"),
    [
        ([1.125, 2.375], "number", [1.125, 2.375]),
        ([Decimal("1.125"), None], "number", [1.125, NAN]),
        ([np.inf, 3], "number", [NAN, 3]),
        (pd.to_timedelta([90, 1], "s"), "number", [90, 1]),
        ([datetime.date(2001, 1, 1), datetime.date(1, 1, 1)], "date", [2001, 1]),
        (pd.to_datetime(["1987-07-02T14:00+02:00", None]), "date", [1987.5, NAN]),
        ([[1.0, 2.0, 9.0], []], "number", [2, NAN]),
    ],
)
def test_typed_values_are_used_without_parsing(load_typed_column, cells, attribute_type, expected):
    literals = load_typed_column(cells, decimal=",")
    assert literals.kinds == {"x": attribute_type}
    assert_array_equal(literals.numbers[:2, 0], expected)


def test_lists_records_and_booleans_become_attributes(load_typed_column):
    tags = load_typed_column([["a", "b"], ["b"]]).categories["x"]
    assert (tags.values, tags.entities.tolist(), tags.codes.tolist()) == (
        ["a", "b"],
        [0, 0, 1],
        [0, 1, 1],
    )
    assert load_typed_column([{"size": 1.0, "at": {"floor": 2}}, None]).attributes == [
        "x.at.floor",
        "x.size",
    ]
    assert load_typed_column([True, False]).categories["x"].values == ["false", "true"]


def test_digit_strings_beside_typed_numbers_are_categories(load_people):
    frame = pd.DataFrame(
        {"id": ["Ann"], "zip": ["10115"], "grade": pd.Categorical([1]), "age": [3]}
    )
    assert load_people(frame).literals.kinds == {
        "age": "number",
        "grade": "category",
        "zip": "category",
    }
    assert set(load_people(frame.astype(str)).literals.kinds.values()) == {"number"}


def test_mixed_type_column_is_parsed(load_people):
    frame = pd.DataFrame({"id": ["Ann", "Bob", "Cy"], "x": [1.125, "2,5", 3]})
    assert load_people(frame).literals.numbers[:3, 0].tolist() == [1.125, 2.5, 3]


def test_float_ids_become_integers_and_list_tails_are_exploded(get_triples):
    frame = pd.DataFrame({"head": [12345678902.0, 2.0], "relation": "r", "tail": [["b", "c"], "d"]})
    expected = {("12345678902", "r", "b"), ("12345678902", "r", "c"), ("2", "r", "d")}
    assert get_triples(load_graph(frame, holdout=0)) == expected


def test_vectors_can_be_a_list_column(tmp_path):
    frame = pd.DataFrame({"id": ["b", "a"], "label": "x", "embedding": [[1, 2, 3], [4, 5, 6.5]]})
    frame.to_parquet(path := tmp_path / "v.parquet")
    assert read_vectors(path, ["a", "b"], "utf-8", []).tolist() == [[4, 5, 6.5], [1, 2, 3]]
    frame.assign(embedding=[[1], [1, 2]]).to_parquet(path)
    with pytest.raises(GnnlitError, match="row 2: the vector of 'a' has 2 numbers"):
        read_vectors(path, ["a", "b"], "utf-8", [])


@pytest.mark.parametrize(
    ("cells", "attribute_type", "expected"),
    [
        (["1950-##-##", "1987-03-##", "19##-##-##"], "date", [1950, 1987 + 59 / 365, NAN]),
        (["1950-??-??", "1987-03-XX"], "date", [1950, 1987 + 59 / 365]),
        (["^1950-01-01T00:00:00Z/9", "^1987-03-01/11"], "date", [1950, 1987 + 59 / 365]),
        (["50 kg", "51.5kg", "110 lb", "7 kg"], "number", [50, 51.5, NAN, 7]),
        (["1/13/24", "1/1/99"], "date", [2024 + 12 / 366, 1999]),
        (["01.01.24", "01.01.50"], "date", [2024, 1950]),
        (["2010-01-01", "2011-01-01", "May 09"], "date", [2010, 2011, NAN]),
    ],
)
def test_partial_dates_units_and_two_digit_years_are_parsed(
    load_attribute, cells, attribute_type, expected
):
    graph = load_attribute(*cells)
    assert graph.literals.kinds == {"x": attribute_type}
    assert_allclose(graph.literals.numbers[: len(cells), 0], expected, rtol=1e-14)


@pytest.mark.parametrize(
    "cell", ["@48.5/-2.25", "48.5, -2.25", "(48.5,-2.25)", "POINT(-2.25 48.5)"]
)
def test_point_becomes_two_numeric_attributes(load_people, cell):
    literals = load_people(f'id,at\nAnn,"{cell}"\n').literals
    assert (literals.attributes, literals.numbers[0].tolist()) == (["at.x", "at.y"], [-2.25, 48.5])


def test_python_lists_in_csv_become_categories(load_people):
    frame = pd.DataFrame({"id": ["Ann", "Bob", "Cy"], "likes": [["jazz", "r'n'b"], ["jazz"], []]})
    likes = load_people(frame.to_csv(index=False)).literals.categories["likes"]
    assert likes.values == ["jazz", "r'n'b"]
    assert sorted(zip(likes.entities, likes.codes, strict=True)) == [(0, 0), (0, 1), (1, 0)]


def test_periods_are_dates(load_people, tmp_path):
    frame = pd.DataFrame({"id": ["Ann"], "since": [pd.Period("2020-01")]})
    frame.to_parquet(path := tmp_path / "people.parquet")
    assert [load_people(source).literals.numbers[0, 0] for source in (frame, path)] == [2020, 2020]


def test_century_of_two_digit_years_is_noted(load_attribute):
    assert "between 1950 and 2049" in load_attribute("1/13/24").notes[0]


@pytest.mark.parametrize(
    "cells",
    [
        ["Marketing 2020", "Decorating 2020"],
        ["Junior 12", "Junior 14"],
        ["1.2.10", "2.1.14"],
        ["221B", "4K"],
        ["1 apple", "2 pears"],
        ["a|b", "c|d"],
    ],
)
def test_strings_resembling_notations_remain_categories(load_attribute, cells):
    assert load_attribute(*cells).literals.categories["x"].values == sorted(map(str.lower, cells))


def test_points_and_lists_are_expanded_for_unseen_entities(load_people, write_file):
    content = "id,place,genres\nAnn,Point(0.5 -40.25),jazz|folk\nBob,POINT (1 2),folk\n"
    literals = load_people(content).literals
    assert literals.kinds == {"genres": "category", "place.x": "number", "place.y": "number"}
    assert literals.numbers[:2].tolist() == [[0.5, -40.25], [1, 2]]
    assert literals.categories["genres"].values == ["folk", "jazz"]
    path = write_file("new.csv", "id,place,genres\nZed,Point(3 4),pop|folk\n")
    unseen = read_literals(path, None, literals.kinds).literals
    assert (unseen.numbers.tolist(), unseen.categories["genres"].values) == (
        [[3, 4]],
        ["folk", "pop"],
    )


def test_title_is_display_name_only_if_distinctive(load_people, write_file):
    jobs = load_people("id,title\nAnn,Clerk\nBob,Clerk\nCy,Cook\n")
    assert (jobs.names[0], jobs.literals.kinds) == ("Ann", {"title": "category"})
    books = load_people("id,title\nAnn,Tides\nBob,1984\n")
    assert books.names[:2] == books.literals.texts[:2] == ["Tides", "1984"]
    unseen = read_literals(
        write_file("new.csv", "id,title\nZed,Emma\n"), None, books.literals.kinds
    )
    assert unseen.names == unseen.literals.texts == ["Emma"]


def test_total_row_is_not_an_entity(load_people):
    assert load_people("id,x\nAnn,1\nZed,2\nTotal,3\n").entities[-2:] == ["Ed", "Zed"]


def test_long_cell_is_read_completely(load_people):
    assert load_people(f"id,x\nAnn,{'ab ' * 50_000}c\n").literals.texts[0] == "ab " * 50_000 + "c"


def test_kgtk_table_is_read_in_long_form(load_people):
    graph = load_people("id,node1,label,node2\ne1,Ann,age,20\ne2,Ann,height,1.5\n")
    assert (graph.literals.attributes, graph.literals.numbers[0].tolist()) == (
        ["age", "height"],
        [20, 1.5],
    )


def test_property_and_value_columns_can_be_attributes(load_people):
    wide = load_people("id,property,value,age\nAnn,house,250,31\nBob,flat,120,45\n")
    assert list(wide.literals.kinds) == ["age", "property", "value"]
    long = load_people("id,property,value,unit\nAnn,height,1.5,m\nBob,weight,60,kg\n")
    assert list(long.literals.kinds) == ["height", "weight"]


def test_entity_column_is_selected_among_integer_columns(write_file):
    ring = [(i, "r", i % 10 + 1) for i in range(1, 11)]

    def load_height_of_user_10(header, **options):
        path = write_file("h.csv", f"{header},height\n1,10,1.7\n2,9,1.8\n")
        graph = load_graph(ring, literals=path, holdout=0, **options)
        return graph.literals.numbers[1, graph.literals.attributes.index("height")]

    assert load_height_of_user_10("rank,user") == load_height_of_user_10("score,user_id") == 1.7
    with pytest.raises(GnnlitError, match=r"'score', 'user' names the entities.*--key"):
        load_height_of_user_10("score,user")
    assert (
        load_height_of_user_10("score,user", key="User")
        == load_height_of_user_10("score,user", key=2)
        == 1.7
    )


def test_float_entity_ids_match_integer_ids(write_file):
    graph = load_graph(
        [(1, "r", 2)], literals=write_file("x.csv", "id,x\n1.0,5\n2.0,6\n"), holdout=0
    )
    assert (graph.entities, graph.literals.numbers[:, 0].tolist()) == (["1", "2"], [5, 6])
