"""Random sampling from the training triples, for the search for neighbourhoods."""

import numpy as np

from gnnlit.kernels import TripleIndex


class TripleSampler:
    """A sampler of (head, relation, tail) triples, among which are the reciprocal ones."""

    def __init__(self, directed_triples: np.ndarray) -> None:
        # The columns are permuted, so each index's `entities` holds relation IDs.
        self._tails = TripleIndex.from_triples(directed_triples[:, [1, 0, 2]], keep_duplicates=True)
        self._heads = TripleIndex.from_triples(directed_triples[:, [1, 2, 0]], keep_duplicates=True)
        self._query_relations = self._tails.entities
        self._query_heads = self._tails.relations

    def sample_triples(
        self, head_mask: np.ndarray, count: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Sample distinct (head, relation) queries with a head in `head_mask`, and a tail for each.

        Returns:
            Triples [≤ count, 3].
        """
        queries = np.flatnonzero(head_mask[self._query_heads])
        queries = np.sort(rng.choice(queries, min(count, len(queries)), replace=False))
        tails = self._tails.answers[_sample_row_entries(self._tails.offsets, queries, rng)]
        return np.column_stack([self._query_heads[queries], self._query_relations[queries], tails])

    def sample_positive_heads(self, triples: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Sample, for each of `triples` [T, 3], a head that has the same relation and tail."""
        rows = self._heads.find_queries(triples[:, 1], triples[:, 2])
        return self._heads.answers[_sample_row_entries(self._heads.offsets, rows, rng)]

    def sample_random_heads(self, triples: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Sample, for each of `triples` [T, 3], a head that has the same relation with any tail."""
        relation_offsets = self._tails.compute_entity_offsets(self._query_relations[-1] + 1)
        return self._query_heads[_sample_row_entries(relation_offsets, triples[:, 1], rng)]

    def compute_neighbour_support(self, triples: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
        """Score how well the head's `neighbours` [T, k] predict each triple's tail, from 0 to 1.

        The score is 1 if the tail is one of the neighbours. Otherwise it is the fraction that have
        the same tail, among the neighbours that have the relation.
        """
        relations = triples[:, 1:2]
        tails = triples[:, 2:]
        has_relation = self._tails.find_queries(relations, neighbours) >= 0
        has_tail = self._tails.contains_triples(relations, neighbours, tails)
        agreement = has_tail.sum(1) / np.maximum(has_relation.sum(1), 1)
        return np.where((neighbours == tails).any(1), 1.0, agreement)


def _sample_row_entries(
    offsets: np.ndarray, rows: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Sample one entry index uniformly from each of `rows` of a CSR structure."""
    return rng.integers(offsets[rows], offsets[rows + 1])
