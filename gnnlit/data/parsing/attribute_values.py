"""The unparsed values of one attribute in one table."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnnlit.data.arrow_columns import build_column, get_codes, to_numpy
from gnnlit.data.parsing.rdf_syntax import parse_rdf_literals
from gnnlit.data.source_tables import LiteralTable
from gnnlit.data.table import Table, TypedValues

# These mean "missing" in any column. "NA" and "None" may be real values in a text column.
NULL_MARKERS = {"", "n/a", "#n/a", "nan", "null", "\\n"}
# These mean "missing" where a number, a date or a foreign key is expected.
EXTENDED_NULL_MARKERS = (
    NULL_MARKERS
    | {"na", "n.a.", "none", "nat", "unknown", "-", "--", "–", "—", "?"}
    | {sign + word for sign in ("", "+", "-") for word in ("inf", "infinity")}
)
_MAX_NULL_MARKER_LENGTH = max(map(len, EXTENDED_NULL_MARKERS))


@dataclass(frozen=True)
class AttributeValues:
    """Dictionary-encoded values of an attribute: entity `entity_ids[i]` has `texts[codes[i]]`.

    Attributes:
        attribute: The name of the attribute.
        entity_ids: [row_count].
        codes: Indices into `texts`, of shape [row_count].
        line_numbers: The line of each row in `source_table`, of shape [row_count].
        texts: The dictionary, of length entry_count.
        typed_values: The declared type and exact value of each entry.
        is_non_english: Whether each entry has a language tag other than English.
        source_table: The table that the values were read from.
    """

    attribute: str
    entity_ids: np.ndarray
    codes: np.ndarray
    line_numbers: np.ndarray
    texts: pa.Array
    typed_values: TypedValues
    is_non_english: np.ndarray
    source_table: LiteralTable

    @classmethod
    def from_last_column(
        cls, attribute: str, entity_ids: np.ndarray, rows: Table, source_table: LiteralTable
    ) -> "AttributeValues":
        """Take the values from the last column of `rows`, and decode any RDF literal syntax."""
        column = len(rows.columns) - 1
        cells = rows.columns[column]
        entries = parse_rdf_literals(cells.dictionary, rows.get_typed_values(column))
        return cls(
            attribute=attribute,
            entity_ids=entity_ids,
            codes=get_codes(cells),
            line_numbers=rows.line_numbers,
            texts=entries.texts,
            typed_values=entries.typed_values,
            is_non_english=entries.is_non_english,
            source_table=source_table,
        )

    @classmethod
    def concatenate(cls, chunks: Sequence["AttributeValues"]) -> "AttributeValues":
        """Concatenate the values of several tables. Only the first keeps valid locations."""
        if len(chunks) == 1:
            return chunks[0]
        offsets = np.cumsum([0, *(len(chunk.texts) for chunk in chunks[:-1])])
        codes = [chunk.codes + offset for chunk, offset in zip(chunks, offsets, strict=True)]
        return replace(
            chunks[0],
            entity_ids=np.concatenate([chunk.entity_ids for chunk in chunks]),
            codes=np.concatenate(codes),
            line_numbers=np.concatenate([chunk.line_numbers for chunk in chunks]),
            texts=pa.concat_arrays([chunk.texts for chunk in chunks]),
            typed_values=TypedValues.concatenate([chunk.typed_values for chunk in chunks]),
            is_non_english=np.concatenate([chunk.is_non_english for chunk in chunks]),
        )

    def __len__(self) -> int:
        return len(self.codes)

    def format_location(self, row: int) -> str:
        """Return the source location of `row` for a message, such as "cities.csv, line 7"."""
        table = self.source_table.rows
        return f"{table.source}, {table.line_unit} {self.line_numbers[row]}"

    def decode_texts(self) -> pa.Array:
        """Return the text of each row."""
        return self.texts.take(self.codes)

    def count_distinct_strings(self) -> int:
        """Count the distinct strings in the dictionary."""
        return len(self.texts.unique())

    def take_rows(self, rows: np.ndarray | slice) -> "AttributeValues":
        """Return the selected rows, with a dictionary of only the entries that they use."""
        codes = self.codes[rows]
        if len(codes) < len(self.texts) // 16:  # sorting few codes beats a pass over the entries
            used_entries, new_codes = np.unique(codes, return_inverse=True)
        else:
            is_used = np.bincount(codes, minlength=len(self.texts)) > 0
            used_entries = np.flatnonzero(is_used)
            new_codes = (is_used.cumsum() - 1)[codes]
        return replace(
            self,
            entity_ids=self.entity_ids[rows],
            codes=new_codes,
            line_numbers=self.line_numbers[rows],
            texts=self.texts.take(used_entries),
            typed_values=self.typed_values.take_entries(used_entries),
            is_non_english=self.is_non_english[used_entries],
        )

    def drop_rows(self, mask: np.ndarray) -> "AttributeValues":
        """Return the values without the rows where `mask` is true."""
        return self.take_rows(~mask) if mask.any() else self

    def drop_unused_entries(self) -> "AttributeValues":
        """Return all the rows, with a dictionary of only the entries that they use."""
        return self.take_rows(slice(None))

    def mask_empty(self) -> np.ndarray:
        """Return a mask of the rows whose text is empty."""
        return to_numpy(pc.equal(self.texts, ""))[self.codes]

    def mask_missing(self, attribute_type: str = "number") -> np.ndarray:
        """Return a mask of the rows whose text is a null marker for `attribute_type`."""
        markers = EXTENDED_NULL_MARKERS if attribute_type in ("number", "date") else NULL_MARKERS
        is_short = pc.binary_length(self.texts).to_numpy() <= _MAX_NULL_MARKER_LENGTH
        is_candidate = is_short & np.isnan(self.typed_values.numbers)
        candidates = pc.utf8_lower(self.texts.filter(is_candidate))
        is_missing = np.zeros(len(self.texts), dtype=bool)
        is_missing[is_candidate] = to_numpy(pc.is_in(candidates, pa.array(markers)))
        return is_missing[self.codes]


# For each attribute, one chunk of values for each table that has the attribute.
ValuesByAttribute = Mapping[str, Sequence[AttributeValues]]


def split_by_attribute(table: LiteralTable, entity_ids: np.ndarray) -> Iterator[AttributeValues]:
    """Yield the values of each attribute in `table`, with one row for each item of a list.

    Args:
        table: A literal table in long or wide form.
        entity_ids: The entity id of each row of `table`, or -1 to drop the row.
    """
    # The ids are stored as the codes of column 0, so that exploding lists repeats them.
    rows = table.rows.set_column(0, build_column(entity_ids, pa.array([], pa.string())))
    rows = rows.drop_rows(entity_ids < 0)
    if table.attribute_names is not None:
        for column, name in enumerate(table.attribute_names, 1):
            pairs = rows.select_columns([0, column]).explode_lists()
            attribute = f"{table.table_name}.{name}" if table.table_name else name
            values = AttributeValues.from_last_column(
                attribute, get_codes(pairs.columns[0]), pairs, table
            )
            yield values.drop_unused_entries()
        return

    rows = rows.explode_lists()
    values = AttributeValues.from_last_column("", get_codes(rows.columns[0]), rows, table)
    attributes = rows.columns[1]
    order = np.argsort(get_codes(attributes), kind="stable")
    boundaries = np.flatnonzero(np.diff(get_codes(attributes)[order])) + 1
    for group in np.split(order, boundaries):
        if len(group):
            yield replace(values.take_rows(group), attribute=attributes[group[0]].as_py())
