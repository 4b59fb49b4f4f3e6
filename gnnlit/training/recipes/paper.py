"""The recipe `paper`."""

from typing import Any

from gnnlit.nn import Decoder
from gnnlit.settings import Settings
from gnnlit.training.recipes.statistics import GraphStatistics


def select_paper_values(requested: Settings, statistics: GraphStatistics) -> dict[str, Any]:
    """Return LiteralE's published hyperparameters (Kristiadi et al. 2019, section 5.3)."""
    return {
        "encoder": "lookup",
        "dim": 200 * Decoder.get_registered_class(requested.decoder).parts,
        "init": "xavier",
        "modalities": ("numbers",),
        "literal_encoding": "minmax",
        "loss": "bce",
        "label_smoothing": 0.0 if requested.negatives else 0.1,
        "penalty": 0.0,
        "relation_loss": 0.0,
        "dropout": 0.2,
        "answer_weight": 0.0,
        "answer_sampling": 0.0,
        "learning_rate": 0.001,
        "network_learning_rate": 0.001,
        "decay": 0.0,
        "batch_size": 128,
        "epochs": 1000 if requested.decoder == "conve" else 100,
        "validate_every": 3,
    }
