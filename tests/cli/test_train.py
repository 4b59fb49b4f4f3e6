"""The subcommands train and inspect."""

import json
import re
import shlex
from pathlib import Path

import pytest

from gnnlit import Settings
from gnnlit.training import Trainer
from gnnlit.utils import progress

SMALL_MODEL_FLAGS = ["--dim", 8, "--epochs", 2]


def read_metrics(run_path):
    return json.loads(Path(run_path, "metrics.json").read_text())


def test_train_prints_metrics_and_reproducible_prediction(run_cli, town):
    exit_status, stdout, stderr = run_cli("train", town, "--out", "my run", *SMALL_MODEL_FLAGS)
    assert exit_status == 0
    assert "68 entities, 3 relations, 1 attribute; 260 train, 20 valid and 20 test" in stderr
    assert "epoch 2/2" in stderr
    assert "\r" not in stderr
    mrr = read_metrics("my run")["test"]["mrr"]
    assert re.search(rf"^test .* {mrr:.4f} ", stdout, re.MULTILINE)
    command, expected_table = stdout.split("\n$ gnnlit ")[1].split("\n", 1)
    prediction = run_cli(*shlex.split(command))
    assert prediction.stdout == expected_table
    assert "A known answer is judged as if it were missing" in prediction.stderr
    assert stderr.endswith(prediction.stderr)


def test_epoch_line_has_valid_mrr_only_after_validation(run_cli, town, monkeypatch):
    monkeypatch.setattr(progress, "DESCRIPTION_INTERVAL_SECONDS", 0)
    flags = ["--dim", 8, "--epochs", 5, "--validate-every", 2, "--out", "run"]
    stderr = run_cli("train", town, *flags).stderr
    history = read_metrics("run")["history"]
    printed = re.findall(r"^epoch (\d)/5  loss \S+(?:  valid MRR (\S+))?", stderr, re.MULTILINE)
    expected_mrrs = {epoch: f"{history[epoch - 1]['valid_mrr']:.4f}" for epoch in (2, 4, 5)}
    assert printed == [(str(epoch), expected_mrrs.get(epoch, "")) for epoch in range(1, 6)]
    assert stderr.count("counts test triples as wrong answers") == 1


def test_every_setting_has_flag(run_cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    flags = set(re.findall(r"--([a-z0-9-]+)", run_cli("train", "--help").stdout))
    assert {name.replace("_", "-") for name in Settings.all_fields()} <= flags


def test_flags_override_config_which_overrides_recipe(run_cli, town):
    Path("config.toml").write_text('recipe = "paper"\ndim = 12\nepochs = 1\nbatch-size = 50\n')
    flags = ["--dim", 8, "--modalities", "numbers, text", "--shuffle-literals"]
    assert run_cli("train", town, "--config", "config.toml", *flags).exit_status == 0
    expected = {
        "loss": "bce",
        "batch_size": 50,
        "dim": 8,
        "modalities": ["numbers", "text"],
        "shuffle_literals": True,
    }
    assert read_metrics("runs/town-1")["settings"].items() >= expected.items()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--dim", 0], "dim cannot be 0"),
        (["--modalities", "numbers,smell"], "modalities cannot be 'smell'"),
        (["--encoder", "gcn"], "Choose from"),
        (["--kind", "zip"], "ATTRIBUTE=KIND"),
        (["--config", "absent.toml"], "absent.toml: No such file"),
        (["--config", "typo.toml"], "typo.toml: There is no setting 'dims'. Did you mean 'dim'?"),
        (["--config", "broken.toml"], "line 1"),
    ],
)
def test_invalid_settings_are_rejected_before_reading_data(run_cli, flags, message):
    Path("typo.toml").write_text("dims = 3\n")
    Path("broken.toml").write_text("decoder = complex\n")
    exit_status, stdout, stderr = run_cli("train", "missing.tsv", *flags)
    assert (exit_status, stdout) == (1, "")
    assert message in stderr
    assert not Path("runs").exists()


def test_keyboard_interrupt_prints_how_to_resume(run_cli, town, monkeypatch):
    train_epoch = Trainer.train_epoch

    def interrupt_second_epoch(trainer):
        if trainer.history:
            raise KeyboardInterrupt
        train_epoch(trainer)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "train_epoch", interrupt_second_epoch)
        exit_status, _, stderr = run_cli("train", town, *SMALL_MODEL_FLAGS)
    assert exit_status == 130
    assert "Epoch 1 is saved in runs/town-1" in stderr
    assert "--resume" in stderr
    assert "resuming after epoch 1" in run_cli("train", town, *SMALL_MODEL_FLAGS, "--resume").stderr


def test_inspect_accepts_reading_flags(run_cli, town):
    Path("more.csv").write_bytes("id;zip;height\nIda;123;1,5\nZoë;456;\n".encode("cp1252"))
    flags = ["--literals", "more.csv", "--encoding", "cp1252", "--kind", "zip=category"]
    Path("links.csv").write_bytes("Ida,knows,Zoë\nZoë,knows,Ida\n".encode("cp1252"))
    summary = json.loads(run_cli("inspect", "links.csv", *flags, "--holdout", 0, "--json").stdout)
    assert summary["triples"] == {"train": 2, "valid": 0, "test": 0}
    assert (summary["entities"], summary["attributes"], summary["literals"]) == (2, 1, 1)


def test_inspect_counts_parameters_for_supplied_vectors(run_cli, town):
    def count_parameters(*extra_flags):
        flags = ["--fusion", "linear", "--dim", 10, "--estimate", "--json", *extra_flags]
        return json.loads(run_cli("inspect", town, *flags).stdout)["estimate"]["parameters"]

    Path("vectors.csv").write_text("Ida,1,2,3\np0,4,5,6\n")
    assert count_parameters("--vectors", "vectors.csv") - count_parameters() == 3 * 10


def test_inspect_estimate_uses_requested_settings(run_cli, town):
    flags = ["--encoder", "lookup", "--fusion", "none", "--dim", 10, "--epochs", 7]
    summary = json.loads(run_cli("inspect", town, *flags, "--estimate", "--json").stdout)
    estimate = summary["estimate"]
    assert (estimate["parameters"], estimate["epochs"]) == ((68 + 6) * 10, 7)
    assert 0 < estimate["seconds"] < 60
    stdout = run_cli("inspect", town, "--estimate").stdout
    assert re.search(r"age +number +60 +88.2%", stdout)
    assert "of knows, reversed as knows" in stdout
    assert "Training will take about" in stdout
