"""The reader of SQLite databases, with the primary and foreign keys that their schema declares."""

import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from itertools import chain, groupby
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

from gnnlit.data import files
from gnnlit.data.options import ReadContext
from gnnlit.data.parsing.typed_cells import build_typed_table
from gnnlit.data.readers.components import ComponentFormat, identify_component
from gnnlit.data.schema.keys import ForeignKey, KeySchema
from gnnlit.data.schema.table_collections import parse_table_collection
from gnnlit.data.source_tables import SourceTables
from gnnlit.data.table import Table
from gnnlit.utils.limits import check_limit

_MAGIC_BYTES = b"SQLite format 3\0"
_WAL_VERSION_OFFSET = 18  # this header byte is 2 in write-ahead-log mode
# Views are redundant, and so are virtual tables and their shadow tables, such as a search index's.
_TABLE_NAMES_QUERY = """
    SELECT name FROM sqlite_master AS candidate
    WHERE type = 'table' AND name NOT GLOB 'sqlite_*' AND NOT EXISTS (
        SELECT 1 FROM sqlite_master WHERE sql LIKE 'CREATE VIRTUAL%'
        AND (candidate.name = name OR candidate.name GLOB name || '_*')
    ) ORDER BY name
"""
_FOREIGN_KEYS_QUERY = (
    'SELECT id, "table", "from", "to" FROM pragma_foreign_key_list(?) ORDER BY id, seq'
)


class _ColumnInfo(NamedTuple):
    """A column's declaration. `key_position` is its 1-based position in the primary key, or 0."""

    name: str
    declared_type: str
    key_position: int


class Sqlite(ComponentFormat, name="sqlite"):
    """An SQLite database, recognised by its suffix or its header. It is never modified."""

    suffixes = (".sqlite", ".sqlite3", ".db")
    errors = (sqlite3.Error,)

    @classmethod
    def can_read(cls, source: object) -> bool:
        if not (isinstance(source, Path) and source.is_file()):
            return False
        return super().can_read(source) or files.read_prefix(source).startswith(_MAGIC_BYTES)

    def parse_tables(self) -> dict[str, Table]:
        with self._open_connection() as connection:
            names = self._count_rows(connection)
            return {name: self._fetch_table(connection, name) for name in names}

    def read_graph(self, context: ReadContext) -> SourceTables:
        """Read the tables by their declared keys, or as splits if they are named so."""
        with self.explained(), self._open_connection() as connection:
            row_counts = self._count_rows(connection)
            columns = {name: _fetch_column_info(connection, name) for name in row_counts}
            keys = _fetch_declared_keys(connection, columns)
            # A table with two foreign keys may be a junction table, whose rows are edges.
            entity_count = sum(
                row_counts[name]
                for name in keys.get_linked_tables()
                if len(keys.get_foreign_keys(name)) != 2
            )
            check_limit(self.label, "entities", entity_count)
            tables = {name: self._fetch_table(connection, name) for name in row_counts}
        if keys.foreign_keys or "train" not in map(identify_component, tables):
            return parse_table_collection(self.label, tables, context, keys)
        return self.interpret_tables(tables, context)

    def _count_rows(self, connection: sqlite3.Connection) -> dict[str, int]:
        """Return the row count of each ordinary table; raise if one exceeds the limit."""
        row_counts = {}
        for (name,) in connection.execute(_TABLE_NAMES_QUERY).fetchall():
            query = f"SELECT count(*) FROM {_quote_identifier(name)}"
            (row_counts[name],) = connection.execute(query).fetchone()
            check_limit(f"{self.label}, table {name}", "rows in one table", row_counts[name])
        return row_counts

    @contextmanager
    def _open_connection(self) -> Iterator[sqlite3.Connection]:
        """Open the database read-only, or in memory if the file is compressed."""
        path = self.source.resolve()
        if files.is_compressed(path):
            connection = sqlite3.connect(":memory:")
            connection.deserialize(files.read_bytes(path))
        else:
            # In WAL mode even a read-only connection creates -wal and -shm files, unless it is
            # immutable. That is safe if no log exists.
            is_wal_mode = files.read_prefix(path).startswith(b"\2", _WAL_VERSION_OFFSET)
            is_immutable = is_wal_mode and not path.with_name(f"{path.name}-wal").exists()
            uri = f"{path.as_uri()}?mode=ro&immutable={is_immutable}"
            connection = sqlite3.connect(uri, uri=True)
        if self.encoding != "utf-8":
            connection.text_factory = lambda text: text.decode(self.encoding)
        with closing(connection):
            yield connection

    def _fetch_table(self, connection: sqlite3.Connection, name: str) -> Table:
        """Read all rows of the database table `name`, with their types."""
        column_infos = _fetch_column_info(connection, name)
        column_names = [info.name for info in column_infos]
        selection = ", ".join(map(_quote_identifier, column_names))
        rows = connection.execute(f"SELECT {selection} FROM {_quote_identifier(name)}")
        try:
            cells = list(chain.from_iterable(rows))
        except sqlite3.OperationalError as error:
            if "decode" in str(error):
                raise UnicodeError from None
            raise
        columns: list[Any] = []
        for index, info in enumerate(column_infos):
            column = cells[index :: len(column_infos)]
            if info.declared_type.upper().startswith("BOOL"):  # SQLite stores these as 0 and 1
                column = [{0: False, 1: True}.get(cell, cell) for cell in column]
            columns.append(column)
        return build_typed_table(f"{self.label}, table {name}", columns, column_names)


def _quote_identifier(name: str) -> str:
    """Quote a table or column name for use in SQL."""
    return '"' + name.replace('"', '""') + '"'


def _fetch_column_info(connection: sqlite3.Connection, table_name: str) -> list[_ColumnInfo]:
    """Return the declaration of each column of a table, including generated columns."""
    rows = connection.execute("SELECT name, type, pk FROM pragma_table_xinfo(?)", [table_name])
    return [_ColumnInfo(*row) for row in rows]


def _fetch_declared_keys(
    connection: sqlite3.Connection, columns_by_table: Mapping[str, list[_ColumnInfo]]
) -> KeySchema:
    """Read the primary and foreign keys of the tables, as column indices.

    Names match case-insensitively, as in SQLite. SQLite also allows a foreign key to a table or
    column that does not exist; such a key is skipped.
    """
    keys = KeySchema()
    table_by_lower_name = {table.lower(): table for table in columns_by_table}
    column_indices = {
        table: {info.name.lower(): index for index, info in enumerate(infos)}
        for table, infos in columns_by_table.items()
    }
    for table, infos in columns_by_table.items():
        index_by_key_position = {
            info.key_position: index for index, info in enumerate(infos) if info.key_position
        }
        if index_by_key_position:
            keys.primary_keys[table] = tuple(
                index for _, index in sorted(index_by_key_position.items())
            )
        for _, rows in groupby(connection.execute(_FOREIGN_KEYS_QUERY, [table]), itemgetter(0)):
            _, target_tables, from_names, to_names = zip(*rows, strict=True)
            target = table_by_lower_name.get(target_tables[0].lower())
            target_names = [name.lower() for name in to_names if name]
            if not target or not all(name in column_indices[target] for name in target_names):
                continue
            columns = tuple(column_indices[table][name.lower()] for name in from_names)
            target_columns = tuple(column_indices[target][name] for name in target_names)
            keys.foreign_keys.append(ForeignKey(table, columns, target, target_columns))
    return keys
