"""Warm starts: weights are transferred to a graph whose entities and relations have changed."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from gnnlit.nn import Model, Sizes
from gnnlit.nn.model import build_meta_model
from gnnlit.settings import Settings

# What one more ID adds to a field of `Sizes`. A relation comes with its reciprocal.
_SIZE_PER_ID = {"entities": 1, "relations": 2}
_LITERAL_SIZE_FIELDS = ("literals", "vectors", "attributes", "literal_edge_types")


class DependentAxis(NamedTuple):
    """An axis of a `state_dict` entry whose length grows with a field of `Sizes`."""

    name: str
    axis: int
    # The axis starts with this many blocks of one row per ID, such as the relations and then their
    # reciprocals. Other rows, such as those of literal edge types, may follow.
    block_count: int


def find_dependent_axes(
    size_field: str, sizes: Sizes, settings: Settings
) -> Iterator[DependentAxis]:
    """Yield each axis of the model's `state_dict` whose length depends on `sizes.<size_field>`.

    The shapes of two meta models are compared, so custom parts need not declare anything.
    """
    larger_size = getattr(sizes, size_field) + _SIZE_PER_ID.get(size_field, 1)
    state = build_meta_model(sizes, settings).state_dict()
    larger_sizes = replace(sizes, **{size_field: larger_size})
    larger_state = build_meta_model(larger_sizes, settings).state_dict()
    for name in state.keys() & larger_state.keys():
        lengths = zip(state[name].shape, larger_state[name].shape, strict=True)
        for axis, (length, larger_length) in enumerate(lengths):
            if larger_length != length:
                yield DependentAxis(name, axis, larger_length - length)


def transfer_weights(
    source_model: Model,
    target_model: Model,
    settings: Settings,
    old_ids: dict[str, Tensor],
    has_same_features: bool,
) -> None:
    """Copy the weights of `source_model` into `target_model`, remapping entity and relation rows.

    New entities and relations keep the target's initial weights.

    Args:
        source_model: The trained model.
        target_model: A new model of the changed graph, which is modified in place.
        settings: The settings of both models.
        old_ids: For "entities" and "relations": the source's ID of each target ID, or -1.
        has_same_features: If false, weights that depend on the literal features are not copied.
    """
    weights = source_model.state_dict()
    target_weights = target_model.state_dict()
    if not has_same_features:
        feature_dependent_names = {
            dependent_axis.name
            for size_field in _LITERAL_SIZE_FIELDS
            for dependent_axis in find_dependent_axes(size_field, source_model.sizes, settings)
        }
        copied_names = (weights.keys() & target_weights.keys()) - feature_dependent_names
        weights = {name: weights[name] for name in copied_names}
    copy_masks = {name: torch.tensor(True) for name in weights}
    for size_field, ids in old_ids.items():
        id_count = getattr(source_model.sizes, size_field) // _SIZE_PER_ID[size_field]
        for name, axis, block_count in find_dependent_axes(
            size_field, source_model.sizes, settings
        ):
            if name not in weights:
                continue
            weight = weights[name]
            blocks = [torch.where(ids < 0, -1, ids + i * id_count) for i in range(block_count)]
            trailing_rows = torch.arange(block_count * id_count, weight.shape[axis])
            source_rows = torch.cat([*blocks, trailing_rows])
            weights[name] = weight.index_select(axis, source_rows.clamp(min=0))
            copy_masks[name] = copy_masks[name] & align_to_axis(source_rows >= 0, axis, weight)
    with torch.no_grad():
        for name, weight in weights.items():
            target = target_weights[name]
            target.copy_(torch.where(copy_masks[name], weight, target.cpu()))


def align_to_axis(values: Tensor, axis: int, weight: Tensor) -> Tensor:
    """View the one-dimensional `values` so that they broadcast along `axis` of `weight`."""
    trailing_dims = [1] * (weight.dim() - axis - 1)
    return values.view(-1, *trailing_dims)
