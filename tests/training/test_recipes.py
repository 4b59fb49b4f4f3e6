"""Tests of how the recipes resolve settings from a graph's statistics."""

from dataclasses import replace

import pytest
import torch

from gnnlit.errors import GnnlitError
from gnnlit.settings import Settings
from gnnlit.training import GraphStatistics, resolve_settings

from ..graphs import build_graph, build_literals
from .graph_statistics import LARGE_DENSE, build_statistics


def test_redundancy_counts_triples_whose_entity_pair_is_linked_twice():
    graph = build_graph(build_literals([[]] * 4), [[0, 0, 1], [1, 1, 0], [1, 0, 2], [2, 0, 3]])
    assert GraphStatistics.from_graph(graph, Settings()) == GraphStatistics(
        entity_count=4,
        relation_count=2,
        triple_count=4,
        query_count=8,
        valid_count=0,
        redundancy=0.5,
    )


@pytest.mark.parametrize(
    ("statistics", "batch_size", "epochs", "learning_rate", "penalty"),
    [
        (LARGE_DENSE, 2048, 7, 0.04, 0.0776),
        (build_statistics(15_000, 500_000, 270_000, 0.9), 2048, 7, 0.04, 0.005),
        (build_statistics(9_000, 16_000, 18_000, 0.0), 750, 17, 0.02, 0.11),
        (build_statistics(20, 100, 60, 0.0), 64, 60, 0.03, 0.11),
    ],
)
def test_default_recipe_adapts_to_graph_statistics(
    statistics, batch_size, epochs, learning_rate, penalty
):
    settings = resolve_settings(Settings(evidence=False), statistics)
    assert (settings.batch_size, settings.epochs) == (batch_size, epochs)
    assert (settings.learning_rate, settings.penalty) == (learning_rate, penalty)


@pytest.mark.parametrize(
    ("recipe", "statistics", "expected"),
    [
        ("default", LARGE_DENSE, (256, 8, 32, 16_000)),
        ("default", build_statistics(50_000, 900_000, 50_000, 0.0), (256, 8, 64, 16_000)),
        ("default", build_statistics(9_000, 16_000, 18_000, 0.0), (128, 10, 64, 9600)),
        ("fast", LARGE_DENSE, (64, 3, 32, 6000)),
    ],
)
def test_reranking_makes_decoder_cheaper(recipe, statistics, expected):
    settings = resolve_settings(Settings(recipe=recipe), statistics)
    assert (settings.dim, settings.epochs, settings.shortlist, settings.cases) == expected


@pytest.mark.parametrize(
    ("explicit_values", "relation_count", "expected"),
    [
        ({}, 200, ("complex", 512, 12, 0.5, True)),
        ({}, 20, ("complex", 512, 12, 0.0, True)),
        ({"negatives": 8}, 200, ("complex", 512, 12, 0.0, True)),
        ({"decoder": "rotate"}, 200, ("rotate", 256, 12, 0.0, True)),
        ({"protocol": "undirected", "epochs": 3}, 200, ("complex", 512, 3, 0.5, False)),
    ],
)
def test_best_recipe_has_larger_dim_and_more_epochs(explicit_values, relation_count, expected):
    settings = resolve_settings(
        Settings(recipe="best", **explicit_values),
        replace(LARGE_DENSE, relation_count=relation_count),
    )
    actual = (
        settings.decoder,
        settings.dim,
        settings.epochs,
        settings.relation_loss,
        settings.evidence,
    )
    assert actual == expected


def test_explicit_values_override_recipe_even_if_equal_to_defaults():
    settings = resolve_settings(
        Settings(recipe="paper", decoder="complex", loss="softmax"), LARGE_DENSE
    )
    assert (settings.loss, settings.encoder, settings.dim, settings.batch_size) == (
        "softmax",
        "lookup",
        400,
        128,
    )


@pytest.mark.parametrize(
    ("values", "message"),
    [({"epoch": 3}, "Did you mean 'epochs'"), ({"dropout": 1}, "dropout cannot be 1")],
)
def test_invalid_setting_error_names_it(values, message):
    with pytest.raises(GnnlitError, match=message):
        Settings.from_values(**values)


def test_requesting_cuda_without_gpu_raises(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert resolve_settings(Settings(), LARGE_DENSE).device == "cpu"
    with pytest.raises(GnnlitError, match="--device cpu"):
        resolve_settings(Settings(device="cuda"), LARGE_DENSE)
