"""A quality's subgraph, and its sum aggregation into one vector."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from gnnlit.dgl_import import dgl
from gnnlit.errors import GnnlitError
from gnnlit.procedural.representations import RuleGraph
from gnnlit.utils.choices import validate_choices

if TYPE_CHECKING:
    from dgl import DGLGraph


def compute_euclidean_distance(first: Tensor, second: Tensor) -> Tensor:
    """Compute the L2 distance between two tensors along their last axis."""
    return torch.linalg.vector_norm(first - second, dim=-1)


def compute_jaccard_distance(first: Tensor, second: Tensor) -> Tensor:
    """Compute the weighted Jaccard distance, 1 - Σ min / Σ max, along the last axis.

    On signed vectors it is not a metric: it can exceed 1 or be negative.
    """
    maximum_sums = torch.maximum(first, second).sum(-1)
    if (maximum_sums == 0).any():
        raise GnnlitError(
            "The jaccard distance of two adjacent nodes is undefined: their element-wise maxima "
            "sum to zero. Use the euclidean distance."
        )
    return 1 - torch.minimum(first, second).sum(-1) / maximum_sums


DISTANCES = {"euclidean": compute_euclidean_distance, "jaccard": compute_jaccard_distance}


def subgraph(graph: RuleGraph, quality: str) -> "DGLGraph":
    """Extract the edges within `graph.depth` hops of `quality`: those of the quality's own rules.

    `ndata[dgl.NID]` and `edata[dgl.EID]` hold the IDs in the full graph.
    """
    indicator = torch.zeros(len(graph.nodes))
    indicator[graph.qualities[graph.rules.get_quality_index(quality)]] = 1
    is_reachable = _sum_over_hops(graph.dgl, indicator, graph.depth - 1) > 0
    sources, _ = graph.dgl.edges()
    return dgl.edge_subgraph(graph.dgl, is_reachable[sources])


def aggregate(
    graph: RuleGraph, vectors: np.ndarray, distance: str = "euclidean", head: bool = True
) -> pd.DataFrame:
    """Compute each quality's vector: Σ distance(e(a), e(b)) · e(b) over its subgraph's edges a → b.

    Args:
        vectors: The embeddings e, one row per node. Complex ones are read as [real, imaginary].
        distance: euclidean or jaccard.
        head: Whether to add the embedding of the quality's own node.

    Returns:
        A data frame with one row per quality.
    """
    validate_choices("distance", distance, DISTANCES)
    embeddings = _convert_embeddings(vectors, len(graph.nodes))

    def compute_messages(edges: Any) -> dict[str, Tensor]:
        """Weight each reversed edge's source embedding by its distance from the destination's."""
        tails = edges.src["vector"]
        heads = edges.dst["vector"]
        return {"message": DISTANCES[distance](heads, tails)[:, None] * tails}

    # Messages flow against the edges. At most one path leads from a quality to the source of an
    # edge, so no edge is counted twice.
    reversed_graph = dgl.reverse(graph.dgl)
    reversed_graph.ndata["vector"] = embeddings
    reversed_graph.update_all(compute_messages, dgl.function.sum("message", "sum"))
    sums = _sum_over_hops(reversed_graph, reversed_graph.ndata["sum"], graph.depth - 1)
    if head:
        sums = sums + embeddings
    quality_names = pd.Index(graph.rules.qualities, name="quality")
    return pd.DataFrame(sums.numpy()[graph.qualities], quality_names).add_prefix("v")


def _sum_over_hops(graph: "DGLGraph", values: Tensor, hop_count: int) -> Tensor:
    """Add to each node's value those that reach it over paths of at most `hop_count` edges."""
    total = values
    for _ in range(hop_count):
        values = dgl.ops.copy_u_sum(graph, values)
        total = total + values
    return total


def _convert_embeddings(vectors: np.ndarray, node_count: int) -> Tensor:
    """Validate `vectors` and convert them to float64; complex ones become [real, imaginary]."""
    array = np.asarray(vectors)
    if array.ndim != 2 or len(array) != node_count:
        raise GnnlitError(
            f"vectors has shape {array.shape}, but the graph has {node_count} nodes. Pass one row "
            "per node."
        )
    if not np.isfinite(array).all():
        raise GnnlitError("vectors contains NaN or infinity; expected finite numbers.")
    if np.iscomplexobj(array):
        array = np.hstack([array.real, array.imag])
    return torch.tensor(array, dtype=torch.float64)
