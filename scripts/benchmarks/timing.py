"""Timing of one job per process, which isolates its peak memory."""

import importlib
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

YAGO_SHAPE = "generated"


class Timing(NamedTuple):
    """The wall-clock time of a job, and the peak resident memory of its process."""

    seconds: float
    peak_rss_gb: float


def start_job(job_name: str, data: str, repeat_count: int, **options: Any) -> subprocess.Popen[str]:
    """Launch a process that times `job_name`, given as module.function within this package."""
    job_json = json.dumps([job_name, data, repeat_count, options])
    paths = [str(Path(__file__).parents[2]), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    if not job_name.startswith("gnnlit_jobs."):  # baselines keep OpenMP's default spin count
        environment["GOMP_SPINCOUNT"] = "300000"
    command = [sys.executable, "-m", __name__, job_json]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment)


def wait_for_job(process: subprocess.Popen[str]) -> Timing:
    """Wait for a process of `start_job`, and parse the timing that it prints."""
    output = process.communicate()[0]
    if process.returncode:
        sys.exit(f"This job failed: {process.args[-1]}")
    return Timing(*json.loads(output.splitlines()[-1]))


def time_job(job_name: str, data: str, repeat_count: int, **options: Any) -> Timing:
    """Return the median time of `repeat_count` calls of a job, run in a new process."""
    return wait_for_job(start_job(job_name, data, repeat_count, **options))


def time_train_command(
    data: str, options: str, worker_count: int = 1
) -> tuple[dict[str, Any], Timing]:
    """Run `gnnlit train`, and return its metrics.json with the timing of the process."""
    with tempfile.TemporaryDirectory() as directory:
        torchrun = f"-m torch.distributed.run --nnodes 1 --nproc-per-node {worker_count}".split()
        launcher = [sys.executable, *(torchrun if worker_count > 1 else [])]
        command = [*launcher, "-m", "gnnlit", "train", data, "--device", "cpu"]
        start_time = time.perf_counter()
        process = subprocess.Popen(
            [*command, *options.split(), "--out", f"{directory}/run"], stdout=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"gnnlit train {options} failed")
        timing = Timing(time.perf_counter() - start_time, get_peak_rss_gb(usage))
        return json.loads(Path(directory, "run", "metrics.json").read_text()), timing


def _run_job(job_name: str, data: str, repeat_count: int, options: dict[str, Any]) -> Timing:
    """Set a job up on the graph `data`, warm it up, and time it in this process."""
    from gnnlit.data import load_graph
    from scripts.benchmarks.synthetic import generate_graph

    graph = generate_graph(123_182, 37, 1_089_040, 5) if data == YAGO_SHAPE else load_graph(data)
    module, function = job_name.split(".")
    job = getattr(importlib.import_module(f"{__package__}.{module}"), function)(graph, **options)
    for _ in range(1 + repeat_count // 10):  # warm-up
        job()
    durations = []
    for _ in range(repeat_count):
        start_time = time.perf_counter()
        job()
        durations.append(time.perf_counter() - start_time)
    return Timing(
        statistics.median(durations), get_peak_rss_gb(resource.getrusage(resource.RUSAGE_SELF))
    )


def get_peak_rss_gb(usage: resource.struct_rusage) -> float:
    """Return the peak resident memory in GB. macOS counts it in bytes, and Linux in kB."""
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


if __name__ == "__main__":
    print(json.dumps(_run_job(*json.loads(sys.argv[1]))))
