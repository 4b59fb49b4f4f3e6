"""Recipe values that are interpolated between graph sizes."""

from dataclasses import replace

import pytest

from gnnlit import Settings
from gnnlit.training import GraphStatistics, resolve_settings


def build_dense_statistics(entity_count, mean_answer_count=4):
    """Return the statistics of a graph with 16 triples per entity and no redundancy."""
    triple_count = 16 * entity_count
    return GraphStatistics(
        entity_count=entity_count,
        relation_count=10,
        triple_count=triple_count,
        query_count=2 * triple_count // mean_answer_count,
        valid_count=100,
        redundancy=0,
    )


@pytest.mark.parametrize(
    ("entity_count", "mean_answer_count", "expected"),
    [
        (1700, 4, (19, 0.1, 0.11, 128)),
        (3400, 4, (12, 0.05, 0.1265, 64)),
        (15_000, 4, (8, 0.0, 0.143, 32)),
        (15_000, 8, (8, 0.0, 0.143, 45)),
        (15_000, 16, (8, 0.0, 0.143, 64)),
    ],
)
def test_default_recipe_interpolates_between_dense_graphs(
    entity_count, mean_answer_count, expected
):
    statistics = build_dense_statistics(entity_count, mean_answer_count)
    settings = resolve_settings(Settings(device="cpu"), statistics)
    assert (settings.epochs, settings.dropout, settings.penalty, settings.shortlist) == expected


@pytest.mark.parametrize(("relation_count", "expected"), [(60, 0), (100, 0.25), (140, 0.5)])
def test_best_recipe_ramps_up_relation_loss(relation_count, expected):
    statistics = replace(build_dense_statistics(15_000), relation_count=relation_count)
    settings = resolve_settings(Settings(recipe="best", device="cpu"), statistics)
    assert settings.relation_loss == expected


def test_reranking_is_off_by_default_without_validation_triples():
    statistics = replace(build_dense_statistics(100), valid_count=0)
    assert not resolve_settings(Settings(device="cpu"), statistics).evidence
    assert resolve_settings(Settings(device="cpu", evidence=True), statistics).evidence
