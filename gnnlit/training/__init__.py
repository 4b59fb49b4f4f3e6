"""Hyperparameter recipes, training objectives and the training loop.

In tensor shapes, N is the number of entities, B the batch size and H the embedding dimension.
"""

import gnnlit.parts  # noqa: F401 (it registers the built-in parts and their settings)
from gnnlit.training.recipes import GraphStatistics, resolve_settings
from gnnlit.training.trainer import Trainer, create_trainer

__all__ = ["GraphStatistics", "Trainer", "create_trainer", "resolve_settings"]
