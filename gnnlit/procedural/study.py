"""The paper's Table 2: matches@k of every method, representation and aggregation."""

import itertools
import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from gnnlit.data.readers.format import TableSource
from gnnlit.errors import GnnlitError
from gnnlit.procedural.heat_map import save_heat_map
from gnnlit.procedural.matches import SIMILARITIES, Matches
from gnnlit.procedural.methods import UNTRAINED
from gnnlit.procedural.plan import VARIANT_COLUMNS, StudyPlan, VectorsByVariant
from gnnlit.procedural.rdf import write_rdf
from gnnlit.procedural.representations import represent
from gnnlit.procedural.rules import Rules, read_rules
from gnnlit.procedural.synthetic import generate_rules
from gnnlit.utils.choices import Names, to_name_list, validate_choices
from gnnlit.utils.files import write_csv, write_output_files
from gnnlit.utils.progress import ProgressListener, report_status, use_progress

HEAT_MAP_FILE_NAMES = ("heat-map.png", "heat-map.svg")
METRIC_COLUMNS = ["k", "similarity", "tie_aware"]


@dataclass(frozen=True, eq=False, repr=False)
class Study:
    """The results of `run_study`: `scores` has a row per variant, form of matches@k and seed.

    Its column `chance` is the expected score of random neighbours.
    `vectors[method, representation, distance, head]` holds the first repeat's quality vectors.
    """

    rules: Rules
    scores: pd.DataFrame
    vectors: VectorsByVariant

    def table(self, similarity: str = "overlap", tie_aware: bool = True) -> pd.DataFrame:
        """Return the mean and sample standard deviation over the repeats, per variant and k.

        `untrained` is the mean of untrained vectors under the same aggregation, and `chance` that
        of random neighbours. The columns paper_* repeat all four under agreement and name order.
        """
        validate_choices("similarity", similarity, SIMILARITIES)
        paper_table = self._summarise_scores("agreement", False).add_prefix("paper_")
        table = self._summarise_scores(similarity, tie_aware).join(paper_table).reset_index()
        return table.assign(similarity=similarity, tie_aware=tie_aware)

    def save(
        self,
        output_directory: str | os.PathLike[str],
        similarity: str = "overlap",
        tie_aware: bool = True,
        overwrite: bool = False,
    ) -> list[Path]:
        """Write the table, its heat map, the scores, the vectors, the rules and their RDF graphs.

        Returns:
            The paths written, starting with the heat map's.
        """
        table = self.table(similarity, tie_aware)
        csv_files = {
            "table.csv": table,
            "scores.csv": self.scores,
            "rules-as-read.csv": self.rules.frame(),
        }
        for method in table["method"].unique():  # one file each, since their dimensions differ
            method_vectors = {
                variant: vectors
                for variant, vectors in self.vectors.items()
                if variant[0] == method
            }
            combined = pd.concat(method_vectors, names=VARIANT_COLUMNS)
            csv_files[f"vectors-{method}.csv"] = combined.reset_index()
        rdf_files = {f"{name}.ttl": name for name in table["representation"].unique()}
        file_names = [*HEAT_MAP_FILE_NAMES, *csv_files, *rdf_files]
        paths = [Path(output_directory, name).expanduser() for name in file_names]
        with write_output_files(paths, overwrite) as temporary_paths:
            path_by_name = dict(zip(file_names, temporary_paths, strict=True))
            heat_map_paths = [path_by_name[name] for name in HEAT_MAP_FILE_NAMES]
            save_heat_map(table, self.rules.source, heat_map_paths)
            for name, frame in csv_files.items():
                write_csv(path_by_name[name], frame)
            for name, representation in rdf_files.items():
                write_rdf(represent(self.rules, representation), path_by_name[name])
        return paths

    def _summarise_scores(self, similarity: str, tie_aware: bool) -> pd.DataFrame:
        """Average one form of matches@k over the seeds, beside the untrained baseline's mean."""
        rows = self.scores.query("similarity == @similarity and tie_aware == @tie_aware")
        table = rows.groupby([*VARIANT_COLUMNS, "k"], sort=False).agg(
            mean=("score", "mean"), std=("score", "std"), chance=("chance", "first")
        )
        untrained_means = table["mean"].xs(UNTRAINED).reindex(table.index.droplevel("method"))
        table.insert(2, "untrained", untrained_means.to_numpy())
        return table


def run_study(
    rules: Rules | TableSource | None = None,
    *,
    k: int | Iterable[int] = 3,
    exclude: Names = (),
    workers: int | None = None,
    progress: bool | ProgressListener = True,
    **plan_options: Any,
) -> Study:
    """Train each model once per repeat, and score each aggregation by every form of matches@k.

    Args:
        rules: Rules, or anything that `read_rules` reads; by default `generate_rules()`.
        k: One or several numbers of neighbours.
        exclude: Qualities that are trained on but not scored.
        workers: The number of processes; by default one per core, if there is enough work. It
            does not affect the results.
        progress: Whether to report progress on standard error, or a listener to report to.
        plan_options: methods, representations, distances, head, repeats, seed, dim and epochs, as
            for `StudyPlan.from_options`.
    """
    if not isinstance(rules, Rules):
        rules = generate_rules() if rules is None else read_rules(rules)
    excluded_qualities = to_name_list(exclude)
    k_values = sorted(set(k)) if isinstance(k, Iterable) else [k]
    if not k_values:
        raise GnnlitError("k is empty. Pass a number of neighbours, such as 3.")
    metrics = [
        Matches(
            rules, k_value, similarity=similarity, tie_aware=tie_aware, exclude=excluded_qualities
        )
        for k_value, similarity, tie_aware in itertools.product(
            k_values, SIMILARITIES, (True, False)
        )
    ]
    plan = StudyPlan.from_options(**plan_options)
    with use_progress(progress):
        for message in (rules.format_summary(), *rules.notes):
            report_status(message)
        results = plan.run_jobs(partial(_evaluate_model, plan, rules, metrics), workers)
    rows: list[tuple[Any, ...]] = []
    vectors: VectorsByVariant = {}
    for model_rows, model_vectors in results:
        rows += model_rows
        vectors |= model_vectors
    scores = pd.DataFrame(
        rows, columns=[*VARIANT_COLUMNS, *METRIC_COLUMNS, "seed", "score", "chance"]
    )
    return Study(rules, scores, vectors)


def _evaluate_model(
    plan: StudyPlan,
    rules: Rules,
    metrics: list[Matches],
    method: str,
    representation: str,
    seed: int,
) -> tuple[list[tuple[Any, ...]], VectorsByVariant]:
    """Train one embedding model, and score each of its aggregations by each of `metrics`.

    Returns:
        The rows of scores, and the quality vectors if `seed` is the plan's first.
    """
    vectors_by_variant = plan.compute_quality_vectors(rules, method, representation, seed)
    rows = []
    for variant, vectors in vectors_by_variant.items():
        for metric in metrics:
            metric_key = (metric.k, metric.similarity, metric.tie_aware)
            rows.append((*variant, *metric_key, seed, metric.score(vectors), metric.chance))
    return rows, vectors_by_variant if seed == plan.seeds[0] else {}
