"""The table of text cells, with their source locations, into which every format is read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnnlit.data.arrow_columns import (
    build_column,
    build_constant_column,
    expand_entry_mask,
    get_codes,
    get_distinct_values,
)
from gnnlit.utils.limits import check_limit

# The types that a source can declare for a value. A STRING is never inferred to be a number.
UNTYPED, NUMBER, DATE, STRING = range(4)


class TypedValues(NamedTuple):
    """The declared type and the exact value of each entry in a column's dictionary.

    Attributes:
        types: `UNTYPED`, `NUMBER`, `DATE` or `STRING`, of shape [entry_count].
        numbers: float64 [entry_count]. A date is a fractional year; NaN means no exact value.
    """

    types: np.ndarray
    numbers: np.ndarray

    @classmethod
    def from_type(cls, value_type: int, entry_count: int) -> "TypedValues":
        """Create `entry_count` entries of `value_type` that have no exact value."""
        return cls(np.full(entry_count, value_type, np.int8), np.full(entry_count, np.nan))

    @classmethod
    def concatenate(cls, chunks: Sequence["TypedValues"]) -> "TypedValues":
        """Concatenate the types and the numbers of `chunks`, in order."""
        return cls(
            np.concatenate([chunk.types for chunk in chunks]),
            np.concatenate([chunk.numbers for chunk in chunks]),
        )

    def take_entries(self, indices: np.ndarray) -> "TypedValues":
        """Return the types and the numbers of the dictionary entries at `indices`."""
        return TypedValues(self.types[indices], self.numbers[indices])


class ListItems(NamedTuple):
    """The items of a list-valued column: entry i has `cells[offsets[i]:offsets[i + 1]]`."""

    offsets: np.ndarray
    cells: pa.DictionaryArray
    typed_values: TypedValues


@dataclass(frozen=True)
class Table:
    """An immutable table of dictionary-encoded text, so that each distinct value is parsed once.

    Attributes:
        source: The name of the source in messages.
        columns: The cells, including any header row. A missing cell is "".
        line_numbers: The number of each row in the source, counted in `line_unit`.
        line_unit: What the source consists of, such as "line", "row" or "statement".
        separator: The field delimiter, or None unless the source is delimited text.
        has_header: Whether the format itself guarantees that row 0 has the column names.
        is_freeform: Whether the source may have a title or comments around the table.
        column_types: By column index, the declared types or the list items, if the format has any.
    """

    source: str
    columns: list[pa.DictionaryArray]
    line_numbers: np.ndarray
    line_unit: str = "line"
    separator: str | None = None
    has_header: bool = False
    is_freeform: bool = False
    column_types: Mapping[int, TypedValues | ListItems] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.line_numbers)

    def format_location(self, row: int) -> str:
        """Return the source location of `row` for a message, such as "edges.csv, line 7"."""
        return f"{self.source}, {self.line_unit} {self.line_numbers[row]}"

    def get_row(self, row: int) -> list[str]:
        """Return the text of each cell in `row`."""
        return [column[row].as_py() for column in self.columns]

    def get_distinct_values(self, column: int) -> pa.Array:
        """Return the distinct texts that the rows have in `column`."""
        return get_distinct_values(self.columns[column])

    def get_typed_values(self, column: int) -> TypedValues:
        """Return the declared types of the dictionary entries of `column`, or all `UNTYPED`."""
        typed_values = self.column_types.get(column)
        if isinstance(typed_values, TypedValues):
            return typed_values
        return TypedValues.from_type(UNTYPED, len(self.columns[column].dictionary))

    def take_rows(self, rows: np.ndarray | slice) -> "Table":
        """Return the rows that a slice, an index array or a mask selects."""
        columns = [
            build_column(get_codes(column)[rows], column.dictionary) for column in self.columns
        ]
        return replace(self, columns=columns, line_numbers=self.line_numbers[rows])

    def skip_rows(self, row_count: int) -> "Table":
        """Return the table without its first `row_count` rows."""
        return self.take_rows(slice(row_count, None))

    def drop_rows(self, mask: np.ndarray) -> "Table":
        """Return the table without the rows where `mask` is true."""
        return self.take_rows(~mask) if mask.any() else self

    def select_columns(self, columns: Sequence[int]) -> "Table":
        """Return the table with only the columns at these indices, in this order."""
        column_types = {
            new_index: self.column_types[old_index]
            for new_index, old_index in enumerate(columns)
            if old_index in self.column_types
        }
        selected = [self.columns[column] for column in columns]
        return replace(self, columns=selected, column_types=column_types)

    def pad_columns(self, column_count: int) -> "Table":
        """Return the table with empty columns appended until it has `column_count`."""
        padding = [
            build_constant_column("", len(self)) for _ in range(len(self.columns), column_count)
        ]
        return replace(self, columns=self.columns + padding)

    def set_column(
        self, column: int, cells: pa.DictionaryArray, typed_values: TypedValues | None = None
    ) -> "Table":
        """Return a copy with `cells` at index `column`. The index after the last one appends."""
        columns = [*self.columns[:column], cells, *self.columns[column + 1 :]]
        column_types = dict(self.column_types)
        column_types.pop(column, None)
        if typed_values is not None:
            column_types[column] = typed_values
        return replace(self, columns=columns, column_types=column_types)

    def explode_lists(self) -> "Table":
        """Return one row for each item of each list-valued cell. An empty list gives no row."""
        table = self
        for column, items in self.column_types.items():
            if not isinstance(items, ListItems):
                continue
            codes = get_codes(table.columns[column])
            lengths = np.diff(items.offsets)[codes]
            check_limit(self.source, "rows in one table", int(lengths.sum()))
            rows = np.repeat(np.arange(len(table)), lengths)
            index_in_list = np.arange(len(rows)) - (lengths.cumsum() - lengths)[rows]
            cells = items.cells.take(items.offsets[codes[rows]] + index_in_list)
            table = table.take_rows(rows).set_column(column, cells, items.typed_values)
        return table

    def mask_equal(self, column: int, text: str) -> np.ndarray:
        """Return a mask of the rows whose cell in `column` equals `text`."""
        cells = self.columns[column]
        return expand_entry_mask(cells, pc.equal(cells.dictionary, text))

    def mask_empty(self, column: int) -> np.ndarray:
        """Return a mask of the rows whose cell in `column` is empty."""
        return self.mask_equal(column, "")

    def mask_matching(self, column: int, pattern: str) -> np.ndarray:
        """Return a mask of the rows whose cell in `column` contains a match of regex `pattern`."""
        cells = self.columns[column]
        return expand_entry_mask(cells, pc.match_substring_regex(cells.dictionary, pattern))

    def sample_cells(self, column: int, max_count: int = 200) -> list[str]:
        """Return the non-empty cells among at most `max_count` evenly spaced rows of `column`."""
        cells = self.columns[column]
        stride = len(self) // max_count + 1
        sample = cells.dictionary.take(get_codes(cells)[::stride])
        return [cell for cell in sample.to_pylist() if cell]
