"""The schema of run.json, which describes a run from its start."""

from typing import Any, Literal, Self

from pydantic import Field, NonNegativeInt

from gnnlit.nn import Sizes
from gnnlit.storage.schema.base import StoredRecord

FORMAT_KEY = "format"
VERSION_KEY = "gnnlit"

DataComponent = Literal[
    "entities",
    "relations",
    "train triples",
    "valid triples",
    "test triples",
    "numbers",
    "categories",
    "texts",
    "vectors",
    "false triples",
]


class StoredSizes(StoredRecord):
    """The counts that determine the shapes of a model's weights."""

    entity_count: NonNegativeInt = Field(alias="entities")
    directed_relation_count: NonNegativeInt = Field(alias="relations")
    literal_dim: NonNegativeInt = Field(alias="literals")
    vector_dim: NonNegativeInt = Field(alias="vectors")
    literal_edge_type_count: NonNegativeInt = Field(alias="literal_edge_types")
    attribute_count: NonNegativeInt = Field(alias="attributes")

    @classmethod
    def from_sizes(cls, sizes: Sizes) -> Self:
        """Convert a model's `Sizes` to the stored record."""
        return cls(
            entities=sizes.entities,
            relations=sizes.relations,
            literals=sizes.literals,
            vectors=sizes.vectors,
            literal_edge_types=sizes.literal_edge_types,
            attributes=sizes.attributes,
        )

    def to_sizes(self) -> Sizes:
        """Convert the stored record to the `Sizes` that a model's constructor takes."""
        return Sizes(
            entities=self.entity_count,
            relations=self.directed_relation_count,
            literals=self.literal_dim,
            vectors=self.vector_dim,
            literal_edge_types=self.literal_edge_type_count,
            attributes=self.attribute_count,
        )

    @property
    def relation_count(self) -> int:
        """The number of relations without their reciprocals."""
        return self.directed_relation_count // 2


class StoredFingerprint(StoredRecord):
    """The item count and the digest of one component of the data."""

    count: int = Field(alias="count")
    digest: str = Field(alias="sha256")


class UpdateOrigin(StoredRecord):
    """The arguments that identify an update, and that must be repeated to resume it."""

    previous_run_id: str = Field(alias="from")
    epoch_count: int | None = Field(alias="epochs")

    @classmethod
    def from_arguments(cls, previous_run_id: str, epoch_count: int | None) -> Self:
        """Build the record, whose stored key `from` cannot be a keyword argument."""
        return cls.model_validate({"from": previous_run_id, "epochs": epoch_count})


class Manifest(StoredRecord):
    """The contents of run.json, without its checksum.

    Attributes:
        run_id: A random ID that ties checkpoints and later updates to this run.
        settings: The built-in settings, by stored key.
        plugin_settings: The settings that plugins declare. They are stored apart because a run
            must open without the plugins that inference does not need.
        plugins: "ROLE/NAME" of each selected class that a plugin defines.
        stored_fingerprints: None for a component that the run's format did not record.
        table_keys: `KnowledgeGraph.table_keys` of the data; empty if they were not recorded.
    """

    format_version: int = Field(alias="format")
    package_version: str = Field(alias="gnnlit")
    run_id: str = Field(alias="id")
    source: str = Field(alias="source")
    settings: dict[str, Any] = Field(alias="settings")
    plugin_settings: dict[str, Any] = Field(alias="plugin_settings")
    plugins: list[str] = Field(alias="own_parts")
    sizes: StoredSizes = Field(alias="sizes")
    stored_fingerprints: dict[DataComponent, StoredFingerprint | None] = Field(alias="data")
    table_keys: dict[str, tuple[str, ...]] = Field(default={}, alias="table_keys")
    update_origin: UpdateOrigin | None = Field(default=None, alias="update")

    @property
    def fingerprints(self) -> dict[str, Any]:
        """The fingerprints of the data, in the form that `compute_fingerprints` returns."""
        return {
            component: None if fingerprint is None else fingerprint.to_json()
            for component, fingerprint in self.stored_fingerprints.items()
        }
