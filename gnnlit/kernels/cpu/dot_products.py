"""Dot products of selected rows of two matrices, without gathering the rows."""

import numpy as np
from numba import prange
from torch import Tensor

from gnnlit.kernels.cpu.jit import FloatArray, IntArray, jit_parallel, jit_serial
from gnnlit.kernels.cpu.scalars import ZERO


def compute_row_dot_products(
    left: Tensor, right: Tensor, left_rows: Tensor, right_rows: Tensor
) -> Tensor:
    """Compute left[left_rows[i]] · right[right_rows[i]] for each i."""
    products = left.new_empty(len(left_rows))
    _write_dot_products(
        left.contiguous(),
        right.contiguous(),
        left_rows.contiguous(),
        right_rows.contiguous(),
        products,
    )
    return products


@jit_parallel
def _write_dot_products(
    left: FloatArray,
    right: FloatArray,
    left_rows: IntArray,
    right_rows: IntArray,
    products: FloatArray,
) -> None:
    """Set `products[i]` to left[left_rows[i]] · right[right_rows[i]]."""
    for i in prange(len(products)):
        products[i] = _compute_dot_product(left[left_rows[i]], right[right_rows[i]])


@jit_serial
def _compute_dot_product(left: FloatArray, right: FloatArray) -> np.float32:
    total = ZERO
    for j in range(len(left)):
        total += left[j] * right[j]
    return total
