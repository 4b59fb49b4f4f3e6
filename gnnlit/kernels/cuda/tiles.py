"""Triton helpers that load, store and multiply tiles of row-major matrices."""

import triton
import triton.language as tl

# Three TF32 products on tensor cores replace one float32 product, and keep its accuracy.
DOT_PRECISION = tl.constexpr("tf32x3")


@triton.jit
def get_block_indices(block: tl.tensor, BLOCK_SIZE: tl.constexpr) -> tl.tensor:
    """Return the `BLOCK_SIZE` consecutive indices of block number `block`."""
    return block * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)


@triton.jit
def get_tile_pointers(
    matrix_ptr: tl.tensor, rows: tl.tensor, columns: tl.tensor, row_stride: tl.tensor
) -> tl.tensor:
    """Return the pointers to the tile `matrix[rows, columns]`."""
    # int64, because offsets exceed 2³¹ at 8.4 million rows of 256 columns.
    return matrix_ptr + rows.to(tl.int64)[:, None] * row_stride + columns[None, :]


@triton.jit
def load_tile(
    matrix_ptr: tl.tensor, rows: tl.tensor, row_mask: tl.tensor, dims: tl.tensor, DIM: tl.constexpr
) -> tl.tensor:
    """Load `matrix[rows, dims]`, with 0 in masked rows and beyond the matrix's `DIM` columns."""
    mask = row_mask[:, None] & (dims < DIM)[None, :]
    return tl.load(get_tile_pointers(matrix_ptr, rows, dims, DIM), mask=mask, other=0.0)


@triton.jit
def store_tile(
    matrix_ptr: tl.tensor,
    rows: tl.tensor,
    row_mask: tl.tensor,
    dims: tl.tensor,
    DIM: tl.constexpr,
    tile: tl.tensor,
) -> None:
    """Store `tile` to `matrix[rows, dims]`, except in masked rows and beyond `DIM` columns."""
    pointers = get_tile_pointers(matrix_ptr, rows, dims, DIM)
    tl.store(pointers, tile, mask=row_mask[:, None] & (dims < DIM)[None, :])


@triton.jit
def compute_score_tile(
    left_ptr: tl.tensor,
    rows: tl.tensor,
    row_mask: tl.tensor,
    right_ptr: tl.tensor,
    columns: tl.tensor,
    column_mask: tl.tensor,
    DIM: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> tl.tensor:
    """Compute `left[rows] @ right[columns].T` in float32, `BLOCK_K` dimensions at a time."""
    scores = tl.zeros((rows.shape[0], columns.shape[0]), tl.float32)
    for start in range(0, DIM, BLOCK_K):
        dims = start + tl.arange(0, BLOCK_K)
        left_tile = load_tile(left_ptr, rows, row_mask, dims, DIM)
        right_tile = load_tile(right_ptr, columns, column_mask, dims, DIM)
        scores = tl.dot(left_tile, tl.trans(right_tile), scores, input_precision=DOT_PRECISION)
    return scores
