"""The subcommands that write files: ablate, export, report and example."""

import json
from pathlib import Path

import pandas as pd


def test_ablate_table_matches_json(run_cli, town):
    command = ["ablate", town, "--variants", "lookup,gate", "--seeds", 2, "--dim", 8, "--epochs", 1]
    table_result = run_cli(*command)
    assert table_result.exit_status == 0
    assert "Run 4 of 4: gate, seed 1" in table_result.stderr
    json_result = run_cli(*command, "--json")
    assert "Training" not in json_result.stderr
    summary = json.loads(json_result.stdout)
    lookup, gate = (f"{row['mrr']:.3f} ±{row['std']:.3f}" for row in summary["table"][:2])
    assert table_result.stdout.splitlines()[2].split() == f"all 20 {lookup} {gate}".split()
    assert summary["verdict"] in " ".join(table_result.stdout.split())
    assert Path("runs/town-ablation/ablation.png").read_bytes().startswith(b"\x89PNG")


def test_export_writes_links_of_unseen_entity(run_cli, run):
    Path("new.tsv").write_text("Eve\tknows\tIda\n")
    flags = ["--format", "csv", "--relation", "goes to", "--new-triples", "new.tsv"]
    stdout = run_cli("export", run.path, "--out", "out", "--top", 2, *flags).stdout
    links = pd.read_csv("out/links.csv")
    assert stdout == (
        f"Wrote 2 rows to {Path('out/links.csv')}\nAbout 1 of them should be true.\n"
        f"--top cut the list at probability {links['probability'][1]:.2g}. "
        "Raise it for more links.\n"
    )
    assert links.iloc[0, :2].tolist() == ["Eve", "goes to"]


def test_report_replaces_file_only_with_overwrite(run_cli, run):
    Path("page.html").write_text("original")
    result = run_cli("report", run.path, "--out", "page.html")
    assert result.exit_status == 1
    assert "--overwrite" in result.stderr
    assert Path("page.html").read_text() == "original"
    assert run_cli("report", run.path, "--out", "page.html", "--overwrite").exit_status == 0
    assert Path("page.html").read_bytes().startswith(b"<!DOCTYPE html>")


def test_example_writes_workbook_and_keeps_existing_file(run_cli):
    assert "europe.xlsx, sheet Cities: 744 rows of name, country," in run_cli("example").stdout
    countries = pd.read_excel("europe.xlsx", index_col="name")["country"]
    assert (countries["Lyon"], countries["Linz"], countries.isna().sum()) == ("France", "Poland", 7)

    Path("europe.xlsx").write_text("edited")
    assert "europe.xlsx exists" in run_cli("example").stderr
    assert Path("europe.xlsx").read_text() == "edited"
    assert run_cli("example", "--overwrite").exit_status == 0
    assert "must end in .xlsx" in run_cli("example", "--out", "europe.csv").stderr
