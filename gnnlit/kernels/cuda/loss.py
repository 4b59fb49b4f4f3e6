"""The 1-N loss in Triton, as A(scores) - targets · scores.

`log_partition` computes A. The second term is linear, so it reads only the labelled candidates.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from gnnlit.kernels.cuda.launch import ROW_ALIGNMENT, ceil_div, launch_kernel, pad_columns
from gnnlit.kernels.cuda.log_partition import (
    MAX_FUSED_DIM,
    compute_candidate_gradient,
    compute_split_log_partitions,
)
from gnnlit.kernels.cuda.tiles import get_block_indices, get_tile_pointers, load_tile
from gnnlit.kernels.cuda.wide_gradients import compute_wide_gradients
from gnnlit.kernels.sparse import SparseRows

# A program is one warp on BLOCK_D dimensions of one query, and reads BLOCK_N answers at a time.
_LAUNCH_CONFIG = {"BLOCK_D": 128, "BLOCK_N": 8, "num_warps": 1}


def compute_one_to_n_loss(
    queries: Tensor,
    candidates: Tensor,
    labels: SparseRows,
    weights: Tensor,
    loss: str,
    smoothing: float,
    dtype: torch.dtype,
) -> Tensor:
    """Compute the weighted 1-N "softmax" or "bce" loss without materialising the scores."""
    is_bce = loss == "bce"
    weights = weights.detach().float()
    if is_bce:
        weights = weights / len(candidates)
    return _OneToNLoss.apply(
        pad_columns(queries, ROW_ALIGNMENT),
        pad_columns(candidates, ROW_ALIGNMENT),
        labels,
        weights,
        is_bce,
        float(smoothing),
        dtype,
    )


class _OneToNLoss(torch.autograd.Function):
    """The fused 1-N loss of dot-product scores."""

    @staticmethod
    def forward(
        ctx: Any,
        queries: Tensor,
        candidates: Tensor,
        labels: SparseRows,
        weights: Tensor,
        is_bce: bool,
        smoothing: float,
        dtype: torch.dtype,
    ) -> Tensor:
        """Compute the loss, and save the log-partitions and the queries' gradient."""
        query_count, dim = queries.shape
        grid = (query_count, ceil_div(dim, _LAUNCH_CONFIG["BLOCK_D"]))
        losses = queries.new_empty(grid)
        grad_queries = torch.empty_like(queries)
        log_partitions = queries.new_empty(query_count)
        answer_targets = queries.new_empty(query_count)
        queries = queries.to(dtype)
        candidates = candidates.to(dtype)
        split_log_partitions, split_grads = compute_split_log_partitions(
            queries, candidates, is_bce
        )
        launch_kernel(
            _query_loss_kernel,
            grid,
            queries_ptr=queries,
            candidates_ptr=candidates,
            mean_candidate_ptr=candidates.mean(0, dtype=torch.float32) if smoothing else None,
            label_offsets_ptr=labels.offsets,
            label_columns_ptr=labels.columns,
            weights_ptr=weights,
            split_log_partitions_ptr=split_log_partitions,
            split_grads_ptr=split_grads,
            log_partitions_ptr=log_partitions,
            answer_targets_ptr=answer_targets,
            losses_ptr=losses,
            grad_queries_ptr=grad_queries,
            smoothing=smoothing,
            split_count=len(split_log_partitions),
            IS_BCE=is_bce,
            DIM=dim,
            **_LAUNCH_CONFIG,
        )
        ctx.save_for_backward(
            queries, candidates, weights, log_partitions, answer_targets, grad_queries
        )
        ctx.labels = labels
        ctx.is_bce = is_bce
        ctx.uniform_target = smoothing / len(candidates)
        ctx.grid = grid
        return losses.sum()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        """Scale the queries' saved gradient, and compute the candidates' by rescoring."""
        queries, candidates, weights, log_partitions, answer_targets, grad_queries = (
            ctx.saved_tensors
        )
        weights = weights * grad
        grad_queries = grad_queries * grad
        grad_candidates = None
        dim = queries.shape[1]
        if dim > MAX_FUSED_DIM:
            dense_grad_queries, grad_candidates = compute_wide_gradients(
                queries, candidates, log_partitions, weights, ctx.uniform_target, ctx.is_bce
            )
            grad_queries += dense_grad_queries
        elif ctx.needs_input_grad[1]:
            grad_candidates = compute_candidate_gradient(
                queries, candidates, log_partitions, weights, ctx.uniform_target, ctx.is_bce
            )
        if ctx.needs_input_grad[1]:
            launch_kernel(
                _label_gradient_kernel,
                ctx.grid,
                queries_ptr=queries,
                label_offsets_ptr=ctx.labels.offsets,
                label_columns_ptr=ctx.labels.columns,
                weights_ptr=weights,
                answer_targets_ptr=answer_targets,
                grad_candidates_ptr=grad_candidates,
                DIM=dim,
                **_LAUNCH_CONFIG,
            )
        return grad_queries, grad_candidates, None, None, None, None, None


@triton.jit(do_not_specialize=["split_count"])
def _query_loss_kernel(
    queries_ptr: tl.tensor,
    candidates_ptr: tl.tensor,
    mean_candidate_ptr: tl.tensor,
    label_offsets_ptr: tl.tensor,
    label_columns_ptr: tl.tensor,
    weights_ptr: tl.tensor,
    split_log_partitions_ptr: tl.tensor,
    split_grads_ptr: tl.tensor,
    log_partitions_ptr: tl.tensor,
    answer_targets_ptr: tl.tensor,
    losses_ptr: tl.tensor,
    grad_queries_ptr: tl.tensor,
    smoothing: tl.tensor,
    split_count: tl.tensor,
    IS_BCE: tl.constexpr,
    DIM: tl.constexpr,
    BLOCK_D: tl.constexpr,
    BLOCK_N: tl.constexpr,
) -> None:
    """Compute one query's weighted loss and gradient, over `BLOCK_D` of its dimensions.

    The loss is the log-partition, merged from its splits, minus query · (targets @ candidates).
    The first program of a query also stores that log-partition, and the target value that each
    answer has in addition to the label smoothing.
    """
    row = tl.program_id(0).to(tl.int64)
    dims = get_block_indices(tl.program_id(1), BLOCK_D)
    dim_mask = dims < DIM
    log_partition, dense_grad = _merge_splits(
        split_log_partitions_ptr, split_grads_ptr, split_count, row, dims, IS_BCE, DIM
    )

    label_start = tl.load(label_offsets_ptr + row)
    label_stop = tl.load(label_offsets_ptr + row + 1)
    answer_sums = tl.zeros((BLOCK_N, BLOCK_D), tl.float32)
    for start in range(label_start, label_stop, BLOCK_N):
        entries = start + tl.arange(0, BLOCK_N)
        entry_mask = entries < label_stop
        answers = tl.load(label_columns_ptr + entries, mask=entry_mask, other=0)
        answer_sums += load_tile(candidates_ptr, answers, entry_mask, dims, DIM).to(tl.float32)
    answer_target = 1.0 - smoothing
    if not IS_BCE:
        answer_target /= tl.maximum(label_stop - label_start, 1).to(tl.float32)
    target_vector = answer_target * tl.sum(answer_sums, 0)  # targets @ candidates
    if mean_candidate_ptr is not None:
        target_vector += smoothing * tl.load(mean_candidate_ptr + dims, mask=dim_mask, other=0.0)

    weight = tl.load(weights_ptr + row)
    is_first_block = tl.program_id(1) == 0
    query = tl.load(queries_ptr + row * DIM + dims, mask=dim_mask, other=0.0).to(tl.float32)
    loss = tl.where(is_first_block, log_partition, 0.0) - tl.sum(query * target_vector)
    tl.store(losses_ptr + row * tl.num_programs(1) + tl.program_id(1), weight * loss)
    tl.store(
        grad_queries_ptr + row * DIM + dims, weight * (dense_grad - target_vector), mask=dim_mask
    )
    tl.store(log_partitions_ptr + row, log_partition, mask=is_first_block)
    tl.store(answer_targets_ptr + row, answer_target, mask=is_first_block)


@triton.jit
def _merge_splits(
    log_partitions_ptr: tl.tensor,
    grads_ptr: tl.tensor,
    split_count: tl.tensor,
    row: tl.tensor,
    dims: tl.tensor,
    IS_BCE: tl.constexpr,
    DIM: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """Merge one query's per-split log-partitions and gradients into those over all candidates.

    BCE terms add up; softmax terms merge by log-sum-exp. Without `grads_ptr`, the gradient is left
    to the backward pass, and is 0 here.
    """
    log_partition = tl.load(log_partitions_ptr + row)
    grad = _load_gradient_row(grads_ptr, row, dims, DIM)
    for split in range(1, split_count):
        split_row = split * tl.num_programs(0) + row
        split_log_partition = tl.load(log_partitions_ptr + split_row)
        split_grad = _load_gradient_row(grads_ptr, split_row, dims, DIM)
        if IS_BCE:
            log_partition += split_log_partition
            grad += split_grad
        else:
            maximum = tl.maximum(log_partition, split_log_partition)
            weight = tl.exp(log_partition - maximum)
            split_weight = tl.exp(split_log_partition - maximum)
            grad = (weight * grad + split_weight * split_grad) / (weight + split_weight)
            log_partition = maximum + tl.log(weight + split_weight)
    return log_partition, grad


@triton.jit
def _load_gradient_row(
    grads_ptr: tl.tensor, row: tl.tensor, dims: tl.tensor, DIM: tl.constexpr
) -> tl.tensor:
    """Load `grads[row, dims]`, or zeros if `grads_ptr` is None."""
    if grads_ptr is None:
        grad = tl.zeros(dims.shape, tl.float32)
    else:
        grad = tl.load(grads_ptr + row * DIM + dims, mask=dims < DIM, other=0.0)
    return grad


@triton.jit
def _label_gradient_kernel(
    queries_ptr: tl.tensor,
    label_offsets_ptr: tl.tensor,
    label_columns_ptr: tl.tensor,
    weights_ptr: tl.tensor,
    answer_targets_ptr: tl.tensor,
    grad_candidates_ptr: tl.tensor,
    DIM: tl.constexpr,
    BLOCK_D: tl.constexpr,
    BLOCK_N: tl.constexpr,
) -> None:
    """Atomically subtract weight · target · query from the gradients of one query's answers."""
    row = tl.program_id(0).to(tl.int64)
    dims = get_block_indices(tl.program_id(1), BLOCK_D)
    query = tl.load(queries_ptr + row * DIM + dims, mask=dims < DIM, other=0.0).to(tl.float32)
    update = -tl.load(weights_ptr + row) * tl.load(answer_targets_ptr + row) * query
    updates = tl.broadcast_to(update[None, :], (BLOCK_N, BLOCK_D))
    label_stop = tl.load(label_offsets_ptr + row + 1)
    for start in range(tl.load(label_offsets_ptr + row), label_stop, BLOCK_N):
        entries = start + tl.arange(0, BLOCK_N)
        entry_mask = entries < label_stop
        answers = tl.load(label_columns_ptr + entries, mask=entry_mask, other=0)
        mask = entry_mask[:, None] & (dims < DIM)[None, :]
        pointers = get_tile_pointers(grad_candidates_ptr, answers, dims, DIM)
        tl.atomic_add(pointers, updates, mask=mask, sem="relaxed")
