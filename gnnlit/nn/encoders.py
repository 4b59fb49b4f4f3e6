"""Encoders map the graph and the entity embeddings to the representations that are scored."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

import torch
from torch import Tensor, nn

from gnnlit import kernels
from gnnlit.nn.fusions import Fusion
from gnnlit.nn.graph_views import get_edge_groups, get_node_data, get_relation_edges
from gnnlit.nn.part import Part, Sizes
from gnnlit.settings import Settings, setting

if TYPE_CHECKING:
    from dgl import DGLGraph

# Entity dropout reaches its full rate where literal neighbours explain this fraction of triples.
FULL_DROPOUT_EXPLAINED_FRACTION = 0.2


class EncoderStage(NamedTuple):
    """One step of an encoder, whose output for a node depends on its 1-hop neighbourhood."""

    apply: Callable[["DGLGraph", Tensor], Tensor]
    edge_types: range | None  # the edges that it reads; None if it may read the whole graph


class Encoder(Part):
    """A graph encoder: `forward(graph, features [N, H]) -> [N, H]`, like a layer of `dgl.nn`."""

    registry: ClassVar[dict[str, Any]] = {}
    title = "encoder"
    passes_messages: ClassVar[bool] = True  # if false, no literal edges are built
    adds_little: ClassVar[bool] = False  # output - input is a small residual that may be cached

    def __init__(self, sizes: Sizes, settings: Settings) -> None:
        super().__init__(sizes, settings)
        self._fusion_settings = settings

    def new_fusion(self) -> Fusion:
        """Create an instance of the fusion that the setting `fusion` names."""
        fusion_class = Fusion.get_registered_class(self.settings.fusion)
        return fusion_class(self.sizes, self._fusion_settings)

    def forward(self, graph: "DGLGraph", features: Tensor) -> Tensor:
        raise NotImplementedError

    def get_stages(self) -> list[EncoderStage]:
        """Return the steps that compose to `forward`, for layer-wise inference.

        By default the whole encoder is one stage, which may read the whole graph.
        """
        return [EncoderStage(self, None)]

    def hops(self) -> list[range | None]:
        """Return the edge types to sample at each hop from a seed node; None means all types."""
        stages = self.get_stages()
        if stages[0].apply is self:
            return [None] * self.settings.layers
        return [stage.edge_types for stage in reversed(stages)]


class Stack(Encoder):
    """An encoder that applies its `layers` in sequence.

    A layer whose attribute `listens` gives the range of edge types that it reads can be evaluated
    on a large graph in chunks.
    """

    layers: nn.ModuleList

    def get_stages(self) -> list[EncoderStage]:
        """Return one stage per layer, unless a subclass's `forward` may compose them otherwise."""
        overrides_forward = type(self).forward is not Stack.forward
        return super().get_stages() if overrides_forward else self.get_layer_stages()

    def get_layer_stages(self) -> list[EncoderStage]:
        """Return each layer with the edge types that it declares."""
        return [EncoderStage(layer, getattr(layer, "listens", None)) for layer in self.layers]

    def forward(self, graph: "DGLGraph", features: Tensor) -> Tensor:
        """Apply the layers in order to the node `features` [N, H]."""
        for stage in self.get_layer_stages():
            features = stage.apply(graph, features)
        return features


class MessageLayer(Part):
    """A residual message-passing layer with one diagonal weight matrix per relation.

    out[v] = x[v] + the mean (or max) over relations r of w[r] ⊙ the mean x of v's r-neighbours.

    It reads the edge types in `relations`, by default those of the data. The weights are
    initialised to zero, so a new layer is the identity.
    """

    aggregator: Literal["mean", "max"] = setting(
        "mean", "How the mp encoder aggregates a node's messages across relations."
    )

    def __init__(self, sizes: Sizes, settings: Settings, relations: range | None = None) -> None:
        super().__init__(sizes, settings)
        self.listens = relations or range(sizes.relations)
        self.weight = nn.Parameter(torch.zeros(len(self.listens), settings.dim))

    def embeddings(self) -> list[Tensor]:
        return [self.weight]

    def forward(self, graph: "DGLGraph", features: Tensor) -> Tensor:
        """Add each node's aggregated messages to its `features` [N, H]."""
        return self.aggregate_messages(graph, features) + features

    def aggregate_messages(self, graph: "DGLGraph", features: Tensor) -> Tensor:
        """Return each node's mean or maximum over relations of its weighted neighbour means."""
        if self.aggregator == "mean":
            edges = get_relation_edges(graph, self.listens, features.device)
            return kernels.propagate_messages(features, self.weight, edges, dtype=self.dtype)
        groups = get_edge_groups(graph, self.listens, features.device)
        weights = self.weight.index_select(0, groups.relations)
        return groups.reduce_to_nodes(groups.average_sources(features, self.dtype) * weights, "max")


class LiteralNeighbourLayer(MessageLayer):
    """Message passing from each entity's nearest neighbours by literal value.

    An entity's embedding fits its training triples better than its neighbours can, so the layer
    would learn to ignore them. Training therefore drops that embedding at random, at a rate that
    grows with the fraction of triples that the neighbours explain (`ndata["explained"]`).
    """

    entity_dropout: float = setting(
        0.3,
        "Dropout rate of whole embeddings, for entities that their literal neighbours predict.",
        ge=0,
        lt=1,
    )

    def __init__(self, sizes: Sizes, settings: Settings) -> None:
        super().__init__(sizes, settings, range(sizes.relations, sizes.edge_types))

    def forward(self, graph: "DGLGraph", features: Tensor) -> Tensor:
        """Add messages to `features` [N, H]; in training, drop whole rows of the residual path."""
        if not self.training:
            return super().forward(graph, features)
        explained_fractions = get_node_data(graph, "explained", features.device)
        rate_scales = (explained_fractions / FULL_DROPOUT_EXPLAINED_FRACTION).clamp(max=1)
        drop_rates = self.entity_dropout * rate_scales
        # Neighbours across two attributes are one-to-one matches, which are easy to memorise, so
        # those entities are dropped more often.
        is_cross_attribute = get_node_data(graph, "bridged", features.device)
        drop_rates = torch.lerp(drop_rates, 1 - (1 - drop_rates) ** 3, is_cross_attribute)
        keep_mask = (torch.rand_like(drop_rates) >= drop_rates).to(features.dtype)
        return torch.addcmul(self.aggregate_messages(graph, features), features, keep_mask)


class MessagePassing(Stack, name="mp"):
    """A fusion and a `MessageLayer` at each depth, then message passing along literal edges."""

    adds_little = True

    def __init__(self, sizes: Sizes, settings: Settings) -> None:
        super().__init__(sizes, settings)
        self.layers = nn.ModuleList()
        for _ in range(settings.layers):
            self.layers.extend([self.new_fusion(), MessageLayer(sizes, settings)])
        if sizes.literal_edge_types:
            self.layers.append(LiteralNeighbourLayer(sizes, settings))


class Lookup(Stack, name="lookup"):
    """The LiteralE model: an embedding lookup and the fusion, with no message passing."""

    passes_messages = False
    adds_little = True

    def __init__(self, sizes: Sizes, settings: Settings) -> None:
        super().__init__(sizes, settings)
        self.layers = nn.ModuleList([self.new_fusion()])
