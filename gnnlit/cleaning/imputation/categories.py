"""Classification of a categorical attribute, with a calibrated probability."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from gnnlit.cleaning.imputation.dataset import ImputationDataset
from gnnlit.cleaning.imputation.forest import iter_forest_weights, normalise_row_sums
from gnnlit.cleaning.imputation.ridge import predict_with_ridge

MAX_FREQUENT_CANDIDATES = 24  # the most frequent classes are candidates for every row
MAX_RARE_CANDIDATES = 8  # further candidates per row, from its indicators' votes
LOG_EPSILON = 0.003  # added to a probability before its logarithm is taken


class CategoryPredictions(NamedTuple):
    """Out-of-fold predictions for each row of a dataset. An entity may have several true values."""

    codes: np.ndarray
    probability: np.ndarray
    # One per stored value, aligned with `CategoricalAttribute.codes`. It is 0 if the entity also
    # has the predicted value.
    outlier_scores: np.ndarray
    error: float  # the fraction of the observed entities that lack their predicted value
    baseline_error: float  # of predicting the most frequent value
    is_baseline: bool


def predict_categories(dataset: ImputationDataset) -> CategoryPredictions:
    """Predict the attribute by the model, or by the most frequent value if that is as accurate."""
    category = dataset.features.literals.categories[dataset.attribute]
    observed_count = dataset.observed_count
    label_rows = np.searchsorted(dataset.observed_entities, category.entities)
    label_codes = category.codes.copy()  # SciPy cannot index with a tensor's memory
    shape = len(dataset), len(category.values)
    labels = sparse.csr_array((np.ones(len(label_rows)), (label_rows, label_codes)), shape)
    class_frequencies = labels.sum(0) / observed_count

    rows, codes, candidate_features = _build_candidates(dataset, labels, class_frequencies)
    is_true = labels[rows, codes] > 0
    logits = _fit_predict_logits(candidate_features, is_true[rows < observed_count])
    top_candidates = pd.Series(logits).groupby(rows).idxmax().to_numpy()
    is_correct = is_true[top_candidates[:observed_count]]
    error = float(1 - is_correct.mean())

    mode = class_frequencies.argmax()
    mode_frequency = class_frequencies[mode]
    baseline_error = float(1 - mode_frequency)
    if baseline_error <= error:
        smoothed_frequency = (mode_frequency * observed_count + 0.5) / (observed_count + 1)
        has_mode = labels[label_rows, np.full_like(label_rows, mode)] > 0
        outlier_scores = _compute_outlier_scores(class_frequencies[label_codes], mode_frequency)
        return CategoryPredictions(
            codes=np.full(len(dataset), mode),
            probability=np.full(len(dataset), smoothed_frequency),
            outlier_scores=np.where(has_mode, 0.0, outlier_scores),
            error=baseline_error,
            baseline_error=baseline_error,
            is_baseline=True,
        )

    probabilities = sparse.csr_array((expit(logits), (rows, codes)), shape)
    outlier_scores = _compute_outlier_scores(
        probabilities[label_rows, label_codes], expit(logits[top_candidates])[label_rows]
    )
    # Ranking first is evidence too, so the top candidates are recalibrated among themselves.
    calibrated_logits = _fit_predict_logits(logits[top_candidates, None], is_correct)
    return CategoryPredictions(
        codes=codes[top_candidates],
        probability=expit(calibrated_logits),
        outlier_scores=np.where(is_correct[label_rows], 0.0, outlier_scores),
        error=error,
        baseline_error=baseline_error,
        is_baseline=False,
    )


def _build_candidates(
    dataset: ImputationDataset, labels: sparse.csr_array, class_frequencies: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Select candidate classes for each row, and compute the features for stacking.

    The features are the out-of-fold scores of ridge regression, indicator votes and a forest, the
    class prior, the row's maximum of each of those, and whether the class is rare.

    Args:
        dataset: The rows and their features.
        labels: The multi-hot true classes, [row_count, class_count].
        class_frequencies: The fraction of the observed rows that have each class, [class_count].

    Returns:
        Each candidate's row (ascending), class code and feature vector.
    """
    observed_labels = labels[: dataset.observed_count]
    frequent_codes = np.argsort(-class_frequencies, kind="stable")[:MAX_FREQUENT_CANDIDATES]
    targets = observed_labels[:, frequent_codes].toarray()
    ridge_scores = predict_with_ridge(dataset, targets)
    votes = _compute_class_votes(dataset, labels)
    forest_features = np.hstack(
        [ridge_scores[0], votes[:, frequent_codes].toarray(), dataset.select_tree_features(targets)]
    )
    forest_probabilities = sparse.vstack(
        [weights @ observed_labels for weights in iter_forest_weights(forest_features, targets)],
        "csr",
    )

    rows, codes = _select_candidates(votes, frequent_codes)
    frequent_indices = pd.Index(frequent_codes).get_indexer(codes)
    is_rare = frequent_indices < 0
    candidate_votes = votes[rows, codes]
    columns = [
        *(
            np.where(is_rare, candidate_votes, scores[rows, frequent_indices])
            for scores in ridge_scores
        ),
        np.log(candidate_votes + LOG_EPSILON),
        np.log(forest_probabilities[rows, codes] + LOG_EPSILON),
        np.log(class_frequencies[codes] + LOG_EPSILON),
    ]
    candidate_scores = pd.DataFrame(np.column_stack(columns))
    row_maxima = candidate_scores.groupby(rows).transform("max")
    return rows, codes, np.column_stack([candidate_scores, row_maxima, is_rare])


def _select_candidates(
    votes: sparse.csr_array, frequent_codes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Pair each row with all `frequent_codes` and its top-voted other classes, as (rows, codes).

    `votes` has shape [row_count, class_count]. The result is sorted by row.
    """
    entries = votes.tocoo()
    voted = pd.DataFrame({"row": entries.row, "code": entries.col, "vote": entries.data})
    rare = voted[~voted["code"].isin(frequent_codes)]
    rare = rare.sort_values("vote", ascending=False, kind="stable")
    frequent = pd.MultiIndex.from_product(
        [range(votes.shape[0]), frequent_codes], names=["row", "code"]
    ).to_frame(index=False)
    candidates = pd.concat([frequent, rare.groupby("row").head(MAX_RARE_CANDIDATES)])
    rows, codes = candidates.sort_values("row", kind="stable")[["row", "code"]].to_numpy().T
    return rows, codes


def _compute_class_votes(dataset: ImputationDataset, labels: sparse.csr_array) -> sparse.csr_array:
    """Compute each row's out-of-fold class distribution from its indicators, [rows, classes].

    An indicator votes for the class distribution of the training rows that have it. Its weight
    grows with the probability that two of those rows have the same class.
    """
    indicators = dataset.indicators.matrix
    fold_votes = []
    fold_rows = []
    for train_mask, predict_mask in dataset.iter_folds():
        class_counts = sparse.csr_array(indicators[train_mask].T @ labels[train_mask])
        totals = class_counts.sum(1)
        agreement = (class_counts.power(2).sum(1) - totals + 0.5) / (totals * (totals - 1) + 2)
        weights = sparse.diags_array(agreement**3 / np.maximum(totals, 1))
        fold_votes.append(indicators[predict_mask] @ weights @ class_counts)
        fold_rows.append(np.flatnonzero(predict_mask))
    votes = sparse.vstack(fold_votes, "csr")[np.argsort(np.concatenate(fold_rows))]
    return normalise_row_sums(votes)


def _fit_predict_logits(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Fit logistic regression to the Boolean `labels` of the first rows, and return all logits.

    If the labels are all equal, every row gets their smoothed log odds.
    """
    if labels.all() or not labels.any():
        return np.full(len(features), np.log((labels.sum() + 0.5) / ((~labels).sum() + 0.5)))
    features = StandardScaler().fit_transform(features)
    model = LogisticRegression(solver="newton-cholesky").fit(features[: len(labels)], labels)
    return model.decision_function(features)


def _compute_outlier_scores(
    stored_probabilities: np.ndarray, predicted_probabilities: np.ndarray | float
) -> np.ndarray:
    """Score each stored class by how much likelier the predicted one is: 1 at a ratio of ten.

    This puts the scores on the scale of the numeric attributes' outlier scores.
    """
    return np.sqrt(0.1 * predicted_probabilities / np.maximum(stored_probabilities, 1e-3))
