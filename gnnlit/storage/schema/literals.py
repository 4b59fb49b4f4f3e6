"""The schema of literals.safetensors: numbers, dates and categories before they were encoded."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from gnnlit.features.literals import CategoricalAttribute, Literals
from gnnlit.storage.schema.base import (
    StoredRecord,
    parse_json_value,
    validate_id_range,
    validate_keys,
    validate_tensor,
)

_NUMBERS_KEY = "numbers"
_CATEGORY_KEY = "category.{index}"  # int64 [2, value count]: entity IDs, then value codes


class _LiteralsHeader(StoredRecord):
    """The metadata of the file. `categories` has each attribute's values and their spellings."""

    numeric_attributes: list[str] = Field(alias="attributes")
    attribute_types: dict[str, str] = Field(alias="kinds")
    value_formats: dict[str, str] = Field(alias="forms")
    categories: dict[str, tuple[list[str], list[str]]] = Field(alias="categories")


def encode_literals(literals: Literals) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Return the tensors and the JSON metadata that store `literals`, without the texts."""
    tensors = {_NUMBERS_KEY: torch.tensor(literals.numbers)}
    for index, category in enumerate(literals.categories.values()):
        entity_code_pairs = np.stack([category.entities, category.codes])
        tensors[_CATEGORY_KEY.format(index=index)] = torch.from_numpy(entity_code_pairs)
    header = _LiteralsHeader(
        attributes=literals.attributes,
        kinds=literals.kinds,
        forms=literals.value_formats,
        categories={
            attribute: (category.values, category.spellings)
            for attribute, category in literals.categories.items()
        },
    )
    return tensors, header.to_json()


def decode_literals(tensors: Mapping[str, Tensor], metadata: Any, entity_count: int) -> Literals:
    """Validate what `encode_literals` returned, and build `Literals` with empty texts from it."""
    header = parse_json_value(metadata, _LiteralsHeader)
    category_keys = [_CATEGORY_KEY.format(index=index) for index in range(len(header.categories))]
    validate_keys(tensors, [_NUMBERS_KEY, *category_keys])
    numbers = validate_tensor(tensors, _NUMBERS_KEY, (entity_count, len(header.numeric_attributes)))
    categories = {}
    for key, attribute in zip(category_keys, header.categories, strict=True):
        values, spellings = header.categories[attribute]
        entities, codes = validate_tensor(tensors, key, (2, None), torch.int64)
        validate_id_range(f"the entity IDs of {key!r}", entities, range(entity_count))
        validate_id_range(f"the value codes of {key!r}", codes, range(len(values)))
        categories[attribute] = CategoricalAttribute(
            values, entities.numpy(), codes.numpy(), spellings
        )
    return Literals(
        attributes=header.numeric_attributes,
        kinds=header.attribute_types,
        numbers=numbers.numpy(),
        categories=categories,
        texts=[""] * entity_count,
        value_formats=header.value_formats,
    )
