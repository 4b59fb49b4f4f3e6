"""The dense term of the 1-N loss: the log-partition A(scores) and its gradients.

A is the log-sum-exp of a query's scores (softmax) or the sum of their softplus (BCE), so its
derivative A' is the predicted probability. The gradient for a query, Σ_j A'_j · candidates[j], has
the form of attention, and is computed as in FlashAttention (Dao, 2023): in the same pass as A, with
the scores kept in registers. A second pass, with the operands exchanged, gives the candidates'
gradient. That is four matrix products where an unfused loss has three, and needs no atomics.

A program owns `BLOCK_M` rows of a gradient, padded to `BLOCK_D` columns, and loops over one split
of the other matrix, `BLOCK_N` rows at a time. Scores are accumulated `BLOCK_K` dimensions at a
time. Above `MAX_FUSED_DIM`, the first pass computes only A, and `wide_gradients` does the rest.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from gnnlit.kernels.cuda import launch
from gnnlit.kernels.cuda.tiles import (
    DOT_PRECISION,
    compute_score_tile,
    get_block_indices,
    load_tile,
    store_tile,
)

MAX_FUSED_DIM = 256  # the rows of a wider gradient do not fit in a program's registers
_LARGE_SHARED_MEMORY_BYTES = 160 << 10  # A100, H100 and B200; other GPUs have 99 KiB


def compute_split_log_partitions(
    queries: Tensor, candidates: Tensor, is_bce: bool
) -> tuple[Tensor, Tensor | None]:
    """Compute each query's log-partition, and its gradient, over each split of the candidates.

    Returns:
        The log-partitions, of shape [split_count, query_count], and their gradients for the
        queries, of shape [split_count * query_count, dim], or None above `MAX_FUSED_DIM`.
    """
    return _launch_log_partition_kernel(queries, candidates, None, None, 0.0, is_bce)


def compute_candidate_gradient(
    queries: Tensor,
    candidates: Tensor,
    log_partitions: Tensor,
    weights: Tensor,
    uniform_target: float,
    is_bce: bool,
) -> Tensor:
    """Compute Σ_i weights[i] · (probability[i, j] - uniform_target) · queries[i] for each j.

    The probabilities are recomputed from the scores and the queries' `log_partitions`. The result
    has the shape of `candidates`, whose dimension must not exceed `MAX_FUSED_DIM`.
    """
    _, split_grads = _launch_log_partition_kernel(
        candidates, queries, log_partitions, weights, uniform_target, is_bce
    )
    assert split_grads is not None
    if len(split_grads) == len(candidates):
        return split_grads  # not a view, so that autograd can accumulate into it in place
    return split_grads.view(-1, *candidates.shape).sum(0)


def _launch_log_partition_kernel(
    row_vectors: Tensor,
    column_vectors: Tensor,
    log_partitions: Tensor | None,
    weights: Tensor | None,
    uniform_target: float,
    is_bce: bool,
) -> tuple[Tensor, Tensor | None]:
    """Choose tile sizes, allocate the outputs and launch one pass of `_log_partition_kernel`.

    The first pass has None for `log_partitions` and `weights`.

    Returns:
        The log-partitions, and the gradient of `row_vectors` for each split of `column_vectors`.
    """
    row_count, dim = row_vectors.shape
    properties = launch.get_device_properties(row_vectors.device)
    block_d = min(MAX_FUSED_DIM, max(64, triton.next_power_of_2(dim)))
    if row_vectors.dtype == torch.float32:
        # Larger tiles spill registers. From 64 rows on, Triton uses a GPU's tensor memory, which
        # in version 3.7 cannot hold the three TF32 products.
        block_m = 32 if properties.has_tensor_memory else 64
        block_n = 32
        block_k = 32
    elif dim <= block_d:
        block_m = 128
        block_n = 64 if properties.max_shared_memory_bytes >= _LARGE_SHARED_MEMORY_BYTES else 32
        block_k = block_d  # the program's own rows are loaded only once
    else:
        block_m = 128
        block_n = 64
        block_k = 64
    row_block_count = launch.ceil_div(row_count, block_m)
    split_count, split_size = launch.split_reduction(
        len(column_vectors), block_n, row_block_count, row_vectors.device
    )
    split_grads = None
    if dim <= MAX_FUSED_DIM:
        split_grads = row_vectors.new_empty(split_count * row_count, dim, dtype=torch.float32)
    if log_partitions is None:
        log_partitions = row_vectors.new_empty(split_count, row_count, dtype=torch.float32)
    launch.launch_kernel(
        _log_partition_kernel,
        (row_block_count, split_count),
        row_vectors_ptr=row_vectors,
        column_vectors_ptr=column_vectors,
        log_partitions_ptr=log_partitions,
        weights_ptr=weights,
        grad_ptr=split_grads,
        uniform_target=uniform_target,
        row_count=row_count,
        column_count=len(column_vectors),
        split_size=split_size,
        IS_BCE=is_bce,
        DIM=dim,
        BLOCK_M=block_m,
        BLOCK_D=block_d,
        BLOCK_N=block_n,
        BLOCK_K=block_k,
        num_warps=8,
        num_stages=2,
    )
    return log_partitions, split_grads


@triton.jit(do_not_specialize=["row_count", "column_count", "split_size"])
def _log_partition_kernel(
    row_vectors_ptr: tl.tensor,
    column_vectors_ptr: tl.tensor,
    log_partitions_ptr: tl.tensor,
    weights_ptr: tl.tensor,
    grad_ptr: tl.tensor,
    uniform_target: tl.tensor,
    row_count: tl.tensor,
    column_count: tl.tensor,
    split_size: tl.tensor,
    IS_BCE: tl.constexpr,
    DIM: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_D: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> None:
    """Score `BLOCK_M` rows against one split of the columns, and accumulate the rows' gradient.

    Without `weights_ptr`, the rows are queries. The kernel writes each one's log-partition (an
    online log-sum-exp, or a sum of softplus) and, if `grad_ptr` is given, its gradient.

    With `weights_ptr`, the rows are candidates and the columns queries. The kernel reads the
    log-partitions and writes Σ_query weight · (probability - uniform_target) · query.
    """
    rows = get_block_indices(tl.program_id(0), BLOCK_M)
    dims = tl.arange(0, BLOCK_D)
    split = tl.program_id(1)
    row_mask = rows < row_count
    if BLOCK_K >= DIM:
        row_tile = load_tile(row_vectors_ptr, rows, row_mask, dims, DIM)
    running_max = tl.full((BLOCK_M,), float("-inf"), tl.float32)
    running_sum = tl.zeros((BLOCK_M,), tl.float32)
    grad = tl.zeros((BLOCK_M, BLOCK_D), tl.float32)
    split_start = split * split_size
    split_stop = tl.minimum((split + 1) * split_size, column_count)
    for start in range(split_start, split_stop, BLOCK_N):
        columns = start + tl.arange(0, BLOCK_N)
        column_mask = columns < column_count
        if BLOCK_K >= DIM:
            column_tile = load_tile(column_vectors_ptr, columns, column_mask, dims, DIM)
            scores = tl.dot(row_tile, tl.trans(column_tile), input_precision=DOT_PRECISION)
        else:
            scores = compute_score_tile(
                row_vectors_ptr,
                rows,
                row_mask,
                column_vectors_ptr,
                columns,
                column_mask,
                DIM,
                BLOCK_K,
            )

        if weights_ptr is not None:
            log_partitions = tl.load(log_partitions_ptr + columns, mask=column_mask, other=0.0)
            grad_scores = compute_probabilities(scores, log_partitions[None, :], IS_BCE)
            grad_scores -= uniform_target
            grad_scores *= tl.load(weights_ptr + columns, mask=column_mask, other=0.0)[None, :]
        elif IS_BCE:
            scores = tl.where(column_mask[None, :], scores, float("-inf"))
            grad_scores = _sigmoid(scores)
            running_sum += tl.sum(_softplus(scores), 1)
        else:
            scores = tl.where(column_mask[None, :], scores, float("-inf"))
            new_max = tl.maximum(running_max, tl.max(scores, 1))
            grad_scores = tl.exp(scores - new_max[:, None])
            rescale = tl.exp(running_max - new_max)
            running_sum = running_sum * rescale + tl.sum(grad_scores, 1)
            grad *= rescale[:, None]
            running_max = new_max
        if grad_ptr is not None:
            if BLOCK_K < DIM:
                column_tile = load_tile(column_vectors_ptr, columns, column_mask, dims, DIM)
            grad = tl.dot(
                grad_scores.to(column_tile.dtype), column_tile, grad, input_precision=DOT_PRECISION
            )

    if weights_ptr is None:
        if not IS_BCE:
            grad /= running_sum[:, None]
            running_sum = running_max + tl.log(running_sum)
        tl.store(log_partitions_ptr + split * row_count + rows, running_sum, mask=row_mask)
    if grad_ptr is not None:
        store_tile(grad_ptr, split * row_count + rows, row_mask, dims, DIM, grad)


@triton.jit
def compute_probabilities(
    scores: tl.tensor, log_partitions: tl.tensor, IS_BCE: tl.constexpr
) -> tl.tensor:
    """Return the sigmoid of `scores`, or their softmax given each query's log-sum-exp."""
    if IS_BCE:
        probabilities = _sigmoid(scores)
    else:
        # Padding rows score 0, and could overflow without the clamp.
        log_probabilities = tl.minimum(scores - log_partitions, 0.0)
        probabilities = tl.exp(log_probabilities)
    return probabilities


@triton.jit
def _sigmoid(x: tl.tensor) -> tl.tensor:
    """Compute the logistic function without overflow."""
    exp_neg_abs = tl.exp(-tl.abs(x))
    return tl.where(x >= 0, 1.0, exp_neg_abs) / (1 + exp_neg_abs)


@triton.jit
def _softplus(x: tl.tensor) -> tl.tensor:
    """Compute log(1 + exp(x)), accurately for very negative `x`.

    log(1 + y) would round most of a million tiny terms to 0, so this uses the series of
    2 · atanh(s), with s = y / (2 + y) and y = exp(-|x|).
    """
    exp_neg_abs = tl.exp(-tl.abs(x))
    s = exp_neg_abs / (2 + exp_neg_abs)
    s2 = s * s
    series = 1 + s2 * (1 / 3 + s2 * (1 / 5 + s2 * (1 / 7 + s2 * (1 / 9 + s2 * (1 / 11)))))
    return tl.maximum(x, 0.0) + 2 * s * series
