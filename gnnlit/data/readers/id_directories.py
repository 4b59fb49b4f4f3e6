"""The readers of OpenKE and LibKGE directories: triples of ids, and files that name the ids."""

from pathlib import Path
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnnlit.data.arrow_columns import (
    build_column,
    encode_text_column,
    find_indices,
    get_codes,
    to_numpy,
)
from gnnlit.data.options import ReadContext
from gnnlit.data.readers.delimited import DelimitedText
from gnnlit.data.readers.directory import Directory, find_component_files
from gnnlit.data.readers.format import Format
from gnnlit.data.source_tables import SPLITS, EdgeTable, SourceTables
from gnnlit.data.table import Table
from gnnlit.errors import GnnlitError


class _IdDirectory(Directory):
    """A directory of triples of integer ids. If it also has a train.txt, that takes precedence.

    Attributes:
        split_file_template: The file name of a split, with {} for the split's name.
        vocabulary_file_names: The files that name the entity ids and the relation ids.
        triple_pattern: A regex for a line of a split, with the groups head, relation and tail.
        vocabulary_pattern: A regex for a line of a vocabulary, with the groups id and name.
    """

    split_file_template: ClassVar[str]
    vocabulary_file_names: ClassVar[tuple[str, str]]
    triple_pattern: ClassVar[str]
    vocabulary_pattern: ClassVar[str]

    @classmethod
    def can_read(cls, source: object) -> bool:
        if not (isinstance(source, Path) and source.is_dir()):
            return False
        train_path = _find_file_ignoring_case(source, cls.split_file_template.format("train"))
        return train_path.is_file() and "train" not in find_component_files(source)

    def open_components(self) -> dict[str, Format]:
        """Return a reader for each component; the splits have their ids replaced by names."""
        entities, relations = (
            self._parse_lines(path, self.vocabulary_pattern, ("id", "name"))
            for path in self._list_vocabulary_paths()
        )
        split_readers = {}
        for split, path in self._find_split_files().items():
            rows = self._parse_lines(path, self.triple_pattern, ("head", "relation", "tail"))
            for column, vocabulary in enumerate((entities, relations, entities)):
                rows = rows.set_column(column, _map_ids_to_names(rows, column, vocabulary))
            split_readers[split] = _ParsedTriples(rows, self.encoding)
        return super().open_components() | split_readers

    def list_component_paths(self) -> list[Path]:
        return [
            *super().list_component_paths(),
            *self._find_split_files().values(),
            *self._list_vocabulary_paths(),
        ]

    def _list_vocabulary_paths(self) -> list[Path]:
        """Return the expected paths of the entity vocabulary and the relation vocabulary."""
        return [_find_file_ignoring_case(self.source, name) for name in self.vocabulary_file_names]

    def _find_split_files(self) -> dict[str, Path]:
        """Map each split that has a file of id triples to that file."""
        paths = {
            split: _find_file_ignoring_case(self.source, self.split_file_template.format(split))
            for split in SPLITS
        }
        return {split: path for split, path in paths.items() if path.is_file()}

    def _parse_lines(self, path: Path, pattern: str, groups: tuple[str, ...]) -> Table:
        """Match each line against the regex `pattern`, and return its `groups` as columns.

        Empty lines are skipped, and so is a first line that is only a count.
        """
        if not path.is_file():
            raise GnnlitError(f"{self.source} has no {path.name}, which names its ids. Add it.")
        lines = DelimitedText(path, self.encoding).read_lines()
        is_data = to_numpy(pc.not_equal(lines, "")).copy()
        if len(lines) and lines[0].as_py().isdecimal():
            is_data[0] = False
        line_numbers = np.flatnonzero(is_data) + 1
        matches = pc.extract_regex(lines.filter(is_data), pattern)
        if matches.null_count:
            line_number = line_numbers[pc.index(matches.is_null(), True).as_py()]
            expected = ", ".join(field.name for field in matches.type)
            raise GnnlitError(
                f"{path}, line {line_number}: expected {expected}. Correct or remove it."
            )
        columns = [encode_text_column(matches.field(group)) for group in groups]
        return Table(str(path), columns, line_numbers)


class OpenKE(_IdDirectory, name="openke"):
    """An OpenKE directory, whose triples are in the order head, tail, relation."""

    split_file_template = "{}2id.txt"
    vocabulary_file_names = ("entity2id.txt", "relation2id.txt")
    triple_pattern = r"^(?P<head>\d+)\s+(?P<tail>\d+)\s+(?P<relation>\d+)$"
    vocabulary_pattern = r"^(?P<name>.+)\s(?P<id>\d+)$"


class LibKGE(_IdDirectory, name="libkge"):
    """A LibKGE directory of .del files."""

    split_file_template = "{}.del"
    vocabulary_file_names = ("entity_ids.del", "relation_ids.del")
    triple_pattern = r"^(?P<head>\d+)\s+(?P<relation>\d+)\s+(?P<tail>\d+)$"
    vocabulary_pattern = r"^(?P<id>\d+)\s+(?P<name>.+)$"


class _ParsedTriples(Format):
    """A reader whose source is a `Table` of head, relation and tail, which needs no inference."""

    def read_graph(self, context: ReadContext) -> SourceTables:
        return SourceTables([EdgeTable(self.source)])


def _find_file_ignoring_case(directory: Path, name: str) -> Path:
    """Return the entry of `directory` whose lower-case name is `name`, or `directory / name`."""
    matches = (path for path in directory.iterdir() if path.name.lower() == name)
    return next(matches, directory / name)


def _map_ids_to_names(rows: Table, column: int, vocabulary: Table) -> pa.DictionaryArray:
    """Replace each id in `column` of `rows` by its name in `vocabulary`, a table of id and name."""
    ids = rows.columns[column]
    vocabulary_ids, names = vocabulary.columns
    indices = find_indices(ids.dictionary, vocabulary_ids.dictionary_decode())[get_codes(ids)]
    if (indices < 0).any():
        row = int(indices.argmin())
        raise GnnlitError(
            f"{rows.format_location(row)}: the id {ids[row].as_py()} is not in "
            f"{vocabulary.source}. Add it there, or remove the row."
        )
    return build_column(get_codes(names)[indices], names.dictionary)
