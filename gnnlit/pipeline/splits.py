"""Access to a graph's splits by name, and the choice of those that the final model trains on."""

import numpy as np

from gnnlit.data import KnowledgeGraph


def get_splits(graph: KnowledgeGraph) -> dict[str, np.ndarray]:
    """Return the triples [T, 3] of each split of `graph`, in the order of `SPLITS`."""
    return {"train": graph.train, "valid": graph.valid, "test": graph.test}


def select_final_splits(graph: KnowledgeGraph) -> list[str]:
    """Return the names of the non-empty splits that the final model is trained on.

    A held-out split that the user supplied stays held out. One that gnnlit generated serves only
    for evaluation, and is trained on afterwards.
    """
    is_trainable = {"train": True, "valid": graph.own_valid, "test": graph.own_split}
    return [
        name for name, triples in get_splits(graph).items() if is_trainable[name] and len(triples)
    ]
