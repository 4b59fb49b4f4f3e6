"""The reranker of format 1: a linear model over twelve features, applied to all entities."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from gnnlit.nn import PairTerm, Sizes
from gnnlit.settings import Settings
from gnnlit.storage.migrations import format1_traversal as traversal
from gnnlit.storage.migrations.base import LegacyFileError
from gnnlit.storage.migrations.format1_traversal import Adjacency, Rules

EVIDENCE_FILE = "evidence.safetensors"

# The non-negative features that enter the model as log(1 + value / unit), with their units.
SUPPORT_UNITS = {
    "link": 0.01,
    "paths": 0.01,
    "walks": 0.001,
    "peers": 0.001,
    "siblings": 0.003,
    "words": 0.3,
    "mentions": 0.3,
}
FEATURE_NAMES = ("score", *SUPPORT_UNITS, "answered", "answers", "degree", "itself")

_MAX_CHUNK_ELEMENTS = 1 << 21  # of a feature tensor, so that it fits in the CPU cache
_STORED_KEYS = {
    *("weights", "keys", "confidences", "walk_confidences"),
    *("data", "indices", "indptr", "shape"),  # the TF-IDF matrix
}


class LinearRanker(PairTerm):
    """Replaces each score by Σ over features f of weights[relation, f] · f(head, relation, tail).

    Args:
        train_triples: The run's training triples, int64 [T, 3].
        tensors: The contents of `EVIDENCE_FILE`.
    """

    reads_literals = False

    def __init__(
        self,
        sizes: Sizes,
        settings: Settings,
        train_triples: np.ndarray,
        tensors: dict[str, Tensor],
    ) -> None:
        super().__init__(sizes, settings)
        if mismatched_keys := tensors.keys() ^ _STORED_KEYS:
            raise LegacyFileError(EVIDENCE_FILE, f"unknown or missing key {min(mismatched_keys)!r}")
        weights_shape = (sizes.relations, len(FEATURE_NAMES))
        self.weights = _get_tensor(tensors, "weights", weights_shape, torch.float32)
        self.features = DenseFeatures(
            train_triples,
            sizes.relations // 2,
            _decode_tfidf_matrix(tensors, sizes.entities),
            _decode_rules(tensors),
        )

    def read(self, inputs: Any) -> None:
        """Switch to the triples of `inputs`, whose unseen entities get empty TF-IDF rows."""
        tfidf = self.features.tfidf.copy()
        tfidf.resize(inputs.entity_count, tfidf.shape[1])
        self.features = replace(self.features, train_triples=inputs.train, tfidf=tfidf)

    def forward(self, scores: Tensor, heads: Tensor, relations: Tensor) -> Tensor:
        """Rerank the decoder's `scores` [B, N] of the queries (`heads`, `relations`) on the CPU."""
        chunk_size = self.features.query_chunk_size
        chunks = [tensor.cpu().split(chunk_size) for tensor in (scores, heads, relations)]
        reranked_chunks = []
        for chunk_scores, chunk_heads, chunk_relations in zip(*chunks, strict=True):
            features = self.features.compute_features(chunk_scores, chunk_heads, chunk_relations)
            reranked_chunks.append((self.weights[chunk_relations, None] @ features)[:, 0])
        return torch.cat(reranked_chunks).to(scores.device)


@dataclass(frozen=True, eq=False)
class DenseFeatures:
    """Computes the `FEATURE_NAMES` of a query with every entity of one graph.

    Attributes:
        tfidf: [N, 3W]: the TF-IDF vectors of name and text together, of the name, and of the text.
    """

    train_triples: np.ndarray
    relation_count: int
    tfidf: sparse.csr_array
    rules: Rules

    @property
    def query_chunk_size(self) -> int:
        """The number of queries whose features fit in the CPU cache."""
        return max(2, _MAX_CHUNK_ELEMENTS // (len(FEATURE_NAMES) * self.tfidf.shape[0]))

    def compute_features(self, scores: Tensor, heads: Tensor, relations: Tensor) -> Tensor:
        """Return the features [B, 12, N] of the queries, given the decoder's `scores` [B, N]."""
        head_ids = heads.contiguous().numpy()
        relation_ids = relations.contiguous().numpy()
        features = scores.new_zeros(len(FEATURE_NAMES), *scores.shape)
        features[0] = scores.detach()
        self._fill_support(head_ids, relation_ids, features[1 : 1 + len(SUPPORT_UNITS)])
        has_answers, answer_counts, degrees, is_head = features[1 + len(SUPPORT_UNITS) :]
        reciprocal_ids = (relation_ids + self.relation_count) % (2 * self.relation_count)
        self._log_answer_counts[reciprocal_ids].toarray(out=answer_counts.numpy())
        degrees.copy_(self._log_degrees)
        # Otherwise a known triple would be penalised because it has already answered the query.
        log_counts = features[FEATURE_NAMES.index("answers") : FEATURE_NAMES.index("itself")]
        traversal.subtract_query_edges(self._adjacency, head_ids, relation_ids, log_counts.numpy())
        torch.sign(answer_counts, out=has_answers)
        is_head.scatter_(1, heads[:, None], 1.0)
        return features.transpose(0, 1)

    def _fill_support(self, heads: np.ndarray, relations: np.ndarray, out: Tensor) -> None:
        """Write the log-scaled graph and text features of `SUPPORT_UNITS` into zeros [7, B, N]."""
        traversal_count = len(traversal.TRAVERSAL_FEATURES)
        adjacency = self._adjacency
        norms = self._feature_norms
        traversal_out = out[:traversal_count].numpy()

        def traverse_queries(query_indices: np.ndarray) -> None:
            traversal.compute_traversal_features(
                adjacency, self.rules, norms, heads, relations, query_indices, traversal_out
            )

        thread_count = torch.get_num_threads()
        with ThreadPoolExecutor(thread_count) as pool:
            list(pool.map(traverse_queries, np.array_split(np.arange(len(heads)), thread_count)))
        if self.tfidf.nnz:
            for feature, (left, right) in zip(
                out[traversal_count:], self._text_factors, strict=True
            ):
                (left[heads] @ right).toarray(out=feature.numpy())
        out.div_(torch.tensor([*SUPPORT_UNITS.values()])[:, None, None]).add_(1).log_()

    @cached_property
    def _adjacency(self) -> Adjacency:
        """The index of the training triples."""
        return Adjacency.from_triples(self.train_triples, self.tfidf.shape[0], self.relation_count)

    @cached_property
    def _log_degrees(self) -> Tensor:
        """log(1 + degree) of each entity, [N]."""
        entity_edge_offsets = self._adjacency.edge_offsets[self._adjacency.group_offsets]
        return torch.tensor(np.diff(entity_edge_offsets)).float().log1p()

    @cached_property
    def _feature_norms(self) -> np.ndarray:
        """The norm of each entity's IDF-weighted vector of (relation, neighbour) pairs, [N]."""
        adjacency = self._adjacency
        group_sizes = np.diff(adjacency.edge_offsets)
        squared_weights = traversal.compute_squared_idf(group_sizes[adjacency.inverse_groups])
        edge_sources = np.repeat(adjacency.group_entities, group_sizes)
        return np.sqrt(np.bincount(edge_sources, squared_weights, self.tfidf.shape[0]))

    @cached_property
    def _log_answer_counts(self) -> sparse.csr_array:
        """log(1 + number of answers) of each (relation, entity) query, [2R, N]."""
        adjacency = self._adjacency
        values = np.log1p(np.diff(adjacency.edge_offsets))
        coordinates = (adjacency.group_relations, adjacency.group_entities)
        shape = (2 * self.relation_count, self.tfidf.shape[0])
        return sparse.csr_array((values, coordinates), shape, np.float32)

    @cached_property
    def _text_factors(self) -> list[tuple[sparse.csr_array, sparse.csr_array]]:
        """The two pairs of matrices whose [N, N] products are the features words and mentions."""
        word_count = self.tfidf.shape[1] // 3
        combined, name, text = (
            self.tfidf[:, block * word_count : (block + 1) * word_count] for block in range(3)
        )
        pairs = [(combined, combined), (sparse.hstack([name, text]), sparse.hstack([text, name]))]
        return [(left.tocsr(), right.T.tocsr()) for left, right in pairs]


def _get_tensor(
    tensors: dict[str, Tensor], key: str, shape: tuple[int, ...], dtype: torch.dtype
) -> Tensor:
    """Return `tensors[key]`, or raise `LegacyFileError` unless it has this `shape` and `dtype`."""
    tensor = tensors[key]
    if tensor.shape != shape or tensor.dtype != dtype:
        raise LegacyFileError(
            EVIDENCE_FILE,
            f"{key!r} is {tensor.dtype} {list(tensor.shape)}; expected {dtype} {list(shape)}",
        )
    return tensor


def _decode_rules(tensors: dict[str, Tensor]) -> Rules:
    """Build the `Rules` in `tensors`, and validate what the traversal's binary search assumes."""
    shape = (tensors["keys"].numel(),)
    keys = _get_tensor(tensors, "keys", shape, torch.int64)
    if (keys[1:] <= keys[:-1]).any():
        raise LegacyFileError(EVIDENCE_FILE, "'keys' is not strictly increasing")
    return Rules(
        keys.numpy(),
        _get_tensor(tensors, "confidences", shape, torch.float32).numpy(),
        _get_tensor(tensors, "walk_confidences", shape, torch.float32).numpy(),
    )


def _decode_tfidf_matrix(tensors: dict[str, Tensor], entity_count: int) -> sparse.csr_array:
    """Build and validate the CSR matrix of TF-IDF vectors in `tensors`, with a row per entity."""
    column_count = int(_get_tensor(tensors, "shape", (2,), torch.int64)[1])
    arrays = tuple(tensors[key].numpy() for key in ("data", "indices", "indptr"))
    try:
        matrix = sparse.csr_array(arrays, (entity_count, column_count))
        matrix.check_format()
    except ValueError as error:
        raise LegacyFileError(EVIDENCE_FILE, f"the TF-IDF matrix is invalid: {error}") from None
    return matrix
