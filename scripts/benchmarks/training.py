"""Time gnnlit beside plain PyTorch and, if it is installed, PyKEEN. See docs/performance.md."""

import argparse
import functools
import importlib.util
import math
import os
import subprocess
import sys
import timeit
from typing import Any

from scripts.benchmarks.timing import (
    YAGO_SHAPE,
    Timing,
    start_job,
    time_job,
    time_train_command,
    wait_for_job,
)

DATA = "fb15k237"
ENTITY_COUNT = 14_541
QUERY_COUNT = 149_689
WIDTH = 200
COMPLEX_SETTINGS = {"encoder": "lookup", "fusion": "none", "decoder": "complex", "evidence": False}
HAS_PYKEEN = importlib.util.find_spec("pykeen") is not None
AVX2_ENVIRONMENT = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "",
}


@functools.cache
def list_precisions() -> list[str]:
    """Return the precisions that this processor multiplies natively."""
    import torch

    from gnnlit.utils.hardware import has_fast_bfloat16

    return ["fp32", "bf16"] if has_fast_bfloat16(torch.device("cpu")) else ["fp32"]


@functools.cache
def measure_matmul_rate(precision: str) -> float:
    """Measure and print the throughput of a large matrix product, in FLOP/s."""
    size = 2048
    timing = time_job("gnnlit_jobs.make_square_matmul", "world", 20, size=size, precision=precision)
    rate = 2 * size**3 / timing.seconds
    print(f"Matrix products in {precision}: {rate / 1e9:.0f} GFLOP/s")
    return rate


@functools.cache
def time_eager_step(repeat_count: int = 30, **options: Any) -> Timing:
    """Time one training step of the eager PyTorch baseline."""
    return time_job("eager_baseline.make_training_step", DATA, repeat_count, **options)


def print_comparison(
    job: str, timing: Timing, baselines: dict[str, Timing], matmul_fraction: float | None = None
) -> None:
    """Print a job's time and memory, its fraction of the matmul rate, and its speed-ups."""
    fields = [f"{job:34} {timing.seconds * 1e3:7.1f} ms {timing.peak_rss_gb:4.1f} GB"]
    if matmul_fraction:
        fields.append(f"{matmul_fraction:.0%} of the product rate")
    for name, baseline in baselines.items():
        fields.append(
            f"{baseline.seconds / timing.seconds:.2f}x {name} "
            f"({baseline.seconds * 1e3:.0f} ms, {baseline.peak_rss_gb:.1f} GB)"
        )
    print(" | ".join(fields), flush=True)


def benchmark_steps() -> None:
    """Time training steps with the paper's settings."""
    flops_per_column = (
        6 * ENTITY_COUNT * WIDTH
    )  # operations per column of a product, forward and backward
    jobs: dict[str, tuple[dict[str, Any], int]] = {
        "paper recipe": ({}, flops_per_column * (128 + 2 * WIDTH)),
        "lookup, no gate, batch 1024": (
            {"fusion": "none", "batch_size": 1024},
            flops_per_column * 1024,
        ),
        "ConvE": (
            {"decoder": "conve"},
            flops_per_column * (128 + 2 * WIDTH) + 6 * 128 * 10_368 * WIDTH,
        ),
        "R-GCN, blocks": (
            {"encoder": "rgcn", "rgcn_form": "block"},
            flops_per_column * (128 + 2 * WIDTH),
        ),
        "R-GCN, 2 bases": ({"encoder": "rgcn"}, flops_per_column * (128 + 4 * WIDTH)),
    }
    rates = {precision: measure_matmul_rate(precision) for precision in list_precisions()}
    for job, (options, flop_count) in jobs.items():
        baselines = {
            "plain": time_eager_step(3, encoder="rgcn")
            if "R-GCN" in job
            else time_eager_step(**options)
        }
        if HAS_PYKEEN and not options:
            baselines["PyKEEN"] = time_job("pykeen_jobs.make_training_step", DATA, 3)
        for precision, rate in rates.items():
            settings = {"recipe": "paper", "precision": precision, **options}
            timing = time_job("gnnlit_jobs.make_training_step", DATA, 30, **settings)
            print_comparison(
                f"{job}, {precision}", timing, baselines, flop_count / rate / timing.seconds
            )


def benchmark_complex() -> None:
    """Time ComplEx on plain embeddings beside LibKGE's KvsAll method."""
    sizes = {"dim": 256, "batch_size": 1024}
    tuned = time_job("tuned_baseline.make_training_step", DATA, 10, **sizes)
    for sparse in (False, True):
        settings = COMPLEX_SETTINGS | sizes | {"sparse": sparse, "precision": "fp32"}
        timing = time_job("gnnlit_jobs.make_training_step", DATA, 20, **settings)
        print_comparison(
            f"ComplEx step, {'block-sparse' if sparse else 'dense'}", timing, {"KvsAll": tuned}
        )


def compare_losses() -> None:
    """Print the validation MRR of the dense and block-sparse losses after two epochs."""
    from gnnlit import Settings, load_graph
    from gnnlit.training import create_trainer

    graph = load_graph(DATA)
    for sparse in (False, True):
        settings = Settings.from_values(
            **COMPLEX_SETTINGS, batch_size=1024, epochs=2, validate_every=2, sparse=sparse
        )
        trainer = create_trainer(graph, settings)
        trainer.fit()
        print(f"{sparse=}: valid MRR {trainer.history[-1]['valid_mrr']:.4f}", flush=True)


def benchmark_ranking() -> None:
    """Time filtered ranking beside a tuned loop and the matrix product alone."""
    timing, matmul = (
        time_job("gnnlit_jobs.make_ranking_job", DATA, 3),
        time_job("gnnlit_jobs.make_ranking_matmul", DATA, 3),
    )
    baselines = {"a tuned loop": time_job("tuned_baseline.make_ranking_job", DATA, 1, width=WIDTH)}
    print_comparison("filtered test ranks", timing, baselines, matmul.seconds / timing.seconds)


def benchmark_graphs() -> None:
    """Time a dense step of the default model on several graphs, with and without the kernels."""
    dense_settings = {"sampled": False, "sparse": False, "evidence": False}
    for data in ("world", "litwd1k", DATA, "fb15k", YAGO_SHAPE):
        unfused = time_job("gnnlit_jobs.make_unfused_step", data, 2, **dense_settings)
        timing = time_job("gnnlit_jobs.make_training_step", data, 10, **dense_settings)
        print_comparison(f"default step, {data}", timing, {"plain": unfused})


def benchmark_contention() -> None:
    """Measure the slowdown of a training step when two runs share the cores."""
    alone = time_job("gnnlit_jobs.make_training_step", DATA, 60)
    processes = [start_job("gnnlit_jobs.make_training_step", DATA, 60) for _ in range(2)]
    slowest_seconds = max(wait_for_job(process).seconds for process in processes)
    print(
        f"Beside a second run, a default step takes {slowest_seconds / alone.seconds:.2f} times "
        "as long."
    )


def benchmark_whole_runs() -> None:
    """Time whole `gnnlit train` commands, in epochs of the eager baseline."""
    epoch_seconds = time_eager_step().seconds * math.ceil(QUERY_COUNT / 128)
    print(f"A plain epoch takes {epoch_seconds:.0f} s.")
    runs = [(DATA, f"--precision {precision}") for precision in list_precisions()]
    for data, options in (*runs, (DATA, "--recipe fast"), ("wn18rr", ""), ("world", "")):
        metrics, timing = time_train_command(data, options)
        print(
            f"gnnlit train {data} {options}: test MRR {metrics['test']['mrr']:.4f}, the decoder "
            f"alone {metrics['decoder_test']['mrr']:.4f} | process {timing.seconds:.0f} s, "
            f"{timing.seconds / epoch_seconds:.2f} plain epochs, {timing.peak_rss_gb:.2f} GB | "
            "training "
            f"{metrics['train_seconds']:.0f} s",
            flush=True,
        )


def benchmark_startup() -> None:
    """Time a command that needs no PyTorch, beside importing PyTorch."""
    commands = ["-m", "gnnlit", "inspect", DATA], ["-c", "import torch"]
    calls = (
        functools.partial(
            subprocess.run, [sys.executable, *arguments], capture_output=True, check=True
        )
        for arguments in commands
    )
    inspect_seconds, import_seconds = (
        min(timeit.repeat(call, number=1, repeat=3)) for call in calls
    )
    print(
        f"gnnlit inspect {DATA}: {inspect_seconds:.2f} s, {inspect_seconds / import_seconds:.2f} "
        "times import torch"
    )


def compare_precisions() -> None:
    """Print the paper recipe's validation MRR in float32 and bfloat16, emulated if necessary."""
    # Two epochs leave FB15k-237 barely trained, so a small graph is trained further.
    for data, epoch_count in ((DATA, 2), ("litwd1k", 45)):
        for precision in ("fp32", "bf16"):
            metrics, _ = time_train_command(
                data, f"--recipe paper --epochs {epoch_count} --precision {precision}"
            )
            print(
                f"{data}, {epoch_count} epochs, {precision}: valid MRR "
                f"{metrics['valid']['mrr']:.4f}"
            )


def main() -> None:
    sections = {
        "steps": benchmark_steps,
        "epochs": benchmark_complex,
        "losses": compare_losses,
        "ranks": benchmark_ranking,
        "graphs": benchmark_graphs,
        "sharing": benchmark_contention,
        "commands": benchmark_whole_runs,
        "starts": benchmark_startup,
        "accuracy": compare_precisions,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("section", nargs="*", help=f"any of {', '.join(sections)}; default: all")
    parser.add_argument("--avx2", action="store_true", help="limit every library to AVX2")
    arguments = parser.parse_args()
    if unknown := set(arguments.section) - set(sections):
        parser.error(f"unknown sections: {', '.join(unknown)}")
    if arguments.avx2:
        os.environ.update(AVX2_ENVIRONMENT)
    for name in arguments.section or sections:
        sections[name]()


if __name__ == "__main__":
    main()
