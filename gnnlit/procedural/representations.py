"""The five representations of rules as a graph."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING
from urllib.parse import quote

import numpy as np
import pandas as pd
import torch

from gnnlit.data import KnowledgeGraph, Literals
from gnnlit.dgl_import import dgl
from gnnlit.procedural.rules import Rules
from gnnlit.utils.choices import validate_choices

if TYPE_CHECKING:
    from dgl import DGLGraph

LITERAL_REPRESENTATION = "literal-shortcut"
# For each representation, the length of the longest path from a quality to a parameter.
DEPTHS = {
    "unquantified": 1,
    "relation": 1,
    "chained": 2,
    "chained-shortcut": 2,
    LITERAL_REPRESENTATION: 1,
}
REPRESENTATIONS = tuple(DEPTHS)


@dataclass(frozen=True, eq=False, repr=False)
class RuleGraph:
    """Rules as a directed graph, without reverse edges.

    Node i of `dgl` is `nodes[i]`: quality/NAME, parameter/NAME or value/QUALITY/PARAMETER, with the
    names percent-encoded. `labels[i]` is its name or number as written. `edata["relation"]` indexes
    `relations`, and `qualities` holds the node of each of `rules.qualities`. `attributes` has a row
    (node, attribute, value) for each literal.
    """

    name: str
    rules: Rules
    dgl: "DGLGraph"
    nodes: list[str]
    labels: list[str]
    relations: list[str]
    qualities: np.ndarray
    attributes: pd.DataFrame

    @property
    def depth(self) -> int:
        """The length of the longest path from a quality to one of its parameters."""
        return DEPTHS[self.name]

    def to_triples(self) -> np.ndarray:
        """Return the edges as (head, relation, tail) IDs, of shape [edge_count, 3]."""
        heads, tails = self.dgl.edges()
        return torch.stack([heads, self.dgl.edata["relation"], tails], dim=1).numpy()

    def to_knowledge_graph(self) -> KnowledgeGraph:
        """Convert to a `KnowledgeGraph` with every triple in the train split.

        A node with several values of an attribute gets their mean.
        """
        means = self.attributes.groupby(["node", "attribute"])["value"].mean().unstack()
        attribute_names = list(means.columns)
        numbers = means.reindex(range(len(self.nodes))).to_numpy(float)
        attribute_types = dict.fromkeys(attribute_names, "number")
        literals = Literals(attribute_names, attribute_types, numbers, {}, [""] * len(self.nodes))
        no_triples = np.empty((0, 3), np.int64)
        return KnowledgeGraph(
            entities=self.nodes,
            names=self.labels,
            relations=self.relations,
            train=self.to_triples(),
            valid=no_triples,
            test=no_triples,
            literals=literals,
            source=self.rules.source,
        )

    def __repr__(self) -> str:
        return (
            f"<RuleGraph {self.name}: {len(self.nodes):,} nodes, {self.dgl.num_edges():,} edges, "
            f"{len(self.attributes):,} literals>"
        )


def represent(rules: Rules, representation: str = "unquantified") -> RuleGraph:
    """Convert rules to a graph, in one of `REPRESENTATIONS`.

    With n a node for this rule's value alone, the rule (quality q, parameter p, value v) becomes:

    unquantified:     q -implies-> p
    relation:         q -v-> p
    chained:          q -implies-> n -quantifies-> p
    chained-shortcut: both chained and unquantified
    literal-shortcut: unquantified, and the attributes (q, implies, v) and (p, quantified_by, v)
    """
    validate_choices("representation", representation, DEPTHS)
    labels: dict[str, str] = {}
    edges: list[tuple[str, str, str]] = []
    literals: list[tuple[str, str, float]] = []
    for quality, parameter, value in rules.frame().itertuples(index=False):
        quality_node = _format_node_name("quality", quality)
        parameter_node = _format_node_name("parameter", parameter)
        value_node = _format_node_name("value", quality, parameter)
        value_label = repr(value + 0.0)  # -0.0 becomes 0.0
        labels |= {quality_node: quality, parameter_node: parameter, value_node: value_label}
        edges += _iter_rule_edges(
            representation, quality_node, parameter_node, value_node, value_label
        )
        if representation == LITERAL_REPRESENTATION:
            literals += [(quality_node, "implies", value), (parameter_node, "quantified_by", value)]

    edge_names = np.array(edges)
    node_names, endpoint_ids = np.unique(edge_names[:, ::2], return_inverse=True)
    relation_names, relation_ids = np.unique(edge_names[:, 1], return_inverse=True)
    triples = np.unique(np.insert(endpoint_ids, 1, relation_ids, axis=1), axis=0)
    heads, relations, tails = torch.tensor(triples.T)
    dgl_graph = dgl.graph((heads.contiguous(), tails.contiguous()), num_nodes=len(node_names))
    dgl_graph.edata["relation"] = relations.contiguous()
    node_ids = {node: index for index, node in enumerate(node_names.tolist())}
    quality_ids = [node_ids[_format_node_name("quality", quality)] for quality in rules.qualities]
    attributes = [(node_ids[node], attribute, value) for node, attribute, value in literals]
    return RuleGraph(
        name=representation,
        rules=rules,
        dgl=dgl_graph,
        nodes=list(node_ids),
        labels=[labels[node] for node in node_ids],
        relations=relation_names.tolist(),
        qualities=np.array(quality_ids),
        attributes=pd.DataFrame(attributes, columns=["node", "attribute", "value"]),
    )


def _iter_rule_edges(
    representation: str, quality_node: str, parameter_node: str, value_node: str, value_label: str
) -> Iterator[tuple[str, str, str]]:
    """Yield the (head, relation, tail) names that encode one rule in `representation`."""
    if DEPTHS[representation] == 2:
        yield quality_node, "implies", value_node
        yield value_node, "quantifies", parameter_node
    if representation != "chained":
        relation = value_label if representation == "relation" else "implies"
        yield quality_node, relation, parameter_node


def _format_node_name(node_type: str, *names: str) -> str:
    """Join `node_type` and the percent-encoded `names` with slashes.

    The type distinguishes a quality from a parameter of the same name.
    """
    return "/".join([node_type, *(quote(name, safe="") for name in names)])
