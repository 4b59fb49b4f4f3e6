"""The fast path for canonical N-Triples, which bypasses the parser."""

import pytest
from pyoxigraph import RdfFormat, parse, serialize

from gnnlit.data import load_graph
from gnnlit.data.readers.n_triples import is_canonical
from gnnlit.errors import GnnlitError

XSD = "http://www.w3.org/2001/XMLSchema#"
CANONICAL_TERMS = [
    "<http://x/é>",
    "<b>",
    "_:b1",
    r'"a > \"b\" \\ <c\n"',
    '"Å"@sv-fi',
    f'"7"^^<{XSD}int>',
]
NON_CANONICAL_TERMS = [
    r"<\u00e9>",
    r'"\u00e9"',
    '"a\tb"',
    f'"7"^^<{XSD}string>',
    " <b>",
    "<b> . # <c>",
]


@pytest.mark.parametrize("term", CANONICAL_TERMS + NON_CANONICAL_TERMS)
def test_is_canonical_agrees_with_pyoxigraph_round_trip(term):
    line = f"_:a <http://x/r> {term} .\n".encode()
    quads = parse(line, RdfFormat.N_TRIPLES, lenient=True)
    is_unchanged = serialize(quads, format=RdfFormat.N_TRIPLES) == line
    assert is_canonical(line) == is_unchanged == (term in CANONICAL_TERMS)


@pytest.mark.parametrize("block_size", [7, 40, 1000])
@pytest.mark.parametrize("line_ending", ["\n", "\r\n", "\r"])
def test_block_size_does_not_change_graph(
    write_file, get_triples, monkeypatch, block_size, line_ending
):
    monkeypatch.setattr("gnnlit.data.readers.n_triples._BLOCK_SIZE", block_size)
    lines = ["# a dump", "<a> <r> _:b .", r"_:b  <r> <\u00e9>.", "<é> <r> <a> .", "<a> <r> <c> ."]
    actual = get_triples(load_graph(write_file("g.nt", line_ending.join(lines)), holdout=0))
    assert actual == {("a", "r", "_:b"), ("_:b", "r", "é"), ("é", "r", "a"), ("a", "r", "c")}


@pytest.mark.parametrize("invalid_line", [b"<a> <r> .\n", b'<a> <r> "\xe9" .\n'])
def test_syntax_error_in_later_block_reports_its_line(write_file, monkeypatch, invalid_line):
    monkeypatch.setattr("gnnlit.data.readers.n_triples._BLOCK_SIZE", 30)
    with pytest.raises(GnnlitError, match=r"not valid N-Triples.*line 10\b"):
        load_graph(write_file("g.nt", b"<a> <r> <b> .\n" * 9 + invalid_line))
