"""Filtered ranks of the triples of a held-out split or of a table."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from gnnlit.errors import GnnlitError
from gnnlit.evaluation.ranking import HELD_OUT_SPLITS, compute_ranks_with_type_constraints
from gnnlit.inference.evaluate.out_of_sample import score_out_of_sample
from gnnlit.inference.state import InferenceState
from gnnlit.inference.triple_tables import (
    find_valid_rows,
    join_results,
    read_triple_table,
    resolve_triple_ids,
)
from gnnlit.kernels import isin_triples

if TYPE_CHECKING:
    from gnnlit.data.readers import TableSource

RANK_COLUMNS = ["tail_rank", "head_rank"]
ALL_RANK_COLUMNS = [*RANK_COLUMNS, "kind_tail_rank", "kind_head_rank"]  # with type constraints


def rank_triples(state: InferenceState, source: "TableSource", encoding: str) -> pd.DataFrame:
    """Tabulate the filtered ranks of each triple of `source`: "valid", "test" or a table."""
    if isinstance(source, str) and source in HELD_OUT_SPLITS:
        return _rank_split(state, source)
    return _rank_table(state, read_triple_table(source, encoding, labelled=True))


def _rank_split(state: InferenceState, split_name: str) -> pd.DataFrame:
    """Tabulate the triples of a held-out split by identifier, with their filtered ranks."""
    triples = state.splits[split_name]
    heads, relations, tails = triples.numpy().T
    identifiers = {
        "head": state.entities.take_identifiers(heads),
        "relation": state.relations.take_identifiers(relations),
        "tail": state.entities.take_identifiers(tails),
    }
    return pd.DataFrame(identifiers).join(_compute_rank_table(state, triples)).assign(problem="")


def _rank_table(state: InferenceState, rows: pd.DataFrame) -> pd.DataFrame:
    """Add filtered ranks to the named triples `rows`, or a problem where a row cannot count.

    With a label column, each row also gets its out-of-sample probability. Then only the true rows
    that the model was not trained on are ranked.
    """
    ids, problems = resolve_triple_ids(state, rows)
    is_resolved = problems == ""
    problems[pd.DataFrame(ids).duplicated().to_numpy() & is_resolved] = "It is a repeat."
    train_triples = torch.cat(
        [triples for name, triples in state.splits.items() if name not in HELD_OUT_SPLITS]
    )
    is_train = np.zeros(len(rows), bool)
    is_train[is_resolved] = isin_triples(ids[is_resolved], train_triples.numpy())
    if "label" not in rows:
        problems[is_train] = "The model was given this triple."
    valid_rows = find_valid_rows(rows, problems)

    # Results are grouped by relation, so its alternative spellings become its identifier.
    relation_names = rows["relation"].to_numpy(object, copy=True)
    relation_names[valid_rows] = np.array(state.relations.identifiers, object)[ids[valid_rows, 1]]
    rows["relation"] = relation_names

    if "label" in rows:
        rows["label"] = rows["label"].ne(False)  # an unlabelled row counts as true
        triples = torch.from_numpy(ids[valid_rows])
        results = score_out_of_sample(_select_evaluation_state(state, triples), triples)
        results = results.set_axis(valid_rows)
        ranked_rows = valid_rows[(rows["label"].to_numpy() & ~is_train)[valid_rows]]
    else:
        results = pd.DataFrame(index=valid_rows)
        ranked_rows = valid_rows
    ranks = _compute_rank_table(state, torch.from_numpy(ids[ranked_rows])).set_axis(ranked_rows)
    return join_results(rows, results.join(ranks), problems)


def _compute_rank_table(state: InferenceState, triples: Tensor) -> pd.DataFrame:
    """Compute the filtered tail and head ranks of `triples`, without and with type constraints."""
    state = _select_evaluation_state(state, triples)
    ranks = compute_ranks_with_type_constraints(
        state.query_scorer, triples, state.all_triples, state.splits["train"]
    )
    return pd.DataFrame(ranks.numpy(), columns=ALL_RANK_COLUMNS)


def _select_evaluation_state(state: InferenceState, triples: Tensor) -> InferenceState:
    """Return the measured state if `state` may have been trained on held-out ones of `triples`.

    Raises:
        GnnlitError: `triples` also has entities that were added later, which that state lacks.
    """
    held_out_triples = torch.cat([state.splits[name] for name in HELD_OUT_SPLITS])
    if state.observed_splits == ("train",) or not isin_triples(triples, held_out_triples).any():
        return state
    if triples[:, ::2].max() >= state.measured.scorer.entity_count:
        raise GnnlitError(
            "Some of these triples are held-out ones of the run, and others have new entities. "
            "Different models must rank the two groups, so give them in separate files."
        )
    return state.measured
