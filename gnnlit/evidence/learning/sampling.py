"""Construction of ranking datasets from held-out triples, with negative sampling."""

import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from gnnlit.evaluation import Scorer
from gnnlit.evidence.ensemble import STACKING_FOLD_COUNT, assign_folds
from gnnlit.evidence.feature_extractor import FeatureExtractor
from gnnlit.evidence.graph_index import GraphIndex
from gnnlit.evidence.learning.dataset import NEGATIVE_LABEL, RankingDataset
from gnnlit.evidence.learning.ranker_training import RankerHyperparameters, fit_ranker
from gnnlit.evidence.ranker import Ranker
from gnnlit.evidence.retrieval import build_ranking_batch, split_queries
from gnnlit.kernels import SparseRows, TripleIndex, add_reciprocal_triples

# Uniformly sampled entities for each query. Without them, a ranker would see no implausible pair.
RANDOM_NEGATIVE_COUNT = 3
RANDOM_NEGATIVE_WEIGHT = 30.0
COLD_START_NEGATIVE_COUNT = 24  # expected, for each query
COLD_START_QUERY_FRACTION = 0.15
# This many queries keep all their negatives, to fit the pilot ranker that subsamples them.
PILOT_QUERY_COUNT = 1000
PILOT_HYPERPARAMETERS = RankerHyperparameters(
    epoch_count=2, min_steps=30, linear_learning_rate=0.03
)


def iter_dataset_shards(
    extractor: FeatureExtractor,
    decoder_scorer: Scorer | None,
    held_out_triples: Tensor,
    max_queries: int,
) -> Iterator[RankingDataset]:
    """Yield labelled candidates for a random sample of the queries that `held_out_triples` answer.

    Each query has its retrieved candidates and a few random negatives. A held-out triple that was
    not retrieved is not added.

    Args:
        extractor: Its graph must not contain `held_out_triples`.
        decoder_scorer: If given, it retrieves candidates and adds features too.
        held_out_triples: The positives, of shape [T, 3]. They are used in both directions.
        max_queries: The maximum number of queries in all shards together.
    """
    graph = extractor.graph
    directed = add_reciprocal_triples(held_out_triples, graph.relation_count)
    queries = TripleIndex.from_triples(directed)
    answer_folds = torch.empty(len(directed), dtype=torch.long)
    answer_folds[queries.find_triples(*directed.T)] = assign_folds(directed, STACKING_FOLD_COUNT)
    answer_entries = queries.answer_rows.enumerate_entries()
    sampled = torch.randperm(len(queries))[:max_queries]
    # Shards are sorted by relation. The pilot's queries are split off first, to stay a fair sample.
    for query_indices in (sampled[:PILOT_QUERY_COUNT], sampled[PILOT_QUERY_COUNT:]):
        for chunk in split_queries(queries.relations[query_indices], graph.entity_count):
            rows = query_indices[chunk]
            heads = queries.entities[rows]
            relations = queries.relations[rows]
            random_negatives = _sample_random_negatives(graph, heads, relations)
            decoder_scores = None
            if decoder_scorer is not None:
                decoder_scores = decoder_scorer.score_entities(heads, relations)
            batch = build_ranking_batch(
                extractor, heads, relations, decoder_scores, random_negatives
            )
            pair_indices = batch.find_pairs(queries.answer_rows.select_rows(rows))
            folds = answer_folds[answer_entries.select_rows(rows).columns]
            is_candidate = pair_indices >= 0
            labels = torch.full((batch.pair_count,), NEGATIVE_LABEL)
            labels[pair_indices[is_candidate]] = folds[is_candidate]
            log_weights = batch.log_weights.nan_to_num(neginf=math.log(RANDOM_NEGATIVE_WEIGHT))
            yield RankingDataset(batch, labels, log_weights)


def iter_cold_start_shards(
    extractor: FeatureExtractor, masked_triples: Tensor, is_cold_start: Tensor, max_queries: int
) -> Iterator[RankingDataset]:
    """Yield datasets whose positives and negatives are all cold-start entities.

    They train a ranker to order new entities among themselves, as when new products are ranked.
    Against well-connected negatives such a positive is too improbable to give a gradient. Nothing
    is yielded for a graph without literals.

    Args:
        extractor: Its graph must not contain `masked_triples`.
        masked_triples: The source of the positives, of shape [T, 3].
        is_cold_start: A mask [N] of the entities that lost all their triples, or all but one.
        max_queries: At most `COLD_START_QUERY_FRACTION` of this many queries are sampled.
    """
    graph = extractor.graph
    if not graph.has_literals.any():
        return
    directed = add_reciprocal_triples(masked_triples, graph.relation_count)
    positives = directed[is_cold_start[directed[:, 2]] & ~is_cold_start[directed[:, 0]]]
    queries = TripleIndex.from_triples(positives)
    # With every head set to 0, the answers of (0, r, ?) are all the cold-start answers of r.
    relation_pools = TripleIndex.from_triples(positives * torch.tensor([0, 1, 1]))
    query_count = min(max_queries, len(TripleIndex.from_triples(directed)))
    sampled = torch.randperm(len(queries))[: math.ceil(COLD_START_QUERY_FRACTION * query_count)]
    for chunk in split_queries(queries.relations[sampled], graph.entity_count):
        rows = sampled[chunk]
        heads = queries.entities[rows]
        relations = queries.relations[rows]
        answers = queries.answer_rows.select_rows(rows)
        pools = relation_pools.select_answers(torch.zeros_like(heads), relations)
        pool_sizes = pools.row_lengths[pools.row_indices]
        is_sampled = torch.rand(len(pools.columns)) * pool_sizes < COLD_START_NEGATIVE_COUNT
        cold_start_candidates = _collect_unknown_pairs(
            graph,
            heads,
            relations,
            query_indices=torch.cat([answers.row_indices, pools.row_indices[is_sampled]]),
            tails=torch.cat([answers.columns, pools.columns[is_sampled]]),
        )
        batch = build_ranking_batch(
            extractor, heads, relations, extra_candidates=cold_start_candidates
        )
        labels = torch.full((batch.pair_count,), NEGATIVE_LABEL)
        labels[batch.find_pairs(answers)] = 0
        negative_log_weights = torch.full((batch.pair_count,), -torch.inf)
        negative_log_weights[batch.find_pairs(cold_start_candidates)] = 0
        yield RankingDataset(batch, labels, negative_log_weights)


def build_subsampled_dataset(
    shards: Iterator[RankingDataset], create_ranker: Callable[[RankingDataset], Ranker]
) -> RankingDataset | None:
    """Concatenate `shards`, keeping their hard negatives and a sample of the easy ones.

    A pilot ranker, made by `create_ranker` and fitted to the first `PILOT_QUERY_COUNT` queries,
    decides which negatives are hard. Later shards are subsampled as they arrive, to save memory.

    Returns:
        The dataset, or None if there are no shards.
    """
    pilot_shards: list[RankingDataset] = []
    for shard in shards:
        pilot_shards.append(shard)
        if sum(map(len, pilot_shards)) >= PILOT_QUERY_COUNT:
            break
    if not pilot_shards:
        return None
    pilot_dataset = RankingDataset.concatenate(pilot_shards)
    pilot_ranker = fit_ranker(
        create_ranker(pilot_dataset),
        pilot_dataset,
        pilot_dataset.is_positive,
        PILOT_HYPERPARAMETERS,
    )
    subsampled = [pilot_dataset.subsample_negatives(pilot_ranker(pilot_dataset.batch))]
    del pilot_dataset
    subsampled.extend(shard.subsample_negatives(pilot_ranker(shard.batch)) for shard in shards)
    return RankingDataset.concatenate(subsampled)


def _sample_random_negatives(graph: GraphIndex, heads: Tensor, relations: Tensor) -> SparseRows:
    """Sample `RANDOM_NEGATIVE_COUNT` entities per query uniformly, dropping known answers."""
    tails = torch.randint(graph.entity_count, (len(heads) * RANDOM_NEGATIVE_COUNT,))
    query_indices = torch.arange(len(heads)).repeat_interleave(RANDOM_NEGATIVE_COUNT)
    return _collect_unknown_pairs(graph, heads, relations, query_indices, tails)


def _collect_unknown_pairs(
    graph: GraphIndex, heads: Tensor, relations: Tensor, query_indices: Tensor, tails: Tensor
) -> SparseRows:
    """Group `tails` into one row per query, dropping those that answer their query in `graph`.

    Query i is (heads[i], relations[i], ?), and `tails[j]` belongs to query `query_indices[j]`.
    """
    is_unknown = ~graph.holds(
        heads[query_indices].numpy(), relations[query_indices].numpy(), tails.numpy()
    )
    return SparseRows.from_pairs(query_indices[is_unknown], tails[is_unknown], len(heads))
