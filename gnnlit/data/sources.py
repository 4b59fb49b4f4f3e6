"""Loading of a graph together with its pretrained entity vectors."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from gnnlit.data.graph import KnowledgeGraph
from gnnlit.data.loading import load_graph
from gnnlit.data.vectors import VectorSource, load_vectors
from gnnlit.errors import GnnlitError


def load_graph_and_vectors(
    source: Any,
    vectors: VectorSource,
    seed: int,
    read_options: Mapping[str, Any],
    load: Callable[..., KnowledgeGraph] = load_graph,
) -> tuple[KnowledgeGraph, np.ndarray | None]:
    """Load a graph, unless `source` already is one, and align `vectors` with its entities.

    Args:
        source: A `KnowledgeGraph`, or anything that `load_graph` accepts.
        vectors: A file of named vectors, an array with a row for each entity, or None.
        seed: The seed of the split, if one is made.
        read_options: Keyword arguments of `load`. They must be empty for a `KnowledgeGraph`.
        load: The function that reads `source`.

    Returns:
        A copy of the graph whose notes include those on the vectors, and the vectors as float32
        [entity_count, vector_dim], or None.
    """
    if not isinstance(source, KnowledgeGraph):
        graph = load(source, seed=seed, **read_options)
    elif read_options:
        raise GnnlitError(
            f"The graph is already loaded. Pass {', '.join(read_options)} to load_graph instead."
        )
    else:
        graph = source
    notes = list(graph.notes)
    encoding = read_options.get("encoding", "utf-8")
    aligned_vectors = load_vectors(vectors, graph.entities, encoding, notes)
    return replace(graph, notes=notes), aligned_vectors
