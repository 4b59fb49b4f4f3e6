"""Reading and splitting of a graph as gnnlit 0.1.0 did, for the runs that it started.

A stopped run stores only digests of its data, so it can resume only if the same graph is read
again. The table layout rules and the split are therefore frozen here and in `format1_layout`.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from gnnlit.data import KnowledgeGraph, verbatim
from gnnlit.errors import GnnlitError
from gnnlit.storage.migrations import format1_layout

_SPLITS = ("train", "valid", "test")
_RDF_SUFFIXES = (".nt", ".nq", ".ttl", ".trig", ".n3", ".rdf", ".owl", ".xml", ".jsonld", ".json")
_BASE_IRI = "file:///"
_ATTRIBUTE_BY_COMPONENT = {"names": verbatim.EXPLICIT_NAME_ATTRIBUTE, "descriptions": "description"}
_TEXT_ONLY_COMPONENTS = ("descriptions", "text_literals")
_MAX_HELD_OUT_COUNT = 50_000


def load_format1_graph(
    source: Any, *, literals: Any = (), seed: int = 0, holdout: float = 0.1, **options: Any
) -> KnowledgeGraph:
    """Read a graph as gnnlit 0.1.0 did. The arguments are `load_graph`'s; newer ones are ignored.

    Raises:
        GnnlitError: gnnlit 0.1.0 could not have read `source`.
    """
    read_options = verbatim.ReadOptions(
        encoding=options.get("encoding", "utf-8"),
        attribute_types=options.get("kinds") or {},
        decimal=options.get("decimal"),
        date_order=options.get("date_order"),
    )
    encoding = read_options.encoding
    source, label = verbatim.resolve_components(source, encoding)
    is_split = isinstance(source, Mapping)
    components = source if is_split else {"train": source}
    if "train" not in components:
        raise GnnlitError(f"gnnlit 0.1.0 could not read {label}: it has no train split.")
    splits = {
        split: _read_split(components[split], encoding) for split in _SPLITS if split in components
    }
    if not len(splits["train"].edges):
        raise GnnlitError(f"{label} has no triples. Write one a row: head, relation, tail.")

    def read_literal_tables(entities: pa.Array) -> list[verbatim.LiteralTable]:
        sources = [(name, entry) for name, entry in components.items() if name not in _SPLITS]
        sources += [("", entry) for entry in verbatim.to_source_list(literals)]
        tables = [table for split in splits.values() for table in split.literal_tables]
        for component, literal_source in sources:
            tables += _read_literal_tables(component, literal_source, entities, encoding)
        return tables

    edges_by_split = {split: tables.edges for split, tables in splits.items()}
    graph = verbatim.assemble_graph(edges_by_split, read_literal_tables, label, read_options)
    if not is_split and holdout != 0:
        train, valid, test = _split_triples(graph.train, holdout, seed)
        graph = replace(graph, train=train, valid=valid, test=test, own_split=True, own_valid=True)
    return replace(
        graph, notes=["Read and split the data as gnnlit 0.1.0 did, which began this run."]
    )


def _read_split(source: Any, encoding: str) -> verbatim.GraphTables:
    """Read the triples of one split, with the literals that an RDF file or a DGL graph includes."""
    content = verbatim.read_source(source, encoding, _RDF_SUFFIXES, _BASE_IRI)
    if isinstance(content, verbatim.GraphTables):
        return content
    return verbatim.GraphTables(format1_layout.parse_triple_table(content), [])


def _read_literal_tables(
    component: str, source: Any, entities: pa.Array, encoding: str
) -> list[verbatim.LiteralTable]:
    """Read the literals in `source`. `component` is its name in the data directory, or ""."""
    content = verbatim.read_source(source, encoding, _RDF_SUFFIXES, _BASE_IRI)
    if isinstance(content, verbatim.GraphTables):
        tables = content.literal_tables
    elif component in _ATTRIBUTE_BY_COMPONENT:
        tables = [format1_layout.parse_text_table(content, _ATTRIBUTE_BY_COMPONENT[component])]
    else:
        tables = [format1_layout.parse_literal_table(content, entities)]
    return [replace(table, is_text=component in _TEXT_ONLY_COMPONENTS) for table in tables]


def _split_triples(triples: np.ndarray, holdout: float, seed: int) -> list[np.ndarray]:
    """Split int64 [triple_count, 3] into train, valid and test, with 0.1.0's random draws.

    One random triple of each entity and relation stays in train. Inverse triples are not grouped.
    """
    if not 0 <= holdout < 0.5:
        raise GnnlitError(f"holdout must be at least 0 and below 0.5, not {holdout}.")
    rng = np.random.default_rng(seed)
    heads, relations, tails = triples.T
    # The low 32 bits hold the row index, which breaks ties and identifies the selected row.
    priorities = rng.integers(1 << 31, size=len(triples)) << 32 | np.arange(len(triples))
    is_eligible = np.ones(len(triples), dtype=bool)
    for columns in ([heads, tails], [relations]):
        max_priorities = np.full(max(column.max() for column in columns) + 1, -1)
        for column in columns:
            np.maximum.at(max_priorities, column, priorities)
        is_eligible[max_priorities[max_priorities >= 0] & 0xFFFFFFFF] = False
    eligible_rows = np.flatnonzero(is_eligible)

    target_count = min(max(round(holdout * len(triples)), 1), _MAX_HELD_OUT_COUNT)
    held_out_count = min(target_count, len(eligible_rows) // 2)
    if held_out_count == 0:
        raise GnnlitError(f"gnnlit 0.1.0 could not split {len(triples):,} triples.")
    valid_rows, test_rows = rng.choice(eligible_rows, (2, held_out_count), replace=False)
    split_by_row = np.zeros(len(triples), np.int8)
    split_by_row[valid_rows] = 1
    split_by_row[test_rows] = 2
    return [triples[split_by_row == split] for split in range(len(_SPLITS))]
