"""The base class of model parts, and the graph sizes that determine their parameter shapes."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import torch
from torch import Tensor, nn

from gnnlit.roles import Role
from gnnlit.settings import Settings

if TYPE_CHECKING:
    from gnnlit.features.inputs import Inputs

IDENTITY_INIT_STD = 1e-3


@dataclass(frozen=True)
class Sizes:
    """The counts and feature dimensions that determine a model's parameter shapes."""

    entities: int
    relations: int  # with the reciprocals: twice the number in the data
    literals: int = 0  # columns of graph.ndata["literals"]
    vectors: int = 0  # columns of graph.ndata["vectors"]
    literal_edge_types: int = 0  # their IDs follow those of the relations
    attributes: int = 0  # numeric attributes, which the baselines read

    @classmethod
    def from_inputs(cls, inputs: "Inputs") -> Self:
        """Read the sizes from a graph's encoded model inputs."""
        return cls(
            entities=inputs.entity_count,
            relations=2 * inputs.relation_count,
            literals=inputs.encoded.literals.shape[1],
            vectors=inputs.encoded.vectors.shape[1],
            literal_edge_types=inputs.neighbourhoods.edge_type_count,
            attributes=len(inputs.space.scales),
        )

    @property
    def edge_types(self) -> int:
        """The number of edge types: relations, their reciprocals and literal edge types."""
        return self.relations + self.literal_edge_types


class Part(Role, nn.Module):
    """A component of a model. `class Custom(Decoder, name="custom")` allows `decoder="custom"`."""

    def __init__(self, sizes: Sizes, settings: Settings) -> None:
        super().__init__()
        self.sizes = sizes
        self.settings = settings.to_model_settings()
        self.bind_settings(settings)

    @property
    def dtype(self) -> torch.dtype:
        """The precision of matrix products. In eval mode it is always float32."""
        uses_bfloat16 = self.training and self.settings.precision == "bf16"
        return torch.bfloat16 if uses_bfloat16 else torch.float32

    @property
    def relation_rows(self) -> int:
        """The row count of a relation table: one row per direction, unless the two are tied."""
        is_tied = self.settings.protocol == "undirected" or not self.settings.reciprocal
        return self.sizes.relations // 2 if is_tied else self.sizes.relations

    def embedding(self, rows: int, width: int | None = None) -> nn.Parameter:
        """Create an embedding table [rows, width or dim], initialised by the setting `init`."""
        table = torch.empty(rows, width or self.settings.dim)
        if self.settings.init == "xavier":
            return nn.Parameter(nn.init.xavier_normal_(table))
        if self.settings.init == "positive":  # each half of an entity embedding has norm about 1
            return nn.Parameter(table.uniform_(0, (6 / self.settings.dim) ** 0.5))
        std = 1 if self.settings.init == "normal" else IDENTITY_INIT_STD
        return nn.Parameter(nn.init.normal_(table, std=std))

    def embeddings(self) -> list[Tensor]:
        """Return this part's embedding tables, which are trained at `learning_rate`."""
        return []

    def split_weights(self) -> tuple[list[Tensor], list[Tensor]]:
        """Partition the parameters, those of submodules included, into embeddings and the rest."""
        parts = [module for module in self.modules() if isinstance(module, Part)]
        tables_by_id = {id(table): table for part in parts for table in part.embeddings()}
        network_parameters: list[Tensor] = [
            parameter for parameter in self.parameters() if id(parameter) not in tables_by_id
        ]
        return list(tables_by_id.values()), network_parameters
