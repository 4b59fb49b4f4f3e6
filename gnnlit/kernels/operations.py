"""The public kernels: each validates its arguments and dispatches to the device's backend.

Inputs and results are float32. `dtype` is the precision in which a kernel may hold the operands
of its matrix products; sums, losses and ranks are always float32 or wider.
"""

import importlib
import math
from types import ModuleType
from typing import Literal

import torch
from torch import Tensor

from gnnlit.kernels import reference
from gnnlit.kernels.block_layout import BlockSparseLayout
from gnnlit.kernels.sparse import Edges, SparseRows

LossName = Literal["softmax", "bce"]


def select_backend(tensor: Tensor) -> ModuleType:
    """Return the kernel module for a float32 CPU or CUDA `tensor`, and `reference` for others."""
    if tensor.dtype != torch.float32 or tensor.device.type not in ("cpu", "cuda"):
        return reference
    # Imported on first use: Numba and Triton are slow to load, and Triton is often absent.
    return importlib.import_module(f"gnnlit.kernels.{tensor.device.type}")


def compute_one_to_n_loss(
    queries: Tensor,
    candidates: Tensor,
    labels: SparseRows,
    weights: Tensor,
    *,
    loss: LossName = "softmax",
    smoothing: float = 0.0,
    dtype: torch.dtype = torch.float32,
) -> Tensor:
    """Compute the scalar Σ_i weights[i] · loss(queries[i] @ candidates.T, targets[i]).

    The targets are (1 - smoothing) · y + smoothing / candidate_count.

    Args:
        queries: Shape [query_count, dim].
        candidates: Shape [candidate_count, dim].
        labels: The answers of each query, at least one per query.
        weights: Shape [query_count]; it gets no gradient.
        loss: For "softmax", y is uniform over the answers and the loss is the cross-entropy. For
            "bce", y is 1 at each answer and the loss is the mean binary cross-entropy.
    """
    _validate_dims(queries, candidates)
    _validate_row_count(queries, "labels", labels)
    if loss not in ("softmax", "bce"):
        raise ValueError(f"loss is {loss!r}; expected 'softmax' or 'bce'.")
    if weights.shape != (len(queries),):
        raise ValueError(f"weights has shape {tuple(weights.shape)}; expected ({len(queries)},).")
    return select_backend(queries).compute_one_to_n_loss(
        queries, candidates, labels, weights, loss, smoothing, dtype
    )


def compute_block_sparse_loss(
    queries: Tensor,
    candidates: Tensor,
    labels: SparseRows,
    weights: Tensor,
    layout: BlockSparseLayout,
    *,
    dtype: torch.dtype = torch.float32,
) -> Tensor:
    """Estimate the softmax `compute_one_to_n_loss` from only the scores that `layout` selects.

    A query's softmax denominator is exact over its blocks and its answers. Over the other
    candidates it is an unbiased importance-sampling estimate.
    """
    _validate_dims(queries, candidates)
    _validate_row_count(queries, "labels", labels)
    _validate_row_count(queries, "layout", layout.outside_labels)
    if len(layout.candidate_slots) != len(candidates):
        raise ValueError(
            f"layout covers {len(layout.candidate_slots)} candidates; expected {len(candidates)}."
        )
    return select_backend(queries).compute_block_sparse_loss(
        queries, candidates, labels, weights, layout, dtype
    )


@torch.no_grad()
def compute_filtered_ranks(
    queries: Tensor, candidates: Tensor, targets: SparseRows, known_answers: SparseRows
) -> Tensor:
    """Rank each target among all candidates by the scores `queries @ candidates.T`.

    A query's `known_answers` are filtered out, and tied scores get their mean rank. The scores
    must be finite.

    Returns:
        One-based float64 ranks, in the order of `targets.columns`.
    """
    _validate_dims(queries, candidates)
    _validate_row_count(queries, "targets", targets)
    _validate_row_count(queries, "known_answers", known_answers)
    return select_backend(queries).compute_filtered_ranks(
        queries, candidates, targets, known_answers
    )


def compute_ranks_from_scores(
    scores: Tensor, targets: SparseRows, known_answers: SparseRows
) -> Tensor:
    """Compute filtered ranks from `scores` [query_count, candidate_count], which it may overwrite.

    Filtering, ties and the result are as in `compute_filtered_ranks`.
    """
    return select_backend(scores).compute_ranks_from_scores(scores, targets, known_answers)


def propagate_messages(
    features: Tensor, weights: Tensor, edges: Edges, *, dtype: torch.dtype = torch.float32
) -> Tensor:
    """Compute output[v] = Σ over the edges u → v of scale · features[u] ⊙ weights[relation].

    `features` has shape [source_count, dim], `weights` [relation_count, dim] and the result
    [destination_count, dim].
    """
    expected_shape = (len(edges.outgoing), weights.shape[1])
    if features.shape != expected_shape:
        raise ValueError(
            f"features has shape {tuple(features.shape)}; expected {expected_shape}, one row per "
            "source node and as many columns as weights."
        )
    return select_backend(features).propagate_messages(features, weights, edges, dtype)


def apply_literal_gate(
    features: Tensor,
    literals: Tensor,
    vectors: Tensor,
    weight: Tensor,
    bias: Tensor,
    *,
    dtype: torch.dtype = torch.float32,
) -> Tensor:
    """Apply LiteralE's gate: σ(z) ⊙ tanh(h) + (1 - σ(z)) ⊙ features.

    Here [z, h] = [features, vectors, literals] @ weight + bias. `literals` and `vectors` are
    constants: they get no gradient and must not be modified in place between calls.

    Args:
        features: Entity embeddings, of shape [entity_count, dim].
        literals: Mostly zero literal features, of shape [entity_count, literal_dim].
        vectors: Dense literal features, of shape [entity_count, vector_dim].
        weight: Shape [dim + vector_dim + literal_dim, 2 * dim].
        bias: Shape [2 * dim].
    """
    entity_count, dim = features.shape
    weight_shape = (dim + vectors.shape[1] + literals.shape[1], 2 * dim)
    if weight.shape != weight_shape or bias.shape != (2 * dim,):
        raise ValueError(
            f"weight and bias have shapes {tuple(weight.shape)} and {tuple(bias.shape)}; "
            f"expected {weight_shape} and ({2 * dim},)."
        )
    if not entity_count == len(literals) == len(vectors):
        raise ValueError(
            f"features, literals and vectors have {entity_count}, {len(literals)} and "
            f"{len(vectors)} rows; expected one row per entity in each."
        )
    return select_backend(features).apply_literal_gate(
        features, literals, vectors, weight, bias, dtype
    )


def compute_l1_distances(queries: Tensor, candidates: Tensor) -> Tensor:
    """Compute ‖queries[i] - candidates[j]‖₁, of shape [query_count, candidate_count]."""
    _validate_dims(queries, candidates)
    return select_backend(queries).compute_l1_distances(queries, candidates)


def compute_box_distances(
    shifts: Tensor, centres: Tensor, widths: Tensor, points: Tensor
) -> Tensor:
    """Compute BoxE's distance of tanh(shifts[i] + points[j]) from box i, for all i and j.

    `points` has shape [point_count, dim], the others [box_count, dim], and the result
    [box_count, point_count]. `reference.compute_paired_box_distances` defines the distance.
    """
    if not shifts.shape == centres.shape == widths.shape or shifts.shape[1] != points.shape[1]:
        raise ValueError(
            f"shifts, centres and widths have shapes {tuple(shifts.shape)}, "
            f"{tuple(centres.shape)} and {tuple(widths.shape)}; expected one shape with the "
            f"{points.shape[1]} columns of points."
        )
    return select_backend(points).compute_box_distances(shifts, centres, widths, points)


def compute_rbf_scores(
    centres: Tensor, weights: Tensor, values: Tensor, variances: Tensor
) -> Tensor:
    """Compute Σ_a weights[i, a] · exp(-(centres[i, a] - values[j, a])² / variances[a]).

    A term with a NaN centre or value is omitted. Only `weights` gets a gradient.

    Args:
        centres: Shape [query_count, attribute_count], like `weights`.
        values: Shape [candidate_count, attribute_count]; must not be modified between calls.
        variances: Shape [attribute_count].

    Returns:
        Scores of shape [query_count, candidate_count].
    """
    if centres.shape != weights.shape or not centres.shape[1] == values.shape[1] == len(variances):
        raise ValueError(
            f"centres, weights and values have shapes {tuple(centres.shape)}, "
            f"{tuple(weights.shape)} and {tuple(values.shape)}; expected the same shape for the "
            f"first two, and one column for each of the {len(variances)} variances."
        )
    return select_backend(weights).compute_rbf_scores(centres, weights, values, variances)


@torch.no_grad()
def compute_row_dot_products(
    left: Tensor, right: Tensor, left_rows: Tensor, right_rows: Tensor
) -> Tensor:
    """Compute left[left_rows[i]] · right[right_rows[i]] for each i, without a gradient."""
    if left.shape[1] != right.shape[1]:
        raise ValueError(f"right has {right.shape[1]} columns; expected {left.shape[1]}, as left.")
    if left_rows.shape != right_rows.shape:
        raise ValueError(
            f"right_rows has shape {tuple(right_rows.shape)}; expected "
            f"{tuple(left_rows.shape)}, as left_rows."
        )
    return select_backend(left).compute_row_dot_products(left, right, left_rows, right_rows)


@torch.no_grad()
def apply_sparse_adam(
    weights: Tensor,
    exp_avg: Tensor,
    exp_avg_sq: Tensor,
    step_counts: Tensor,
    rows: Tensor,
    grad: Tensor,
    *,
    learning_rate: float,
    betas: tuple[float, float],
    eps: float,
) -> None:
    """Apply one Adam step, in place, to the distinct `rows` of an embedding table.

    Args:
        weights: The table. `exp_avg` and `exp_avg_sq`, Adam's moments, have the same shape.
        step_counts: Each row's number of updates so far, for its bias correction; incremented.
        grad: The gradient, with one row for each of `rows`.
    """
    expected_shape = (len(rows), *weights.shape[1:])
    if grad.shape != expected_shape:
        raise ValueError(f"grad has shape {tuple(grad.shape)}; expected {expected_shape}.")
    row_step_counts = step_counts[rows] + 1
    step_counts[rows] = row_step_counts
    # Both bias corrections, 1 - beta ** step_count, fold into a row's step size and epsilon.
    correction1, correction2 = (
        -(row_step_counts * math.log(max(beta, 1e-30))).expm1() for beta in betas
    )
    step_sizes = learning_rate * correction2.sqrt() / correction1
    epsilons = eps * correction2.sqrt()
    row_size = weights[0].numel()
    beta1, beta2 = betas
    select_backend(grad).apply_sparse_adam(
        weights.view(len(weights), row_size),
        exp_avg.view(len(weights), row_size),
        exp_avg_sq.view(len(weights), row_size),
        rows.contiguous(),
        grad.contiguous().view(len(rows), row_size),
        step_sizes,
        epsilons,
        beta1,
        beta2,
    )


def _validate_dims(queries: Tensor, candidates: Tensor) -> None:
    """Raise `ValueError` unless both matrices have the same number of columns."""
    if queries.shape[1] != candidates.shape[1]:
        raise ValueError(
            f"candidates has {candidates.shape[1]} columns; expected {queries.shape[1]}, "
            "as queries."
        )


def _validate_row_count(queries: Tensor, parameter_name: str, rows: SparseRows) -> None:
    """Raise `ValueError` unless `rows` has one row per query."""
    if len(rows) != len(queries):
        raise ValueError(
            f"{parameter_name} has {len(rows)} rows; expected {len(queries)}, one per query."
        )
