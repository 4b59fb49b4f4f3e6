"""The downstream task: few-shot regression of parameter changes from the quality vectors."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.base import clone
from sklearn.linear_model import RidgeCV

from gnnlit.errors import GnnlitError
from gnnlit.procedural.methods import UNTRAINED
from gnnlit.procedural.plan import VARIANT_COLUMNS, StudyPlan
from gnnlit.procedural.synthetic import Process, generate_process
from gnnlit.utils.progress import ProgressListener, use_progress

ONE_HOT = "one-hot"
RULES_AND_ONE_HOT = "rules + one-hot"
TEST_RUN_COUNT = 500
TARGET_TRANSFORMS = {"change": np.positive, "size": np.abs}
_DEFAULT_PLAN_OPTIONS: dict[str, Any] = {
    "methods": ("rotate", "gnnlit"),
    "representations": ("unquantified", "chained-shortcut"),
    "distances": "euclidean",
    "head": True,
}
_TASK_COLUMNS = ["target", "samples"]


def run_downstream(
    *,
    samples: Iterable[int] = (5, 10, 20, 40),
    model: Any = None,
    workers: int | None = None,
    progress: bool | ProgressListener = True,
    **plan_options: Any,
) -> pd.DataFrame:
    """Measure the test R² of `model` for each encoding of a run's defects, on generated processes.

    A run's features are Σ rating · vector over its defects. The target is each parameter's signed
    `change`, or only its `size`. "rules + one-hot" applies the rules and regresses the residual.
    `over_one_hot` and `over_untrained` are paired differences, each with the half-width of its
    95% confidence interval as `*_margin`.

    Args:
        samples: The training-set sizes, in runs.
        model: A multi-output scikit-learn regressor; by default cross-validated ridge.
        workers, progress, plan_options: As for `run_study`. Each repeat generates its own process.
    """
    train_sizes = sorted(set(samples))
    if not train_sizes or train_sizes[0] < 2:
        raise GnnlitError(f"samples is {train_sizes}; a model needs at least 2 runs to train on.")
    if model is None:
        model = RidgeCV(np.logspace(-2, 3, 11), fit_intercept=False)
    plan = StudyPlan.from_options(**_DEFAULT_PLAN_OPTIONS | plan_options)
    with use_progress(progress):
        results = plan.run_jobs(partial(_evaluate_embedding, plan, model, train_sizes), workers)
    embedding_rows = [row for job_rows in results for row in job_rows]
    baseline_rows = [
        row for seed in plan.seeds for row in _evaluate_baselines(model, train_sizes, seed)
    ]
    scores = pd.DataFrame(
        baseline_rows + embedding_rows, columns=[*VARIANT_COLUMNS, *_TASK_COLUMNS, "seed", "r2"]
    )
    return _summarise_scores(scores)


def _evaluate_embedding(
    plan: StudyPlan,
    regressor: Any,
    train_sizes: list[int],
    method: str,
    representation: str,
    seed: int,
) -> list[tuple[Any, ...]]:
    """Embed one generated process's rules, and return rows of R² for each aggregation."""
    process = generate_process(seed)
    vectors_by_variant = plan.compute_quality_vectors(process.rules, method, representation, seed)
    return [
        (*variant, *row)
        for variant, vectors in vectors_by_variant.items()
        for row in _compute_r2_scores(process, vectors.to_numpy(), regressor, train_sizes, seed)
    ]


def _evaluate_baselines(regressor: Any, train_sizes: list[int], seed: int) -> list[tuple[Any, ...]]:
    """Return rows of R² for one-hot features on one generated process, without and with rules."""
    process = generate_process(seed)
    one_hot = np.eye(len(process.rules.qualities))
    return [
        (name, None, None, None, *row)
        for name, apply_rules in ((ONE_HOT, False), (RULES_AND_ONE_HOT, True))
        for row in _compute_r2_scores(process, one_hot, regressor, train_sizes, seed, apply_rules)
    ]


def _compute_r2_scores(
    process: Process,
    quality_vectors: np.ndarray,
    regressor: Any,
    train_sizes: list[int],
    seed: int,
    apply_rules: bool = False,
) -> list[tuple[str, int, int, float]]:
    """Fit `regressor` for each target and training size; return (target, size, seed, test R²) rows.

    The runs depend only on `seed`, so all encodings are compared on the same data. With
    `apply_rules`, the regressor learns the residual of the rules' prediction.
    """
    # `seed` itself generated the process.
    ratings, changes = process.sample_runs(TEST_RUN_COUNT + train_sizes[-1], seed + 1)
    # At a mean squared norm of 1, as one-hot vectors have, one grid of penalties suits all.
    rms_norm = np.sqrt(np.mean(np.sum(quality_vectors**2, axis=1)))
    features = ratings @ quality_vectors / rms_norm
    if apply_rules:
        rule_predictions = ratings @ process.get_rule_effects().to_numpy()
    else:
        rule_predictions = np.zeros_like(changes)
    test = slice(TEST_RUN_COUNT)
    rows = []
    for target_name, transform in TARGET_TRANSFORMS.items():
        targets = transform(changes)
        residuals = targets - transform(rule_predictions)
        variance = targets[test].var(0).mean()
        for train_size in train_sizes:
            train = slice(TEST_RUN_COUNT, TEST_RUN_COUNT + train_size)
            fitted_regressor = clone(regressor).fit(features[train], residuals[train])
            errors = residuals[test] - fitted_regressor.predict(features[test])
            rows.append((target_name, train_size, seed, 1 - np.mean(errors**2) / variance))
    return rows


def _summarise_scores(scores: pd.DataFrame) -> pd.DataFrame:
    """Average R² over the seeds, with paired differences from the one-hot and untrained rows."""
    aggregations: dict[str, Any] = {"mean": ("r2", "mean"), "std": ("r2", "std")}
    for name, baseline_method, paired_columns in (
        ("one_hot", ONE_HOT, []),
        ("untrained", UNTRAINED, ["representation", "distance", "head"]),
    ):
        keys = [*paired_columns, *_TASK_COLUMNS, "seed"]
        baseline = scores.loc[scores["method"] == baseline_method, [*keys, "r2"]]
        scores[name] = scores["r2"] - scores[keys].merge(baseline, how="left")["r2"]
        aggregations[f"over_{name}"] = (name, "mean")
        aggregations[f"over_{name}_margin"] = (name, _compute_margin_of_error)
    groups = scores.groupby([*VARIANT_COLUMNS, *_TASK_COLUMNS], sort=False, dropna=False)
    return groups.agg(**aggregations).reset_index()


def _compute_margin_of_error(differences: pd.Series) -> float:
    """Return the half-width of the 95% Student-t confidence interval of `differences.mean()`."""
    return stats.t.ppf(0.975, len(differences) - 1) * differences.sem()
