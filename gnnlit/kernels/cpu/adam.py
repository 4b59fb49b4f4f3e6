"""Adam on selected rows of an embedding table, in one pass over those rows."""

import numpy as np
from numba import prange

from gnnlit.kernels.cpu.jit import FloatArray, IntArray, jit_parallel
from gnnlit.kernels.cpu.scalars import f32


@jit_parallel
def apply_sparse_adam(
    weights: FloatArray,
    exp_avg: FloatArray,
    exp_avg_sq: FloatArray,
    rows: IntArray,
    grad: FloatArray,
    step_sizes: FloatArray,
    epsilons: FloatArray,
    beta1: float,
    beta2: float,
) -> None:
    """Apply Adam in place to distinct `rows`; `step_sizes` and `epsilons` are bias-corrected."""
    one_minus_beta1 = f32(1 - beta1)
    one_minus_beta2 = f32(1 - beta2)
    for i in prange(len(rows)):
        row_weights = weights[rows[i]]
        row_avg = exp_avg[rows[i]]
        row_avg_sq = exp_avg_sq[rows[i]]
        row_grad = grad[i]
        step_size = step_sizes[i]
        epsilon = epsilons[i]
        for j in range(len(row_grad)):
            first_moment = row_avg[j] + one_minus_beta1 * (row_grad[j] - row_avg[j])
            second_moment = row_avg_sq[j] + one_minus_beta2 * (
                row_grad[j] * row_grad[j] - row_avg_sq[j]
            )
            row_avg[j] = first_moment
            row_avg_sq[j] = second_moment
            row_weights[j] -= step_size * first_moment / (np.sqrt(second_moment) + epsilon)
