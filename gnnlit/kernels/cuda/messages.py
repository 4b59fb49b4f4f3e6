"""Relational message passing and both its gradients, as one gather-multiply-add over CSR.

Each of the three sums scale · left[i] ⊙ right[j] over edges: grouped by destination for the
messages, by source for the features' gradient, and by relation for the weights' gradient. Long rows
are split into chunks, so that a hub occupies many programs, with one atomic addition per chunk.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self
from weakref import WeakKeyDictionary

import torch
import triton
import triton.language as tl
from torch import Tensor

from gnnlit.kernels.cuda.launch import ceil_div, launch_kernel
from gnnlit.kernels.cuda.tiles import get_block_indices, load_tile
from gnnlit.kernels.sparse import Edges, compute_offsets

EDGE_CHUNK_SIZE = 128
# A program is one warp on BLOCK_D dimensions of one chunk, and reads BLOCK_E edges at a time.
_LAUNCH_CONFIG = {"BLOCK_D": 128, "BLOCK_E": 8, "num_warps": 1}


@dataclass(frozen=True)
class _ChunkedCsr:
    """Edges in CSR order, with each row split into chunks of at most `EDGE_CHUNK_SIZE` edges."""

    offsets: Tensor  # [row_count + 1]
    left_rows: Tensor  # [edge_count], each edge's row in the left operand
    right_rows: Tensor  # [edge_count], likewise in the right operand
    scales: Tensor  # [edge_count]
    chunk_offsets: Tensor  # [row_count + 1], each row's first chunk
    chunk_rows: Tensor  # each chunk's row

    @classmethod
    def from_csr(
        cls, offsets: Tensor, left_rows: Tensor, right_rows: Tensor, scales: Tensor
    ) -> Self:
        """Split each CSR row into chunks, without synchronising with the GPU."""
        chunk_offsets = compute_offsets((offsets.diff() + EDGE_CHUNK_SIZE - 1) // EDGE_CHUNK_SIZE)
        # Reading the exact chunk count would synchronise, so an upper bound is used. The surplus
        # chunks start beyond the last row's last edge, and so are empty.
        row_count = len(offsets) - 1
        edge_count = len(scales)
        max_chunk_count = min(row_count, edge_count) + edge_count // EDGE_CHUNK_SIZE
        chunks = torch.arange(max_chunk_count, device=offsets.device)
        chunk_rows = torch.searchsorted(chunk_offsets[:-1], chunks, right=True) - 1
        return cls(offsets, left_rows, right_rows, scales, chunk_offsets, chunk_rows)

    def sum_edge_products(self, left: Tensor, right: Tensor) -> Tensor:
        """Sum scale · left[left_row] ⊙ right[right_row] over each row's edges: [row_count, dim]."""
        dim = left.shape[1]
        output = self.scales.new_zeros(len(self.offsets) - 1, dim)
        launch_kernel(
            _sum_edge_products_kernel,
            (len(self.chunk_rows), ceil_div(dim, _LAUNCH_CONFIG["BLOCK_D"])),
            output_ptr=output,
            left_ptr=left,
            right_ptr=right,
            offsets_ptr=self.offsets,
            left_rows_ptr=self.left_rows,
            right_rows_ptr=self.right_rows,
            scales_ptr=self.scales,
            chunk_offsets_ptr=self.chunk_offsets,
            chunk_rows_ptr=self.chunk_rows,
            DIM=dim,
            CHUNK_SIZE=EDGE_CHUNK_SIZE,
            **_LAUNCH_CONFIG,
        )
        return output


class _EdgeGroupings(NamedTuple):
    """The same edges in the three CSR orders that the forward and backward passes sum over."""

    by_destination: _ChunkedCsr
    by_source: _ChunkedCsr
    by_relation: _ChunkedCsr


_groupings_cache: WeakKeyDictionary[Edges, dict[int, _EdgeGroupings]] = WeakKeyDictionary()


def propagate_messages(
    features: Tensor, weights: Tensor, edges: Edges, dtype: torch.dtype
) -> Tensor:
    """Sum scale · features[source] ⊙ weights[relation] over each node's incoming edges."""
    groupings_by_relation_count = _groupings_cache.setdefault(edges, {})
    if len(weights) not in groupings_by_relation_count:
        groupings_by_relation_count[len(weights)] = _group_edges(edges, len(weights))
    groupings = groupings_by_relation_count[len(weights)]
    return _MessagePassing.apply(features, weights, groupings, dtype)


def _group_edges(edges: Edges, relation_count: int) -> _EdgeGroupings:
    """Build the chunked CSR of `edges` by destination, by source and by relation."""
    incoming = edges.incoming
    outgoing = edges.outgoing
    relations, order = incoming.relations.sort(stable=True)
    relation_ids = torch.arange(relation_count + 1, dtype=relations.dtype, device=relations.device)
    return _EdgeGroupings(
        by_destination=_ChunkedCsr.from_csr(
            incoming.offsets, incoming.neighbours, incoming.relations, incoming.scales
        ),
        by_source=_ChunkedCsr.from_csr(
            outgoing.offsets, outgoing.neighbours, outgoing.relations, outgoing.scales
        ),
        by_relation=_ChunkedCsr.from_csr(
            torch.searchsorted(relations, relation_ids),
            incoming.node_indices.int()[order],
            incoming.neighbours[order],
            incoming.scales[order],
        ),
    )


class _MessagePassing(torch.autograd.Function):
    """Message passing with diagonal relation weights."""

    @staticmethod
    def forward(
        ctx: Any, features: Tensor, weights: Tensor, groupings: _EdgeGroupings, dtype: torch.dtype
    ) -> Tensor:
        """Sum the messages by destination node, reading the features in `dtype`."""
        features = features.to(dtype)
        ctx.save_for_backward(features, weights)
        ctx.groupings = groupings
        return groupings.by_destination.sum_edge_products(features, weights)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        """Sum the features' gradient by source node, and the weights' gradient by relation."""
        features, weights = ctx.saved_tensors
        grad = grad.to(features.dtype).contiguous()
        grad_features = grad_weights = None
        if ctx.needs_input_grad[0]:
            grad_features = ctx.groupings.by_source.sum_edge_products(grad, weights)
        if ctx.needs_input_grad[1]:
            grad_weights = ctx.groupings.by_relation.sum_edge_products(grad, features)
        return grad_features, grad_weights, None, None


@triton.jit
def _sum_edge_products_kernel(
    output_ptr: tl.tensor,
    left_ptr: tl.tensor,
    right_ptr: tl.tensor,
    offsets_ptr: tl.tensor,
    left_rows_ptr: tl.tensor,
    right_rows_ptr: tl.tensor,
    scales_ptr: tl.tensor,
    chunk_offsets_ptr: tl.tensor,
    chunk_rows_ptr: tl.tensor,
    DIM: tl.constexpr,
    CHUNK_SIZE: tl.constexpr,
    BLOCK_D: tl.constexpr,
    BLOCK_E: tl.constexpr,
) -> None:
    """Sum scale · left[left_row] ⊙ right[right_row] over one chunk of a CSR row's edges.

    The sum is stored to that row of the output, or added atomically if the row has several chunks.
    """
    chunk = tl.program_id(0)
    dims = get_block_indices(tl.program_id(1), BLOCK_D)
    row = tl.load(chunk_rows_ptr + chunk)
    row_start = tl.load(offsets_ptr + row)
    row_stop = tl.load(offsets_ptr + row + 1)
    chunk_start = row_start + (chunk - tl.load(chunk_offsets_ptr + row)) * CHUNK_SIZE
    if chunk_start >= row_stop:
        return
    chunk_stop = tl.minimum(chunk_start + CHUNK_SIZE, row_stop)
    sums = tl.zeros((BLOCK_E, BLOCK_D), tl.float32)
    for start in range(chunk_start, chunk_stop, BLOCK_E):
        edges = start + tl.arange(0, BLOCK_E)
        edge_mask = edges < chunk_stop
        left_rows = tl.load(left_rows_ptr + edges, mask=edge_mask, other=0)
        left_tile = load_tile(left_ptr, left_rows, edge_mask, dims, DIM)
        right_rows = tl.load(right_rows_ptr + edges, mask=edge_mask, other=0)
        right_tile = load_tile(right_ptr, right_rows, edge_mask, dims, DIM)
        scales = tl.load(scales_ptr + edges, mask=edge_mask, other=0.0)
        sums += scales[:, None] * left_tile.to(tl.float32) * right_tile.to(tl.float32)
    total = tl.sum(sums, 0)
    output_pointers = output_ptr + row * DIM + dims
    if row_stop - row_start > CHUNK_SIZE:
        tl.atomic_add(output_pointers, total, mask=dims < DIM, sem="relaxed")
    else:
        tl.store(output_pointers, total, mask=dims < DIM)
