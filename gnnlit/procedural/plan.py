"""The grid of models and aggregations in a study, and its execution in parallel processes."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self, TypeVar

import joblib
import pandas as pd

from gnnlit.errors import GnnlitError
from gnnlit.procedural.aggregation import DISTANCES, aggregate
from gnnlit.procedural.methods import (
    DEFAULT_DIM,
    FIRST_SEED,
    METHODS,
    UNTRAINED,
    embed,
    get_default_epochs,
    uses_literals,
)
from gnnlit.procedural.rdf2vec import require_gensim
from gnnlit.procedural.representations import LITERAL_REPRESENTATION, REPRESENTATIONS, represent
from gnnlit.procedural.rules import Rules
from gnnlit.settings import Settings
from gnnlit.utils.choices import Names, validate_choices
from gnnlit.utils.formatting import format_count
from gnnlit.utils.progress import report_status, track_progress, use_progress

Result = TypeVar("Result")
# Each key holds the values of VARIANT_COLUMNS, and each data frame one row per quality.
VectorsByVariant = dict[tuple[str, str, str, bool], pd.DataFrame]

VARIANT_COLUMNS = ["method", "representation", "distance", "head"]
SEED_STEP = 5
MIN_EPOCHS_PER_WORKER = 8000  # fewer take less time than starting a process


@dataclass(frozen=True)
class StudyPlan:
    """The models to train, how to aggregate their embeddings, and one seed per repeat.

    `models` holds (method, representation) pairs, and `aggregations` (distance, head) pairs.
    """

    models: list[tuple[str, str]]
    aggregations: list[tuple[str, bool]]
    seeds: list[int]
    dim: int
    epochs: int | None
    notes: list[str]

    @classmethod
    def from_options(
        cls,
        *,
        methods: Names | None = None,
        representations: Names = REPRESENTATIONS,
        distances: Names = tuple(DISTANCES),
        head: bool | None = None,
        repeats: int = 30,
        seed: int = FIRST_SEED,
        dim: int = DEFAULT_DIM,
        epochs: int | None = None,
    ) -> Self:
        """Validate the options and build the grid; by default the paper's Table 2 plus gnnlit.

        The untrained baseline is always included.

        Args:
            head: Whether aggregation adds the quality's own embedding; by default both ways.
            seed: That of the first repeat. Each next one is 5 higher, as in the paper's code.
            dim, epochs: As for `embed`.
        """
        if repeats < 1:
            raise GnnlitError(f"repeats must be at least 1, not {repeats}.")
        seeds = list(range(seed, seed + SEED_STEP * repeats, SEED_STEP))
        for extreme_seed in (seeds[0], seeds[-1]):  # building the settings validates the values
            Settings.from_values(seed=extreme_seed, dim=dim, epochs=1 if epochs is None else epochs)
        representations = validate_choices("representation", representations, REPRESENTATIONS)
        selected_methods, notes = _select_methods(methods, representations)
        models = _list_models(selected_methods, representations)
        distances = validate_choices("distance", distances, DISTANCES)
        head_values = (True, False) if head is None else (head,)
        aggregations = list(itertools.product(distances, head_values))
        return cls(models, aggregations, seeds, dim, epochs, notes)

    def compute_quality_vectors(
        self, rules: Rules, method: str, representation: str, seed: int
    ) -> VectorsByVariant:
        """Train one model on `rules`, and aggregate its embeddings in each of `aggregations`."""
        graph = represent(rules, representation)
        embeddings = embed(graph, method, seed=seed, dim=self.dim, epochs=self.epochs)
        return {
            (method, representation, distance, head): aggregate(graph, embeddings, distance, head)
            for distance, head in self.aggregations
        }

    def run_jobs(
        self, job: Callable[[str, str, int], Result], worker_count: int | None
    ) -> list[Result]:
        """Call `job(method, representation, seed)` for each seed and model, and report progress.

        Args:
            worker_count: The number of processes; by default as many cores as the work can occupy.

        Returns:
            The results, ordered by seed and then by model.
        """
        trained_methods = [method for method, _ in self.models if method != UNTRAINED]
        if worker_count is None:
            epoch_count = len(self.seeds) * sum(
                self.epochs or get_default_epochs(method) for method in trained_methods
            )
            worker_count = max(1, min(joblib.cpu_count(), epoch_count // MIN_EPOCHS_PER_WORKER))
        if worker_count < 1:
            raise GnnlitError(f"workers must be at least 1, not {worker_count}.")
        for note in self.notes:
            report_status(note)
        report_status(
            f"Training {format_count(len(self.seeds), 'repeat')} of "
            f"{format_count(len(trained_methods), 'model')} on {format_count(worker_count, 'core')}"
        )
        calls = [
            joblib.delayed(_run_without_progress)(job, method, representation, seed)
            for seed in self.seeds
            for method, representation in self.models
        ]
        results = joblib.Parallel(worker_count, return_as="generator")(calls)
        return list(track_progress(results, total=len(calls)))


def _run_without_progress(
    job: Callable[[str, str, int], Result], method: str, representation: str, seed: int
) -> Result:
    """Call `job` with progress reporting off, so that its trainer does not move the study's bar."""
    with use_progress(False):
        return job(method, representation, seed)


def _select_methods(
    requested_methods: Names | None, representations: list[str]
) -> tuple[list[str], list[str]]:
    """Return the validated methods, by default all, and notes for the user.

    Without gensim, rdf2vec is an error if it was requested, and is otherwise omitted with a note.
    """
    names = METHODS if requested_methods is None else requested_methods
    methods = validate_choices("method", names, METHODS)
    notes = []
    if "rdf2vec" in methods and representations != [LITERAL_REPRESENTATION]:
        try:
            require_gensim()
        except GnnlitError as error:
            if requested_methods is not None:
                raise
            methods.remove("rdf2vec")
            notes.append(f"One method is omitted: {error}")
    return methods, notes


def _list_models(methods: list[str], representations: list[str]) -> list[tuple[str, str]]:
    """List the compatible (method, representation) pairs, with an untrained baseline for each."""
    models = []
    for representation in representations:
        compatible_methods = [
            method
            for method in methods
            if representation != LITERAL_REPRESENTATION or uses_literals(method)
        ]
        if compatible_methods or UNTRAINED in methods:
            distinct_methods = dict.fromkeys([*compatible_methods, UNTRAINED])
            models += [(method, representation) for method in distinct_methods]
    if not models:
        raise GnnlitError(
            f"{LITERAL_REPRESENTATION} is for the methods that read literals: "
            f"{', '.join(filter(uses_literals, METHODS))}. Add one, or another representation."
        )
    return models
