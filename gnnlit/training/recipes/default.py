"""The recipe `default`. It was tuned on validation data, and docs/training.md gives the reasons."""

import math
from typing import Any

from gnnlit.nn import Decoder
from gnnlit.settings import Settings
from gnnlit.training.recipes.statistics import (
    DENSE_TRIPLES_PER_ENTITY,
    GraphStatistics,
    clamp,
    compute_ramp,
)
from gnnlit.training.recipes.validation import select_validation_schedule

MIN_RERANKING_EPOCHS = 8
MAX_SHORTLIST = 128


def is_reranking_requested(requested: Settings) -> bool:
    """Return the explicit `evidence`; by default true, unless the run reproduces the paper."""
    reproduces_paper = (
        requested.recipe == "paper"
        or requested.baseline is not None
        or requested.protocol != "standard"
    )
    return requested.get_explicit_values().get("evidence", not reproduces_paper)


def select_default_values(requested: Settings, statistics: GraphStatistics) -> dict[str, Any]:
    """Return the default hyperparameters for the graph, and for the requested decoder and loss."""
    triples_per_entity = statistics.triple_count / statistics.entity_count
    density = compute_ramp(triples_per_entity, zero_at=2, one_at=DENSE_TRIPLES_PER_ENTITY)
    # An epoch costs entities · queries, so a cheap graph gets more of them.
    epoch_cost = statistics.entity_count * statistics.query_count
    # Where one link implies another, memorisation helps, so the regulariser is weaker.
    penalty = max(0.005, 0.11 * (1 - statistics.redundancy**2) ** 2)
    values: dict[str, Any] = {
        "epochs": round(clamp(9000 / math.cbrt(epoch_cost), 7, 60)),
        "batch_size": clamp(math.ceil(statistics.query_count / 24), 64, 2048),
        "penalty": round(penalty, 4),
        "learning_rate": round(0.02 + 0.02 * density, 4),
        "answer_weight": round(0.75 + 0.25 * density, 4),
        "gap_relations": 0 if statistics.is_dense else 8,
    }
    if is_reranking_requested(requested) and requested.recipe != "best":
        values |= _adjust_for_reranking(values, statistics)
    if requested.decoder == "conve":
        values |= _adjust_for_conve(values, statistics)
    if not Decoder.get_registered_class(requested.decoder).scores_by_product:
        values |= _adjust_for_distance_decoder(values, requested.decoder)
    if requested.loss not in ("softmax", "bce"):
        values["negatives"] = 32
    if requested.loss != "softmax":  # their gradients are smaller, and the penalty would dominate
        negative_count = requested.get_explicit_values().get("negatives", values.get("negatives"))
        values["penalty"] = round(values["penalty"] / 30, 6) if negative_count else 0.0
    return values | select_validation_schedule(requested, values["epochs"])


def _adjust_for_reranking(values: dict[str, Any], statistics: GraphStatistics) -> dict[str, Any]:
    """Return overrides for a decoder that only retrieves candidates: smaller, with fewer epochs."""
    epoch_count = max(MIN_RERANKING_EPOCHS, round(0.6 * values["epochs"]))
    overrides: dict[str, Any] = {
        "dim": 256 if statistics.is_dense else 128,
        "epochs": epoch_count,
        "learning_rate": 0.04,
        "cases": clamp(round(0.6 * statistics.triple_count), 6000, 16_000),
    }
    if statistics.is_dense:
        overrides |= _adjust_for_dense_graph_cost(values["penalty"], epoch_count, statistics)
    return overrides


def _adjust_for_dense_graph_cost(
    penalty: float, epoch_count: int, statistics: GraphStatistics
) -> dict[str, Any]:
    """Interpolate `dropout`, `penalty` and `shortlist` between a small and a large dense graph.

    The larger the graph, the lower its `epoch_count`. In few epochs dropout only slows learning, so
    a stronger penalty replaces it. A small graph can afford the longest shortlist; a large one
    halves it, and halves it again if queries have few answers, since more rank no better.
    """
    cost = compute_ramp(epoch_count, zero_at=2 * MIN_RERANKING_EPOCHS, one_at=MIN_RERANKING_EPOCHS)
    answer_scarcity = compute_ramp(statistics.mean_answer_count, zero_at=10, one_at=6)
    return {
        "dropout": round((1 - cost) * Settings.model_fields["dropout"].default, 4),
        "penalty": round((1 + 0.3 * cost) * penalty, 4),
        "shortlist": round(MAX_SHORTLIST / 2 ** (cost * (1 + answer_scarcity))),
    }


def _adjust_for_distance_decoder(values: dict[str, Any], decoder_name: str) -> dict[str, Any]:
    """Return overrides that weaken regularisation for a distance decoder, such as TransE.

    A distance grows only linearly with the embeddings, whose norms must be free to grow.
    """
    overrides = {"dropout": 0.0, "penalty": round(values["penalty"] / 100, 6)}
    if decoder_name == "boxe":  # it has no matrix product, so a score costs ten times as much
        overrides["dim"] = 96
    return overrides


def _adjust_for_conve(values: dict[str, Any], statistics: GraphStatistics) -> dict[str, Any]:
    """Return ConvE's overrides: it needs more steps, and batch norm cancels an input penalty."""
    overrides = {
        "dim": 200,
        "epochs": max(values["epochs"], 8),
        "batch_size": min(values["batch_size"], 1024),
        "learning_rate": 0.02,
        "network_learning_rate": 0.004,
    }
    if statistics.is_dense:
        return overrides | {
            "regulariser": "query",
            "penalty": round(0.62 * values["penalty"], 4),
            "projection_dropout": 0.05,
        }
    return overrides | {
        "penalty": round(0.3 * values["penalty"], 4),
        "weight_decay": 1.0,
        "answer_weight": 0.9,
        "gap_relations": 32,
    }
