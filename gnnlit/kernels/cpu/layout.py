"""Cache-aware matrix helpers: tile sizes, transposition and mixed-precision accumulation."""

import torch
from numba import prange, uint64
from torch import Tensor

from gnnlit.kernels.cpu.jit import FloatArray, MixedPrecisionArray, jit_parallel
from gnnlit.kernels.cpu.scalars import to_float32, to_storage
from gnnlit.kernels.products import matmul

TILE_ELEMENTS = 1 << 22  # fits in a last-level cache
MIN_TILE_ROWS = 256  # with fewer, reading the candidates takes longer than multiplying them
# A transposed block, whose input and output rows stay in the cache.
_BLOCK_ROWS = 256
_BLOCK_COLUMNS = 16


def compute_matmul_tile_rows(candidate_count: int) -> int:
    """Return the number of queries to score per matrix product, a multiple of `MIN_TILE_ROWS`."""
    return max(1, TILE_ELEMENTS // (candidate_count * MIN_TILE_ROWS)) * MIN_TILE_ROWS


def transpose_matrix(matrix: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """Compute `matrix.T.contiguous().to(dtype)` in one cache-blocked pass."""
    output = matrix.new_empty(matrix.shape[::-1], dtype=dtype)
    _write_transpose(matrix.contiguous(), output)
    return output


def matmul_transposed(left: Tensor, right: Tensor) -> Tensor:
    """Compute `left.T @ right`. Only PyTorch's bfloat16 product reads a transpose in place."""
    return matmul(left.T if left.dtype == torch.bfloat16 else transpose_matrix(left), right)


@jit_parallel
def accumulate_matrix(total: FloatArray, addend: MixedPrecisionArray) -> None:
    """Add the float32 or bfloat16 matrix `addend` to the float32 matrix `total`, in place."""
    for i in prange(len(total)):
        for j in range(total.shape[1]):
            total[i, j] += to_float32(addend[i, j])


@jit_parallel
def _write_transpose(matrix: MixedPrecisionArray, output: MixedPrecisionArray) -> None:
    """Write `matrix.T` to `output` block by block, converting it to the dtype of `output`."""
    row_count, column_count = matrix.shape
    blocks_per_row = (column_count + _BLOCK_COLUMNS - 1) // _BLOCK_COLUMNS
    for block in prange((row_count + _BLOCK_ROWS - 1) // _BLOCK_ROWS * blocks_per_row):
        row_start = block // blocks_per_row * _BLOCK_ROWS
        column_start = block % blocks_per_row * _BLOCK_COLUMNS
        row_stop = min(row_start + _BLOCK_ROWS, row_count)
        column_stop = min(column_start + _BLOCK_COLUMNS, column_count)
        # With unsigned indices, Numba omits its check for negative ones.
        for j in range(uint64(column_start), uint64(column_stop)):
            for i in range(uint64(row_start), uint64(row_stop)):
                output[j, i] = to_storage(to_float32(matrix[i, j]), output)
