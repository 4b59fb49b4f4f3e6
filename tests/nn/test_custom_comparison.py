"""Tests that a decoder that overrides one comparison method trains, ranks and predicts with it."""

import pytest
import torch

from gnnlit import Settings, load_graph
from gnnlit.nn import DistMult
from gnnlit.training import create_trainer

from ..cli.conftest import reset_plugins  # noqa: F401

BASE_SETTINGS = {"decoder": "custom", "dim": 6, "dropout": 0, "penalty": 0, "precision": "fp32"}


@pytest.fixture(autouse=True, params=["compare", "compare_rows"])
def register_decoder(request, reset_plugins):  # noqa: F811
    """Register a DistMult subclass that overrides one comparison method by the L1 distance."""
    formulas = {
        "compare": lambda self, queries, candidates: -torch.cdist(queries, candidates, p=1),
        "compare_rows": lambda self, queries, candidates: -(queries - candidates).abs().sum(-1),
    }
    type("CustomDecoder", (DistMult,), {request.param: formulas[request.param]}, name="custom")


def compute_l1_scores(decoder, entities, heads, relations):
    """Compute -‖head ⊙ relation - entity‖₁, of shape [query_count, entity_count]."""
    queries = entities[heads] * decoder.relations[relations]
    return -(queries[:, None] - entities).abs().sum(2)


def evaluate_first_batch(town, **options):
    """Return a new trainer's first batch, its loss, and its reference L1 scores."""
    settings = Settings(init="normal", device="cpu", gap_relations=0, **BASE_SETTINGS, **options)
    trainer = create_trainer(load_graph(town), settings)
    model = trainer.model.eval()
    batch = next(iter(trainer.objective))
    scores = compute_l1_scores(
        model.decoder, model(trainer.inputs.graph), batch.heads, batch.relations
    )
    return batch, trainer.objective.compute_loss(model, batch), scores


def test_one_to_n_loss_uses_custom_comparison(town):
    batch, loss, scores = evaluate_first_batch(town)
    rows = batch.answers.row_indices
    answers = batch.answers.columns
    label_weights = (batch.weights / batch.answers.row_lengths)[rows]
    torch.testing.assert_close(loss, -(label_weights * scores.log_softmax(1)[rows, answers]).sum())


def test_negative_sampling_loss_uses_custom_comparison(town):
    batch, loss, scores = evaluate_first_batch(town, negatives=3)
    expected = -scores.gather(1, batch.candidates).log_softmax(1)[:, 0].mean()
    torch.testing.assert_close(loss, expected)


@torch.no_grad()
def test_ranks_and_predictions_use_custom_comparison(train):
    with torch.enable_grad():
        run = train(epochs=2, init="normal", evidence=False, **BASE_SETTINGS)
    decoder = run.scorer.decoder
    entities = run.scorer.entities
    triples = run.facts
    ranks = []
    for head, relation, tail in run.triples["test"].tolist():
        (scores,) = compute_l1_scores(decoder, entities, [head], [relation])
        is_better = scores > scores[tail]
        is_better[triples[(triples[:, 0] == head) & (triples[:, 1] == relation), 2]] = False
        ranks.append(1 + int(is_better.sum()))
    assert run.ranks("test")["tail_rank"].tolist() == ranks

    ida = run.entities.find("Ida")
    mill = run.entities.find("mill")
    knows = run.relations.find("knows")
    top_scores = compute_l1_scores(decoder, entities, [ida], [knows])[0].topk(10).values
    answers = run.predict(head="Ida", relation="knows", include_known=True)
    assert answers["score"].tolist() == pytest.approx(top_scores.tolist(), rel=1e-5)

    tail_score = compute_l1_scores(decoder, entities, [ida], [knows])[0, mill]
    head_score = compute_l1_scores(decoder, entities, [mill], [knows + run.scorer.relation_count])[
        0, ida
    ]
    links = run.predict(head="Ida", tail="mill", include_known=True).set_index("relation")
    assert links["score"]["knows"] == pytest.approx(float(tail_score + head_score) / 2, rel=1e-5)
