"""Features from paths of up to six hops, which are most informative in sparse graphs."""

from typing import NamedTuple

import numpy as np

from gnnlit.evidence.accumulator import (
    KernelContext,
    acquire_slot,
    begin_query,
    create_accumulator,
    finish_query,
    run_feature_kernel,
    run_proposal_kernel,
)
from gnnlit.evidence.adjacency import RelationalCsr, compute_stride
from gnnlit.evidence.array_validation import validate_array
from gnnlit.evidence.candidates import CandidateBatch, QueryBatch
from gnnlit.evidence.reasons import (
    MAX_CITATIONS,
    OPPOSING,
    SUPPORTING,
    Reason,
    Triple,
    TripleFormatter,
    format_percent,
)
from gnnlit.evidence.signals.base import LearnedArrays, Signal, log_scale_in_place
from gnnlit.kernels.cpu.jit import jit_inline, jit_serial
from gnnlit.kernels.cpu.search import lower_bound

MAX_PATH_LENGTH = 6
MAX_RULE_LENGTH = 4
MIN_WALK_PROBABILITY = 1 / 2000  # so that there are at most 2,000 paths of each length
MAX_SAMPLED_HEADS = 20_000
MAX_GROUNDINGS = 1 << 21
_PSEUDOCOUNT = 8  # added to a confidence's denominator to shrink the rules with little support
_HASH_MULTIPLIER = 0x2545F4914F6CDD1D
_COLUMNS = ("support", "best rule", "walk of 2", "walk of 3", "longer walk", "nearness")
_COLUMN_SCALES = (0.003, 0.003, 0.001, 0.001, 0.001, 1)
_SUPPORT, _BEST_RULE, _WALK_OF_2, _WALK_OF_3, _LONGER_WALK, _NEARNESS = range(len(_COLUMNS))


class PathTree(NamedTuple):
    """The paths from one entity. Each extends its parent by one hop; path 0 is the empty one."""

    end_entities: np.ndarray
    parents: np.ndarray
    last_groups: np.ndarray  # the adjacency group of the last hop
    lengths: np.ndarray
    hashes: np.ndarray  # of the sequence of relations
    probabilities: np.ndarray  # that a random walk takes the path


class LongPathSignal(Signal, name="chains"):
    """Confidences of rules of two to four hops, and random-walk probabilities of up to six."""

    columns = _COLUMNS
    learned_keys = ("keys", "confidences")

    def learn(self) -> LearnedArrays:
        """Mine the path rules that hold at least twice, keyed by a hash of their relations."""
        rule_keys, body_buckets, body_counts = _collect_rule_groundings(self.known.adjacency)
        keys, first_indices, support = np.unique(rule_keys, return_index=True, return_counts=True)
        confidences = support / (body_counts[body_buckets[first_indices]] + _PSEUDOCOUNT)
        is_kept = support > 1
        return {"keys": keys[is_kept], "confidences": confidences[is_kept].astype(np.float32)}

    def check_learned(self) -> None:
        """Raise ValueError unless the saved rule keys are sorted and each has a confidence."""
        rule_count = validate_array(self.learned, "keys", "int64", strictly_increasing=True)
        validate_array(self.learned, "confidences", "float32", (rule_count,))

    def measure(self, pairs: CandidateBatch) -> np.ndarray:
        """Compute log-scaled rule confidences and walk probabilities from head to candidate."""
        features = run_feature_kernel(
            _score_long_paths,
            self.known,
            pairs,
            *self._kernel_arguments,
            column_count=len(_COLUMNS),
        )
        return log_scale_in_place(features, _COLUMN_SCALES)

    def propose(self, asked: QueryBatch, count: int) -> np.ndarray:
        """Retrieve, per query, the 2 · `count` entities with the highest summed rule confidence."""
        return run_proposal_kernel(
            _score_long_paths, self.known, asked, *self._kernel_arguments, count=2 * count
        )

    def reason(self, head: int, relation: int, tail: int, say: TripleFormatter) -> Reason:
        """Explain a triple by the multi-hop path from head to tail with the most confident rule."""
        adjacency, rule_keys, rule_confidences = self._kernel_arguments
        tree = _allocate_path_tree()
        path_count = _enumerate_paths(adjacency, head, tree)
        paths = np.flatnonzero(
            (tree.end_entities[:path_count] == tail) & (tree.lengths[:path_count] > 1)
        )
        if not len(paths):
            endpoints = f"{say.format_entity(head)} to {say.format_entity(tail)}"
            return Reason(f"No likely chain of facts leads from {endpoints}.", polarity=OPPOSING)
        confidences = [
            _get_rule_confidence(rule_keys, rule_confidences, path_hash, relation)
            for path_hash in tree.hashes[paths]
        ]
        ranked_paths = paths[np.lexsort((tree.probabilities[paths], confidences))[::-1]]
        cited_paths = [_trace_path(adjacency, tree, path) for path in ranked_paths[:MAX_CITATIONS]]
        text = f"{say.format_path(cited_paths[0])}."
        if max(confidences):
            text += (
                f" Chains like this go with {say.format_relation(relation)} "
                f"{format_percent(max(confidences))} of the time."
            )
        if len(paths) > 1:
            text += f" In all, {len(paths):,} chains join the two."
        return Reason(text, [triple for path in cited_paths for triple in path], SUPPORTING)

    @property
    def _kernel_arguments(self) -> tuple[RelationalCsr, np.ndarray, np.ndarray]:
        return self.known.adjacency, self.learned["keys"], self.learned["confidences"]


def _trace_path(adjacency: RelationalCsr, tree: PathTree, path: int) -> list[Triple]:
    """Return the triples along the path at index `path` of `tree`, starting from the root."""
    triples = []
    while path:
        parent = tree.parents[path]
        relation = adjacency.group_relations[tree.last_groups[path]]
        triples.append((tree.end_entities[parent], relation, tree.end_entities[path]))
        path = parent
    return triples[::-1]


@jit_inline
def _extend_hash(path_hash: int, relation: int) -> int:
    """Return the hash of a sequence of relations after `relation` is appended to it."""
    mixed = (path_hash + relation + 1) * _HASH_MULTIPLIER
    return mixed ^ (mixed >> 29)


@jit_serial
def _allocate_path_tree() -> PathTree:
    """Allocate a zeroed tree that can hold all paths of at least `MIN_WALK_PROBABILITY`."""
    capacity = int(MAX_PATH_LENGTH / MIN_WALK_PROBABILITY) + MAX_PATH_LENGTH + 1
    rows = np.zeros((5, capacity), np.int64)
    return PathTree(rows[0], rows[1], rows[2], rows[3], rows[4], np.zeros(capacity))


@jit_serial
def _enumerate_paths(adjacency: RelationalCsr, head: int, tree: PathTree) -> int:
    """Fill `tree` breadth-first with the simple paths from `head`, and return their number.

    A random walk picks a relation uniformly, and then one of its edges. Paths whose probability is
    below `MIN_WALK_PROBABILITY` are pruned.
    """
    group_offsets = adjacency.group_offsets
    group_relations = adjacency.group_relations
    edge_offsets = adjacency.edge_offsets
    neighbours = adjacency.neighbours
    end_entities, parents, last_groups, lengths, hashes, probabilities = tree
    end_entities[0] = head
    probabilities[0] = 1.0
    path_count = 1
    path = 0
    while path < path_count and lengths[path] < MAX_PATH_LENGTH:
        first_group = group_offsets[end_entities[path]]
        stop_group = group_offsets[end_entities[path] + 1]
        group_probability = probabilities[path] / max(1, stop_group - first_group)
        if group_probability < MIN_WALK_PROBABILITY:
            stop_group = first_group
        for group in range(first_group, stop_group):
            probability = group_probability / (edge_offsets[group + 1] - edge_offsets[group])
            if probability < MIN_WALK_PROBABILITY:
                continue
            path_hash = _extend_hash(hashes[path], group_relations[group])
            for edge in range(edge_offsets[group], edge_offsets[group + 1]):
                ancestor = path
                while ancestor and end_entities[ancestor] != neighbours[edge]:
                    ancestor = parents[ancestor]
                if end_entities[ancestor] != neighbours[edge]:
                    end_entities[path_count] = neighbours[edge]
                    parents[path_count] = path
                    last_groups[path_count] = group
                    lengths[path_count] = lengths[path] + 1
                    hashes[path_count] = path_hash
                    probabilities[path_count] = probability
                    path_count += 1
        path += 1
    return path_count


@jit_serial
def _collect_rule_groundings(adjacency: RelationalCsr) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Enumerate paths from a sample of heads, and record those whose ends share an edge.

    Such a path and edge are a grounding of the rule "the path's relations imply the edge's".

    Returns:
        Each grounding's rule key, each grounding's bucket in the third array, and a hash table
        that counts all paths, grounded or not, by their sequence of relations.
    """
    group_offsets = adjacency.group_offsets
    edge_offsets = adjacency.edge_offsets
    neighbours = adjacency.neighbours
    entity_count = len(group_offsets) - 1
    tree = _allocate_path_tree()
    capacity = min(MAX_GROUNDINGS, 256 * len(neighbours))
    rule_keys = np.empty(capacity, np.int64)
    body_buckets = np.empty(capacity, np.int64)
    body_counts = np.zeros(2 * capacity + 1, np.int32)
    is_neighbour = np.zeros(entity_count, np.bool_)
    grounding_count = 0
    for head in range(0, entity_count, compute_stride(entity_count, MAX_SAMPLED_HEADS)):
        first_group = group_offsets[head]
        stop_group = group_offsets[head + 1]
        head_neighbours = neighbours[edge_offsets[first_group] : edge_offsets[stop_group]]
        for neighbour in head_neighbours:
            is_neighbour[neighbour] = True
        for path in range(_enumerate_paths(adjacency, head, tree)):
            if not 2 <= tree.lengths[path] <= MAX_RULE_LENGTH or grounding_count == capacity:
                continue
            tail = tree.end_entities[path]
            path_hash = tree.hashes[path]
            bucket = path_hash % len(body_counts)
            body_counts[bucket] += 1
            if not is_neighbour[tail]:
                continue
            for group in range(first_group, stop_group):
                last_edge = edge_offsets[group + 1] - 1
                edge = lower_bound(neighbours, edge_offsets[group], last_edge, tail)
                if neighbours[edge] == tail and grounding_count < capacity:
                    relation = adjacency.group_relations[group]
                    rule_keys[grounding_count] = _extend_hash(path_hash, relation)
                    body_buckets[grounding_count] = bucket
                    grounding_count += 1
        for neighbour in head_neighbours:
            is_neighbour[neighbour] = False
    return rule_keys[:grounding_count], body_buckets[:grounding_count], body_counts


@jit_inline
def _get_rule_confidence(
    rule_keys: np.ndarray, confidences: np.ndarray, path_hash: int, relation: int
) -> float:
    """Return the confidence that paths with `path_hash` imply `relation`; 0 without such a rule."""
    key = _extend_hash(path_hash, relation)
    rule = lower_bound(rule_keys, 0, len(rule_keys), key)
    return confidences[rule] if rule < len(rule_keys) and rule_keys[rule] == key else 0.0


@jit_serial
def _score_long_paths(
    context: KernelContext, adjacency: RelationalCsr, rule_keys: np.ndarray, confidences: np.ndarray
) -> None:
    """Accumulate each multi-hop path from a query's head into the features of its end entity.

    The features are the sum and the maximum of the paths' rule confidences, the walk probabilities
    by path length, and a nearness that grows as the shortest path shrinks.
    """
    accumulator = create_accumulator(context, len(_COLUMNS))
    slots, entities, values, sizes = accumulator
    tree = _allocate_path_tree()
    end_entities, _, _, lengths, hashes, probabilities = tree
    for query in range(len(context.heads)):
        begin_query(accumulator, adjacency, context, query)
        relation = context.relations[query]
        # Consecutive paths often have the same relations, so the last lookup is reused.
        last_hash = 0
        confidence = 0.0
        for path in range(_enumerate_paths(adjacency, context.heads[query], tree)):
            length = lengths[path]
            slot = acquire_slot(slots, entities, sizes, end_entities[path]) if length > 1 else 0
            if slot <= 0:
                continue
            if length > MAX_RULE_LENGTH:
                confidence = 0.0
            elif hashes[path] != last_hash:
                last_hash = hashes[path]
                confidence = _get_rule_confidence(rule_keys, confidences, last_hash, relation)
            values[slot, _SUPPORT] += confidence + 0.01 * probabilities[path]
            values[slot, _BEST_RULE] = max(values[slot, _BEST_RULE], confidence)
            values[slot, min(_WALK_OF_2 + length - 2, _LONGER_WALK)] += probabilities[path]
            values[slot, _NEARNESS] = max(values[slot, _NEARNESS], MAX_PATH_LENGTH + 1 - length)
        finish_query(accumulator, adjacency, context, query)
