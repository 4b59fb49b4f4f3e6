"""Tests of the procedural study and the downstream task, in Python and on the command line."""

import json
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

from gnnlit import GnnlitError
from gnnlit.procedural import (
    Matches,
    aggregate,
    embed,
    generate_rules,
    read_rules,
    represent,
    run_downstream,
    run_study,
)
from gnnlit.procedural.plan import StudyPlan
from gnnlit.utils.progress import ProgressListener

RULES_CSV = "quality,parameter,value\n=1+1,x,1\n=1+1,y,2\nB,x,3\nC,x,4\nC,z,5\nD,z,6\n"
SMALL_STUDY_FLAGS = [
    "--methods",
    "transe",
    "--representations",
    "chained",
    "--repeats",
    2,
    "--epochs",
    2,
]
PLAN_OPTIONS = {"methods": "rotate", "representations": "chained", "repeats": 3, "epochs": 4}


@pytest.fixture(scope="module")
def study():
    return run_study(k=(3, 5), exclude="quality_01", workers=1, **PLAN_OPTIONS)


def test_default_plan_is_table_2_plus_gnnlit_and_untrained():
    pytest.importorskip("gensim")
    plan = StudyPlan.from_options()
    assert len(plan.models) == 4 * (8 + 2) + (2 + 2)
    literal_methods = [method for method, graph in plan.models if graph == "literal-shortcut"]
    assert literal_methods == ["complex-literale", "distmult-literale", "gnnlit", "untrained"]
    assert len(set(plan.aggregations)) == 4
    assert plan.seeds == [1111 + 5 * repeat for repeat in range(30)]


def test_table_matches_manual_pipeline(study):
    rules = generate_rules()
    graph = represent(rules, "chained")
    row = study.table().query("method == 'rotate' and distance == 'jaccard' and head and k == 5")
    metric_options = {"": {}, "paper_": {"similarity": "agreement", "tie_aware": False}}
    trained, untrained = (
        [
            aggregate(graph, embed(graph, method, seed=seed, epochs=4), "jaccard")
            for seed in (1111, 1116, 1121)
        ]
        for method in ("rotate", "untrained")
    )
    for prefix, options in metric_options.items():
        metric = Matches(rules, 5, exclude="quality_01", **options)
        scores = [metric.score(vectors) for vectors in trained]
        baseline = [metric.score(vectors) for vectors in untrained]
        statistics = [row[prefix + name].item() for name in ("mean", "std", "untrained", "chance")]
        expected = [np.mean(scores), np.std(scores, ddof=1), np.mean(baseline), metric.chance]
        assert statistics == pytest.approx(expected)
    assert study.vectors["rotate", "chained", "jaccard", True].equals(trained[0])


def test_worker_count_does_not_affect_scores(study):
    parallel_study = run_study(k=(3, 5), exclude="quality_01", workers=2, **PLAN_OPTIONS)
    assert parallel_study.scores.equals(study.scores)


def test_progress_counts_models_and_not_their_training_steps():
    fractions = []

    class RecordingListener(ProgressListener):
        def on_progress(self, fraction, description):
            fractions.append(fraction)

    run_study(workers=1, progress=RecordingListener(), **PLAN_OPTIONS | {"repeats": 2})
    assert fractions == [0, 0.25, 0.5, 0.75, 1]


def test_without_gensim_rdf2vec_is_omitted_unless_requested(monkeypatch):
    monkeypatch.setitem(sys.modules, "gensim", None)
    plan = StudyPlan.from_options()
    assert len(plan.models) == 40
    assert "rdf2vec needs the gensim package" in plan.notes[0]
    with pytest.raises(GnnlitError, match=r"pip install \"\.\[rdf2vec\]\""):
        StudyPlan.from_options(methods="rdf2vec")


def test_command_prints_json_and_writes_output_files(run_cli):
    Path("$x$.csv").write_text(RULES_CSV)
    result = run_cli("procedural", "$x$.csv", *SMALL_STUDY_FLAGS, "--k", 2, "--json")
    rows = json.loads(result.stdout)
    assert [(row["method"], row["distance"], row["head"]) for row in rows] == [
        (method, distance, head)
        for method in ("transe", "untrained")
        for distance in ("euclidean", "jaccard")
        for head in (True, False)
    ]
    assert {(row["representation"], row["k"]) for row in rows} == {("chained", 2)}
    assert "6 rules, 4 qualities, 3 parameters" in result.stderr

    output_directory = Path("runs/procedural-1")
    table = pd.read_csv(output_directory / "table.csv")
    assert table["std"].tolist() == pytest.approx([row["std"] for row in rows])
    vectors = pd.read_csv(output_directory / "vectors-transe.csv").query(
        "distance == 'euclidean' and head"
    )
    assert vectors["quality"].tolist() == ["'=1+1", "B", "C", "D"]
    graph = represent(read_rules("$x$.csv"), "chained")
    expected = aggregate(graph, embed(graph, "transe", epochs=2))
    assert np.allclose(vectors[expected.columns], expected)
    texts = set(ElementTree.parse(output_directory / "heat-map.svg").getroot().itertext())
    assert {"$x$.csv", *(f"{row['mean']:.2f}" for row in rows)} <= texts

    original_files = {path: path.read_bytes() for path in output_directory.iterdir()}
    assert (
        "has other files in it"
        in run_cli("procedural", *SMALL_STUDY_FLAGS, "--out", output_directory).stderr
    )
    assert original_files == {path: path.read_bytes() for path in output_directory.iterdir()}


def test_command_prints_table_for_generated_rules(run_cli):
    flags = ["--distances", "euclidean", "--no-head", "--repeats", 1, "--rules-seed", 7]
    result = run_cli(
        "procedural", *SMALL_STUDY_FLAGS, *flags, "--similarity", "agreement", "--name-order"
    )
    rules = generate_rules(7)
    graph = represent(rules, "chained")
    metric = Matches(rules, similarity="agreement", tie_aware=False)
    trained, untrained = (
        metric.score(aggregate(graph, embed(graph, method, epochs=2), head=False))
        for method in ("transe", "untrained")
    )
    assert [" ".join(line.split()) for line in result.stdout.strip().splitlines()] == [
        f"matches@3 by agreement, name order (the paper's form). Chance is {metric.chance:.2f}.",
        "representation method euc",
        f"chained transe {trained:.2f}",
        f"chained untrained {untrained:.2f}",
    ]


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        (RULES_CSV + "B,x,7\n", [], "line 8: the rule for 'B' and 'x' repeats line 4"),
        (RULES_CSV + "B,y,high\n", [], "line 8: the value 'high' is not a number"),
        ("", [], "rules.csv has no rules: it is empty"),
        (RULES_CSV, ["--k", 4], "k = 4 must be less than the number of qualities"),
        (
            RULES_CSV,
            ["--methods", "boxe", "--representations", "literal-shortcut"],
            "read literals",
        ),
        (RULES_CSV, ["--representations", "chain"], "no representation 'chain'"),
        (RULES_CSV, ["--similarity", "cosine"], "no similarity 'cosine'"),
        (RULES_CSV, ["--repeats", 0], "repeats must be at least 1"),
        (RULES_CSV, ["--workers", 0], "workers must be at least 1"),
        (RULES_CSV, ["--seed", -1], "seed cannot be -1"),
        (RULES_CSV, ["--rules-seed", 1], "is for generated rules"),
        (RULES_CSV, ["--downstream"], "generates its own processes"),
    ],
)
def test_invalid_input_stops_command_before_training_or_writing(run_cli, text, flags, message):
    Path("rules.csv").write_text(text)
    result = run_cli("procedural", "rules.csv", *flags, "--json")
    assert (result.exit_status, result.stdout) == (1, "")
    assert message in result.stderr
    assert not list(Path().glob("runs/*"))


def test_downstream_full_rank_features_converge_with_enough_runs():
    table = run_downstream(samples=(5, 300), model=LinearRegression(), **PLAN_OPTIONS)
    change = table[table["target"] == "change"].set_index(["samples", "method"])
    # What remains is the noise, a tenth of each change.
    assert change.loc[300, "mean"].tolist() == pytest.approx([0.99] * 4, abs=0.004)
    few_shot = change.loc[5]
    assert few_shot.loc["one-hot", "mean"] < 0.4 < 0.6 < few_shot.loc["rules + one-hot", "mean"]
    for column, baseline_method in (("over_one_hot", "one-hot"), ("over_untrained", "untrained")):
        gain = few_shot.loc["rotate", "mean"] - few_shot.loc[baseline_method, "mean"]
        assert few_shot.loc["rotate", column] == pytest.approx(gain)


def test_downstream_command_prints_same_results_as_json(run_cli):
    rows = json.loads(run_cli("procedural", "--downstream", *SMALL_STUDY_FLAGS, "--json").stdout)
    printed = run_cli("procedural", "--downstream", *SMALL_STUDY_FLAGS).stdout
    assert len(rows) == 4 * 2 * 4
    for row in rows[16:]:
        assert f"{row['mean']:.2f} ({row['over_one_hot']:+.2f} ±" in printed
