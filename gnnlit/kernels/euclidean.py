"""All Euclidean distances between two sets of vectors, computed by one matrix product."""

from typing import Any

import torch
from torch import Tensor

from gnnlit.kernels.products import apply_linear

# The square root has no gradient at 0, and rounding can make a squared distance negative.
_MIN_SQUARED_DISTANCE = 1e-8


def compute_negative_l2_distances(
    queries: Tensor, candidates: Tensor, *, dtype: torch.dtype = torch.float32
) -> Tensor:
    """Compute -‖queries[i] - candidates[j]‖₂, of shape [query_count, candidate_count].

    `dtype` is the precision of the matrix product's operands.
    """
    cross_terms = apply_linear(-2 * queries, candidates.T, dtype=dtype)
    return _NegativeL2Distance.apply(cross_terms, queries, candidates)


class _NegativeL2Distance(torch.autograd.Function):
    """Computes -√(-2 q·c + ‖q‖² + ‖c‖²) in place; autograd would allocate a matrix per step."""

    @staticmethod
    def forward(ctx: Any, cross_terms: Tensor, queries: Tensor, candidates: Tensor) -> Tensor:
        """Overwrite `cross_terms`, which holds -2 q·c, with the negative distances."""
        query_squares = torch.linalg.vector_norm(queries, dim=1).square()
        candidate_squares = torch.linalg.vector_norm(candidates, dim=1).square()
        squared_distances = cross_terms.add_(query_squares[:, None]).add_(candidate_squares)
        scores = squared_distances.clamp_(min=_MIN_SQUARED_DISTANCE).sqrt_().neg_()
        ctx.mark_dirty(cross_terms)
        ctx.save_for_backward(scores, queries, candidates)
        return scores

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the gradients of the cross terms, and of both operands through their norms."""
        scores, queries, candidates = ctx.saved_tensors
        scaled_grad = grad / scores
        grad_queries = scaled_grad.sum(1)[:, None] * queries
        grad_candidates = scaled_grad.sum(0)[:, None] * candidates
        return scaled_grad.mul_(0.5), grad_queries, grad_candidates
