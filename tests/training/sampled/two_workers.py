"""The script of each process in `test_workers.py`: it saves its results, then rank 1 is killed."""

import os
import signal
import sys
from pathlib import Path

import torch
from torch import distributed as dist

import gnnlit
from gnnlit import GnnlitError
from gnnlit.cli import main
from gnnlit.pipeline import checkpointer
from gnnlit.training.distributed import SINGLE_PROCESS, open_distributed_context

from .planted import (
    DETERMINISTIC_SETTINGS,
    build_banded_graph,
    compute_first_step,
    create_sampled_trainer,
)

STEP_SETTINGS = [{"candidates": 30}, {"decoder": "rotate", "encoder": "rgcn", "layers": 2}]
RUN_SETTINGS = {
    "dim": 16,
    "epochs": 4,
    "batch_size": 64,
    "device": "cpu",
    "precision": "fp32",
} | DETERMINISTIC_SETTINGS
CONVE_SETTINGS = RUN_SETTINGS | {"decoder": "conve", "dim": 18, "epochs": 1, "evidence": True}


def run_training_step(options, context=SINGLE_PROCESS):
    """Validate and take one step; return the loss, gradients, ranks and Adam's first moments."""
    trainer = create_sampled_trainer(
        build_banded_graph(), context, **DETERMINISTIC_SETTINGS, **options
    )
    ranks = trainer.validator.compute_ranks(trainer.build_scorer())
    batch, loss, gradients = compute_first_step(trainer)
    trainer.train_step(batch)
    moments = trainer.optimizer.state[trainer.model.entities]["exp_avg"]
    return {"loss": loss, "gradients": gradients, "ranks": ranks, "moments": moments}


def get_training_error(source, **options):
    """Train on `source`, and return the message of the `GnnlitError` raised, or None."""
    try:
        gnnlit.train(source, progress=False, **RUN_SETTINGS | options)
    except GnnlitError as error:
        return str(error)


def run_worker(town, directory):
    """Run the distributed scenarios, save their results, and kill rank 1 during a last run."""
    checkpointer.BASE_BUDGET_SECONDS = 1e9
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    with open_distributed_context("cpu") as context:
        results = {
            "steps": [run_training_step(options, context=context) for options in STEP_SETTINGS]
        }
    for name, options in {
        "uninterrupted": RUN_SETTINGS,
        "resumed": {"resume": True},
        "conve": CONVE_SETTINGS,
    }.items():
        results[name] = gnnlit.train(town, out=directory / name, progress=False, **options).metrics
    results["seeds"] = get_training_error(town, out=directory / "rejected", seed=rank)
    results["no data"] = get_training_error(
        directory / "absent" if rank else town, out=directory / "rejected"
    )
    torch.save(results, directory / f"{rank}.pt")

    save_checkpoint = checkpointer.Checkpointer.save_if_within_budget

    def kill_after_second_epoch(self):
        """Save the checkpoint as usual; after epoch 2, rank 1 then sends itself SIGKILL."""
        save_checkpoint(self)
        if rank == 1 and len(self.trainer.history) == 2:
            os.kill(os.getpid(), signal.SIGKILL)

    checkpointer.Checkpointer.save_if_within_budget = kill_after_second_epoch
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in RUN_SETTINGS.items()]
    main(["train", str(town), "--out", str(directory / "killed"), *flags])


if __name__ == "__main__":
    run_worker(*map(Path, sys.argv[1:]))
