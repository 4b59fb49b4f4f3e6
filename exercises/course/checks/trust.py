"""The checkers of notebook 8: calibration, faithfulness and audits."""

import numpy as np

from course.checking import TaskFunction, assert_result


def check_compute_reliability_curve(function: TaskFunction) -> None:
    estimates = np.array([0.8, 0.1, 0.3, 1, 0.9, 0.2])
    is_true = np.array([0, 0, 1, 1, 1, 0], bool)
    assert_result(
        function,
        {"estimates": estimates, "is_true": is_true, "bin_count": 3},
        expected=[[0.2, 1 / 3], [0.9, 2 / 3]],
        hints={
            "An estimate of 1 belongs to the last bin, and not to one of its own.": [
                [0.2, 1 / 3], [0.85, 0.5], [1, 1],
            ],
            "An estimate of 1 was dropped. It is in the last bin.": [[0.2, 1 / 3], [0.85, 0.5]],
            "Leave out the empty bins.": [[0.2, 1 / 3], [np.nan, np.nan], [0.9, 2 / 3]],
            "Take the mean of each bin's estimates, not its middle.": [
                [1 / 6, 1 / 3], [5 / 6, 2 / 3],
            ],
            "The mean estimate comes first.": [[1 / 3, 0.2], [2 / 3, 0.9]],
        },
    )  # fmt: skip


def check_compute_posterior_if_unrecorded(function: TaskFunction) -> None:
    # Of 100 peers, 40 have the record and 50 the fact. So 10 of the other 60 have the fact.
    assert_result(
        function,
        {"recorded_fraction": 0.4, "completeness": 0.8},
        expected=1 / 6,
        hints={
            "That is the fraction of all peers that have the fact. This one has no record.": 0.5,
            "That is the fraction of all peers. Divide by the fraction that has no record.": 0.1,
            "More peers have the fact than the record: recorded_fraction / completeness.": 0.08
            / 0.6,
        },
    )
    assert_result(function, {"recorded_fraction": 0.8, "completeness": 0.8}, expected=1)


def check_remove_triples(function: TaskFunction) -> None:
    triples = [[0, 0, 1], [0, 1, 2], [3, 0, 1]]
    assert_result(
        function,
        {"triples": triples, "cited": [[0, 0, 1], [5, 0, 1], [0, 0, 1]]},
        expected=triples[1:],
        hints={
            "These are the cited facts. Give the others.": triples[:1],
            "Nothing was removed. Compare whole facts, each as a list.": triples,
        },
    )


def check_compute_precision_at_k(function: TaskFunction) -> None:
    probabilities = np.array([0.9, 0.1, 0.5, 0.3])
    is_wrong = np.array([0, 1, 1, 0], bool)
    assert_result(
        function,
        {"probabilities": probabilities, "is_wrong": is_wrong},
        expected=[1, 1 / 2, 2 / 3, 1 / 2],
        hints={
            "The most suspect fact has the lowest probability.": [0, 1 / 2, 1 / 3, 1 / 2],
            "Sort the facts by their probability first.": [0, 1 / 2, 2 / 3, 1 / 2],
            "That is the recall. Divide by k, not by the number of wrong facts.": [0.5, 0.5, 1, 1],
            "These are the counts. Divide each by its k.": [1, 1, 2, 2],
        },
    )
