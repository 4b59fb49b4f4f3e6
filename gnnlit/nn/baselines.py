"""The LiteralE paper's baselines, which use numeric literals in the score or in the loss."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from gnnlit import kernels
from gnnlit.errors import GnnlitError
from gnnlit.nn.part import Part, Sizes
from gnnlit.nn.terms import PairTerm
from gnnlit.settings import Settings

if TYPE_CHECKING:
    from gnnlit.features.inputs import Inputs

MIN_VARIANCE = 1e-12


class KBLN(PairTerm, name="kbln"):
    """KBLN's radial basis functions of attribute differences (García-Durán and Niepert 2018).

    score += Σ_d w[r, d] · exp(-(l[h, d] - l[t, d] - c[d])² / σ²[d]), over the attributes d that
    both entities have.
    """

    reads_edges = False
    values: Tensor
    centres: Tensor
    variances: Tensor

    def __init__(self, sizes: Sizes, settings: Settings) -> None:
        super().__init__(sizes, settings)
        self.weight = nn.Parameter(torch.zeros(self.relation_rows, sizes.attributes))
        self.register_buffer("centres", torch.zeros(sizes.attributes))
        self.register_buffer("variances", torch.ones(sizes.attributes))

    def embeddings(self) -> list[Tensor]:
        return [self.weight]

    def read(self, inputs: "Inputs") -> None:
        """Cache the entities' normalised numeric attributes in a buffer that is not saved."""
        values = _get_normalised_attributes(inputs).to(self.weight)
        self.register_buffer("values", values, persistent=False)

    def prepare(self, inputs: "Inputs") -> None:
        """Set each attribute's RBF centre and variance to those of head - tail in training."""
        heads, _, tails = torch.tensor(inputs.train).T
        for attribute_index, column in enumerate(self.values.T):
            differences = column[heads] - column[tails]
            differences = differences[~differences.isnan()]
            if len(differences) > 1:
                variance = differences.var(correction=0)
                self.centres[attribute_index] = differences.mean()
                self.variances[attribute_index] = variance.clamp(min=MIN_VARIANCE)

    def forward(self, scores: Tensor, heads: Tensor, relations: Tensor) -> Tensor:
        """Add to `scores` [B, N] the weighted RBF similarity of each attribute difference."""
        weights = self.weight.index_select(0, relations % len(self.weight))
        # In a head query, `heads` holds the triple's tail, so the difference changes sign.
        is_directed = self.settings.protocol == "standard"
        is_head_query = (relations >= self.sizes.relations // 2) & is_directed
        expected_differences = torch.where(is_head_query[:, None], -self.centres, self.centres)
        expected_values = self.values[heads] - expected_differences
        return scores + kernels.compute_rbf_scores(
            expected_values, weights, self.values, self.variances
        )


class MTKGNN(Part):
    """MT-KGNN's auxiliary task: regress an entity's numeric attributes (Tay et al. 2017)."""

    HIDDEN_DIM = 100
    values: Tensor

    def __init__(self, sizes: Sizes, settings: Settings) -> None:
        super().__init__(sizes, settings)
        self.attributes = self.embedding(sizes.attributes)
        self.networks = nn.ModuleList(
            nn.Sequential(
                nn.Linear(2 * settings.dim, self.HIDDEN_DIM),
                nn.Tanh(),
                nn.Linear(self.HIDDEN_DIM, 1),
            )
            for _ in ("head", "tail")
        )

    def embeddings(self) -> list[Tensor]:
        return [self.attributes]

    def read_inputs(self, inputs: "Inputs") -> None:
        """Cache the normalised attributes, the regression targets, in a non-persistent buffer."""
        values = _get_normalised_attributes(inputs).to(self.attributes)
        self.register_buffer("values", values, persistent=False)

    def compute_loss(self, entity_ids: Tensor, entity_embeddings: Tensor) -> Tensor:
        """Return the sum of the heads' and the tails' mean squared error of attribute regression.

        Each entity's target is one of its non-missing attributes, sampled uniformly.

        Args:
            entity_ids: Heads and tails, of shape [2, B].
            entity_embeddings: Their embeddings, of shape [2, B, H].
        """
        loss = entity_embeddings.new_zeros(())
        for network, values, embeddings in zip(
            self.networks, self.values[entity_ids], entity_embeddings, strict=True
        ):
            priorities = torch.rand_like(values) + (~values.isnan()).to(values.dtype)
            attribute_ids = priorities.argmax(1)
            targets = values.gather(1, attribute_ids[:, None])
            attribute_embeddings = self.attributes.index_select(0, attribute_ids)
            predictions = network(torch.cat([embeddings, attribute_embeddings], dim=1))
            has_target = ~targets.isnan()
            errors = (predictions - targets.nan_to_num()).square().where(has_target, 0)
            loss = loss + errors.sum() / has_target.sum().clamp(min=1)
        return loss


def _get_normalised_attributes(inputs: "Inputs") -> Tensor:
    """Return the numeric attributes [N, attribute_count], scaled to [0, 1]; NaN if missing."""
    if not inputs.space.scales:
        raise GnnlitError(
            "The baselines require numeric or date attributes, and none are in use. Pass some "
            "with --literals, and keep numbers among the modalities."
        )
    return torch.from_numpy(inputs.encoded.positions[:, : len(inputs.space.scales)])
