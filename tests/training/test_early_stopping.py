"""Early stopping under the validation schedules of the recipes."""

import itertools
import math
from dataclasses import replace

import pytest

from gnnlit import Settings
from gnnlit.training import GraphStatistics, create_trainer, resolve_settings

from ..graphs import build_classification_graph

RECIPES = ["default", "fast", "best"]
GRAPH = build_classification_graph(lambda weight: weight > 50, width=1, items=30)
STATISTICS = GraphStatistics(
    entity_count=15_000,
    relation_count=200,
    triple_count=270_000,
    query_count=150_000,
    valid_count=18_000,
    redundancy=0.4,
)


def fit_with_validation_mrrs(monkeypatch, mrrs, **settings):
    """Train on `GRAPH`, with successive validations reporting the values of `mrrs`."""
    remaining_mrrs = iter(mrrs)
    monkeypatch.setattr(
        "gnnlit.training.trainer.compute_rank_metrics", lambda _: {"mrr": next(remaining_mrrs)}
    )
    trainer = create_trainer(GRAPH, Settings(dim=4, device="cpu", **settings))
    trainer.fit()
    return trainer


@pytest.mark.parametrize("recipe", RECIPES)
def test_training_stops_early_if_validation_mrr_falls(recipe, monkeypatch):
    trainer = fit_with_validation_mrrs(monkeypatch, [0.5, 0.4, 0.3, 0.2], recipe=recipe)
    interval = trainer.settings.validate_every
    assert trainer.best_epoch == interval
    assert len(trainer.history) == 3 * interval < trainer.settings.epochs


@pytest.mark.parametrize("recipe", RECIPES)
def test_training_continues_after_one_worse_validation(recipe, monkeypatch):
    trainer = fit_with_validation_mrrs(monkeypatch, [0.3, 0.5, 0.4, 0.6], recipe=recipe, epochs=8)
    assert trainer.best_epoch == len(trainer.history) == 8


@pytest.mark.parametrize(
    ("recipe", "epochs"), list(itertools.product(RECIPES, [4, 5, 6, 8, 9, 80]))
)
def test_schedule_can_stop_early_with_few_validations(recipe, epochs):
    settings = resolve_settings(Settings(recipe=recipe, epochs=epochs, device="cpu"), STATISTICS)
    assert (1 + settings.patience) * settings.validate_every < epochs
    assert settings.patience >= 2
    assert math.ceil(epochs / settings.validate_every) == {5: 5, 6: 6, 9: 5}.get(epochs, 4)


def test_frequent_validation_raises_patience():
    settings = resolve_settings(Settings(epochs=30, validate_every=1, device="cpu"), STATISTICS)
    assert settings.patience == 4


@pytest.mark.parametrize(("valid_count", "sample_size"), [(18_000, 4500), (4500, 2000), (3000, 0)])
def test_fast_recipe_validates_on_a_sample_of_a_large_split(valid_count, sample_size):
    statistics = replace(STATISTICS, valid_count=valid_count)
    settings = resolve_settings(Settings(recipe="fast", epochs=4, device="cpu"), statistics)
    assert (settings.validate_every, settings.validation_triples) == (1, sample_size)


def test_fast_recipe_validates_once_if_too_short_to_stop_early():
    settings = resolve_settings(Settings(recipe="fast", device="cpu"), STATISTICS)
    assert (settings.epochs, settings.validate_every, settings.validation_triples) == (3, 3, 0)
