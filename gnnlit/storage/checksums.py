"""Checksums that detect corrupt and mixed-up files. They are not signatures: anyone can write them.

XXH3 runs at memory bandwidth, where SHA-256 would slow down opening a large run.
"""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from xxhash import xxh3_64

from gnnlit.storage.schema.base import SchemaError

CHECKSUM_KEY = "checksum"


def compute_file_checksum(path: Path) -> str:
    """Return the XXH3 digest of the file at `path`, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxh3_64).hexdigest()  # type: ignore[arg-type]


def embed_checksum(
    record: dict[str, Any], tensors: Mapping[str, Tensor] | None = None
) -> dict[str, Any]:
    """Return a copy of the JSON `record` with the checksum of itself and of `tensors`.

    A file that is replaced during a run embeds its checksum, so that both change atomically.
    """
    return record | {CHECKSUM_KEY: _compute_content_checksum(record, tensors or {})}


def verify_embedded_checksum(
    record: Any, tensors: Mapping[str, Tensor] | None = None
) -> dict[str, Any]:
    """Verify the checksum that `embed_checksum` added to `record`, and return the other entries.

    Raises:
        SchemaError: The checksum is missing, or does not match `record` and `tensors`.
    """
    if isinstance(record, dict):
        content = {key: value for key, value in record.items() if key != CHECKSUM_KEY}
        if record.get(CHECKSUM_KEY) == _compute_content_checksum(content, tensors or {}):
            return content
    raise SchemaError("it does not match its checksum")


def _compute_content_checksum(record: dict[str, Any], tensors: Mapping[str, Tensor]) -> str:
    """Hash a JSON `record`, and the key, dtype, shape and bytes of each contiguous CPU tensor."""
    digest = xxh3_64(json.dumps(record, sort_keys=True).encode())
    for key, tensor in sorted(tensors.items()):
        digest.update(f"{key} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(tensor.flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()
