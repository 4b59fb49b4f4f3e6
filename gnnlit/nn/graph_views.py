"""Cached views of a DGLGraph, in the layout and on the device that the kernels need.

The graph itself stays on the CPU, since the DGL on PyPI has no CUDA support. Each view is built
once per graph and device, and again if the graph's tensors are replaced.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from gnnlit.kernels import Edges, pack_pairs, propagate_messages, segment_reduce, unpack_pairs
from gnnlit.kernels.sparse import compute_offsets

if TYPE_CHECKING:
    from dgl import DGLGraph

ViewT = TypeVar("ViewT")


class _CacheEntry(NamedTuple):
    """A view, and the graph's tensor whose replacement invalidates it."""

    source: Tensor
    view: Any


_view_caches: WeakKeyDictionary["DGLGraph", dict[tuple[str, torch.device], _CacheEntry]] = (
    WeakKeyDictionary()
)


@dataclass(frozen=True)
class EdgeGroups:
    """A graph's edges, grouped by (relation, destination). Groups are sorted by that pair."""

    mean_edges: Edges  # from each source node to its groups, scaled to give the mean
    relation_group_counts: list[int]
    relations: Tensor  # [group_count]
    scales: Tensor  # [group_count]: 1 / the number of groups with the same destination
    destination_order: Tensor  # [group_count]: the permutation that sorts groups by destination
    node_offsets: Tensor  # [node_count + 1]: each node's range of groups in that order

    def average_sources(self, features: Tensor, dtype: torch.dtype) -> Tensor:
        """Return the mean `features` of each group's source nodes, of shape [group_count, H]."""
        unit_weights = torch.ones_like(features[:1])
        return propagate_messages(features, unit_weights, self.mean_edges, dtype=dtype)

    def reduce_to_nodes(self, messages: Tensor, reduction: Literal["sum", "max"]) -> Tensor:
        """Reduce `messages` [group_count, H] by destination node, to shape [node_count, H]."""
        sorted_messages = messages.index_select(0, self.destination_order)
        return segment_reduce(sorted_messages, self.node_offsets, reduction)


class _GroupedEdges(NamedTuple):
    """Edges in coordinate form, with their (relation, destination) groups."""

    sources: Tensor  # [edge_count]
    destinations: Tensor  # [edge_count]
    relations: Tensor  # [edge_count]
    group_indices: Tensor  # [edge_count]
    group_relations: Tensor  # [group_count]
    group_destinations: Tensor  # [group_count]
    group_sizes: Tensor  # [group_count]


def get_node_data(graph: "DGLGraph", name: str, device: torch.device) -> Tensor:
    """Return a cached copy of `graph.ndata[name]` on `device`, or shape [N, 0] if it is absent."""
    if name not in graph.ndata:
        return torch.empty(graph.num_nodes(), 0, device=device)
    data = graph.ndata[name]
    return _get_cached_view(graph, name, device, data, lambda: data.to(device))


def get_relation_edges(graph: "DGLGraph", edge_types: range, device: torch.device) -> Edges:
    """Return the cached edges of `edge_types`, with their types renumbered from 0.

    Their scales turn a sum over incoming edges into a mean over relations of neighbour means.
    """
    return _get_cached_view(
        graph,
        f"edges {edge_types}",
        device,
        graph.edata["relation"],
        lambda: _build_relation_edges(graph, edge_types).to(device),
    )


def get_edge_groups(graph: "DGLGraph", edge_types: range, device: torch.device) -> EdgeGroups:
    """Return the cached edges of `edge_types`, grouped by (relation, destination)."""
    return _get_cached_view(
        graph,
        f"groups {edge_types}",
        device,
        graph.edata["relation"],
        lambda: _build_edge_groups(graph, edge_types, device),
    )


def _build_relation_edges(graph: "DGLGraph", edge_types: range) -> Edges:
    """Scale each edge of `edge_types` by 1 / (its group's size · its destination's group count)."""
    edges = _group_edges(graph, edge_types)
    node_count = graph.num_nodes()
    node_group_counts = torch.bincount(edges.group_destinations, minlength=node_count)
    scales = 1 / (edges.group_sizes[edges.group_indices] * node_group_counts[edges.destinations])
    return Edges.from_coo(
        edges.sources, edges.destinations, edges.relations, scales, node_count, node_count
    )


def _build_edge_groups(graph: "DGLGraph", edge_types: range, device: torch.device) -> EdgeGroups:
    """Build the indexes that average nodes into (relation, destination) groups and reduce those."""
    edges = _group_edges(graph, edge_types)
    node_count = graph.num_nodes()
    node_group_counts = torch.bincount(edges.group_destinations, minlength=node_count)
    mean_edges = Edges.from_coo(
        edges.sources,
        edges.group_indices,
        torch.zeros_like(edges.group_indices),  # one edge type
        1 / edges.group_sizes[edges.group_indices],
        node_count,
        len(edges.group_sizes),
    )
    relation_group_counts = torch.bincount(edges.group_relations, minlength=len(edge_types))
    return EdgeGroups(
        mean_edges=mean_edges.to(device),
        relation_group_counts=relation_group_counts.tolist(),
        relations=edges.group_relations.to(device),
        scales=(1 / node_group_counts[edges.group_destinations]).to(device),
        destination_order=torch.argsort(edges.group_destinations, stable=True).to(device),
        node_offsets=compute_offsets(node_group_counts).to(device),
    )


def _group_edges(graph: "DGLGraph", edge_types: range) -> _GroupedEdges:
    """Select the edges of `edge_types`, renumber those from 0, and group by (type, destination)."""
    relations = graph.edata["relation"].long() - edge_types.start
    is_selected = (relations >= 0) & (relations < len(edge_types))
    sources, destinations = (nodes[is_selected].long() for nodes in graph.edges())
    relations = relations[is_selected]
    group_keys, group_indices, group_sizes = torch.unique(
        pack_pairs(relations, destinations), return_inverse=True, return_counts=True
    )
    group_relations, group_destinations = unpack_pairs(group_keys)
    return _GroupedEdges(
        sources,
        destinations,
        relations,
        group_indices,
        group_relations,
        group_destinations,
        group_sizes,
    )


def _get_cached_view(
    graph: "DGLGraph",
    name: str,
    device: torch.device,
    source: Tensor,
    build_view: Callable[[], ViewT],
) -> ViewT:
    """Return the view `name` of `graph`, rebuilding it unless it was built from `source`."""
    cache = _view_caches.setdefault(graph, {})
    entry = cache.get((name, device))
    if entry is None or entry.source is not source:
        entry = _CacheEntry(source, build_view())
        cache[name, device] = entry
    return entry.view
