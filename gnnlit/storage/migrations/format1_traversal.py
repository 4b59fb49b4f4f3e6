"""The graph traversals behind format 1's features, from a query to all entities, in Numba.

Relation r + R is the reciprocal of relation r. A group is one entity's edges of one relation.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numba
import numpy as np

TRAVERSAL_FEATURES = ("link", "paths", "walks", "peers", "siblings")
# A (relation, neighbour) pair that this many entities share is uninformative, and slow to follow.
MAX_POSTING_COUNT = 1000


class Adjacency(NamedTuple):
    """A two-level CSR of the triples in both directions: entity -> groups -> edges. All int64."""

    group_offsets: np.ndarray  # [N + 1]: the range of each entity's groups
    group_entities: np.ndarray  # [G]
    group_relations: np.ndarray  # [G]
    edge_offsets: np.ndarray  # [G + 1]: the range of each group's edges
    neighbours: np.ndarray  # [E]: each edge's destination, ascending within a group
    inverse_groups: np.ndarray  # [E]: the group of the same edge in the opposite direction
    groups_by_relation: np.ndarray  # [G]: the groups, sorted by relation
    relation_offsets: np.ndarray  # [2R + 1]: each relation's range in `groups_by_relation`

    @classmethod
    def from_triples(cls, triples: np.ndarray, entity_count: int, relation_count: int) -> Self:
        """Index distinct `triples` [T, 3] and their reciprocals by entity and relation."""
        heads, relations, tails = triples.T
        directed_relation_count = 2 * relation_count
        forward_keys = heads * directed_relation_count + relations
        backward_keys = tails * directed_relation_count + relations + relation_count
        group_keys, edge_groups = np.unique([forward_keys, backward_keys], return_inverse=True)
        edge_groups = edge_groups.ravel()
        neighbours = np.concatenate([tails, heads])
        edge_order = np.argsort(edge_groups * entity_count + neighbours)
        group_entities, group_relations = np.divmod(group_keys, directed_relation_count)
        groups_by_relation = np.argsort(group_relations, kind="stable")
        return cls(
            group_offsets=np.searchsorted(group_entities, np.arange(entity_count + 1)),
            group_entities=group_entities,
            group_relations=group_relations,
            edge_offsets=np.concatenate([[0], np.bincount(edge_groups).cumsum()]),
            neighbours=neighbours[edge_order],
            inverse_groups=np.roll(edge_groups, len(triples))[edge_order],
            groups_by_relation=groups_by_relation,
            relation_offsets=np.searchsorted(
                group_relations[groups_by_relation], np.arange(directed_relation_count + 1)
            ),
        )


class Rules(NamedTuple):
    """Mined rules r(h, t) ← a(h, x), b(x, t), and with b = 2R the rules r(h, t) ← a(h, t)."""

    keys: np.ndarray  # ascending: (r · 2R + a) · (2R + 1) + b
    confidences: np.ndarray  # the fraction of the rule's paths whose ends r connects
    walk_confidences: np.ndarray  # the same fraction of random walks, in which hubs count less


def _compile(function: Callable[..., Any]) -> Any:
    """Compile `function` with Numba to run without the GIL, cached on disk if that is possible."""
    options = {"nogil": True, "fastmath": {"contract", "reassoc"}, "error_model": "numpy"}
    try:
        return numba.njit(function, cache=True, **options)
    except RuntimeError:  # Numba found no writable cache directory
        return numba.njit(function, **options)


@_compile
def compute_traversal_features(
    adjacency: Adjacency,
    rules: Rules,
    norms: np.ndarray,
    heads: np.ndarray,
    relations: np.ndarray,
    query_indices: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write the `TRAVERSAL_FEATURES` of the queries `query_indices` into `out` [5, B, N].

    Args:
        norms: The norm of each entity's weighted (relation, neighbour) vector, [N].
        heads, relations: The queries, [B].
        out: Must be zero on entry.
    """
    for i in query_indices:
        _apply_rules(adjacency, rules, heads[i], relations[i], out[0, i], out[1, i], out[2, i])
        _compute_peer_votes(adjacency, norms, heads[i], relations[i], out[3, i])
        _add_mean_cosines(
            adjacency, norms, _get_answers(adjacency, heads[i], relations[i]), out[4, i]
        )


@_compile
def subtract_query_edges(
    adjacency: Adjacency, heads: np.ndarray, relations: np.ndarray, log_counts: np.ndarray
) -> None:
    """Decrement the counts of each query's known answers in `log_counts` [C, B, N], in place.

    The entries are log(1 + count), and the decrement removes the edge that answers the query.
    """
    for i in range(len(heads)):
        for answer in _get_answers(adjacency, heads[i], relations[i]):
            for feature in range(len(log_counts)):  # Numba drops writes through iterated rows
                count = np.rint(np.expm1(log_counts[feature, i, answer]))
                log_counts[feature, i, answer] = np.log(count)


@_compile
def compute_squared_idf(posting_counts: Any) -> Any:
    """Return the squared weight of a (relation, neighbour) pair that so many entities share."""
    is_informative = posting_counts < MAX_POSTING_COUNT
    return is_informative / (np.sqrt(posting_counts) * np.log1p(posting_counts))


@_compile
def _get_neighbours(adjacency: Adjacency, group: int) -> np.ndarray:
    """Return the destinations of the edges of `group`, as a view."""
    return adjacency.neighbours[adjacency.edge_offsets[group] : adjacency.edge_offsets[group + 1]]


@_compile
def _count_edges(adjacency: Adjacency, group: int) -> int:
    """Return the number of edges in `group`."""
    return adjacency.edge_offsets[group + 1] - adjacency.edge_offsets[group]


@_compile
def _get_answers(adjacency: Adjacency, head: int, relation: int) -> np.ndarray:
    """Return the known tails of the query (`head`, `relation`), which may be none."""
    for group in range(adjacency.group_offsets[head], adjacency.group_offsets[head + 1]):
        if adjacency.group_relations[group] == relation:
            return _get_neighbours(adjacency, group)
    return adjacency.neighbours[:0]


@_compile
def _apply_rules(
    adjacency: Adjacency,
    rules: Rules,
    head: int,
    relation: int,
    link_scores: np.ndarray,
    path_scores: np.ndarray,
    walk_scores: np.ndarray,
) -> None:
    """Follow the rules for `relation` from `head`, and accumulate their confidences by entity.

    Args:
        link_scores: Receives the highest confidence of a one-step rule, [N].
        path_scores: Receives the sum of the confidences of all two-step paths, [N].
        walk_scores: Receives that sum weighted by each path's random-walk probability, [N].
    """
    relation_count = len(adjacency.relation_offsets) - 1
    # For the current first relation, the rule with each second relation; the last is "no second".
    rule_indices = np.full(relation_count + 1, -1)
    for first_group in range(adjacency.group_offsets[head], adjacency.group_offsets[head + 1]):
        first_relation = adjacency.group_relations[first_group]
        base_key = (relation * relation_count + first_relation) * (relation_count + 1)
        start = np.searchsorted(rules.keys, base_key)
        stop = np.searchsorted(rules.keys, base_key + relation_count + 1)
        if start == stop:
            continue
        for rule in range(start, stop):
            rule_indices[rules.keys[rule] - base_key] = rule
        link_rule = rule_indices[relation_count]
        for middle in _get_neighbours(adjacency, first_group):
            if link_rule >= 0:
                link_scores[middle] = max(link_scores[middle], rules.confidences[link_rule])
            for second_group in range(
                adjacency.group_offsets[middle], adjacency.group_offsets[middle + 1]
            ):
                rule = rule_indices[adjacency.group_relations[second_group]]
                if rule >= 0:
                    branch_count = _count_edges(adjacency, first_group) * _count_edges(
                        adjacency, second_group
                    )
                    for tail in _get_neighbours(adjacency, second_group):
                        path_scores[tail] += rules.confidences[rule]
                        walk_scores[tail] += rules.walk_confidences[rule] / branch_count
        for rule in range(start, stop):
            rule_indices[rules.keys[rule] - base_key] = -1
    # A path that returns to the head is no evidence.
    path_scores[head] = 0
    walk_scores[head] = 0


@_compile
def _compute_peer_votes(
    adjacency: Adjacency, norms: np.ndarray, head: int, relation: int, out: np.ndarray
) -> None:
    """Write each entity's fraction of the votes as an answer of `relation` into `out` [N].

    Every other entity votes for its own answers, weighted by its cosine similarity to `head`.
    """
    similarities = np.zeros(len(out), np.float32)
    _add_mean_cosines(adjacency, norms, np.full(1, head), similarities)
    similarities[head] = 0
    total_votes = 0.0
    start = adjacency.relation_offsets[relation]
    stop = adjacency.relation_offsets[relation + 1]
    for group in adjacency.groups_by_relation[start:stop]:
        vote = similarities[adjacency.group_entities[group]]
        if vote:
            total_votes += vote * _count_edges(adjacency, group)
            for answer in _get_neighbours(adjacency, group):
                out[answer] += vote
    if total_votes:
        out /= np.float32(total_votes)


@_compile
def _add_mean_cosines(
    adjacency: Adjacency, norms: np.ndarray, entities: np.ndarray, out: np.ndarray
) -> None:
    """Add every entity's mean cosine similarity to `entities` to `out` [N].

    An entity's features are its (relation, neighbour) pairs. Each is identified by the inverse
    group, whose edges are its posting list. `norms` [N] are the norms of the feature vectors.
    """
    edge_count = 0
    for entity in entities:
        edge_count += (
            adjacency.edge_offsets[adjacency.group_offsets[entity + 1]]
            - adjacency.edge_offsets[adjacency.group_offsets[entity]]
        )
    features = np.empty(edge_count, np.int64)
    weights = np.empty(edge_count, np.float32)
    feature_count = 0
    for entity in entities:
        start = adjacency.edge_offsets[adjacency.group_offsets[entity]]
        stop = adjacency.edge_offsets[adjacency.group_offsets[entity + 1]]
        for feature in adjacency.inverse_groups[start:stop]:
            if 1 < _count_edges(adjacency, feature) < MAX_POSTING_COUNT:
                features[feature_count] = feature
                weights[feature_count] = 1 / norms[entity]
                feature_count += 1
    order = np.argsort(features[:feature_count])
    weight = 0.0
    for index in range(feature_count):  # sum duplicates, so that each posting list is read once
        feature = features[order[index]]
        weight += weights[order[index]]
        if index + 1 == feature_count or features[order[index + 1]] != feature:
            weight *= compute_squared_idf(_count_edges(adjacency, feature)) / len(entities)
            for other_entity in _get_neighbours(adjacency, feature):
                out[other_entity] += weight / norms[other_entity]
            weight = 0.0
