"""Offloading of large float32 tables to anonymous temporary files."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
import torch
from torch import Tensor

from gnnlit.errors import GnnlitError

ROW_CHUNK_SIZE = 1 << 16  # in passes over a whole entity table


def concatenate_on_disk(chunks: Iterable[Tensor], directory: Path | None) -> Tensor:
    """Return `torch.cat(chunks)` as a float32 CPU tensor backed by a memory-mapped temporary file.

    The system can evict its pages, so it uses only spare memory. A `directory` of None means the
    system's temporary directory.
    """
    with tempfile.TemporaryFile(dir=directory) as file:
        shape = _write_chunks(chunks, file, directory)
        if not shape[0]:
            return torch.empty(shape)
        return torch.from_numpy(np.memmap(file, np.float32, mode="r+", shape=shape))


@contextmanager
def offload_table(table: Tensor, directory: Path | None) -> Iterator[None]:
    """Move the data of `table` to a temporary file within the block, and read it back on exit."""
    with tempfile.TemporaryFile(dir=directory) as file:
        shape = _write_chunks(table.split(ROW_CHUNK_SIZE), file, directory)
        table.data = table.new_empty(0)
        try:
            yield
        finally:
            file.seek(0)
            rows = np.fromfile(file, np.float32).reshape(shape)
            table.data = torch.from_numpy(rows).to(table.device)


def _write_chunks(
    chunks: Iterable[Tensor], file: IO[bytes], directory: Path | None
) -> tuple[int, ...]:
    """Write `chunks` to `file` as raw float32, and return the shape of their concatenation.

    `directory` is the file's location, for the error message.
    """
    row_count = 0
    row_shape: tuple[int, ...] = ()
    try:
        for chunk in chunks:
            file.write(chunk.detach().cpu().float().flatten().numpy().data)
            row_count += len(chunk)
            row_shape = tuple(chunk.shape[1:])
        file.flush()
    except OSError as error:
        raise GnnlitError(
            f"A table could not be written in {directory or tempfile.gettempdir()} ({error}). "
            "Check that the disk has free space."
        ) from None
    return row_count, *row_shape
