"""Embedding of procedural knowledge: rules → graph → node vectors → quality vectors → matches@k.

The method is that of Nordsieck, Heider, Hummel and Hähner (DL4KG 2022).
"""

from gnnlit.procedural.aggregation import aggregate, subgraph
from gnnlit.procedural.downstream import run_downstream
from gnnlit.procedural.matches import Matches
from gnnlit.procedural.methods import METHODS, embed
from gnnlit.procedural.rdf import write_rdf
from gnnlit.procedural.representations import REPRESENTATIONS, RuleGraph, represent
from gnnlit.procedural.rules import Rules, read_rules
from gnnlit.procedural.study import Study, run_study
from gnnlit.procedural.synthetic import Process, generate_process, generate_rules

__all__ = [
    "METHODS",
    "REPRESENTATIONS",
    "Matches",
    "Process",
    "RuleGraph",
    "Rules",
    "Study",
    "aggregate",
    "embed",
    "generate_process",
    "generate_rules",
    "read_rules",
    "represent",
    "run_downstream",
    "run_study",
    "subgraph",
    "write_rdf",
]
