"""The CUDA backend: Triton kernels, or eager PyTorch on a machine that cannot run them."""

from gnnlit.kernels.cuda.dispatch import (
    compute_block_sparse_loss,
    compute_filtered_ranks,
    compute_one_to_n_loss,
    propagate_messages,
)
from gnnlit.kernels.cuda.eager import (
    apply_literal_gate,
    compute_box_distances,
    compute_l1_distances,
    compute_ranks_from_scores,
    compute_rbf_scores,
)
from gnnlit.kernels.reference import (
    apply_sparse_adam,
    compute_loss_from_scores,
    compute_row_dot_products,
)

__all__ = [
    "apply_literal_gate",
    "apply_sparse_adam",
    "compute_block_sparse_loss",
    "compute_box_distances",
    "compute_filtered_ranks",
    "compute_l1_distances",
    "compute_loss_from_scores",
    "compute_one_to_n_loss",
    "compute_ranks_from_scores",
    "compute_rbf_scores",
    "compute_row_dot_products",
    "propagate_messages",
]
