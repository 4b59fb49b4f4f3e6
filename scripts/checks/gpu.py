"""Check the CUDA backend on a GPU: parity, a full run, and speed. Start it with check_gpu.sh."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from unittest import mock

import torch

import gnnlit
from gnnlit.kernels.cuda import dispatch
from gnnlit.training import create_trainer
from scripts.benchmarks.gpu import FULL_SIZES, TINY_SIZES, ProblemSizes, run_benchmarks
from scripts.benchmarks.synthetic import generate_graph

REPOSITORY_ROOT = Path(__file__).parents[2]
MIN_FB15K237_MRR = 0.33  # every correct run of the default recipe exceeds this
MAX_MRR_DIFFERENCE = 1e-4  # between the same run evaluated on the GPU and on the CPU


class CheckError(Exception):
    """A check ran to completion, and its result is wrong."""


def check_parity(is_dry_run: bool) -> str:
    """Run the CUDA cases of the kernel parity tests; in a dry run, the hand-computed ones."""
    selection = "cuda and (hand_computed or importance_weighted)" if is_dry_run else "cuda"
    command = [sys.executable, "-m", "pytest", "-q", "tests/kernels/test_parity.py"]
    command += ["-k", selection]
    if find_spec("xdist") and not is_dry_run:  # most of the time is compilation
        command += ["--numprocesses", str(min(8, os.cpu_count() or 1))]
    if subprocess.run(command, cwd=REPOSITORY_ROOT).returncode:
        raise CheckError("a kernel differs from the reference")
    return "the kernels agree with the float64 reference"


def check_dispatch() -> str:
    """Raise `CheckError` if any device has fallen back from Triton to eager PyTorch."""
    if dispatch.fallback_reasons:
        reasons = "; ".join(dispatch.fallback_reasons.values())
        raise CheckError(f"eager PyTorch replaced the kernels, because {reasons}")
    return "every kernel passed its self-test, and was used"


def load_training_graph(sizes: ProblemSizes) -> tuple[gnnlit.KnowledgeGraph, float]:
    """Return the graph to train on, and the test MRR that the run must exceed.

    At full size that is FB15k-237, if it can be loaded. A generated graph must reach twice the
    MRR of a random ranking.
    """
    if sizes is FULL_SIZES:
        try:
            return gnnlit.load_graph("fb15k237"), MIN_FB15K237_MRR
        except gnnlit.GnnlitError as error:
            print(f"{error}\nUsing a generated graph of the shape of FB15k-237.", file=sys.stderr)
    graph = generate_graph(
        sizes.entity_count, sizes.relation_count, sizes.triple_count, sizes.attribute_count, 0
    )
    random_mrr = sum(1 / rank for rank in range(1, sizes.entity_count + 1)) / sizes.entity_count
    return graph, 2 * random_mrr


def check_training(
    graph: gnnlit.KnowledgeGraph, settings: gnnlit.Settings, run_directory: Path, min_mrr: float
) -> str:
    """Train a run into `run_directory`, and require a test MRR above `min_mrr`."""
    metrics = gnnlit.train(graph, out=run_directory, **settings.get_explicit_values()).metrics
    summary = f"test MRR {metrics['test']['mrr']:.3f} after {metrics['train_seconds']:.1f} s"
    if not metrics["test"]["mrr"] > min_mrr:
        raise CheckError(f"{summary}; expected more than {min_mrr:.3f}")
    return summary


def check_synchronisation(graph: gnnlit.KnowledgeGraph, settings: gnnlit.Settings) -> str:
    """Run five training steps in the mode in which a host-device synchronisation raises."""
    trainer = create_trainer(graph, settings)
    trainer.train_step(next(iter(trainer.objective)))  # the first step copies the graph over
    if trainer.device.type != "cuda":
        return "a step runs, but only a GPU can show whether it synchronises"
    torch.cuda.set_sync_debug_mode("error")
    try:
        for batch in islice(trainer.objective, 5):
            trainer.train_step(batch)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    return "the host never synchronises with the GPU inside a step"


def check_loading_on_cpu(run_directory: Path) -> str:
    """Evaluate the run in a process without a visible GPU, and require its saved test MRR."""
    command = [sys.executable, "-m", "gnnlit", "evaluate", str(run_directory), "--json"]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout
    cpu_mrr = json.loads(output)["test"]["mrr"]
    saved_mrr = gnnlit.load_run(run_directory, device="cpu").metrics["test"]["mrr"]
    if not abs(cpu_mrr - saved_mrr) < MAX_MRR_DIFFERENCE:
        raise CheckError(f"test MRR is {cpu_mrr:.5f} on the CPU; expected {saved_mrr:.5f}")
    return f"without a visible GPU, the run loads and gives test MRR {cpu_mrr:.3f}"


def run_check(name: str, check: Callable[[], str]) -> bool:
    """Run one check, print its outcome, and return whether it passed.

    An exception is printed and not raised, so that the later checks still use the GPU time.
    """
    try:
        print(f"ok      {name}: {check()}", flush=True)
    except Exception as error:
        if not isinstance(error, CheckError):
            sys.excepthook(type(error), error, error.__traceback__)
        print(f"FAILED  {name}: {error}", flush=True)
        return False
    return True


def run_all_checks(sizes: ProblemSizes, settings: gnnlit.Settings) -> bool:
    """Run every check in order, and return whether all passed."""
    graph, min_mrr = load_training_graph(sizes)
    with tempfile.TemporaryDirectory() as directory:
        run_directory = Path(directory) / "run"
        checks = {
            "parity": lambda: check_parity(is_dry_run=sizes is TINY_SIZES),
            "training": lambda: check_training(graph, settings, run_directory, min_mrr),
            "synchronisation": lambda: check_synchronisation(graph, settings),
            "portability": lambda: check_loading_on_cpu(run_directory),
            "timings": lambda: run_benchmarks(sizes, torch.device(settings.device)),
            "dispatch": check_dispatch,
        }
        results = [run_check(name, check) for name, check in checks.items()]
    return all(results)


def run_checks_in_interpreter() -> bool:
    """Run every check on the CPU at tiny sizes, with the CUDA backend in Triton's interpreter."""
    from gnnlit.kernels import cuda
    from tests.kernels.cuda.interpreter import interpret_kernels

    print("Dry run: tiny sizes in Triton's interpreter. Its times say nothing about a GPU.")
    settings = gnnlit.Settings(device="cpu", dim=TINY_SIZES.dim, epochs=4, learning_rate=0.2)
    use_cuda_backend = mock.patch("gnnlit.kernels.operations.select_backend", return_value=cuda)
    with interpret_kernels(), use_cuda_backend:
        return run_all_checks(TINY_SIZES, settings)


def main() -> None:
    """Run the GPU checks, or their dry run, and exit with status 1 if any fails."""
    parser = argparse.ArgumentParser(prog="check_gpu.sh", description=__doc__)
    parser.add_argument("--dry-run", action="store_true", help="run on the CPU, at tiny sizes")
    arguments = parser.parse_args()
    start_time = time.perf_counter()
    if not find_spec("triton"):
        sys.exit("Triton is not installed, so the kernels cannot be checked.")
    if arguments.dry_run:
        has_passed = run_checks_in_interpreter()
    elif torch.cuda.is_available():
        print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
        has_passed = run_all_checks(FULL_SIZES, gnnlit.Settings(device="cuda"))
    else:
        sys.exit(f"PyTorch {torch.__version__} finds no CUDA GPU. --dry-run runs without one.")
    print(f"{'Passed' if has_passed else 'Failed'} in {time.perf_counter() - start_time:.0f} s.")
    sys.exit(0 if has_passed else 1)


if __name__ == "__main__":
    main()
