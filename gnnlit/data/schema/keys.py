"""The primary and foreign keys of related tables, as a database or the user declares them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from gnnlit.data.arrow_columns import (
    join_columns,
    replace_dictionary,
    strip_column_float_suffix,
    strip_float_suffix,
)
from gnnlit.data.options import ReadContext
from gnnlit.data.parsing.attribute_values import NULL_MARKERS
from gnnlit.data.table import Table
from gnnlit.errors import GnnlitError
from gnnlit.utils.formatting import format_examples
from gnnlit.utils.names import normalise_column_name


@dataclass(frozen=True)
class RelationalTable:
    """One of several related tables: its column names, and its data rows."""

    header: list[str]
    body: Table

    def find_columns(self, names: Iterable[str]) -> tuple[int, ...]:
        """Return the index of each named column, by letters and digits; () if any is absent."""
        column_names = [normalise_column_name(name) for name in self.header]
        expected_names = [normalise_column_name(name) for name in names]
        if not set(expected_names) <= set(column_names):
            return ()
        return tuple(map(column_names.index, expected_names))

    def format_key_name(self, columns: Sequence[int]) -> str:
        """Return the names of `columns` joined by "+", which is how `--key` writes a key."""
        return "+".join(self.header[column] for column in columns)


class ForeignKey(NamedTuple):
    """A reference from `columns` of `table` to `target_columns` of the table `target`.

    If `target_columns` is empty, the reference is to the primary key of `target`.
    """

    table: str
    columns: tuple[int, ...]
    target: str
    target_columns: tuple[int, ...] = ()


@dataclass
class KeySchema:
    """The keys of a set of tables. A column is an index into its table's header.

    Attributes:
        primary_keys: The key columns of each table that has a primary key.
        foreign_keys: All references between the tables.
        overridden_columns: The (table, column) pairs that the user declared to be, or not to be, a
            foreign key. Inference skips them.
    """

    primary_keys: dict[str, tuple[int, ...]] = field(default_factory=dict)
    foreign_keys: list[ForeignKey] = field(default_factory=list)
    overridden_columns: set[tuple[str, int]] = field(default_factory=set)

    def get_foreign_keys(self, table: str) -> list[ForeignKey]:
        """Return the foreign keys that are defined in `table`, in column order."""
        return sorted(key for key in self.foreign_keys if key.table == table)

    def get_foreign_key_columns(self, table: str) -> set[int]:
        """Return the columns of `table` that belong to any foreign key."""
        return {column for key in self.get_foreign_keys(table) for column in key.columns}

    def get_linked_tables(self) -> set[str]:
        """Return the tables that are the source or the target of a foreign key."""
        return {table for key in self.foreign_keys for table in (key.table, key.target)}


def apply_key_options(
    tables: Mapping[str, RelationalTable], declared_keys: KeySchema, context: ReadContext
) -> KeySchema:
    """Return `declared_keys`, overridden by the user's `--key` options, and mark those as used.

    "Table.Column" is a primary key, "Table.Column=Other" a foreign key, and "Table.Column=" says
    that the column is no foreign key. A composite key is written "Table.year+team".
    """
    table_by_normalised_name = {normalise_column_name(name): name for name in tables}
    user_keys = KeySchema()
    for option in context.options.keys:
        qualified_name, equals_sign, target_name = option.partition("=")
        for name, table in tables.items():
            if not qualified_name.lower().startswith(f"{name.lower()}."):
                continue
            key_name = qualified_name[len(name) :]
            columns = table.find_columns([key_name]) or table.find_columns(key_name.split("+"))
            if not columns:
                continue
            context.used_keys.add(option)
            if not equals_sign:
                user_keys.primary_keys[name] = (*user_keys.primary_keys.get(name, ()), *columns)
                continue
            user_keys.overridden_columns |= {(name, column) for column in columns}
            target = table_by_normalised_name.get(normalise_column_name(target_name))
            if target is not None:
                user_keys.foreign_keys.append(ForeignKey(name, columns, target))
            elif target_name:
                raise GnnlitError(
                    f"--key {option}: there is no table {target_name!r}. Choose from "
                    f"{format_examples(tables, 30)}."
                )
    remaining_foreign_keys = [
        key
        for key in declared_keys.foreign_keys
        if not all((key.table, column) in user_keys.overridden_columns for column in key.columns)
    ]
    return KeySchema(
        primary_keys=declared_keys.primary_keys | user_keys.primary_keys,
        foreign_keys=remaining_foreign_keys + user_keys.foreign_keys,
        overridden_columns=user_keys.overridden_columns,
    )


def validate_foreign_keys(keys: KeySchema) -> None:
    """Raise `GnnlitError` unless each foreign key has as many columns as the key it refers to."""
    for key in keys.foreign_keys:
        target_column_count = len(key.target_columns or keys.primary_keys.get(key.target, ()))
        if target_column_count > len(key.columns):
            raise GnnlitError(
                f"The table {key.table!r} refers to {key.target!r}, whose key has "
                f"{target_column_count} columns. Give them all in that key's order, as in --key "
                f"{key.table}.A+B={key.target}."
            )
        if target_column_count < len(key.columns):
            raise GnnlitError(
                f"The table {key.table!r} refers to {key.target!r}, which has no matching key. "
                f"Name its key with --key {key.target}.COLUMN."
            )


def join_key_columns(table: Table, columns: Sequence[int]) -> pa.DictionaryArray:
    """Join the `columns` of a composite key into one, as "a/b"; it is "" if any of them is."""
    if len(columns) == 1:
        return table.columns[columns[0]]
    key = join_columns([strip_column_float_suffix(table.columns[index]) for index in columns], "/")
    return replace_dictionary(
        key, pc.replace_substring_regex(key.dictionary, "^/.*|.*/$|.*//.*", "")
    )


def normalise_key_values(values: pa.Array) -> pa.Array:
    """Rewrite key values such as "7.0" as "7", and replace null markers such as "n/a" by null."""
    is_null = pc.is_in(pc.utf8_lower(values), pa.array(NULL_MARKERS))
    if pc.ends_with(values, ".0").true_count:
        values = strip_float_suffix(values)
    return pc.if_else(is_null, None, values)
