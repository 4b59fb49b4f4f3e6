"""MT-KGNN's objective: 1-N training, with attribute regression as an auxiliary task."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import torch
from torch import Tensor
from torch.nn import functional

from gnnlit.nn import Model
from gnnlit.training.objectives.batches import Batch
from gnnlit.training.objectives.one_to_n import OneToNObjective, compute_batch_loss

REGRESSION_ONLY_STEPS = 4  # at the end of each epoch


@dataclass(frozen=True)
class RegressionOnlyBatch(Batch):
    """A batch that trains attribute regression, and not link prediction."""


class MultitaskObjective(OneToNObjective):
    """The 1-N loss plus the error of regressing the numeric attributes of a batch's entities."""

    def __len__(self) -> int:
        """Return the number of batches in an epoch, the regression-only ones included."""
        return len(self.batches) + min(REGRESSION_ONLY_STEPS, len(self.batches))

    def __iter__(self) -> Iterator[Batch]:
        """Yield an epoch of ordinary batches, then a few that train only the regression."""
        yield from self.batches
        for batch in islice(self.batches, REGRESSION_ONLY_STEPS):
            yield RegressionOnlyBatch(**vars(batch))

    def compute_loss(self, model: Model, batch: Batch) -> Tensor:
        """Return the attribute regression loss, plus the 1-N loss unless `batch` excludes it."""
        assert model.attribute_regressor is not None
        entities = model(self.inputs.graph)
        entity_ids = torch.stack([batch.heads, batch.tails])
        is_tail_query = batch.relations < self.inputs.relation_count
        entity_ids = torch.where(is_tail_query, entity_ids, entity_ids.flip(0))
        embeddings = functional.embedding(entity_ids, entities)
        loss = model.attribute_regressor.compute_loss(entity_ids, embeddings)
        if isinstance(batch, RegressionOnlyBatch):
            return loss
        return loss + compute_batch_loss(
            model, entities, batch, self.false_negative_mask, self.settings
        )
