"""The operations that have Triton kernels. `eager` implements each of them without Triton."""

from gnnlit.kernels.cuda.block_loss import compute_block_sparse_loss
from gnnlit.kernels.cuda.loss import compute_one_to_n_loss
from gnnlit.kernels.cuda.messages import propagate_messages
from gnnlit.kernels.cuda.ranks import compute_filtered_ranks

__all__ = [
    "compute_block_sparse_loss",
    "compute_filtered_ranks",
    "compute_one_to_n_loss",
    "propagate_messages",
]
