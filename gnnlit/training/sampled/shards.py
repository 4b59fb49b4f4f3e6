"""Row-wise sharding of the parameter tables that have one row per entity."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnnlit.errors import GnnlitError
from gnnlit.nn import Model, Sizes
from gnnlit.nn.model import build_meta_model
from gnnlit.nn.part import Part
from gnnlit.settings import Settings
from gnnlit.training.distributed import DistributedContext
from gnnlit.training.sampled.offloading import ROW_CHUNK_SIZE, concatenate_on_disk


@dataclass(frozen=True)
class EntityShards:
    """An assignment of one contiguous range of entity IDs to each worker, as by `torch.chunk`."""

    entity_count: int
    table_names: Sequence[str]  # of the model's sharded parameters
    context: DistributedContext
    scratch_directory: Path | None = None  # for tables that are kept on disk

    @property
    def shard_offsets(self) -> Tensor:
        """The first entity ID of each worker, then `entity_count`; of shape [world_size + 1]."""
        shard_size = math.ceil(self.entity_count / self.context.world_size)
        return (torch.arange(self.context.world_size + 1) * shard_size).clamp(max=self.entity_count)

    @property
    def local_range(self) -> range:
        """The entity IDs whose rows this worker holds."""
        offsets = self.shard_offsets.tolist()
        return range(offsets[self.context.rank], offsets[self.context.rank + 1])

    def create_model(self, sizes: Sizes, settings: Settings) -> Model:
        """Create a model whose entity tables hold only this worker's rows.

        Rows are initialised in fixed chunks, each by building a small model, so the initial weights
        do not depend on the number of workers, and no worker allocates a whole table.
        """
        if not self.shard_offsets.diff().all():
            raise GnnlitError(
                f"{self.entity_count} entities are too few for {self.context.world_size} workers. "
                "Start fewer."
            )
        local_range = self.local_range
        model = None
        tables = {}
        for start in range(0, local_range.stop, ROW_CHUNK_SIZE):
            row_count = min(ROW_CHUNK_SIZE, self.entity_count - start)
            chunk_model = Model(replace(sizes, entities=row_count), settings)
            if model is None:
                model = chunk_model
                for name in self.table_names:
                    row_shape = model.get_parameter(name).shape[1:]
                    tables[name] = allocate_table(len(local_range), *row_shape)
            local_start = max(0, start - local_range.start)
            for name, table in tables.items():
                rows = self._select_local_rows(chunk_model.get_parameter(name).detach(), start)
                table[local_start : local_start + len(rows)] = rows
        assert model is not None
        for name, table in tables.items():
            model.get_parameter(name).data = table
        for module in model.modules():
            if isinstance(module, Part):
                module.sizes = sizes
        return model

    def iter_local_chunks(self, chunks: Iterable[Tensor]) -> Iterator[Tensor]:
        """Yield this worker's rows, possibly none, of each consecutive chunk of a whole table."""
        start = 0
        for chunk in chunks:
            yield self._select_local_rows(chunk, start)
            start += len(chunk)

    def fetch_rows(
        self, shard: Tensor, entity_ids: Tensor, device: torch.device | None = None
    ) -> Tensor:
        """Look up rows of a sharded table on the workers that hold them. This is a collective.

        Gradients are sent back to those workers, where `shard.grad` is sparse, with distinct rows.

        Args:
            shard: This worker's rows of the table.
            entity_ids: Distinct, ascending IDs, on the CPU.
            device: The device of the result; by default, that of `shard`.
        """
        return _ShardedLookup.apply(shard, entity_ids, self, device or shard.device)

    def gather_table(self, shard: Tensor, device: torch.device) -> Tensor:
        """Gather a sharded table, via `device`, into a file on rank 0. Other ranks get no rows."""
        id_chunks = torch.arange(self.entity_count).split(ROW_CHUNK_SIZE)
        row_chunks = (
            self.fetch_rows(shard.detach(), ids if self.context.is_main else ids[:0], device)
            for ids in id_chunks
        )
        return concatenate_on_disk(row_chunks, self.scratch_directory)

    def _select_local_rows(self, chunk: Tensor, first_id: int) -> Tensor:
        """Return the rows that this worker holds of `chunk`, whose row 0 is entity `first_id`."""
        local_range = self.local_range
        return chunk[max(0, local_range.start - first_id) : max(0, local_range.stop - first_id)]


def find_entity_table_names(sizes: Sizes, settings: Settings) -> list[str]:
    """Return the parameters whose shape depends on the entity count, such as ConvE's bias."""
    smaller_model = build_meta_model(replace(sizes, entities=2), settings)
    larger_model = build_meta_model(replace(sizes, entities=3), settings)
    return [
        name
        for name, parameter in larger_model.named_parameters()
        if parameter.shape != smaller_model.get_parameter(name).shape
    ]


def allocate_table(*shape: int) -> Tensor:
    """Allocate float32 zeros through NumPy, whose huge pages make random row access faster."""
    return torch.from_numpy(np.zeros(shape, np.float32))


class _ShardedLookup(torch.autograd.Function):
    """An embedding lookup in a table whose rows are sharded across workers."""

    @staticmethod
    def forward(
        ctx: Any, shard: Tensor, entity_ids: Tensor, shards: EntityShards, device: torch.device
    ) -> Tensor:
        """Send the ascending `entity_ids` to the workers that hold them, and receive their rows."""
        context = shards.context
        one_per_worker = [1] * context.world_size
        counts = torch.searchsorted(entity_ids, shards.shard_offsets).diff()
        requested_counts = counts.tolist()
        served_counts = context.all_to_all(
            counts.to(device), one_per_worker, one_per_worker
        ).tolist()
        served_ids = context.all_to_all(entity_ids.to(device), requested_counts, served_counts)
        local_rows = served_ids - shards.local_range.start
        ctx.context = context
        ctx.local_rows = local_rows
        ctx.requested_counts = requested_counts
        ctx.served_counts = served_counts
        ctx.shard_shape = shard.shape
        served_rows = shard.index_select(0, local_rows.to(shard.device)).to(device)
        return context.all_to_all(served_rows, served_counts, requested_counts)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None, None]:
        """Send row gradients to the workers that hold the rows; return the shard's sparse sum."""
        rows = ctx.local_rows
        grad = ctx.context.all_to_all(grad.contiguous(), ctx.requested_counts, ctx.served_counts)
        if ctx.context.world_size > 1:  # several workers may have requested the same row
            rows, inverse_indices = rows.unique(return_inverse=True)
            grad = grad.new_zeros(len(rows), *grad.shape[1:]).index_add_(0, inverse_indices, grad)
        sparse_grad = torch.sparse_coo_tensor(
            rows[None], grad, ctx.shard_shape, check_invariants=False
        )
        return sparse_grad, None, None, None
