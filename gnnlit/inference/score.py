"""Scoring of a table of triples by name."""

from typing import TYPE_CHECKING

import pandas as pd
import torch

from gnnlit.inference.answers import score_answers
from gnnlit.inference.state import InferenceState
from gnnlit.inference.triple_tables import (
    find_valid_rows,
    join_results,
    read_triple_table,
    resolve_triple_ids,
)

if TYPE_CHECKING:
    from gnnlit.data.readers.format import TableSource


def score_triple_table(state: InferenceState, source: "TableSource", encoding: str) -> pd.DataFrame:
    """Score each triple of `source` as the answer to its tail query and to its head query.

    The rows keep their order. One that cannot be scored has the reason in the column "problem".
    """
    rows = read_triple_table(source, encoding, labelled=True)
    ids, problems = resolve_triple_ids(state, rows)
    valid_rows = find_valid_rows(rows, problems)
    task = state.entity_task
    answers = score_answers(task, task.to_query_triples(torch.from_numpy(ids[valid_rows])))
    tail_scores, head_scores = answers.scores.double().view(2, -1).numpy()
    tail_probabilities, head_probabilities = answers.probabilities.double().view(2, -1).numpy()
    tail_softmax, head_softmax = answers.softmax_probabilities.double().view(2, -1).numpy()
    columns = {
        "score": tail_scores,
        "probability": tail_probabilities,
        "share": tail_softmax,
        "head_score": head_scores,
        "head_probability": head_probabilities,
        "head_share": head_softmax,
        "known": pd.array(answers.is_known[: len(valid_rows)].numpy(), "boolean"),
    }
    return join_results(rows, pd.DataFrame(columns, index=valid_rows), problems)
