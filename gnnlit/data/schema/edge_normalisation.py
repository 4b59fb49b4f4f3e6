"""Inference over all of a source's edges: which tails are literals, and which names are equal."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnnlit.data.arrow_columns import (
    count_members,
    expand_entry_mask,
    get_codes,
    join_columns,
    strip_column_float_suffix,
    strip_float_suffix,
)
from gnnlit.data.options import ENTITY_TYPE, ReadContext
from gnnlit.data.parsing.rdf_syntax import RDF_LITERAL_PATTERN
from gnnlit.data.schema.edge_layout import EdgeLayout
from gnnlit.data.source_tables import (
    HEAD,
    HEAD_TYPE,
    RELATION,
    TAIL,
    TAIL_TYPE,
    EdgeTable,
    LiteralTable,
    SourceTables,
)
from gnnlit.data.table import DATE, Table
from gnnlit.utils.formatting import format_count, format_examples
from gnnlit.utils.names import normalise_column_name

_TRIPLE_COLUMNS = (HEAD, RELATION, TAIL)
_INTEGER_PATTERN = r"^[-+]?\d+(\.0)?$"
_FLOAT_OR_DATE_PATTERN = (
    r"^[-+]?(\d*\.\d+|\d+(\.\d+)?[eE][-+]?\d+)$|^-?\d{4}-[\d#]{2}-[\d#]{2}([T ][\d:.+Z-]+)?$"
)
_DOMINANT_FRACTION = 0.9  # a column has a pattern if more than this fraction of it matches
_MIN_SUSPICIOUS_RELATION_COUNT = 4
_MAX_VALUES_PER_HEAD = 1.5


def validate_column_order(edges: EdgeTable) -> None:
    """Raise `GnnlitError` if three columns that were read by position seem to be in another order.

    That is so if the middle column looks like entities, and the first or the last does not.
    """
    if not edges.is_positional:
        return
    row_count = len(edges.rows)
    first, middle, last = (edges.rows.get_distinct_values(column) for column in _TRIPLE_COLUMNS)
    if (
        len(middle) < _MIN_SUSPICIOUS_RELATION_COUNT
        or row_count < 2 * _MIN_SUSPICIOUS_RELATION_COUNT
    ):
        return
    # Small integers occur in every column of ids, so only a large overlap is evidence.
    has_integer_ids = _compute_match_fraction(first[:1000], _INTEGER_PATTERN) > _DOMINANT_FRACTION
    incidental_overlap = min(len(first), len(middle)) / 2 if has_integer_ids else 0
    is_last_rating = has_integer_ids and len(last) <= min(len(middle), len(first) / 2)
    if count_members(last, first) > incidental_overlap and not is_last_rating:
        return

    is_middle_entity = _is_same_domain(middle, first) or (
        _is_same_domain(middle, last) and len(first) < len(middle)
    )
    is_last_relation = len(last) <= len(middle) / 2
    is_first_relation = len(first) <= len(middle) / 4 and len(last) <= row_count / 2
    is_last_weight = len(middle) > len(first) / 2 and _is_numeric(last) and not _is_numeric(first)
    is_record_table = len(middle) == len(first) == row_count  # as in id,name,age
    if (
        is_middle_entity
        or is_last_relation
        or is_first_relation
        or is_last_rating
        or is_last_weight
        or is_record_table
    ):
        raise EdgeLayout(edges.rows, [""] * 3).build_ambiguity_error(
            "whether the columns are head, relation and tail, as the second has "
            f"{len(middle):,} names and looks like entities"
        )


def normalise_entity_names(tables: SourceTables, context: ReadContext) -> SourceTables:
    """Give each entity exactly one name, and reduce every edge table to three columns.

    "7.0" is merged with "7", and an id that several entity types share becomes "type/id".
    """
    edge_tables = tables.edge_tables
    if all(edges.may_contain_literals for edges in edge_tables):
        edge_tables = _merge_float_ids(edge_tables, context)
    return replace(tables, edge_tables=_qualify_ids_by_type(edge_tables, context))


def extract_literal_tails(tables: SourceTables, context: ReadContext) -> SourceTables:
    """Move the rows whose tail is a number, a date or an RDF literal into literal tables."""
    if not all(edges.may_contain_literals for edges in tables.edge_tables):
        return tables
    attributes = _select_attribute_relations(
        [edges.rows for edges in tables.edge_tables], context.options.attribute_types
    )
    edge_tables = []
    literal_tables = []
    extracted_attributes = set()
    for edges in tables.edge_tables:
        relations = edges.rows.columns[RELATION]
        is_literal = expand_entry_mask(relations, pc.is_in(relations.dictionary, attributes))
        if pc.starts_with(edges.rows.columns[TAIL].dictionary, '"').true_count:
            is_literal |= edges.rows.mask_matching(TAIL, RDF_LITERAL_PATTERN)
        if not is_literal.any():
            edge_tables.append(edges)
            continue
        literal_rows = edges.take_rows(is_literal).get_true_rows()
        literal_tables.append(LiteralTable(literal_rows, is_optional=True))
        extracted_attributes.update(literal_rows.get_distinct_values(RELATION).to_pylist())
        edge_tables.append(edges.take_rows(~is_literal))
    if extracted_attributes:
        context.add_note(
            "Read the values among the tails as "
            f"{format_count(len(extracted_attributes), 'attribute')} "
            f"({format_examples(sorted(extracted_attributes), 10)}). If they are entities, give "
            "--kind NAME=entity."
        )
    return replace(
        tables, edge_tables=edge_tables, literal_tables=[*literal_tables, *tables.literal_tables]
    )


def _compute_match_fraction(texts: pa.Array, pattern: str) -> float:
    """Return the fraction of `texts` that match the regex `pattern`; 0 if there are none."""
    return pc.match_substring_regex(texts, pattern).true_count / max(len(texts), 1)


def _is_numeric(texts: pa.Array) -> bool:
    """Return whether all `texts` are numbers, with either decimal mark, or ISO dates."""
    pattern = rf"{_INTEGER_PATTERN}|{_FLOAT_OR_DATE_PATTERN}|^-?\d+,\d+$"
    return _compute_match_fraction(texts, pattern) == 1


def _is_same_domain(values: pa.Array, other_values: pa.Array) -> bool:
    """Return whether most distinct `values` are in `other_values`, and over half as numerous."""
    is_mostly_contained = count_members(values, other_values) > len(values) / 2
    return is_mostly_contained and len(values) > len(other_values) / 2


def _collect_distinct_values(tables: Sequence[Table], columns: Sequence[int]) -> pa.Array:
    """Return the distinct texts in these `columns` of all `tables`."""
    chunks = [table.get_distinct_values(column) for table in tables for column in columns]
    return pa.concat_arrays(chunks).unique()


def _qualify_ids_by_type(edge_tables: Sequence[EdgeTable], context: ReadContext) -> list[EdgeTable]:
    """Drop the entity type columns. If any id has several types, first rename ids as "person/7"."""
    unqualified = [
        replace(edges, rows=edges.rows.select_columns(_TRIPLE_COLUMNS)) for edges in edge_tables
    ]
    tables = [edges.rows for edges in edge_tables]
    if any(len(table.columns) == len(_TRIPLE_COLUMNS) for table in tables):
        return unqualified
    qualified_tables = []
    for table in tables:
        for id_column, type_column in ((HEAD, HEAD_TYPE), (TAIL, TAIL_TYPE)):
            names = join_columns([table.columns[type_column], table.columns[id_column]], "/")
            table = table.set_column(id_column, names)
        qualified_tables.append(table.select_columns(_TRIPLE_COLUMNS))
    qualified_count = len(_collect_distinct_values(qualified_tables, [HEAD, TAIL]))
    if qualified_count == len(_collect_distinct_values(tables, [HEAD, TAIL])):
        return unqualified
    context.add_note(
        "Identifiers repeat across types, so each entity is named by both, as in "
        f"{qualified_tables[0].get_row(0)[HEAD]!r}."
    )
    return [
        replace(edges, rows=rows) for edges, rows in zip(edge_tables, qualified_tables, strict=True)
    ]


def _merge_float_ids(edge_tables: list[EdgeTable], context: ReadContext) -> list[EdgeTable]:
    """Rename entities such as "7.0" to "7", if all ids are integers or both spellings occur.

    Nothing is renamed if an id such as "7.5" shows that the fraction is significant.
    """
    tables = [edges.rows for edges in edge_tables]
    dictionaries = [table.columns[column].dictionary for table in tables for column in (HEAD, TAIL)]
    if not any(pc.ends_with(texts, ".0").true_count for texts in dictionaries):
        return edge_tables
    names = _collect_distinct_values(tables, [HEAD, TAIL])
    has_both_spellings = len(strip_float_suffix(names).unique()) < len(names)
    are_all_integers = _compute_match_fraction(names, _INTEGER_PATTERN) == 1
    has_fractions = _compute_match_fraction(names, r"^\d+\.\d*[1-9]$") > 0
    if has_fractions or not (has_both_spellings or are_all_integers):
        return edge_tables

    context.add_note("Read identifiers such as 7.0 as 7.")
    merged_tables = []
    for edges in edge_tables:
        rows = edges.rows
        for column in (HEAD, TAIL):
            rows = rows.set_column(column, strip_column_float_suffix(rows.columns[column]))
        merged_tables.append(replace(edges, rows=rows))
    return merged_tables


def _select_attribute_relations(
    tables: Sequence[Table], declared_types: Mapping[str, str]
) -> pa.Array:
    """Return the relation names in `tables` that are attributes, by declaration or by inference.

    The first table, which has the training triples, decides the inference for all. It is
    discarded if it would leave no relation.
    """
    relations = _collect_distinct_values(tables, [RELATION]).to_pylist()
    inferred_attributes = _find_literal_valued_relations(tables[0])
    if len(inferred_attributes) == len(relations):
        inferred_attributes = set()
    attributes = [
        name
        for name in relations
        if (
            declared_types[name] != ENTITY_TYPE
            if name in declared_types
            else name in inferred_attributes
        )
    ]
    return pa.array(attributes, pa.string())


def _find_literal_valued_relations(table: Table) -> set[str]:
    """Find the relations in a table of triples whose tails are nearly all numbers or dates.

    Tails are ids instead if the heads have the same form. Integer tails are also ids if the
    relation is named as an id, if any of them is a head, or if a head typically has several.
    """
    head_sample = pa.array(table.sample_cells(HEAD), pa.string())
    max_head_fraction = 1 - _DOMINANT_FRACTION
    is_integer = table.mask_matching(TAIL, _INTEGER_PATTERN)
    is_typed_date = (table.get_typed_values(TAIL).types == DATE)[get_codes(table.columns[TAIL])]
    is_measurement = (
        table.mask_matching(TAIL, _FLOAT_OR_DATE_PATTERN) | is_typed_date
    ) & ~is_integer
    is_measurement &= (
        _compute_match_fraction(head_sample, _FLOAT_OR_DATE_PATTERN) < max_head_fraction
    )
    allows_integers = _compute_match_fraction(head_sample, _INTEGER_PATTERN) < max_head_fraction
    if not (is_measurement.any() or (allows_integers and is_integer.any())):
        return set()

    relation_codes = get_codes(table.columns[RELATION])
    relation_names = table.columns[RELATION].dictionary
    row_counts = np.bincount(relation_codes, minlength=len(relation_names))
    integer_counts = np.bincount(relation_codes, is_integer, len(relation_names))
    measurement_counts = np.bincount(relation_codes, is_measurement, len(relation_names))
    is_numeric = integer_counts + measurement_counts > _DOMINANT_FRACTION * row_counts
    attributes = set()
    for code in np.flatnonzero(is_numeric):
        name = relation_names[code].as_py()
        if measurement_counts[code] > 0 or (
            allows_integers and not _has_id_tails(table, relation_codes == code, name)
        ):
            attributes.add(name)
    return attributes


def _has_id_tails(table: Table, row_mask: np.ndarray, relation_name: str) -> bool:
    """Return whether the integer tails of one relation's rows are entity ids, not quantities."""
    rows = table.take_rows(row_mask)
    return (
        normalise_column_name(relation_name).endswith(("id", "code"))
        or count_members(rows.get_distinct_values(TAIL), table.get_distinct_values(HEAD)) > 0
        or len(rows) > _MAX_VALUES_PER_HEAD * len(rows.get_distinct_values(HEAD))
    )
