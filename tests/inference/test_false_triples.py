"""Triples that are labelled false: filtering, scoring and classification metrics."""

import json

import numpy as np
import pandas as pd
import pytest

import gnnlit
from gnnlit.cli import main
from gnnlit.evaluation.classification import LabelledScores, compute_classification_metrics

TRIPLE_COLUMNS = ["head", "relation", "tail"]
FALSE_TRIPLE = {"head": "p0", "relation": "works in", "tail": "town0"}


def build_labelled_table(rows):
    return pd.DataFrame(rows, columns=[*TRIPLE_COLUMNS, "label"])


def build_job_rows(people, is_true=True):
    offset = 0 if is_true else 1
    return [(f"p{i}", "works in", f"town{(i + offset) % 6}", int(is_true)) for i in people]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """People work where they live. That is unrecorded for the first 40, and false for p0."""
    homes = [(f"p{i}", "lives in", f"town{i % 6}", 1) for i in range(240)]
    splits = {
        "train": build_labelled_table(
            [*homes, *build_job_rows(range(80, 240)), (*FALSE_TRIPLE.values(), 0)]
        ),
        "valid": build_labelled_table(build_job_rows(range(60, 80))),
        "test": build_labelled_table(
            [*build_job_rows(range(40, 60)), ("p1", "works in", "town1", 0)]
        ),
    }
    output_directory = tmp_path_factory.mktemp("run")
    return gnnlit.train(splits, out=output_directory, dim=8, epochs=2, device="cpu", progress=False)


def test_false_triple_of_any_split_is_never_predicted(run):
    def predict_answers(**query):
        return run.predict(**query, top=1000).iloc[:, 0].tolist()

    assert predict_answers(head="p2", relation="works in")[0] == "town2"
    links = gnnlit.new_links(run, top=10_000)
    links = set(
        links.loc[links["relation"] == "works in", ["head", "tail"]].itertuples(index=False)
    )
    assert ("p2", "town2") in links
    for person, town in (("p0", "town0"), ("p1", "town1")):
        assert (person, town) not in links
        assert town not in predict_answers(head=person, relation="works in")
        assert town not in predict_answers(head=person, relation="works in", include_known=True)
        assert person not in predict_answers(tail=town, relation="works in")
        assert "works in" not in predict_answers(head=person, tail=town)


def test_false_training_triple_has_zero_probability(run):
    assert run.score(pd.DataFrame([FALSE_TRIPLE]))["probability"].item() == 0
    reasons = run.explain(**FALSE_TRIPLE)
    assert reasons.attrs["probability"] == 0
    assert reasons["text"][0] == "The data says that this is false."


def test_labelled_rows_are_scored_out_of_sample(run):
    # In order: false in train, false in test, unrecorded, true in test, and true in train.
    table = run.ranks(build_labelled_table(build_job_rows([0, 1, 2, 40, 100])))
    assert table["probability"].min() > 0.5 * table["probability"][2] > 0.2
    assert table["tail_rank"].isna().tolist() == [False, False, False, False, True]


def test_evaluate_command_reports_classification_metrics(run, tmp_path, capsys):
    for name, people in {"test": range(40, 60), "valid": range(60, 80)}.items():
        build_labelled_table(build_job_rows(people) + build_job_rows(people, is_true=False)).to_csv(
            tmp_path / name, index=False
        )
    files = "--test", str(tmp_path / "test"), "--valid", str(tmp_path / "valid")
    with pytest.raises(SystemExit, match="0"):
        main(["evaluate", str(run.path), *files, "--json"])
    metrics = json.loads(capsys.readouterr().out)["test"]
    expected = {"accuracy": 1, "auc": 1, "average_precision": 1, "labelled": 40, "triples": 20}
    assert {name: metrics[name] for name in expected} == pytest.approx(expected)


def test_threshold_fitting_requires_both_classes(run):
    true_rows = build_labelled_table(build_job_rows(range(40, 50)))
    assert run.evaluate(true_rows)["test"]["auc"] is None
    with pytest.raises(gnnlit.GnnlitError, match="both 1 and 0"):
        run.evaluate(true_rows, valid=true_rows)
    with pytest.raises(gnnlit.GnnlitError, match="have no labels"):
        run.evaluate(true_rows[TRIPLE_COLUMNS], valid=true_rows)


def test_thresholds_are_fitted_per_relation():
    # Relation 0's true rows have 0.9 and its false ones 0.6; relation 1's have 0.1 and 0.01.
    probabilities = np.tile([0.9, 0.6, 0.1, 0.01], 200)
    is_true = np.tile([True, False], 400)
    rows = LabelledScores(
        np.tile([0, 0, 1, 1], 200), probabilities, np.stack([probabilities] * 2, 1), is_true
    )
    expected = {"accuracy": 0.5, "auc": 0.75, "average_precision": (1 + 2 / 3) / 2, "labelled": 800}
    assert compute_classification_metrics(rows, None) == pytest.approx(expected)
    assert compute_classification_metrics(rows, rows) == pytest.approx(
        expected | {"accuracy": 1, "fitted_auc": 1}
    )


def test_uncalibrated_run_rejects_labelled_evaluation(train):
    rows = build_labelled_table([("a", "r", "b", 1), ("a", "r", "a", 0)])
    with pytest.raises(gnnlit.GnnlitError, match="no probabilities"):
        train(source=rows, holdout=0, epochs=1).evaluate(rows)
