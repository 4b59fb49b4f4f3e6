"""Rules of the form "if this quality is bad, change that parameter by this value"."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pandas as pd

from gnnlit.data.diagnostics import note_near_duplicate_names
from gnnlit.data.options import ReadContext, ReadOptions
from gnnlit.data.parsing.attribute_types import parse_number_column
from gnnlit.data.readers.format import TableSource, read_table
from gnnlit.data.schema import layout
from gnnlit.data.table import Table
from gnnlit.errors import GnnlitError
from gnnlit.utils.formatting import format_count, format_examples
from gnnlit.utils.names import normalise_name

ROLE_COLUMN_NAMES: layout.RoleColumnNames = {
    "quality": ("quality", "qualitycharacteristic", "characteristic", "defect", "symptom", "q"),
    "parameter": ("parameter", "processparameter", "param", "setting", "p"),
    "value": ("value", "change", "adjustment", "amount", "delta", "v"),
}


@dataclass(frozen=True, eq=False, repr=False)
class Rules:
    """Rule i changes `parameters[pairs[i, 1]]` by `values[i]` if `qualities[pairs[i, 0]]` is bad.

    Names and pairs are sorted, so the order of a file's rows has no effect.
    """

    qualities: list[str]
    parameters: list[str]
    pairs: np.ndarray
    values: np.ndarray
    source: str = ""
    notes: list[str] = field(default_factory=list)

    @classmethod
    def from_frame(cls, frame: pd.DataFrame, source: str, notes: Sequence[str] = ()) -> Self:
        """Build rules from the columns quality, parameter and value, with no duplicate pair."""
        qualities, quality_ids = np.unique(frame["quality"].to_numpy(object), return_inverse=True)
        parameters, parameter_ids = np.unique(
            frame["parameter"].to_numpy(object), return_inverse=True
        )
        order = np.lexsort((parameter_ids, quality_ids))
        pairs = np.column_stack([quality_ids, parameter_ids])[order]
        values = frame["value"].to_numpy(float)[order]
        return cls(list(qualities), list(parameters), pairs, values, source, list(notes))

    def __len__(self) -> int:
        return len(self.values)

    def frame(self) -> pd.DataFrame:
        """Return a data frame with one row per rule: quality, parameter and value."""
        names = [
            (self.qualities[quality], self.parameters[parameter])
            for quality, parameter in self.pairs
        ]
        return pd.DataFrame(names, columns=["quality", "parameter"]).assign(value=self.values)

    def incidence(self) -> np.ndarray:
        """Return the [quality_count, parameter_count] matrix that is 1 where there is a rule."""
        matrix = np.zeros((len(self.qualities), len(self.parameters)))
        matrix[*self.pairs.T] = 1
        return matrix

    def get_quality_index(self, quality: str) -> int:
        """Return the index of `quality` in `qualities`, or raise an error that suggests a name."""
        name = normalise_name(quality)
        if name in self.qualities:
            return self.qualities.index(name)
        if suggestions := difflib.get_close_matches(name, self.qualities, n=1):
            hint = f"Did you mean {suggestions[0]!r}?"
        else:
            hint = f"It has {format_examples(self.qualities)}."
        raise GnnlitError(f"There is no quality {quality!r} in {self.source}. {hint}")

    def format_summary(self) -> str:
        """Format the source and the numbers of rules, qualities and parameters as one line."""
        return (
            f"{self.source}: {format_count(len(self), 'rule')}, "
            f"{format_count(len(self.qualities), 'quality')}, "
            f"{format_count(len(self.parameters), 'parameter')}"
        )

    def __repr__(self) -> str:
        return f"<Rules {self.format_summary()}>"


def read_rules(
    source: TableSource, *, encoding: str = "utf-8", decimal: str | None = None
) -> Rules:
    """Read a file or a data frame whose columns are a quality, a parameter and a value.

    Args:
        source: Delimited text, Parquet or a data frame. Without a header, columns go by position.
        encoding: The encoding of a text file.
        decimal: "." or ",", for values such as 1,500 whose decimal mark is ambiguous.
    """
    options = ReadOptions(encoding=encoding, decimal=decimal)
    notes: list[str] = []
    raw_table = layout.strip_table(read_table(source, encoding), notes)
    table = layout.select_role_columns(raw_table, ROLE_COLUMN_NAMES, notes)
    if not len(table):
        raise GnnlitError(
            f"{table.source} has no rules: it is empty, or has only a header. Write one rule per "
            "row, as quality, parameter, value."
        )
    layout.require_nonempty_cells(table, list(ROLE_COLUMN_NAMES))
    columns = zip(ROLE_COLUMN_NAMES, table.columns, strict=True)
    frame = pd.DataFrame({role: column.to_pylist() for role, column in columns})
    frame["value"] = parse_number_column(table, "value", ReadContext(options))
    _require_numeric_values(frame, table, has_header=len(table) < len(raw_table))
    _require_unique_pairs(frame, table)
    for role in ("quality", "parameter"):
        note_near_duplicate_names(role, sorted(set(frame[role])), notes)
    return Rules.from_frame(frame, table.source, notes)


def _require_numeric_values(frame: pd.DataFrame, table: Table, has_header: bool) -> None:
    """Raise `GnnlitError` at the first row of `table` whose parsed value in `frame` is NaN."""
    invalid_rows = np.flatnonzero(frame["value"].isna())
    if not invalid_rows.size:
        return
    row = invalid_rows[0]
    _, _, value = table.get_row(row)
    message = (
        f"{table.format_location(row)}: the value {format_examples([value])} is not a number. "
        "Write the change as a number with no unit, such as -2.5."
    )
    if row == 0 and not has_header:
        message += " If this row is a header, name the columns quality, parameter, value."
    raise GnnlitError(message)


def _require_unique_pairs(frame: pd.DataFrame, table: Table) -> None:
    """Raise `GnnlitError`, naming both rows of `table`, if a (quality, parameter) pair repeats."""
    first_rows: dict[tuple[str, str], int] = {}
    for row, (quality, parameter) in enumerate(
        zip(frame["quality"], frame["parameter"], strict=True)
    ):
        first_row = first_rows.setdefault((quality, parameter), row)
        if first_row != row:
            raise GnnlitError(
                f"{table.format_location(row)}: the rule for {quality!r} and {parameter!r} repeats "
                f"{table.line_unit} {table.line_numbers[first_row]}. Keep one rule for each "
                "quality and parameter."
            )
