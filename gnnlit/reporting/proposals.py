"""Link proposals for a random sample of the queries that `gnnlit export` would answer."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gnnlit.inference.answers import find_top_answers
from gnnlit.inference.export.links import find_incomplete_tail_queries
from gnnlit.inference.state import InferenceState

MIN_QUERIES = 200
MAX_QUERIES = 6000
SCORE_BUDGET = 10**9  # queries times entities
ANSWERS_PER_QUERY = 10


class LinkProposals(NamedTuple):
    """Predicted triples that are not in the data.

    Attributes:
        triples: int64 [L, 3].
        probabilities: [L].
        sampled_query_count: The number of queries that were answered.
        total_query_count: The number of queries that they were sampled from.
    """

    triples: Tensor
    probabilities: Tensor
    sampled_query_count: int
    total_query_count: int


def propose_links(state: InferenceState) -> LinkProposals:
    """Predict the top tails of a random sample of the queries that probably lack an answer.

    Self-loops and answers without a finite probability are dropped.
    """
    all_queries = find_incomplete_tail_queries(state)
    sample_size = np.clip(SCORE_BUDGET // state.scorer.entity_count, MIN_QUERIES, MAX_QUERIES)
    queries = torch.from_numpy(np.random.default_rng(0).permutation(all_queries)[:sample_size])
    if not len(queries):
        return LinkProposals(state.all_triples[:0], torch.empty(0), 0, 0)
    answers = find_top_answers(state.entity_task, queries, ANSWERS_PER_QUERY)
    triples = torch.cat([queries[answers.query_indices], answers.answer_ids[:, None]], dim=1)
    is_valid = (triples[:, 0] != triples[:, 2]) & answers.probabilities.isfinite()
    return LinkProposals(
        triples[is_valid], answers.probabilities[is_valid], len(queries), len(all_queries)
    )
