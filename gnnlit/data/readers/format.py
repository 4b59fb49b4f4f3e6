"""The base classes of the readers of input formats."""

import csv
import lzma
import os
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, ClassVar, TypeAlias
from zipfile import BadZipFile

import numpy as np
import pandas as pd
import pyarrow as pa

from gnnlit.data import file_limits, files
from gnnlit.data.options import ReadContext, validate_encoding
from gnnlit.data.parsing.typed_cells import convert_frame
from gnnlit.data.schema.edge_tables import parse_edge_table
from gnnlit.data.schema.layout import TRIPLE_ROLES, select_role_columns, strip_table
from gnnlit.data.schema.literal_tables import parse_literal_table, parse_text_table
from gnnlit.data.schema.table_collections import find_literal_tables, list_multicolumn_tables
from gnnlit.data.source_tables import LiteralTable, SourceTables
from gnnlit.data.table import Table
from gnnlit.errors import GnnlitError
from gnnlit.roles import Role
from gnnlit.utils.formatting import format_examples

TableSource: TypeAlias = str | os.PathLike[str] | pd.DataFrame | np.ndarray | Sequence[Any]

_ADVICE_BY_UNSUPPORTED_SUFFIX = {
    **dict.fromkeys((".xls", ".xlsb", ".ods", ".numbers"), "Save it as .xlsx or as CSV."),
    **dict.fromkeys((".zip", ".tar", ".tgz", ".7z"), "Extract it and give the directory."),
    **dict.fromkeys((".gexf", ".gml", ".gephi", ".dot"), "Export the graph as GraphML."),
    **dict.fromkeys((".npy", ".npz", ".pt", ".pkl"), "Load it in Python and pass the object."),
    **dict.fromkeys((".feather", ".arrow", ".orc", ".avro"), "Save it as Parquet."),
    **dict.fromkeys((".sql", ".duckdb", ".mdb", ".accdb"), "Export its tables as CSV files."),
}
_READ_ERRORS = (
    OSError,
    EOFError,
    ValueError,
    csv.Error,
    lzma.LZMAError,
    zlib.error,
    BadZipFile,
    pa.ArrowException,
)


class Format(Role):
    """A reader of `self.source`. A subclass for files of tables needs only `suffixes` and `frame`.

    Attributes:
        suffixes: The file suffixes that it reads, in lower case and with the dot.
        holds_tables: Whether the format stores tables, as opposed to a graph.
        errors: The exception types with which its library rejects a file.
    """

    registry: ClassVar[dict[str, Any]] = {}
    title = "format"
    suffixes: ClassVar[tuple[str, ...]] = ()
    holds_tables: ClassVar[bool] = True
    errors: ClassVar[tuple[type[Exception], ...]] = ()

    def __init__(self, source: Any, encoding: str) -> None:
        self.source = source
        self.encoding = encoding

    @classmethod
    def can_read(cls, source: object) -> bool:
        """Return whether this class reads `source`, which is a path or an object in memory."""
        return is_file_with_suffix(source, *cls.suffixes)

    @classmethod
    def find_reader_class(cls, source: object) -> "type[Format] | None":
        """Return the last registered class that can read `source`, so that plugins override."""
        label = str(source) if isinstance(source, Path) else "The data"
        with _translate_read_errors(label, "utf-8"):
            for reader_class in reversed(cls.registry.values()):
                if reader_class.can_read(source):
                    return reader_class
        return None

    @classmethod
    def open(cls, source: object, encoding: str) -> "Format":
        """Create the matching reader for a path or an object, and check a file's size limits."""
        validate_encoding(encoding)
        if isinstance(source, str | os.PathLike):
            path = Path(source).expanduser()
            source = path if path.is_dir() else files.resolve_input_file(path)
        reader_class = cls.find_reader_class(source) or cls._get_fallback_class(source)
        reader = reader_class(source, encoding)
        if isinstance(source, Path) and source.is_file():
            with reader.explained():
                reader.check_limits()
        return reader

    @classmethod
    def _get_fallback_class(cls, source: object) -> "type[Format]":
        """Return the delimited-text reader for an unrecognised file; raise if it cannot be text."""
        if not isinstance(source, Path):
            raise GnnlitError(
                f"Cannot read from a {type(source).__name__}. Give a name, a path, a data frame, "
                "an array or list of triples, a dictionary of tables, or a DGL or NetworkX graph."
            )
        suffix = files.get_format_suffix(source)
        if advice := _ADVICE_BY_UNSUPPORTED_SUFFIX.get(suffix):
            raise GnnlitError(f"{source}: gnnlit does not read {suffix} files. {advice}")
        return cls.get_registered_class("delimited")

    @property
    def label(self) -> str:
        """The name of the source in messages."""
        return str(self.source)

    def check_limits(self) -> None:
        """Raise `GnnlitError` if the source file exceeds a size limit, before it is parsed."""
        file_limits.check_size(self.source)

    def explained(self) -> AbstractContextManager[None]:
        """Return a context that translates a library's error into one that names the file."""
        return _translate_read_errors(self.label, self.encoding, *self.errors)

    def frame(self) -> pd.DataFrame:
        """Read the rows as a data frame, whose column labels are the header if there is one."""
        raise GnnlitError(f"{self.label} contains a graph; expected a table. Give a CSV file.")

    def parse_table(self) -> Table:
        """Parse the source as one table. Subclasses override this; callers use `read_table`."""
        return convert_frame(self.frame(), self.label)

    def read_table(self) -> Table:
        """Read the source as one table, and translate library errors into `GnnlitError`."""
        with self.explained():
            return self.parse_table()

    def read_graph(self, context: ReadContext) -> SourceTables:
        """Read the source's edges and literals. By default it is a single edge list."""
        return SourceTables([parse_edge_table(self.read_table(), context)])

    def read_queries(self) -> Table:
        """Read the columns head, relation and tail, of which any may be empty or absent."""
        table = strip_table(self.read_table(), [], keep_empty_columns=True)
        return select_role_columns(table, TRIPLE_ROLES, [], allow_missing=True)

    def read_literal_tables(
        self, entities: pa.Array, attributes: Collection[str], context: ReadContext
    ) -> list[LiteralTable]:
        """Read the source as literals, with one `LiteralTable` for each table that it contains.

        The known `entities` and `attributes` are used to infer whether the layout is long or wide.
        `context` supplies the reading options, and collects the notes.
        """
        return [parse_literal_table(self.read_table(), entities, attributes, context)]

    def read_as_split(self, context: ReadContext) -> SourceTables:
        """Read the source as one split of a larger source, such as {"train": source}."""
        return self.read_graph(context)

    def read_text_table(self, attribute: str, context: ReadContext) -> LiteralTable:
        """Read the source as rows of an entity and a text, which is its value of `attribute`."""
        return parse_text_table(self.read_table(), attribute, context.notes)


class MultiTableFormat(Format):
    """A format that may contain several named tables. A subclass implements `parse_tables`."""

    def parse_tables(self) -> Mapping[str, Table]:
        """Parse every table, by name. Subclasses override this; callers use `read_tables`."""
        raise NotImplementedError

    def read_tables(self) -> Mapping[str, Table]:
        """Read every table, by name, and translate library errors into `GnnlitError`."""
        with self.explained():
            return self.parse_tables()

    def parse_table(self) -> Table:
        """Return the only table with several columns, or else the only non-empty table."""
        tables = self.read_tables()
        names = list_multicolumn_tables(tables) or [name for name in tables if len(tables[name])]
        if len(names) != 1:
            raise GnnlitError(
                f"{self.label} has {len(names)} tables ({format_examples(names) or 'none'}); "
                "expected one. Save that table in a separate file."
            )
        return tables[names[0]]

    def read_literal_tables(
        self, entities: pa.Array, attributes: Collection[str], context: ReadContext
    ) -> list[LiteralTable]:
        """Read the only table as literals, or else each table that describes `entities`."""
        tables = self.read_tables()
        if len(tables) == 1:
            [table] = tables.values()
            return [parse_literal_table(table, entities, attributes, context)]
        literal_tables = find_literal_tables(self.label, tables, attributes, context, entities)
        if not literal_tables:
            raise GnnlitError(
                f"{self.label}: none of its tables is about the graph's entities, which look like "
                f"{format_examples(entities[:4].to_pylist())}. Use the same identifiers in both."
            )
        return literal_tables


def is_file_with_suffix(source: object, *suffixes: str) -> bool:
    """Return whether `source` is the path of a file, compressed or not, with one of `suffixes`."""
    return (
        isinstance(source, Path)
        and files.get_format_suffix(source) in suffixes
        and source.is_file()
    )


def read_table(source: TableSource, encoding: str) -> Table:
    """Read a file or an in-memory table, in any registered format, as one `Table` of text."""
    return Format.open(source, encoding).read_table()


@contextmanager
def _translate_read_errors(
    label: str, encoding: str, *extra_errors: type[Exception]
) -> Iterator[None]:
    """Translate memory, decoding and parsing errors into a `GnnlitError` that names `label`."""
    try:
        yield
    except MemoryError:
        raise GnnlitError(f"{label} does not fit in memory. Use a subset of the data.") from None
    except (*_READ_ERRORS, *extra_errors) as error:
        if isinstance(error, UnicodeError) or "invalid UTF8" in str(error):
            raise GnnlitError(
                f"{label} is not {encoding.upper()} text. Save it as UTF-8, or name "
                "its encoding with --encoding (Windows programs often write cp1252 or utf-16)."
            ) from None
        raise GnnlitError(
            f"{label} cannot be read: {str(error).rstrip('.')}. Correct the file, or give it the "
            "suffix of its actual format."
        ) from None
