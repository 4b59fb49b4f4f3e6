"""The join of literal tables with the entities of the graph."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnnlit.data.arrow_columns import strip_column_float_suffix
from gnnlit.data.indexing import IndexedTriples, NameIndex
from gnnlit.data.options import ENTITY_TYPE
from gnnlit.data.parsing.attribute_values import AttributeValues, split_by_attribute
from gnnlit.data.schema.layout import has_total_row
from gnnlit.data.source_tables import LiteralTable
from gnnlit.errors import GnnlitError
from gnnlit.utils.formatting import format_count, format_examples
from gnnlit.utils.limits import check_limit
from gnnlit.utils.names import get_local_name, normalise_name


def add_isolated_entities(
    triples: IndexedTriples, tables: Sequence[LiteralTable], notes: list[str]
) -> None:
    """Add to `triples` the entities that a literal table defines and that have no edge.

    A table that has no entity in common with `triples` adds none, since it evidently uses other
    identifiers. A spreadsheet's total row is no entity.
    """
    for table in tables:
        if not table.defines_entities:
            continue
        is_in_graph = _lookup_entity_ids(table, triples.entities) >= 0
        is_isolated = ~is_in_graph
        if has_total_row(table.rows):
            is_isolated[-1] = False
        if not (is_in_graph.any() and is_isolated.any()):
            continue
        names = table.rows.take_rows(is_isolated).get_distinct_values(0).unique().sort()
        check_limit(table.rows.source, "entities", len(triples.entities.names) + len(names))
        triples.add_entities(names)
        notes.append(
            f"{table.rows.source}: kept {format_count(len(names), 'entity')} with no edge "
            f"({format_examples(names[:4].to_pylist())})."
        )


def collect_attribute_values(
    tables: Sequence[LiteralTable], entities: NameIndex, notes: list[str]
) -> dict[str, list[AttributeValues]]:
    """Group the values of `tables` by attribute, with one chunk for each table that has any.

    Rows whose entity is not in `entities` are dropped, and reported in `notes`.
    """
    attributes: dict[str, list[AttributeValues]] = {}
    for table in tables:
        entity_ids = _lookup_entity_ids(table, entities)
        if (entity_ids < 0).any():
            _report_unmatched_rows(table, entity_ids < 0, entities.names, notes)
        for values in split_by_attribute(table, entity_ids):
            if len(values):
                attributes.setdefault(values.attribute, []).append(values)
    return attributes


def find_attribute(name: str, attributes: Iterable[str]) -> str | None:
    """Return the attribute that equals `name`, or else the only one with that local name.

    The local name is the last segment of an IRI, and is compared case-insensitively.
    """
    name = normalise_name(name)
    attributes = list(attributes)
    if name in attributes:
        return name
    matches = [
        attribute for attribute in attributes if get_local_name(attribute).lower() == name.lower()
    ]
    return matches[0] if len(matches) == 1 else None


def resolve_declared_types(
    declared_types: Mapping[str, str], attributes: Sequence[str], relations: Sequence[str]
) -> dict[str, str]:
    """Key the user's attribute types by full attribute name, and omit those of type "entity".

    Raises:
        GnnlitError: A name matches none of `attributes` or, for type "entity", of `relations`.
    """
    resolved_types = {}
    for name, attribute_type in declared_types.items():
        is_relation = attribute_type == ENTITY_TYPE
        choices = relations if is_relation else attributes
        full_name = find_attribute(name, choices)
        if full_name is None:
            examples = format_examples(sorted(filter(str.isprintable, choices)), 10)
            noun = "a relation" if is_relation else "an attribute"
            raise GnnlitError(
                f"A kind is given for {name!r}, which is not {noun}. Those are "
                f"{examples or 'none'}."
            )
        if not is_relation:
            resolved_types[full_name] = attribute_type
    return resolved_types


def _lookup_entity_ids(table: LiteralTable, entities: NameIndex) -> np.ndarray:
    """Return the entity id of each row, or -1. A name such as "7.0" falls back to "7"."""
    column = table.rows.columns[0]
    ids = entities.lookup_ids(column)
    if (ids < 0).any() and pc.ends_with(column.dictionary, ".0").true_count:
        fallback_ids = entities.lookup_ids(strip_column_float_suffix(column))
        return np.where(ids < 0, fallback_ids, ids)
    return ids


def _report_unmatched_rows(
    table: LiteralTable, is_unmatched: np.ndarray, entity_names: pa.Array, notes: list[str]
) -> None:
    """Note the rows whose entity is not in the graph; raise if a required table has no other."""
    source = table.rows.source
    unmatched_names = table.rows.take_rows(is_unmatched).get_distinct_values(0).sort()
    examples = format_examples(unmatched_names[:4].to_pylist())
    if is_unmatched.all() and not table.is_optional:
        raise GnnlitError(
            f"{source}: none of its entities ({examples}) is in the graph, whose entities look "
            f"like {format_examples(entity_names[:4].to_pylist())}. Use the same identifiers in "
            "both, or name the entity column with --key."
        )
    values_per_row = len(table.attribute_names) if table.attribute_names else 1
    value_count = int(is_unmatched.sum()) * values_per_row
    notes.append(
        f"{source}: left out {format_count(value_count, 'value')} of "
        f"{format_count(len(unmatched_names), 'entity')} in no triple ({examples})."
    )
