"""The learned ranker: a linear model per relation, plus an optional listwise network."""

import copy
from typing import Any, Self

import torch
from torch import Tensor, nn

from gnnlit import kernels
from gnnlit.evidence.ranking_batch import RankingBatch

MAX_Z_SCORE = 8.0  # standardized features are clipped to this magnitude
MAX_STATISTICS_ROWS = 100_000
_MIN_FEATURE_SCALE = 1e-3
_MIN_LOG_SOFTMAX = -16.0


class Ranker(nn.Module):
    """Scores candidates from their standardized features x and their query's relation r.

    score = (w + w[r]) · x + network(x, the query's mean x, r)

    Args:
        feature_count: The number of feature columns.
        relation_count: The number of directed relations, 2R.
        hidden_dim: The width of the network, or 0 for a linear ranker.
    """

    feature_mean: Tensor
    feature_scale: Tensor

    def __init__(self, feature_count: int, relation_count: int, hidden_dim: int = 0) -> None:
        super().__init__()
        self.register_buffer("feature_mean", torch.zeros(feature_count))
        self.register_buffer("feature_scale", torch.ones(feature_count))
        self.shared_weights = nn.Parameter(torch.zeros(feature_count))
        self.relation_weights = nn.Parameter(torch.zeros(relation_count, feature_count))
        self.network = (
            _ListwiseNetwork(feature_count, relation_count, hidden_dim) if hidden_dim else None
        )

    @classmethod
    def from_state_dict(cls, state_dict: dict[str, Tensor]) -> Self:
        """Build a ranker in eval mode that holds the tensors of `state_dict`, inferring sizes."""
        relation_count, feature_count = state_dict["relation_weights"].shape
        hidden_dim = len(state_dict.get("network.output_weights", ()))
        with torch.device("meta"):
            ranker = cls(feature_count, relation_count, hidden_dim)
        ranker.load_state_dict(state_dict, assign=True)
        return ranker.eval()

    @property
    def feature_count(self) -> int:
        return len(self.feature_mean)

    def with_network(self, hidden_dim: int) -> Self:
        """Return a copy with a new network. Its output starts at zero, so no score changes."""
        ranker = copy.deepcopy(self)
        relation_count = len(self.relation_weights)
        ranker.network = _ListwiseNetwork(self.feature_count, relation_count, hidden_dim)
        return ranker

    def fit_standardization(self, features: Tensor) -> None:
        """Set `feature_mean` and `feature_scale` from evenly spaced rows of `features` [P, F].

        The scale is the standard deviation, raised so that no sampled value exceeds `MAX_Z_SCORE`.
        That keeps a feature that is rarely non-zero from being amplified.
        """
        sample = features[:: 1 + len(features) // MAX_STATISTICS_ROWS].float()
        if not len(sample):
            return
        mean = sample.mean(0)
        scale = sample.std(0, correction=0).maximum((sample - mean).abs().amax(0) / MAX_Z_SCORE)
        self.feature_mean.copy_(mean)
        self.feature_scale.copy_(scale.clamp(min=_MIN_FEATURE_SCALE))

    def standardize_features(self, features: Tensor, *, in_place: bool = False) -> Tensor:
        """Convert `features` [P, F] to z-scores, clipped to ±`MAX_Z_SCORE`."""
        centred = features.sub_(self.feature_mean) if in_place else features - self.feature_mean
        return centred.div_(self.feature_scale).clamp_(-MAX_Z_SCORE, MAX_Z_SCORE)

    def forward(self, batch: RankingBatch) -> Tensor:
        """Return the unnormalized score of each pair in `batch`, of shape [P]."""
        standardized = batch.with_features(self.standardize_features(batch.features))
        return self.score_standardized_batch(standardized)

    def score_standardized_batch(
        self, batch: RankingBatch, *, detach_softmax: bool = False
    ) -> Tensor:
        """Return the unnormalized score [P] of each pair, whose features are already standardized.

        Args:
            batch: The pairs.
            detach_softmax: The network reads the softmax of the linear scores. If true, no
                gradient flows back through that input.
        """
        weights = self.shared_weights + self.relation_weights.index_select(0, batch.query_relations)
        scores = _PerQueryLinear.apply(weights, batch.features, batch.query_indices)
        if self.network is None:
            return scores
        log_softmax = batch.compute_log_softmax(scores.detach() if detach_softmax else scores)
        return scores + self.network(batch, log_softmax)


class _PerQueryLinear(torch.autograd.Function):
    """Computes `(weights[query_indices] * features).sum(1)` without a [P, F] temporary."""

    @staticmethod
    def forward(ctx: Any, weights: Tensor, features: Tensor, query_indices: Tensor) -> Tensor:
        """Return the dot product [P] of each row of `features` with its query's `weights` row."""
        ctx.save_for_backward(weights, features, query_indices)
        pair_indices = torch.arange(len(features), device=weights.device)
        return kernels.compute_row_dot_products(weights, features, query_indices, pair_indices)

    @staticmethod
    def backward(ctx: Any, grad_scores: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        """Return the gradients of `weights` [B, F] and `features` [P, F], where they are needed."""
        weights, features, query_indices = ctx.saved_tensors
        grad_weights = None
        grad_features = None
        if ctx.needs_input_grad[0]:
            grad_weights = kernels.segment_weighted_sum(
                features, grad_scores, query_indices, len(weights)
            )
        if ctx.needs_input_grad[1]:
            grad_features = weights[query_indices] * grad_scores[:, None]
        return grad_weights, grad_features, None


class _ListwiseNetwork(nn.Module):
    """An MLP that scores each candidate in the context of its query's other candidates."""

    def __init__(self, feature_count: int, relation_count: int, hidden_dim: int) -> None:
        super().__init__()
        self.input_layer = nn.Linear(feature_count, hidden_dim, bias=False)
        self.context_layer = nn.Linear(feature_count, hidden_dim)
        self.log_softmax_weights = nn.Parameter(torch.zeros(hidden_dim))
        self.relation_biases = nn.Parameter(torch.zeros(relation_count, hidden_dim))
        self.hidden_layer = nn.Linear(hidden_dim, hidden_dim)
        self.output_weights = nn.Parameter(torch.zeros(hidden_dim))

    def forward(self, batch: RankingBatch, log_softmax: Tensor) -> Tensor:
        """Return a residual score for each pair, of shape [P].

        The first layer reads the pair's features, its `log_softmax` [P] under the linear model,
        its query's softmax-weighted mean features, and a bias for the query's relation.
        """
        context = self.context_layer(batch.compute_expectations(batch.features, log_softmax))
        context = context + self.relation_biases.index_select(0, batch.query_relations)
        hidden = context.index_select(0, batch.query_indices)
        hidden.addmm_(batch.features, self.input_layer.weight.T)
        hidden.addr_(log_softmax.clamp(_MIN_LOG_SOFTMAX, 0) / 4 + 1, self.log_softmax_weights)
        return self.hidden_layer(hidden.relu_()).relu_() @ self.output_weights
