"""Small graphs and a harness for the signals' tests."""

import numpy as np
import pandas as pd

import gnnlit
from gnnlit.evidence import CandidateBatch, QueryBatch, Signal
from gnnlit.evidence.feature_extractor import FeatureExtractor
from gnnlit.evidence.graph_index import GraphIndex

TRIPLE_COLUMNS = ["head", "relation", "tail"]
QUICK_SETTINGS = {"dim": 2, "epochs": 2, "device": "cpu", "progress": False}
BUILT_IN_SIGNALS = tuple(
    name
    for name, signal_class in Signal.registry.items()
    if signal_class.__module__.startswith("gnnlit.")
)


def build_triple_frame(triples):
    return pd.DataFrame(triples, columns=TRIPLE_COLUMNS)


class SignalHarness:
    """Signals fitted to named triples. The relation "~r" is the reciprocal of "r"."""

    def __init__(self, triples, signal_names=BUILT_IN_SIGNALS, settings=None, **load_options):
        self.graph = gnnlit.load_graph(build_triple_frame(triples), holdout=0, **load_options)
        settings = gnnlit.Settings.from_values(
            signals=signal_names, device="cpu", **(settings or {})
        )
        graph_index = GraphIndex.from_inputs(self.graph.inputs(settings))
        self.extractor = FeatureExtractor.fit(graph_index, settings, signal_names)

    def get_ids(self, head, relation, tail):
        """Convert a triple of names to a triple of IDs."""
        relation_id = self.graph.relations.index(relation.lstrip("~"))
        if relation.startswith("~"):
            relation_id += len(self.graph.relations)
        return self.graph.entities.index(head), relation_id, self.graph.entities.index(tail)

    def measure_triple(self, signal_name, head, relation, tail):
        """Return one signal's features of a triple of names, by column name."""
        candidates = CandidateBatch.from_triple(*self.get_ids(head, relation, tail))
        signal = self.extractor.signals[signal_name].ensure_fitted(candidates.relations)
        (features,) = signal.measure(candidates)
        return dict(zip(signal.columns, features.tolist(), strict=True))

    def propose_entities(self, signal_name, head, relation, count=3):
        """Return the names of the entities that one signal proposes for (head, relation, ?)."""
        head_id, relation_id, _ = self.get_ids(head, relation, head)
        queries = QueryBatch(np.array([head_id]), np.array([relation_id]))
        signal = self.extractor.signals[signal_name].ensure_fitted(queries.relations)
        (proposals,) = signal.propose(queries, count)
        return [self.graph.entities[entity] for entity in proposals if entity >= 0]


def build_family_splits(family_count=300):
    """Build splits in which a grandparent is a parent's parent.

    There are too many families for a low-dimensional model to memorise.
    """
    parents = [
        (f"{child}{family}", "parent", f"{parent}{family}")
        for family in range(family_count)
        for child, parent in ("ab", "bc")
    ]
    grandparents = [(f"a{family}", "grandparent", f"c{family}") for family in range(family_count)]
    valid_start = family_count * 2 // 3
    test_start = family_count * 13 // 15
    return {
        "train": build_triple_frame(parents + grandparents[:valid_start]),
        "valid": build_triple_frame(grandparents[valid_start:test_start]),
        "test": build_triple_frame(grandparents[test_start:]),
    }


def build_album_triples():
    """Build artists with one genre and two albums of five tracks. Album 0 lacks the genre."""
    triples = [(f"t{track}", "album", f"a{track // 5}") for track in range(80)]
    triples += [(f"a{album}", "artist", f"p{album // 2}") for album in range(16)]
    triples += [(f"t{track}", "genre", f"g{track // 10 % 2}") for track in range(5, 80)]
    return triples
