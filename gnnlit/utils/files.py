"""Atomic file writes: a file appears complete or not at all."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from gnnlit.errors import GnnlitError
from gnnlit.utils.escaping import format_csv

if TYPE_CHECKING:
    import pandas as pd

TEMPORARY_PREFIX = ".partial"


@contextmanager
def atomic_write(
    path: Path, *, sync: bool = False, backup_path: Path | None = None
) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` if the block raises no exception.

    Args:
        path: The destination file or directory. Missing parent directories are created.
        sync: Flush the file to disk before the rename, so that it survives a power failure.
        backup_path: Where to move the existing `path`, instead of overwriting it.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(
        prefix=f"{TEMPORARY_PREFIX}-", dir=path.parent, ignore_cleanup_errors=True
    ) as temporary_directory:
        temporary_path = Path(temporary_directory, path.name)
        yield temporary_path
        if sync:
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())
        if backup_path is not None and path.exists():
            path.replace(backup_path)
        temporary_path.replace(path)


@contextmanager
def write_output_files(paths: Sequence[Path], overwrite: bool) -> Iterator[list[Path]]:
    """Yield a temporary path for each of `paths`, and rename them all once the block succeeds.

    Raises:
        GnnlitError: A path exists and `overwrite` is false, or the files cannot be written.
    """
    for path in paths:
        if path.is_dir():
            raise GnnlitError(f"{path} is a directory; expected a file. Choose another --out.")
        if path.exists() and not overwrite:
            raise GnnlitError(f"{path} exists. Choose another --out, or add --overwrite.")
    try:
        with ExitStack() as stack:
            yield [stack.enter_context(atomic_write(path)) for path in paths]
    except OSError as error:
        raise GnnlitError(
            f"Cannot write to {paths[0].parent} ({error.strerror or error}). Check that it is a "
            "writable directory on a disk with free space, or choose another --out."
        ) from None


def write_csv(path: Path, table: "pd.DataFrame") -> None:
    """Write `table` as CSV with a byte-order mark, which tells spreadsheets that it is UTF-8."""
    path.write_text(format_csv(table), encoding="utf-8-sig")
