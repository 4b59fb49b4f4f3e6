"""Classification of several named tables as edge lists, node tables or related tables."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial

import pyarrow as pa

from gnnlit.data.arrow_columns import count_members
from gnnlit.data.options import ReadContext
from gnnlit.data.parsing.numbers import is_number
from gnnlit.data.schema.column_roles import has_endpoint_header
from gnnlit.data.schema.edge_column_names import EXPLICIT_RELATION_NAMES, normalise_role_name
from gnnlit.data.schema.edge_tables import parse_edge_table
from gnnlit.data.schema.foreign_keys import infer_foreign_keys
from gnnlit.data.schema.keys import (
    KeySchema,
    RelationalTable,
    apply_key_options,
    validate_foreign_keys,
)
from gnnlit.data.schema.layout import (
    drop_total_row,
    extract_body,
    find_header_row,
    has_total_row,
    is_index_column,
    note_rows_above_header,
    strip_table,
)
from gnnlit.data.schema.literal_tables import parse_literal_table
from gnnlit.data.schema.primary_keys import infer_primary_keys
from gnnlit.data.schema.related_tables import convert_related_tables
from gnnlit.data.source_tables import LiteralTable, SourceTables
from gnnlit.data.table import Table
from gnnlit.errors import GnnlitError
from gnnlit.utils.formatting import format_examples
from gnnlit.utils.names import normalise_column_name

_EDGE_TABLE_NAME_PATTERN = re.compile(r".*(edge|link|triple|relation|rels|fact|graph).*")
_NODE_TABLE_NAME_PATTERN = re.compile(r".*(nodes?|vertices|entities)")


def parse_table_collection(
    source: str,
    tables: Mapping[str, Table],
    context: ReadContext,
    declared_keys: KeySchema | None = None,
) -> SourceTables:
    """Read `tables` as edge lists with tables of literals, or as related tables with foreign keys.

    Args:
        source: The name of the collection in messages.
        tables: The raw tables, by name.
        context: The options and the notes of this read.
        declared_keys: The keys in a database's schema, if there is one.
    """
    declared_keys = declared_keys or KeySchema()
    trimmed_tables = {
        name: strip_table(table, [], keep_empty_columns=True) for name, table in tables.items()
    }
    nonempty_tables = {name: table for name, table in trimmed_tables.items() if len(table)}
    if not nonempty_tables:
        raise GnnlitError(f"{source} has no triples, as it is empty.")
    has_foreign_keys = bool(declared_keys.foreign_keys) or context.options.has_foreign_key
    edge_list_names = [] if has_foreign_keys else _find_evident_edge_lists(nonempty_tables, context)
    if not edge_list_names:
        related_tables, keys = _infer_relational_schema(nonempty_tables, declared_keys, context)
        if keys.foreign_keys:
            unused_names = [name for name in tables if name not in related_tables]
            _note_unused_tables(source, unused_names, context)
            return convert_related_tables(source, related_tables, keys, context)
        edge_list_names = _find_fallback_edge_lists(source, nonempty_tables)

    edge_tables = [parse_edge_table(tables[name], context) for name in edge_list_names]
    other_tables = {name: table for name, table in tables.items() if name not in edge_list_names}
    if any(map(_is_node_table_name, other_tables)):
        edge_tables = [replace(edges, may_contain_literals=False) for edges in edge_tables]
    source_tables = SourceTables(edge_tables)
    if other_tables:
        context.add_note(f"{source}: took the edges from {format_examples(edge_list_names, 10)}.")
        source_tables.deferred_readers.append(
            partial(find_literal_tables, source, other_tables, (), context)
        )
    return source_tables


def find_literal_tables(
    source: str,
    tables: Mapping[str, Table],
    attributes: Collection[str],
    context: ReadContext,
    entities: pa.Array,
) -> list[LiteralTable]:
    """Parse as literals those of `tables` that describe `entities`, and note the unused ones."""
    names = [name for name, table in tables.items() if _is_entity_table(name, table, entities)]
    _note_unused_tables(source, [name for name in tables if name not in names], context)
    return [parse_literal_table(tables[name], entities, attributes, context) for name in names]


def list_multicolumn_tables(tables: Mapping[str, Table]) -> list[str]:
    """List the names of the tables with several non-empty columns, unlike a sheet of remarks."""
    return [name for name, table in tables.items() if len(strip_table(table, []).columns) > 1]


def _infer_relational_schema(
    tables: Mapping[str, Table], declared_keys: KeySchema, context: ReadContext
) -> tuple[dict[str, RelationalTable], KeySchema]:
    """Return the tables that have a header, with their keys: the user's, declared, or inferred.

    Foreign keys are inferred only if none is declared. An unlinked one-column table is omitted.
    """
    related_tables = {
        name: _to_relational_table(table, context)
        for name, table in tables.items()
        if _has_header(table)
    }
    keys = apply_key_options(related_tables, declared_keys, context)
    infer_primary_keys(related_tables, keys)
    validate_foreign_keys(keys)
    if not declared_keys.foreign_keys:
        infer_foreign_keys(related_tables, keys)
    linked_names = keys.get_linked_tables()
    used_tables = {
        name: table
        for name, table in related_tables.items()
        if len(table.header) != 1 or name in linked_names
    }
    return used_tables, keys


def _is_node_table_name(name: str) -> bool:
    """Return whether a table's name ends in "node", "nodes", "vertices" or "entities"."""
    return _NODE_TABLE_NAME_PATTERN.fullmatch(normalise_column_name(name)) is not None


def _is_entity_table(name: str, table: Table, entities: pa.Array) -> bool:
    """Return whether `table` has attributes of `entities`.

    It does if it is marked as a node table, or if it is no edge list and one of its columns
    overlaps `entities` in at least half of the smaller set.
    """
    table = strip_table(table, [])
    if len(table) < 2:
        return False
    if _is_node_table_name(name) or any(":ID" in cell for cell in table.get_row(0)):
        return True
    if len(table.columns) == 1:
        return False
    if has_endpoint_header(table) and "literal" not in normalise_column_name(name):
        return False
    body = table.skip_rows(1)
    return any(
        count_members(values, entities) >= min(len(values), len(entities)) / 2
        for values in map(body.get_distinct_values, range(len(body.columns)))
    )


def _note_unused_tables(source: str, names: list[str], context: ReadContext) -> None:
    """Add a note that these tables of `source` were not used, if there are any."""
    if names:
        context.add_note(f"{source}: did not use {format_examples(names, 10)}.")


def _find_evident_edge_lists(tables: Mapping[str, Table], context: ReadContext) -> list[str]:
    """List the tables that are clearly edge lists, as opposed to tables of a relational database.

    Tables with a name such as "edges" or "links" take precedence over the others.
    """
    candidates = list_multicolumn_tables(tables)
    if len(candidates) <= 1:
        return candidates or list(tables)[:1]
    named_as_edges = [
        name
        for name in candidates
        if _EDGE_TABLE_NAME_PATTERN.fullmatch(normalise_column_name(name))
    ]
    requested_columns = {
        normalise_column_name(str(column)) for column in context.options.columns.values() if column
    }
    if requested_columns:
        with_requested_columns = [
            name
            for name in candidates
            if requested_columns <= set(map(normalise_column_name, _get_header(tables[name])))
        ]
        largest = max(candidates, key=lambda name: len(tables[name]))
        return with_requested_columns or named_as_edges or [largest]

    has_node_table = any(map(_is_node_table_name, tables))
    edge_lists = []
    for name in candidates:
        table = tables[name]
        if has_endpoint_header(table):
            header = _get_header(table)
            is_edge_list = (
                name in named_as_edges
                or has_node_table
                or any(normalise_role_name(cell) in EXPLICIT_RELATION_NAMES for cell in header)
                or any(":START_ID" in cell for cell in header)  # Neo4j
            )
        else:
            is_edge_list = name in named_as_edges and not _has_header(table)
        if is_edge_list:
            edge_lists.append(name)
    return [name for name in edge_lists if name in named_as_edges] or edge_lists


def _find_fallback_edge_lists(source: str, tables: Mapping[str, Table]) -> list[str]:
    """List the tables with head and tail columns, or else the only one with no header, or raise.

    This applies once it is known that no table has a foreign key.
    """
    candidates = list_multicolumn_tables(tables)
    with_endpoints = [name for name in candidates if has_endpoint_header(tables[name])]
    headerless = [name for name in candidates if not _has_header(tables[name])]
    if not with_endpoints and len(headerless) != 1:
        raise GnnlitError(
            f"{source}: found no edge list among its tables ({format_examples(tables, 10)}), and "
            "no column that refers to another table. Name one with --key Table.Column=Other, or "
            "give the edge list by itself."
        )
    return with_endpoints or headerless


def _get_header(table: Table) -> list[str]:
    """Return the cells of the row that is most likely to be the header of `table`."""
    return table.get_row(find_header_row(table))


def _has_header(table: Table) -> bool:
    """Return whether the likeliest header row starts with a word, and its cells do not recur.

    They may recur once or twice if all do so equally often, as in concatenated files.
    """
    if table.has_header:
        return True
    header = _get_header(table)
    body = table.skip_rows(find_header_row(table) + 1)
    repeat_counts = [
        int(body.mask_equal(column, cell).sum()) for column, cell in enumerate(header) if cell
    ]
    is_row_repeated = (
        len(repeat_counts) > 1 and len(set(repeat_counts)) == 1 and repeat_counts[0] < 3
    )
    first_name = next(cell for cell in header if cell)
    return not is_number(first_name) and (is_row_repeated or not any(repeat_counts))


def _to_relational_table(table: Table, context: ReadContext) -> RelationalTable:
    """Split `table` into header and body, without a row counter, blank columns or a total row.

    Raises:
        GnnlitError: A column name is missing or repeated.
    """
    header_row = find_header_row(table)
    note_rows_above_header(table, header_row, context.notes)
    header = table.get_row(header_row)
    body = extract_body(table, header_row)
    has_row_counter = not table.has_header and is_index_column(
        table.skip_rows(header_row), header, 0
    )
    columns = [
        column
        for column in range(1 if has_row_counter else 0, len(header))
        if header[column] or not body.mask_empty(column).all()
    ]
    names = [header[column] for column in columns]
    if "" in names or len(set(names)) < len(names):
        raise GnnlitError(
            f"{table.format_location(header_row)}: expected a header with a distinct name for each "
            f"column, and found {format_examples(names, 8)}."
        )
    body = body.select_columns(columns)
    if has_total_row(body) and body.mask_matching(0, r"\d")[:-1].all():
        body = drop_total_row(body, context.notes)
    return RelationalTable(names, body)
