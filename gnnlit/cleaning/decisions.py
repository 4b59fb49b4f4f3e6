"""The append-only CSV log of a reviewer's decisions, stored next to the run directory.

Each line holds a triple and its label: 1 for accepted, 0 for rejected, empty for a revoked
decision. The last line for a triple wins. No identifier contains a line break, so each line is one
complete row. The file is replaced atomically, so gnnlit never leaves a partial row: a last line
without a line break is an editor's, and is parsed like any other.
"""

import codecs
import csv
import io
import os
import shutil
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from gnnlit.errors import GnnlitError
from gnnlit.utils.escaping import escape_formula, unescape_formula
from gnnlit.utils.files import atomic_write
from gnnlit.utils.formatting import format_examples
from gnnlit.utils.names import normalise_name

NamedTriple = tuple[str, str, str]
Decision = tuple[NamedTriple, bool | None]  # whether it is accepted; None revokes the decision
DecisionRow = tuple[int, NamedTriple, bool | None]  # a decision, after its line number

DECISION_COLUMNS = ["head", "relation", "tail", "label"]
# pandas writes an integer column that has empty cells as floats.
_LABEL_VALUES = {"1": True, "0": False, "": None, "1.0": True, "0.0": False}
# The byte-order mark tells spreadsheets that the file is UTF-8.
_HEADER = f"\ufeff{','.join(DECISION_COLUMNS)}\n"


class DecisionLog:
    """Reads and appends to one decisions file. Appends are atomic, thread-safe and durable."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self._lock = threading.Lock()
        self._last_written_content = b""  # known to be valid, so the next append need not parse it

    @classmethod
    def from_run_directory(cls, run_directory: Path) -> Self:
        """Return the run's default log, RUN.decisions.csv, a sibling of `run_directory`."""
        directory = run_directory.resolve()
        return cls(directory.with_name(f"{directory.name}.decisions.csv"))

    def read_decisions(self) -> dict[NamedTriple, bool]:
        """Replay the log into a map from triple to whether it is accepted, latest decision last."""
        decisions: dict[NamedTriple, bool] = {}
        for _, triple, is_accepted in self.read_rows():
            decisions.pop(triple, None)
            if is_accepted is not None:
                decisions[triple] = is_accepted
        return decisions

    def read_rows(self) -> list[DecisionRow]:
        """Return each row's (line_number, triple, is_accepted) in file order, revocations too."""
        content = self.path.read_bytes() if self.path.exists() else b""
        return list(self._parse_rows(content))

    def append_decisions(self, decisions: Iterable[Decision]) -> None:
        """Append (triple, is_accepted) rows and sync them to disk. None revokes a decision."""
        with self._lock:
            try:
                self._append_and_sync(decisions)
            except OSError as error:
                raise GnnlitError(
                    f"{self.path} could not be written ({error.strerror or error}). Check that the "
                    "disk has free space, or choose another file with --decisions."
                ) from None

    def _append_and_sync(self, decisions: Iterable[Decision]) -> None:
        """Atomically replace the file by its validated content followed by `decisions`."""
        path = self.path.resolve()  # a symbolic link keeps pointing to the log
        with _lock_and_sync_directory(path.parent):
            with path.open("a+b") as file:  # fails if the file is read-only
                file.seek(0)
                content = file.read()
            if content == codecs.BOM_UTF8:  # an editor's empty file
                content = b""
            if content != self._last_written_content:
                list(self._parse_rows(content))  # rows after a malformed one could never be read
            content += self._format_rows(decisions, content).encode()
            with atomic_write(path, sync=True) as temporary_path:
                temporary_path.write_bytes(content)
                shutil.copymode(path, temporary_path)
            self._last_written_content = content

    def _format_rows(self, decisions: Iterable[Decision], existing_content: bytes) -> str:
        """Format `decisions` as CSV lines in the column order and delimiter of the existing file.

        The text starts with the header if the file is empty, and with a line break if its last
        line has none.
        """
        lines = io.StringIO()
        if not existing_content:
            lines.write(_HEADER)
        elif not existing_content.endswith(b"\n"):
            lines.write("\n")
        column_names, delimiter = self._parse_header(existing_content or _HEADER.encode())
        writer = csv.DictWriter(lines, column_names, delimiter=delimiter, lineterminator="\n")
        for triple, is_accepted in decisions:
            label = "" if is_accepted is None else int(is_accepted)
            cells = [*map(escape_formula, triple), label]
            writer.writerow(dict(zip(DECISION_COLUMNS, cells, strict=True)))
        return lines.getvalue()

    def _parse_header(self, content: bytes) -> tuple[list[str], str]:
        """Return the CSV column names and the delimiter, which a spreadsheet may have changed."""
        header = self._decode_utf8(content.partition(b"\n")[0])
        delimiter = max(",;\t", key=header.count)
        column_names = [cell.strip('" \r').lower() for cell in header.split(delimiter)]
        if not set(DECISION_COLUMNS) <= set(column_names):
            raise GnnlitError(
                f"{self.path}, line 1: a file of decisions has the columns head, relation, tail "
                f"and label, but this one has {format_examples(column_names, 6)}. Correct it, or "
                "name another file with --decisions."
            )
        return column_names, delimiter

    def _parse_rows(self, content: bytes) -> Iterator[DecisionRow]:
        """Yield (line_number, triple, is_accepted) for each non-empty row of the CSV `content`."""
        if not content.removeprefix(codecs.BOM_UTF8):
            return
        column_names, delimiter = self._parse_header(content)
        column_indices = [column_names.index(name) for name in DECISION_COLUMNS]
        for line_number, line in enumerate(self._decode_utf8(content).split("\n")[1:], 2):
            try:
                cells = list(map(normalise_name, next(csv.reader([line], delimiter=delimiter))))
                if not any(cells):
                    continue
                head, relation, tail, label = (unescape_formula(cells[i]) for i in column_indices)
                if not (head and relation and tail) or "\0" in line:
                    raise LookupError
                yield line_number, (head, relation, tail), _LABEL_VALUES[label]
            except (csv.Error, LookupError):
                raise GnnlitError(
                    f"{self.path}, line {line_number}: expected a head, a relation, a tail and a "
                    f"label (1, 0 or empty), but found {format_examples([line])}. Correct or "
                    "delete that line."
                ) from None

    def _decode_utf8(self, content: bytes) -> str:
        """Decode `content` without its byte-order mark, or raise an error that names the file."""
        try:
            return content.decode("utf-8-sig")
        except UnicodeDecodeError as error:
            line_number = error.object.count(b"\n", 0, error.start) + 1
            raise GnnlitError(
                f"{self.path}, line {line_number}: the text is not UTF-8. Save the file again as "
                "CSV UTF-8."
            ) from None


@contextmanager
def _lock_and_sync_directory(directory: Path) -> Iterator[None]:
    """Exclude other processes' appends in `directory` during the block, and then fsync it.

    The fsync makes a rename durable. Windows cannot open a directory, so there this does nothing.
    """
    if sys.platform == "win32":
        yield
        return
    import fcntl

    descriptor = os.open(directory, os.O_RDONLY)
    try:
        with suppress(OSError):  # some network file systems cannot lock a directory
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
