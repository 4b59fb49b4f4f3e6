"""Detection of whether a literal table is in long or wide form, and of its entity column.

Long form has the columns entity, attribute and value. Wide form has a row for each entity and a
column for each attribute.
"""

from collections.abc import Collection, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from gnnlit.data.arrow_columns import (
    build_constant_column,
    count_members,
    join_columns,
    strip_float_suffix,
)
from gnnlit.data.options import ReadContext
from gnnlit.data.parsing.numbers import is_number
from gnnlit.data.parsing.rdf_syntax import get_lexical_form
from gnnlit.data.schema.edge_column_names import (
    get_neo4j_id_space,
    infer_entity_type,
    is_edge_metadata,
    normalise_role_name,
)
from gnnlit.data.schema.layout import (
    ENTITY_COLUMN_NAMES,
    HEADER_SEARCH_ROW_COUNT,
    LITERAL_ROLES,
    TEXT_ROLES,
    HeaderMatch,
    RoleColumnNames,
    extract_body,
    find_header,
    find_header_row,
    is_index_column,
    is_row_counter,
    note_rows_above_header,
    require_nonempty_cells,
    select_role_columns,
    strip_table,
)
from gnnlit.data.source_tables import LiteralTable
from gnnlit.data.table import Table
from gnnlit.errors import GnnlitError
from gnnlit.utils.formatting import format_examples
from gnnlit.utils.names import normalise_column_name

_KGTK_ROLES: RoleColumnNames = {
    "entity": ("node1",),
    "attribute": ("label", *LITERAL_ROLES["attribute"]),
    "value": ("node2",),
}
# These may name the attribute column of long form, or an ordinary attribute of wide form.
_AMBIGUOUS_ATTRIBUTE_NAMES = ("property", "feature", "key", "variable")
_COUNTER_NAMES = ("rank", "ranking", "index", "row", "no", "nr", "position", "order", "place")
_VALUE_METADATA_NAMES = ("unit", "units", "datatype", "type", "language", "lang")


def parse_text_table(table: Table, attribute: str, notes: list[str]) -> LiteralTable:
    """Parse rows of an entity and one text, such as names.txt, as the values of `attribute`."""
    rows = select_role_columns(strip_table(table, notes), TEXT_ROLES, notes)
    require_nonempty_cells(rows, ["entity"])
    return LiteralTable(rows, [attribute])


def parse_literal_table(
    table: Table, entities: pa.Array, attributes: Collection[str], context: ReadContext
) -> LiteralTable:
    """Parse literals in long or wide form. The known `entities` and `attributes` help decide."""
    table = strip_table(table, context.notes)
    if len(table) == 0:
        raise GnnlitError(f"{table.source} is empty. Add literals to it, or omit it.")
    if (entity_column := _find_requested_entity_column(table, context)) is not None:
        header_row = find_header_row(table)
        note_rows_above_header(table, header_row, context.notes)
        literal_table = parse_wide_table(table, header_row, entity_column)
    elif (roles := _detect_long_form_roles(table, entities, attributes)) is not None:
        rows = select_role_columns(table, roles, context.notes)
        require_nonempty_cells(rows, ["entity", "attribute"])
        literal_table = LiteralTable(rows)
    else:
        literal_table = _parse_inferred_wide_table(table, entities, context)
    if len(literal_table.rows) == 0:
        raise GnnlitError(f"{table.source} has a header and no rows. Add some, or omit it.")
    return literal_table


def parse_wide_table(table: Table, header_row: int, entity_column: int) -> LiteralTable:
    """Parse a table in which each column but `entity_column` and any index is an attribute."""
    header = table.get_row(header_row)
    body = extract_body(table, header_row)
    attribute_columns = [
        column
        for column in range(len(header))
        if column != entity_column and not is_index_column(table, header, column)
    ]
    rows = body.select_columns([entity_column, *attribute_columns])
    require_nonempty_cells(rows, ["entity"])
    attributes = [header[column] for column in attribute_columns]
    if "" in attributes or len(set(attributes)) < len(attributes):
        raise GnnlitError(
            f"{table.format_location(header_row)}: expected a header with the entity column and a "
            f"distinct name for each attribute, and found {format_examples(header, 8)}."
        )
    return LiteralTable(rows, attributes, defines_entities=True)


def _find_requested_entity_column(table: Table, context: ReadContext) -> int | None:
    """Return the column that the first applicable `--key` names, and mark that key as used.

    No key applies to a table with a column named "attribute", which is in long form.
    """
    header = [normalise_column_name(cell) for cell in table.get_row(find_header_row(table))]
    if "attribute" in header:
        return None
    for key in context.options.keys:
        is_position = key.isdecimal() and 0 < int(key) <= len(header)
        if is_position or normalise_column_name(key) in header:
            context.used_keys.add(key)
            return int(key) - 1 if is_position else header.index(normalise_column_name(key))
    return None


def _detect_long_form_roles(
    table: Table, entities: pa.Array, attributes: Collection[str]
) -> RoleColumnNames | None:
    """Return the roles by which to read `table` in long form, or None if it is in wide form."""
    for roles in (_KGTK_ROLES, LITERAL_ROLES):
        match = find_header(table, roles)
        if match is None:
            continue
        _, attribute_column, value_column = match.columns
        if attribute_column is not None and value_column is not None:
            return None if _is_wide_despite_header(table, match) else roles
    return LITERAL_ROLES if _is_headerless_long_form(table, entities, attributes) else None


def _is_wide_despite_header(table: Table, match: HeaderMatch) -> bool:
    """Return whether columns such as "property" and "value" are attributes of a wide table.

    They are if the table also has other attributes, and one row for each entity.
    """
    header = table.get_row(match.row)
    entity_column, attribute_column, _ = match.columns
    if entity_column is None or attribute_column is None:
        return False
    if normalise_column_name(header[attribute_column]) not in _AMBIGUOUS_ATTRIBUTE_NAMES:
        return False
    has_other_attributes = any(
        not is_edge_metadata(name) and normalise_column_name(name) not in _VALUE_METADATA_NAMES
        for column, name in enumerate(header)
        if name and column not in match.columns
    )
    body = extract_body(table, match.row)
    return has_other_attributes and len(body.get_distinct_values(entity_column)) == len(body)


def _is_headerless_long_form(table: Table, entities: pa.Array, attributes: Collection[str]) -> bool:
    """Return whether row 0 is already an (entity, attribute, value) row, and so not a header."""
    if len(table.columns) == 4 and is_row_counter(table, 0) and table.get_row(0)[0].isdecimal():
        table = table.select_columns([1, 2, 3])
    if table.has_header or len(table.columns) < 3:
        return False
    entity, attribute, value, *extra_cells = table.get_row(0)
    if any(extra_cells) or is_number(attribute):
        return False
    return (
        pc.index(entities, entity).as_py() >= 0
        or is_number(get_lexical_form(value))
        or table.mask_equal(0, entity).sum() > 1
        or table.mask_equal(1, attribute).sum() > 1
        or all(name in attributes for name in table.get_distinct_values(1).to_pylist())
    )


def _parse_inferred_wide_table(
    table: Table, entities: pa.Array, context: ReadContext
) -> LiteralTable:
    """Parse a table in wide form, and infer its header row and entity column from `entities`.

    If no cell is one of `entities`, ids are also tried with an entity type as their prefix.

    Raises:
        GnnlitError: The table could also be in long form.
    """
    match_counts = [
        _count_matching_entities(table.get_distinct_values(column_index), entities)
        for column_index in range(len(table.columns))
    ]
    if not any(match_counts) and (qualified_table := _parse_with_qualified_ids(table, entities)):
        return qualified_table
    entity_column_index = _select_entity_column(table, match_counts)
    header_row_index = _find_header_above_entities(table, entity_column_index, entities)
    note_rows_above_header(table, header_row_index, context.notes)
    header = table.get_row(header_row_index)
    if not _is_named_entity_column(header, entity_column_index, match_counts):
        entity_column_index = _disambiguate_integer_columns(
            table, header_row_index, entity_column_index, match_counts
        )
        if entity_column_index != 0:
            context.add_note(
                f"{table.source}: took the entities from {header[entity_column_index]!r}."
            )
    literal_table = parse_wide_table(table, header_row_index, entity_column_index)
    if _resembles_long_form(literal_table.rows):
        raise GnnlitError(
            f"{table.format_location(header_row_index)}: cannot tell whether the second column is "
            "an attribute or contains attribute names. Name the columns entity, attribute and "
            f"value, or pass --key {header[entity_column_index]!r} if each column is an "
            "attribute."
        )
    return literal_table


def _count_matching_entities(values: pa.Array, entities: pa.Array) -> int:
    """Count the distinct `values` that are in `entities`, reading "7.0" as "7" if none is."""
    match_count = count_members(values, entities)
    has_float_ids = pc.ends_with(values, ".0").true_count >= len(values) - 1  # all but the header
    if match_count == 0 and has_float_ids:
        return count_members(strip_float_suffix(values), entities)
    return match_count


def _select_entity_column(table: Table, match_counts: Sequence[int]) -> int:
    """Return the column that is named as the entity column, or else that matches most entities.

    `match_counts` has the number of known entities in each column. An index column loses a tie.
    """
    header = table.get_row(0)
    return max(
        range(len(header)),
        key=lambda column: (
            _is_named_entity_column(header, column, match_counts),
            match_counts[column],
            not is_index_column(table, header, column),
        ),
    )


def _is_named_entity_column(header: list[str], column: int, match_counts: Sequence[int]) -> bool:
    """Return whether `column` has a name such as "id", and known entities if any column has."""
    has_entity_name = normalise_role_name(header[column]) in ENTITY_COLUMN_NAMES
    return has_entity_name and (match_counts[column] > 0 or not any(match_counts))


def _find_header_above_entities(table: Table, entity_column: int, entities: pa.Array) -> int:
    """Return the header above the first of `entities` in `entity_column`; raise if none is."""
    if table.has_header:
        return 0
    first_cells = table.columns[entity_column][:HEADER_SEARCH_ROW_COUNT].dictionary_decode()
    is_entity = pc.is_in(first_cells, entities).to_pylist()
    if is_entity[0]:
        raise GnnlitError(
            f"{table.format_location(0)}: a table with a column for each attribute needs a header. "
            "Add one, or write one value a row: entity, attribute, value."
        )
    return find_header_row(table, is_entity.index(True) if True in is_entity else 1)


def _parse_with_qualified_ids(table: Table, entities: pa.Array) -> LiteralTable | None:
    """Parse a wide table whose ids match `entities` only as "person/7", or return None.

    The type comes from a column whose name ends in "type", or from the name of the id column.
    """
    header = table.get_row(0)
    type_columns = [
        table.columns[column]
        for column, name in enumerate(header)
        if normalise_column_name(name).endswith("type")
    ]
    for column, name in enumerate(header):
        if not normalise_role_name(name).endswith("id"):
            continue
        implied_type = get_neo4j_id_space(name) or infer_entity_type(name)
        for types in [*type_columns, build_constant_column(implied_type, len(table))]:
            qualified_ids = join_columns([types, table.columns[column]], "/")
            if count_members(qualified_ids.dictionary, entities) > 0:
                table = table.set_column(column, qualified_ids)
                return parse_wide_table(table, header_row=0, entity_column=column)
    return None


def _disambiguate_integer_columns(
    table: Table, header_row: int, best_column: int, match_counts: Sequence[int]
) -> int:
    """Return the entity column, given that `best_column` matches most entities by `match_counts`.

    If entity ids are integers, any column of small integers matches. Among the columns with about
    as many distinct values, one named as an id wins, and one named as a counter loses.

    Raises:
        GnnlitError: Several columns remain, with equally many matches.
    """
    header = table.get_row(header_row)
    body = extract_body(table, header_row)
    if not all(cell.isdecimal() for cell in body.sample_cells(best_column)):
        return best_column
    min_distinct_count = 0.9 * len(body.get_distinct_values(best_column))
    candidates = [
        column
        for column in range(len(body.columns))
        if match_counts[column] > 0 and len(body.get_distinct_values(column)) >= min_distinct_count
    ]
    if not candidates:
        return best_column
    names = [normalise_column_name(name) for name in header]
    id_columns = [column for column in candidates if names[column].endswith(("id", "key", "code"))]
    non_counters = [column for column in candidates if names[column] not in ("", *_COUNTER_NAMES)]
    candidates = id_columns or non_counters or candidates
    max_match_count = max(match_counts[column] for column in candidates)
    best_columns = [column for column in candidates if match_counts[column] == max_match_count]
    if len(best_columns) > 1:
        raise GnnlitError(
            f"{table.source}: cannot tell which of the columns "
            f"{format_examples((header[column] for column in best_columns), 10)} names the "
            "entities. Specify it with --key COLUMN."
        )
    return best_columns[0]


def _resembles_long_form(rows: Table) -> bool:
    """Return whether `rows` has three columns, repeated entities, and no number in the second."""
    if len(rows.columns) != 3:
        return False
    has_repeated_entities = 0 < len(rows.get_distinct_values(0)) <= 0.75 * len(rows)
    return has_repeated_entities and not any(
        map(is_number, rows.get_distinct_values(1).to_pylist())
    )
