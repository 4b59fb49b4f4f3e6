"""Two cross-validated classifiers that tell corruptions from observed triples.

Each returns log density ratios. A row's ratio comes from a model that was not fitted to the row.
"""

from collections.abc import Iterator

import numpy as np
import torch
from scipy.special import logit
from sklearn.ensemble import HistGradientBoostingClassifier
from torch import Generator, Tensor, nn
from torch.nn import functional

from gnnlit.cleaning.audit.dataset import AuditDataset
from gnnlit.evidence.learning.optimization import ParameterGroup, minimize_with_adam

CROSS_VALIDATION_FOLD_COUNT = 3
MAX_TRAINING_ROWS = 160_000  # for each model
_PREDICTION_CHUNK_SIZE = 1 << 16
_HIDDEN_DIM = 128
_EPOCH_COUNT = 6
_MIN_STEPS = 100
_BATCH_SIZE = 512
_LEARNING_RATE = 0.01
_WEIGHT_DECAY = 0.05
_MAX_Z_SCORE = 6.0
_MIN_FEATURE_SCALE = 1e-3
_EMPTY_TYPE_LOG_RATIO = -30


def predict_mlp_log_ratios(dataset: AuditDataset, generator: Generator) -> Tensor:
    """Estimate log p(row | corruption type) / p(row | observed) with a multi-class MLP.

    Returns:
        Out-of-fold estimates, of shape [row_count, type_count].
    """
    class_counts = dataset.class_indices.bincount().float()
    logits = torch.empty(len(dataset.labels), len(class_counts))
    all_rows = torch.ones(len(dataset.labels), dtype=torch.bool)
    for train_rows, test_rows in _iter_cross_validation_splits(dataset, all_rows, generator):
        classifier = _fit_mlp(dataset, train_rows, len(class_counts), generator)
        with torch.no_grad():
            for rows in test_rows.split(_PREDICTION_CHUNK_SIZE):
                logits[rows] = classifier(
                    dataset.features.index_select(0, rows), dataset.relations[rows]
                )
    log_densities = logits - class_counts.log()
    # A corruption type without rows has a count of 0, and so an infinite ratio.
    return (log_densities[:, 1:] - log_densities[:, :1]).nan_to_num(posinf=_EMPTY_TYPE_LOG_RATIO)


def predict_tree_log_ratios(dataset: AuditDataset, weights: Tensor, generator: Generator) -> Tensor:
    """Estimate log p(row | corruption) / p(row | observed) with gradient-boosted trees.

    The corruption types are pooled, each corruption in proportion to its `weights` [row_count].

    Returns:
        Out-of-fold estimates, of shape [row_count]. A fold's rows get 0 if its training data has
        one class only, or no feature that varies.
    """
    is_corruption = ~dataset.is_observed
    # Rejection sampling by weight is several times faster than fitting with sample weights.
    thresholds = torch.rand(len(weights), generator=generator) * weights[is_corruption].max()
    is_sampled = ~is_corruption | (thresholds < weights)
    log_ratios = torch.zeros(len(weights))
    for train_rows, test_rows in _iter_cross_validation_splits(dataset, is_sampled, generator):
        features = dataset.features[train_rows].float()
        labels = is_corruption[train_rows].numpy()
        is_varying = features.amax(0) > features.amin(0)
        if labels.all() or not labels.any() or not is_varying.any():
            continue
        classifier = HistGradientBoostingClassifier(
            max_iter=int(np.clip(len(labels) // 200, 20, 200)),
            max_bins=63,
            max_features=0.3,
            l2_regularization=5,
            early_stopping=False,
            random_state=0,
        ).fit(features[:, is_varying].numpy(), labels)
        for rows in test_rows.split(_PREDICTION_CHUNK_SIZE):
            test_features = dataset.features[rows][:, is_varying].float().numpy()
            log_odds = classifier.decision_function(test_features)
            log_ratios[rows] = torch.from_numpy(log_odds - logit(labels.mean())).float()
    return log_ratios


def _iter_cross_validation_splits(
    dataset: AuditDataset, is_trainable: Tensor, generator: Generator
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield the training and test row indices of each cross-validation fold.

    The training rows are a random sample of at most `MAX_TRAINING_ROWS` from the mask
    `is_trainable`, outside the fold. If there are none, the test rows are used for training too.
    """
    folds = dataset.folds % CROSS_VALIDATION_FOLD_COUNT
    for fold in folds.unique():
        test_rows = (folds == fold).nonzero()[:, 0]
        eligible_rows = (is_trainable & (folds != fold)).nonzero()[:, 0]
        order = torch.randperm(len(eligible_rows), generator=generator)
        train_rows = eligible_rows[order[:MAX_TRAINING_ROWS]]
        yield (train_rows if len(train_rows) else test_rows), test_rows


class _MlpClassifier(nn.Module):
    """A three-layer classifier over standardized features, with a bias for each relation."""

    def __init__(
        self,
        feature_mean: Tensor,
        feature_scale: Tensor,
        relation_count: int,
        class_count: int,
        generator: Generator,
    ) -> None:
        super().__init__()
        self.feature_mean = feature_mean
        self.feature_scale = feature_scale
        self.input_layer = _create_linear_layer(len(feature_mean), _HIDDEN_DIM, generator)
        self.relation_biases = nn.Parameter(torch.zeros(relation_count, _HIDDEN_DIM))
        self.hidden_layer = _create_linear_layer(_HIDDEN_DIM, _HIDDEN_DIM // 2, generator)
        self.output_layer = _create_linear_layer(_HIDDEN_DIM // 2, class_count, generator)

    def forward(self, features: Tensor, relations: Tensor) -> Tensor:
        """Return class logits [B, class_count] for `features` [B, F] and `relations` [B]."""
        z_scores = (features - self.feature_mean) / self.feature_scale
        hidden = self.input_layer(z_scores.clamp_(-_MAX_Z_SCORE, _MAX_Z_SCORE))
        hidden = hidden + self.relation_biases.index_select(0, relations)
        return self.output_layer(self.hidden_layer(hidden.relu()).relu())


def _fit_mlp(
    dataset: AuditDataset, train_rows: Tensor, class_count: int, generator: Generator
) -> _MlpClassifier:
    """Train a new MLP by cross-entropy to predict the class of each of `train_rows`."""
    feature_std, feature_mean = torch.std_mean(
        dataset.features[train_rows].float(), dim=0, correction=0
    )
    classifier = _MlpClassifier(
        feature_mean,
        feature_std.clamp(min=_MIN_FEATURE_SCALE),
        relation_count=int(dataset.relations.max()) + 1,
        class_count=class_count,
        generator=generator,
    )
    class_indices = dataset.class_indices

    def compute_loss(step: int) -> Tensor:
        rows = train_rows[torch.randint(len(train_rows), (_BATCH_SIZE,), generator=generator)]
        logits = classifier(dataset.features.index_select(0, rows), dataset.relations[rows])
        return functional.cross_entropy(logits, class_indices[rows])

    minimize_with_adam(
        compute_loss,
        [ParameterGroup(list(classifier.parameters()), _LEARNING_RATE)],
        step_count=max(_MIN_STEPS, _EPOCH_COUNT * len(train_rows) // _BATCH_SIZE),
        weight_decay=_WEIGHT_DECAY,
        decouple_weight_decay=True,
    )
    return classifier


def _create_linear_layer(input_dim: int, output_dim: int, generator: Generator) -> nn.Module:
    """Create an `nn.Linear` with the usual initialization, but drawn from `generator`."""
    layer = nn.utils.skip_init(nn.Linear, input_dim, output_dim)
    bound = input_dim**-0.5
    for parameter in layer.parameters():
        nn.init.uniform_(parameter, -bound, bound, generator)
    return layer
