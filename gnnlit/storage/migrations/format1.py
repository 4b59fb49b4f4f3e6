"""The migration of format 1, which had no checksums, run ID, tokens, rankers or calibrator."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from xxhash import xxh3_64

from gnnlit.nn import PairTerm, Sizes
from gnnlit.settings import Settings
from gnnlit.storage.migrations.base import (
    MANIFEST_FILE,
    LegacyFileError,
    Migration,
    get_json_object,
    get_stored_settings,
)
from gnnlit.storage.migrations.format1_shards import iter_distributed_checkpoint

_CHECKPOINT_FILE = "checkpoint.safetensors"
_SHARDS_DIRECTORY = "checkpoint-shards"
_WEIGHTS_FILE = "model.safetensors"
_INPUTS_FILE = "inputs.json"
_INPUT_ARRAYS_FILE = "inputs.safetensors"

# For settings that a run may lack, the values that give the behaviour of format 1.
_IMPLIED_SETTINGS = {
    "sampled": False,
    "evidence": False,
    "sparse": False,
    "encode_every": 1,
    "named_texts": False,
}
# The earliest runs do not list their plugins. These names were not yet built in then.
_LATER_BUILT_IN_NAMES = {"decoder": ("transe", "rotate", "boxe"), "fusion": ("tanh",)}


class Format1Migration(Migration):
    """Reads the run of format 1 whose parsed run.json is `manifest`."""

    has_checksums = False
    has_current_checkpoints = False

    def __init__(self, manifest: dict[str, Any]) -> None:
        self._manifest = manifest

    def upgrade_manifest(self, manifest: dict[str, Any]) -> dict[str, Any]:
        """Return the manifest with a run ID, the implied settings and its plugins' names."""
        settings = _IMPLIED_SETTINGS | get_stored_settings(manifest)
        fingerprints = get_json_object(manifest, "data", MANIFEST_FILE)
        return manifest | {
            # Updates of this run store the ID, so its derivation must not change.
            "id": xxh3_64(json.dumps(manifest, sort_keys=True).encode()).hexdigest(),
            "settings": settings,
            "plugin_settings": {},
            "own_parts": _list_plugins(manifest, settings),
            "sizes": {"attributes": 0} | get_json_object(manifest, "sizes", MANIFEST_FILE),
            "data": {"false triples": None} | fingerprints,  # labels were not read
        }

    def upgrade_json(self, file_name: str, content: Any) -> Any:
        """Add empty token vocabularies and the implied encoding options to inputs.json."""
        if file_name != _INPUTS_FILE:
            return content
        space = get_json_object(content, "space", file_name)
        return content | {
            "space": {"unscaled": []} | space | {"reads_names": False},
            "tokens": {"categories": [], "texts": [], "trigrams": []},
        }

    def upgrade_tensors(self, file_name: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """Complete the input arrays, and rename a baseline's weights in a model or checkpoint."""
        if file_name == _INPUT_ARRAYS_FILE:
            return _complete_input_arrays(tensors)
        if file_name == _CHECKPOINT_FILE:
            _validate_checkpoint_is_complete(tensors)
        if file_name in (_WEIGHTS_FILE, _CHECKPOINT_FILE):
            return self._rename_baseline_weights(tensors)
        return tensors

    def is_legacy_checkpoint(self, metadata: Any) -> bool:
        """Return whether the checkpoint's `metadata` is the bare history list of format 1."""
        return isinstance(metadata, list)

    def iter_checkpoint_shards(self, run_path: Path, epoch: int) -> Iterator[tuple[str, Tensor]]:
        """Yield (key, rows) for each chunk of a sampled run's entity tables at `epoch`."""
        if get_stored_settings(self._manifest).get("sampled"):
            yield from iter_distributed_checkpoint(run_path, f"{_SHARDS_DIRECTORY}/{epoch}")

    def load_pair_terms(
        self,
        read_tensors: Callable[[str], dict[str, Tensor]],
        sizes: Sizes,
        settings: Settings,
        train_triples: Tensor,
    ) -> list[PairTerm]:
        """Return format 1's linear reranker as a pair term, if the run was trained with it."""
        if not settings.evidence:
            return []
        from gnnlit.storage.migrations import format1_ranker  # SciPy and Numba are slow to import

        tensors = read_tensors(format1_ranker.EVIDENCE_FILE)
        return [format1_ranker.LinearRanker(sizes, settings, train_triples.numpy(), tensors)]

    def _rename_baseline_weights(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """Move "baseline.*" keys to those of KBLN or MTKGNN, and drop the copy of the literals."""
        is_kbln = get_stored_settings(self._manifest).get("baseline") == "kbln"
        new_prefix = "terms.kbln." if is_kbln else "number_task."
        return {
            key.replace("baseline.", new_prefix): tensor
            for key, tensor in tensors.items()
            if not key.endswith("baseline.values")
        }


def _list_plugins(manifest: dict[str, Any], settings: dict[str, Any]) -> list[str]:
    """Return "ROLE/NAME" of each plugin, from the roles that `manifest` lists or else by name."""
    inferred_roles = [
        role for role, names in _LATER_BUILT_IN_NAMES.items() if settings.get(role) in names
    ]
    roles = manifest.get("own_parts", inferred_roles)
    if not isinstance(roles, list) or not all(role in list(settings) for role in roles):
        raise LegacyFileError(MANIFEST_FILE, f"'own_parts' is {roles!r}; expected a list of roles")
    return [f"{role}/{settings[role]}" for role in roles]


def _validate_checkpoint_is_complete(tensors: dict[str, Tensor]) -> None:
    """Raise `LegacyFileError` if the entity table has a row of zeros.

    The file has no checksum. A power failure leaves zeros at its end, where this table is stored.
    """
    entities = tensors.get("model/entities")
    if entities is not None and not entities.any(-1).all():
        raise LegacyFileError(_CHECKPOINT_FILE, "some entity embeddings are all zeros")


def _complete_input_arrays(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Add the input arrays that format 1 lacks: the raw numbers, and empty token matrices."""
    numbers = _reconstruct_numbers(tensors)
    added_tensors = {"encoded.numbers": torch.from_numpy(numbers)}
    for table in ("categories", "names", "texts", "trigrams"):
        added_tensors[f"tokens.{table}.data"] = torch.empty(0, dtype=torch.int16)
        added_tensors[f"tokens.{table}.indices"] = torch.empty(0, dtype=torch.int32)
        added_tensors[f"tokens.{table}.indptr"] = torch.zeros(len(numbers) + 1, dtype=torch.int32)
    return tensors | added_tensors


def _reconstruct_numbers(tensors: dict[str, Tensor]) -> np.ndarray:
    """Recover the numeric literals [N, A] from their quantiles, by inverting each scale."""
    numeric_count = sum(key.startswith("scale.") for key in tensors)
    positions = tensors.get("encoded.positions")
    if positions is None or positions.ndim != 2:
        raise LegacyFileError(_INPUT_ARRAYS_FILE, "'encoded.positions' is missing or not a matrix")
    numbers = positions.numpy()[:, :numeric_count].copy()
    for index, column in enumerate(numbers.T):
        scale = tensors.get(f"scale.{index}")
        if scale is None or scale.ndim != 2 or len(scale) != 2 or not scale.numel():
            raise LegacyFileError(_INPUT_ARRAYS_FILE, f"'scale.{index}' is missing or not [2, K]")
        values, quantiles = scale.numpy()
        column[:] = np.where(np.isnan(column), np.nan, np.interp(column, quantiles, values))
    return numbers
