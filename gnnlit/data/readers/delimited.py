"""The reader of delimited text, such as TSV and CSV, with detection of the dialect."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice, zip_longest
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gnnlit.data import file_limits, files
from gnnlit.data.arrow_columns import encode_text_column
from gnnlit.data.readers.format import Format
from gnnlit.data.table import Table
from gnnlit.errors import GnnlitError

_SAMPLE_LINE_COUNT = 200
_BLOCK_SIZE = 1 << 24  # in bytes; also the maximum length of a row
_QUOTED_FIRST_FIELD_PATTERN = re.compile(r'"[^\t]*"(\t|$)')
_COMMENT_PATTERN = re.compile(r"\ufeff?[#%][ #%\n]")

csv.field_size_limit(max(csv.field_size_limit(), _BLOCK_SIZE))


class _ModalWidth(NamedTuple):
    """The most frequent number of fields in a row. Instances compare by `row_count` first."""

    row_count: int
    field_count: int


class DelimitedText(Format, name="delimited"):
    """Text with a row on each line, and tabs, commas, semicolons, bars or spaces between fields."""

    suffixes = ("", ".txt", ".tsv", ".csv")

    def check_limits(self) -> None:
        for _ in file_limits.iter_line_blocks(self.source):
            pass

    def parse_table(self) -> Table:
        """Detect the dialect from a sample, and read every row, including empty and short ones."""
        path = self.source
        with files.open_text(path, self.encoding) as text:
            sample = list(islice(filter(str.strip, text), _SAMPLE_LINE_COUNT))
        if not sample:
            return Table(str(path), [], np.arange(0))
        if 4 * sample[0].count("\0") > len(sample[0]):  # UTF-16 with no byte-order mark
            raise UnicodeError
        sample = [line for line in sample if not _COMMENT_PATTERN.match(line)] or sample
        separator = _detect_separator(sample)
        # Quotes are literal in TSV, unless the program that wrote the file quoted every name.
        is_quoted = separator != "\t" or all(map(_QUOTED_FIRST_FIELD_PATTERN.match, sample))
        field_count = _find_modal_width(sample, separator, is_quoted).field_count

        raw_columns = _read_columns(path, self.encoding, separator, is_quoted, field_count)
        if is_quoted and any(map(_has_line_break, raw_columns)):
            line_numbers = _find_row_start_lines(path, self.encoding, separator)
        else:
            line_numbers = np.arange(1, len(raw_columns[0]) + 1, dtype=np.int32)
        columns = [encode_text_column(column) for column in raw_columns]
        table = Table(str(path), columns, line_numbers, separator=separator, is_freeform=True)
        return _drop_leading_comments(table, field_count)

    def read_lines(self) -> pa.Array:
        """Return every line of the file, unsplit and with surrounding white space removed."""
        with self.explained():
            self.check_limits()
            text = pa.array([files.read_text(self.source, self.encoding)], pa.large_string())
        return pc.utf8_trim_whitespace(pc.split_pattern_regex(text, r"\r\n?|\n").flatten())


def _has_line_break(column: pa.ChunkedArray) -> bool:
    """Return whether any cell of `column` contains a line feed."""
    return bool(pc.any(pc.match_substring(column, "\n")).as_py())


def _drop_leading_comments(table: Table, field_count: int) -> Table:
    """Remove the comment rows at the top, and the extra columns that only they filled.

    The last comment stays if it has exactly `field_count` fields, since it may be the header.
    """
    comment_count = 0
    while comment_count < len(table):
        if not _COMMENT_PATTERN.match(table.get_row(comment_count)[0] + " "):
            break
        comment_count += 1
    if comment_count and field_count > 1 and table.separator != " ":
        last_comment = table.get_row(comment_count - 1)
        if sum(map(bool, last_comment)) == field_count:
            comment_count -= 1
    is_data = comment_count == len(table) or comment_count >= _SAMPLE_LINE_COUNT
    if is_data or comment_count == 0:
        return table

    table = table.skip_rows(comment_count)
    column_count = len(table.columns)
    while column_count > field_count and table.mask_empty(column_count - 1).all():
        column_count -= 1
    return table.select_columns(range(column_count))


def _split_fields(lines: Iterable[str], separator: str, is_quoted: bool) -> Iterator[list[str]]:
    """Split `lines` into fields with Python's `csv` module, with or without quote handling."""
    return csv.reader(
        lines, delimiter=separator, quoting=csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE
    )


def _find_modal_width(lines: list[str], separator: str, is_quoted: bool) -> _ModalWidth:
    """Find the most frequent field count above 1 among `lines`, and how many rows have it."""
    widths = Counter(len(row) for row in _split_fields(lines, separator, is_quoted) if len(row) > 1)
    if not widths:
        return _ModalWidth(row_count=0, field_count=1)
    [(field_count, row_count)] = widths.most_common(1)
    return _ModalWidth(row_count, field_count)


def _detect_separator(lines: list[str]) -> str:
    """Detect the field separator from sample `lines`.

    It is a tab if half of them have one, or else whichever gives the most rows of equal width.
    """
    if 2 * sum("\t" in line for line in lines) >= len(lines):
        return "\t"
    widths = {
        separator: _find_modal_width(lines, separator, is_quoted=separator != "\t")
        for separator in "\t;|,"
    }
    best_separator = max(widths, key=widths.__getitem__)
    # Names often contain spaces, so a space must give exactly three fields on every line.
    space_width = _find_modal_width(lines, " ", is_quoted=True)
    is_space_separated = space_width == _ModalWidth(row_count=len(lines), field_count=3)
    if is_space_separated and 2 * widths[best_separator].row_count < len(lines):
        return " "
    return best_separator


def _read_columns(
    path: Path, encoding: str, separator: str, is_quoted: bool, field_count: int
) -> list[pa.ChunkedArray]:
    """Read a delimited file as string columns, with ragged rows padded by nulls.

    Arrow parses the rows that have `field_count` fields. Python parses the others, which are then
    merged back in file order.
    """
    ragged_lines: dict[int, str] = {}

    def record_ragged_row(row: pyarrow.csv.InvalidRow) -> str:
        ragged_lines[row.number - 1] = row.text
        return "skip"

    names = [str(column) for column in range(field_count)]
    with files.open_bytes(path) as file:
        regular_table = pyarrow.csv.read_csv(
            file,
            # Arrow reports row numbers only when it reads with one thread.
            pyarrow.csv.ReadOptions(
                column_names=names, encoding=encoding, use_threads=False, block_size=_BLOCK_SIZE
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                quote_char='"' if is_quoted else False,
                newlines_in_values=is_quoted,
                ignore_empty_lines=False,
                invalid_row_handler=record_ragged_row,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    if not ragged_lines:
        return regular_table.columns

    ragged_rows = {
        row: next(_split_fields([line], separator, is_quoted)) for row, line in ragged_lines.items()
    }
    if not is_quoted:
        _reject_unbalanced_quotes(path, ragged_rows)
    ragged_columns = zip_longest(*ragged_rows.values())
    ragged_table = pa.table({str(i): pa.array(cells) for i, cells in enumerate(ragged_columns)})
    combined_table = pa.concat_tables([regular_table, ragged_table], promote_options="default")
    is_ragged = np.isin(np.arange(len(combined_table)), list(ragged_rows))
    order = np.where(is_ragged, len(regular_table) + is_ragged.cumsum(), (~is_ragged).cumsum()) - 1
    return combined_table.take(order).columns


def _reject_unbalanced_quotes(path: Path, ragged_rows: dict[int, list[str]]) -> None:
    """Raise `GnnlitError` if a ragged TSV row, keyed by row index, has half of a quoted field.

    Spreadsheets quote a field that contains a tab or a line break, but TSV has no quoting.
    """
    for row, cells in ragged_rows.items():
        if any(cell.count('"') % 2 == 1 and '"' in (cell[0], cell[-1]) for cell in cells):
            raise GnnlitError(
                f"{path}, line {row + 1}: a quoted field seems to contain a tab or a line break, "
                "but TSV has no quoting. Remove that character, or save the table as CSV."
            )


def _find_row_start_lines(path: Path, encoding: str, separator: str) -> np.ndarray:
    """Return the 1-based line on which each CSV row starts; raise if a quote is never closed."""
    start_lines = [1]
    with files.open_text(path, encoding) as text:
        reader = csv.reader(text, delimiter=separator, strict=True)
        try:
            start_lines.extend(reader.line_num + 1 for _ in reader)
        except csv.Error:
            raise GnnlitError(
                f"{path}, line {start_lines[-1]}: a quote opens here and is not closed. Close it, "
                'or put the field in quotes and write the quote inside it twice ("").'
            ) from None
    return np.array(start_lines[:-1])
