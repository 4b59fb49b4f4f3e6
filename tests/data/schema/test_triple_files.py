"""Reading of triples from delimited text in many dialects."""

import os
import subprocess
import sys

import pytest

from gnnlit.data import load_graph, read_triples
from gnnlit.errors import GnnlitError

TRIPLES = {
    ("Vale, Ida", "lives in", "Port Elm"),
    ("Åsa", "lives in", "東村"),
    ("Åsa", "knows", "Bo"),
}
TSV = "Vale, Ida\tlives in\tPort Elm\nÅsa\tlives in\t東村\nÅsa\tknows\tBo\n"
CSV = '"Vale, Ida",lives in,Port Elm\nÅsa,lives in,東村\nÅsa,knows,Bo\n'
NUMBERED = "".join(f"{i}\t{line}\n" for i, line in enumerate(TSV.splitlines()))
REORDERED = "".join(f"{tail}\t1\t{head}\t{relation}\n" for head, relation, tail in sorted(TRIPLES))

VARIANTS = {
    "tabs": TSV,
    "commas": CSV,
    "semicolons": TSV.replace("\t", ";"),
    "bars": TSV.replace("\t", " | "),
    "Excel's separator line": "sep=;\n" + TSV.replace("\t", ";"),
    "all fields quoted": "".join('"' + '"\t"'.join(triple) + '"\n' for triple in sorted(TRIPLES)),
    "byte-order mark and CRLF": "\ufeff" + TSV.replace("\n", "\r\n"),
    "carriage returns": TSV.replace("\n", "\r"),
    "no last line end": TSV.rstrip(),
    "padded cells": TSV.replace("\t", " \t\xa0"),
    "trailing separators": CSV.replace("\n", ",\n"),
    "one trailing separator": TSV.replace("Bo\n", "Bo\t\n"),
    "empty rows": "\n" + CSV.replace("\n", "\n\n,,\n  \n"),
    "comments": "# people\n" + TSV + "# end\n",
    "header": "head\trelation\ttail\n" + TSV,
    "RDF header": "SUBJECT,Predicate,object\n" + CSV,
    "network header": "Source ID,Type,Target ID\n" + CSV,
    "custom header": "person,relation,thing\n" + CSV,
    "header twice": ("head,relation,tail\n" + CSV) * 2,
    "other order and columns": "target\tsource_type\tsource\ttype\n" + REORDERED,
    "title": "Who is where,,\nExported,2024\n\nhead,relation,tail\n" + CSV,
    "index": "\thead\trelation\ttail\n" + NUMBERED,
    "index and numbered columns": "\t0\t1\t2\n" + NUMBERED,
    "index and no header": NUMBERED,
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_dialect_gives_same_graph(write_file, get_triples, variant):
    assert get_triples(load_graph(write_file("g.txt", VARIANTS[variant]), holdout=0)) == TRIPLES


def test_gzip_file_is_decompressed(write_file, get_triples):
    assert get_triples(load_graph(write_file("g.csv.gz", CSV), holdout=0)) == TRIPLES


def test_spaces_separate_fields_if_nothing_else_does(write_file, get_triples):
    graph = load_graph(write_file("g.txt", "a r b\nb r c\n"), holdout=0)
    assert get_triples(graph) == {("a", "r", "b"), ("b", "r", "c")}


@pytest.mark.parametrize(
    ("rows", "entities"),
    [
        ("NA r null; nan r None", ["NA", "None", "nan", "null"]),
        ("007 r 7; 7 r 1e3", ["007", "1e3", "7"]),
        ('"a r b; c r d; e r f"', ['"a', "b", "c", "d", "e", 'f"']),
        ("Zo\u00eb r a; Zoe\u0308 r b", ["Zo\u00eb", "a", "b"]),
        ("s r t; t r u", ["s", "t", "u"]),
        ("a type target; b type c", ["a", "b", "c", "target"]),
        ("start type end; start type x; y type end", ["end", "start", "x", "y"]),
        ("#1 r a; a r b", ["#1", "a", "b"]),
    ],
)
def test_entity_names_are_read_verbatim(write_directory, rows, entities):
    graph = load_graph(write_directory(train=rows))
    assert graph.entities == entities
    assert len(graph.train) == len(rows.split("; "))


def test_no_relation_name_is_reserved(write_directory, get_triples):
    graph = load_graph(write_directory(train="sin has_inverse asin; sin r cos"))
    assert get_triples(graph) == {("sin", "has_inverse", "asin"), ("sin", "r", "cos")}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a\tr\tb\n\nc\tr\nd\tr\te\n", r"g.txt, line 3: the tail is missing.*found 2"),
        ("c\tr\na\tr\tb\nd\tr\te\n", "line 1: the tail is missing"),
        ("a,r,b\n,r,c\n", "line 2: the head is missing"),
        ('a,r,"b\nb"\nc,r,d\ne,r\n', "line 4: the tail is missing"),
        ("a,r,b\nVale, Ida,r,c\nd,r,e\n", "line 2: expected 3 fields and found 4"),
        ("a\tr\tb\t0.5\nc\tr\td\t0.9\n", "--columns"),
        ('a,r,b\nc,r,"d\ne,r,f\n', "line 2: a quote opens here"),
        ('a\tr\tb\nc\tr\t"d\ne"\nf\tr\tg\n', "line 3: a quoted field"),
        ("head,relation,tail\n", "has no triples"),
        (",,\n,,\n", "has no triples"),
        ("", "has no triples"),
    ],
)
def test_invalid_file_error_names_line_and_cause(write_file, content, message):
    with pytest.raises(GnnlitError, match=message):
        load_graph(write_file("g.txt", content), holdout=0)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
@pytest.mark.parametrize("leading_row_count", [0, 5000])
def test_non_utf8_encoding_must_be_specified(write_file, encoding, leading_row_count):
    path = write_file("g.tsv", ("a\tr\tb\n" * leading_row_count + "Åsa\tr\tb\n").encode(encoding))
    with pytest.raises(GnnlitError, match=r"not UTF-8.*--encoding"):
        load_graph(path, holdout=0)
    assert "Åsa" in load_graph(path, holdout=0, encoding=encoding).entities


@pytest.mark.parametrize(
    ("name", "message"),
    [("g.xls", "as CSV"), ("g.xlsx", "cannot be read"), ("g.parquet", "cannot be read")],
)
def test_unreadable_format_is_rejected(write_file, name, message):
    with pytest.raises(GnnlitError, match=message):
        load_graph(write_file(name, b"PK\3\4"))


def test_reading_is_independent_of_locale(write_file):
    code = (
        "import sys, gnnlit.data as d; print(ascii(d.load_graph(sys.argv[1], holdout=0).entities))"
    )
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [sys.executable, "-c", code, write_file("g.tsv", "Åsa\tr\t東村\n")]
    output = subprocess.check_output(command, env=os.environ | locale, text=True)
    assert output.strip() == ascii(["Åsa", "東村"])


def test_possible_header_and_near_duplicate_names_are_noted(write_file):
    path = write_file("g.csv", "who,does,whom\nAnn,knows,Bo\nann,knows,Bo\n")
    notes = "\n".join(load_graph(path, holdout=0).notes)
    assert "line 1: read as a triple" in notes
    assert "2 entities whose names differ only" in notes


def test_read_triples_keeps_order_duplicates_and_line_numbers(write_file):
    frame = read_triples(write_file("t.csv", "tail,head,relation\nb,z,r\n\nb,a ,r\nb,z,r\n"))
    assert frame.to_numpy().tolist() == [["z", "r", "b"], ["a", "r", "b"], ["z", "r", "b"]]
    assert frame.index.tolist() == [2, 4, 5]


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ("a,r,?\n?,r,b\na,,b\n", [["a", "r", ""], ["", "r", "b"], ["a", "", "b"]]),
        ("a\tr\n", [["a", "r", ""]]),
        ("\tr\tb\n\tr\tc\n", [["", "r", "b"], ["", "r", "c"]]),
        ("relation,tail\nr,b\n", [["", "r", "b"]]),
    ],
)
def test_queries_can_have_unspecified_slots(write_file, content, rows):
    assert read_triples(write_file("q.csv", content), queries=True).to_numpy().tolist() == rows


@pytest.mark.parametrize("read_source", [read_triples, load_graph])
@pytest.mark.parametrize("encoding", ["utf-9", "hex"])
def test_unknown_encoding_is_rejected(write_file, read_source, encoding):
    with pytest.raises(GnnlitError, match=f"Unknown encoding '{encoding}'"):
        read_source(write_file("g.tsv", TSV), encoding=encoding)
