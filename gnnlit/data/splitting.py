"""The seeded random split of triples into train, valid and test."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnnlit.data.arrow_columns import to_numpy
from gnnlit.errors import GnnlitError
from gnnlit.kernels.keys import pack_pairs, unpack_pairs
from gnnlit.utils.formatting import format_count

# A larger split would slow every validation without making its metrics more precise.
MAX_HELD_OUT_COUNT = 50_000
_NO_IDS = np.empty(0, np.int64)


def group_inverse_triples(triples: np.ndarray) -> np.ndarray:
    """Group the triples that must be in the same split, because they would leak each other.

    All the triples between two entities form one group if they link them in both directions.
    So do the self-loops of one entity. Every other triple is a group of its own.

    Args:
        triples: int64 [triple_count, 3].

    Returns:
        The group id of each triple, which is the index of the group's first row: [triple_count].
    """
    heads, _, tails = triples.T
    pair_keys = np.minimum(heads, tails) << 31 | np.maximum(heads, tails)
    # The low bit is the direction, so a pair's two directions are adjacent after sorting.
    directed_keys = np.sort(pair_keys << 1 | (heads > tails))
    bidirectional_keys = directed_keys[1:][(directed_keys[1:] ^ directed_keys[:-1]) == 1] >> 1
    is_grouped = to_numpy(pc.is_in(pair_keys, pa.array(bidirectional_keys))) | (heads == tails)
    rows = np.flatnonzero(is_grouped)
    _, first_indices, inverse = np.unique(pair_keys[rows], return_index=True, return_inverse=True)
    group_ids = np.arange(len(triples))
    group_ids[rows] = rows[first_indices[inverse]]
    return group_ids


def merge_groups(group_ids: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Merge the groups whose rows share a non-negative key, transitively, and return the new ids.

    A group id is the index of the group's first row. Both arrays have the shape [row_count].
    """
    rows = np.flatnonzero(keys >= 0)
    _, first_indices, inverse = np.unique(keys[rows], return_index=True, return_inverse=True)
    partner_rows = rows[first_indices[inverse]]
    # Union-find: each round links roots to smaller roots, and then compresses all paths.
    roots = group_ids.copy()
    while not np.array_equal(roots[rows], roots[partner_rows]):
        row_roots, partner_roots = roots[rows], roots[partner_rows]
        np.minimum.at(
            roots, np.maximum(row_roots, partner_roots), np.minimum(row_roots, partner_roots)
        )
        while not np.array_equal(roots, roots[roots]):
            roots = roots[roots]
    return roots


def split_triples(
    triples: np.ndarray,
    holdout: float,
    seed: int,
    entities_with_literals: np.ndarray = _NO_IDS,
    cell_group_keys: np.ndarray | None = None,
) -> dict[str, np.ndarray]:
    """Move a fraction `holdout` of `triples` to valid and as many to test, keeping their order.

    A triple and its inverse stay in one split. Every entity and relation keeps a triple in train,
    so a sparse graph may hold out less. That can leave a relation almost untested, as with matched
    records or rows with one foreign key. The entities of such a relation may then lose all their
    edges, if they have literals.

    Args:
        triples: int64 [triple_count, 3].
        holdout: In [0, 0.5). With 0, the result has only the key "train".
        seed: The seed of the random draws.
        entities_with_literals: The ids of the entities that have at least one literal.
        cell_group_keys: [triple_count]. Triples with the same non-negative key stay in one split.
            Their head may lose all its edges, as a table row with real blanks does.
    """
    if not 0 <= holdout < 0.5:
        raise GnnlitError(f"holdout must be at least 0 and below 0.5, not {holdout}.")
    if holdout == 0:
        return {"train": triples}
    group_ids = group_inverse_triples(triples)
    exemptible_entities = entities_with_literals
    if cell_group_keys is not None:
        group_ids = merge_groups(group_ids, cell_group_keys)
        exemptible_entities = np.union1d(exemptible_entities, triples[cell_group_keys >= 0, 0])
    train, valid, test = hold_out_triples(triples, group_ids, holdout, seed, split_count=2)

    is_untested = find_underrepresented_relations(train, test)[triples[:, 1]] | (len(test) == 0)
    exempt_entities = np.intersect1d(exemptible_entities, triples[is_untested, ::2])
    if len(exempt_entities):
        train, valid, test = hold_out_triples(
            triples, group_ids, holdout, seed, split_count=2, exempt_entities=exempt_entities
        )
    if not len(test):
        raise GnnlitError(
            f"Cannot split {format_count(len(triples), 'triple')}: nearly every one is the only "
            "triple of some entity or relation, which could not be learnt if it were held out. "
            "Add triples, or give a directory with train.txt (and optionally valid.txt and "
            "test.txt)."
        )
    return {"train": train, "valid": valid, "test": test}


def find_underrepresented_relations(
    train: np.ndarray, held_out: np.ndarray, relation_count: int = 0
) -> np.ndarray:
    """Return a mask of the relations with under a tenth of their expected count in `held_out`.

    The expected count is proportional to the relation's count in `train`. Both arrays are int64
    [triple_count, 3]; the mask has at least `relation_count` elements.
    """
    train_counts = np.bincount(train[:, 1], minlength=relation_count)
    held_out_counts = np.bincount(held_out[:, 1], minlength=len(train_counts))
    expected_counts = train_counts * len(held_out) / len(train)
    return 10 * (held_out_counts + 0.5) < expected_counts


def hold_out_triples(
    triples: np.ndarray,
    group_ids: np.ndarray,
    fraction: float,
    seed: int,
    split_count: int,
    exempt_entities: np.ndarray = _NO_IDS,
) -> list[np.ndarray]:
    """Draw `split_count` disjoint held-out splits, each with about `fraction` of `triples`.

    Args:
        triples: int64 [triple_count, 3].
        group_ids: [triple_count], each below triple_count. A group stays in one split.
        fraction: The target size of each held-out split, up to `MAX_HELD_OUT_COUNT` triples.
        seed: The seed of the random draws.
        split_count: The number of held-out splits.
        exempt_entities: Entities that need no training triple. All others, and all relations,
            keep at least one.

    Returns:
        The remaining training triples, and then the held-out splits, which may be empty.
    """
    rng = np.random.default_rng(seed)
    group_sizes = np.bincount(group_ids, minlength=len(triples))
    is_eligible = group_sizes > 0
    is_eligible[group_ids[_sample_covering_rows(triples, rng, exempt_entities)]] = False
    eligible_groups = np.flatnonzero(is_eligible)

    target_count = min(max(round(fraction * len(triples)), 1), MAX_HELD_OUT_COUNT)
    groups_per_split = min(target_count, len(eligible_groups) // split_count)
    sampled_groups = rng.choice(eligible_groups, (split_count, groups_per_split), replace=False)
    split_by_group = np.zeros(len(triples), np.int8)
    for split, groups in enumerate(sampled_groups, 1):
        group_count = (group_sizes[groups].cumsum() <= target_count).sum()
        split_by_group[groups[: max(group_count, 1)]] = split
    split_by_row = split_by_group[group_ids]
    return [triples.compress(split_by_row == split, axis=0) for split in range(split_count + 1)]


def _sample_covering_rows(
    triples: np.ndarray, rng: np.random.Generator, exempt_entities: np.ndarray
) -> np.ndarray:
    """Return the row index of one random triple for each relation and each non-exempt entity."""
    heads, relations, tails = triples.T
    # The low 32 bits hold the row index, which breaks ties and identifies the selected row.
    priorities = pack_pairs(rng.integers(1 << 31, size=len(triples)), np.arange(len(triples)))
    rows = []
    for columns, exempt_ids in (([heads, tails], exempt_entities), ([relations], _NO_IDS)):
        max_priorities = np.full(max(column.max() for column in columns) + 1, -1)
        for column in columns:
            np.maximum.at(max_priorities, column, priorities)
        max_priorities[exempt_ids[exempt_ids < len(max_priorities)]] = -1
        _, selected_rows = unpack_pairs(max_priorities[max_priorities >= 0])
        rows.append(selected_rows)
    return np.concatenate(rows)
