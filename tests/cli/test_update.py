"""The subcommand update."""

import json


def test_update_prints_data_changes_and_metrics(run_cli, run, town, tmp_path):
    (tmp_path / "checked.csv").write_text("head,relation,tail,label\np20,lives in,house3,0\n")
    command = ["update", run.path, town, "--corrections", "checked.csv", "--out", "new"]
    result = run_cli(*command)
    assert result.exit_status == 0
    lines = [line.split() for line in result.stdout.splitlines()]
    assert lines[:2] == [["added", "removed", "changed"], ["facts", "0", "1", "0"]]
    assert lines[4][:2] == ["valid", "before"]
    assert f"{run.metrics['valid']['mrr']:.4f}" in lines[4]
    record = json.loads(run_cli(*command, "--resume", "--json").stdout)
    assert (record["run"], record["before"]["test"]) == ("new", run.metrics["test"])
    assert "holds a finished run" in run_cli(*command).stderr
