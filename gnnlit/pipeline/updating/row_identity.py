"""Checks that each row of a related table is the same entity in an update as in the earlier run.

A row's entity is "TABLE/KEY", or "TABLE/NUMBER" in a table without a key. If the key changes, or
numbered rows move, the run's embeddings, splits and corrections would pass to other rows.
"""

from collections import Counter
from collections.abc import Callable

import numpy as np
import pandas as pd

from gnnlit.data import KnowledgeGraph
from gnnlit.errors import GnnlitError
from gnnlit.inference.run import Run
from gnnlit.pipeline.splits import get_splits
from gnnlit.pipeline.updating.id_mapping import GraphIdMapping
from gnnlit.pipeline.updating.values import digest_literals
from gnnlit.storage.loading import load_literals
from gnnlit.utils.formatting import format_count


def validate_same_keys(
    run: Run, graph: KnowledgeGraph, load_with_key: Callable[[str, str], None]
) -> None:
    """Raise GnnlitError if a table of `graph` identifies its rows differently than in `run`.

    Args:
        load_with_key: Reads the data with a given table and key ("A" or "A+B"). Its error, which
            names the repeated or empty value, says why the earlier key was not inferred again.
    """
    old_keys = run.state.directory.read_manifest().table_keys
    for table, key in graph.table_keys.items():
        old_key = old_keys.get(table)
        if old_key == key or not _has_other_row_identifiers(run, graph, table, old_key):
            continue
        advice = "Restore the earlier key, or use `gnnlit train`."
        if old_key is None:  # the run did not record its keys
            advice = (
                f"Name the run's key with --key {table}.COLUMN, which also reports a repeated "
                "value, or use `gnnlit train`."
            )
        elif old_key:
            advice = f"Add --key {table}.{'+'.join(old_key)}, or use `gnnlit train`."
            try:
                load_with_key(table, "+".join(old_key))
            except GnnlitError as error:
                advice = str(error)
        raise GnnlitError(
            f"{run.path} identified the rows of {table} by {_describe_key(old_key)}, and "
            f"{graph.source} is read by {_describe_key(key)}, so they would become other "
            f"entities. {advice}"
        )


def list_edited_rows(run: Run, graph: KnowledgeGraph) -> set[str]:
    """Return the identifiers of the keyless tables' rows whose content differs from that in `run`.

    A row's content is its foreign keys, display name, numbers, dates and categories.

    Raises:
        GnnlitError: Most of a table's changed rows have the content that another row has lost. The
            rows have then moved, as after a deletion or a sort, and have not been edited.
    """
    tables = [
        table
        for table, key in graph.table_keys.items()
        if not key and _select_rows(run.entities.identifiers, table)
    ]
    if not tables:
        return set()
    old_hashes, new_hashes = _hash_entity_contents(run, graph)
    edited_rows = set()
    for table in tables:
        old_rows = _select_rows(run.entities.identifiers, table)
        new_rows = _select_rows(graph.entities, table)
        changed_rows = {row for row in old_rows & new_rows if old_hashes[row] != new_hashes[row]}
        lost_contents = Counter(old_hashes[row] for row in changed_rows | (old_rows - new_rows))
        gained_contents = Counter(new_hashes[row] for row in changed_rows | (new_rows - old_rows))
        moved_count = (lost_contents & gained_contents).total()
        if 2 * moved_count > len(changed_rows) > 0:
            raise GnnlitError(
                f"{table} has no key, so a row is identified by its number, and "
                f"{format_count(moved_count, 'row')} of {graph.source} now stand at another number "
                f"than in {run.path}. Restore the earlier order, with new rows at the end; or give "
                "the table a key column, and use `gnnlit train`."
            )
        edited_rows |= changed_rows
    return edited_rows


def _has_other_row_identifiers(
    run: Run, graph: KnowledgeGraph, table: str, old_key: tuple[str, ...] | None
) -> bool:
    """Return whether the rows of `table` get other identifiers in `graph` than they had in `run`.

    Args:
        old_key: The run's key columns, which differ from the current ones; None if not recorded.
    """
    old_rows = _select_rows(run.entities.identifiers, table)
    if not old_rows:
        return False
    key = graph.table_keys[table]
    if old_key is None:
        had_text_key = not all(row.removeprefix(f"{table}/").isdigit() for row in old_rows)
        return (had_text_key and not key) or old_rows.isdisjoint(graph.entities)
    # A renamed key column keeps the identifiers, and was not an attribute of the run.
    is_renamed = (
        bool(old_key and key)
        and not old_rows.isdisjoint(graph.entities)
        and not any(f"{table}.{column}" in run.relations.attributes for column in key)
    )
    return not is_renamed


def _describe_key(key: tuple[str, ...] | None) -> str:
    """Format a table's key columns for a message; empty means row numbers, and None unknown."""
    if key is None:
        return "another key"
    return f"the key {'+'.join(key)!r}" if key else "their row numbers"


def _select_rows(identifiers: list[str], table: str) -> set[str]:
    """Return those of the entity `identifiers` that are rows of `table`."""
    prefix = f"{table}/"
    return {identifier for identifier in identifiers if identifier.startswith(prefix)}


def _hash_entity_contents(run: Run, graph: KnowledgeGraph) -> tuple[dict[str, int], dict[str, int]]:
    """Hash each entity's content in `run` and in `graph`, and return both by identifier.

    Only the relations and attributes that both have are hashed, so a new column changes no row.
    """
    id_mapping = GraphIdMapping.from_run(run, graph)
    old_triples = id_mapping.remap_triples(run.facts)
    old_triples[:, 0] = run.facts[:, 0].numpy()  # the heads index the run's entities
    old_triples = old_triples[old_triples[:, 1] < len(graph.relations)]
    new_triples = np.concatenate(list(get_splits(graph).values()))
    new_triples = new_triples[~id_mapping.relations.is_added[new_triples[:, 1]]]
    old_values = digest_literals(load_literals(run.state.directory, run.settings))
    new_values = digest_literals(graph.literals)
    attributes = [
        name
        for name, attribute_type in graph.literals.kinds.items()
        if name in new_values and run.relations.attributes.get(name) == attribute_type
    ]
    return (
        _hash_entities(
            run.entities.identifiers,
            run.entities.names,
            old_triples,
            [old_values[name] for name in attributes],
        ),
        _hash_entities(
            graph.entities, graph.names, new_triples, [new_values[name] for name in attributes]
        ),
    )


def _hash_entities(
    identifiers: list[str], names: list[str], triples: np.ndarray, value_columns: list[np.ndarray]
) -> dict[str, int]:
    """Return, by identifier, a 64-bit hash of each entity's name, outgoing edges and values.

    Args:
        triples: [T, 3], with heads that index `identifiers`.
        value_columns: One number per entity for each attribute, each [N].
    """
    edge_hashes = pd.util.hash_pandas_object(pd.DataFrame(triples[:, 1:]), index=False).to_numpy()
    edge_hash_sums = np.zeros(len(identifiers), np.uint64)
    np.add.at(edge_hash_sums, triples[:, 0], edge_hashes)
    display_names = [
        "" if name == identifier else name
        for identifier, name in zip(identifiers, names, strict=True)
    ]
    # A NaN has several bit patterns, which would hash differently.
    values = [np.where(np.isnan(column), np.inf, column) for column in value_columns]
    contents = pd.DataFrame(dict(enumerate([edge_hash_sums, display_names, *values])))
    hashes = pd.util.hash_pandas_object(contents, index=False)
    return dict(zip(identifiers, hashes.tolist(), strict=True))
