"""A set of signals on one graph, which generates candidates and extracts their features."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Self, TypeVar

import numpy as np
import torch

from gnnlit.errors import GnnlitError
from gnnlit.evidence.adjacency import RelationalCsr, get_neighbours
from gnnlit.evidence.candidates import CandidateBatch, QueryBatch
from gnnlit.evidence.graph_index import GraphIndex
from gnnlit.evidence.signals import LearnedArrays, Signal
from gnnlit.kernels.cpu.jit import jit_serial
from gnnlit.kernels.cpu.search import lower_bound
from gnnlit.settings import Settings

SignalColumns = dict[str, list[str]]  # column names by signal name
T = TypeVar("T")
MIN_THREADED_WORK_ITEMS = 32  # queries to describe, or triples to fit to


@dataclass(frozen=True, eq=False)
class FeatureExtractor:
    """Fitted signals, and the layout of their columns in the feature matrix.

    Attributes:
        graph: The triples and literals that the signals read.
        settings: The run's settings.
        columns: Each signal's column names, in the order of the feature matrix.
        signals: The signals by name. One that has no input on this graph is absent, and its
            columns are zero.
    """

    graph: GraphIndex
    settings: Settings
    columns: SignalColumns
    signals: dict[str, Signal]

    @classmethod
    def fit(
        cls,
        graph: GraphIndex,
        settings: Settings,
        signal_names: Iterable[str],
        learned: Mapping[str, LearnedArrays] | None = None,
    ) -> Self:
        """Fit the named signals to `graph`, except those whose arrays are given in `learned`.

        The columns of the signals that read entity embeddings come last.
        """
        ordered_names = sorted(signal_names, key=_reads_embeddings)
        signals = _fit_signals(graph, settings, ordered_names, learned or {})
        columns = {name: list(signal.columns) for name, signal in signals.items()}
        return cls(graph, settings, columns, signals)

    @classmethod
    def restore(
        cls,
        graph: GraphIndex,
        settings: Settings,
        columns: SignalColumns,
        states: Mapping[str, LearnedArrays],
    ) -> Self:
        """Rebuild an extractor from `export_state`'s result, on the graph that it was fitted to.

        A signal that is missing from `states` is fitted.

        Raises:
            ValueError: If a signal's state is inconsistent with `graph`.
        """
        signals = {}
        for name in columns:
            signal_class = Signal.get_registered_class(name)
            if name in states:
                signal = signal_class.from_state(graph, settings, states[name])
            else:
                signal = signal_class(graph, settings, None)
            if signal.columns:
                signals[name] = signal.ensure_fitted()
        return cls(graph, settings, columns, signals)

    def export_state(self) -> dict[str, LearnedArrays]:
        """Return the arrays that `restore` needs, by signal name."""
        return {name: signal.export_state() for name, signal in self.signals.items()}

    @property
    def learned(self) -> dict[str, LearnedArrays]:
        """Each signal's fitted arrays that may be reused on other triples, by signal name."""
        return {name: signal.learned for name, signal in self.signals.items()}

    def with_graph(
        self, graph: GraphIndex, learned: Mapping[str, LearnedArrays] | None = None
    ) -> Self:
        """Return an extractor with the same columns, whose signals read `graph`.

        Args:
            graph: The new graph.
            learned: The fitted arrays to reuse, by default `self.learned`. A signal that is
                missing from it is fitted to `graph`.
        """
        reused = self.learned if learned is None else learned
        signals = _fit_signals(graph, self.settings, list(self.columns), reused)
        return replace(self, graph=graph, signals=signals)

    def select_inductive_signals(self) -> Self:
        """Drop the signals that read entity embeddings. The columns left are a prefix of all."""
        return self.select_signals([name for name in self.columns if not _reads_embeddings(name)])

    def select_signals(self, names: Collection[str]) -> Self:
        """Return an extractor with only the signals in `names`, in their present order."""
        columns = {name: self.columns[name] for name in self.columns if name in names}
        signals = {name: self.signals[name] for name in columns if name in self.signals}
        return replace(self, columns=columns, signals=signals)

    @property
    def column_slices(self) -> dict[str, slice]:
        """The slice of the feature matrix's columns for each signal, a named group of features."""
        slices = {}
        start = 0
        for name, column_names in self.columns.items():
            slices[name] = slice(start, start + len(column_names))
            start += len(column_names)
        return slices

    @property
    def feature_count(self) -> int:
        """The number of columns in the feature matrix."""
        return sum(map(len, self.columns.values()))

    def generate_candidates(
        self,
        queries: QueryBatch,
        proposal_counts: np.ndarray,
        initial_candidates: np.ndarray | None = None,
    ) -> CandidateBatch:
        """Collect each query's candidates from the signals, without duplicates or known answers.

        Args:
            queries: The B queries.
            proposal_counts: About how many entities each signal proposes per query, of shape [B].
            initial_candidates: Entity ids to list first, of shape [B, K] and padded with -1.
        """
        if initial_candidates is None:
            initial_candidates = np.empty((len(queries), 0), np.int64)
        blocks = [initial_candidates]
        for count in np.unique(proposal_counts).tolist():
            rows = np.flatnonzero(proposal_counts == count)
            for proposals in self._collect_proposals(queries.select(rows), count):
                block = np.full((len(queries), proposals.shape[1]), -1)
                block[rows] = proposals
                blocks.append(block)
        candidates = np.hstack(blocks)
        _mask_duplicates_and_known_answers(
            self.graph.adjacency, queries.heads, queries.relations, candidates
        )
        return CandidateBatch.from_padded(queries, candidates)

    def extract_features(self, candidates: CandidateBatch) -> np.ndarray:
        """Compute the float32 feature matrix of `candidates`, of shape [pair_count, feature_count].

        A value that a signal gives as NaN or infinite becomes 0.
        """
        features = np.zeros((len(candidates), self.feature_count), np.float32)
        if not len(candidates):
            return features
        column_slices = self.column_slices

        def write_signal_columns(name: str) -> None:
            values = (
                self.signals[name].ensure_fitted(candidates.queries.relations).measure(candidates)
            )
            output = features[:, column_slices[name]]
            output[:] = _validate_signal_values(name, values, *output.shape)

        _map_signals_in_threads(write_signal_columns, list(self.signals), len(candidates.queries))
        return features

    def _collect_proposals(self, queries: QueryBatch, count: int) -> list[np.ndarray]:
        """Return a padded matrix [B, about `count`] of entity ids from each signal that has one."""

        def propose_entities(name: str) -> np.ndarray | None:
            return self.signals[name].ensure_fitted(queries.relations).propose(queries, count)

        proposals = _map_signals_in_threads(propose_entities, list(self.signals), len(queries))
        return [matrix for matrix in proposals if matrix is not None]


def _reads_embeddings(signal_name: str) -> bool:
    """Return whether the registered signal `signal_name` reads the trained entity embeddings."""
    return Signal.get_registered_class(signal_name).reads_vectors


def _map_signals_in_threads(
    function: Callable[[str], T], signal_names: Sequence[str], work_item_count: int
) -> list[T]:
    """Call `function` with each signal name, and return the results in order.

    The calls are concurrent if `work_item_count`, the number of triples or queries that each one
    processes, is large enough. They use as many threads as PyTorch does, since the signals'
    compiled loops release the GIL.
    """
    thread_count = min(torch.get_num_threads(), len(signal_names))
    if thread_count <= 1 or work_item_count < MIN_THREADED_WORK_ITEMS:
        return [function(name) for name in signal_names]
    with ThreadPoolExecutor(thread_count) as pool:
        return list(pool.map(function, signal_names))


def _fit_signals(
    graph: GraphIndex,
    settings: Settings,
    signal_names: Sequence[str],
    learned: Mapping[str, LearnedArrays],
) -> dict[str, Signal]:
    """Construct and fit the named signals, each of which computes a group of ranking features.

    A signal that has an entry in `learned` reuses those fitted arrays instead of computing them.
    One that has no feature columns on `graph` is omitted from the result.
    """

    def fit_signal(name: str) -> Signal:
        return Signal.get_registered_class(name)(graph, settings, learned.get(name)).ensure_fitted()

    needs_fitting = any(name not in learned for name in signal_names)
    work_item_count = len(graph.triples) if needs_fitting else 0  # 0 disables the threads
    # The first signal runs serially, because it builds the cached indexes that all of them read.
    signals = [fit_signal(name) for name in signal_names[:1]]
    signals += _map_signals_in_threads(fit_signal, signal_names[1:], work_item_count)
    return {
        name: signal for name, signal in zip(signal_names, signals, strict=True) if signal.columns
    }


def _validate_signal_values(
    signal_name: str, values: np.ndarray, pair_count: int, column_count: int
) -> np.ndarray:
    """Return a signal's `values` as [pair_count, column_count], with non-finite values set to 0.

    Raises:
        GnnlitError: If `values` has neither that shape nor, for one column, shape [pair_count].
    """
    values = np.asarray(values)
    expected_shape = (pair_count, column_count)
    is_single_column = column_count == 1 and values.shape == (pair_count,)
    if values.shape != expected_shape and not is_single_column:
        raise GnnlitError(
            f"The signal {signal_name!r} returned values of shape {values.shape} from `measure`; "
            f"expected {expected_shape}: a row for each pair, and a column for each name in its "
            "`columns`."
        )
    values = values.reshape(expected_shape)
    is_finite = np.isfinite(values)
    return values if is_finite.all() else np.where(is_finite, values, 0)


@jit_serial
def _mask_duplicates_and_known_answers(
    adjacency: RelationalCsr, heads: np.ndarray, relations: np.ndarray, candidates: np.ndarray
) -> None:
    """Overwrite with -1 each repeated entity and known answer in the rows of `candidates` [B, K].

    Row i belongs to the query (heads[i], relations[i], ?), whose answers are in `adjacency`.
    """
    last_seen_row = np.full(len(adjacency.group_offsets), -1, np.int32)
    for row in range(len(candidates)):
        answers = get_neighbours(adjacency, heads[row], relations[row])
        for column, entity in enumerate(candidates[row]):
            if entity < 0:
                continue
            index = lower_bound(answers, 0, len(answers), entity)
            is_known_answer = index < len(answers) and answers[index] == entity
            if last_seen_row[entity] == row or is_known_answer:
                candidates[row, column] = -1
            last_seen_row[entity] = row
