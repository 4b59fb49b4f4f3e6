"""Count the planted errors that `audit` finds, and measure a run on labelled rows.

    .venv/bin/python -m scripts.checks.audit DIRECTORY [--run RUN]
    .venv/bin/python -m scripts.checks.audit DIRECTORY --labelled DIRECTORY [--run RUN]

A directory with links.csv, literals.csv and planted.csv has its errors already. To any other graph
5% false triples are added: half wholly random, half true ones with one slot replaced at random.
The audit learns everything afresh and reads no trained vectors. So the run is trained for one epoch
at a small width; or `--run`, a run with the same relations, is applied to the graph.

With `--labelled`, a directory of valid.tsv and test.tsv, nothing is added and the run has defaults.
The exit status is 1 if a metric is below its target.
"""

import argparse
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import gnnlit

TRIPLE_COLUMNS = ["head", "relation", "tail"]
FALSE_FRACTION = 0.05
HELD_OUT_COUNT = 200
TARGETS = {
    "world-errors": {"precision": 350 / 410},
    "fb15k237": {"precision": 0.92},
    "wn18rr": {"precision": 0.70},
    "codex-s-labelled": {"accuracy": 0.86, "auc": 0.92},
}


def sample_false_triples(graph, true_triples, rng):
    """Sample distinct false triples [F, 3]: half uniform, half with one corrupted slot."""
    count = round(FALSE_FRACTION * len(true_triples))
    sizes = [len(graph.entities), len(graph.relations), len(graph.entities)]
    seen = set(map(tuple, true_triples.tolist()))
    sampled = []
    while len(sampled) < count:
        triple = rng.integers(sizes)
        if len(sampled) % 2:
            is_replaced = np.arange(3) == rng.integers(3)
            triple = np.where(is_replaced, triple, true_triples[rng.integers(len(true_triples))])
        if tuple(triple.tolist()) not in seen:
            seen.add(tuple(triple.tolist()))
            sampled.append(triple)
    return np.array(sampled)


def plant_false_triples(directory, seed):
    """Return the graph with false triples added, and those triples by name.

    The held-out splits are small, which only saves time.
    """
    graph = gnnlit.load_graph(directory)
    rng = np.random.default_rng(seed)
    true_triples = np.concatenate([graph.train, graph.valid, graph.test])
    false_triples = sample_false_triples(graph, true_triples, rng)
    shuffled = rng.permutation(np.concatenate([true_triples, false_triples]))
    valid, test, train = np.split(shuffled, [HELD_OUT_COUNT, 2 * HELD_OUT_COUNT])
    names = [
        (graph.entities[h], graph.relations[r], graph.entities[t]) for h, r, t in false_triples
    ]
    return replace(graph, train=train, valid=valid, test=test), pd.DataFrame(
        names, columns=TRIPLE_COLUMNS
    )


def load_planted_errors(directory):
    """Return a graph that already has errors, and the table that lists them."""
    graph = gnnlit.load_graph(directory / "links.csv", literals=directory / "literals.csv")
    return graph, pd.read_csv(directory / "planted.csv", dtype=str)


def check_errors(directory, saved_run, out, seed):
    """Audit a graph with planted errors, and return the R-precision."""
    is_planted = (directory / "planted.csv").exists()
    graph, false_triples = (
        load_planted_errors(directory) if is_planted else plant_false_triples(directory, seed)
    )
    run = saved_run.on(graph) if saved_run else gnnlit.train(graph, out=out, epochs=1, dim=16)
    start = time.process_time()
    suspects = run.audit(top=len(false_triples))
    seconds = time.process_time() - start
    hit_count = len(suspects.merge(false_triples, on=TRIPLE_COLUMNS))
    print(
        f"{hit_count:,} of the {len(false_triples):,} most suspect are false. The audit expected "
        f"{(1 - suspects.probability).sum():,.0f}, and {suspects.attrs['expected']:,.0f} in all. "
        f"It took {seconds:.0f} CPU-seconds."
    )
    return {"precision": hit_count / len(false_triples)}


def check_labels(directory, saved_run, out, label_directory):
    """Return the classification metrics of a run on labelled test triples."""
    run = saved_run or gnnlit.train(directory, out=out)
    metrics = run.evaluate(label_directory / "test.tsv", valid=label_directory / "valid.tsv")[
        "test"
    ]
    return {name: metrics[name] for name in ("accuracy", "auc", "average_precision", "fitted_auc")}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--labelled", type=Path)
    parser.add_argument("--run", type=gnnlit.load_run)
    parser.add_argument("--seed", type=int, default=0, help="of the false triples")
    arguments = parser.parse_args()
    directory, label_directory = arguments.directory, arguments.labelled
    with tempfile.TemporaryDirectory() as out:
        if label_directory:
            metrics = check_labels(directory, arguments.run, out, label_directory)
        else:
            metrics = check_errors(directory, arguments.run, out, arguments.seed)
    targets = TARGETS.get((label_directory or directory).name, {})
    for name, value in metrics.items():
        target = f" (target {targets[name]:.3f})" if name in targets else ""
        print(f"{(label_directory or directory).name}: {name} {value:.3f}{target}")
    sys.exit(any(metrics[name] < target for name, target in targets.items()))


if __name__ == "__main__":
    main()
