"""Prediction of the links that one entity probably lacks."""

import pandas as pd
import torch

from gnnlit.inference.answers import score_answers
from gnnlit.inference.export.links import (
    LINK_COLUMNS,
    build_link_table,
    find_incomplete_queries,
    find_top_links,
)
from gnnlit.inference.state import InferenceState
from gnnlit.inference.triple_tables import TRIPLE_COLUMNS


class MissingLinkFinder:
    """Predicts new links for one entity at a time, from queries that it collects once per run."""

    def __init__(self, state: InferenceState) -> None:
        self._state = state
        self._queries = find_incomplete_queries(state)  # [Q, 2]: entity, directed relation

    def find_links(self, entity_name: str, top: int) -> pd.DataFrame:
        """Return the `top` most probable new links whose head or tail is `entity_name`.

        The columns are those of `gnnlit.new_links`.
        """
        state = self._state
        queries = self._queries[self._queries[:, 0] == state.entities.find(entity_name)]
        is_reciprocal = queries[:, 1] >= state.scorer.relation_count
        tables = []
        if not is_reciprocal.all():
            tables.append(find_top_links(state, queries[~is_reciprocal], top, 0.0))
        if is_reciprocal.any():
            # Rescoring reorders these links, so twice as many are retrieved.
            reciprocal_links = find_top_links(state, queries[is_reciprocal], 2 * top, 0.0)
            if len(reciprocal_links):
                tables.append(_rescore_as_forward_links(state, reciprocal_links))
        if not tables:
            return pd.DataFrame(columns=LINK_COLUMNS)
        links = pd.concat(tables).sort_values("probability", ascending=False, kind="stable")
        return build_link_table(state, links.drop_duplicates(TRIPLE_COLUMNS).head(top))


def _rescore_as_forward_links(state: InferenceState, links: pd.DataFrame) -> pd.DataFrame:
    """Convert links (t, r⁻¹, h) to (h, r, t), and score them as tail predictions like `explain`."""
    triples = torch.tensor(links[["tail", "relation", "head"]].to_numpy().copy())
    triples[:, 1] -= state.scorer.relation_count
    answers = score_answers(state.entity_task, triples)
    return pd.DataFrame(triples.numpy(), columns=TRIPLE_COLUMNS).assign(
        score=answers.scores.double().numpy(),
        probability=answers.probabilities.double().numpy(),
        share=answers.softmax_probabilities.double().numpy(),
    )
