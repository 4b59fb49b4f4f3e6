"""Fine-tuning of a trained model on additional triples."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
from torch import Tensor

from gnnlit.data import KnowledgeGraph
from gnnlit.settings import ResolvedSettings
from gnnlit.training.distributed import DistributedContext
from gnnlit.training.trainer import Trainer, TrainingResult

EPOCH_FRACTION = 0.25  # of the epochs up to the best one
LEARNING_RATE_FACTOR = 0.7


def create_fine_tuning_trainer(
    result: TrainingResult,
    weights: dict[str, Tensor],
    graph: KnowledgeGraph,
    split_names: list[str],
    context: DistributedContext,
    scratch_directory: Path,
) -> Trainer:
    """Return a trainer that fine-tunes `result` on the union of the splits `split_names`.

    It starts from `weights`, this worker's `state_dict`, and does not validate.
    """
    merged_graph = merge_into_train_split(graph, split_names)
    epoch_count = math.ceil(EPOCH_FRACTION * result.record["best_epoch"])
    trainer = Trainer(
        merged_graph,
        derive_fine_tuning_settings(result.settings, epoch_count),
        context=context,
        scratch_directory=scratch_directory,
        inputs=replace(result.inputs, train=merged_graph.train),
    )
    trainer.model.load_state_dict(weights)
    return trainer


def merge_into_train_split(graph: KnowledgeGraph, split_names: list[str]) -> KnowledgeGraph:
    """Return `graph` with the splits `split_names` as its training split, and no others."""
    triples = np.concatenate([getattr(graph, name) for name in split_names])
    return replace(graph, train=triples, valid=triples[:0], test=triples[:0])


def derive_fine_tuning_settings(settings: ResolvedSettings, epoch_count: int) -> ResolvedSettings:
    """Return `settings` for trained weights: lower learning rates, decaying from the first step."""
    return settings.with_values(
        epochs=epoch_count,
        learning_rate=LEARNING_RATE_FACTOR * settings.learning_rate,
        network_learning_rate=LEARNING_RATE_FACTOR * settings.network_learning_rate,
        decay=1.0 if settings.decay else 0.0,
    )
