"""Support for Numba kernels that accumulate values per entity, at a cost independent of N.

One kernel can serve two modes. In feature mode, it accumulates values for the given candidates
only. In proposal mode, it accumulates a score for each entity that it visits, and reports the top.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gnnlit.evidence.adjacency import RelationalCsr, get_neighbours
from gnnlit.evidence.candidates import CandidateBatch, QueryBatch
from gnnlit.evidence.graph_index import GraphIndex
from gnnlit.kernels.cpu.jit import jit_inline, jit_serial

MAX_VISITED_ENTITIES = 4096  # per query, in proposal mode
_EXCLUDED_SLOT = -1


class KernelContext(NamedTuple):
    """The first argument of every signal kernel: its batch, its outputs and its scratch buffers."""

    heads: np.ndarray  # [B]
    relations: np.ndarray  # [B]
    offsets: np.ndarray  # [B + 1]: offsets into `tails`; all 0 in proposal mode
    tails: np.ndarray  # [P]: the candidates
    features: np.ndarray  # float32 [P, C], initially 0: the output of feature mode
    proposals: np.ndarray  # [B, K], initially -1: the output of proposal mode; else K is 0
    slots: np.ndarray  # int32 zeros, which the kernel must leave as zeros
    flags: np.ndarray  # uint8 zeros, likewise


class SparseAccumulator(NamedTuple):
    """A row of values for each entity that the current query has touched. Row 0 is a dummy."""

    slots: np.ndarray  # [N]: each entity's row; 0 if it has none, and negative if it is excluded
    entities: np.ndarray  # each row's entity
    values: np.ndarray  # float32 [rows, C]
    sizes: np.ndarray  # [2]: the number of rows in use, including row 0, and the limit on it


def run_feature_kernel(
    kernel: Callable[..., None],
    graph: GraphIndex,
    candidates: CandidateBatch,
    *arguments: object,
    column_count: int,
    scratch_length: int = 0,
) -> np.ndarray:
    """Call `kernel(context, *arguments)` in feature mode, and return float32 [P, column_count].

    The context's scratch buffers have at least `scratch_length` elements, and one per entity.
    """
    features = np.zeros((len(candidates), column_count), np.float32)
    no_proposals = np.zeros((len(candidates.queries), 0), np.int64)
    _launch_kernel(kernel, graph, candidates, arguments, features, no_proposals, scratch_length)
    return features


def run_proposal_kernel(
    kernel: Callable[..., None],
    graph: GraphIndex,
    queries: QueryBatch,
    *arguments: object,
    count: int,
    scratch_length: int = 0,
) -> np.ndarray:
    """Call `kernel(context, *arguments)` in proposal mode, and return its top entities [B, count].

    Known answers are excluded, and -1 is padding. The context's scratch buffers have at least
    `scratch_length` elements, and one per entity.
    """
    proposals = np.full((len(queries), count), -1)
    no_candidates = CandidateBatch.from_padded(queries, proposals[:, :0])
    no_features = np.zeros((0, 0), np.float32)
    _launch_kernel(kernel, graph, no_candidates, arguments, no_features, proposals, scratch_length)
    return proposals


def _launch_kernel(
    kernel: Callable[..., None],
    graph: GraphIndex,
    candidates: CandidateBatch,
    arguments: tuple[object, ...],
    features: np.ndarray,
    proposals: np.ndarray,
    scratch_length: int,
) -> None:
    """Call `kernel` with a context of the batch, the output arrays and borrowed scratch buffers."""
    with graph.workspace.borrow_buffers(max(graph.entity_count, scratch_length)) as buffers:
        context = KernelContext(
            heads=candidates.queries.heads,
            relations=candidates.queries.relations,
            offsets=candidates.offsets,
            tails=candidates.tails,
            features=features,
            proposals=proposals,
            slots=buffers.slots,
            flags=buffers.flags,
        )
        kernel(context, *arguments)


@jit_inline
def is_proposal_mode(context: KernelContext) -> bool:
    """Return whether the kernel must output its top entities rather than candidates' features."""
    return context.proposals.shape[1] > 0


@jit_serial
def create_accumulator(context: KernelContext, column_count: int) -> SparseAccumulator:
    """Allocate an empty accumulator that is large enough for any one query of the batch."""
    max_candidates = np.max(context.offsets[1:] - context.offsets[:-1])
    row_count = 1 + (MAX_VISITED_ENTITIES if is_proposal_mode(context) else max_candidates)
    entities = np.zeros(row_count, np.int64)
    values = np.zeros((row_count, column_count), np.float32)
    return SparseAccumulator(context.slots, entities, values, np.zeros(2, np.int64))


@jit_inline
def acquire_slot(slots: np.ndarray, entities: np.ndarray, sizes: np.ndarray, entity: int) -> int:
    """Return `entity`'s row in a `SparseAccumulator`, allocating one if the limit allows.

    A result that is not positive means that no values are accumulated for the entity.
    """
    slot = slots[entity]
    if slot == 0 and sizes[0] < sizes[1]:
        slot = slots[entity] = sizes[0]
        entities[slot] = entity
        sizes[0] += 1
    return slot


@jit_serial
def begin_query(
    accumulator: SparseAccumulator, adjacency: RelationalCsr, context: KernelContext, query: int
) -> None:
    """Prepare the accumulator for the query at index `query`.

    In proposal mode, exclude its known answers. In feature mode, allocate a row for each of its
    candidates, and allow no further rows.
    """
    slots, entities, _, sizes = accumulator
    sizes[0] = 1
    sizes[1] = len(entities)
    if is_proposal_mode(context):
        for answer in get_neighbours(adjacency, context.heads[query], context.relations[query]):
            slots[answer] = _EXCLUDED_SLOT
    else:
        for pair in range(context.offsets[query], context.offsets[query + 1]):
            acquire_slot(slots, entities, sizes, context.tails[pair])
        sizes[1] = sizes[0]


@jit_serial
def finish_query(
    accumulator: SparseAccumulator, adjacency: RelationalCsr, context: KernelContext, query: int
) -> None:
    """Write one query's output to `context`, and reset the accumulator.

    The output is the top entities by column 0 in proposal mode, or else the candidates' values.
    """
    slots, entities, values, sizes = accumulator
    if is_proposal_mode(context):
        write_top_ids(values[1 : sizes[0], 0], entities[1 : sizes[0]], context.proposals[query])
        for answer in get_neighbours(adjacency, context.heads[query], context.relations[query]):
            slots[answer] = 0
    for pair in range(context.offsets[query], context.offsets[query + 1]):
        for column in range(context.features.shape[1]):
            context.features[pair, column] = values[slots[context.tails[pair]], column]
    for row in range(1, sizes[0]):
        slots[entities[row]] = 0
        for column in range(values.shape[1]):
            values[row, column] = 0


@jit_serial
def write_top_ids(scores: np.ndarray, ids: np.ndarray, top_ids: np.ndarray) -> None:
    """Write the `ids` with the highest positive `scores` to `top_ids`, best first.

    Of equal scores, the earlier one wins. Elements beyond the last positive score are unchanged.
    """
    top_scores = np.zeros(len(top_ids), np.float32)
    for index in range(len(scores)):
        rank = len(top_ids) - 1
        if scores[index] > top_scores[rank]:
            while rank and scores[index] > top_scores[rank - 1]:
                top_scores[rank] = top_scores[rank - 1]
                top_ids[rank] = top_ids[rank - 1]
                rank -= 1
            top_scores[rank] = scores[index]
            top_ids[rank] = ids[index]
