"""The checkers: a module for each notebook, with a function `check_f` for each task `f`."""

from course.checking import CheckFailed, TaskFunction
from course.checks import ablations, distmult, gate, graph, messages, rules, signals, trust

_MODULES = (graph, distmult, gate, messages, ablations, rules, signals, trust)


def check(function: TaskFunction) -> None:
    """Run the checker named after `function`. Print a tick, or raise `CheckFailed` with a hint."""
    name = getattr(function, "__name__", "")
    checkers = (getattr(module, f"check_{name}", None) for module in _MODULES)
    if not (checker := next(filter(None, checkers), None)):
        raise CheckFailed("Give check the task's function itself, under its original name.")
    checker(function)
    print(f"✓ {name} is right.")
