"""Cosine similarities of the entities' embeddings, text vectors, supplied vectors or values."""

from functools import cached_property
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from gnnlit.evidence.accumulator import KernelContext, run_feature_kernel
from gnnlit.evidence.adjacency import (
    RelationalCsr,
    compute_stride,
    find_group,
    get_reciprocal_relation,
)
from gnnlit.evidence.array_validation import validate_array
from gnnlit.evidence.candidates import CandidateBatch, QueryBatch
from gnnlit.evidence.reasons import (
    OPPOSING,
    SUPPORTING,
    Reason,
    Triple,
    TripleFormatter,
    format_percent,
)
from gnnlit.evidence.signals.base import LearnedArrays
from gnnlit.evidence.signals.per_relation import PerRelationSignal
from gnnlit.kernels import matmul, select_top_k
from gnnlit.kernels.cpu.jit import jit_inline, jit_serial

MAX_COMPARED_NEIGHBOURS = 6  # known answers or known heads
MAX_FIT_ROWS = 20_000  # for the PCA, and for a relation's regression
RIDGE_PENALTY = 1.0
MIN_RETRIEVAL_DIM = 64  # narrower vectors retrieve nothing that the words do not
MAX_RETRIEVAL_ENTITIES = 200_000
_SCORE_CHUNK_SIZE = 1 << 22
_COLUMNS = ("ends", "best answer", "mean answer", "best head", "mean head", "mapped")
_ENDS, _BEST_ANSWER, _MEAN_ANSWER, _BEST_HEAD, _MEAN_HEAD, _MAPPED = range(len(_COLUMNS))


class SimilaritySignal(PerRelationSignal):
    """Cosine similarities in one vector space, after centring and PCA.

    The candidate is compared with the head, with the query's known answers, and with the answer
    that a ridge regression per relation predicts from the head. The head is compared with the
    candidate's known heads.
    """

    max_dim: ClassVar[int]  # wider vectors are projected onto this many principal components
    description: ClassVar[str]  # what explanations call the vectors
    learned_keys = ("centre", "axes")
    model_keys = ("weights",)

    def get_raw_vectors(self) -> np.ndarray:
        """Return the vectors [N, any] to compare, with zeros for an entity that has none."""
        raise NotImplementedError

    @property
    def columns(self) -> tuple[str, ...]:  # type: ignore[override]
        return _COLUMNS if self.get_raw_vectors().shape[1] else ()

    def learn(self) -> LearnedArrays:
        """Compute the nonzero vectors' mean and, if wider than `max_dim`, their principal axes."""
        sample = self.get_raw_vectors()[:: 1 + self.known.entity_count // MAX_FIT_ROWS]
        nonzero_vectors = torch.from_numpy(sample[sample.any(1)])
        mean = nonzero_vectors.mean(0).nan_to_num()
        if sample.shape[1] <= self.max_dim:
            return {"centre": mean.numpy()}
        centred = nonzero_vectors - mean
        axes = torch.linalg.eigh(centred.T @ centred).eigenvectors[:, -self.max_dim :]
        return {"centre": mean.numpy(), "axes": axes.contiguous().numpy()}

    def check_learned(self) -> None:
        """Raise ValueError unless the saved mean and principal axes match the vectors' width."""
        raw_dim = self.get_raw_vectors().shape[1]
        validate_array(self.learned, "centre", "float32", (raw_dim,))
        if raw_dim > self.max_dim or "axes" in self.learned:
            validate_array(self.learned, "axes", "float32", (raw_dim, self.max_dim))

    @cached_property
    def unit_vectors(self) -> Tensor:
        """The centred, projected and L2-normalised vectors [N, D]. Missing ones stay zero."""
        raw_vectors = torch.from_numpy(self.get_raw_vectors())
        vectors = raw_vectors - torch.from_numpy(self.learned["centre"])
        vectors.masked_fill_(~raw_vectors.any(1, keepdim=True), 0)
        if "axes" in self.learned:
            vectors = vectors @ torch.from_numpy(self.learned["axes"])
        return functional.normalize(vectors)

    def fit_relation_model(self, relation: int) -> LearnedArrays:
        """Fit an affine ridge regression from the head's vector to the tail's, for `relation`.

        The penalty shrinks the map towards the best multiple of the identity, not towards zero.

        Returns:
            `weights` [D, D + 1], whose last column is the bias.
        """
        heads, tails = self.known.sample_relation_pairs(relation, MAX_FIT_ROWS)
        head_vectors = self.unit_vectors[heads]
        tail_vectors = self.unit_vectors[tails]
        identity_scale = (head_vectors * tail_vectors).sum() / (len(heads) + 1)
        inputs = functional.pad(head_vectors, (0, 1), value=1)
        gram = inputs.T @ inputs + RIDGE_PENALTY * torch.eye(inputs.shape[1])
        residuals = tail_vectors - identity_scale * head_vectors
        weights = torch.linalg.solve(gram, inputs.T @ residuals)
        weights.diagonal().add_(identity_scale)
        return {"weights": weights.T.contiguous().numpy()}

    def validate_relation_model(self, model: LearnedArrays) -> None:
        """Raise ValueError unless a saved regression has float32 weights [D, D + 1]."""
        dim = self.max_dim if "axes" in self.learned else self.get_raw_vectors().shape[1]
        validate_array(model, "weights", "float32", (dim, dim + 1))

    def measure(self, pairs: CandidateBatch) -> np.ndarray:
        """Compute six cosine similarities for each (query, candidate) pair, as [P, 6]."""
        return run_feature_kernel(
            _compute_similarities,
            self.known,
            pairs,
            self.known.adjacency,
            self.unit_vectors.numpy(),
            self._predict_answer_vectors(pairs.queries).numpy(),
            column_count=len(_COLUMNS),
        )

    def reason(self, head: int, relation: int, tail: int, say: TripleFormatter) -> Reason:
        """Explain a triple by the highest of its cosine similarities."""
        graph = self.known
        vectors = self.unit_vectors.numpy()
        (features,) = self.measure(CandidateBatch.from_triple(head, relation, tail))
        prediction_text = (
            f"{say.format_entity(tail)} is {format_percent(features[_MAPPED])} like the answer "
            "that one would expect"
        )
        options: list[tuple[float, str, list[Triple]]] = [
            (features[_ENDS], f"the two are {format_percent(features[_ENDS])} alike", []),
            (features[_MAPPED], prediction_text, []),
        ]
        for entity, query_relation, answer in graph.get_both_directions(head, relation, tail):
            known_heads = graph.get_answers(answer, graph.reciprocal(query_relation))
            cosines = vectors[known_heads] @ vectors[entity]
            if len(cosines) and cosines.max() > 0:
                closest = known_heads[cosines.argmax()]
                text = (
                    f"{say.format_entity(entity)} is {format_percent(cosines.max())} like "
                    f"{say.format_entity(closest)}, which "
                    f"{say.having(query_relation, answer, plural=False)}"
                )
                options.append((cosines.max(), text, [(closest, query_relation, answer)]))
        cosine, text, triples = max(options, key=lambda option: option[0])
        polarity = SUPPORTING if cosine >= 0.5 else OPPOSING
        return Reason(f"Going by {self.description}, {text}.", triples, polarity)

    def _predict_answer_vectors(self, queries: QueryBatch) -> Tensor:
        """Apply each query's relation regression to its head, giving unit vectors [B, D]."""
        vectors = self.unit_vectors[queries.heads]
        for relation in np.unique(queries.relations).tolist():
            rows = queries.relations == relation
            weights = torch.from_numpy(self.get_relation_model(relation)["weights"])
            vectors[rows] = functional.pad(vectors[rows], (0, 1), value=1) @ weights.T
        return functional.normalize(vectors)


class DenseRetrievalSignal(SimilaritySignal):
    """A similarity signal that also retrieves candidates, by exact nearest-neighbour search."""

    max_dim = 384

    def propose(self, asked: QueryBatch, count: int) -> np.ndarray | None:
        """Retrieve the 4 · `count` entities nearest to each query's predicted answer vector.

        Return None if the vectors are too narrow to help, or the entities too many to search.
        """
        entity_count, dim = self.unit_vectors.shape
        if dim < MIN_RETRIEVAL_DIM or entity_count > MAX_RETRIEVAL_ENTITIES:
            return None
        chunk_size = max(64, _SCORE_CHUNK_SIZE // entity_count)
        k = min(4 * count, entity_count)
        top_entities = [
            select_top_k(matmul(chunk, self.unit_vectors.T), k)[1]
            for chunk in self._predict_answer_vectors(asked).split(chunk_size)
        ]
        return torch.cat(top_entities).numpy()


class TextSimilaritySignal(DenseRetrievalSignal, name="text"):
    """Similarities of the texts, by the text model or else by their TF-IDF and SVD vectors."""

    description = "their texts"

    def get_raw_vectors(self) -> np.ndarray:
        """Return the text vectors, which are the first columns of the encoded dense vectors."""
        inputs = self.known.inputs
        vectors = inputs.encoded.vectors
        return vectors[:, : vectors.shape[1] - inputs.space.vector_dim]


class SuppliedVectorSimilaritySignal(DenseRetrievalSignal, name="vectors"):
    """Similarities of the vectors that were supplied with the data."""

    description = "the given vectors"

    def get_raw_vectors(self) -> np.ndarray:
        """Return the supplied vectors, which are the last columns of the encoded dense vectors."""
        inputs = self.known.inputs
        vectors = inputs.encoded.vectors
        return vectors[:, vectors.shape[1] - inputs.space.vector_dim :]


class ValueSimilaritySignal(SimilaritySignal, name="profile"):
    """Similarities of the encoded numbers, dates and categories together."""

    max_dim = 48
    description = "their values"

    def get_raw_vectors(self) -> np.ndarray:
        """Return each entity's encoded numbers, dates and categories."""
        return self.known.inputs.encoded.literals


class EmbeddingSimilaritySignal(SimilaritySignal, name="embedding"):
    """Similarities of the encoder's embeddings."""

    max_dim = 64
    description = "the neural network's vectors"
    reads_vectors = True

    def get_raw_vectors(self) -> np.ndarray:
        """Return the entity embeddings, or a matrix with no columns if the graph has none."""
        if self.known.embeddings is None:
            return np.zeros((self.known.entity_count, 0), np.float32)
        return self.known.embeddings


@jit_inline
def _dot_rows(left: np.ndarray, left_row: int, right: np.ndarray, right_row: int) -> np.float32:
    """Return the dot product of `left[left_row]` and `right[right_row]`, in float32."""
    total = np.float32(0)
    for column in range(left.shape[1]):
        total += left[left_row, column] * right[right_row, column]
    return total


@jit_inline
def _compute_group_cosines(
    vectors: np.ndarray, entity: int, edge_offsets: np.ndarray, neighbours: np.ndarray, group: int
) -> tuple[np.float32, np.float32]:
    """Return the maximum and the mean cosine of `entity` with a sample of a group's neighbours.

    `vectors` has unit rows. Both results are 0 if `group` is -1, which stands for no group.
    """
    if group < 0:
        return np.float32(0), np.float32(0)
    maximum = np.float32(-1)
    total = np.float32(0)
    count = np.float32(0)
    stride = compute_stride(edge_offsets[group + 1] - edge_offsets[group], MAX_COMPARED_NEIGHBOURS)
    for edge in range(edge_offsets[group], edge_offsets[group + 1], stride):
        cosine = _dot_rows(vectors, entity, vectors, neighbours[edge])
        maximum = max(maximum, cosine)
        total += cosine
        count += np.float32(1)
    return maximum, total / count


@jit_serial
def _compute_similarities(
    context: KernelContext,
    adjacency: RelationalCsr,
    vectors: np.ndarray,
    predicted_vectors: np.ndarray,
) -> None:
    """Write six cosine similarities for each (query, candidate) pair to `context.features`.

    They compare the candidate with the head, with the known answers (maximum and mean) and with
    the query's row of `predicted_vectors`, and the head with the candidate's known heads.
    """
    group_offsets = adjacency.group_offsets
    group_relations = adjacency.group_relations
    edge_offsets = adjacency.edge_offsets
    neighbours = adjacency.neighbours
    features = context.features
    for query in range(len(context.heads)):
        head = context.heads[query]
        relation = context.relations[query]
        reciprocal = get_reciprocal_relation(adjacency, relation)
        answer_group = find_group(group_offsets, group_relations, head, relation)
        for pair in range(context.offsets[query], context.offsets[query + 1]):
            tail = context.tails[pair]
            head_group = find_group(group_offsets, group_relations, tail, reciprocal)
            features[pair, _ENDS] = _dot_rows(vectors, head, vectors, tail)
            features[pair, _BEST_ANSWER], features[pair, _MEAN_ANSWER] = _compute_group_cosines(
                vectors, tail, edge_offsets, neighbours, answer_group
            )
            features[pair, _BEST_HEAD], features[pair, _MEAN_HEAD] = _compute_group_cosines(
                vectors, head, edge_offsets, neighbours, head_group
            )
            features[pair, _MAPPED] = _dot_rows(predicted_vectors, query, vectors, tail)
