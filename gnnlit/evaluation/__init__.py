"""Filtered ranks of held-out triples, and the metrics computed from them."""

from gnnlit.evaluation.ranking import RankEvaluator, compute_rank_metrics
from gnnlit.evaluation.scorer import QueryScorer, Scorer

__all__ = ["QueryScorer", "RankEvaluator", "Scorer", "compute_rank_metrics"]
