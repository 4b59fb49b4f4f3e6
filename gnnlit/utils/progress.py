"""The progress channel: long jobs report to the listener of the current context."""

import sys
import time
from collections.abc import Iterable, Iterator, Sized
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, TypeVar

from gnnlit.utils.escaping import escape_control_characters
from gnnlit.utils.formatting import format_duration

if TYPE_CHECKING:
    from rich.progress import Progress

T = TypeVar("T")

# Where standard error is no terminal, lines replace the progress bar, at most this often.
PERCENTAGE_INTERVAL_SECONDS = 30
DESCRIPTION_INTERVAL_SECONDS = 2


class ProgressListener:
    """Receives progress events. The base class ignores them; a subclass may raise to cancel."""

    def on_status(self, message: str) -> None:
        """Handle an informational message, such as the name of the phase that starts."""

    def on_progress(self, fraction: float, description: str) -> None:
        """Handle the completed `fraction` of a task. An empty `description` means no change."""

    def close(self) -> None:
        """Release the display when the `use_progress` block ends."""


class ConsoleListener(ProgressListener):
    """Writes status lines and a progress bar to standard error.

    The bar appears at a task's first report, and disappears at fraction 1 or the next status line.
    """

    def __init__(self) -> None:
        self._bar: Progress | None = None
        self._last_line_time = 0.0

    def on_status(self, message: str) -> None:
        self.close()
        _print_line(message)

    def on_progress(self, fraction: float, description: str) -> None:
        if fraction >= 1:
            self.close()
            return
        if self._bar is None:
            self._bar = _start_progress_bar(fraction)
            self._last_line_time = time.monotonic()
        task = self._bar.tasks[0]
        self._bar.update(task.id, completed=fraction, description=description or None)
        interval = DESCRIPTION_INTERVAL_SECONDS if description else PERCENTAGE_INTERVAL_SECONDS
        if self._bar.disable and time.monotonic() - self._last_line_time >= interval:
            line = description or f"{fraction:.0%} done"
            if task.time_remaining:
                line += f"  {format_duration(task.time_remaining)} left"
            _print_line(line)
            self._last_line_time = time.monotonic()

    def close(self) -> None:
        if self._bar is not None and not self._bar.disable:
            self._bar.stop()
        self._bar = None


_SILENT_LISTENER = ProgressListener()
_listener: ContextVar[ProgressListener] = ContextVar("listener", default=_SILENT_LISTENER)


@contextmanager
def use_progress(progress: bool | ProgressListener) -> Iterator[None]:
    """Route this thread's progress events to a listener for the duration of the block.

    Args:
        progress: A listener, True for the console, or False to discard the events.
    """
    if isinstance(progress, ProgressListener):
        listener = progress
    else:
        listener = ConsoleListener() if progress else _SILENT_LISTENER
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
        listener.close()


def report_status(message: str) -> None:
    """Send an informational message to the current progress listener."""
    _listener.get().on_status(message)


def report_progress(fraction: float, description: str = "") -> None:
    """Send the completed `fraction` of the running task, from 0 to 1, to the current listener."""
    _listener.get().on_progress(fraction, description)


def track_progress(items: Iterable[T], total: int | None = None) -> Iterator[T]:
    """Yield `items`, and report the fraction that has been consumed.

    Args:
        items: The work items.
        total: Their number. It is required unless `items` has a length.
    """
    if total is None:
        if not isinstance(items, Sized):
            raise TypeError(f"total is required for items of type {type(items).__name__}.")
        total = len(items)
    report_progress(0.0)
    for completed_count, item in enumerate(items, 1):
        yield item
        report_progress(completed_count / total)


def _print_line(text: str) -> None:
    """Write `text` to standard error, with control characters escaped."""
    print(escape_control_characters(text), file=sys.stderr, flush=True)


def _start_progress_bar(fraction: float) -> "Progress":
    """Start a one-task progress bar at `fraction`. Off a terminal it only estimates the time."""
    from rich import progress  # slow to import, and most commands show no bar
    from rich.console import Console

    bar = progress.Progress(
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        progress.TextColumn("left  {task.description}", markup=False),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        refresh_per_second=4,
        speed_estimate_period=600,  # one step may be a whole model's training
        disable=not sys.stderr.isatty(),
    )
    bar.add_task("", total=1, completed=fraction)  # type: ignore[arg-type]
    bar.start()
    return bar
