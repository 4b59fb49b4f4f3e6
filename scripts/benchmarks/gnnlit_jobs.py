"""gnnlit's benchmark jobs, and the matrix products that bound their time from below."""

import itertools
from collections.abc import Callable
from typing import Any

import torch

from gnnlit import kernels
from gnnlit.data import KnowledgeGraph
from gnnlit.evaluation import RankEvaluator
from gnnlit.kernels import TripleIndex, add_reciprocal_triples, operations, reference
from gnnlit.settings import Settings
from gnnlit.training import create_trainer


def make_training_step(graph: KnowledgeGraph, **settings: Any) -> Callable[[], object]:
    """Return a function that builds the next batch and takes one optimizer step."""
    trainer = create_trainer(graph, Settings.from_values(device="cpu", **settings))
    batches = itertools.chain.from_iterable(itertools.repeat(trainer.objective))
    return lambda: trainer.train_step(next(batches))


def get_sampled_batch_shape(graph: KnowledgeGraph) -> tuple[int, int, int]:
    """Return a sampled step's triple count, its negatives per triple, and the embedding width."""
    trainer = create_trainer(graph, Settings.from_values(device="cpu", sampled=True))
    triples, _, sampled_entities = next(iter(trainer.objective))
    negative_count = sum(
        len(torch.cat([triples[:, column], sampled_entities]).unique()) - 1 for column in (0, 2)
    )
    return len(triples), negative_count, trainer.settings.dim


def make_unfused_step(graph: KnowledgeGraph, **settings: Any) -> Callable[[], object]:
    """Return the same step as `make_training_step`, run by the reference PyTorch kernels."""
    operations.select_backend = lambda tensor: reference
    return make_training_step(graph, precision="fp32", **settings)


def make_ranking_job(graph: KnowledgeGraph) -> Callable[[], object]:
    """Return a function that builds the filter and computes the filtered test ranks."""
    trainer = create_trainer(
        graph, Settings.from_values(device="cpu", recipe="paper", fusion="none")
    )
    scorer = trainer.build_scorer()
    test = torch.tensor(graph.test)
    filter_triples = torch.cat([torch.tensor(graph.train), torch.tensor(graph.valid)])
    return lambda: RankEvaluator(test, filter_triples, len(graph.relations)).compute_ranks(scorer)


def make_ranking_matmul(graph: KnowledgeGraph) -> Callable[[], object]:
    """Return a function that only multiplies the distinct test queries with the entity table."""
    query_count = len(
        TripleIndex.from_triples(
            add_reciprocal_triples(torch.tensor(graph.test), len(graph.relations))
        )
    )
    queries = torch.randn(query_count, 200)
    table = torch.randn(200, len(graph.entities))

    def multiply() -> None:
        for tile in queries.split(256):
            kernels.matmul(tile, table)

    return multiply


def make_square_matmul(graph: KnowledgeGraph, size: int, precision: str) -> Callable[[], object]:
    """Return a function that multiplies two [size, size] matrices in `precision`."""
    matrix = torch.randn(size, size).to(torch.bfloat16 if precision == "bf16" else torch.float32)
    return lambda: kernels.matmul(matrix, matrix)
