"""A small graph with literal edges, and helpers that build and step sampled trainers on it."""

import torch

from gnnlit.settings import Settings
from gnnlit.training import GraphStatistics, Trainer, resolve_settings
from gnnlit.training.distributed import SINGLE_PROCESS

from ...graphs import build_classification_graph

# Exhaustive sampling and no dropout, so that two implementations of a step can be compared.
DETERMINISTIC_SETTINGS = {
    "fanout": 1000,
    "fanout_per_relation": 1000,
    "dropout": 0.0,
    "entity_dropout": 0.0,
}


def build_banded_graph():
    """Build a classification graph with an odd entity count, so that two shards differ in size."""
    return build_classification_graph(lambda value: (value // 25) % 2, width=1, items=201)


def create_sampled_trainer(graph, context=SINGLE_PROCESS, **settings):
    """Create a sampled trainer with random weights, since most layers start as the identity."""
    settings = {"sampled": True, "dim": 8, "device": "cpu", "precision": "fp32"} | settings
    requested = Settings.from_values(**settings)
    statistics = GraphStatistics.from_graph(graph, requested)
    trainer = Trainer(
        graph, resolve_settings(requested, statistics, context.world_size), context=context
    )
    generator = torch.Generator().manual_seed(0)
    shards = trainer.strategy.shards
    for name, weight in trainer.model.named_parameters():
        if name in shards.table_names:
            full_table = torch.randn(shards.entity_count, *weight.shape[1:], generator=generator)
            weight.data = full_table[shards.local_range.start : shards.local_range.stop] / 2
        else:
            weight.data = torch.randn(weight.shape, generator=generator) / 2
    return trainer


def compute_first_step(trainer):
    """Return the first batch, its loss over all workers, and this worker's dense gradients."""
    torch.manual_seed(0)
    batch = next(iter(trainer.objective))
    loss = trainer.objective.compute_loss(trainer.model.train(), batch)
    loss.backward()
    trainer.context.all_reduce_gradients(trainer.model.parameters())
    gradients = {name: weight.grad.to_dense() for name, weight in trainer.model.named_parameters()}
    trainer.optimizer.zero_grad()
    return batch, trainer.context.all_reduce_sum(loss.detach()), gradients
