import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from gnnlit.errors import GnnlitError
from gnnlit.evaluation import RankEvaluator, Scorer, compute_rank_metrics
from gnnlit.evaluation.ranking import compute_ranks_with_type_constraints
from gnnlit.nn import DistMult, Sizes
from gnnlit.settings import Settings


def compute_distmult_ranks(embeddings, triples, filter_triples=(), relation_embeddings=None):
    """Rank `triples` under DistMult, by default with one relation whose vector is all ones."""
    embeddings = torch.as_tensor(embeddings, dtype=torch.float32)
    entity_count, dim = embeddings.shape
    if relation_embeddings is None:
        relation_embeddings = torch.ones(2, dim)
    decoder = DistMult(Sizes(entity_count, len(relation_embeddings)), Settings(dim=dim))
    decoder.relations.data = relation_embeddings
    evaluator = RankEvaluator(
        torch.as_tensor(triples),
        torch.as_tensor(filter_triples, dtype=torch.int64).view(-1, 3),
        reciprocal_offset=len(relation_embeddings) // 2,
    )
    return evaluator.compute_ranks(Scorer(decoder, embeddings))


def test_head_and_tail_queries_have_separate_filters():
    a, b, c = range(3)
    embeddings = [[3, 0], [1, 0], [2, 0]]
    # a is a known head of b but not a known tail, so it still outranks c.
    assert compute_distmult_ranks(embeddings, [[b, 0, c]], [[a, 0, b]]).tolist() == [[2, 3]]
    assert compute_distmult_ranks(embeddings, [[b, 0, c]], [[b, 0, a]]).tolist() == [[1, 3]]


def test_type_constrained_rank_counts_same_type_and_isolated_entities():
    a, b, c, france, spain, euro, _isolated = range(7)
    decoder = DistMult(Sizes(7, 4), Settings(dim=2))
    torch.nn.init.ones_(decoder.relations)
    embeddings = torch.tensor([[1.0, 2, 3, 5, 4, 6, 7]] * 2).T  # a larger value ranks higher
    train = torch.tensor([[a, 0, france], [b, 0, spain], [france, 1, euro]])
    # The second answer violates the relation's type constraint, but keeps its score.
    test = torch.tensor([[c, 0, spain], [a, 0, euro]])
    ranks = compute_ranks_with_type_constraints(Scorer(decoder, embeddings), test, train, train)
    assert ranks.tolist() == [[4, 5, 3, 2], [2, 7, 2, 4]]


def test_ties_get_mean_rank_and_large_logits_do_not_tie():
    assert compute_distmult_ranks(torch.ones(5, 2), [[0, 0, 1]]).tolist() == [[3, 3]]
    assert compute_distmult_ranks([[1, 0], [30, 0], [40, 0]], [[0, 0, 1]])[0, 0] == 2


@pytest.mark.parametrize("value", [torch.nan, torch.inf, 1e30])
def test_non_finite_score_raises(value):
    with pytest.raises(GnnlitError, match="NaN or infinite"):
        compute_distmult_ranks([[1e10, 0], [2, 0], [value, 0]], [[0, 0, 1]])


@pytest.mark.parametrize(("tile_rows", "chunk_size"), [(1, 1), (7, 13), (64, 1000)])
def test_ranks_are_independent_of_tile_and_chunk_sizes(tile_rows, chunk_size, monkeypatch):
    torch.manual_seed(0)
    embeddings = torch.randn(301, 33)
    triples = torch.randint(301, (400, 3)) * torch.tensor([1, 0, 1])
    expected = compute_distmult_ranks(embeddings, triples[:100], triples[100:])
    monkeypatch.setattr("gnnlit.kernels.cpu.layout.TILE_ELEMENTS", 0)
    monkeypatch.setattr("gnnlit.kernels.cpu.layout.MIN_TILE_ROWS", tile_rows)
    monkeypatch.setattr("gnnlit.evaluation.scorer.QUERY_CHUNK_SIZE", chunk_size)
    assert torch.equal(compute_distmult_ranks(embeddings, triples[:100], triples[100:]), expected)


TRIPLE_LISTS = st.lists(
    st.tuples(st.integers(0, 5), st.integers(0, 1), st.integers(0, 5)), min_size=1
)


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(TRIPLE_LISTS, TRIPLE_LISTS, st.integers(0, 1000))
def test_ranks_match_definition(triples, filter_triples, seed):
    torch.manual_seed(seed)
    embeddings = torch.randint(-2, 3, (6, 2)).float()
    relation_embeddings = torch.randint(-2, 3, (4, 2)).float()
    true_triples = triples + filter_triples

    def compute_rank(entity, relation, answer, negatives):
        scores = embeddings @ (embeddings[entity] * relation_embeddings[relation])
        higher_count = (scores[negatives] > scores[answer]).sum()
        tie_count = (scores[negatives] == scores[answer]).sum()
        return float(1 + higher_count + tie_count / 2)

    expected = [
        [
            compute_rank(h, r, t, [e for e in range(6) if (h, r, e) not in true_triples]),
            compute_rank(t, r + 2, h, [e for e in range(6) if (e, r, t) not in true_triples]),
        ]
        for h, r, t in triples
    ]
    actual = compute_distmult_ranks(embeddings, triples, filter_triples, relation_embeddings)
    assert actual.tolist() == expected


def test_rank_metrics_match_hand_computed_values():
    ranks = torch.tensor([[1, 2], [4, 20]], dtype=torch.float64)
    assert compute_rank_metrics(ranks) == pytest.approx(
        {"mr": 6.75, "mrr": 0.45, "hits@1": 0.25, "hits@3": 0.5, "hits@10": 0.75, "triples": 2}
    )
