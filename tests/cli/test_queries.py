"""The subcommands that query a run, and the laziness of the command line's imports."""

import csv
import io
import json
import subprocess
import sys
from pathlib import Path

import pytest

QUERY_FLAGS = ["--head", "Ida", "--relation", "knows"]
ALL_ANSWERS_FLAGS = [*QUERY_FLAGS, "--include-known", "--top", 100]
LIST_IMPORTS_SCRIPT = """
import atexit, sys
from gnnlit.cli import main
atexit.register(lambda: print(*sys.modules, file=sys.stderr))
main()
"""


def run_in_subprocess(*arguments):
    """Run `gnnlit` in a new process, and return its output and the modules that it imported."""
    command = [sys.executable, "-c", LIST_IMPORTS_SCRIPT, *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    return process.stdout, set(process.stderr.split())


def test_help_imports_no_slow_module():
    stdout, modules = run_in_subprocess("--help")
    assert "predict" in stdout
    assert not modules & {"torch", "dgl", "numpy", "pandas"}


def test_inspect_does_not_import_torch(town):
    stdout, modules = run_in_subprocess("inspect", town, "--seed", 1, "--json")
    assert json.loads(stdout)["entities"] == 68
    assert not modules & {"torch", "dgl", "numba"}


def test_predict_in_new_process_matches_api_without_importing_dgl(run):
    stdout, modules = run_in_subprocess("predict", run.path, *QUERY_FLAGS, "--json")
    assert json.loads(stdout) == run.predict(head="Ida", relation="knows").to_dict("records")
    assert not modules & {"dgl", "sklearn", "torch._dynamo"}


def test_names_are_escaped_for_each_output_format(run_cli, run):
    table = run_cli("predict", run.path, *ALL_ANSWERS_FLAGS).stdout
    assert "[bold]x[/bold]" in table
    assert "\\x1b[2Jy" in table
    assert "\x1b" not in table
    csv_text = run_cli("predict", run.path, *ALL_ANSWERS_FLAGS, "--csv").stdout
    rows = list(csv.DictReader(io.StringIO(csv_text)))
    assert {"'=1+1", "007", "NA"} <= {row["entity"] for row in rows}
    assert min(float(row["score"]) for row in rows) < 0  # a negative number is not escaped
    answers = json.loads(run_cli("predict", run.path, *ALL_ANSWERS_FLAGS, "--json").stdout)
    assert {"=1+1", "\x1b[2Jy"} <= {answer["entity"] for answer in answers}


def test_predict_reports_filtered_answers(run_cli, run):
    result = run_cli("predict", run.path, "--head", "Ida", "--relation", "goes to")
    assert "school" not in result.stdout
    assert "--include-known: 'school'" in result.stderr


def test_known_answer_note_matches_shares(run_cli, run):
    result = run_cli("predict", run.path, *ALL_ANSWERS_FLAGS)
    assert "the shares can add up to over 100%" in result.stderr
    answers = run.predict(head="Ida", relation="knows", include_known=True, top=100)
    assert answers["share"][~answers["known"]].sum() == pytest.approx(1, abs=1e-3)
    assert answers["share"].sum() > 1.1


@pytest.mark.parametrize(
    ("flags", "has_note"),
    [
        (["--queries", "queries.csv", "--include-known"], True),
        (["--head", "Ida", "--tail", "school", "--include-known"], True),
        (["--head", "Ida", "--relation", "goes to", "--include-known", "--top", 1], False),
        ([*QUERY_FLAGS, "--include-known", "--candidate", "mill", "--candidate", "school"], False),
        (QUERY_FLAGS, False),
        ([*ALL_ANSWERS_FLAGS, "--json"], False),
        ([*ALL_ANSWERS_FLAGS, "--csv"], False),
    ],
)
def test_known_answer_note_follows_only_mixed_tables(run_cli, run, flags, has_note):
    Path("queries.csv").write_text("head,relation\nIda,goes to\nIdda,goes to\n")
    result = run_cli("predict", run.path, *flags)
    assert result.exit_status == 0
    assert ("A known answer is judged as if it were missing" in result.stderr) == has_note


def test_predict_reads_query_file_with_candidates(run_cli, run):
    Path("queries.csv").write_text("head,relation\nIda,lives in\nIdda,lives in\n")
    flags = ["--queries", "queries.csv", "--candidate", "house4", "--json"]
    result = run_cli("predict", run.path, *flags)
    assert [(row["line"], row["rank"], row["answer"]) for row in json.loads(result.stdout)] == [
        (2, 1, "house4"),
        (3, None, None),
    ]
    assert "queries.csv: no result for 1 row. Line 3: There is no entity 'Idda'" in result.stderr


def test_score_marks_invalid_rows(run_cli, run):
    Path("triples.tsv").write_text("Ida\tgoes to\tschool\nIda\tage\t5\n")
    valid_row, invalid_row = json.loads(run_cli("score", run.path, "triples.tsv", "--json").stdout)
    assert (valid_row["known"], valid_row["problem"], invalid_row["score"]) == (True, "", None)
    assert "is an attribute" in run_cli("score", run.path, "triples.tsv").stdout


def test_evaluate_matches_saved_metrics(run_cli, run, town):
    def run_evaluate(*flags):
        return json.loads(run_cli("evaluate", run.path, "--json", *flags).stdout)

    saved_metrics = {split: run.metrics[split] for split in ("valid", "test")}
    assert run_evaluate("--device", "cpu") == saved_metrics
    assert run_evaluate("--test", town / "valid.txt")["test"] == pytest.approx(run.metrics["valid"])
    assert sum(row["triples"] for row in run_evaluate("--by", "relation")) == 20
    rank_sum = sum(row["head_rank"] + row["tail_rank"] for row in run_evaluate("--by", "triple"))
    assert rank_sum / 40 == pytest.approx(run.metrics["test"]["mr"])


def test_neighbors_accepts_unseen_entity(run_cli, run):
    Path("new.csv").write_text("id,age\nkid,5\n")
    flags = ["--new-literals", "new.csv", "--space", "literals", "--top", 1, "--json"]
    result = run_cli("neighbors", run.path, "kid", *flags)
    assert json.loads(result.stdout) == [{"entity": "Ida", "name": "Ida", "score": 1.0}]
    assert "Added 1 new entity" in result.stderr


@pytest.mark.parametrize(
    ("command", "arguments", "message"),
    [
        ("predict", ["--head", "\x1b[31m", "--relation", "knows"], "no entity '\\x1b[31m'"),
        ("predict", [*ALL_ANSWERS_FLAGS, "--device", "tpu"], "device cannot be 'tpu'"),
        ("predict", [*ALL_ANSWERS_FLAGS, "--json", "--csv"], "one of --json and --csv"),
        ("predict", [*ALL_ANSWERS_FLAGS, "--queries", "q.csv"], "either --queries"),
        ("score", ["absent.tsv"], "absent.tsv is not a file"),
        ("neighbors", ["Ida", "--space", "outer"], "Choose from model, literals"),
    ],
)
def test_user_error_prints_one_line(run_cli, run, command, arguments, message):
    result = run_cli(command, run.path, *arguments)
    assert (result.exit_status, result.stdout) == (1, "")
    assert message in result.stderr.splitlines()[-1]


def test_data_directory_is_rejected_as_run(run_cli, town):
    assert "is not a run directory" in run_cli("evaluate", town).stderr
