"""Fusions merge an entity's literals into its embedding (Kristiadi et al. 2019, section 3)."""

from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import Tensor, nn

from gnnlit import kernels
from gnnlit.nn.decoders import Decoder
from gnnlit.nn.graph_views import get_node_data
from gnnlit.nn.part import Part, Sizes
from gnnlit.settings import Settings

if TYPE_CHECKING:
    from dgl import DGLGraph

CLOSED_GATE_BIAS = -4.0


class Fusion(Part):
    """A literal fusion: `forward(graph, features [N, H]) -> [N, H]`, which reads `graph.ndata`."""

    registry: ClassVar[dict[str, Any]] = {}
    title = "fusion"
    listens: range | None = None  # the edge types that it reads; None if it may read any
    adds_little: ClassVar[bool] = False  # output - input is a small residual that may be cached

    def forward(self, graph: "DGLGraph", features: Tensor) -> Tensor:
        raise NotImplementedError


class DenseFusion(Fusion):
    """A fusion based on [features, vectors, literals] @ weight, with `branch_count` outputs [N, H].

    The components of an embedding (ComplEx has a real and an imaginary one) are fused
    independently. Their weights share one matrix, whose cross-component entries stay zero.
    """

    listens = range(0)

    def __init__(self, sizes: Sizes, settings: Settings, branch_count: int) -> None:
        super().__init__(sizes, settings)
        self.component_count = Decoder.get_registered_class(settings.decoder).parts
        self.component_dim = settings.dim // self.component_count
        literal_dim = sizes.vectors + sizes.literals
        component_block = torch.ones(self.component_dim, self.component_dim)
        feature_mask = torch.block_diag(*[component_block] * self.component_count)
        literal_mask = torch.ones(literal_dim, settings.dim)
        mask = torch.cat([feature_mask, literal_mask]).repeat(1, branch_count)
        bound = (self.component_dim + literal_dim) ** -0.5  # torch.nn.Linear's initialisation
        self.weight = nn.Parameter(torch.empty_like(mask).uniform_(-bound, bound) * mask)
        self.bias = nn.Parameter(torch.zeros(branch_count * settings.dim))

    def forward(self, graph: "DGLGraph", features: Tensor) -> Tensor:
        """Fuse the nodes' literal features into each component of `features` [N, H]."""
        literals = get_node_data(graph, "literals", features.device)
        vectors = get_node_data(graph, "vectors", features.device)
        if self.component_count == 1:
            return self.fuse_component(features, literals, vectors, self.weight, self.bias)
        row_bounds = range(self.component_dim, features.shape[1] + 1, self.component_dim)
        *component_rows, literal_rows = self.weight.tensor_split(list(row_bounds))
        outputs = []
        for index, component in enumerate(features.chunk(self.component_count, dim=1)):
            weight = self._select_columns(torch.cat([component_rows[index], literal_rows]), index)
            bias = self._select_columns(self.bias, index)
            outputs.append(self.fuse_component(component, literals, vectors, weight, bias))
        return torch.cat(outputs, dim=1)

    def fuse_component(
        self, features: Tensor, literals: Tensor, vectors: Tensor, weight: Tensor, bias: Tensor
    ) -> Tensor:
        """Fuse one component [N, H / component_count], given its `weight` and `bias`."""
        raise NotImplementedError

    def _select_columns(self, parameter: Tensor, component_index: int) -> Tensor:
        """Return the output columns of a weight or bias that belong to one embedding component."""
        by_component = parameter.unflatten(-1, (-1, self.component_count, self.component_dim))
        return by_component[..., component_index, :].flatten(-2)


class Gate(DenseFusion, name="gate"):
    """LiteralE's gate: z ⊙ h + (1 - z) ⊙ e, for an embedding e with the literals l.

    Here z = sigmoid(W_z [e, l] + b_z) and h = tanh(W_h [e, l] + b_h).
    """

    adds_little = True

    def __init__(self, sizes: Sizes, settings: Settings) -> None:
        super().__init__(sizes, settings, branch_count=2)
        if settings.init == "identity":
            nn.init.zeros_(self.weight[settings.dim :])
            nn.init.constant_(self.bias[: settings.dim], CLOSED_GATE_BIAS)

    def fuse_component(
        self, features: Tensor, literals: Tensor, vectors: Tensor, weight: Tensor, bias: Tensor
    ) -> Tensor:
        """Apply the LiteralE gate to one embedding component, in a fused kernel."""
        return kernels.apply_literal_gate(
            features, literals, vectors, weight, bias, dtype=self.dtype
        )


class LinearFusion(DenseFusion, name="linear"):
    """LiteralE's g_lin: W [e, l] + b."""

    def __init__(self, sizes: Sizes, settings: Settings) -> None:
        super().__init__(sizes, settings, branch_count=1)
        if settings.init == "identity":
            nn.init.eye_(self.weight)

    def fuse_component(
        self, features: Tensor, literals: Tensor, vectors: Tensor, weight: Tensor, bias: Tensor
    ) -> Tensor:
        """Apply an affine map to one embedding component concatenated with the literal features."""
        inputs = torch.cat([features, vectors, literals], dim=1)
        return kernels.apply_linear(inputs, weight, dtype=self.dtype) + bias


class TanhFusion(LinearFusion, name="tanh"):
    """The fusion tanh(W [e, l] + b), which LiteralE's code uses as g_lin for ComplEx and ConvE."""

    def forward(self, graph: "DGLGraph", features: Tensor) -> Tensor:
        return super().forward(graph, features).tanh()


class NoFusion(Fusion, name="none"):
    """The identity, which ignores the literals."""

    listens = range(0)
    adds_little = True

    def forward(self, graph: "DGLGraph", features: Tensor) -> Tensor:
        return features


class EdgesOnly(NoFusion, name="edges"):
    """The identity, with which literals reach the model only through literal edges."""
