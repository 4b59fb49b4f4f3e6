"""The schemas of the files that hold triples, and of the file of encoded entities."""

import torch
from torch import Tensor

from gnnlit.storage.schema.base import validate_id_range, validate_keys, validate_tensor
from gnnlit.storage.schema.manifest import StoredSizes

SPLIT_KEYS = ("train", "valid", "test")
ENTITIES_KEY = "entities"


def validate_splits(splits: dict[str, Tensor], sizes: StoredSizes) -> None:
    """Raise SchemaError unless each split is an int64 [T, 3] tensor of IDs within `sizes`."""
    validate_keys(splits, SPLIT_KEYS)
    for key in SPLIT_KEYS:
        triples = validate_tensor(splits, key, (None, 3), torch.int64)
        validate_id_range(f"the {key} entity IDs", triples[:, ::2], range(sizes.entity_count))
        validate_id_range(f"the {key} relation IDs", triples[:, 1], range(sizes.relation_count))


def decode_entities(tensors: dict[str, Tensor], sizes: StoredSizes, dim: int) -> Tensor:
    """Validate the tensors of entities.safetensors, and return the float32 [N, dim] table."""
    validate_keys(tensors, [ENTITIES_KEY])
    return validate_tensor(tensors, ENTITIES_KEY, (sizes.entity_count, dim), torch.float32)
