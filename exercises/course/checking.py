"""Running a student's function on a small test case, and diagnosing a wrong result."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

TaskFunction = Callable[..., Any]


class CheckFailed(AssertionError):
    """A student's function is wrong. The message is a hint for the student."""

    def _render_traceback_(self) -> list[str]:
        """Return the lines that Jupyter shows instead of the checker's stack frames."""
        return [f"✗ {self}"]


def assert_result(
    function: TaskFunction,
    arguments: Mapping[str, Any],
    expected: Any,
    hints: Mapping[str, Any] | None = None,
    *,
    grad_argument: str | None = None,
) -> None:
    """Raise `CheckFailed` unless `function` returns `expected` for `arguments`.

    Args:
        function: The student's function.
        arguments: Its arguments in positional order. The keys appear in messages.
        expected: The correct result, as numbers in any form that `torch.as_tensor` accepts.
        hints: Maps the hint for each common mistake to the result that the mistake produces.
        grad_argument: An argument that the result must be differentiable with respect to.
    """
    copied_arguments = copy.deepcopy(dict(arguments))
    if grad_argument:
        copied_arguments[grad_argument].requires_grad_()
    result = call_task(function, copied_arguments)
    actual = _convert_result_to_tensor(function, result)
    expected = torch.as_tensor(expected, dtype=torch.float64)
    if not _is_close(actual, expected):
        matching_hints = (hint for hint, wrong in (hints or {}).items() if _is_close(actual, wrong))
        hint = next(matching_hints, _describe_mismatch(actual, expected))
        raise CheckFailed(
            f"{hint}\n\n{_format_call(function, arguments)}\n"
            f"  gave         {_format_value(actual)}\n  should give  {_format_value(expected)}"
        )
    if grad_argument and not getattr(result, "requires_grad", False):
        raise CheckFailed(
            f"The values are right, but no gradient reaches `{grad_argument}`, so nothing could be "
            "learned. Stay in PyTorch: no .item(), .detach() or torch.tensor(...)."
        )


def call_task(function: TaskFunction, arguments: Mapping[str, Any]) -> Any:
    """Return the result of a student's `function` for the positional `arguments`.

    Raises:
        CheckFailed: It is still a stub, returns None, or mutates an argument.
    """
    name = function.__name__
    snapshots = {key: _take_snapshot(value) for key, value in arguments.items()}
    try:
        result = function(*arguments.values())
    except NotImplementedError:
        raise CheckFailed(f"{name} is not written yet. Replace its `raise` line.") from None
    except Exception as error:
        error.add_note(f"The checker called\n{_format_call(function, arguments)}")
        raise
    if result is None:
        raise CheckFailed(f"{name} gave None. Is a `return` missing?")
    for key, value in arguments.items():
        if _take_snapshot(value) != snapshots[key]:
            copy_remedy = "on a .clone()" if isinstance(value, Tensor) else "on a .copy()"
            remedy = "inside `with graph.local_scope():`" if _is_graph(value) else copy_remedy
            raise CheckFailed(f"{name} changed its argument `{key}`. Work {remedy}.")
    return result


def _convert_result_to_tensor(function: TaskFunction, result: Any) -> Tensor:
    """Convert the `result` of `function` to a float64 tensor, or raise if it is not numeric."""
    try:
        return torch.as_tensor(result).detach().double()
    except (TypeError, ValueError, RuntimeError):
        raise CheckFailed(f"{function.__name__} should give numbers, not {result!r}.") from None


def _is_close(actual: Tensor, expected: Any) -> bool:
    """Return whether the shapes are equal, and the values within 0.001. NaN equals NaN."""
    expected = torch.as_tensor(expected, dtype=torch.float64)
    return actual.shape == expected.shape and actual.allclose(expected, atol=1e-3, equal_nan=True)


def _describe_mismatch(actual: Tensor, expected: Tensor) -> str:
    """Return a generic hint: a wrong shape, non-finite values, or else just wrong values."""
    if actual.shape != expected.shape:
        return (
            f"The result has the shape {list(actual.shape)}, and should have "
            f"{list(expected.shape)}."
        )
    if (~actual.isfinite() & expected.isfinite()).any():
        return "The result holds NaN or infinity. Look for a missing value, an overflow or 0 / 0."
    return "The values are wrong. This case is small enough to work through on paper."


def _is_graph(value: Any) -> bool:
    return hasattr(value, "ndata")


def _take_snapshot(value: Any) -> str:
    """Serialise `value`, with a graph's node and edge data, so that a mutation can be detected."""
    fields = [dict(value.ndata), dict(value.edata)] if _is_graph(value) else []
    return _format_value(value) + repr(fields)


def _format_call(function: TaskFunction, arguments: Mapping[str, Any]) -> str:
    """Format a call of `function`, with one argument on each line."""
    lines = "".join(f"      {key} = {_format_value(value)},\n" for key, value in arguments.items())
    return f"  {function.__name__}(\n{lines}  )"


def _format_value(value: Any) -> str:
    """Format a DGL graph as its typed edges, and an array or a tensor as nested lists."""
    if _is_graph(value):
        edges = zip(*value.edges(), value.edata["relation"], strict=True)
        return f"{value.num_nodes()} nodes with " + ", ".join(f"{u} -{r}→ {v}" for u, v, r in edges)
    if isinstance(value, np.ndarray):
        return repr(value.tolist())
    if isinstance(value, Tensor):
        rounded = value.detach().double().round(decimals=4).tolist()
        return repr(rounded).replace(".0,", ",").replace(".0]", "]")
    return repr(value)
