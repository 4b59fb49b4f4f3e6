"""Closed-form ridge regressions from an entity's features to each frequent edge feature."""

from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from scipy import sparse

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
    get_reciprocal_relation,
)
from gnnlit.evidence.array_validation import validate_array
from gnnlit.evidence.candidates import CandidateBatch, QueryBatch
from gnnlit.evidence.graph_index import GraphIndex
from gnnlit.evidence.reasons import (
    MAX_CITATIONS,
    OPPOSING,
    SUPPORTING,
    Reason,
    TripleFormatter,
    format_list,
)
from gnnlit.evidence.signals.base import LearnedArrays, Signal
from gnnlit.evidence.signals.regression import (
    compute_row_stride,
    fit_ease,
    fit_ridge,
    sample_connected_entities,
    select_frequent_features,
    validate_feature_ids,
)
from gnnlit.kernels import find_keys
from gnnlit.kernels.cpu.jit import jit_inline, jit_serial

MAX_EDGE_FEATURES = 2560
MAX_VALUE_FEATURES = 512
MAX_WORD_FEATURES = 768
MAX_ENTITY_INPUTS = 256  # more are sampled with a stride
MAX_NAMED_FEATURES = 3  # in the text of an explanation
_PREDICTION_SCALE = 0.01
_COLUMNS = ("head's", "candidate's", "head's is common", "candidate's is common")
_FROM_HEAD, _FROM_CANDIDATE, _HAS_HEAD_TARGET, _HAS_CANDIDATE_TARGET = range(len(_COLUMNS))


class RidgeArrays(NamedTuple):
    """The fitted regressions and their inputs, in the form that the Numba kernel reads."""

    input_offsets: np.ndarray  # [N + 1]: offsets into `input_columns`
    input_columns: np.ndarray  # each entity's binary inputs, as columns of `weights`
    weights: np.ndarray  # float32 [targets, inputs]
    group_targets: np.ndarray  # [G]: the row of `weights` for each group's edge feature, or -1
    target_groups: np.ndarray  # the groups that have a row, sorted by relation
    relation_offsets: np.ndarray  # [2R + 1]: offsets into `target_groups`


class RidgeSignal(Signal, name="ridge"):
    """Predictions of each frequent edge feature from an entity's other edges and its values.

    The model is EASE (Steck 2019), applied from the head and from the candidate. In `learned`,
    "facts" holds the `group_keys` of the target edge features, and "values" the value inputs.
    """

    columns = _COLUMNS
    learns_entities = True
    learned_keys: ClassVar[tuple[str, ...]] = ("facts", "values", "weights")

    def learn(self) -> LearnedArrays:
        """Select the frequent edge and value features, and fit float16 EASE weights to them."""
        learned = _select_edge_and_value_features(self.known)
        inputs = self._build_input_matrix(learned)
        sample = inputs[:: compute_row_stride(inputs.shape[0])]
        return learned | {"weights": fit_ease(sample, len(learned["facts"])).half().numpy()}

    def check_learned(self) -> None:
        """Raise ValueError unless the saved feature IDs are in range and match the weights."""
        target_count = self._validate_targets()
        value_count = validate_feature_ids(self.learned, "values", self.known.value_features)
        shape = target_count, target_count + value_count
        validate_array(self.learned, "weights", "float16", shape)

    def measure(self, pairs: CandidateBatch) -> np.ndarray:
        """Predict each pair's edge from the head and from the candidate, scaled by arcsinh.

        The last two of the four columns indicate whether a regression exists for each direction.
        """
        graph = self.known
        features = run_feature_kernel(
            _predict_edges, graph, pairs, graph.adjacency, self._arrays, column_count=len(_COLUMNS)
        )
        features[:, :2] = np.arcsinh(features[:, :2] / _PREDICTION_SCALE)
        return features

    def propose(self, asked: QueryBatch, count: int) -> np.ndarray:
        """Retrieve, per query, the 2 · `count` frequent answers with the highest predictions."""
        graph = self.known
        return run_proposal_kernel(
            _predict_edges, graph, asked, graph.adjacency, self._arrays, count=2 * count
        )

    def reason(self, head: int, relation: int, tail: int, say: TripleFormatter) -> Reason:
        """Explain a triple by the largest-weighted inputs of the end that predicts it best."""
        graph = self.known
        options = []
        for entity, query_relation, answer in graph.get_both_directions(head, relation, tail):
            (group,) = graph.find_groups([answer], graph.reciprocal(query_relation))
            if group < 0 or self._group_targets[group] < 0:
                continue
            columns = self._input_matrix[[entity]].indices
            weights = self.learned["weights"][self._group_targets[group], columns].astype(float)
            top_columns = columns[np.argsort(-weights)[: min(MAX_CITATIONS, np.sum(weights > 0))]]
            if len(top_columns):
                options.append((weights.sum(), top_columns, (entity, query_relation, answer)))
        if not options:
            return Reason(
                f"No trait of {say.format_entity(head)} stands out among those that "
                f"{say.having(relation, tail)}.",
                polarity=OPPOSING,
            )
        _, top_columns, triple = max(options, key=lambda option: option[0])
        entity, query_relation, answer = triple
        descriptions = [self._describe_input(column, entity, say) for column in top_columns]
        phrases = list(dict.fromkeys(description.text for description in descriptions))
        return Reason(
            f"{say.format_entity(entity)} {_join_verb_phrases(phrases[:MAX_NAMED_FEATURES])}. "
            f"That is typical of those that {say.having(query_relation, answer)}.",
            [cited for description in descriptions for cited in description.facts],
            SUPPORTING,
        )

    def _build_input_matrix(self, learned: LearnedArrays) -> sparse.csr_array:
        """Build the binary inputs [N, inputs]: the selected edge features, then value features."""
        edges = _build_edge_feature_matrix(self.known, learned["facts"])
        values = self.known.value_features.to_matrix()[:, learned["values"]]
        return sparse.hstack([edges, values], format="csr")

    def _describe_input(self, column: int, entity: int, formatter: TripleFormatter) -> Reason:
        """Describe `entity`'s input at `column` as a verb phrase, citing its triple if any."""
        graph = self.known
        target_keys = self.learned["facts"]
        if column >= len(target_keys):
            feature = self.learned["values"][column - len(target_keys)]
            return Reason(f'has "{graph.format_value_feature(feature)}"')
        neighbour, relation = divmod(target_keys[column], 2 * graph.relation_count)
        phrase = formatter.having(graph.reciprocal(relation), neighbour, plural=False)
        return Reason(phrase, [(neighbour, relation, entity)])

    def _validate_targets(self) -> int:
        """Check that the saved target keys are sorted and in range, and return their number."""
        key_range = range(self.known.entity_count * 2 * self.known.relation_count)
        return validate_array(
            self.learned, "facts", "int64", id_range=key_range, strictly_increasing=True
        )

    @cached_property
    def _input_matrix(self) -> sparse.csr_array:
        return self._build_input_matrix(self.learned)

    @cached_property
    def _group_targets(self) -> np.ndarray:
        """The row of the weights for each adjacency group's edge feature, or -1, of shape [G]."""
        return find_keys(self.learned["facts"], self.known.group_keys)

    @cached_property
    def _arrays(self) -> RidgeArrays:
        """The inputs, the float32 weights and the targets by relation, for the Numba kernel."""
        adjacency = self.known.adjacency
        groups = adjacency.groups_by_relation
        target_groups = groups[self._group_targets[groups] >= 0]
        return RidgeArrays(
            input_offsets=self._input_matrix.indptr.astype(np.int64),
            input_columns=self._input_matrix.indices.astype(np.int32),
            weights=torch.from_numpy(self.learned["weights"]).float().numpy(),
            group_targets=self._group_targets,
            target_groups=target_groups,
            relation_offsets=np.searchsorted(
                adjacency.group_relations[target_groups], np.arange(len(adjacency.relation_offsets))
            ),
        )


class LiteralRidgeSignal(RidgeSignal, name="literal-ridge"):
    """Predictions of each frequent edge feature from values and words alone.

    These are all that an unseen entity may have.
    """

    learned_keys = ("facts", "values", "words", "weights")

    @property
    def columns(self) -> tuple[str, ...]:  # type: ignore[override]
        indexes = self.known.value_features, self.known.word_features
        return _COLUMNS[:2] if any(len(index.features) for index in indexes) else ()

    def learn(self) -> LearnedArrays:
        """Fit float16 ridge weights from the frequent values and words to the frequent edges."""
        graph = self.known
        learned = _select_edge_and_value_features(graph)
        word_counts = graph.word_features.posting_counts
        learned["words"] = select_frequent_features(word_counts, MAX_WORD_FEATURES)
        entities = sample_connected_entities(graph)
        inputs = self._build_input_matrix(learned)[entities]
        targets = _build_edge_feature_matrix(graph, learned["facts"])[entities]
        return learned | {"weights": fit_ridge(inputs, targets).half().numpy()}

    def check_learned(self) -> None:
        """Raise ValueError unless the saved feature IDs are in range and match the weights."""
        value_count = validate_feature_ids(self.learned, "values", self.known.value_features)
        word_count = validate_feature_ids(self.learned, "words", self.known.word_features)
        shape = self._validate_targets(), value_count + word_count
        validate_array(self.learned, "weights", "float16", shape)

    def measure(self, pairs: CandidateBatch) -> np.ndarray:
        """Predict each pair's edge from the head's literals and from the candidate's, as [P, 2]."""
        return super().measure(pairs)[:, :2]

    def _build_input_matrix(self, learned: LearnedArrays) -> sparse.csr_array:
        """Build the binary inputs [N, inputs]: the selected value features, then word features."""
        values = self.known.value_features.to_matrix()[:, learned["values"]]
        words = self.known.word_features.to_matrix()[:, learned["words"]]
        return sparse.hstack([values, words], format="csr")

    def _describe_input(self, column: int, entity: int, formatter: TripleFormatter) -> Reason:
        """Describe the value or word input at `column` as a verb phrase."""
        values = self.learned["values"]
        if column < len(values):
            return Reason(f'has "{self.known.format_value_feature(values[column])}"')
        word = self.learned["words"][column - len(values)]
        return Reason(f'has the word "{self.known.inputs.tokens.texts.tokens[word]}"')


def _select_edge_and_value_features(graph: GraphIndex) -> LearnedArrays:
    """Select the frequent edge features, as group keys, and the frequent value features, as IDs."""
    groups = select_frequent_features(graph.adjacency.group_sizes, MAX_EDGE_FEATURES)
    values = select_frequent_features(graph.value_features.posting_counts, MAX_VALUE_FEATURES)
    return {"facts": graph.group_keys[groups], "values": values}


def _build_edge_feature_matrix(graph: GraphIndex, group_keys: np.ndarray) -> sparse.csr_array:
    """Build a binary matrix [N, len(group_keys)] of the entities that have each edge feature."""
    columns = find_keys(group_keys, graph.group_keys)[graph.edge_features.features]
    entities = np.repeat(np.arange(graph.entity_count), graph.degrees)
    is_selected = columns >= 0
    ones = np.ones(is_selected.sum(), np.float32)
    shape = graph.entity_count, len(group_keys)
    return sparse.csr_array((ones, (entities[is_selected], columns[is_selected])), shape)


def _join_verb_phrases(phrases: list[str]) -> str:
    """Join verb phrases into a list, without repeating "has": 'has "a", "b" and "c"'."""
    shortened = [
        phrase.removeprefix("has ") if previous.startswith("has ") else phrase
        for previous, phrase in zip(["", *phrases], phrases, strict=False)
    ]
    return format_list(shortened)


@jit_serial
def _predict_edges(context: KernelContext, adjacency: RelationalCsr, arrays: RidgeArrays) -> None:
    """Accumulate the regressions' predictions for each query's edge to each candidate.

    The head's inputs predict its edge to each frequent answer of the relation. In feature mode,
    each candidate's inputs also predict its reciprocal edge to the head, if that is a target.
    """
    input_offsets, input_columns, weights, group_targets, target_groups, relation_offsets = arrays
    accumulator = create_accumulator(context, len(_COLUMNS))
    slots, entities, values, sizes = accumulator
    for query in range(len(context.heads)):
        head = context.heads[query]
        relation = context.relations[query]
        reciprocal = get_reciprocal_relation(adjacency, relation)
        begin_query(accumulator, adjacency, context, query)
        for group in target_groups[relation_offsets[reciprocal] : relation_offsets[reciprocal + 1]]:
            slot = acquire_slot(slots, entities, sizes, adjacency.group_entities[group])
            if slot > 0:
                values[slot, _FROM_HEAD] = _sum_input_weights(
                    input_offsets, input_columns, weights, head, group_targets[group]
                )
                values[slot, _HAS_HEAD_TARGET] = 1
        head_group = find_group(adjacency.group_offsets, adjacency.group_relations, head, relation)
        if head_group >= 0 and group_targets[head_group] >= 0 and not is_proposal_mode(context):
            for slot in range(1, sizes[0]):
                values[slot, _FROM_CANDIDATE] = _sum_input_weights(
                    input_offsets, input_columns, weights, entities[slot], group_targets[head_group]
                )
                values[slot, _HAS_CANDIDATE_TARGET] = 1
        finish_query(accumulator, adjacency, context, query)


@jit_inline
def _sum_input_weights(
    offsets: np.ndarray, columns: np.ndarray, weights: np.ndarray, entity: int, target: int
) -> float:
    """Return the dot product of `weights[target]` and `entity`'s binary inputs, given in CSR form.

    Over `MAX_ENTITY_INPUTS` inputs are sampled with a stride, and the sum is scaled up by it.
    """
    stride = compute_stride(offsets[entity + 1] - offsets[entity], MAX_ENTITY_INPUTS)
    total = np.float32(0)
    for entry in range(offsets[entity], offsets[entity + 1], stride):
        total += weights[target, columns[entry]]
    return total * stride
