"""Binary search for use inside Numba functions; `kernels.keys` is the vectorised equivalent."""

from gnnlit.kernels.cpu.jit import IntArray, jit_inline


@jit_inline
def lower_bound(sorted_values: IntArray, start: int, stop: int, value: int) -> int:
    """Return the first index in [start, stop) whose element is at least `value`, else `stop`."""
    while start < stop:
        middle = (start + stop) >> 1
        if sorted_values[middle] < value:
            start = middle + 1
        else:
            stop = middle
    return start
