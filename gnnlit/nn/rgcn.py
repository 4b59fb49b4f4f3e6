"""R-GCN (Schlichtkrull et al. 2018): out[v] = Σ over edges u → v of scale · x[u] @ W[relation].

The scale gives a mean over relations of neighbour means, as in the `mp` encoder, and W is
initialised to zero. Neither decomposition of W materialises a message per edge.
"""

from functools import partial
from typing import TYPE_CHECKING, Literal

import torch
from torch import Tensor, nn

from gnnlit import kernels
from gnnlit.errors import GnnlitError
from gnnlit.nn.encoders import EncoderStage, LiteralNeighbourLayer, Stack
from gnnlit.nn.graph_views import get_edge_groups, get_relation_edges
from gnnlit.nn.part import Part, Sizes
from gnnlit.settings import Settings, setting

if TYPE_CHECKING:
    from dgl import DGLGraph

DEFAULT_BASIS_COUNT = 2
MAX_DEFAULT_BLOCK_DIM = 4


class DecomposedLayer(Part):
    """An R-GCN layer whose relation matrices are decomposed, to have fewer parameters."""

    rgcn_bases: int | None = setting(
        None, "R-GCN's number of bases (default 2) or of blocks (default: about dim / 4).", ge=1
    )


class BasisLayer(DecomposedLayer):
    """The basis decomposition: W[r] = Σ_b coefficients[r, b] · bases[b]."""

    def __init__(self, sizes: Sizes, settings: Settings) -> None:
        super().__init__(sizes, settings)
        basis_count = self.rgcn_bases or DEFAULT_BASIS_COUNT
        dim = settings.dim
        self.bases = nn.Parameter(torch.randn(basis_count, dim, dim) / dim**0.5)
        self.coefficients = nn.Parameter(torch.zeros(sizes.relations, basis_count))

    def embeddings(self) -> list[Tensor]:
        return [self.coefficients]

    def forward(self, graph: "DGLGraph", features: Tensor) -> Tensor:
        """Return the R-GCN messages [N, H], by one aggregation and one product per basis."""
        edges = get_relation_edges(graph, range(self.sizes.relations), features.device)
        basis_outputs = []
        for basis, coefficients in zip(self.bases, self.coefficients.T, strict=True):
            weights = coefficients[:, None].expand(-1, features.shape[1])
            aggregated = kernels.propagate_messages(features, weights, edges, dtype=self.dtype)
            basis_outputs.append(kernels.apply_linear(aggregated, basis, dtype=self.dtype))
        return sum(basis_outputs[1:], basis_outputs[0])


class BlockLayer(DecomposedLayer):
    """The block decomposition: each W[r] is block-diagonal."""

    def __init__(self, sizes: Sizes, settings: Settings) -> None:
        super().__init__(sizes, settings)
        dim = settings.dim
        divisors = [count for count in range(1, dim + 1) if dim % count == 0]
        block_count = self.rgcn_bases or next(
            count for count in divisors if dim // count <= MAX_DEFAULT_BLOCK_DIM
        )
        if block_count not in divisors:
            raise GnnlitError(
                f"rgcn_bases={block_count} blocks do not divide dim={dim}. "
                f"Set rgcn_bases to one of {divisors}."
            )
        block_dim = dim // block_count
        self.blocks = nn.Parameter(torch.zeros(sizes.relations, block_count, block_dim, block_dim))

    def embeddings(self) -> list[Tensor]:
        return [self.blocks]

    def forward(self, graph: "DGLGraph", features: Tensor) -> Tensor:
        """Return the R-GCN messages [N, H], averaging neighbours per relation before W[r]."""
        groups = get_edge_groups(graph, range(self.sizes.relations), features.device)
        group_means = groups.average_sources(features, self.dtype)
        relation_messages = []
        for means, blocks in zip(
            group_means.split(groups.relation_group_counts), self.blocks, strict=True
        ):
            block_inputs = means.unflatten(1, blocks.shape[:2])
            relation_messages.append(torch.einsum("gki,kij->gkj", block_inputs, blocks).flatten(1))
        return groups.reduce_to_nodes(torch.cat(relation_messages) * groups.scales[:, None], "sum")


class RGCN(Stack, name="rgcn"):
    """The fusion, residual R-GCN layers with a ReLU between them, then the literal edges."""

    rgcn_form: Literal["basis", "block"] = setting("basis", "R-GCN's weight decomposition.")

    def __init__(self, sizes: Sizes, settings: Settings) -> None:
        super().__init__(sizes, settings)
        layer_class = BasisLayer if self.rgcn_form == "basis" else BlockLayer
        self.fusion = self.new_fusion()
        self.layers = nn.ModuleList(layer_class(sizes, settings) for _ in range(settings.layers))
        self.literal_layer = (
            LiteralNeighbourLayer(sizes, settings) if sizes.literal_edge_types else None
        )

    def get_layer_stages(self) -> list[EncoderStage]:
        """Return the fusion, each residual layer and any literal layer, with their edge types."""
        stages = [EncoderStage(self.fusion, self.fusion.listens)]
        for depth in range(len(self.layers)):
            apply_layer = partial(self._apply_residual_layer, depth)
            stages.append(EncoderStage(apply_layer, range(self.sizes.relations)))
        if self.literal_layer is not None:
            stages.append(EncoderStage(self.literal_layer, self.literal_layer.listens))
        return stages

    def _apply_residual_layer(self, depth: int, graph: "DGLGraph", features: Tensor) -> Tensor:
        """Add the output of layer `depth` to `features`; later layers apply a ReLU first."""
        return features + self.layers[depth](graph, features.relu() if depth else features)
