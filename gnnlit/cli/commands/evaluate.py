"""The subcommand `gnnlit evaluate`."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gnnlit.cli import flags
from gnnlit.cli.loading import get_encoding, load_run_with_options, select_locale_options
from gnnlit.cli.printing import (
    print_frame,
    print_split_metrics,
    report_failed_rows,
    report_notes,
    select_metric_columns,
)
from gnnlit.errors import GnnlitError

if TYPE_CHECKING:
    import pandas as pd

    from gnnlit import Run


class Grouping(StrEnum):
    """The values of `--by`."""

    RELATION = "relation"
    TRIPLE = "triple"


@flags.add_flag_groups(load_options=flags.LOADING_FLAGS)
def evaluate_run(
    run_path: flags.RunArgument,
    *,
    test_path: Annotated[
        Path | None,
        typer.Option("--test", metavar="FILE", help="Rank these triples, not the run's own."),
    ] = None,
    valid_path: Annotated[
        Path | None,
        typer.Option(
            "--valid", metavar="FILE", help="Labelled rows that set the thresholds for --test."
        ),
    ] = None,
    graph_source: Annotated[
        str | None,
        typer.Option(
            "--graph", metavar="DATA", help="Apply the run to this graph of other entities."
        ),
    ] = None,
    grouping: Annotated[
        Grouping | None,
        typer.Option("--by", help="Break the test results down by relation or triple."),
    ] = None,
    as_json: flags.JsonOption = False,
    as_csv: flags.CsvOption = False,
    load_options: dict[str, Any],
) -> None:
    """Rank held-out triples and print the filtered metrics. With labels, the accuracy too."""
    from gnnlit.inference.evaluate import compute_relation_metrics, compute_test_metrics

    if valid_path and grouping:
        raise GnnlitError("--valid only sets the thresholds for the accuracy. Omit --by.")
    run = load_run_with_options(run_path, load_options)
    if graph_source:
        run = run.on(graph_source, **select_locale_options(load_options))
        report_notes(run.notes)
    if not (test_path or valid_path or grouping):
        print_split_metrics(run.evaluate(), as_json, as_csv)
        return

    encoding = get_encoding(load_options)
    test_ranks = _rank_file(run, test_path, encoding) if test_path else run.ranks("test")
    if grouping == Grouping.RELATION:
        table = compute_relation_metrics(test_ranks)
        if not (as_json or as_csv):
            table = table[select_metric_columns(table)]
        print_frame(table, as_json, as_csv)
    elif grouping == Grouping.TRIPLE:
        print_frame(test_ranks, as_json, as_csv)
    else:
        valid_ranks = _rank_file(run, valid_path, encoding) if valid_path else None
        metrics = compute_test_metrics(run.state, test_ranks, valid_ranks)
        print_split_metrics({"test": metrics}, as_json, as_csv)


def _rank_file(run: "Run", path: Path, encoding: str) -> "pd.DataFrame":
    """Return the filtered ranks of the triples in `path`, and report the rows that have none."""
    ranks = run.ranks(path, encoding=encoding)
    report_failed_rows(ranks, path)
    return ranks
