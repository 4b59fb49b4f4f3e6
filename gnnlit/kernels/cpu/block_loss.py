"""The block-sparse softmax loss: one product per batch of blocks, and one pass per query.

`BlockSparseLayout` defines the terms slot, block and entry.
"""

from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor
from torch.nn import functional

from gnnlit.kernels.block_layout import BLOCK_SIZE, MASKED_LOGIT, QUERY_TILE_SIZE, BlockSparseLayout
from gnnlit.kernels.cpu.dot_products import compute_row_dot_products
from gnnlit.kernels.cpu.jit import (
    BoolArray,
    FloatArray,
    IntArray,
    MixedPrecisionArray,
    jit_inline,
    jit_parallel,
    jit_serial,
)
from gnnlit.kernels.cpu.scalars import ONE, ZERO, exp_nonpositive, f32, fmax, to_float32, to_storage
from gnnlit.kernels.products import matmul
from gnnlit.kernels.sparse import SparseRows

_MIN_UNBATCHED_ENTRIES = 512  # blocks with fewer entries are multiplied in batches
_MAX_BATCH_ENTRIES = 2048


class _BlockSparseLoss(torch.autograd.Function):
    """The block-sparse softmax loss, whose gradients are computed in the forward pass."""

    @staticmethod
    def forward(
        ctx: Any,
        queries: Tensor,
        candidates: Tensor,
        labels: SparseRows,
        weights: Tensor,
        layout: BlockSparseLayout,
        dtype: torch.dtype,
    ) -> Tensor:
        """Score the pairs in `layout`, compute the loss, and save both operands' gradients."""
        queries = queries.contiguous()
        candidates = candidates.contiguous()
        outside_queries = layout.outside_labels.row_indices
        outside_answers = layout.outside_labels.columns
        outside_scores = compute_row_dot_products(
            queries, candidates, outside_queries, outside_answers
        )
        padded_queries = functional.pad(queries, (0, 0, 0, 1)).to(dtype)
        scores = padded_queries.new_empty(len(layout.entry_queries), BLOCK_SIZE)
        batches = []
        for entries, blocks in _iter_block_batches(layout, dtype):
            batch_shape = (len(blocks), -1)
            candidate_ids = layout.slot_candidates.view(-1, BLOCK_SIZE)[blocks].flatten()
            query_ids = layout.entry_queries[entries]
            query_batch = padded_queries.index_select(0, query_ids).unflatten(0, batch_shape)
            candidate_batch = candidates.index_select(0, candidate_ids).to(dtype)
            candidate_batch = candidate_batch.unflatten(0, batch_shape)
            scores[entries] = _multiply_batches(query_batch, candidate_batch.mT)
            batches.append((entries, candidate_ids, query_batch, candidate_batch))

        losses = queries.new_empty(len(queries))
        _convert_scores_to_gradients(
            scores,
            layout.entry_indices,
            layout.slot_log_weights,
            layout.is_duplicate,
            layout.candidate_slots,
            labels.offsets,
            labels.columns,
            layout.outside_labels.offsets,
            outside_scores,
            weights.contiguous(),
            losses,
        )
        grad_scores = scores
        grad_outside_scores = outside_scores

        grad_queries = torch.zeros_like(padded_queries, dtype=torch.float32)
        grad_candidates = candidates.new_zeros(candidates.shape)
        # Padding entries were scored with a zero query and not converted, so their gradient is 0.
        for entries, candidate_ids, query_batch, candidate_batch in batches:
            grad_batch = grad_scores[entries].unflatten(0, query_batch.shape[:2])
            _scatter_add_gradients(
                grad_queries,
                layout.entry_queries[entries],
                _multiply_batches(grad_batch, candidate_batch),
                grad_candidates,
                candidate_ids,
                _multiply_batches(grad_batch.mT, query_batch),
                torch.get_num_threads(),
            )
        _backpropagate_dot_products(
            queries,
            candidates,
            outside_queries,
            outside_answers,
            grad_outside_scores,
            grad_queries,
            grad_candidates,
        )
        ctx.save_for_backward(grad_queries[:-1], grad_candidates)
        return losses.sum()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        """Scale the gradients that the forward pass saved by the upstream `grad`."""
        grad_queries, grad_candidates = ctx.saved_tensors
        if grad != 1:
            grad_queries = grad_queries * grad
            grad_candidates = grad_candidates * grad
        return grad_queries, grad_candidates, None, None, None, None


compute_block_sparse_loss = _BlockSparseLoss.apply


def _iter_block_batches(
    layout: BlockSparseLayout, dtype: torch.dtype
) -> Iterator[tuple[slice, list[int]]]:
    """Yield the range of entries and the block indices of each batched matrix product.

    Small blocks with the same number of entries are batched, so that they occupy all threads.
    """
    blocks, tile_counts = layout.tile_blocks.unique_consecutive(return_counts=True)
    entry_counts = (QUERY_TILE_SIZE * tile_counts).tolist()
    start = 0
    pairs = zip(entry_counts, blocks.tolist(), strict=True)
    for entry_count, group in groupby(pairs, key=itemgetter(0)):
        # oneDNN, which multiplies bfloat16, would generate code for each new batch size.
        is_batched = entry_count < _MIN_UNBATCHED_ENTRIES and dtype == torch.float32
        batch_size = _MAX_BATCH_ENTRIES // entry_count if is_batched else 1
        group_blocks = [block for _, block in group]
        for first in range(0, len(group_blocks), batch_size):
            batch_blocks = group_blocks[first : first + batch_size]
            stop = start + entry_count * len(batch_blocks)
            yield slice(start, stop), batch_blocks
            start = stop


def _multiply_batches(left: Tensor, right: Tensor) -> Tensor:
    """Multiply [batch, m, k] by [batch, k, n], and stack the products into [batch * m, n]."""
    return matmul(left[0], right[0]) if len(left) == 1 else (left @ right).flatten(0, 1)


@jit_inline
def _add_scaled_vector(target: FloatArray, factor: np.float32, source: MixedPrecisionArray) -> None:
    """Add `factor * source` to `target`, in place."""
    for j in range(len(target)):
        target[j] += factor * to_float32(source[j])


@jit_parallel
def _backpropagate_dot_products(
    queries: FloatArray,
    candidates: FloatArray,
    query_ids: IntArray,
    candidate_ids: IntArray,
    grad_scores: FloatArray,
    grad_queries: FloatArray,
    grad_candidates: FloatArray,
) -> None:
    """Accumulate the gradients of each score queries[query_ids] · candidates[candidate_ids]."""
    for operand in prange(2):  # IDs repeat, so one thread writes each gradient matrix
        for i in range(len(query_ids)):
            query = query_ids[i]
            candidate = candidate_ids[i]
            if operand == 1:
                _add_scaled_vector(grad_queries[query], grad_scores[i], candidates[candidate])
            else:
                _add_scaled_vector(grad_candidates[candidate], grad_scores[i], queries[query])


@jit_parallel
def _scatter_add_gradients(
    grad_queries: FloatArray,
    query_ids: IntArray,
    query_updates: MixedPrecisionArray,
    grad_candidates: FloatArray,
    candidate_ids: IntArray,
    candidate_updates: MixedPrecisionArray,
    shard_count: int,
) -> None:
    """Add each row of the updates to the gradient row with its ID, for queries and candidates."""
    for shard in prange(shard_count):  # IDs repeat, so each is assigned to one thread
        for i in range(len(query_ids)):
            if query_ids[i] % shard_count == shard:
                _add_scaled_vector(grad_queries[query_ids[i]], ONE, query_updates[i])
        for i in range(len(candidate_ids)):
            if candidate_ids[i] % shard_count == shard:
                _add_scaled_vector(grad_candidates[candidate_ids[i]], ONE, candidate_updates[i])


@jit_parallel
def _convert_scores_to_gradients(
    scores: MixedPrecisionArray,
    entry_indices: IntArray,
    slot_log_weights: FloatArray,
    is_duplicate: BoolArray,
    candidate_slots: IntArray,
    label_offsets: IntArray,
    label_columns: IntArray,
    outside_offsets: IntArray,
    outside_scores: FloatArray,
    weights: FloatArray,
    losses: FloatArray,
) -> None:
    """Write each query's weighted softmax loss to `losses`, and replace its scores by gradients.

    `scores` holds the block-sparse scores, of shape [entry_count, BLOCK_SIZE], and
    `outside_scores` those of the answers outside the query's blocks. Both are overwritten.
    """
    for i in prange(len(entry_indices)):
        losses[i] = _convert_query_to_gradient(
            scores,
            entry_indices[i],
            slot_log_weights,
            is_duplicate[i],
            candidate_slots,
            label_columns[label_offsets[i] : label_offsets[i + 1]],
            outside_scores[outside_offsets[i] : outside_offsets[i + 1]],
            weights[i],
        )


@jit_serial
def _convert_query_to_gradient(
    scores: MixedPrecisionArray,
    block_entries: IntArray,
    slot_log_weights: FloatArray,
    is_duplicate: BoolArray,
    candidate_slots: IntArray,
    answers: IntArray,
    outside_scores: FloatArray,
    weight: np.float32,
) -> np.float32:
    """Return one query's weighted sampled-softmax loss, and replace its scores by their gradient.

    Args:
        scores: All queries' block scores, of shape [entry_count, BLOCK_SIZE].
        block_entries: This query's row of `scores` for each block, or -1 for a skipped block.
        slot_log_weights: The log importance weights, which are added to the scores.
        is_duplicate: Which sampled candidates to mask, because the query already scores them.
        candidate_slots: Each candidate's position in the concatenation of all blocks.
        outside_scores: The scores of those `answers` that lie in skipped blocks.
    """
    # Gather the logits into one row: the query's blocks, the sample, then the outside answers.
    block_starts = np.empty(len(block_entries), np.int64)
    slot_count = 0
    for block in range(len(block_entries)):
        block_starts[block] = slot_count
        if block_entries[block] >= 0:
            slot_count += BLOCK_SIZE
    row = np.empty(slot_count + len(outside_scores), np.float32)
    for block in range(len(block_entries)):
        if block_entries[block] >= 0:
            block_logits = row[block_starts[block] :]
            block_scores = scores[block_entries[block]]
            log_weights = slot_log_weights[block * BLOCK_SIZE :]
            for j in range(BLOCK_SIZE):
                block_logits[j] = to_float32(block_scores[j]) + log_weights[j]
    sample_logits = row[slot_count - len(is_duplicate) :]
    for j in range(len(is_duplicate)):
        sample_logits[j] += f32(MASKED_LOGIT) if is_duplicate[j] else ZERO
    answer_score_sum = ZERO
    for j in range(len(outside_scores)):
        row[slot_count + j] = outside_scores[j]
        answer_score_sum += outside_scores[j]
    for answer in answers:
        slot = candidate_slots[answer]
        if block_entries[slot // BLOCK_SIZE] >= 0:
            answer_score_sum += row[block_starts[slot // BLOCK_SIZE] + slot % BLOCK_SIZE]

    # Turn the row into exp_sum * (softmax - targets).
    answer_target = ONE / f32(len(answers))
    max_logit = row[0]
    for j in range(len(row)):
        max_logit = fmax(max_logit, row[j])
    exp_sum = ZERO
    for j in range(len(row)):
        exponential = exp_nonpositive(row[j] - max_logit)
        row[j] = exponential
        exp_sum += exponential
    for answer in answers:
        slot = candidate_slots[answer]
        if block_entries[slot // BLOCK_SIZE] >= 0:
            row[block_starts[slot // BLOCK_SIZE] + slot % BLOCK_SIZE] -= answer_target * exp_sum

    # Scatter the weighted gradient back over the scores.
    grad_scale = weight / exp_sum
    for j in range(len(outside_scores)):
        outside_scores[j] = row[slot_count + j] * grad_scale - weight * answer_target
    for block in range(len(block_entries)):
        if block_entries[block] >= 0:
            block_grad = row[block_starts[block] :]
            block_scores = scores[block_entries[block]]
            for j in range(BLOCK_SIZE):
                block_scores[j] = to_storage(block_grad[j] * grad_scale, scores)
    return weight * (max_logit + np.log(exp_sum) - answer_target * answer_score_sum)
