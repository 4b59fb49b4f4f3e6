"""Nearest-neighbour voting among the entities that are closest in literal value."""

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
from gnnlit.evidence.adjacency import (
    RelationalCsr,
    compute_stride,
    find_group,
    get_neighbours,
    get_reciprocal_relation,
)
from gnnlit.evidence.candidates import CandidateBatch, QueryBatch
from gnnlit.evidence.reasons import OPPOSING, SUPPORTING, Reason, TripleFormatter, format_list
from gnnlit.evidence.signals.base import Signal, log_scale_in_place
from gnnlit.features.inputs import Inputs
from gnnlit.features.neighbourhoods import NEIGHBOUR_RANK_BOUNDS
from gnnlit.kernels.cpu.jit import jit_serial
from gnnlit.utils.names import get_local_name

MAX_CITED_VOTERS = 10
MAX_ANSWERS = 256  # of one query; more are sampled with a stride
PROPOSALS_PER_ANSWER = 8  # the nearest neighbours of a known answer that are proposed
_COLUMNS = ("vote", "nearest voter", "candidate's vote", "candidate's nearest", "closeness")
_VOTE, _MAX_VOTE, _CANDIDATE_VOTE, _MAX_CANDIDATE_VOTE, _CLOSENESS = range(len(_COLUMNS))


class NearestNeighbourSignal(Signal, name="nearest"):
    """Votes of the entities that are closest in value, in each of the run's neighbourhoods."""

    learned_keys = ()

    @property
    def columns(self) -> list[str]:  # type: ignore[override]
        neighbourhood_count = len(self.known.inputs.neighbourhoods.selected)
        return [
            f"{column} {index + 1}" for index in range(neighbourhood_count) for column in _COLUMNS
        ]

    def measure(self, pairs: CandidateBatch) -> np.ndarray:
        """Compute log-scaled nearest-neighbour votes, with five columns for each neighbourhood."""
        graph = self.known
        votes = [
            run_feature_kernel(
                _accumulate_votes, graph, pairs, graph.adjacency, table, column_count=len(_COLUMNS)
            )
            for table in graph.once(build_nearest_neighbour_tables)
        ]
        return log_scale_in_place(np.hstack(votes), 0.1)

    def propose(self, asked: QueryBatch, count: int) -> np.ndarray:
        """Retrieve, per query, the `count` entities with the most votes in each neighbourhood."""
        graph = self.known
        proposals = [
            run_proposal_kernel(
                _accumulate_votes, graph, asked, graph.adjacency, table, count=count
            )
            for table in graph.once(build_nearest_neighbour_tables)
        ]
        return np.hstack(proposals)

    def reason(self, head: int, relation: int, tail: int, say: TripleFormatter) -> Reason:
        """Explain a triple by the strongest nearest-neighbour evidence at either of its ends."""
        graph = self.known
        tables = graph.once(build_nearest_neighbour_tables)
        options = []
        for table, record in zip(tables, graph.inputs.neighbourhoods.describe(), strict=True):
            attributes = format_list(map(get_local_name, record["attributes"]))
            for entity, query_relation, answer in graph.get_both_directions(head, relation, tail):
                nearest = table[entity][table[entity] >= 0].astype(np.int64)
                label = f"closest to {say.format_entity(entity)} in {attributes}"
                if answer in nearest:
                    rank = nearest.tolist().index(answer) + 1
                    text = f"{say.format_entity(answer)} is number {rank} among those {label}."
                    options.append((1 / rank, Reason(text, polarity=SUPPORTING)))
                voters = nearest[graph.find_groups(nearest, query_relation) >= 0][:MAX_CITED_VOTERS]
                if len(voters):
                    options.append(self._explain_vote(voters, query_relation, answer, label, say))
        if not options:
            text = "Nothing that is close to either in value has such a fact."
            return Reason(text, polarity=OPPOSING)
        return max(options, key=lambda option: option[0])[1]

    def _explain_vote(
        self,
        voters: np.ndarray,
        relation: int,
        answer: int,
        voter_label: str,
        formatter: TripleFormatter,
    ) -> tuple[float, Reason]:
        """Explain how many `voters`, which are sorted nearest first, have `answer` by `relation`.

        If none has it, cite their most frequent answer instead.

        Returns:
            The sum of the agreeing voters' reciprocal ranks, and the explanation.
        """
        voter_answers = [self.known.get_answers(voter, relation) for voter in voters]
        agrees = np.array([answer in answers for answers in voter_answers])
        cited_answer = answer
        if not agrees.any():
            cited_answer = int(np.bincount(np.concatenate(voter_answers)).argmax())
        triples = [
            (voter, relation, cited_answer)
            for voter, answers in zip(voters, voter_answers, strict=True)
            if cited_answer in answers
        ]
        population = f"of the {len(voters)} {voter_label}"
        predicate = formatter.having(relation, cited_answer, plural=len(triples) > 1)
        if agrees.any():
            strength = agrees @ (1 / np.arange(1, len(voters) + 1))
            text = f"{len(triples)} {population} {predicate}."
            return strength, Reason(text, triples, SUPPORTING)
        absent_predicate = formatter.having(relation, answer, plural=False)
        text = f"None {population} {absent_predicate}, and {len(triples)} {predicate}."
        return 0, Reason(text, triples, OPPOSING)


def build_nearest_neighbour_tables(inputs: Inputs) -> list[np.ndarray]:
    """Build an int32 table [N, k] for each neighbourhood: nearest entities first, -1 padded."""
    positions = inputs.encoded.positions
    k = NEIGHBOUR_RANK_BOUNDS[-1]
    tables = []
    for neighbourhood in inputs.neighbourhoods.selected:
        table = np.full((len(positions), k), -1, np.int32)
        entities = np.flatnonzero(neighbourhood.compute_coverage_mask(positions))
        if len(entities) > 1:
            nearest = neighbourhood.find_nearest(positions, entities, len(positions), k)
            table[entities, : nearest.shape[1]] = nearest
        tables.append(table)
    return tables


@jit_serial
def _accumulate_votes(
    context: KernelContext, adjacency: RelationalCsr, nearest_table: np.ndarray
) -> None:
    """Accumulate rank-weighted votes from the nearest neighbours in `nearest_table` [N, k].

    Of the head's nearest neighbours that have the query's relation, the n-th gives 1 / n to each of
    its answers. In feature mode, each candidate's nearest neighbours vote likewise on the head. In
    proposal mode, the nearest neighbours of the head and of its known answers score as well.
    """
    group_offsets = adjacency.group_offsets
    group_relations = adjacency.group_relations
    edge_offsets = adjacency.edge_offsets
    neighbours = adjacency.neighbours
    accumulator = create_accumulator(context, len(_COLUMNS))
    slots, entities, values, sizes = accumulator
    is_answer = context.flags
    is_proposing = is_proposal_mode(context)
    for query in range(len(context.heads)):
        head = context.heads[query]
        relation = context.relations[query]
        answers = get_neighbours(adjacency, head, relation)
        begin_query(accumulator, adjacency, context, query)
        voter_count = 0
        for rank, nearby in enumerate(nearest_table[head]):
            if nearby < 0:
                break
            slot = acquire_slot(slots, entities, sizes, nearby)
            if slot > 0:
                if is_proposing:
                    values[slot, _VOTE] += 0.1 / (rank + 1)
                values[slot, _CLOSENESS] = 1 / (rank + 1)
            group = find_group(group_offsets, group_relations, nearby, relation)
            if group >= 0:
                voter_count += 1
                stride = compute_stride(edge_offsets[group + 1] - edge_offsets[group], MAX_ANSWERS)
                for edge in range(edge_offsets[group], edge_offsets[group + 1], stride):
                    slot = acquire_slot(slots, entities, sizes, neighbours[edge])
                    if slot > 0:
                        values[slot, _VOTE] += 1 / voter_count
                        values[slot, _MAX_VOTE] = max(values[slot, _MAX_VOTE], 1 / voter_count)
        reciprocal = get_reciprocal_relation(adjacency, relation)
        if is_proposing:
            for answer in answers[:: compute_stride(len(answers), MAX_ANSWERS)]:
                for rank, nearby in enumerate(nearest_table[answer, :PROPOSALS_PER_ANSWER]):
                    slot = acquire_slot(slots, entities, sizes, nearby) if nearby >= 0 else 0
                    if slot > 0:
                        # An entity that is no head's answer yet is the likelier one.
                        group = find_group(group_offsets, group_relations, nearby, reciprocal)
                        values[slot, _VOTE] += (1.1 if group < 0 else 0.1) / (rank + 1)
        elif len(answers):
            for answer in answers:
                is_answer[answer] = True
            for slot in range(1, sizes[0]):
                voter_count = 0
                for rank in range(nearest_table.shape[1]):
                    nearby = nearest_table[entities[slot], rank]
                    if nearby < 0:
                        break
                    if find_group(group_offsets, group_relations, nearby, reciprocal) >= 0:
                        voter_count += 1
                    if is_answer[nearby]:
                        values[slot, _CANDIDATE_VOTE] += 1 / voter_count
                        values[slot, _MAX_CANDIDATE_VOTE] = max(
                            values[slot, _MAX_CANDIDATE_VOTE], 1 / voter_count
                        )
            for answer in answers:
                is_answer[answer] = False
        finish_query(accumulator, adjacency, context, query)
