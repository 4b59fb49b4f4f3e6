"""Tests of sampled training against full-graph training, and against its definitions."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from gnnlit.evaluation import RankEvaluator, Scorer
from gnnlit.kernels import SparseRows, add_reciprocal_triples, compute_filtered_ranks, reference
from gnnlit.nn import Decoder, Encoder
from gnnlit.nn.encoders import MessageLayer
from gnnlit.training.objectives.batches import Batch
from gnnlit.training.objectives.one_to_n import compute_batch_loss
from gnnlit.training.sampled.lazy_adam import LazyAdam
from gnnlit.training.sampled.negative_sampler import SharedNegativeSampler
from gnnlit.training.sampled.neighbours import FULL_FANOUT, EdgeIndex, Fanout
from scripts.benchmarks.synthetic import generate_graph

from ...graphs import compute_class_accuracy, fit_trainer
from .planted import (
    DETERMINISTIC_SETTINGS,
    build_banded_graph,
    compute_first_step,
    create_sampled_trainer,
)

MODEL_OPTIONS = [
    *({"decoder": name} for name in Decoder.registry if name != "conve"),
    {"encoder": "lookup", "fusion": "linear"},
    {"encoder": "rgcn", "layers": 2},
    {"encoder": "rgcn", "rgcn_form": "block"},
    {"aggregator": "max", "layers": 2, "relation_loss": 1.0},
    {"protocol": "undirected"},
    {"encoder": "unstaged"},
]


@pytest.fixture(scope="module")
def graph():
    return build_banded_graph()


@pytest.fixture(autouse=True)
def register_unstaged_encoder(monkeypatch):
    """Register a custom encoder that does not declare which edge types it reads."""

    class UnstagedEncoder(Encoder):
        def __init__(self, sizes, settings):
            super().__init__(sizes, settings)
            self.layer = MessageLayer(sizes, settings, range(sizes.edge_types))
            self.scale = torch.ones(2).sum().item()  # fails on a meta tensor

        def forward(self, graph, features):
            return self.layer(graph, self.scale * features.tanh())

    monkeypatch.setitem(Encoder.registry, "unstaged", UnstagedEncoder)


@pytest.mark.parametrize("options", MODEL_OPTIONS, ids=str)
def test_exhaustive_sampling_matches_full_loss_and_gradients(graph, options):
    trainer = create_sampled_trainer(graph, candidates=1000, **DETERMINISTIC_SETTINGS, **options)
    model = trainer.model
    objective = trainer.objective
    sample, loss, gradients = compute_first_step(trainer)

    heads, relations, tails = add_reciprocal_triples(sample.triples, objective.reciprocal_offset).T
    batch = Batch(
        heads, relations, tails, SparseRows.from_single_columns(tails), sample.weights.flatten()
    )
    full_loss = compute_batch_loss(
        model, model(trainer.inputs.graph), batch, objective.false_negative_mask, trainer.settings
    )
    full_loss.backward()
    torch.testing.assert_close(loss, full_loss)
    for name, weight in model.named_parameters():
        torch.testing.assert_close(gradients[name], weight.grad.to_dense(), atol=2e-5, rtol=1e-3)


@pytest.mark.parametrize("options", [*MODEL_OPTIONS, {"decoder": "conve", "dim": 18}], ids=str)
def test_chunked_evaluation_is_exact(graph, options, monkeypatch):
    monkeypatch.setattr("gnnlit.training.sampled.evaluation.INFERENCE_CHUNK_SIZE", 700)
    monkeypatch.setattr("gnnlit.kernels.chunked_ranks.CANDIDATE_CHUNK_SIZE", 100)
    trainer = create_sampled_trainer(graph, **options)
    scorer = trainer.build_scorer()
    full_embeddings = trainer.model.eval()(trainer.inputs.graph).detach()
    torch.testing.assert_close(scorer.entities, full_embeddings, atol=1e-5, rtol=1e-4)
    evaluator = RankEvaluator(
        torch.tensor(graph.test), torch.tensor(graph.train), scorer.reciprocal_offset
    )
    assert torch.equal(
        evaluator.compute_ranks(scorer),
        evaluator.compute_ranks(Scorer(scorer.decoder, scorer.entities)),
    )


def test_chunked_ranks_handle_ties_and_filters(monkeypatch):
    monkeypatch.setattr("gnnlit.kernels.cpu.ranks.MAX_UNCHUNKED_CANDIDATES", 10)
    monkeypatch.setattr("gnnlit.kernels.chunked_ranks.CANDIDATE_CHUNK_SIZE", 16)
    monkeypatch.setattr("gnnlit.kernels.chunked_ranks.TARGET_CHUNK_SIZE", 7)
    torch.manual_seed(0)
    queries = torch.randint(-1, 2, (9, 3)).float()
    candidates = torch.randint(-1, 2, (53, 3)).float()
    rows = torch.arange(90) % 9
    columns = torch.randint(53, (90,))
    targets, known_answers = (SparseRows.from_pairs(rows[:n], columns[:n], 9) for n in (20, 90))
    expected = reference.compute_filtered_ranks(queries, candidates, targets, known_answers)
    assert torch.equal(
        compute_filtered_ranks(queries, candidates, targets, known_answers), expected
    )
    assert (expected % 1 == 0.5).any()


def test_loss_is_log_q_corrected_sampled_softmax(graph):
    options = {"candidates": 20, "penalty": 0.0, "gap_relations": 0}
    trainer = create_sampled_trainer(graph, **options, **DETERMINISTIC_SETTINGS)
    sample, loss, _ = compute_first_step(trainer)
    scorer = trainer.build_scorer()
    expected = 0
    for side, triples in enumerate(
        add_reciprocal_triples(sample.triples, scorer.reciprocal_offset).chunk(2)
    ):
        ids, labels = torch.cat([triples[:, 2], sample.negatives]).unique(return_inverse=True)
        scores = (
            scorer.score_entities(*triples.T[:2])
            - trainer.objective.negative_sampler.log_inclusion_probabilities[1 - side]
        )
        losses = functional.cross_entropy(scores[:, ids], labels[: len(triples)], reduction="none")
        expected += losses @ sample.weights[side]
    torch.testing.assert_close(loss, expected)


def test_inclusion_probabilities_match_sampling_frequencies():
    train = torch.tensor(generate_graph(40, 2, 400).train)
    step_count = 16
    trial_count = 3000
    sampler = SharedNegativeSampler(train, 40, step_count, sample_size=10)
    generator = torch.Generator().manual_seed(0)
    inclusion_counts = torch.zeros(2, 40)
    for _ in range(trial_count):
        batch = train[torch.randperm(len(train), generator=generator)[: len(train) // step_count]]
        for side in (0, 1):
            inclusion_counts[
                side, torch.cat([batch[:, 2 * side], sampler.sample_negatives(generator)]).unique()
            ] += 1
    torch.testing.assert_close(
        inclusion_counts / trial_count,
        sampler.log_inclusion_probabilities.exp(),
        atol=0.035,
        rtol=0,
    )


def test_sampled_neighbours_estimate_mean_of_relation_means():
    """Each of 3,000 nodes has edges from node 0 (type 0), 1 and 2 (type 1), and 3 to 6 (type 2)."""
    destinations = np.arange(7, 3007)
    edges = (
        np.tile(np.arange(7), 3000),
        np.tile([0, 1, 1, 2, 2, 2, 2], 3000),
        destinations.repeat(7),
    )
    sampled_edges = EdgeIndex([edges], range(3), 3007).sample_edges(
        torch.tensor(destinations), Fanout(2, 1), None
    )
    assert sampled_edges[2].bincount()[7:].unique().tolist() == [2]
    assert torch.equal(sampled_edges[1], torch.tensor([0, 1, 1, 2, 2, 2, 2])[sampled_edges[0]])
    expected = 1 / torch.tensor([3, 6, 6, 12, 12, 12, 12])
    torch.testing.assert_close(sampled_edges[0].bincount() / 6000, expected, atol=0.025, rtol=0)


@pytest.mark.parametrize("is_masked", [False, True])
def test_masking_removes_exactly_edges_of_masked_triples(graph, is_masked):
    sampler = create_sampled_trainer(graph).objective.neighbour_sampler
    masked_triples = torch.tensor(graph.train[::3])
    entity_ids = torch.arange(len(graph.entities))
    _, subgraph = sampler.sample_subgraph(
        entity_ids, [range(4)], FULL_FANOUT, masked_triples if is_masked else None
    )
    sources, destinations = subgraph.edges()
    actual = torch.stack([sources, subgraph.edata["relation"], destinations], dim=1)
    expected_triples = np.delete(graph.train, np.s_[::3], axis=0) if is_masked else graph.train
    assert sorted(actual.tolist()) == sorted(
        add_reciprocal_triples(torch.tensor(expected_triples), 2).tolist()
    )


@pytest.mark.parametrize("decoupled", [True, False])
def test_lazy_adam_matches_separate_adam_per_row(decoupled):
    torch.manual_seed(0)
    table = torch.randn(4, 5, requires_grad=True)
    rows = [row.detach().clone().requires_grad_() for row in table]
    options = {"lr": 0.1, "weight_decay": 0.3, "decoupled_weight_decay": decoupled}
    lazy_adam = LazyAdam([table], **options)
    dense_adam = torch.optim.Adam(rows, **options)
    for updated_rows in ([0, 1], [1], [1, 2], [0, 1]):
        grad = torch.randn(len(updated_rows), 5)
        table.grad = torch.sparse_coo_tensor([updated_rows], grad, (4, 5), check_invariants=True)
        for row, row_grad in zip(updated_rows, grad, strict=True):
            rows[row].grad = row_grad
        lazy_adam.step()
        dense_adam.step()
        dense_adam.zero_grad()
    torch.testing.assert_close(table, torch.stack(rows))


def test_step_updates_bounded_number_of_rows():
    options = {"batch_size": 16, "candidates": 8, "fanout": 2, "fanout_per_relation": 1}
    trainer = create_sampled_trainer(
        generate_graph(20_000, 5, 100_000), unit_entities=True, **options
    )
    initial_embeddings = trainer.model.entities.detach().clone()
    batch = next(iter(trainer.objective))
    trainer.train_step(batch)
    is_updated = (trainer.model.entities != initial_embeddings).any(1)
    assert is_updated[batch.triples[:, ::2]].all()
    assert 40 < is_updated.sum() <= 40 * 3
    torch.testing.assert_close(
        trainer.model.entities[is_updated].norm(dim=1), torch.ones(is_updated.sum())
    )
    assert "graph" not in vars(trainer.inputs)


def test_validation_does_not_affect_training(graph):
    options = {"sampled": True, "dim": 8, "epochs": 2}
    every_epoch, last_epoch_only = (
        fit_trainer(graph, validate_every=count, **options) for count in (1, 2)
    )
    assert ["valid_mrr" in trainer.history[0] for trainer in (every_epoch, last_epoch_only)] == [
        True,
        False,
    ]
    assert every_epoch.history[1]["loss"] == last_epoch_only.history[1]["loss"]


def test_sampled_training_learns_literal_rule(graph):
    options = {"candidates": 16, "fanout": 4, "fanout_per_relation": 1, "epochs": 15}
    trainer = fit_trainer(graph, sampled=True, dim=32, **options)
    assert compute_class_accuracy(graph, trainer, width=1) >= 0.9


def test_validation_sample_is_filtered_by_all_validation_triples(graph):
    subsampled, exhaustive = (
        create_sampled_trainer(graph, validation_triples=count) for count in (7, 0)
    )
    scorer = exhaustive.build_scorer()
    ranks, all_ranks = (
        subsampled.validator.compute_ranks(scorer).tolist(),
        exhaustive.validator.compute_ranks(scorer).tolist(),
    )
    assert len(ranks) == 7
    assert all(pair in all_ranks for pair in ranks)
