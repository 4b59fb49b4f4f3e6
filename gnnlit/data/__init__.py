"""Loading of a `KnowledgeGraph` from files, data frames and graph objects.

A `Format` in `readers/` reads a source into tables of text. `schema/` infers the role of each
column, `parsing/` converts attribute values, and `loading` assembles and splits the graph.
"""

from gnnlit.data.graph import KnowledgeGraph
from gnnlit.data.loading import load_graph, read_literals, read_triples
from gnnlit.data.readers import Format
from gnnlit.features.literals import Literals

__all__ = ["Format", "KnowledgeGraph", "Literals", "load_graph", "read_literals", "read_triples"]
