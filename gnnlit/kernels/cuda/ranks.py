"""Filtered ranks in Triton, counted tile by tile with one cursor per target in the filter's row."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from gnnlit.kernels.cuda.launch import ceil_div, launch_kernel, pad_columns, split_reduction
from gnnlit.kernels.cuda.tiles import get_block_indices, get_tile_pointers
from gnnlit.kernels.sparse import SparseRows

_BLOCK_SIZE = 64  # the targets, and the candidates, in a tile
_BLOCK_K = 16


def compute_filtered_ranks(
    queries: Tensor, candidates: Tensor, targets: SparseRows, known_answers: SparseRows
) -> Tensor:
    """Rank each target by dot-product score, with its query's `known_answers` filtered out."""
    target_count = len(targets.columns)
    target_block_count = ceil_div(target_count, _BLOCK_SIZE)
    queries = pad_columns(queries, _BLOCK_K)
    # Triton's float32 product reads a row-major right operand without bank conflicts.
    transposed_candidates = pad_columns(pad_columns(candidates, _BLOCK_K).T, _BLOCK_SIZE)
    split_count, split_size = split_reduction(
        len(candidates), _BLOCK_SIZE, target_block_count, queries.device
    )
    doubled_counts = targets.columns.new_empty(split_count, target_count)
    launch_kernel(
        _count_outranking_kernel,
        (target_block_count, split_count),
        queries_ptr=queries,
        transposed_candidates_ptr=transposed_candidates,
        target_rows_ptr=targets.row_indices,
        target_columns_ptr=targets.columns,
        filter_offsets_ptr=known_answers.offsets,
        filter_columns_ptr=known_answers.columns,
        doubled_counts_ptr=doubled_counts,
        target_count=target_count,
        candidate_count=len(candidates),
        split_size=split_size,
        candidate_stride=transposed_candidates.shape[1],
        DIM=len(transposed_candidates),
        BLOCK_SIZE=_BLOCK_SIZE,
        BLOCK_K=_BLOCK_K,
        num_warps=4,
        num_stages=3,
    )
    return 1 + doubled_counts.sum(0, dtype=torch.float64) / 2


@triton.jit(do_not_specialize=["target_count", "candidate_count", "split_size"])
def _count_outranking_kernel(
    queries_ptr: tl.tensor,
    transposed_candidates_ptr: tl.tensor,
    target_rows_ptr: tl.tensor,
    target_columns_ptr: tl.tensor,
    filter_offsets_ptr: tl.tensor,
    filter_columns_ptr: tl.tensor,
    doubled_counts_ptr: tl.tensor,
    target_count: tl.tensor,
    candidate_count: tl.tensor,
    split_size: tl.tensor,
    candidate_stride: tl.tensor,
    DIM: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> None:
    """Count the candidates of one split that outrank each of `BLOCK_SIZE` targets.

    A higher score counts twice and a tie once. The target itself and the candidates in its query's
    row of the CSR filter do not count.
    """
    entries = get_block_indices(tl.program_id(0), BLOCK_SIZE)
    split = tl.program_id(1)
    entry_mask = entries < target_count
    rows = tl.load(target_rows_ptr + entries, mask=entry_mask, other=0)
    targets = tl.load(target_columns_ptr + entries, mask=entry_mask, other=0)
    # Targets are scored by the same product as the candidates, so equal vectors tie exactly.
    pair_scores = _compute_ieee_scores(
        queries_ptr, rows, transposed_candidates_ptr, targets, candidate_stride, DIM, BLOCK_K
    )
    is_diagonal = entries[:, None] == entries[None, :]
    target_scores = tl.sum(tl.where(is_diagonal, pair_scores, 0.0), 1)[:, None]

    split_start = split * split_size
    split_stop = tl.minimum((split + 1) * split_size, candidate_count)
    filter_stop = tl.load(filter_offsets_ptr + rows + 1, mask=entry_mask, other=0)
    filter_start = tl.load(filter_offsets_ptr + rows, mask=entry_mask, other=0)
    cursor = _find_lower_bounds(filter_columns_ptr, filter_start, filter_stop, split_start)
    next_filtered = tl.load(
        filter_columns_ptr + cursor, mask=cursor < filter_stop, other=candidate_count
    )
    doubled_counts = tl.zeros((BLOCK_SIZE,), tl.int64)
    for block in range(split_start // BLOCK_SIZE, tl.cdiv(split_stop, BLOCK_SIZE)):
        columns = get_block_indices(block, BLOCK_SIZE)
        block_stop = tl.minimum((block + 1) * BLOCK_SIZE, split_stop)
        column_mask = columns < block_stop
        scores = _compute_ieee_scores(
            queries_ptr, rows, transposed_candidates_ptr, columns, candidate_stride, DIM, BLOCK_K
        )
        increments = (scores > target_scores).to(tl.int32) + (scores >= target_scores).to(tl.int32)
        is_negative = column_mask[None, :] & (columns[None, :] != targets[:, None])
        increments = tl.where(is_negative, increments, 0)
        while tl.min(next_filtered) < block_stop:
            increments = tl.where(columns[None, :] == next_filtered[:, None], 0, increments)
            cursor += (next_filtered < block_stop).to(tl.int64)
            next_filtered = tl.load(
                filter_columns_ptr + cursor, mask=cursor < filter_stop, other=candidate_count
            )
        doubled_counts += tl.sum(increments, 1)
    tl.store(doubled_counts_ptr + split * target_count + entries, doubled_counts, mask=entry_mask)


@triton.jit
def _compute_ieee_scores(
    queries_ptr: tl.tensor,
    rows: tl.tensor,
    transposed_candidates_ptr: tl.tensor,
    columns: tl.tensor,
    candidate_stride: tl.tensor,
    DIM: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> tl.tensor:
    """Compute `queries[rows] @ transposed_candidates[:, columns]` without tensor cores.

    Every score results from the same sequence of float32 operations, whatever its position.
    """
    scores = tl.zeros((rows.shape[0], columns.shape[0]), tl.float32)
    for block in range(DIM // BLOCK_K):
        dims = get_block_indices(block, BLOCK_K)
        left = tl.load(get_tile_pointers(queries_ptr, rows, dims, DIM))
        right = tl.load(
            get_tile_pointers(transposed_candidates_ptr, dims, columns, candidate_stride)
        )
        scores = tl.dot(left, right, scores, input_precision="ieee")
    return scores


@triton.jit
def _find_lower_bounds(
    sorted_ptr: tl.tensor, low: tl.tensor, high: tl.tensor, value: tl.tensor
) -> tl.tensor:
    """Binary-search each range [low, high) for its first element ≥ `value`; `high` if none is."""
    while tl.max(high - low) > 0:
        middle = (low + high) // 2
        is_below = tl.load(sorted_ptr + middle, mask=low < high, other=value) < value
        low = tl.where(is_below, middle + 1, low)
        high = tl.where(is_below, high, middle)
    return low
