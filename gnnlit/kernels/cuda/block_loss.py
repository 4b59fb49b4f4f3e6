"""The block-sparse softmax loss in Triton. A program scores one tile of queries against one block.

`BlockSparseLayout` defines the terms slot, block and entry.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn import functional

from gnnlit.kernels.block_layout import BLOCK_SIZE, MASKED_LOGIT, QUERY_TILE_SIZE, BlockSparseLayout
from gnnlit.kernels.cuda.launch import ROW_ALIGNMENT, launch_kernel, pad_columns
from gnnlit.kernels.cuda.tiles import (
    DOT_PRECISION,
    compute_score_tile,
    get_block_indices,
    get_tile_pointers,
    load_tile,
)
from gnnlit.kernels.sparse import SparseRows

_BLOCK_K_BY_DTYPE = {torch.bfloat16: 32, torch.float32: 16}  # larger tiles spill registers
_MASKED_LOGIT = tl.constexpr(MASKED_LOGIT)


def compute_block_sparse_loss(
    queries: Tensor,
    candidates: Tensor,
    labels: SparseRows,
    weights: Tensor,
    layout: BlockSparseLayout,
    dtype: torch.dtype,
) -> Tensor:
    """Compute the weighted sampled-softmax loss over the query-candidate pairs in `layout`.

    Triton computes each entry's log-sum-exp. PyTorch merges those by query, together with the
    answers outside the query's blocks, and subtracts the mean score of the answers.
    """
    entry_logsumexps = _EntryLogSumExp.apply(
        pad_columns(queries, ROW_ALIGNMENT), pad_columns(candidates, ROW_ALIGNMENT), layout, dtype
    )
    outside_queries = layout.outside_labels.row_indices
    outside_scores = (queries[outside_queries] * candidates[layout.outside_labels.columns]).sum(1)
    term_queries = torch.cat([layout.entry_queries, outside_queries])
    log_terms = torch.cat([entry_logsumexps, outside_scores])
    # The extra segment at the end collects the padding entries.
    maxima = log_terms.new_full((len(queries) + 1,), MASKED_LOGIT).scatter_reduce(
        0, term_queries, log_terms.detach(), "amax"
    )
    exponentials = (log_terms - maxima[term_queries]).exp()
    sums = torch.zeros_like(maxima).index_add(0, term_queries, exponentials)
    answer_vectors = functional.embedding(labels.columns, candidates)
    answer_sums = torch.zeros_like(queries).index_add(0, labels.row_indices, answer_vectors)
    mean_answer_scores = (queries * answer_sums).sum(1) / labels.row_lengths
    return (weights.detach() * (maxima[:-1] + sums[:-1].log() - mean_answer_scores)).sum()


class _EntryLogSumExp(torch.autograd.Function):
    """The log-sum-exp of each entry: one query's importance-weighted scores against one block."""

    @staticmethod
    def forward(
        ctx: Any, queries: Tensor, candidates: Tensor, layout: BlockSparseLayout, dtype: torch.dtype
    ) -> Tensor:
        """Return the log-sum-exp of each entry of `layout`, multiplying in `dtype`."""
        logsumexps = queries.new_empty(len(layout.entry_queries))
        ctx.queries = queries.to(dtype)
        ctx.candidates = candidates.to(dtype)
        ctx.layout = layout
        ctx.save_for_backward(logsumexps)
        _launch_block_kernel(ctx.queries, ctx.candidates, layout, logsumexps)
        return logsumexps

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        """Return the gradients of the queries and candidates, recomputing the scores."""
        (logsumexps,) = ctx.saved_tensors
        grad_queries = torch.zeros_like(ctx.queries, dtype=torch.float32)
        grad_candidates = torch.zeros_like(ctx.candidates, dtype=torch.float32)
        _launch_block_kernel(
            ctx.queries, ctx.candidates, ctx.layout, logsumexps, grad, grad_queries, grad_candidates
        )
        return grad_queries, grad_candidates, None, None


def _launch_block_kernel(
    queries: Tensor,
    candidates: Tensor,
    layout: BlockSparseLayout,
    logsumexps: Tensor,
    grad: Tensor | None = None,
    grad_queries: Tensor | None = None,
    grad_candidates: Tensor | None = None,
) -> None:
    """Launch one program per tile of `layout`: the forward pass, or with `grad` the backward."""
    launch_kernel(
        _block_logsumexp_kernel,
        (len(layout.tile_blocks),),
        queries_ptr=queries,
        candidates_ptr=candidates,
        entry_queries_ptr=layout.entry_queries,
        tile_blocks_ptr=layout.tile_blocks,
        slot_candidates_ptr=layout.slot_candidates,
        slot_log_weights_ptr=layout.slot_log_weights,
        is_duplicate_ptr=layout.is_duplicate,
        logsumexps_ptr=logsumexps,
        grad_ptr=grad,
        grad_queries_ptr=grad_queries,
        grad_candidates_ptr=grad_candidates,
        query_count=len(queries),
        first_sample_slot=layout.first_sample_slot,
        sample_size=layout.is_duplicate.shape[1],
        DIM=queries.shape[1],
        BLOCK_M=QUERY_TILE_SIZE,
        BLOCK_N=BLOCK_SIZE,
        BLOCK_K=_BLOCK_K_BY_DTYPE[queries.dtype],
        num_warps=8,
        num_stages=1,
    )


@triton.jit(do_not_specialize=["query_count", "first_sample_slot", "sample_size"])
def _block_logsumexp_kernel(
    queries_ptr: tl.tensor,
    candidates_ptr: tl.tensor,
    entry_queries_ptr: tl.tensor,
    tile_blocks_ptr: tl.tensor,
    slot_candidates_ptr: tl.tensor,
    slot_log_weights_ptr: tl.tensor,
    is_duplicate_ptr: tl.tensor,
    logsumexps_ptr: tl.tensor,
    grad_ptr: tl.tensor,
    grad_queries_ptr: tl.tensor,
    grad_candidates_ptr: tl.tensor,
    query_count: tl.tensor,
    first_sample_slot: tl.tensor,
    sample_size: tl.tensor,
    DIM: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> None:
    """Score `BLOCK_M` queries against one block of candidates, adding log importance weights.

    Without `grad_ptr` (forward), write each query's log-sum-exp over the block. With it (backward),
    read those values and atomically add to the gradients of the queries and candidates.
    """
    entries = get_block_indices(tl.program_id(0), BLOCK_M)
    slots = get_block_indices(tl.load(tile_blocks_ptr + tl.program_id(0)), BLOCK_N)
    rows = tl.load(entry_queries_ptr + entries)
    columns = tl.load(slot_candidates_ptr + slots)
    row_mask = rows < query_count
    column_mask = columns >= 0
    scores = compute_score_tile(
        queries_ptr, rows, row_mask, candidates_ptr, columns, column_mask, DIM, BLOCK_K
    )
    sample_mask = row_mask[:, None] & (slots >= first_sample_slot)[None, :]
    is_duplicate = tl.load(
        get_tile_pointers(is_duplicate_ptr, rows, slots - first_sample_slot, sample_size),
        mask=sample_mask,
        other=0,
    )
    log_weights = tl.load(slot_log_weights_ptr + slots)
    scores += log_weights[None, :] + tl.where(is_duplicate != 0, _MASKED_LOGIT, 0.0)
    if grad_ptr is None:
        maxima = tl.max(scores, 1)
        exp_sums = tl.sum(tl.exp(scores - maxima[:, None]), 1)
        tl.store(logsumexps_ptr + entries, maxima + tl.log(exp_sums))
    else:
        probabilities = tl.exp(scores - tl.load(logsumexps_ptr + entries)[:, None])
        grad = tl.load(grad_ptr + entries, mask=row_mask, other=0.0)
        grad_scores = (probabilities * grad[:, None]).to(queries_ptr.dtype.element_ty)
        for start in range(0, DIM, BLOCK_K):
            dims = start + tl.arange(0, BLOCK_K)
            dim_mask = (dims < DIM)[None, :]
            candidate_tile = load_tile(candidates_ptr, columns, column_mask, dims, DIM)
            query_grad = tl.dot(grad_scores, candidate_tile, input_precision=DOT_PRECISION)
            tl.atomic_add(
                get_tile_pointers(grad_queries_ptr, rows, dims, DIM),
                query_grad,
                mask=row_mask[:, None] & dim_mask,
                sem="relaxed",
            )
            query_tile = load_tile(queries_ptr, rows, row_mask, dims, DIM)
            candidate_grad = tl.dot(
                tl.trans(grad_scores), query_tile, input_precision=DOT_PRECISION
            )
            tl.atomic_add(
                get_tile_pointers(grad_candidates_ptr, columns, dims, DIM),
                candidate_grad,
                mask=column_mask[:, None] & dim_mask,
                sem="relaxed",
            )
