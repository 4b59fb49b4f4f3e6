"""The reranking stage: candidate retrieval, signals that describe each candidate, and rankers."""

from gnnlit.evidence.candidates import CandidateBatch, QueryBatch
from gnnlit.evidence.reasons import Reason
from gnnlit.evidence.signals import Signal

__all__ = ["CandidateBatch", "QueryBatch", "Reason", "Signal"]
