"""Imputation features built in memory, for tests that need no trained run."""

import numpy as np
from scipy import sparse

from gnnlit.cleaning.imputation.features import ImputationFeatures

from ...graphs import build_literals


def build_features(triples, numbers, categories=None, type_relations=()):
    """Build features from ID triples and numbers, whose columns are named a00, a01 and so on."""
    triples = np.reshape(triples, (-1, 3)).astype(int)
    relation_count = triples[:, 1].max(initial=0) + 1
    return ImputationFeatures(
        edges=np.concatenate([triples, triples[:, ::-1] + [0, relation_count, 0]]),
        relation_count=2 * relation_count,
        literals=build_literals(numbers, categories),
        words=sparse.csr_array((len(numbers), 0)),
        embeddings=[],
        type_relations=list(type_relations),
    )
