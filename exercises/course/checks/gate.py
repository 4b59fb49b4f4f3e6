"""The checkers of notebook 3: the LiteralE gate."""

from math import atanh, log

import torch

from course.checking import TaskFunction, assert_result

# For an entity with the literal 1, these give z = [1/4, 1/2] and h = [0.8, 0].
_WEIGHTS = {
    "w_z": torch.tensor([[1.0, 0], [0, 0], [-log(3), 2]]),
    "b_z": torch.tensor([-2.0, -2]),
    "w_h": torch.tensor([[0.0, 1], [0, 1], [atanh(0.8), 0]]),
    "b_h": torch.tensor([0.0, -6]),
}
_ENTITY = {"e": torch.tensor([[2.0, 4]]), "literals": torch.tensor([[1.0]])}


def check_apply_affine(function: TaskFunction) -> None:
    weight = torch.tensor([[1.0, 0], [0, 10], [100, 200]])
    bias = torch.tensor([0.5, -0.5])
    assert_result(
        function,
        _ENTITY | {"weight": weight, "bias": bias},
        expected=[[102.5, 239.5]],
        hints={
            "The embedding comes first, and then the literals.": [[401.5, 819.5]],
            "The bias is missing.": [[102, 240]],
        },
        grad_argument="weight",
    )


def check_apply_gate(function: TaskFunction) -> None:
    assert_result(
        function,
        _ENTITY | _WEIGHTS,
        expected=[[1.7, 2]],
        hints={
            "z and 1 - z are swapped. At z = 0 the gate is closed, and gives e.": [[1.1, 2]],
            "h needs its tanh.": [[1.5 + atanh(0.8) / 4, 2]],
            "That is z ⊙ h. Add what is kept of e.": [[0.2, 0]],
            "e is weighted too, by 1 - z.": [[2.2, 4]],
        },
        grad_argument="w_z",
    )


def check_compute_logit(function: TaskFunction) -> None:
    assert_result(
        function,
        {"gate_value": 0.2},
        expected=-log(4),
        hints={
            "That gives 1 - gate_value. A closed gate has a negative bias.": log(4),
            "That inverts exp. Solve 1 / (1 + exp(-b)) = gate_value.": log(0.2),
        },
    )
    assert_result(function, {"gate_value": 0.5}, expected=0)
