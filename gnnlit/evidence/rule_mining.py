"""The mining of one-hop and two-hop Horn rules, with confidences from the training triples.

r(h, t) ← a(h, t)              a one-hop rule
r(h, t) ← a(h, x), b(x, t)     a two-hop rule
"""

from typing import NamedTuple

import numpy as np
from numba import types
from numba.typed import Dict
from scipy import sparse

from gnnlit.evidence.adjacency import RelationalCsr
from gnnlit.kernels.cpu.jit import jit_inline, jit_serial

SAMPLED_EDGES_PER_RELATION = 600  # in expectation, for each direction
MIN_CONFIDENCE = 1e-4
# Pseudocounts, added to a confidence's denominator to shrink the rules with little support.
_ONE_HOP_PSEUDOCOUNT = 5
_TWO_HOP_PSEUDOCOUNT = 10
_WALK_PSEUDOCOUNT = 3


class PathRules(NamedTuple):
    """One-hop and two-hop rules, sorted by their `pack_rule_key` keys."""

    keys: np.ndarray
    confidences: np.ndarray  # the fraction of the body's groundings for which r(h, t) holds
    walk_confidences: np.ndarray  # the same, weighted by random-walk probability to discount hubs


@jit_inline
def pack_rule_key(relation: int, first_hop: int, second_hop: int, relation_count: int) -> int:
    """Pack the rule relation(h, t) ← first_hop(h, x), second_hop(x, t) into a sortable integer.

    `relation_count` counts both directions. A one-hop rule has `second_hop == relation_count`.
    """
    return (relation * relation_count + first_hop) * (relation_count + 1) + second_hop


def mine_rules(adjacency: RelationalCsr) -> PathRules:
    """Mine the rules of at least `MIN_CONFIDENCE`, estimating their support from sampled edges."""
    relation_count = len(adjacency.relation_offsets) - 1
    edge_groups = adjacency.edge_groups
    edge_relations = adjacency.group_relations[edge_groups]
    edge_counts = np.bincount(edge_relations, minlength=relation_count)
    probabilities = np.minimum(1, SAMPLED_EDGES_PER_RELATION / edge_counts[edge_relations])
    rng = np.random.default_rng(0)
    sampled_edges = np.flatnonzero(rng.random(len(edge_groups)) < probabilities)
    edge_order = np.lexsort((adjacency.neighbours, adjacency.group_entities[edge_groups]))
    keys, support, walk_support = _count_rule_support(
        adjacency, edge_groups, edge_order, sampled_edges, 1 / probabilities[sampled_edges]
    )
    order = np.argsort(keys)
    keys = keys[order]
    first_hops = keys // (relation_count + 1) % relation_count
    second_hops = keys % (relation_count + 1)
    is_one_hop = second_hops == relation_count
    path_counts, walk_probabilities = _count_two_hop_paths(
        adjacency, first_hops, np.where(is_one_hop, 0, second_hops)
    )
    body_counts = np.where(
        is_one_hop,
        edge_counts[first_hops] + _ONE_HOP_PSEUDOCOUNT,
        path_counts + _TWO_HOP_PSEUDOCOUNT,
    )
    confidences = np.minimum(1, support[order] / body_counts)
    walk_confidences = np.minimum(1, walk_support[order] / (walk_probabilities + _WALK_PSEUDOCOUNT))
    is_kept = confidences >= MIN_CONFIDENCE
    return PathRules(
        keys[is_kept],
        confidences[is_kept].astype(np.float32),
        walk_confidences[is_kept].astype(np.float32),
    )


def _count_two_hop_paths(
    adjacency: RelationalCsr, first_hops: np.ndarray, second_hops: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Count the paths that follow the relation `first_hops[i]` and then `second_hops[i]`.

    Returns:
        The number of paths, less those that retrace their first edge, and the sum of all the
        paths' random-walk probabilities.
    """
    if not len(first_hops):
        return np.zeros(0), np.zeros(0)
    relation_count = len(adjacency.relation_offsets) - 1
    shape = relation_count, len(adjacency.group_offsets) - 1
    relations = adjacency.group_relations
    edge_groups = adjacency.edge_groups
    group_sizes = adjacency.group_sizes

    def sum_path_weights(edge_weights: np.ndarray, group_weights: np.ndarray) -> np.ndarray:
        """Sum, over middle entities, the incoming edges' weights times the outgoing group's."""
        incoming = sparse.csr_array(
            (edge_weights, (relations[edge_groups], adjacency.neighbours)), shape
        )
        outgoing = sparse.csr_array((group_weights, (relations, adjacency.group_entities)), shape)
        return (incoming @ outgoing.T).sorted_indices()[first_hops, second_hops]

    path_counts = sum_path_weights(np.ones(len(edge_groups)), group_sizes.astype(float))
    is_round_trip = second_hops == (first_hops + relation_count // 2) % relation_count
    edge_counts = np.bincount(relations, group_sizes, relation_count)
    path_counts -= np.where(is_round_trip, edge_counts[first_hops], 0)
    return path_counts, sum_path_weights(1 / group_sizes[edge_groups], np.ones(len(group_sizes)))


@jit_serial
def _count_rule_support(
    adjacency: RelationalCsr,
    edge_groups: np.ndarray,
    edge_order: np.ndarray,
    sampled_edges: np.ndarray,
    sample_weights: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Count, by rule, the one-hop and two-hop paths between the two ends of each sampled edge.

    Args:
        edge_groups: The group of each edge.
        edge_order: The edges, sorted by source entity and then by destination.
        sample_weights: The inverse sampling probability of each of `sampled_edges`.

    Returns:
        The rules' keys, their weighted path counts, and their weighted random-walk probabilities.
    """
    relation_count = len(adjacency.relation_offsets) - 1
    relations = adjacency.group_relations
    destinations = adjacency.neighbours[edge_order]
    offsets = adjacency.edge_offsets[adjacency.group_offsets]
    # One complex value holds both sums, which saves a lookup: paths + i · walk probability.
    support = Dict.empty(types.int64, types.complex128)
    for sample, edge in enumerate(sampled_edges):
        head = adjacency.group_entities[edge_groups[edge]]
        relation = relations[edge_groups[edge]]
        tail = adjacency.neighbours[edge]
        for parallel_edge in _find_edges_between(offsets, destinations, edge_order, head, tail):
            hop = relations[edge_groups[parallel_edge]]
            if hop != relation:
                key = pack_rule_key(relation, hop, relation_count, relation_count)
                support[key] = support.setdefault(key, 0j) + sample_weights[sample]
        # The middle entities are enumerated from the end with the lower degree.
        head_degree = offsets[head + 1] - offsets[head]
        pivot = head if head_degree < offsets[tail + 1] - offsets[tail] else tail
        for index in range(offsets[pivot], offsets[pivot + 1]):
            middle = destinations[index]
            is_repeat = index > offsets[pivot] and middle == destinations[index - 1]
            if is_repeat or middle in (head, tail):
                continue
            second_edges = _find_edges_between(offsets, destinations, edge_order, middle, tail)
            for first_edge in _find_edges_between(offsets, destinations, edge_order, head, middle):
                for second_edge in second_edges:
                    first_group = edge_groups[first_edge]
                    second_group = edge_groups[second_edge]
                    key = pack_rule_key(
                        relation, relations[first_group], relations[second_group], relation_count
                    )
                    first_size = _get_group_size(adjacency, first_group)
                    second_size = _get_group_size(adjacency, second_group)
                    increment = sample_weights[sample] * (1 + 1j / first_size / second_size)
                    support[key] = support.setdefault(key, 0j) + increment
    keys = np.empty(len(support), np.int64)
    sums = np.empty(len(support), np.complex128)
    for row, item in enumerate(support.items()):
        keys[row], sums[row] = item
    return keys, sums.real, sums.imag


@jit_serial
def _find_edges_between(
    offsets: np.ndarray, destinations: np.ndarray, edges: np.ndarray, source: int, destination: int
) -> np.ndarray:
    """Return the edges from `source` to `destination`, by binary search.

    `edges` and `destinations` are sorted by source, with CSR `offsets`, and then by destination.
    """
    row = slice(offsets[source], offsets[source + 1])
    start = np.searchsorted(destinations[row], destination)
    stop = np.searchsorted(destinations[row], destination + 1)
    return edges[row][start:stop]


@jit_serial
def _get_group_size(adjacency: RelationalCsr, group: int) -> int:
    """Return the number of edges in one (entity, relation) group."""
    return adjacency.edge_offsets[group + 1] - adjacency.edge_offsets[group]
