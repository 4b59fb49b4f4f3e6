"""The recipe `fast`."""

import math
from typing import Any

from gnnlit.evidence import Signal
from gnnlit.settings import Settings
from gnnlit.training.recipes.default import select_default_values
from gnnlit.training.recipes.statistics import GraphStatistics
from gnnlit.training.recipes.validation import MIN_VALIDATION_COUNT, select_validation_schedule

# The most expensive signals, which are largely redundant with the others.
EXCLUDED_SIGNALS = ("classes", "kin", "topics", "values", "profile", "text", "words")
MIN_VALIDATION_SAMPLE_SIZE = 2000


def select_fast_values(requested: Settings, statistics: GraphStatistics) -> dict[str, Any]:
    """Return hyperparameters for a small decoder, few epochs, a short list and fewer signals.

    The reranker recovers most of the accuracy that the decoder loses.
    """
    values = select_default_values(requested, statistics)
    epoch_count = requested.get_explicit_values().get("epochs", math.ceil(0.35 * values["epochs"]))
    values |= select_validation_schedule(requested, epoch_count)
    if epoch_count < MIN_VALIDATION_COUNT:  # too short to stop early, so one validation is enough
        values["validate_every"] = epoch_count
    validation_count = math.ceil(epoch_count / values["validate_every"])
    values |= {
        "epochs": epoch_count,
        "validation_triples": _select_validation_sample_size(statistics, validation_count),
        "shortlist": 32,
        "cases": 6000,
        "signals": tuple(name for name in Signal.registry if name not in EXCLUDED_SIGNALS),
    }
    if requested.decoder in ("distmult", "complex"):
        values |= {"dim": 64, "learning_rate": 0.06}
    return values


def _select_validation_sample_size(statistics: GraphStatistics, validation_count: int) -> int:
    """Return a sample size at which all validations together rank the validation split once.

    Returns:
        0, which means the whole split, if the sample would be more than half of it.
    """
    sample_size = max(MIN_VALIDATION_SAMPLE_SIZE, statistics.valid_count // validation_count)
    return sample_size if 2 * sample_size <= statistics.valid_count else 0
