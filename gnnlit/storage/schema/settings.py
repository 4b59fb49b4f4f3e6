"""The stored keys of the built-in settings."""

from typing import Any

import gnnlit.parts  # noqa: F401 (declares the settings of the built-in components)
from gnnlit.errors import GnnlitError
from gnnlit.settings import ResolvedSettings
from gnnlit.storage.schema.base import SchemaError, validate_keys
from gnnlit.storage.schema.manifest import Manifest

# Stored key -> name in `Settings`. A key that a run lacks takes the setting's default.
SETTING_KEYS = {
    "protocol": "protocol",
    "encoder": "encoder",
    "fusion": "fusion",
    "decoder": "decoder",
    "dim": "dim",
    "reciprocal": "reciprocal",
    "layers": "layers",
    "init": "init",
    "dropout": "dropout",
    "precision": "precision",
    "recipe": "recipe",
    "baseline": "baseline",
    "terms": "terms",
    "evidence": "evidence",
    "signals": "signals",
    "without_signals": "without_signals",
    "shortlist": "shortlist",
    "cases": "cases",
    "completeness": "completeness",
    "unit_entities": "unit_entities",
    "modalities": "modalities",
    "text_model": "text_model",
    "named_texts": "named_texts",
    "text_dim": "text_dim",
    "literal_encoding": "literal_encoding",
    "neighbourhoods": "neighbourhoods",
    "shuffle_literals": "shuffle_literals",
    "presence_only": "presence_only",
    "loss": "loss",
    "negatives": "negatives",
    "corruption": "corruption",
    "margin": "margin",
    "adversarial_temperature": "adversarial_temperature",
    "label_smoothing": "label_smoothing",
    "regulariser": "regulariser",
    "penalty": "penalty",
    "relation_loss": "relation_loss",
    "gap_relations": "gap_relations",
    "answer_weight": "answer_weight",
    "answer_sampling": "answer_sampling",
    "sparse": "sparse",
    "encode_every": "encode_every",
    "sampled": "sampled",
    "candidates": "candidates",
    "fanout": "fanout",
    "fanout_per_relation": "fanout_per_relation",
    "hide_batch": "hide_batch",
    "learning_rate": "learning_rate",
    "network_learning_rate": "network_learning_rate",
    "weight_decay": "weight_decay",
    "coupled_decay": "coupled_decay",
    "decay": "decay",
    "batch_size": "batch_size",
    "epochs": "epochs",
    "validate_every": "validate_every",
    "validation_triples": "validation_triples",
    "patience": "patience",
    "seed": "seed",
    "device": "device",
    "projection_dropout": "projection_dropout",
    "norm": "norm",
    "aggregator": "aggregator",
    "entity_dropout": "entity_dropout",
    "rgcn_bases": "rgcn_bases",
    "rgcn_form": "rgcn_form",
}


def encode_settings(settings: ResolvedSettings) -> tuple[dict[str, Any], dict[str, Any]]:
    """Encode `settings` for run.json, as two dictionaries.

    Returns:
        The built-in values, keyed by storage key; and the plugins' values, keyed by setting name.

    Raises:
        KeyError: A field of `ResolvedSettings` is missing from `SETTING_KEYS`.
    """
    stored_keys = {name: key for key, name in SETTING_KEYS.items()}
    built_in_values = {}
    plugin_values = {}
    for name, value in settings.model_dump().items():
        if name in stored_keys:
            built_in_values[stored_keys[name]] = value
        elif name in ResolvedSettings.model_fields:
            raise KeyError(f"The setting {name!r} has no storage key in SETTING_KEYS.")
        else:
            plugin_values[name] = value
    return built_in_values, plugin_values


def decode_settings(manifest: Manifest) -> ResolvedSettings:
    """Build the settings that `manifest` stores.

    Raises:
        SchemaError: A key is unknown, or a value is invalid.
    """
    validate_keys(manifest.settings, required=(), optional=SETTING_KEYS)
    values = {SETTING_KEYS[key]: value for key, value in manifest.settings.items()}
    try:
        return ResolvedSettings.from_stored(values, manifest.plugin_settings)
    except GnnlitError as error:
        raise SchemaError(str(error)) from None
