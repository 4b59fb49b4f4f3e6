"""Inverted indexes of the entities' binary features: their edges, values and words."""

from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from gnnlit.evidence.adjacency import RelationalCsr
from gnnlit.features.inputs import Inputs
from gnnlit.kernels import pack_pairs, unpack_pairs

NUMBER_BIN_COUNT = 12
MAX_SECOND_HOPS = 8  # followed from one neighbour


class FeatureIndex(NamedTuple):
    """A binary entity-by-feature matrix in both CSR and CSC form. All arrays are int64."""

    entity_offsets: np.ndarray  # [N + 1]: offsets into `features`
    features: np.ndarray
    posting_offsets: np.ndarray  # [F + 1]: offsets into `postings`
    postings: np.ndarray  # the entities that have each feature

    @classmethod
    def from_matrix(cls, matrix: sparse.csr_array) -> Self:
        """Index the stored entries of a sparse matrix [N, F]."""
        by_feature = matrix.tocsc()
        arrays = matrix.indptr, matrix.indices, by_feature.indptr, by_feature.indices
        return cls(*(array.astype(np.int64) for array in arrays))

    @property
    def feature_count(self) -> int:
        return len(self.posting_offsets) - 1

    @property
    def posting_counts(self) -> np.ndarray:
        """The number of entities that have each feature, of shape [F]."""
        return np.diff(self.posting_offsets)

    def get_features(self, entity: int) -> np.ndarray:
        """Return the features of one entity, as a view."""
        return self.features[self.entity_offsets[entity] : self.entity_offsets[entity + 1]]

    def get_postings(self, feature: int) -> np.ndarray:
        """Return the entities that have `feature`, as a view."""
        return self.postings[self.posting_offsets[feature] : self.posting_offsets[feature + 1]]

    def to_matrix(self) -> sparse.csr_array:
        """Return a new float32 matrix [N, F], which is 1 where an entity has a feature."""
        shape = len(self.entity_offsets) - 1, self.feature_count
        ones = np.ones(len(self.features), np.float32)
        return sparse.csr_array((ones, self.features, self.entity_offsets), shape, copy=True)


class TwoHopFeatures(NamedTuple):
    """Features of the form "my only neighbour by relation r has the edge feature f"."""

    feature_index: FeatureIndex
    first_relations: np.ndarray  # [F]: r
    second_edge_features: np.ndarray  # [F]: f


def build_edge_features(adjacency: RelationalCsr) -> FeatureIndex:
    """Index the features "has tail t by relation r", numbered as t's group of r's reciprocal."""
    return FeatureIndex(
        entity_offsets=adjacency.edge_offsets[adjacency.group_offsets],
        features=adjacency.inverse_groups,
        posting_offsets=adjacency.edge_offsets,
        postings=adjacency.neighbours,
    )


def build_two_hop_features(adjacency: RelationalCsr) -> TwoHopFeatures:
    """Index each entity's two-hop paths in which both hops are functional (have one tail only).

    A path's feature is its first relation together with its second edge's feature. Paths that
    return to their start are omitted.
    """
    entity_count = len(adjacency.group_offsets) - 1
    functional_groups = np.flatnonzero(adjacency.group_sizes == 1)
    offsets = np.searchsorted(
        adjacency.group_entities[functional_groups], np.arange(entity_count + 1)
    )
    middles = adjacency.neighbours[adjacency.edge_offsets[functional_groups]]
    hop_counts = np.minimum(offsets[middles + 1] - offsets[middles], MAX_SECOND_HOPS)
    first_groups = np.repeat(functional_groups, hop_counts)
    path_starts = hop_counts.cumsum() - hop_counts
    hop_indices = np.arange(len(first_groups)) - np.repeat(path_starts, hop_counts)
    second_groups = functional_groups[np.repeat(offsets[middles], hop_counts) + hop_indices]
    second_edges = adjacency.edge_offsets[second_groups]
    is_acyclic = adjacency.neighbours[second_edges] != adjacency.group_entities[first_groups]
    first_groups = first_groups[is_acyclic]
    edge_features = adjacency.inverse_groups[second_edges[is_acyclic]]
    keys, features = np.unique(
        pack_pairs(adjacency.group_relations[first_groups], edge_features), return_inverse=True
    )
    entries = np.ones(len(features), bool), (adjacency.group_entities[first_groups], features)
    matrix = sparse.csr_array(entries, (entity_count, len(keys)))
    return TwoHopFeatures(FeatureIndex.from_matrix(matrix), *unpack_pairs(keys))


def build_value_features(inputs: Inputs) -> FeatureIndex:
    """Index `NUMBER_BIN_COUNT` bins of each numeric attribute, then each category value."""
    positions = inputs.encoded.positions[:, : len(inputs.space.scales)]
    entities, attributes = np.nonzero(~np.isnan(positions))
    bins = (positions[entities, attributes] * NUMBER_BIN_COUNT).astype(int)
    features = attributes * NUMBER_BIN_COUNT + bins.clip(0, NUMBER_BIN_COUNT - 1)
    shape = len(positions), positions.shape[1] * NUMBER_BIN_COUNT
    number_bins = sparse.csr_array((np.ones(len(bins), np.int16), (entities, features)), shape)
    matrix = sparse.hstack([number_bins, inputs.tokens.categories.positions], format="csr")
    return FeatureIndex.from_matrix(matrix)


def build_word_features(inputs: Inputs) -> FeatureIndex:
    """Index the words of each entity's name and text."""
    return FeatureIndex.from_matrix(inputs.tokens.names.positions + inputs.tokens.texts.positions)
