"""The base class of the signals that fit a separate model for each relation."""

import re
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from gnnlit.evidence.array_validation import reject_unknown_arrays
from gnnlit.evidence.graph_index import GraphIndex
from gnnlit.evidence.signals.base import LearnedArrays, Signal
from gnnlit.settings import Settings

MAX_SAVED_MODEL_BYTES = (
    8 << 20
)  # per signal; `ensure_fitted` refits the rarer relations after loading
_MODEL_KEY_PATTERN = re.compile(r"relation\.([0-9]+)\.(.+)")


class PerRelationSignal(Signal):
    """A signal with a model for each directed relation, which `ensure_fitted(relations)` fits.

    The models are saved with the run, but are kept out of `learned`. A model is fitted to its
    relation's triples as labels, so reusing it on a graph that masks some would leak them.
    """

    model_keys: ClassVar[tuple[str, ...]]  # the names of one model's arrays

    def __init__(
        self, known: GraphIndex, settings: Settings, learned: LearnedArrays | None = None
    ) -> None:
        """Store the arguments, dropping any per-relation models from `learned`."""
        if learned is not None:
            learned = {
                key: array
                for key, array in learned.items()
                if not _MODEL_KEY_PATTERN.fullmatch(key)
            }
        super().__init__(known, settings, learned)
        self._models: dict[int, LearnedArrays] = {}

    def fit_relation_model(self, relation: int) -> LearnedArrays:
        """Fit one directed relation's model to `self.known`, and return its arrays."""
        raise NotImplementedError

    def validate_relation_model(self, model: LearnedArrays) -> None:
        """Raise ValueError if `model`, as read from a file, is invalid for `self.known`."""
        raise NotImplementedError

    def select_model_relation(self, query_relation: int) -> int | None:
        """Return the relation whose model describes queries of `query_relation`, if one does."""
        return query_relation

    def ensure_fitted(self, relations: ArrayLike = ()) -> Self:
        """Fit `learned`, and the missing models that queries of `relations` need."""
        super().ensure_fitted()
        for query_relation in np.unique(relations).tolist():
            relation = self.select_model_relation(query_relation)
            if relation is not None and relation not in self._models:
                # Two threads may both fit it, with the same result.
                self._models[relation] = self.fit_relation_model(relation)
        return self

    def get_relation_model(self, relation: int) -> LearnedArrays:
        """Return the arrays of a relation's model, or raise RuntimeError if it is not fitted."""
        if relation not in self._models:
            raise RuntimeError(
                f"{type(self).__name__} has no model for relation {relation}; "
                f"call ensure_fitted([{relation}]) first."
            )
        return self._models[relation]

    def export_state(self) -> LearnedArrays:
        """Return `learned` and the most frequent relations' models, fitting any that are missing.

        The models have keys "relation.<ID>.<array>", and take at most `MAX_SAVED_MODEL_BYTES`.
        """
        state = dict(super().export_state())
        byte_count = 0
        for relation in np.argsort(-self.known.relation_triple_counts, kind="stable").tolist():
            if self.select_model_relation(relation) != relation:
                continue
            model = self.ensure_fitted([relation]).get_relation_model(relation)
            byte_count += sum(array.nbytes for array in model.values())
            if byte_count > MAX_SAVED_MODEL_BYTES:
                break
            state.update({f"relation.{relation}.{name}": array for name, array in model.items()})
        return state

    @classmethod
    def from_state(cls, graph: GraphIndex, settings: Settings, state: LearnedArrays) -> Self:
        """Restore `learned` and the saved per-relation models, raising ValueError if invalid."""
        signal = super().from_state(graph, settings, state)
        for key, array in state.items():
            if match := _MODEL_KEY_PATTERN.fullmatch(key):
                signal._models.setdefault(int(match[1]), {})[match[2]] = array
        for relation, model in signal._models.items():
            if relation >= 2 * graph.relation_count:
                raise ValueError(
                    f"there is a model for relation {relation}; expected IDs below "
                    f"{2 * graph.relation_count}"
                )
            try:
                reject_unknown_arrays(model, cls.model_keys)
                signal.validate_relation_model(model)
            except ValueError as error:
                raise ValueError(f"in the model for relation {relation}, {error}") from None
        return signal
