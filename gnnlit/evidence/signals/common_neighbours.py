"""Features of direct edges and common neighbours, regardless of their relations."""

import numpy as np

from gnnlit.evidence.accumulator import KernelContext, run_feature_kernel
from gnnlit.evidence.adjacency import RelationalCsr, compute_stride, get_reciprocal_relation
from gnnlit.evidence.candidates import CandidateBatch
from gnnlit.evidence.reasons import (
    MAX_CITATIONS,
    OPPOSING,
    SUPPORTING,
    Reason,
    TripleFormatter,
    format_list,
)
from gnnlit.evidence.signals.base import Signal, log_scale_in_place
from gnnlit.evidence.signals.short_paths import enumerate_short_paths
from gnnlit.kernels.cpu.jit import jit_serial
from gnnlit.utils.formatting import format_count

MAX_CANDIDATE_EDGES = 128  # more are sampled with a stride
MAX_NAMED_EXAMPLES = 3  # in the text of an explanation
_COLUMNS = ("linked", "reversed", "neighbours shared", "rare neighbours shared")
_COLUMN_SCALES = (1, 1, 1, 0.01)
_LINKED, _REVERSED, _COMMON_NEIGHBOURS, _RESOURCE_ALLOCATION = range(len(_COLUMNS))
_LINKED_BIT = 1
_REVERSED_BIT = 2


class CommonNeighbourSignal(Signal, name="linked"):
    """Whether a triple already links the head and the candidate, and their common neighbours.

    A direct edge is informative because relations often exclude each other.
    """

    columns = _COLUMNS
    learned_keys = ()

    def measure(self, pairs: CandidateBatch) -> np.ndarray:
        """Compute log-scaled direct-edge indicators and common-neighbour counts, as [P, 4]."""
        graph = self.known
        features = run_feature_kernel(
            _count_common_neighbours, graph, pairs, graph.adjacency, column_count=len(_COLUMNS)
        )
        return log_scale_in_place(features, _COLUMN_SCALES)

    def reason(self, head: int, relation: int, tail: int, say: TripleFormatter) -> Reason:
        """Explain a triple by the edges between its ends, or else by their common neighbours."""
        paths = enumerate_short_paths(self.known, head, tail)
        direct_triples = [path[0] for path in paths if len(path) == 1]
        if direct_triples:
            clauses = format_list(map(say.fact, direct_triples[:MAX_NAMED_EXAMPLES]))
            return Reason(f"The two are linked already: {clauses}.", direct_triples)
        middles = list(dict.fromkeys(path[0][2] for path in paths))
        if not middles:
            endpoints = f"{say.format_entity(head)} and {say.format_entity(tail)}"
            return Reason(f"Nothing is linked to both {endpoints}.", polarity=OPPOSING)
        names = [say.format_entity(middle) for middle in middles[:MAX_NAMED_EXAMPLES]]
        if len(middles) > MAX_NAMED_EXAMPLES:
            names.append(format_count(len(middles) - MAX_NAMED_EXAMPLES, "other"))
        cited_triples = [triple for path in paths[:MAX_CITATIONS] for triple in path]
        return Reason(f"Both are linked to {format_list(names)}.", cited_triples, SUPPORTING)


@jit_serial
def _count_common_neighbours(context: KernelContext, adjacency: RelationalCsr) -> None:
    """Write four link-prediction heuristics for each (head, candidate) pair to `context.features`.

    They are: whether any edge joins the two, whether the query's triple exists in reverse, the
    common-neighbour count, and the resource-allocation index (Σ 1 / degree of those neighbours).
    """
    group_offsets = adjacency.group_offsets
    edge_offsets = adjacency.edge_offsets
    neighbours = adjacency.neighbours
    features = context.features
    link_bits = context.flags  # how each entity is linked to the current head
    for query in range(len(context.heads)):
        head = context.heads[query]
        reciprocal = get_reciprocal_relation(adjacency, context.relations[query])
        for group in range(group_offsets[head], group_offsets[head + 1]):
            is_reversed = adjacency.group_relations[group] == reciprocal
            bits = _LINKED_BIT | _REVERSED_BIT if is_reversed else _LINKED_BIT
            for edge in range(edge_offsets[group], edge_offsets[group + 1]):
                link_bits[neighbours[edge]] |= bits
        for pair in range(context.offsets[query], context.offsets[query + 1]):
            tail = context.tails[pair]
            features[pair, _LINKED] = (link_bits[tail] & _LINKED_BIT) != 0
            features[pair, _REVERSED] = (link_bits[tail] & _REVERSED_BIT) != 0
            start = edge_offsets[group_offsets[tail]]
            stop = edge_offsets[group_offsets[tail + 1]]
            stride = compute_stride(stop - start, MAX_CANDIDATE_EDGES)
            for edge in range(start, stop, stride):
                middle = neighbours[edge]
                if link_bits[middle]:
                    middle_start = edge_offsets[group_offsets[middle]]
                    middle_degree = edge_offsets[group_offsets[middle + 1]] - middle_start
                    features[pair, _COMMON_NEIGHBOURS] += stride
                    features[pair, _RESOURCE_ALLOCATION] += stride / middle_degree
        for edge in range(edge_offsets[group_offsets[head]], edge_offsets[group_offsets[head + 1]]):
            link_bits[neighbours[edge]] = 0
