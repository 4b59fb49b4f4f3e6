"""The validation schedule and early stopping of the recipes `default`, `fast` and `best`."""

import math

from gnnlit.settings import Settings
from gnnlit.training.recipes.statistics import clamp

MIN_PATIENCE = 2  # a single worse validation is often noise that the learning rate decay removes
MAX_PATIENCE = 4
# The fewest validations with which a run can stop early: the best, the stale ones, and the last.
MIN_VALIDATION_COUNT = MIN_PATIENCE + 2


def select_validation_schedule(requested: Settings, recipe_epoch_count: int) -> dict[str, int]:
    """Return `validate_every` and `patience`: stop after half a run without a better MRR.

    With the usual four validations, a run ends after the third if the first is still the best.
    The learning rate has halved by then, so a run that only needs the decay to improve continues.

    Args:
        requested: Its explicit `epochs` and `validate_every` take precedence.
        recipe_epoch_count: The recipe's number of epochs.
    """
    explicit_values = requested.get_explicit_values()
    epoch_count = explicit_values.get("epochs", recipe_epoch_count)
    interval = explicit_values.get("validate_every", _select_validation_interval(epoch_count))
    validation_count = math.ceil(epoch_count / interval)
    patience = clamp(validation_count // 2, MIN_PATIENCE, MAX_PATIENCE)
    return {"validate_every": interval, "patience": patience}


def _select_validation_interval(epoch_count: int) -> int:
    """Return the epochs between validations: about a quarter of `epoch_count`, and at least 1.

    It is rounded up, unless fewer than `MIN_VALIDATION_COUNT` validations would remain.
    """
    max_interval = (epoch_count - 1) // (MIN_VALIDATION_COUNT - 1)
    return max(1, min(math.ceil(epoch_count / MIN_VALIDATION_COUNT), max_interval))
