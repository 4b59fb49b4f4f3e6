"""The schedule of a search: the defaults on several seeds, sampled trials, the best's repeats."""

from typing import Any

from gnnlit.experiments.tuning.journal import TrialJournal
from gnnlit.experiments.tuning.sampler import SettingsSampler
from gnnlit.experiments.tuning.trials import Trial, TrialRunner
from gnnlit.utils.formatting import format_duration
from gnnlit.utils.progress import report_status

# In trials: the final run also fits the calibrator and ranks the test triples.
FINAL_RUN_COST = 1.6
# Each of these budgets, in trials of the defaults, adds one more seed.
EXTRA_SEED_BUDGETS = (4, 16)
MAX_TRIAL_BUDGET_FRACTION = 1 / 8
# No trial starts with a timeout below this fraction of the defaults' duration.
MIN_TIMEOUT_RATIO = 0.7
MAX_TRIALS = 500


def run_search(runner: TrialRunner, journal: TrialJournal, budget_seconds: float) -> None:
    """Run hyperparameter trials and add them to `journal`, skipping those that it already has.

    The defaults run first, on extra seeds too if the budget allows. Sampled settings follow, on the
    requested seed. The best of them is then repeated on the extra seeds.

    Args:
        runner: Trains and validates one trial.
        journal: The trials so far.
        budget_seconds: The time for all trials, earlier ones included, and for the final run.
    """
    seed = runner.requested.seed
    sampler = SettingsSampler(runner)
    first_seconds = _get_or_run_trial(runner, journal, {}, seed).seconds
    extra_seed_count = sum(budget_seconds >= cost * first_seconds for cost in EXTRA_SEED_BUDGETS)
    extra_seeds = [(seed + offset) % 2**32 for offset in range(1, extra_seed_count + 1)]
    repeats = [_get_or_run_trial(runner, journal, {}, extra_seed) for extra_seed in extra_seeds]
    # The minimum, since the first trial also loads the kernels.
    default_seconds = min([first_seconds, *(trial.seconds for trial in repeats)])

    while extra_seeds and sampler.space and len(journal.trials) < MAX_TRIALS:
        timeout_seconds = _compute_trial_timeout(
            budget_seconds,
            journal.elapsed_seconds,
            default_seconds,
            journal.find_best_trial(seed),
            extra_seed_count,
        )
        if timeout_seconds < MIN_TIMEOUT_RATIO * default_seconds:
            break
        suggestion = sampler.suggest_settings(journal.list_trials(seed))
        trial = runner.run_trial(
            suggestion.overrides, seed, timeout_seconds, suggestion.should_prune
        )
        _record_trial(journal, trial)

    best_overrides = journal.find_best_trial(seed).overrides
    for extra_seed in extra_seeds:
        _get_or_run_trial(runner, journal, best_overrides, extra_seed)


def _compute_trial_timeout(
    budget_seconds: float,
    elapsed_seconds: float,
    default_seconds: float,
    best_trial: Trial,
    repeat_count: int,
) -> float:
    """Return the longest time for the next trial that leaves enough for the rest of the search.

    Whether `best_trial` or the next one wins, its repeats and the final run must fit the budget.

    Args:
        budget_seconds: The time for the whole search and the final run.
        elapsed_seconds: The duration of the trials so far.
        default_seconds: The duration of a trial with the default settings.
        best_trial: The best trial so far.
        repeat_count: The number of extra seeds on which the winner is repeated.
    """
    remaining_seconds = budget_seconds - elapsed_seconds
    if best_trial.overrides:
        reserved_seconds = best_trial.seconds * (repeat_count + FINAL_RUN_COST)
    else:  # the defaults have been repeated already
        reserved_seconds = default_seconds * FINAL_RUN_COST
    return min(
        remaining_seconds - reserved_seconds,
        remaining_seconds / (1 + repeat_count + FINAL_RUN_COST),
        max(2 * default_seconds, MAX_TRIAL_BUDGET_FRACTION * budget_seconds),
    )


def _get_or_run_trial(
    runner: TrialRunner, journal: TrialJournal, overrides: dict[str, Any], seed: int
) -> Trial:
    """Return the journal's trial for `overrides` and `seed`, after running it if it is missing."""
    trial = journal.find_trial(overrides, seed)
    if trial is None:
        trial = runner.run_trial(overrides, seed)
        _record_trial(journal, trial)
    return trial


def _record_trial(journal: TrialJournal, trial: Trial) -> None:
    """Save `trial` in `journal`, and report its result and settings in a status line."""
    journal.add_trial(trial)
    if trial.valid_mrr is not None:
        result = f"valid MRR {trial.valid_mrr:.4f}"
    elif trial.error_message:
        result = f"{trial.outcome} ({trial.error_message})"
    else:
        result = trial.outcome
    settings = ", ".join(f"{name} {value}" for name, value in trial.overrides.items())
    report_status(
        f"Trial {len(journal.trials)}, {format_duration(journal.elapsed_seconds)} in: {result}, "
        f"with {settings or 'the defaults'} and seed {trial.seed}"
    )
