"""The choice of sampled training, and the hyperparameters that it overrides."""

import math
from collections.abc import Mapping
from typing import Any

from gnnlit.errors import GnnlitError
from gnnlit.training.recipes.statistics import GraphStatistics, clamp

MAX_FULL_GRAPH_ENTITIES = {"cpu": 100_000, "cuda": 1_000_000}
MAX_SMALL_GRAPH_ENTITIES = 10_000  # a step reaches most of so few entities, whatever the fanout
# The sampled and the block-sparse softmax support only these values.
_REQUIRED_VALUES = {
    "loss": "softmax",
    "negatives": 0,
    "label_smoothing": 0.0,
    "baseline": None,
    "terms": (),
}


def find_incompatible_setting(values: Mapping[str, Any]) -> str | None:
    """Return the name of the first setting in `values` that rules out a sampled softmax."""
    return next((name for name, value in _REQUIRED_VALUES.items() if values[name] != value), None)


def select_sampling_values(
    values: dict[str, Any],
    explicit_values: dict[str, Any],
    statistics: GraphStatistics,
    worker_count: int,
) -> dict[str, Any]:
    """Decide whether to train on samples, and if so return overrides of the recipe's `values`.

    Sampling is the default for a large graph and for several workers. `explicit_values` are kept.
    """
    is_large = statistics.entity_count > MAX_FULL_GRAPH_ENTITIES[values["device"]]
    incompatible_name = find_incompatible_setting(values)
    is_sampled_by_default = worker_count > 1 or (is_large and incompatible_name is None)
    if not explicit_values.get("sampled", is_sampled_by_default):
        if worker_count > 1:
            raise GnnlitError(
                f"Distributed training on {worker_count} workers requires sampled training, and "
                "this run is not sampled. Start it without torchrun, or start a new run without "
                "--no-sampled."
            )
        return {}
    if incompatible_name is not None:
        requirement = f"{incompatible_name} to be {_REQUIRED_VALUES[incompatible_name]!r}"
        if incompatible_name in ("baseline", "terms"):
            requirement = f"no {incompatible_name}"
        raise GnnlitError(
            f"Sampled training requires {requirement}, and it is {values[incompatible_name]!r}. "
            "Change that, or train in one process with --no-sampled."
        )
    overrides: dict[str, Any] = {"sampled": True}
    if values["recipe"] != "paper":
        overrides |= _select_tuned_values(values, statistics)
    if is_large:  # both need a pass over every entity, per relation or per triple
        overrides |= {"gap_relations": 0, "validation_triples": 2000}
    return {name: explicit_values.get(name, value) for name, value in overrides.items()}


def _select_tuned_values(values: dict[str, Any], statistics: GraphStatistics) -> dict[str, Any]:
    """Return the batch size, fanouts and rates of sampled training; see docs/scaling.md."""
    overrides: dict[str, Any] = {
        "batch_size": clamp(math.ceil(statistics.triple_count / 24), 64, 1024)
    }
    if statistics.entity_count <= MAX_SMALL_GRAPH_ENTITIES:
        return overrides | {"candidates": 2048, "fanout": 32, "fanout_per_relation": 8}
    overrides["learning_rate"] = values["learning_rate"] / 2
    if statistics.is_dense:
        return overrides
    return overrides | {
        "hide_batch": True,  # in a sparse graph, the target edge leaks into message passing
        "candidates": 256,
        "fanout": 2,
        "penalty": round(values["penalty"] / 5, 6),
        "network_learning_rate": 0.005,
    }


def match_training_strategy(
    previous_values: Mapping[str, Any], may_change_loss: bool
) -> dict[str, Any]:
    """Return the `sampled`, `sparse` and `evidence` settings that repeat a previous run's.

    Args:
        previous_values: The resolved settings of the previous run.
        may_change_loss: The new run may have a loss that cannot be sampled, so neither `sampled`
            nor `sparse` is forced on.
    """
    values = {
        name: previous_values[name]
        for name in ("sampled", "sparse")
        if not (previous_values[name] and may_change_loss)
    }
    if not previous_values["evidence"]:
        values["evidence"] = False
    return values
