"""Opening a run directory of any format. This is the only module that imports `migrations`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch import Tensor

from gnnlit.errors import GnnlitError
from gnnlit.nn import PairTerm
from gnnlit.settings import Settings
from gnnlit.storage import layout, migrations
from gnnlit.storage.checkpoints import Checkpoint, write_checkpoint, write_shard
from gnnlit.storage.checksums import CHECKSUM_KEY
from gnnlit.storage.file_store import CorruptFileError
from gnnlit.storage.run_directory import RunDirectory
from gnnlit.storage.schema.base import parse_json_value
from gnnlit.storage.schema.manifest import FORMAT_KEY, VERSION_KEY
from gnnlit.storage.schema.records import EpochRecord

if TYPE_CHECKING:
    from gnnlit.data import KnowledgeGraph


def open_run_directory(path: Path) -> RunDirectory:
    """Open the run at `path`, so that its files read as if they had the current format.

    Raises:
        GnnlitError: `path` is not a run directory, its manifest is corrupt, or its format is newer
            than this version of gnnlit.
    """
    directory = RunDirectory(path)
    manifest = directory.read_raw_manifest()
    if manifest[FORMAT_KEY] != layout.FORMAT_VERSION:
        migration = migrations.select_migration(manifest)
        if migration is None:
            raise GnnlitError(
                f"{path / layout.MANIFEST_FILE} has format {manifest[FORMAT_KEY]}, and this gnnlit "
                f"reads up to {layout.FORMAT_VERSION}. Use gnnlit {manifest[VERSION_KEY]}, which "
                "wrote it, or train again."
            )
        directory = MigratedRunDirectory(path, migration)
    directory.read_manifest()
    return directory


def list_legacy_graph_loaders() -> list[Callable[..., "KnowledgeGraph"]]:
    """Return the `load_graph` of each earlier release that read or split data differently."""
    return migrations.list_graph_loaders()


@dataclass(frozen=True)
class MigratedRunDirectory(RunDirectory):
    """A run of an earlier format, whose contents `migration` upgrades in memory on each read.

    A finished run is never rewritten. Resuming a stopped one rewrites its checkpoint and manifest,
    after which it must be opened again.
    """

    migration: migrations.Migration

    def read_tensors(self, name: str, prefix: str = "") -> dict[str, Tensor]:
        """Read and upgrade the tensors of file `name`, then select and strip the key `prefix`."""
        with self._translate_migration_errors():
            tensors = self.migration.upgrade_tensors(name, super().read_tensors(name))
        return {
            key.removeprefix(prefix): tensor
            for key, tensor in tensors.items()
            if key.startswith(prefix)
        }

    def has_legacy_checkpoint(self) -> bool:
        """Return whether the checkpoint file has the earlier format's layout.

        A process may have been killed after it upgraded the checkpoint, and before the manifest.
        """
        return (
            not self.migration.has_current_checkpoints
            and self.has_file(layout.CHECKPOINT_FILE)
            and self.migration.is_legacy_checkpoint(self.read_metadata(layout.CHECKPOINT_FILE))
        )

    def upgrade_checkpoint(self) -> None:
        """Rewrite the checkpoint and its shards in the current format, unless they have it."""
        if not self.has_legacy_checkpoint():
            return
        # Cloned, because Windows cannot replace a file while it is memory-mapped.
        mapped_items = self.read_tensors(layout.CHECKPOINT_FILE).items()
        tensors = {key: tensor.clone() for key, tensor in mapped_items}
        del mapped_items
        history = self.read_metadata(layout.CHECKPOINT_FILE)
        with self.translate_errors(layout.CHECKPOINT_FILE):
            parse_json_value(history, list[EpochRecord])
        epoch = len(history)
        shard_checksums: dict[str, str] = {}
        with self._translate_migration_errors():
            for key, rows in self.migration.iter_checkpoint_shards(self.path, epoch):
                shard_checksums |= write_shard(self, epoch, len(shard_checksums), {key: rows})
        write_checkpoint(self, Checkpoint(tensors, history, shard_checksums))

    def load_legacy_terms(self, settings: Settings, train_triples: Tensor) -> list[PairTerm]:
        """Return the pair terms that reproduce the earlier format's reranking, if it had any."""
        sizes = self.read_manifest().sizes.to_sizes()
        with self._translate_migration_errors():
            return self.migration.load_pair_terms(self.read_tensors, sizes, settings, train_triples)

    def _load_json(self, name: str) -> Any:
        """Parse the JSON file `name`, and upgrade its content."""
        with self._translate_migration_errors():
            return self.migration.upgrade_json(name, super()._load_json(name))

    def _unwrap_manifest(self, content: dict[str, Any]) -> dict[str, Any]:
        """Verify the checksum of the parsed run.json, if it has one, and return it upgraded."""
        if self.migration.has_checksums or CHECKSUM_KEY in content:
            content = super()._unwrap_manifest(content)
        with self._translate_migration_errors():
            return self.migration.upgrade_manifest(content)

    def _verify_before_reading(self, name: str) -> None:
        """Verify the file `name`, if the format has checksums or the directory lists some.

        The second case detects an old manifest that was copied into a newer run.
        """
        if self.migration.has_checksums or self.has_file(layout.CHECKSUMS_FILE):
            super()._verify_before_reading(name)

    @contextmanager
    def _translate_migration_errors(self) -> Iterator[None]:
        """Re-raise a migration's `LegacyFileError` as a `CorruptFileError` with the full path."""
        try:
            yield
        except migrations.LegacyFileError as error:
            raise CorruptFileError(self.path / error.file_name, error.reason) from None
