"""Keeping each triple in the split that the earlier run had it in, so that the metrics compare."""

from dataclasses import replace

import numpy as np

from gnnlit.data import KnowledgeGraph
from gnnlit.data.source_tables import SPLITS
from gnnlit.data.splitting import group_inverse_triples
from gnnlit.errors import GnnlitError
from gnnlit.kernels import isin_triples
from gnnlit.pipeline.splits import get_splits
from gnnlit.utils.formatting import format_count

# Indices into `SPLITS`.
_TRAIN = 0
_VALID = 1
_TEST = 2


def restore_splits(graph: KnowledgeGraph, old_splits: dict[str, np.ndarray]) -> KnowledgeGraph:
    """Return `graph` with each triple of `old_splits` in that split again.

    A new triple goes to the split that the user gave it, and otherwise to the train split.

    Args:
        old_splits: The earlier run's triples [T, 3] by split name, in the IDs of `graph`.

    Raises:
        GnnlitError: `graph` has no triple of a non-empty earlier split.
    """
    splits = list(get_splits(graph).values())
    triples = np.concatenate(splits)
    split_sizes = np.array([len(split) for split in splits])
    is_user_split = (split_sizes > 0) & [True, not graph.own_valid, not graph.own_split]
    user_split_ids = np.repeat(np.where(is_user_split, range(3), _TRAIN), split_sizes)

    split_ids = user_split_ids.copy()
    is_new = np.ones(len(triples), bool)
    for split_id, name in enumerate(SPLITS):
        was_in_split = isin_triples(triples, old_splits[name])
        split_ids[was_in_split] = split_id
        is_new[was_in_split] = False
        if len(old_splits[name]) and not was_in_split.any():
            lost_triples = format_count(len(old_splits[name]), f"{name} triple")
            raise GnnlitError(
                f"{graph.source} has none of the run's {lost_triples}. Give all the current data, "
                "and not only what is new. For other data, or another split, use `gnnlit train`."
            )
    _hold_out_inverses(triples, split_ids, is_new & (split_ids == _TRAIN), ~is_user_split)

    notes = list(graph.notes)
    is_user_assigned = is_user_split[split_ids] | (user_split_ids != _TRAIN)
    if overridden_count := int(((split_ids != user_split_ids) & is_user_assigned).sum()):
        notes.append(
            f"Kept {format_count(overridden_count, 'triple')} in another split than the data "
            "gives, as the run had it so. To take the data's split, use `gnnlit train`."
        )
    valid_triples = _sort_triples(triples[split_ids == _VALID])
    test_triples = _sort_triples(triples[split_ids == _TEST])
    return replace(
        graph,
        train=_sort_triples(triples[split_ids == _TRAIN]),
        valid=valid_triples,
        test=test_triples,
        notes=notes,
        own_valid=bool(len(valid_triples) and not is_user_split[_VALID]),
        own_split=bool(len(test_triples) and not is_user_split[_TEST]),
    )


def _hold_out_inverses(
    triples: np.ndarray, split_ids: np.ndarray, is_movable: np.ndarray, is_generated: np.ndarray
) -> None:
    """Move each movable triple that would leak a held-out inverse into that split, in place.

    Args:
        triples: All triples, [T, 3].
        split_ids: The split of each triple, [T]. It is modified.
        is_movable: Which triples may change their split, [T].
        is_generated: Which of the three splits gnnlit generated. Only those receive triples.
    """
    if is_generated[split_ids].any() and is_movable.any():
        groups = group_inverse_triples(triples)
        group_split_ids = np.zeros(len(triples), np.int64)
        np.maximum.at(group_split_ids, groups, np.where(is_generated[split_ids], split_ids, _TRAIN))
        split_ids[is_movable] = group_split_ids[groups[is_movable]]


def _sort_triples(triples: np.ndarray) -> np.ndarray:
    """Return `triples` [T, 3] sorted by head, then relation, then tail."""
    return triples[np.lexsort(triples.T[::-1])]
