"""Tests of block-sparse training: block selection, its importance sample and its defaults."""

import numpy as np
import pytest
import torch

from gnnlit import GnnlitError, Settings
from gnnlit.kernels import TripleIndex
from gnnlit.training import create_trainer, resolve_settings
from gnnlit.training.objectives.blocks import CandidateBlocks
from scripts.benchmarks.synthetic import generate_graph

from ..graph_statistics import LARGE_DENSE


@pytest.fixture(scope="module")
def queries():
    """Queries in which each random quarter of 1,024 entities answers one relation."""
    generator = np.random.default_rng(0)
    answers = np.tile(generator.permutation(1024), 3)
    relations = np.tile(np.arange(1024) // 256, 3)
    return TripleIndex.from_triples(
        torch.tensor(np.c_[generator.integers(1024, size=3072), relations, answers])
    )


def test_relation_selects_blocks_of_its_answers(queries):
    blocks = CandidateBlocks.from_queries(queries, 1024, 128)
    assert blocks.block_mask.sum(1).tolist() == [2, 2, 2, 2]
    assert (
        len(blocks.sample_layout(queries.relations, queries.answer_rows).outside_labels.columns)
        == 0
    )


def test_importance_sample_is_unbiased(queries):
    torch.manual_seed(0)
    blocks = CandidateBlocks.from_queries(queries, 1152, 256)
    rows = torch.tensor([0])
    relations = queries.relations[rows]
    answers = queries.answer_rows.select_rows(rows)
    weights = torch.cat(
        [
            blocks.sample_layout(relations, answers).compute_logit_offsets(slice(0, 1)).exp()
            for _ in range(600)
        ]
    )
    assert (weights == 1).all(0).sum() == 256
    assert weights.mean().item() == pytest.approx(1, abs=0.01)
    assert 0.55 < weights.mean(0).min() < weights.mean(0).max() < 1.45


def test_block_sparse_loss_learns_as_well_as_dense_loss():
    graph = generate_graph(entities=600, relations=3, triples=6000, attributes=2, communities=20)

    def train_and_validate(**settings):
        trainer = create_trainer(graph, Settings(dim=16, epochs=6, evidence=False, **settings))
        trainer.fit()
        return trainer.history[-1]["valid_mrr"]

    dense_mrr = train_and_validate()
    assert dense_mrr > 0.03
    assert train_and_validate(sparse=True, candidates=128, encode_every=2) > 0.85 * dense_mrr


def test_encoder_runs_every_few_steps_and_embeddings_update_at_each():
    graph = generate_graph(entities=50, relations=2, triples=300, attributes=2)
    trainer = create_trainer(graph, Settings(dim=4, encode_every=3, batch_size=8))
    encoder_steps = []
    has_changed = []
    trainer.model.encoder.register_forward_hook(lambda *_: encoder_steps.append(len(has_changed)))
    for batch, _ in zip(trainer.objective, range(7), strict=False):
        initial_embeddings = trainer.model.entities.detach().clone()
        trainer.train_step(batch)
        has_changed.append(not torch.equal(initial_embeddings, trainer.model.entities))
    assert (encoder_steps, all(has_changed)) == ([0, 3, 6], True)


@pytest.mark.parametrize(
    ("explicit_values", "expected"),
    [
        ({}, (True, 8)),
        ({"recipe": "best"}, (True, 4)),
        ({"evidence": False}, (True, 1)),
        ({"encoder": "rgcn"}, (True, 1)),
        ({"sparse": False}, (False, 1)),
        ({"decoder": "transe"}, (False, 1)),
        ({"label_smoothing": 0.1}, (False, 1)),
        ({"sampled": True}, (False, 1)),
        ({"recipe": "paper"}, (False, 1)),
    ],
)
def test_recipe_enables_sparse_loss_only_where_supported(explicit_values, expected):
    settings = resolve_settings(Settings(device="cpu", **explicit_values), LARGE_DENSE)
    assert (settings.sparse, settings.encode_every) == expected


def test_sparse_loss_is_rejected_with_bce():
    with pytest.raises(GnnlitError, match="cannot be used with the loss 'bce'"):
        resolve_settings(Settings(sparse=True, loss="bce"), LARGE_DENSE)
