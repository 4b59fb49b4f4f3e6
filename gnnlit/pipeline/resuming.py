"""Reading the data of a stopped run in the way that it was read when the run started."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from gnnlit.data import KnowledgeGraph, load_graph
from gnnlit.data.sources import load_graph_and_vectors
from gnnlit.data.vectors import VectorSource
from gnnlit.errors import GnnlitError
from gnnlit.storage.fingerprints import compute_fingerprints, describe_data_changes
from gnnlit.storage.opening import list_legacy_graph_loaders


def load_matching_graph(
    saved_fingerprints: Mapping[str, Any],
    source: Any,
    vectors: VectorSource,
    seed: int,
    read_options: Mapping[str, Any],
) -> tuple[KnowledgeGraph, np.ndarray | None]:
    """Load the graph and its vectors with the first loader that reproduces `saved_fingerprints`.

    If none does, return the current loader's result, so that the caller can report the differences.
    """
    for loader in _iter_graph_loaders():
        with suppress(GnnlitError):
            graph, entity_vectors = load_graph_and_vectors(
                source, vectors, seed, read_options, loader
            )
            fingerprints = compute_fingerprints(graph, entity_vectors)
            if not describe_data_changes(saved_fingerprints, fingerprints):
                return graph, entity_vectors
    return load_graph_and_vectors(source, vectors, seed, read_options)


def _iter_graph_loaders() -> Iterator[Any]:
    """Yield the current `load_graph`, then those of earlier releases, which are imported lazily."""
    yield load_graph
    yield from list_legacy_graph_loaders()
