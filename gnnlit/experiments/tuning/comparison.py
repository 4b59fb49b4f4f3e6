"""The comparison of a search's best trial with the default settings, over several seeds."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from gnnlit.experiments.tuning.journal import TrialJournal
from gnnlit.utils.formatting import format_count


@dataclass(frozen=True)
class SeedComparison:
    """The validation MRR of the defaults and of the best trial, paired by seed.

    The first seed is the one that the search used, so its MRR is biased in the best trial's favour.

    Attributes:
        best_overrides: The settings of the best trial that differ from the defaults.
        default_mrrs: The MRR of the defaults for each seed.
        best_mrrs: The MRR with `best_overrides` for each seed.
    """

    best_overrides: dict[str, Any]
    default_mrrs: list[float]
    best_mrrs: list[float]

    @classmethod
    def from_journal(cls, journal: TrialJournal, search_seed: int) -> Self:
        """Pair the default trials with the best trial's repeats. An unfinished trial has MRR 0."""
        best_overrides = journal.find_best_trial(search_seed).overrides
        default_mrrs = []
        best_mrrs = []
        for default_trial in [trial for trial in journal.trials if not trial.overrides]:
            if best_trial := journal.find_trial(best_overrides, default_trial.seed):
                default_mrrs.append(default_trial.valid_mrr or 0.0)
                best_mrrs.append(best_trial.valid_mrr or 0.0)
        return cls(best_overrides, default_mrrs, best_mrrs)

    @property
    def gain(self) -> float:
        """The best trial's mean gain in MRR, on the seeds that the search did not use."""
        gains = np.subtract(self.best_mrrs, self.default_mrrs)[1:]
        return float(gains.mean()) if len(gains) else 0.0

    @property
    def pooled_std(self) -> float | None:
        """The pooled standard deviation of the MRR between seeds, or None with only one seed."""
        if len(self.default_mrrs) < 2:
            return None
        return float(np.var([self.default_mrrs, self.best_mrrs], axis=1, ddof=1).mean() ** 0.5)

    @property
    def accepted_overrides(self) -> dict[str, Any]:
        """`best_overrides` if their gain exceeds `pooled_std` on both sets of seeds, or else {}."""
        min_gain = min(self.gain, self.best_mrrs[0] - self.default_mrrs[0])
        if self.pooled_std is not None and min_gain > self.pooled_std:
            return self.best_overrides
        return {}

    def format_conclusion(self) -> str:
        """State in a few sentences whether the tuned settings or the defaults win, and why."""
        if self.pooled_std is None:
            return (
                "The time was too short for a search, so the run has the defaults. Their valid MRR "
                f"is {self.default_mrrs[0]:.4f}. Give more --minutes."
            )
        noise_clause = f"the noise between seeds is {self.pooled_std:.4f}"
        if not self.best_overrides:
            return (
                f"No trial beat the defaults' valid MRR of {self.default_mrrs[0]:.4f}, so the run "
                f"has them. The gain is 0, and {noise_clause}."
            )
        other_seeds = format_count(len(self.best_mrrs) - 1, "other seed")
        winner = "the tuned settings" if self.accepted_overrides else "the defaults"
        return (
            f"The best trial has a valid MRR of {self.best_mrrs[0]:.4f}, and the defaults "
            f"{self.default_mrrs[0]:.4f}. On {other_seeds} its gain is {self.gain:+.4f}, and "
            f"{noise_clause}. So the run has {winner}."
        )
