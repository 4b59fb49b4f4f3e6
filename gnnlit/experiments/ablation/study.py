"""Training every variant of an ablation with every seed, and collecting the results."""

import itertools
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gnnlit.data import KnowledgeGraph
from gnnlit.data.sources import load_graph_and_vectors
from gnnlit.data.vectors import VectorSource
from gnnlit.errors import GnnlitError
from gnnlit.experiments.ablation.conclusion import format_conclusion
from gnnlit.experiments.ablation.directory import (
    PNG_FILE,
    RESULTS_FILE,
    SVG_FILE,
    AblationDirectory,
)
from gnnlit.experiments.ablation.inheritance import build_run_settings
from gnnlit.experiments.ablation.plot import save_plot
from gnnlit.experiments.ablation.results import VariantRanks, group_test_triples
from gnnlit.experiments.ablation.variants import (
    LITERAL_FREE_VARIANTS,
    VARIANTS,
    build_variant_settings,
)
from gnnlit.inference.evaluate import RANK_COLUMNS
from gnnlit.pipeline.options import split_options
from gnnlit.pipeline.output_directory import DEFAULT_RUNS_DIRECTORY
from gnnlit.pipeline.resuming import load_matching_graph
from gnnlit.pipeline.status import report_graph_summary
from gnnlit.pipeline.train import run_training
from gnnlit.settings import Settings
from gnnlit.storage.fingerprints import compute_fingerprints
from gnnlit.training.distributed import is_distributed_launch
from gnnlit.utils.escaping import to_json_records
from gnnlit.utils.files import write_output_files
from gnnlit.utils.progress import report_status, use_progress


@dataclass(frozen=True, eq=False)
class Ablation:
    """The results of `ablate`.

    Attributes:
        path: The directory of the runs and results.
        seeds: The seeds that each variant was trained with.
        table: A row for each variant in each group of test triples, with means over the seeds.
        verdict: The conclusion, in a few sentences.
    """

    path: Path
    seeds: list[int]
    table: pd.DataFrame
    verdict: str

    @property
    def plot(self) -> Path:
        """The path of the figure of the results, a PNG file."""
        return self.path / PNG_FILE

    def summary(self) -> dict[str, Any]:
        """Return the results as a JSON-serialisable dictionary."""
        return {
            "verdict": self.verdict,
            "seeds": self.seeds,
            "plot": str(self.plot),
            "table": to_json_records(self.table),
        }


def ablate(
    source: Any,
    *,
    out: str | os.PathLike[str] | None = None,
    seeds: int = 3,
    variants: Iterable[str] | None = None,
    extra: Mapping[str, Mapping[str, Any]] | None = None,
    progress: bool = True,
    config: str | Path | None = None,
    vectors: VectorSource = None,
    memory: float | None = None,
    **options: Any,
) -> Ablation:
    """Train variants of a model on one split of the data, and compare them on its test triples.

    Args:
        source: A `KnowledgeGraph`, or anything that `load_graph` reads.
        out: The directory for the runs and results; by default runs/NAME-ablation. Runs that it
            already contains are not trained again.
        seeds: The number of runs of each variant, with seeds that count up from `seed`.
        variants: Which of lookup, gate, linear, messages, edges, full, shuffled, presence to train.
        extra: More variants, each a name and the settings in which it differs from full.
        progress: Whether to report on standard error.
        config, vectors, memory, options: As for `train`, and shared by all variants.
    """
    if seeds < 1:
        raise GnnlitError(
            f"seeds, the number of runs per variant, must be at least 1, not {seeds}."
        )
    if is_distributed_launch():
        raise GnnlitError("Only `train` can be distributed. Start an ablation without torchrun.")
    shared, read_options = split_options(options, config)
    variant_settings = build_variant_settings(shared, variants, extra or {})
    graph, entity_vectors = load_graph_and_vectors(source, vectors, shared.seed, read_options)
    _validate_ablation_data(graph, entity_vectors, variant_settings)
    default_path = DEFAULT_RUNS_DIRECTORY / f"{Path(graph.source).name.split('.')[0]}-ablation"
    directory = AblationDirectory(Path(out or default_path).expanduser())
    if (setup := directory.read_setup()) is not None:
        graph, entity_vectors = load_matching_graph(
            setup.fingerprints, source, vectors, shared.seed, read_options
        )
    directory.record_setup(compute_fingerprints(graph, entity_vectors), shared, variant_settings)

    seed_values = list(range(shared.seed, shared.seed + seeds))
    with use_progress(progress):
        report_graph_summary(graph)
        ranks = _train_variants(
            graph, entity_vectors, variant_settings, seed_values, directory, memory
        )
    ablation = Ablation(directory.path, seed_values, ranks.build_table(), format_conclusion(ranks))
    directory.store.write_json(RESULTS_FILE, ablation.summary())
    plot_paths = [directory.path / PNG_FILE, directory.path / SVG_FILE]
    with write_output_files(plot_paths, overwrite=True) as temporary_paths:
        save_plot(ablation.table, ablation.verdict, temporary_paths)
    return ablation


def _train_variants(
    graph: KnowledgeGraph,
    vectors: np.ndarray | None,
    variants: dict[str, Settings],
    seeds: list[int],
    directory: AblationDirectory,
    memory_gigabytes: float | None,
) -> VariantRanks:
    """Train, resume or load one run for each seed and variant, and collect their test ranks."""
    ranks: dict[str, list[np.ndarray]] = {variant: [] for variant in variants}
    for run_number, (seed, variant) in enumerate(itertools.product(seeds, variants), 1):
        report_status(f"\nRun {run_number} of {len(seeds) * len(variants)}: {variant}, seed {seed}")
        settings = build_run_settings(graph, directory, variant, variants[variant], seed)
        run_path = directory.get_run_path(variant, seed)
        ranks[variant].append(_train_and_rank(graph, vectors, settings, run_path, memory_gigabytes))
    stacked_ranks = {variant: np.stack(seed_ranks) for variant, seed_ranks in ranks.items()}
    return VariantRanks(stacked_ranks, group_test_triples(graph))


def _train_and_rank(
    graph: KnowledgeGraph,
    vectors: np.ndarray | None,
    settings: Settings,
    run_path: Path,
    memory_gigabytes: float | None,
) -> np.ndarray:
    """Train or resume the run in `run_path`, and return its filtered test ranks [triples, 2]."""
    try:
        run = run_training(
            graph,
            settings,
            {},
            out=run_path,
            resume=True,
            vectors=vectors,
            memory=memory_gigabytes,
            report_graph=False,  # it is reported once, for all runs
            warn_unused_inputs=False,  # variants omit inputs on purpose
        )
    except (KeyboardInterrupt, GnnlitError) as error:
        # This replaces the advice for a single run, since an ablation needs no --resume.
        error.__notes__ = [
            f"That was in {run_path.name}. The work so far is saved in {run_path.parent}, and the "
            "same command resumes it."
        ]
        raise
    with use_progress(False):
        return run.ranks("test")[RANK_COLUMNS].to_numpy(float)


def _validate_ablation_data(
    graph: KnowledgeGraph, vectors: np.ndarray | None, variants: Iterable[str]
) -> None:
    """Raise if `graph` has no test triples, or no literals although one of `variants` uses them."""
    if not len(graph.test):
        raise GnnlitError(
            f"{graph.source} has no test triples to compare the variants on. Add test.txt, or "
            "give one file and a --holdout above 0."
        )
    needs_literals = any(
        variant in VARIANTS and variant not in LITERAL_FREE_VARIANTS for variant in variants
    )
    if needs_literals and not graph.literals.kinds and vectors is None:
        raise GnnlitError(
            f"{graph.source} has no literals. Add some with --literals or --vectors, or compare "
            f"the models that use none: --variants {','.join(LITERAL_FREE_VARIANTS)}."
        )
