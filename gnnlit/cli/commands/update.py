"""The subcommand `gnnlit update`."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

import gnnlit
from gnnlit.cli import flags
from gnnlit.cli.interruption import handle_training_interrupt
from gnnlit.cli.printing import print_json, print_table, print_text, select_metric_columns
from gnnlit.utils.formatting import format_count

UPDATE_FLAGS = {
    name: flag for name, flag in flags.TRAINING_FLAGS.items() if name not in ("config", "holdout")
} | flags.DEVICE_FLAGS
_CHANGE_TYPES = ("added", "removed", "changed")


@flags.add_flag_groups(options=UPDATE_FLAGS)
def update_run(
    run_path: flags.RunArgument,
    data: flags.DataArgument,
    *,
    output_directory: Annotated[
        Path | None,
        typer.Option(
            "--out", metavar="NEW_RUN", help="A new or empty directory; by default one under runs/."
        ),
    ] = None,
    correction_paths: Annotated[
        list[Path] | None,
        typer.Option(
            "--corrections",
            metavar="FILE",
            help="Triples labelled 1 to add, or 0 to reject. Repeatable.",
        ),
    ] = None,
    decisions_path: Annotated[
        Path | None,
        typer.Option(
            "--decisions",
            metavar="FILE",
            help="Of a review in serve; RUN.decisions.csv by default.",
        ),
    ] = None,
    ignore_decisions: Annotated[
        bool, typer.Option("--no-decisions", help="Leave a review's decisions out.")
    ] = False,
    epochs: Annotated[
        int | None, typer.Option(help="How long to train; by default, as the changes need.")
    ] = None,
    resume: flags.ResumeOption = False,
    as_json: flags.JsonOption = False,
    options: dict[str, Any],
) -> None:
    """Bring a run up to date with all the data as it now is, or else train it further."""
    with handle_training_interrupt():
        updated_run = gnnlit.update(
            run_path,
            data,
            out=output_directory,
            corrections=correction_paths or (),
            decisions=False if ignore_decisions else (decisions_path or True),
            epochs=epochs,
            resume=resume,
            **options,
        )
    updated_path = os.fspath(output_directory or updated_run.path.relative_to(Path.cwd()))
    record = updated_run.metrics["update"]
    updated_metrics = {split: updated_run.metrics[split] for split in record["before"]}
    if as_json:
        print_json({"run": updated_path, **record, "after": updated_metrics})
        return
    _print_data_changes(record["changes"])
    _print_model_comparison({"before": record["before"], "updated": updated_metrics})
    epoch_count = len(updated_run.metrics["history"])
    print_text(f"\nSaved in {updated_path}, after {format_count(epoch_count, 'more epoch')}.")


def _print_data_changes(changes: dict[str, dict[str, int]]) -> None:
    """Print how many entities, triples and other items were added, removed and changed."""
    rows = [
        {"": item_type} | {change_type: counts.get(change_type, 0) for change_type in _CHANGE_TYPES}
        for item_type, counts in changes.items()
        if any(counts.values())
    ]
    if rows:
        print_table(rows)
    else:
        print_text("The data is unchanged.")


def _print_model_comparison(metrics_by_model: dict[str, dict[str, dict[str, Any]]]) -> None:
    """Print one row per held-out split and model, with the metrics that every row has."""
    rows = [
        {"split": split, "model": model} | split_metrics[split]
        for split in ("valid", "test")
        for model, split_metrics in metrics_by_model.items()
        if split_metrics[split]["triples"]
    ]
    if not rows:
        return
    columns = [name for name in select_metric_columns(rows[-1]) if all(name in row for row in rows)]
    print_text()
    print_table([{name: row[name] for name in columns} for row in rows])
