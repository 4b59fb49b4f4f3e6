"""The public readers: of a whole graph, of literals for given entities, and of named triples."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, ValuesView
from dataclasses import replace
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from gnnlit.data.arrow_columns import to_numpy
from gnnlit.data.blank_cells import CoupledCells, find_coupled_cells
from gnnlit.data.catalogue import locate_dataset
from gnnlit.data.diagnostics import note_near_duplicate_names, note_unseen_names
from gnnlit.data.graph import SAMPLE_SIZE, KnowledgeGraph
from gnnlit.data.indexing import IndexedTriples, NameIndex, index_triples
from gnnlit.data.literal_join import (
    add_isolated_entities,
    collect_attribute_values,
    find_attribute,
    resolve_declared_types,
)
from gnnlit.data.options import ReadContext, ReadOptions
from gnnlit.data.parsing.attribute_types import infer_attribute_types
from gnnlit.data.parsing.attribute_values import AttributeValues, ValuesByAttribute
from gnnlit.data.parsing.display_names import (
    extract_display_names,
    get_name_keyword,
    has_distinctive_names,
)
from gnnlit.data.parsing.literal_builder import build_literals
from gnnlit.data.parsing.notations import expand_notations
from gnnlit.data.readers import Format, TableSource
from gnnlit.data.schema.edge_normalisation import (
    extract_literal_tails,
    normalise_entity_names,
    validate_column_order,
)
from gnnlit.data.schema.edge_tables import require_triples
from gnnlit.data.schema.layout import TRIPLE_ROLES
from gnnlit.data.source_tables import LiteralTable, SourceTables
from gnnlit.data.splitting import split_triples
from gnnlit.data.table import Table
from gnnlit.errors import GnnlitError
from gnnlit.features.literals import Literals
from gnnlit.utils.formatting import format_count, format_examples
from gnnlit.utils.names import normalise_name


class EntityLiterals(NamedTuple):
    """Entity `entities[i]` has row i of `literals` and the display name `names[i]`."""

    entities: list[str]
    names: list[str]
    literals: Literals
    notes: list[str]


def load_graph(
    source: Any,
    *,
    literals: TableSource | Iterable[TableSource] = (),
    seed: int = 0,
    holdout: float = 0.1,
    columns: Mapping[str, str | int | None] | None = None,
    key: str | int | Sequence[str | int] = (),
    kinds: Mapping[str, str] | None = None,
    encoding: str = "utf-8",
    decimal: str | None = None,
    date_order: str | None = None,
) -> KnowledgeGraph:
    """Read a knowledge graph.

    Args:
        source: The name of a data set, a file, a directory, a data frame, an array or list of
            triples, a DGL or NetworkX graph, or a mapping of tables. Unless it has a "train"
            split, it is split at random.
        literals: Additional files or data frames of literals, in long or wide form, or RDF.
        seed: The seed of the random split, if one is made.
        holdout: The fraction of the triples that a random split puts in valid, and again in
            test. With 0, all stay in train.
        columns: The column name or 1-based position of "head" and "tail", and optionally of
            "relation", "label", "head_type" and "tail_type".
        key: The entity column in a table of literals. For related tables, "Table.Column" is a
            primary key and "Table.Column=Other" a foreign key. It may be a list.
        kinds: Attribute types that override inference: number, date, category or text. The type
            entity marks a relation whose tails only look like values.
        encoding: The encoding of text files.
        decimal: The decimal mark, "." or ",", for ambiguous numbers such as 1,234.
        date_order: "dmy" or "mdy", for ambiguous dates such as 01/02/2024.
    """
    options = ReadOptions.from_arguments(
        columns=columns,
        key=key,
        kinds=kinds,
        encoding=encoding,
        decimal=decimal,
        date_order=date_order,
    )
    return read_and_split_graph(source, literals, options, seed, holdout)


def read_and_split_graph(
    source: Any,
    literals: Any,
    options: ReadOptions,
    seed: int,
    holdout: float,
    groups_coupled_cells: bool = True,
) -> KnowledgeGraph:
    """Read `source` and its `literals`, and split the triples unless the source defines a split.

    With `groups_coupled_cells`, a table row's cells are held out together where their columns are
    blank in the same rows. The other arguments are those of `load_graph`.
    """
    context = ReadContext(options)
    reader, label = open_graph_source(source, options.encoding)
    source_tables = _read_source_tables(reader, context)
    triples = index_triples(source_tables, label, context.notes)
    if source_tables.is_split:
        note_unseen_names(triples.splits, triples.entities.names, triples.relations, context.notes)

    literal_tables = list(source_tables.literal_tables)
    for read_deferred in source_tables.deferred_readers:
        literal_tables += read_deferred(triples.entities.names)
    literal_tables += _read_literal_tables(literals, triples.entities.names, (), context)
    context.require_options_used(label)
    add_isolated_entities(triples, literal_tables, context.notes)
    attributes = collect_attribute_values(literal_tables, triples.entities, context.notes)
    entities = to_numpy(triples.entities.names).tolist()
    names, entity_literals = _build_names_and_literals(
        attributes, entities, triples.relations, context
    )

    splits = triples.splits
    is_split_generated = not source_tables.is_split and holdout != 0
    if is_split_generated:
        coupled_cells = (
            find_coupled_cells(triples, literal_tables) if groups_coupled_cells else None
        )
        splits = _generate_splits(triples, holdout, seed, attributes, coupled_cells, context)
    note_near_duplicate_names("entity", entities, context.notes)
    note_near_duplicate_names("relation", triples.relations, context.notes)
    note_near_duplicate_names("attribute", list(entity_literals.kinds), context.notes)
    return replace(
        KnowledgeGraph.from_splits(entities, names, triples.relations, splits, entity_literals),
        notes=context.notes,
        source=label,
        own_split=is_split_generated,
        own_valid=is_split_generated,
        false_triples=triples.false_triples,
        sample=_get_first_triples(source_tables),
        table_keys={
            table.table_name: table.key_names for table in literal_tables if table.table_name
        },
    )


def read_literals(
    sources: TableSource | Iterable[TableSource],
    entities: Sequence[str] | None,
    kinds: Mapping[str, str],
    *,
    encoding: str = "utf-8",
    decimal: str | None = None,
    date_order: str | None = None,
) -> EntityLiterals:
    """Read literals with the attributes of a trained model, typically for unseen entities.

    Args:
        sources: Files or data frames of literals.
        entities: The entities to read. None reads all in `sources`, in order of appearance.
        kinds: The attribute types of the training graph, `graph.literals.kinds`. The result has
            the same attributes, in the same columns.
        encoding: The encoding of text files.
        decimal: The decimal mark, "." or ",", for ambiguous numbers.
        date_order: "dmy" or "mdy", for ambiguous dates.
    """
    context = ReadContext(ReadOptions(encoding, kinds, decimal, date_order))
    entity_names = [normalise_name(entity) for entity in entities or ()]
    tables = _read_literal_tables(sources, pa.array(entity_names, pa.string()), kinds, context)
    if entities is None:
        all_names = (name for table in tables for name in table.rows.columns[0].to_pylist())
        entity_names = list(dict.fromkeys(all_names))
    entity_index = NameIndex(pa.array(entity_names, pa.string()))

    attributes = collect_attribute_values(tables, entity_index, context.notes)
    attributes = expand_notations(_rename_attributes(attributes, kinds), kinds, context)
    name_attributes = [
        attribute
        for attribute, chunks in attributes.items()
        if get_name_keyword(chunks[0]) and kinds.get(attribute, "text") == "text"
    ]
    display = extract_display_names(attributes, name_attributes, entity_names, retained=kinds)
    _report_unknown_attributes(display.remaining_values, kinds, display.text_attributes, context)
    model_attributes = {
        attribute: chunks
        for attribute, chunks in display.remaining_values.items()
        if attribute in kinds
    }
    literals = build_literals(model_attributes, kinds, len(entity_names), context)
    return EntityLiterals(entity_names, display.names, literals, context.notes)


def read_triples(
    source: TableSource, *, queries: bool = False, labelled: bool = False, encoding: str = "utf-8"
) -> pd.DataFrame:
    """Read triples as names, in source order and with duplicates.

    Args:
        source: A file, a data frame, or an array or list of triples.
        queries: Allow unspecified slots: an empty cell, "?" or an absent column becomes "".
        labelled: Keep the rows that are labelled as false, and add the Boolean column label if
            the source has labels. By default those rows are dropped.
        encoding: The encoding of text files.

    Returns:
        The columns head, relation and tail, indexed by line number.
    """
    reader = Format.open(source, encoding)
    if queries:
        frame = _to_triple_frame(reader.read_queries()).replace("?", "")
    else:
        context = ReadContext(ReadOptions(encoding))
        frames = []
        for edges in normalise_entity_names(reader.read_graph(context), context).edge_tables:
            if labelled and edges.is_false is not None:
                frames.append(_to_triple_frame(edges.rows).assign(label=~edges.is_false))
            else:
                frames.append(_to_triple_frame(edges.get_true_rows()))
        frame = pd.concat(frames)
    frame.attrs["source"] = reader.label
    return frame


def open_graph_source(source: Any, encoding: str) -> tuple[Format, str]:
    """Return a reader for a data set name, a path or an object, and its label for messages."""
    if isinstance(source, str | os.PathLike):
        label = os.fspath(source)
        return Format.open(locate_dataset(label), encoding), label
    reader = Format.open(source, encoding)
    return reader, reader.label


def to_source_list(sources: Any) -> list[Any]:
    """Convert None, one source or a collection of sources to a list. A list of rows is one."""
    if sources is None:
        return []
    if not isinstance(sources, list | tuple | set | Iterator | ValuesView):
        return [sources]
    elements = list(sources)
    return [elements] if elements and _is_table_row(elements[0]) else elements


def _is_table_row(element: Any) -> bool:
    """Return whether `element` is a list, tuple or mapping with at least one scalar value."""
    cells = list(element.values()) if isinstance(element, Mapping) else element
    return isinstance(cells, list | tuple) and any(map(np.isscalar, cells))


def _read_source_tables(reader: Format, context: ReadContext) -> SourceTables:
    """Read the tables of a graph, separate literals from edges, and require training triples."""
    tables = reader.read_graph(context)
    validate_column_order(tables.edge_tables[0])
    tables = normalise_entity_names(extract_literal_tails(tables, context), context)
    train_rows = [edges.get_true_rows() for edges in tables.edge_tables if edges.split == "train"]
    require_triples(max(train_rows, key=len))
    return tables


def _read_literal_tables(
    sources: Any, entities: pa.Array, attributes: Collection[str], context: ReadContext
) -> list[LiteralTable]:
    """Read the literal tables of `sources`; `entities` and `attributes` guide layout inference."""
    tables = []
    for source in to_source_list(sources):
        reader = Format.open(source, context.options.encoding)
        tables += reader.read_literal_tables(entities, attributes, context)
    return tables


def _build_names_and_literals(
    attributes: ValuesByAttribute, entities: list[str], relations: list[str], context: ReadContext
) -> tuple[list[str], Literals]:
    """Extract each entity's display name from `attributes`, and parse the rest as literals.

    An attribute that the user declares to be of a type other than text gives no display names.
    """
    declared_types = resolve_declared_types(
        context.options.attribute_types, list(attributes), relations
    )
    name_attributes = [
        attribute
        for attribute, chunks in attributes.items()
        if get_name_keyword(chunks[0])
        and declared_types.get(attribute, "text") == "text"
        and has_distinctive_names(AttributeValues.concatenate(chunks))
    ]
    display = extract_display_names(attributes, name_attributes, entities, retained=declared_types)
    declared_types = dict.fromkeys(display.text_attributes, "text") | declared_types
    attributes = expand_notations(display.remaining_values, declared_types, context)
    attribute_types = infer_attribute_types(attributes, declared_types)
    return display.names, build_literals(attributes, attribute_types, len(entities), context)


def _rename_attributes(
    attributes: ValuesByAttribute, model_attributes: Collection[str]
) -> dict[str, list[AttributeValues]]:
    """Rename each attribute to its match in `model_attributes`, if any, and merge equal names."""
    renamed: dict[str, list[AttributeValues]] = {}
    for name, chunks in attributes.items():
        attribute = find_attribute(name, model_attributes) or name
        renamed.setdefault(attribute, []).extend(
            replace(chunk, attribute=attribute) for chunk in chunks
        )
    return renamed


def _report_unknown_attributes(
    attributes: ValuesByAttribute,
    model_attributes: Collection[str],
    name_attributes: Collection[str],
    context: ReadContext,
) -> None:
    """Note the attributes that the model lacks; raise if it has none of those that were read.

    `name_attributes` supplied display names, so they do not count as unknown.
    """
    nonempty = {attribute for attribute, chunks in attributes.items() if any(map(len, chunks))}
    unknown = sorted(nonempty - {*model_attributes, *name_attributes})
    if not unknown:
        return
    if nonempty.isdisjoint(model_attributes):
        raise GnnlitError(
            f"None of the attributes given ({format_examples(unknown)}) is known. The known ones "
            f"are {format_examples(model_attributes, 10) or 'none'}."
        )
    context.add_note(
        f"Left out {format_count(len(unknown), 'unknown attribute')} ({format_examples(unknown)})."
    )


def _generate_splits(
    triples: IndexedTriples,
    holdout: float,
    seed: int,
    attributes: ValuesByAttribute,
    coupled_cells: CoupledCells | None,
    context: ReadContext,
) -> dict[str, np.ndarray]:
    """Split the triples at random into train, valid and test, and note the sizes."""
    has_literals = np.zeros(len(triples.entities.names), dtype=bool)
    for values in chain.from_iterable(attributes.values()):
        has_literals[values.entity_ids] = True
    splits = split_triples(
        triples.splits["train"],
        holdout,
        seed,
        entities_with_literals=np.flatnonzero(has_literals),
        cell_group_keys=None if coupled_cells is None else coupled_cells.group_keys,
    )
    context.add_note(
        f"Split with seed {seed} into {len(splits['train']):,} train, "
        f"{len(splits['valid']):,} valid and {len(splits['test']):,} test triples. "
        "A triple and its inverse stay together."
    )
    if coupled_cells is not None:
        for group in coupled_cells.relation_groups:
            names = format_examples((triples.relations[relation] for relation in group), 10)
            context.add_note(
                f"The columns {names} tend to be blank in the same rows, so a row's cells in them "
                "are held out together."
            )
    return splits


def _get_first_triples(source_tables: SourceTables) -> list[list[str]]:
    """Return the first `SAMPLE_SIZE` true triples as names, in source order."""
    tables = (edges.get_true_rows() for edges in source_tables.edge_tables)
    rows = (table.get_row(row) for table in tables for row in range(len(table)))
    return list(islice(rows, SAMPLE_SIZE))


def _to_triple_frame(rows: Table) -> pd.DataFrame:
    """Convert a non-empty table of head, relation and tail to a data frame, indexed by line."""
    require_triples(rows)
    columns = (column.dictionary_decode().to_pandas() for column in rows.columns)
    frame = pd.DataFrame(dict(zip(TRIPLE_ROLES, columns, strict=True)))
    return frame.set_axis(pd.Index(rows.line_numbers, name=rows.line_unit))
