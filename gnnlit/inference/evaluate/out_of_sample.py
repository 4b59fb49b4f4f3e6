"""The probability that a triple would have if the data neither stored it nor labelled it false."""

from dataclasses import replace
from typing import TYPE_CHECKING

import pandas as pd
import torch
from torch import Tensor

from gnnlit.inference.answers import score_answers
from gnnlit.inference.state import InferenceState
from gnnlit.inference.tasks import EntityTask
from gnnlit.kernels import isin_triples

if TYPE_CHECKING:
    from gnnlit.evidence.reranking import RerankingScorer

PROBABILITY_COLUMNS = ["probability", "share", "head_share"]


def score_out_of_sample(state: InferenceState, triples: Tensor) -> pd.DataFrame:
    """Score each of `triples` [T, 3] with a model that has not seen it, as `PROBABILITY_COLUMNS`.

    The held-out splits do not filter any answer, because they may contain these triples.
    """
    reranker = _remove_false_labels(state.components.calibrated_scorer.reranker, triples)
    is_stored = torch.from_numpy(reranker.extractor.graph.holds(*triples.numpy().T))
    stored_rows = is_stored.nonzero()[:, 0]
    unseen_rows = (~is_stored).nonzero()[:, 0]
    probabilities = torch.empty(len(triples), len(PROBABILITY_COLUMNS))

    # The decoder has memorised its training triples, so the inductive ranker alone scores those.
    for indices, masked in reranker.iter_masked_scorers(triples[stored_rows]):
        rows = stored_rows[indices]
        inductive = masked.with_extractor(masked.extractor.select_inductive_signals(), None)
        probabilities[rows] = _compute_probabilities(state, inductive, triples[rows], True)
    if len(unseen_rows):
        for indices, out_of_fold in reranker.iter_out_of_fold_scorers(triples[unseen_rows]):
            rows = unseen_rows[indices]
            probabilities[rows] = _compute_probabilities(
                state, out_of_fold, triples[rows], state.uses_reranker
            )
    return pd.DataFrame(probabilities.double().numpy(), columns=PROBABILITY_COLUMNS)


def _compute_probabilities(
    state: InferenceState, reranker: "RerankingScorer", triples: Tensor, uses_reranker: bool
) -> Tensor:
    """Score `triples` [T, 3] with `reranker`, filtering by the triples of its graph alone.

    Returns:
        Shape [T, 3]: the tail's calibrated probability, and the softmax probabilities of the tail
        and of the head.
    """
    task = EntityTask(
        state.scorer,
        torch.from_numpy(reranker.extractor.graph.triples),
        state.temperatures["entity"],
        calibrated_scorer=state.components.calibrated_scorer.with_reranker(reranker),
        uses_reranker=uses_reranker,
    )
    answers = score_answers(task, task.to_query_triples(triples))
    tail_softmax, head_softmax = answers.softmax_probabilities.view(2, -1)
    return torch.stack([answers.probabilities[: len(triples)], tail_softmax, head_softmax], dim=1)


def _remove_false_labels(reranker: "RerankingScorer", triples: Tensor) -> "RerankingScorer":
    """Return `reranker` on a graph in which none of `triples` is labelled false."""
    graph = reranker.extractor.graph
    if not graph.is_labelled_false(*triples.numpy().T).any():
        return reranker
    false_triples = graph.inputs.false_triples
    remaining_false_triples = false_triples[~isin_triples(false_triples, triples.numpy())]
    inputs = replace(graph.inputs, train=graph.triples, false_triples=remaining_false_triples)
    extractor = reranker.extractor.with_graph(graph.from_inputs(inputs, graph.embeddings))
    return reranker.with_extractor(extractor, reranker.decoder_scorer)
