"""The subcommand `gnnlit tune`."""

import textwrap
from pathlib import Path
from typing import Annotated, Any

import typer

import gnnlit
from gnnlit.cli import flags
from gnnlit.cli.interruption import handle_experiment_interrupt
from gnnlit.cli.printing import PARAGRAPH_WIDTH, print_json, print_run_metrics, print_text
from gnnlit.utils.formatting import format_count
from gnnlit.utils.progress import report_status


@flags.add_flag_groups(options=flags.TRAINING_FLAGS)
def tune_settings(
    data: flags.DataArgument,
    *,
    minutes: Annotated[float, typer.Option(help="The time for the search and the final run.")],
    output_directory: Annotated[
        Path | None,
        typer.Option("--out", metavar="RUN", help="The run directory; runs/DATA-tuned by default."),
    ] = None,
    as_json: flags.JsonOption = False,
    options: dict[str, Any],
    settings: dict[str, Any],
) -> None:
    """Search the settings that are not given, and train. Repeat the command to resume it."""
    with handle_experiment_interrupt():
        tuning = gnnlit.tune(data, minutes=minutes, out=output_directory, **options, **settings)
    report_status("")
    if as_json:
        print_json(tuning.summary())
        return
    print_run_metrics(tuning.run.metrics)
    print_text(f"\n{textwrap.fill(tuning.verdict, PARAGRAPH_WIDTH)}\n")
    print_text(
        f"Saved in {tuning.config.parent}, after {format_count(len(tuning.trials), 'trial')}."
    )
    print_text(f"To repeat the run, give `gnnlit train` the same data and --config {tuning.config}")
