"""The entry point of tuning: the search, the final run and its configuration file."""

import json
import math
import os
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import pandas as pd

from gnnlit.data.sources import load_graph_and_vectors
from gnnlit.data.vectors import VectorSource
from gnnlit.errors import GnnlitError
from gnnlit.experiments.tuning.comparison import SeedComparison
from gnnlit.experiments.tuning.journal import TrialJournal
from gnnlit.experiments.tuning.trials import Trial, TrialRunner
from gnnlit.inference.run import Run
from gnnlit.pipeline.options import split_options
from gnnlit.pipeline.output_directory import DEFAULT_RUNS_DIRECTORY, lock_output_directory
from gnnlit.pipeline.status import report_graph_summary
from gnnlit.pipeline.train import run_training
from gnnlit.process import tuned_environment
from gnnlit.settings import Settings
from gnnlit.storage.fingerprints import compute_fingerprints
from gnnlit.storage.settings_comparison import dump_requested_settings
from gnnlit.training.distributed import is_distributed_launch
from gnnlit.training.planning import validate_memory_limit
from gnnlit.training.recipes import is_reranking_requested, validate_settings
from gnnlit.utils.progress import use_progress

CONFIG_FILE = "config.toml"


@dataclass(frozen=True, eq=False)
class Tuning:
    """The results of `tune`.

    Attributes:
        run: The final run.
        config: The path of a TOML file of its settings, for `train`.
        values: The settings that differ from the recipe's: none, unless they won clearly.
        gain: The best trial's gain over the defaults in validation MRR, on seeds that the search
            did not use.
        noise: The standard deviation of the validation MRR between seeds, if there are several.
        verdict: The conclusion, in a few sentences.
        trials: A row for each trial, with its settings, seed, outcome, MRR and seconds.
    """

    run: Run
    config: Path
    values: dict[str, Any]
    gain: float
    noise: float | None
    verdict: str
    trials: pd.DataFrame

    def summary(self) -> dict[str, Any]:
        """Return the results as a JSON-serialisable dictionary."""
        return {
            "run": str(self.run.path),
            "config": str(self.config),
            "values": self.values,
            "gain": self.gain,
            "noise": self.noise,
            "verdict": self.verdict,
            "trials": len(self.trials),
            "valid": self.run.metrics["valid"],
            "test": self.run.metrics["test"],
        }


@tuned_environment()
def tune(
    source: Any,
    *,
    minutes: float,
    out: str | os.PathLike[str] | None = None,
    progress: bool = True,
    config: str | Path | None = None,
    vectors: VectorSource = None,
    memory: float | None = None,
    **options: Any,
) -> Tuning:
    """Search for settings that beat the defaults on the validation triples, and train with them.

    Args:
        source: A `KnowledgeGraph`, or anything that `load_graph` reads.
        minutes: The time budget of the search and the final run, with that of interrupted calls.
        out: The run directory; by default runs/NAME-tuned. An interrupted search in it is resumed.
        progress: Whether to report on standard error.
        config, vectors, memory, options: As for `train`. A setting that is given is not searched.
    """
    requested, read_options = split_options(options, config)
    _validate_tuning_request(requested, minutes, memory)
    from gnnlit.experiments.tuning.search import run_search  # it imports Optuna

    graph, entity_vectors = load_graph_and_vectors(source, vectors, requested.seed, read_options)
    if len(graph.test) and is_reranking_requested(requested):  # as `train` does
        graph = graph.with_valid(seed=requested.seed)
    if not len(graph.valid):
        raise GnnlitError(
            f"{graph.source} has no validation triples to compare settings on. Add valid.txt, or "
            "give one file and a --holdout above 0."
        )
    run_path = out or DEFAULT_RUNS_DIRECTORY / f"{Path(graph.source).name.split('.')[0]}-tuned"
    with use_progress(progress):
        with lock_output_directory(run_path, "", resume=True) as directory:
            fingerprints = compute_fingerprints(graph, entity_vectors)
            journal = TrialJournal(directory.path, fingerprints, requested, minutes)
            if not journal.is_closed:
                report_graph_summary(graph)
                runner = TrialRunner(graph, entity_vectors, requested, memory, directory.path)
                run_search(runner, journal, 60 * minutes)
                del runner  # frees its cached inputs for the final run
        comparison = SeedComparison.from_journal(journal, requested.seed)
        settings = requested.with_values(**comparison.accepted_overrides)
        run = run_training(
            graph,
            settings,
            {},
            out=run_path,
            resume=True,
            vectors=entity_vectors,
            memory=memory,
            report_graph=False,
        )
    if not directory.has_file(CONFIG_FILE):
        directory.write_text(CONFIG_FILE, _format_toml(dump_requested_settings(settings)))
    return Tuning(
        run=run,
        config=directory.path / CONFIG_FILE,
        values=comparison.accepted_overrides,
        gain=comparison.gain,
        noise=comparison.pooled_std,
        verdict=comparison.format_conclusion(),
        trials=_build_trial_table(journal.trials),
    )


def _validate_tuning_request(
    requested: Settings, minutes: float, memory_gigabytes: float | None
) -> None:
    """Raise if an argument is invalid, Optuna is missing, or the process runs under torchrun."""
    if not (minutes > 0 and math.isfinite(minutes)):
        raise GnnlitError(f"The time for tuning must be above 0 minutes, not {minutes}.")
    if is_distributed_launch():
        raise GnnlitError("Only `train` can be distributed. Start tuning without torchrun.")
    if find_spec("optuna") is None:
        raise GnnlitError(
            'Tuning needs Optuna. In the gnnlit directory, run: pip install ".[tune]"'
        )
    validate_settings(requested)
    validate_memory_limit(memory_gigabytes)


def _build_trial_table(trials: list[Trial]) -> pd.DataFrame:
    """Tabulate each trial's seed, outcome, validation MRR, duration and overridden settings."""
    return pd.DataFrame(
        {
            "seed": trial.seed,
            "outcome": trial.outcome,
            "mrr": trial.valid_mrr,
            "seconds": trial.seconds,
            **trial.overrides,
        }
        for trial in trials
    )


def _format_toml(values: dict[str, Any]) -> str:
    """Format a flat dictionary as TOML, without the keys whose value is None.

    Numbers, strings, Booleans and lists of them have the same syntax in TOML as in JSON.
    """
    return "".join(
        f"{name} = {json.dumps(value, ensure_ascii=False)}\n"
        for name, value in values.items()
        if value is not None
    )
