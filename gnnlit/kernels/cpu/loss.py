"""The 1-N scores, loss and gradients in one pass over tiles of queries.

A tile's scores are overwritten by their own gradient and backpropagated at once, so memory does
not grow with the batch size and the labels are never dense.
"""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from gnnlit.kernels.cpu.jit import (
    FloatArray,
    IntArray,
    MixedPrecisionArray,
    jit_parallel,
    jit_serial,
)
from gnnlit.kernels.cpu.layout import accumulate_matrix, compute_matmul_tile_rows, transpose_matrix
from gnnlit.kernels.cpu.scalars import (
    ONE,
    ZERO,
    exp_nonpositive,
    f32,
    fmax,
    log1p_unit_interval,
    sigmoid,
    to_float32,
    to_storage,
)
from gnnlit.kernels.products import matmul
from gnnlit.kernels.sparse import SparseRows


class _OneToNLoss(torch.autograd.Function):
    """The 1-N loss of dot-product scores, whose gradients are computed in the forward pass."""

    @staticmethod
    def forward(
        ctx: Any,
        queries: Tensor,
        candidates: Tensor,
        labels: SparseRows,
        weights: Tensor,
        loss: str,
        smoothing: float,
        dtype: torch.dtype,
    ) -> Tensor:
        """Compute the weighted loss tile by tile, and save the gradients of both operands."""
        losses = queries.new_empty(len(queries))
        grad_queries = queries.new_empty(queries.shape)
        grad_candidates = None  # [dim, candidate_count]: transposed, so the tile needs no copy
        queries = queries.to(dtype)
        candidates = candidates.to(dtype)
        weights = weights.contiguous()
        tile_rows = compute_matmul_tile_rows(len(candidates))
        for start in range(0, len(queries), tile_rows):
            rows = slice(start, start + tile_rows)
            tile = matmul(queries[rows], candidates.T)
            offsets = labels.offsets[start : start + tile_rows + 1]
            _convert_scores_to_gradients(
                tile, offsets, labels.columns, weights[rows], loss == "bce", smoothing, losses[rows]
            )
            grad_queries[rows] = matmul(tile, candidates)
            tile_grad = matmul(transpose_matrix(queries[rows]), tile)
            if grad_candidates is None:
                grad_candidates = tile_grad.float() if tile_rows < len(queries) else tile_grad
            else:
                accumulate_matrix(grad_candidates, tile_grad)
        ctx.save_for_backward(grad_queries, grad_candidates)
        return losses.sum()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        """Scale the gradients that the forward pass saved by the upstream `grad`."""
        grad_queries, grad_candidates = ctx.saved_tensors
        grad_candidates = transpose_matrix(grad_candidates, torch.float32)
        if grad != 1:
            grad_candidates *= grad
        return grad_queries * grad, grad_candidates, None, None, None, None, None


class _LossFromScores(torch.autograd.Function):
    """The 1-N loss of precomputed scores, whose gradient is computed in the forward pass."""

    @staticmethod
    def forward(
        ctx: Any,
        scores: Tensor,
        labels: SparseRows,
        first_row: int,
        weights: Tensor,
        loss: str,
        smoothing: float,
    ) -> Tensor:
        """Compute the weighted loss of the rows of `labels` from `first_row` on."""
        weights = weights.contiguous()
        grad_scores = scores.clone(memory_format=torch.contiguous_format)
        losses = torch.empty_like(weights)
        offsets = labels.offsets[first_row:]
        _convert_scores_to_gradients(
            grad_scores, offsets, labels.columns, weights, loss == "bce", smoothing, losses
        )
        ctx.save_for_backward(grad_scores)
        return losses.sum()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        """Scale the gradient that the forward pass saved by the upstream `grad`."""
        (grad_scores,) = ctx.saved_tensors
        return grad_scores if grad == 1 else grad_scores * grad, None, None, None, None, None


compute_one_to_n_loss = _OneToNLoss.apply
compute_loss_from_scores = _LossFromScores.apply


@jit_parallel
def _convert_scores_to_gradients(
    scores: MixedPrecisionArray,
    label_offsets: IntArray,
    label_columns: IntArray,
    weights: FloatArray,
    is_bce: bool,
    smoothing: float,
    losses: FloatArray,
) -> None:
    """Write each row's weighted loss to `losses`, and overwrite `scores` with its gradient."""
    for i in prange(len(scores)):
        answers = label_columns[label_offsets[i] : label_offsets[i + 1]]
        losses[i] = _convert_row_to_gradient(scores[i], answers, weights[i], is_bce, f32(smoothing))


@jit_serial
def _convert_row_to_gradient(
    scores: MixedPrecisionArray,
    answers: IntArray,
    weight: np.float32,
    is_bce: bool,
    smoothing: np.float32,
) -> np.float32:
    """Return one query's weighted loss, and overwrite its `scores` with the loss's gradient.

    Softmax cross-entropy and BCE are both A(scores) - targets · scores, with the gradient
    A'(scores) - targets. The log-partition function A is the log-sum-exp or the sum of softplus.
    """
    uniform_target = smoothing / f32(len(scores))
    answer_target = ONE - smoothing  # added to `uniform_target` at each answer
    if is_bce:
        weight /= f32(len(scores))
    else:
        answer_target /= f32(len(answers))
    answer_score_sum = ZERO
    for answer in answers:
        answer_score_sum += to_float32(scores[answer])

    unscaled_grad = np.empty(len(scores), np.float32)
    if is_bce:
        log_partition, score_sum, grad_scale = _compute_softplus_sum(scores, unscaled_grad)
    else:
        log_partition, score_sum, grad_scale = _compute_logsumexp(scores, unscaled_grad)
    for answer in answers:
        unscaled_grad[answer] -= answer_target / grad_scale
    for j in range(len(scores)):
        scores[j] = to_storage(weight * (unscaled_grad[j] * grad_scale - uniform_target), scores)
    return weight * (log_partition - uniform_target * score_sum - answer_target * answer_score_sum)


@jit_serial
def _compute_logsumexp(
    scores: MixedPrecisionArray, exponentials: FloatArray
) -> tuple[np.float32, np.float32, np.float32]:
    """Write exp(scores - max) to `exponentials`.

    Returns:
        log Σ exp(scores), Σ scores, and the factor that normalises `exponentials` to the softmax.
    """
    max_score = to_float32(scores[0])
    score_sum = ZERO
    exp_sum = ZERO
    for j in range(len(scores)):
        max_score = fmax(max_score, to_float32(scores[j]))
        score_sum += to_float32(scores[j])
    for j in range(len(scores)):
        exponential = exp_nonpositive(to_float32(scores[j]) - max_score)
        exponentials[j] = exponential
        exp_sum += exponential
    return max_score + np.log(exp_sum), score_sum, ONE / exp_sum


@jit_serial
def _compute_softplus_sum(
    scores: MixedPrecisionArray, sigmoids: FloatArray
) -> tuple[np.float32, np.float32, np.float32]:
    """Write sigmoid(scores) to `sigmoids`.

    Returns:
        Σ softplus(scores), Σ scores, and 1, since `sigmoids` needs no normalisation.
    """
    score_sum = ZERO
    softplus_sum = ZERO
    for j in range(len(scores)):
        score = to_float32(scores[j])
        sigmoids[j] = sigmoid(score)
        softplus_sum += fmax(score, ZERO) + log1p_unit_interval(exp_nonpositive(-abs(score)))
        score_sum += score
    return softplus_sum, score_sum, ONE
