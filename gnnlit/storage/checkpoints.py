"""The checkpoint files of an unfinished run: the latest one, and the previous one as a fallback."""

import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from gnnlit.errors import GnnlitError
from gnnlit.storage.checksums import (
    compute_file_checksum,
    embed_checksum,
    verify_embedded_checksum,
)
from gnnlit.storage.file_store import CorruptFileError, to_contiguous_cpu
from gnnlit.storage.layout import (
    CHECKPOINT_FILE,
    MANIFEST_FILE,
    PREVIOUS_CHECKPOINT_FILE,
    SHARDS_DIRECTORY,
)
from gnnlit.storage.run_directory import RunDirectory
from gnnlit.storage.schema.base import SchemaError, parse_json_value
from gnnlit.storage.schema.records import CheckpointHeader, EpochRecord
from gnnlit.utils.files import TEMPORARY_PREFIX
from gnnlit.utils.logs import warn


@dataclass(frozen=True)
class Checkpoint:
    """A trainer's state after an epoch.

    Attributes:
        tensors: Weights and optimizer state by stored key, without the sharded tables.
        history: One record for each completed epoch.
        shard_checksums: The checksum of each shard file by name, in the order of their rows.
    """

    tensors: dict[str, Tensor]
    history: list[dict[str, Any]]
    shard_checksums: dict[str, str]


def has_checkpoint(directory: RunDirectory) -> bool:
    """Return whether `directory` has a latest or a previous checkpoint file, valid or not."""
    return directory.has_file(CHECKPOINT_FILE) or directory.has_file(PREVIOUS_CHECKPOINT_FILE)


def write_shard(
    directory: RunDirectory, epoch: int, shard_index: int, tables: Mapping[str, Tensor]
) -> dict[str, str]:
    """Write one range of rows of the sharded `tables`, and return {file name: checksum}."""
    name = f"{SHARDS_DIRECTORY}/{epoch}/{shard_index}.safetensors"
    directory.write_tensors(name, tables, sync=False)
    return {name: compute_file_checksum(directory.path / name)}


def iter_table_chunks(
    directory: RunDirectory, checkpoint: Checkpoint, key: str
) -> Iterator[Tensor]:
    """Yield the rows of the table `key` from each shard in order, as memory-mapped tensors."""
    for name in checkpoint.shard_checksums:
        tables = directory.read_tensors(name)
        if key in tables:
            yield tables[key]


def write_checkpoint(directory: RunDirectory, checkpoint: Checkpoint) -> None:
    """Write `checkpoint`, whose shards must exist, and keep the latest one as the previous one."""
    tensors = to_contiguous_cpu(checkpoint.tensors)
    header = CheckpointHeader(
        run=directory.read_manifest().run_id,
        history=checkpoint.history,
        shards=checkpoint.shard_checksums,
    )
    directory.write_tensors(
        CHECKPOINT_FILE,
        tensors,
        embed_checksum(header.to_json(), tensors),
        sync=False,
        backup_name=PREVIOUS_CHECKPOINT_FILE,
    )


def read_checkpoint(directory: RunDirectory, name: str = CHECKPOINT_FILE) -> Checkpoint:
    """Read the checkpoint file `name`, and verify its checksum and run ID, but not its shards."""
    # Cloned, because Windows cannot replace a file while it is memory-mapped.
    tensors = {key: tensor.clone() for key, tensor in directory.read_tensors(name).items()}
    metadata = directory.read_metadata(name)
    run_id = directory.read_manifest().run_id
    with directory.translate_errors(name):
        header = parse_json_value(verify_embedded_checksum(metadata, tensors), CheckpointHeader)
        parse_json_value(header.history, list[EpochRecord])
        if header.run_id != run_id:
            raise SchemaError(f"it belongs to another run than {MANIFEST_FILE}")
    return Checkpoint(tensors, header.history, header.shard_checksums)


def find_saved_epoch(directory: RunDirectory) -> int | None:
    """Return the epoch of the latest checkpoint, or None if it is missing or cannot be read."""
    try:
        return len(read_checkpoint(directory).history)
    except GnnlitError:
        return None


def recover_checkpoint(directory: RunDirectory) -> None:
    """Before resuming, verify the latest checkpoint; replace a corrupt one by the previous one.

    Raises:
        CorruptFileError: Neither checkpoint is valid. No file is changed.
    """
    if directory.is_finished or not has_checkpoint(directory) or directory.has_legacy_checkpoint():
        return
    try:
        _verify_checkpoint(directory, CHECKPOINT_FILE)
    except CorruptFileError as error:
        try:
            previous_epoch = _verify_checkpoint(directory, PREVIOUS_CHECKPOINT_FILE)
        except CorruptFileError:
            error.add_note("There is no valid earlier checkpoint to fall back to.")
            raise error from None
        (directory.path / PREVIOUS_CHECKPOINT_FILE).replace(directory.path / CHECKPOINT_FILE)
        warn(f"{error.problem} Going back to epoch {previous_epoch}.")


def remove_shards_except(directory: RunDirectory, retained_epoch: int) -> None:
    """Delete the shard files of every epoch but `retained_epoch`, to free disk space."""
    for path in (directory.path / SHARDS_DIRECTORY).glob("*"):
        if path.name != str(retained_epoch):
            shutil.rmtree(path, ignore_errors=True)


def remove_checkpoints(directory: RunDirectory) -> None:
    """Delete both checkpoints, all shards, and the temporary files that a killed process left."""
    for name in (PREVIOUS_CHECKPOINT_FILE, CHECKPOINT_FILE):
        (directory.path / name).unlink(missing_ok=True)
    temporary_paths = directory.path.glob(f"{TEMPORARY_PREFIX}*")
    for path in (directory.path / SHARDS_DIRECTORY, *temporary_paths):
        shutil.rmtree(path, ignore_errors=True)


def _verify_checkpoint(directory: RunDirectory, name: str) -> int:
    """Verify the checksums of the checkpoint file `name` and its shards, and return its epoch."""
    checkpoint = read_checkpoint(directory, name)
    for shard_name, checksum in checkpoint.shard_checksums.items():
        directory.verify_checksum(shard_name, checksum, listing_name=name)
    return len(checkpoint.history)
