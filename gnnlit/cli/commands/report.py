"""The subcommand `gnnlit report`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import gnnlit
from gnnlit.cli import flags
from gnnlit.cli.loading import load_run_with_options
from gnnlit.cli.printing import print_text


@flags.add_flag_groups(load_options=flags.DEVICE_FLAGS)
def write_report(
    run_path: flags.RunArgument,
    *,
    output_path: Annotated[
        Path | None, typer.Option("--out", metavar="FILE", help="RUN/report.html by default.")
    ] = None,
    overwrite: flags.OverwriteOption = False,
    load_options: dict[str, Any],
) -> None:
    """Write one offline HTML page of a run's curves, results, attributes and predictions."""
    run = load_run_with_options(run_path, load_options)
    report_path = gnnlit.report(run, output_path, overwrite=overwrite)
    print_text(f"Wrote {report_path}")
