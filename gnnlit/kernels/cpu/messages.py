"""Relational message passing as one gather-multiply-add over CSR, without a per-edge tensor."""

from typing import Any

import torch
from numba import prange
from torch import Tensor

from gnnlit.kernels.cpu.jit import (
    FloatArray,
    IntArray,
    MixedPrecisionArray,
    allocate_aligned_zeros,
    jit_parallel,
)
from gnnlit.kernels.cpu.scalars import ZERO, to_float32
from gnnlit.kernels.sparse import Adjacency, Edges


def propagate_messages(
    features: Tensor, weights: Tensor, edges: Edges, dtype: torch.dtype
) -> Tensor:
    """Sum scale · features[source] ⊙ weights[relation] over each node's incoming edges."""
    return _MessagePassing.apply(features.contiguous(), weights.contiguous(), edges, dtype)


class _MessagePassing(torch.autograd.Function):
    """Message passing with diagonal relation weights."""

    @staticmethod
    def forward(
        ctx: Any, features: Tensor, weights: Tensor, edges: Edges, dtype: torch.dtype
    ) -> Tensor:
        """Aggregate the features, read in `dtype`, along the incoming edges."""
        ctx.save_for_backward(features, weights)
        ctx.edges = edges
        ctx.dtype = dtype
        output, _ = _aggregate_neighbours(edges.incoming, features.to(dtype), weights, features[:0])
        return output

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        """Return the gradients of features and weights, by aggregating along the reversed edges."""
        features, weights = ctx.saved_tensors
        grad_features, grad_weights = _aggregate_neighbours(
            ctx.edges.outgoing, grad.to(ctx.dtype).contiguous(), weights, features
        )
        return grad_features, grad_weights, None, None


def _aggregate_neighbours(
    adjacency: Adjacency, values: Tensor, weights: Tensor, node_factors: Tensor
) -> tuple[Tensor, Tensor]:
    """Sum `values` over each node's neighbours by relation, and contract the sums in two ways.

    Let s[v, r] be the scaled sum of `values` over node v's neighbours under relation r.

    Returns:
        Σ_r s[v, r] ⊙ weights[r] for each node v, and Σ_v s[v, r] ⊙ node_factors[v] for each
        relation r. The second is skipped, and is zero, if `node_factors` is empty.
    """
    shard_count = torch.get_num_threads()
    # Degrees are skewed, so the shards are balanced by edges plus nodes, not by nodes alone.
    cumulative_cost = adjacency.offsets + torch.arange(len(adjacency) + 1)
    shard_bounds = torch.searchsorted(
        cumulative_cost, torch.arange(shard_count + 1) * cumulative_cost[-1] // shard_count
    )
    has_factors = len(node_factors) > 0
    node_sums = weights.new_empty(len(adjacency), weights.shape[1])
    relation_sums = weights.new_zeros(shard_count, *(weights.shape if has_factors else (0, 0)))
    _aggregate_shards(
        shard_bounds,
        adjacency.offsets,
        adjacency.neighbours,
        adjacency.relations,
        adjacency.scales,
        values,
        weights,
        node_factors,
        node_sums,
        relation_sums,
    )
    return node_sums, relation_sums.sum(0) if has_factors else torch.zeros_like(weights)


@jit_parallel
def _aggregate_shards(
    shard_bounds: IntArray,
    offsets: IntArray,
    neighbours: IntArray,
    relations: IntArray,
    scales: FloatArray,
    values: MixedPrecisionArray,
    weights: FloatArray,
    node_factors: FloatArray,
    node_sums: FloatArray,
    relation_sums: FloatArray,
) -> None:
    """Aggregate neighbours over a CSR adjacency sorted by relation, one shard of nodes per thread.

    With s[v, r] the sum of scale · values[neighbour] over node v's edges of relation r, write
    Σ_r s[v, r] ⊙ weights[r] to `node_sums[v]`. Unless `node_factors` is empty, also add
    s[v, r] ⊙ node_factors[v] to `relation_sums[shard, r]`.
    """
    for shard in prange(len(relation_sums)):
        total = allocate_aligned_zeros(weights.shape[1])
        for node in range(shard_bounds[shard], shard_bounds[shard + 1]):
            for j in range(len(total)):
                node_sums[node, j] = ZERO
            stop = offsets[node]
            node_stop = offsets[node + 1]
            while stop < node_stop:
                start = stop
                relation = relations[start]
                while stop < node_stop and relations[stop] == relation:
                    stop += 1
                # Unrolled by four: adding to `total` costs more than reading a neighbour.
                for edge in range(start, stop - 3, 4):
                    row0, scale0 = neighbours[edge], scales[edge]
                    row1, scale1 = neighbours[edge + 1], scales[edge + 1]
                    row2, scale2 = neighbours[edge + 2], scales[edge + 2]
                    row3, scale3 = neighbours[edge + 3], scales[edge + 3]
                    for j in range(len(total)):
                        total[j] += (
                            scale0 * to_float32(values[row0, j])
                            + scale1 * to_float32(values[row1, j])
                            + scale2 * to_float32(values[row2, j])
                            + scale3 * to_float32(values[row3, j])
                        )
                for edge in range(stop - (stop - start) % 4, stop):
                    row0, scale0 = neighbours[edge], scales[edge]
                    for j in range(len(total)):
                        total[j] += scale0 * to_float32(values[row0, j])
                if len(node_factors):
                    for j in range(len(total)):
                        relation_sums[shard, relation, j] += total[j] * node_factors[node, j]
                for j in range(len(total)):
                    node_sums[node, j] += total[j] * weights[relation, j]
                    total[j] = ZERO
