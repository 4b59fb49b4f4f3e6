"""The plugins of the run `plugin`: a pair term and a signal that each declare a setting."""

import numpy as np
import torch
from torch import nn

from gnnlit.evidence import Signal
from gnnlit.nn import PairTerm, setting


class Proximity(PairTerm, name="proximity"):
    """Adds a per-relation weight where two entities' quantiles are within `max_distance`."""

    max_distance: float = setting(0.5, "The maximum L1 distance between quantiles.", gt=0)
    reads_edges = False

    def __init__(self, sizes, settings):
        super().__init__(sizes, settings)
        self.weight = nn.Parameter(torch.zeros(sizes.relations, 1))

    def read(self, inputs):
        quantiles = torch.tensor(inputs.encoded.positions).to(self.weight)
        self.register_buffer("quantiles", quantiles, persistent=False)

    def forward(self, scores, heads, relations):
        is_near = torch.cdist(self.quantiles[heads], self.quantiles, p=1) < self.max_distance
        return scores + self.weight[relations] * is_near


class Reciprocity(Signal, name="reciprocity"):
    """Measures each relation's learned frequency where the reversed triple exists."""

    pseudocount: float = setting(1.0, "Added to each relation's triple count.", gt=0)

    def learn(self):
        counts = np.bincount(self.known.triples[:, 1], minlength=self.known.relation_count)
        return {"log_counts": np.log(np.tile(counts, 2) + self.pseudocount)}

    def measure(self, pairs):
        is_reciprocated = self.known.holds(pairs.tails, pairs.relations, pairs.heads)
        return np.where(is_reciprocated, self.learned["log_counts"][pairs.relations], 0)
