"""An ablation's directory: one run per variant and seed, and a record of the shared setup."""

from pathlib import Path
from typing import Any, NamedTuple

from pydantic import Field

from gnnlit.errors import GnnlitError
from gnnlit.experiments.ablation.variants import VARIANTS
from gnnlit.experiments.schema import StoredExperiment
from gnnlit.settings import Settings
from gnnlit.storage.file_store import FileStore
from gnnlit.storage.fingerprints import Fingerprints
from gnnlit.storage.layout import MANIFEST_FILE
from gnnlit.storage.opening import open_run_directory
from gnnlit.storage.plugins import hash_plugin_sources
from gnnlit.storage.settings_comparison import dump_requested_settings, validate_same_settings
from gnnlit.utils.files import TEMPORARY_PREFIX

SETUP_FILE = "ablation-setup.json"
RESULTS_FILE = "ablation.json"
PNG_FILE = "ablation.png"
SVG_FILE = "ablation.svg"


class StoredSetup(StoredExperiment):
    """The schema of ablation-setup.json.

    Attributes:
        variant_values: The requested settings of each variant.
        source_hashes: For each variant, the hash of each of its plugin classes' source code.
    """

    variant_values: dict[str, dict[str, Any]] = Field(alias="variants")
    source_hashes: dict[str, dict[str, str]] = Field(default_factory=dict, alias="code")


class ReferenceRun(NamedTuple):
    """An existing run of an ablation, with its requested and its resolved settings as JSON."""

    variant: str
    requested_values: dict[str, Any]
    resolved_values: dict[str, Any]


class AblationDirectory:
    """The output directory of an ablation, which later calls may resume or extend."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.store = FileStore(path)

    def get_run_path(self, variant: str, seed: int) -> Path:
        return self.path / f"{variant}-{seed}"

    def has_run(self, variant: str, seed: int) -> bool:
        """Return whether the run of `variant` with `seed` has started."""
        return (self.get_run_path(variant, seed) / MANIFEST_FILE).is_file()

    def read_setup(self) -> StoredSetup | None:
        """Return the setup of an earlier call, or None if the directory has no runs or results.

        A call that failed before its first run does not constrain the next one.

        Raises:
            GnnlitError: The path is in use for something else.
        """
        has_contents = any(
            not entry.name.startswith((TEMPORARY_PREFIX, SETUP_FILE))
            for entry in self.path.glob("*")
        )
        if has_contents and self.store.has_file(SETUP_FILE):
            return self.store.read_json(SETUP_FILE, StoredSetup)
        if has_contents or self.path.is_file():
            raise GnnlitError(
                f"{self.path} contains something other than an ablation. Give --out a new or "
                "empty directory."
            )
        return None

    def record_setup(
        self, fingerprints: Fingerprints, shared: Settings, variants: dict[str, Settings]
    ) -> None:
        """Write the data's fingerprints, the `shared` settings and those of `variants`.

        Raises:
            GnnlitError: They differ from those of an earlier call, which may have other variants.
        """
        shared_values = dump_requested_settings(shared)
        setup = self.read_setup()
        if setup is None:
            setup = StoredSetup.model_validate(
                {"data": fingerprints, "settings": shared_values, "variants": {}}
            )
        else:
            setup.validate_same_setup(self.path, fingerprints, shared_values)
        variant_values = dict(setup.variant_values)
        source_hashes = dict(setup.source_hashes)
        for name, settings in variants.items():
            values = dump_requested_settings(settings)
            saved_values = variant_values.setdefault(name, values)
            validate_same_settings(self.path, saved_values, values, f" for {name}")
            source_hashes[name] = hash_plugin_sources(settings)
            self._validate_same_plugins(
                name, setup.source_hashes.get(name, {}), source_hashes[name]
            )
        updated_setup = StoredSetup(
            data=setup.stored_fingerprints,
            settings=setup.setting_values,
            variants=variant_values,
            code=source_hashes,
        )
        self.store.write_json(SETUP_FILE, updated_setup.to_json())

    def find_reference_run(self, variant: str) -> ReferenceRun | None:
        """Return a started run of `variant`, or else of a built-in variant, or else None."""
        setup = self.store.read_json(SETUP_FILE, StoredSetup)
        for name in (variant, *VARIANTS):
            for manifest_path in sorted(self.path.glob(f"{name}-*/{MANIFEST_FILE}")):
                run_path = manifest_path.parent
                # The pattern also matches the runs of a custom variant such as "full-deep".
                if name in setup.variant_values and run_path.name.rpartition("-")[0] == name:
                    resolved_values = open_run_directory(run_path).read_manifest().settings
                    return ReferenceRun(name, setup.variant_values[name], resolved_values)
        return None

    def _validate_same_plugins(
        self, variant: str, saved_hashes: dict[str, str], current_hashes: dict[str, str]
    ) -> None:
        """Raise if `variant` has runs, and the source of one of its plugin classes has changed.

        The old runs would otherwise be reported as results of the new code.
        """
        if not any(self.path.glob(f"{variant}-[0-9]*")):
            return
        for component, saved_hash in saved_hashes.items():
            if current_hashes.get(component, saved_hash) != saved_hash:
                raise GnnlitError(
                    f"The {component} has changed since {variant} was trained in {self.path}. "
                    f"Give the variant another name, or delete its runs, {variant}-N."
                )
