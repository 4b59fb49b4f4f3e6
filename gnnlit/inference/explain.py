"""Explanation of a triple's probability as weighted reasons that cite supporting triples."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from gnnlit.evidence.attribution import DECODER_SIGNAL_NAME, attribute_triple_score
from gnnlit.evidence.graph_index import GraphIndex
from gnnlit.evidence.reasons import (
    MAX_CITATIONS,
    OPPOSING,
    SUPPORTING,
    Reason,
    Triple,
    TripleFormatter,
    format_percent,
)
from gnnlit.evidence.reranking import TripleBatch
from gnnlit.inference.answers import score_answers
from gnnlit.inference.state import InferenceState
from gnnlit.inference.tasks import EntityTask
from gnnlit.kernels import isin_triples
from gnnlit.utils.formatting import format_count

# Values of the output column "signal" for the reasons that no signal gives.
MISSING_ANSWER_SOURCE = "gap"  # the probability that the query lacks any answer
COMPETITION_SOURCE = "rivals"  # the softmax mass of the higher-ranked answers
FALSE_LABEL_SOURCE = "label"

FALSE_LABEL_WEIGHT = -99.0  # stands for -inf, which JSON cannot represent
MIN_ABSOLUTE_WEIGHT = 0.1


class WeightedReason(NamedTuple):
    """One term of an explanation."""

    source: str  # the name of a signal, or one of the `*_SOURCE` constants
    weight: float  # its additive contribution to the log score
    reason: Reason


def explain_triple(state: InferenceState, triple: Triple) -> pd.DataFrame:
    """Tabulate the reasons for and against the ID `triple`, by descending absolute weight.

    Returns:
        The columns signal, weight, text and facts (the cited triples, by identifier). `attrs` has
        the triple's "probability", and whether it is "known" to be in the data.
    """
    formatter = TripleFormatter(state.entities.names, state.relations.names)
    entities = state.entities.identifiers
    relations = state.relations.identifiers
    rows = []
    for source, weight, reason in _iter_weighted_reasons(state, triple, formatter):
        distinct_triples = dict.fromkeys(map(formatter.to_forward_triple, reason.facts))
        citations = [
            [entities[head], relations[relation], entities[tail]]
            for head, relation, tail in _orient_as_stored(state, distinct_triples)
        ]
        rows.append((source, weight, reason.text, citations))
    table = pd.DataFrame(rows, columns=["signal", "weight", "text", "facts"])
    table = table.sort_values("weight", key=abs, ascending=False, kind="stable", ignore_index=True)
    answer = score_answers(state.entity_task, torch.tensor([triple]))
    table.attrs = {"probability": answer.probabilities.item(), "known": bool(answer.is_known)}
    return table


def _iter_weighted_reasons(
    state: InferenceState, triple: Triple, formatter: TripleFormatter
) -> Iterator[WeightedReason]:
    """Yield the reasons for `triple`: its label, cardinality, competing answers and signals."""
    calibrated_scorer = state.components.calibrated_scorer
    reranker = calibrated_scorer.reranker
    triples = torch.tensor([triple])
    if reranker.extractor.graph.is_labelled_false(*triples.numpy().T).item():
        reason = Reason("The data says that this is false.")
        yield WeightedReason(FALSE_LABEL_SOURCE, FALSE_LABEL_WEIGHT, reason)

    (triple_batch,) = reranker.iter_triple_batches(triples)
    graph = triple_batch.extractor.graph  # without `triple`, if that is stored
    log_softmax, calibration = calibrated_scorer.score_batch(triple_batch.batch, graph)
    log_missing_probability = calibration.log_missing_probability.item()
    yield from _explain_cardinality(
        state.entity_task, graph, triple, log_missing_probability, formatter
    )
    if state.uses_reranker:
        yield from _explain_competition(triple_batch, log_softmax, formatter)
        yield from _explain_signals(state, triple_batch, triple, formatter)
    else:
        yield _explain_decoder_score(state, graph, triple, formatter)


def _explain_cardinality(
    task: EntityTask,
    graph: GraphIndex,
    triple: Triple,
    log_missing_probability: float,
    formatter: TripleFormatter,
) -> Iterator[WeightedReason]:
    """Yield a reason against `triple` for each of its entities that is unlikely to lack an answer.

    Args:
        task: Holds the triples of all splits, and the cardinality prior.
        graph: The triples that the signals see.
        triple: The triple to explain.
        log_missing_probability: The calibrator's estimate that the tail query lacks an answer.
        formatter: Formats the names.
    """
    head, relation, tail = triple
    existing_tails = graph.get_answers(head, relation)
    known_tails = task.get_known_answers(head, relation).numpy()
    prior = task.cardinality_prior
    if prior is not None and tail not in known_tails:
        # The calibrator has not seen the held-out answers, which also make another less likely.
        discount = prior.compute_held_out_discount(torch.tensor([head]), torch.tensor([relation]))
        log_missing_probability += discount.log().item()
        existing_tails = known_tails

        inverse_relation = task.invert_relations(relation)
        head_discount = prior.compute_held_out_discount(
            torch.tensor([tail]), torch.tensor([inverse_relation])
        ).item()
        if head_discount < np.exp(-MIN_ABSOLUTE_WEIGHT):
            known_heads = task.get_known_answers(tail, inverse_relation).numpy()
            reason = _describe_existing_answers(
                tail, inverse_relation, known_heads, head_discount, formatter
            )
            yield WeightedReason(MISSING_ANSWER_SOURCE, np.log(head_discount), reason)
    if log_missing_probability < -MIN_ABSOLUTE_WEIGHT:
        reason = _describe_existing_answers(
            head, relation, existing_tails, np.exp(log_missing_probability), formatter
        )
        yield WeightedReason(MISSING_ANSWER_SOURCE, log_missing_probability, reason)


def _describe_existing_answers(
    entity: int,
    relation: int,
    answers: np.ndarray,
    missing_probability: float,
    formatter: TripleFormatter,
) -> Reason:
    """Describe the `answers` that a query has, and the probability that it lacks a further one."""
    name = formatter.format_entity(entity)
    percentage = format_percent(missing_probability)
    if not len(answers):
        return Reason(
            f"{name} has no {formatter.format_relation(relation)} on record. Going by all else "
            f"that is known of it, the chance that one is missing is {percentage}."
        )
    remainder = f" and {len(answers) - 1:,} more" if len(answers) > 1 else ""
    return Reason(
        f"{name} {formatter.having(relation, answers[0], plural=False)}{remainder} already. The "
        f"chance that another is missing is {percentage}.",
        [(entity, relation, answer) for answer in answers[:MAX_CITATIONS]],
    )


def _explain_competition(
    triple_batch: TripleBatch, log_softmax: Tensor, formatter: TripleFormatter
) -> Iterator[WeightedReason]:
    """Yield a reason against the batch's one triple if higher-ranked answers dominate the softmax.

    Signal weights are relative to the average candidate, so all of them may favour the triple while
    another candidate is favoured far more.
    """
    batch = triple_batch.batch
    pair_index = int(triple_batch.pair_indices)
    is_compared = batch.is_retrieved.index_fill(0, torch.tensor(pair_index), True)
    is_higher = is_compared & (log_softmax > log_softmax[pair_index])
    higher_count = int(is_higher.sum())
    log_remaining_mass = log_softmax[is_compared & ~is_higher].logsumexp(0).item()
    if log_remaining_mass < -MIN_ABSOLUTE_WEIGHT and higher_count:
        top_entity = batch.candidates.tails[
            log_softmax.masked_fill(~is_higher, -torch.inf).argmax()
        ]
        others = f"and {format_count(higher_count - 1, 'other')} are" if higher_count > 1 else "is"
        reason = Reason(
            f"{formatter.format_entity(top_entity)} {others} likelier, with a share of "
            f"{format_percent(-np.expm1(log_remaining_mass))}."
        )
        yield WeightedReason(COMPETITION_SOURCE, log_remaining_mass, reason)


def _explain_signals(
    state: InferenceState, triple_batch: TripleBatch, triple: Triple, formatter: TripleFormatter
) -> Iterator[WeightedReason]:
    """Attribute the reranker's score to the decoder and the signals, and yield their reasons."""
    head, relation, tail = triple
    extractor = triple_batch.extractor
    reranker = state.components.calibrated_scorer.reranker
    for name, weight in attribute_triple_score(reranker, triple_batch).items():
        if name == DECODER_SIGNAL_NAME:
            scores = _compute_filtered_decoder_scores(state, extractor.graph, head, relation)
            yield WeightedReason(name, weight, _describe_decoder_rank(scores, tail, formatter))
        elif abs(weight) >= MIN_ABSOLUTE_WEIGHT:
            signal = extractor.signals[name].ensure_fitted([relation])
            reason = signal.reason(head, relation, tail, formatter)
            if reason is None:
                direction = "for" if weight > 0 else "against"
                reason = Reason(f'The signal "{name}" speaks {direction} it.')
            yield WeightedReason(name, weight, _qualify_contradicting_text(reason, weight))


def _qualify_contradicting_text(reason: Reason, weight: float) -> Reason:
    """Append a caveat to the text of `reason` if its polarity contradicts the sign of `weight`.

    They can differ, because the weight is relative to the other candidates and the text is not.
    """
    if reason.polarity == SUPPORTING and weight < 0:
        return reason._replace(text=f"{reason.text} Beside the other candidates, that is weak.")
    if reason.polarity == OPPOSING and weight > 0:
        return reason._replace(text=f"{reason.text} For such a fact, that is no drawback.")
    return reason


def _explain_decoder_score(
    state: InferenceState, graph: GraphIndex, triple: Triple, formatter: TripleFormatter
) -> WeightedReason:
    """Explain `triple` without a reranker, by its tempered margin over the top candidates' mean."""
    head, relation, tail = triple
    scores = _compute_filtered_decoder_scores(state, graph, head, relation)
    top_scores = scores.topk(min(state.settings.shortlist, int(scores.isfinite().sum()))).values
    temperature = state.temperatures["entity"][relation].nan_to_num(1)
    margin = (scores[tail] - top_scores.mean()) / temperature
    reason = _describe_decoder_rank(scores, tail, formatter)
    return WeightedReason(DECODER_SIGNAL_NAME, margin.item(), reason)


def _compute_filtered_decoder_scores(
    state: InferenceState, graph: GraphIndex, head: int, relation: int
) -> Tensor:
    """Score every entity as the query's tail, with -inf for the tails that `graph` contains."""
    (scores,) = state.scorer.score_entities(torch.tensor([head]), torch.tensor([relation])).cpu()
    return scores.index_fill_(0, torch.from_numpy(graph.get_answers(head, relation)), -torch.inf)


def _describe_decoder_rank(scores: Tensor, tail: int, formatter: TripleFormatter) -> Reason:
    """Describe the rank of `tail` among the decoder's `scores` [entity_count]."""
    rank = 1 + int((scores > scores[tail]).sum())
    return Reason(
        f"The neural network, which gives no reasons, ranks {formatter.format_entity(tail)} number "
        f"{rank:,} of {format_count(len(scores), 'entity')}."
    )


def _orient_as_stored(state: InferenceState, triples: Iterable[Triple]) -> list[list[int]]:
    """Swap the head and tail of each triple that an undirected run stores in reverse."""
    ids = torch.tensor(list(triples), dtype=torch.long).view(-1, 3)
    if not state.scorer.reciprocal_offset:
        ids = torch.where(isin_triples(ids, state.all_triples)[:, None], ids, ids.flip(1))
    return ids.tolist()
