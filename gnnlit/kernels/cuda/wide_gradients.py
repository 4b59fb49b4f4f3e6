"""The gradients of the log-partition for vectors wider than `log_partition.MAX_FUSED_DIM`.

Each chunk of candidates is scored again, and its weighted probabilities are materialised. PyTorch
multiplies them with the chunk and with the queries. With the pass that computed the log-partition,
that is four matrix products at any dimension.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from gnnlit.kernels import tiling
from gnnlit.kernels.cuda.launch import ceil_div, launch_kernel
from gnnlit.kernels.cuda.log_partition import compute_probabilities
from gnnlit.kernels.cuda.tiles import compute_score_tile, get_block_indices, get_tile_pointers
from gnnlit.kernels.products import matmul


def compute_wide_gradients(
    queries: Tensor,
    candidates: Tensor,
    log_partitions: Tensor,
    weights: Tensor,
    uniform_target: float,
    is_bce: bool,
) -> tuple[Tensor, Tensor]:
    """Compute the dense gradient terms of the 1-N loss, one chunk of candidates at a time.

    Returns:
        weights[i] · Σ_j probability[i, j] · candidates[j] for each query i, and
        Σ_i weights[i] · (probability[i, j] - uniform_target) · queries[i] for each candidate j.
    """
    query_count, dim = queries.shape
    block_size, block_k = (64, 32) if queries.dtype == torch.float32 else (128, 64)
    max_blocks_per_chunk = max(1, tiling.GPU_TILE_ELEMENTS // (query_count * block_size))
    chunk_size = block_size * min(ceil_div(len(candidates), block_size), max_blocks_per_chunk)
    buffer = queries.new_empty(query_count, chunk_size)
    grad_queries = torch.zeros_like(queries, dtype=torch.float32)
    grad_candidates = torch.empty_like(candidates, dtype=torch.float32)
    for rows in tiling.split_range(len(candidates), chunk_size):
        chunk = candidates[rows]
        launch_kernel(
            _weighted_probabilities_kernel,
            (ceil_div(len(chunk), block_size), ceil_div(query_count, block_size)),
            queries_ptr=queries,
            candidates_ptr=chunk,
            log_partitions_ptr=log_partitions,
            weights_ptr=weights,
            output_ptr=buffer,
            query_count=query_count,
            candidate_count=len(chunk),
            output_stride=chunk_size,
            IS_BCE=is_bce,
            DIM=dim,
            BLOCK_SIZE=block_size,
            BLOCK_K=block_k,
            num_warps=8,
            num_stages=2,
        )
        grad_scores = buffer[:, : len(chunk)]
        grad_queries += matmul(grad_scores, chunk)
        grad_candidates[rows] = matmul(grad_scores.T, queries)
    if uniform_target:
        grad_candidates -= uniform_target * (weights[:, None] * queries).sum(0)
    return grad_queries, grad_candidates


@triton.jit(do_not_specialize=["query_count", "candidate_count"])
def _weighted_probabilities_kernel(
    queries_ptr: tl.tensor,
    candidates_ptr: tl.tensor,
    log_partitions_ptr: tl.tensor,
    weights_ptr: tl.tensor,
    output_ptr: tl.tensor,
    query_count: tl.tensor,
    candidate_count: tl.tensor,
    output_stride: tl.tensor,
    IS_BCE: tl.constexpr,
    DIM: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> None:
    """Write one square tile of weights[i] · probability[i, j], for query i and candidate j.

    The output's rows must be padded to whole tiles.
    """
    columns = get_block_indices(tl.program_id(0), BLOCK_SIZE)
    rows = get_block_indices(tl.program_id(1), BLOCK_SIZE)
    row_mask = rows < query_count
    column_mask = columns < candidate_count
    scores = compute_score_tile(
        queries_ptr, rows, row_mask, candidates_ptr, columns, column_mask, DIM, BLOCK_K
    )
    log_partitions = tl.load(log_partitions_ptr + rows, mask=row_mask, other=0.0)
    probabilities = compute_probabilities(scores, log_partitions[:, None], IS_BCE)
    probabilities *= tl.load(weights_ptr + rows, mask=row_mask, other=0.0)[:, None]
    tl.store(
        get_tile_pointers(output_ptr, rows, columns, output_stride),
        probabilities.to(output_ptr.dtype.element_ty),
        mask=row_mask[:, None],
    )
