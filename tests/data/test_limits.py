"""Limits on the decompressed size and the nesting depth of input files."""

import gzip
import json
import re

import pandas as pd
import pytest

from gnnlit.data import load_graph
from gnnlit.errors import GnnlitError
from gnnlit.utils import limits

DEPTH = 10_000
RDF_XML_TEMPLATE = (
    '<r:RDF xmlns:r="http://www.w3.org/1999/02/22-rdf-syntax-ns#" xmlns:a="a:">{}</r:RDF>'
)


@pytest.mark.parametrize("name", ["g.nt.gz", "g.csv.bz2", "g.ttl.xz", "g.rdf.gz", "g.parquet.gz"])
def test_size_limit_applies_after_decompression(write_file, monkeypatch, name):
    monkeypatch.setitem(limits.LIMITS, "bytes in one file", 5_000)
    with pytest.raises(GnnlitError, match="decompresses to at least 9,000 bytes in one file"):
        load_graph(write_file(name, " " * 9_000))


def test_oversized_file_is_rejected_by_extrapolation(tmp_path):
    member = gzip.compress((b" " * 999 + b"\n") * 10_000)
    (tmp_path / "g.nt.gz").write_bytes(member * 1_200)
    with pytest.raises(GnnlitError, match="decompresses to about") as error:
        load_graph(tmp_path / "g.nt.gz")
    # Each Python's gzip reads ahead by a different amount, which the estimate counts as consumed.
    estimate = re.search(r"about ([\d,]+) bytes", str(error.value))[1]
    assert int(estimate.replace(",", "")) == pytest.approx(12e9, rel=0.25)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("g.jsonld", '{"a:p": ' * DEPTH + "1" + "}" * DEPTH),
        ("g.json", "[" * DEPTH + "]" * DEPTH),
        (
            "g.rdf",
            RDF_XML_TEMPLATE.format(
                "<r:Description><a:p>" * DEPTH + "</a:p></r:Description>" * DEPTH
            ),
        ),
        ("g.graphml", "<graph><node>" * DEPTH + "</node></graph>" * DEPTH),
        ("g.nt", "<a> <p> " + "<<( <a> <p> " * DEPTH + "<b>" + " )>>" * DEPTH + " ."),
    ],
    ids=lambda value: value[:9],
)
def test_deep_nesting_is_rejected(write_file, name, content):
    with pytest.raises(GnnlitError, match="levels of nesting, and the limit is 200"):
        load_graph(write_file(name, content))


def test_brackets_in_strings_and_comments_do_not_count_as_nesting(read_text_graph):
    name = '\\"' + "[{" * 300
    assert read_text_graph(json.dumps([["\\", "r", name]]), "g.json")[0] == {("\\", "r", name)}
    statements = '<r:Description r:about="a:a"><a:p r:resource="a:b"/></r:Description>' * 300
    assert (
        len(
            read_text_graph(
                RDF_XML_TEMPLATE.format(f"<!-- {'<br>' * 300} -->{statements}"), "g.rdf"
            )[0]
        )
        == 1
    )


def test_xml_entity_expansion_is_rejected(write_file):
    entities = '<!DOCTYPE r [<!ENTITY a "x"><!ENTITY b "&a;&a;">]>'
    with pytest.raises(GnnlitError, match="XML entity that exceeds the limit"):
        load_graph(write_file("g.rdf", entities + RDF_XML_TEMPLATE.format("")))


@pytest.mark.parametrize(
    ("suffix", "limit_name"),
    [
        ("parquet", "rows in one table"),
        ("xlsx", "cells in one sheet"),
        ("xlsx", "bytes in a file that is read whole"),
        ("json", "bytes in a file that is read whole"),
    ],
)
def test_table_exceeding_limit_is_rejected(tmp_path, monkeypatch, suffix, limit_name):
    frame = pd.DataFrame({"head": ["a"] * 1_000, "tail": "b"})
    path = tmp_path / f"g.{suffix}"
    {"parquet": frame.to_parquet, "xlsx": frame.to_excel, "json": frame.to_json}[suffix](path)
    # A workbook is within this limit on disk, and exceeds it only after decompression.
    limit = path.stat().st_size if suffix == "xlsx" and "bytes" in limit_name else 999
    monkeypatch.setitem(limits.LIMITS, limit_name, limit)
    with pytest.raises(GnnlitError, match=f"{limit_name}, and the limit is"):
        load_graph(path)


@pytest.mark.parametrize("name", ["g.csv.gz", "g.nt.gz"])
def test_overlong_line_is_rejected(write_file, name):
    with pytest.raises(GnnlitError, match="at least 16,777,216 bytes in one line"):
        load_graph(write_file(name, b"a" * 17_000_000))
