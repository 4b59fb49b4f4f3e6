"""Validation of a checkpoint's tensors when a trainer is restored."""

import pytest
import torch

from gnnlit import Settings
from gnnlit.training import create_trainer
from gnnlit.training.checkpoint import (
    CheckpointError,
    capture_state,
    load_local_rows,
    restore_state,
)

from ..graphs import build_classification_graph

GRAPH = build_classification_graph(lambda weight: weight > 50, width=1, items=30)
SETTINGS = Settings(dim=4, epochs=2, device="cpu")


@pytest.mark.parametrize(
    ("key", "message"),
    [
        (
            "adam0/exp_avg",
            r"'exp_avg' of parameter 'entities' has shape \(1,\); expected \(52, 4\)",
        ),
        ("adam0/momentum", "parameter 'entities' has the keys"),
        ("adam99/step", r"unknown groups \['adam99'\]"),
        ("best/entities", r"weight 'entities' has shape \(1,\); expected \(52, 4\)"),
    ],
)
def test_restore_state_rejects_mismatched_tensor(key, message):
    trainer = create_trainer(GRAPH, SETTINGS)
    trainer.train_epoch()
    tensors = capture_state(trainer) | {key: torch.zeros(1)}
    with pytest.raises(CheckpointError, match=message):
        restore_state(create_trainer(GRAPH, SETTINGS), tensors, trainer.history)


@pytest.mark.parametrize(
    ("shape", "message"),
    [((51, 4), "has 51 rows; expected 52"), ((52, 3), r"expected rows of shape \(4,\)")],
)
def test_load_local_rows_rejects_mismatched_shard(shape, message):
    trainer = create_trainer(GRAPH, SETTINGS.with_values(sampled=True))
    with pytest.raises(CheckpointError, match=message):
        load_local_rows(trainer, "model/entities", [torch.zeros(shape)], torch.zeros(52, 4))
