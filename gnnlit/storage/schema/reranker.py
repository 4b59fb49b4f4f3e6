"""The schemas of signals.safetensors and rankers.safetensors, whose keys are "GROUP/KEY"."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from gnnlit.calibration.calibrator import SUMMARY_COLUMN_COUNT, ProbabilityCalibrator
from gnnlit.evidence.ensemble import STACKING_FOLD_COUNT, RankerEnsemble
from gnnlit.evidence.feature_extractor import FeatureExtractor
from gnnlit.evidence.ranker import Ranker
from gnnlit.evidence.retrieval import DECODER_COLUMNS
from gnnlit.evidence.signals import LearnedArrays
from gnnlit.storage.schema.base import (
    SchemaError,
    validate_id_range,
    validate_keys,
    validate_tensor,
)

_INDUCTIVE_GROUP = "counted"
_STACKED_GROUP = "final{fold}"
_CALIBRATOR_GROUP = "chances"
_INVERSE_RELATIONS_KEY = "split/mirrors"
_CONFIDENCE_THRESHOLDS_KEY = "split/floors"
_ORIGINAL_ENTITY_IDS_KEY = "split/ids_then"  # updated runs only
_TEST_SPLIT_KEEPS_INVERSES_KEY = "split/test_keeps_inverses"  # false if absent

# Stored key within a group -> `state_dict` key.
_LINEAR_RANKER_KEYS = {
    "centre": "feature_mean",
    "spread": "feature_scale",
    "common": "shared_weights",
    "own": "relation_weights",
}
_NETWORK_RANKER_KEYS = _LINEAR_RANKER_KEYS | {
    "network.first.weight": "network.input_layer.weight",
    "network.context.weight": "network.context_layer.weight",
    "network.context.bias": "network.context_layer.bias",
    "network.share": "network.log_softmax_weights",
    "network.own": "network.relation_biases",
    "network.second.weight": "network.hidden_layer.weight",
    "network.second.bias": "network.hidden_layer.bias",
    "network.out": "network.output_weights",
}
_CALIBRATOR_KEYS = {
    "log_ceilings": "log_max_probabilities",
    "own": "relation_biases",
    "first.weight": "input_layer.weight",
    "first.bias": "input_layer.bias",
    "rest.1.weight": "hidden_layer.weight",
    "rest.1.bias": "hidden_layer.bias",
    "out.weight": "output_layer.weight",
    "out.bias": "output_layer.bias",
}


def encode_signal_states(states: Mapping[str, LearnedArrays]) -> dict[str, Tensor]:
    """Copy each signal's arrays into tensors with the keys "SIGNAL/KEY"."""
    return {
        f"{signal_name}/{key}": torch.from_numpy(np.array(array))
        for signal_name, arrays in states.items()
        for key, array in arrays.items()
    }


def decode_signal_states(
    tensors: Mapping[str, Tensor], signal_names: list[str]
) -> dict[str, LearnedArrays]:
    """Group the `tensors` of a signals file by signal. Each signal validates its own keys."""
    states: dict[str, LearnedArrays] = {name: {} for name in signal_names}
    for stored_key, tensor in tensors.items():
        signal_name, _, key = stored_key.partition("/")
        if signal_name not in states:
            raise SchemaError(f"unknown key {stored_key!r}")
        states[signal_name][key] = tensor.numpy()
    return states


def encode_rankers(
    ensemble: RankerEnsemble, calibrator: ProbabilityCalibrator
) -> dict[str, Tensor]:
    """Return the tensors of rankers.safetensors, which holds `ensemble` and `calibrator`."""
    tensors = {
        _INVERSE_RELATIONS_KEY: ensemble.inverse_relations,
        _CONFIDENCE_THRESHOLDS_KEY: ensemble.confidence_thresholds,
    }
    if ensemble.original_entity_ids is not None:
        tensors[_ORIGINAL_ENTITY_IDS_KEY] = ensemble.original_entity_ids
    if ensemble.test_split_keeps_inverses:
        tensors[_TEST_SPLIT_KEEPS_INVERSES_KEY] = torch.tensor([True])
    tensors |= _encode_module(ensemble.inductive, _INDUCTIVE_GROUP, _NETWORK_RANKER_KEYS)
    for fold, ranker in enumerate(ensemble.stacked):
        tensors |= _encode_module(ranker, _STACKED_GROUP.format(fold=fold), _NETWORK_RANKER_KEYS)
    tensors |= _encode_module(calibrator, _CALIBRATOR_GROUP, _CALIBRATOR_KEYS)
    # The folds may share one ranker, and safetensors rejects tensors that share memory.
    return {key: tensor.clone() for key, tensor in tensors.items()}


def decode_rankers(
    tensors: Mapping[str, Tensor], extractor: FeatureExtractor, entity_count: int
) -> tuple[RankerEnsemble, ProbabilityCalibrator]:
    """Build the rankers and the calibrator that `encode_rankers` stored.

    Args:
        extractor: Supplies the features, and so determines the expected shapes.
        entity_count: The number of entities of the run that stored `tensors`.

    Raises:
        SchemaError: A key is unknown or missing, or a shape, dtype or ID is invalid.
    """
    relation_count = 2 * extractor.graph.relation_count
    fold_count = STACKING_FOLD_COUNT if extractor.settings.signals else 0
    stacked_groups = [_STACKED_GROUP.format(fold=fold) for fold in range(fold_count)]
    _validate_ranker_file_keys(tensors, [_INDUCTIVE_GROUP, *stacked_groups])

    inductive_feature_count = extractor.select_inductive_signals().feature_count
    stacked_feature_count = extractor.feature_count + len(DECODER_COLUMNS) + 1
    inverse_relations = validate_tensor(
        tensors, _INVERSE_RELATIONS_KEY, (relation_count,), torch.int64
    )
    validate_id_range("the inverse relation IDs", inverse_relations, range(-1, relation_count))
    if _ORIGINAL_ENTITY_IDS_KEY in tensors:
        validate_tensor(tensors, _ORIGINAL_ENTITY_IDS_KEY, (entity_count,), torch.int64)
    test_split_keeps_inverses = False
    if _TEST_SPLIT_KEEPS_INVERSES_KEY in tensors:
        flag = validate_tensor(tensors, _TEST_SPLIT_KEEPS_INVERSES_KEY, (1,), torch.bool)
        test_split_keeps_inverses = bool(flag)
    ensemble = RankerEnsemble(
        inductive=_decode_ranker(
            tensors, _INDUCTIVE_GROUP, relation_count, inductive_feature_count
        ),
        stacked=tuple(
            _decode_ranker(tensors, group, relation_count, stacked_feature_count)
            for group in stacked_groups
        ),
        inverse_relations=inverse_relations,
        confidence_thresholds=validate_tensor(
            tensors, _CONFIDENCE_THRESHOLDS_KEY, (relation_count,), torch.float32
        ),
        original_entity_ids=tensors.get(_ORIGINAL_ENTITY_IDS_KEY),
        test_split_keeps_inverses=test_split_keeps_inverses,
    )
    with torch.device("meta"):
        calibrator = ProbabilityCalibrator(
            inductive_feature_count + SUMMARY_COLUMN_COUNT, relation_count
        )
    _assign_weights(calibrator, tensors, _CALIBRATOR_GROUP, _CALIBRATOR_KEYS)
    return ensemble, calibrator


def _encode_module(module: nn.Module, group: str, key_map: Mapping[str, str]) -> dict[str, Tensor]:
    """Return the `state_dict` of `module` under the keys "GROUP/KEY", with KEY from `key_map`."""
    stored_keys = {state_key: stored_key for stored_key, state_key in key_map.items()}
    return {f"{group}/{stored_keys[key]}": tensor for key, tensor in module.state_dict().items()}


def _get_ranker_keys(tensors: Mapping[str, Tensor], group: str) -> Mapping[str, str]:
    """Return the key map of the ranker stored as `group`, which may or may not have a network."""
    return _NETWORK_RANKER_KEYS if f"{group}/network.out" in tensors else _LINEAR_RANKER_KEYS


def _validate_ranker_file_keys(tensors: Mapping[str, Tensor], ranker_groups: list[str]) -> None:
    """Raise SchemaError unless `tensors` has exactly the keys of these rankers and a calibrator."""
    required_keys = [_INVERSE_RELATIONS_KEY, _CONFIDENCE_THRESHOLDS_KEY]
    required_keys += [f"{_CALIBRATOR_GROUP}/{key}" for key in _CALIBRATOR_KEYS]
    for group in ranker_groups:
        required_keys += [f"{group}/{key}" for key in _get_ranker_keys(tensors, group)]
    optional_keys = [_ORIGINAL_ENTITY_IDS_KEY, _TEST_SPLIT_KEEPS_INVERSES_KEY]
    validate_keys(tensors, required_keys, optional=optional_keys)


def _decode_ranker(
    tensors: Mapping[str, Tensor], group: str, relation_count: int, feature_count: int
) -> Ranker:
    """Build the `Ranker` whose weights are stored as `group`, in eval mode."""
    hidden_dim = 0
    if (output_key := f"{group}/network.out") in tensors:
        hidden_dim = len(validate_tensor(tensors, output_key, (None,)))
    with torch.device("meta"):
        ranker = Ranker(feature_count, relation_count, hidden_dim)
    _assign_weights(ranker, tensors, group, _get_ranker_keys(tensors, group))
    return ranker


def _assign_weights(
    module: nn.Module, tensors: Mapping[str, Tensor], group: str, key_map: Mapping[str, str]
) -> None:
    """Give `module`, built on the meta device, the validated tensors of `group`; set eval mode."""
    stored_keys = {state_key: stored_key for stored_key, state_key in key_map.items()}
    state = {
        key: validate_tensor(tensors, f"{group}/{stored_keys[key]}", expected.shape, torch.float32)
        for key, expected in module.state_dict().items()
    }
    module.load_state_dict(state, assign=True)
    module.eval()
