"""The checkers of notebook 7: a custom signal."""

from typing import Any

import numpy as np

from course.checking import TaskFunction, assert_result


class _FakeGraphIndex:
    """A fake of a signal's graph index, with one relation: 0, whose reciprocal is 1."""

    triples = ((0, 0, 3), (1, 0, 3), (2, 0, 4))

    def holds(self, heads: Any, relations: Any, tails: Any) -> np.ndarray:
        directed_triples = {*self.triples, *((tail, 1, head) for head, _, tail in self.triples)}
        return np.vectorize(lambda *triple: triple in directed_triples)(heads, relations, tails)

    def reciprocal(self, relations: Any) -> Any:
        return 1 - relations

    def __repr__(self) -> str:
        return f"the facts {self.triples}, where relation 1 is the reciprocal of 0"


def _build_vote_arguments(*triples: tuple[int, int, int]) -> dict[str, Any]:
    """Build a vote task's arguments. Cities 0 to 2 are neighbours; countries 3 and 4 have none."""
    neighbours = np.array([[1, 2], [0, 2], [0, 1], [-1, -1], [-1, -1]])
    columns = zip(("heads", "relations", "tails"), np.array(triples).T, strict=True)
    return {"known": _FakeGraphIndex(), "neighbours": neighbours, **dict(columns)}


def check_find_nearest_neighbours(function: TaskFunction) -> None:
    assert_result(
        function,
        {"points": np.array([[0.0, 0], [1, 0], [3, 0], [3, 4]]), "k": 2},
        expected=[[1, 2], [0, 2], [1, 0], [2, 1]],
        hints={
            "A point is not its own neighbour.": [[0, 1], [1, 0], [2, 1], [3, 2]],
            "These are the distances. Give the rows: argsort.": [
                [1, 3], [1, 2], [2, 3], [4, 20**0.5],
            ],
            "These are the farthest.": [[3, 2], [3, 2], [3, 0], [0, 1]],
        },
    )  # fmt: skip


def check_compute_votes(function: TaskFunction) -> None:
    assert_result(
        function,
        _build_vote_arguments((2, 0, 3), (2, 0, 4), (0, 0, 3)),
        expected=[1, 0, 0.5],
        hints={
            "These are the counts. Give the fraction of the neighbours.": [2, 0, 1],
            "You asked whether the triple itself holds. Ask it of the head's neighbours.": [
                0,
                1,
                1,
            ],
            "You averaged over the triples. Average over the neighbours, axis=1.": [2 / 3, 1 / 3],
            "Nobody voted. Did you take the tail's neighbours, and not the head's?": [0, 0, 0],
        },
    )


def check_compute_bidirectional_votes(function: TaskFunction) -> None:
    assert_result(
        function,
        _build_vote_arguments((2, 0, 3), (3, 1, 0), (4, 1, 2)),
        expected=[[1, 0], [0, 0.5], [0, 0]],
        hints={
            "Read backwards, a triple has its ends swapped and the reciprocal relation.": [
                [1, 0], [0, 0], [0, 0],
            ],
            "The head's votes come first.": [[0, 1], [0.5, 0], [0, 0]],
            "This is transposed. A row is a triple.": [[1, 0, 0], [0, 0.5, 0]],
        },
    )  # fmt: skip
