"""Fitting what follows a trained model."""

from types import SimpleNamespace

import torch

import gnnlit
from gnnlit.evaluation import Scorer
from gnnlit.nn import PairTerm, Sizes
from gnnlit.pipeline.second_stage import fit_pair_terms


def test_pair_term_is_fit_device_type_scorer_device(monkeypatch):
    monkeypatch.setattr(PairTerm, "registry", dict(PairTerm.registry))

    class Bias(PairTerm, name="bias"):
        def read(self, inputs):
            self.register_buffer("bias", torch.zeros(2))

        def fit(self, scorer, valid):
            self.fit_device_type = self.bias.device.type

    training_result = SimpleNamespace(
        settings=gnnlit.Settings.from_values(terms=["bias"]),
        inputs=None,
        model=SimpleNamespace(sizes=Sizes(entities=2, relations=2, literals=0, vectors=0)),
        scorer=Scorer(None, torch.empty(2, 4, device="meta")),  # stands in for a GPU
    )
    assert fit_pair_terms(training_result, None)["bias"].fit_device_type == "meta"
