"""Conversion of related tables into a graph.

A row becomes an entity, a foreign key a relation, and any other column an attribute. A junction
table becomes one relation.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnnlit.data.arrow_columns import (
    build_column,
    find_indices,
    get_codes,
    join_columns,
    mask_used_entries,
    replace_dictionary,
    strip_column_float_suffix,
    to_numpy,
)
from gnnlit.data.options import ReadContext
from gnnlit.data.parsing.attribute_values import EXTENDED_NULL_MARKERS
from gnnlit.data.parsing.display_names import EXPLICIT_NAME_ATTRIBUTE, find_name_columns
from gnnlit.data.schema.keys import (
    ForeignKey,
    KeySchema,
    RelationalTable,
    join_key_columns,
    normalise_key_values,
)
from gnnlit.data.schema.layout import note_ignored_columns, require_nonempty_cells
from gnnlit.data.source_tables import EdgeTable, LiteralTable, SourceTables
from gnnlit.data.table import Table
from gnnlit.errors import GnnlitError
from gnnlit.utils.formatting import format_count, format_examples
from gnnlit.utils.limits import check_limit
from gnnlit.utils.names import normalise_column_name

# A foreign key that matches no row is null if it, or any of its columns, has one of these values.
_NULL_KEY_VALUES = [value for value in (*EXTENDED_NULL_MARKERS, "0", "-1") if value]
_NULL_KEY_PATTERN = f"(?i)(^|/)({'|'.join(map(re.escape, _NULL_KEY_VALUES))})($|/)"


class _RelationEdges(NamedTuple):
    """The edges of one relation. Heads and tails are indices into `_RowEntities.names`."""

    relation: str
    heads: np.ndarray
    tails: np.ndarray
    line_numbers: np.ndarray


def convert_related_tables(
    source: str, tables: Mapping[str, RelationalTable], keys: KeySchema, context: ReadContext
) -> SourceTables:
    """Convert `tables` into one edge table, by their `keys`, and a literal table for each."""
    junction_tables = [name for name in tables if _is_junction_table(name, tables[name], keys)]
    entity_tables = {name: table for name, table in tables.items() if name not in junction_tables}
    entities = _RowEntities(source, entity_tables, keys)
    relations = []
    literal_tables = []
    for name, table in tables.items():
        foreign_keys = keys.get_foreign_keys(name)
        if name in junction_tables:
            relations.append(entities.build_edges(name, table, foreign_keys, context))
            ignored = [table.header[column] for column in _list_non_key_columns(name, table, keys)]
            note_ignored_columns(table.body, ignored, context.notes)
            continue
        relation_names = [f"{name}.{table.format_key_name(key.columns)}" for key in foreign_keys]
        for relation, foreign_key in zip(relation_names, foreign_keys, strict=True):
            relations.append(entities.build_edges(relation, table, [foreign_key], context))
        entity_column = entities.build_entity_column(name)
        attribute_table = _build_attribute_table(name, table, entity_column, keys, context)
        literal_tables.append(replace(attribute_table, relation_names=relation_names))
        if (name_table := _build_name_table(name, table, entity_column, keys)) is not None:
            literal_tables.append(name_table)
    _note_keys(source, tables, keys, junction_tables, context)
    return SourceTables([_concatenate_edges(source, relations, entities.names)], literal_tables)


class _RowEntities:
    """The entities that the rows of related tables become.

    Attributes:
        names: The names of all entities, such as "Track/7".
        ids_by_table: For each table, the index in `names` of each of its rows.
    """

    def __init__(self, source: str, tables: Mapping[str, RelationalTable], keys: KeySchema) -> None:
        check_limit(source, "entities", sum(len(table.body) for table in tables.values()))
        self.tables = tables
        self.primary_keys = keys.primary_keys
        self.ids_by_table: dict[str, np.ndarray] = {}
        name_chunks: list[pa.Array] = []
        for name, table in tables.items():
            key = _build_primary_key_column(name, table, keys.primary_keys.get(name))
            self.ids_by_table[name] = sum(map(len, name_chunks)) + get_codes(key)
            name_chunks.append(pc.binary_join_element_wise(name, key.dictionary, "/"))
        self.names = pa.concat_arrays(name_chunks)

    def build_entity_column(self, table_name: str) -> pa.DictionaryArray:
        """Return a column with the entity name of each row of a table."""
        return build_column(self.ids_by_table[table_name], self.names)

    def build_edges(
        self,
        relation: str,
        table: RelationalTable,
        foreign_keys: Sequence[ForeignKey],
        context: ReadContext,
    ) -> _RelationEdges:
        """Build an edge for each row of `table`, or each item of a list, whose keys are not null.

        With one foreign key, the edge goes from the row to the row that it references. With two, it
        goes from the first referenced row to the second.
        """
        key_columns = [column for key in foreign_keys for column in key.columns]
        rows = table.body.select_columns(key_columns)
        starts_at_row = len(foreign_keys) == 1
        if starts_at_row:
            rows = rows.set_column(
                len(key_columns), self.build_entity_column(foreign_keys[0].table)
            )
        rows = rows.explode_lists()

        endpoints = [get_codes(rows.columns[-1])] if starts_at_row else []
        offset = 0
        for key in foreign_keys:
            key_rows = rows.select_columns(range(offset, offset + len(key.columns)))
            offset += len(key.columns)
            key_name = table.format_key_name(key.columns)
            endpoints.append(self._resolve_references(key_rows, key, key_name, context))
        heads, tails = endpoints
        is_valid = (heads >= 0) & (tails >= 0)
        return _RelationEdges(
            relation, heads[is_valid], tails[is_valid], rows.line_numbers[is_valid]
        )

    def _resolve_references(
        self, key_rows: Table, foreign_key: ForeignKey, key_name: str, context: ReadContext
    ) -> np.ndarray:
        """Return the entity id that each row of foreign key values references, or -1 for null.

        A dangling reference to a primary key creates an entity. Any other dangling reference is
        dropped. Both are noted, under `key_name`.
        """
        target = foreign_key.target
        target_columns = foreign_key.target_columns or self.primary_keys[target]
        target_keys = join_key_columns(self.tables[target].body, target_columns).dictionary_decode()
        references = join_key_columns(key_rows, range(len(key_rows.columns)))

        # Each distinct value is matched exactly first, and then in normalised form.
        target_rows = find_indices(references.dictionary, target_keys)
        unmatched = np.flatnonzero((target_rows < 0) & mask_used_entries(references))
        normalised = normalise_key_values(references.dictionary.take(unmatched))
        if normalised.null_count < len(normalised):
            target_rows[unmatched] = find_indices(normalised, normalise_key_values(target_keys))
        entity_ids = np.append(self.ids_by_table[target], -1)[target_rows]

        is_dangling = to_numpy(normalised.is_valid()) & (target_rows[unmatched] < 0)
        is_null_key = to_numpy(
            pc.match_substring_regex(normalised.fill_null(""), _NULL_KEY_PATTERN)
        )
        is_created = is_dangling & ~is_null_key
        # An entity is named by its primary key, so only that can name a missing row.
        is_created &= target_columns == self.primary_keys.get(target)
        entity_ids[unmatched[is_created]] = self._add_missing_rows(
            target, normalised.filter(is_created)
        )

        for action, mask in (("kept", is_created), ("left out", is_dangling & ~is_created)):
            entries = unmatched[mask]
            rows = np.flatnonzero(np.isin(get_codes(references), entries))
            if len(rows):
                examples = format_examples(references.dictionary.take(entries[:4]).to_pylist())
                context.add_note(
                    f"{key_rows.format_location(rows[0])}: {target} has no such row; {action} "
                    f"{format_count(len(rows), 'link')} of {key_name!r} ({examples})."
                )
        return entity_ids[get_codes(references)]

    def _add_missing_rows(self, table_name: str, key_values: pa.Array) -> np.ndarray:
        """Add an entity for each primary key value that a table lacks, and return their ids.

        Without them, a cell with a dangling reference would look empty.
        """
        if not len(key_values):
            return np.empty(0, np.int64)
        names = pc.binary_join_element_wise(table_name, key_values, "/")
        new_names = names.filter(find_indices(names, self.names) < 0).unique()
        self.names = pa.concat_arrays([self.names, new_names])
        return find_indices(names, self.names)


def _concatenate_edges(
    source: str, relations: Sequence[_RelationEdges], entity_names: pa.Array
) -> EdgeTable:
    """Concatenate the edges of all `relations` into one table of head, relation and tail."""
    relation_names = pa.array([edges.relation for edges in relations])
    relation_codes = np.repeat(np.arange(len(relations)), [len(edges.heads) for edges in relations])
    columns = [
        build_column(np.concatenate([edges.heads for edges in relations]), entity_names),
        build_column(relation_codes, relation_names),
        build_column(np.concatenate([edges.tails for edges in relations]), entity_names),
    ]
    line_numbers = np.concatenate([edges.line_numbers for edges in relations])
    return EdgeTable(Table(source, columns, line_numbers, line_unit="row"))


def _build_primary_key_column(
    name: str, table: RelationalTable, key_columns: Sequence[int] | None
) -> pa.DictionaryArray:
    """Return the primary key of each row as text, or its 1-based number if there is no key.

    Raises:
        GnnlitError: A key is empty, or two rows that differ have the same key.
    """
    body = table.body
    if key_columns is None:
        row_numbers = pa.array(np.arange(1, len(body) + 1)).cast(pa.string())
        return build_column(np.arange(len(body)), row_numbers)
    roles = [f"key {table.header[column]!r}" for column in key_columns]
    require_nonempty_cells(body.select_columns(key_columns), roles)
    key = join_key_columns(body, key_columns)
    if pc.ends_with(key.dictionary, ".0").true_count >= len(body):
        key = strip_column_float_suffix(key)
    if mask_used_entries(key).sum() == len(body):
        return key

    _, first_indices, inverse = np.unique(get_codes(key), return_index=True, return_inverse=True)
    first_rows = first_indices[inverse]
    is_conflict = np.any(
        [get_codes(column) != get_codes(column)[first_rows] for column in body.columns], axis=0
    )
    if is_conflict.any():
        row = int(is_conflict.argmax())
        raise GnnlitError(
            f"{body.format_location(row)}: another row already has the "
            f"{table.format_key_name(key_columns)!r} {key[row].as_py()!r}. Correct it, or name the "
            f"key with --key {name}.COLUMN, or {name}.A+B if it has several columns."
        )
    return key


def _list_non_key_columns(name: str, table: RelationalTable, keys: KeySchema) -> list[int]:
    """List the columns of the table `name` that are in neither its primary nor a foreign key."""
    key_columns = {*keys.get_foreign_key_columns(name), *keys.primary_keys.get(name, ())}
    return [column for column in range(len(table.header)) if column not in key_columns]


def _is_junction_table(name: str, table: RelationalTable, keys: KeySchema) -> bool:
    """Return whether the rows of table `name` are edges of a many-to-many relation.

    It must have two foreign keys and be referenced by none. If it has a separate primary key, that
    must be no text identifier, and the table must have no other column.
    """
    if len(keys.get_foreign_keys(name)) != 2 or any(
        key.target == name for key in keys.foreign_keys
    ):
        return False
    primary_key = set(keys.primary_keys.get(name, ()))
    if not primary_key or primary_key == keys.get_foreign_key_columns(name):
        return True
    has_text_key = (
        len(primary_key) == 1 and not table.body.mask_matching(min(primary_key), r"^\d+$").all()
    )
    return not has_text_key and not _list_non_key_columns(name, table, keys)


def _build_attribute_table(
    name: str,
    table: RelationalTable,
    entity_column: pa.DictionaryArray,
    keys: KeySchema,
    context: ReadContext,
) -> LiteralTable:
    """Build a wide literal table of the non-empty, non-key columns of the table `name`.

    A primary key that is called "name" is included too, so that it gives display names.
    """
    columns = _list_non_key_columns(name, table, keys)
    primary_key = keys.primary_keys.get(name, ())
    if normalise_column_name(table.format_key_name(primary_key)) == "name":
        columns = [*primary_key, *columns]
    empty_columns = [column for column in columns if table.body.mask_empty(column).all()]
    if len(table.body):
        empty_names = [table.header[column] for column in empty_columns]
        note_ignored_columns(table.body, empty_names, context.notes)
    columns = [column for column in columns if column not in empty_columns]
    return LiteralTable(
        table.body.select_columns([0, *columns]).set_column(0, entity_column),
        attribute_names=[table.header[column] for column in columns],
        table_name=name,
        key_names=tuple(table.header[column] for column in primary_key),
        defines_entities=True,
        is_optional=True,
    )


def _build_name_table(
    name: str, table: RelationalTable, entity_column: pa.DictionaryArray, keys: KeySchema
) -> LiteralTable | None:
    """Build display names from columns such as first and last name, or return None if none exist.

    Those columns also remain attributes.
    """
    key_name = table.format_key_name(keys.primary_keys.get(name, ()))
    name_columns = find_name_columns(name, table.header, key_name)
    if not name_columns:
        return None
    cleaned_columns = [
        replace_dictionary(column, normalise_key_values(column.dictionary).fill_null(""))
        for column in table.body.select_columns(name_columns).columns
    ]
    full_names = join_columns(cleaned_columns, " ")
    full_names = replace_dictionary(full_names, pc.utf8_trim_whitespace(full_names.dictionary))
    rows = replace(table.body, columns=[entity_column, full_names], column_types={})
    return LiteralTable(rows, [EXPLICIT_NAME_ATTRIBUTE], is_optional=True)


def _note_keys(
    source: str,
    tables: Mapping[str, RelationalTable],
    keys: KeySchema,
    junction_tables: list[str],
    context: ReadContext,
) -> None:
    """Add one note that lists the primary key and the foreign keys of each table."""
    lines = [
        f"{source}: read {format_count(len(tables), 'table')} by these keys, which --key overrides."
    ]
    for name, table in tables.items():
        key_name = table.format_key_name(keys.primary_keys.get(name, ())) or "the row's number"
        descriptions = ["a relation" if name in junction_tables else f"key {key_name}"]
        descriptions += [
            f"{table.format_key_name(key.columns)} -> {key.target}"
            for key in keys.get_foreign_keys(name)
        ]
        lines.append(f"  {name}: {', '.join(descriptions)}")
    context.add_note("\n".join(lines))
