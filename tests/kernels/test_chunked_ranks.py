"""Tests of ranks that are counted one chunk of candidates at a time."""

import pytest
import torch

from gnnlit.kernels import SparseRows, count_outranking_candidates, reference


def compute_dot_products(queries, candidates):
    return queries @ candidates.T


@pytest.mark.parametrize("seed", range(5))
def test_counts_of_two_shards_add_up_to_filtered_ranks(monkeypatch, seed):
    monkeypatch.setattr("gnnlit.kernels.chunked_ranks.TARGET_CHUNK_SIZE", 7)
    monkeypatch.setattr("gnnlit.kernels.chunked_ranks.CANDIDATE_CHUNK_SIZE", 11)
    torch.manual_seed(seed)
    queries = torch.randint(-2, 3, (6, 3)).float()
    candidates = torch.randint(-2, 3, (40, 3)).float()
    targets = SparseRows.from_pairs(torch.randint(6, (50,)), torch.randint(40, (50,)), 6)
    known_answers = SparseRows.from_pairs(torch.randint(6, (50,)), torch.randint(40, (50,)), 6)
    counts = sum(
        count_outranking_candidates(
            compute_dot_products,
            queries,
            candidates[targets.columns],
            candidates[start:stop],
            targets,
            known_answers,
            first_candidate_id=start,
        )
        for start, stop in [(0, 25), (25, 40)]
    )
    expected = reference.compute_filtered_ranks(queries, candidates, targets, known_answers)
    assert (1 + counts).tolist() == expected.tolist()


def test_hub_query_is_scored_once_per_chunk_of_targets():
    query_counts = []

    def record_query_count(queries, candidates):
        query_counts.append(len(queries))
        return compute_dot_products(queries, candidates)

    candidates = torch.arange(1000.0)[:, None]
    targets = SparseRows.from_pairs(torch.tensor(0), torch.arange(500), 1)
    counts = count_outranking_candidates(
        record_query_count, torch.ones(1, 1), candidates[:500], candidates, targets, targets
    )
    assert counts.tolist() == [500] * 500
    assert query_counts == [1, 1]
