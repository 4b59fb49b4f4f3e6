"""Small gnnlit runs on the CPU, in directories that are deleted when the kernel stops."""

import os
import tempfile
from typing import Any

import gnnlit

_TEMPORARY_DIRECTORY = tempfile.TemporaryDirectory(prefix="gnnlit-course-")


def select_workload(full: int, quick: int = 2) -> int:
    """Return `full`, or with COURSE_QUICK=1 `quick`: just enough to show that the code runs."""
    return quick if _is_quick_mode() else full


def train(graph: gnnlit.KnowledgeGraph, **settings: Any) -> gnnlit.Run:
    """Call `gnnlit.train` with a small model, and without the reranker unless `evidence=True`."""
    return gnnlit.train(graph, **_build_default_options() | settings)


def ablate(graph: gnnlit.KnowledgeGraph, **settings: Any) -> gnnlit.Ablation:
    """Call `gnnlit.ablate` with a small model, and without the reranker unless `evidence=True`."""
    return gnnlit.ablate(graph, **_build_default_options() | settings)


def _is_quick_mode() -> bool:
    return os.environ.get("COURSE_QUICK") == "1"


def _build_default_options() -> dict[str, Any]:
    """Return the course's default training options, with a new temporary output directory."""
    quick_options = (
        {"cases": 200, "signals": ["paths", "room", "nearest"]} if _is_quick_mode() else {}
    )
    return quick_options | {
        "out": tempfile.mkdtemp(dir=_TEMPORARY_DIRECTORY.name),
        "progress": False,
        "device": "cpu",
        "precision": "fp32",
        "evidence": False,
        "dim": 64,
        "batch_size": 256,
        "epochs": select_workload(40),
        "validate_every": 2,
        "patience": 100,
    }
