"""The interface that a format's migration implements."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, ClassVar

from torch import Tensor

from gnnlit.nn import PairTerm, Sizes
from gnnlit.settings import Settings

MANIFEST_FILE = "run.json"


class LegacyFileError(Exception):
    """A file of an earlier format is invalid. `file_name` is relative to the run directory."""

    def __init__(self, file_name: str, reason: str) -> None:
        super().__init__(file_name, reason)
        self.file_name = file_name
        self.reason = reason


class Migration:
    """Converts the contents of an earlier format's files to the current format, in memory.

    Every default leaves the content unchanged. The caller validates each result by the current
    schema, so a method checks only what it reads itself, and raises `LegacyFileError`.
    """

    has_checksums: ClassVar[bool] = True
    has_current_checkpoints: ClassVar[bool] = True

    def upgrade_manifest(self, manifest: dict[str, Any]) -> dict[str, Any]:
        """Return the contents of run.json, given without its checksum, with the current keys."""
        return manifest

    def upgrade_json(self, file_name: str, content: Any) -> Any:
        """Return the `content` of the JSON file `file_name` with the current keys."""
        return content

    def upgrade_tensors(self, file_name: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return the `tensors` of the safetensors file `file_name` with the current keys."""
        return tensors

    def is_legacy_checkpoint(self, metadata: Any) -> bool:
        """Return whether a checkpoint's `metadata` is only the history, without a checksum."""
        return False

    def iter_checkpoint_shards(self, run_path: Path, epoch: int) -> Iterator[tuple[str, Tensor]]:
        """Yield (key, rows) for each chunk of a legacy checkpoint's sharded tables, in order."""
        return iter(())

    def load_pair_terms(
        self,
        read_tensors: Callable[[str], dict[str, Tensor]],
        sizes: Sizes,
        settings: Settings,
        train_triples: Tensor,
    ) -> list[PairTerm]:
        """Return pair terms that reproduce scoring code that gnnlit no longer has.

        Args:
            read_tensors: Reads one of the run's safetensors files by name.
            train_triples: The run's training triples, [T, 3].
        """
        return []


def get_stored_settings(manifest: dict[str, Any]) -> dict[str, Any]:
    """Return the settings in a parsed run.json, or raise `LegacyFileError` if it has none."""
    return get_json_object(manifest, "settings", MANIFEST_FILE)


def get_json_object(content: Any, key: str, file_name: str) -> dict[str, Any]:
    """Return `content[key]` if it is a JSON object, or raise `LegacyFileError` for `file_name`."""
    if not isinstance(content, dict) or not isinstance(content.get(key), dict):
        raise LegacyFileError(file_name, f"{key!r} is missing or is not a JSON object")
    return content[key]
