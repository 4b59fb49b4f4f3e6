"""Attributes that determine a triple are discovered among noise attributes, and are then used."""

import numpy as np
import pytest
import torch

from gnnlit.evaluation import RankEvaluator, compute_rank_metrics
from gnnlit.features.literals import CategoricalAttribute
from gnnlit.features.neighbourhoods import Neighbourhood, Neighbourhoods
from gnnlit.settings import Settings
from gnnlit.training import create_trainer

from ..graphs import (
    NOISE_ATTRIBUTE_COUNT,
    build_classification_graph,
    build_date_graph,
    build_graph,
    build_literals,
    compute_class_accuracy,
    fit_trainer,
)

NAN = np.nan
RULES = {
    "band": (lambda a: (a > 35) & (a < 70), 1),
    "disc": (lambda a, b: (a - 50) ** 2 + (b - 50) ** 2 < 1500, 2),
    "either": (lambda a, b: (a > 50) ^ (b > 50), 2),
    "sum": (lambda a, b, c: a + b + c > 150, 3),
    "parity": (lambda a, b, c: (a > 50) ^ (b > 50) ^ (c > 50), 3),
}
SMALL_SETTINGS = {"dim": 32, "epochs": 15, "batch_size": 256}


def build_noisy_graph(rule):
    return build_classification_graph(
        *RULES[rule], items=1500, noise=NOISE_ATTRIBUTE_COUNT, missing=0.1
    )


def describe_neighbourhoods(graph, **settings):
    return graph.inputs(Settings(**settings)).neighbourhoods.describe()


def test_edges_come_from_nearest_sources_and_are_typed_by_rank():
    positions = np.array([[0.0], [0.1], [0.3], [0.7], [NAN], [1.0], [0.68]])
    edges = Neighbourhoods(["a"], [Neighbourhood((0,))]).build_edges(positions, source_count=6)
    assert edges[::2, edges[1] == 2].tolist() == [[1, 0, 3, 5], [0, 1, 1, 2]]
    assert edges[0, edges[1] == 6].tolist() == [3, 5, 2, 1]
    assert not {4, 6} & set(edges[0])
    assert 4 not in edges[1]


def test_target_column_matches_one_attribute_to_another():
    positions = np.array([[0.1, NAN], [NAN, 0.1], [NAN, 0.55], [NAN, 0.9]])
    neighbourhood = Neighbourhood((0,), target_column=1, knots=((0, 1), (0.5, 1)))
    nearest = neighbourhood.find_nearest(positions, np.array([0]), source_count=4, k=2)
    assert nearest.tolist() == [[2, 3]]


def test_model_learns_threshold_on_one_attribute():
    graph = build_classification_graph(lambda weight: weight > 50, width=1)
    assert compute_class_accuracy(graph, fit_trainer(graph), 1) >= 0.95
    assert (
        0.35
        <= compute_class_accuracy(
            graph, fit_trainer(graph, shuffle_literals=True, **SMALL_SETTINGS), 1
        )
        <= 0.65
    )


@pytest.mark.parametrize("rule", RULES)
def test_model_learns_class_rule_among_noise_attributes(rule):
    graph = build_noisy_graph(rule)
    _, width = RULES[rule]
    trainer = fit_trainer(graph, **SMALL_SETTINGS)
    best_record = trainer.inputs.neighbourhoods.describe()[0]
    assert best_record["attributes"] == graph.literals.attributes[:width]
    assert compute_class_accuracy(graph, trainer, width) >= {1: 0.95, 2: 0.9, 3: 0.85}[width]


@pytest.mark.parametrize("same_attribute", [True, False])
def test_model_learns_links_between_close_dates(same_attribute):
    graph = build_date_graph(same_attribute)
    has_date = np.isfinite(graph.literals.numbers[:, : 1 if same_attribute else 2]).any(1)
    test = graph.test[has_date[graph.test[:, ::2]].all(1)]
    evaluator = RankEvaluator(torch.tensor(test), torch.tensor(graph.train), 2)

    def compute_mrr(**settings):
        trainer = fit_trainer(graph, dim=64, **settings)
        return compute_rank_metrics(evaluator.compute_ranks(trainer.build_scorer()))["mrr"]

    assert compute_mrr() > 0.25 > 5 * compute_mrr(shuffle_literals=True, epochs=15)


@pytest.mark.parametrize("seed", range(3))
def test_uninformative_values_give_no_edges(seed):
    graph = build_noisy_graph("disc")
    assert describe_neighbourhoods(graph, shuffle_literals=True, seed=seed) == []
    assert describe_neighbourhoods(graph, presence_only=True, seed=seed) == []


@pytest.mark.parametrize(
    "settings",
    [{"encoder": "lookup"}, {"fusion": "none"}, {"neighbourhoods": 0}, {"modalities": ["text"]}],
)
def test_settings_disable_literal_edges(settings):
    trainer = create_trainer(build_noisy_graph("band"), Settings(dim=2, **settings))
    assert trainer.inputs.neighbourhoods.describe() == []


def test_categorical_attribute_can_define_neighbourhood():
    items = np.arange(200)
    codes = np.random.default_rng(0).integers(4, size=200)
    literals = build_literals(
        np.empty((204, 0)), {"kind": CategoricalAttribute(list("abcd"), items, codes)}
    )
    [record] = describe_neighbourhoods(
        build_graph(literals, np.column_stack([items, np.zeros_like(items), 200 + codes]))
    )
    assert record["attributes"] == ["kind"]
    assert record["explained"] == pytest.approx(0.75, abs=0.1)
