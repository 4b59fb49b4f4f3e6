"""Compressed sparse row (CSR) structures for labels, ranking filters and graph edges."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from gnnlit.kernels.keys import find_keys, pack_pairs, unpack_pairs


def compute_offsets(counts: Tensor) -> Tensor:
    """Convert row lengths to CSR offsets: [2, 0, 3] becomes [0, 2, 2, 5]."""
    return torch.cat([counts.new_zeros(1), counts.cumsum(0)])


def expand_offsets(offsets: Tensor, entry_count: int) -> Tensor:
    """Convert CSR offsets to the row index of each entry: [0, 2, 2, 5] becomes [0, 0, 2, 2, 2]."""
    # With `output_size`, a GPU need not synchronise with the host to report the total.
    return torch.repeat_interleave(offsets.diff(), output_size=entry_count)


@dataclass(frozen=True)
class SparseRows:
    """A Boolean CSR matrix: row i holds the columns `columns[offsets[i]:offsets[i + 1]]`.

    Both tensors are int64. Within a row, the columns are distinct and ascending.
    """

    offsets: Tensor
    columns: Tensor

    @classmethod
    def from_pairs(cls, rows: Tensor, columns: Tensor, row_count: int) -> Self:
        """Build the matrix from (row, column) pairs in any order, dropping duplicates."""
        rows, columns = unpack_pairs(torch.unique(pack_pairs(rows, columns)))
        return cls(compute_offsets(torch.bincount(rows, minlength=row_count)), columns)

    @classmethod
    def from_single_columns(cls, columns: Tensor) -> Self:
        """Build the matrix whose row i holds only `columns[i]`."""
        return cls(torch.arange(len(columns) + 1, device=columns.device), columns.contiguous())

    def __len__(self) -> int:
        """Return the number of rows."""
        return len(self.offsets) - 1

    @property
    def row_lengths(self) -> Tensor:
        """The number of entries in each row, of shape [row_count]."""
        return self.offsets.diff()

    @property
    def row_indices(self) -> Tensor:
        """The row of each element of `columns`, computed on each access."""
        return expand_offsets(self.offsets, len(self.columns))

    def find_entries(self, rows: Tensor, columns: Tensor) -> Tensor:
        """Return the index in `self.columns` of each (row, column) pair, or -1 if it is absent."""
        return find_keys(pack_pairs(self.row_indices, self.columns), pack_pairs(rows, columns))

    def to_dense_mask(self, template: Tensor, first_row: int = 0) -> Tensor:
        """Return the rows from `first_row` on as a Boolean mask with the shape of `template`."""
        # Entries outside the range go to two padding rows: filtering them would synchronise a GPU.
        padded_rows = (self.row_indices - first_row + 1).clamp(0, len(template) + 1)
        mask = template.new_zeros(len(template) + 2, template.shape[1], dtype=torch.bool)
        return mask.index_put_((padded_rows, self.columns), mask.new_ones(()))[1:-1]

    def enumerate_entries(self) -> Self:
        """Replace each column by its entry's index, so that `select_rows` returns those indices."""
        return type(self)(self.offsets, torch.arange(len(self.columns), device=self.columns.device))

    def select_rows(self, rows: Tensor) -> Self:
        """Gather the rows with the indices `rows`, in that order."""
        starts = self.offsets[rows]
        row_lengths = self.offsets[rows + 1] - starts
        offsets = compute_offsets(row_lengths)
        entry_indices = torch.repeat_interleave(starts - offsets[:-1], row_lengths)
        entry_indices += torch.arange(len(entry_indices), device=entry_indices.device)
        return type(self)(offsets, self.columns[entry_indices])

    def to(self, device: torch.device) -> Self:
        """Return the matrix with its tensors on `device`."""
        return type(self)(self.offsets.to(device), self.columns.to(device))


@dataclass(frozen=True)
class Adjacency:
    """CSR adjacency lists: node i has the edges `offsets[i]` to `offsets[i + 1]`, by relation."""

    offsets: Tensor  # [node_count + 1] int64
    neighbours: Tensor  # [edge_count] int32, the node at the other end
    relations: Tensor  # [edge_count] int32
    scales: Tensor  # [edge_count] float32, the factor of the edge's message

    @classmethod
    def from_coo(
        cls, nodes: Tensor, neighbours: Tensor, relations: Tensor, scales: Tensor, node_count: int
    ) -> Self:
        """Group edges, given as four tensors of shape [edge_count], by `nodes` and relation."""
        relation_count = int(relations.max()) + 1 if len(relations) else 1
        order = torch.argsort(nodes * relation_count + relations, stable=True)
        offsets = compute_offsets(torch.bincount(nodes, minlength=node_count))
        return cls(offsets, neighbours[order].int(), relations[order].int(), scales[order].float())

    def __len__(self) -> int:
        """Return the number of nodes."""
        return len(self.offsets) - 1

    @property
    def node_indices(self) -> Tensor:
        """The node that each edge is listed under, computed on each access."""
        return expand_offsets(self.offsets, len(self.neighbours))

    def to(self, device: torch.device) -> Self:
        """Return the adjacency lists with their tensors on `device`."""
        return type(self)(
            self.offsets.to(device),
            self.neighbours.to(device),
            self.relations.to(device),
            self.scales.to(device),
        )


# Compared by identity, so that a backend can cache what it derives from an instance.
@dataclass(frozen=True, eq=False)
class Edges:
    """Weighted edges, listed by destination (for messages) and by source (for gradients)."""

    incoming: Adjacency
    outgoing: Adjacency

    @classmethod
    def from_coo(
        cls,
        sources: Tensor,
        destinations: Tensor,
        relations: Tensor,
        scales: Tensor,
        source_count: int,
        destination_count: int,
    ) -> Self:
        """Build both adjacency lists from four tensors of shape [edge_count]."""
        return cls(
            Adjacency.from_coo(destinations, sources, relations, scales, destination_count),
            Adjacency.from_coo(sources, destinations, relations, scales, source_count),
        )

    def to(self, device: torch.device) -> Self:
        """Return the edges with their tensors on `device`."""
        return type(self)(self.incoming.to(device), self.outgoing.to(device))
