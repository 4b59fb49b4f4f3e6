"""Parsing of RDF literals, such as "a"@en or "4"^^xsd:integer, and of their XSD datatypes."""

import math
import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnnlit.data.arrow_columns import get_codes, normalise_texts, to_numpy, trim_bytes
from gnnlit.data.parsing.numbers import parse_plain_numbers
from gnnlit.data.table import DATE, NUMBER, STRING, UNTYPED, TypedValues

RDF_LITERAL_PATTERN = r'^".*"(@[A-Za-z0-9-]+|\^\^\S+)$'

_XSD_SUFFIX_PATTERN = re.compile(r"\^\^<?(?:https?://www\.w3\.org/2001/XMLSchema#|xsd?:)(\w+)>?")
_NUMERIC_DATATYPE_PATTERN = re.compile(
    r"decimal|double|float|byte|short|int|long|unsigned\w+|\w*[iI]nteger"
)
_DATE_DATATYPES = ("date", "dateTime", "dateTimeStamp", "gYear", "gYearMonth")
_DURATION_DATATYPES = ("duration", "dayTimeDuration", "yearMonthDuration")
_ESCAPE_PATTERN = re.compile(r"\\(u[0-9A-Fa-f]{4}|U00[01][0-9A-Fa-f]{5}|.)")
_ENGLISH_TAG_PATTERN = re.compile("@en(-.*)?", re.IGNORECASE)
_DURATION_PATTERN = re.compile(  # such as P1Y2M or PT1M30S
    "(-?)P{}{}{}{}(?:T{}{}{})?".format(*(rf"(?:(\d+(?:\.\d+)?){unit})?" for unit in "YMWDHMS"))
)
# A year and a month have their mean Gregorian length.
_SECONDS_PER_DURATION_UNIT = (31_556_952, 2_629_746, 604_800, 86_400, 3_600, 60, 1)


class ParsedLiterals(NamedTuple):
    """For each cell, its lexical form, its declared type, and whether its tag is not English."""

    texts: pa.Array
    typed_values: TypedValues
    is_non_english: np.ndarray


def parse_rdf_literals(cells: pa.Array, typed_values: TypedValues) -> ParsedLiterals:
    """Split each RDF literal in `cells` into its lexical form and its datatype or language.

    Any other cell keeps its text and its entry in `typed_values`.
    """
    is_non_english = np.zeros(len(cells), dtype=bool)
    indices = np.flatnonzero(to_numpy(pc.starts_with(cells, '"')))
    segments = pc.split_pattern(cells.take(indices), '"', max_splits=1, reverse=True)
    quoted_texts = pc.list_element(segments, 0)  # with the opening quote
    suffixes = pc.list_element(segments, 1).dictionary_encode()
    is_valid_suffix = pc.match_substring_regex(
        pc.binary_join_element_wise('""', suffixes.dictionary, ""), RDF_LITERAL_PATTERN
    )
    has_two_quotes = to_numpy(pc.not_equal(quoted_texts, ""))
    is_literal = to_numpy(is_valid_suffix)[get_codes(suffixes)] & has_two_quotes
    if not is_literal.any():
        return ParsedLiterals(cells, typed_values, is_non_english)

    indices = indices[is_literal]
    suffixes = suffixes.filter(is_literal)
    texts = normalise_texts(_unescape_texts(trim_bytes(quoted_texts.filter(is_literal), 1, 0)))
    types = typed_values.types.copy()
    numbers = typed_values.numbers.copy()
    for code, suffix in enumerate(suffixes.dictionary.to_pylist()):
        has_suffix = get_codes(suffixes) == code
        if suffix.startswith("@") and not _ENGLISH_TAG_PATTERN.fullmatch(suffix):
            is_non_english[indices[has_suffix]] = True
        if datatype_match := _XSD_SUFFIX_PATTERN.fullmatch(suffix):
            lexical_forms = texts.filter(has_suffix)
            canonical_forms, declared = _apply_datatype(datatype_match[1], lexical_forms)
            types[indices[has_suffix]] = declared.types
            numbers[indices[has_suffix]] = declared.numbers
            if canonical_forms is not lexical_forms:
                texts = pc.replace_with_mask(texts, pa.array(has_suffix), canonical_forms)
    is_replaced = np.isin(np.arange(len(cells)), indices, kind="table")
    cells = pc.replace_with_mask(cells, pa.array(is_replaced), texts)
    return ParsedLiterals(cells, TypedValues(types, numbers), is_non_english)


def get_lexical_form(cell: str) -> str:
    """Return the unquoted text of an RDF literal, or `cell` itself if it is none."""
    return parse_rdf_literals(pa.array([cell]), TypedValues.from_type(UNTYPED, 1)).texts[0].as_py()


def _unescape_texts(texts: pa.Array) -> pa.Array:
    """Decode the N-Triples backslash escapes in each string."""
    has_escape = pc.match_substring(texts, "\\")
    replacements = [
        _ESCAPE_PATTERN.sub(_decode_escape, text) for text in texts.filter(has_escape).to_pylist()
    ]
    return pc.replace_with_mask(texts, has_escape, pa.array(replacements, pa.string()))


def _decode_escape(escape: re.Match[str]) -> str:
    """Decode one backslash escape. White space becomes a space, and a lone surrogate "?"."""
    code = escape[1]
    if len(code) > 1:
        return chr(int(code[1:], 16)).encode(errors="replace").decode()
    return " " if code in "tnrf" else code


def _apply_datatype(datatype: str, texts: pa.Array) -> tuple[pa.Array, TypedValues]:
    """Return the canonical forms and the typed values of literals of the XSD type `datatype`.

    A duration is a number of seconds. An invalid number or duration is left untyped.
    """
    if datatype in _DATE_DATATYPES:
        if datatype == "gYear":
            texts = pc.replace_substring_regex(texts, r"(Z|[+-]\d\d:\d\d)$", "")
        return texts, TypedValues.from_type(DATE, len(texts))
    if datatype in _DURATION_DATATYPES:
        numbers = np.array([_parse_duration(text) for text in texts.to_pylist()], float)
    elif _NUMERIC_DATATYPE_PATTERN.fullmatch(datatype):
        numbers = parse_plain_numbers(texts)
    else:
        if datatype == "boolean":
            for digit, word in (("1", "true"), ("0", "false")):
                texts = pc.if_else(pc.equal(texts, digit), word, texts)
        return texts, TypedValues.from_type(STRING, len(texts))
    return texts, TypedValues(np.where(np.isnan(numbers), UNTYPED, NUMBER), numbers)


def _parse_duration(text: str) -> float:
    """Parse an ISO 8601 duration, such as PT1M30S, as seconds. Return NaN if it is invalid."""
    match = _DURATION_PATTERN.fullmatch(text)
    if not match:
        return math.nan
    sign, *amounts = match.groups("0")
    seconds = sum(
        float(amount) * unit_seconds
        for amount, unit_seconds in zip(amounts, _SECONDS_PER_DURATION_UNIT, strict=True)
    )
    return -seconds if sign == "-" else seconds
