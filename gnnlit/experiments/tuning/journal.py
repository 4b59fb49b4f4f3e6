"""The journal of a search's trials: tuning.json, in the directory of the final run."""

from pathlib import Path
from typing import Any, Self

from pydantic import Field

from gnnlit.errors import GnnlitError
from gnnlit.experiments.schema import StoredExperiment
from gnnlit.experiments.tuning.trials import Trial, TrialOutcome
from gnnlit.settings import Settings
from gnnlit.storage.file_store import FileStore
from gnnlit.storage.fingerprints import Fingerprints
from gnnlit.storage.layout import MANIFEST_FILE, TUNING_FILE
from gnnlit.storage.schema.base import StoredRecord
from gnnlit.storage.settings_comparison import dump_requested_settings


class StoredTrial(StoredRecord):
    """The schema of a trial in tuning.json. `Trial` describes the fields."""

    overrides: dict[str, Any] = Field(alias="values")
    seed: int = Field(alias="seed")
    outcome: TrialOutcome = Field(alias="outcome")
    valid_mrr: float | None = Field(alias="mrr")
    learning_curve: list[tuple[int, float]] = Field(alias="curve")
    seconds: float = Field(alias="seconds")

    @classmethod
    def from_trial(cls, trial: Trial) -> Self:
        """Convert `trial` to its stored form, which omits the error message."""
        return cls(
            values=trial.overrides,
            seed=trial.seed,
            outcome=trial.outcome,
            mrr=trial.valid_mrr,
            curve=list(trial.learning_curve.items()),
            seconds=trial.seconds,
        )

    def to_trial(self) -> Trial:
        """Convert this stored record to a `Trial`."""
        return Trial(
            overrides=self.overrides,
            seed=self.seed,
            outcome=self.outcome,
            valid_mrr=self.valid_mrr,
            learning_curve=dict(self.learning_curve),
            seconds=self.seconds,
        )


class StoredJournal(StoredExperiment):
    """The schema of tuning.json.

    Attributes:
        minutes: The time budget.
        trials: The trials, in the order in which they ran.
    """

    minutes: float = Field(alias="minutes")
    trials: list[StoredTrial] = Field(alias="trials")


class TrialJournal:
    """The trials of a search, which are saved after each one so that the search can be resumed.

    Attributes:
        trials: The trials so far, in the order in which they ran.
        is_closed: Whether the final run has started, after which no trial may be added.
    """

    def __init__(
        self, path: Path, fingerprints: Fingerprints, requested: Settings, minutes: float
    ) -> None:
        """Open the journal in the directory `path`, with the trials of an earlier call if any.

        Raises:
            GnnlitError: The directory has an untuned run, or a search with another setup.
        """
        self._store = FileStore(path)
        self._fingerprints = fingerprints
        self._setting_values = dump_requested_settings(requested)
        self._minutes = minutes
        self.trials: list[Trial] = []
        self.is_closed = self._store.has_file(MANIFEST_FILE)
        if self._store.has_file(TUNING_FILE):
            self.trials = self._read_trials()
        elif self.is_closed:
            raise GnnlitError(f"{path} contains a run that was not tuned. Choose another --out.")

    @property
    def elapsed_seconds(self) -> float:
        """The total duration of the trials."""
        return sum(trial.seconds for trial in self.trials)

    def add_trial(self, trial: Trial) -> None:
        """Append `trial`, and rewrite the journal's file atomically."""
        self.trials.append(trial)
        journal = StoredJournal.model_validate(
            {
                "data": self._fingerprints,
                "settings": self._setting_values,
                "minutes": self._minutes,
                "trials": list(map(StoredTrial.from_trial, self.trials)),
            }
        )
        self._store.write_json(TUNING_FILE, journal.to_json())

    def find_trial(self, overrides: dict[str, Any], seed: int) -> Trial | None:
        """Return the first trial that ran with exactly these setting `overrides` and `seed`."""
        return next(
            (trial for trial in self.list_trials(seed) if trial.overrides == overrides), None
        )

    def list_trials(self, seed: int) -> list[Trial]:
        return [trial for trial in self.trials if trial.seed == seed]

    def find_best_trial(self, seed: int) -> Trial:
        """Return the trial of `seed` with the highest validation MRR. The defaults win a tie."""
        return max(self.list_trials(seed), key=lambda trial: trial.valid_mrr or 0.0)

    def _read_trials(self) -> list[Trial]:
        """Read the saved trials, or raise if the data, settings or an exhausted budget differ."""
        path = self._store.path
        saved: StoredJournal = self._store.read_json(TUNING_FILE, StoredJournal)
        saved.validate_same_setup(path, self._fingerprints, self._setting_values)
        if self.is_closed and saved.minutes != self._minutes:
            raise GnnlitError(
                f"{path} has ended its search of {saved.minutes:g} minutes. For a new one, choose "
                "another --out."
            )
        return [trial.to_trial() for trial in saved.trials]
