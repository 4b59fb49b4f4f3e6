"""Escaping of users' text, so that it never acts as a terminal escape or a spreadsheet formula."""

import io
import re
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

# Control characters other than the line feed, and the bidirectional overrides and isolates.
_CONTROL_PATTERN = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
# Existing leading apostrophes match too, which makes the escaping reversible.
_FORMULA_PATTERN = re.compile(r"^('*[=+\-@\t\r])")


def escape_control_characters(text: str) -> str:
    """Replace each control character in `text` with its escape sequence, such as \\x1b."""
    return _CONTROL_PATTERN.sub(lambda match: ascii(match[0])[1:-1], text)


def configure_stdout_encoding() -> None:
    """Make redirected standard output UTF-8. Windows' code pages cannot encode every name."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        encoding = sys.stdout.encoding if sys.stdout.isatty() else "utf-8"
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")


def to_json_records(table: "pd.DataFrame") -> list[dict[str, Any]]:
    """Convert `table` to one dictionary of built-in types per row, with None for missing values."""
    return table.astype(object).where(table.notna(), None).to_dict("records")


def escape_formula(cell: str) -> str:
    """Prefix `cell` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    return _FORMULA_PATTERN.sub(r"'\1", cell)


def unescape_formula(cell: str) -> str:
    """Remove the apostrophe that `escape_formula` added, if any."""
    return cell.removeprefix("'") if _FORMULA_PATTERN.match(cell) else cell


def format_csv(table: "pd.DataFrame") -> str:
    """Format `table` as CSV, with formulas in its text columns escaped by an apostrophe."""
    text_columns = table.select_dtypes(exclude=["number", "bool"])
    escaped_columns = {
        name: text_columns[name].replace(_FORMULA_PATTERN, r"'\1", regex=True)
        for name in text_columns
    }
    return table.assign(**escaped_columns).to_csv(index=False, lineterminator="\n")
