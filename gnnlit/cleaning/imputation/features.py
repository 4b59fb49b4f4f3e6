"""The per-entity features that the imputation models of all attributes share."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from gnnlit.cleaning.imputation.transform import ValueTransform
from gnnlit.features.literals import Literals

MAX_NEIGHBOUR_INDICATORS = 12  # a neighbour with more contributes no two-hop indicators


class Indicators(NamedTuple):
    """Binary features, one for each (relation, neighbour) or (attribute, category) pair."""

    matrix: sparse.csr_array  # [row_count, indicator_count], of ones
    relations: np.ndarray  # [indicator_count]; see `ImputationFeatures.get_attribute_relation`


@dataclass(frozen=True, eq=False)
class ImputationFeatures:
    """A graph's edges, literals, words and embeddings, and the features derived from them.

    Attributes:
        edges: Rows of (entity, relation, neighbour), in both directions and without self-loops.
        relation_count: The number of relations, including the reciprocal ones.
        literals: The attribute values, as they were read.
        words: A binary bag of words, [entity_count, word_count].
        embeddings: Tables of shape [entity_count, dim].
        type_relations: The relations that state an entity's type, such as rdf:type.
    """

    edges: np.ndarray
    relation_count: int
    literals: Literals
    words: sparse.csr_array
    embeddings: list[np.ndarray]
    type_relations: list[int]

    @property
    def entity_count(self) -> int:
        return len(self.literals.numbers)

    @property
    def imputable_attributes(self) -> list[str]:
        """The sorted names of the numeric, date and categorical attributes."""
        return sorted([*self.literals.attributes, *self.literals.categories])

    @cached_property
    def transforms(self) -> list[ValueTransform]:
        """The variance-stabilising transform of each numeric attribute."""
        return [ValueTransform.fit(column) for column in self.literals.numbers.T]

    @cached_property
    def transformed_numbers(self) -> np.ndarray:
        """The numeric values after `transforms`, [entity_count, attribute_count]; NaN if absent."""
        numbers = self.literals.numbers.copy()
        for transform, column in zip(self.transforms, numbers.T, strict=True):
            column[:] = transform.transform(column)
        return numbers

    @cached_property
    def degrees(self) -> sparse.csr_array:
        """Each entity's edge count per relation, [entity_count, relation_count]."""
        entities, relations, _ = self.edges.T
        shape = self.entity_count, self.relation_count
        return sparse.csr_array((np.ones(len(entities)), (entities, relations)), shape)

    @cached_property
    def indicators(self) -> Indicators:
        """The one-hot features of each entity's edges and categorical values."""
        triples = [self.edges]
        for name, category in self.literals.categories.items():
            relations = np.full_like(category.codes, self.get_attribute_relation(name))
            triples.append(np.column_stack([category.entities, relations, category.codes]))
        return self._build_indicators(*np.concatenate(triples).T)

    @cached_property
    def two_hop_indicators(self) -> Indicators:
        """The indicators of neighbours that only one entity links to by the relation.

        An example is the airline of a plane's flights. No other entity shares such a neighbour, so
        only its indicators are informative. They are assigned to the relation that leads to it.
        """
        entities, relations, neighbours = self.edges.T
        indicator_counts = np.diff(self.indicators.matrix.indptr)
        has_few_indicators = indicator_counts[neighbours] <= MAX_NEIGHBOUR_INDICATORS
        edge_keys = pd.Series(relations * self.entity_count + neighbours)
        is_exclusive = ~edge_keys.duplicated(keep=False).to_numpy()
        edge_indices = np.flatnonzero(has_few_indicators & is_exclusive)
        rows, indicator_ids = self.indicators.matrix[neighbours[edge_indices]].nonzero()
        source_edges = edge_indices[rows]
        return self._build_indicators(
            entities[source_edges], relations[source_edges], indicator_ids
        )

    def get_attribute_relation(self, attribute: str) -> int:
        """Return the pseudo-relation ID of `attribute`. These IDs follow the graph's relations."""
        return self.relation_count + list(self.literals.kinds).index(attribute)

    def find_observed_entities(self, attribute: str) -> np.ndarray:
        """Return the sorted IDs of the entities that have a value for `attribute`."""
        if attribute in self.literals.categories:
            return np.unique(self.literals.categories[attribute].entities)
        return np.flatnonzero(np.isfinite(self.literals.get_column(attribute)))

    def _build_indicators(
        self, entities: np.ndarray, relations: np.ndarray, value_ids: np.ndarray
    ) -> Indicators:
        """One-hot encode triples by entity, with a column per distinct (relation, value ID)."""
        value_count = value_ids.max(initial=0) + 1
        columns, keys = pd.factorize(relations * value_count + value_ids)
        shape = self.entity_count, len(keys)
        counts = sparse.csr_array((np.ones(len(columns)), (entities, columns)), shape)
        return Indicators(counts.sign(), keys // value_count)
