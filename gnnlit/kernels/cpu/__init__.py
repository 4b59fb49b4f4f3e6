"""The CPU backend: oneDNN for the matrix products, and Numba for the loops between them."""

from gnnlit.kernels.cpu.adam import apply_sparse_adam
from gnnlit.kernels.cpu.block_loss import compute_block_sparse_loss
from gnnlit.kernels.cpu.boxes import compute_box_distances
from gnnlit.kernels.cpu.dot_products import compute_row_dot_products
from gnnlit.kernels.cpu.gating import apply_literal_gate
from gnnlit.kernels.cpu.loss import compute_loss_from_scores, compute_one_to_n_loss
from gnnlit.kernels.cpu.messages import propagate_messages
from gnnlit.kernels.cpu.ranks import compute_filtered_ranks, compute_ranks_from_scores
from gnnlit.kernels.cpu.rbf import compute_rbf_scores
from gnnlit.kernels.reference import compute_l1_distances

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
