"""One trial of a search: training the model and the reranker, and ranking the validation split."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch

from gnnlit.data import KnowledgeGraph
from gnnlit.errors import GnnlitError
from gnnlit.evaluation import QueryScorer
from gnnlit.evaluation.ranking import evaluate_splits
from gnnlit.evidence.fitting import fit_feature_extractor, fit_reranker
from gnnlit.features.inputs import Inputs
from gnnlit.settings import ResolvedSettings, Settings
from gnnlit.training import GraphStatistics, Trainer, resolve_settings
from gnnlit.training.planning import plan_training
from gnnlit.utils.hardware import translate_gpu_memory_errors
from gnnlit.utils.progress import ProgressListener, use_progress

# Trials of different lengths are compared at the same fractions of their epochs.
QUARTER_COUNT = 4

# "poor" means pruned, and "too slow" timed out. The values are stored and shown to the user.
TrialOutcome = Literal["complete", "poor", "too slow", "failed"]
Pruner = Callable[[int, float], bool]  # (quarter, validation MRR) -> whether to stop


@dataclass
class Trial:
    """The settings and the result of one training in a search.

    Attributes:
        overrides: The searched settings' values; empty for the defaults.
        seed: The random seed.
        outcome: How the trial ended.
        valid_mrr: The final validation MRR, or None unless the trial is complete.
        learning_curve: The decoder's validation MRR, by the quarter of the epochs.
        seconds: The duration.
        error_message: The cause of a failure. It is not saved.
    """

    overrides: dict[str, Any]
    seed: int
    outcome: TrialOutcome = "complete"
    valid_mrr: float | None = None
    learning_curve: dict[int, float] = field(default_factory=dict)
    seconds: float = 0.0
    error_message: str = ""


class _TrialStoppedError(Exception):
    """Stops the training of a trial that is pruned or has timed out."""

    def __init__(self, outcome: TrialOutcome) -> None:
        super().__init__(outcome)
        self.outcome = outcome


class _TrialMonitor(ProgressListener):
    """Records a trial's learning curve, and stops its training on a timeout or when pruned."""

    def __init__(self, timeout_seconds: float, should_prune: Pruner | None) -> None:
        self.learning_curve: dict[int, float] = {}
        self._timeout_seconds = timeout_seconds
        self._should_prune = should_prune
        self._start_time = time.monotonic()

    @property
    def elapsed_seconds(self) -> float:
        return time.monotonic() - self._start_time

    def on_progress(self, fraction: float, description: str) -> None:
        """Check the timeout after each training step."""
        if not description:  # only an epoch's report has one, and `on_epoch_end` has just checked
            self._check_timeout(projected_seconds=0.0)

    def on_epoch_end(self, trainer: Trainer) -> None:
        """Stop the trial if the pruner rejects its validation MRR, or it is going to time out."""
        record = trainer.history[-1]
        epoch_count = trainer.settings.epochs
        quarter = math.ceil(QUARTER_COUNT * record["epoch"] / epoch_count - 0.5)  # the nearest
        if "valid_mrr" in record and quarter not in self.learning_curve:
            self.learning_curve[quarter] = record["valid_mrr"]
            if self._should_prune and self._should_prune(quarter, record["valid_mrr"]):
                raise _TrialStoppedError("poor")
        self._check_timeout(record["seconds"] * (epoch_count / record["epoch"] - 1))

    def _check_timeout(self, projected_seconds: float) -> None:
        """Stop the trial if the elapsed time and `projected_seconds` more exceed the timeout."""
        if self.elapsed_seconds + projected_seconds > self._timeout_seconds:
            raise _TrialStoppedError("too slow")


class TrialRunner:
    """Trains and validates trials on a graph. It discards the test split, even for filtering.

    Attributes:
        requested: The user's settings, which a trial's overrides extend.
    """

    def __init__(
        self,
        graph: KnowledgeGraph,
        vectors: np.ndarray | None,
        requested: Settings,
        memory_gigabytes: float | None,
        scratch_directory: Path,
    ) -> None:
        self.requested = requested
        self._graph = replace(graph, test=graph.test[:0])
        self._vectors = vectors
        self._memory_gigabytes = memory_gigabytes
        self._scratch_directory = scratch_directory
        self._splits = {"train": torch.tensor(graph.train), "valid": torch.tensor(graph.valid)}
        # Only the latest seed's are kept. No searched setting affects them.
        self._inputs_by_seed: dict[int, Inputs] = {}

    def resolve_overrides(self, overrides: dict[str, Any]) -> ResolvedSettings:
        """Apply `overrides` to the requested settings, and let the recipe choose the others."""
        statistics = GraphStatistics.from_graph(self._graph, self.requested)
        return resolve_settings(self.requested.with_values(**overrides), statistics)

    def run_trial(
        self,
        overrides: dict[str, Any],
        seed: int,
        timeout_seconds: float = math.inf,
        should_prune: Pruner | None = None,
    ) -> Trial:
        """Train with the setting `overrides` and `seed`, and measure the validation MRR.

        Args:
            overrides: The searched settings' values; empty for the defaults.
            seed: The random seed.
            timeout_seconds: Training stops once it exceeds this, or is projected to.
            should_prune: Called after each quarter of the epochs. Training stops if it is true.

        Raises:
            GnnlitError: The defaults failed. With overrides, a failure is the trial's outcome.
        """
        monitor = _TrialMonitor(timeout_seconds, should_prune)
        trial = Trial(overrides, seed, learning_curve=monitor.learning_curve)
        try:
            with translate_gpu_memory_errors(), use_progress(False):
                trainer = self._create_trainer(overrides, seed)
                with use_progress(monitor):
                    trainer.fit(on_epoch_end=lambda: monitor.on_epoch_end(trainer))
                trial.valid_mrr = self._compute_valid_mrr(trainer)
        except _TrialStoppedError as stop:
            trial.outcome = stop.outcome
        except GnnlitError as error:  # such as a loss that diverges, or too little memory
            if not overrides:
                raise
            trial.outcome = "failed"
            trial.error_message = str(error)
        trial.seconds = monitor.elapsed_seconds
        return trial

    def _create_trainer(self, overrides: dict[str, Any], seed: int) -> Trainer:
        """Create a trial's trainer, with the previous trial's encoded inputs if `seed` is equal."""
        requested = self.requested.with_values(**overrides, seed=seed)
        plan = plan_training(self._graph, requested, self._memory_gigabytes, vectors=self._vectors)
        trainer = Trainer(
            self._graph,
            plan.settings,
            self._vectors,
            scratch_directory=self._scratch_directory,
            inputs=self._inputs_by_seed.get(seed),
        )
        self._inputs_by_seed = {seed: trainer.inputs}
        return trainer

    def _compute_valid_mrr(self, trainer: Trainer) -> float:
        """Fit the reranker on the trained model if it is enabled, and return the validation MRR."""
        result = trainer.finalize()
        scorer: QueryScorer = result.scorer
        if result.settings.evidence:
            extractor = fit_feature_extractor(result.inputs, result.scorer, result.settings)
            # As in a run's metrics: see `RankerEnsemble.adapt_to_measured_model`.
            favours_inverses = self._graph.own_valid and not self._graph.own_split
            scorer, _ = fit_reranker(
                extractor, result.scorer, self._splits["valid"], favours_inverses
            )
        return evaluate_splits(scorer, self._splits, ("valid",))["valid"]["mrr"]
