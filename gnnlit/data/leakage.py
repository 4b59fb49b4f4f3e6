"""Inverse-triple leakage: held-out triples whose entity pair occurs reversed in training."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gnnlit.kernels.keys import pack_pairs, unpack_pairs
from gnnlit.kernels.triple_index import TripleIndex


def compute_inverse_leakage(
    held_out: np.ndarray, train: np.ndarray, relations: Sequence[str], max_pair_count: int = 5
) -> dict[str, Any]:
    """Count the held-out triples (h, r, t) for which `train` has some (t, r', h).

    Args:
        held_out: Distinct triples, int64 [held_out_count, 3].
        train: Distinct triples, int64 [train_count, 3].
        relations: The name of each relation id.
        max_pair_count: The number of relation pairs to list.

    Returns:
        "triples", the count; "share", its fraction of `held_out`; and "pairs", the most frequent
        (r, r'). A symmetric relation is paired with itself.
    """
    heads, held_out_relations, tails = held_out.T
    relevant_triples = train[np.isin(train[:, 0], tails) & np.isin(train[:, 2], heads)]
    # With the columns permuted, the query is (tail, head) and its answers are the relations.
    index = TripleIndex.from_triples(relevant_triples[:, [2, 0, 1]])
    query_indices = index.find_queries(heads, tails)
    is_leaked = query_indices >= 0
    query_indices = query_indices[is_leaked]

    inverse_counts = index.answer_counts[query_indices]
    shifts = index.offsets[query_indices] - (inverse_counts.cumsum() - inverse_counts)
    inverses = index.answers[np.arange(inverse_counts.sum()) + np.repeat(shifts, inverse_counts)]
    leaked_relations = np.repeat(held_out_relations[is_leaked], inverse_counts)
    pair_keys, pair_counts = np.unique(pack_pairs(leaked_relations, inverses), return_counts=True)
    top_indices = np.argsort(-pair_counts, kind="stable")[:max_pair_count]
    return {
        "triples": len(query_indices),
        "share": len(query_indices) / max(len(held_out), 1),
        "pairs": [
            {"relation": relations[relation], "inverse": relations[inverse], "triples": int(count)}
            for relation, inverse, count in zip(
                *unpack_pairs(pair_keys[top_indices]), pair_counts[top_indices], strict=True
            )
        ],
    }
