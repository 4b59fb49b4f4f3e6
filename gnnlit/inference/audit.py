"""Error detection for a run: its most suspect stored triples, each with a proposed correction."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from gnnlit.cleaning.audit.detection import detect_errors
from gnnlit.inference.answers import find_top_answers
from gnnlit.inference.state import InferenceState
from gnnlit.inference.tasks import EntityTask
from gnnlit.inference.validation import validate_top
from gnnlit.utils.progress import report_progress

NO_CORRECTION = -1


class TripleAuditor:
    """Ranks a run's triples by error probability. The first call scores all, and caches that."""

    def __init__(self, state: InferenceState) -> None:
        self.state = state

    def list_suspects(self, top: int, relations: Iterable[str] = ()) -> pd.DataFrame:
        """Tabulate the `top` stored triples that are most likely wrong, as `Run.audit` describes.

        Args:
            top: The maximum number of rows.
            relations: The names of the relations to list. If there are none, all are listed.
        """
        entities = self.state.entities
        relation_ids = torch.tensor([self.state.relations.find(name) for name in relations])
        validate_top(top)
        triples, log_error_probabilities = self._scored_triples
        rows = log_error_probabilities.argsort(descending=True, stable=True)
        if len(relation_ids):
            rows = rows[torch.isin(triples[rows, 1], relation_ids)]
        rows = rows[:top]

        heads, suspect_relations, tails = triples[rows].numpy().T
        corrections = _propose_corrected_tails(self.state, triples[rows]).numpy()
        table = pd.DataFrame(
            {
                "head": entities.take_identifiers(heads),
                "relation": self.state.relations.take_identifiers(suspect_relations),
                "tail": entities.take_identifiers(tails),
                "probability": log_error_probabilities[rows].expm1().abs().numpy(),
                "instead": entities.take_identifiers(corrections),
                "head_name": entities.take_names(heads),
                "tail_name": entities.take_names(tails),
                "instead_name": entities.take_names(corrections),
            }
        )
        table.loc[corrections == NO_CORRECTION, ["instead", "instead_name"]] = None
        expected_error_count = log_error_probabilities.exp().sum().item()
        table.attrs = {"facts": len(triples), "expected": expected_error_count}
        report_progress(1.0)
        return table

    @cached_property
    def _scored_triples(self) -> tuple[Tensor, Tensor]:
        """The distinct triples of all splits, and the log probability that each is wrong."""
        state = self.state
        return detect_errors(state.components.inputs, state.all_triples, state.settings)


def _propose_corrected_tails(state: InferenceState, triples: Tensor) -> Tensor:
    """Predict the best replacement tail for each of `triples`, or `NO_CORRECTION` if there is none.

    The head itself, stored tails and tails labelled false are excluded. The suspect triples are
    masked from the graph, so that they do not bias the prediction towards themselves.
    """
    calibrated_scorer = state.components.calibrated_scorer
    tails = torch.full((len(triples),), NO_CORRECTION)
    for rows, masked_reranker in calibrated_scorer.reranker.iter_masked_scorers(triples):
        task = EntityTask(
            state.scorer,
            state.all_triples,
            calibrated_scorer=calibrated_scorer.with_reranker(masked_reranker),
            uses_reranker=state.uses_reranker,
            false_triples=state.components.false_triples,
        )
        answers = find_top_answers(task, triples[rows, :2], top=2)
        answers = answers.select(answers.answer_ids != triples[rows, 0][answers.query_indices])
        answered_queries, top_indices = np.unique(answers.query_indices.numpy(), return_index=True)
        tails[rows[answered_queries]] = answers.answer_ids[top_indices]
    return tails
