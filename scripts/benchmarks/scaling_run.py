"""One whole run on a generated graph, in a separate process that reports its peak memory."""

import json
import resource
import sys
import tempfile
import time

import torch

import gnnlit
from gnnlit.data import KnowledgeGraph
from gnnlit.training.planning import plan_training
from scripts.benchmarks.synthetic import MAX_HELD_OUT_COUNT, generate_graph
from scripts.benchmarks.timing import get_peak_rss_gb

RELATION_COUNT = 20
TRIPLES_PER_ENTITY = 5
ATTRIBUTE_COUNT = 3
COMMUNITY_COUNT = 20
SETTINGS = {"sampled": True, "dim": 128, "epochs": 1, "device": "cpu", "evidence": False}


def count_graph_bytes(graph: KnowledgeGraph) -> int:
    """Return the size of the triples and numeric literals, without names, features or indexes."""
    arrays = graph.train, graph.valid, graph.test, graph.literals.numbers
    return sum(array.nbytes for array in arrays)


def compute_community_accuracy(run: gnnlit.Run) -> float:
    """Return how often a test tail outscores its equal-degree twin in every other community."""
    heads, relations, tails = run.triples["test"].T
    communities = tails % COMMUNITY_COUNT
    twins = (tails - communities)[:, None] + torch.arange(COMMUNITY_COUNT)
    scores = [run.scorer.score_triples(heads, relations, column) for column in twins.T]
    return (torch.stack(scores).argmax(0) == communities).double().mean().item()


def measure_run(entity_count: int) -> dict[str, float]:
    """Train for one epoch, and return the times in seconds, memory in GB and test metrics."""
    triple_count = TRIPLES_PER_ENTITY * entity_count + 2 * MAX_HELD_OUT_COUNT
    graph = generate_graph(
        entity_count, RELATION_COUNT, triple_count, ATTRIBUTE_COUNT, communities=COMMUNITY_COUNT
    )
    estimated_bytes = plan_training(graph, gnnlit.Settings(**SETTINGS)).memory.total
    start_time = time.perf_counter()
    with tempfile.TemporaryDirectory() as directory:
        run = gnnlit.train(graph, out=directory, **SETTINGS)
        total_seconds = time.perf_counter() - start_time
        peak_memory = get_peak_rss_gb(resource.getrusage(resource.RUSAGE_SELF))
        weight_bytes = sum(weight.nbytes for weight in run.model.parameters())
        return {
            "triples": len(graph.train),
            "epoch": run.metrics["train_seconds"],
            "total": total_seconds,
            "peak_memory": peak_memory,
            "estimate": estimated_bytes / 1e9,
            "state": (3 * weight_bytes + count_graph_bytes(graph)) / 1e9,
            "mrr": run.metrics["test"]["mrr"],
            "mr": run.metrics["test"]["mr"],
            "accuracy": compute_community_accuracy(run),
        }


if __name__ == "__main__":
    print(json.dumps(measure_run(int(sys.argv[1]))))
