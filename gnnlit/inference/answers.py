"""Top-k prediction and scoring of given answers, by ID, for any `PredictionTask`.

An answer's softmax probability is filtered: it is normalised over the answer itself and every
candidate that is not a known answer.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from gnnlit.inference.tasks import BatchScores, EntityTask, PredictionTask, ScoredAnswers
from gnnlit.kernels import SparseRows, TripleIndex, select_top_k

MAX_RERANKED_CANDIDATES = 1000  # a candidate list up to this size is reranked in full
_MIN_FLOAT32 = torch.finfo(torch.float32).min


class _ScoredBatch(NamedTuple):
    """A batch of B queries after scoring, with the filtered softmax's denominators."""

    queries: Tensor  # [B, 2]
    known_answers: SparseRows
    requested_answers: SparseRows
    outputs: BatchScores  # its `scores` are -inf at the known answers
    log_normalisers: Tensor  # [B]


def find_top_answers(
    task: PredictionTask,
    queries: Tensor,
    top: int,
    include_known: bool = False,
    candidate_ids: Tensor | None = None,
) -> ScoredAnswers:
    """Find the highest-scoring answers to each query. Answers labelled false are excluded.

    Args:
        task: The type of the queries.
        queries: Shape [query_count, 2]. Duplicates are scored once.
        top: The maximum number of answers per query.
        include_known: Whether answers that are in the data may be returned.
        candidate_ids: The IDs to choose from. None means all.

    Returns:
        The answers, ordered by query and then by descending score.
    """
    distinct_queries, inverse_indices = queries.unique(dim=0, return_inverse=True)
    batch_answers = []
    for rows, known_answers in task.iter_batches(distinct_queries):
        requested = _select_answers_to_rerank(known_answers, include_known, candidate_ids)
        batch = _score_and_normalise(task, distinct_queries[rows], known_answers, requested)
        scores = batch.outputs.scores
        scores[requested.row_indices, requested.columns] = batch.outputs.requested_scores
        task.mask_false_answers(batch.queries, scores)
        batch_rows, answer_ids, top_scores = _select_top_candidates(scores, top, candidate_ids)
        answers = _attach_probabilities(task, batch, batch_rows, answer_ids, top_scores)
        batch_answers.append(answers._replace(query_indices=rows[batch_rows]))

    answers = ScoredAnswers.concatenate(batch_answers)
    entry_indices = torch.arange(len(answers.query_indices))
    entries = SparseRows.from_pairs(answers.query_indices, entry_indices, len(distinct_queries))
    entries = entries.select_rows(inverse_indices)
    return answers.select(entries.columns)._replace(query_indices=entries.row_indices)


def score_answers(task: PredictionTask, query_triples: Tensor) -> ScoredAnswers:
    """Score each row of `query_triples` [T, 3], a query and an answer to it, in the same order."""
    index = TripleIndex.from_triples(query_triples)
    queries = torch.stack([index.entities, index.relations], dim=1)
    entries = index.answer_rows.enumerate_entries()
    batch_answers = []
    batch_entries = []
    for rows, known_answers in task.iter_batches(queries):
        requested = index.answer_rows.select_rows(rows)
        batch = _score_and_normalise(task, queries[rows], known_answers, requested)
        scores = batch.outputs.requested_scores.cpu()
        batch_answers.append(
            _attach_probabilities(task, batch, requested.row_indices, requested.columns, scores)
        )
        batch_entries.append(entries.select_rows(rows).columns)

    order = torch.cat(batch_entries).argsort()[index.find_triples(*query_triples.T)]
    answers = ScoredAnswers.concatenate(batch_answers).select(order)
    return answers._replace(query_indices=torch.arange(len(query_triples)))


def compute_triple_probabilities(task: EntityTask, triples: Tensor) -> Tensor:
    """Return the geometric mean of the tail-query and head-query probabilities of each triple."""
    answers = score_answers(task, task.to_query_triples(triples))
    return answers.probabilities.view(2, -1).sqrt().prod(0)


def _select_answers_to_rerank(
    known_answers: SparseRows, include_known: bool, candidate_ids: Tensor | None
) -> SparseRows:
    """Select, for each query, the answers to score exactly even if retrieval misses them.

    Those are all `candidate_ids` if there are few, or else the known answers. Known answers are
    dropped unless `include_known`.
    """
    query_count = len(known_answers)
    if candidate_ids is not None and len(candidate_ids) <= MAX_RERANKED_CANDIDATES:
        rows, columns = torch.cartesian_prod(torch.arange(query_count), candidate_ids).T
    else:
        rows, columns = known_answers.row_indices, known_answers.columns
    is_selected = (known_answers.find_entries(rows, columns) < 0) | include_known
    return SparseRows.from_pairs(rows[is_selected], columns[is_selected], query_count)


def _score_and_normalise(
    task: PredictionTask, queries: Tensor, known_answers: SparseRows, requested: SparseRows
) -> _ScoredBatch:
    """Score `queries`, mask their known answers, and compute each row's tempered log-sum-exp."""
    outputs = task.score_batch(queries, requested)
    scores = outputs.scores
    scores[known_answers.row_indices, known_answers.columns] = -torch.inf
    temperatures = task.get_temperatures(queries).to(scores.device)
    maxima = scores.amax(1).clamp(min=_MIN_FLOAT32)
    sums = (scores - maxima[:, None]).div_(temperatures[:, None]).exp_().sum(1)
    log_normalisers = (maxima / temperatures + sums.log()).cpu()
    return _ScoredBatch(queries, known_answers, requested, outputs, log_normalisers)


def _select_top_candidates(
    scores: Tensor, top: int, candidate_ids: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    """Select up to `top` finite entries per row of `scores`, among the columns `candidate_ids`.

    Returns:
        Their rows, columns and values, as flat CPU tensors in descending order within a row.
    """
    if candidate_ids is None:
        top_scores, columns = select_top_k(scores, top)
        answer_ids = columns.cpu()
    else:
        top_scores, columns = select_top_k(scores[:, candidate_ids], top)
        answer_ids = candidate_ids[columns.cpu()]
    top_scores = top_scores.cpu()
    rows, ranks = top_scores.isfinite().nonzero().T
    return rows, answer_ids[rows, ranks], top_scores[rows, ranks]


def _attach_probabilities(
    task: PredictionTask, batch: _ScoredBatch, rows: Tensor, answer_ids: Tensor, scores: Tensor
) -> ScoredAnswers:
    """Compute the softmax and the calibrated probabilities of some scored answers.

    Args:
        task: The type of the queries.
        batch: The scored queries.
        rows: Each answer's query, as an index into `batch.queries`; shape [answer_count].
        answer_ids: The answers, of the same shape.
        scores: Their scores, of the same shape.
    """
    is_known = batch.known_answers.find_entries(rows, answer_ids) >= 0
    logits = scores / task.get_temperatures(batch.queries)[rows] - batch.log_normalisers[rows]
    # The normaliser excludes a known answer, so its softmax probability is e^x / (e^x + 1).
    softmax_probabilities = torch.where(is_known, logits.sigmoid(), logits.exp().clamp(max=1))
    answers = ScoredAnswers(
        query_indices=rows,
        answer_ids=answer_ids,
        scores=scores,
        probabilities=softmax_probabilities,  # replaced below
        softmax_probabilities=softmax_probabilities,
        is_known=is_known,
    )
    calibration = batch.outputs.calibration
    if calibration is not None:
        # A requested answer has its own parameters, stored after those of the queries.
        entries = batch.requested_answers.find_entries(rows, answer_ids)
        calibration = calibration.select(
            torch.where(entries < 0, rows, len(batch.queries) + entries)
        )
    query_triples = torch.cat([batch.queries[rows], answer_ids[:, None]], dim=1)
    probabilities = task.compute_probabilities(query_triples, answers, calibration)
    return answers._replace(probabilities=probabilities)
