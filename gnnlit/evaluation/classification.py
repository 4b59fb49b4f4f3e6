"""Triple classification metrics: how well scores separate true triples from false ones."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, roc_auc_score

DEFAULT_THRESHOLD = 0.5
# Scales of the per-relation regression features. Under the L2 penalty, a larger scale lets a
# relation's intercept or coefficients deviate further from the shared ones.
_RELATION_INTERCEPT_SCALE = 2.0
_RELATION_COEFFICIENT_SCALE = 0.3
_MIN_PROBABILITY = 1e-9


class LabelledScores(NamedTuple):
    """The model's outputs and the ground-truth labels of T triples.

    Attributes:
        relations: Relation ids, of shape [T].
        probabilities: Calibrated probabilities, of shape [T].
        softmax_probabilities: Of shape [T, 2]: of the tail in the tail query, and of the head in
            the head query.
        is_true: Boolean labels, of shape [T].
    """

    relations: np.ndarray
    probabilities: np.ndarray
    softmax_probabilities: np.ndarray
    is_true: np.ndarray


def compute_classification_metrics(
    test: LabelledScores, valid: LabelledScores | None
) -> dict[str, Any]:
    """Compute accuracy, ROC AUC and average precision on the labelled `test` triples.

    `accuracy` and `fitted_auc` use per-relation thresholds fitted to `valid`. Without `valid`, the
    threshold is `DEFAULT_THRESHOLD` and `fitted_auc` is absent. `auc` and `average_precision` are
    computed from the probabilities, and never depend on `valid`. A ranking metric is None if
    `test` has only one class.
    """
    has_both_classes = len(set(test.is_true)) == 2

    def compute_ranking_metric(metric: Callable[..., float], scores: np.ndarray) -> float | None:
        return float(metric(test.is_true, scores)) if has_both_classes else None

    if valid is None:
        margins = test.probabilities - DEFAULT_THRESHOLD
    else:
        margins = _predict_log_odds(test, valid)
    metrics: dict[str, Any] = {
        "accuracy": float(np.mean((margins >= 0) == test.is_true)),
        "auc": compute_ranking_metric(roc_auc_score, test.probabilities),
        "average_precision": compute_ranking_metric(average_precision_score, test.probabilities),
    }
    if valid is not None:
        metrics["fitted_auc"] = compute_ranking_metric(roc_auc_score, margins)
    metrics["labelled"] = len(test.is_true)
    return metrics


def _predict_log_odds(test: LabelledScores, valid: LabelledScores) -> np.ndarray:
    """Fit a logistic regression to `valid`, and return the log-odds [T] that `test` rows are true.

    The features are the log-probabilities, with an intercept and coefficients per relation. The L2
    penalty shrinks a relation with few rows towards the shared coefficients.
    """
    valid_count = len(valid.is_true)
    relations = np.concatenate([valid.relations, test.relations])
    probabilities = np.column_stack(
        [
            np.concatenate([valid.probabilities, test.probabilities]),
            np.concatenate([valid.softmax_probabilities, test.softmax_probabilities]),
        ]
    )
    log_probabilities = np.log(probabilities.clip(_MIN_PROBABILITY))
    log_probabilities -= log_probabilities[:valid_count].mean(0)
    one_hot_relations = sparse.eye_array(relations.max() + 1, format="csr")[relations]
    interactions = [
        one_hot_relations * (_RELATION_COEFFICIENT_SCALE * column[:, None])
        for column in log_probabilities.T
    ]
    features = sparse.hstack(
        [
            sparse.csr_array(log_probabilities),
            one_hot_relations * _RELATION_INTERCEPT_SCALE,
            *interactions,
        ],
        format="csr",
    )
    regression = LogisticRegression(solver="newton-cg").fit(features[:valid_count], valid.is_true)
    return regression.decision_function(features[valid_count:])
