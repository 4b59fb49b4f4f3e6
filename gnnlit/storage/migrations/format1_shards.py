"""Reads the entity tables of a stopped sampled run of format 1: a PyTorch distributed checkpoint.

PyTorch would unpickle the checkpoint's index, and so execute any code that it names. Here every
class in the index is replaced by a stub, and the tables are read as raw bytes from their archives.
"""

import io
import pickle
import zipfile
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gnnlit.errors import describe_root_cause
from gnnlit.storage.migrations.base import LegacyFileError

_INDEX_FILE = ".metadata"
# A pickle has no schema, so a corrupt one can fail with any of these.
_INDEX_ERRORS = (
    pickle.UnpicklingError,
    OSError,
    EOFError,
    MemoryError,
    RecursionError,
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
)
_ARCHIVE_ERRORS = (zipfile.BadZipFile, OSError, EOFError, ValueError, RuntimeError)


class _ChunkLocation(NamedTuple):
    """The byte range of one range of a table's rows. Tuples sort by table, then by row."""

    table_key: str
    first_row: int
    row_shape: tuple[int, ...]
    file_name: str
    byte_offset: int
    byte_count: int


class _PickleStub:
    """Replaces a pickled class, and only records its constructor arguments and its state."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _RestrictedUnpickler(pickle.Unpickler):
    """Unpickles without importing or calling anything that the pickle names."""

    def find_class(self, module: str, name: str) -> type[_PickleStub]:
        """Return the stub for a class of torch or pathlib, and reject every other global."""
        if module.partition(".")[0] not in ("torch", "pathlib"):
            raise ValueError(f"it names {module}.{name}, which no checkpoint does")
        return _PickleStub


def iter_distributed_checkpoint(run_path: Path, subdirectory: str) -> Iterator[tuple[str, Tensor]]:
    """Yield (table key, float32 rows) for each chunk of the checkpoint in `subdirectory`, in order.

    Raises:
        LegacyFileError: The index or an archive is missing or corrupt.
    """
    index_name = f"{subdirectory}/{_INDEX_FILE}"
    try:
        locations = _read_chunk_locations(run_path / index_name)
    except _INDEX_ERRORS as error:
        raise LegacyFileError(index_name, describe_root_cause(error)) from None
    for location in locations:
        archive_name = f"{subdirectory}/{location.file_name}"
        try:
            rows = _read_chunk(run_path / archive_name, location)
        except _ARCHIVE_ERRORS as error:
            raise LegacyFileError(archive_name, describe_root_cause(error)) from None
        yield location.table_key, rows


def _read_chunk_locations(index_path: Path) -> list[_ChunkLocation]:
    """Parse a distributed checkpoint's pickled index into chunk locations, by table and row."""
    index = _RestrictedUnpickler(io.BytesIO(index_path.read_bytes())).load().state
    locations = []
    for chunk, storage in index["storage_data"].items():
        table_key = chunk.state["fqn"]
        (chunk_offsets,) = chunk.state["offset"].arguments
        (table_shape,) = index["state_dict_metadata"][table_key].state["size"].arguments
        location = _ChunkLocation(
            table_key=table_key,
            first_row=chunk_offsets[0],
            row_shape=tuple(map(int, table_shape[1:])),
            file_name=PurePath(storage.state["relative_path"]).name,
            byte_offset=int(storage.state["offset"]),
            byte_count=int(storage.state["length"]),
        )
        locations.append(location)
    return sorted(locations)


def _read_chunk(path: Path, location: _ChunkLocation) -> Tensor:
    """Read the float32 rows from the `torch.save` zip archive at `location` in the file `path`."""
    with path.open("rb") as file:
        file.seek(location.byte_offset)
        archive = zipfile.ZipFile(io.BytesIO(file.read(location.byte_count)))
    members = [name for name in archive.namelist() if name.endswith("/data/0")]
    if not members:
        raise ValueError("its archive has no tensor data")
    data = bytearray(archive.read(members[0]))  # reading verifies the CRC
    return torch.frombuffer(data, dtype=torch.float32).view(-1, *location.row_shape)
