"""Selecting and locking the directory that a run is written to, so that nothing is overwritten."""

import itertools
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from gnnlit.errors import GnnlitError
from gnnlit.storage.checkpoints import has_checkpoint
from gnnlit.storage.layout import MANIFEST_FILE, TUNING_FILE
from gnnlit.storage.opening import open_run_directory
from gnnlit.storage.run_directory import RunDirectory
from gnnlit.training.distributed import DistributedContext
from gnnlit.utils.files import TEMPORARY_PREFIX

DEFAULT_RUNS_DIRECTORY = Path("runs")

_LOCK_FILE = ".lock"
_SENTINEL_PREFIX = ".workers-"
_MAX_LABEL_LENGTH = 40
# A directory that has only such entries counts as empty.
_IGNORED_PREFIXES = (_LOCK_FILE, TEMPORARY_PREFIX, _SENTINEL_PREFIX, TUNING_FILE)


@contextmanager
def lock_output_directory(
    out: str | os.PathLike[str] | None, label: str, resume: bool
) -> Iterator[RunDirectory]:
    """Create the output directory, and hold an exclusive lock on it for the block.

    A directory that is created here and stays empty is removed again.

    Args:
        out: The directory, or None for one under runs/ that is named after `label`.
        resume: Whether the directory may already hold a run.

    Raises:
        GnnlitError: It holds other files, another process has locked it, or it is not writable.
    """
    path = _select_default_path(label, resume) if out is None else Path(out).expanduser()
    directory = RunDirectory(path)
    _validate_output_directory(directory, resume)
    with ExitStack() as cleanup:
        if out is None or not path.exists():
            cleanup.callback(_remove_if_empty, path)
        try:
            path.mkdir(parents=True, exist_ok=True)
            lock = FileLock(path / _LOCK_FILE).acquire(blocking=False)
        except Timeout:
            raise GnnlitError(
                f"Another process is training in {path}. Wait for it, or choose another --out."
            ) from None
        except OSError as error:
            raise GnnlitError(
                f"Cannot write to {path} ({error.strerror}). Choose another --out."
            ) from None
        with lock:
            cleanup.callback((path / _LOCK_FILE).unlink, missing_ok=True)
            yield directory


@contextmanager
def lock_shared_output_directory(
    out: str | os.PathLike[str] | None, label: str, resume: bool, context: DistributedContext
) -> Iterator[RunDirectory]:
    """Lock the output directory on the main process, and check that every worker can see it."""
    with ExitStack() as stack:
        directory = context.run_on_main(
            lambda: stack.enter_context(lock_output_directory(out, label, resume))
        )
        if context.world_size > 1:
            sentinel_path = context.run_on_main(
                lambda: stack.enter_context(_create_sentinel_file(directory.path))
            )
            context.run_and_gather(lambda: _validate_sentinel_is_visible(sentinel_path))
        yield directory


@contextmanager
def _create_sentinel_file(directory_path: Path) -> Iterator[Path]:
    """Yield a new, uniquely named empty file in `directory_path`, and delete it afterwards."""
    sentinel_path = directory_path / f"{_SENTINEL_PREFIX}{uuid.uuid4().hex}"
    sentinel_path.touch()
    try:
        yield sentinel_path
    finally:
        for path in directory_path.glob(f"{_SENTINEL_PREFIX}*"):  # also those of killed runs
            path.unlink(missing_ok=True)


def _validate_sentinel_is_visible(sentinel_path: Path) -> None:
    """Raise GnnlitError unless this worker sees the file that the main process has created."""
    if not sentinel_path.exists():
        raise GnnlitError(
            f"{sentinel_path.parent} is not the directory that the first worker sees. Give --out a "
            "path on a file system that all machines share."
        )


def _select_default_path(label: str, resume: bool) -> Path:
    """Create runs/LABEL-N with the lowest free N; with `resume`, prefer the latest stopped run."""
    stem = re.sub(r"\W+", "-", Path(label).name.split(".")[0]).strip("-")
    stem = stem[:_MAX_LABEL_LENGTH] or "run"
    if resume:
        unfinished_paths = [
            path
            for path in DEFAULT_RUNS_DIRECTORY.glob(f"{stem}-*")
            if path.name.removeprefix(f"{stem}-").isdigit() and _is_unfinished_run(path)
        ]
        if unfinished_paths:
            return max(unfinished_paths, key=lambda path: path.stat().st_mtime)
    DEFAULT_RUNS_DIRECTORY.mkdir(exist_ok=True)
    numbers = itertools.count(1)
    while True:
        path = DEFAULT_RUNS_DIRECTORY / f"{stem}-{next(numbers)}"
        with suppress(FileExistsError):  # mkdir is atomic, so only one process gets each number
            path.mkdir()
            return path


def _is_unfinished_run(path: Path) -> bool:
    """Return whether `path` holds a run that has started and not finished."""
    directory = RunDirectory(path)
    return directory.has_file(MANIFEST_FILE) and not directory.is_finished


def _validate_output_directory(directory: RunDirectory, resume: bool) -> None:
    """Raise GnnlitError if training into `directory` could overwrite a run or a user's file."""
    path = directory.path
    if not path.exists():
        return
    if not path.is_dir():
        raise GnnlitError(f"{path} is a file. Give --out a new or empty directory.")
    if not directory.has_file(MANIFEST_FILE):
        if has_checkpoint(directory):
            raise GnnlitError(
                f"{path / MANIFEST_FILE} is missing. Copy the run again, or train again."
            )
        if any(not entry.name.startswith(_IGNORED_PREFIXES) for entry in path.iterdir()):
            raise GnnlitError(f"{path} has other files in it. Give --out a new or empty directory.")
        return
    open_run_directory(path)  # rejects a foreign, corrupt or newer manifest
    if directory.is_finished and not resume:
        raise GnnlitError(f"{path} holds a finished run. Choose another --out, or delete it.")
    if has_checkpoint(directory) and not resume:
        raise GnnlitError(
            f"{path} holds an unfinished run. Add --resume to continue it, or choose another --out."
        )


def _remove_if_empty(path: Path) -> None:
    """Remove the directory `path` if it is empty, and otherwise do nothing."""
    with suppress(OSError):
        path.rmdir()
