"""Tests of the baselines KBLN and MTKGNN, and of the LiteralE paper's undirected protocol."""

import math

import pandas as pd
import pytest
import torch

import gnnlit
from gnnlit.evaluation import RankEvaluator, Scorer
from gnnlit.nn import DistMult, Sizes
from gnnlit.nn.baselines import KBLN
from gnnlit.reporting import importance
from gnnlit.settings import Settings
from gnnlit.training import create_trainer
from scripts.benchmarks.synthetic import generate_graph

from ..graphs import build_graph, build_literals

GRAPH = generate_graph(150, 2, 1500, attributes=2)
SMALL_SETTINGS = {"dim": 16, "device": "cpu", "precision": "fp32"}


def test_kbln_matches_hand_computed_scores():
    kbln = KBLN(Sizes(5, 2, attributes=1), Settings())
    graph = build_graph(
        build_literals([[0.6], [0.5], [0.1], [math.nan], [1]]), [[0, 0, tail] for tail in (1, 2, 3)]
    )
    inputs = graph.inputs(Settings(literal_encoding="minmax", neighbourhoods=0))
    # Head minus tail is 0.1 and 0.5: the mean is 0.3 and the variance 0.04.
    kbln.read(inputs)
    kbln.prepare(inputs)
    kbln.weight.data = torch.tensor([[2.0], [3.0]])
    tail_scores, head_scores, missing_value_scores = kbln(
        torch.zeros(3, 5), torch.tensor([0, 2, 3]), torch.tensor([0, 1, 0])
    )[:, :4].tolist()
    assert tail_scores == pytest.approx(
        [2 * math.exp(-x) for x in (2.25, 1, 1, math.inf)], rel=1e-4
    )
    assert head_scores == pytest.approx(
        [3 * math.exp(-x) for x in (1, 0.25, 2.25, math.inf)], rel=1e-4
    )
    assert missing_value_scores == [0] * 4


def test_kbln_learns_difference_rule_and_applies_it_after_saving(tmp_path):
    years = torch.rand(200, generator=torch.Generator().manual_seed(0)).sort().values
    names = [f"p{i}" for i in range(200)]
    links = [(names[i], "follows", names[i - j]) for i in range(3, 200) for j in (1, 2, 3)]
    graph = gnnlit.load_graph(
        pd.DataFrame(links, columns=["head", "relation", "tail"]),
        literals=pd.DataFrame({"entity": names, "year": years}),
    )
    options = {
        "epochs": 6,
        "penalty": 5.0,
        **SMALL_SETTINGS,
    }  # the penalty drives the embeddings to 0
    run = gnnlit.train(graph, out=tmp_path / "run", baseline="kbln", progress=False, **options)
    assert (run.settings.encoder, run.settings.fusion) == ("lookup", "none")
    assert run.metrics["test"]["mrr"] > 0.8
    assert run.evaluate()["test"] == run.metrics["test"]
    new_literals = pd.DataFrame({"entity": ["new"], "year": [years[100].item()]})
    answers = run.with_entities(literals=new_literals).predict(
        head="new", relation="follows", top=3
    )
    assert set(answers["entity"]) == {"p97", "p98", "p99"}
    (year_importance,) = importance.compute_permutation_importance(
        run, importance.list_input_features(run)
    )
    assert year_importance.mrr_drop.mean > 0.5


def test_mtkgnn_learns_to_predict_numeric_attributes():
    settings = Settings(baseline="mtkgnn", epochs=12, network_learning_rate=0.01, **SMALL_SETTINGS)
    trainer = create_trainer(GRAPH, settings)
    assert len(list(trainer.objective)) == len(trainer.objective.batches) + 4
    model = trainer.fit()
    entity_ids = torch.tensor(GRAPH.train[:, ::2].T.copy())
    # Predicting the constant 0.5 would cost 1/12 for heads and for tails.
    assert (
        model.attribute_regressor.compute_loss(entity_ids, model.entities[entity_ids])
        < 0.6 * 2 / 12
    )


def test_baseline_requires_numeric_attributes():
    with pytest.raises(gnnlit.GnnlitError, match="require numeric or date attributes, and none"):
        create_trainer(generate_graph(50, 2, 300), Settings(baseline="kbln", **SMALL_SETTINGS))


def test_undirected_protocol_labels_and_filters_both_directions():
    a, b, c = range(3)
    decoder = DistMult(Sizes(3, 2), Settings(dim=2, protocol="undirected"))
    decoder.relations.data.fill_(1)
    scorer = Scorer(decoder, torch.tensor([[3.0, 0], [1, 0], [2, 0]]))
    # Under the standard protocol a, a known head of b, would outrank c.
    evaluator = RankEvaluator(
        torch.tensor([[b, 0, c]]), torch.tensor([[a, 0, b]]), scorer.reciprocal_offset
    )
    assert evaluator.compute_ranks(scorer).tolist() == [[1, 3]]

    trainer = create_trainer(GRAPH, Settings(protocol="undirected", **SMALL_SETTINGS))
    queries = trainer.objective.batches.queries
    rows = queries.query_indices
    labels = torch.stack([queries.entities[rows], queries.relations[rows], queries.answers])
    triples = {tuple(row) for row in GRAPH.train.tolist()}
    assert set(map(tuple, labels.T.tolist())) == triples | {row[::-1] for row in triples}
