"""Printing of results to standard output, as an aligned table, JSON or CSV."""

import json
import sys
from collections.abc import Container, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.cells import cell_len

from gnnlit.errors import GnnlitError
from gnnlit.utils.escaping import escape_control_characters, format_csv, to_json_records
from gnnlit.utils.formatting import format_count
from gnnlit.utils.progress import report_status

if TYPE_CHECKING:
    import pandas as pd

PARAGRAPH_WIDTH = 100

_COLUMN_TITLES = {
    "mr": "MR",
    "mrr": "MRR",
    "hits@1": "Hits@1",
    "hits@3": "Hits@3",
    "hits@10": "Hits@10",
    "tail_mrr": "tails",
    "head_mrr": "heads",
    "kind_mrr": "own kind",
}
_CLASSIFICATION_COLUMNS = ("accuracy", "auc", "average_precision", "fitted_auc", "labelled")
_METRIC_TABLE_COLUMNS = (
    "split",
    "model",
    "relation",
    *_COLUMN_TITLES,
    "triples",
    *_CLASSIFICATION_COLUMNS,
)
_NUMBER_FORMATS = {
    "mr": ",.1f",
    "tail_rank": ".10g",
    "head_rank": ".10g",
    "kind_tail_rank": ".10g",
    "kind_head_rank": ".10g",
    "share": ".1%",
    "head_share": ".1%",
    "surprise": ",.1f",
    "line": "d",
}
_LITERAL_COLUMNS = ["value", "instead", "low", "high"]
_KNOWN_ANSWER_NOTE = (
    "A known answer is judged as if it were missing, and the others as additions to the known "
    "ones.\nSo the shares can add up to over 100%, and the probabilities need not follow the order."
)


def print_text(text: str = "") -> None:
    """Print `text` with its control characters escaped, since it may quote the user's data."""
    print(escape_control_characters(text))


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def validate_output_format(as_json: bool, as_csv: bool) -> None:
    """Raise if both `--json` and `--csv` are passed."""
    if as_json and as_csv:
        raise GnnlitError("Choose one of --json and --csv.")


def print_frame(table: "pd.DataFrame", as_json: bool = False, as_csv: bool = False) -> None:
    """Print the data frame `table` as JSON records, as CSV, or by default as aligned columns."""
    validate_output_format(as_json, as_csv)
    if as_csv:
        text = format_csv(table)
        sys.stdout.write(escape_control_characters(text) if sys.stdout.isatty() else text)
    elif as_json:
        print_json(to_json_records(table))
    else:
        print_table(to_json_records(table))


def print_answer_frame(
    answers: "pd.DataFrame", as_json: bool = False, as_csv: bool = False
) -> None:
    """Print predicted `answers`. Below a table that mixes in known ones, explain their scale.

    Each known answer is scored with its own triple masked, so its softmax probability and its
    calibrated probability are conditional on other data than those of the other rows.
    """
    print_frame(answers, as_json, as_csv)
    has_known_answer = "known" in answers and answers["known"].any()
    if has_known_answer and len(answers) > 1 and not (as_json or as_csv):
        sys.stdout.flush()  # the note must follow the table, even if both streams go to one file
        report_status(_KNOWN_ANSWER_NOTE)


def print_literal_frame(table: "pd.DataFrame", as_json: bool, as_csv: bool) -> None:
    """Print imputed or suspect literals without rounding them, then report the table's notes."""
    notes = table.attrs["notes"]
    if not (as_json or as_csv):
        literal_columns = table.columns.intersection(_LITERAL_COLUMNS)
        table = table.assign(**table[literal_columns].map(str, na_action="ignore"))
    print_frame(table, as_json, as_csv)
    report_notes(notes)


def print_table(rows: list[dict[str, Any]]) -> None:
    """Print `rows` as aligned columns that are never truncated or wrapped.

    Empty columns are omitted, and so is the column "name" if it duplicates another.
    """
    if not rows:
        return
    columns = {name: [row[name] for row in rows] for name in rows[0]}
    if any(columns.get("name") == columns[name] for name in columns.keys() - {"name"}):
        del columns["name"]
    formatted_columns = [
        _format_column(name, values)
        for name, values in columns.items()
        if any(value not in (None, "") for value in values)
    ]
    for cells in zip(*formatted_columns, strict=True):
        print_text("  ".join(cells).rstrip())


def print_split_metrics(
    split_metrics: dict[str, dict[str, Any]], as_json: bool = False, as_csv: bool = False
) -> None:
    """Print the metrics of each split. A table and CSV omit the splits that have no triples."""
    import pandas as pd

    if as_json and not as_csv:
        print_json(split_metrics)
        return
    rows = [{"split": split, **metrics} for split, metrics in split_metrics.items()]
    rows = [row for row in rows if row["triples"] or "labelled" in row]
    if not rows:
        report_status("No triples were held out, so there are no metrics.")
        return
    if not as_csv:
        rows = [{name: row[name] for name in select_metric_columns(row)} for row in rows]
    print_frame(pd.DataFrame(rows), as_json, as_csv)


def select_metric_columns(column_names: Container[str]) -> list[str]:
    """Return those of `column_names` that a printed table of metrics shows, in display order."""
    return [name for name in _METRIC_TABLE_COLUMNS if name in column_names]


def print_run_metrics(metrics: dict[str, Any]) -> None:
    """Print a run's validation and test metrics, and its baselines' test metrics if it has any.

    Args:
        metrics: The contents of the run's metrics.json.
    """
    if "decoder_test" not in metrics or not metrics["test"]["triples"]:
        print_split_metrics({split: metrics[split] for split in ("valid", "test")})
        return
    rows = [
        {"split": "valid", "model": "final"} | metrics["valid"],
        {"split": "test", "model": "counting"} | metrics["baseline_test"],
        {"split": "test", "model": "decoder alone"} | metrics["decoder_test"],
        {"split": "test", "model": "final"} | metrics["test"],
    ]
    print_table(
        [{name: row[name] for name in select_metric_columns(row)} for row in rows if row["triples"]]
    )
    print_text(f"\nThe best way of counting was: {metrics['baseline']}.")
    if metrics["answers_from"] != ["train"]:
        print_text(
            "After measuring, the model learned from the triples that gnnlit had held out too."
        )


def report_notes(notes: Iterable[str]) -> None:
    """Report each of a result's `notes` as a status line, which keeps standard output clean."""
    for note in notes:
        report_status(note)


def report_failed_rows(table: "pd.DataFrame", source: Path) -> None:
    """Report how many rows of the file `source` have no result, and the first one's error.

    Args:
        table: The results. The first column has row numbers; "problem" has an error or "".
        source: The input file.
    """
    failed_rows = table[table["problem"] != ""]
    if len(failed_rows):
        location = f"{table.columns[0].capitalize()} {failed_rows.iloc[0, 0]}"
        report_status(
            f"{source}: no result for {format_count(len(failed_rows), 'row')}. "
            f"{location}: {failed_rows['problem'].iloc[0]}"
        )


def _format_column(name: str, values: list[Any]) -> list[str]:
    """Format a column's title and `values` at one width: text left-aligned, numbers right."""
    cells = [_COLUMN_TITLES.get(name, name), *(_format_cell(name, value) for value in values)]
    cell_widths = [cell_len(cell) for cell in cells]  # some characters take two terminal cells
    column_width = max(cell_widths)
    if any(isinstance(value, str | bool) for value in values):
        return [
            cell + " " * (column_width - width)
            for cell, width in zip(cells, cell_widths, strict=True)
        ]
    return [cell.rjust(column_width) for cell in cells]


def _format_cell(column_name: str, value: Any) -> str:
    """Format one table cell. None is blank, and so is False outside the column "label"."""
    if value is None:
        return ""
    if isinstance(value, bool):
        if value:
            return "yes"
        return "no" if column_name == "label" else ""
    if isinstance(value, str):
        return escape_control_characters(value)
    default_format = "," if isinstance(value, int) else ".4f"
    return format(value, _NUMBER_FORMATS.get(column_name, default_format))
