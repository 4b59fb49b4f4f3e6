"""LiteralE's gate: one dense product, then one pass that adds the sparse literals and gates."""

from typing import Any, NamedTuple

import torch
from numba import prange
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from gnnlit.kernels.cpu.jit import (
    FloatArray,
    IntArray,
    MixedPrecisionArray,
    allocate_aligned_zeros,
    get_shard_bounds,
    jit_parallel,
)
from gnnlit.kernels.cpu.layout import accumulate_matrix, matmul_transposed, transpose_matrix
from gnnlit.kernels.cpu.scalars import ONE, sigmoid, tanh, to_float32, to_storage
from gnnlit.kernels.products import matmul
from gnnlit.kernels.sparse import compute_offsets
from gnnlit.kernels.tiling import split_range

ROW_CHUNK_SIZE = 2048  # each stage finds the previous stage's output still in the cache
_MAX_MODE_SAMPLE_SIZE = 64
_sparse_literals_cache = WeakTensorKeyDictionary()


class _SparseLiterals(NamedTuple):
    """A literal matrix as each column's mode, plus the deviations from it in CSR form."""

    column_modes: Tensor | None  # None stands for zeros
    offsets: Tensor
    columns: Tensor
    values: Tensor


def apply_literal_gate(
    features: Tensor,
    literals: Tensor,
    vectors: Tensor,
    weight: Tensor,
    bias: Tensor,
    dtype: torch.dtype,
) -> Tensor:
    """Apply LiteralE's gate to `features`, using a cached sparse form of `literals`."""
    if literals not in _sparse_literals_cache:
        _sparse_literals_cache[literals] = _compress_literals(literals)
    sparse_literals = _sparse_literals_cache[literals]
    if sparse_literals.column_modes is not None:
        literal_weight = weight[len(weight) - literals.shape[1] :]
        bias = torch.addmv(bias, literal_weight.T, sparse_literals.column_modes)
    return _LiteralGate.apply(
        features.contiguous(), sparse_literals, vectors, weight.contiguous(), bias, dtype
    )


def _compress_literals(literals: Tensor) -> _SparseLiterals:
    """Subtract each column's majority value from `literals`, and convert the rest to CSR.

    Min-max scaling shifts the 0 that encodes a missing value. The shift, estimated from a sample
    of rows, can be folded into the bias.
    """
    sample = literals[:: 1 + len(literals) // _MAX_MODE_SAMPLE_SIZE]
    column_modes = None
    if sample.numel() and (medians := sample.median(0).values).any():
        is_majority = (sample == medians).sum(0) > len(sample) / 2
        column_modes = torch.where(is_majority, medians, 0)
        literals = literals - column_modes
    rows, columns = literals.nonzero(as_tuple=True)
    offsets = compute_offsets(torch.bincount(rows, minlength=len(literals)))
    return _SparseLiterals(column_modes, offsets, columns.contiguous(), literals[rows, columns])


class _LiteralGate(torch.autograd.Function):
    """LiteralE's gate over dense and sparse inputs, computed in chunks of rows."""

    @staticmethod
    def forward(
        ctx: Any,
        features: Tensor,
        literals: _SparseLiterals,
        vectors: Tensor,
        weight: Tensor,
        bias: Tensor,
        dtype: torch.dtype,
    ) -> Tensor:
        """Return the gated features, and save each chunk's dense inputs and activations."""
        dense_dim = features.shape[1] + vectors.shape[1]
        dense_weight = weight[:dense_dim].to(dtype)
        literal_weight = weight[dense_dim:]
        output = torch.empty_like(features)
        input_chunks = []
        activation_chunks = []
        for rows in split_range(len(features), ROW_CHUNK_SIZE):
            inputs = features[rows].to(dtype)
            if vectors.shape[1]:
                inputs = torch.cat([inputs, vectors[rows].to(dtype)], dim=1)
            activations = matmul(inputs, dense_weight)
            _activate_gate(
                features[rows],
                activations,
                literals.offsets[rows.start :],
                literals.columns,
                literals.values,
                literal_weight,
                bias,
                torch.get_num_threads(),
                output[rows],
            )
            input_chunks.append(inputs)
            activation_chunks.append(activations)
        ctx.save_for_backward(dense_weight, *input_chunks, *activation_chunks)
        ctx.literals = literals
        ctx.literal_dim = len(literal_weight)
        return output

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        """Return the gradients of the features, the weight and the bias."""
        row_chunks = split_range(len(grad), ROW_CHUNK_SIZE)
        dense_weight, *saved_chunks = ctx.saved_tensors
        input_chunks = saved_chunks[: len(row_chunks)]
        activation_chunks = saved_chunks[len(row_chunks) :]
        literals = ctx.literals
        grad = grad.contiguous()
        dim = grad.shape[1]
        transposed_weight = transpose_matrix(dense_weight[:dim])
        grad_features = torch.empty_like(grad)
        grad_dense_weight = grad.new_zeros(dense_weight.shape)
        # For each thread: one row per literal column, then one row for the bias.
        thread_grads = grad.new_zeros(torch.get_num_threads(), ctx.literal_dim + 1, 2 * dim)
        for rows, inputs, activations in zip(
            row_chunks, input_chunks, activation_chunks, strict=True
        ):
            grad_logits = torch.empty_like(activations)
            _backpropagate_gate(
                grad[rows],
                inputs,
                activations,
                literals.offsets[rows.start :],
                literals.columns,
                literals.values,
                grad_logits,
                thread_grads,
            )
            grad_via_logits = matmul(grad_logits, transposed_weight)
            _add_skip_gradient(grad[rows], activations, grad_via_logits, grad_features[rows])
            accumulate_matrix(grad_dense_weight, matmul_transposed(inputs, grad_logits))
        summed_grads = thread_grads.sum(0)
        grad_weight = torch.cat([grad_dense_weight, summed_grads[:-1]])
        return grad_features, None, None, grad_weight, summed_grads[-1], None


@jit_parallel
def _activate_gate(
    features: FloatArray,
    logits: MixedPrecisionArray,
    literal_offsets: IntArray,
    literal_columns: IntArray,
    literal_values: FloatArray,
    literal_weight: FloatArray,
    bias: FloatArray,
    shard_count: int,
    output: FloatArray,
) -> None:
    """Write σ(z) ⊙ tanh(h) + (1 - σ(z)) ⊙ features to `output`.

    [z, h] is `logits` [row_count, 2 * dim], plus `bias`, plus the product of the CSR literals with
    `literal_weight`. `logits` is overwritten with the activations [σ(z), tanh(h)].
    """
    dim = features.shape[1]
    for shard in prange(shard_count):
        row = allocate_aligned_zeros(2 * dim)
        gate = row[:dim]
        update = row[dim:]
        start, stop = get_shard_bounds(len(features), shard, shard_count)
        for i in range(start, stop):
            for j in range(2 * dim):
                row[j] = to_float32(logits[i, j]) + bias[j]
            for entry in range(literal_offsets[i], literal_offsets[i + 1]):
                value = literal_values[entry]
                column = literal_columns[entry]
                for j in range(2 * dim):
                    row[j] += value * literal_weight[column, j]
            for j in range(dim):
                gate[j] = sigmoid(gate[j])
            for j in range(dim):
                update[j] = tanh(update[j])
            for j in range(dim):
                output[i, j] = features[i, j] + gate[j] * (update[j] - features[i, j])
            for j in range(2 * dim):
                logits[i, j] = to_storage(row[j], logits)


@jit_parallel
def _backpropagate_gate(
    grad: FloatArray,
    inputs: MixedPrecisionArray,
    activations: MixedPrecisionArray,
    literal_offsets: IntArray,
    literal_columns: IntArray,
    literal_values: FloatArray,
    grad_logits: MixedPrecisionArray,
    thread_grads: FloatArray,
) -> None:
    """Write the gradient of the gate's logits [z, h] to `grad_logits`, given the output's `grad`.

    Args:
        inputs: The dense inputs, whose first `dim` columns are the gated features.
        activations: [σ(z), tanh(h)], of shape [row_count, 2 * dim].
        thread_grads: [thread_count, literal_dim + 1, 2 * dim]. It accumulates the gradient of the
            CSR literals' weight and, in its last row, that of the bias.
    """
    dim = grad.shape[1]
    bias_row = thread_grads.shape[1] - 1
    for shard in prange(len(thread_grads)):
        row = allocate_aligned_zeros(2 * dim)
        gate_half = row[:dim]
        update_half = row[dim:]
        start, stop = get_shard_bounds(len(grad), shard, len(thread_grads))
        for i in range(start, stop):
            for j in range(2 * dim):
                row[j] = to_float32(activations[i, j])
            for j in range(dim):
                gate = gate_half[j]
                update = update_half[j]
                feature = to_float32(inputs[i, j])
                gate_half[j] = grad[i, j] * gate * (ONE - gate) * (update - feature)
                update_half[j] = grad[i, j] * gate * (ONE - update * update)
            for j in range(2 * dim):
                grad_logits[i, j] = to_storage(row[j], grad_logits)
                thread_grads[shard, bias_row, j] += row[j]
            for entry in range(literal_offsets[i], literal_offsets[i + 1]):
                value = literal_values[entry]
                column = literal_columns[entry]
                for j in range(2 * dim):
                    thread_grads[shard, column, j] += value * row[j]


@jit_parallel
def _add_skip_gradient(
    grad: FloatArray,
    activations: MixedPrecisionArray,
    grad_via_logits: MixedPrecisionArray,
    grad_features: FloatArray,
) -> None:
    """Write grad ⊙ (1 - gate) + `grad_via_logits` to `grad_features`.

    The gate values are the first `dim` columns of `activations`.
    """
    for i in prange(len(grad)):
        for j in range(grad.shape[1]):
            skip_weight = ONE - to_float32(activations[i, j])
            grad_features[i, j] = grad[i, j] * skip_weight + to_float32(grad_via_logits[i, j])
