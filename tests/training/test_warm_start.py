"""Tests of transferring weights to a model with renumbered entities and relations."""

from dataclasses import replace

import pytest
import torch

from gnnlit import Settings
from gnnlit.evaluation import Scorer
from gnnlit.nn import Model, Sizes
from gnnlit.training.warm_start import transfer_weights

OLD_SIZES = Sizes(entities=3, relations=4, literals=2, literal_edge_types=4, attributes=2)
NEW_SIZES = replace(OLD_SIZES, entities=4, relations=6)
OLD_IDS = {"entities": torch.tensor([2, -1, 0, -1]), "relations": torch.tensor([-1, 1, 0])}


def build_model_pair(sizes, **options):
    """Return a randomised model of `OLD_SIZES`, a new one of `sizes`, and their settings."""
    settings = Settings.from_values(dim=32, **options)
    old_model = Model(OLD_SIZES, settings)
    for weight in old_model.parameters():
        torch.nn.init.normal_(weight)
    return old_model.eval(), Model(sizes, settings).eval(), settings


@pytest.mark.parametrize("decoder", ["distmult", "complex", "conve", "rotate", "boxe"])
def test_transferred_scores_follow_new_ids(decoder):
    old_model, new_model, settings = build_model_pair(NEW_SIZES, decoder=decoder)
    initial_embeddings = new_model.entities.detach().clone()
    transfer_weights(old_model, new_model, settings, OLD_IDS, has_same_features=True)

    def score_queries(model, relations):
        scorer = Scorer(model.decoder, model.entities.detach())
        return scorer.score_entities(torch.tensor([0, 2]), torch.tensor(relations))

    # The old relation 0 is now 2, and the reciprocal of 1 was 3 and is now 4.
    expected = score_queries(old_model, [0, 3]).flip(0)[:, [2, 0]]
    torch.testing.assert_close(score_queries(new_model, [4, 2])[:, [0, 2]], expected)
    assert torch.equal(new_model.entities[[1, 3]], initial_embeddings[[1, 3]])


def test_weights_of_changed_features_are_reinitialised():
    old_model, new_model, settings = build_model_pair(replace(NEW_SIZES, literals=5))
    transfer_weights(old_model, new_model, settings, OLD_IDS, has_same_features=False)
    gate, message_layer, literal_layer = new_model.encoder.layers
    assert torch.equal(
        message_layer.weight[[1, 2, 4, 5]], old_model.encoder.layers[1].weight[[1, 0, 3, 2]]
    )
    assert not any(
        weight.any()
        for weight in (message_layer.weight[[0, 3]], gate.weight[32:], literal_layer.weight)
    )
