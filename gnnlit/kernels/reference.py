"""Each operation in plain PyTorch: its definition, and the reference for the kernels' tests.

These functions work in the precision of their inputs and ignore `dtype`. The functions of the same
names in `operations` document the shapes.
"""

import torch
from torch import Tensor
from torch.nn import functional

from gnnlit.kernels.block_layout import BlockSparseLayout
from gnnlit.kernels.sparse import Edges, SparseRows


def compute_one_to_n_loss(
    queries: Tensor,
    candidates: Tensor,
    labels: SparseRows,
    weights: Tensor,
    loss: str,
    smoothing: float,
    dtype: torch.dtype,
) -> Tensor:
    """Score every query against every candidate, and return the weighted sum of the losses."""
    return compute_loss_from_scores(queries @ candidates.T, labels, 0, weights, loss, smoothing)


def compute_block_sparse_loss(
    queries: Tensor,
    candidates: Tensor,
    labels: SparseRows,
    weights: Tensor,
    layout: BlockSparseLayout,
    dtype: torch.dtype,
) -> Tensor:
    """Compute the sampled softmax loss densely, by adding `layout`'s log-weights to all scores."""
    scores = queries @ candidates.T + layout.compute_logit_offsets(slice(0, len(queries)))
    return compute_loss_from_scores(scores, labels, 0, weights, "softmax", 0.0)


def compute_loss_from_scores(
    scores: Tensor, labels: SparseRows, first_row: int, weights: Tensor, loss: str, smoothing: float
) -> Tensor:
    """Return the weighted sum of the rows' label-smoothed "softmax" or "bce" losses.

    `scores` [row_count, candidate_count] and `weights` [row_count] belong to the rows of `labels`
    from `first_row` on.
    """
    targets = labels.to_dense_mask(scores, first_row).to(scores.dtype)
    if loss == "softmax":
        targets = targets / targets.sum(1, keepdim=True)
    targets = (1 - smoothing) * targets + smoothing / scores.shape[1]
    if loss == "softmax":
        losses = functional.cross_entropy(scores, targets, reduction="none")
    else:
        terms = functional.binary_cross_entropy_with_logits(scores, targets, reduction="none")
        losses = terms.mean(1)
    return (weights * losses).sum()


def compute_filtered_ranks(
    queries: Tensor, candidates: Tensor, targets: SparseRows, known_answers: SparseRows
) -> Tensor:
    """Rank each target by dot-product score, with its query's `known_answers` filtered out."""
    return compute_ranks_from_scores(queries @ candidates.T, targets, known_answers)


def compute_ranks_from_scores(
    scores: Tensor, targets: SparseRows, known_answers: SparseRows
) -> Tensor:
    """Rank each target in its row of `scores`, with that row's `known_answers` filtered out."""
    rows = targets.row_indices
    is_negative = ~known_answers.to_dense_mask(scores)
    return compute_masked_ranks(scores[rows], is_negative[rows], targets.columns)


def compute_masked_ranks(scores: Tensor, is_negative: Tensor, target_columns: Tensor) -> Tensor:
    """Rank one target per row of `scores` against the other columns where `is_negative` is true.

    The float64 ranks start at 1, and each tie adds a half.
    """
    is_negative = is_negative.scatter(1, target_columns[:, None], False)
    target_scores = scores.gather(1, target_columns[:, None])
    higher_counts = ((scores > target_scores) & is_negative).sum(1)
    tie_counts = ((scores == target_scores) & is_negative).sum(1)
    return 1 + higher_counts + tie_counts.double() / 2


def propagate_messages(
    features: Tensor, weights: Tensor, edges: Edges, dtype: torch.dtype
) -> Tensor:
    """Sum scale · features[source] ⊙ weights[relation] over each node's incoming edges."""
    incoming = edges.incoming
    messages = features[incoming.neighbours] * weights[incoming.relations]
    messages = messages * incoming.scales[:, None]
    sums = features.new_zeros(len(incoming), features.shape[1])
    return sums.index_add(0, incoming.node_indices, messages)


def apply_literal_gate(
    features: Tensor,
    literals: Tensor,
    vectors: Tensor,
    weight: Tensor,
    bias: Tensor,
    dtype: torch.dtype,
) -> Tensor:
    """Interpolate between `features` and a tanh update by a sigmoid gate, as LiteralE does."""
    inputs = torch.cat([features, vectors, literals], dim=1)
    gate_logits, updates = (inputs @ weight + bias).chunk(2, dim=1)
    return torch.lerp(features, torch.tanh(updates), torch.sigmoid(gate_logits))


def compute_l1_distances(queries: Tensor, candidates: Tensor) -> Tensor:
    """Compute the L1 distance of every query from every candidate."""
    return torch.cdist(queries, candidates, p=1)


def compute_paired_box_distances(
    shifts: Tensor, centres: Tensor, widths: Tensor, points: Tensor
) -> Tensor:
    """Compute BoxE's distance of tanh(shifts + points) from a box, reducing the last axis.

    The arguments broadcast. Each coordinate's distance is piecewise linear in its offset from the
    centre, with slope 1 / (1 + width) inside the box and 1 + width outside it.
    """
    offsets = ((shifts + points).tanh() - centres).abs()
    outer_scales = 1 + widths
    outer_distances = offsets * outer_scales - widths * (outer_scales - 1 / outer_scales) / 2
    return torch.linalg.vector_norm(torch.maximum(offsets / outer_scales, outer_distances), dim=-1)


def compute_box_distances(
    shifts: Tensor, centres: Tensor, widths: Tensor, points: Tensor
) -> Tensor:
    """Compute BoxE's distance of every shifted point from every box: [box_count, point_count]."""
    return compute_paired_box_distances(shifts[:, None], centres[:, None], widths[:, None], points)


def compute_rbf_scores(
    centres: Tensor, weights: Tensor, values: Tensor, variances: Tensor
) -> Tensor:
    """Sum weighted Gaussian kernels over the attributes, for every query and candidate.

    An attribute whose centre or value is NaN contributes 0.
    """
    activations = torch.exp(-(centres[:, None] - values).square() / variances).nan_to_num()
    return (activations * weights[:, None]).sum(2)


def compute_row_dot_products(
    left: Tensor, right: Tensor, left_rows: Tensor, right_rows: Tensor
) -> Tensor:
    """Compute left[left_rows[i]] · right[right_rows[i]] for each i."""
    return torch.linalg.vecdot(left[left_rows], right[right_rows])


def apply_sparse_adam(
    weights: Tensor,
    exp_avg: Tensor,
    exp_avg_sq: Tensor,
    rows: Tensor,
    grad: Tensor,
    step_sizes: Tensor,
    epsilons: Tensor,
    beta1: float,
    beta2: float,
) -> None:
    """Apply Adam in place to `rows`; their `step_sizes` and `epsilons` are bias-corrected."""
    first_moments = exp_avg[rows].lerp(grad, 1 - beta1)
    second_moments = exp_avg_sq[rows].lerp(grad.square(), 1 - beta2)
    exp_avg[rows] = first_moments
    exp_avg_sq[rows] = second_moments
    denominators = second_moments.sqrt() + epsilons[:, None]
    weights[rows] -= step_sizes[:, None] * first_moments / denominators
