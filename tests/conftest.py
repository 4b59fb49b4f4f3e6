"""Shared fixtures, and one thread for each pytest-xdist worker."""

import os

import torch

from .town import run, town, train  # noqa: F401
from .valley import valley  # noqa: F401

if "PYTEST_XDIST_WORKER" in os.environ:  # a thread per core in every worker would oversubscribe
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)
