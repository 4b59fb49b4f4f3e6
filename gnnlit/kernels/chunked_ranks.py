"""Filtered ranking against candidate tables so large that they are scored chunk by chunk."""

from collections.abc import Callable

import torch
from torch import Tensor

from gnnlit.kernels import operations
from gnnlit.kernels.sparse import SparseRows, compute_offsets
from gnnlit.kernels.tiling import split_range

TARGET_CHUNK_SIZE = 256
CANDIDATE_CHUNK_SIZE = 1 << 14


@torch.no_grad()
def count_outranking_candidates(
    compute_scores: Callable[[Tensor, Tensor], Tensor],
    queries: Tensor,
    target_embeddings: Tensor,
    candidates: Tensor,
    targets: SparseRows,
    known_answers: SparseRows,
    first_candidate_id: int = 0,
) -> Tensor:
    """Count, for each target, the candidates that score higher, plus half of those that tie.

    The counts of disjoint candidate shards add up to the filtered rank minus 1.

    Args:
        compute_scores: Maps query vectors [q, dim] and candidate vectors [c, dim] to scores [q, c].
        queries: Query vectors, of shape [query_count, dim].
        target_embeddings: The vector of each of `targets.columns`, of shape [target_count, dim].
        candidates: The vectors of the entities with IDs from `first_candidate_id` on.
        targets: The entities to rank, one row per query.
        known_answers: The entities that are filtered out, one row per query.

    Returns:
        float64 counts, of shape [target_count].
    """
    target_queries = targets.row_indices
    device = queries.device
    counts = torch.zeros(len(target_queries), dtype=torch.float64, device=device)
    for chunk in split_range(len(target_queries), TARGET_CHUNK_SIZE):
        # A query is scored once for all its targets: a hub query has one known answer per edge.
        query_indices, target_rows, targets_per_query = target_queries[chunk].unique_consecutive(
            return_inverse=True, return_counts=True
        )
        target_count = len(target_rows)
        target_columns = torch.arange(target_count, device=device)
        chunk_targets = SparseRows(compute_offsets(targets_per_query), target_columns)
        filtered = known_answers.select_rows(query_indices)
        filtered_rows = filtered.row_indices
        filtered_columns = filtered.columns - first_candidate_id
        for start in range(0, len(candidates), CANDIDATE_CHUNK_SIZE):
            candidate_chunk = candidates[start : start + CANDIDATE_CHUNK_SIZE]
            # Targets and candidates are scored in the same product, so that ties are exact.
            scores = compute_scores(
                queries[query_indices], torch.cat([target_embeddings[chunk], candidate_chunk])
            )
            target_block = scores[:, :target_count]
            candidate_block = scores[:, target_count:]
            target_scores = target_block[target_rows, target_columns]
            target_block.fill_(-torch.inf)
            target_block[target_rows, target_columns] = target_scores

            stop = start + len(candidate_chunk)
            in_chunk = (filtered_columns >= start) & (filtered_columns < stop)
            candidate_block[
                filtered_rows[in_chunk], filtered_columns[in_chunk] - start
            ] = -torch.inf
            self_counts = _count_self_matches(
                candidate_block,
                target_rows,
                targets.columns[chunk] - first_candidate_id - start,
                target_scores,
            )
            ranks = operations.compute_ranks_from_scores(scores, chunk_targets, chunk_targets)
            counts[chunk] += ranks - 1 - self_counts
    return counts


def _count_self_matches(
    candidate_scores: Tensor, rows: Tensor, columns: Tensor, target_scores: Tensor
) -> Tensor:
    """Return what each target adds to its own rank by also being an unfiltered candidate.

    That is 1 if `candidate_scores[row, column]` exceeds the target's score, 0.5 if they tie, and 0
    otherwise or if the column lies outside `candidate_scores`.
    """
    is_in_range = (columns >= 0) & (columns < candidate_scores.shape[1])
    duplicate_scores = candidate_scores[rows, torch.where(is_in_range, columns, 0)]
    tie_counts = torch.where(duplicate_scores == target_scores, 0.5, 0.0)
    counts = torch.where(duplicate_scores > target_scores, 1.0, tie_counts)
    return torch.where(is_in_range, counts, 0.0)
