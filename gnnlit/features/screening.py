"""Cheap statistics that preselect candidate neighbourhoods, out of far too many to evaluate."""

import numpy as np

from gnnlit.features.neighbourhoods import Neighbourhood
from gnnlit.features.triple_sampler import TripleSampler

SAMPLED_PAIR_COUNT = 30_000
CANDIDATE_COUNT_BY_GROUP_SIZE = {1: 24, 2: 6, 3: 6}
MAX_JOINT_ATTRIBUTES = 48  # the best covered; scoring groups of three takes this many matmuls
KERNEL_BANDWIDTH = 0.15  # of the Laplace kernel that measures closeness, in quantiles
MAX_MATCH_CANDIDATES = 6
MIN_MATCH_TRIPLES = 20
MIN_MATCH_CORRELATION = 0.8
KNOT_COUNT = 257


def screen_attribute_groups(
    sampler: TripleSampler, triples: np.ndarray, positions: np.ndarray, rng: np.random.Generator
) -> list[Neighbourhood]:
    """Preselect groups of up to three attributes in which heads with the same tail are close.

    Closeness is centred before it is multiplied over a group, so that a group scores highly for
    its attributes' interaction, even where no attribute is informative alone.
    """
    triples = triples[rng.integers(len(triples), size=SAMPLED_PAIR_COUNT)]
    positive_heads = sampler.sample_positive_heads(triples, rng)
    random_heads = sampler.sample_random_heads(triples, rng)
    is_distinct = (positive_heads != triples[:, 0]) & (random_heads != triples[:, 0])
    head_positions = positions[triples[is_distinct, 0]].astype(np.float32)

    def compute_closeness(other_heads: np.ndarray) -> np.ndarray:
        other_positions = positions[other_heads[is_distinct]].astype(np.float32)
        return np.exp(-np.abs(head_positions - other_positions) / KERNEL_BANDWIDTH)

    positive_closeness = compute_closeness(positive_heads)
    random_closeness = compute_closeness(random_heads)
    coverage = np.isfinite(random_closeness).sum(0)
    baseline = np.nansum(random_closeness, axis=0) / np.maximum(coverage, 1).astype(np.float32)
    closeness = np.nan_to_num(np.concatenate([positive_closeness, random_closeness]) - baseline)
    signs = np.repeat(np.array([1, -1], np.float32), len(head_positions))

    joint_columns = np.sort(np.argsort(-coverage, kind="stable")[:MAX_JOINT_ATTRIBUTES])
    joint_closeness = closeness[:, joint_columns]
    three_way_scores = np.zeros((len(joint_columns),) * 3)
    for first, column in enumerate(joint_closeness.T):
        rows = np.flatnonzero(column)
        three_way_scores[first, first + 1 :, first + 1 :] = _compute_pair_z_scores(
            joint_closeness[rows, first + 1 :], (signs * column)[rows]
        )
    single_scores = signs @ closeness / np.sqrt(np.square(closeness).sum(0) + 1e-12)
    return [
        *_select_top_groups(single_scores, np.arange(len(single_scores))),
        *_select_top_groups(_compute_pair_z_scores(joint_closeness, signs), joint_columns),
        *_select_top_groups(three_way_scores, joint_columns),
    ]


def _compute_pair_z_scores(matrix: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Compute, for columns a < b, the z-score of Σ weights · matrix[:, a] · matrix[:, b]."""
    weighted = matrix * weights[:, None]
    variance = np.square(weighted).T @ np.square(matrix)
    return np.triu(weighted.T @ matrix / np.sqrt(variance + 1e-12), 1)


def _select_top_groups(scores: np.ndarray, columns: np.ndarray) -> list[Neighbourhood]:
    """Return the attribute groups with the highest nonzero scores.

    Args:
        scores: An array with one axis for each attribute of a group.
        columns: The attribute column that each index along an axis stands for.
    """
    count = CANDIDATE_COUNT_BY_GROUP_SIZE[scores.ndim]
    top_indices = np.argsort(-scores, axis=None, kind="stable")[:count]
    top_indices = top_indices[scores.flat[top_indices] != 0]
    groups = np.column_stack(np.unravel_index(top_indices, scores.shape))
    return [
        Neighbourhood(tuple(columns[group].tolist()))
        for group in groups
        if len(set(group)) == len(group)
    ]


def screen_attribute_matches(triples: np.ndarray, positions: np.ndarray) -> list[Neighbourhood]:
    """Preselect pairs of a head attribute and a tail attribute that correlate within a relation."""
    matches = []
    relations, counts = np.unique(triples[:, 1], return_counts=True)
    for relation in relations[counts >= MIN_MATCH_TRIPLES]:
        links = triples[(triples[:, 1] == relation) & (triples[:, 0] != triples[:, 2])]
        match = _find_best_match(positions[links[:, 0]], positions[links[:, 2]])
        if match is not None:
            matches.append(match)
    matches.sort(key=lambda match: -match[0])
    return [neighbourhood for _, neighbourhood in matches[:MAX_MATCH_CANDIDATES]]


def _find_best_match(
    head_positions: np.ndarray, tail_positions: np.ndarray
) -> tuple[float, Neighbourhood] | None:
    """Find the head and tail attributes that correlate best over one relation's triples.

    Args:
        head_positions: The attribute quantiles of each triple's head, of shape [T, A].
        tail_positions: The same of each triple's tail.

    Returns:
        The match's strength and its neighbourhood, or None if no correlation is strong enough.
    """
    # The cost is quadratic in the attributes, most of which a relation's entities usually lack.
    head_columns = np.flatnonzero(np.isfinite(head_positions).sum(0) >= MIN_MATCH_TRIPLES)
    tail_columns = np.flatnonzero(np.isfinite(tail_positions).sum(0) >= MIN_MATCH_TRIPLES)
    correlations, pair_counts = _compute_correlations(
        head_positions[:, head_columns], tail_positions[:, tail_columns]
    )
    is_strong = (correlations > MIN_MATCH_CORRELATION) & (pair_counts >= MIN_MATCH_TRIPLES)
    if not is_strong.any():
        return None
    strengths = pair_counts[is_strong] * correlations[is_strong] ** 8
    head_index, tail_index = np.argwhere(is_strong)[strengths.argmax()]
    head_column = int(head_columns[head_index])
    tail_column = int(tail_columns[tail_index])
    pairs = np.stack([head_positions[:, head_column], tail_positions[:, tail_column]])
    # Quantile mapping absorbs any difference of unit or offset between the two attributes.
    knots = np.quantile(pairs[:, np.isfinite(pairs).all(0)], np.linspace(0, 1, KNOT_COUNT), axis=1)
    neighbourhood = Neighbourhood((head_column,), tail_column, tuple(map(tuple, knots.T.tolist())))
    return strengths.max(), neighbourhood


def _compute_correlations(left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Compute Pearson's r of each `left` column with each `right` column, skipping NaN pairwise.

    Returns:
        The correlations, and the number of rows in which both columns have a value.
    """
    left_mask = np.isfinite(left).astype(float)
    right_mask = np.isfinite(right).astype(float)
    left = np.nan_to_num(left)
    right = np.nan_to_num(right)
    pair_counts = left_mask.T @ right_mask
    left_sums = left.T @ right_mask
    right_sums = left_mask.T @ right
    # The variances and the covariance are all scaled by pair_counts², which cancels.
    left_variances = pair_counts * ((left**2).T @ right_mask) - left_sums**2
    right_variances = pair_counts * (left_mask.T @ right**2) - right_sums**2
    covariances = pair_counts * (left.T @ right) - left_sums * right_sums
    return covariances / np.sqrt(np.maximum(left_variances * right_variances, 1e-9)), pair_counts
