"""The reader of JSON and JSON Lines: records, or an object that contains lists of records."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from gnnlit.data import file_limits, files
from gnnlit.data.options import ReadContext
from gnnlit.data.parsing.typed_cells import build_typed_table, convert_records, transpose_rows
from gnnlit.data.readers.components import ComponentFormat
from gnnlit.data.schema.edge_tables import add_reverse_edges
from gnnlit.data.source_tables import SourceTables
from gnnlit.data.table import Table
from gnnlit.errors import GnnlitError

_NON_SPACE_PATTERN = re.compile(r"\S")


class Json(ComponentFormat, name="json"):
    """A JSON file of one or more top-level values, including node-link graphs."""

    suffixes = (".json", ".jsonl", ".ndjson")

    def check_limits(self) -> None:
        file_limits.check_size(self.source, file_limits.IN_MEMORY_SIZE_LIMIT)

    def parse_tables(self) -> dict[str, Table]:
        return self._convert_documents(*self._parse_documents())

    def read_graph(self, context: ReadContext) -> SourceTables:
        """Read the tables as a graph; an undirected node-link graph gets its reverse edges too."""
        with self.explained():
            documents, line_numbers = self._parse_documents()
            tables = self._convert_documents(documents, line_numbers)
        source_tables = self.interpret_tables(tables, context)
        is_node_link = len(documents) == 1 and isinstance(documents[0], dict) and "nodes" in tables
        if is_node_link and documents[0].get("directed") is False:
            source_tables.edge_tables = [
                directed_edges
                for edges in source_tables.edge_tables
                for directed_edges in add_reverse_edges(edges, edges, context)
            ]
        return source_tables

    def _parse_documents(self) -> tuple[list[Any], list[int]]:
        """Parse each top-level JSON value in the file, and return them with their start lines."""
        text = files.read_text(self.source, self.encoding)
        file_limits.check_json_nesting(self.label, text.encode())
        decoder = json.JSONDecoder(strict=False)
        documents = []
        line_numbers = []
        line_number = 1
        previous_start = 0
        end = 0
        while match := _NON_SPACE_PATTERN.search(text, end):
            start = match.start()
            try:
                document, end = decoder.raw_decode(text, start)
            except json.JSONDecodeError as error:
                raise GnnlitError(
                    f"{self.label}, line {error.lineno}: not valid JSON ({error.msg.lower()}, in "
                    f"column {error.colno}). Correct it."
                ) from None
            line_number += text.count("\n", previous_start, start)
            documents.append(document)
            line_numbers.append(line_number)
            previous_start = start
        return documents, line_numbers

    def _convert_documents(self, documents: list[Any], line_numbers: list[int]) -> dict[str, Table]:
        """Extract the tables in one JSON document, or make one table of JSON Lines records."""
        name = files.get_stem(self.source)
        if len(documents) == 1 and not _is_flat_record(documents[0]):
            tables = dict(_extract_tables(documents[0], name, self.label))
            if not tables:
                raise GnnlitError(
                    f"{self.label} contains no list of records. Write it as "
                    '[{"head": ..., "relation": ..., "tail": ...}, ...], or give it the suffix '
                    ".jsonld if it is JSON-LD."
                )
            return tables
        table = convert_records(documents, self.label)
        if table.has_header:
            line_numbers = [0, *line_numbers]
        return {name: replace(table, line_numbers=np.array(line_numbers), line_unit="line")}


def _is_flat_record(document: Any) -> bool:
    """Return whether `document` is a non-empty JSON object or array of only scalar values."""
    cells = list(document.values()) if isinstance(document, dict) else document
    return isinstance(cells, list) and bool(cells) and not any(map(_is_container, cells))


def _is_container(value: Any) -> bool:
    """Return whether `value` is a JSON array or object."""
    return isinstance(value, list | dict)


def _extract_tables(value: Any, name: str, source: str) -> Iterator[tuple[str, Table]]:
    """Yield (name, table) for each table in a JSON value, searching nested objects recursively.

    A table is an array of records, or pandas' "split", "columns" or "index" orientation.
    """
    if isinstance(value, list):
        yield name, convert_records(_normalise_graph_records(value, name), source)
    elif not isinstance(value, dict) or not value:
        return
    elif isinstance(value.get("columns"), list) and isinstance(value.get("data"), list):
        column_names = list(map(str, value["columns"]))
        yield name, build_typed_table(source, transpose_rows(value["data"]), column_names)
    elif _is_column_oriented(value):
        columns = [
            list(column.values()) if isinstance(column, dict) else column
            for column in value.values()
        ]
        yield name, build_typed_table(source, columns, list(value))
    elif _is_row_oriented(value):
        yield name, convert_records([{"id": key} | row for key, row in value.items()], source)
    else:
        for key, member in value.items():
            if key == "nodes" or (key != "schema" and _contains_records(member)):
                yield from _extract_tables(member, key, f"{source}, {key}")


def _normalise_graph_records(rows: list[Any], table_name: str) -> list[Any]:
    """Unwrap Cytoscape's {"data": ...} records, and give D3's id-less nodes their index as id."""
    if not all(isinstance(row, dict) for row in rows):
        return rows
    if all(isinstance(row.get("data"), dict) for row in rows):
        rows = [row["data"] for row in rows]
    if table_name == "nodes" and not any("id" in row or "key" in row for row in rows):
        return [row | {"id": index} for index, row in enumerate(rows)]
    return rows


def _contains_records(value: Any) -> bool:
    """Return whether a JSON value is, or is an object that contains, an array of containers."""
    if isinstance(value, dict):
        return any(map(_contains_records, value.values()))
    return isinstance(value, list) and any(map(_is_container, value))


def _is_row_oriented(json_object: dict[str, Any]) -> bool:
    """Return whether the members are rows: objects that share fields or contain no tables."""
    members = list(json_object.values())
    if not all(isinstance(member, dict) for member in members):
        return False
    have_common_fields = len(members) > 1 and bool(members[0].keys() & members[1].keys())
    return have_common_fields or not any(map(_contains_records, members))


def _is_column_oriented(json_object: dict[str, Any]) -> bool:
    """Return whether the members of a non-empty object are the columns of one table.

    They are objects keyed by the same row numbers, or equally long arrays of scalars that do not
    form an adjacency list.
    """
    members = list(json_object.values())
    if all(isinstance(member, dict) for member in members):
        row_keys = list(members[0])
        is_numbered = all(map(str.isdecimal, row_keys))
        return is_numbered and all(list(member) == row_keys for member in members)
    if not all(isinstance(member, list) and not _contains_records(member) for member in members):
        return False
    is_adjacency_list = not json_object.keys().isdisjoint(map(str, members[0]))
    return len(set(map(len, members))) == 1 and not is_adjacency_list
