"""Choosing how an update trains: incrementally if little has changed, and otherwise in full."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from gnnlit.data import KnowledgeGraph
from gnnlit.features.inputs import Inputs
from gnnlit.features.tokens import get_readable_names
from gnnlit.inference.run import Run
from gnnlit.pipeline.ranker_reuse import RankerSource
from gnnlit.pipeline.splits import select_final_splits
from gnnlit.pipeline.updating.changes import DataChanges
from gnnlit.pipeline.updating.id_mapping import GraphIdMapping
from gnnlit.pipeline.updating.values import compare_values
from gnnlit.settings import ResolvedSettings, Settings
from gnnlit.storage.layout import RANKERS_FILE
from gnnlit.training import Trainer
from gnnlit.training.fine_tuning import derive_fine_tuning_settings, merge_into_train_split
from gnnlit.training.step_scaling import StepScalingTrainer
from gnnlit.training.warm_start import transfer_weights

INCREMENTAL_EPOCH_FRACTION = 0.1  # of the run's epochs
MAX_DRIFT = 0.25  # the fraction of the data that may change between two full trainings
MAX_STALE_FRACTION = 0.5  # of an attribute's values; beyond it, the attribute's scale is refitted


@dataclass(frozen=True, eq=False)
class UpdatePlan:
    """How to train the update of a run. Either way, it starts from the run's weights.

    Attributes:
        settings: The run's settings, which the new run keeps.
        inputs: The current data in the run's feature space, or None if that must be refitted.
        full_training_reason: Why all weights are trained; empty for an incremental update.
    """

    changes: DataChanges
    settings: ResolvedSettings
    entity_vectors: np.ndarray | None
    inputs: Inputs | None
    full_training_reason: str

    @property
    def is_incremental(self) -> bool:
        """Whether each weight moves only as far as its data has changed, for a few epochs."""
        return not self.full_training_reason

    def create_trainer(
        self, split_names: list[str], epoch_count: int | None, scratch_directory: Path
    ) -> Trainer:
        """Build a trainer for the splits `split_names`, warm-started from the run's model of them.

        Args:
            epoch_count: By default the run's epochs, or for an incremental update a fraction.
        """
        run = self.changes.run
        graph = self.changes.graph
        if epoch_count is None:
            epoch_fraction = INCREMENTAL_EPOCH_FRACTION if self.is_incremental else 1
            epoch_count = math.ceil(self.settings.epochs * epoch_fraction)
        settings = derive_fine_tuning_settings(self.settings, epoch_count)
        trainer: Trainer
        if self.is_incremental:
            assert self.inputs is not None
            merged_graph = merge_into_train_split(graph, split_names)
            trainer = StepScalingTrainer(
                merged_graph,
                settings,
                self.changes.compute_step_scales(split_names),
                scratch_directory=scratch_directory,
                inputs=replace(self.inputs, train=merged_graph.train),
            )
        else:
            trainer = Trainer(
                graph,
                settings,
                self.entity_vectors,
                scratch_directory=scratch_directory,
                inputs=self.inputs,
            )
        transfer_weights(
            run.measured.model if split_names == ["train"] else run.model,
            trainer.model,
            settings,
            self.changes.id_mapping.get_old_ids(),
            has_same_features=self.inputs is not None,
        )
        return trainer

    def select_ranker_source(self) -> RankerSource | None:
        """Return the run as the source of the rankers, or None if they must be fitted again."""
        run = self.changes.run
        if (
            self.is_incremental
            and run.state.directory.expects_file(RANKERS_FILE)
            and self.changes.graph.relations == run.relations.identifiers
        ):
            return RankerSource(run, self.changes.id_mapping.get_old_ids()["entities"])
        return None

    def build_metrics_record(self) -> dict[str, Any]:
        """Return the entry "update" of metrics.json: what changed, and the earlier metrics."""
        run = self.changes.run
        return {
            "from": str(run.path),
            "changes": self.changes.counts,
            "in_full": self.full_training_reason,
            "drift": _compute_drift(self.changes) if self.is_incremental else 0.0,
            "before": {split: run.metrics[split] for split in ("valid", "test")},
        }

    def list_notes(self) -> list[str]:
        """Return lines that tell the user why all weights train, and of any lost attributes."""
        notes = (
            [] if self.is_incremental else [f"Training in full, as {self.full_training_reason}."]
        )
        if removed_count := self.changes.counts["attributes"]["removed"]:
            notes.append(
                f"The data lacks {removed_count:,} of the run's attributes. If they are in other "
                "files, give those again with --literals."
            )
        return notes


def plan_update(
    run: Run,
    graph: KnowledgeGraph,
    id_mapping: GraphIdMapping,
    entity_vectors: np.ndarray | None,
    settings: ResolvedSettings,
    has_new_corrections: bool,
) -> UpdatePlan:
    """Compare the current `graph` with the data of `run`, and choose how to train the update."""
    inputs = _encode_in_old_space(run.inputs, graph, entity_vectors, settings)
    value_changes = compare_values(run, graph.literals, inputs, id_mapping.entities)
    changes = DataChanges(run, graph, id_mapping, value_changes)
    if (
        not _has_same_attributes(run, graph, entity_vectors)
        or value_changes.max_stale_fraction > MAX_STALE_FRACTION
    ):
        return UpdatePlan(changes, settings, entity_vectors, None, "the attributes have changed")
    if changes.is_empty and not has_new_corrections:
        reason = "nothing has changed"
    elif tuple(select_final_splits(graph)) != run.learned_from:
        reason = "the data is split in another way"
    elif _compute_drift(changes) > MAX_DRIFT:
        reason = "much of the data has changed"
    else:
        reason = ""
    return UpdatePlan(changes, settings, entity_vectors, inputs, reason)


def _encode_in_old_space(
    old_inputs: Inputs, graph: KnowledgeGraph, entity_vectors: np.ndarray | None, settings: Settings
) -> Inputs:
    """Encode the literals of `graph` with the scales and vocabularies fitted for `old_inputs`."""
    old_inputs = replace(old_inputs, relation_count=len(graph.relations))
    names = get_readable_names(graph.entities, graph.names)
    inputs = old_inputs.encode_other_graph(
        graph.train, graph.literals, names, entity_vectors, settings
    )
    return replace(inputs, false_triples=graph.false_in("train"))


def _has_same_attributes(
    run: Run, graph: KnowledgeGraph, entity_vectors: np.ndarray | None
) -> bool:
    """Return whether the attribute types and the presence of texts and vectors are unchanged."""
    fingerprints = run.state.directory.read_manifest().fingerprints
    had_texts = fingerprints["texts"]["count"] > 0
    had_vectors = fingerprints["vectors"]["count"] > 0
    return (
        run.relations.attributes == graph.literals.kinds
        and had_texts == any(graph.literals.texts)
        and had_vectors == (entity_vectors is not None)
    )


def _compute_drift(changes: DataChanges) -> float:
    """Return the fraction of the data that has changed since the last full training."""
    previous_drift = changes.run.metrics.get("update", {}).get("drift", 0.0)
    return previous_drift + changes.changed_fraction
