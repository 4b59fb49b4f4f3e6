"""A hyperparameter search within a time budget, which uses only the validation split."""

from gnnlit.experiments.tuning.study import Tuning, tune

__all__ = ["Tuning", "tune"]
