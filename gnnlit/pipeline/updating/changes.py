"""The differences between an earlier run's data and the current data."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from gnnlit.data import KnowledgeGraph
from gnnlit.data.source_tables import SPLITS
from gnnlit.evaluation.ranking import HELD_OUT_SPLITS
from gnnlit.inference.run import Run
from gnnlit.kernels import isin_triples
from gnnlit.pipeline.splits import get_splits
from gnnlit.pipeline.updating.id_mapping import GraphIdMapping, IdMapping
from gnnlit.pipeline.updating.values import ValueChanges
from gnnlit.training.step_scaling import StepScales


@dataclass(frozen=True, eq=False)
class DataChanges:
    """What differs between the data of `run` and `graph`, in which no triple has changed split."""

    run: Run
    graph: KnowledgeGraph
    id_mapping: GraphIdMapping
    values: ValueChanges

    @cached_property
    def counts(self) -> dict[str, dict[str, int]]:
        """The numbers of added, removed and changed items of each type, for metrics.json."""
        entity_mapping = self.id_mapping.entities
        old_names = self.run.entities.names
        renamed_count = sum(
            old_id >= 0 and old_names[old_id] != name
            for old_id, name in zip(entity_mapping.old_ids.tolist(), self.graph.names, strict=True)
        )
        attribute_mapping = IdMapping.from_identifiers(
            list(self.run.relations.attributes), list(self.graph.literals.kinds)
        )
        return {
            "facts": self._count_triple_changes(SPLITS),
            "held-out facts": self._count_triple_changes(HELD_OUT_SPLITS),
            "entities": entity_mapping.count_changes() | {"changed": renamed_count},
            "relations": self.id_mapping.relations.count_changes(),
            "attributes": attribute_mapping.count_changes(),
            "values": self.values.counts,
        }

    @property
    def is_empty(self) -> bool:
        """Whether every one of the `counts` is zero."""
        return not any(any(counts.values()) for counts in self.counts.values())

    @property
    def changed_fraction(self) -> float:
        """The changed fraction of the training triples or of the values, whichever is larger."""
        changed_triple_count = sum(self._count_triple_changes(["train"]).values())
        triple_fraction = changed_triple_count / len(self.run.triples["train"])
        value_fraction = self.values.changed_counts.sum() / max(1, self.values.total_counts.sum())
        return max(triple_fraction, float(value_fraction))

    def compute_step_scales(self, split_names: list[str]) -> StepScales:
        """Compute the factors on the optimizer's steps for a model of the splits `split_names`.

        An entity's or relation's factor is the fraction of its triples and values that changed, so
        an unaffected embedding is frozen. All other weights get the fraction of changed triples.
        """
        added_triples, removed_triples = self._get_changed_triples(split_names)
        changed_triples = np.concatenate([added_triples, removed_triples])
        splits = get_splits(self.graph)
        all_triples = np.concatenate([removed_triples, *(splits[name] for name in split_names)])
        entity_count = len(self.graph.entities)
        relation_count = len(self.graph.relations)

        changed_counts = _count_ids(changed_triples[:, ::2], entity_count)
        total_counts = _count_ids(all_triples[:, ::2], entity_count)
        entity_scales = (changed_counts + self.values.changed_counts) / np.maximum(
            1, total_counts + self.values.total_counts
        )
        relation_scales = _count_ids(changed_triples[:, 1], relation_count) / np.maximum(
            1, _count_ids(all_triples[:, 1], relation_count)
        )
        return StepScales(
            entities=torch.tensor(entity_scales),
            relations=torch.tensor(relation_scales),
            default=len(changed_triples) / len(all_triples),
        )

    def _count_triple_changes(self, split_names: Iterable[str]) -> dict[str, int]:
        """Count the triples that were added to and removed from the splits `split_names`."""
        added_triples, removed_triples = self._get_changed_triples(split_names)
        return {"added": len(added_triples), "removed": len(removed_triples)}

    def _get_changed_triples(self, split_names: Iterable[str]) -> tuple[np.ndarray, np.ndarray]:
        """Return the triples added to and those removed from `split_names`, in the current IDs."""
        added, removed = zip(*(self._changes_by_split[name] for name in split_names), strict=True)
        return np.concatenate(added), np.concatenate(removed)

    @cached_property
    def _changes_by_split(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """The added triples and the removed triples of each split, in the current IDs."""
        changes = {}
        for name, new_triples in get_splits(self.graph).items():
            old_triples = self.id_mapping.remap_triples(self.run.triples[name])
            changes[name] = (
                new_triples[~isin_triples(new_triples, old_triples)],
                old_triples[~isin_triples(old_triples, new_triples)],
            )
        return changes


def _count_ids(ids: np.ndarray, id_count: int) -> np.ndarray:
    """Count how often each ID below `id_count` occurs in `ids`. Larger, removed IDs are ignored."""
    return np.bincount(ids.ravel(), minlength=id_count)[:id_count]
