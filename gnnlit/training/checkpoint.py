"""The tensors that a Trainer needs to resume exactly where it stopped.

Each epoch has its own seed and sets its own learning rates, so no generator or scheduler state is
saved. A key is "GROUP/NAME": the model's and the best epoch's `state_dict` entries, and Adam's
state of the i-th parameter under the group "adam{i}".
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from torch import Tensor

from gnnlit.training.trainer import Trainer

MODEL_GROUP = "model"
BEST_GROUP = "best"
OPTIMIZER_GROUP_PREFIX = "adam"
OPTIMIZER_STATE_KEYS = ("step", "exp_avg", "exp_avg_sq")


class CheckpointError(ValueError):
    """A checkpoint's tensors do not match the trainer's model or optimizer."""


def capture_state(trainer: Trainer) -> dict[str, Tensor]:
    """Return the weights, best weights and optimizer state between two epochs, without copying."""
    groups = {MODEL_GROUP: trainer.model.state_dict()}
    if trainer.best_epoch != len(trainer.history):
        groups[BEST_GROUP] = trainer.best_weights
    for index, state in trainer.optimizer.state_dict()["state"].items():
        groups[f"{OPTIMIZER_GROUP_PREFIX}{index}"] = state
    return {
        f"{group}/{name}": tensor
        for group, tensors in groups.items()
        for name, tensor in tensors.items()
    }


def get_sharded_keys(trainer: Trainer) -> set[str]:
    """Return the checkpoint keys whose tensors hold only this worker's rows of an entity table."""
    indices = _get_optimizer_indices(trainer)
    keys = set()
    for name in trainer.strategy.sharded_names:
        keys |= {f"{MODEL_GROUP}/{name}", f"{BEST_GROUP}/{name}"}
        keys |= {f"{OPTIMIZER_GROUP_PREFIX}{indices[name]}/{key}" for key in OPTIMIZER_STATE_KEYS}
    return keys


def load_local_rows(
    trainer: Trainer, key: str, chunks: Iterable[Tensor], out: Tensor | None
) -> Tensor:
    """Return this worker's rows of the sharded checkpoint table `key`.

    Args:
        trainer: The trainer that is to be restored.
        key: The table's checkpoint key.
        chunks: Consecutive row ranges of the whole table, from any number of workers.
        out: The trainer's tensor for `key`, if it has one yet. It may be overwritten and returned.
    """
    row_shape = None if out is None else tuple(out.shape[1:])
    chunks = _validate_chunks(key, chunks, trainer.inputs.entity_count, row_shape)
    is_snapshot = key.startswith(f"{BEST_GROUP}/")
    return trainer.strategy.assemble_local_rows(chunks, out, is_snapshot=is_snapshot)


def restore_state(
    trainer: Trainer, tensors: dict[str, Tensor], history: list[dict[str, Any]]
) -> None:
    """Load `tensors` from `capture_state` into a new trainer of the same graph and settings.

    Raises:
        CheckpointError: A key is unknown, or the best weights or optimizer state do not fit.
        RuntimeError: The model's weights do not fit, from `load_state_dict`.
    """
    groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for key, tensor in tensors.items():
        group, _, name = key.partition("/")
        groups[group][name] = tensor
    if MODEL_GROUP not in groups:
        raise CheckpointError(f"The checkpoint has no tensors under {MODEL_GROUP!r}.")
    weights = groups.pop(MODEL_GROUP)
    trainer.model.load_state_dict(weights)
    if BEST_GROUP in groups:
        best_weights = groups.pop(BEST_GROUP)
        _validate_best_weights(best_weights, weights)
        trainer.best_weights = best_weights
    else:
        trainer.snapshot_best_weights(weights)
    _restore_optimizer(trainer, groups)
    trainer.history = list(history)


def _get_optimizer_indices(trainer: Trainer) -> dict[str, int]:
    """Map each parameter's name to its index in the optimizer's `state_dict`."""
    names = {id(parameter): name for name, parameter in trainer.model.named_parameters()}
    parameters = [
        parameter for group in trainer.optimizer.param_groups for parameter in group["params"]
    ]
    return {names[id(parameter)]: index for index, parameter in enumerate(parameters)}


def _restore_optimizer(trainer: Trainer, groups: dict[str, dict[str, Tensor]]) -> None:
    """Validate and load Adam's state from `groups`, which must hold only its groups "adam{i}"."""
    unread_groups = dict(groups)
    states = {}
    for name, index in _get_optimizer_indices(trainer).items():
        state = unread_groups.pop(f"{OPTIMIZER_GROUP_PREFIX}{index}", None)
        if state is not None:
            _validate_optimizer_state(state, name, tuple(trainer.model.get_parameter(name).shape))
            states[index] = state
    if unread_groups:
        raise CheckpointError(f"The checkpoint has unknown groups {sorted(unread_groups)}.")
    trainer.optimizer.load_state_dict(trainer.optimizer.state_dict() | {"state": states})


def _validate_optimizer_state(
    state: dict[str, Tensor], name: str, parameter_shape: tuple[int, ...]
) -> None:
    """Raise unless `state` is Adam's state of the parameter `name`; the kernels do not check it."""
    if state.keys() != set(OPTIMIZER_STATE_KEYS):
        raise CheckpointError(
            f"Optimizer state of parameter {name!r} has the keys {sorted(state)}; expected "
            f"{sorted(OPTIMIZER_STATE_KEYS)}."
        )
    for key, tensor in state.items():
        # There is one step count, or with sparse gradients one per row.
        valid_shapes = [(), parameter_shape[:1]] if key == "step" else [parameter_shape]
        if tuple(tensor.shape) not in valid_shapes:
            raise CheckpointError(
                f"Optimizer state {key!r} of parameter {name!r} has shape {tuple(tensor.shape)}; "
                f"expected {' or '.join(map(str, valid_shapes))}."
            )


def _validate_best_weights(best_weights: dict[str, Tensor], weights: dict[str, Tensor]) -> None:
    """Raise unless `best_weights` has the same keys and shapes as the model's `weights`."""
    for name in weights | best_weights:
        actual_shape = tuple(best_weights[name].shape) if name in best_weights else None
        expected_shape = tuple(weights[name].shape) if name in weights else None
        if actual_shape != expected_shape:
            raise CheckpointError(
                f"The best epoch's weight {name!r} has shape {actual_shape}; expected "
                f"{expected_shape}."
            )


def _validate_chunks(
    key: str, chunks: Iterable[Tensor], entity_count: int, row_shape: tuple[int, ...] | None
) -> Iterator[Tensor]:
    """Yield `chunks`, and raise unless together they have `entity_count` rows of one shape.

    A `row_shape` of None is taken from the first chunk.
    """
    row_count = 0
    for chunk in chunks:
        if row_shape is None:
            row_shape = tuple(chunk.shape[1:])
        if not chunk.dim() or chunk.shape[1:] != row_shape:
            raise CheckpointError(
                f"A shard of {key!r} has shape {tuple(chunk.shape)}; expected rows of shape "
                f"{row_shape}."
            )
        row_count += len(chunk)
        yield chunk
    if row_count != entity_count:
        raise CheckpointError(
            f"The table {key!r} has {row_count:,} rows; expected {entity_count:,}, one per entity."
        )
