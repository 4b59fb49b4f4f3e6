"""The performance-critical operations, each as one function over interchangeable backends.

`reference` defines every operation in plain PyTorch; `cpu` (Numba) and `cuda` (Triton) compute the
same values without the large intermediate tensors. The package also holds the data structures that
the layers above it share: the triple index, key lookup, CSR matrices and segment operations.
"""

from importlib import import_module
from typing import TYPE_CHECKING

# Imported on first use, so that `keys` and `triple_index` are usable without loading PyTorch.
_MODULE_BY_NAME = {
    "BlockSparseLayout": "block_layout",
    "count_outranking_candidates": "chunked_ranks",
    "compute_negative_l2_distances": "euclidean",
    "contains_keys": "keys",
    "find_keys": "keys",
    "pack_pairs": "keys",
    "pack_triples": "keys",
    "sort_unique_keys": "keys",
    "unpack_pairs": "keys",
    "unpack_triples": "keys",
    "apply_literal_gate": "operations",
    "apply_sparse_adam": "operations",
    "compute_block_sparse_loss": "operations",
    "compute_box_distances": "operations",
    "compute_filtered_ranks": "operations",
    "compute_l1_distances": "operations",
    "compute_one_to_n_loss": "operations",
    "compute_ranks_from_scores": "operations",
    "compute_rbf_scores": "operations",
    "compute_row_dot_products": "operations",
    "propagate_messages": "operations",
    "apply_linear": "products",
    "matmul": "products",
    "segment_argsort": "segments",
    "segment_log_softmax": "segments",
    "segment_logsumexp": "segments",
    "segment_max": "segments",
    "segment_rank": "segments",
    "segment_reduce": "segments",
    "segment_top_k": "segments",
    "segment_weighted_sum": "segments",
    "Edges": "sparse",
    "SparseRows": "sparse",
    "compute_offsets": "sparse",
    "expand_offsets": "sparse",
    "compute_tiled_loss": "tiling",
    "compute_tiled_ranks": "tiling",
    "sum_over_tiles": "tiling",
    "select_top_k": "top_k",
    "TripleIndex": "triple_index",
    "add_reciprocal_triples": "triple_index",
    "isin_triples": "triple_index",
}

if TYPE_CHECKING:
    from gnnlit.kernels.block_layout import BlockSparseLayout as BlockSparseLayout
    from gnnlit.kernels.chunked_ranks import (
        count_outranking_candidates as count_outranking_candidates,
    )
    from gnnlit.kernels.euclidean import (
        compute_negative_l2_distances as compute_negative_l2_distances,
    )
    from gnnlit.kernels.keys import contains_keys as contains_keys
    from gnnlit.kernels.keys import find_keys as find_keys
    from gnnlit.kernels.keys import pack_pairs as pack_pairs
    from gnnlit.kernels.keys import pack_triples as pack_triples
    from gnnlit.kernels.keys import sort_unique_keys as sort_unique_keys
    from gnnlit.kernels.keys import unpack_pairs as unpack_pairs
    from gnnlit.kernels.keys import unpack_triples as unpack_triples
    from gnnlit.kernels.operations import apply_literal_gate as apply_literal_gate
    from gnnlit.kernels.operations import apply_sparse_adam as apply_sparse_adam
    from gnnlit.kernels.operations import compute_block_sparse_loss as compute_block_sparse_loss
    from gnnlit.kernels.operations import compute_box_distances as compute_box_distances
    from gnnlit.kernels.operations import compute_filtered_ranks as compute_filtered_ranks
    from gnnlit.kernels.operations import compute_l1_distances as compute_l1_distances
    from gnnlit.kernels.operations import compute_one_to_n_loss as compute_one_to_n_loss
    from gnnlit.kernels.operations import compute_ranks_from_scores as compute_ranks_from_scores
    from gnnlit.kernels.operations import compute_rbf_scores as compute_rbf_scores
    from gnnlit.kernels.operations import compute_row_dot_products as compute_row_dot_products
    from gnnlit.kernels.operations import propagate_messages as propagate_messages
    from gnnlit.kernels.products import apply_linear as apply_linear
    from gnnlit.kernels.products import matmul as matmul
    from gnnlit.kernels.segments import segment_argsort as segment_argsort
    from gnnlit.kernels.segments import segment_log_softmax as segment_log_softmax
    from gnnlit.kernels.segments import segment_logsumexp as segment_logsumexp
    from gnnlit.kernels.segments import segment_max as segment_max
    from gnnlit.kernels.segments import segment_rank as segment_rank
    from gnnlit.kernels.segments import segment_reduce as segment_reduce
    from gnnlit.kernels.segments import segment_top_k as segment_top_k
    from gnnlit.kernels.segments import segment_weighted_sum as segment_weighted_sum
    from gnnlit.kernels.sparse import Edges as Edges
    from gnnlit.kernels.sparse import SparseRows as SparseRows
    from gnnlit.kernels.sparse import compute_offsets as compute_offsets
    from gnnlit.kernels.sparse import expand_offsets as expand_offsets
    from gnnlit.kernels.tiling import compute_tiled_loss as compute_tiled_loss
    from gnnlit.kernels.tiling import compute_tiled_ranks as compute_tiled_ranks
    from gnnlit.kernels.tiling import sum_over_tiles as sum_over_tiles
    from gnnlit.kernels.top_k import select_top_k as select_top_k
    from gnnlit.kernels.triple_index import TripleIndex as TripleIndex
    from gnnlit.kernels.triple_index import add_reciprocal_triples as add_reciprocal_triples
    from gnnlit.kernels.triple_index import isin_triples as isin_triples
else:  # invisible to type checkers, which would accept any attribute name
    __all__ = list(_MODULE_BY_NAME)

    def __getattr__(name: str) -> object:
        """Import the exported `name` from its module, and cache it in this package."""
        if name not in _MODULE_BY_NAME:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = getattr(import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)
        globals()[name] = value
        return value
