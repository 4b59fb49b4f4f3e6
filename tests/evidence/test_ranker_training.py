"""Tests of the rankers' training data, gradients and optimizer."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

from gnnlit.evidence import CandidateBatch, QueryBatch
from gnnlit.evidence.learning import inductive
from gnnlit.evidence.learning.dataset import HARD_NEGATIVE_COUNT, NEGATIVE_LABEL, RankingDataset
from gnnlit.evidence.learning.masking import sample_triple_mask
from gnnlit.evidence.learning.optimization import ParameterGroup, minimize_with_adam
from gnnlit.evidence.learning.ranker_training import RankerHyperparameters, build_parameter_groups
from gnnlit.evidence.learning.sampling import iter_dataset_shards
from gnnlit.evidence.ranker import Ranker
from gnnlit.evidence.ranking_batch import RankingBatch
from gnnlit.evidence.retrieval import build_ranking_batch

from .graphs import SignalHarness


def build_batch(candidate_counts, features):
    """Query i has head i and relation i % 2, and pair j has tail j."""
    heads = np.arange(len(candidate_counts))
    offsets = np.cumsum([0, *candidate_counts])
    candidates = CandidateBatch(QueryBatch(heads, heads % 2), offsets, np.arange(offsets[-1]))
    return RankingBatch.from_candidates(candidates, features, torch.zeros(len(features)))


def build_dataset(candidate_counts, positive_indices):
    """Each pair's only feature is its index."""
    pair_count = sum(candidate_counts)
    labels = torch.full((pair_count,), NEGATIVE_LABEL)
    labels[positive_indices] = 0
    batch = build_batch(candidate_counts, torch.arange(pair_count).float()[:, None])
    return RankingDataset(batch, labels, torch.zeros(pair_count))


def test_masked_triples_do_not_leak_into_features(monkeypatch):
    """The features equal those of a graph that never contained the masked triples."""
    entity_pairs = np.random.default_rng(0).integers(40, size=(500, 2))
    triples = sorted({(f"e{h}", f"r{(h + t) % 3}", f"e{t}") for h, t in entity_pairs})
    literals = pd.DataFrame({"id": [f"e{i}" for i in range(40)], "size": range(40)})
    harness = SignalHarness(triples, literals=literals)
    rounds = []

    def record_round(extractor, decoder_scorer, masked_triples, max_queries):
        rounds.append((extractor, masked_triples))
        return iter_dataset_shards(extractor, decoder_scorer, masked_triples, max_queries)

    monkeypatch.setattr(inductive, "iter_dataset_shards", record_round)
    list(inductive.iter_masked_shards(harness.extractor, 150))
    assert len(rounds) > 1
    entities = harness.graph.entities
    relation_names = harness.graph.relations
    for masked_extractor, masked_triples in rounds:
        assert len(masked_triples)
        masked = {
            (entities[h], relation_names[r], entities[t]) for h, r, t in masked_triples.tolist()
        }
        remaining = [triple for triple in triples if triple not in masked]
        reference_extractor = SignalHarness(remaining, literals=literals).extractor
        heads, relations, tails = masked_triples.T
        for queries in (heads, relations), (tails, relations + 3):
            actual = build_ranking_batch(masked_extractor, *queries)
            expected = build_ranking_batch(reference_extractor, *queries)
            assert np.array_equal(actual.candidates.tails, expected.candidates.tails)
            torch.testing.assert_close(actual.features, expected.features, atol=1e-3, rtol=0)


def test_mask_contains_every_missingness_pattern():
    triples = [(f"t{i}", "album", f"a{i // 10}") for i in range(2000)]
    triples += [(f"t{i}", "genre", f"g{i // 100}") for i in range(2000)]
    triples += [(f"t{i}", "like", f"t{i ^ 1}") for i in range(2000)]
    literals = pd.DataFrame({"id": [f"t{i}" for i in range(2000)], "n": 1})
    harness = SignalHarness(triples, ("room",), literals=literals)
    graph = harness.extractor.graph
    is_masked, _ = sample_triple_mask(graph, np.random.default_rng(0))
    triple_ids = np.array([harness.get_ids(*triple) for triple in triples])
    is_kept = graph.without_triples(is_masked).holds(*triple_ids.T).reshape(3, -1)
    _, has_genre, has_like = is_kept
    assert 0.07 < 1 - is_kept.mean() < 0.2
    assert (~has_genre.reshape(-1, 10).any(1)).sum() >= 2  # whole albums without a genre
    assert min(np.bincount(has_like.reshape(-1, 2).sum(1))) >= 20  # with and without the inverse
    assert (~is_kept.any(0)).sum() >= 5  # tracks without any triple


def test_concatenated_dataset_selects_queries_with_their_pairs():
    shards = [build_dataset([2, 0], [1]), build_dataset([3], [0])]
    selected = RankingDataset.concatenate(shards).select_queries(torch.tensor([2, 1, 0]))
    assert not shards
    assert selected.batch.query_relations.tolist() == [0, 1, 0]
    assert selected.batch.query_indices.tolist() == [0, 0, 0, 2, 2]
    assert selected.batch.candidates.tails.tolist() == [0, 1, 2, 0, 1]
    assert selected.batch.features[:, 0].tolist() == [0, 1, 2, 0, 1]
    assert selected.is_positive.tolist() == [True, False, False, False, True]


def test_subsampling_keeps_hard_negatives_and_total_weight():
    torch.manual_seed(0)
    dataset = build_dataset([20_000], [19_999])
    subsampled = dataset.subsample_negatives(-dataset.batch.features[:, 0] / 100)
    tails = subsampled.batch.candidates.tails
    weights = subsampled.negative_log_weights.exp()
    assert tails[:HARD_NEGATIVE_COUNT].tolist() == list(range(HARD_NEGATIVE_COUNT))
    assert tails[subsampled.is_positive.numpy()].tolist() == [19_999]
    assert weights[:HARD_NEGATIVE_COUNT].tolist() == [1] * HARD_NEGATIVE_COUNT
    assert len(tails) < 2500
    assert weights.sum().item() == pytest.approx(20_000, rel=0.06)


def test_reciprocal_ranks_ignore_other_positives_and_lose_ties():
    dataset = build_dataset([4, 2], [1, 2, 4])
    scores = torch.tensor([3.0, 2, 1, 1, 5, 4])
    assert dataset.compute_reciprocal_ranks(scores).tolist() == [0, 1 / 2, 1 / 3, 0, 1, 0]


def test_linear_ranker_gradients_match_eager_formula():
    torch.manual_seed(0)
    features = torch.randn(7, 4, requires_grad=True)
    batch = build_batch([3, 0, 2, 2], features)
    ranker = Ranker(feature_count=4, relation_count=2)
    nn.init.normal_(ranker.relation_weights)
    weights = ranker.shared_weights + ranker.relation_weights[batch.candidates.relations]
    inputs = [features, *ranker.parameters()]
    output_gradient = torch.randn(7)
    expected = torch.autograd.grad((weights * features).sum(1), inputs, output_gradient)
    torch.testing.assert_close(
        torch.autograd.grad(ranker(batch), inputs, output_gradient), expected
    )


def test_every_ranker_parameter_has_its_declared_prior():
    ranker = Ranker(feature_count=4, relation_count=2, hidden_dim=3)
    hyperparameters = RankerHyperparameters(
        shared_weight_penalty=1, relation_weight_penalty=10, network_penalty=3
    )
    precisions = {
        parameter: group.prior_precision
        for group in build_parameter_groups(ranker, hyperparameters, target_count=2)
        for parameter in group.parameters
    }
    assert [precisions[parameter] for parameter in ranker.parameters()] == [1, 10] + [3] * 8


def test_adam_converges_to_posterior_mode():
    """With the loss (x - 4)² / 2, a prior of precision 2 at x = 1 moves the minimum to 2."""
    unregularized = nn.Parameter(torch.ones(1))
    regularized = nn.Parameter(torch.ones(1))
    groups = [
        ParameterGroup([unregularized], learning_rate=0.1),
        ParameterGroup([regularized], learning_rate=0.1, prior_precision=2),
    ]

    def compute_loss(step):
        return (torch.cat([unregularized, regularized]) - 4).square().sum() / 2

    with torch.no_grad():
        minimize_with_adam(compute_loss, groups, step_count=300)
    assert [unregularized.item(), regularized.item()] == pytest.approx([4, 2], abs=1e-3)
