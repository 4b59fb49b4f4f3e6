"""The rows, cross-validation folds and feature matrices for predicting one attribute."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import normalize

from gnnlit.cleaning.imputation.features import ImputationFeatures, Indicators
from gnnlit.cleaning.imputation.group_statistics import compute_group_means
from gnnlit.features.numbers import NumericScale

FOLD_COUNT = 10
MIN_OBSERVED_VALUES = 10  # fewer held-out values cannot calibrate a 90% interval
MAX_SELECTED_COLUMNS = 20  # per block of tree features
MIN_FEATURE_SUPPORT = 5  # observed rows in which a tree feature must be non-zero
VALUE_BLOCK_NORM = 0.7  # of the attribute-value block, where each TF-IDF block has norm 1


class NumericCovariates(NamedTuple):
    """The numeric values of each row's entity and of its neighbours, in coordinate format.

    A covariate is one (relation, attribute) pair, or one attribute of the entity itself. A row has
    an entry for each neighbour that has the attribute.
    """

    rows: np.ndarray
    covariate_ids: np.ndarray  # consecutive from 0
    values: np.ndarray

    @property
    def covariate_count(self) -> int:
        return self.covariate_ids.max(initial=-1) + 1


@dataclass(frozen=True, eq=False)
class ImputationDataset:
    """The supervised task for one attribute. Its rows are the observed entities, then the missing.

    A row's target value is never among its features, so an observed entity is predicted as if its
    value were missing.

    Attributes:
        features: The features of all entities.
        attribute: The attribute to predict.
        observed_entities: The sorted IDs of the entities that have a value.
        missing_entities: The IDs of the entities whose value is to be imputed.
        uses_other_numbers: Whether an entity's other numeric attributes are features.
    """

    features: ImputationFeatures
    attribute: str
    observed_entities: np.ndarray
    missing_entities: np.ndarray
    uses_other_numbers: bool = True

    @cached_property
    def entities(self) -> np.ndarray:
        """The entity ID of each row."""
        return np.concatenate([self.observed_entities, self.missing_entities])

    @property
    def observed_count(self) -> int:
        return len(self.observed_entities)

    def __len__(self) -> int:
        return len(self.entities)

    def iter_folds(self, fold_count: int = FOLD_COUNT) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield (train_mask, predict_mask) over the rows, so that each is predicted out of fold.

        The rows with a missing value, if any, form the first fold and train on all observed rows.
        """
        fold_ids = np.full(len(self), -1)
        permutation = np.random.default_rng(0).permutation(self.observed_count)
        fold_ids[: self.observed_count] = permutation % fold_count
        for fold_id in np.unique(fold_ids):
            yield (fold_ids >= 0) & (fold_ids != fold_id), fold_ids == fold_id

    @cached_property
    def indicators(self) -> Indicators:
        """The one-hop and two-hop indicators of two or more rows, except the target attribute's."""
        one_hop = self.features.indicators
        two_hop = self.features.two_hop_indicators
        blocks = [one_hop.matrix[self.entities], two_hop.matrix[self.entities]]
        relations = np.concatenate([one_hop.relations, two_hop.relations])
        matrix = self._mask_categories(sparse.hstack(blocks, "csr"), relations)
        is_target = relations == self.features.get_attribute_relation(self.attribute)
        is_used = ~is_target & (matrix.sum(0) > 1)
        return Indicators(matrix[:, is_used], relations[is_used])

    @cached_property
    def other_numbers(self) -> np.ndarray:
        """Each row's transformed numeric values; NaN for the target and for masked values."""
        if not self.uses_other_numbers:
            return np.empty((len(self), 0))
        numbers = self.features.transformed_numbers[self.entities]
        is_target = np.array(self.features.literals.attributes, object) == self.attribute
        numbers[:, is_target] = np.nan
        numbers[self._sample_missingness_mask(np.isfinite(numbers), seed=1)] = np.nan
        return numbers

    @cached_property
    def covariates(self) -> NumericCovariates:
        """The transformed numeric values of each row's neighbours, and its `other_numbers`."""
        numbers = self.features.transformed_numbers
        edges = self.features.edges
        entity_rows = np.full(self.features.entity_count, -1)
        entity_rows[self.entities] = np.arange(len(self))
        entities, relations, neighbours = edges[entity_rows[edges[:, 0]] >= 0].T

        edge_indices, neighbour_columns = np.isfinite(numbers)[neighbours].nonzero()
        neighbour_keys = (relations[edge_indices] + 1) * numbers.shape[1] + neighbour_columns
        neighbour_values = numbers[neighbours[edge_indices], neighbour_columns]
        self_rows, self_columns = np.isfinite(self.other_numbers).nonzero()
        keys = np.concatenate([neighbour_keys, self_columns])
        return NumericCovariates(
            rows=np.concatenate([entity_rows[entities[edge_indices]], self_rows]),
            covariate_ids=np.unique(keys, return_inverse=True)[1],
            values=np.concatenate([neighbour_values, self.other_numbers[self_rows, self_columns]]),
        )

    @cached_property
    def linear_features(self) -> sparse.csr_array:
        """The sparse design matrix of a linear model: edges, degrees, words and other values.

        The blocks have similar norms, so that a hundred edges do not outweigh one category.
        """
        matrix, relations = self.indicators
        is_edge = relations < self.features.relation_count
        count_blocks = [
            matrix[:, is_edge],
            self.features.degrees[self.entities].log1p(),
            self.features.words[self.entities],
        ]
        count_blocks = [block[:, (block > 0).sum(0) > 1] for block in count_blocks]
        tfidf_blocks = [
            TfidfTransformer().fit_transform(block) for block in count_blocks if block.shape[1]
        ]
        binned_numbers = [
            sparse.csr_array(NumericScale.fit_quantile(column).encode(column))
            for column in self.other_numbers.T
        ]
        value_block = sparse.hstack([matrix[:, ~is_edge], *binned_numbers], "csr")
        value_norm = np.sqrt(value_block.power(2).sum(1).mean()) or 1
        value_block = value_block * (VALUE_BLOCK_NORM / value_norm)
        padding = sparse.csr_array((len(self), 1))  # an estimator needs at least one column
        return sparse.csr_array(sparse.hstack([*tfidf_blocks, value_block, padding]))

    @property
    def embeddings(self) -> list[np.ndarray]:
        """The rows' unit-length vectors from each non-empty embedding table."""
        return [
            normalize(table[self.entities]) for table in self.features.embeddings if table.shape[1]
        ]

    def select_tree_features(self, targets: np.ndarray) -> np.ndarray:
        """Build dense features for a tree model: covariate means, degrees and indicators.

        Args:
            targets: Shape [observed_count, target_count]. Each of the three blocks keeps the
                columns that correlate best with them.
        """
        rows, covariate_ids, values = self.covariates
        shape = len(self), self.covariates.covariate_count
        ones = np.ones(len(values))
        global_means = compute_group_means(covariate_ids, values, ones, shape[1])
        centred_values = values - global_means[covariate_ids]
        sums = sparse.csr_array((centred_values, (rows, covariate_ids)), shape)
        counts = sparse.csr_array((ones, (rows, covariate_ids)), shape)
        blocks = (
            sparse.csr_array(sums.multiply(counts.power(-1))),
            self.features.degrees[self.entities].log1p(),
            self.indicators.matrix,
        )
        return np.hstack([_select_correlated_columns(block, targets) for block in blocks])

    def _mask_categories(self, matrix: sparse.csr_array, relations: np.ndarray) -> sparse.csr_array:
        """Drop categorical indicators from observed rows, to match the missing rows' coverage."""
        entries = matrix.tocoo()
        # One column per attribute. All edges share column 0, which is never masked.
        columns = np.maximum(0, relations[entries.col] - self.features.relation_count + 1)
        has_value = np.zeros((len(self), 1 + len(self.features.literals.kinds)), bool)
        has_value[entries.row, columns] = True
        is_masked = self._sample_missingness_mask(has_value, seed=2)
        entries.data[is_masked[entries.row, columns] & (columns > 0)] = 0
        entries.eliminate_zeros()
        return entries.tocsr()

    def _sample_missingness_mask(self, has_value: np.ndarray, seed: int) -> np.ndarray:
        """Sample features to mask in the observed rows, so they are absent as often as elsewhere.

        This corrects a covariate shift: an entity without a latitude usually has no longitude
        either. A model that relied on the longitude would validate well on the observed rows and
        fail on those whose target is missing.

        Args:
            has_value: Whether each row has each feature, [row_count, feature_count].
            seed: The seed of the random mask.
        """
        is_masked = np.zeros_like(has_value)
        if len(self.missing_entities):
            observed, missing = np.split(has_value, [self.observed_count])
            uniform = np.random.default_rng(seed).random(observed.shape)
            is_masked[: self.observed_count] = uniform * observed.mean(0) > missing.mean(0)
        return is_masked


def _select_correlated_columns(matrix: sparse.csr_array, targets: np.ndarray) -> np.ndarray:
    """Return, dense, the `MAX_SELECTED_COLUMNS` columns that each explain most target variance.

    `targets`, of shape [observed_count, target_count], belong to the first rows of `matrix`.
    """
    observed = matrix[: len(targets)]
    centred_targets = targets - targets.mean(0)
    squared_sums = observed.power(2).sum(0)
    squared_deviations = squared_sums - observed.sum(0) ** 2 / len(targets)
    is_varying = squared_deviations > 1e-9 * squared_sums
    is_usable = is_varying & ((observed != 0).sum(0) >= MIN_FEATURE_SUPPORT)
    squared_covariances = np.square(observed.T @ centred_targets).sum(1)
    explained_variance = squared_covariances / np.where(is_usable, squared_deviations, np.inf)
    ranked_columns = np.argsort(-explained_variance, kind="stable")
    return matrix[:, ranked_columns[is_usable[ranked_columns]][:MAX_SELECTED_COLUMNS]].toarray()
