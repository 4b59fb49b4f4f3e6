"""Everything that a signal may read: the visible triples, the literals and the embeddings."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from gnnlit.evidence.adjacency import RelationalCsr
from gnnlit.evidence.feature_index import (
    NUMBER_BIN_COUNT,
    FeatureIndex,
    TwoHopFeatures,
    build_edge_features,
    build_two_hop_features,
    build_value_features,
    build_word_features,
)
from gnnlit.evidence.reasons import Triple, format_number
from gnnlit.evidence.workspace import Workspace
from gnnlit.features.inputs import Inputs
from gnnlit.kernels import SparseRows, TripleIndex, add_reciprocal_triples
from gnnlit.utils.names import get_local_name

T = TypeVar("T")
RelationIds = TypeVar("RelationIds", int, np.ndarray)


@dataclass(frozen=True, eq=False)
class GraphIndex:
    """The triples that signals may read, with lazily built indexes of them and of the literals.

    Signals read triples from `triples` alone, so a masked or held-out triple cannot leak.

    Attributes:
        triples: The visible triples, int64 [T, 3], without their reciprocals.
        inputs: The source of the literals. Its `train` is empty.
        embeddings: The encoder's output [N, H], if there is one.
        workspace: The pool of scratch buffers for the kernels that run on this graph.
    """

    triples: np.ndarray
    inputs: Inputs
    embeddings: np.ndarray | None = None
    workspace: Workspace = field(default_factory=Workspace)
    _literal_cache: dict[Callable[[Inputs], Any], Any] = field(default_factory=dict)

    @classmethod
    def from_inputs(cls, inputs: Inputs, embeddings: np.ndarray | None = None) -> Self:
        """Index the training triples and the literals of `inputs`."""
        return cls(inputs.train, replace(inputs, train=inputs.train[:0]), embeddings)

    def without_triples(self, mask: np.ndarray) -> Self:
        """Return a graph without the triples where `mask` [T] is true, sharing the literals."""
        return replace(self, triples=self.triples[~mask])

    def once(self, derive: Callable[[Inputs], T]) -> T:
        """Return `derive(self.inputs)`, memoised across all masked copies of this graph."""
        if derive not in self._literal_cache:
            self._literal_cache[derive] = derive(self.inputs)
        return self._literal_cache[derive]

    @property
    def entity_count(self) -> int:
        return self.inputs.entity_count

    @property
    def relation_count(self) -> int:
        return self.inputs.relation_count

    @property
    def has_literals(self) -> np.ndarray:
        """A mask [N] of the entities that have any literal."""
        return self.once(_compute_literal_mask)

    def reciprocal(self, relations: RelationIds) -> RelationIds:
        """Return each relation's ID in the opposite direction: r + R for r, and r for r + R."""
        return (relations + self.relation_count) % (2 * self.relation_count)

    def get_both_directions(self, head: int, relation: int, tail: int) -> tuple[Triple, Triple]:
        """Return the triple and its reciprocal triple, which has head and tail swapped."""
        return (head, relation, tail), (tail, self.reciprocal(relation), head)

    @cached_property
    def _triple_index(self) -> TripleIndex[np.ndarray]:
        directed_triples = add_reciprocal_triples(self.triples, self.relation_count)
        return TripleIndex.from_triples(directed_triples, keep_duplicates=True)

    @cached_property
    def adjacency(self) -> RelationalCsr:
        """The triples and their reciprocals, in the form that Numba kernels traverse."""
        return RelationalCsr.from_triple_index(
            self._triple_index, self.entity_count, self.relation_count
        )

    @property
    def degrees(self) -> np.ndarray:
        """The number of edges at each entity, in either direction, of shape [N]."""
        return np.diff(self.edge_features.entity_offsets)

    @cached_property
    def relation_triple_counts(self) -> np.ndarray:
        """The number of triples of each directed relation, of shape [2R]."""
        return np.tile(np.bincount(self.triples[:, 1], minlength=self.relation_count), 2)

    @cached_property
    def relation_head_counts(self) -> np.ndarray:
        """The number of distinct heads of each directed relation, of shape [2R]."""
        return np.diff(self.adjacency.relation_offsets)

    @cached_property
    def answer_counts(self) -> sparse.csr_array:
        """The number of answers of each (entity, relation) query, as float32 [N, 2R]."""
        adjacency = self.adjacency
        counts = adjacency.group_sizes.astype(np.float32)
        shape = self.entity_count, 2 * self.relation_count
        return sparse.csr_array((counts, adjacency.group_relations, adjacency.group_offsets), shape)

    @cached_property
    def group_keys(self) -> np.ndarray:
        """Each group's entity · 2R + relation, ascending, of shape [G].

        Unlike a group's index, its key stays the same when triples are added or masked.
        """
        adjacency = self.adjacency
        return adjacency.group_entities * 2 * self.relation_count + adjacency.group_relations

    @cached_property
    def edge_features(self) -> FeatureIndex:
        """The features "has tail t by relation r", numbered as t's group of r's reciprocal."""
        return build_edge_features(self.adjacency)

    @cached_property
    def two_hop_features(self) -> TwoHopFeatures:
        """The features that entities inherit from a neighbour, over two functional hops."""
        return build_two_hop_features(self.adjacency)

    @property
    def value_features(self) -> FeatureIndex:
        """The features of the numeric attributes' bins, then of the category values."""
        return self.once(build_value_features)

    @property
    def word_features(self) -> FeatureIndex:
        """The features of the words in the entities' names and texts."""
        return self.once(build_word_features)

    @property
    def false_graph(self) -> "GraphIndex":
        """An index of the triples that the data labels as false."""
        return self.once(_index_false_triples)

    def find_groups(self, entities: ArrayLike, relations: ArrayLike) -> np.ndarray:
        """Return each (entity, relation)'s group in `adjacency`, or -1. The arguments broadcast."""
        return self._triple_index.find_queries(_as_ids(entities), _as_ids(relations))

    def holds(self, heads: ArrayLike, relations: ArrayLike, tails: ArrayLike) -> np.ndarray:
        """Return a mask of the triples that are in this graph. The arguments broadcast."""
        return self._triple_index.contains_triples(
            _as_ids(heads), _as_ids(relations), _as_ids(tails)
        )

    def is_labelled_false(
        self, heads: ArrayLike, relations: ArrayLike, tails: ArrayLike
    ) -> np.ndarray:
        """Return a mask of the triples that the data labels as false."""
        if not len(self.inputs.false_triples):
            return np.zeros(np.shape(heads), bool)
        return self.false_graph.holds(heads, relations, tails)

    def get_answers(self, entity: int, relation: int) -> np.ndarray:
        """Return the ascending tails of the visible triples (entity, relation, ?)."""
        return self._triple_index.get_answers(entity, relation)

    def get_answer_rows(self, heads: np.ndarray, relations: np.ndarray) -> SparseRows:
        """Return a row of visible answers for each (head, relation) query."""
        return self._triple_index.select_answers(heads, relations)

    def get_incident_triples(self, entity: int) -> np.ndarray:
        """Return the triples [degree, 3] at `entity`, each directed so that it is the head."""
        adjacency = self.adjacency
        first_group, stop_group = adjacency.group_offsets[entity : entity + 2]
        edge_offsets = adjacency.edge_offsets[first_group : stop_group + 1]
        relations = np.repeat(
            adjacency.group_relations[first_group:stop_group], np.diff(edge_offsets)
        )
        tails = adjacency.neighbours[edge_offsets[0] : edge_offsets[-1]]
        return np.column_stack([np.full(len(tails), entity), relations, tails])

    def sample_relation_pairs(self, relation: int, max_count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the heads and the tails of up to `max_count` evenly spaced triples of `relation`.

        `relation` may be a reciprocal one.
        """
        order, offsets = self._triples_by_relation
        forward_relation = relation % self.relation_count
        rows = order[offsets[forward_relation] : offsets[forward_relation + 1]]
        if len(rows) > max_count:
            rows = rows[np.arange(max_count) * len(rows) // max_count]
        heads, _, tails = self.triples[rows].T
        return (heads, tails) if relation == forward_relation else (tails, heads)

    @cached_property
    def _triples_by_relation(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows of `triples`, stably sorted by relation, and each relation's offset [R + 1]."""
        order = np.argsort(self.triples[:, 1], kind="stable")
        return order, np.searchsorted(self.triples[order, 1], np.arange(self.relation_count + 1))

    def format_value_feature(self, feature: int) -> str:
        """Format one of `value_features`, such as "colour: red" or "year: 1990 to 1999"."""
        attributes = list(self.inputs.space.scales)
        column = feature // NUMBER_BIN_COUNT
        if column >= len(attributes):
            token_id = feature - len(attributes) * NUMBER_BIN_COUNT
            return self.inputs.tokens.categories.tokens[token_id]
        values = self.inputs.encoded.numbers[self.value_features.get_postings(feature), column]
        distinct_bounds = dict.fromkeys(map(format_number, (values.min(), values.max())))
        return f"{get_local_name(attributes[column])}: {' to '.join(distinct_bounds)}"


def _as_ids(ids: ArrayLike) -> np.ndarray:
    """Convert an ID, or a list, array or CPU tensor of IDs, to an int64 array."""
    return np.asarray(ids).astype(np.int64, copy=False)


def _index_false_triples(inputs: Inputs) -> GraphIndex:
    """Index the triples that the data labels as false, as a separate graph."""
    return GraphIndex(inputs.false_triples, inputs)


def _compute_literal_mask(inputs: Inputs) -> np.ndarray:
    """Return a mask [N] of the entities that have an encoded literal, a category or a text."""
    return inputs.encoded.has_literals | inputs.tokens.has_literals
