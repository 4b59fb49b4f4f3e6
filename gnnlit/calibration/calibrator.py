"""The model that converts an answer's softmax probability to the probability that it is true.

A softmax sums to 1, but a query may be missing no answer, one, or many. Three parameters, which a
network predicts for each query, account for that:

    P(true) = missing_probability · (1 − (1 − softmax ^ sharpness) ^ draw_count)
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from gnnlit.evidence.ranker import Ranker
from gnnlit.evidence.ranking_batch import RankingBatch

SUMMARY_COLUMN_COUNT = 4  # the columns that `summarise_queries` adds to the mean features
MIN_LOG_SOFTMAX = -60
_MAX_LOG_SOFTMAX = -1e-6
_MAX_LOG_DRAW_COUNT = 10
_HIDDEN_DIM = 48


class CalibrationParameters(NamedTuple):
    """The probability model's parameters, as tensors of equal shape with one element per query.

    Attributes:
        log_missing_probability: The log-probability that the query has a missing answer among its
            retrieved candidates.
        log_draw_count: If it has, the log of how many times an answer is drawn from the softmax.
        sharpness: The exponent of the softmax probabilities, from 0.5 to 1.5.
    """

    log_missing_probability: Tensor
    log_draw_count: Tensor
    sharpness: Tensor

    @classmethod
    def allocate(cls, count: int) -> Self:
        """Create uninitialized parameters for `count` queries."""
        return cls(*torch.empty(3, count))

    @classmethod
    def concatenate(cls, batches: Sequence[Self]) -> Self:
        """Concatenate the parameters of several batches of queries."""
        return cls(*(torch.cat(tensors) for tensors in zip(*batches, strict=True)))

    def select(self, rows: Tensor) -> Self:
        """Return the parameters of the queries at `rows`, which are indices or a mask."""
        return type(self)(*(tensor[rows] for tensor in self))

    def assign_rows(self, rows: Tensor, source: Self) -> None:
        """Overwrite the parameters of the queries at `rows` with `source`."""
        for tensor, source_tensor in zip(self, source, strict=True):
            tensor[rows] = source_tensor

    def unsqueeze(self) -> Self:
        """Return views of shape [B, 1], which broadcast over each query's candidates."""
        return type(self)(*(tensor[:, None] for tensor in self))

    @property
    def log_expected_count(self) -> Tensor:
        """The log of about how many answers are missing; it makes queries' scores comparable."""
        return self.log_missing_probability + self.log_draw_count

    def compute_log_probabilities(self, log_softmax: Tensor) -> Tensor:
        """Convert candidates' `log_softmax` to the log-probabilities that they are true answers.

        P(true) = missing_probability · (1 − (1 − softmax ^ sharpness) ^ draw_count). `log_softmax`
        broadcasts with the parameters.
        """
        sharpened = (log_softmax * self.sharpness).clamp(MIN_LOG_SOFTMAX, _MAX_LOG_SOFTMAX).exp()
        log_never_drawn = self.log_draw_count.exp() * torch.log1p(-sharpened)
        return self.log_missing_probability + (-torch.expm1(log_never_drawn)).log()


class ProbabilityCalibrator(nn.Module):
    """An MLP that predicts a query's `CalibrationParameters` from its summary and its relation.

    Args:
        feature_count: The number of columns that `summarise_queries` returns.
        relation_count: The number of directed relations, 2R.
    """

    log_max_probabilities: Tensor  # [2R]: each relation's cap on `log_missing_probability`

    def __init__(self, feature_count: int, relation_count: int) -> None:
        super().__init__()
        self.register_buffer("log_max_probabilities", torch.zeros(relation_count))
        self.input_layer = nn.Linear(feature_count, _HIDDEN_DIM)
        self.relation_biases = nn.Parameter(torch.zeros(relation_count, _HIDDEN_DIM))
        self.hidden_layer = nn.Linear(_HIDDEN_DIM, _HIDDEN_DIM)
        self.output_layer = nn.Linear(_HIDDEN_DIM + feature_count, 3)
        nn.init.zeros_(self.output_layer.weight)
        nn.init.zeros_(self.output_layer.bias)

    @classmethod
    def from_state_dict(cls, state_dict: dict[str, Tensor]) -> Self:
        """Build a calibrator in eval mode that holds `state_dict`'s tensors, inferring sizes."""
        feature_count = state_dict["input_layer.weight"].shape[1]
        relation_count = len(state_dict["relation_biases"])
        with torch.device("meta"):
            calibrator = cls(feature_count, relation_count)
        calibrator.load_state_dict(state_dict, assign=True)
        return calibrator.eval()

    def forward(self, summaries: Tensor, relations: Tensor) -> CalibrationParameters:
        """Predict the parameters of B queries from `summaries` [B, F] and `relations` [B]."""
        hidden = self.input_layer(summaries) + self.relation_biases.index_select(0, relations)
        hidden = self.hidden_layer(hidden.relu()).relu()
        outputs = self.output_layer(torch.cat([hidden, summaries], dim=1))
        raw_missing, raw_draw_count, raw_sharpness = outputs.T
        log_missing_probability = functional.logsigmoid(2 * raw_missing - 1)
        return CalibrationParameters(
            log_missing_probability.minimum(self.log_max_probabilities[relations]),
            functional.softplus(2 * raw_draw_count - 1).clamp(max=_MAX_LOG_DRAW_COUNT),
            1 + raw_sharpness.tanh() / 2,
        )


def summarise_queries(
    inductive_ranker: Ranker, batch: RankingBatch, is_unseen_head: Tensor
) -> tuple[Tensor, Tensor]:
    """Compute the calibrator's input for each query, from the inductive ranker's softmax.

    A summary holds the softmax-weighted means of the F standardized features, the log-softmax and
    the softmax; then the log of the softmax denominator, and `is_unseen_head`. The last four are
    rescaled to about unit size.

    Args:
        inductive_ranker: Reads the first F columns of `batch.features`.
        batch: The candidates of B queries.
        is_unseen_head: A mask [B] of the queries whose entity was not seen in training.

    Returns:
        The summaries, of shape [B, F + 4], and each pair's log-softmax, of shape [P].
    """
    features = batch.features[:, : inductive_ranker.feature_count]
    batch = batch.with_features(inductive_ranker.standardize_features(features))
    scores = inductive_ranker.score_standardized_batch(batch)
    log_softmax = batch.compute_log_softmax(scores)
    confidence_features = torch.stack(
        [log_softmax.clamp(-20, 0) / 2, log_softmax.clamp(max=0).exp()], dim=1
    )
    columns = [
        batch.compute_expectations(batch.features, log_softmax),
        batch.compute_expectations(confidence_features, log_softmax),
        batch.compute_log_normalizers(scores)[:, None] / 4,
        torch.where(is_unseen_head, 3.0, 0.0)[:, None],
    ]
    return torch.cat(columns, dim=1), log_softmax
