"""The stored fields that identify an experiment, which ablation and tuning share."""

from pathlib import Path
from typing import Any

from pydantic import Field

from gnnlit.storage.fingerprints import Fingerprints, validate_same_data
from gnnlit.storage.schema.base import StoredRecord
from gnnlit.storage.schema.manifest import DataComponent, StoredFingerprint
from gnnlit.storage.settings_comparison import validate_same_settings


class StoredExperiment(StoredRecord):
    """The data and the settings that an experiment started with, and must be resumed with.

    Attributes:
        stored_fingerprints: The count and the digest of each component of the data.
        setting_values: The requested settings, which all of the experiment's runs share.
    """

    stored_fingerprints: dict[DataComponent, StoredFingerprint] = Field(alias="data")
    setting_values: dict[str, Any] = Field(alias="settings")

    @property
    def fingerprints(self) -> Fingerprints:
        """The fingerprints of the data, in the form that `compute_fingerprints` returns."""
        return {name: record.to_json() for name, record in self.stored_fingerprints.items()}

    def validate_same_setup(
        self, path: Path, fingerprints: Fingerprints, setting_values: dict[str, Any]
    ) -> None:
        """Raise if the current data or settings differ from those saved in the directory `path`."""
        validate_same_settings(path, self.setting_values, setting_values)
        validate_same_data(path, self.fingerprints, fingerprints)
