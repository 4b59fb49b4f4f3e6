"""Reading of cells and assembly of a graph, for a caller that decides the table layouts itself.

Unlike `load_graph`, `read_source` and `assemble_graph` infer no column roles, merge no names,
expand no notations and apply no declared value types. Run migrations use this module, and no
other internal module of this package.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gnnlit.data.arrow_columns import to_numpy
from gnnlit.data.files import get_format_suffix
from gnnlit.data.graph import KnowledgeGraph
from gnnlit.data.indexing import index_triples
from gnnlit.data.literal_join import collect_attribute_values, resolve_declared_types
from gnnlit.data.loading import open_graph_source, read_and_split_graph, to_source_list
from gnnlit.data.options import ReadContext, ReadOptions
from gnnlit.data.parsing.attribute_types import infer_attribute_types
from gnnlit.data.parsing.attribute_values import AttributeValues
from gnnlit.data.parsing.display_names import (
    EXPLICIT_NAME_ATTRIBUTE,
    extract_display_names,
    get_name_keyword,
)
from gnnlit.data.parsing.literal_builder import build_literals
from gnnlit.data.parsing.numbers import is_number
from gnnlit.data.readers.delimited import DelimitedText
from gnnlit.data.readers.dgl_graph import DglGraph
from gnnlit.data.readers.directory import find_component_files
from gnnlit.data.readers.format import Format
from gnnlit.data.readers.frames import PandasFrame, Parquet
from gnnlit.data.readers.rdf import Rdf
from gnnlit.data.source_tables import EdgeTable, LiteralTable, SourceTables
from gnnlit.data.table import UNTYPED, Table, TypedValues

__all__ = [
    "EXPLICIT_NAME_ATTRIBUTE",
    "GraphTables",
    "LiteralTable",
    "ReadOptions",
    "Table",
    "assemble_graph",
    "is_number",
    "load_graph_ignoring_blanks",
    "read_source",
    "resolve_components",
    "to_source_list",
]


class GraphTables(NamedTuple):
    """The content of a graph format: rows of head, relation and tail, and tables of literals."""

    edges: Table
    literal_tables: list[LiteralTable]


def load_graph_ignoring_blanks(
    source: Any, *, literals: Any = (), seed: int = 0, holdout: float = 0.1, **options: Any
) -> KnowledgeGraph:
    """Load a graph as `load_graph` does, but split it without regard to coinciding blank cells."""
    read_options = ReadOptions.from_arguments(**options)
    return read_and_split_graph(
        source, literals, read_options, seed, holdout, groups_coupled_cells=False
    )


def resolve_components(source: Any, encoding: str) -> tuple[Mapping[str, Any] | Any, str]:
    """Resolve a data set name or a path, and return the source with its label for messages.

    A directory becomes a mapping from component names, such as "train", to its files.
    """
    reader, label = open_graph_source(source, encoding)
    if isinstance(reader.source, Path) and reader.source.is_dir():
        return find_component_files(reader.source), label
    return reader.source, label


def read_source(
    source: Any, encoding: str, rdf_suffixes: tuple[str, ...], base_iri: str
) -> Table | GraphTables:
    """Read an RDF file or a DGL graph as `GraphTables`, and any other source as cells of text.

    Args:
        source: A path or an object in memory.
        encoding: The encoding of a text file.
        rdf_suffixes: The suffixes of RDF files. Any other file but Parquet is delimited text.
        base_iri: The IRI against which relative IRIs are resolved.
    """
    reader = Format.open(source, encoding)
    if isinstance(reader, DglGraph):
        return GraphTables(reader.read_edges(), reader.read_node_literals())
    if isinstance(reader, PandasFrame | Parquet):
        with reader.explained():
            reader = PandasFrame(reader.frame().apply(_cast_to_text), encoding)
    elif isinstance(reader.source, Path) and get_format_suffix(reader.source) in rdf_suffixes:
        rdf_reader = _UntypedRdf(reader.source, encoding)
        rdf_reader.base_iri = base_iri
        statements = rdf_reader.read_statements()
        return GraphTables(statements.edges, [LiteralTable(statements.literals)])
    elif isinstance(reader.source, Path):
        reader = DelimitedText(reader.source, encoding)
    return reader.read_table()


def assemble_graph(
    edges_by_split: Mapping[str, Table],
    read_literal_tables: Callable[[pa.Array], list[LiteralTable]],
    label: str,
    options: ReadOptions,
) -> KnowledgeGraph:
    """Index the triples and parse the literals, without splitting.

    Every value is parsed from its text. An attribute that is named as a name or label gives
    display names and no literals, unless `options` declares its type.

    Args:
        edges_by_split: The columns head, relation and tail of each split.
        read_literal_tables: Returns the literal tables, given the sorted entity names.
        label: The name of the source in messages.
        options: The attribute types, the decimal mark and the date order.
    """
    context = ReadContext(options)
    edge_tables = [EdgeTable(rows, split=split) for split, rows in edges_by_split.items()]
    triples = index_triples(SourceTables(edge_tables), label, context.notes)
    entities = to_numpy(triples.entities.names).tolist()
    tables = read_literal_tables(triples.entities.names)
    typed_attributes = collect_attribute_values(tables, triples.entities, context.notes)
    attributes = {
        name: list(map(_erase_types, chunks)) for name, chunks in typed_attributes.items()
    }

    declared_types = resolve_declared_types(options.attribute_types, list(attributes), ())
    name_attributes = [
        attribute
        for attribute, chunks in attributes.items()
        if get_name_keyword(chunks[0]) and attribute not in declared_types
    ]
    display = extract_display_names(attributes, name_attributes, entities, text_keywords=())
    attribute_types = infer_attribute_types(display.remaining_values, declared_types)
    literals = build_literals(display.remaining_values, attribute_types, len(entities), context)
    graph = KnowledgeGraph.from_splits(
        entities, display.names, triples.relations, triples.splits, literals
    )
    return replace(graph, source=label)


class _UntypedRdf(Rdf):
    """An RDF reader that discards the datatype of each literal."""

    def annotate_literals(self, literals: pa.Array) -> pa.Array:
        plain_literals = pc.replace_substring_regex(literals, r'"\^\^<[^"]*>$', '"')
        return super().annotate_literals(plain_literals)


def _cast_to_text(series: pd.Series) -> pd.Series:
    """Convert each non-null value of `series` to a string, with Arrow's formatting if possible."""
    try:
        texts = pa.array(series, from_pandas=True).cast(pa.string())
    except pa.ArrowException:  # lists, records, or values of several types
        return series.map(str, na_action="ignore")
    return pd.Series(texts.to_pylist(), series.index, object)


def _erase_types(values: AttributeValues) -> AttributeValues:
    """Return `values` with no declared types or exact numbers, so that only their text counts."""
    return replace(values, typed_values=TypedValues.from_type(UNTYPED, len(values.texts)))
