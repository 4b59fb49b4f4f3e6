"""The immutable state from which a `Run` answers queries.

`load_state` reads the state of a saved run. The other states are derived from that one: the
measured state here, the extended state in `new_entities`, and the transferred state in `transfer`.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Self

import torch
from torch import Tensor

from gnnlit.calibration.cardinality import CardinalityPrior
from gnnlit.errors import GnnlitError
from gnnlit.evaluation import QueryScorer, Scorer
from gnnlit.evaluation.ranking import HELD_OUT_SPLITS
from gnnlit.inference.components import RunComponents, SavedComponents
from gnnlit.inference.relation_task import RelationTask
from gnnlit.inference.tasks import EntityTask
from gnnlit.inference.vocabulary import Vocabulary
from gnnlit.settings import ResolvedSettings
from gnnlit.storage.loading import (
    load_names,
    load_observed_splits,
    load_scorer,
    load_settings,
    load_splits,
    load_temperatures,
)
from gnnlit.storage.run_directory import RunDirectory
from gnnlit.utils.hardware import run_with_cpu_fallback
from gnnlit.utils.names import get_local_name

if TYPE_CHECKING:
    from gnnlit.features.space import EncodedLiterals

NO_EMBEDDINGS_MESSAGE = (
    "The entities of another graph have no trained vectors. Use predict, score or evaluate, or "
    "train a run on that graph."
)


@dataclass(frozen=True, eq=False, repr=False)
class InferenceState:
    """A trained model, together with the graph whose queries it answers.

    Attributes:
        directory: The directory of the saved run.
        settings: The settings that it was trained with.
        entities: The entities' identifiers and display names.
        relations: The same for the relations, without the reciprocal ones.
        splits: The int64 triples of each split, [triple_count, 3].
        observed_splits: The splits that the model and the signals have as their input.
        scorer: The first stage: the decoder and the encoded entities.
        temperatures: The softmax temperatures of the tasks "entity" and "relation", each of shape
            [2 * relation_count]. They are NaN if the run had no validation triples.
        components: The reranker, the inputs and the other components that load on first use.
        has_embeddings: False after a transfer to another graph, whose entities have none.
        new_entity_features: The encoded literals of the entities that were added after training.
        notes: Messages from reading the added entities or the other graph.
    """

    directory: RunDirectory
    settings: ResolvedSettings
    entities: Vocabulary
    relations: Vocabulary
    splits: dict[str, Tensor]
    observed_splits: tuple[str, ...]
    scorer: Scorer
    temperatures: Mapping[str, Tensor]
    components: RunComponents
    has_embeddings: bool = True
    new_entity_features: "EncodedLiterals | None" = None
    notes: tuple[str, ...] = ()

    @property
    def is_saved(self) -> bool:
        """Whether this is the graph in the run directory, and not an extended or another one."""
        return isinstance(self.components, SavedComponents)

    @property
    def uses_reranker(self) -> bool:
        """Whether the reranker gives the scores. Otherwise the decoder does."""
        return bool(self.settings.signals)

    @property
    def query_scorer(self) -> QueryScorer:
        """The scorer whose ranking is the final one."""
        return self.components.calibrated_scorer.reranker if self.uses_reranker else self.scorer

    @property
    def slot_vocabularies(self) -> tuple[Vocabulary, Vocabulary, Vocabulary]:
        """The vocabularies of a triple's head, relation and tail."""
        return self.entities, self.relations, self.entities

    @cached_property
    def all_triples(self) -> Tensor:
        """The triples of all splits, [triple_count, 3]."""
        return torch.cat(list(self.splits.values()))

    @cached_property
    def measured(self) -> "InferenceState":
        """The state whose model saw no held-out triple: this one, unless it was trained on them."""
        if set(HELD_OUT_SPLITS).isdisjoint(self.observed_splits):
            return self
        return load_measured_state(self)

    @cached_property
    def entity_task(self) -> EntityTask:
        """The task that answers head and tail queries."""
        observed_triples = []
        held_out_triples = [self.all_triples[:0]]
        for name, triples in self.splits.items():
            if name in self.observed_splits:
                observed_triples.append(triples)
            else:
                held_out_triples.append(triples)
        cardinality_prior = CardinalityPrior(
            torch.cat(observed_triples), torch.cat(held_out_triples), self.scorer.relation_count
        )
        return EntityTask(
            self.scorer,
            self.all_triples,
            self.temperatures["entity"],
            calibrated_scorer=self.components.calibrated_scorer,
            uses_reranker=self.uses_reranker,
            cardinality_prior=cardinality_prior,
            false_triples=self.components.false_triples,
        )

    @cached_property
    def relation_task(self) -> RelationTask:
        """The task that answers relation queries."""
        return RelationTask(
            self.scorer,
            self.all_triples,
            self.temperatures["relation"],
            entity_task=self.entity_task,
            false_triples=self.components.false_triples,
        )

    def require_embeddings(self) -> None:
        """Raise GnnlitError if the run was transferred to a graph that it has no embeddings for."""
        if not self.has_embeddings:
            raise GnnlitError(NO_EMBEDDINGS_MESSAGE)

    def without_splits(self, split_names: Iterable[str]) -> Self:
        """Return a state in which the held-out `split_names` are empty, and so filter no answer.

        It shares this state's model and reranker.
        """
        empty_splits = dict.fromkeys(split_names, self.all_triples[:0])
        return replace(self, splits=self.splits | empty_splits)

    def copy_without_caches(self) -> Self:
        """Return an equal state that loads its own saved components, for use by another thread."""
        if isinstance(self.components, SavedComponents):
            return replace(self, components=replace(self.components))
        return replace(self)


def load_state(directory: RunDirectory, device_name: str) -> InferenceState:
    """Load the names, triples and first-stage scorer of the finished run in `directory`.

    Args:
        directory: The run directory.
        device_name: "cpu", "cuda", or "auto", which falls back to the CPU if the GPU is too small.
    """
    settings = load_settings(directory)
    names = load_names(directory)
    relation_names = list(map(get_local_name, names.relation_identifiers))
    temperatures = {
        task_name: torch.tensor(values or [math.nan]).expand(2 * len(relation_names))
        for task_name, values in load_temperatures(directory).items()
    }
    observed_splits = load_observed_splits(directory)
    splits = load_splits(directory)
    observed_triples = torch.cat([splits[name] for name in observed_splits])
    scorer = run_with_cpu_fallback(
        partial(load_scorer, directory, settings, observed_triples), device_name
    )
    return InferenceState(
        directory=directory,
        settings=settings,
        entities=Vocabulary("entity", names.entity_identifiers, names.entity_names),
        relations=Vocabulary(
            "relation", names.relation_identifiers, relation_names, names.attribute_types
        ),
        splits=splits,
        observed_splits=observed_splits,
        scorer=scorer,
        temperatures=temperatures,
        components=SavedComponents(
            directory, settings, scorer, observed_triples, splits["valid"], is_measured=False
        ),
    )


def load_measured_state(state: InferenceState) -> InferenceState:
    """Load the run's other model, which was trained on the training split alone, for evaluation.

    Entities that were added after training are dropped.
    """
    splits = {name: state.splits[name] for name in ("train", *HELD_OUT_SPLITS)}
    device = state.scorer.entities.device
    scorer = load_scorer(state.directory, state.settings, splits["train"], device, measured=True)
    return replace(
        state,
        entities=state.entities.truncate(scorer.entity_count),
        splits=splits,
        observed_splits=("train",),
        scorer=scorer,
        components=SavedComponents(
            state.directory,
            state.settings,
            scorer,
            splits["train"],
            splits["valid"],
            is_measured=True,
        ),
        new_entity_features=None,
    )
