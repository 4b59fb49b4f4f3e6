"""The CUDA operations in eager PyTorch, chunked so that no temporary is larger than a tile."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from gnnlit.kernels import reference, tiling
from gnnlit.kernels.block_layout import BlockSparseLayout
from gnnlit.kernels.operations import LossName
from gnnlit.kernels.products import apply_linear
from gnnlit.kernels.sparse import Edges, SparseRows


def compute_one_to_n_loss(
    queries: Tensor,
    candidates: Tensor,
    labels: SparseRows,
    weights: Tensor,
    loss: LossName,
    smoothing: float,
    dtype: torch.dtype,
) -> Tensor:
    """Compute the weighted 1-N loss of dot-product scores, one tile of queries at a time."""

    def compute_scores(rows: slice, queries: Tensor, candidates: Tensor) -> Tensor:
        return apply_linear(queries[rows], candidates.T, dtype=dtype)

    return tiling.compute_tiled_loss(
        compute_scores,
        (queries, candidates),
        len(candidates),
        labels,
        weights,
        loss=loss,
        smoothing=smoothing,
    )


def compute_block_sparse_loss(
    queries: Tensor,
    candidates: Tensor,
    labels: SparseRows,
    weights: Tensor,
    layout: BlockSparseLayout,
    dtype: torch.dtype,
) -> Tensor:
    """Compute the sampled-softmax loss from dense tiles of scores plus `layout`'s log-weights."""

    def compute_scores(rows: slice, queries: Tensor, candidates: Tensor) -> Tensor:
        scores = apply_linear(queries[rows], candidates.T, dtype=dtype)
        return scores + layout.compute_logit_offsets(rows)

    return tiling.compute_tiled_loss(
        compute_scores, (queries, candidates), len(candidates), labels, weights
    )


def compute_filtered_ranks(
    queries: Tensor, candidates: Tensor, targets: SparseRows, known_answers: SparseRows
) -> Tensor:
    """Rank each target by dot-product score, with its query's `known_answers` filtered out."""
    return tiling.compute_tiled_ranks(
        lambda rows: queries[rows] @ candidates.T, len(candidates), targets, known_answers
    )


def compute_ranks_from_scores(
    scores: Tensor, targets: SparseRows, known_answers: SparseRows
) -> Tensor:
    """Rank each target in its row of `scores`, with that row's `known_answers` filtered out.

    Each target needs a copy of its row, and a row may have thousands, so targets are chunked.
    """
    is_negative = ~known_answers.to_dense_mask(scores)
    chunk_size = _compute_chunk_size(scores.shape[1])
    row_chunks = targets.row_indices.split(chunk_size)
    column_chunks = targets.columns.split(chunk_size)
    return torch.cat(
        [
            reference.compute_masked_ranks(scores[rows], is_negative[rows], columns)
            for rows, columns in zip(row_chunks, column_chunks, strict=True)
        ]
    )


def propagate_messages(
    features: Tensor, weights: Tensor, edges: Edges, dtype: torch.dtype
) -> Tensor:
    """Sum scale · features[source] ⊙ weights[relation] over incoming edges, always in float32."""
    return _MessagePassing.apply(features, weights, edges)


class _MessagePassing(torch.autograd.Function):
    """Chunked message passing; plain autograd would save two vectors for each edge."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, weights: Tensor, edges: Edges) -> Tensor:
        """Sum the messages by destination node."""
        incoming = edges.incoming
        ctx.save_for_backward(features, weights)
        ctx.incoming = incoming
        output = features.new_zeros(len(incoming), features.shape[1])
        _scatter_add_products(
            output,
            incoming.node_indices,
            features,
            incoming.neighbours,
            weights,
            incoming.relations,
            incoming.scales,
        )
        return output

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        """Sum the features' gradient by source node, and the weights' gradient by relation."""
        features, weights = ctx.saved_tensors
        sources = ctx.incoming.neighbours
        destinations = ctx.incoming.node_indices
        relations = ctx.incoming.relations
        scales = ctx.incoming.scales
        grad_features = torch.zeros_like(features)
        grad_weights = torch.zeros_like(weights)
        _scatter_add_products(
            grad_features, sources, grad, destinations, weights, relations, scales
        )
        _scatter_add_products(
            grad_weights, relations, grad, destinations, features, sources, scales
        )
        return grad_features, grad_weights, None


def _scatter_add_products(
    output: Tensor,
    output_rows: Tensor,
    left: Tensor,
    left_rows: Tensor,
    right: Tensor,
    right_rows: Tensor,
    scales: Tensor,
) -> None:
    """Add scales[e] · left[left_rows[e]] ⊙ right[right_rows[e]] to output[output_rows[e]]."""
    for edges in tiling.split_range(len(output_rows), _compute_chunk_size(output.shape[1])):
        products = left[left_rows[edges]].mul_(right[right_rows[edges]])
        output.index_add_(0, output_rows[edges], products.mul_(scales[edges, None]))


def apply_literal_gate(
    features: Tensor,
    literals: Tensor,
    vectors: Tensor,
    weight: Tensor,
    bias: Tensor,
    dtype: torch.dtype,
) -> Tensor:
    """Apply LiteralE's gate to `features`, with its one matrix product in `dtype`."""
    inputs = torch.cat([features.to(dtype), vectors.to(dtype), literals.to(dtype)], dim=1)
    gate_logits, updates = (apply_linear(inputs, weight, dtype=dtype) + bias).chunk(2, dim=1)
    return torch.lerp(features, updates.tanh(), gate_logits.sigmoid())


def compute_l1_distances(queries: Tensor, candidates: Tensor) -> Tensor:
    """Compute all pairwise L1 distances, in chunks of queries.

    On a GPU, the backward pass of `cdist` allocates [query_count, candidate_count, dim] values.
    """
    return _apply_checkpointed_chunks(reference.compute_l1_distances, (queries,), candidates)


def compute_box_distances(
    shifts: Tensor, centres: Tensor, widths: Tensor, points: Tensor
) -> Tensor:
    """Compute BoxE's distance of every shifted point from every box, in chunks of boxes."""
    return _apply_checkpointed_chunks(
        reference.compute_box_distances, (shifts, centres, widths), points
    )


def compute_rbf_scores(
    centres: Tensor, weights: Tensor, values: Tensor, variances: Tensor
) -> Tensor:
    """Sum weighted Gaussian kernels for every query and candidate, in chunks of queries."""
    return _apply_checkpointed_chunks(
        reference.compute_rbf_scores, (centres, weights), values, variances
    )


def _apply_checkpointed_chunks(
    operation: Callable[..., Tensor],
    query_inputs: tuple[Tensor, ...],
    candidates: Tensor,
    *other_inputs: Tensor,
) -> Tensor:
    """Compute `operation(*query_inputs, candidates, *other_inputs)` in chunks of query rows.

    Activation checkpointing recomputes each chunk's temporaries in the backward pass.
    """
    chunk_size = _compute_chunk_size(candidates.numel())
    chunks = zip(*(tensor.split(chunk_size) for tensor in query_inputs), strict=True)
    return torch.cat(
        [
            checkpoint(operation, *chunk, candidates, *other_inputs, use_reentrant=False)
            for chunk in chunks
        ]
    )


def _compute_chunk_size(elements_per_row: int) -> int:
    """Return how many rows of `elements_per_row` elements fit in one GPU tile; at least 1."""
    return max(1, tiling.GPU_TILE_ELEMENTS // max(1, elements_per_row))
