"""A softmax classifier for each relation whose tails are a few classes, such as genres."""

from functools import cached_property

import numpy as np
from scipy import sparse

from gnnlit.evidence.array_validation import validate_array
from gnnlit.evidence.candidates import CandidateBatch
from gnnlit.evidence.feature_index import FeatureIndex
from gnnlit.evidence.reasons import SUPPORTING, Reason, TripleFormatter, format_percent
from gnnlit.evidence.signals.base import LearnedArrays
from gnnlit.evidence.signals.per_relation import PerRelationSignal
from gnnlit.kernels import find_keys
from gnnlit.kernels.cpu.jit import jit_serial
from gnnlit.kernels.cpu.scalars import exp_nonpositive

MAX_CLASSES = 128
MAX_MEAN_LABELS_PER_HEAD = 1.5
MIN_MEAN_CLASS_SIZE = 8
MAX_EXAMPLES = 5000  # of one relation
MAX_WEIGHTS = 1 << 19  # of one relation
MAX_FEATURES_PER_TYPE = 32  # of one entity; more are sampled with a stride
EPOCH_COUNT = 12
LEARNING_RATE = 2.0
KEEP_PROBABILITY = 0.75  # of the dropout on the input features
_MIN_LOG_PROBABILITY = -12.0


class ClassifierSignal(PerRelationSignal, name="classes"):
    """Logistic regression on an entity's edges, its neighbours' edges, its values and its words.

    It is trained only on the entities that have the relation, so a missing triple is never a
    negative example. Dropout on the features gives the weaker ones some weight too.
    """

    columns = ("log-probability", "probability", "candidate's log-probability")
    learned_keys = ()
    model_keys = ("classes", "features", "weights", "biases")

    def measure(self, pairs: CandidateBatch) -> np.ndarray:
        """Compute the probability that the candidate is the head's class, or the head the tail's.

        The first two columns describe classification relations, and the third their reciprocals.
        All are 0 for other relations.
        """
        features = np.zeros((len(pairs), len(self.columns)), np.float32)
        for query_relation in np.unique(pairs.queries.relations).tolist():
            relation = self.select_model_relation(query_relation)
            if relation is None:
                continue
            rows = pairs.relations == query_relation
            heads = pairs.heads[rows]
            tails = pairs.tails[rows]
            if relation == query_relation:
                log_probabilities = self._predict_log_probabilities(relation, heads, tails)
                features[rows, 0] = log_probabilities
                features[rows, 1] = np.exp(log_probabilities)
            else:
                features[rows, 2] = self._predict_log_probabilities(relation, tails, heads)
        return features

    def reason(self, head: int, relation: int, tail: int, say: TripleFormatter) -> Reason | None:
        """Explain a triple by its class probability; return None if its relation has no model."""
        model_relation = self.select_model_relation(relation)
        if model_relation is None:
            return None
        entity, label = (head, tail) if model_relation == relation else (tail, head)
        log_probability = self._predict_log_probabilities(
            model_relation, np.array([entity]), np.array([label])
        )
        probability = np.exp(log_probability.item())
        return Reason(
            f"Of those that resemble {say.format_entity(entity)} in facts, values and words, "
            f"{format_percent(probability)} {say.having(model_relation, label)}.",
            polarity=SUPPORTING if probability >= 0.5 else 0,
        )

    def select_model_relation(self, query_relation: int) -> int | None:
        """Return the direction of `query_relation` whose tails are classes, or None if neither."""
        for relation in (query_relation, self.known.reciprocal(query_relation)):
            if self._is_classification_relation[relation]:
                return relation
        return None

    def fit_relation_model(self, relation: int) -> LearnedArrays:
        """Fit a softmax regression that predicts a head's tail for the relation ID `relation`.

        It is trained by SGD, with input dropout and a linearly decaying learning rate.

        Returns:
            The ascending entity IDs of the `classes` [C], the ascending IDs of the input
            `features` [F], and the float32 `weights` [F, C] and `biases` [C].
        """
        heads, tails = self.known.sample_relation_pairs(relation, MAX_EXAMPLES)
        class_ids, labels, class_sizes = np.unique(tails, return_inverse=True, return_counts=True)
        examples = self._feature_matrix[heads]
        feature_ids = self._select_input_features(relation, examples, MAX_WEIGHTS // len(class_ids))
        inputs = _select_normalised_columns(examples, feature_ids)
        row_offsets = inputs.indptr.astype(np.int64)
        column_indices = inputs.indices.astype(np.int64)
        weights = np.zeros((len(feature_ids), len(class_ids)), np.float32)
        biases = np.log(class_sizes).astype(np.float32)
        rng = np.random.default_rng(0)
        for epoch in range(EPOCH_COUNT):
            is_kept = rng.random(inputs.nnz, np.float32) < KEEP_PROBABILITY
            values = np.where(is_kept, inputs.data / KEEP_PROBABILITY, np.float32(0))
            learning_rate = np.float32(LEARNING_RATE * (1 - epoch / EPOCH_COUNT))
            order = rng.permutation(len(labels))
            _run_sgd_epoch(
                order, row_offsets, column_indices, values, labels, learning_rate, weights, biases
            )
        return {"classes": class_ids, "features": feature_ids, "weights": weights, "biases": biases}

    def validate_relation_model(self, model: LearnedArrays) -> None:
        """Raise ValueError unless a saved classifier has sorted IDs and matching shapes."""
        entity_ids = range(self.known.entity_count)
        class_count = validate_array(
            model, "classes", "int64", id_range=entity_ids, strictly_increasing=True
        )
        if not class_count:
            raise ValueError("array 'classes' is empty")
        feature_count = validate_array(model, "features", "int64", strictly_increasing=True)
        validate_array(model, "weights", "float32", (feature_count, class_count))
        validate_array(model, "biases", "float32", (class_count,))

    @cached_property
    def _is_classification_relation(self) -> np.ndarray:
        """A mask [2R] of the relations with few distinct tails, and about one for each head."""
        head_counts = self.known.relation_head_counts
        triple_counts = self.known.relation_triple_counts
        class_counts = np.roll(head_counts, self.known.relation_count)
        return (
            (class_counts > 1)
            & (class_counts <= MAX_CLASSES)
            & (triple_counts <= MAX_MEAN_LABELS_PER_HEAD * head_counts)
            & (triple_counts >= MIN_MEAN_CLASS_SIZE * class_counts)
        )

    @cached_property
    def _feature_matrix(self) -> sparse.csr_array:
        """The binary features [N, F]: edge features first, then two-hop, value and word ones."""
        indexes = (
            self.known.edge_features,
            self.known.two_hop_features.feature_index,
            self.known.value_features,
            self.known.word_features,
        )
        return sparse.hstack([_subsample_features(index) for index in indexes], format="csr")

    def _select_input_features(
        self, relation: int, examples: sparse.csr_array, max_count: int
    ) -> np.ndarray:
        """Return the ascending IDs of the most frequent features that occur in several `examples`.

        The edge features of `relation` are excluded, because they are the labels.
        """
        group_relations = self.known.adjacency.group_relations
        features, counts = np.unique(examples.indices, return_counts=True)
        edge_features = features[features < len(group_relations)]
        is_label = group_relations[edge_features] == self.known.reciprocal(relation)
        counts[np.flatnonzero(is_label)] = 0
        top_indices = np.argsort(-counts, kind="stable")[:max_count]
        return np.sort(features[top_indices[counts[top_indices] > 1]]).astype(np.int64)

    def _predict_log_probabilities(
        self, relation: int, entities: np.ndarray, classes: np.ndarray
    ) -> np.ndarray:
        """Return log P(classes[i] | entities[i]) under the classifier of `relation`.

        The result is floored at `_MIN_LOG_PROBABILITY`, which an unknown class also gets.
        """
        model = self.get_relation_model(relation)
        distinct_entities, rows = np.unique(entities, return_inverse=True)
        feature_rows = self._feature_matrix[distinct_entities]
        inputs = _select_normalised_columns(feature_rows, model["features"])
        logits = inputs @ model["weights"] + model["biases"]
        logits -= logits.max(1, keepdims=True)
        logits -= np.log(np.exp(logits).sum(1, keepdims=True))
        columns = find_keys(model["classes"], classes)
        log_probabilities = np.where(columns >= 0, logits[rows, columns], _MIN_LOG_PROBABILITY)
        return log_probabilities.clip(_MIN_LOG_PROBABILITY)


def _subsample_features(index: FeatureIndex) -> sparse.csr_array:
    """Return `index` as a matrix, with each row strided to at most `MAX_FEATURES_PER_TYPE` ones."""
    matrix = index.to_matrix()
    row_lengths = np.diff(index.entity_offsets)
    indices_in_row = np.arange(matrix.nnz) - np.repeat(index.entity_offsets[:-1], row_lengths)
    strides = (row_lengths + MAX_FEATURES_PER_TYPE - 1) // MAX_FEATURES_PER_TYPE
    matrix.data[indices_in_row % np.repeat(strides, row_lengths) != 0] = 0
    matrix.eliminate_zeros()
    return matrix


def _select_normalised_columns(matrix: sparse.csr_array, columns: np.ndarray) -> sparse.csr_array:
    """Select the ascending `columns` of a binary `matrix`, and scale each row to unit L2 norm."""
    new_columns = find_keys(columns, matrix.indices)
    is_selected = new_columns >= 0
    offsets = np.concatenate([[0], np.cumsum(is_selected)])[matrix.indptr]
    row_lengths = np.diff(offsets)
    values = np.repeat(np.maximum(row_lengths, 1) ** -0.5, row_lengths).astype(np.float32)
    shape = len(row_lengths), len(columns)
    return sparse.csr_array((values, new_columns[is_selected], offsets), shape)


@jit_serial
def _run_sgd_epoch(
    example_order: np.ndarray,
    offsets: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    labels: np.ndarray,
    learning_rate: np.float32,
    weights: np.ndarray,
    biases: np.ndarray,
) -> None:
    """Run one epoch of SGD on the softmax cross-entropy, updating `weights` [F, C] in place.

    `offsets`, `columns` and `values` are the examples' features in CSR form. `biases` stay fixed.
    """
    # It holds the logits, then their exponentials, then the logits' gradient times `total`.
    scores = np.empty_like(biases)
    class_count = len(scores)
    for example in example_order:
        for label in range(class_count):
            scores[label] = biases[label]
        for entry in range(offsets[example], offsets[example + 1]):
            if values[entry]:
                for label in range(class_count):
                    scores[label] += values[entry] * weights[columns[entry], label]
        max_logit = scores.max()
        total = np.float32(0)
        for label in range(class_count):
            scores[label] = exp_nonpositive(scores[label] - max_logit)
            total += scores[label]
        scores[labels[example]] -= total
        for entry in range(offsets[example], offsets[example + 1]):
            step = learning_rate * values[entry] / total
            if step:
                for label in range(class_count):
                    weights[columns[entry], label] -= step * scores[label]
