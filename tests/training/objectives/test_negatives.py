"""Tests of training with sampled negatives: its losses, its corruption and its settings."""

import math

import numpy as np
import pytest
import torch

from gnnlit.errors import GnnlitError
from gnnlit.settings import Settings
from gnnlit.training import create_trainer
from gnnlit.training.objectives.negatives import (
    compute_head_corruption_probabilities,
    compute_triple_losses,
)
from scripts.benchmarks.synthetic import generate_graph

GRAPH = generate_graph(120, 3, 2500)
SMALL_SETTINGS = {
    "dim": 32,
    "device": "cpu",
    "precision": "fp32",
    "encoder": "lookup",
    "fusion": "none",
}


def softplus(x):
    return math.log1p(math.exp(x))


HARD_NEGATIVE_WEIGHT = math.exp(2) / (math.exp(2) + math.exp(-2))


@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        ("margin", (3 - 2 + 1 + 0) / 2),
        ("softmax", math.log(math.exp(2) + math.exp(1) + math.exp(-1)) - 2),
        ("softplus", (softplus(-2) + (softplus(1) + softplus(-1)) / 2) / 2),
        (
            "adversarial",
            (
                softplus(-5)
                + HARD_NEGATIVE_WEIGHT * softplus(4)
                + (1 - HARD_NEGATIVE_WEIGHT) * softplus(2)
            )
            / 2,
        ),
    ],
)
def test_losses_match_hand_computed_values(loss, expected):
    settings = Settings(loss=loss, margin=3, adversarial_temperature=2)
    assert compute_triple_losses(torch.tensor([[2.0, 1, -1]]), settings).item() == pytest.approx(
        expected
    )


def test_bernoulli_sampling_prefers_side_with_fewer_answers():
    one_to_many = torch.tensor([[0, 0, 1], [0, 0, 2], [0, 0, 3], [4, 1, 5]])
    assert compute_head_corruption_probabilities(one_to_many).tolist() == [0.75, 0.75, 0.75, 0.5]


def test_epoch_contains_each_triple_once_with_distinct_negatives():
    trainer = create_trainer(GRAPH, Settings(negatives=5, batch_size=300, **SMALL_SETTINGS))
    heads, relations, candidates = map(torch.cat, zip(*trainer.objective, strict=True))
    assert (candidates[:, 1:] != candidates[:, :1]).all()
    triples = torch.stack([heads, relations % 3, candidates[:, 0]], dim=1)
    forward_triples = torch.where(relations[:, None] < 3, triples, triples.flip(1))
    assert sorted(forward_triples.tolist()) == GRAPH.train.tolist()


def test_tiling_does_not_change_gradients(monkeypatch):
    trainer = create_trainer(
        GRAPH, Settings(negatives=9, dropout=0, decoder="boxe", **SMALL_SETTINGS)
    )
    batch = next(iter(trainer.objective))
    weights = list(trainer.model.parameters())
    untiled = torch.autograd.grad(trainer.objective.compute_loss(trainer.model, batch), weights)
    monkeypatch.setattr("gnnlit.training.objectives.negatives._TILE_ELEMENTS", 1)
    tiled = torch.autograd.grad(trainer.objective.compute_loss(trainer.model, batch), weights)
    torch.testing.assert_close(tiled, untiled)


@pytest.mark.parametrize(
    "options",
    [
        {"decoder": "transe"},
        {"decoder": "rotate", "encoder": "mp"},
        {"decoder": "boxe", "encoder": "rgcn"},
        {"decoder": "transe", "norm": 1, "loss": "margin", "unit_entities": True},
        {"decoder": "rotate", "loss": "adversarial", "margin": 3, "reciprocal": False},
        {"decoder": "complex", "loss": "softplus", "reciprocal": False},
        {"decoder": "distmult", "negatives": 16},
        {"decoder": "distmult", "loss": "bce"},
    ],
    ids=lambda options: "-".join(map(str, options.values())),
)
def test_training_learns_planted_structure(options):
    trainer = create_trainer(GRAPH, Settings(**SMALL_SETTINGS | options, epochs=8))
    model = trainer.fit()
    # A random ranking has an MRR of 0.05.
    assert max(record.get("valid_mrr", 0) for record in trainer.history) > 0.15
    if trainer.settings.unit_entities:
        np.testing.assert_allclose(model.entities.detach().norm(dim=1), 1, rtol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": "margin", "negatives": 0}, "Set negatives to 1 or more"),
        ({"negatives": 2, "label_smoothing": 0.1}, "Only 1-N training supports label_smoothing"),
    ],
)
def test_contradictory_settings_are_rejected(options, message):
    with pytest.raises(GnnlitError, match=message):
        create_trainer(GRAPH, Settings(**SMALL_SETTINGS, **options))
