"""The layout of an edge list: its header, if it has one, its body, and its columns' roles."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from gnnlit.data.arrow_columns import get_codes
from gnnlit.data.parsing.dates import is_date
from gnnlit.data.parsing.numbers import is_number
from gnnlit.data.schema.edge_column_names import (
    EDGE_ROLES,
    EXPLICIT_RELATION_NAMES,
    is_edge_metadata,
    normalise_role_name,
)
from gnnlit.data.schema.layout import (
    HEADER_SEARCH_ROW_COUNT,
    extract_body,
    find_column,
    find_header,
    is_row_counter,
)
from gnnlit.data.table import Table
from gnnlit.errors import GnnlitError
from gnnlit.utils.formatting import format_examples
from gnnlit.utils.names import normalise_column_name, normalise_name

MIN_SAMPLE_SIZE = 10  # with fewer values, how often they repeat is no evidence
_MAX_LISTED_COLUMN_COUNT = 30


@dataclass
class EdgeLayout:
    """An edge list whose columns are being assigned roles.

    Attributes:
        body: The data rows.
        header: The name of each column; all are "" if the table has no header.
        roles: The column index of each role that has been assigned so far.
        is_positional: Whether the relation column was assumed from the column order alone.
        candidate_columns: The columns that can have a role. Empty ones cannot.
    """

    body: Table
    header: list[str]
    roles: dict[str, int] = field(default_factory=dict)
    is_positional: bool = False
    candidate_columns: list[int] = field(init=False)

    def __post_init__(self) -> None:
        self.candidate_columns = [
            column for column in range(len(self.header)) if not self.body.mask_empty(column).all()
        ]

    @classmethod
    def from_header_row(cls, table: Table, header_row: int) -> "EdgeLayout":
        """Split `table` into the header at index `header_row` and the body below it."""
        return cls(extract_body(table, header_row), table.get_row(header_row))

    def list_unassigned_columns(self) -> list[int]:
        """List the candidate columns that have no role yet."""
        return [column for column in self.candidate_columns if column not in self.roles.values()]

    def find_named_columns(self, accepted_names: Sequence[str]) -> list[int]:
        """List the unassigned columns that have one of `accepted_names`, in the names' order."""
        columns = self.list_unassigned_columns()
        column_names = [normalise_role_name(self.header[column]) for column in columns]
        indices = (find_column(column_names, [name]) for name in accepted_names)
        return list(dict.fromkeys(columns[index] for index in indices if index is not None))

    def resolve_column(self, name_or_position: str | int) -> int:
        """Return the index of the column with this name or 1-based position, or raise."""
        if _is_column_position(self.body, name_or_position):
            return int(name_or_position) - 1
        column = _find_column_by_name(self.header, str(name_or_position))
        if column is None:
            raise self.build_ambiguity_error(f"which column {name_or_position!r} is")
        return column

    def describe_column(self, column: int) -> str:
        """Return the name of `column` for a message, or "column N" if it has none."""
        return self.header[column] or f"column {column + 1}"

    def count_distinct_values(self, column: int) -> int:
        """Count the distinct texts in `column`."""
        return len(self.body.get_distinct_values(column))

    def has_empty_cells(self, column: int) -> bool:
        """Return whether any row has an empty cell in `column`."""
        return bool(self.body.mask_empty(column).any())

    def is_numeric(self, column: int) -> bool:
        """Return whether every cell in a sample of `column` is a number or a date."""
        return all(map(_is_number_or_date, self.body.sample_cells(column)))

    def is_measurement(self, column: int) -> bool:
        """Return whether `column` has numbers or dates that are not all integers, and so no ids."""
        cells = self.body.sample_cells(column)
        is_integer = all(cell.removesuffix(".0").lstrip("-").isdecimal() for cell in cells)
        return self.is_numeric(column) and not is_integer

    def build_ambiguity_error(self, question: str) -> GnnlitError:
        """Build the error "cannot tell `question`", with a list of the columns to choose from."""
        first_row = self.body.get_row(0) if len(self.body) else self.header
        column_lines = []
        for column in self.candidate_columns[:_MAX_LISTED_COLUMN_COUNT]:
            prefix = f"{self.header[column]}: " if self.header[column] else ""
            column_lines.append(f"\n  {column + 1}  {prefix}{format_examples([first_row[column]])}")
        return GnnlitError(
            f"{self.body.source}: cannot tell {question}. Assign the columns with --columns "
            "head=A,relation=B,tail=C, by name or by number; omit relation if there is only one. "
            f"The columns are{''.join(column_lines)}"
        )


def find_conventional_header(table: Table) -> EdgeLayout | None:
    """Split `table` at a row with the conventional column names of an edge list, if it has one."""
    match = find_header(table, EDGE_ROLES, normalise_role_name)
    return None if match is None else EdgeLayout.from_header_row(table, match.row)


def split_header(table: Table, requested_columns: Sequence[str | int]) -> EdgeLayout:
    """Split an edge list into its header, if it has one, and its body.

    The header is the row with all the names in `requested_columns`; or else the row with
    conventional names; or else a first row that differs from the others.
    """
    requested_names = [
        str(name) for name in requested_columns if not _is_column_position(table, name)
    ]
    if requested_names:
        for row in range(min(len(table), HEADER_SEARCH_ROW_COUNT)):
            cells = table.get_row(row)
            if all(_find_column_by_name(cells, name) is not None for name in requested_names):
                return EdgeLayout.from_header_row(table, row)
    if (layout := find_conventional_header(table)) is not None:
        return layout
    if table.has_header or (table.is_freeform and _is_first_row_header(table)):
        return EdgeLayout.from_header_row(table, 0)
    first_row = table.get_row(0)
    if len(first_row) > 2 and not first_row[0] and is_row_counter(table, 0):
        table = table.skip_rows(1)  # the column numbers that pandas writes as a header
    return EdgeLayout(table, [""] * len(first_row))


def _is_number_or_date(cell: str) -> bool:
    return is_number(cell) or is_date(cell)


def _is_column_position(table: Table, name_or_position: str | int) -> bool:
    """Return whether the argument is the 1-based position of a column of `table`."""
    return str(name_or_position).isdecimal() and 0 < int(name_or_position) <= len(table.columns)


def _find_column_by_name(header: list[str], name: str) -> int | None:
    """Return the index of `name` in `header`: an exact match, or else one by letters and digits."""
    for normalise in (normalise_name, normalise_column_name):
        expected_name = normalise(name)
        column_names = [normalise(cell) for cell in header]
        if expected_name and expected_name in column_names:
            return column_names.index(expected_name)
    return None


def _is_first_row_header(table: Table) -> bool:
    """Return whether row 0 is a header with unconventional column names.

    Its cells must be distinct words that occur in no other row, and one must stand out.
    """
    first_row = table.get_row(0)
    body = table.skip_rows(1)
    names = {column: cell for column, cell in enumerate(first_row) if cell}
    if not len(body) or any(map(_is_number_or_date, names.values())):
        return False
    if len(set(names.values())) < len(names):
        return False
    if any(body.mask_equal(column, name).any() for column in names for name in names.values()):
        return False
    return (
        first_row[0].startswith("# ")
        or any(normalise_column_name(name) in EXPLICIT_RELATION_NAMES for name in names.values())
        or any(_is_atypical_for_column(name, body, column) for column, name in names.items())
    )


def _is_atypical_for_column(cell: str, body: Table, column: int) -> bool:
    """Return whether the word `cell` differs from the values in `column` as a column name would.

    It does if they are numbers, if they all contain digits and it has none, or if nearly all of
    them repeat.
    """
    sample = body.sample_cells(column)
    if sample and all(map(_is_number_or_date, sample)):
        return len(sample) > 2 or is_edge_metadata(cell)
    if len(body) < MIN_SAMPLE_SIZE:
        return False
    if all(map(_has_digit, sample)) and not _has_digit(cell):
        return True
    singleton_count = (np.bincount(get_codes(body.columns[column])) == 1).sum()
    return singleton_count < len(body) / 20


def _has_digit(text: str) -> bool:
    return any(map(str.isdecimal, text))
