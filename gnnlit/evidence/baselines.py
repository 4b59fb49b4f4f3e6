"""Baselines without a neural model or a ranker: each ranks by one signal's proposals."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from gnnlit.evaluation.ranking import compute_filtered_ranks
from gnnlit.evaluation.scorer import QueryScorer
from gnnlit.evidence.candidates import QueryBatch
from gnnlit.evidence.feature_extractor import FeatureExtractor
from gnnlit.evidence.graph_index import GraphIndex
from gnnlit.evidence.signals import Signal

# By signal name. The descriptions are the values of "baseline" in metrics.json.
BASELINE_DESCRIPTIONS = {
    "paths": "rules of one and two steps",
    "chains": "rules of two to four steps",
    "peers": "answers of entities with the same facts",
    "values": "answers of entities with the same values",
    "nearest": "answers of the nearest entities",
    "ridge": "ridge regression on common facts",
    "spelling": "TF-IDF of character trigrams",
}
FREQUENCY_BASELINE_DESCRIPTION = "commonest answers"
PROPOSAL_COUNT = 64
MAX_SELECTION_TRIPLES = 1000
_PROPOSAL_SCORE_STEP = 100  # larger than any log-frequency


@dataclass(frozen=True, eq=False)
class FrequencyScorer(QueryScorer):
    """Scores each entity by how often it answers the query's relation in `graph`."""

    graph: GraphIndex
    undirected: bool = False

    @property
    def entity_count(self) -> int:
        return self.graph.entity_count

    @property
    def relation_count(self) -> int:
        return self.graph.relation_count

    @property
    def reciprocal_offset(self) -> int:
        return 0 if self.undirected else self.relation_count

    def score_entities(self, entities: Tensor, relations: Tensor) -> Tensor:
        """Return log(1 + the number of times each entity answers each relation): shape [B, N]."""
        rows = self.graph.reciprocal(relations.numpy())
        return torch.from_numpy(self._log_answer_counts[rows].toarray())

    @cached_property
    def _log_answer_counts(self) -> sparse.csr_array:
        """log(1 + the answer count) of each (entity, relation) query, transposed to [2R, N]."""
        return self.graph.answer_counts.T.tocsr().log1p()


@dataclass(frozen=True, eq=False, kw_only=True)
class ProposalScorer(FrequencyScorer):
    """Ranks the proposals of `signal` first, and all other entities by frequency."""

    signal: Signal

    def score_entities(self, entities: Tensor, relations: Tensor) -> Tensor:
        """Return frequency scores [B, N], with the signal's proposals raised above all others."""
        queries = QueryBatch(entities.numpy(), relations.numpy())
        proposals = self.signal.ensure_fitted(queries.relations).propose(queries, PROPOSAL_COUNT)
        assert proposals is not None
        scores = super().score_entities(entities, relations)
        rows, ranks = np.nonzero(proposals >= 0)
        proposal_scores = torch.from_numpy(_PROPOSAL_SCORE_STEP * (proposals.shape[1] - ranks))
        flat_indices = torch.from_numpy(rows * self.entity_count + proposals[rows, ranks])
        # An entity that is proposed twice keeps its better rank.
        scores.view(-1).scatter_reduce_(0, flat_indices, proposal_scores.float(), "amax")
        return scores


def select_best_baseline(
    extractor: FeatureExtractor, valid_triples: Tensor, undirected: bool
) -> tuple[str, QueryScorer]:
    """Return the description and the scorer of the baseline with the highest validation MRR.

    The frequency baseline and those of `extractor`'s signals are compared on a fixed sample of
    `valid_triples`. Without validation triples, the result is the frequency baseline.
    """
    graph = extractor.graph
    frequency_scorer = FrequencyScorer(graph, undirected)
    if not len(valid_triples):
        return FREQUENCY_BASELINE_DESCRIPTION, frequency_scorer
    scorers: dict[str, QueryScorer] = {FREQUENCY_BASELINE_DESCRIPTION: frequency_scorer}
    for name, description in BASELINE_DESCRIPTIONS.items():
        if name in extractor.signals:
            scorers[description] = ProposalScorer(graph, undirected, signal=extractor.signals[name])

    order = torch.randperm(len(valid_triples), generator=torch.Generator().manual_seed(0))
    sample = valid_triples[order[:MAX_SELECTION_TRIPLES]]
    filter_triples = torch.cat([torch.tensor(graph.triples), valid_triples])
    mrrs = {
        description: float(
            compute_filtered_ranks(scorer, sample, filter_triples).reciprocal().mean()
        )
        for description, scorer in scorers.items()
    }
    best_description = max(mrrs, key=mrrs.__getitem__)
    return best_description, scorers[best_description]
