"""The checkers of notebook 1: building a graph and its node features."""

from math import nan

import torch

from course.checking import CheckFailed, TaskFunction, assert_result, call_task
from gnnlit import dgl


def build_small_graph() -> dgl.DGLGraph:
    """Build a graph where node 2 has in-edges from 0 and 1 (type 0) and 3 (type 1); 3 has none."""
    graph = dgl.graph(([0, 1, 3, 2, 2], [2, 2, 2, 0, 1]))
    graph.edata["relation"] = torch.tensor([0, 0, 1, 1, 0])
    return graph


def check_build_graph(function: TaskFunction) -> None:
    triples = torch.tensor([[0, 1, 2], [3, 0, 2]])
    graph = call_task(function, {"triples": triples, "entity_count": 5, "relation_count": 3})
    if not isinstance(graph, dgl.DGLGraph):
        raise CheckFailed(f"The result should be a DGLGraph, not a {type(graph).__name__}.")
    if "relation" not in graph.edata:
        raise CheckFailed('The edges have no types. Put them in graph.edata["relation"].')
    sources, targets = graph.edges()
    edges = sorted(torch.stack([sources, graph.edata["relation"], targets], dim=1).tolist())
    expected = [[0, 1, 2], [2, 3, 3], [2, 4, 0], [3, 0, 2]]
    if edges != expected:
        if edges == triples.tolist():
            hint = "The reversed edges are missing, so a tail sends no message to its head."
        elif edges == [[0, 1, 2], [2, 0, 3], [2, 1, 0], [3, 0, 2]]:
            hint = "A reversed edge needs a type of its own: add relation_count."
        else:
            hint = "The edges are wrong. A row of triples is (head, relation, tail)."
        raise CheckFailed(
            f"{hint}\nFor {triples.tolist()} and 3 relations, the (source, type, destination) of "
            f"your edges are\n  {edges}, and should be\n  {expected}."
        )
    if graph.num_nodes() != 5:
        raise CheckFailed("An entity that has no edge is still a node. Give dgl.graph num_nodes.")


def check_get_successors(function: TaskFunction) -> None:
    assert_result(
        function,
        {"graph": build_small_graph(), "node": 2, "relation": 0},
        expected=[1],
        hints={
            "These are all of its neighbours, or those that point at it. Take the edges that "
            "leave the node, and keep those of the one relation.": [0, 1],
            "That is the edge's id. Give the node at which it ends.": [4],
            "That is where the edge starts. Give the node at which it ends.": [2],
        },
    )
    assert_result(function, {"graph": build_small_graph(), "node": 3, "relation": 0}, expected=[])


def check_compute_quantiles(function: TaskFunction) -> None:
    assert_result(
        function,
        {"values": torch.tensor([30.0, nan, -10, 1000, 30])},
        expected=[0.75, 0, 0.25, 1, 0.75],
        hints={
            "Divide by the number of values that are present, not by all.": [0.6, 0, 0.2, 0.8, 0.6],
            "Count the values that are less or equal, or the minimum is 0 like a missing one.": [
                0.25, 0, 0, 0.75, 0.25,
            ],
            "Equal values must get the same quantile.": [0.5, 0, 0.25, 1, 0.75],
            "A missing value should become 0, not the highest quantile.": [0.75, 1, 0.25, 1, 0.75],
            "A missing value should become 0. One NaN makes every weight NaN.": [
                0.75, nan, 0.25, 1, 0.75,
            ],
        },
    )  # fmt: skip
