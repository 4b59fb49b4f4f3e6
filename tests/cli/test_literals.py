"""The subcommands fill and `audit --values`."""

import json


def test_fill_prints_rows_to_stdout_and_errors_to_stderr(run_cli, valley):
    exit_status, stdout, stderr = run_cli("fill", valley.path, "--attribute", "income", "--json")
    expected = valley.fill("income")
    assert exit_status == 0
    rows = json.loads(stdout)
    assert [row["value"] for row in rows] == list(expected["value"])
    assert rows[0]["probability"] is None
    assert f"the median is off by {expected.attrs['errors'][0]['simple_error']:,.0f}." in stderr


def test_fill_prints_table_and_escaped_csv(run_cli, valley):
    first_row = valley.fill("born").iloc[0]
    flags = ["--attribute", "born", "--entity", first_row["entity"]]
    table = run_cli("fill", valley.path, *flags).stdout
    expected_cells = list(first_row[["entity", "attribute", "value", "low", "high"]])
    assert table.splitlines()[1].split() == expected_cells
    csv_text = run_cli("fill", valley.path, "--attribute", "craft", "--csv").stdout
    assert ",'=Baker," in csv_text
    assert ",=Baker," not in csv_text


def test_fill_rejects_run_without_literals(run_cli, train, town):
    run = train(source={"train": town / "train.txt"}, epochs=1, evidence=False)
    exit_status, stdout, stderr = run_cli("fill", run.path)
    assert (exit_status, stdout) == (1, "")
    assert "has no numbers, dates or categories" in stderr


def test_audit_lists_literals_by_descending_surprise(run_cli, valley):
    rows = json.loads(run_cli("audit", valley.path, "--values", "--top", 3, "--json").stdout)
    assert list(rows[0])[:5] == ["entity", "name", "attribute", "value", "instead"]
    surprises = [row["surprise"] for row in rows]
    assert surprises == sorted(surprises, reverse=True)
    assert len(rows) == 3
    assert min(surprises) > 1
