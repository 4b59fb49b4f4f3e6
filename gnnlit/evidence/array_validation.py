"""Validation of saved arrays before Numba kernels, which do no bounds checks, read them."""

from collections.abc import Collection, Mapping

import numpy as np
from numpy.typing import ArrayLike


def validate_array(
    arrays: Mapping[str, ArrayLike],
    name: str,
    dtype: str,
    shape: tuple[int | None, ...] = (None,),
    id_range: range | None = None,
    strictly_increasing: bool = False,
) -> int:
    """Check the dtype, shape and values of `arrays[name]`, and return its length.

    Args:
        shape: The expected shape, in which None matches any size.
        id_range: The range that must contain every element.

    Raises:
        ValueError: If the array is missing or fails a check.
    """
    if name not in arrays:
        raise ValueError(f"array {name!r} is missing")
    array = np.asarray(arrays[name])
    has_expected_shape = array.ndim == len(shape) and all(
        expected in (None, actual) for expected, actual in zip(shape, array.shape, strict=True)
    )
    if array.dtype != dtype or not has_expected_shape:
        expected_shape = ", ".join("any" if size is None else str(size) for size in shape)
        raise ValueError(
            f"array {name!r} is {array.dtype} {list(array.shape)}; "
            f"expected {dtype} [{expected_shape}]"
        )
    if id_range is not None and not np.all((array >= id_range.start) & (array < id_range.stop)):
        raise ValueError(
            f"array {name!r} has IDs outside the range {id_range.start} to {id_range.stop - 1:,}"
        )
    if strictly_increasing and np.any(array[1:] <= array[:-1]):
        raise ValueError(f"array {name!r} is not strictly increasing")
    return len(array)


def reject_unknown_arrays(arrays: Mapping[str, ArrayLike], allowed_names: Collection[str]) -> None:
    """Raise ValueError if `arrays` has a key that is not in `allowed_names`."""
    for name in arrays:
        if name not in allowed_names:
            raise ValueError(f"array {name!r} is unknown; expected one of {list(allowed_names)}")
