"""Time every command and its Python call on a generated graph. See docs/performance.md."""

import argparse
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd

import gnnlit
from scripts.benchmarks.synthetic import generate_graph

RELATION_COUNT = 30
TRIPLES_PER_ENTITY = 4
ATTRIBUTE_COUNT = 4
QUERY_COUNT = 1000
SETTINGS = {"dim": 64, "epochs": 1}
FLAGS = "--dim 64 --epochs 1"


def write_data(entity_count: int) -> tuple[str, str, str]:
    """Write a generated graph and the commands' input files, and return one triple's names."""
    graph = generate_graph(
        entity_count, RELATION_COUNT, TRIPLES_PER_ENTITY * entity_count, ATTRIBUTE_COUNT, seed=7
    )
    names, relations = np.array(graph.entities), np.array(graph.relations)
    Path("data").mkdir()
    for split in ("train", "valid", "test"):
        heads, relation_ids, tails = getattr(graph, split).T
        rows = pd.DataFrame(
            {"head": names[heads], "relation": relations[relation_ids], "tail": names[tails]}
        )
        rows.to_csv(f"data/{split}.csv", index=False)
    values = pd.DataFrame(graph.literals.numbers, names, graph.literals.attributes)
    masked_values = values.mask(np.random.default_rng(0).random(values.shape) < 0.1)
    masked_values.to_csv("data/literals.csv", index_label="id")
    values.dropna().head(10).rename("new-{}".format).to_csv("new.csv", index_label="id")
    rows.head(QUERY_COUNT).to_csv("triples.csv", index=False)
    rows.head(QUERY_COUNT).drop(columns="tail").to_csv("queries.csv", index=False)
    return rows["head"][0], rows["relation"][0], rows["tail"][0]


def iter_jobs(head: str, relation: str, tail: str) -> Iterator[tuple[str, Callable[[], object]]]:
    """Yield each command line with its equivalent Python call. The calls share one loaded run."""
    yield "inspect data", lambda: gnnlit.inspect_data("data")
    yield (
        f"train data {FLAGS} --out run",
        lambda: gnnlit.train("data", out="api-run", progress=False, **SETTINGS),
    )
    run = gnnlit.load_run("api-run")
    query = f"--head {head} --relation {relation}"
    yield f"predict run {query}", lambda: run.predict(head=head, relation=relation)
    yield "predict run --queries queries.csv", lambda: run.predict_many("queries.csv")
    yield (
        f"predict run --new-literals new.csv {query}",
        lambda: run.with_entities(literals="new.csv").predict(head=head, relation=relation),
    )
    yield "score run triples.csv", lambda: run.score("triples.csv")
    yield (
        f"explain run {query} --tail {tail}",
        lambda: run.explain(head=head, relation=relation, tail=tail),
    )
    yield "audit run", run.audit
    yield "audit run --values", lambda: run.audit(values=True)
    yield "fill run", run.fill
    yield (
        "update run data --epochs 1 --out further",
        lambda: gnnlit.update(run, "data", epochs=1, out="api-updated", progress=False),
    )
    yield "evaluate run", run.evaluate
    yield f"neighbors run {head}", lambda: run.neighbors(head)
    yield "export run", lambda: gnnlit.export(run)
    yield "export run --format csv", lambda: gnnlit.export(run, format="csv")
    yield "report run", lambda: gnnlit.report(run)
    yield (
        f"ablate data {FLAGS} --variants lookup,full --seeds 1",
        lambda: gnnlit.ablate(
            "data", out="both", variants=["lookup", "full"], seeds=1, progress=False, **SETTINGS
        ),
    )


def measure_cpu_seconds(job: Callable[[], object]) -> float:
    """Return the CPU time of `job` and its child processes, which other load does not inflate."""

    def get_cpu_seconds() -> float:
        usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
        return sum(usage.ru_utime + usage.ru_stime for usage in usages)

    start_seconds = get_cpu_seconds()
    job()
    return get_cpu_seconds() - start_seconds


def make_command_job(command_line: str) -> Callable[[], object]:
    """Return a function that runs `gnnlit` with `command_line` in a subprocess."""
    arguments = [sys.executable, "-m", "gnnlit", *command_line.split()]
    return lambda: subprocess.run(arguments, check=True, capture_output=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("entities", type=int)
    parser.add_argument("--skip", nargs="+", default=(), metavar="COMMAND", help="any but train")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        for command_line, call in iter_jobs(*write_data(arguments.entities)):
            if command_line.split()[0] in arguments.skip:
                continue
            cli_seconds, api_seconds = (
                measure_cpu_seconds(make_command_job(command_line)),
                measure_cpu_seconds(call),
            )
            print(
                f"gnnlit {command_line:75} {cli_seconds:6.1f} s | in Python {api_seconds:7.3f} s",
                flush=True,
            )


if __name__ == "__main__":
    main()
