"""The example weights of a quantile regression forest.

The weighted target values of a row form a conditional distribution, which gives medians, intervals
and class probabilities (Meinshausen 2006, "Quantile regression forests").
"""

from collections.abc import Iterator

import numpy as np
from scipy import sparse
from scipy.stats import rankdata
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.preprocessing import normalize
from sklearn.utils import gen_batches

TREE_COUNT = 120
MIN_LEAF_SIZE = 4
FEATURE_FRACTION = 0.3  # considered at each split
MAX_BOOTSTRAP_SIZE = 20_000  # examples per tree
MAX_LEAF_SAMPLE_SIZE = 30  # a larger leaf is subsampled to this expected size
ROW_CHUNK_SIZE = 4096


def iter_forest_weights(features: np.ndarray, targets: np.ndarray) -> Iterator[sparse.csr_array]:
    """Fit extremely randomised trees, and yield each row's out-of-bag weights over the examples.

    An example's weight is the fraction of the row's leaves that it occupies. A row is only passed
    to the trees that were grown without it, so it never gives weight to itself.

    Args:
        features: Shape [row_count, feature_count]. The first rows are the training examples.
        targets: Shape [example_count, target_count].

    Yields:
        Consecutive chunks of shape [chunk_size, example_count], whose rows sum to 1.
    """
    example_count = len(targets)
    # Thresholds are drawn uniformly between the extremes, so ranks make them robust to outliers.
    features = rankdata(features, "dense", axis=0).astype(np.float32)
    forest = ExtraTreesRegressor(
        TREE_COUNT,
        min_samples_leaf=MIN_LEAF_SIZE,
        max_features=FEATURE_FRACTION,
        bootstrap=True,
        max_samples=min(example_count, MAX_BOOTSTRAP_SIZE),
        random_state=0,
    ).fit(features[:example_count], targets if targets.shape[1] > 1 else targets[:, 0])
    nodes_per_tree = max(tree.tree_.node_count for tree in forest.estimators_)
    node_count = nodes_per_tree * TREE_COUNT
    leaf_ids = forest.apply(features)
    leaf_ids += nodes_per_tree * np.arange(TREE_COUNT)
    is_in_bag = np.zeros(leaf_ids.shape, bool)
    for tree_index, bootstrap_rows in enumerate(forest.estimators_samples_):
        is_in_bag[bootstrap_rows, tree_index] = True

    is_member = _subsample_large_leaves(leaf_ids[:example_count], is_in_bag[:example_count])
    members = _build_leaf_incidence(leaf_ids[:example_count], is_member, node_count)
    leaf_weights = normalise_row_sums(members.T.tocsr())
    for rows in gen_batches(len(features), ROW_CHUNK_SIZE):
        out_of_bag_leaves = _build_leaf_incidence(leaf_ids[rows], ~is_in_bag[rows], node_count)
        yield normalise_row_sums(out_of_bag_leaves @ leaf_weights)


def normalise_row_sums(matrix: sparse.csr_array) -> sparse.csr_array:
    """Scale each non-zero row of `matrix` to unit L1 norm."""
    return sparse.csr_array(normalize(matrix, "l1")) if matrix.shape[1] else matrix


def _subsample_large_leaves(leaf_ids: np.ndarray, is_in_bag: np.ndarray) -> np.ndarray:
    """Return a subset of the mask `is_in_bag` with about `MAX_LEAF_SAMPLE_SIZE` per leaf at most.

    Examples with identical features fill one large leaf, which a random sample represents well.
    Both arguments have shape [example_count, tree_count].
    """
    in_bag_leaves = leaf_ids[is_in_bag]
    leaf_sizes = np.bincount(in_bag_leaves)[in_bag_leaves]
    uniform = np.random.default_rng(0).random(len(leaf_sizes))
    is_member = is_in_bag.copy()
    is_member[is_in_bag] = uniform * leaf_sizes < MAX_LEAF_SAMPLE_SIZE
    return is_member


def _build_leaf_incidence(
    leaf_ids: np.ndarray, mask: np.ndarray, node_count: int
) -> sparse.csr_array:
    """Build a [row_count, node_count] matrix with a 1 at each row's leaf in the trees of `mask`.

    `leaf_ids` and `mask` have shape [row_count, tree_count].
    """
    rows = mask.nonzero()[0]
    shape = len(leaf_ids), node_count
    return sparse.csr_array((np.ones(len(rows)), (rows, leaf_ids[mask])), shape)
