"""The base class of signals: feature extractors for a query and one candidate answer."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from gnnlit.evidence.array_validation import reject_unknown_arrays
from gnnlit.evidence.candidates import CandidateBatch, QueryBatch
from gnnlit.evidence.graph_index import GraphIndex
from gnnlit.evidence.reasons import Reason, TripleFormatter
from gnnlit.roles import Role
from gnnlit.settings import Settings

LearnedArrays = dict[str, np.ndarray]


class Signal(Role):
    """A feature extractor for the ranker; `class Custom(Signal, name="custom")` registers one.

    A subclass must implement `measure`, and then joins every later run. The constructor only
    stores its arguments: call `ensure_fitted` before `measure`, `propose` or `reason`.

    Attributes:
        known: The `GraphIndex` of the triples and literals that the signal may read.
        learned: The arrays from `learn`. They are reused when some triples are masked or added.
        columns: The names of the features. A signal with none is omitted.
        reads_vectors: Whether it reads the embeddings, which were trained on every training triple.
        learns_entities: Whether `learned` refers to entity IDs, and so is refitted on a graph of
            other entities.
        learned_keys: The keys that a saved `learned` may have; None allows any.
    """

    registry: ClassVar[dict[str, Any]] = {}
    title = "signal"
    columns: Sequence[str] = ("value",)
    reads_vectors: ClassVar[bool] = False
    learns_entities: ClassVar[bool] = False
    learned_keys: ClassVar[tuple[str, ...] | None] = None

    def __init__(
        self, known: GraphIndex, settings: Settings, learned: LearnedArrays | None = None
    ) -> None:
        """Store the graph, the signal's settings and any `learned` arrays of an earlier fit."""
        self.known = known
        self.bind_settings(settings)
        self.learned = learned or {}
        self._is_fitted = learned is not None

    @classmethod
    def get_selected_names(cls, settings: Settings) -> tuple[str, ...]:
        """Return the names of the signals that a run with `settings` uses."""
        return settings.signals

    @classmethod
    def from_state(cls, graph: GraphIndex, settings: Settings, state: LearnedArrays) -> Self:
        """Restore a signal on the `graph` that its `state` was exported from.

        Raises:
            ValueError: If `state` has an unknown key, or an array that is invalid for `graph`.
        """
        signal = cls(graph, settings, state)
        if cls.learned_keys is not None:
            reject_unknown_arrays(signal.learned, cls.learned_keys)
        if signal.columns:
            signal.check_learned()
        return signal

    def export_state(self) -> LearnedArrays:
        """Return the arrays to save with the run, which `from_state` restores."""
        return self.ensure_fitted().learned

    def ensure_fitted(self, relations: ArrayLike = ()) -> Self:
        """Fit whatever the signal lacks to describe queries of `relations`, and return the signal.

        This calls `learn` once, unless the constructor was given its result. Only a signal with a
        model per relation reads `relations`.
        """
        if not self._is_fitted:
            if self.columns:
                self.learned = self.learn()
            self._is_fitted = True
        return self

    def learn(self) -> LearnedArrays:
        """Fit arrays to `self.known`. They become `self.learned`, and are saved with the run."""
        return {}

    def check_learned(self) -> None:
        """Raise ValueError if `self.learned`, as read from a file, is invalid for `self.known`."""

    def measure(self, pairs: CandidateBatch) -> np.ndarray:
        """Compute features [P, len(columns)], or [P] for one column. The ranker scales them."""
        raise NotImplementedError

    def propose(self, asked: QueryBatch, count: int) -> np.ndarray | None:
        """Retrieve candidates [B, about count] for the queries `asked`: best first, -1 padded."""
        return None

    def reason(self, head: int, relation: int, tail: int, say: TripleFormatter) -> Reason | None:
        """Explain the signal's value for one triple, citing its evidence. `say` formats names."""
        return None


def log_scale_in_place(values: np.ndarray, scales: ArrayLike) -> np.ndarray:
    """Replace `values` [P, C] by log(1 + values / scales), with one scale or one per column."""
    values /= np.asarray(scales, np.float32)
    values += 1
    return np.log(values, out=values)  # several times faster than log1p
