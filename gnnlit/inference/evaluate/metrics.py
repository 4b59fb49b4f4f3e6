"""Ranking and classification metrics, aggregated from the tables that `Run.ranks` returns."""

from typing import TYPE_CHECKING, Any

import pandas as pd
import torch

from gnnlit.errors import GnnlitError
from gnnlit.evaluation import compute_rank_metrics
from gnnlit.inference.evaluate.ranks import ALL_RANK_COLUMNS, RANK_COLUMNS
from gnnlit.inference.state import InferenceState
from gnnlit.inference.vocabulary import Vocabulary

if TYPE_CHECKING:
    from gnnlit.evaluation.classification import LabelledScores


def summarise_ranks(ranks: pd.DataFrame) -> dict[str, Any]:
    """Compute MRR, Hits@k and the other ranking metrics over the rows that have ranks."""
    return compute_rank_metrics(torch.tensor(ranks[ALL_RANK_COLUMNS].dropna().to_numpy(float)))


def compute_relation_metrics(ranks: pd.DataFrame) -> pd.DataFrame:
    """Tabulate the ranking metrics of each relation in `ranks`, the most frequent first."""
    groups = ranks.dropna(subset=RANK_COLUMNS).groupby("relation")
    rows = [{"relation": name, **summarise_ranks(group)} for name, group in groups]
    table = pd.DataFrame(rows, columns=["relation", *summarise_ranks(ranks)])
    return table.sort_values("triples", ascending=False, kind="stable", ignore_index=True)


def compute_test_metrics(
    state: InferenceState, test_ranks: pd.DataFrame, valid_ranks: pd.DataFrame | None
) -> dict[str, Any]:
    """Compute the ranking metrics of `test_ranks`, and classification metrics if it has labels.

    Args:
        state: The evaluated run.
        test_ranks: A table of `Run.ranks`.
        valid_ranks: Another, with true and false labels, to fit the classification thresholds on.
    """
    if "label" not in test_ranks:
        if valid_ranks is not None:
            raise GnnlitError(
                "Validation rows only set the thresholds for labelled test rows, and these have no "
                "labels. Give them a column `label` of 1 and 0, or omit the validation rows."
            )
        return summarise_ranks(test_ranks)
    if test_ranks.loc[test_ranks["problem"] == "", "probability"].isna().any():
        raise GnnlitError(
            "This run had no validation triples, so it has no probabilities to compare with the "
            "labels. Train it again with some held out."
        )
    # Deferred, because scikit-learn is slow to import.
    from gnnlit.evaluation.classification import compute_classification_metrics

    valid_scores = None
    if valid_ranks is not None:
        if "label" in valid_ranks:
            valid_scores = _extract_labelled_scores(valid_ranks, state.relations)
        if valid_scores is None or len(set(valid_scores.is_true)) < 2:
            raise GnnlitError(
                "Thresholds are fitted on true and false validation rows. Give them a column "
                "`label` with both 1 and 0, or omit them for a threshold of 0.5."
            )
    test_scores = _extract_labelled_scores(test_ranks, state.relations)
    return summarise_ranks(test_ranks) | compute_classification_metrics(test_scores, valid_scores)


def _extract_labelled_scores(ranks: pd.DataFrame, relations: Vocabulary) -> "LabelledScores":
    """Convert the rows of a labelled `Run.ranks` table that have no problem to arrays."""
    from gnnlit.evaluation.classification import LabelledScores

    rows = ranks[ranks["problem"] == ""]
    return LabelledScores(
        relations=rows["relation"].map(relations.ids).to_numpy(),
        probabilities=rows["probability"].to_numpy(),
        softmax_probabilities=rows[["share", "head_share"]].to_numpy(),
        is_true=rows["label"].to_numpy(),
    )
