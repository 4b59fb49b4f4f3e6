"""The interface that full-graph training and sampled training share."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar

import torch
from torch import Tensor

from gnnlit.evaluation import Scorer
from gnnlit.features.inputs import Inputs
from gnnlit.nn import Model, Sizes
from gnnlit.settings import ResolvedSettings
from gnnlit.training.objectives.objective import Objective


class TrainingStrategy(ABC):
    """How a run stores its parameters, samples its batches and encodes all entities."""

    bytes_per_triple: ClassVar[int]  # of host memory, fitted to measured runs
    # The strategy's settings that save memory when lowered, with their minimum values.
    memory_saving_settings: ClassVar[dict[str, int]] = {}
    sharded_names: Sequence[str] = ()  # the parameters of which each worker holds only some rows
    objective: Objective[Any]

    def __init__(self, inputs: Inputs, settings: ResolvedSettings) -> None:
        self.inputs = inputs
        self.settings = settings

    @staticmethod
    @abstractmethod
    def estimate_element_count(
        model: Model,
        settings: ResolvedSettings,
        triple_count: int,
        worker_count: int,
        max_degree: int,
    ) -> float:
        """Estimate a worker's peak float32 count: parameters, optimizer state and activations."""

    @abstractmethod
    def build_scorer(self, model: Model) -> Scorer:
        """Put `model` in eval mode, encode the entities, and return a scorer over them."""

    def gather_scorer(self, model: Model) -> Scorer:
        """Build the final scorer. Afterwards, rank 0's `model` and scorer hold every entity."""
        return self.build_scorer(model)

    def create_model(self) -> Model:
        """Create a newly initialised model for the graph's sizes."""
        return Model(Sizes.from_inputs(self.inputs), self.settings)

    def describe_setup(self, memory_bytes: float) -> list[str]:
        """Return any status lines about the strategy, given a worker's estimated memory."""
        return []

    def snapshot_weight(self, name: str, weight: Tensor) -> Tensor:
        """Return a copy, off the training device, of the `state_dict` entry `name`."""
        return weight.to("cpu", copy=True)

    def offload_moment(self, moment: Tensor) -> AbstractContextManager[None]:
        """Return a context in which the memory of Adam's `moment` may be free for validation."""
        return nullcontext()

    def assemble_local_rows(
        self, chunks: Iterable[Tensor], out: Tensor | None, *, is_snapshot: bool
    ) -> Tensor:
        """Return this worker's rows of an entity table that a checkpoint stores in `chunks`.

        Args:
            chunks: Consecutive row ranges of the whole table.
            out: A tensor that the rows may be written into, to save memory.
            is_snapshot: The table belongs to the best epoch's weights, which may stay on disk.
        """
        return torch.cat(list(chunks))


def count_encoder_layers(model: Model) -> int:
    """Count the encoder's modules that have parameters; each outputs a vector per node."""
    return sum(1 for module in model.encoder.modules() if list(module.parameters(recurse=False)))


def count_query_activations(model: Model) -> int:
    """Count the floats per query: its vector, and the inputs of the decoder's dense layers."""
    _, network_parameters = model.decoder.split_weights()
    input_dims = [parameter.shape[1] for parameter in network_parameters if parameter.dim() > 1]
    return model.settings.dim + sum(input_dims)
