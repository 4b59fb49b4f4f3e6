"""No table or row is dropped without an error or a note."""

import pytest

from gnnlit.data import load_graph
from gnnlit.data.readers import read_table
from gnnlit.data.schema.layout import find_header_row
from gnnlit.errors import GnnlitError

TOWNS = "town_id,area\nT0,5\nT1,7\n"


def build_shop_lines(stray_rows=()):
    rows = [
        f"S{row},{'Nuts, Bolts' if row in stray_rows else f'Shop {row}'},T{row % 2}"
        for row in range(30)
    ]
    return ["shop_id,name,town_id", *rows]


def load_with_towns(write_file, name, lines):
    write_file("data/towns.csv", TOWNS)
    return load_graph(write_file(f"data/{name}", "\n".join(lines)).parent, holdout=0)


@pytest.mark.parametrize(
    "name", ["citations.csv", "citation.csv", "License.tsv", "licenses-2020.csv"]
)
def test_table_named_like_documentation_is_read(write_file, name):
    graph = load_with_towns(write_file, name, build_shop_lines())
    assert (graph.relations, len(graph.train)) == ([f"{name[:-4]}.town_id"], 30)


def test_skipped_files_are_noted_if_they_could_be_data(write_file):
    for name in ("README.md", "LICENSE", "LICENSE-2.0", "CITATION.cff", "_SUCCESS", ".hidden.csv"):
        write_file(f"data/{name}", "Some text, with a comma")
    for name in ("LICENSE.txt", "_old.csv"):
        write_file(f"data/{name}", TOWNS)
    graph = load_with_towns(write_file, "shops.csv", build_shop_lines())
    assert len(graph.entities) == 32
    assert "did not read 2 files ('LICENSE.txt', '_old.csv')" in graph.notes[0]


@pytest.mark.parametrize("stray_rows", [(0,), (1,), (7,), (18,), (25,), (2, 3, 4, 9)])
@pytest.mark.parametrize("title", [[], ["Shops", "As of,2024", ""]])
def test_stray_separator_in_related_table_is_rejected_with_its_line(write_file, stray_rows, title):
    line = len(title) + stray_rows[0] + 2
    with pytest.raises(GnnlitError, match=f"shops.csv, line {line}: expected 3 fields and found 4"):
        load_with_towns(write_file, "shops.csv", title + build_shop_lines(stray_rows))


@pytest.mark.parametrize("key", [(), "shop_id"])
def test_stray_separator_in_literal_table_is_rejected_with_its_line(write_file, key):
    path = write_file("shops.csv", "\n".join(build_shop_lines([3])))
    with pytest.raises(GnnlitError, match="line 5: expected 3 fields and found 4"):
        load_graph([("S8", "near", "S9")], literals=path, key=key, holdout=0)


@pytest.mark.parametrize("gap", [[], [""]])
def test_title_above_sparse_table_is_skipped_with_note(write_file, gap):
    rows = [f"S{row},T{row % 2},{'' if row % 5 else row}" for row in range(30)]
    graph = load_with_towns(
        write_file, "shops.csv", ["As of,2024", *gap, "shop_id,town_id,staff", *rows]
    )
    assert len(graph.train) == 30
    assert f"line {len(gap) + 2}: read as the header; skipped 1 row above it" in graph.notes[0]


@pytest.mark.parametrize(
    "name",
    ["LICENSE_MIT.txt", "LICENSES.txt", "License Agreement.txt", "license.json", "citation.json"],
)
def test_documentation_without_tabular_suffix_is_skipped_with_note(write_file, name):
    write_file(f"data/{name}", '{"name": "MIT", "url": "u"}')
    graph = load_with_towns(write_file, "shops.csv", build_shop_lines())
    assert (graph.relations, len(graph.entities)) == (["shops.town_id"], 32)
    assert f"did not read 1 file ({name!r})" in graph.notes[0]


@pytest.mark.parametrize("row_count", [1, 30])
@pytest.mark.parametrize(
    "preamble",
    [
        ["Exported,2024-03-01", "Author,Ann", ""],
        ["Exported,2024-03-01", "Author,Ann", "Rows,12"],
        ["Shop list, March 2024"],
        [",Location,"],
    ],
)
def test_preamble_above_table_with_empty_column_is_skipped(write_file, preamble, row_count):
    rows = [f"S{row},T{row % 2}," for row in range(row_count)]
    graph = load_with_towns(write_file, "shops.csv", [*preamble, "shop_id,town_id,notes", *rows])
    assert (graph.relations, len(graph.train)) == (["shops.town_id"], row_count)


@pytest.mark.parametrize(
    "text",
    [
        "name,age\nAnn,20\nBob,31\nCy,22,oops\nDi,40",
        "name,job,town\nAnn,cook,Oslo\nBob,vet,Rome\nCy,cook, head,Rome\nDi,vet,Rome",
        "id,job\np1,cook\np2,vet, head\np3,a, b, c\np4,vet\np5,vet",
        "id,job\np1,cook\np2,vet\np3,vet, head",
    ],
)
def test_data_row_with_stray_separator_is_not_header(write_file, text):
    assert find_header_row(read_table(write_file("people.csv", text), "utf-8")) == 0


def test_single_literal_below_two_titles_is_read(write_file):
    path = write_file("ages.csv", "Staff list\nMarch 2024\np1,age,3\n")
    graph = load_graph([("p1", "knows", "p2")], literals=path, holdout=0)
    assert dict(graph.literals.kinds) == {"age": "number"}
    assert "line 1: skipped as a title" in graph.notes[0]
