"""Reading of literal tables, and inference of attribute types."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gnnlit.data import load_graph, read_literals
from gnnlit.errors import GnnlitError

NAN = np.nan
WIDE_CSV = "who,name,weight,born,hair\nAnn,Ann Lee,61.5,2001-01-01,red\nBob,Bo,1080.25,,Red\n"
LONG_CSV = (
    "Ann,name,Ann Lee\nAnn,weight,61.5\nAnn,born,2001-01-01\nAnn,hair,red\n"
    "Bob,name,Bo\nBob,weight,1080.25\nBob,hair,Red\n"
)
VARIANTS = {
    "wide": WIDE_CSV,
    "wide with tabs": WIDE_CSV.replace(",", "\t"),
    "wide with decimal commas": WIDE_CSV.replace(",", ";").replace(".", ","),
    "wide with a title": "Staff\nAs of,2024\n\n" + WIDE_CSV,
    "wide with an index": ",{}\n0,{}\n1,{}\n".format(*WIDE_CSV.splitlines()),
    "wide, entity last": "\n".join(",".join(row.split(",")[::-1]) for row in WIDE_CSV.splitlines()),
    "wide with short rows": WIDE_CSV + "Cy\nDi,\n",
    "long": LONG_CSV,
    "long with a header": "Entity,Attribute,Value\n" + LONG_CSV,
    "long, unknown entity first": "Zed,eyes,blue\nZed,weight,3\n" + LONG_CSV,
    "long in RDF syntax": LONG_CSV.replace(",", "\t")
    .replace("61.5", '"+61.5"^^<http://www.w3.org/2001/XMLSchema#decimal>')
    .replace("Ann Lee", r'"Ann\u0020Lee"@en'),
    "data frame": pd.DataFrame(
        {
            "name": ["Ann Lee", "Bo"],
            "weight": [61.5, 1080.25],
            "born": pd.to_datetime(["2001-01-01", None]),
            "hair": pd.Categorical(["red", "Red"]),
        },
        index=["Ann", "Bob"],
    ),
}


def get_first_attribute(graph):
    return graph.literals.numbers[:, 0]


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_table_layout_gives_same_literals(load_people, variant):
    graph = load_people(VARIANTS[variant])
    assert graph.names == ["Ann Lee", "Bo", "Cy", "Di", "Ed"]
    assert graph.literals.kinds == {
        "born": "date",
        "hair": "category",
        "name": "text",
        "weight": "number",
    }
    assert graph.literals.texts[:3] == ["Ann Lee", "Bo", ""]
    assert_array_equal(graph.literals.numbers, [[2001, 61.5], [NAN, 1080.25]] + [[NAN, NAN]] * 3)
    hair = graph.literals.categories["hair"]
    assert (hair.values, hair.entities.tolist(), hair.codes.tolist()) == (["red"], [0, 1], [0, 0])


def test_three_column_table_can_be_wide(load_people):
    graph = load_people("who,2019,2020\nAnn,1,2\n")
    assert graph.literals.attributes == ["2019", "2020"]
    assert graph.literals.numbers[0].tolist() == [1, 2]


def test_dates_of_mixed_precision_are_parsed(load_attribute):
    graph = load_attribute("-0350", "1492", "1987-03", "1987-03-14", "2020-01-01T00:00:00+02:00")
    assert graph.literals.kinds == {"x": "date"}
    expected = [-350, 1492, 1987 + 59 / 365, 1987 + 72 / 365, 2020 - 2 / 24 / 366]
    assert_allclose(get_first_attribute(graph), expected, rtol=1e-14)


def test_invalid_date_is_noted_with_its_line(load_attribute):
    graph = load_attribute("2021-01-01", "2021-02-30")
    assert_array_equal(get_first_attribute(graph)[:2], [2021, NAN])
    assert "line 2: not a valid date; left out 1 value of 'x' ('2021-02-30')" in graph.notes[0]


def test_missing_values_are_counted(load_attribute):
    graph = load_attribute("NaN", "inf", "", "n/a", "3")
    assert_array_equal(get_first_attribute(graph), [NAN, NAN, NAN, NAN, 3])
    assert "4 values as missing" in graph.notes[0]


@pytest.mark.parametrize("rows", ["Ann,x,1\nAnn,x,9\nAnn,x,1\n", "Ann,x,9\nAnn,x,1\n"])
def test_conflicting_values_give_median_of_distinct_values(load_people, rows):
    graph = load_people(rows)
    assert get_first_attribute(graph)[0] == 5
    assert "median for 1 entity-attribute pair " in graph.notes[-1]


def test_literals_of_unknown_entities_are_noted_or_rejected(load_people):
    assert "1 value of 1 entity in no triple ('Zed')" in load_people("Ann,x,1\nZed,x,2\n").notes[0]
    with pytest.raises(GnnlitError, match=r"none of its entities \('Zed'\).*'Ann'"):
        load_people("Zed,x,2\n")


def test_entity_names_in_literals_are_normalised(write_directory):
    graph = load_graph(
        write_directory(train="Zo\u00eb r Elm", numerical_literals="Zoe\u0308 x 1; Elm\xa0 x 2")
    )
    assert get_first_attribute(graph).tolist() == [2, 1]


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["1.234", "5"], {}, [1.234, 5]),
        (["1,234", "5,5"], {}, [1.234, 5.5]),
        (["1,234", "5.5"], {}, [1234, 5.5]),
        (["1.234", "1.234.567"], {}, [1234, 1234567]),
        (["1,234", "5"], {"decimal": "."}, [1234, 5]),
        (["1,234", "5"], {"decimal": ","}, [1.234, 5]),
        (["20240101", "20240100", "1e39"], {}, [20240101, 20240100, 1e39]),
        (["01/02/2021", "13/01/2021"], {}, [2021 + 31 / 365, 2021 + 12 / 365]),
        (["01/02/2021", "01/13/2021"], {}, [2021 + 1 / 365, 2021 + 12 / 365]),
        (["01/02/2021"], {"date_order": "mdy"}, [2021 + 1 / 365]),
        (["20210102"], {"kinds": {"X": "date"}}, [2021 + 1 / 365]),
    ],
)
def test_decimal_mark_and_date_order_are_inferred_per_column(
    load_attribute, cells, options, expected
):
    assert_allclose(
        get_first_attribute(load_attribute(*cells, **options))[: len(cells)], expected, rtol=1e-14
    )


def test_decimal_mark_is_inferred_from_other_columns(load_people):
    assert load_people("id;a;b\nAnn;1.200;0,5\n").literals.numbers[0].tolist() == [1200, 0.5]


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        (["5", "1,234"], {}, "line 2.*'1,234'.*--decimal"),
        (["1.234"], {"separator": ";"}, "line 1.*--decimal"),
        (["1.5", "2,5"], {}, "--decimal"),
        (["01/02/2024"], {}, "line 1.*'01/02/2024'.*--date-order"),
        (["1"], {"kinds": {"y": "text"}}, "'y', which is not an attribute.*'x'"),
        (["1"], {"kinds": {"x": "float"}}, "Unknown kind 'float'"),
        (["1"], {"encoding": "utf-9"}, "Unknown encoding"),
    ],
)
def test_ambiguous_values_and_invalid_options_are_rejected(load_attribute, cells, options, message):
    with pytest.raises(GnnlitError, match=message):
        load_attribute(*cells, **options)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Ann,1,2,3\nBob,4,5,6\n", "line 1.*needs a header"),
        ("id,x,x\nAnn,1,2\n", "distinct name"),
        ("id,x,y\nAnn,1,2\n,3,4\n", "line 3: the entity is missing"),
        ("who,what,much\nAnn,age,1\nAnn,size,2\n", "entity, attribute and value"),
        ("entity,attribute,value\n", "no rows"),
        ("", "is empty"),
    ],
)
def test_invalid_literal_table_is_rejected(load_people, content, message):
    with pytest.raises(GnnlitError, match=message):
        load_people(content)


def test_categories_ignore_case_and_allow_several_values(load_people, load_attribute):
    tags = load_people("Ann,tag,b\nAnn,tag,NA\nBob,tag,b\nAnn,tag,B\n").literals.categories["tag"]
    assert tags.values == ["b", "na"]
    assert (tags.entities.tolist(), tags.codes.tolist()) == ([0, 0, 1], [0, 1, 0])
    assert load_attribute("TRUE", "true", "False").literals.categories["x"].codes.tolist() == [
        1,
        1,
        0,
    ]
    codes = load_attribute("007", "7", kinds={"x": "category"}).literals
    assert (codes.categories["x"].values, codes.numbers.shape) == (["007", "7"], (5, 0))


def test_rarely_repeated_strings_are_text():
    frame = pd.DataFrame(
        {"id": range(30), "code": [f"c{i}" for i in range(30)], "side": ["l", "r"] * 15}
    )
    graph = load_graph(pd.DataFrame([(i, "r", 0) for i in range(30)]), literals=frame, holdout=0)
    assert graph.literals.kinds == {"code": "text", "side": "category"}


def test_directory_supplies_texts_and_display_names(write_directory):
    files = {"names": "a Ada", "descriptions": "a poet", "text_literals": "a bio 1815; b bio x"}
    graph = load_graph(write_directory(train="a r b; b r c", **files))
    assert graph.names == ["Ada", "b", "c"]
    assert graph.literals.texts == ["poet\n1815", "x", ""]
    assert graph.literals.count_coverage() == {"bio": 2, "description": 1}


def test_title_beside_name_remains_an_attribute(load_people):
    graph = load_people("id,Name,Title\nAnn,Ann Lee,Dr\n")
    assert (graph.names[0], graph.literals.kinds) == (
        "Ann Lee",
        {"Name": "text", "Title": "category"},
    )


ATTRIBUTE_TYPES = {
    "age": "number",
    "hair": "category",
    "http://x.example/zip": "category",
    "size": "number",
}


@pytest.mark.parametrize(
    "content",
    ["who,Size,zip,eyes\nZed,50,007,blue\nYan,,,\n", "Zed,zip,007\nZed,size,50\nYan,eyes,blue\n"],
)
def test_read_literals_uses_training_attributes(write_file, content):
    entities, _, literals, notes = read_literals(
        write_file("new.csv", content), None, ATTRIBUTE_TYPES
    )
    assert entities == ["Zed", "Yan"]
    assert (literals.attributes, literals.kinds) == (["age", "size"], ATTRIBUTE_TYPES)
    assert_array_equal(literals.numbers, [[NAN, 50], [NAN, NAN]])
    assert literals.categories["http://x.example/zip"].values == ["007"]
    assert literals.categories["hair"].values == []
    assert "1 unknown attribute ('eyes')" in notes[0]


def test_read_literals_aligns_rows_with_requested_entities():
    frame = pd.DataFrame({"age": [1.5, 2.5], "who": ["b", "a"]})
    original = frame.copy()
    assert_array_equal(
        read_literals(frame, ["a", "c", "b"], ATTRIBUTE_TYPES).literals.numbers[:, 0],
        [2.5, NAN, 1.5],
    )
    pd.testing.assert_frame_equal(frame, original)
    assert np.isnan(read_literals([], ["a"], ATTRIBUTE_TYPES).literals.numbers).all()
    with pytest.raises(GnnlitError, match=r"None of the attributes given \('age'\)"):
        read_literals(frame, ["a"], {"size": "number"})
