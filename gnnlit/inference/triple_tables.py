"""Tables of triples by name: reading them, resolving them to IDs, and attaching results.

A row that cannot be used is kept, and its error message is returned in the column "problem".
"""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from gnnlit.errors import GnnlitError
from gnnlit.inference.state import InferenceState
from gnnlit.inference.vocabulary import Vocabulary

if TYPE_CHECKING:
    from gnnlit.data.readers.format import TableSource

TRIPLE_COLUMNS = ["head", "relation", "tail"]
MISSING_ID = -1
MAX_ERRORS_WITH_SUGGESTIONS = 3  # per column, as each scans the whole vocabulary


def read_triple_table(
    source: "TableSource", encoding: str, *, queries: bool = False, labelled: bool = False
) -> pd.DataFrame:
    """Call `gnnlit.data.read_triples`, deferring the slow import of the file readers."""
    from gnnlit.data import read_triples

    return read_triples(source, queries=queries, labelled=labelled, encoding=encoding)


def resolve_triple_ids(state: InferenceState, rows: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Resolve the names in the columns head, relation and tail of `rows` to IDs.

    Returns:
        The IDs, [row_count, 3], with `MISSING_ID` for an empty or unresolved cell; and the error
        message of each row's first unresolved cell, or "".
    """
    ids = np.empty((len(rows), 3), np.int64)
    problems = np.full(len(rows), "", object)
    for slot, vocabulary in enumerate(state.slot_vocabularies):
        codes, distinct_names = pd.factorize(rows[TRIPLE_COLUMNS[slot]])
        distinct_ids, messages = _resolve_names(vocabulary, distinct_names.tolist())
        ids[:, slot] = distinct_ids[codes]
        problems = np.where(problems == "", messages[codes], problems)
    return ids, problems


def find_valid_rows(rows: pd.DataFrame, problems: np.ndarray) -> np.ndarray:
    """Return the indices of the `rows` whose error message in `problems` is empty.

    Raises:
        GnnlitError: Every row has an error.
    """
    valid_rows = np.flatnonzero(problems == "")
    if not len(valid_rows):
        raise GnnlitError(f"No row can be used. {format_row_location(rows, 0)}: {problems[0]}")
    return valid_rows


def join_results(rows: pd.DataFrame, results: pd.DataFrame, problems: np.ndarray) -> pd.DataFrame:
    """Left-join input `rows` with their `results` and error messages, keeping the input order.

    `results` is indexed by row position. The line numbers in the index of `rows` become a column.
    """
    table = rows.reset_index().join(results).join(pd.Series(problems, name="problem", dtype=str))
    return table.reset_index(drop=True)


def format_row_location(rows: pd.DataFrame, row_index: int) -> str:
    """Format the source location of a row for an error message, such as "a.csv, line 7"."""
    return f"{rows.attrs['source']}, {rows.index.name} {rows.index[row_index]}"


def _resolve_names(vocabulary: Vocabulary, names: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return each name's ID (`MISSING_ID` if it is empty or unresolved) and error message or ""."""
    ids = np.full(len(names), MISSING_ID)
    messages = np.full(len(names), "", object)
    error_count = 0
    for index, name in enumerate(names):
        if not name:
            continue
        try:
            suggest = error_count < MAX_ERRORS_WITH_SUGGESTIONS
            ids[index] = vocabulary.find(name, suggest=suggest)
        except GnnlitError as error:
            messages[index] = str(error)
            error_count += 1
    return ids, messages
