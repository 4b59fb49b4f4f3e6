"""An interrupted run resumes to the same result as an uninterrupted one."""

import dataclasses
import errno
import os
import signal
import subprocess
import sys

import pytest
import safetensors.torch

import gnnlit
from gnnlit import GnnlitError
from gnnlit.pipeline import checkpointer

from ..storage.editing import mark_as_trained_on_gpu
from ..town import SMALL_SETTINGS
from .interruption import InterruptAfterEpoch, assert_same_run

KILL_AFTER_EPOCH_3_SCRIPT = f"""
import os, signal, sys, gnnlit
from gnnlit.utils.progress import ProgressListener

class KillAfterEpoch3(ProgressListener):
    def on_progress(self, fraction, description):
        if description.startswith("epoch 3/"):
            os.kill(os.getpid(), signal.SIGKILL)

gnnlit.train(sys.argv[1], out=sys.argv[2], progress=KillAfterEpoch3(), **{SMALL_SETTINGS})
"""


@pytest.fixture
def interrupt_training(train):
    """Return a function that trains until Ctrl-C after an epoch, and returns the exception."""

    def interrupt_training(epoch=3, **options):
        with pytest.raises(KeyboardInterrupt) as interruption:
            train(progress=InterruptAfterEpoch(epoch), **options)
        return interruption.value

    return interrupt_training


def test_resume_after_kill_in_process_with_other_hash_seed(train, town, tmp_path):
    data_path = town / "train.txt"  # one file, so that the split is made in both processes
    command = [sys.executable, "-c", KILL_AFTER_EPOCH_3_SCRIPT, data_path, tmp_path / "run"]
    process = subprocess.run(command, env=os.environ | {"PYTHONHASHSEED": "12345"})
    assert process.returncode == -signal.SIGKILL
    saved_history = (tmp_path / "run/history.jsonl").read_text()
    assert saved_history.count("\n") == 3
    (tmp_path / "run/.partial-checkpoint.safetensors").mkdir()  # as a kill during a save leaves it
    (tmp_path / "run/.partial-checkpoint.safetensors/half").write_text("half")

    resumed_run = train(source=data_path, resume=True)
    assert_same_run(resumed_run, train("uninterrupted", source=data_path))
    assert (resumed_run.path / "history.jsonl").read_text().startswith(saved_history)
    assert not [*resumed_run.path.glob(".*"), *resumed_run.path.glob("checkpoint*")]


@pytest.mark.parametrize(
    "options",
    [
        {"decoder": "conve", "dropout": 0.2},
        {"validate_every": 2},
        {"encoder": "lookup", "fusion": "none", "negatives": 4},
    ],
    ids=str,
)
def test_resume_after_interrupt_uses_saved_settings(
    train, interrupt_training, town, tmp_path, options
):
    assert "Epoch 3 is saved" in interrupt_training(**options).__notes__[0]
    with pytest.raises(GnnlitError, match="not finished"):
        gnnlit.load_run(tmp_path / "run")
    with pytest.raises(GnnlitError, match="Add --resume"):
        train(**options)
    resumed_run = gnnlit.train(town, out=tmp_path / "run", resume=True, progress=False)
    assert_same_run(resumed_run, train("uninterrupted", **options))


def test_best_epoch_survives_resume(train, interrupt_training, monkeypatch):
    valid_mrrs = iter([0.1, 0.9, 0.2, 0.3, 0.4, 0.5] * 2)
    monkeypatch.setattr(
        "gnnlit.training.trainer.compute_rank_metrics", lambda _: {"mrr": next(valid_mrrs)}
    )
    settings = {"validate_every": 1, "patience": 4}  # so that each run validates six times
    interrupt_training(4, **settings)
    resumed_run = train(resume=True)
    assert resumed_run.metrics["best_epoch"] == 2
    assert_same_run(resumed_run, train("uninterrupted", **settings))


def test_gpu_run_resumes_without_gpu(train, interrupt_training, tmp_path, monkeypatch):
    interrupt_training()
    mark_as_trained_on_gpu(tmp_path / "run")
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    resumed_run = train(resume=True, device="auto")
    assert (resumed_run.settings.device, len(resumed_run.metrics["history"])) == ("cpu", 6)


def test_resume_rejects_and_names_changed_data_or_settings(train, interrupt_training, town):
    interrupt_training()
    graph = gnnlit.load_graph(town)
    shifted_literals = dataclasses.replace(graph.literals, numbers=graph.literals.numbers + 1)
    for changes, message in [
        ({"train": graph.train[1:]}, r"train triples differ \(260 then, 259 now\)\."),
        ({"literals": shifted_literals}, "data: the numbers differ"),
    ]:
        with pytest.raises(GnnlitError, match=message):
            train(source=dataclasses.replace(graph, **changes), resume=True)
    with pytest.raises(GnnlitError, match="dim was 16, not 8"):
        train(dim=8, resume=True)
    assert len(train(resume=True).metrics["history"]) == 6


def test_full_disk_preserves_last_checkpoint(train, tmp_path, monkeypatch):
    save_file = safetensors.torch.save_file
    call_indices = iter(range(99))

    def fail_on_third_save(tensors, path, metadata):
        if next(call_indices) == 2:
            path.write_text("half")
            raise OSError(errno.ENOSPC, "No space left on device")
        save_file(tensors, path, metadata)

    monkeypatch.setattr(safetensors.torch, "save_file", fail_on_third_save)
    with pytest.raises(GnnlitError, match="No space left") as failure:
        train()
    assert "Epoch 2 is saved" in failure.value.__notes__[0]
    assert not list(tmp_path.glob("run/.partial*"))
    assert_same_run(train(resume=True), train("uninterrupted"))


def test_resume_starts_new_run_and_returns_finished_one_unchanged(train):
    first_run = train(resume=True)
    assert train(resume=True).metrics == first_run.metrics


def test_resume_finds_default_directory(train, interrupt_training, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    train(None, epochs=1)
    interrupt_training(out=None)
    assert train(None, resume=True).path.name == "town-2"


def test_checkpoints_over_time_budget_are_skipped(train, interrupt_training, monkeypatch):
    monkeypatch.setattr(checkpointer, "BASE_BUDGET_SECONDS", 0)
    monkeypatch.setattr(checkpointer, "BUDGET_FRACTION", 0)
    assert "Epoch 1 is saved" in interrupt_training().__notes__[0]
    resumed_run = train(resume=True)
    assert (resumed_run.path / "history.jsonl").read_text().count("\n") == 6
