"""Neighbour sampling: subgraphs around seed nodes, on which an unmodified encoder runs."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from gnnlit.dgl_import import dgl
from gnnlit.features.inputs import Inputs
from gnnlit.kernels import TripleIndex, add_reciprocal_triples, contains_keys, pack_triples
from gnnlit.nn import Sizes

if TYPE_CHECKING:
    from dgl import DGLGraph


class Fanout(NamedTuple):
    """The maximum numbers of relations per node and of edges per relation; -1 means all."""

    relation_count: int
    edge_count: int

    def reduce_for_outer_hops(self) -> Self:
        """Return a quarter of the fanout, for later hops, whose noise the first hop averages."""
        return type(self)(*(count if count < 0 else max(1, count // 4) for count in self))


FULL_FANOUT = Fanout(-1, -1)


class EdgeIndex:
    """The edges of some types, as two DGL graphs: node ← (node, relation) group ← source.

    Layers take a mean over relations of a mean over neighbours. Sampling relations and then
    neighbours, both uniformly, estimates that without bias, whatever a hub's degree.
    """

    def __init__(
        self, edge_chunks: Iterable[Sequence[np.ndarray]], edge_types: range, node_count: int
    ) -> None:
        """Index `edge_chunks`, each of which is the arrays (sources, relations, destinations)."""
        self.edge_types = edge_types
        self.node_count = node_count
        index = TripleIndex.from_keys(
            np.concatenate([self._pack_edges(*chunk) for chunk in edge_chunks]),
            node_count,
            edge_types.stop,
            keep_duplicates=True,
        )
        group_offsets = index.compute_entity_offsets(node_count)
        self.edge_offsets = torch.from_numpy(index.offsets[group_offsets]).int()  # by destination
        self.group_graph = _build_csc_graph(group_offsets, index.relations, edge_types.stop)
        self.source_graph = _build_csc_graph(index.offsets, index.answers, node_count)

    def sample_edges(self, nodes: Tensor, fanout: Fanout, excluded_edges: Tensor | None) -> Tensor:
        """Sample edges into the distinct `nodes`: first relations, then sources per relation.

        Args:
            nodes: The destination nodes.
            fanout: The limits of both sampling steps.
            excluded_edges: Rows (source, relation, destination) to remove from the sample.

        Returns:
            Sources, relations and destinations, of shape [3, edge_count].
        """
        relations, destinations, group_ids = _sample_in_edges(
            self.group_graph, nodes, fanout.relation_count
        )
        sorted_group_ids, group_order = group_ids.sort()
        sources, source_group_ids, _ = _sample_in_edges(
            self.source_graph, sorted_group_ids, fanout.edge_count
        )
        indices = group_order[torch.searchsorted(sorted_group_ids, source_group_ids)]
        edges = torch.stack([sources, relations[indices], destinations[indices]]).long()
        has_literal_edges = self.edge_types.start > 0  # those are never excluded
        if excluded_edges is None or has_literal_edges:
            return edges
        excluded_keys = np.sort(self._pack_edges(*excluded_edges.numpy().T))
        is_excluded = contains_keys(excluded_keys, self._pack_edges(*edges.numpy()))
        return edges[:, torch.from_numpy(~is_excluded)]

    def _pack_edges(
        self, sources: np.ndarray, relations: np.ndarray, destinations: np.ndarray
    ) -> np.ndarray:
        """Pack edges into uint64 keys that sort by destination, then edge type, then source."""
        return pack_triples(destinations, relations, sources, self.node_count, self.edge_types.stop)


class NeighbourSampler:
    """Samples subgraphs of `inputs.graph`, with their node data, without building that graph."""

    def __init__(self, inputs: Inputs, include_triple_edges: bool) -> None:
        """Index the literal edges, and if requested the training triples in both directions."""
        self.inputs = inputs
        self.node_data = inputs.build_node_data()
        self.edge_indexes = []
        sizes = Sizes.from_inputs(inputs)
        if include_triple_edges:
            heads, relations, tails = inputs.train.T
            chunks = (heads, relations, tails), (tails, relations + inputs.relation_count, heads)
            self.edge_indexes.append(EdgeIndex(chunks, range(sizes.relations), sizes.entities))
        if sizes.literal_edge_types:
            edges = inputs.neighbourhoods.iter_edges(inputs.encoded.positions, sizes.entities)
            literal_chunks = (
                (sources, literal_types + sizes.relations, destinations)
                for sources, destinations, literal_types in edges
            )
            edge_types = range(sizes.relations, sizes.edge_types)
            self.edge_indexes.append(EdgeIndex(literal_chunks, edge_types, sizes.entities))

    def select_edge_indexes(self, edge_types: range | None) -> list[EdgeIndex]:
        """Return the edge indexes that hold any of `edge_types`; None selects all of them."""
        if edge_types is None:
            return self.edge_indexes
        return [
            index
            for index in self.edge_indexes
            if max(edge_types.start, index.edge_types.start)
            < min(edge_types.stop, index.edge_types.stop)
        ]

    def sample_subgraph(
        self,
        seeds: Tensor,
        hops: Sequence[range | None],
        fanout: Fanout,
        masked_triples: Tensor | None = None,
    ) -> tuple[Tensor, "DGLGraph"]:
        """Sample the multi-hop neighbourhood of `seeds`, expanding each node once per edge index.

        Args:
            seeds: Distinct, ascending node IDs.
            hops: The edge types that each encoder layer reads, from the last layer to the first.
            fanout: The fanout of the seeds. Other nodes get a reduced one.
            masked_triples: Triples [B, 3] whose edges, in both directions, are excluded.

        Returns:
            The ascending IDs of the subgraph's nodes, and the subgraph, numbered in that order.
        """
        excluded_edges = None
        if masked_triples is not None:
            excluded_edges = add_reciprocal_triples(masked_triples, self.inputs.relation_count)
        outer_fanout = fanout.reduce_for_outer_hops()
        nodes = seeds
        edge_chunks = [seeds.new_empty(3, 0)]
        expanded_nodes: dict[EdgeIndex, Tensor] = {}
        for edge_types in hops:
            indexes = self.select_edge_indexes(edge_types)
            for index in indexes:
                if index not in expanded_nodes:
                    edge_chunks.append(index.sample_edges(seeds, fanout, excluded_edges))
                    expanded_nodes[index] = seeds
                if len(nodes) > len(expanded_nodes[index]):
                    is_frontier = torch.ones(len(nodes), dtype=torch.bool)
                    is_frontier[torch.searchsorted(nodes, expanded_nodes[index])] = False
                    frontier = nodes[is_frontier]
                    edge_chunks.append(index.sample_edges(frontier, outer_fanout, excluded_edges))
                    expanded_nodes[index] = nodes
            if indexes:
                source_chunks = [sources for sources, _, _ in edge_chunks]
                nodes = sort_unique_ids(torch.cat([seeds, *source_chunks]))
        return nodes, self._build_subgraph(nodes, torch.cat(edge_chunks, dim=1))

    def _build_subgraph(self, nodes: Tensor, edges: Tensor) -> "DGLGraph":
        """Build the DGL graph of `edges` [3, E], relabelled to indices in the ascending `nodes`."""
        sources, relations, destinations = edges
        local_edges = torch.searchsorted(nodes, sources), torch.searchsorted(nodes, destinations)
        subgraph = dgl.graph(local_edges, num_nodes=len(nodes))
        subgraph.edata["relation"] = relations
        for name, data in self.node_data.items():
            subgraph.ndata[name] = data.index_select(0, nodes)
        return subgraph


def sort_unique_ids(ids: Tensor) -> Tensor:
    """Return `ids.unique()` of a CPU tensor, by NumPy's vectorised sort: ten times as fast."""
    return torch.from_numpy(np.sort(ids.numpy())).unique_consecutive()


def _build_csc_graph(offsets: np.ndarray, sources: np.ndarray, source_count: int) -> "DGLGraph":
    """Build a bipartite int32 DGL graph from CSC arrays. An edge's ID is its index in `sources`."""
    no_edge_ids = torch.empty(0, dtype=torch.int32)
    arrays = torch.from_numpy(offsets).int(), torch.from_numpy(sources).int(), no_edge_ids
    node_counts = {"source": source_count, "target": len(offsets) - 1}
    return dgl.heterograph({("source", "edge", "target"): ("csc", arrays)}, node_counts)


def _sample_in_edges(
    graph: "DGLGraph", targets: Tensor, fanout: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Sample up to `fanout` edges into each of `targets`, as (sources, targets, edge IDs)."""
    if not len(targets):
        return targets, targets, targets  # three empty tensors
    sample = dgl.sampling.sample_neighbors(
        graph, {"target": targets.int()}, fanout, copy_ndata=False
    )
    sources, sampled_targets = sample.edges()
    return sources, sampled_targets, sample.edata[dgl.EID]
