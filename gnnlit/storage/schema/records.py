"""The schemas of the small JSON files of a run, and of the checkpoint's metadata."""

from typing import Any, Literal

from pydantic import Field, PositiveFloat

from gnnlit.storage.schema.base import StoredRecord, validate_length
from gnnlit.storage.schema.manifest import StoredSizes

SplitName = Literal["train", "valid", "test"]
Corrections = list[tuple[str, str, str, bool]]  # corrections.json: head, relation, tail, label


class Names(StoredRecord):
    """The contents of names.json. Each list is in the order of the IDs."""

    entity_identifiers: list[str] = Field(alias="entities")
    entity_names: list[str] = Field(alias="names")
    relation_identifiers: list[str] = Field(alias="relations")
    attribute_types: dict[str, str] = Field(alias="attributes")

    def validate_lengths(self, sizes: StoredSizes) -> None:
        """Raise SchemaError unless there is one name for each entity and relation of `sizes`."""
        validate_length("entities", self.entity_identifiers, sizes.entity_count)
        validate_length("names", self.entity_names, sizes.entity_count)
        validate_length("relations", self.relation_identifiers, sizes.relation_count)


class Temperatures(StoredRecord):
    """The contents of calibration.json: softmax temperatures, or None without a valid split."""

    entity_task: list[PositiveFloat] | None = Field(alias="entity")
    relation_task: list[PositiveFloat] | None = Field(alias="relation")

    def validate_lengths(self, sizes: StoredSizes) -> None:
        """Raise SchemaError unless each task has one temperature, or entities one per relation."""
        if self.entity_task is not None and len(self.entity_task) != 1:
            validate_length("entity", self.entity_task, sizes.directed_relation_count)
        if self.relation_task is not None:
            validate_length("relation", self.relation_task, 1)


class EpochRecord(StoredRecord):
    """One entry of the training history."""

    epoch: int = Field(alias="epoch")
    elapsed_seconds: float = Field(alias="seconds")
    loss: float = Field(alias="loss")
    valid_mrr: float | None = Field(default=None, alias="valid_mrr")


class Metrics(StoredRecord):
    """The top-level keys of metrics.json, which are public. Users get the file's own dict."""

    valid: dict[str, Any] = Field(alias="valid")
    test: dict[str, Any] = Field(alias="test")
    decoder_test: dict[str, Any] | None = Field(default=None, alias="decoder_test")
    baseline_test: dict[str, Any] | None = Field(default=None, alias="baseline_test")
    baseline_name: str | None = Field(default=None, alias="baseline")
    observed_splits: list[SplitName] = Field(default=["train"], alias="answers_from", min_length=1)
    ranker_type: str | None = Field(default=None, alias="ranker")
    shortlist_mrr: Any = Field(default=None, alias="shortlist_mrr")
    settings: dict[str, Any] = Field(alias="settings")
    worker_count: int = Field(default=1, alias="workers")
    best_epoch: int = Field(alias="best_epoch")
    train_seconds: float | None = Field(default=None, alias="train_seconds")
    neighbourhoods: list[dict[str, Any]] = Field(default=[], alias="neighbourhoods")
    history: list[EpochRecord] = Field(alias="history")
    update: dict[str, Any] | None = Field(default=None, alias="update")


class CheckpointHeader(StoredRecord):
    """The metadata of a checkpoint file, without its checksum."""

    run_id: str = Field(alias="run")
    history: list[dict[str, Any]] = Field(alias="history")  # each entry is an `EpochRecord`
    shard_checksums: dict[str, str] = Field(alias="shards")
