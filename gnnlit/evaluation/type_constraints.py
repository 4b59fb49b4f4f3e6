"""Type constraints inferred from the triples: for example, the heads of `country` are cities."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from gnnlit.kernels import add_reciprocal_triples

MIN_RANGE_OVERLAP = 0.5


class TypeConstraints:
    """The entities that have the right type to answer each directed relation.

    An entity satisfies a relation's constraint if it is one of the relation's answers, or answers
    another relation of whose answers at least `MIN_RANGE_OVERLAP` do. An entity that occurs in no
    triple satisfies every constraint.
    """

    def __init__(
        self, triples: Tensor, entity_count: int, relation_count: int, reciprocal_offset: int
    ) -> None:
        _, relations, answers = add_reciprocal_triples(triples, reciprocal_offset).numpy().T
        ones = np.ones(len(answers), np.float32)
        shape = (2 * relation_count, entity_count)
        self._ranges = sparse.csr_array((ones, (relations, answers)), shape).sign()
        overlaps = (self._ranges @ self._ranges.T) / np.maximum(1, self._ranges.sum(1))
        self._compatible_relations = sparse.csr_array(
            overlaps >= MIN_RANGE_OVERLAP, dtype=np.float32
        )
        self._has_triples = self._ranges.sum(0) > 0

    def mask_violations(self, scores: Tensor, relations: Tensor) -> None:
        """Set `scores` [B, N] to -inf, in place, at the entities of the wrong type for each query.

        `relations` [B] holds the queries' relations. The call is fastest if they are sorted.
        """
        run_relations, run_lengths = relations.unique_consecutive(return_counts=True)
        blocks = scores.split(run_lengths.tolist())
        for relation, block in zip(run_relations.tolist(), blocks, strict=True):
            memberships = (self._compatible_relations[[relation]] @ self._ranges).toarray()
            is_violation = torch.from_numpy((memberships == 0) & self._has_triples)
            # Several times faster than masked_fill_.
            block.clamp_(max=torch.where(is_violation, -torch.inf, torch.inf).to(scores.device))
