"""The subcommand tune."""

import json
from pathlib import Path


def test_tune_prints_conclusion_and_second_call_trains_nothing(run_cli, town):
    command = ["tune", town, "--minutes", 0.0001, "--no-evidence", "--dim", 8, "--epochs", 2]
    result = run_cli(*command)
    config_path = Path("runs/town-tuned/config.toml")
    assert result.exit_status == 0
    assert "too short for a search" in result.stdout
    assert f"--config {config_path}" in result.stdout
    assert config_path.read_text() == "seed = 0\ndim = 8\nevidence = false\nepochs = 2\n"
    result = run_cli(*command, "--json")
    assert json.loads(result.stdout)["trials"] == 1
    assert result.stderr.strip() == ""
