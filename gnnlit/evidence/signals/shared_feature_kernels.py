"""The Numba kernels that estimate the confidences of the rules in `shared_features`."""

import numpy as np

from gnnlit.evidence.accumulator import (
    KernelContext,
    acquire_slot,
    begin_query,
    create_accumulator,
    finish_query,
    write_top_ids,
)
from gnnlit.evidence.adjacency import RelationalCsr, compute_stride, find_group, get_neighbours
from gnnlit.evidence.feature_index import FeatureIndex
from gnnlit.kernels.cpu.jit import jit_inline, jit_serial

# Longer lists are sampled with a stride, so that a hub costs no more than another entity.
MAX_HEAD_FEATURES = 64
MAX_POSTINGS = 64
MAX_ANSWERS = 48
MAX_CANDIDATE_FEATURES = 192
# Retrieval by the known answers' features reads the first postings of the most confident ones.
MAX_RETRIEVAL_FEATURES = 12
MAX_RETRIEVAL_POSTINGS = 512
PSEUDOCOUNT = 2  # added to a confidence's denominator to shrink the rules with little support
STATISTICS = ("squares", "best", "second best", "vote")
_SQUARES, _BEST, _SECOND_BEST, _VOTE = range(len(STATISTICS))
_GROUP_CACHE_SIZE = 1 << 14
_MAX_ANSWER_FEATURES = MAX_ANSWERS * MAX_CANDIDATE_FEATURES + 1


@jit_inline
def _accumulate_confidence(statistics: np.ndarray, row: int, confidence: float) -> None:
    """Update a row's sum of squared confidences, and its best and second-best confidence."""
    statistics[row, _SQUARES] += confidence * confidence
    runner_up = min(statistics[row, _BEST], confidence)
    statistics[row, _SECOND_BEST] = max(statistics[row, _SECOND_BEST], runner_up)
    statistics[row, _BEST] = max(statistics[row, _BEST], confidence)


@jit_inline
def _find_group_cached(
    cache: np.ndarray,
    group_offsets: np.ndarray,
    group_relations: np.ndarray,
    entity: int,
    relation: int,
) -> int:
    """Return the adjacency group of (entity, relation), or -1, through a direct-mapped cache.

    Each row of `cache` is a key and its group. Hits are frequent, because queries arrive sorted
    by relation and visit the same entities.
    """
    row = entity & (_GROUP_CACHE_SIZE - 1)
    key = (relation + 1) << 32 | entity  # never 0, which marks an empty row
    if cache[row, 0] != key:
        cache[row, 0] = key
        cache[row, 1] = find_group(group_offsets, group_relations, entity, relation)
    return cache[row, 1]


@jit_serial
def compute_head_rule_statistics(
    context: KernelContext, adjacency: RelationalCsr, index: FeatureIndex
) -> None:
    """Summarise, per candidate, the confidences of the rules "head's feature ⇒ this candidate".

    The other entities with a feature vote for their answers to the query's relation, and a
    candidate's confidence is its smoothed fraction of the voters. Over the head's features, the
    output is the sum of squares, the two largest, and a mean weighted towards rare features.
    """
    group_offsets = adjacency.group_offsets
    group_relations = adjacency.group_relations
    edge_offsets = adjacency.edge_offsets
    neighbours = adjacency.neighbours
    entity_offsets, features, posting_offsets, postings = index
    accumulator = create_accumulator(context, len(STATISTICS))
    slots, entities, values, sizes = accumulator
    cache = np.zeros((_GROUP_CACHE_SIZE, 2), np.int64)
    # One contiguous array per statistic lets the loop over the candidates vectorise.
    squares = np.zeros(len(entities), np.float32)
    best = np.zeros(len(entities), np.float32)
    second_best = np.zeros(len(entities), np.float32)
    weighted_votes = np.zeros(len(entities), np.float32)
    votes = np.zeros(len(entities), np.float32)
    for query in range(len(context.heads)):
        head = context.heads[query]
        relation = context.relations[query]
        begin_query(accumulator, adjacency, context, query)
        total_weight = np.float32(1e-9)
        row_count = sizes[0]
        feature_count = entity_offsets[head + 1] - entity_offsets[head]
        feature_stride = compute_stride(feature_count, MAX_HEAD_FEATURES)
        for entry in range(entity_offsets[head], entity_offsets[head + 1], feature_stride):
            start = posting_offsets[features[entry]]
            stop = posting_offsets[features[entry] + 1]
            voter_count = 0
            for posting in range(start, stop, compute_stride(stop - start, MAX_POSTINGS)):
                peer = postings[posting]
                group = _find_group_cached(cache, group_offsets, group_relations, peer, relation)
                if group >= 0 and peer != head:
                    voter_count += 1
                    answer_count = edge_offsets[group + 1] - edge_offsets[group]
                    stride = compute_stride(answer_count, MAX_ANSWERS)
                    # Votes for non-candidates go to the dummy row 0, which saves a branch, and
                    # unsigned indices save Numba's checks for negative ones.
                    for edge in range(edge_offsets[group], edge_offsets[group + 1], stride):
                        votes[np.uint32(slots[np.uint32(neighbours[np.uint64(edge)])])] += 1
            if voter_count:
                feature_weight = np.float32((stop - start) ** -0.5)
                confidence_per_vote = np.float32(1 / (voter_count + PSEUDOCOUNT))
                total_weight += feature_weight
                weight_per_vote = feature_weight / np.float32(voter_count)
                for row in range(row_count):
                    confidence = votes[row] * confidence_per_vote
                    squares[row] += confidence * confidence
                    second_best[row] = max(second_best[row], min(best[row], confidence))
                    best[row] = max(best[row], confidence)
                    weighted_votes[row] += votes[row] * weight_per_vote
                    votes[row] = 0
        for row in range(row_count):
            values[row, _SQUARES] = squares[row]
            values[row, _BEST] = best[row]
            values[row, _SECOND_BEST] = second_best[row]
            values[row, _VOTE] = weighted_votes[row] / total_weight
            squares[row] = best[row] = second_best[row] = weighted_votes[row] = 0
        finish_query(accumulator, adjacency, context, query)


@jit_serial
def propose_by_head_features(
    context: KernelContext, adjacency: RelationalCsr, index: FeatureIndex
) -> None:
    """Propose the most frequent answers of the entities that share a feature with each head.

    Rare features have more weight. The sample sizes grow with the number of proposals requested.
    """
    group_offsets = adjacency.group_offsets
    group_relations = adjacency.group_relations
    edge_offsets = adjacency.edge_offsets
    neighbours = adjacency.neighbours
    entity_offsets, features, posting_offsets, postings = index
    accumulator = create_accumulator(context, 1)
    slots, entities, values, sizes = accumulator
    cache = np.zeros((_GROUP_CACHE_SIZE, 2), np.int64)
    sample_size = min(MAX_POSTINGS, 12 + context.proposals.shape[1])
    for query in range(len(context.heads)):
        head = context.heads[query]
        relation = context.relations[query]
        begin_query(accumulator, adjacency, context, query)
        feature_count = entity_offsets[head + 1] - entity_offsets[head]
        feature_stride = compute_stride(feature_count, sample_size)
        for entry in range(entity_offsets[head], entity_offsets[head + 1], feature_stride):
            start = posting_offsets[features[entry]]
            stop = posting_offsets[features[entry] + 1]
            weight = (stop - start) ** -0.25 / (min(stop - start, sample_size) + PSEUDOCOUNT)
            for posting in range(start, stop, compute_stride(stop - start, sample_size)):
                peer = postings[posting]
                group = _find_group_cached(cache, group_offsets, group_relations, peer, relation)
                if group < 0 or peer == head:
                    continue
                stride = compute_stride(edge_offsets[group + 1] - edge_offsets[group], sample_size)
                for edge in range(edge_offsets[group], edge_offsets[group + 1], stride):
                    slot = acquire_slot(slots, entities, sizes, neighbours[edge])
                    if slot > 0:
                        values[slot, 0] += weight
        finish_query(accumulator, adjacency, context, query)


@jit_serial
def _count_answer_features(
    answers: np.ndarray, index: FeatureIndex, counts: np.ndarray, distinct_features: np.ndarray
) -> int:
    """Count how many of a strided sample of `answers` have each feature, into zeroed `counts`.

    Returns:
        The number of distinct features, which are written to the start of `distinct_features`.
    """
    entity_offsets = index.entity_offsets
    features = index.features
    distinct_count = 0
    for answer in answers[:: compute_stride(len(answers), MAX_ANSWERS)]:
        start = entity_offsets[answer]
        stop = entity_offsets[answer + 1]
        for entry in range(start, stop, compute_stride(stop - start, MAX_CANDIDATE_FEATURES)):
            # Branch-free: the next write overwrites a feature that was already listed.
            distinct_features[distinct_count] = features[entry]
            distinct_count += int(counts[features[entry]] == 0)
            counts[features[entry]] += 1
    return distinct_count


@jit_serial
def compute_candidate_rule_statistics(
    context: KernelContext, adjacency: RelationalCsr, index: FeatureIndex
) -> None:
    """Summarise, per candidate, the confidences of the rules "candidate's feature ⇒ an answer".

    A feature's confidence is the smoothed fraction of its entities that are known answers of the
    query. Over the candidate's features, the output is the sum of squares, the two largest, and a
    normalised count of shared features weighted towards rare ones.
    """
    entity_offsets, features, posting_offsets, _ = index
    answer_counts = context.flags  # by feature
    distinct_features = np.zeros(_MAX_ANSWER_FEATURES, np.int64)
    statistics = context.features
    for query in range(len(context.heads)):
        answers = get_neighbours(adjacency, context.heads[query], context.relations[query])
        distinct_count = _count_answer_features(answers, index, answer_counts, distinct_features)
        if not distinct_count:
            continue
        answer_stride = compute_stride(len(answers), MAX_ANSWERS)
        for pair in range(context.offsets[query], context.offsets[query + 1]):
            start = entity_offsets[context.tails[pair]]
            stop = entity_offsets[context.tails[pair] + 1]
            feature_stride = compute_stride(stop - start, MAX_CANDIDATE_FEATURES)
            for entry in range(start, stop, feature_stride):
                feature = features[entry]
                answer_count = answer_counts[feature]
                if answer_count:
                    posting_count = posting_offsets[feature + 1] - posting_offsets[feature]
                    confidence = answer_count / ((posting_count - 1) / answer_stride + PSEUDOCOUNT)
                    _accumulate_confidence(statistics, pair, confidence)
                    statistics[pair, _VOTE] += answer_count / np.sqrt(posting_count)
            statistics[pair, _VOTE] *= (
                feature_stride * answer_stride / (len(answers) * np.sqrt(stop - start + 1))
            )
        for position in range(distinct_count):
            answer_counts[distinct_features[position]] = 0


@jit_serial
def propose_by_answer_features(
    context: KernelContext, adjacency: RelationalCsr, index: FeatureIndex
) -> None:
    """Propose entities that have the features most typical of each query's known answers.

    A feature's confidence is the smoothed fraction of its entities that are known answers. An
    entity scores the sum of the squared confidences of the top features that it has.
    """
    _, _, posting_offsets, postings = index
    accumulator = create_accumulator(context, 1)
    slots, entities, values, sizes = accumulator
    answer_counts = context.flags  # by feature
    distinct_features = np.zeros(_MAX_ANSWER_FEATURES, np.int64)
    confidences = np.zeros(_MAX_ANSWER_FEATURES, np.float32)
    for query in range(len(context.heads)):
        begin_query(accumulator, adjacency, context, query)
        answers = get_neighbours(adjacency, context.heads[query], context.relations[query])
        distinct_count = _count_answer_features(answers, index, answer_counts, distinct_features)
        answer_stride = compute_stride(len(answers), MAX_ANSWERS)
        for position in range(distinct_count):
            feature = distinct_features[position]
            posting_count = posting_offsets[feature + 1] - posting_offsets[feature]
            answer_count = answer_counts[feature]
            confidence = answer_count / ((posting_count - 1) / answer_stride + PSEUDOCOUNT)
            # A feature that only known answers have leads to no new entity.
            confidences[position] = confidence if posting_count > answer_count else 0.0
            answer_counts[feature] = 0
        top_positions = np.full(MAX_RETRIEVAL_FEATURES, -1)
        write_top_ids(confidences[:distinct_count], np.arange(distinct_count), top_positions)
        for position in top_positions:
            if position < 0:
                break
            start = posting_offsets[distinct_features[position]]
            stop = posting_offsets[distinct_features[position] + 1]
            for posting in range(start, min(stop, start + MAX_RETRIEVAL_POSTINGS)):
                slot = acquire_slot(slots, entities, sizes, postings[posting])
                if slot > 0:
                    values[slot, 0] += confidences[position] ** 2
        finish_query(accumulator, adjacency, context, query)
