"""The stored keys of a model's `state_dict`, in weight files and in checkpoints."""

from collections.abc import Mapping

from torch import Tensor, nn

from gnnlit.nn import Decoder, Model
from gnnlit.nn.baselines import KBLN, MTKGNN
from gnnlit.nn.decoders import ConvE
from gnnlit.nn.encoders import MessageLayer, Stack
from gnnlit.nn.fusions import DenseFusion
from gnnlit.nn.rgcn import RGCN, BasisLayer, BlockLayer
from gnnlit.storage.schema.base import SchemaError

# For each built-in class: attribute (parameter, buffer or submodule) -> component of the stored
# key. Subclasses inherit the entries. PyTorch's modules and plugins name their other attributes.
ATTRIBUTE_KEYS: dict[type[nn.Module], dict[str, str]] = {
    Model: {
        "entities": "entities",
        "encoder": "encoder",
        "decoder": "decoder",
        "terms": "terms",
        "attribute_regressor": "number_task",
    },
    Stack: {"layers": "layers"},
    RGCN: {"fusion": "fusion", "literal_layer": "close"},
    MessageLayer: {"weight": "weight"},
    BasisLayer: {"bases": "bases", "coefficients": "coefficients"},
    BlockLayer: {"blocks": "blocks"},
    DenseFusion: {"weight": "weight", "bias": "bias"},
    Decoder: {"relations": "relations"},
    ConvE: {
        "entity_bias": "entity_bias",
        "input_norm": "image_norm",
        "convolution": "convolution",
        "feature_map_norm": "map_norm",
        "projection": "projection",
        "query_norm": "query_norm",
    },
    KBLN: {"weight": "weight", "centres": "centres", "variances": "variances"},
    MTKGNN: {"attributes": "attributes", "networks": "sides"},
}

ENTITY_EMBEDDINGS_KEY = "entities"
DECODER_PREFIX = "decoder."
TERMS_PREFIX = "terms."
# A checkpoint has the current weights, and those of the best epoch if that is an earlier one.
_CHECKPOINT_WEIGHT_PREFIXES = ("model/", "best/")


def is_built_in(component_class: type) -> bool:
    """Return whether gnnlit defines `component_class`, rather than a plugin or a library."""
    return component_class.__module__.startswith("gnnlit.")


def map_weight_keys(module: nn.Module) -> dict[str, str]:
    """Return the stored key of each `state_dict` key of `module`.

    Raises:
        KeyError: A built-in class has an attribute that `ATTRIBUTE_KEYS` does not list.
    """
    return {key: _to_stored_key(module, key) for key in module.state_dict()}


def encode_weights(module: nn.Module) -> dict[str, Tensor]:
    """Return the `state_dict` of `module` under the stored keys."""
    return {_to_stored_key(module, key): tensor for key, tensor in module.state_dict().items()}


def encode_fitted_terms(terms: Mapping[str, nn.Module]) -> dict[str, Tensor]:
    """Return the tensors of terms.safetensors: each pair term's weights under "NAME.KEY"."""
    return {
        f"{name}.{key}": tensor
        for name, term in terms.items()
        for key, tensor in encode_weights(term).items()
    }


def decode_weights(module: nn.Module, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return the stored `tensors` under the `state_dict` keys of `module`.

    Raises:
        SchemaError: `module` has no weight for one of the keys.
    """
    state_keys = {stored_key: key for key, stored_key in map_weight_keys(module).items()}
    if unknown_keys := tensors.keys() - state_keys.keys():
        raise SchemaError(f"unknown key {min(unknown_keys)!r}")
    return {state_keys[stored_key]: tensor for stored_key, tensor in tensors.items()}


class CheckpointKeys:
    """Translates between the keys of a trainer's state and those stored in a checkpoint.

    The optimizer's keys, "adam{parameter index}/{moment}", have no attribute name and are stored as
    they are. The order of a model's parameters is therefore part of the format.
    """

    def __init__(self, model: Model) -> None:
        self._stored_keys = {
            prefix + key: prefix + stored_key
            for key, stored_key in map_weight_keys(model).items()
            for prefix in _CHECKPOINT_WEIGHT_PREFIXES
        }
        self._state_keys = {stored_key: key for key, stored_key in self._stored_keys.items()}

    def to_stored_keys(self, state: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return the tensors of a trainer's `state` under their stored keys."""
        return {self._stored_keys.get(key, key): tensor for key, tensor in state.items()}

    def to_state_key(self, stored_key: str) -> str:
        """Return the trainer's key for `stored_key`, or raise SchemaError for an unknown weight."""
        if not stored_key.startswith(_CHECKPOINT_WEIGHT_PREFIXES):
            return stored_key
        if stored_key not in self._state_keys:
            raise SchemaError(f"unknown key {stored_key!r}")
        return self._state_keys[stored_key]


def _to_stored_key(module: nn.Module, state_key: str) -> str:
    """Translate a dotted `state_dict` key of `module` to its stored key, level by level."""
    attribute, separator, nested_key = state_key.partition(".")
    stored_name = _get_stored_name(type(module), attribute)
    submodule = getattr(module, attribute, None)
    if nested_key and isinstance(submodule, nn.Module):
        nested_key = _to_stored_key(submodule, nested_key)
    return stored_name + separator + nested_key


def _get_stored_name(module_class: type[nn.Module], attribute: str) -> str:
    """Look `attribute` up in `ATTRIBUTE_KEYS`, under `module_class` and its base classes."""
    for base_class in module_class.__mro__:
        if attribute in ATTRIBUTE_KEYS.get(base_class, {}):
            return ATTRIBUTE_KEYS[base_class][attribute]
    if is_built_in(module_class):
        raise KeyError(f"{module_class.__name__}.{attribute} has no stored key in ATTRIBUTE_KEYS.")
    return attribute
