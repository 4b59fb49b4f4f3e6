"""Summarising a data set, and estimating the cost of training on it."""

from pathlib import Path
from typing import Any

from gnnlit.data.sources import load_graph_and_vectors
from gnnlit.data.vectors import VectorSource
from gnnlit.pipeline.options import split_options


def inspect_data(
    source: Any,
    *,
    estimate: bool = False,
    config: str | Path | None = None,
    vectors: VectorSource = None,
    **options: Any,
) -> dict[str, Any]:
    """Return the graph's `summary()`; with `estimate`, also the time and memory to train on it.

    The other arguments are those of `train`.
    """
    settings, read_options = split_options(options, config)
    graph, entity_vectors = load_graph_and_vectors(source, vectors, settings.seed, read_options)
    if not estimate:
        return graph.summary()
    from gnnlit.training.estimate import estimate_training_cost  # PyTorch is slow to import

    return graph.summary() | {"estimate": estimate_training_cost(graph, settings, entity_vectors)}
