"""Conversion of data frames and Python values into a `Table`, keeping types and exact numbers."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from types import NoneType
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gnnlit.data.arrow_columns import build_column, encode_text_column, get_codes, to_numpy
from gnnlit.data.parsing.dates import to_fractional_years
from gnnlit.data.table import DATE, NUMBER, STRING, UNTYPED, ListItems, Table, TypedValues

Cells: TypeAlias = pa.Array | pa.ChunkedArray | list[Any]

_LIST_TYPES = (list, tuple, set, frozenset, np.ndarray)
_LIST_PLACEHOLDER = "[...]"  # the text of a cell that holds a non-empty list
_INT64_BOUND = 2.0**63


class _TypedColumn(NamedTuple):
    """A dictionary-encoded column, the types of its entries, and its items if it holds lists."""

    cells: pa.DictionaryArray
    typed_values: TypedValues
    list_items: ListItems | None = None


def convert_frame(frame: pd.DataFrame, source: str) -> Table:
    """Convert a data frame to a `Table`. A named or non-integer index becomes its first column."""
    if any(frame.index.names) or not pd.api.types.is_integer_dtype(frame.index):
        frame = frame.reset_index(allow_duplicates=True)
    has_column_names = list(frame.columns) != list(range(frame.shape[1]))
    columns = [_convert_series(series) for _, series in frame.items()]
    column_names = list(map(str, frame.columns)) if has_column_names else None
    return build_typed_table(source, columns, column_names)


def convert_records(records: Sequence[Any], source: str) -> Table:
    """Convert rows to a `Table`. If all are mappings, their keys become the column names."""
    if all(isinstance(record, Mapping) for record in records):
        keys = dict.fromkeys(chain.from_iterable(records))
        columns: list[Cells] = [[record.get(key) for record in records] for key in keys]
        return build_typed_table(source, columns, list(map(str, keys)))
    rows = [record if isinstance(record, _LIST_TYPES) else [record] for record in records]
    return build_typed_table(source, transpose_rows(rows), None)


def transpose_rows(rows: Sequence[Any]) -> list[list[Any]]:
    """Convert a sequence of rows to a list of columns, padding short rows with None."""
    column_count = max(map(len, rows), default=0)
    return [
        [row[column] if column < len(row) else None for row in rows]
        for column in range(column_count)
    ]


def build_typed_table(
    source: str, columns: Sequence[Cells], column_names: Sequence[str] | None
) -> Table:
    """Build a `Table` from columns of typed values.

    `column_names` become row 0, so that the same layout rules serve typed sources and text. With
    names, a column of records is flattened into one column per field.
    """
    row_count = len(columns[0]) if columns else 0
    if column_names is None:
        typed_columns = [_encode_column(cells) for cells in columns]
    else:
        fields = list(chain.from_iterable(map(_flatten_records, column_names, columns)))
        typed_columns = _mark_digit_strings([_encode_column(cells) for _, cells in fields])
        typed_columns = [
            _prepend_column_name(column, name)
            for column, (name, _) in zip(typed_columns, fields, strict=True)
        ]
    return Table(
        source,
        [column.cells for column in typed_columns],
        line_numbers=np.arange(0 if column_names else 1, row_count + 1),
        line_unit="row",
        has_header=bool(column_names),
        column_types={
            index: column.typed_values if column.list_items is None else column.list_items
            for index, column in enumerate(typed_columns)
        },
    )


def _convert_series(series: pd.Series) -> Cells:
    """Convert a series to an Arrow array, or to a list if its values may differ in type."""
    if series.dtype == object:
        return series.tolist()
    try:
        return pa.array(series, from_pandas=True)
    except pa.ArrowException:  # such as categories of several types
        return series.tolist()


def _flatten_records(column_name: str, cells: Cells) -> Iterable[tuple[str, Cells]]:
    """Split a column of records, recursively, into (name, cells) pairs such as "address.city"."""
    cells_by_field: dict[Any, Cells]
    if isinstance(cells, list):
        if not any(issubclass(cell_type, Mapping) for cell_type in set(map(type, cells))):
            return [(column_name, cells)]
        records = [cell if isinstance(cell, Mapping) else {"": cell} for cell in cells]
        keys = dict.fromkeys(
            key for record in records for key, value in record.items() if value is not None
        )
        cells_by_field = {key: [record.get(key) for record in records] for key in keys}
    elif pa.types.is_struct(cells.type):
        cells_by_field = {field.name: pc.struct_field(cells, field.name) for field in cells.type}
    else:
        return [(column_name, cells)]
    field_names = [f"{column_name}.{key}".removesuffix(".") for key in cells_by_field]
    return chain.from_iterable(map(_flatten_records, field_names, cells_by_field.values()))


def _encode_column(cells: Cells) -> _TypedColumn:
    """Dictionary-encode a Python list or an Arrow array as text, and record its value types."""
    return _encode_python_column(cells) if isinstance(cells, list) else _encode_arrow_column(cells)


def _encode_python_column(cells: list[Any]) -> _TypedColumn:
    """Dictionary-encode Python values as text. They may be lists, or differ in type."""
    cell_types = set(map(type, cells)) - {NoneType}
    if any(issubclass(cell_type, _LIST_TYPES) for cell_type in cell_types):
        lists = [_to_list(cell) for cell in cells]
        items = _encode_python_column(list(chain.from_iterable(lists)))
        return _build_list_column(list(map(len, lists)), items)
    if len(cell_types) > 1:
        return _encode_mixed_column(cells)
    try:
        return _encode_arrow_column(pa.array(cells, from_pandas=True))
    except (pa.ArrowException, OverflowError):  # a type that Arrow lacks
        return _encode_arrow_column(pa.array([_to_text(cell) for cell in cells], pa.string()))


def _encode_mixed_column(cells: list[Any]) -> _TypedColumn:
    """Encode the cells of each Python type separately, and concatenate their dictionaries."""
    rows_by_type = defaultdict(list)
    for row, cell in enumerate(cells):
        rows_by_type[type(cell)].append(row)
    codes = np.empty(len(cells), np.int32)
    chunks = []
    offset = 0
    for rows in rows_by_type.values():
        chunk = _encode_python_column([cells[row] for row in rows])
        codes[rows] = offset + get_codes(chunk.cells)
        offset += len(chunk.cells.dictionary)
        chunks.append(chunk)
    texts = pa.concat_arrays([chunk.cells.dictionary for chunk in chunks])
    typed_values = TypedValues.concatenate([chunk.typed_values for chunk in chunks])
    return _TypedColumn(build_column(codes, texts), typed_values)


def _to_list(cell: Any) -> list[Any]:
    """Return the items of a list-like cell, [] for a null, and [cell] for a scalar."""
    if isinstance(cell, _LIST_TYPES):
        return list(cell)
    return [] if pd.isna(cell) else [cell]


def _to_text(cell: Any) -> str | None:
    """Return `str(cell)` with lone surrogates replaced, or None for a null."""
    return None if pd.isna(cell) else str(cell).encode(errors="replace").decode()


def _encode_arrow_column(cells: pa.Array | pa.ChunkedArray) -> _TypedColumn:
    """Dictionary-encode an Arrow array of any type as text, and record its value types."""
    if isinstance(cells, pa.ChunkedArray):
        cells = cells.combine_chunks()
    dtype = cells.type
    if pa.types.is_dictionary(dtype):
        return _encode_categorical_column(cells)
    if (
        pa.types.is_list(dtype)
        or pa.types.is_large_list(dtype)
        or pa.types.is_fixed_size_list(dtype)
    ):
        lengths = pc.list_value_length(cells).fill_null(0).to_numpy()
        return _build_list_column(lengths, _encode_arrow_column(cells.flatten()))
    if isinstance(dtype, pa.BaseExtensionType) and dtype.extension_name == "pandas.period":
        return _encode_arrow_column(pa.array(cells.to_pandas().dt.start_time))
    if pa.types.is_nested(dtype) or isinstance(dtype, pa.BaseExtensionType):
        return _encode_arrow_column(pa.array(map(_to_text, cells.to_pylist()), pa.string()))
    if pa.types.is_float16(dtype):
        cells = cells.cast(pa.float32())
    if (
        pa.types.is_integer(dtype)
        or pa.types.is_floating(dtype)
        or pa.types.is_decimal(dtype)
        or pa.types.is_duration(dtype)
    ):
        return _encode_numeric_column(cells, NUMBER)
    if pa.types.is_timestamp(dtype) or pa.types.is_date(dtype):
        return _encode_numeric_column(cells, DATE)
    try:
        column = encode_text_column(cells)
    except pa.ArrowInvalid:  # binary data, such as an image
        column = encode_text_column(pa.nulls(len(cells)))
    value_type = STRING if pa.types.is_boolean(dtype) else UNTYPED
    return _TypedColumn(column, TypedValues.from_type(value_type, len(column.dictionary)))


def _encode_numeric_column(cells: pa.Array, value_type: int) -> _TypedColumn:
    """Dictionary-encode numbers, durations or dates as text, and keep their float64 values.

    `value_type` is `NUMBER` or `DATE`. A duration is in seconds, and a date a fractional year.
    """
    column = cells.dictionary_encode(null_encoding="encode")
    values = column.dictionary
    if value_type == DATE:
        numbers = to_fractional_years(to_numpy(values))
    elif pa.types.is_duration(values.type):
        numbers = to_numpy(values) / np.timedelta64(1, "s")
    else:
        numbers = to_numpy(values.cast(pa.float64(), safe=False))
    texts = values.cast(pa.string())
    if pa.types.is_floating(values.type):  # pandas converts integer ids to floats beside a null
        is_integer = (np.trunc(numbers) == numbers) & (np.abs(numbers) < _INT64_BOUND)
        integer_texts = pa.array(numbers[is_integer].astype(np.int64)).cast(pa.string())
        texts = pc.replace_with_mask(texts, pa.array(is_integer), integer_texts)
    types = np.where(np.isfinite(numbers), value_type, UNTYPED).astype(np.int8)
    return _TypedColumn(
        build_column(get_codes(column), texts.fill_null("")), TypedValues(types, numbers)
    )


def _encode_categorical_column(cells: pa.DictionaryArray) -> _TypedColumn:
    """Encode an Arrow dictionary array as text. Numeric categories get the type `STRING`."""
    categories = cells.dictionary
    labels = _encode_arrow_column(pa.concat_arrays([categories, pa.nulls(1, categories.type)]))
    label_indices = cells.indices.cast(pa.int32()).fill_null(len(categories))
    label_types = labels.typed_values.types
    types = np.where(label_types == NUMBER, STRING, label_types).astype(np.int8)
    return _TypedColumn(labels.cells.take(label_indices), labels.typed_values._replace(types=types))


def _build_list_column(lengths: Sequence[int], items: _TypedColumn) -> _TypedColumn:
    """Build a list-valued column whose row i has the next `lengths[i]` rows of `items`.

    Each row gets its own dictionary entry. Nested lists are flattened.
    """
    offsets = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
    if items.list_items is None:
        list_items = ListItems(offsets, items.cells, items.typed_values)
    else:
        list_items = items.list_items._replace(offsets=items.list_items.offsets[offsets])
    texts = pc.if_else(np.diff(list_items.offsets) > 0, _LIST_PLACEHOLDER, "")
    cells = build_column(np.arange(len(texts)), texts)
    return _TypedColumn(cells, TypedValues.from_type(UNTYPED, len(texts)), list_items)


def _mark_digit_strings(columns: list[_TypedColumn]) -> list[_TypedColumn]:
    """Give text columns of digits the type `STRING`, if any other column has typed numbers.

    A source that can store numbers as numbers stores digits as text deliberately, as codes.
    """
    if not any((column.typed_values.types == NUMBER).any() for column in columns):
        return columns
    return [
        column._replace(typed_values=TypedValues.from_type(STRING, len(column.typed_values.types)))
        if _is_digit_text(column)
        else column
        for column in columns
    ]


def _is_digit_text(column: _TypedColumn) -> bool:
    """Return whether every entry of `column` is untyped, and empty or made of ASCII digits."""
    texts = column.cells.dictionary
    is_digits = pc.or_(pc.ascii_is_decimal(texts), pc.equal(texts, ""))
    return bool((column.typed_values.types == UNTYPED).all()) and is_digits.false_count == 0


def _prepend_column_name(column: _TypedColumn, name: str) -> _TypedColumn:
    """Insert `name` as row 0 of `column`, with a new untyped dictionary entry."""
    texts = pa.concat_arrays([column.cells.dictionary, encode_text_column([name]).dictionary])
    cells = build_column(np.concatenate([[len(texts) - 1], get_codes(column.cells)]), texts)
    typed_values = TypedValues.concatenate([column.typed_values, TypedValues.from_type(UNTYPED, 1)])
    list_items = column.list_items
    if list_items is not None:
        offsets = np.append(list_items.offsets, list_items.offsets[-1])
        list_items = list_items._replace(offsets=offsets)
    return _TypedColumn(cells, typed_values, list_items)
