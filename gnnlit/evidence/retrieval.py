"""Retrieval of each query's candidates from the decoder and the signals, with their features."""

import math

import numpy as np
import torch
from torch import Tensor

from gnnlit import kernels
from gnnlit.evidence.candidates import CandidateBatch, QueryBatch
from gnnlit.evidence.feature_extractor import FeatureExtractor
from gnnlit.evidence.ranking_batch import RankingBatch
from gnnlit.kernels import SparseRows, pack_pairs

DECODER_COLUMNS = ["log-probability", "gap to the best", "rank"]

# About how many candidates each signal proposes, as a fraction of the setting `shortlist`.
PROPOSAL_FRACTION_WITH_DECODER = 1 / 16
PROPOSAL_FRACTION_WITHOUT_DECODER = 3 / 16
# A query with many known answers also has many missing ones. From each of these numbers of known
# answers on, its candidate count is multiplied by the next multiplier.
ANSWER_COUNT_THRESHOLDS = np.array([48, 256, 1024])
CANDIDATE_MULTIPLIERS = np.array([1, 3, 8, 24])
# Applies with a decoder, whose next-best candidates are more often correct than a signal's.
MAX_PROPOSAL_MULTIPLIER = 3

MIN_QUERY_CHUNK_SIZE = 16
MAX_QUERY_CHUNK_SIZE = 512
_MAX_CHUNK_SCORES = 1 << 23
_MIN_LOG_PROBABILITY = -24.0
_MAX_SCORE_GAP = 4


def split_queries(relations: Tensor, entity_count: int) -> tuple[Tensor, ...]:
    """Split the indices of queries into chunks whose [B, `entity_count`] scores are small.

    The indices are sorted by `relations`, so that the queries of a chunk read the same weights.
    """
    if not len(relations):
        return ()
    chunk_size = min(
        MAX_QUERY_CHUNK_SIZE, max(MIN_QUERY_CHUNK_SIZE, _MAX_CHUNK_SCORES // entity_count)
    )
    return relations.argsort(stable=True).tensor_split(math.ceil(len(relations) / chunk_size))


def build_ranking_batch(
    extractor: FeatureExtractor,
    heads: Tensor,
    relations: Tensor,
    decoder_scores: Tensor | None = None,
    extra_candidates: SparseRows | None = None,
) -> RankingBatch:
    """Retrieve candidates for the B queries (heads[i], relations[i], ?), and extract features.

    Args:
        extractor: Proposes candidates, and computes the signals' features.
        heads: Entity ids, of shape [B].
        relations: Directed relation ids, of shape [B].
        decoder_scores: Of shape [B, N]. If given, the top entities are candidates too, and the
            features end with `DECODER_COLUMNS`. The known answers are set to -inf in place.
        extra_candidates: Further entities to score for each query. One that was not retrieved
            gets a log-weight of -inf.
    """
    queries = QueryBatch(heads.numpy(), relations.numpy())
    known_answers = extractor.graph.get_answer_rows(queries.heads, queries.relations)
    multipliers = CANDIDATE_MULTIPLIERS[
        np.searchsorted(ANSWER_COUNT_THRESHOLDS, known_answers.row_lengths.numpy(), side="right")
    ]
    top_count = extractor.settings.shortlist
    if decoder_scores is None:
        proposal_count = math.ceil(PROPOSAL_FRACTION_WITHOUT_DECODER * top_count)
        retrieved = extractor.generate_candidates(queries, proposal_count * multipliers)
    else:
        decoder_scores[known_answers.row_indices, known_answers.columns] = -torch.inf
        top_scores, top_entities = _select_top_entities(decoder_scores, top_count, multipliers)
        proposal_count = math.ceil(PROPOSAL_FRACTION_WITH_DECODER * top_count)
        proposal_counts = proposal_count * multipliers.clip(max=MAX_PROPOSAL_MULTIPLIER)
        retrieved = extractor.generate_candidates(queries, proposal_counts, top_entities)

    candidates, is_retrieved = _add_extra_candidates(retrieved, extra_candidates)
    # A triple labelled false takes no softmax probability. In training, it then has the large
    # weight of a random negative.
    is_retrieved &= ~extractor.graph.is_labelled_false(
        candidates.heads, candidates.relations, candidates.tails
    )
    log_weights = torch.zeros(len(candidates))
    log_weights.masked_fill_(~torch.from_numpy(is_retrieved), -torch.inf)

    features = torch.from_numpy(extractor.extract_features(candidates))
    if decoder_scores is not None:
        query_indices = torch.from_numpy(candidates.query_indices)
        pair_scores = decoder_scores[query_indices, torch.from_numpy(candidates.tails)].cpu()
        decoder_features = _compute_decoder_features(pair_scores, top_scores, query_indices)
        features = torch.cat([features, decoder_features], dim=1)
    return RankingBatch.from_candidates(candidates, features, log_weights)


def _select_top_entities(
    scores: Tensor, top_count: int, multipliers: np.ndarray
) -> tuple[Tensor, np.ndarray]:
    """Select the top `top_count * multipliers[i]` entities of each row i of `scores` [B, N].

    Returns:
        The top `top_count` scores of each row, descending and on the CPU; and the selected entity
        ids, of shape [B, top_count * max(multipliers)] and padded with -1.
    """
    top_scores, entity_ids = kernels.select_top_k(scores, top_count)
    top_entities = np.full((len(scores), top_count * multipliers.max()), -1)
    top_entities[:, : entity_ids.shape[1]] = entity_ids.cpu()
    for multiplier in np.unique(multipliers[multipliers > 1]).tolist():
        rows = np.flatnonzero(multipliers == multiplier)
        _, entity_ids = kernels.select_top_k(scores[rows], top_count * multiplier)
        top_entities[rows, : entity_ids.shape[1]] = entity_ids.cpu()
    return top_scores.cpu(), top_entities


def _add_extra_candidates(
    retrieved: CandidateBatch, extra_candidates: SparseRows | None
) -> tuple[CandidateBatch, np.ndarray]:
    """Return the union of two sets of candidates, and a mask of the pairs that `retrieved` has."""
    if extra_candidates is None:
        return retrieved, np.ones(len(retrieved), bool)
    query_indices = np.concatenate([retrieved.query_indices, extra_candidates.row_indices.numpy()])
    tails = np.concatenate([retrieved.tails, extra_candidates.columns.numpy()])
    _, first_occurrences = np.unique(pack_pairs(query_indices, tails), return_index=True)
    offsets = np.searchsorted(
        query_indices[first_occurrences], np.arange(len(retrieved.queries) + 1)
    )
    union = CandidateBatch(retrieved.queries, offsets, tails[first_occurrences])
    return union, first_occurrences < len(retrieved)


def _compute_decoder_features(
    pair_scores: Tensor, top_scores: Tensor, query_indices: Tensor
) -> Tensor:
    """Compute each pair's log-probability, gap to the top score, and log(1 + rank): [P, 3].

    Args:
        pair_scores: The decoder's score of each pair, of shape [P].
        top_scores: Each query's top decoder scores, descending, of shape [B, K].
        query_indices: Each pair's query, of shape [P].
    """
    top_scores = top_scores.clamp(min=torch.finfo(top_scores.dtype).min / 2)
    log_probabilities = pair_scores - top_scores.logsumexp(1)[query_indices]
    gaps = pair_scores - top_scores[:, 0][query_indices]
    ranks = (top_scores[query_indices] > pair_scores[:, None]).sum(1)
    columns = [
        log_probabilities.clamp(_MIN_LOG_PROBABILITY, 0),
        gaps.clamp(-_MAX_SCORE_GAP, 0),
        ranks.log1p(),
    ]
    return torch.stack(columns, dim=1)
