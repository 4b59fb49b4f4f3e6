"""Cardinality features: how many edges of the relation each entity has, and is expected to have."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gnnlit.evidence.accumulator import (
    KernelContext,
    acquire_slot,
    begin_query,
    create_accumulator,
    finish_query,
    run_feature_kernel,
    run_proposal_kernel,
)
from gnnlit.evidence.adjacency import RelationalCsr, get_reciprocal_relation
from gnnlit.evidence.array_validation import validate_array
from gnnlit.evidence.candidates import CandidateBatch, QueryBatch
from gnnlit.evidence.reasons import MAX_CITATIONS, Reason, TripleFormatter
from gnnlit.evidence.signals.base import LearnedArrays, Signal
from gnnlit.evidence.signals.regression import (
    fit_ease,
    fit_ridge,
    sample_connected_entities,
    select_frequent_features,
    validate_feature_ids,
)
from gnnlit.kernels.cpu.jit import jit_inline, jit_serial
from gnnlit.utils.formatting import format_count

MAX_VALUE_FEATURES = 256
MAX_RELATIONS = 2048  # directed; rarer ones have no expected count
_LOG_TABLE_SIZE = 256
_ENTITY_COLUMNS = ("answers", "has any", "expected", "expected by values", "kind", "degree")
_COUNT, _HAS_ANY, _EXPECTED, _EXPECTED_BY_VALUES, _TYPE_SCORE, _DEGREE = range(len(_ENTITY_COLUMNS))
_RELATION_COLUMNS = ("answers a head", "heads an answer", "triples")


class CardinalityArrays(NamedTuple):
    """The fitted models of M directed relations, in the form that the Numba kernel reads."""

    relation_rows: np.ndarray  # [2R]: each relation's row in the weights, or -1
    count_weights: np.ndarray  # [M, M]: log counts of other relations → this one's log count
    cooccurrence: np.ndarray  # [M, M]: P(has the row's relation | has the column's)
    value_weights: np.ndarray  # [M, V]: value features → whether it has this relation
    value_offsets: np.ndarray  # [N + 1]: offsets into `value_columns`
    value_columns: np.ndarray  # each entity's value features, as columns of `value_weights`


class CardinalitySignal(Signal, name="room"):
    """For the head and the candidate: the relation's edge count, and its expected count.

    The column "kind" is a soft type constraint: the highest fraction, over an entity's other
    relations, of the entities with that relation that also have this one.
    """

    columns = (
        *(f"{side} {column}" for side in ("candidate's", "head's") for column in _ENTITY_COLUMNS),
        *_RELATION_COLUMNS,
        "itself",
    )
    learned_keys = ("relations", "values", "expected", "kinds", "by values")

    def learn(self) -> LearnedArrays:
        """Fit models that predict an entity's relations from its other relations and its values."""
        graph = self.known
        relations = np.sort(np.argsort(-graph.relation_head_counts, kind="stable")[:MAX_RELATIONS])
        values = select_frequent_features(graph.value_features.posting_counts, MAX_VALUE_FEATURES)
        entities = sample_connected_entities(graph)
        log_counts = graph.answer_counts[:, relations].log1p()[entities]
        count_weights = fit_ease(log_counts, len(relations))
        has_relation = log_counts.sign()
        pair_counts = (has_relation.T @ has_relation).toarray()
        cooccurrence = pair_counts / (pair_counts.diagonal() + 1)
        np.fill_diagonal(cooccurrence, 0)
        value_weights = fit_ridge(self._build_value_matrix(values)[entities], has_relation)
        return {
            "relations": relations,
            "values": values,
            "expected": count_weights.contiguous().numpy(),
            "kinds": np.ascontiguousarray(cooccurrence, np.float32),
            "by values": value_weights.numpy(),
        }

    def check_learned(self) -> None:
        """Raise ValueError unless the fitted arrays have valid IDs, dtypes and shapes.

        Their stored keys are "relations" and "values", the selected relation and value feature IDs;
        "expected", the regression weights between the relations' answer counts; "kinds", the
        relations' co-occurrence rates; and "by values", the weights from values to relations.
        """
        relation_ids = range(2 * self.known.relation_count)  # with the reciprocal relations
        selected_relation_count = validate_array(
            self.learned, "relations", "int64", id_range=relation_ids
        )
        value_count = validate_feature_ids(self.learned, "values", self.known.value_features)
        validate_array(
            self.learned, "expected", "float32", (selected_relation_count, selected_relation_count)
        )
        validate_array(
            self.learned, "kinds", "float32", (selected_relation_count, selected_relation_count)
        )
        validate_array(self.learned, "by values", "float32", (selected_relation_count, value_count))

    def measure(self, pairs: CandidateBatch) -> np.ndarray:
        """Compute cardinality features of the candidate, the head and the relation, as [P, 16].

        The last column indicates that the candidate is the head.
        """
        queries = pairs.queries
        reciprocals = self.known.reciprocal(queries.relations)
        candidate_features = self._compute_entity_features(
            CandidateBatch(QueryBatch(queries.heads, reciprocals), pairs.offsets, pairs.tails)
        )
        head_features = self._compute_entity_features(
            CandidateBatch(queries, np.arange(len(queries) + 1), queries.heads)
        )
        triple_counts = self.known.relation_triple_counts[queries.relations] + 1
        head_counts = self.known.relation_head_counts[queries.relations] + 1
        tail_counts = self.known.relation_head_counts[reciprocals] + 1
        relation_features = np.log(
            [triple_counts / head_counts, triple_counts / tail_counts, triple_counts]
        )
        query_features = np.hstack([head_features, relation_features.T], dtype=np.float32)
        is_self_loop = pairs.heads == pairs.tails
        return np.hstack(
            [candidate_features, query_features[pairs.query_indices], is_self_loop[:, None]]
        )

    def propose(self, asked: QueryBatch, count: int) -> np.ndarray:
        """Retrieve the `count` most frequent answers of each query's relation."""
        return run_proposal_kernel(
            _propose_frequent_answers,
            self.known,
            asked,
            self.known.adjacency,
            self._groups_by_size,
            count=count,
        )

    def reason(self, head: int, relation: int, tail: int, say: TripleFormatter) -> Reason:
        """Explain a triple by the number of heads that its tail has, against the average."""
        graph = self.known
        tail_name = say.format_entity(tail)
        if head == tail:
            return Reason(f"It would link {tail_name} to itself.")
        reciprocal = graph.reciprocal(relation)
        known_heads = graph.get_answers(tail, reciprocal)
        predicate = say.having(relation, tail, plural=len(known_heads) > 1)
        if not len(known_heads):
            degree = format_count(len(graph.get_incident_triples(tail)), "fact")
            return Reason(f"{tail_name} is in {degree}, but nothing {predicate} yet.")
        mean_count = graph.relation_triple_counts[relation] / graph.relation_head_counts[reciprocal]
        return Reason(
            f"{format_count(len(known_heads), 'other')} {predicate} already. "
            f"The average for {say.format_relation(relation)} is {mean_count:,.1f}.",
            [(known_head, relation, tail) for known_head in known_heads[:MAX_CITATIONS]],
        )

    def _compute_entity_features(self, candidates: CandidateBatch) -> np.ndarray:
        """Compute `_ENTITY_COLUMNS` of each candidate as a head of its query's relation."""
        return run_feature_kernel(
            _compute_cardinality_features,
            self.known,
            candidates,
            self.known.adjacency,
            self._arrays,
            column_count=len(_ENTITY_COLUMNS),
        )

    def _build_value_matrix(self, features: np.ndarray) -> sparse.csr_array:
        """Build a binary matrix [N, len(features)] of the entities that have each value feature."""
        return self.known.value_features.to_matrix()[:, features]

    @cached_property
    def _arrays(self) -> CardinalityArrays:
        """The learned weights and each entity's value features, for the Numba kernel."""
        relations = self.learned["relations"]
        relation_rows = np.full(2 * self.known.relation_count, -1)
        relation_rows[relations] = np.arange(len(relations))
        value_matrix = self._build_value_matrix(self.learned["values"])
        return CardinalityArrays(
            relation_rows=relation_rows,
            count_weights=self.learned["expected"],
            cooccurrence=self.learned["kinds"],
            value_weights=self.learned["by values"],
            value_offsets=value_matrix.indptr.astype(np.int64),
            value_columns=value_matrix.indices.astype(np.int64),
        )

    @cached_property
    def _groups_by_size(self) -> np.ndarray:
        """The adjacency groups, sorted by relation and then by descending size."""
        adjacency = self.known.adjacency
        return np.lexsort((-adjacency.group_sizes, adjacency.group_relations))


@jit_serial
def _compute_cardinality_features(
    context: KernelContext, adjacency: RelationalCsr, arrays: CardinalityArrays
) -> None:
    """Write six features of each candidate's edges of its query's relation to `context.features`.

    They are: log(1 + count), whether it has any, linear predictions from its other relations and
    from its values, the relation's highest co-occurrence with one of its others, log(1 + degree).
    """
    group_offsets = adjacency.group_offsets
    group_relations = adjacency.group_relations
    edge_offsets = adjacency.edge_offsets
    relation_rows, count_weights, cooccurrence, value_weights, value_offsets, value_columns = arrays
    features = context.features
    log_table = np.log1p(np.arange(_LOG_TABLE_SIZE)).astype(np.float32)
    for query in range(len(context.heads)):
        relation = context.relations[query]
        row = relation_rows[relation]
        for pair in range(context.offsets[query], context.offsets[query + 1]):
            entity = context.tails[pair]
            for group in range(group_offsets[entity], group_offsets[entity + 1]):
                log_count = _look_up_log1p(log_table, edge_offsets[group + 1] - edge_offsets[group])
                column = relation_rows[group_relations[group]]
                if group_relations[group] == relation:
                    features[pair, _COUNT] = log_count
                    features[pair, _HAS_ANY] = 1
                elif row >= 0 and column >= 0:
                    features[pair, _EXPECTED] += count_weights[row, column] * log_count
                    features[pair, _TYPE_SCORE] = max(
                        features[pair, _TYPE_SCORE], cooccurrence[row, column]
                    )
            if row >= 0:
                for entry in range(value_offsets[entity], value_offsets[entity + 1]):
                    features[pair, _EXPECTED_BY_VALUES] += value_weights[row, value_columns[entry]]
            degree = edge_offsets[group_offsets[entity + 1]] - edge_offsets[group_offsets[entity]]
            features[pair, _DEGREE] = _look_up_log1p(log_table, degree)


@jit_inline
def _look_up_log1p(log_table: np.ndarray, count: int) -> float:
    """Return log(1 + count), from the precomputed `log_table` if `count` is within it."""
    return log_table[count] if count < len(log_table) else np.log1p(np.float32(count))


@jit_serial
def _propose_frequent_answers(
    context: KernelContext, adjacency: RelationalCsr, groups_by_size: np.ndarray
) -> None:
    """Propose the most frequent tails of each query's relation, other than its known answers.

    `groups_by_size` lists the adjacency groups by relation, and then by descending size.
    """
    relation_offsets = adjacency.relation_offsets
    accumulator = create_accumulator(context, 1)
    slots, entities, values, sizes = accumulator
    for query in range(len(context.heads)):
        begin_query(accumulator, adjacency, context, query)
        reciprocal = get_reciprocal_relation(adjacency, context.relations[query])
        start = relation_offsets[reciprocal]
        for group in groups_by_size[start : relation_offsets[reciprocal + 1]]:
            if sizes[0] > context.proposals.shape[1]:
                break
            slot = acquire_slot(slots, entities, sizes, adjacency.group_entities[group])
            if slot > 0:
                values[slot, 0] = adjacency.edge_offsets[group + 1] - adjacency.edge_offsets[group]
        finish_query(accumulator, adjacency, context, query)
