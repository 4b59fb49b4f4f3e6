"""The handling of Ctrl-C in subcommands that can be resumed."""

from collections.abc import Iterator
from contextlib import contextmanager

import typer

from gnnlit.utils.progress import report_status

SIGINT_EXIT_STATUS = 130  # 128 + SIGINT, as a shell reports it


@contextmanager
def handle_training_interrupt() -> Iterator[None]:
    """On Ctrl-C, print the exception's notes, which name the last saved epoch, and exit."""
    try:
        yield
    except KeyboardInterrupt as interrupt:
        notes = getattr(interrupt, "__notes__", ["No epoch was saved."])
        report_status("\n".join(["\nStopped.", *notes]))
        raise typer.Exit(SIGINT_EXIT_STATUS) from None


@contextmanager
def handle_experiment_interrupt() -> Iterator[None]:
    """On Ctrl-C, print that repeating the command resumes the experiment, and exit."""
    try:
        yield
    except KeyboardInterrupt:
        report_status("\nStopped. Repeat the command to go on from here.")
        raise typer.Exit(SIGINT_EXIT_STATUS) from None
