"""The schema of inputs.json and inputs.safetensors, which hold a model's encoded literals."""

from collections.abc import Mapping
from typing import Self

import numpy as np
import torch
from pydantic import Field, NonNegativeInt
from scipy import sparse
from torch import Tensor

from gnnlit.features.inputs import Inputs
from gnnlit.features.neighbourhoods import Neighbourhood, Neighbourhoods
from gnnlit.features.numbers import NumericScale
from gnnlit.features.space import EncodedLiterals, FeatureSpace
from gnnlit.features.text import LsaEncoder
from gnnlit.features.tokens import EntityTokens, TokenTable
from gnnlit.storage.schema.base import SchemaError, StoredRecord, validate_keys, validate_tensor
from gnnlit.storage.schema.manifest import StoredSizes

_WORD_VECTORS_KEY = "words"


class _StoredFeatureSpace(StoredRecord):
    """The JSON part of a `FeatureSpace`."""

    bin_counts: dict[str, NonNegativeInt] = Field(alias="bins")
    unscaled_attributes: list[str] = Field(alias="unscaled")
    categories: dict[str, list[str]] = Field(alias="categories")
    vocabulary: list[str] | None = Field(alias="words")
    text_model: str | None = Field(alias="text_model")
    vector_dim: NonNegativeInt = Field(alias="vector_width")
    prepends_names: bool = Field(alias="reads_names")


class _StoredNeighbourhood(StoredRecord):
    """One `Neighbourhood`."""

    columns: tuple[NonNegativeInt, ...] = Field(alias="columns")
    target_column: NonNegativeInt | None = Field(alias="bridge")
    knots: tuple[tuple[float, ...], ...] = Field(alias="knots")
    explained_fraction: float = Field(alias="explained")


class _StoredNeighbourhoods(StoredRecord):
    """The `Neighbourhoods` of a run."""

    attributes: list[str] = Field(alias="attributes")
    selected: list[_StoredNeighbourhood] = Field(alias="chosen")


class _StoredTokens(StoredRecord):
    """The vocabularies of `EntityTokens`. Names and texts share `words`."""

    categories: list[str] = Field(alias="categories")
    words: list[str] = Field(alias="texts")
    trigrams: list[str] = Field(alias="trigrams")


class StoredInputs(StoredRecord):
    """The contents of inputs.json."""

    relation_count: int = Field(alias="relations")
    space: _StoredFeatureSpace = Field(alias="space")
    neighbourhoods: _StoredNeighbourhoods = Field(alias="neighbourhoods")
    tokens: _StoredTokens = Field(alias="tokens")

    @classmethod
    def from_inputs(cls, inputs: Inputs) -> Self:
        """Collect the parts of `inputs` that are not arrays."""
        space = inputs.space
        return cls(
            relations=inputs.relation_count,
            space=_StoredFeatureSpace(
                bins={name: scale.bin_count for name, scale in space.scales.items()},
                unscaled=[name for name, scale in space.scales.items() if not scale.is_scaled],
                categories=space.categories,
                words=space.text_encoder.vocabulary if space.text_encoder else None,
                text_model=space.text_model,
                vector_width=space.vector_dim,
                reads_names=space.prepends_names,
            ),
            neighbourhoods=_StoredNeighbourhoods(
                attributes=inputs.neighbourhoods.attributes,
                chosen=[
                    _StoredNeighbourhood(
                        columns=neighbourhood.columns,
                        bridge=neighbourhood.target_column,
                        knots=neighbourhood.knots,
                        explained=neighbourhood.explained_fraction,
                    )
                    for neighbourhood in inputs.neighbourhoods.selected
                ],
            ),
            tokens=_StoredTokens(
                categories=inputs.tokens.categories.tokens,
                texts=inputs.tokens.texts.tokens,
                trigrams=inputs.tokens.trigrams.tokens,
            ),
        )

    def validate_relation_count(self, sizes: StoredSizes) -> None:
        """Raise SchemaError unless the relation count agrees with the manifest's `sizes`."""
        if self.relation_count != sizes.relation_count:
            raise SchemaError(
                f"'relations' is {self.relation_count}; expected {sizes.relation_count}"
            )


def encode_input_arrays(inputs: Inputs) -> dict[str, Tensor]:
    """Return copies of the arrays of `inputs`, under their keys in inputs.safetensors."""
    arrays = {
        "encoded.literals": inputs.encoded.literals,
        "encoded.vectors": inputs.encoded.vectors,
        "encoded.positions": inputs.encoded.positions,
        "encoded.numbers": inputs.encoded.numbers,
    }
    for index, scale in enumerate(inputs.space.scales.values()):
        arrays[f"scale.{index}"] = np.stack([scale.values, scale.positions])
    if inputs.space.text_encoder:
        arrays[_WORD_VECTORS_KEY] = inputs.space.text_encoder.word_vectors
    token_tables = {
        "tokens.categories": inputs.tokens.categories,
        "tokens.names": inputs.tokens.names,
        "tokens.texts": inputs.tokens.texts,
        "tokens.trigrams": inputs.tokens.trigrams,
    }
    for prefix, table in token_tables.items():
        arrays[f"{prefix}.data"] = table.positions.data
        arrays[f"{prefix}.indices"] = table.positions.indices
        arrays[f"{prefix}.indptr"] = table.positions.indptr
    return {key: torch.tensor(array) for key, array in arrays.items()}


def decode_inputs(
    record: StoredInputs,
    tensors: Mapping[str, Tensor],
    sizes: StoredSizes,
    train_triples: np.ndarray,
    false_triples: np.ndarray,
) -> Inputs:
    """Build `Inputs` from inputs.json (`record`), inputs.safetensors (`tensors`) and the triples.

    Raises:
        SchemaError: `tensors` has an unknown or missing key, or disagrees with `record` or `sizes`.
    """
    reader = _ArrayReader(tensors)
    entity_count = sizes.entity_count
    space = _decode_feature_space(record.space, reader)
    numeric_count = len(space.scales)
    attribute_count = numeric_count + len(space.categories)
    encoded = EncodedLiterals(
        literals=reader.read_array("encoded.literals", (entity_count, sizes.literal_dim)),
        vectors=reader.read_array("encoded.vectors", (entity_count, sizes.vector_dim)),
        positions=reader.read_array("encoded.positions", (entity_count, attribute_count)),
        numbers=reader.read_array("encoded.numbers", (entity_count, numeric_count)),
    )
    vocabularies = record.tokens
    tokens = EntityTokens(
        categories=reader.read_tokens("tokens.categories", vocabularies.categories, entity_count),
        names=reader.read_tokens("tokens.names", vocabularies.words, entity_count),
        texts=reader.read_tokens("tokens.texts", vocabularies.words, entity_count),
        trigrams=reader.read_tokens("tokens.trigrams", vocabularies.trigrams, entity_count),
    )
    validate_keys(tensors, reader.consumed_keys)
    return Inputs(
        train=train_triples,
        relation_count=record.relation_count,
        space=space,
        encoded=encoded,
        neighbourhoods=_decode_neighbourhoods(record.neighbourhoods),
        tokens=tokens,
        false_triples=false_triples,
    )


class _ArrayReader:
    """Reads validated arrays from stored tensors, and records which keys have been consumed."""

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        self.tensors = tensors
        self.consumed_keys: set[str] = set()

    def read_array(self, key: str, shape: tuple[int | None, ...]) -> np.ndarray:
        """Return the tensor `key` as a NumPy array, or raise SchemaError if `shape` differs."""
        self.consumed_keys.add(key)
        return validate_tensor(self.tensors, key, shape).numpy()

    def read_tokens(self, prefix: str, vocabulary: list[str], entity_count: int) -> TokenTable:
        """Build the token table whose CSR matrix, entities by `vocabulary`, is under `prefix`."""
        data = self.read_array(f"{prefix}.data", (None,))
        indices = self.read_array(f"{prefix}.indices", (len(data),))
        offsets = self.read_array(f"{prefix}.indptr", (entity_count + 1,))
        try:
            matrix = sparse.csr_array((data, indices, offsets), (entity_count, len(vocabulary)))
            matrix.check_format()
        except ValueError as error:
            raise SchemaError(f"{prefix!r} is not a valid CSR matrix: {error}") from None
        return TokenTable(vocabulary, matrix)


def _decode_feature_space(record: _StoredFeatureSpace, reader: _ArrayReader) -> FeatureSpace:
    """Build a `FeatureSpace` from its JSON `record`, and its numeric scales and word vectors."""
    scales = {}
    for index, (attribute, bin_count) in enumerate(record.bin_counts.items()):
        values, positions = reader.read_array(f"scale.{index}", (2, None))
        is_scaled = attribute not in record.unscaled_attributes
        scales[attribute] = NumericScale(values, positions, bin_count, is_scaled)
    text_encoder = None
    if record.vocabulary is not None:
        word_vectors = reader.read_array(_WORD_VECTORS_KEY, (len(record.vocabulary), None))
        text_encoder = LsaEncoder(record.vocabulary, word_vectors)
    return FeatureSpace(
        scales=scales,
        categories=record.categories,
        text_encoder=text_encoder,
        text_model=record.text_model,
        vector_dim=record.vector_dim,
        prepends_names=record.prepends_names,
    )


def _decode_neighbourhoods(record: _StoredNeighbourhoods) -> Neighbourhoods:
    """Build the `Neighbourhoods` that the JSON `record` describes."""
    selected = [
        Neighbourhood(
            columns=stored.columns,
            target_column=stored.target_column,
            knots=stored.knots,
            explained_fraction=stored.explained_fraction,
        )
        for stored in record.selected
    ]
    return Neighbourhoods(record.attributes, selected)
