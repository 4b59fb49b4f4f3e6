"""The user's options for reading a source, and the mutable state of one read."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gnnlit.errors import GnnlitError

ATTRIBUTE_TYPES = ("number", "date", "category", "text")
ENTITY_TYPE = "entity"  # declares that the tails of a relation are entities, not literals
COLUMN_ROLES = ("head", "relation", "tail", "label", "head_type", "tail_type")


def validate_encoding(encoding: str) -> None:
    """Raise `GnnlitError` unless `encoding` names a text encoding."""
    try:
        io.TextIOWrapper(io.BytesIO(), encoding)  # codecs.lookup would also accept hex and zip
    except LookupError:
        raise GnnlitError(
            f"Unknown encoding {encoding!r}. Try utf-8, utf-16, cp1252 or latin-1."
        ) from None


@dataclass(frozen=True)
class ReadOptions:
    """The validated options of `load_graph`, where `attribute_types` is called `kinds`.

    `decimal` and `date_order` apply only if the values of a column are ambiguous.
    """

    encoding: str = "utf-8"
    attribute_types: Mapping[str, str] = field(default_factory=dict)
    decimal: str | None = None
    date_order: str | None = None
    columns: Mapping[str, str | int | None] = field(default_factory=dict)
    keys: Sequence[str] = ()

    def __post_init__(self) -> None:
        validate_encoding(self.encoding)
        for attribute, attribute_type in self.attribute_types.items():
            if attribute_type not in (*ATTRIBUTE_TYPES, ENTITY_TYPE):
                raise GnnlitError(
                    f"Unknown kind {attribute_type!r} for {attribute!r}. Choose from "
                    f"{', '.join(ATTRIBUTE_TYPES)}."
                )
        if self.decimal not in (None, ".", ","):
            raise GnnlitError(f"The decimal mark must be '.' or ',', not {self.decimal!r}.")
        if self.date_order not in (None, "dmy", "mdy"):
            raise GnnlitError(f"The date order must be dmy or mdy, not {self.date_order!r}.")
        for role in self.columns:
            if role not in COLUMN_ROLES:
                raise GnnlitError(
                    f"--columns has no role {role!r}. Choose from {', '.join(COLUMN_ROLES)}."
                )

    @classmethod
    def from_arguments(
        cls,
        *,
        columns: Mapping[str, str | int | None] | None = None,
        key: str | int | Sequence[str | int] = (),
        kinds: Mapping[str, str] | None = None,
        encoding: str = "utf-8",
        decimal: str | None = None,
        date_order: str | None = None,
    ) -> "ReadOptions":
        """Build the options from the keyword arguments of `load_graph` that have these names."""
        keys = [key] if isinstance(key, str | int) else key or ()
        return cls(encoding, kinds or {}, decimal, date_order, columns or {}, list(map(str, keys)))

    @property
    def has_foreign_key(self) -> bool:
        """Whether any of `keys` has the form "Table.Column=Other"."""
        return any(key.partition("=")[2] for key in self.keys)


@dataclass
class ReadContext:
    """The state of one read: its options, which of them were applied, and notes for the user."""

    options: ReadOptions = field(default_factory=ReadOptions)
    notes: list[str] = field(default_factory=list)
    used_keys: set[str] = field(default_factory=set)
    has_used_columns: bool = False

    def add_note(self, text: str) -> None:
        """Record a message for the user about what was inferred, merged or skipped."""
        self.notes.append(text)

    def require_options_used(self, source: str) -> None:
        """Raise `GnnlitError` if `--columns` or a `--key` applied to no table of `source`."""
        if self.options.columns and not self.has_used_columns:
            raise GnnlitError(f"{source} has no table of edges for --columns. Omit that option.")
        for key in self.options.keys:
            if key not in self.used_keys:
                raise GnnlitError(
                    f"--key {key} names no column. Give the name of the entity column in a table "
                    "of literals or, for related tables, Table.Column or Table.Column=Other."
                )
