"""Decorators that compile loops with Numba, and helpers for use inside those loops."""

import functools
import threading
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gnnlit.utils.logs import warn

FloatArray = NDArray[np.floating]
IntArray = NDArray[np.integer]
BoolArray = NDArray[np.bool_]
# float32, or bfloat16 viewed as uint16. Read it with `to_float32` and write it with `to_storage`.
MixedPrecisionArray = NDArray[np.float32 | np.uint16]

# Fresh and cached code pass through the optimiser a different number of times, so arithmetic that
# it may reassociate can round differently in a first run. Only `jit_serial`, whose reductions need
# reassociation to vectorise, allows it.
_DEFAULT_OPTIONS: dict[str, Any] = {"fastmath": {"contract"}, "error_model": "numpy"}
# Only `prange` is parallel: parallelising each array expression too triples the compile time.
_PRANGE_ONLY = dict.fromkeys(
    ("comprehension", "reduction", "inplace_binop", "setitem", "numpy", "stencil", "fusion"), False
)

# Without OpenMP or TBB, Numba aborts the process if two threads start a parallel loop at once.
_LAUNCH_LOCK = threading.Lock()


def _compile_function(function: Callable[..., Any], **options: Any) -> Any:
    """Apply `numba.njit`, with its on-disk cache if there is a writable cache directory."""
    try:
        return numba.njit(function, cache=True, **_DEFAULT_OPTIONS | options)
    except RuntimeError:  # Numba found no writable directory
        _warn_cache_unavailable()
        return numba.njit(function, **_DEFAULT_OPTIONS | options)


@functools.cache
def _warn_cache_unavailable() -> None:
    """Warn, once per process, that compiled kernels cannot be cached on disk."""
    warn(
        "The kernels are recompiled at each start, because there is no writable cache directory. "
        "Set NUMBA_CACHE_DIR to a writable directory."
    )


def jit_inline(function: Callable[..., Any]) -> Any:
    """Compile a small function that is inlined into the Numba functions that call it."""
    return _compile_function(function, forceinline=True)


def jit_serial(function: Callable[..., Any]) -> Any:
    """Compile a single-threaded function that releases the GIL and may reassociate its sums."""
    return _compile_function(function, nogil=True, fastmath={"contract", "reassoc"})


def jit_parallel(function: Callable[..., None]) -> Callable[..., None]:
    """Compile a `prange` kernel that runs on as many threads as PyTorch uses.

    The result accepts contiguous CPU tensors, which `function` receives as NumPy views.
    """
    compiled = _compile_function(function, parallel=dict(_PRANGE_ONLY))

    @functools.wraps(function)
    def launch_kernel(*arguments: Any) -> None:
        """Run the compiled kernel on PyTorch's thread count, then restore both thread counts."""
        with _LAUNCH_LOCK:
            torch_thread_count = torch.get_num_threads()
            numba_thread_count = numba.get_num_threads()
            numba.set_num_threads(min(torch_thread_count, numba.config.NUMBA_NUM_THREADS))
            compiled(*map(_view_as_numpy, arguments))
            numba.set_num_threads(numba_thread_count)
            # The two libraries share OpenMP, whose thread count Numba's initialisation resets.
            if torch.get_num_threads() != torch_thread_count:
                torch.set_num_threads(torch_thread_count)

    return launch_kernel


def _view_as_numpy(argument: object) -> object:
    """View a tensor as a NumPy array, bfloat16 as uint16; return any other argument unchanged."""
    if not isinstance(argument, Tensor):
        return argument
    tensor = argument.detach()
    return (tensor.view(torch.uint16) if tensor.dtype == torch.bfloat16 else tensor).numpy()


@jit_inline
def get_shard_bounds(item_count: int, shard: int, shard_count: int) -> tuple[int, int]:
    """Return the start and stop of `shard`, when `item_count` items are split evenly."""
    return item_count * shard // shard_count, item_count * (shard + 1) // shard_count


@jit_inline
def allocate_aligned_zeros(length: int) -> FloatArray:
    """Allocate float32 zeros that start on a 64-byte cache line.

    A SIMD access that straddles two cache lines is twice as slow.
    """
    buffer = np.zeros(length + 16, np.float32)
    start = -np.int64(buffer.ctypes.data) % 64 // 4
    return buffer[start : start + length]
