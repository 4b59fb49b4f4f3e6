"""Reuse of the encoder's output across training steps."""

from typing import TYPE_CHECKING

from torch import Tensor

from gnnlit.nn import Model

if TYPE_CHECKING:
    from dgl import DGLGraph


class CachedEncoder:
    """Runs the encoder every `interval` steps, and reuses its residual in the steps between.

    The residual, the encoder's output minus the embeddings, changes slowly.
    """

    def __init__(self, interval: int) -> None:
        self.interval = interval
        self.clear_cache()

    def clear_cache(self) -> None:
        """Drop the cached residual. Each epoch does so, and a checkpoint need not store it."""
        self.step_count = 0
        self.residual: Tensor | None = None

    def encode_entities(self, model: Model, graph: "DGLGraph") -> Tensor:
        """Return the encoded entities [N, H]: exact if due, else embeddings + cached residual."""
        is_due = self.step_count % self.interval == 0
        self.step_count += 1
        if self.residual is not None and not is_due:
            return model.entities + self.residual
        entities = model(graph)
        if self.interval > 1:
            self.residual = entities.detach() - model.entities.detach()
        return entities
