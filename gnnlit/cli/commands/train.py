"""The subcommand `gnnlit train`."""

import os
import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import gnnlit
from gnnlit.cli import flags
from gnnlit.cli.interruption import handle_training_interrupt
from gnnlit.cli.printing import print_answer_frame, print_run_metrics, print_text
from gnnlit.utils.formatting import format_duration

if TYPE_CHECKING:
    from gnnlit import Run

SAMPLE_ANSWER_COUNT = 5


@flags.add_flag_groups(options=flags.TRAINING_FLAGS)
def train_model(
    context: typer.Context,
    data: flags.DataArgument,
    *,
    output_directory: Annotated[
        Path | None,
        typer.Option(
            "--out", metavar="RUN", help="A new or empty directory; by default one under runs/."
        ),
    ] = None,
    resume: flags.ResumeOption = False,
    options: dict[str, Any],
    settings: dict[str, Any],
) -> None:
    """Train a model, evaluate it and save it. The recipe chooses each setting not given."""
    from gnnlit.training.distributed import is_main_process

    with handle_training_interrupt():
        run = gnnlit.train(data, out=output_directory, resume=resume, **options, **settings)
    if not is_main_process():
        return
    run_path = os.fspath(output_directory or run.path.relative_to(Path.cwd()))
    metrics = run.metrics
    print_text(
        f"Saved epoch {metrics['best_epoch']} of {len(metrics['history'])} in {run_path}, after "
        f"{format_duration(metrics['train_seconds'])} of training.\n"
    )
    print_run_metrics(metrics)
    _print_sample_prediction(run, run_path, context.params["plugin"] or ())


def _print_sample_prediction(run: "Run", run_path: str, plugin_paths: Iterable[str]) -> None:
    """Print the top answers to one query, under the `gnnlit predict` command that gives them."""
    from gnnlit.cli.sample_triple import select_sample_triple

    head, relation, tail, split = select_sample_triple(run)
    command = ["gnnlit", "predict", run_path, "--head", head, "--relation", relation]
    command += ["--include-known", "--top", str(SAMPLE_ANSWER_COUNT)]
    command += [f"--plugin={Path(path)}" for path in plugin_paths]
    print_text(
        f"\nA fact from the {split} split is ({head}, {relation}, {tail}). The model's answers:"
    )
    print_text(f"$ {shlex.join(command)}")
    answers = run.predict(head=head, relation=relation, include_known=True, top=SAMPLE_ANSWER_COUNT)
    print_answer_frame(answers)
