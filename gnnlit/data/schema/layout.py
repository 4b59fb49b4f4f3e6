"""Detection of a table's title, header and total rows, and selection of columns by role."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gnnlit.data.parsing.numbers import is_number
from gnnlit.data.table import Table
from gnnlit.errors import GnnlitError
from gnnlit.utils.formatting import format_count, format_examples
from gnnlit.utils.names import normalise_column_name

# For each role that a table should have, the normalised column names that denote it, best first.
RoleColumnNames = Mapping[str, Sequence[str]]

ENTITY_COLUMN_NAMES = ("entity", "id", "identifier", "node", "iri", "uri")
TRIPLE_ROLES: RoleColumnNames = {
    "head": ("head", "subject", "source", "src", "from", "start", "entity1", "node1", "h", "s"),
    "relation": (
        "relation",
        "predicate",
        "relationship",
        "rel",
        "property",
        "type",
        "edge",
        "r",
        "p",
        "relationtype",
        "edgetype",
        "label",
    ),
    "tail": ("tail", "object", "target", "dst", "to", "end", "entity2", "node2", "t", "o"),
}
LITERAL_ROLES: RoleColumnNames = {
    "entity": (*ENTITY_COLUMN_NAMES, "item", "head", "subject", "s"),
    "attribute": (
        "attribute",
        "attr",
        "variable",
        "feature",
        "key",
        "relation",
        "predicate",
        "property",
    ),
    "value": ("value", "literal", "tail", "object"),
}
TEXT_ROLES: RoleColumnNames = {
    "entity": ENTITY_COLUMN_NAMES,
    "text": ("text", "name", "label", "description", "title"),
}

COLUMN_NAME_SUFFIXES = ("", "id", "entity", "node", "name")  # "source" also matches source_id
HEADER_SEARCH_ROW_COUNT = 20
_TOTAL_ROW_LABELS = ("total", "totals", "sum", "grandtotal")
_INDEX_COLUMN_NAMES = ("", "unnamed0", "index", "row", "no", "nr")
_DIGITS_PATTERN = re.compile(r"\d+")


class HeaderMatch(NamedTuple):
    """The index of a header row, and the column of each role, or None where it names none."""

    row: int
    columns: list[int | None]


def strip_table(table: Table, notes: list[str], keep_empty_columns: bool = False) -> Table:
    """Remove the empty rows and columns of `table` and, if it is free-form, titles and comments.

    A title is a row with one cell above the first row with several. It is reported in `notes`.
    """
    if not table.columns:
        return table
    nonempty_masks = [~table.mask_empty(column) for column in range(len(table.columns))]
    cell_counts: np.ndarray = np.stack(nonempty_masks).sum(axis=0, dtype=np.int32)
    is_dropped = cell_counts == 0
    if table.is_freeform and cell_counts.max() > 1:
        first_wide_row = int(np.argmax(cell_counts > 1))
        title_rows = np.flatnonzero(cell_counts[:first_wide_row])
        if len(title_rows):
            notes.append(f"{table.format_location(title_rows[0])}: skipped as a title.")
        is_dropped[:first_wide_row] = True
        for row in np.flatnonzero(cell_counts == 1).tolist():
            is_dropped[row] |= table.get_row(row)[0].startswith("#")
    if not keep_empty_columns:
        table = table.select_columns(
            [column for column, mask in enumerate(nonempty_masks) if (mask & ~is_dropped).any()]
        )
    return table.drop_rows(is_dropped)


def find_header(
    table: Table, roles: RoleColumnNames, normalise: Callable[[str], str] = normalise_column_name
) -> HeaderMatch | None:
    """Find the first row that names at least two of `roles` and is wider than all rows above it.

    `normalise` converts a cell to the form in which `roles` lists the column names.
    """
    max_width_above = 0
    for row in range(min(len(table), 1 if table.has_header else HEADER_SEARCH_ROW_COUNT)):
        cells = table.get_row(row)
        column_names = [normalise(cell) for cell in cells]
        columns = [find_column(column_names, accepted) for accepted in roles.values()]
        matched_count = len(columns) - columns.count(None)
        width = sum(map(bool, cells))
        if matched_count >= 2 and width > max_width_above and not _is_data_row(table, row, columns):
            return HeaderMatch(row, columns)
        max_width_above = max(max_width_above, width)
    return None


def find_column(column_names: list[str], accepted_names: Sequence[str]) -> int | None:
    """Return the index of the column with the earliest of `accepted_names`, or None.

    A name may have one of `COLUMN_NAME_SUFFIXES`. All names must be normalised.
    """
    for name in accepted_names:
        for suffix in COLUMN_NAME_SUFFIXES:
            if name + suffix in column_names:
                return column_names.index(name + suffix)
    return None


def find_header_row(table: Table, row_count: int = HEADER_SEARCH_ROW_COUNT) -> int:
    """Return the index of the likeliest header among the first `row_count` rows by its width.

    A header is wider than a title, so it is the widest row, unless that is a data row of
    delimited text that a stray separator has widened.
    """
    if table.has_header or len(table.columns) < 2:
        return 0
    header_row = _find_widest_row(table, min(len(table), row_count))
    while table.separator is not None and header_row > 0:
        narrower_row = _find_widest_row(table, header_row)
        if not _has_stray_separator(table, header_row, narrower_row):
            break
        header_row = narrower_row
    return header_row


def _find_widest_row(table: Table, row_count: int) -> int:
    """Return the earliest of the first `row_count` rows that has the most non-empty cells.

    Column 0 is not counted, since an index may have no name.
    """
    return max(range(row_count), key=lambda row: sum(map(bool, table.get_row(row)[1:])))


def _has_stray_separator(table: Table, wide_row: int, header_row: int) -> bool:
    """Return whether `wide_row` is a data row with more fields than `header_row` above it.

    Most rows below it must return to the width of `header_row`. That also holds for a true header
    with sparse last columns, so the cells of `wide_row` must resemble the data too.
    """
    width = _count_fields(table.get_row(header_row))
    cells = table.get_row(wide_row)
    if not 2 <= width < _count_fields(cells):
        return False
    rows_above = [table.get_row(row) for row in range(header_row + 1, wide_row)]
    end_row = min(len(table), wide_row + 1 + HEADER_SEARCH_ROW_COUNT)
    rows_below = [table.get_row(row) for row in range(wide_row + 1, end_row)]
    # At the end of the table, only the rows above can show what the data looks like.
    sample_rows = rows_below or rows_above
    narrow_rows = [row for row in sample_rows if _count_fields(row) <= width]
    if len(narrow_rows) <= len(sample_rows) / 2:
        return False

    has_numbered_key = _DIGITS_PATTERN.search(cells[0]) is not None and all(
        _DIGITS_PATTERN.split(row[0]) == _DIGITS_PATTERN.split(cells[0]) for row in narrow_rows
    )
    if has_numbered_key or len(rows_above) < 2:  # one row may be metadata, such as "Rows,12"
        return has_numbered_key
    last_cell = cells[_count_fields(cells) - 1]
    has_shifted_value = not is_number(last_cell) and all(
        any(row[width - 1] == last_cell for row in rows) for rows in (rows_above, narrow_rows)
    )
    has_numeric_column = any(
        all(is_number(row[column]) for row in (*rows_above, cells, *narrow_rows))
        for column in range(width)
    )
    return has_shifted_value or has_numeric_column


def _count_fields(cells: Sequence[str]) -> int:
    """Count `cells` up to and including the last non-empty one."""
    return max((column + 1 for column, cell in enumerate(cells) if cell), default=0)


def note_rows_above_header(table: Table, header_row: int, notes: list[str]) -> None:
    """Append a note that the rows above index `header_row` were skipped, if there are any."""
    if header_row > 0:
        notes.append(
            f"{table.format_location(header_row)}: read as the header; skipped "
            f"{format_count(header_row, 'row')} above it."
        )


def extract_body(table: Table, header_row: int) -> Table:
    """Return the rows below `header_row`, without the repeated headers of concatenated files.

    Raises:
        GnnlitError: A row has a cell to the right of the last named column.
    """
    header = table.get_row(header_row)
    body = table.skip_rows(header_row + 1)
    last_named_column = max(column for column, name in enumerate(header) if name)
    reject_extra_cells(body, last_named_column + 1)
    return body.drop_rows(_mask_equal_rows(body, header))


def select_role_columns(
    table: Table, roles: RoleColumnNames, notes: list[str], allow_missing: bool = False
) -> Table:
    """Return the data rows of a stripped table, with one column for each of `roles`, in order.

    The columns are found by name if there is a header, and otherwise by position. Ignored columns
    are reported in `notes`. With `allow_missing`, a role with no column gets empty cells.
    """
    if not len(table):
        return table.pad_columns(len(roles))
    match = find_header(table, roles)
    if match is None:
        return _select_columns_by_position(table, roles)
    header = table.get_row(match.row)
    body = extract_body(table, match.row)
    columns = match.columns
    unassigned = [column for column, name in enumerate(header) if name and column not in columns]
    if None in columns and len(unassigned) == 1:
        columns[columns.index(None)] = unassigned.pop()
    if None in columns and not allow_missing:
        raise GnnlitError(
            f"{table.format_location(match.row)}: the header has no column for the "
            f"{list(roles)[columns.index(None)]}. Name the columns {', '.join(roles)}."
        )
    note_ignored_columns(table, [header[column] for column in unassigned], notes)
    empty_column = len(header)
    return body.pad_columns(empty_column + 1).select_columns(
        [empty_column if column is None else column for column in columns]
    )


def note_ignored_columns(table: Table, column_names: Sequence[str], notes: list[str]) -> None:
    """Append a note that these columns of `table` were ignored, if there are any."""
    if column_names:
        notes.append(
            f"{table.source}: ignored {format_count(len(column_names), 'column')} "
            f"({format_examples(column_names, 10)})."
        )


def require_nonempty_cells(table: Table, roles: Sequence[str]) -> None:
    """Raise `GnnlitError` if a cell is empty in one of the first columns, which `roles` names."""
    for column, role in enumerate(roles):
        is_empty = table.mask_empty(column)
        if not is_empty.any():
            continue
        row = int(is_empty.argmax())
        message = f"{table.format_location(row)}: the {role} is missing"
        if cells := [cell for cell in table.get_row(row) if cell]:
            message += (
                f"; expected {len(table.columns)} fields and found {len(cells)} "
                f"({format_examples(cells)})"
            )
        raise GnnlitError(f"{message}. Complete the row or remove it.")


def reject_extra_cells(table: Table, column_count: int) -> None:
    """Raise `GnnlitError` if any cell after the first `column_count` columns is not empty."""
    for column in range(column_count, len(table.columns)):
        is_nonempty = ~table.mask_empty(column)
        if is_nonempty.any():
            row = int(is_nonempty.argmax())
            raise GnnlitError(
                f"{table.format_location(row)}: expected {column_count} fields and found "
                f"{column + 1} or more ({format_examples(table.get_row(row), 5)}). Remove the "
                "extra ones; in a CSV file, put quotes around a field that contains the separator."
            )


def is_row_counter(table: Table, column: int) -> bool:
    """Return whether `column` numbers the rows, as a data frame's index does.

    Its first cells below row 0 must be integers, and consecutive unless row 0 is empty.
    """
    cells = table.columns[column][1:HEADER_SEARCH_ROW_COUNT].to_pylist()
    if not cells or not all(cell.isdecimal() for cell in cells):
        return False
    is_unnamed = not table.get_row(0)[column]
    return is_unnamed or bool(np.all(np.diff([int(cell) for cell in cells]) == 1))


def is_index_column(table: Table, header: Sequence[str], column: int) -> bool:
    """Return whether `column` is the first, numbers the rows, and has an index name or none."""
    has_index_name = normalise_column_name(header[column]) in _INDEX_COLUMN_NAMES
    return column == 0 and has_index_name and is_row_counter(table, column)


def has_total_row(table: Table) -> bool:
    """Return whether the last row of a free-form table is a spreadsheet's sum, such as "Total"."""
    if not table.is_freeform or len(table) < 2:
        return False
    return normalise_column_name(table.get_row(len(table) - 1)[0]) in _TOTAL_ROW_LABELS


def drop_total_row(table: Table, notes: list[str]) -> Table:
    """Remove the last row of `table`, and append a note that it was skipped as a total."""
    notes.append(f"{table.format_location(len(table) - 1)}: skipped as a total.")
    return table.take_rows(slice(-1))


def _mask_equal_rows(table: Table, cells: list[str]) -> np.ndarray:
    """Return a mask of the rows of `table` that equal `cells` in every column."""
    is_equal = np.ones(len(table), dtype=bool)
    for column, cell in enumerate(cells):
        if is_equal.any():
            is_equal &= table.mask_equal(column, cell)
    return is_equal


def _is_data_row(table: Table, row: int, role_columns: list[int | None]) -> bool:
    """Return whether `row`, whose cells in `role_columns` look like column names, is really data.

    No name is reserved, so a row is data if those cells also occur in other rows.
    """
    if table.has_header:
        return False
    cells = table.get_row(row)
    is_other_row = ~_mask_equal_rows(table, cells)
    names = {column: cells[column] for column in role_columns if column is not None}
    is_repeated = [
        (table.mask_equal(column, name) & is_other_row).any() for column, name in names.items()
    ]
    # Single letters, or names for only some of the roles, are weak evidence of a header.
    has_single_letter = min(map(len, names.values())) == 1
    is_incomplete = None in role_columns
    if has_single_letter and is_incomplete:
        return True
    return any(is_repeated) if has_single_letter or is_incomplete else all(is_repeated)


def _select_columns_by_position(table: Table, roles: RoleColumnNames) -> Table:
    """Return the data rows with the first columns as `roles`, after any leading row counter."""
    role_count = len(roles)
    has_header = table.has_header
    if len(table.columns) == role_count + 1 and is_row_counter(table, 0):
        has_header = not table.get_row(0)[0].isdecimal()
        table = table.select_columns(range(1, role_count + 1))
    if len(table.columns) > role_count and all(table.get_row(0)):
        raise GnnlitError(
            f"{table.format_location(0)}: expected {role_count} fields and found "
            f"{len(table.columns)}. Remove the others, or add a header that names the columns "
            f"{', '.join(roles)}."
        )
    reject_extra_cells(table, role_count)
    table = table.pad_columns(role_count).select_columns(range(role_count))
    return table.skip_rows(1) if has_header else table
