"""Tests of the full-graph trainer: learning, determinism, early stopping and the loss."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch

from gnnlit.errors import GnnlitError
from gnnlit.kernels import SparseRows, TripleIndex, add_reciprocal_triples, operations, reference
from gnnlit.nn import Model, Sizes
from gnnlit.settings import Settings
from gnnlit.training import create_trainer
from gnnlit.training import trainer as trainer_module
from gnnlit.training.objectives.batches import Batch, QueryBatchSampler
from gnnlit.training.objectives.one_to_n import compute_batch_loss
from scripts.benchmarks.synthetic import generate_graph

from ..graphs import build_classification_graph, build_graph, build_literals, fit_trainer

GRAPH = generate_graph(entities=200, relations=3, triples=1500, attributes=2)


def compute_frequency_baseline_mrr(graph):
    """Compute the validation MRR of ranking entities by their frequency in each relation."""
    relation_count = len(graph.relations)
    train, valid = (
        add_reciprocal_triples(torch.tensor(split), relation_count)
        for split in (graph.train, graph.valid)
    )
    scores = torch.zeros(2 * relation_count, len(graph.entities))
    scores.index_put_((train[:, 1], train[:, 2]), torch.tensor(1.0), accumulate=True)
    queries = TripleIndex.from_triples(valid)
    known_answers = queries.collect_answers(torch.cat([train, valid]))
    ranks = reference.compute_ranks_from_scores(
        scores[queries.relations], queries.answer_rows, known_answers
    )
    return ranks.reciprocal().mean().item()


# In this graph the head predicts the tail far better than the answer frequencies do.
LEARNABLE_GRAPH = generate_graph(
    entities=200, relations=3, triples=2500, attributes=2, communities=10
)
MIN_LEARNED_MRR = 1.5 * compute_frequency_baseline_mrr(LEARNABLE_GRAPH)


def are_weights_equal(first, second):
    return all(torch.equal(first[name], second[name]) for name in first | second)


@pytest.mark.parametrize(
    ("encoder", "fusion", "decoder"),
    list(
        itertools.product(
            ["mp", "rgcn", "lookup"], ["gate", "linear", "none"], ["distmult", "complex", "conve"]
        )
    ),
)
def test_every_encoder_fusion_decoder_combination_learns(encoder, fusion, decoder):
    components = {"encoder": encoder, "fusion": fusion, "decoder": decoder}
    trainer = fit_trainer(
        LEARNABLE_GRAPH, **components, dim=32, epochs=8, validate_every=8, batch_size=128
    )
    assert trainer.history[-1]["valid_mrr"] > MIN_LEARNED_MRR


@pytest.mark.parametrize(
    "settings",
    [
        {"recipe": "paper", "learning_rate": 0.05},
        {"encoder": "rgcn", "rgcn_form": "block", "layers": 2},
        {"aggregator": "max", "layers": 2},
        {"precision": "bf16"},
    ],
)
def test_non_default_settings_learn(settings):
    trainer = fit_trainer(
        LEARNABLE_GRAPH, **settings, dim=32, epochs=30, validate_every=5, batch_size=128
    )
    assert trainer.history[-1]["valid_mrr"] > MIN_LEARNED_MRR


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_fused_kernels_give_same_losses_as_reference(recipe, monkeypatch):
    settings = {"recipe": recipe, "dim": 16, "epochs": 3, "batch_size": 256, "precision": "fp32"}
    fused_losses = [record["loss"] for record in fit_trainer(GRAPH, **settings).history]
    monkeypatch.setattr(operations, "select_backend", lambda tensor: reference)
    reference_losses = [record["loss"] for record in fit_trainer(GRAPH, **settings).history]
    assert fused_losses == pytest.approx(reference_losses, rel=1e-4)


@pytest.mark.parametrize("dim", [64, 100, 97, 2])
def test_conve_trains_at_any_dim_with_batch_size_one(dim):
    graph = build_graph(build_literals(np.empty((3, 0))), [[0, 0, 1], [1, 0, 2]])
    trainer = fit_trainer(graph, decoder="conve", dim=dim, batch_size=1, epochs=15, dropout=0)
    assert trainer.history[-1]["loss"] < trainer.history[0]["loss"]


def test_training_ignores_test_split():
    original_graph = build_classification_graph(lambda weight: weight > 50, width=1)
    modified_graph = replace(original_graph, test=original_graph.test[:, ::-1].copy())
    first, second = (
        fit_trainer(graph, dim=16, epochs=4, validate_every=1)
        for graph in (original_graph, modified_graph)
    )
    assert first.inputs.neighbourhoods.selected
    assert are_weights_equal(first.best_weights, second.best_weights)
    assert [record["valid_mrr"] for record in first.history] == [
        record["valid_mrr"] for record in second.history
    ]


def test_message_graph_contains_only_training_edges():
    graph = create_trainer(GRAPH, Settings(dim=8)).inputs.graph
    edges = torch.stack([graph.edges()[0], graph.edata["relation"], graph.edges()[1]], 1)
    assert sorted(edges[edges[:, 1] < 3].tolist()) == GRAPH.train.tolist()


@pytest.mark.parametrize(("max_stale_validations", "expected_epoch_count"), [(10, 6), (2, 4)])
def test_fit_restores_weights_of_best_epoch(
    max_stale_validations, expected_epoch_count, monkeypatch
):
    scores = iter([0.1, 0.5, 0.4, 0.5, 0.3, 0.2])
    monkeypatch.setattr(trainer_module, "compute_rank_metrics", lambda ranks: {"mrr": next(scores)})
    trainer = create_trainer(
        GRAPH, Settings(dim=8, epochs=6, validate_every=1, patience=max_stale_validations, decay=0)
    )
    weights = []

    def record_weights():
        weights.append(
            {name: weight.clone() for name, weight in trainer.model.state_dict().items()}
        )

    model = trainer.fit(on_epoch_end=record_weights)
    assert (trainer.best_epoch, len(trainer.history)) == (2, expected_epoch_count)
    assert are_weights_equal(model.state_dict(), weights[1])
    assert not are_weights_equal(weights[1], weights[-1])


@pytest.mark.parametrize("loss", ["softmax", "bce"])
def test_nan_loss_raises_and_is_never_best_epoch(loss):
    trainer = create_trainer(GRAPH, Settings(dim=8, epochs=3, validate_every=1, loss=loss))
    trainer.train_epoch()
    trainer.model.entities.data[5, 0] = torch.nan
    with pytest.raises(GnnlitError, match="diverged in epoch 2"):
        trainer.fit()
    assert trainer.best_epoch == 1
    assert trainer.best_weights["entities"].isfinite().all()


def test_training_preserves_global_rng_state():
    rng_state = torch.get_rng_state()
    fit_trainer(GRAPH, dim=8, epochs=1)
    assert torch.equal(torch.get_rng_state(), rng_state)


@pytest.mark.parametrize("sampling", [0, 0.5, 1])
def test_answer_sampling_preserves_expected_query_weights(sampling):
    answer_counts = [1, 2, 4, 9]
    directed = torch.tensor(
        [[head, 0, tail] for head, size in enumerate(answer_counts) for tail in range(size)]
    )
    settings = Settings(batch_size=2, answer_weight=1, answer_sampling=sampling)
    batches = QueryBatchSampler(TripleIndex.from_triples(directed), settings, torch.device("cpu"))
    total_weights = torch.zeros(4)
    torch.manual_seed(0)
    for batch in itertools.chain.from_iterable([batches] * 3000):
        assert batch.answers.row_lengths.tolist() == [answer_counts[head] for head in batch.heads]
        assert (batch.tails < batch.answers.row_lengths).all()
        total_weights.index_add_(0, batch.heads, batch.weights)
    assert (16 * total_weights / 6000).tolist() == pytest.approx(answer_counts, rel=0.1)


@pytest.mark.parametrize(
    ("regulariser", "penalty"),
    [("n3", 1 + 8 + 27), ("dura", 10 * 3.25), ("query", (4 + 9) / 2 + 0.1)],
)
def test_batch_loss_matches_hand_computed_value(regulariser, penalty):
    settings = Settings(dim=2, dropout=0, regulariser=regulariser, penalty=0.1, relation_loss=0.5)
    model = Model(Sizes(2, 2), settings)
    model.decoder.relations.data = torch.tensor([[2.0, 0], [1, 0]])
    head = torch.tensor([0])
    tail = torch.tensor([1])
    batch = Batch(head, head, tail, SparseRows.from_single_columns(tail), torch.ones(1))
    # The entities score 2 and 6 as tails, and the relations 6 and 3.
    expected = np.log1p(np.exp(-4)) + 0.5 * np.log1p(np.exp(-3)) + 0.1 * penalty
    loss = compute_batch_loss(model, torch.tensor([[1.0, 0], [3, 0]]), batch, None, settings)
    assert loss.item() == pytest.approx(expected, rel=1e-5)
