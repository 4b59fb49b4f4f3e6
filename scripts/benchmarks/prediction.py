"""Time predictions from a saved run beside their lower bounds.

.venv/bin/python -m scripts.benchmarks.prediction RUN
"""

import argparse
import subprocess
import sys
import time
from collections.abc import Callable

import numpy as np
import pandas as pd

import gnnlit

QUERY_COUNT = 10_000
TOP_K = 10
REPEAT_COUNT = 2


def print_comparison(
    title: str, job: Callable[[], object], baseline_title: str, baseline: Callable[[], object]
) -> None:
    """Print the minimum times of `job` and `baseline` over alternating repeats, and their ratio."""
    durations = np.empty((REPEAT_COUNT, 2))
    for repeat in range(REPEAT_COUNT):
        for column, task in enumerate((job, baseline)):
            start_time = time.perf_counter()
            task()
            durations[repeat, column] = time.perf_counter() - start_time
    job_seconds, baseline_seconds = durations.min(0)
    print(
        f"{title}: {job_seconds:.2f} s; {baseline_title}: {baseline_seconds:.2f} s; ratio "
        f"{job_seconds / baseline_seconds:.2f}"
    )


def make_python_job(*arguments: str) -> Callable[[], object]:
    """Return a function that runs Python with `arguments` in a subprocess."""
    return lambda: subprocess.run([sys.executable, *arguments], check=True, capture_output=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    path = parser.parse_args().run
    run = gnnlit.load_run(path, device="cpu")
    triples = run.facts[np.random.default_rng(0).integers(len(run.facts), size=QUERY_COUNT)]
    heads = [run.entities.identifiers[head] for head in triples[:, 0].tolist()]
    relations = [run.relations.identifiers[relation] for relation in triples[:, 1].tolist()]

    query = [
        "--head",
        run.entities.get_shortest_name(int(triples[0, 0])),
        "--relation",
        relations[0],
    ]
    command = make_python_job("-m", "gnnlit", "predict", path, *query)
    print_comparison(
        "gnnlit predict", command, "import torch", make_python_job("-c", "import torch")
    )

    queries = pd.DataFrame({"head": heads, "relation": relations})
    vectors = run.scorer.encode_queries(triples[:, 0], triples[:, 1])
    candidates = run.scorer.candidate_embeddings
    print_comparison(
        f"{QUERY_COUNT:,} top-{TOP_K} queries by name",
        lambda: run.predict_many(queries, top=TOP_K),
        "queries @ entities.T",
        lambda: vectors @ candidates.T,
    )


if __name__ == "__main__":
    main()
