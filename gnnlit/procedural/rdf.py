"""Export of a rule graph as RDF."""

import os
from pathlib import Path

from pyoxigraph import Literal, NamedNode, RdfFormat, Triple, serialize

from gnnlit.inference.export.ntriples import DEFAULT_BASE_IRI, validate_base_iri
from gnnlit.procedural.representations import RuleGraph
from gnnlit.utils.files import write_output_files

_RDFS = "http://www.w3.org/2000/01/rdf-schema#"


def write_rdf(
    graph: RuleGraph,
    path: str | os.PathLike[str],
    *,
    base_iri: str = DEFAULT_BASE_IRI,
    overwrite: bool = False,
) -> None:
    """Write the edges, the literals as xsd:double, and an rdfs:label for each node.

    The format is N-Triples if `path` ends in .nt, and Turtle otherwise.
    """
    validate_base_iri(base_iri)
    path = Path(path).expanduser()
    nodes = [NamedNode(base_iri + node) for node in graph.nodes]

    def create_predicate(relation_name: str) -> NamedNode:
        return NamedNode(f"{base_iri}relation/{relation_name}")

    triples = [
        Triple(node, NamedNode(_RDFS + "label"), Literal(label))
        for node, label in zip(nodes, graph.labels, strict=True)
    ]
    triples += [
        Triple(nodes[head], create_predicate(graph.relations[relation]), nodes[tail])
        for head, relation, tail in graph.to_triples()
    ]
    triples += [
        Triple(nodes[node], create_predicate(attribute), Literal(value))
        for node, attribute, value in graph.attributes.itertuples(index=False)
    ]
    rdf_format = RdfFormat.N_TRIPLES if path.suffix == ".nt" else RdfFormat.TURTLE
    with write_output_files([path], overwrite) as (temporary_path,):
        serialize(sorted(triples, key=str), temporary_path, rdf_format, prefixes={"rdfs": _RDFS})
