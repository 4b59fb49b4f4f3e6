"""The components of a run that are large or slow to load, and so are read on first use."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

import torch
from torch import Tensor

from gnnlit.evaluation import Scorer
from gnnlit.nn import Model
from gnnlit.settings import ResolvedSettings
from gnnlit.storage.loading import (
    load_entity_embeddings,
    load_false_triples,
    load_inputs,
    load_literals,
    load_model,
)
from gnnlit.storage.run_directory import RunDirectory

if TYPE_CHECKING:
    from gnnlit.calibration.calibrated_scorer import CalibratedScorer
    from gnnlit.features.inputs import Inputs
    from gnnlit.features.literals import Literals


class RunComponents(Protocol):
    """What a saved, an extended and a transferred run each provide in their own way."""

    @property
    def inputs(self) -> "Inputs":
        """The graph and features that queries are answered from, including any added entities."""

    @property
    def training_inputs(self) -> "Inputs":
        """`inputs` without the entities that `Run.with_entities` added."""

    @property
    def calibrated_scorer(self) -> "CalibratedScorer":
        """The reranker and the probability calibrator."""

    @property
    def model(self) -> Model:
        """The encoder and decoder. It raises GnnlitError if the entities have no embeddings."""

    @property
    def literals(self) -> "Literals":
        """The attribute values of all entities, as they were read from the source."""

    @property
    def false_triples(self) -> Tensor:
        """The triples that are labelled false in any split, [triple_count, 3]."""


@dataclass(frozen=True, eq=False)
class SavedComponents:
    """The `RunComponents` that are stored in a run directory, each cached after its first use.

    Attributes:
        directory: The run directory.
        settings: The run's settings.
        scorer: The first-stage scorer, which is loaded already.
        observed_triples: The triples that this model was trained on.
        valid_triples: The triples that the reranker was fitted to.
        is_measured: Whether to read the model that was trained without the held-out triples.
    """

    directory: RunDirectory
    settings: ResolvedSettings
    scorer: Scorer
    observed_triples: Tensor
    valid_triples: Tensor
    is_measured: bool

    @cached_property
    def inputs(self) -> "Inputs":
        return load_inputs(self.directory, self.observed_triples)

    @property
    def training_inputs(self) -> "Inputs":
        return self.inputs

    @cached_property
    def calibrated_scorer(self) -> "CalibratedScorer":
        from gnnlit.storage.reranker import load_calibrated_scorer  # imports SciPy and Numba

        return load_calibrated_scorer(
            self.directory,
            self.settings,
            self.inputs,
            self.scorer,
            self.valid_triples,
            measured=self.is_measured,
        )

    @cached_property
    def model(self) -> Model:
        model = load_model(self.directory, self.settings, self.inputs, measured=self.is_measured)
        return model.to(self.scorer.entities.device)

    @cached_property
    def literals(self) -> "Literals":
        return load_literals(self.directory, self.settings)

    @cached_property
    def false_triples(self) -> Tensor:
        return torch.cat(list(load_false_triples(self.directory).values()))

    def load_embedding_table(self) -> Tensor:
        """Read the trained entity embeddings that are the encoder's input, [entity_count, dim]."""
        return load_entity_embeddings(self.directory, measured=self.is_measured)
