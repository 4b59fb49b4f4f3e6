"""Evaluation of a run on a split or on a table of triples."""

from gnnlit.inference.evaluate.metrics import (
    compute_relation_metrics,
    compute_test_metrics,
    summarise_ranks,
)
from gnnlit.inference.evaluate.ranks import RANK_COLUMNS, rank_triples

__all__ = [
    "RANK_COLUMNS",
    "compute_relation_metrics",
    "compute_test_metrics",
    "rank_triples",
    "summarise_ranks",
]
