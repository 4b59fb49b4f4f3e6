"""The triple index as flat adjacency arrays, which Numba kernels can traverse."""

from typing import NamedTuple, Self

import numpy as np

from gnnlit.kernels import TripleIndex, pack_pairs
from gnnlit.kernels.cpu.jit import jit_inline
from gnnlit.kernels.cpu.search import lower_bound


class RelationalCsr(NamedTuple):
    """A two-level CSR adjacency structure: entity → groups → edges. All arrays are int64.

    A group is the set of an entity's edges of one directed relation; r + R is the reciprocal of
    r. There are G groups, sorted by entity and relation, and E edges, two for each triple.
    """

    group_offsets: np.ndarray  # [N + 1]: entity e has the groups from [e] to [e + 1]
    group_entities: np.ndarray  # [G]
    group_relations: np.ndarray  # [G]
    edge_offsets: np.ndarray  # [G + 1]: group g has the edges from [g] to [g + 1]
    neighbours: np.ndarray  # [E]: each edge's destination, ascending within a group
    inverse_groups: np.ndarray  # [E]: the group of each edge's reciprocal edge
    groups_by_relation: np.ndarray  # [G]: the groups, sorted by relation
    relation_offsets: np.ndarray  # [2R + 1]: offsets into `groups_by_relation`

    @classmethod
    def from_triple_index(
        cls, index: TripleIndex[np.ndarray], entity_count: int, relation_count: int
    ) -> Self:
        """Build the arrays from an `index` of triples and their reciprocals, sharing its memory."""
        directed_relation_count = 2 * relation_count
        reciprocals = (index.relations + relation_count) % directed_relation_count
        edge_groups = index.query_indices
        # Every edge has its reciprocal in `index`, so sorting the reciprocals by (entity, relation)
        # aligns them with `edge_groups`. That is faster than a search for each.
        reciprocal_order = np.argsort(pack_pairs(index.answers, reciprocals[edge_groups]))
        inverse_groups = np.empty_like(edge_groups)
        inverse_groups[reciprocal_order] = edge_groups
        groups_by_relation = np.argsort(index.relations, kind="stable")
        return cls(
            group_offsets=index.compute_entity_offsets(entity_count),
            group_entities=index.entities,
            group_relations=index.relations,
            edge_offsets=index.offsets,
            neighbours=index.answers,
            inverse_groups=inverse_groups,
            groups_by_relation=groups_by_relation,
            relation_offsets=np.searchsorted(
                index.relations[groups_by_relation], np.arange(directed_relation_count + 1)
            ),
        )

    @property
    def group_sizes(self) -> np.ndarray:
        """The number of edges in each group, of shape [G]."""
        return np.diff(self.edge_offsets)

    @property
    def edge_groups(self) -> np.ndarray:
        """The group of each edge, of shape [E]."""
        return np.repeat(np.arange(len(self.group_relations)), self.group_sizes)


@jit_inline
def find_group(
    group_offsets: np.ndarray, group_relations: np.ndarray, entity: int, relation: int
) -> int:
    """Return the index of the group of `entity`'s edges of `relation`, or -1 if it has none."""
    stop = group_offsets[entity + 1]
    group = lower_bound(group_relations, group_offsets[entity], stop, relation)
    return group if group < stop and group_relations[group] == relation else -1


@jit_inline
def get_neighbours(adjacency: RelationalCsr, entity: int, relation: int) -> np.ndarray:
    """Return the ascending tails of the triples (entity, relation, ?), as a view."""
    group = find_group(adjacency.group_offsets, adjacency.group_relations, entity, relation)
    if group < 0:
        return adjacency.neighbours[:0]
    return adjacency.neighbours[adjacency.edge_offsets[group] : adjacency.edge_offsets[group + 1]]


@jit_inline
def get_reciprocal_relation(adjacency: RelationalCsr, relation: int) -> int:
    """Return the ID of `relation` in the opposite direction: r + R for r, and r for r + R."""
    directed_relation_count = len(adjacency.relation_offsets) - 1
    return (relation + directed_relation_count // 2) % directed_relation_count


@jit_inline
def compute_stride(count: int, max_count: int) -> int:
    """Return the smallest stride that samples at most `max_count` of `count` items."""
    return 1 if count <= max_count else (count + max_count - 1) // max_count
