"""Incremental training, in which each weight moves in proportion to the change in its triples."""

from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from gnnlit.data import KnowledgeGraph
from gnnlit.features.inputs import Inputs
from gnnlit.settings import ResolvedSettings
from gnnlit.training.trainer import Trainer
from gnnlit.training.warm_start import align_to_axis, find_dependent_axes

# Scaling is a pass over all weights, so each this many entities add a step to its interval.
ENTITIES_PER_INTERVAL_STEP = 50_000


class StepScales(NamedTuple):
    """The fractions of each optimizer update that are applied, from 0 (frozen) to 1."""

    entities: Tensor  # [entity_count]
    relations: Tensor  # [relation_count]
    default: float  # for weights that belong to no entity or relation


class StepScalingTrainer(Trainer):
    """A trainer that scales Adam's updates by row; Adam is invariant to scaling the gradients."""

    def __init__(
        self,
        graph: KnowledgeGraph,
        settings: ResolvedSettings,
        step_scales: StepScales,
        scratch_directory: Path | None = None,
        inputs: Inputs | None = None,
    ) -> None:
        super().__init__(graph, settings, scratch_directory=scratch_directory, inputs=inputs)
        self._parameter_scales = self._expand_scales(step_scales)
        self._scaling_interval = 1 + self.inputs.entity_count // ENTITIES_PER_INTERVAL_STEP
        self._previous_weights: dict[str, Tensor] = {}  # as of the last scaling
        self._epoch_step_count = 0

    def train_epoch(self) -> None:
        """Train for one epoch, keeping a copy of the weights from which updates are measured."""
        self._previous_weights = {
            name: parameter.detach().clone() for name, parameter in self.model.named_parameters()
        }
        self._epoch_step_count = 0
        super().train_epoch()
        self._previous_weights = {}

    def train_step(self, batch: Any) -> Tensor:
        """Take an optimizer step; at each interval and the epoch's end, scale down the updates."""
        loss = super().train_step(batch)
        self._epoch_step_count += 1
        is_last_step = self._epoch_step_count == len(self.objective)
        if self._epoch_step_count % self._scaling_interval == 0 or is_last_step:
            self._scale_updates()
        return loss

    @torch.no_grad()
    def _scale_updates(self) -> None:
        """Set each parameter to previous + scale · (current - previous), the new previous value."""
        for name, parameter in self.model.named_parameters():
            previous = self._previous_weights[name]
            parameter.copy_(previous.lerp_(parameter, self._parameter_scales[name]))

    def _expand_scales(self, step_scales: StepScales) -> dict[str, Tensor]:
        """Return an update scale per parameter name, broadcastable to that parameter's shape."""
        parameters = dict(self.model.named_parameters())
        scales = dict.fromkeys(parameters, torch.tensor(step_scales.default))
        scales_by_field = {"relations": step_scales.relations, "entities": step_scales.entities}
        for size_field, id_scales in scales_by_field.items():
            dependent_axes = find_dependent_axes(size_field, self.model.sizes, self.settings)
            for name, axis, block_count in dependent_axes:
                if name not in parameters:
                    continue
                row_scales = id_scales.float().repeat(block_count)
                padding = parameters[name].shape[axis] - len(row_scales)
                row_scales = functional.pad(row_scales, (0, padding), value=step_scales.default)
                scales[name] = align_to_axis(row_scales, axis, parameters[name])
        return {name: scale.to(parameters[name]) for name, scale in scales.items()}
