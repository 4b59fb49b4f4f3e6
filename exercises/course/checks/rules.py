"""The checkers of notebook 6: procedural rules."""

import torch

from course.checking import CheckFailed, TaskFunction, assert_result, call_task

_RULES = [("warping", "fan", 1.0), ("warping", "speed", 1.0), ("gaps", "fan", 1.0)]


def check_build_chained_triples(function: TaskFunction) -> None:
    for shortcut in (False, True):
        result = call_task(function, {"rules": list(_RULES), "shortcut": shortcut})
        if hint := _diagnose_chain_error([tuple(row) for row in result], shortcut):
            raise CheckFailed(
                f"{hint}\n\n  {function.__name__}({_RULES}, {shortcut})\n  gave {result}"
            )


def _diagnose_chain_error(triples: list[tuple], shortcut: bool) -> str | None:
    """Return a hint on the first error in `triples` as chains of `_RULES`, or None if correct."""
    if not all(len(row) == 3 and row[1] in ("implies", "quantifies") for row in triples):
        return 'Each row should be (head, "implies", tail) or (head, "quantifies", tail).'
    direct = {(quality, "implies", parameter) for quality, parameter, _ in _RULES}
    if direct & set(triples) != (direct if shortcut else set()):
        return "Each (quality, implies, parameter) should be there if `shortcut`, and only then."
    implied = [
        (quality, node)
        for quality, relation, node in set(triples) - direct
        if relation == "implies"
    ]
    quantified = [
        (node, parameter) for node, relation, parameter in triples if relation == "quantifies"
    ]
    paths = [
        (quality, "implies", parameter)
        for quality, node in implied
        for start, parameter in quantified
        if start == node
    ]
    if not direct <= set(paths):
        return "Each rule needs a path quality → node → parameter, in that direction."
    if len({node for _, node in implied}) < len(_RULES):
        return "Rules with equal values share a node, so their paths cross. Give each its own."
    triples_per_rule = 3 if shortcut else 2
    if len(triples) != len(_RULES) * triples_per_rule:
        return f"There are too many triples: each rule should give {triples_per_rule}."
    return None


def check_sum_tail_vectors(function: TaskFunction) -> None:
    # The edges 0 → 1 and 1 → 2 have the lengths 5 and 2.
    vectors = torch.tensor([[0.0, 0], [3, 4], [3, 2], [9, 9]])
    assert_result(
        function,
        {"vectors": vectors, "sources": torch.tensor([0, 1]), "destinations": torch.tensor([1, 2])},
        expected=[21, 24],
        hints={
            "Each tail should be weighted by its distance from the edge's source.": [6, 6],
            "The distance is squared. Take its root.": [87, 108],
            "That is the mean. The method takes the sum.": [10.5, 12],
            "You summed the sources' vectors. Sum the destinations'.": [6, 8],
            "Each edge has a distance of its own: give the norm a dim.": [6 * 29**0.5] * 2,
        },
    )


def check_compute_matches_at_k(function: TaskFunction) -> None:
    # The most similar are 1, 0, 0 (a tie with 1) and 2. The nearest are 1, 0, 1 and 2.
    similarity = torch.tensor([[9.0, 5, 3, 0], [5, 9, 3, 1], [3, 3, 9, 2], [0, 1, 2, 9]])
    arguments = {
        "similarity": similarity,
        "points": torch.tensor([[0.0, 0], [1, 0], [3, 0], [7, 0]]),
    }
    assert_result(
        function,
        arguments | {"k": 1},
        expected=0.75,
        hints={
            "Either a quality counts as its own neighbour, or a tie goes to the later one.": 1,
            "Take the mean over the qualities, not the sum.": 3,
            "The best are those of highest similarity, and of lowest distance.": 0,
        },
    )
    assert_result(
        function,
        arguments | {"k": 2},
        expected=2,
        hints={
            "Compare the two as sets, in any order.": 1.5,
            "Do not divide by k: the score runs from 0 to k.": 1,
        },
    )
