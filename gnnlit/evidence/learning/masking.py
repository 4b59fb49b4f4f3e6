"""Masking of training triples in each of the patterns in which real triples are missing."""

import numpy as np

from gnnlit.evidence.graph_index import GraphIndex
from gnnlit.kernels import pack_pairs

# The fraction of the triples that each pattern masks.
SINGLE_TRIPLE_FRACTION = 0.04
ENTITY_PAIR_FRACTION = 0.04
MIN_NEIGHBOURHOOD_FRACTION = 0.015
MIN_COLD_START_FRACTION = 0.015
# On a small graph, the last two fractions give too few examples to learn from. They then rise
# until they cover a target number of triples, up to a maximum.
TARGET_NEIGHBOURHOOD_TRIPLES = 800
MAX_NEIGHBOURHOOD_FRACTION = 0.04
TARGET_COLD_START_TRIPLES = 3000
MAX_COLD_START_FRACTION = 0.08

MAX_NEIGHBOURHOOD_SIZE = 40  # entities
MAX_MASKED_ANSWERS = 2  # a neighbourhood's query with more answers is not masked


def sample_triple_mask(
    graph: GraphIndex, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Sample about a tenth of the triples of `graph` to mask, by four patterns.

    The patterns are a single triple; all triples between two entities; one relation throughout a
    neighbourhood; and the triples of an entity, which simulates a cold start.

    Returns:
        A mask [T] of the triples, and a mask [N] of the cold-start entities.
    """
    triple_count = len(graph.triples)
    is_masked = rng.random(triple_count) < SINGLE_TRIPLE_FRACTION
    is_pair_masked = rng.random(triple_count) < ENTITY_PAIR_FRACTION
    is_masked |= is_pair_masked[assign_entity_pair_ids(graph.triples)]
    is_masked |= _sample_neighbourhood_mask(graph, rng)
    cold_start_fraction = MIN_COLD_START_FRACTION
    if graph.has_literals.any():
        cold_start_fraction = np.clip(
            TARGET_COLD_START_TRIPLES / triple_count,
            MIN_COLD_START_FRACTION,
            MAX_COLD_START_FRACTION,
        )
    is_cold_start_triple, is_cold_start = sample_cold_start_mask(graph, rng, cold_start_fraction)
    return is_masked | is_cold_start_triple, is_cold_start


def assign_entity_pair_ids(triples: np.ndarray) -> np.ndarray:
    """Return a dense id [T] for the unordered {head, tail} pair of each of `triples` [T, 3]."""
    low_ids, high_ids = np.sort(triples[:, ::2], axis=1).T
    _, pair_ids = np.unique(pack_pairs(low_ids, high_ids), return_inverse=True)
    return pair_ids


def sample_cold_start_mask(
    graph: GraphIndex, rng: np.random.Generator, triple_fraction: float = MIN_COLD_START_FRACTION
) -> tuple[np.ndarray, np.ndarray]:
    """Simulate new entities by masking the triples of random ones, up to `triple_fraction` of all.

    Half of the sampled entities keep one random triple, as does every one that has no literals.

    Returns:
        A mask [T] of the triples, and a mask [N] of the sampled entities.
    """
    degrees = graph.degrees
    triple_budget = triple_fraction * len(graph.triples)
    eligible = rng.permutation(np.flatnonzero((degrees > 0) & (degrees <= triple_budget / 2)))
    is_cold_start = np.zeros(len(degrees), bool)
    is_cold_start[eligible[degrees[eligible].cumsum() <= triple_budget]] = True

    rows, sides = np.nonzero(is_cold_start[graph.triples[:, ::2]])  # side 0 is the head, 1 the tail
    order = rng.permutation(len(rows))
    entities, first_occurrences = np.unique(
        graph.triples[rows, 2 * sides][order], return_index=True
    )
    keeps_one_triple = ~graph.has_literals[entities] | (rng.random(len(entities)) < 0.5)
    is_masked = np.zeros(len(graph.triples), bool)
    is_masked[rows] = True
    is_masked[rows[order][first_occurrences[keeps_one_triple]]] = False
    return is_masked, is_cold_start


def _sample_neighbourhood_mask(graph: GraphIndex, rng: np.random.Generator) -> np.ndarray:
    """Mask one relation for all entities that share a neighbour, repeatedly, up to a budget.

    An example is the genre of all the tracks of an album. A group is the set of edges of one
    (entity, directed relation) query.

    Returns:
        A mask [T] of the triples.
    """
    adjacency = graph.adjacency
    group_sizes = adjacency.group_sizes
    triple_count = len(graph.triples)
    triple_budget = np.clip(
        TARGET_NEIGHBOURHOOD_TRIPLES,
        MIN_NEIGHBOURHOOD_FRACTION * triple_count,
        MAX_NEIGHBOURHOOD_FRACTION * triple_count,
    )
    # A seed group, such as (track, genre), gives the relation to mask.
    small_groups = np.flatnonzero(group_sizes <= MAX_MASKED_ANSWERS)
    seed_count = min(len(small_groups), round(4 * triple_budget))
    seed_groups = rng.choice(small_groups, seed_count, replace=False)
    # A random edge of the seed's entity leads to a neighbour, such as the album. The neighbour's
    # group in the opposite direction lists the neighbourhood.
    entity_edge_offsets = adjacency.edge_offsets[adjacency.group_offsets]
    seed_entities = adjacency.group_entities[seed_groups]
    edges = rng.integers(entity_edge_offsets[seed_entities], entity_edge_offsets[seed_entities + 1])
    neighbourhood_groups = adjacency.inverse_groups[edges]
    masked_relations = adjacency.group_relations[seed_groups]
    neighbourhood_sizes = group_sizes[neighbourhood_groups]
    is_usable = (
        (graph.reciprocal(adjacency.group_relations[neighbourhood_groups]) != masked_relations)
        & (neighbourhood_sizes > 1)
        & (neighbourhood_sizes <= MAX_NEIGHBOURHOOD_SIZE)
    )

    is_group_masked = np.zeros(len(group_sizes), bool)
    for relation, neighbourhood in zip(
        masked_relations[is_usable], neighbourhood_groups[is_usable], strict=True
    ):
        start, stop = adjacency.edge_offsets[neighbourhood : neighbourhood + 2]
        groups = graph.find_groups(adjacency.neighbours[start:stop], relation)
        groups = groups[(groups >= 0) & (group_sizes[groups] <= MAX_MASKED_ANSWERS)]
        is_group_masked[groups] = True
        triple_budget -= group_sizes[groups].sum()
        if triple_budget <= 0:
            break

    heads, relations, tails = graph.triples.T
    head_groups = graph.find_groups(heads, relations)
    tail_groups = graph.find_groups(tails, graph.reciprocal(relations))
    return is_group_masked[head_groups] | is_group_masked[tail_groups]
