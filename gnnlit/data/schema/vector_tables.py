"""Parsing of named vectors from a NumPy archive, a data frame or a table."""

import re
import zipfile
from collections.abc import Callable, Container, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from gnnlit.data.arrow_columns import get_codes
from gnnlit.data.parsing.numbers import find_required_marks, is_number, parse_number
from gnnlit.data.parsing.typed_cells import convert_frame
from gnnlit.data.schema.layout import (
    ENTITY_COLUMN_NAMES,
    HEADER_SEARCH_ROW_COUNT,
    extract_body,
    is_row_counter,
    require_nonempty_cells,
    strip_table,
)
from gnnlit.data.table import NUMBER, ListItems, Table
from gnnlit.errors import GnnlitError
from gnnlit.utils.names import normalise_column_name

FRAME_LABEL = "the data frame of vectors"
_ID_LABEL_PATTERN = re.compile(r".*([\W_](id|Id|ID)|[a-z](Id|ID))")  # user_id or userId, not valid
_ARCHIVE_ADVICE = "Save it with numpy.savez(FILE, names=[text, ...], vectors=[[number, ...], ...])."


class NamedVectors(NamedTuple):
    """Vectors in file order.

    Attributes:
        names: The entity name of each vector.
        values: [len(names), vector_dim].
        format_location: Returns the source location of a row, for messages.
    """

    names: list[str]
    values: np.ndarray
    format_location: Callable[[int], str]


def build_invalid_number_error(location: str, name: str, cell: str) -> GnnlitError:
    """Build the error for an empty or non-numeric `cell` in the vector of the entity `name`."""
    problem = f"contains {cell[:40]!r}, which is not a finite number" if cell else "lacks a value"
    return GnnlitError(
        f"{location}: the vector of {name!r} {problem}. Give each row a name and then equally many "
        "numbers and nothing else, or remove the row: a vector is optional."
    )


def read_vector_archive(path: Path) -> NamedVectors:
    """Read the arrays `names` and `vectors` from an .npz archive, without unpickling."""
    if not zipfile.is_zipfile(path):
        raise GnnlitError(f"{path} is not an archive of names and vectors. {_ARCHIVE_ADVICE}")
    try:
        with np.load(path, allow_pickle=False) as archive:
            names = archive["names"].astype(str)
            values = archive["vectors"]
    except (KeyError, ValueError, zipfile.BadZipFile) as error:
        raise GnnlitError(f"{path} cannot be read ({error.args[0]}). {_ARCHIVE_ADVICE}") from None
    if values.ndim != 2 or names.shape != values.shape[:1] or values.dtype.kind not in "biuf":
        raise GnnlitError(
            f"{path} has names of shape {names.shape} and {values.dtype.name} vectors of shape "
            f"{values.shape}; expected a row of numbers for each name. {_ARCHIVE_ADVICE}"
        )
    return NamedVectors(names.tolist(), values, lambda row: f"{path}, index {row}")


def parse_vector_frame(
    frame: pd.DataFrame, entities: Sequence[str], notes: list[str]
) -> NamedVectors | None:
    """Parse a data frame whose index or entity column names its rows, or return None if none does.

    The default index 0, 1, 2, ... names the rows only if those are exactly the `entities`. The
    vectors are the numeric columns, or one column of lists. Columns such as "name" and "id" are
    ignored.
    """
    column_names = [normalise_column_name(str(label)) for label in frame.columns]
    entity_column = _find_frame_entity_column(frame, column_names)
    labels = frame.index if entity_column is None else frame.iloc[:, entity_column]
    names = convert_frame(pd.DataFrame(labels.to_list(), dtype=object), FRAME_LABEL).columns
    if len(names) != 1:
        raise GnnlitError(
            f"{FRAME_LABEL} has {len(frame):,} rows and {frame.index.nlevels} index levels; "
            "expected a row for each vector, indexed by its entity."
        )
    row_names = names[0].to_pylist()
    has_unnamed_index = entity_column is None and frame.index.name is None
    if (
        has_unnamed_index
        and pd.api.types.is_integer_dtype(frame.index)
        and len(frame) == len(entities)
        and set(row_names).isdisjoint(entities)
    ):
        return None  # row numbers left by sorting or filtering
    if has_unnamed_index and frame.index.equals(pd.RangeIndex(len(frame))):
        if set(row_names) != set(entities):
            return None
        notes.append(f"{FRAME_LABEL}: took its index 0, 1, 2, ... as the entities' identifiers.")

    value_columns = [
        column
        for column, name in enumerate(column_names)
        if column != entity_column and name not in (*ENTITY_COLUMN_NAMES, "name")
    ]
    cells = frame.iloc[:, value_columns]
    try:
        if len(value_columns) == 1:  # its cells may be lists
            values = np.array(cells.iloc[:, 0].to_list(), float).reshape(len(frame), -1)
        else:
            values = cells.to_numpy(float, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise GnnlitError(
            f"{FRAME_LABEL} has values that are not numbers or equally long lists ({error}). Keep "
            "only the entities, as the index or a column named entity, and their vectors."
        ) from None
    return NamedVectors(row_names, values, lambda row: f"{FRAME_LABEL}, row {row + 1}")


def _find_frame_entity_column(frame: pd.DataFrame, column_names: list[str]) -> int | None:
    """Return the column of `frame` that names its entities, or None if only its index can.

    Among the index and the columns, the earliest of `ENTITY_COLUMN_NAMES` wins. Beside an unnamed
    integer index, it is a first column of strings, "node_id" or the like, or a first column with a
    label such as "user_id". `column_names` are normalised.
    """
    index_name = normalise_column_name(str(frame.index.name))
    for name in ENTITY_COLUMN_NAMES:
        if name in column_names:
            return column_names.index(name)
        if index_name in (name, f"{name}id"):
            return None
    has_label_index = any(frame.index.names) or not pd.api.types.is_integer_dtype(frame.index)
    if has_label_index or frame.empty:
        return None
    if isinstance(frame.iloc[0, 0], str):
        return 0
    for name in ENTITY_COLUMN_NAMES:
        if f"{name}id" in column_names:
            return column_names.index(f"{name}id")
    return 0 if _ID_LABEL_PATTERN.fullmatch(str(frame.columns[0])) else None


def parse_vector_table(table: Table, entities: Container[str]) -> NamedVectors:
    """Parse a table of an entity column and either numeric columns or one column of lists.

    The known `entities` help to tell a header from a first data row.
    """
    table = strip_table(table, [])
    if len(table.columns) > 2 and _is_first_column_index(table):
        table = table.select_columns(range(1, len(table.columns)))
    if len(table.columns) < 2:
        return NamedVectors([], np.empty((0, 0)), table.format_location)
    table = _move_entity_column_first(table)

    list_columns = [
        column
        for column, column_type in table.column_types.items()
        if column != 0 and isinstance(column_type, ListItems)
    ]
    if list_columns:
        table = table.select_columns([0, *list_columns])
        return _parse_list_vectors(table.skip_rows(1) if table.has_header else table)

    if _is_first_row_header(table, entities):
        header = table.get_row(0)
        body = extract_body(table, 0) if all(header[1:]) else table.skip_rows(1)
        value_columns = [
            column
            for column in range(1, len(header))
            if normalise_column_name(header[column]) != "name"
        ]
        table = body.select_columns([0, *value_columns])
    return _parse_column_vectors(table)


def _parse_column_vectors(body: Table) -> NamedVectors:
    """Parse data rows of an entity and then one number in each further column."""
    require_nonempty_cells(body, ["entity"])
    names = body.columns[0].to_pylist()
    decimal_mark = _infer_decimal_mark(body)
    values = np.empty((len(body), len(body.columns) - 1))
    for column in range(1, len(body.columns)):
        values[:, column - 1] = _parse_numeric_column(body, column, decimal_mark)
    if np.isnan(values).any():
        row, dimension = np.argwhere(np.isnan(values))[0].tolist()
        cell = body.get_row(row)[dimension + 1]
        raise build_invalid_number_error(body.format_location(row), names[row], cell)
    return NamedVectors(names, values, body.format_location)


def _parse_list_vectors(body: Table) -> NamedVectors:
    """Parse data rows of an entity and a list of numbers. A row with an empty list is skipped."""
    if len(body.columns) > 2:
        raise GnnlitError(f"{body.source} has several columns of lists. Keep only the vectors.")
    body = body.drop_rows(body.mask_empty(1))
    require_nonempty_cells(body, ["entity"])
    names = body.columns[0].to_pylist()
    items = body.explode_lists()
    _, lengths = np.unique(items.line_numbers, return_counts=True)
    is_ragged = lengths != lengths[:1]
    if is_ragged.any():
        row = int(is_ragged.argmax())
        raise GnnlitError(
            f"{body.format_location(row)}: the vector of {names[row]!r} has {lengths[row]} "
            f"numbers, and the first has {lengths[0]}. Make them equally long."
        )
    values = _parse_numeric_column(items, 1, ".").reshape(len(names), -1 if names else 0)
    return NamedVectors(names, values, body.format_location)


def _is_first_column_index(table: Table) -> bool:
    """Return whether column 0 only numbers the rows, and column 1 has the entities.

    Entity ids may be consecutive integers too, so column 1 must be named as entities or be text.
    """
    first_name, second_name, *_ = map(normalise_column_name, table.get_row(0))
    if not is_row_counter(table, 0) or first_name in ENTITY_COLUMN_NAMES:
        return False
    sample = table.columns[1][1:HEADER_SEARCH_ROW_COUNT].to_pylist()
    return second_name in ENTITY_COLUMN_NAMES or not any(map(is_number, sample))


def _move_entity_column_first(table: Table) -> Table:
    """Move the first column that row 0 names as "entity", "id" or the like to index 0."""
    names = [normalise_column_name(cell) for cell in table.get_row(0)]
    entity_column = next(
        (column for column, name in enumerate(names) if name in ENTITY_COLUMN_NAMES), 0
    )
    other_columns = [column for column in range(len(names)) if column != entity_column]
    return table.select_columns([entity_column, *other_columns])


def _is_first_row_header(table: Table, entities: Container[str]) -> bool:
    """Return whether row 0 of a vector table is a header, and not an entity with its numbers.

    An entity may be called "id", and a header may number its columns as a data frame does.
    """
    if table.has_header:
        return True
    first_cell, *other_cells = table.get_row(0)
    first_name = normalise_column_name(first_cell)
    has_no_numbers = not any(map(is_number, other_cells))
    has_entity_name = first_name in (*ENTITY_COLUMN_NAMES, "name")
    if first_cell in entities:
        return has_no_numbers and has_entity_name
    has_numbered_columns = other_cells[:2] in (["0", "1"], ["1", "2"])
    return has_no_numbers or has_entity_name or first_name == "" or has_numbered_columns


def _infer_decimal_mark(body: Table) -> str:
    """Return the decimal mark, "." or ",", of all columns but the first; raise if ambiguous."""
    value_sets = [body.get_distinct_values(column) for column in range(1, len(body.columns))]
    if not any(pc.match_substring(values, ",").true_count for values in value_sets):
        return "."
    marks = find_required_marks(text for values in value_sets for text in values.to_pylist())
    if len(marks) == 1:
        return marks.pop()
    row, cell = next(
        (row, cell) for row in range(len(body)) for cell in body.get_row(row)[1:] if "," in cell
    )
    raise GnnlitError(
        f"{body.format_location(row)}: cannot tell what the comma in {cell[:40]!r} means. Put each "
        "number in a separate column, with a decimal point and no thousands separator."
    )


def _parse_numeric_column(table: Table, column: int, decimal_mark: str) -> np.ndarray:
    """Parse `column` as float64 [row_count], with NaN where invalid.

    Typed numbers are used exactly. Only the texts that pandas rejects take the slow parser.
    """
    typed_values = table.get_typed_values(column)
    texts = table.columns[column].dictionary.to_pandas()
    values = typed_values.numbers.copy()
    is_text = typed_values.types != NUMBER
    values[is_text] = pd.to_numeric(texts[is_text], errors="coerce").to_numpy(float)
    needs_slow_parser = is_text & np.isnan(values) if decimal_mark == "." else is_text
    values[needs_slow_parser] = [
        parse_number(text, decimal_mark) for text in texts[needs_slow_parser]
    ]
    return values[get_codes(table.columns[column])]
