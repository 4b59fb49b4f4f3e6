"""Ridge regression, which sums many weak features, such as a user's likes or a text's words."""

import numpy as np
from scipy import sparse
from sklearn.linear_model import Ridge

from gnnlit.cleaning.imputation.dataset import ImputationDataset

RIDGE_PENALTIES = (0.3, 1.0, 3.0, 10.0)


def predict_with_ridge(dataset: ImputationDataset, targets: np.ndarray) -> list[np.ndarray]:
    """Compute out-of-fold ridge predictions from the sparse features and each embedding table.

    Args:
        dataset: The rows and their features.
        targets: Shape [observed_count, target_count].

    Returns:
        An array of shape [row_count, target_count] per feature set, the sparse features first.
    """
    padded_targets = np.pad(targets, [(0, len(dataset.missing_entities)), (0, 0)])
    return [
        _predict_out_of_fold(dataset, matrix, padded_targets)
        for matrix in (dataset.linear_features, *dataset.embeddings)
    ]


def _predict_out_of_fold(
    dataset: ImputationDataset, matrix: np.ndarray | sparse.csr_array, targets: np.ndarray
) -> np.ndarray:
    """Select the ridge penalty on two of four folds, and predict every row out of fold with it."""
    validation_folds = list(dataset.iter_folds(4))[-2:]

    def predict_fold(is_train: np.ndarray, is_predicted: np.ndarray, penalty: float) -> np.ndarray:
        ridge = Ridge(penalty, tol=1e-2).fit(matrix[is_train], targets[is_train])
        return ridge.predict(matrix[is_predicted]).reshape(is_predicted.sum(), -1)

    def compute_validation_error(penalty: float) -> float:
        return sum(
            np.square(predict_fold(is_train, is_valid, penalty) - targets[is_valid]).sum()
            for is_train, is_valid in validation_folds
        )

    best_penalty = min(RIDGE_PENALTIES, key=compute_validation_error)
    predictions = np.empty(targets.shape)
    for is_train, is_predicted in dataset.iter_folds():
        predictions[is_predicted] = predict_fold(is_train, is_predicted, best_penalty)
    return predictions
