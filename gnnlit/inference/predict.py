"""Top-k prediction for queries by name, with the answers as data frames."""

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from gnnlit.errors import GnnlitError
from gnnlit.inference.answers import find_top_answers
from gnnlit.inference.state import InferenceState
from gnnlit.inference.tasks import PredictionTask
from gnnlit.inference.triple_tables import (
    MISSING_ID,
    TRIPLE_COLUMNS,
    find_valid_rows,
    join_results,
    read_triple_table,
    resolve_triple_ids,
)
from gnnlit.inference.validation import validate_top
from gnnlit.inference.vocabulary import Vocabulary

if TYPE_CHECKING:
    from gnnlit.data.readers.format import TableSource

Candidates = Iterable[str] | str | os.PathLike[str] | None
NamedQuery = tuple[str | None, str | None, str | None]  # None marks the slot to predict

HEAD_SLOT, RELATION_SLOT, TAIL_SLOT = SLOTS = (0, 1, 2)
_INVALID_QUERY_MESSAGE = "Give two of head, relation and tail, and omit the one to predict."
_NULLABLE_DTYPES = {"rank": "Int64", "known": "boolean"}  # a row with a problem has neither


class PredictionOptions:
    """The arguments of `Run.predict` that select which answers are returned."""

    def __init__(
        self, top: int, include_known: bool, candidates: Candidates, encoding: str
    ) -> None:
        validate_top(top)
        self.top = top
        self.include_known = include_known
        self.encoding = encoding
        self.candidates: list[str] | TableSource | None
        if isinstance(candidates, str | os.PathLike | pd.DataFrame | None):
            self.candidates = candidates
        else:
            self.candidates = list(candidates)  # an iterator could not be read once per slot

    def resolve_candidate_ids(self, vocabulary: Vocabulary) -> Tensor | None:
        """Return the sorted, distinct IDs of the candidates, or None if every ID is allowed."""
        if self.candidates is None:
            return None
        if isinstance(self.candidates, list):
            ids = [vocabulary.find(str(name)) for name in self.candidates]
        else:
            # Deferred, because the file readers are slow to import.
            from gnnlit.inference.candidate_files import read_candidate_ids

            ids = read_candidate_ids(self.candidates, vocabulary, self.encoding)
        if not ids:
            raise GnnlitError("The list of candidates is empty. Name at least one, or omit it.")
        return torch.tensor(ids).unique()


def list_known_answers(state: InferenceState, query: NamedQuery) -> list[str]:
    """List the identifiers that complete `query` to a triple of any split."""
    ids, target_slot = _resolve_query(state, query)
    bound_slots = [slot for slot in SLOTS if slot != target_slot]
    triples = state.scorer.add_implied_triples(state.all_triples)
    is_match = (triples[:, bound_slots] == torch.tensor(ids)[bound_slots]).all(1)
    identifiers = state.slot_vocabularies[target_slot].identifiers
    return [identifiers[index] for index in triples[is_match, target_slot].unique().tolist()]


def predict_query(
    state: InferenceState, query: NamedQuery, options: PredictionOptions
) -> pd.DataFrame:
    """Tabulate the top answers to one (head, relation, tail) query with one slot set to None."""
    ids, target_slot = _resolve_query(state, query)
    answers = _predict_slot(state, np.array([ids]), target_slot, options).drop(columns="rank")
    column_name = state.slot_vocabularies[target_slot].label
    return answers.rename(columns={"answer": column_name}).reset_index(drop=True)


def predict_query_table(
    state: InferenceState, source: "TableSource", options: PredictionOptions
) -> pd.DataFrame:
    """Tabulate the top answers to each row of `source`, a table of triples with one empty cell.

    A query that cannot be answered keeps one row, with the reason in the column "problem".
    """
    queries = read_triple_table(source, options.encoding, queries=True)
    ids, problems = resolve_triple_ids(state, queries)
    is_empty = (queries[TRIPLE_COLUMNS] == "").to_numpy(bool)
    problems[is_empty.sum(1) != 1] = _INVALID_QUERY_MESSAGE
    valid_rows = find_valid_rows(queries, problems)
    tables = []
    for slot in SLOTS:
        rows = valid_rows[is_empty[valid_rows, slot]]
        if len(rows):
            table = _predict_slot(state, ids[rows], slot, options)
            tables.append(table.set_axis(rows[table.index]))
    answers = pd.concat(tables)
    dtypes = {name: dtype for name, dtype in _NULLABLE_DTYPES.items() if name in answers}
    problems[np.setdiff1d(valid_rows, answers.index)] = "Every candidate is a known answer."
    return join_results(queries, answers.astype(dtypes), problems)


def _resolve_query(state: InferenceState, query: NamedQuery) -> tuple[list[int], int]:
    """Return the three IDs of `query`, with `MISSING_ID` in the slot to predict, and that slot."""
    if query.count(None) != 1:
        raise GnnlitError(_INVALID_QUERY_MESSAGE)
    ids = [
        MISSING_ID if name is None else vocabulary.find(str(name))
        for name, vocabulary in zip(query, state.slot_vocabularies, strict=True)
    ]
    return ids, query.index(None)


def _predict_slot(
    state: InferenceState, ids: np.ndarray, target_slot: int, options: PredictionOptions
) -> pd.DataFrame:
    """Tabulate the top answers for column `target_slot` of the triples `ids` [query_count, 3].

    The table has a row per answer, and is indexed by the query's row in `ids`.
    """
    heads, relations, tails = torch.from_numpy(ids).T
    task: PredictionTask
    if target_slot == RELATION_SLOT:
        task = state.relation_task
        queries = torch.stack([heads, tails], dim=1)
    elif target_slot == TAIL_SLOT:
        task = state.entity_task
        queries = torch.stack([heads, relations], dim=1)
    else:
        task = state.entity_task
        queries = torch.stack([tails, relations + state.scorer.relation_count], dim=1)
    vocabulary = state.slot_vocabularies[target_slot]
    candidate_ids = options.resolve_candidate_ids(vocabulary)
    answers = find_top_answers(task, queries, options.top, options.include_known, candidate_ids)

    query_starts = torch.searchsorted(answers.query_indices, answers.query_indices)
    table = pd.DataFrame(
        {
            "rank": (torch.arange(len(query_starts)) - query_starts + 1).numpy(),
            **vocabulary.build_columns(answers.answer_ids.numpy(), "answer"),
            "score": answers.scores.double().numpy(),
            "probability": answers.probabilities.double().numpy(),
            "share": answers.softmax_probabilities.double().numpy(),
        },
        index=answers.query_indices.numpy(),
    )
    return table.assign(known=answers.is_known.numpy()) if options.include_known else table
