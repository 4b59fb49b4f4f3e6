"""Reusable scratch buffers for the signals' Numba kernels."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np


class ScratchBuffers(NamedTuple):
    """Two zeroed arrays of equal length, which a kernel must zero again before it returns."""

    slots: np.ndarray  # int32
    flags: np.ndarray  # uint8


class Workspace:
    """A thread-safe pool of zeroed buffers.

    Zeroing new buffers would cost a pass over all entities for each batch, however small.
    """

    def __init__(self) -> None:
        self._idle_buffers: list[ScratchBuffers] = []

    @contextmanager
    def borrow_buffers(self, min_length: int) -> Iterator[ScratchBuffers]:
        """Lend zeroed buffers of at least `min_length` elements, for the caller's use alone.

        If the block raises, the buffers may be dirty, and do not return to the pool.
        """
        try:
            buffers = self._idle_buffers.pop()  # atomic, unlike a test followed by a pop
        except IndexError:
            buffers = None
        if buffers is None or len(buffers.slots) < min_length:
            buffers = ScratchBuffers(np.zeros(min_length, np.int32), np.zeros(min_length, np.uint8))
        yield buffers
        self._idle_buffers.append(buffers)
