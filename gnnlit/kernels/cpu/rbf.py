"""KBLN's sums of Gaussian radial basis functions, over only the attributes that are present."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numba import prange
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from gnnlit.kernels.cpu.jit import FloatArray, IntArray, jit_parallel, jit_serial
from gnnlit.kernels.cpu.scalars import ZERO, exp_nonpositive
from gnnlit.kernels.sparse import compute_offsets

_sparse_values_cache = WeakTensorKeyDictionary()


class _SparseValues(NamedTuple):
    """The non-NaN attribute values in CSR form, with one row per attribute."""

    offsets: Tensor
    candidate_ids: Tensor
    values: Tensor


def compute_rbf_scores(
    centres: Tensor, weights: Tensor, values: Tensor, variances: Tensor
) -> Tensor:
    """Sum weighted Gaussian kernels over the attributes, for every query and candidate.

    The sparse form of `values`, in which NaN marks a missing value, is cached per tensor.
    """
    if values not in _sparse_values_cache:
        is_present = ~values.T.isnan()
        _sparse_values_cache[values] = _SparseValues(
            offsets=compute_offsets(is_present.sum(1)),
            candidate_ids=is_present.nonzero()[:, 1].to(torch.uint32),
            values=values.T[is_present],
        )
    return _RbfScores.apply(
        weights.contiguous(),
        centres.contiguous(),
        _sparse_values_cache[values],
        1 / variances,
        len(values),
    )


class _RbfScores(torch.autograd.Function):
    """Weighted sums of Gaussian kernels, differentiable in the weights only."""

    @staticmethod
    def forward(
        ctx: Any,
        weights: Tensor,
        centres: Tensor,
        sparse_values: _SparseValues,
        precisions: Tensor,
        candidate_count: int,
    ) -> Tensor:
        """Return the scores, of shape [query_count, candidate_count]."""
        ctx.centres = centres
        ctx.sparse_values = sparse_values
        ctx.precisions = precisions
        scores = weights.new_zeros(len(weights), candidate_count)
        offsets, candidate_ids, values = sparse_values
        _apply_rbf_matrix(
            centres, offsets, candidate_ids, values, precisions, weights, scores, False
        )
        return scores

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        """Return the gradient of the weights, recomputing the Gaussian kernels."""
        grad_weights = torch.zeros_like(ctx.centres)
        offsets, candidate_ids, values = ctx.sparse_values
        _apply_rbf_matrix(
            ctx.centres,
            offsets,
            candidate_ids,
            values,
            ctx.precisions,
            grad_weights,
            grad.contiguous(),
            True,
        )
        return grad_weights, None, None, None, None


@jit_parallel
def _apply_rbf_matrix(
    centres: FloatArray,
    offsets: IntArray,
    candidate_ids: IntArray,
    values: FloatArray,
    precisions: FloatArray,
    weights: FloatArray,
    scores: FloatArray,
    is_transposed: bool,
) -> None:
    """Multiply by each query's sparse [candidate, attribute] matrix of Gaussian activations.

    Add its product with `weights[i]` to `scores[i]`; or, if `is_transposed` (the backward pass),
    write its transpose's product with `scores[i]` to `weights[i]`. `offsets`, `candidate_ids` and
    `values` hold the attribute values in CSR form, by attribute. NaN centres are skipped.
    """
    for i in prange(len(centres)):
        for attribute in range(centres.shape[1]):
            centre = centres[i, attribute]
            if np.isnan(centre):
                continue
            entries = slice(offsets[attribute], offsets[attribute + 1])
            activations = _evaluate_gaussian(centre, values[entries], precisions[attribute])
            if is_transposed:
                total = ZERO
                for k, candidate in enumerate(candidate_ids[entries]):
                    total += scores[i, candidate] * activations[k]
                weights[i, attribute] = total
            else:
                for k, candidate in enumerate(candidate_ids[entries]):
                    scores[i, candidate] += weights[i, attribute] * activations[k]


@jit_serial
def _evaluate_gaussian(centre: np.float32, values: FloatArray, precision: np.float32) -> FloatArray:
    """Compute exp(-precision · (centre - value)²) for each of `values`."""
    activations = np.empty_like(values)
    for k in range(len(values)):
        activations[k] = exp_nonpositive(-(centre - values[k]) * (centre - values[k]) * precision)
    return activations
