"""The use of Optuna to suggest each trial's settings, and to prune unpromising trials."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import optuna
from optuna.trial import FrozenTrial, TrialState

from gnnlit.experiments.tuning.space import build_search_space, extract_point, round_value
from gnnlit.experiments.tuning.trials import Trial, TrialRunner

RANDOM_TRIAL_COUNT = 5
# Lenient, since the decoder's MRR only roughly predicts the reranker's.
PRUNER_KEEP_PERCENTILE = 75


class Suggestion:
    """The settings that Optuna suggests for one trial, and the pruner of that trial."""

    def __init__(self, optuna_trial: optuna.Trial) -> None:
        self._optuna_trial = optuna_trial
        self.overrides: dict[str, Any] = {
            name: round_value(value) for name, value in optuna_trial.params.items()
        }

    def should_prune(self, quarter: int, valid_mrr: float) -> bool:
        """Report `valid_mrr` after a `quarter` of the epochs, and return whether to stop early."""
        self._optuna_trial.report(valid_mrr, quarter)
        return self._optuna_trial.should_prune()


class SettingsSampler:
    """Suggests settings with the tree-structured Parzen estimator (TPE).

    It rebuilds the Optuna study from the finished trials each time, so it has no state to save.
    """

    def __init__(self, runner: TrialRunner) -> None:
        defaults = runner.resolve_overrides({})
        best_recipe = runner.resolve_overrides({"recipe": "best"})
        self.space = build_search_space(defaults, runner.requested)
        self._seed = runner.requested.seed
        self._default_point = extract_point(defaults, self.space)
        self._best_recipe_point = self._default_point | extract_point(best_recipe, self.space)

    def suggest_settings(self, previous_trials: list[Trial]) -> Suggestion:
        """Suggest the next trial's settings. After the defaults come those of the recipe `best`."""
        seed = (self._seed + len(previous_trials)) % 2**32
        with _suppress_optuna_info_logs():
            study = optuna.create_study(
                direction="maximize",
                sampler=optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIAL_COUNT, seed=seed),
                pruner=optuna.pruners.PercentilePruner(
                    PRUNER_KEEP_PERCENTILE, n_startup_trials=2, n_warmup_steps=2
                ),
            )
        study.add_trials(map(self._to_optuna_trial, previous_trials))
        if len(previous_trials) == 1 and self._best_recipe_point != self._default_point:
            study.enqueue_trial(self._best_recipe_point)
        return Suggestion(study.ask(self.space))

    def _to_optuna_trial(self, trial: Trial) -> FrozenTrial:
        """Convert a finished `trial` for Optuna. One without a final MRR counts as pruned."""
        point = trial.overrides or self._default_point
        return optuna.trial.create_trial(
            state=TrialState.PRUNED if trial.valid_mrr is None else TrialState.COMPLETE,
            value=trial.valid_mrr,
            params=point,
            distributions={name: self.space[name] for name in point},
            intermediate_values=dict(trial.learning_curve),
        )


@contextmanager
def _suppress_optuna_info_logs() -> Iterator[None]:
    """Raise Optuna's log level to WARNING within the block."""
    previous_level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(previous_level)
