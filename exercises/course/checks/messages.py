"""The checkers of notebook 4: message passing and R-GCN."""

import torch

from course.checking import TaskFunction, assert_result
from course.checks.graph import build_small_graph

_X = torch.tensor([[1.0, 0], [3, 2], [6, 6], [8, 1]])


def check_average_neighbours(function: TaskFunction) -> None:
    assert_result(
        function,
        {"graph": build_small_graph(), "x": _X},
        expected=[[6, 6], [6, 6], [4, 1], [0, 0]],
        hints={
            "That is the sum. Reduce with the mean.": [[6, 6], [6, 6], [12, 3], [0, 0]],
            "That is the input. Give the field that the reduce function wrote.": _X,
        },
        grad_argument="x",
    )


def check_compute_edge_norm(function: TaskFunction) -> None:
    assert_result(
        function,
        {"graph": build_small_graph()},
        expected=[0.5, 0.5, 1, 1, 1],
        hints={
            "These are the counts. Give 1 / count.": [2, 2, 1, 1, 1],
            "That is 1 / in-degree. Count each relation separately.": [1 / 3] * 3 + [1, 1],
            "You counted the edges of each source. Count those of each destination.": [1] * 5,
        },
    )


def check_apply_rgcn(function: TaskFunction) -> None:
    # Relation 0 copies the first coordinate to the second, and relation 1 multiplies by 10.
    weights = torch.tensor([[[0.0, 1], [0, 0]], [[10, 0], [0, 10]]])
    norm = torch.tensor([0.5, 0.5, 1, 1, 1])
    assert_result(
        function,
        {"graph": build_small_graph(), "x": _X, "weights": weights, "norm": norm},
        expected=[[60, 60], [0, 6], [80, 12], [0, 0]],
        hints={
            "The norm is left out.": [[60, 60], [0, 6], [80, 14], [0, 0]],
            "The norm averages already, so reduce with the sum.": [
                [60, 60], [0, 6], [80 / 3, 4], [0, 0],
            ],
            "The matrices are transposed: a message is x[u] @ W, not W @ x[u].": [
                [60, 60], [6, 0], [81, 10], [0, 0],
            ],
            "A message starts from the source's features, not the destination's.": [
                [10, 0], [0, 3], [60, 66], [0, 0],
            ],
        },
        grad_argument="weights",
    )  # fmt: skip


def check_combine_bases(function: TaskFunction) -> None:
    bases = torch.tensor([[[1.0, 0], [0, 1]], [[0, 1], [0, 0]]])
    assert_result(
        function,
        {"coefficients": torch.tensor([[1.0, 0], [2, 3], [0, -1]]), "bases": bases},
        expected=[[[1, 0], [0, 1]], [[2, 3], [0, 2]], [[0, -1], [0, 0]]],
        hints={
            "Each matrix is transposed.": [[[1, 0], [0, 1]], [[2, 0], [3, 2]], [[0, 0], [-1, 0]]]
        },
        grad_argument="coefficients",
    )
