"""The checkers of notebook 2: DistMult, the 1-N loss and filtered ranks."""

from math import log

import torch

from course.checking import TaskFunction, assert_result

_HEADS = torch.tensor([[1.0, 2], [0, -1]])
_RELATIONS = torch.tensor([[3.0, -1], [2, 2]])


def check_score_distmult(function: TaskFunction) -> None:
    assert_result(
        function,
        {"heads": _HEADS, "relations": _RELATIONS, "tails": torch.tensor([[2.0, 1], [5, 3]])},
        expected=[4, -6],
        hints={
            "The products are right. Now sum each row.": [[6, -2], [0, -6]],
            "You summed over the triples. Sum over the coordinates, dim=1.": [6, -8],
            "You summed everything. Each triple needs its own score.": -2,
        },
        grad_argument="heads",
    )


def check_score_all_tails(function: TaskFunction) -> None:
    entities = torch.tensor([[2.0, 1], [5, 3], [0, 1]])
    assert_result(
        function,
        {"heads": _HEADS, "relations": _RELATIONS, "entities": entities},
        expected=[[4, 9, -2], [-2, -6, -2]],
        hints={
            "This is transposed. A row is a query, and a column an entity.": [
                [4, -2], [9, -6], [-2, -2],
            ],
            "The relation is left out of the query.": [[4, 11, 2], [-1, -3, -1]],
        },
        grad_argument="entities",
    )  # fmt: skip


def check_compute_one_to_n_loss(function: TaskFunction) -> None:
    # The two answers have the probabilities 1/2 and 1/8.
    scores = torch.tensor([[1.0, 2, 1], [1, 3, 4]]).log()
    assert_result(
        function,
        {"scores": scores, "answers": torch.tensor([1, 0])},
        expected=log(4),
        hints={
            "The sign is wrong: a loss falls as the answer becomes likelier.": -log(4),
            "Take the mean over the queries, not the sum.": log(16),
            "These are the losses of the queries. Take their mean.": [log(2), log(8)],
            "Take the logarithm of each probability.": -5 / 16,
            "The softmax runs over the entities (dim=1), not over the queries.": log(5) / 2,
        },
        grad_argument="scores",
    )
    large_scores = {"scores": torch.tensor([[500.0, 500]]), "answers": torch.tensor([0])}
    assert_result(function, large_scores, expected=log(2))


def check_compute_filtered_rank(function: TaskFunction) -> None:
    scores = torch.tensor([-1.0, -2, -3, -4, -5, -6, -7, -8])
    assert_result(
        function,
        {"scores": scores, "answer": 3, "known_answers": [0, 1, 3]},
        expected=2,
        hints={
            "This is the raw rank. Other known answers must not count as negatives. (Setting "
            "their scores to 0 does not remove them, since scores can be negative.)": 4,
            "Ranks start at 1.": 1,
            "A higher score is better.": 5,
            "The answer is among `known_answers`, and you filtered it out too.": 6,
        },
    )
    assert_result(
        function,
        {"scores": torch.tensor([1.0, 1, 1, 1, 1]), "answer": 2, "known_answers": [2, 4]},
        expected=2.5,
        hints={
            "The answer wins every tie, so a model that gives all the same score is perfect. "
            "Count half of the tied negatives.": 1,
            "The answer loses every tie. Count half of the tied negatives.": 4,
            "A tie counts half, but neither with the answer itself nor with a known one.": 3,
        },
    )
