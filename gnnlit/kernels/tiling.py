"""The 1-N loss and filtered ranks for any scoring function, one tile of queries at a time."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from gnnlit.kernels import operations
from gnnlit.kernels.sparse import SparseRows

CPU_TILE_ELEMENTS = 1 << 22  # fits in a last-level cache
GPU_TILE_ELEMENTS = 1 << 25
MIN_TILE_ROWS = 16


def compute_tiled_loss(
    compute_scores: Callable[..., Tensor],
    inputs: Sequence[Tensor],
    candidate_count: int,
    labels: SparseRows,
    weights: Tensor,
    *,
    loss: operations.LossName = "softmax",
    smoothing: float = 0.0,
) -> Tensor:
    """Compute the loss of `compute_one_to_n_loss`, holding one tile of scores at a time.

    Args:
        compute_scores: `compute_scores(rows, *inputs)` returns the scores of a slice of the
            queries, of shape [row_count, candidate_count].
        inputs: The only tensors that get gradients.
    """

    def compute_tile_loss(rows: slice, *tile_inputs: Tensor) -> Tensor:
        scores = compute_scores(rows, *tile_inputs)
        return operations.select_backend(scores).compute_loss_from_scores(
            scores, labels, rows.start, weights[rows], loss, smoothing
        )

    tile_rows = compute_tile_rows(candidate_count, weights.device)
    return sum_over_tiles(compute_tile_loss, inputs, len(labels), tile_rows)


def sum_over_tiles(
    compute_term: Callable[..., Tensor], inputs: Sequence[Tensor], row_count: int, tile_rows: int
) -> Tensor:
    """Sum the scalar `compute_term(rows, *inputs)` over slices of `tile_rows` rows.

    Only one slice's autograd graph exists at a time, and only `inputs` get gradients.
    """
    if row_count <= tile_rows:
        return compute_term(slice(0, row_count), *inputs)
    return _TiledSum.apply(compute_term, split_range(row_count, tile_rows), *inputs)


@torch.no_grad()
def compute_tiled_ranks(
    compute_scores: Callable[[slice], Tensor],
    candidate_count: int,
    targets: SparseRows,
    known_answers: SparseRows,
) -> Tensor:
    """Compute the ranks of `compute_filtered_ranks`, holding one tile of scores at a time.

    `compute_scores(rows)` returns the scores [row_count, candidate_count] of a slice of the
    queries, in a new tensor that may be overwritten.
    """
    device = targets.columns.device
    tile_ranks = []
    for rows in split_range(len(targets), compute_tile_rows(candidate_count, device)):
        scores = compute_scores(rows)
        row_indices = torch.arange(rows.start, rows.stop, device=device)
        tile_ranks.append(
            operations.compute_ranks_from_scores(
                scores, targets.select_rows(row_indices), known_answers.select_rows(row_indices)
            )
        )
    return torch.cat(tile_ranks)


def compute_tile_rows(candidate_count: int, device: torch.device) -> int:
    """Return how many rows of `candidate_count` scores form one tile on `device`."""
    tile_elements = CPU_TILE_ELEMENTS if device.type == "cpu" else GPU_TILE_ELEMENTS
    return max(MIN_TILE_ROWS, tile_elements // candidate_count)


def split_range(count: int, chunk_size: int) -> list[slice]:
    """Split `range(count)` into consecutive slices of at most `chunk_size` elements."""
    return [slice(start, min(start + chunk_size, count)) for start in range(0, count, chunk_size)]


class _TiledSum(torch.autograd.Function):
    """A sum over tiles that backpropagates each term during the forward pass, then frees it."""

    @staticmethod
    def forward(
        ctx: Any, compute_term: Callable[..., Tensor], tiles: list[slice], *inputs: Tensor
    ) -> Tensor:
        """Sum the tiles' terms, and accumulate and save the gradients of `inputs`."""
        leaves = [tensor.detach().requires_grad_() for tensor in inputs]
        total = inputs[0].new_zeros(())
        for rows in tiles:
            with torch.enable_grad():
                term = compute_term(rows, *leaves)
            term.backward(inputs=leaves)
            total += term
        ctx.save_for_backward(*(leaf.grad for leaf in leaves))
        return total

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        """Scale the gradients that the forward pass saved by the upstream `grad`."""
        input_grads = (None if saved is None else saved * grad for saved in ctx.saved_tensors)
        return None, None, *input_grads
