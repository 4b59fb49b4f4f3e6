"""Separation of RDF instance data from schema axioms and from statements about statements."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnnlit.data.arrow_columns import get_codes
from gnnlit.data.options import ReadContext
from gnnlit.data.table import Table
from gnnlit.utils.formatting import format_count

_W3 = "http://www.w3.org/"
_RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
_RDFS = "http://www.w3.org/2000/01/rdf-schema#"
_OWL = "http://www.w3.org/2002/07/owl#"

_RDFS_SCHEMA_PREDICATES = {
    _RDFS + name for name in ("domain", "range", "subPropertyOf", "isDefinedBy")
}
_OWL_INSTANCE_PREDICATES = {_OWL + "sameAs", _OWL + "differentFrom"}
# A resource of any other RDF, RDFS or OWL type belongs to the schema, with all its statements.
_INSTANCE_TYPES = ("Class", "NamedIndividual", "Thing", "Resource", "List", "Seq", "Bag", "Alt")
_MIN_TAXONOMY_SIZE = 100


class _Exclusion(NamedTuple):
    """A mask of the statements to drop, and one of the terms whose literals are dropped too."""

    row_mask: np.ndarray
    term_mask: np.ndarray


class _TermDictionary:
    """The terms of an RDF file, with the codes of those in the RDF, RDFS and OWL vocabularies."""

    def __init__(self, terms: pa.Array) -> None:
        self.terms = terms
        codes = np.flatnonzero(self.mask_prefixed_terms(_W3))
        self.standard_codes = {
            iri: code
            for iri, code in zip(terms.take(codes).to_pylist(), codes.tolist(), strict=True)
            if iri.startswith((_RDF, _RDFS, _OWL))
        }

    def mask_prefixed_terms(self, prefix: str) -> np.ndarray:
        """Return a writable mask of the terms that start with `prefix`."""
        return np.array(pc.starts_with(self.terms, prefix))

    def mask_codes(self, codes: np.ndarray, iris: Iterable[str]) -> np.ndarray:
        """Return a mask of the term `codes` that denote one of the standard `iris`."""
        expected = [self.standard_codes[iri] for iri in iris if iri in self.standard_codes]
        return np.isin(codes, expected)


def drop_metadata_statements(
    edges: Table, literals: Table, context: ReadContext
) -> tuple[Table, Table]:
    """Remove reification and schema statements from `edges` and `literals`, and note the counts.

    All the columns of both tables must share one dictionary.
    """
    terms = _TermDictionary(edges.columns[0].dictionary)
    for topic, find_exclusion in (
        ("other statements", _find_reification_statements),
        ("the schema", _find_schema_statements),
    ):
        exclusion = find_exclusion(edges, terms)
        literal_mask = exclusion.term_mask[get_codes(literals.columns[0])]
        if dropped_count := int(exclusion.row_mask.sum() + literal_mask.sum()):
            dropped = format_count(dropped_count, "statement")
            context.add_note(f"{edges.source}: left out {dropped} about {topic}.")
            edges = edges.drop_rows(exclusion.row_mask)
            literals = literals.drop_rows(literal_mask)
    return edges, literals


def _find_reification_statements(edges: Table, terms: _TermDictionary) -> _Exclusion:
    """Find the terms that denote a statement (triple terms, reifiers), and the rows using them."""
    subjects, predicates, objects = map(get_codes, edges.columns)
    is_statement_term = terms.mask_prefixed_terms("<<(")
    is_reification = terms.mask_codes(predicates, [_RDF + "reifies", _RDF + "predicate"])
    is_statement_term[subjects[is_reification]] = True
    return _Exclusion(is_statement_term[subjects] | is_statement_term[objects], is_statement_term)


def _find_schema_statements(edges: Table, terms: _TermDictionary) -> _Exclusion:
    """Find the terms of the ontology, such as properties, and its declarations and axioms."""
    subjects, predicates, objects = map(get_codes, edges.columns)
    standard_iris = terms.standard_codes.keys()
    is_type_statement = terms.mask_codes(predicates, [_RDF + "type"])
    is_declaration = is_type_statement & terms.mask_codes(objects, standard_iris)
    instance_types = [iri for iri in standard_iris if iri.partition("#")[2] in _INSTANCE_TYPES]
    is_schema_term = np.zeros(len(terms.terms), dtype=bool)
    is_schema_term[subjects[is_declaration & ~terms.mask_codes(objects, instance_types)]] = True

    owl_iris = {iri for iri in standard_iris if iri.startswith(_OWL)}
    axiom_predicates = (owl_iris - _OWL_INSTANCE_PREDICATES) | _RDFS_SCHEMA_PREDICATES
    is_schema = is_declaration | terms.mask_codes(predicates, axiom_predicates)
    is_schema |= is_schema_term[subjects] | is_schema_term[objects]

    # If the file is mainly a large taxonomy, the class hierarchy is the graph.
    is_subclass = terms.mask_codes(predicates, [_RDFS + "subClassOf"]) & ~is_schema
    instance_count = (~is_schema & ~is_subclass).sum()
    if instance_count > 0 and is_subclass.sum() < max(instance_count, _MIN_TAXONOMY_SIZE):
        is_schema |= is_subclass
    is_blank_node = terms.mask_prefixed_terms("_:")
    is_schema = _extend_through_blank_nodes(is_schema, subjects, objects, is_blank_node)
    return _Exclusion(is_schema, is_schema_term)


def _extend_through_blank_nodes(
    row_mask: np.ndarray, subjects: np.ndarray, objects: np.ndarray, is_blank_node: np.ndarray
) -> np.ndarray:
    """Extend `row_mask` to all statements reachable from its rows through blank nodes.

    An axiom may continue that way, as the list of an owl:unionOf does. `subjects` and `objects`
    have the term code of each row, and `is_blank_node` is a mask over the terms.
    """
    stack = objects[row_mask & is_blank_node[objects]].tolist()
    if not stack:
        return row_mask
    rows_by_subject: dict[int, list[int]] = {}
    for row in np.flatnonzero(is_blank_node[subjects]).tolist():
        rows_by_subject.setdefault(int(subjects[row]), []).append(row)
    row_mask = row_mask.copy()
    while stack:
        rows = rows_by_subject.pop(stack.pop(), [])
        row_mask[rows] = True
        stack += objects[rows].tolist()
    return row_mask
