"""The calibrator's training data: queries with masked answers, and queries without any."""

import math
from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from gnnlit.calibration.calibrator import summarise_queries
from gnnlit.evidence.feature_extractor import FeatureExtractor
from gnnlit.evidence.graph_index import GraphIndex
from gnnlit.evidence.learning.masking import sample_cold_start_mask
from gnnlit.evidence.ranker import Ranker
from gnnlit.evidence.retrieval import build_ranking_batch, split_queries
from gnnlit.kernels import TripleIndex, add_reciprocal_triples, segment_top_k

MASKED_FRACTION = 0.1  # of the triples, in each round
QUERY_BUDGET_FRACTION = 0.75  # of the setting `cases`
# A smaller graph is masked in several rounds, so that its rare relations get examples.
SINGLE_ROUND_TRIPLE_COUNT = 100_000
MAX_MASKING_ROUNDS = 6
SAMPLED_ENTITY_COUNT = 2000  # per round: the source of the queries without a masked answer
MIN_PLAUSIBILITY = 0.01  # of a query whose relation does not suit its entity
TOP_CANDIDATE_COUNT = 24  # per query; the other candidates contribute almost no loss
_MIN_UNANSWERED_QUERIES = 8
_RELATION_FREQUENCY_EXPONENT = -0.75
_RESCALING_ITERATIONS = 4


class CalibrationDataset(NamedTuple):
    """Q queries, each with its K = `TOP_CANDIDATE_COUNT` top candidates.

    Attributes:
        summaries: From `summarise_queries`, of shape [Q, F].
        relations: Directed relation ids, of shape [Q].
        is_cold_start: A mask [Q] of the queries whose entity's triples were masked.
        weights: The queries' importance weights, of shape [Q].
        log_softmax: The inductive ranker's, of shape [Q, K] and padded with -inf.
        is_masked: The labels, of shape [Q, K]: whether each candidate is a masked triple.
    """

    summaries: Tensor
    relations: Tensor
    is_cold_start: Tensor
    weights: Tensor
    log_softmax: Tensor
    is_masked: Tensor

    def select(self, rows: Tensor) -> Self:
        """Return the queries at the indices `rows`."""
        return type(self)(*(tensor[rows] for tensor in self))


def build_dataset(extractor: FeatureExtractor, inductive_ranker: Ranker) -> CalibrationDataset:
    """Mask random training triples in one or more rounds, and collect calibration queries."""
    graph = extractor.graph
    round_count = min(
        MAX_MASKING_ROUNDS, math.ceil(SINGLE_ROUND_TRIPLE_COUNT / max(1, len(graph.triples)))
    )
    query_budget = math.ceil(QUERY_BUDGET_FRACTION * extractor.settings.cases / round_count)
    rng = np.random.default_rng([extractor.settings.seed, 1])
    shards = [
        shard
        for _ in range(round_count)
        for shard in _iter_round_shards(extractor, inductive_ranker, query_budget, rng)
    ]
    return CalibrationDataset(*(torch.cat(tensors) for tensors in zip(*shards, strict=True)))


def _iter_round_shards(
    extractor: FeatureExtractor,
    inductive_ranker: Ranker,
    query_budget: int,
    rng: np.random.Generator,
) -> Iterator[CalibrationDataset]:
    """Mask triples once, refit the signals, and yield about `query_budget` labelled queries.

    `MASKED_FRACTION` of the triples are masked at random, as are those of some cold-start entities.
    """
    graph = extractor.graph
    is_cold_start_triple, cold_start_mask = sample_cold_start_mask(graph, rng)
    is_random_triple = (rng.random(len(graph.triples)) < MASKED_FRACTION) & ~is_cold_start_triple
    masked_graph = graph.without_triples(is_cold_start_triple | is_random_triple)
    masked_extractor = extractor.with_graph(masked_graph, learned={})

    is_cold_start = torch.from_numpy(cold_start_mask)
    cold_start_triples, random_triples = (
        add_reciprocal_triples(torch.from_numpy(graph.triples[mask]), graph.relation_count)
        for mask in (is_cold_start_triple, is_random_triple)
    )
    positives = torch.cat(
        [random_triples, cold_start_triples[is_cold_start[cold_start_triples[:, 0]]]]
    )
    queries, weights = _sample_queries(
        masked_graph, TripleIndex.from_triples(positives), cold_start_mask, query_budget, rng
    )
    masked_answers = queries.collect_answers(positives)

    for rows in split_queries(queries.relations, graph.entity_count):
        heads = queries.entities[rows]
        batch = build_ranking_batch(masked_extractor, heads, queries.relations[rows])
        is_cold_start_head = is_cold_start[heads]
        summaries, log_softmax = summarise_queries(inductive_ranker, batch, is_cold_start_head)
        # The extra last element is the target of index -1: an unretrieved answer, or padding.
        is_masked = torch.zeros(batch.pair_count + 1, dtype=torch.bool)
        is_masked[batch.find_pairs(masked_answers.select_rows(rows))] = True
        # A cold-start candidate's triples were masked because of that entity, not of this query.
        is_excluded = (
            is_cold_start[batch.candidates.tails] & ~is_cold_start_head[batch.query_indices]
        )
        log_softmax[is_excluded] = -torch.inf
        top_pairs = segment_top_k(
            log_softmax, batch.query_indices, batch.query_count, TOP_CANDIDATE_COUNT
        )
        top_log_softmax = torch.cat([log_softmax, torch.tensor([-torch.inf])])[top_pairs]
        yield CalibrationDataset(
            summaries=summaries,
            relations=batch.query_relations,
            is_cold_start=is_cold_start_head,
            weights=weights[rows],
            log_softmax=top_log_softmax,
            is_masked=is_masked[top_pairs] & top_log_softmax.isfinite(),
        )


def _sample_queries(
    graph: GraphIndex,
    answered: TripleIndex[Tensor],
    is_cold_start: np.ndarray,
    query_budget: int,
    rng: np.random.Generator,
) -> tuple[TripleIndex[Tensor], Tensor]:
    """Sample half of `query_budget` from the `answered` queries, and about as many from all others.

    Rare relations are oversampled. That needs no correction, because the calibrator conditions on
    the relation.

    Args:
        graph: The masked graph.
        answered: The queries that have a masked answer.
        is_cold_start: A mask [N] of the entities whose triples were masked.
        query_budget: About the total number of queries.
        rng: The source of randomness.

    Returns:
        The queries, whose answers are placeholders; and their importance weights, which are
        relative to an answered query of the same relation.
    """
    answered_relations = answered.relations.numpy()
    query_counts = np.bincount(answered_relations, minlength=2 * graph.relation_count).clip(min=1)
    relation_rates = _compute_inclusion_probabilities(
        query_counts**_RELATION_FREQUENCY_EXPONENT, query_budget / 2, query_counts
    )
    is_sampled = rng.random(len(answered_relations)) < relation_rates[answered_relations]
    answered_pairs = torch.stack([answered.entities, answered.relations], dim=1)[is_sampled]

    other_count = max(_MIN_UNANSWERED_QUERIES, int(is_sampled.sum()))
    other_pairs, other_weights = _sample_plausible_queries(
        graph, is_cold_start, relation_rates, other_count, rng
    )
    is_unanswered = answered.find_queries(*other_pairs.T) < 0
    unanswered_pairs = other_pairs[is_unanswered]

    pairs = torch.cat([answered_pairs, unanswered_pairs])
    queries = TripleIndex.from_triples(torch.nn.functional.pad(pairs, (0, 1)))
    weights = torch.ones(len(queries))
    weights[queries.find_queries(*unanswered_pairs.T)] = other_weights[is_unanswered]
    return queries, weights


def _sample_plausible_queries(
    graph: GraphIndex,
    is_cold_start: np.ndarray,
    relation_rates: np.ndarray,
    expected_count: int,
    rng: np.random.Generator,
) -> tuple[Tensor, Tensor]:
    """Importance-sample (entity, relation) queries, favouring relations that suit their entity.

    Entities are sampled first, favouring those with rare relations. A relation suits an entity if
    it often co-occurs with the entity's relations.

    Args:
        graph: The masked graph.
        is_cold_start: A mask [N] of the entities for which every relation is plausible.
        relation_rates: The target sampling rate of each directed relation, of shape [2R].
        expected_count: About the number of queries to return.
        rng: The source of randomness.

    Returns:
        The (entity, relation) rows, of shape [Q, 2]; and float32 weights [Q], each the target rate
        of the query's relation divided by the query's inclusion probability.
    """
    has_relation = graph.answer_counts.sign()
    entity_counts = np.maximum(1, has_relation.sum(0))
    entity_rates = _compute_inclusion_probabilities(
        has_relation @ (1 / entity_counts) + 1 / graph.entity_count, SAMPLED_ENTITY_COUNT
    )
    entities = np.flatnonzero(rng.random(graph.entity_count) < entity_rates)

    entity_relations = has_relation[entities]
    cooccurrence_rates = (has_relation.T @ has_relation) / entity_counts[:, None]
    relation_counts = np.maximum(1, entity_relations.sum(1))[:, None]
    plausibilities = (entity_relations @ cooccurrence_rates).toarray() / relation_counts
    priorities = np.maximum(plausibilities, MIN_PLAUSIBILITY) + entity_relations.toarray() / 2
    priorities[is_cold_start[entities]] += 1 / np.sqrt(has_relation.shape[1])

    # The weights that these entities' queries would have if all of them were included.
    base_weights = relation_rates / entity_rates[entities, None]
    query_rates = _compute_inclusion_probabilities(priorities * base_weights, expected_count)
    rows, relations = np.nonzero(rng.random(query_rates.shape) < query_rates)
    pairs = torch.from_numpy(np.stack([entities[rows], relations], axis=1))
    return pairs, torch.from_numpy((base_weights / query_rates)[rows, relations]).float()


def _compute_inclusion_probabilities(
    priorities: np.ndarray, expected_count: float, group_sizes: np.ndarray | int = 1
) -> np.ndarray:
    """Scale `priorities` to sampling probabilities of at most 1 that sum to `expected_count`.

    Each probability applies to `group_sizes` items. The scale is found iteratively, so that the
    excess of the capped probabilities goes to the others, and the count is approximate.
    """
    rates = priorities * expected_count / max(1e-9, np.sum(priorities * group_sizes))
    for _ in range(_RESCALING_ITERATIONS):
        rates = rates * expected_count / max(1e-9, np.sum(np.minimum(1, rates) * group_sizes))
    return np.minimum(1, rates)
