"""Fitting of one ranker, by each positive's log-probability against its query's negatives."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from gnnlit.evidence.learning.dataset import NEGATIVE_LABEL, RankingDataset
from gnnlit.evidence.learning.optimization import ParameterGroup, minimize_with_adam
from gnnlit.evidence.ranker import Ranker

# Added to each positive's probability in the loss. A positive that is much less probable than this
# gives almost no gradient, just as it contributes almost nothing to the MRR.
PROBABILITY_OFFSET = 0.03
NETWORK_HIDDEN_DIM = 64
MIN_NETWORK_POSITIVES = 500  # with fewer, a ranker stays linear
_ADAM_BETAS = (0.9, 0.99)


@dataclass(frozen=True)
class RankerHyperparameters:
    """The step count, learning rates and priors for fitting a ranker.

    A penalty multiplies the squared change of each weight, in units of one positive's loss.
    """

    epoch_count: int = 4
    queries_per_step: int = 64
    min_steps: int = 40
    max_steps: int = 700
    linear_learning_rate: float = 0.01
    network_learning_rate: float = 0.004
    shared_weight_penalty: float = 1.0
    relation_weight_penalty: float = 10.0
    network_penalty: float = 1.0


def create_linear_ranker(dataset: RankingDataset, relation_count: int) -> Ranker:
    """Create a ranker with zero weights that standardizes the features of `dataset`.

    `relation_count` excludes the reciprocal relations.
    """
    features = dataset.batch.features
    ranker = Ranker(features.shape[1], 2 * relation_count)
    ranker.fit_standardization(features)
    return ranker


def fit_ranker(
    ranker: Ranker,
    dataset: RankingDataset,
    is_target: Tensor,
    hyperparameters: RankerHyperparameters,
) -> Ranker:
    """Train `ranker` in place to rank each target above its query's negatives, and return it.

    The weights are regularized towards their initial values.

    Args:
        ranker: The ranker, with its initial weights.
        dataset: The labelled pairs.
        is_target: A mask [P] of the positives to train on. The loss ignores the other positives.
        hyperparameters: The step count, learning rates and priors.
    """
    target_count = int(is_target.sum())
    if not target_count:
        return ranker
    # Relabelled: 1 for a target, and 0 for any other positive.
    dataset = replace(
        dataset, labels=torch.where(dataset.is_positive, is_target.long(), NEGATIVE_LABEL)
    )
    query_indices = dataset.find_queries_containing(is_target)
    minibatches = query_indices[torch.randperm(len(query_indices))].split(
        hyperparameters.queries_per_step
    )
    step_count = min(
        max(hyperparameters.epoch_count * len(minibatches), hyperparameters.min_steps),
        hyperparameters.max_steps,
    )
    epoch_count = math.ceil(step_count / len(minibatches))
    order = torch.cat([torch.randperm(len(minibatches)) for _ in range(epoch_count)]).tolist()
    log_offset = torch.tensor(PROBABILITY_OFFSET).log()

    def compute_loss(step: int) -> Tensor:
        minibatch = dataset.select_queries(minibatches[order[step]])
        ranker.standardize_features(minibatch.batch.features, in_place=True)
        scores = ranker.score_standardized_batch(minibatch.batch, detach_softmax=True)
        margins = minibatch.compute_margins(scores)[minibatch.labels == 1]
        losses = -functional.logsigmoid(margins).logaddexp(log_offset)
        return losses.sum() * len(minibatches) / target_count

    groups = build_parameter_groups(ranker, hyperparameters, target_count)
    minimize_with_adam(compute_loss, groups, step_count, betas=_ADAM_BETAS)
    return ranker


def build_parameter_groups(
    ranker: Ranker, hyperparameters: RankerHyperparameters, target_count: int
) -> list[ParameterGroup]:
    """Assign each parameter of `ranker` its learning rate and prior.

    The loss is a mean over `target_count` positives, so the priors are divided by that count.
    """
    groups = [
        ParameterGroup(
            [ranker.shared_weights],
            hyperparameters.linear_learning_rate,
            prior_precision=hyperparameters.shared_weight_penalty * 2 / target_count,
        ),
        ParameterGroup(
            [ranker.relation_weights],
            hyperparameters.linear_learning_rate,
            prior_precision=hyperparameters.relation_weight_penalty * 2 / target_count,
        ),
    ]
    if ranker.network is not None:
        groups.append(
            ParameterGroup(
                list(ranker.network.parameters()),
                hyperparameters.network_learning_rate,
                prior_precision=hyperparameters.network_penalty * 2 / target_count,
            )
        )
    return groups
