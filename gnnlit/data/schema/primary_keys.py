"""Inference of undeclared primary keys from the names and the values of columns."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnnlit.data.arrow_columns import count_members, get_distinct_values
from gnnlit.data.schema.keys import KeySchema, RelationalTable, join_key_columns
from gnnlit.data.table import Table
from gnnlit.utils.names import list_singular_forms, normalise_column_name

KEY_AFFIXES = ("id", "key", "code", "uuid", "pk")
PRIMARY_KEY_NAMES = (*KEY_AFFIXES, "no", "number")
KEY_SUFFIX_PATTERN = re.compile(r"[\W_](?i:id|key|fk)$|(?<=[a-z0-9])(?:Id|ID|Key)$")
ORDINAL_PATTERN = re.compile(r"(?<=[a-z])(_?[12]|_[ab])(?=_?(?i:id)$|$)")  # user1, user_b_id
ENDPOINT_NAME_PATTERN = re.compile("(source|target|from|to|src|dst)(id)?")
NUMBER_PATTERN = r"^[-+]?[\d.]+$"


def infer_primary_keys(tables: Mapping[str, RelationalTable], keys: KeySchema) -> None:
    """Add to `keys` a primary key for each table that has none declared and has a likely one."""
    for name, table in tables.items():
        if name in keys.primary_keys:
            continue
        column = _find_primary_key_column(name, tables, keys)
        if column is not None:
            keys.primary_keys[name] = _extend_to_composite_key(table, column)


def is_named_after_table(column_name: str, table_name: str, affixes: Sequence[str]) -> bool:
    """Return whether `column_name` is the table's name, singular or not, with one of `affixes`.

    For example, album_id and id_album are named after the table Albums.
    """
    normalised_name = normalise_column_name(column_name)
    return any(
        normalised_name in (stem + affix, affix + stem)
        for stem in list_singular_forms(table_name)
        for affix in affixes
    )


def _find_primary_key_column(
    name: str, tables: Mapping[str, RelationalTable], keys: KeySchema
) -> int | None:
    """Return the column of table `name` that is named as its key, or else 0 if that qualifies.

    Column 0 must be unique, and be neither a foreign key nor a numeric measurement.
    """
    header, body = tables[name].header, tables[name].body
    for key_name in PRIMARY_KEY_NAMES:
        for column, column_name in enumerate(header):
            has_key_name = normalise_column_name(column_name) == key_name or is_named_after_table(
                column_name, name, [key_name]
            )
            # A column "id" with duplicates is later extended to a composite key, or rejected.
            if has_key_name and (key_name == "id" or _is_unique_and_complete(body.columns[column])):
                return column

    first_name = normalise_column_name(header[0])
    name_without_ordinal = ORDINAL_PATTERN.sub("", header[0])
    is_foreign_key = (
        (name, 0) in keys.overridden_columns
        or ENDPOINT_NAME_PATTERN.fullmatch(first_name) is not None
        or any(
            is_named_after_table(name_without_ordinal, other_name, ("", *KEY_AFFIXES))
            for other_name in tables
            if other_name != name
        )
        or _is_first_column_key_of_other_table(name, tables)
    )
    is_numeric = body.mask_matching(0, NUMBER_PATTERN).all()
    is_measurement = is_numeric and not first_name.endswith(PRIMARY_KEY_NAMES)
    if is_foreign_key or is_measurement or not _is_unique_and_complete(body.columns[0]):
        return None
    return 0


def _is_first_column_key_of_other_table(name: str, tables: Mapping[str, RelationalTable]) -> bool:
    """Return whether the first column of table `name`, such as playerID, is another table's key.

    Of the tables that start with a unique column of that name and most of these values, the key
    belongs to the one with the most rows, and then with the fewest id columns.
    """
    table = tables[name]
    if not KEY_SUFFIX_PATTERN.search(table.header[0]) or _is_first_column_row_number(table.body):
        return False
    column_name = normalise_column_name(table.header[0])
    ids = table.body.get_distinct_values(0)
    priorities = {
        other_name: (
            len(other.body),
            -sum(KEY_SUFFIX_PATTERN.search(cell) is not None for cell in other.header),
        )
        for other_name, other in tables.items()
        if normalise_column_name(other.header[0]) == column_name
        and _is_unique_and_complete(other.body.columns[0])
        and count_members(ids, other.body.get_distinct_values(0)) > len(table.body) / 2
    }
    return max(priorities, key=priorities.__getitem__, default=name) != name


def _is_first_column_row_number(body: Table) -> bool:
    """Return whether column 0 has distinct integers from 0 to `len(body)`, like a row_id."""
    row_numbers = pa.array(np.arange(len(body) + 1)).cast(pa.string())
    return count_members(body.get_distinct_values(0), row_numbers) == len(body)


def _extend_to_composite_key(table: RelationalTable, key_column: int) -> tuple[int, ...]:
    """Return `(key_column,)`, or a pair of columns if its values repeat throughout the table.

    The pair is used if exactly one other id column makes it unique, as yearID does with teamID.
    """
    if len(table.body.get_distinct_values(key_column)) > len(table.body) / 2:
        return (key_column,)
    pairs = [
        tuple(sorted((key_column, column)))
        for column, column_name in enumerate(table.header)
        if column != key_column and KEY_SUFFIX_PATTERN.search(column_name)
    ]
    unique_pairs = [
        pair for pair in pairs if _is_unique_and_complete(join_key_columns(table.body, pair))
    ]
    return unique_pairs[0] if len(unique_pairs) == 1 else (key_column,)


def _is_unique_and_complete(column: pa.DictionaryArray) -> bool:
    """Return whether `column` has no duplicate and no empty cell."""
    values = get_distinct_values(column)
    return len(values) == len(column) and pc.equal(values, "").true_count == 0
