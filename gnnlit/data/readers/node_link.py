"""The readers of property graphs, whose nodes and edges carry data: NetworkX and GraphML."""

import sys
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa

from gnnlit.data import file_limits, files
from gnnlit.data.options import ReadContext
from gnnlit.data.parsing.typed_cells import convert_records
from gnnlit.data.readers.format import Format, is_file_with_suffix
from gnnlit.data.schema.edge_tables import add_reverse_edges, parse_edge_table
from gnnlit.data.schema.literal_tables import parse_wide_table
from gnnlit.data.source_tables import LiteralTable, SourceTables
from gnnlit.errors import GnnlitError

_NODE_ID_COLUMN = "(node)"
_GRAPHML_NUMERIC_TYPES = {"int": int, "long": int, "float": float, "double": float}

_Nodes = Iterable[tuple[Any, Mapping[Any, Any]]]  # pairs of a node id and its properties


class _Edge(NamedTuple):
    """An edge of a property graph."""

    head: Any
    tail: Any
    properties: Mapping[Any, Any]
    is_directed: bool


class _PropertyGraph(Format):
    """A graph whose node properties become literals. A subclass implements `parse_elements`."""

    holds_tables = False

    def parse_elements(self) -> tuple[_Nodes, list[_Edge]]:
        """Return the nodes with their properties, and the edges."""
        raise NotImplementedError

    def read_graph(self, context: ReadContext) -> SourceTables:
        """Read the edges, with undirected ones in both directions, and the node properties."""
        with self.explained():
            nodes, edges = self.parse_elements()
        records = [
            {**edge.properties, "head": _to_scalar_id(edge.head), "tail": _to_scalar_id(edge.tail)}
            for edge in edges
        ]
        table = replace(convert_records(records, self.label), line_unit="edge")
        edge_table = replace(parse_edge_table(table, context), may_contain_literals=False)
        edge_indices = edge_table.rows.line_numbers - 1
        is_undirected = np.array([not edge.is_directed for edge in edges])[edge_indices]
        edge_tables = add_reverse_edges(edge_table, edge_table.take_rows(is_undirected), context)
        return SourceTables(edge_tables, self._convert_node_properties(nodes))

    def read_literal_tables(
        self, entities: pa.Array, attributes: Collection[str], context: ReadContext
    ) -> list[LiteralTable]:
        with self.explained():
            nodes, _ = self.parse_elements()
            return self._convert_node_properties(nodes)

    def _convert_node_properties(self, nodes: _Nodes) -> list[LiteralTable]:
        """Return one wide literal table of the nodes' properties, or none if there is no node."""
        records = [
            {_NODE_ID_COLUMN: _to_scalar_id(node), **properties} for node, properties in nodes
        ]
        if not records:
            return []
        table = replace(convert_records(records, self.label), line_unit="node")
        return [parse_wide_table(table, header_row=0, entity_column=0)]


def _to_scalar_id(node: Any) -> Any:
    """Return a string or numeric node id as it is, and any other, such as a tuple, as a string."""
    return node if isinstance(node, str | int | float | np.number) else str(node)


class NetworkX(_PropertyGraph, name="networkx"):
    """A NetworkX graph. In a multigraph, a string edge key can name the relation."""

    label = "the NetworkX graph"

    @classmethod
    def can_read(cls, source: object) -> bool:
        networkx = sys.modules.get("networkx")  # already imported for a NetworkX graph
        return networkx is not None and isinstance(source, networkx.Graph)

    def parse_elements(self) -> tuple[_Nodes, list[_Edge]]:
        graph = self.source
        if graph.is_multigraph():
            keyed_edges = graph.edges(data=True, keys=True)
        else:
            keyed_edges = ((head, tail, None, data) for head, tail, data in graph.edges(data=True))
        edges = []
        for head, tail, key, properties in keyed_edges:
            relation_property = {"edge": key} if isinstance(key, str) else {}
            edges.append(_Edge(head, tail, relation_property | properties, graph.is_directed()))
        return graph.nodes(data=True), edges


class GraphML(_PropertyGraph, name="graphml"):
    """A GraphML file, including the dialects of Neo4j and yEd."""

    suffixes = (".graphml",)
    errors = (ElementTree.ParseError,)

    @classmethod
    def can_read(cls, source: Any) -> bool:
        if is_file_with_suffix(source, ".xml"):
            return b"<graphml" in files.read_prefix(source)
        return super().can_read(source)

    def check_limits(self) -> None:
        file_limits.check_xml_limits(self.source, self.encoding, file_limits.IN_MEMORY_SIZE_LIMIT)

    def parse_elements(self) -> tuple[_Nodes, list[_Edge]]:
        """Parse the nodes and edges of all graphs in the file, and reject hyperedges."""
        root = ElementTree.fromstring(files.read_text(self.source, self.encoding).lstrip())
        if root.find(".//{*}hyperedge") is not None:
            raise GnnlitError(
                f"{self.label} has hyperedges. Replace each by a node linked to its endpoints."
            )
        keys = {key.get("id"): key for key in root.iterfind("{*}key")}
        nodes = [
            (node.get("id", ""), _parse_properties(node, keys, "node"))
            for node in root.iterfind(".//{*}node")
        ]
        edges = []
        for graph in root.iterfind(".//{*}graph"):
            default_directed = "false" if graph.get("edgedefault") == "undirected" else "true"
            edges += [
                _Edge(
                    head=edge.get("source", ""),
                    tail=edge.get("target", ""),
                    properties=_parse_properties(edge, keys, "edge"),
                    is_directed=edge.get("directed", default_directed) in ("true", "1"),
                )
                for edge in graph.iterfind("{*}edge")
            ]
        return nodes, edges


def _parse_properties(
    element: ElementTree.Element, keys: Mapping[Any, ElementTree.Element], element_type: str
) -> dict[str, Any]:
    """Return the typed properties of a GraphML "node" or "edge" by name, including defaults.

    `keys` has the <key> declarations by id. The label may also be an XML attribute, as in Neo4j,
    or a nested element, as in yEd.
    """
    texts = {
        key_id: key.findtext("{*}default")
        for key_id, key in keys.items()
        if len(key) and key.get("for", "all") in (element_type, "all")
    }
    texts |= {data.get("key"): data.text for data in element.iterfind("{*}data") if not len(data)}
    yed_label = element.findtext(f"{{*}}data//{{*}}{element_type.title()}Label", "").strip()
    label = element.get("label", yed_label)
    properties: dict[str, Any] = {"label": label} if label else {}
    for key_id, text in texts.items():
        if text and text.strip():
            declaration = keys[key_id].attrib if key_id in keys else {}
            name = declaration.get("attr.name", str(key_id))
            properties[name] = _parse_graphml_value(text.strip(), declaration.get("attr.type", ""))
    return properties


def _parse_graphml_value(text: str, declared_type: str) -> Any:
    """Convert `text` to the Python type for a GraphML attr.type, or return it if that fails."""
    if declared_type == "boolean":
        return text.lower() in ("true", "1")
    try:
        return _GRAPHML_NUMERIC_TYPES.get(declared_type, str)(text)
    except ValueError:  # reported later, with the attribute's other invalid values
        return text
