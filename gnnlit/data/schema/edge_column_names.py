"""The column names that tools and users give to edge lists, in normalised form."""

import re

from gnnlit.data.parsing.numbers import parse_number
from gnnlit.utils.names import normalise_column_name

# Pairs of names for head and tail. A pair in an earlier tier has priority over a later tier.
ENDPOINT_NAME_TIERS = (
    (("head", "tail"),),
    (("subject", "object"), ("node1", "node2"), ("entity1", "entity2")),
    (
        ("source", "target"),
        ("source", "destination"),
        ("src", "dst"),
        ("src", "dest"),
        ("src", "tgt"),
        ("from", "to"),
        ("start", "end"),
    ),
    (("subj", "obj"), ("h", "t"), ("s", "o"), ("e1", "e2")),
)
HEAD_NAMES = [head for tier in ENDPOINT_NAME_TIERS for head, _ in tier]
TAIL_NAMES = [tail for tier in ENDPOINT_NAME_TIERS for _, tail in tier]

# Names for the relation, in three tiers of falling priority.
EXPLICIT_RELATION_NAMES = ("relation", "predicate", "relationship", "rel", "property")
EDGE_TYPE_NAMES = (
    "relationtype",
    "relationshiptype",
    "reltype",
    "edgetype",
    "edgelabel",
    "etype",
    "linktype",
)
AMBIGUOUS_RELATION_NAMES = ("type", "edge", "label", "interaction", "r", "p")
RELATION_NAMES = (*EXPLICIT_RELATION_NAMES, *EDGE_TYPE_NAMES, *AMBIGUOUS_RELATION_NAMES)
# The convention that a head name comes from (RDF, KGTK) also prescribes the relation's name.
RELATION_NAME_BY_HEAD_NAME = {"head": "relation", "subject": "predicate", "node1": "label"}

EDGE_ROLES = {"head": HEAD_NAMES, "relation": RELATION_NAMES, "tail": TAIL_NAMES}
ENTITY_TYPE_SUFFIXES = ("type", "nodetype", "entitytype", "kind", "class", "label")

LABEL_NAMES = (
    "label",
    "truth",
    "true",
    "istrue",
    "correct",
    "iscorrect",
    "valid",
    "isvalid",
    "y",
    "class",
    "target",
    "positive",
    "ispositive",
    "exists",
    "groundtruth",
)
NEGATED_LABEL_NAMES = (
    "negated",
    "isnegated",
    "negation",
    "negative",
    "isnegative",
    "false",
    "isfalse",
)
GEPHI_DIRECTIONS = {"directed", "undirected", "mixed"}  # the values of Gephi's column Type

_TRUE_TEXTS = ("true", "t", "yes", "y", "positive", "pos")
_FALSE_TEXTS = ("false", "f", "no", "n", "negative", "neg")
_TRUTH_BY_NUMBER = {1.0: True, 0.0: False, -1.0: False}

# These columns hold a property of an edge, and never its relation.
_EDGE_METADATA_PATTERN = re.compile(
    r".*(weight|score|rating|confidence|probability|count|amount|distance|duration|cost|price"
    r"|strength|similarity|frequency|timestamp|time|date|year|month|day|comment|description"
    r"|provenance)s?"
    r"|(remark|note|memo)s?|when|since|until"
    r"|id|edgeid|index|value|w|ts|prob|sign|length|color|colour|width|source|url"
)
# Each of these entity types has its own id space. Two person types may share one, as a user can
# be an author.
_PERSON_TYPES = ("user", "customer", "person", "author", "student", "actor", "patient", "employee")
_OBJECT_TYPE_PATTERN = re.compile(
    "item|product|order|movie|film|book|song|track|album|artist|playlist|game|paper|article|post"
    "|course|job|skill|tag|genre|category|business|company|team|place|town|city|country"
    "|drug|gene|disease|recipe|ingredient|event"
)
_NEO4J_COLUMN_PATTERN = re.compile(r".*:(?P<role>START_ID|END_ID|ID|TYPE)(?:\((?P<id_space>.*)\))?")


def normalise_role_name(column_name: str) -> str:
    """Normalise a column name; ":START_ID(Person)" gives "startid", and "FromNodeId" "fromid"."""
    if match := _NEO4J_COLUMN_PATTERN.fullmatch(column_name):
        column_name = match["role"]
    return normalise_column_name(column_name).replace("nodeid", "id")


def get_neo4j_id_space(column_name: str) -> str:
    """Return "Person" for Neo4j's ":START_ID(Person)", or "" if the name has no id space."""
    match = _NEO4J_COLUMN_PATTERN.fullmatch(column_name)
    return (match["id_space"] or "") if match else ""


def infer_entity_type(column_name: str) -> str:
    """Return "movie" for movieId or "user" for user_id, and "" if no known type is named."""
    name = normalise_column_name(column_name).removesuffix("id")
    return name if name in _PERSON_TYPES or _OBJECT_TYPE_PATTERN.fullmatch(name) else ""


def infer_endpoint_types(head_name: str, tail_name: str) -> tuple[str, str]:
    """Return the entity types that two column names imply, if their id spaces are distinct.

    userId and movieId give ("user", "movie"). Otherwise the result is ("", "").
    """
    head_type = infer_entity_type(head_name)
    tail_type = infer_entity_type(tail_name)
    are_both_people = head_type in _PERSON_TYPES and tail_type in _PERSON_TYPES
    if not head_type or not tail_type or head_type == tail_type or are_both_people:
        return "", ""
    return head_type, tail_type


def parse_truth_value(cell: str) -> bool | None:
    """Parse a label such as "yes", "F", "1" or "-1" as a Boolean, or return None."""
    if cell.lower() in _TRUE_TEXTS:
        return True
    if cell.lower() in _FALSE_TEXTS:
        return False
    return _TRUTH_BY_NUMBER.get(parse_number(cell.replace(",", ".")))


def is_edge_metadata(column_name: str) -> bool:
    """Return whether a column name denotes a property of an edge, such as a weight or a time."""
    name_without_type = column_name.partition(":")[0]  # Neo4j writes weight:float
    return bool(_EDGE_METADATA_PATTERN.fullmatch(normalise_column_name(name_without_type)))
