"""The recipe `best`. docs/training.md gives the reasons for its values."""

import math
from typing import Any

from gnnlit.nn import Decoder
from gnnlit.settings import Settings
from gnnlit.training.recipes.default import select_default_values
from gnnlit.training.recipes.statistics import GraphStatistics, clamp, compute_ramp


def select_best_values(requested: Settings, statistics: GraphStatistics) -> dict[str, Any]:
    """Return the default hyperparameters, with ComplEx, a larger dimension and more epochs."""
    explicit_values = requested.get_explicit_values()
    epoch_cost = statistics.entity_count * statistics.query_count
    overrides: dict[str, Any] = {
        "decoder": "complex",
        "epochs": round(clamp(15_500 / math.cbrt(epoch_cost), 8, 80)),
        "cases": 24_000,
        "shortlist": 128,
    }
    settings = requested.with_values(**overrides | explicit_values)
    values = select_default_values(settings, statistics) | overrides
    if not Decoder.get_registered_class(settings.decoder).is_linear_in_relation:
        return values  # the rest was tuned for the bilinear decoders
    values["dim"] = 512 if statistics.is_dense else 256  # a sparse graph gains nothing from more
    values["learning_rate"] = min(values["learning_rate"], 0.03)
    if not explicit_values.get("negatives", values.get("negatives")):
        # With few relations, relation prediction is too easy to be a useful auxiliary task.
        difficulty = compute_ramp(statistics.relation_count, zero_at=60, one_at=140)
        values["relation_loss"] = round(0.5 * difficulty, 4)
    return values
