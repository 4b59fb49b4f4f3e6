"""Serialisation of predicted links as RDF N-Triples."""

from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import pandas as pd
from pyoxigraph import BlankNode, NamedNode, RdfFormat, Triple, serialize

from gnnlit.errors import GnnlitError
from gnnlit.inference.triple_tables import TRIPLE_COLUMNS

DEFAULT_BASE_IRI = "urn:gnnlit:"


def validate_base_iri(base_iri: str) -> None:
    """Raise GnnlitError unless `base_iri` followed by a percent-encoded name is a valid IRI."""
    try:
        NamedNode(base_iri + "%20")
    except ValueError as error:
        raise GnnlitError(
            f"{base_iri!r} cannot start an IRI ({error}). Give one such as https://example.org/id/."
        ) from None


def write_ntriples(path: Path, links: pd.DataFrame, base_iri: str) -> None:
    """Write the identifiers in the columns head, relation and tail of `links` as N-Triples."""
    triples = (
        Triple(
            _to_rdf_node(head, base_iri), _to_iri(relation, base_iri), _to_rdf_node(tail, base_iri)
        )
        for head, relation, tail in links[TRIPLE_COLUMNS].itertuples(index=False)
    )
    serialize(triples, path, RdfFormat.N_TRIPLES)


def _to_rdf_node(identifier: str, base_iri: str) -> NamedNode | BlankNode:
    """Convert an entity identifier to a blank node if it is a valid "_:label", or else an IRI."""
    if identifier.startswith("_:"):
        with suppress(ValueError):
            return BlankNode(identifier[2:])
    return _to_iri(identifier, base_iri)


def _to_iri(identifier: str, base_iri: str) -> NamedNode:
    """Use `identifier` as an IRI if it is one, or else percent-encode it after `base_iri`."""
    is_bracketed = identifier.startswith("<") and identifier.endswith(">")
    try:
        return NamedNode(identifier[1:-1] if is_bracketed else identifier)
    except ValueError:
        return NamedNode(base_iri + quote(identifier, safe=""))
