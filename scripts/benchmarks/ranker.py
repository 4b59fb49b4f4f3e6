"""Time the reranking of retrieved candidates, on generated graphs of growing size.

.venv/bin/python -m scripts.benchmarks.ranker 20000 2000000
"""

import argparse
import resource
import time
from dataclasses import replace

import torch

import gnnlit
from gnnlit.evidence import Signal
from gnnlit.evidence.ensemble import STACKING_FOLD_COUNT
from gnnlit.evidence.feature_extractor import FeatureExtractor
from gnnlit.evidence.graph_index import GraphIndex
from gnnlit.evidence.ranker import Ranker
from gnnlit.evidence.retrieval import build_ranking_batch
from scripts.benchmarks.synthetic import generate_graph
from scripts.benchmarks.timing import get_peak_rss_gb

RELATION_COUNT = 30
TRIPLES_PER_ENTITY = 4
ATTRIBUTE_COUNT = 4
BATCH_SIZE = 16  # the batch size of the largest graphs
BATCH_COUNT = 60


@torch.no_grad()
def measure_query_seconds(entity_count: int) -> float:
    """Print and return the CPU time per query of feature extraction and the untrained rankers."""
    triple_count = TRIPLES_PER_ENTITY * entity_count
    graph = generate_graph(entity_count, RELATION_COUNT, triple_count, ATTRIBUTE_COUNT, seed=7)
    settings = gnnlit.Settings(device="cpu", signals=tuple(Signal.registry), neighbourhoods=0)
    embeddings = torch.randn(entity_count, 64).numpy()
    graph_index = GraphIndex.from_inputs(graph.inputs(settings), embeddings)
    extractor = FeatureExtractor.fit(graph_index, settings, settings.signals)
    ranker = Ranker(extractor.feature_count, 2 * RELATION_COUNT, hidden_dim=64)
    queries = torch.tensor(graph.test[graph.test[:, 1] == 0][: BATCH_SIZE * BATCH_COUNT])
    # The timed loop extracts each batch's features again, long after they have left the CPU cache.
    batches = [build_ranking_batch(extractor, *rows.T[:2]) for rows in queries.split(BATCH_SIZE)]
    ranker(batches[0])  # loads its kernel
    start_time = time.process_time()
    for batch in batches:
        features = torch.from_numpy(extractor.extract_features(batch.candidates))
        for _ in range(1 + STACKING_FOLD_COUNT):
            ranker(replace(batch, features=features))
    query_seconds = (time.process_time() - start_time) / len(queries)
    pair_count = sum(len(batch.candidates) for batch in batches)
    peak_memory = get_peak_rss_gb(resource.getrusage(resource.RUSAGE_SELF))
    print(
        f"{entity_count:>10,} entities: {1e3 * query_seconds:.2f} ms a query, with "
        f"{pair_count / len(queries):.0f} candidates; {peak_memory:.1f} GB",
        flush=True,
    )
    return query_seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("entities", type=int, nargs="+")
    durations = list(map(measure_query_seconds, parser.parse_args().entities))
    print(f"The last takes {durations[-1] / durations[0]:.2f} times as long as the first.")


if __name__ == "__main__":
    main()
