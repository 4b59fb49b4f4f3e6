"""Filtered ranks, counted over tiles of float32 scores."""

import numpy as np
import torch
from numba import prange
from torch import Tensor

from gnnlit.kernels.chunked_ranks import count_outranking_candidates
from gnnlit.kernels.cpu.jit import FloatArray, IntArray, jit_parallel, jit_serial
from gnnlit.kernels.cpu.layout import compute_matmul_tile_rows, transpose_matrix
from gnnlit.kernels.products import matmul
from gnnlit.kernels.sparse import SparseRows

MAX_UNCHUNKED_CANDIDATES = 1 << 16  # with more, a tile of whole rows takes too much memory


def compute_filtered_ranks(
    queries: Tensor, candidates: Tensor, targets: SparseRows, known_answers: SparseRows
) -> Tensor:
    """Rank each target by dot-product score, with its query's `known_answers` filtered out."""
    if len(candidates) > MAX_UNCHUNKED_CANDIDATES:
        return 1 + count_outranking_candidates(
            lambda left, right: matmul(left, right.T),
            queries,
            candidates[targets.columns],
            candidates,
            targets,
            known_answers,
        )
    ranks = torch.empty(len(targets.columns), dtype=torch.float64)
    tile_rows = compute_matmul_tile_rows(len(candidates))
    transposed_candidates = transpose_matrix(candidates)
    for start in range(0, len(queries), tile_rows):
        _rank_tile(
            matmul(queries[start : start + tile_rows], transposed_candidates),
            targets.offsets[start:],
            targets.columns,
            known_answers.offsets[start:],
            known_answers.columns,
            ranks,
        )
    return ranks


def compute_ranks_from_scores(
    scores: Tensor, targets: SparseRows, known_answers: SparseRows
) -> Tensor:
    """Rank each target in its row of `scores`, overwriting the `known_answers` with -inf."""
    ranks = torch.empty(len(targets.columns), dtype=torch.float64)
    _rank_tile(
        scores.contiguous(),
        targets.offsets,
        targets.columns,
        known_answers.offsets,
        known_answers.columns,
        ranks,
    )
    return ranks


@jit_parallel
def _rank_tile(
    scores: FloatArray,
    target_offsets: IntArray,
    target_columns: IntArray,
    filter_offsets: IntArray,
    filter_columns: IntArray,
    ranks: FloatArray,
) -> None:
    """Write the filtered rank of each row's targets to `ranks`. Targets and filter are in CSR."""
    for i in prange(len(scores)):
        start, stop = target_offsets[i], target_offsets[i + 1]
        row_filter = filter_columns[filter_offsets[i] : filter_offsets[i + 1]]
        _rank_row(scores[i], target_columns[start:stop], row_filter, ranks[start:stop])


@jit_serial
def _rank_row(
    scores: FloatArray, target_columns: IntArray, filter_columns: IntArray, ranks: FloatArray
) -> None:
    """Write each target's rank in `scores` to `ranks`, counting a tie as a half.

    The scores at `filter_columns` are overwritten with -inf, so that they do not count.
    """
    for k, target in enumerate(target_columns):
        ranks[k] = scores[target]  # saved before filtering, which may overwrite it
    for column in filter_columns:
        scores[column] = -np.inf
    for k, target in enumerate(target_columns):
        target_score = np.float32(ranks[k])
        doubled_count = np.int32(0)  # a higher score counts twice, a tied one once
        for j in range(len(scores)):
            doubled_count += np.int32(scores[j] > target_score) + np.int32(
                scores[j] >= target_score
            )
        self_tie_count = np.int32(scores[target] == target_score)
        ranks[k] = 1 + (doubled_count - self_tie_count) / 2
