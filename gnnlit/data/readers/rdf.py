"""The reader of RDF files in all common syntaxes."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice
from operator import attrgetter
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyoxigraph import RdfFormat, parse, serialize

from gnnlit.data import file_limits, files
from gnnlit.data.arrow_columns import (
    build_column,
    get_codes,
    normalise_texts,
    to_numpy,
    trim_bytes,
)
from gnnlit.data.options import ReadContext
from gnnlit.data.readers.format import Format, is_file_with_suffix
from gnnlit.data.readers.n_triples import is_canonical, iter_line_aligned_blocks, split_terms
from gnnlit.data.readers.rdf_schema import drop_metadata_statements
from gnnlit.data.source_tables import EdgeTable, LiteralTable, SourceTables
from gnnlit.data.table import Table
from gnnlit.errors import GnnlitError
from gnnlit.utils.limits import LIMITS, check_limit

_SYNTAX_BY_SUFFIX = {
    ".nt": RdfFormat.N_TRIPLES,
    ".nq": RdfFormat.N_QUADS,
    ".ttl": RdfFormat.TURTLE,
    ".trig": RdfFormat.TRIG,
    ".n3": RdfFormat.N3,
    ".rdf": RdfFormat.RDF_XML,
    ".owl": RdfFormat.RDF_XML,
    ".xml": RdfFormat.RDF_XML,
    ".jsonld": RdfFormat.JSON_LD,
}
_LINE_BASED_SYNTAXES = (RdfFormat.N_TRIPLES, RdfFormat.N_QUADS)
_STATEMENTS_PER_BATCH = 1 << 14
_BATCHES_PER_MERGE = 512

_NODE_PATTERN = rb"(?:<[^>\n]*>|_:\S+)"
_STATEMENT_LINE_PATTERN = re.compile(
    rb'%s[ \t]+<[^>\n]*>[ \t]+(?:%s|".*"\S*)(?P<graph> +<\S*>)?\s*\.'
    % (_NODE_PATTERN, _NODE_PATTERN)
)
_TURTLE_DIRECTIVE_PATTERN = re.compile(rb"(@prefix|PREFIX) +\S*: *<|(@base|BASE) +<")
_JSON_LD_KEYWORD_PATTERN = re.compile(rb'"@(context|graph|id)"\s*:')
_XSD_STRING_PATTERN = re.compile(rb"(XMLSchema#|xsd?:|&xsd;)string\b")
_TRIPLE_TERM_BRACKET_PATTERN = re.compile(rb"<<\(|\)>>")
# The parser gives an unlabelled blank node a random label.
_RANDOM_BLANK_NODE_PATTERN = "^_:[0-9a-f]{24,32}$"
# Relative IRIs are resolved against this base, which is removed again afterwards.
_PLACEHOLDER_ROOT_IRI = "relative://root"
_PLACEHOLDER_BASE_IRI = f"{_PLACEHOLDER_ROOT_IRI}/base/"


class Statements(NamedTuple):
    """RDF statements whose object is a node, and those whose object is a literal in RDF syntax."""

    edges: Table
    literals: Table


class Rdf(Format, name="rdf"):
    """An RDF file. Its syntax is given by its suffix, or detected from its first lines."""

    suffixes = tuple(_SYNTAX_BY_SUFFIX)
    holds_tables = False
    base_iri = _PLACEHOLDER_BASE_IRI

    @classmethod
    def can_read(cls, source: Any) -> bool:
        if super().can_read(source):
            return True
        has_generic_suffix = is_file_with_suffix(source, "", ".txt", ".tsv", ".json")
        return has_generic_suffix and _detect_syntax(source) is not None

    @cached_property
    def syntax(self) -> RdfFormat:
        """The RDF syntax of the file."""
        suffix_syntax = _SYNTAX_BY_SUFFIX.get(files.get_format_suffix(self.source))
        if suffix_syntax in (None, RdfFormat.RDF_XML):  # many .owl files are Turtle
            return _detect_syntax(self.source) or suffix_syntax or RdfFormat.JSON_LD
        return suffix_syntax

    def check_limits(self) -> None:
        """Check the size and the nesting depth of the file, in the way that its syntax requires."""
        if self.syntax == RdfFormat.JSON_LD:
            file_limits.check_size(self.source, file_limits.IN_MEMORY_SIZE_LIMIT)
            file_limits.check_json_nesting(self.label, files.read_bytes(self.source))
        elif self.syntax == RdfFormat.RDF_XML:
            file_limits.check_xml_limits(self.source, self.encoding)
        else:
            if self.syntax in _LINE_BASED_SYNTAXES:
                blocks = file_limits.iter_line_blocks(self.source)
            else:
                blocks = file_limits.iter_blocks(self.source)
            for block in blocks:
                self._check_triple_term_depth(block.content)

    def read_graph(self, context: ReadContext) -> SourceTables:
        edges, literals = drop_metadata_statements(*self.read_statements(), context)
        return SourceTables([EdgeTable(edges)], [LiteralTable(literals, is_optional=True)])

    def read_queries(self) -> Table:
        return self.read_statements().edges

    def read_literal_tables(
        self, entities: pa.Array, attributes: Collection[str], context: ReadContext
    ) -> list[LiteralTable]:
        return [LiteralTable(self.read_statements().literals)]

    def read_text_table(self, attribute: str, context: ReadContext) -> LiteralTable:
        return LiteralTable(self.read_statements().literals)

    def read_statements(self) -> Statements:
        """Read all statements as subject, predicate and object columns that share a dictionary."""
        with self.explained():
            terms = _concatenate_batches(map(split_terms, filter(None, self._iter_n_triples())))
        entries = trim_bytes(terms.dictionary, 0, 1)  # each term has a trailing space
        is_literal = pc.starts_with(entries, '"')
        entity_names = self._format_entity_names(pc.if_else(is_literal, "", entries))
        literals = self.annotate_literals(entries.filter(is_literal))
        dictionary = pc.replace_with_mask(entity_names, is_literal, literals)

        subjects, predicates, objects = get_codes(terms).reshape(-1, 3).T
        columns = [
            build_column(np.ascontiguousarray(codes), dictionary)
            for codes in (subjects, predicates, objects)
        ]
        rows = Table(self.label, columns, np.arange(1, len(objects) + 1), line_unit="statement")
        has_literal = to_numpy(is_literal)[objects]
        return Statements(rows.drop_rows(has_literal), rows.take_rows(has_literal))

    def annotate_literals(self, literals: pa.Array) -> pa.Array:
        """Give each plain literal a datatype: xsd:string, or "-" to have its type inferred.

        The parser does not distinguish "7" from "7"^^xsd:string, so plain literals are strings if
        the start of the file mentions xsd:string. CRLF becomes LF unless there is a language tag.
        """
        declares_strings = _XSD_STRING_PATTERN.search(files.read_prefix(self.source)) is not None
        is_plain = pc.ends_with(literals, '"')
        suffixes = pc.if_else(is_plain, "^^xsd:string" if declares_strings else "^^-", "")
        is_untagged = pc.or_(is_plain, pc.ends_with(literals, ">"))
        literals = pc.if_else(is_untagged, pc.replace_substring(literals, r"\r\n", r"\n"), literals)
        return pc.binary_join_element_wise(literals, suffixes, "")

    def _iter_n_triples(self) -> Iterator[bytes]:
        """Yield the file's statements in batches of canonical N-Triples.

        pyoxigraph serialises statements much faster than Python can access their terms.
        """
        syntax = self.syntax
        if syntax == RdfFormat.N_TRIPLES and b"<<" in files.read_prefix(self.source):
            syntax = RdfFormat.TURTLE  # only Turtle still accepts RDF-star's original notation
        if syntax == RdfFormat.N_TRIPLES:
            # After a syntax error, the whole file is parsed below, to report the right line.
            with suppress(SyntaxError), files.open_bytes_after_bom(self.source) as file:
                for lines in iter_line_aligned_blocks(file):
                    if is_canonical(lines):
                        yield lines
                    else:
                        yield _serialise_triples(self._parse_triples(lines, syntax))
                return
        with files.open_bytes_after_bom(self.source) as file:
            try:
                triples = self._parse_triples(file, syntax)
                statement_count = 0
                while lines := _serialise_triples(islice(triples, _STATEMENTS_PER_BATCH)):
                    check_limit(self.label, "rows in one table", statement_count, "has at least")
                    statement_count += _STATEMENTS_PER_BATCH
                    yield lines
            except SyntaxError as error:
                raise GnnlitError(
                    f"{self.label} is not valid {self.syntax.name}: {error}. Correct the file, or "
                    "give it the suffix of its actual format. RDF is UTF-8, regardless of "
                    "--encoding."
                ) from None

    def _parse_triples(self, content: bytes | BinaryIO, syntax: RdfFormat) -> Iterator[Any]:
        """Parse `content` lazily and leniently with pyoxigraph, and discard any graph names."""
        quads = parse(content, syntax, base_iri=self.base_iri, lenient=True)
        has_named_graphs = syntax.supports_datasets or syntax == RdfFormat.N3
        return map(attrgetter("triple"), quads) if has_named_graphs else quads

    def _format_entity_names(self, terms: pa.Array) -> pa.Array:
        """Convert distinct N-Triples `terms` to Unicode-normalised entity names.

        Strip the angle brackets of an IRI, keep a relative IRI relative, and replace the parser's
        random blank node labels with deterministic ones. A quoted triple, which starts with "<<(",
        is left as it is. The empty relative IRI keeps its brackets, as a name cannot be empty.
        """
        is_iri = pc.and_not(pc.starts_with(terms, "<"), pc.starts_with(terms, "<<("))
        names = pc.if_else(is_iri, trim_bytes(terms, 1, 1), terms)
        if pc.starts_with(names, _PLACEHOLDER_ROOT_IRI).true_count:
            base_pattern = f"^({_PLACEHOLDER_BASE_IRI}|{_PLACEHOLDER_ROOT_IRI})"
            names = pc.replace_substring_regex(names, base_pattern, "")
        if pc.starts_with(names, ".").true_count:  # resolve dot segments, as the parser would
            names = pc.replace_substring_regex(names, r"^\./|^(?:\.\./)*\.\.(/)", r"\1")
        names = pc.if_else(pc.and_(is_iri, pc.equal(names, "")), "<>", names)
        if self.syntax not in _LINE_BASED_SYNTAXES and pc.starts_with(names, "_:").true_count:
            is_random = pc.match_substring_regex(names, _RANDOM_BLANK_NODE_PATTERN)
            stem = self.source.name.split(".")[0]
            labels = [f"_:{stem}.{index}" for index in range(is_random.true_count)]
            names = pc.replace_with_mask(names, is_random, pa.array(labels, pa.string()))
        return normalise_texts(names)

    def _check_triple_term_depth(self, content: bytes) -> None:
        """Raise `GnnlitError` if RDF triple terms are nested deeply enough to crash the parser."""
        if b"(" in content and content.count(b"<<(") > LIMITS["levels of nesting"]:
            opening_runs = b"".join(_TRIPLE_TERM_BRACKET_PATTERN.findall(content)).split(b")>>")
            check_limit(self.label, "levels of nesting", max(map(len, opening_runs)) // len(b"<<("))


def _serialise_triples(triples: Iterator[Any]) -> bytes:
    """Serialise pyoxigraph triples as canonical N-Triples."""
    return serialize(triples, format=RdfFormat.N_TRIPLES) or b""


def _detect_syntax(path: Path) -> RdfFormat | None:
    """Detect JSON-LD, N-Triples, N-Quads or Turtle from the start of a file, or return None."""
    prefix = files.read_prefix(path)
    if files.get_format_suffix(path) == ".json":
        return RdfFormat.JSON_LD if _JSON_LD_KEYWORD_PATTERN.search(prefix) else None
    lines = (line.strip() for line in prefix.splitlines())
    first_line = next((line for line in lines if line and not line.startswith(b"#")), b"")
    if statement := _STATEMENT_LINE_PATTERN.fullmatch(first_line):
        return RdfFormat.N_QUADS if statement["graph"] else RdfFormat.N_TRIPLES
    return RdfFormat.TURTLE if _TURTLE_DIRECTIVE_PATTERN.match(first_line) else None


def _concatenate_batches(batches: Iterator[pa.DictionaryArray]) -> pa.DictionaryArray:
    """Concatenate dictionary arrays, and unify their dictionaries periodically to bound memory."""
    result = build_column(np.empty(0), pa.array([], pa.string()))
    while pending_batches := list(islice(batches, _BATCHES_PER_MERGE)):
        result = pa.chunked_array([result, *pending_batches]).combine_chunks()
    return result
