"""Closed-form ridge regression on sparse features, for the `ridge` and `room` signals."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from gnnlit.evidence.array_validation import validate_array
from gnnlit.evidence.feature_index import FeatureIndex
from gnnlit.evidence.graph_index import GraphIndex
from gnnlit.evidence.signals.base import LearnedArrays

MIN_POSTINGS = 3  # the entities that must have a feature, for it to be selected
MAX_FIT_ROWS = 200_000
PENALTY_PER_NONZERO = 5.0
MIN_PENALTY = 10.0


def select_frequent_features(posting_counts: np.ndarray, max_count: int) -> np.ndarray:
    """Return the ascending IDs of the `max_count` most frequent features with `MIN_POSTINGS`."""
    features = np.argsort(-posting_counts, kind="stable")[:max_count]
    return np.sort(features[posting_counts[features] >= MIN_POSTINGS])


def validate_feature_ids(learned: LearnedArrays, name: str, index: FeatureIndex) -> int:
    """Check that `learned[name]` holds int64 IDs of features in `index`, and return its length."""
    return validate_array(learned, name, "int64", id_range=range(index.feature_count))


def compute_row_stride(row_count: int) -> int:
    """Return a stride that samples at most `MAX_FIT_ROWS` of `row_count` rows."""
    return 1 + row_count // MAX_FIT_ROWS


def sample_connected_entities(graph: GraphIndex) -> np.ndarray:
    """Return a strided sample of the entities that have an edge, to fit a regression to.

    An isolated entity's edges are unknown rather than absent, so it is no negative example.
    """
    entities = np.flatnonzero(graph.degrees)
    return entities[:: compute_row_stride(len(entities))]


def invert_regularised_gram(inputs: sparse.csr_array) -> Tensor:
    """Compute (XᵀX + λI)⁻¹ for the design matrix X = `inputs`.

    λ grows with the mean number of nonzeros in a row, because denser rows overfit more.
    """
    gram = torch.from_numpy((inputs.T @ inputs).toarray())
    mean_nonzeros = inputs.nnz / max(1, np.count_nonzero(np.diff(inputs.indptr)))
    gram.diagonal().add_(max(MIN_PENALTY, PENALTY_PER_NONZERO * mean_nonzeros))
    return torch.cholesky_inverse(torch.linalg.cholesky(gram)).T


def fit_ridge(inputs: sparse.csr_array, targets: sparse.csr_array) -> Tensor:
    """Fit ridge weights [T, F] that predict `targets` [rows, T] from `inputs` [rows, F]."""
    return torch.from_numpy((targets.T @ inputs).toarray()) @ invert_regularised_gram(inputs)


def fit_ease(inputs: sparse.csr_array, target_count: int) -> Tensor:
    """Fit EASE (Steck 2019): predict each of the first `target_count` columns from all the others.

    Returns:
        Weights [target_count, column_count] with a zero diagonal.
    """
    inverse_gram = invert_regularised_gram(inputs)[:target_count]
    weights = inverse_gram / -inverse_gram.diagonal()[:, None]
    weights.diagonal().zero_()
    return weights
