"""The rules by which gnnlit 0.1.0 found the header and the columns of a table. Do not change them.

These tables were read successfully once, so an error only says that 0.1.0 would have failed.
"""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnnlit.data.verbatim import LiteralTable, Table, is_number
from gnnlit.errors import GnnlitError

# For each column that a table should have, the normalised names that denote it, best first.
_Roles = Sequence[Sequence[str]]

_ENTITY_NAMES = ("entity", "id", "identifier", "node", "iri", "uri")
_EXPLICIT_RELATION_NAMES = ("relation", "predicate", "relationship")
_SHORT_RELATION_NAMES = ("rel", "property", "type", "edge", "r", "p")
_TRIPLE_ROLES = (
    ("head", "subject", "source", "src", "from", "start", "entity1", "node1", "h", "s"),
    (*_EXPLICIT_RELATION_NAMES, *_SHORT_RELATION_NAMES, "relationtype", "edgetype", "label"),
    ("tail", "object", "target", "dst", "to", "end", "entity2", "node2", "t", "o"),
)
_LITERAL_ROLES = (
    (*_ENTITY_NAMES, "item", "head", "subject", "s"),
    ("attribute", "attr", "variable", "feature", "key", "relation", "predicate", "property"),
    ("value", "literal", "tail", "object"),
)
_TEXT_ROLES = (_ENTITY_NAMES, ("text", "name", "label", "description", "title"))
_NAME_SUFFIXES = ("", "id", "entity", "node", "name")
_INDEX_NAMES = ("", "unnamed0", "index", "row", "no", "nr")
_HEADER_SEARCH_ROW_COUNT = 20
_RDF_LITERAL_PATTERN = re.compile(r'"(.*)"(?:@[A-Za-z0-9-]+|\^\^\S+)')


def parse_triple_table(table: Table) -> Table:
    """Return the data rows of an edge list as the columns head, relation and tail."""
    rows = _select_role_columns(_strip_table(table), _TRIPLE_ROLES)
    if len(rows) > 1:
        first_relation = rows.get_row(0)[1]
        has_header_name = _normalise_name(first_relation) in _EXPLICIT_RELATION_NAMES
        if has_header_name and rows.mask_equal(1, first_relation).sum() == 1:
            return rows.skip_rows(1)
    return rows


def parse_text_table(table: Table, attribute: str) -> LiteralTable:
    """Parse rows of an entity and one text, such as names.txt, as the values of `attribute`."""
    rows = _select_role_columns(_strip_table(table), _TEXT_ROLES)
    _require_nonempty_cells(rows, column_count=1)
    return LiteralTable(rows, [attribute])


def parse_literal_table(table: Table, entities: pa.Array) -> LiteralTable:
    """Parse literals in long or wide form. The graph's `entities` help to find the layout."""
    table = _strip_table(table)
    if not len(table):
        raise _build_layout_error(table, "it is empty")
    if _is_long_form(table, entities):
        rows = _select_role_columns(table, _LITERAL_ROLES)
        _require_nonempty_cells(rows, column_count=2)
        return LiteralTable(rows)

    entity_column = _select_entity_column(table, entities)
    header_row = _find_header_above_entities(table, entity_column, entities)
    header = table.get_row(header_row)
    attribute_columns = [
        column
        for column in range(len(header))
        if column != entity_column and not _is_index_column(table, header, column)
    ]
    rows = _extract_body(table, header_row).select_columns([entity_column, *attribute_columns])
    _require_nonempty_cells(rows, column_count=1)
    attributes = [header[column] for column in attribute_columns]
    if "" in attributes or len(set(attributes)) < len(attributes):
        raise _build_layout_error(table, "its attributes have no distinct names")
    return LiteralTable(rows, attributes)


def _require_nonempty_cells(rows: Table, column_count: int) -> None:
    """Raise `GnnlitError` if any of the first `column_count` columns has an empty cell."""
    if any(rows.mask_empty(column).any() for column in range(column_count)):
        raise _build_layout_error(rows, "a row lacks its entity or attribute")


def _build_layout_error(table: Table, reason: str) -> GnnlitError:
    return GnnlitError(f"gnnlit 0.1.0 could not read {table.source}: {reason}.")


def _normalise_name(cell: str) -> str:
    """Keep only the letters and digits of a column name, in lower case."""
    return re.sub(r"[\W_]", "", cell.lower())


def _strip_table(table: Table) -> Table:
    """Remove the empty rows and columns of `table` and, if it is free-form, titles and comments."""
    if not table.columns:
        return table
    nonempty_masks = [~table.mask_empty(column) for column in range(len(table.columns))]
    cell_counts: np.ndarray = np.stack(nonempty_masks).sum(axis=0, dtype=np.int32)
    is_dropped = cell_counts == 0
    if table.is_freeform and cell_counts.max() > 1:
        is_dropped[: int(np.argmax(cell_counts > 1))] = True
        for row in np.flatnonzero(cell_counts == 1).tolist():
            is_dropped[row] |= table.get_row(row)[0].startswith("#")
    columns = [column for column, mask in enumerate(nonempty_masks) if (mask & ~is_dropped).any()]
    return table.select_columns(columns).drop_rows(is_dropped)


def _find_header(table: Table, roles: _Roles) -> tuple[int, list[int | None]] | None:
    """Return the first row that names at least two `roles`, and each role's column or None."""
    max_width_above = 0
    for row in range(min(len(table), 1 if table.has_header else _HEADER_SEARCH_ROW_COUNT)):
        cells = table.get_row(row)
        names = [_normalise_name(cell) for cell in cells]
        columns: list[int | None] = []
        for accepted_names in roles:
            variants = (name + suffix for name in accepted_names for suffix in _NAME_SUFFIXES)
            columns.append(next((names.index(name) for name in variants if name in names), None))
        width = sum(map(bool, cells))
        matched_count = len(columns) - columns.count(None)
        if matched_count >= 2 and width > max_width_above and not _is_data_row(table, row, columns):
            return row, columns
        max_width_above = max(max_width_above, width)
    return None


def _is_data_row(table: Table, row: int, role_columns: list[int | None]) -> bool:
    """Return whether the apparent column names in `row` recur in other rows, and so are data."""
    if table.has_header:
        return False
    cells = table.get_row(row)
    is_other_row = ~_mask_equal_rows(table, cells)
    names = {column: cells[column] for column in role_columns if column is not None}
    is_repeated = [
        (table.mask_equal(column, name) & is_other_row).any() for column, name in names.items()
    ]
    has_single_letter = min(map(len, names.values())) == 1
    is_incomplete = None in role_columns
    if has_single_letter and is_incomplete:
        return True
    return any(is_repeated) if has_single_letter or is_incomplete else all(is_repeated)


def _mask_equal_rows(table: Table, cells: list[str]) -> np.ndarray:
    """Return a mask of the rows of `table` that equal `cells` in every column."""
    return np.all([table.mask_equal(column, cell) for column, cell in enumerate(cells)], axis=0)


def _extract_body(table: Table, header_row: int) -> Table:
    """Return the rows below `header_row`, without repetitions of the header."""
    header = table.get_row(header_row)
    body = table.skip_rows(header_row + 1)
    last_named_column = max(column for column, name in enumerate(header) if name)
    if not all(
        body.mask_empty(column).all() for column in range(last_named_column + 1, len(header))
    ):
        raise _build_layout_error(table, "a row has more fields than its header")
    return body.drop_rows(_mask_equal_rows(body, header))


def _select_role_columns(table: Table, roles: _Roles) -> Table:
    """Return the data rows with one column for each of `roles`, found by name or by position."""
    if not len(table):
        return table.pad_columns(len(roles))
    match = _find_header(table, roles)
    if match is None:
        has_header = table.has_header
        if len(table.columns) == len(roles) + 1 and _is_row_counter(table):
            has_header = not table.get_row(0)[0].isdecimal()
            table = table.select_columns(range(1, len(roles) + 1))
        if len(table.columns) > len(roles):
            raise _build_layout_error(table, f"it has more than {len(roles)} unnamed columns")
        table = table.pad_columns(len(roles))
        return table.skip_rows(1) if has_header else table

    header_row, role_columns = match
    header = table.get_row(header_row)
    unassigned = [
        column for column, name in enumerate(header) if name and column not in role_columns
    ]
    if None in role_columns and len(unassigned) != 1:
        raise _build_layout_error(table, "its header lacks a required column")
    columns = [unassigned[0] if column is None else column for column in role_columns]
    return _extract_body(table, header_row).select_columns(columns)


def _is_row_counter(table: Table) -> bool:
    """Return whether column 0 numbers the rows, as a data frame's index does."""
    cells = table.columns[0][1:_HEADER_SEARCH_ROW_COUNT].to_pylist()
    if not cells or not all(cell.isdecimal() for cell in cells):
        return False
    return not table.get_row(0)[0] or bool(np.all(np.diff([int(cell) for cell in cells]) == 1))


def _is_index_column(table: Table, header: Sequence[str], column: int) -> bool:
    """Return whether `column` is the first, numbers the rows, and has an index name or none."""
    return column == 0 and _normalise_name(header[0]) in _INDEX_NAMES and _is_row_counter(table)


def _is_long_form(table: Table, entities: pa.Array) -> bool:
    """Return whether the columns are entity, attribute and value, by the header or by row 0."""
    if (match := _find_header(table, _LITERAL_ROLES)) is not None:
        _, (_, attribute_column, value_column) = match
        if attribute_column is not None and value_column is not None:
            return True
    if len(table.columns) == 4 and _is_row_counter(table) and table.get_row(0)[0].isdecimal():
        table = table.select_columns([1, 2, 3])
    if table.has_header or len(table.columns) < 3:
        return False
    entity, attribute, value, *extra_cells = table.get_row(0)
    if any(extra_cells) or is_number(attribute):
        return False
    rdf_literal = _RDF_LITERAL_PATTERN.fullmatch(value)
    return (
        pc.index(entities, entity).as_py() >= 0
        or is_number(rdf_literal[1].strip() if rdf_literal else value)
        or table.mask_equal(0, entity).sum() > 1
        or table.mask_equal(1, attribute).sum() > 1
    )


def _select_entity_column(table: Table, entities: pa.Array) -> int:
    """Return the column that is named as the entity column, or else that has most `entities`."""
    header = table.get_row(0)
    match_counts = [
        pc.is_in(table.get_distinct_values(column), entities).true_count
        for column in range(len(header))
    ]

    def compute_priority(column: int) -> tuple[bool, int, bool]:
        has_entity_name = _normalise_name(header[column]).replace("nodeid", "id") in _ENTITY_NAMES
        is_named = has_entity_name and (match_counts[column] > 0 or not any(match_counts))
        return is_named, match_counts[column], not _is_index_column(table, header, column)

    return max(range(len(header)), key=compute_priority)


def _find_header_above_entities(table: Table, entity_column: int, entities: pa.Array) -> int:
    """Return the widest row above the first of `entities` in `entity_column`; raise if none is."""
    if table.has_header:
        return 0
    first_cells = table.columns[entity_column][:_HEADER_SEARCH_ROW_COUNT].dictionary_decode()
    is_entity = pc.is_in(first_cells, entities).to_pylist()
    if is_entity[0]:
        raise _build_layout_error(table, "it has a column for each attribute, and no header")
    row_count = is_entity.index(True) if True in is_entity else 1
    return max(range(row_count), key=lambda row: sum(map(bool, table.get_row(row)[1:])))
