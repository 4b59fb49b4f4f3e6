"""Process-wide tuning: environment variables for the duration of a call, and the allocator."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

# Parameter numbers of mallopt, from malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3

_TUNING_VARIABLES = {
    # Idle OpenMP threads otherwise spin for milliseconds, which makes two runs that share cores
    # many times slower. It is read once, as PyTorch loads.
    "GOMP_SPINCOUNT": "1000",
    # oneDNN caches kernels for 1,024 matmul shapes, which sampled steps fill with 250 MB.
    # Block-sparse steps reuse up to 200 shapes.
    "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "256",
    "LRU_CACHE_CAPACITY": "256",  # PyTorch's cache of the same kernels
}


@contextmanager
def override_environment(values: dict[str, str]) -> Iterator[None]:
    """Set the environment variables `values` within the block, and restore them afterwards."""
    previous_values = {name: os.environ[name] for name in values.keys() & os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            os.environ.pop(name, None)
        os.environ.update(previous_values)


@contextmanager
def tuned_environment() -> Iterator[None]:
    """Set the OpenMP and oneDNN tuning variables within the block, unless the user has set them."""
    unset_names = _TUNING_VARIABLES.keys() - os.environ
    with override_environment({name: _TUNING_VARIABLES[name] for name in unset_names}):
        yield


def keep_freed_memory() -> None:
    """Have glibc reuse large freed blocks.

    By default it returns them to the system, so that every training step pays a page fault for
    each 4 kB of its temporary tensors. This cannot be undone, so only the command does it.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 256 << 20)
        mallopt(_M_TRIM_THRESHOLD, 1 << 30)


def release_freed_memory() -> None:
    """Return glibc's free heap memory to the operating system, after large arrays are freed."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
