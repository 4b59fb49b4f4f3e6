"""Detection of symmetric and inverse relations, whose triples are stored in both directions."""

import numpy as np
import pandas as pd

MIN_INVERSE_FRACTION = 0.5


def find_inverse_relations(
    triples: np.ndarray, relation_count: int, min_fraction: float = MIN_INVERSE_FRACTION
) -> np.ndarray:
    """Find, for each relation, the relation under which its triples are also stored in reverse.

    Args:
        triples: (head, relation, tail) ids, of shape [T, 3].
        relation_count: The number R of relations. Id r + R is the reciprocal of relation r.
        min_fraction: The fraction of a relation's triples that must have an inverse triple.

    Returns:
        Relation ids of shape [2R]. Entry r is the relation m, possibly a reciprocal one, such that
        (h, m, t) holds for at least `min_fraction` of the triples (h, r, t); or -1 if none does.
    """
    is_loop = triples[:, 0] == triples[:, 2]
    table = pd.DataFrame(triples[~is_loop], columns=["head", "relation", "tail"])
    inverse_pairs = table.merge(
        table, left_on=["head", "tail"], right_on=["tail", "head"], suffixes=("", "_inverse")
    )
    # Ascending, so that a relation's most frequent inverse is assigned last.
    pair_counts = (
        inverse_pairs.groupby(["relation", "relation_inverse"]).size().sort_values(kind="stable")
    )
    triple_counts = np.bincount(triples[:, 1])
    inverse_relations = np.full(2 * relation_count, -1)
    for (relation, inverse), pair_count in pair_counts.items():
        if pair_count >= min_fraction * triple_counts[relation]:
            inverse_relations[relation] = inverse + relation_count
            inverse_relations[relation + relation_count] = inverse
    return inverse_relations
