"""A prior on whether a query has another answer, from its relation's answer counts alone."""

from functools import cached_property

import torch
from torch import Tensor

from gnnlit.kernels import TripleIndex, add_reciprocal_triples, pack_pairs

# The cap on a probability is this multiple of the fraction of queries that have several answers.
MAX_PROBABILITY_FACTOR = 20
_ANSWER_COUNT_BOUND = 1 << 31


class CardinalityPrior:
    """Limits the probability of a further answer, whatever the model predicts.

    Args:
        visible_triples: The triples that the model has, of shape [T, 3].
        held_out_triples: The run's other triples.
        relation_count: The number R of relations. Queries use directed relation ids, below 2R.
    """

    def __init__(
        self, visible_triples: Tensor, held_out_triples: Tensor, relation_count: int
    ) -> None:
        self._visible_triples = visible_triples
        self._relation_count = relation_count
        self._held_out_index = TripleIndex.from_triples(
            add_reciprocal_triples(held_out_triples, relation_count)
        )

    def compute_max_probability(self, entities: Tensor, relations: Tensor) -> Tensor:
        """Return a cap [B] on the probability of a new answer to each (entity, relation) query.

        It is far below 1 if the query has an answer and its relation rarely has two; otherwise 1.
        """
        has_answer = self._visible_index.count_answers(entities, relations) > 0
        multiple_rates = self._estimate_continuation_rates(relations, torch.ones_like(relations))
        return torch.where(has_answer, (MAX_PROBABILITY_FACTOR * multiple_rates).clamp(max=1), 1)

    def compute_held_out_discount(self, entities: Tensor, relations: Tensor) -> Tensor:
        """Return the factor [B] by which held-out answers lower each query's probability of more.

        The model does not see those answers, and so overestimates. The factor is from 0 to 1.
        """
        if not len(self._held_out_index):
            return torch.ones(len(entities))
        visible_counts = self._visible_index.count_answers(entities, relations)
        total_counts = visible_counts + self._held_out_index.count_answers(entities, relations)
        total_rates = self._estimate_continuation_rates(relations, total_counts)
        visible_rates = self._estimate_continuation_rates(relations, visible_counts)
        return (total_rates / visible_rates).clamp(max=1)

    @cached_property
    def _visible_index(self) -> TripleIndex[Tensor]:
        directed = add_reciprocal_triples(self._visible_triples, self._relation_count)
        return TripleIndex.from_triples(directed)

    @cached_property
    def _answer_count_keys(self) -> Tensor:
        """The sorted (relation, answer count) keys of the visible queries."""
        index = self._visible_index
        return pack_pairs(index.relations, index.answer_counts).sort().values

    def _estimate_continuation_rates(self, relations: Tensor, answer_counts: Tensor) -> Tensor:
        """Estimate P(more than n answers | at least n) among each relation's visible queries.

        n is the corresponding element of `answer_counts`. Half a query is added to both outcomes.
        """
        bounds = torch.stack(
            [answer_counts, answer_counts + 1, torch.full_like(answer_counts, _ANSWER_COUNT_BOUND)]
        )
        at_least_start, more_start, stop = torch.searchsorted(
            self._answer_count_keys, pack_pairs(relations, bounds)
        )
        return (stop - more_start + 0.5) / (stop - at_least_start + 1)
