"""A run directory of the current format: a file store with a manifest and checksums."""

import json
from functools import cached_property
from typing import Any

from torch import Tensor

from gnnlit.errors import GnnlitError
from gnnlit.nn import PairTerm
from gnnlit.settings import Settings
from gnnlit.storage import layout
from gnnlit.storage.checksums import (
    compute_file_checksum,
    embed_checksum,
    verify_embedded_checksum,
)
from gnnlit.storage.file_store import FileStore
from gnnlit.storage.schema.base import parse_json_value
from gnnlit.storage.schema.manifest import FORMAT_KEY, VERSION_KEY, Manifest

# Files that are deleted or rewritten after a run has finished, and so get no checksum.
_UNLISTED_PREFIXES = (
    ".",
    layout.CHECKPOINT_FILE,
    layout.PREVIOUS_CHECKPOINT_FILE,
    layout.SHARDS_DIRECTORY,
    layout.CHECKSUMS_FILE,
)


class RunDirectory(FileStore):
    """The files of one run. Once it is finished, every read verifies the file's checksum.

    To read an existing run, which may have an earlier format, call `open_run_directory`.
    """

    @property
    def is_finished(self) -> bool:
        """Whether the run's last file, metrics.json, has been written."""
        return self.has_file(layout.METRICS_FILE)

    def expects_file(self, name: str) -> bool:
        """Return whether the run was saved with the optional file `name`, even if it is lost."""
        if self.has_file(name):
            return True
        return self.has_file(layout.CHECKSUMS_FILE) and name in self._checksums

    def read_raw_manifest(self) -> dict[str, Any]:
        """Parse run.json without validating it, other than that gnnlit wrote it."""
        has_manifest = self.has_file(layout.MANIFEST_FILE)
        content = self._parse_json_file(layout.MANIFEST_FILE) if has_manifest else None
        if not isinstance(content, dict) or not content.keys() >= {FORMAT_KEY, VERSION_KEY}:
            raise GnnlitError(
                f"{self.path} is not a run directory: it has no {layout.MANIFEST_FILE} from "
                "gnnlit. Give the directory that `gnnlit train` wrote."
            )
        return content

    def read_manifest(self) -> Manifest:
        """Read run.json, and validate its checksum and its schema."""
        content = self.read_raw_manifest()
        self._verify_before_reading(layout.MANIFEST_FILE)
        with self.translate_errors(layout.MANIFEST_FILE):
            return parse_json_value(self._unwrap_manifest(content), Manifest)

    def write_manifest(self, manifest: Manifest) -> None:
        """Write `manifest` as run.json, with an embedded checksum."""
        self.write_json(layout.MANIFEST_FILE, embed_checksum(manifest.to_json()))

    def write_metrics(self, metrics: dict[str, Any]) -> None:
        """Mark the run as finished: write the checksums of all its files, then metrics.json."""
        with self._write_atomically(layout.METRICS_FILE, sync=True) as temporary_path:
            text = json.dumps(metrics, indent=1) + "\n"
            temporary_path.write_text(text, encoding="utf-8", newline="\n")
            checksums = {layout.METRICS_FILE: compute_file_checksum(temporary_path)}
            for path in sorted(self.path.rglob("*")):
                name = path.relative_to(self.path).as_posix()
                if path.is_file() and not name.startswith(_UNLISTED_PREFIXES):
                    checksums[name] = compute_file_checksum(path)
            self.write_json(layout.CHECKSUMS_FILE, checksums)

    def has_legacy_checkpoint(self) -> bool:
        """Return whether the checkpoint cannot be read until `upgrade_checkpoint` has run."""
        return False

    def upgrade_checkpoint(self) -> None:
        """Rewrite a checkpoint of an earlier format. The current format needs nothing."""

    def load_legacy_terms(self, settings: Settings, train_triples: Tensor) -> list[PairTerm]:
        """Return pair terms that reproduce an earlier format's scores. The current one has none."""
        return []

    def _unwrap_manifest(self, content: dict[str, Any]) -> dict[str, Any]:
        """Verify the checksum in the parsed run.json, and return the entries of `Manifest`."""
        return verify_embedded_checksum(content)

    def _verify_before_reading(self, name: str) -> None:
        """Verify the file `name` against checksums.json, if the run is finished."""
        if self.is_finished:
            self.verify_checksum(name, self._checksums.get(name), layout.CHECKSUMS_FILE)

    @cached_property
    def _checksums(self) -> dict[str, str]:
        """The checksum of each file, by name, from checksums.json."""
        content = self._parse_json_file(layout.CHECKSUMS_FILE)
        with self.translate_errors(layout.CHECKSUMS_FILE):
            return parse_json_value(content, dict[str, str])
