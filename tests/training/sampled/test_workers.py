"""Tests of two real worker processes against one. They start once, since imports are slow."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import gnnlit
from gnnlit.pipeline import checkpointer

from ...pipeline.interruption import InterruptAfterEpoch, assert_same_run
from . import two_workers
from .two_workers import RUN_SETTINGS, STEP_SETTINGS


def train_until_interrupted(epoch_count, data, out, **options):
    """Start sampled training into `out`, and interrupt it after `epoch_count` saved epochs."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(checkpointer, "BASE_BUDGET_SECONDS", 1e9)
        with pytest.raises(KeyboardInterrupt):
            gnnlit.train(
                data, out=out, progress=InterruptAfterEpoch(epoch_count), sampled=True, **options
            )


@pytest.fixture(scope="module")
def data(request):
    return request.getfixturevalue("town")


@pytest.fixture(scope="module")
def single_process_run(data, tmp_path_factory):
    return gnnlit.train(
        data, out=tmp_path_factory.mktemp("one"), progress=False, sampled=True, **RUN_SETTINGS
    )


@pytest.fixture(scope="module")
def worker_pair(data, tmp_path_factory):
    """Two finished workers, started as by torchrun but with no supervisor, and their results."""
    directory = tmp_path_factory.mktemp("pair")
    train_until_interrupted(2, data, directory / "resumed", **RUN_SETTINGS)
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    environment = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "WORLD_SIZE": "2"}
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", "tests.training.sampled.two_workers", data, directory],
            cwd=Path(__file__).parents[3],
            env=os.environ | environment | {"RANK": str(rank), "OMP_NUM_THREADS": "1"},
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank in range(2)
    ]
    try:
        errors = [process.communicate(timeout=600)[1] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert processes[1].returncode == -signal.SIGKILL, errors
    results = [torch.load(directory / f"{rank}.pt") for rank in range(2)]
    return SimpleNamespace(
        directory=directory, results=results, main_process=processes[0], error=errors[0]
    )


def assert_runs_close(run, other):
    """Assert that two runs have nearly equal embeddings and losses, and the same best epoch."""
    torch.testing.assert_close(run.scorer.entities, other.scorer.entities, atol=2e-3, rtol=0)
    losses, other_losses = (
        [record["loss"] for record in metrics["history"]]
        for metrics in (run.metrics, other.metrics)
    )
    assert losses == pytest.approx(other_losses, rel=1e-4)
    assert run.metrics["best_epoch"] == other.metrics["best_epoch"]


@pytest.mark.parametrize("case", range(len(STEP_SETTINGS)))
def test_two_workers_match_loss_gradients_and_ranks_of_one(worker_pair, case):
    expected_step = two_workers.run_training_step(STEP_SETTINGS[case])
    worker_steps = [results["steps"][case] for results in worker_pair.results]
    for rank, local_step in enumerate(worker_steps):
        assert (
            len(local_step["gradients"]["entities"])
            == len(local_step["moments"])
            == (112, 111)[rank]
        )
        torch.testing.assert_close(local_step["loss"], expected_step["loss"])
        torch.testing.assert_close(local_step["moments"], expected_step["moments"].chunk(2)[rank])
        assert torch.equal(local_step["ranks"], expected_step["ranks"])
        for name, full_grad in expected_step["gradients"].items():
            expected = full_grad.chunk(2)[rank] if name == "entities" else full_grad
            torch.testing.assert_close(local_step["gradients"][name], expected)


def test_distributed_run_loads_like_single_process_run(worker_pair, single_process_run):
    run = gnnlit.load_run(worker_pair.directory / "uninterrupted")
    assert_runs_close(run, single_process_run)
    assert (
        run.metrics
        == worker_pair.results[0]["uninterrupted"]
        == worker_pair.results[1]["uninterrupted"]
    )
    assert (run.metrics["workers"], single_process_run.metrics["workers"]) == (2, 1)
    assert {path.name for path in run.path.iterdir()} == {
        path.name for path in single_process_run.path.iterdir()
    }


@pytest.mark.parametrize("name", ["uninterrupted", "conve"])
def test_saved_weights_reproduce_saved_embeddings_and_metrics(worker_pair, name):
    run = gnnlit.load_run(worker_pair.directory / name, device="cpu")
    torch.testing.assert_close(run.model(run.inputs.graph), run.scorer.entities)
    assert run.evaluate()["test"] == pytest.approx(run.metrics["test"])
    assert run.is_ranked


def test_two_workers_resume_single_process_checkpoint(worker_pair, single_process_run):
    assert_runs_close(gnnlit.load_run(worker_pair.directory / "resumed"), single_process_run)


def test_surviving_worker_reports_failure_and_single_process_resumes(
    worker_pair, single_process_run, data
):
    assert worker_pair.main_process.returncode == 1
    assert "Error: Worker 0 of 2 has lost its connection" in worker_pair.error
    assert "Epoch 2 is saved" in worker_pair.error
    assert "Traceback" not in worker_pair.error
    assert_runs_close(
        gnnlit.train(data, out=worker_pair.directory / "killed", resume=True, progress=False),
        single_process_run,
    )


def test_error_on_one_worker_stops_both(worker_pair):
    for results in worker_pair.results:
        assert "Workers 0 and 1 were given different seed" in results["seeds"]
        assert results["no data"].startswith("Worker 1: ")
    assert not (worker_pair.directory / "rejected").exists()


def test_sampled_run_resumes_exactly_and_keeps_best_epoch(data, tmp_path, monkeypatch):
    validations = iter([0.1, 0.9, 0.2, 0.3] * 2)
    monkeypatch.setattr(
        "gnnlit.training.trainer.compute_rank_metrics", lambda _: {"mrr": next(validations)}
    )
    options = RUN_SETTINGS | {
        "fanout": 2,
        "fanout_per_relation": 1,
        "candidates": 9,
        "dropout": 0.1,
    }
    train_until_interrupted(3, data, tmp_path / "run", **options)
    resumed = gnnlit.train(data, out=tmp_path / "run", resume=True, progress=False)
    uninterrupted = gnnlit.train(
        data, out=tmp_path / "uninterrupted", progress=False, sampled=True, **options
    )
    assert resumed.metrics["best_epoch"] == 2
    assert_same_run(resumed, uninterrupted)
