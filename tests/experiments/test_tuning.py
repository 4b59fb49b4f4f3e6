import itertools
import json
import tomllib
from types import SimpleNamespace

import pytest

import gnnlit
from gnnlit import GnnlitError, Run, Settings
from gnnlit.experiments.tuning import search, trials
from gnnlit.experiments.tuning.comparison import SeedComparison
from gnnlit.experiments.tuning.journal import TrialJournal
from gnnlit.experiments.tuning.trials import Trial, TrialRunner

QUICK_SETTINGS = {"dim": 16, "epochs": 4, "batch_size": 128, "evidence": False, "device": "cpu"}
# A tuning.json with the keys that every release writes.
STORED_JOURNAL = {
    "data": {"entities": {"count": 2, "sha256": "0" * 64}},
    "settings": {"seed": 0, "dim": 8},
    "minutes": 1.5,
    "trials": [
        {
            "values": {},
            "seed": 0,
            "outcome": "complete",
            "mrr": 0.5,
            "curve": [[2, 0.25], [4, 0.375]],
            "seconds": 3.0,
        },
        {
            "values": {"dropout": 0.125, "epochs": 3},
            "seed": 0,
            "outcome": "too slow",
            "mrr": None,
            "curve": [],
            "seconds": 7.0,
        },
    ],
}


@pytest.fixture
def run_tuning(town, tmp_path, monkeypatch):
    """A function that tunes with a fake clock, which advances one second each time it is read."""
    ticks = itertools.count(0.0)
    monkeypatch.setattr(trials, "time", SimpleNamespace(monotonic=lambda: next(ticks)))

    def run_tuning(source=town, out="tuned", **options):
        options = QUICK_SETTINGS | {"minutes": 4, "progress": False} | options
        return gnnlit.tune(source, out=tmp_path / out, **options)

    return run_tuning


def open_journal(directory):
    return TrialJournal(directory, STORED_JOURNAL["data"], Settings(dim=8), minutes=1.5)


def test_search_fits_budget_resumes_and_writes_reproducible_config(
    run_tuning, town, tmp_path, monkeypatch
):
    tuning = run_tuning(out="uninterrupted")
    search_trials = tuning.trials[tuning.trials["seed"] == 0]
    assert {"complete", "poor"} == set(search_trials["outcome"]) - {"too slow"}
    final_run_seconds = search.FINAL_RUN_COST * search_trials["seconds"].max()
    # The budget is 240 s, and a trial ends one tick after its last check of the timeout.
    assert 225 < tuning.trials["seconds"].sum() + final_run_seconds <= 241
    assert tuning.values.keys() == {*search_trials.columns} - {"seed", "outcome", "mrr", "seconds"}
    assert tuning.values.keys().isdisjoint(QUICK_SETTINGS)
    assert tuning.gain > tuning.noise > 0
    config = tomllib.loads(tuning.config.read_text())
    assert config | {"device": "cpu"} == QUICK_SETTINGS | tuning.values | {"seed": 0}
    repeated_run = gnnlit.train(
        town, out=tmp_path / "repeated", config=tuning.config, device="cpu", progress=False
    )
    assert repeated_run.metrics["valid"] == tuning.run.metrics["valid"]

    run_trial = TrialRunner.run_trial
    call_numbers = itertools.count(1)

    def interrupt_sixth_trial(*arguments):
        if next(call_numbers) == 6:
            raise KeyboardInterrupt
        return run_trial(*arguments)

    monkeypatch.setattr(TrialRunner, "run_trial", interrupt_sixth_trial)
    with pytest.raises(KeyboardInterrupt):
        run_tuning()
    with pytest.raises(GnnlitError, match="dim was 16 and is 8"):
        run_tuning(dim=8)
    assert run_tuning().trials.equals(tuning.trials)
    assert next(call_numbers) == len(tuning.trials) + 2
    with pytest.raises(GnnlitError, match="has ended its search"):
        run_tuning(minutes=5)


def test_trial_mrr_equals_run_without_test_split(town, run, tmp_path):
    runner = TrialRunner(gnnlit.load_graph(town), None, run.settings.to_requested(), None, tmp_path)
    expected_mrr = Run(run.state.without_splits(["test"])).evaluate()["valid"]["mrr"]
    assert runner.run_trial({}, seed=0).valid_mrr == pytest.approx(expected_mrr)


def test_failure_is_an_outcome_except_for_default_settings(town, tmp_path):
    settings = Settings(**QUICK_SETTINGS)
    runner = TrialRunner(gnnlit.load_graph(town), None, settings, 1e-6, tmp_path)
    trial = runner.run_trial({"dropout": 0.1}, seed=0)
    assert (trial.outcome, trial.valid_mrr) == ("failed", None)
    assert "GB" in trial.error_message
    with pytest.raises(GnnlitError, match="GB"):
        runner.run_trial({}, seed=0)


def test_journal_reads_and_writes_released_keys(tmp_path):
    (tmp_path / "tuning.json").write_text(json.dumps(STORED_JOURNAL))
    saved_trials = open_journal(tmp_path).trials
    assert saved_trials == [
        Trial({}, 0, "complete", 0.5, {2: 0.25, 4: 0.375}, 3.0),
        Trial({"dropout": 0.125, "epochs": 3}, 0, "too slow", None, {}, 7.0),
    ]
    journal = open_journal(tmp_path / "copy")
    for trial in saved_trials:
        journal.add_trial(trial)
    assert json.loads((tmp_path / "copy/tuning.json").read_text()) == STORED_JOURNAL


@pytest.mark.parametrize(
    ("changes", "key"), [({"unknown": 1}, "unknown"), ({"outcome": "pruned"}, "outcome")]
)
def test_journal_rejects_trial_outside_schema(tmp_path, changes, key):
    contents = STORED_JOURNAL | {"trials": [STORED_JOURNAL["trials"][0] | changes]}
    (tmp_path / "tuning.json").write_text(json.dumps(contents))
    with pytest.raises(GnnlitError, match=rf"tuning\.json .*trials\.0\.{key}"):
        open_journal(tmp_path)


def test_short_budget_keeps_defaults(run_tuning):
    tuning = run_tuning(minutes=0.1)
    assert (len(tuning.trials), tuning.values, tuning.noise) == (1, {}, None)
    assert "too short" in json.dumps(tuning.summary())


@pytest.mark.parametrize(
    ("best_mrrs", "expected_gain", "is_accepted"),
    [
        ([0.53, 0.53, 0.55], 0.025, True),
        ([0.56, 0.52, 0.52], 0.005, False),
        ([0.501, 0.6, 0.6], 0.085, False),
    ],
)
def test_overrides_are_accepted_only_if_gain_exceeds_std(best_mrrs, expected_gain, is_accepted):
    comparison = SeedComparison({"dim": 8}, [0.50, 0.51, 0.52], best_mrrs)
    assert comparison.gain == pytest.approx(expected_gain)
    assert bool(comparison.accepted_overrides) == is_accepted


def test_pooled_std_is_sample_standard_deviation():
    mrrs = [0.50, 0.51, 0.52]
    assert SeedComparison({}, mrrs, mrrs).pooled_std == pytest.approx(0.01)


def test_invalid_requests_are_rejected(run_tuning, run):
    with pytest.raises(GnnlitError, match="above 0 minutes"):
        run_tuning(minutes=float("nan"))
    with pytest.raises(GnnlitError, match="no validation triples"):
        run_tuning({"train": [("a", "r", "b")]})
    with pytest.raises(GnnlitError, match="was not tuned"):
        run_tuning(out=run.path)
