"""An estimate of training time and memory, from a few timed steps."""

import itertools
import math
import statistics
import time
from typing import Any

import numpy as np

from gnnlit.data import KnowledgeGraph
from gnnlit.settings import Settings
from gnnlit.training.planning import plan_training
from gnnlit.training.recipes import validate_settings
from gnnlit.training.trainer import Trainer

WARMUP_STEPS = 2  # they compile kernels and allocate Adam's state
MIN_TIMED_STEPS = 5


def estimate_training_cost(
    graph: KnowledgeGraph, requested: Settings, vectors: np.ndarray | None
) -> dict[str, Any]:
    """Estimate the time, memory and parameter count of training, by timing a few real steps.

    `seconds` covers the training steps of a run that does not stop early.
    """
    validate_settings(requested)
    settings, memory = plan_training(graph, requested, vectors=vectors)
    trainer = Trainer(graph, settings, vectors)
    batches = itertools.chain.from_iterable(itertools.repeat(trainer.objective))
    # Whole cycles of the cached encoder, so that its passes have their true frequency.
    timed_step_count = settings.encode_every * math.ceil(MIN_TIMED_STEPS / settings.encode_every)
    step_seconds = []
    with trainer.seed_epoch(1):
        for _ in range(WARMUP_STEPS + timed_step_count):
            start_time = time.perf_counter()
            trainer.train_step(next(batches)).item()  # reading the loss synchronises with a GPU
            step_seconds.append(time.perf_counter() - start_time)
    total_step_count = settings.epochs * len(trainer.objective)
    return {
        "seconds": total_step_count * statistics.mean(step_seconds[WARMUP_STEPS:]),
        "memory_bytes": int(memory.total),
        "parameters": sum(parameter.numel() for parameter in trainer.model.parameters()),
        **settings.model_dump(include={"device", "epochs", "batch_size", "sampled"}),
    }
