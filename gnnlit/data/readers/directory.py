"""The reader of a directory of splits and literal files, or of related tables."""

import re
from collections.abc import Iterable
from pathlib import Path

from gnnlit.data import files
from gnnlit.data.options import ReadContext
from gnnlit.data.readers.components import (
    ComponentFormat,
    defer_literal_components,
    identify_component,
    read_components,
)
from gnnlit.data.readers.format import Format, MultiTableFormat
from gnnlit.data.schema.table_collections import parse_table_collection
from gnnlit.data.source_tables import SPLITS, SourceTables
from gnnlit.data.table import Table
from gnnlit.errors import GnnlitError
from gnnlit.utils.formatting import format_count, format_examples

_SYSTEM_FILE_PATTERN = re.compile(r"[.~].*|thumbs\.db|desktop\.ini")
_AUXILIARY_PREFIXES = ("_", "readme")  # "_" starts markers such as Spark's _SUCCESS
# A file with one of these prefixes is documentation, unless its suffix is tabular: citations.csv.
_LEGAL_NOTICE_PREFIXES = ("license", "licence", "copying", "citation")
_TABULAR_SUFFIXES = (".csv", ".tsv", ".parquet", ".xlsx", ".jsonl")


class Directory(ComponentFormat, name="directory"):
    """A directory whose files are splits and literals, edge lists, or related tables."""

    @classmethod
    def can_read(cls, source: object) -> bool:
        return isinstance(source, Path) and source.is_dir()

    def parse_tables(self) -> dict[str, Table]:
        """Read each data file. A file with one table gives it the file's stem as its name."""
        tables: dict[str, Table] = {}
        for stem, path in self._find_table_files().items():
            reader = Format.open(path, self.encoding)
            if not isinstance(reader, MultiTableFormat):
                tables[stem] = reader.read_table()
            elif len(file_tables := reader.read_tables()) == 1:
                [tables[stem]] = file_tables.values()
            else:
                tables.update(file_tables)
        return tables

    def read_graph(self, context: ReadContext) -> SourceTables:
        """Read the splits if there is a train file, and otherwise all files as one graph."""
        readers = self.open_components()
        component_paths = self.list_component_paths()
        if "train" in readers:
            self._note_unread_files(component_paths, context)
            return read_components(readers, context)

        table_paths = list(self._find_table_files().values())
        if not table_paths or any(component in SPLITS for component in readers):
            raise GnnlitError(
                f"{self.source} has no train.txt. A data directory contains train.txt, valid.txt "
                "and test.txt (or .csv, .parquet, .nt and so on), or tables with keys. To split "
                "one file at random, give that file's path."
            )
        self._note_unread_files([*table_paths, *component_paths], context)
        graph_paths = [path for path in table_paths if path not in component_paths]
        may_be_related = len(graph_paths) > 1 or context.options.has_foreign_key
        if not graph_paths or (may_be_related and any(map(_is_tabular_file, graph_paths))):
            return parse_table_collection(self.label, self.read_tables(), context)

        source_tables, *other_graphs = (
            Format.open(path, self.encoding).read_graph(context) for path in graph_paths
        )
        for other_graph in other_graphs:
            source_tables.add_split("train", other_graph)
        defer_literal_components(source_tables, readers, context)
        return source_tables

    def open_components(self) -> dict[str, Format]:
        """Return a reader for each split and literal file in the directory, by component."""
        return {
            component: Format.open(path, self.encoding)
            for component, path in self._find_component_files().items()
        }

    def list_component_paths(self) -> list[Path]:
        """List the files that `open_components` reads."""
        return list(self._find_component_files().values())

    def _find_component_files(self) -> dict[str, Path]:
        """Map each component to its file, here or in LiteralE's subdirectory "literals"."""
        literal_directory = self.source / "literals"
        paths = find_component_files(literal_directory) if literal_directory.is_dir() else {}
        paths |= find_component_files(self.source)
        return paths if "train" in paths else _find_affixed_split_files(self.source) | paths

    def _find_table_files(self) -> dict[str, Path]:
        """Map the stem of each readable file that has a suffix to its path."""
        paths = [path for path in _list_entries(self.source) if path.suffix and _is_data_file(path)]
        return _index_unique_paths(self.source, ((files.get_stem(path), path) for path in paths))

    def _note_unread_files(self, read_paths: Iterable[Path], context: ReadContext) -> None:
        """Note the non-empty entries beside `read_paths` that are not among them.

        Documentation and markers are omitted, unless they have the suffix of a data format.
        """
        read_paths = set(read_paths)
        directories = {path.parent for path in read_paths} | {self.source}
        unread_names = [
            path.relative_to(self.source).as_posix()
            for directory in sorted(directories)
            for path in _list_entries(directory)
            if path not in read_paths
            and path not in directories
            and path.stat().st_size > 0
            and (not _is_auxiliary_file(path) or (path.suffix and Format.find_reader_class(path)))
        ]
        if unread_names:
            context.add_note(
                f"{self.source}: did not read {format_count(len(unread_names), 'file')} "
                f"({format_examples(unread_names, 10)})."
            )


def find_component_files(directory: Path) -> dict[str, Path]:
    """Map each split or literal component to the readable file in `directory` that has its name.

    Letter case is ignored. An empty file of literals is omitted.
    """
    named_paths = [
        (component, path)
        for path in _list_entries(directory)
        if (component := identify_component(files.get_stem(path))) and _is_data_file(path)
    ]
    return {
        component: path
        for component, path in _index_unique_paths(directory, named_paths).items()
        if component in SPLITS or path.stat().st_size > 0
    }


def _find_affixed_split_files(directory: Path) -> dict[str, Path]:
    """Map splits to files such as kg_train.tsv, if train and at least one other split exist.

    A single file such as train_stops.csv is an ordinary table.
    """
    named_paths = [
        (component, path)
        for path in _list_entries(directory)
        for component in map(identify_component, re.split(r"[\W_]", files.get_stem(path)))
        if component in SPLITS and _is_data_file(path)
    ]
    splits = {split for split, _ in named_paths}
    if "train" not in splits or len(splits) == 1:
        return {}
    return _index_unique_paths(directory, named_paths)


def _is_tabular_file(path: Path) -> bool:
    """Return whether the format of `path` stores tables, as opposed to a graph."""
    reader_class = Format.find_reader_class(path)
    return reader_class is None or reader_class.holds_tables


def _list_entries(directory: Path) -> list[Path]:
    """List `directory` in order, without hidden files, system files or extracted archives."""
    paths = set(directory.iterdir())
    # An archive beside its extracted content is redundant.
    paths -= {path.with_name(f"{path.name}.zip") for path in paths}
    return [
        path
        for path in sorted(paths)
        if path.exists() and not _SYSTEM_FILE_PATTERN.fullmatch(path.name.lower())
    ]


def _is_auxiliary_file(path: Path) -> bool:
    """Return whether `path` is named as documentation, such as LICENSE.txt, or as a marker."""
    name = path.name.lower()
    if name.startswith(_LEGAL_NOTICE_PREFIXES):
        return files.get_format_suffix(path) not in _TABULAR_SUFFIXES
    return name.startswith(_AUXILIARY_PREFIXES)


def _is_data_file(path: Path) -> bool:
    """Return whether `path` may be data, and a format other than `Directory` can read it."""
    if _is_auxiliary_file(path):
        return False
    reader_class = Format.find_reader_class(path)
    return reader_class is not None and not issubclass(reader_class, Directory)


def _index_unique_paths(
    directory: Path, named_paths: Iterable[tuple[str, Path]]
) -> dict[str, Path]:
    """Convert (name, path) pairs to a dictionary; raise `GnnlitError` if a name repeats."""
    paths: dict[str, Path] = {}
    for name, path in named_paths:
        if name in paths:
            raise GnnlitError(f"{directory} has both {paths[name].name} and {path.name}. Keep one.")
        paths[name] = path
    return paths
