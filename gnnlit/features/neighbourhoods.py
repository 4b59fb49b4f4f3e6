"""Nearest-neighbour graphs over literal values, which add literal edges to the knowledge graph.

All functions read `positions` [N, A]: each value's quantile, or NaN where it is missing.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.spatial import KDTree

# The neighbours of rank 1, 2-3, 4-8 and 9-20 form four edge types, each with separate weights.
NEIGHBOUR_RANK_BOUNDS = (1, 3, 8, 20)
_JITTER_SCALE = 1e-9


@dataclass(frozen=True)
class Neighbourhood:
    """A definition of nearest neighbours: the entities that are closest in all of `columns`.

    With `target_column`, it matches two attributes instead. An entity's value of its one column
    goes through the increasing piecewise linear map `knots` (x values, y values), and its
    neighbours are the entities whose value of `target_column` is closest to the result.

    `explained_fraction` is the fraction of the covered entities' triples that their neighbours
    predict, above a random baseline.
    """

    columns: tuple[int, ...]
    target_column: int | None = None
    knots: tuple[tuple[float, ...], ...] = ()
    explained_fraction: float = field(default=0.0, compare=False)

    def compute_coverage_mask(self, positions: np.ndarray) -> np.ndarray:
        """Return a mask [N] of the entities that have a value in each of `columns`."""
        return ~np.isnan(positions[:, self.columns]).any(1)

    def find_nearest(
        self, positions: np.ndarray, query_entities: np.ndarray, source_count: int, k: int
    ) -> np.ndarray:
        """Find each query entity's `k` nearest other entities among the first `source_count`.

        Returns:
            Entity IDs [len(query_entities), ≤ k], nearest first.
        """
        searched_columns = self.columns if self.target_column is None else (self.target_column,)
        points = positions[:source_count, searched_columns]
        sources = np.flatnonzero(~np.isnan(points).any(1))
        k = min(k, len(sources) - 1)
        query_points = positions[query_entities][:, self.columns]
        if self.target_column is not None:
            query_points = np.interp(query_points, self.knots[0], self.knots[1])
        # Jitter breaks ties at random rather than by ID, and keeps the tree balanced.
        rng = np.random.default_rng(0)
        points = points[sources] + _JITTER_SCALE * rng.random((len(sources), points.shape[1]))
        query_points = query_points + _JITTER_SCALE * rng.random(query_points.shape)
        neighbours = sources[KDTree(points).query(query_points, k=range(1, k + 2))[1]]
        self_last_order = np.argsort(neighbours == query_entities[:, None], axis=1, kind="stable")
        return np.take_along_axis(neighbours, self_last_order[:, :k], axis=1)


@dataclass(frozen=True)
class Neighbourhoods:
    """The neighbourhoods selected for a run. `attributes` names the columns of `positions`."""

    attributes: list[str]
    selected: list[Neighbourhood]

    @property
    def edge_type_count(self) -> int:
        return len(self.selected) * len(NEIGHBOUR_RANK_BOUNDS)

    def build_edges(self, positions: np.ndarray, source_count: int) -> np.ndarray:
        """Build the literal edges of all neighbourhoods: [3, E] of source, destination and type.

        Only the first `source_count` entities are sources.
        """
        return np.hstack([np.empty((3, 0), np.int64), *self.iter_edges(positions, source_count)])

    def iter_edges(self, positions: np.ndarray, source_count: int) -> Iterator[np.ndarray]:
        """Yield each neighbourhood's nearest-neighbour edges: [3, E] of source, destination, type.

        Only the first `source_count` entities are sources. An edge's type depends on the
        neighbourhood and on the source's rank among the destination's neighbours.
        """
        for index, neighbourhood in enumerate(self.selected):
            destinations = np.flatnonzero(neighbourhood.compute_coverage_mask(positions))
            sources = neighbourhood.find_nearest(
                positions, destinations, source_count, NEIGHBOUR_RANK_BOUNDS[-1]
            )
            ranks = np.arange(sources.shape[1])
            rank_buckets = np.searchsorted(NEIGHBOUR_RANK_BOUNDS, ranks, side="right")
            edge_types = index * len(NEIGHBOUR_RANK_BOUNDS) + rank_buckets
            edges = np.broadcast_arrays(sources, destinations[:, None], edge_types)
            yield np.reshape(edges, (3, -1))

    def compute_explained_fractions(self, positions: np.ndarray) -> np.ndarray:
        """Return, per entity, the highest `explained_fraction` of a neighbourhood covering it."""
        fractions = [
            np.where(
                neighbourhood.compute_coverage_mask(positions), neighbourhood.explained_fraction, 0
            )
            for neighbourhood in self.selected
        ]
        return np.max([np.zeros(len(positions)), *fractions], axis=0)

    def has_cross_attribute_neighbours(self, positions: np.ndarray) -> np.ndarray:
        """Return a mask [N] of the entities that get neighbours by matching another attribute."""
        masks = [
            neighbourhood.compute_coverage_mask(positions)
            for neighbourhood in self.selected
            if neighbourhood.target_column not in (None, *neighbourhood.columns)
        ]
        return np.any([np.zeros(len(positions), bool), *masks], axis=0)

    def describe(self) -> list[dict[str, Any]]:
        """Return a JSON record for each selected neighbourhood, with its attributes by name."""
        records = []
        for neighbourhood in self.selected:
            target_column = neighbourhood.target_column
            records.append(
                {
                    "attributes": [self.attributes[column] for column in neighbourhood.columns],
                    "matched_with": None
                    if target_column is None
                    else self.attributes[target_column],
                    "explained": neighbourhood.explained_fraction,
                }
            )
        return records
