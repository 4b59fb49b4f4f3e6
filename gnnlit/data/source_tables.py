"""The edge tables and literal tables of a source, before names are mapped to ids."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from gnnlit.data.table import Table

SPLITS = ("train", "valid", "test")
DEFAULT_RELATION = "edge"  # for a source that names no relation

# The column indices of `EdgeTable.rows`.
HEAD, RELATION, TAIL, HEAD_TYPE, TAIL_TYPE = range(5)


@dataclass(frozen=True)
class EdgeTable:
    """Triples as names.

    Attributes:
        rows: The columns head, relation and tail, and optionally head type and tail type.
        is_false: A mask of the rows that are labelled as false, or None if there are no labels.
        split: The split that the rows belong to.
        may_contain_literals: Whether the format allows a tail to be a value instead of an entity.
        is_positional: Whether the roles of the columns were assumed from their order alone.
    """

    rows: Table
    is_false: np.ndarray | None = None
    split: str = "train"
    may_contain_literals: bool = False
    is_positional: bool = False

    def take_rows(self, rows: np.ndarray) -> "EdgeTable":
        """Return the rows, with their labels, that an index array or a mask selects."""
        is_false = None if self.is_false is None else self.is_false[rows]
        return replace(self, rows=self.rows.take_rows(rows), is_false=is_false)

    def get_true_rows(self) -> Table:
        """Return the rows that are not labelled as false."""
        return self.rows if self.is_false is None else self.rows.drop_rows(self.is_false)


@dataclass(frozen=True)
class LiteralTable:
    """Attribute values as text, in long or wide form. Column 0 names the entities.

    Attributes:
        rows: In long form, entity, attribute and value. In wide form, a column per attribute.
        attribute_names: The names of the columns after the first, or None in long form.
        table_name: The database table, if any. Its attributes are named "Table.Column".
        is_text: Whether the file name declares all the attributes to be text.
        defines_entities: Whether its entities belong to the graph even if they have no edge.
        is_optional: Whether it came with the edges, and so may match no entity without an error.
        relation_names: The relations that the foreign keys of the database table became.
        key_names: The primary key columns of the database table; empty if its rows are numbered.
    """

    rows: Table
    attribute_names: Sequence[str] | None = None
    table_name: str = ""
    is_text: bool = False
    defines_entities: bool = False
    is_optional: bool = False
    relation_names: Sequence[str] = ()
    key_names: tuple[str, ...] = ()


DeferredLiteralReader = Callable[[pa.Array], list[LiteralTable]]


@dataclass
class SourceTables:
    """All the tables that were read from one source.

    Attributes:
        edge_tables: The triples.
        literal_tables: The literal tables whose layout is already determined.
        deferred_readers: Readers of literal tables whose layout depends on the entity names,
            which each takes as its argument.
        is_split: Whether the source defines its own train, valid and test split.
    """

    edge_tables: list[EdgeTable]
    literal_tables: list[LiteralTable] = field(default_factory=list)
    deferred_readers: list[DeferredLiteralReader] = field(default_factory=list)
    is_split: bool = False

    def add_split(self, split: str, other: "SourceTables") -> None:
        """Append the tables of `other`, and assign its edges to `split`."""
        self.edge_tables += [replace(edges, split=split) for edges in other.edge_tables]
        self.literal_tables += other.literal_tables
        self.deferred_readers += other.deferred_readers
