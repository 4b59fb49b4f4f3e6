"""Measure sampled training, and training on several workers. See docs/scaling.md."""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from scripts.benchmarks.timing import time_job, time_train_command

ENTITY_COUNTS = 20_000, 200_000, 2_000_000
PYKEEN_BATCH_SIZES = (
    2,
    4,
    8,
    32,
)  # it stores three vectors per negative, so large batches miss the cache


def benchmark_sizes(entity_counts: list[int]) -> None:
    """Time a whole one-epoch run on a generated graph of each size."""
    for entity_count in entity_counts:
        command = [sys.executable, "-m", f"{__package__}.scaling_run", str(entity_count)]
        output = subprocess.check_output(command, cwd=Path(__file__).parents[2])
        run = argparse.Namespace(**json.loads(output))
        print(
            f"{entity_count:,} entities, {run.triples:,} triples: epoch {run.epoch:.0f} s, "
            f"{1e6 * run.epoch / run.triples:.0f} µs a triple, whole run {run.total:.0f} s | "
            f"peak {run.peak_memory:.2f} GB, estimated {run.estimate:.2f}, weights with Adam's "
            "state and "
            f"the graph {run.state:.2f} | test MRR {run.mrr:.4f}, MR {run.mr:,.0f}, right "
            f"community {run.accuracy:.1%}",
            flush=True,
        )


def measure_accuracy() -> None:
    """Print the test MRR and the cost of sampled training on FB15k-237."""
    metrics, timing = time_train_command("fb15k237", "--sampled --no-evidence")
    print(
        f"fb15k237, sampled: test MRR {metrics['test']['mrr']:.4f} | training "
        f"{metrics['train_seconds']:.0f} s, {timing.peak_rss_gb:.2f} GB"
    )


def benchmark_pykeen() -> None:
    """Print the training throughput of gnnlit and PyKEEN at equal negatives per triple."""
    from gnnlit.data import load_graph
    from scripts.benchmarks.gnnlit_jobs import get_sampled_batch_shape

    triple_count, negative_count, width = get_sampled_batch_shape(load_graph("fb15k237"))
    print(f"Width {width}, {negative_count:,} negatives to a triple:")
    for name, options in {
        "defaults": {},
        "lookup, no fusion": {"encoder": "lookup", "fusion": "none"},
    }.items():
        timing = time_job("gnnlit_jobs.make_training_step", "fb15k237", 20, sampled=True, **options)
        print(f"gnnlit, {name}: {triple_count / timing.seconds:,.0f} triples a second", flush=True)
    for batch_size in PYKEEN_BATCH_SIZES:
        options = {"batch_size": batch_size, "negatives": negative_count, "width": width}
        timing = time_job("pykeen_jobs.make_negative_sampling_step", "fb15k237", 3, **options)
        print(
            f"PyKEEN, batch {batch_size}: {batch_size / timing.seconds:,.0f} triples a second",
            flush=True,
        )


def benchmark_workers() -> None:
    """Print the test MRR and training time with one and with two workers."""
    for worker_count in (1, 2):
        metrics, _ = time_train_command("litwd1k", "--sampled --no-evidence", worker_count)
        print(
            f"litwd1k, sampled, {metrics['workers']} worker(s): test MRR "
            f"{metrics['test']['mrr']:.4f} | training {metrics['train_seconds']:.0f} s",
            flush=True,
        )


def main() -> None:
    names = "sizes", "accuracy", "peer", "workers"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("section", nargs="*", help=f"any of {', '.join(names)}; default: all")
    parser.add_argument("--entities", type=int, nargs="+", default=ENTITY_COUNTS, help="for sizes")
    arguments = parser.parse_args()
    if unknown := set(arguments.section) - set(names):
        parser.error(f"unknown sections: {', '.join(unknown)}")
    sections = (
        lambda: benchmark_sizes(arguments.entities),
        measure_accuracy,
        benchmark_pykeen,
        benchmark_workers,
    )
    for name in arguments.section or names:
        sections[names.index(name)]()


if __name__ == "__main__":
    main()
