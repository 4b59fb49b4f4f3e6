"""Atomic writes and validated reads of the JSON and safetensors files in a directory."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

from gnnlit.errors import GnnlitError, describe_root_cause
from gnnlit.storage.checksums import compute_file_checksum
from gnnlit.storage.schema.base import SchemaError, parse_json_value
from gnnlit.utils.files import atomic_write

_METADATA_KEY = "json"  # of the entry in a safetensors header that holds a JSON value


class CorruptFileError(GnnlitError):
    """A stored file is missing, cannot be parsed, or fails its checksum or its schema."""

    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(path, reason)  # both, so that it can be pickled for other workers
        self.problem = f"{path} is missing or damaged ({reason})."

    def __str__(self) -> str:
        return f"{self.problem} Copy the run again, or train again."


def to_contiguous_cpu(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return `tensors` detached, contiguous and on the CPU, as safetensors requires."""
    return {key: tensor.detach().cpu().contiguous() for key, tensor in tensors.items()}


@dataclass(frozen=True)
class FileStore:
    """The files under `path`. A write is atomic, and a bad file raises `CorruptFileError`."""

    path: Path

    def has_file(self, name: str) -> bool:
        """Return whether the file `name` exists in this directory."""
        return (self.path / name).is_file()

    def read_json(self, name: str, schema: Any = None) -> Any:
        """Read the JSON file `name`, and convert it to `schema`, a pydantic type, if given."""
        content = self._load_json(name)
        if schema is None:
            return content
        with self.translate_errors(name):
            return parse_json_value(content, schema)

    def read_tensors(self, name: str, prefix: str = "") -> dict[str, Tensor]:
        """Memory-map the tensors of file `name` whose keys start with `prefix`, and strip it."""
        with self._open_safetensors(name) as file:
            keys = [key for key in list(file.keys()) if key.startswith(prefix)]
            return {key.removeprefix(prefix): file.get_tensor(key) for key in keys}

    def read_metadata(self, name: str) -> Any:
        """Read the JSON value that `write_tensors` put in the header of the file `name`."""
        with self._open_safetensors(name) as file:
            header = file.metadata() or {}
        if _METADATA_KEY not in header:
            raise CorruptFileError(self.path / name, "its header has no JSON metadata")
        with self.translate_errors(name, ValueError, RecursionError):
            return json.loads(header[_METADATA_KEY])

    def write_json(self, name: str, value: Any) -> None:
        """Write `value` atomically as the indented JSON file `name`."""
        self.write_text(name, json.dumps(value, indent=1) + "\n")

    def write_text(self, name: str, text: str, *, sync: bool = True) -> None:
        """Write `text` atomically as the UTF-8 file `name`. `sync` flushes it to disk first."""
        with self._write_atomically(name, sync) as temporary_path:
            temporary_path.write_text(text, encoding="utf-8", newline="\n")

    def write_tensors(
        self,
        name: str,
        tensors: Mapping[str, Tensor],
        metadata: Any = None,
        *,
        sync: bool = True,
        backup_name: str | None = None,
    ) -> None:
        """Write `tensors` atomically as the safetensors file `name`.

        Args:
            metadata: A JSON value for the file's header.
            sync: Flush the file to disk before it is renamed.
            backup_name: The name that an existing file moves to, instead of being overwritten.
        """
        with self._write_atomically(name, sync, backup_name) as temporary_path:
            temporary_path.touch()
            default_mode = temporary_path.stat().st_mode
            header = {_METADATA_KEY: json.dumps(metadata)}
            safetensors.torch.save_file(to_contiguous_cpu(tensors), temporary_path, header)
            temporary_path.chmod(default_mode)  # safetensors makes it readable by its owner only

    def verify_checksum(self, name: str, expected_checksum: str | None, listing_name: str) -> None:
        """Raise `CorruptFileError` unless file `name` has the checksum from file `listing_name`."""
        with self.translate_errors(name, FileNotFoundError):
            checksum = compute_file_checksum(self.path / name)
        if checksum != expected_checksum:
            raise CorruptFileError(
                self.path / name, f"it does not match its checksum in {listing_name}"
            )

    @contextmanager
    def translate_errors(self, name: str, *error_types: type[Exception]) -> Iterator[None]:
        """Re-raise `SchemaError` and `error_types` as a `CorruptFileError` of the file `name`.

        Any other exception is a bug, and propagates.
        """
        translated_types: tuple[type[Exception], ...] = (SchemaError, *error_types)
        try:
            yield
        except translated_types as error:
            reason = str(error) if isinstance(error, SchemaError) else describe_root_cause(error)
            raise CorruptFileError(self.path / name, reason) from None

    def _verify_before_reading(self, name: str) -> None:
        """Check the integrity of the file `name`. A plain store has no checksums to check."""

    def _load_json(self, name: str) -> Any:
        """Verify and parse the JSON file `name`, without a schema."""
        self._verify_before_reading(name)
        return self._parse_json_file(name)

    def _parse_json_file(self, name: str) -> Any:
        """Parse the JSON file `name`, without verifying its checksum."""
        with self.translate_errors(name, FileNotFoundError, ValueError, RecursionError):
            return json.loads((self.path / name).read_bytes())

    @contextmanager
    def _open_safetensors(self, name: str) -> Iterator[Any]:
        """Verify the safetensors file `name`, and yield a handle that returns PyTorch tensors."""
        self._verify_before_reading(name)
        with (
            self.translate_errors(name, FileNotFoundError, safetensors.SafetensorError),
            safetensors.safe_open(self.path / name, "pt") as file,
        ):
            yield file

    @contextmanager
    def _write_atomically(
        self, name: str, sync: bool, backup_name: str | None = None
    ) -> Iterator[Path]:
        """Yield a temporary path that then replaces file `name`. I/O errors become GnnlitError."""
        path = self.path / name
        backup_path = self.path / backup_name if backup_name else None
        try:
            with atomic_write(path, sync=sync, backup_path=backup_path) as temporary_path:
                yield temporary_path
        except (OSError, safetensors.SafetensorError) as error:
            raise GnnlitError(
                f"{path} could not be written ({error}). Check that the disk has free space. The "
                "files that were saved earlier are intact."
            ) from None
