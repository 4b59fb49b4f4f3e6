"""Assignment of triples to the folds that are masked together during an audit."""

import numpy as np
import pandas as pd

from gnnlit.evidence.learning.inverses import find_inverse_relations
from gnnlit.evidence.learning.masking import assign_entity_pair_ids

# If this fraction of a relation's triples have an inverse triple, its wrong triples have one too.
MIN_REDUNDANT_INVERSE_FRACTION = 0.99


def assign_audit_folds(
    triples: np.ndarray, relation_count: int, fold_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Assign each of the distinct `triples` [T, 3] a random fold below `fold_count`.

    If a relation is always stored in both directions, a triple and its inverse are one statement,
    and share a fold. Other triples between the same two entities are evidence for each other, and
    go to different folds.
    """
    heads, relations, tails = triples.T
    inverse_relations = find_inverse_relations(
        triples, relation_count, MIN_REDUNDANT_INVERSE_FRACTION
    )[relations]
    # Within an entity pair, a statement's key is its relation and its direction. A triple that has
    # a redundant inverse takes the key of the version whose head has the lower id.
    is_descending = heads > tails
    uses_inverse_key = (inverse_relations >= 0) & is_descending
    statement_keys = np.where(uses_inverse_key, inverse_relations - relation_count, relations) * 2
    statement_keys[is_descending & ~uses_inverse_key] += 1
    pair_ids = assign_entity_pair_ids(triples)
    statement_ranks = pd.Series(statement_keys).groupby(pair_ids).rank(method="dense").to_numpy(int)
    return (rng.permutation(len(triples))[pair_ids] + statement_ranks) % fold_count
