"""Mapping the entity and relation IDs of an earlier run to those of the current data."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from gnnlit.data import KnowledgeGraph
from gnnlit.inference.run import Run


@dataclass(frozen=True)
class IdMapping:
    """The correspondence between two ID spaces, matched by identifier.

    Attributes:
        old_ids: The earlier ID of each current item, or -1 for an added one.
        new_ids: The current ID of each earlier item. Removed items are numbered after all others.
    """

    old_ids: np.ndarray
    new_ids: np.ndarray

    @classmethod
    def from_identifiers(cls, old_identifiers: list[str], new_identifiers: list[str]) -> Self:
        """Match two lists of unique identifiers, in which an item's ID is its index."""
        new_ids = pd.Index(new_identifiers).get_indexer(old_identifiers)
        is_removed = new_ids < 0
        new_ids[is_removed] = len(new_identifiers) + np.arange(is_removed.sum())
        return cls(pd.Index(old_identifiers).get_indexer(new_identifiers), new_ids)

    @property
    def is_added(self) -> np.ndarray:
        """For each current item, whether the earlier run lacks it."""
        return self.old_ids < 0

    @property
    def is_removed(self) -> np.ndarray:
        """For each earlier item, whether the current data lacks it."""
        return self.new_ids >= len(self.old_ids)

    def count_changes(self) -> dict[str, int]:
        """Return the numbers of added and removed items, as metrics.json records them."""
        return {"added": int(self.is_added.sum()), "removed": int(self.is_removed.sum())}


@dataclass(frozen=True)
class GraphIdMapping:
    """The ID mappings of the entities and the relations, from a run to the current graph."""

    entities: IdMapping
    relations: IdMapping

    @classmethod
    def from_run(cls, run: Run, graph: KnowledgeGraph) -> Self:
        """Match the entities and relations of `run` to those of `graph` by identifier."""
        return cls(
            IdMapping.from_identifiers(run.entities.identifiers, graph.entities),
            IdMapping.from_identifiers(run.relations.identifiers, graph.relations),
        )

    def remap_triples(self, old_triples: Tensor) -> np.ndarray:
        """Translate `old_triples` [T, 3] from the run's IDs to the current ones."""
        heads, relations, tails = old_triples.numpy().T
        entity_ids = self.entities.new_ids
        return np.column_stack(
            [entity_ids[heads], self.relations.new_ids[relations], entity_ids[tails]]
        )

    def get_old_ids(self) -> dict[str, Tensor]:
        """Return the earlier ID, or -1, of each of the current "entities" and "relations"."""
        return {
            "entities": torch.from_numpy(self.entities.old_ids),
            "relations": torch.from_numpy(self.relations.old_ids),
        }
