"""A subgraph of the bundled `world` graph, small enough to train on in seconds."""

import functools
from dataclasses import replace

import numpy as np
import pandas as pd

import gnnlit
from course.runs import select_workload


def to_identifier_frame(graph: gnnlit.KnowledgeGraph, triples: np.ndarray) -> pd.DataFrame:
    """Tabulate the identifiers of the head, relation and tail of each of `triples` [T, 3]."""
    entities = np.array(graph.entities)
    relations = np.array(graph.relations)
    heads, relation_ids, tails = triples.T
    return pd.DataFrame(
        {"head": entities[heads], "relation": relations[relation_ids], "tail": entities[tails]}
    )


@functools.cache
def load_europe() -> gnnlit.KnowledgeGraph:
    """Load the cities from 36° to 62° north and 10° west to 30° east, and their neighbours.

    The splits are those of `world`, less the held-out triples of entities that train lacks.
    """
    world = gnnlit.load_graph("world")
    numbers = pd.DataFrame(world.literals.numbers, columns=world.literals.attributes)
    is_in_europe = numbers["latitude"].between(36, 62) & numbers["longitude"].between(-10, 30)
    cities = np.flatnonzero(is_in_europe)[:: select_workload(1, 4)]
    entity_ids = np.union1d(cities, world.train[np.isin(world.train[:, 0], cities), 2])
    splits = {}
    for name in ("train", "valid", "test"):
        triples = getattr(world, name)
        splits[name] = to_identifier_frame(
            world, triples[np.isin(triples[:, ::2], entity_ids).all(1)]
        )
    literals = numbers.loc[cities, ["latitude", "longitude", "population"]]
    literals.insert(0, "id", np.array(world.entities)[cities])
    graph = gnnlit.load_graph(splits, literals=literals)
    # Signals read names, and an identifier such as "Porto (PT)" would leak the country.
    names = dict(zip(world.entities, world.names, strict=True))
    return replace(graph, names=[names[entity] for entity in graph.entities])
