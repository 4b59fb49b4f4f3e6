"""Recipes are hyperparameter presets: they select unset values from the graph's statistics."""

from collections.abc import Callable
from typing import Any

from gnnlit.errors import GnnlitError
from gnnlit.evidence import Signal
from gnnlit.nn import Sizes
from gnnlit.nn.model import build_meta_model
from gnnlit.parts import ROLES
from gnnlit.settings import ResolvedSettings, Settings
from gnnlit.training.recipes.best import select_best_values
from gnnlit.training.recipes.block_sparse import select_block_sparse_values
from gnnlit.training.recipes.default import is_reranking_requested, select_default_values
from gnnlit.training.recipes.fast import select_fast_values
from gnnlit.training.recipes.paper import select_paper_values
from gnnlit.training.recipes.sampling import select_sampling_values
from gnnlit.training.recipes.statistics import GraphStatistics
from gnnlit.utils.hardware import has_fast_bfloat16, select_device

__all__ = ["GraphStatistics", "is_reranking_requested", "resolve_settings", "validate_settings"]

RECIPES: dict[str, Callable[[Settings, GraphStatistics], dict[str, Any]]] = {
    "default": select_default_values,
    "fast": select_fast_values,
    "best": select_best_values,
    "paper": select_paper_values,
}
_ONE_TO_N_SETTINGS = ("label_smoothing", "relation_loss", "baseline", "terms")
_MINIMAL_GRAPH = GraphStatistics(
    entity_count=2, relation_count=1, triple_count=1, query_count=2, valid_count=1, redundancy=0
)


def resolve_settings(
    requested: Settings, statistics: GraphStatistics, worker_count: int = 1
) -> ResolvedSettings:
    """Fix every setting: explicit values take precedence over the recipe's, and "auto" is decided.

    Reranking is off by default if the graph has no validation triples.

    Raises:
        GnnlitError: The settings contradict each other, or the requested device is unusable.
    """
    device = select_device(requested.device)
    if not statistics.valid_count and "evidence" not in requested.model_fields_set:
        requested = requested.with_values(evidence=False)
    explicit_values = requested.get_explicit_values()
    values = {name: getattr(requested, name) for name in Settings.all_fields()}
    values |= RECIPES[requested.recipe](requested, statistics)
    if requested.baseline:
        values |= {"encoder": "lookup", "fusion": "none", "decoder": "distmult"}
    values |= explicit_values
    values["evidence"] = is_reranking_requested(requested)
    if values["evidence"]:
        values["signals"] = _select_signals(values["signals"], values["without_signals"])
    else:
        values["signals"] = ()
    values["device"] = device.type
    values |= select_sampling_values(values, explicit_values, statistics, worker_count)
    values |= select_block_sparse_values(values, explicit_values, statistics)
    if values["precision"] == "auto":
        values["precision"] = "bf16" if has_fast_bfloat16(device) else "fp32"
    _validate_combination(values)
    return requested.convert_to(ResolvedSettings, values)


def validate_settings(requested: Settings) -> None:
    """Raise `GnnlitError` for each mistake in `requested` that is detectable without the data."""
    for role in ROLES:
        for name in role.get_selected_names(requested):
            role.get_registered_class(name)
    if requested.device == "auto":  # it cannot fail, and a fallback must warn only once
        requested = requested.with_values(device="cpu")
    settings = resolve_settings(requested, _MINIMAL_GRAPH)
    if requested.model_fields_set & {"dim", "reciprocal"}:  # the parts' constructors check these
        build_meta_model(Sizes(entities=2, relations=2, literals=1, vectors=1), settings)


def _select_signals(included: tuple[str, ...], excluded: tuple[str, ...]) -> tuple[str, ...]:
    """Return the `included` signal names (by default, all registered) that are not `excluded`."""
    for name in (*included, *excluded):
        Signal.get_registered_class(name)
    distinct_names = dict.fromkeys(included or Signal.registry)
    selected_names = tuple(name for name in distinct_names if name not in excluded)
    if not selected_names:
        raise GnnlitError("No signal is left. For the decoder alone, use --no-evidence.")
    return selected_names


def _validate_combination(values: dict[str, Any]) -> None:
    """Raise `GnnlitError` if the loss, negative sampling and protocol in `values` conflict."""
    if values["loss"] not in ("softmax", "bce") and not values["negatives"]:
        raise GnnlitError(
            f"The {values['loss']} loss requires negative sampling. Set negatives to 1 or more."
        )
    for name in _ONE_TO_N_SETTINGS:
        if values["negatives"] and values[name]:
            raise GnnlitError(f"Only 1-N training supports {name}. Omit it, or set negatives to 0.")
    if values["evidence"] and values["protocol"] == "undirected":
        raise GnnlitError(
            "The setting evidence requires directed edges. Use the standard protocol."
        )
