"""Features from the one-hop and two-hop rules that apply to a head and a candidate."""

from functools import cached_property

import numpy as np

from gnnlit.evidence.accumulator import (
    KernelContext,
    acquire_slot,
    begin_query,
    create_accumulator,
    finish_query,
    is_proposal_mode,
    run_feature_kernel,
    run_proposal_kernel,
)
from gnnlit.evidence.adjacency import RelationalCsr, compute_stride
from gnnlit.evidence.array_validation import validate_array
from gnnlit.evidence.candidates import CandidateBatch, QueryBatch
from gnnlit.evidence.graph_index import GraphIndex
from gnnlit.evidence.reasons import (
    MAX_CITATIONS,
    OPPOSING,
    SUPPORTING,
    Reason,
    Triple,
    TripleFormatter,
    format_percent,
)
from gnnlit.evidence.rule_mining import PathRules, mine_rules, pack_rule_key
from gnnlit.evidence.signals.base import LearnedArrays, Signal, log_scale_in_place
from gnnlit.kernels import find_keys
from gnnlit.kernels.cpu.jit import jit_serial
from gnnlit.kernels.cpu.search import lower_bound
from gnnlit.settings import Settings

MAX_FIRST_HOPS = 48  # of one relation; more are sampled with a stride
MAX_PROPOSAL_SECOND_HOPS = 64  # of one relation from one middle entity, in proposal mode
_COLUMNS = ("support", "link", "paths", "walks", "best path", "common neighbours")
_COLUMN_SCALES = (0.01, 0.01, 0.01, 0.001, 0.01, 1)
_SUPPORT, _LINK, _PATHS, _WALKS, _BEST_PATH, _COMMON_NEIGHBOURS = range(len(_COLUMNS))


class ShortPathSignal(Signal, name="paths"):
    """The confidences of the rules r(h, t) ← a(h, t) and r(h, t) ← a(h, x), b(x, t) that apply."""

    columns = _COLUMNS
    learned_keys = ("keys", "confidences", "walk_confidences")

    def __init__(
        self, known: GraphIndex, settings: Settings, learned: LearnedArrays | None = None
    ) -> None:
        super().__init__(known, settings, learned)
        # One-hop rules would give the ranker all the information of an excluded `linked`.
        self._keeps_one_hop_rules = "linked" not in settings.without_signals

    def learn(self) -> LearnedArrays:
        """Mine two-hop rules, and one-hop rules unless the `linked` signal is excluded."""
        rules = mine_rules(self.known.adjacency)
        relation_count = 2 * self.known.relation_count
        is_two_hop = rules.keys % (relation_count + 1) < relation_count
        is_kept = is_two_hop | self._keeps_one_hop_rules
        return {
            "keys": rules.keys[is_kept],
            "confidences": rules.confidences[is_kept],
            "walk_confidences": rules.walk_confidences[is_kept],
        }

    def check_learned(self) -> None:
        """Raise ValueError unless the saved rule keys are sorted and each has both confidences."""
        rule_count = validate_array(self.learned, "keys", "int64", strictly_increasing=True)
        validate_array(self.learned, "confidences", "float32", (rule_count,))
        validate_array(self.learned, "walk_confidences", "float32", (rule_count,))

    @cached_property
    def _rules(self) -> PathRules:
        learned = self.learned
        return PathRules(learned["keys"], learned["confidences"], learned["walk_confidences"])

    def measure(self, pairs: CandidateBatch) -> np.ndarray:
        """Compute log-scaled sums and maxima of the confidences of each pair's rules, as [P, 6]."""
        graph = self.known
        features = run_feature_kernel(
            _apply_rules, graph, pairs, graph.adjacency, self._rules, column_count=len(_COLUMNS)
        )
        return log_scale_in_place(features, _COLUMN_SCALES)

    def propose(self, asked: QueryBatch, count: int) -> np.ndarray:
        """Retrieve, per query, the `count` entities that the rules support most."""
        graph = self.known
        return run_proposal_kernel(
            _apply_rules, graph, asked, graph.adjacency, self._rules, count=count
        )

    def reason(self, head: int, relation: int, tail: int, say: TripleFormatter) -> Reason:
        """Explain a triple by the rule with the highest confidence · √(number of paths)."""
        relation_count = 2 * self.known.relation_count
        paths_by_key: dict[int, list[list[Triple]]] = {}
        for path in enumerate_short_paths(self.known, head, tail):
            second_hop = path[1][1] if len(path) > 1 else relation_count
            key = pack_rule_key(relation, path[0][1], second_hop, relation_count)
            paths_by_key.setdefault(key, []).append(path)
        rules = find_keys(self._rules.keys, np.array(list(paths_by_key), np.int64))
        options = [
            (self._rules.confidences[rule], paths)
            for rule, paths in zip(rules, paths_by_key.values(), strict=True)
            if rule >= 0
        ]
        if not options:
            endpoints = f"{say.format_entity(head)} and {say.format_entity(tail)}"
            text = f"No fact or pair of facts joins {endpoints} in a telling way."
            return Reason(text, polarity=OPPOSING)
        confidence, paths = max(options, key=lambda option: option[0] * len(option[1]) ** 0.5)
        text = (
            f"{say.format_path(paths[0])}. Pairs that are joined in this way have "
            f"{say.format_relation(relation)} {format_percent(confidence)} of the time."
        )
        if len(paths) > 1:
            text += f" The two are joined so {len(paths):,} times."
        cited_triples = [triple for path in paths[:MAX_CITATIONS] for triple in path]
        return Reason(text, cited_triples, SUPPORTING)


def enumerate_short_paths(graph: GraphIndex, head: int, tail: int) -> list[list[Triple]]:
    """List the one-hop and then the two-hop paths from `head` to `tail`, as lists of triples."""
    second_hops: dict[int, list[Triple]] = {}  # by middle entity
    for _, relation, middle in graph.get_incident_triples(tail).tolist():
        second_hops.setdefault(middle, []).append((middle, graph.reciprocal(relation), tail))
    one_hop_paths = []
    two_hop_paths = []
    for _, relation, neighbour in graph.get_incident_triples(head).tolist():
        first_hop = head, relation, neighbour
        if neighbour == tail:
            one_hop_paths.append([first_hop])
        elif neighbour != head:
            two_hop_paths += [[first_hop, hop] for hop in second_hops.get(neighbour, ())]
    return one_hop_paths + two_hop_paths


@jit_serial
def _apply_rules(context: KernelContext, adjacency: RelationalCsr, rules: PathRules) -> None:
    """Follow the one-hop and two-hop paths from each query's head that match a rule.

    Each path adds its rule's confidence to the features of its end entity. First hops beyond
    `MAX_FIRST_HOPS` are sampled with a stride, and the counts are scaled up by it.
    """
    group_offsets = adjacency.group_offsets
    group_relations = adjacency.group_relations
    edge_offsets = adjacency.edge_offsets
    neighbours = adjacency.neighbours
    keys, confidences, walk_confidences = rules
    accumulator = create_accumulator(context, len(_COLUMNS))
    slots, entities, values, sizes = accumulator
    relation_count = len(adjacency.relation_offsets) - 1
    is_proposing = is_proposal_mode(context)
    rule_by_second_hop = np.full(relation_count + 1, -1)  # the last element is the one-hop rule
    for query in range(len(context.heads)):
        head = context.heads[query]
        relation = context.relations[query]
        begin_query(accumulator, adjacency, context, query)
        for first_group in range(group_offsets[head], group_offsets[head + 1]):
            base_key = pack_rule_key(relation, group_relations[first_group], 0, relation_count)
            first_rule = lower_bound(keys, 0, len(keys), base_key)
            search_stop = min(len(keys), first_rule + relation_count + 1)
            stop_rule = lower_bound(keys, first_rule, search_stop, base_key + relation_count + 1)
            if first_rule == stop_rule:
                continue
            for rule in range(first_rule, stop_rule):
                rule_by_second_hop[keys[rule] - base_key] = rule
            first_start = edge_offsets[first_group]
            first_stop = edge_offsets[first_group + 1]
            one_hop_rule = rule_by_second_hop[relation_count]
            if one_hop_rule >= 0:
                for edge in range(first_start, first_stop):
                    slot = acquire_slot(slots, entities, sizes, neighbours[edge])
                    if slot > 0:
                        values[slot, _SUPPORT] += confidences[one_hop_rule]
                        values[slot, _LINK] = max(values[slot, _LINK], confidences[one_hop_rule])
            first_size = first_stop - first_start
            stride = compute_stride(first_size, MAX_FIRST_HOPS)
            for middle in neighbours[first_start:first_stop:stride]:
                for second_group in range(group_offsets[middle], group_offsets[middle + 1]):
                    rule = rule_by_second_hop[group_relations[second_group]]
                    if rule < 0:
                        continue
                    start = edge_offsets[second_group]
                    stop = edge_offsets[second_group + 1]
                    confidence = confidences[rule]
                    walk_weight = walk_confidences[rule] * stride / (first_size * (stop - start))
                    # At a hub, a binary search for each candidate is faster than a scan of edges.
                    searches_candidates = not is_proposing and stop - start > 8 * sizes[0]
                    if searches_candidates:
                        tail_count = sizes[0] - 1
                    elif is_proposing:
                        tail_count = min(stop - start, MAX_PROPOSAL_SECOND_HOPS)
                    else:
                        tail_count = stop - start
                    for index in range(tail_count):
                        if searches_candidates:
                            tail = entities[index + 1]
                            if neighbours[lower_bound(neighbours, start, stop - 1, tail)] != tail:
                                continue
                        else:
                            tail = neighbours[start + index]
                        slot = acquire_slot(slots, entities, sizes, tail) if tail != head else 0
                        if slot > 0:
                            values[slot, _SUPPORT] += confidence * confidence + walk_weight
                            values[slot, _PATHS] += confidence * stride
                            values[slot, _WALKS] += walk_weight
                            values[slot, _BEST_PATH] = max(values[slot, _BEST_PATH], confidence)
                            values[slot, _COMMON_NEIGHBOURS] += stride
            for rule in range(first_rule, stop_rule):
                rule_by_second_hop[keys[rule] - base_key] = -1
        finish_query(accumulator, adjacency, context, query)
