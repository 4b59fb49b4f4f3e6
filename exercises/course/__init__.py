"""The notebooks' shared code: the checker, a small graph, short training runs and plots."""

from course import plots
from course.checking import CheckFailed
from course.checks import check
from course.data import load_europe, to_identifier_frame
from course.runs import ablate, select_workload, train

__all__ = [
    "CheckFailed",
    "ablate",
    "check",
    "load_europe",
    "plots",
    "select_workload",
    "to_identifier_frame",
    "train",
]
