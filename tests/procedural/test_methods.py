"""Tests of the node embedding methods."""

import numpy as np
import pytest
import torch

from gnnlit import GnnlitError
from gnnlit.procedural import METHODS, embed, generate_rules, methods, represent
from gnnlit.procedural.rdf2vec import sample_random_walks

from .conftest import build_rules


@pytest.fixture(scope="module")
def graph():
    return represent(generate_rules(), "chained-shortcut")


@pytest.fixture
def trainers(monkeypatch):
    """The trainers that `embed` creates during the test, in order."""
    created_trainers = []
    create_trainer = methods.create_trainer

    def record_trainer(graph, settings):
        created_trainers.append(create_trainer(graph, settings))
        return created_trainers[-1]

    monkeypatch.setattr(methods, "create_trainer", record_trainer)
    return created_trainers


@pytest.mark.parametrize("method", METHODS)
def test_embeddings_are_determined_by_seed(graph, method):
    if method == "rdf2vec":
        pytest.importorskip("gensim")
    first, repeated, other = (embed(graph, method, seed=seed, epochs=3) for seed in (1, 1, 2))
    is_complex = method.startswith(("complex", "rotate"))
    assert first.shape == (len(graph.nodes), 96 if is_complex else 48)
    assert np.array_equal(first, repeated)
    assert not np.allclose(first, other)


@pytest.mark.parametrize("method", methods.METHOD_SETTINGS)
def test_training_ranks_true_tails_higher(graph, method, trainers):
    embed(graph, method, epochs=80, learning_rate=0.05, network_learning_rate=0.005)
    decoder = trainers[0].model.decoder
    entities = trainers[0].model(trainers[0].inputs.graph)
    heads, relations, tails = torch.tensor(graph.to_triples()).T
    queries = decoder.query(entities[heads], decoder.relation_vectors(relations))
    scores = decoder.compare_rows(queries[:, None], entities[None])
    assert (scores.gather(1, tails[:, None]) > scores).float().mean() > 0.75  # 0.5 if untrained


def test_norm_constraints_and_boxe_base_positions_follow_paper(graph, trainers):
    for method in ("transe", "distmult"):
        assert np.linalg.norm(embed(graph, method, epochs=2), axis=1) == pytest.approx(1, abs=1e-5)
    base = embed(graph, "boxe", epochs=2)
    assert base.min() > -0.001
    assert np.linalg.norm(base, axis=1).mean() == pytest.approx(1, abs=0.03)
    assert np.array_equal(base, trainers[-1].model.entities.detach()[:, :48])
    assert [len(trainer.objective) for trainer in trainers] == [1, 1, 1]
    assert [len(trainer.model.decoder.relations) for trainer in trainers] == [2, 2, 2]


@pytest.mark.parametrize("method", ["complex-literale", "distmult-literale", "gnnlit", "distmult"])
def test_rule_values_affect_only_methods_that_use_literals(method):
    # The third value equals the first or the second: quantiles would not change under a swap.
    first, second = (
        embed(represent(rules, "literal-shortcut"), method, epochs=20)
        for rules in (
            build_rules(("a", "x", 1), ("b", "y", 2), ("c", "z", value)) for value in (1, 2)
        )
    )
    max_difference = np.abs(first - second).max()
    assert (
        max_difference == 0 if method == "distmult" else max_difference > 1e-4
    )  # more than rounding


def test_random_walks_are_distinct_forward_paths():
    graph = represent(build_rules(("q", "p", 1)), "chained-shortcut")
    assert sorted(map(" ".join, sample_random_walks(graph, seed=0))) == [
        "parameter/p",
        "quality/q implies parameter/p",
        "quality/q implies value/q/p quantifies parameter/p",
        "value/q/p quantifies parameter/p",
    ]


def test_rdf2vec_updates_every_node(graph):
    pytest.importorskip("gensim")
    initial, trained = (embed(graph, "rdf2vec", epochs=epochs) for epochs in (1, 100))
    assert (initial != trained).any(axis=1).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "rescal"}, "no method 'rescal'. Choose from transe"),
        ({"epochs": 0}, "epochs cannot be 0"),
        ({"method": "untrained", "dim": 0}, "dim cannot be 0"),
        ({"margn": 2}, "Did you mean 'margin'"),
        ({"method": "rdf2vec", "margin": 2}, "rdf2vec has no setting 'margin'"),
    ],
)
def test_embed_rejects_invalid_options(graph, options, message):
    with pytest.raises(GnnlitError, match=message):
        embed(graph, **options)
