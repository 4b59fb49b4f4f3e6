"""The base class of stored JSON records, and validators for JSON values and tensors."""

from collections.abc import Collection, Mapping
from typing import Any

import torch
from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError
from torch import Tensor


class SchemaError(ValueError):
    """Stored content does not match its schema. The message omits the file, which callers add."""


class StoredRecord(BaseModel):
    """A JSON object in a file. Each field declares its stored key as `Field(alias=...)`.

    The constructor takes the stored keys, not the field names. An unknown key is an error.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        """Reject a subclass with a field whose stored key would be its Python name."""
        super().__pydantic_init_subclass__(**kwargs)
        for name, field in cls.model_fields.items():
            if field.alias is None:
                raise TypeError(f"{cls.__name__}.{name} must declare its key as Field(alias=...).")

    def to_json(self) -> dict[str, Any]:
        """Return the fields as a JSON-serialisable dict under their stored keys."""
        return self.model_dump(by_alias=True)


def parse_json_value(value: Any, schema: Any) -> Any:
    """Validate the decoded JSON `value`, and convert it to `schema`, a type that pydantic accepts.

    Raises:
        SchemaError: `value` does not match. The message gives the path of the first violation.
    """
    try:
        return TypeAdapter(schema).validate_python(value)
    except ValidationError as error:
        violation = error.errors()[0]
        location = ".".join(map(str, violation["loc"]))
        if violation["type"] == "extra_forbidden":
            raise SchemaError(f"unknown key {location!r}") from None
        raise SchemaError(f"{location or 'top level'}: {violation['msg']}") from None


def validate_keys(
    keys: Collection[str], required: Collection[str], optional: Collection[str] = ()
) -> None:
    """Raise SchemaError unless `keys` has all `required` keys, and otherwise only `optional`."""
    if unknown_keys := set(keys).difference(required, optional):
        raise SchemaError(f"unknown key {min(unknown_keys)!r}")
    if missing_keys := set(required).difference(keys):
        raise SchemaError(f"missing key {min(missing_keys)!r}")


def validate_length(key: str, values: Collection[Any], expected_length: int) -> None:
    """Raise SchemaError unless the list `values`, stored under `key`, has `expected_length`."""
    if len(values) != expected_length:
        raise SchemaError(f"{key!r} has length {len(values)}; expected {expected_length}")


def validate_tensor(
    tensors: Mapping[str, Tensor],
    key: str,
    shape: tuple[int | None, ...],
    dtype: torch.dtype | None = None,
) -> Tensor:
    """Return `tensors[key]` if it has this `shape` and `dtype`, in which None matches anything.

    Raises:
        SchemaError: The key is missing, or the shape or dtype differs.
    """
    if key not in tensors:
        raise SchemaError(f"missing key {key!r}")
    tensor = tensors[key]
    has_expected_shape = tensor.ndim == len(shape) and all(
        expected in (None, actual) for expected, actual in zip(shape, tensor.shape, strict=True)
    )
    if not has_expected_shape:
        expected_shape = ", ".join("any" if size is None else str(size) for size in shape)
        raise SchemaError(f"{key!r} has shape {list(tensor.shape)}; expected [{expected_shape}]")
    if dtype not in (None, tensor.dtype):
        raise SchemaError(f"{key!r} has dtype {tensor.dtype}; expected {dtype}")
    return tensor


def validate_id_range(label: str, ids: Tensor, id_range: range) -> None:
    """Raise SchemaError, which names `label`, unless all integer `ids` are within `id_range`."""
    if ids.numel() and (ids.min() < id_range.start or ids.max() >= id_range.stop):
        raise SchemaError(f"{label} are not all from {id_range.start} to {id_range.stop - 1:,}")
