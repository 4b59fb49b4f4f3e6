"""The interface between the training loop and an objective."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Generic, TypeVar

from torch import Tensor

from gnnlit.nn import Model

BatchT = TypeVar("BatchT")


class Objective(ABC, Generic[BatchT]):
    """A loss function together with the source of its batches."""

    @abstractmethod
    def __len__(self) -> int:
        """Return the number of batches in an epoch."""

    @abstractmethod
    def __iter__(self) -> Iterator[BatchT]:
        """Yield one epoch's batches, sampled with PyTorch's global generator."""

    @abstractmethod
    def compute_loss(self, model: Model, batch: BatchT) -> Tensor:
        """Return the scalar loss of `model` on `batch`."""
