"""The checkers of notebook 5: the shuffled-literals control and paired differences."""

from math import nan

import torch

from course.checking import CheckFailed, TaskFunction, assert_result, call_task


def check_shuffle_columns(function: TaskFunction) -> None:
    """Check that `function` permutes the values of each column at random, and moves no NaN."""
    numbers = torch.arange(40.0)[:, None] + torch.tensor([0, 100])
    numbers[:5, 0] = numbers[-5:, 1] = nan
    result = call_task(function, {"numbers": numbers})
    if not isinstance(result, torch.Tensor) or result.shape != numbers.shape:
        raise CheckFailed("The result should be a tensor of the same shape as `numbers`.")
    if not torch.equal(result.isnan(), numbers.isnan()):
        raise CheckFailed(
            "The missing values moved. The control must keep who has which attribute, so permute "
            "only the values that are present."
        )
    before = numbers.nan_to_num(-1)
    after = result.nan_to_num(-1)
    if not torch.equal(before.sort(0).values, after.sort(0).values):
        raise CheckFailed("Each column should hold the values that it had, each of them once.")
    if ((before == after).sum(0) > 20).any():
        raise CheckFailed("Most values of a column are where they were. Shuffle every column.")
    steps = after[5:-5].diff(dim=0)
    if (steps.abs() == 1).float().mean() > 0.5:
        raise CheckFailed("Values that were next to each other still are. Use torch.randperm.")


def check_compute_paired_gain(function: TaskFunction) -> None:
    # The differences in reciprocal rank are 1/2, 1/2, 1/2 and -1/2: their deviation is 1/2.
    ranks = {"ranks": torch.tensor([1.0, 1, 1, 2]), "baseline": torch.tensor([2.0, 2, 2, 1])}
    assert_result(
        function,
        ranks,
        expected=[0.25, 0.5],
        hints={
            "The sign is wrong. A lower rank is better: compare 1 / rank.": [-0.25, 0.5],
            "These are differences in rank. MRR is the mean of 1 / rank.": [-0.5, 1],
            "That is one standard error. The margin is two.": [0.25, 0.25],
            "Divide the standard deviation by the square root of the count.": [0.25, 1],
            "Use the sample's standard deviation, with n - 1, as Tensor.std does.": [0.25, 0.433],
            "The samples are paired. Subtract first, and then take the deviation.": [0.25, 0.3536],
        },
    )
