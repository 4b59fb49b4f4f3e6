"""Predictions for held-out triples, which are sampled at random so that errors appear too."""

from typing import NamedTuple

import pandas as pd
import torch

from gnnlit.evaluation.ranking import compute_filtered_ranks
from gnnlit.inference.answers import find_top_answers
from gnnlit.inference.run import Run
from gnnlit.inference.triple_tables import TRIPLE_COLUMNS

SAMPLE_SIZE = 12
ANSWERS_PER_QUERY = 3


class Answer(NamedTuple):
    """A predicted tail's name, and whether it completes a triple of any split."""

    name: str
    is_known: bool


class SamplePrediction(NamedTuple):
    """A held-out triple by display names, its tail's filtered rank, and the top predicted tails."""

    head: str
    relation: str
    tail: str
    rank: float
    answers: list[Answer]


def sample_predictions(run: Run, split: str) -> list[SamplePrediction]:
    """Predict the tails of `SAMPLE_SIZE` random triples of `split`.

    The sample goes round-robin over the relations, so that a frequent one does not dominate it.
    """
    shuffled = pd.DataFrame(run.triples[split].numpy(), columns=TRIPLE_COLUMNS)
    shuffled = shuffled.sample(frac=1, random_state=0)
    order = shuffled.groupby("relation").cumcount().to_numpy().argsort(kind="stable")
    triples = torch.tensor(shuffled.to_numpy()[order[:SAMPLE_SIZE]])
    tail_ranks = compute_filtered_ranks(run.state.query_scorer, triples, run.facts)[:, 0].tolist()
    top_answers = find_top_answers(
        run.state.entity_task, triples[:, :2], ANSWERS_PER_QUERY, include_known=True
    )
    names = run.entities.names
    predictions = [
        SamplePrediction(names[head], run.relations.names[relation], names[tail], rank, [])
        for (head, relation, tail), rank in zip(triples.tolist(), tail_ranks, strict=True)
    ]
    for query_index, entity, is_known in zip(
        top_answers.query_indices, top_answers.answer_ids, top_answers.is_known, strict=True
    ):
        predictions[query_index].answers.append(Answer(names[entity], bool(is_known)))
    return predictions
