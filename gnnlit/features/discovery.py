"""The selection of useful neighbourhoods, from the training triples alone.

A neighbourhood is useful for a relation when an entity's nearest neighbours have its answer more
often than other entities' neighbours do. Attribute names are ignored.
"""

from dataclasses import replace

import numpy as np

from gnnlit.features.neighbourhoods import Neighbourhood
from gnnlit.features.screening import screen_attribute_groups, screen_attribute_matches
from gnnlit.features.triple_sampler import TripleSampler

SAMPLED_QUERY_COUNT = 20_000
TRIAL_NEIGHBOUR_COUNT = 4
MIN_QUERIES = 15  # of a relation, for its gain to be tested
MIN_Z_SCORE = 4.5  # high, because thousands of groups are screened
MIN_EXPLAINED_FRACTION = 0.02  # with less, the edges cost time and add nothing
MAX_GROUP_SIZE = 4
BEAM_WIDTH = 2  # the groups of each size that are extended by one attribute
EXTENSION_ATTRIBUTE_COUNT = 6
# A further neighbourhood must raise the mean gain by both of these.
MIN_ABSOLUTE_GAIN = 0.002
MIN_RELATIVE_GAIN = 0.03

Gains = dict[Neighbourhood, np.ndarray]  # each candidate's gain on each sampled triple


def discover_neighbourhoods(
    directed_triples: np.ndarray, positions: np.ndarray, max_count: int, seed: int
) -> list[Neighbourhood]:
    """Select up to `max_count` neighbourhoods that each predict triples the earlier ones do not.

    Args:
        directed_triples: The training triples and their reciprocals, of shape [2T, 3].
        positions: Each entity's attribute quantiles [N, A], with NaN where a value is missing.
    """
    rng = np.random.default_rng(seed)
    if not max_count or not positions.shape[1]:
        return []
    sampler = TripleSampler(directed_triples)
    triples = sampler.sample_triples(np.isfinite(positions).any(1), SAMPLED_QUERY_COUNT, rng)
    if len(triples) < MIN_QUERIES:
        return []
    gains: Gains = {}

    def evaluate_candidates(candidates: list[Neighbourhood]) -> None:
        for candidate in candidates:
            if candidate not in gains:
                gains[candidate] = _estimate_gains(candidate, sampler, triples, positions, rng)

    evaluate_candidates(screen_attribute_groups(sampler, triples, positions, rng))
    for group_size in range(1, MAX_GROUP_SIZE):
        evaluate_candidates(_extend_best_groups(gains, group_size))
    evaluate_candidates(screen_attribute_matches(triples, positions))
    useful_gains = {}
    for candidate, gain in gains.items():
        if gain.any():
            is_covered = candidate.compute_coverage_mask(positions)[triples[:, 0]]
            explained_fraction = float(gain[is_covered].mean())
            if explained_fraction >= MIN_EXPLAINED_FRACTION:
                useful_gains[replace(candidate, explained_fraction=explained_fraction)] = gain
    return _select_greedily(useful_gains, max_count)


def _estimate_gains(
    candidate: Neighbourhood,
    sampler: TripleSampler,
    triples: np.ndarray,
    positions: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Estimate how much better than random neighbours `candidate` predicts each of `triples`.

    Returns:
        For each triple, the mean lift in neighbour support over the triples of its relation. It is
        0 if that lift fails a z-test, or if the head lacks one of the candidate's attributes.
    """
    gains = np.zeros(len(triples))
    is_covered = candidate.compute_coverage_mask(positions)[triples[:, 0]]
    covered_triples = triples[is_covered]
    heads, head_indices = np.unique(covered_triples[:, 0], return_inverse=True)
    if len(heads) < MIN_QUERIES:
        return gains
    neighbours = candidate.find_nearest(positions, heads, len(positions), TRIAL_NEIGHBOUR_COUNT)
    neighbours = neighbours[head_indices]
    # The baseline is the neighbours of another head of the same relation.
    permutation = np.lexsort((rng.random(len(covered_triples)), covered_triples[:, 1]))
    support = sampler.compute_neighbour_support(covered_triples, neighbours)
    lift = support - sampler.compute_neighbour_support(covered_triples, neighbours[permutation])
    _, relation_indices, counts = np.unique(
        covered_triples[:, 1], return_inverse=True, return_counts=True
    )
    mean = np.bincount(relation_indices, lift) / counts
    variance = np.bincount(relation_indices, lift**2) / counts - mean**2
    is_significant = (
        (counts >= MIN_QUERIES) & (mean > 0) & (mean**2 * counts > MIN_Z_SCORE**2 * variance)
    )
    gains[is_covered] = np.where(is_significant, mean, 0)[relation_indices]
    return gains


def _extend_best_groups(gains: Gains, group_size: int) -> list[Neighbourhood]:
    """Extend the best groups of `group_size` attributes by one attribute of a useful group."""
    useful_groups = [group for group, gain in gains.items() if gain.any()]
    useful_groups.sort(key=lambda group: -gains[group].sum())
    columns = list(dict.fromkeys(column for group in useful_groups for column in group.columns))
    beam = [group for group in useful_groups if len(group.columns) == group_size][:BEAM_WIDTH]
    return [
        Neighbourhood(tuple(sorted({*group.columns, column})))
        for group in beam
        for column in columns[:EXTENSION_ATTRIBUTE_COUNT]
    ]


def _select_greedily(gains: Gains, max_count: int) -> list[Neighbourhood]:
    """Repeatedly select the neighbourhood that most raises the triples' best gains so far."""
    selected: list[Neighbourhood] = []
    best_gains = np.zeros(1)
    while gains and len(selected) < max_count:
        marginal_gains = {
            candidate: np.maximum(gain - best_gains, 0).mean() for candidate, gain in gains.items()
        }
        best = max(marginal_gains, key=marginal_gains.__getitem__)
        if marginal_gains[best] < max(MIN_ABSOLUTE_GAIN, MIN_RELATIVE_GAIN * best_gains.mean()):
            break
        selected.append(best)
        best_gains = np.maximum(best_gains, gains[best])
    return selected
