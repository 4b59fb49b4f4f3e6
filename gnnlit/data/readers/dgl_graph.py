"""The reader of a DGL graph or heterograph."""

import sys
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from gnnlit.data.options import ReadContext
from gnnlit.data.parsing.typed_cells import convert_frame
from gnnlit.data.readers.format import Format
from gnnlit.data.source_tables import (
    DEFAULT_RELATION,
    SPLITS,
    EdgeTable,
    LiteralTable,
    SourceTables,
)
from gnnlit.data.table import Table
from gnnlit.errors import GnnlitError
from gnnlit.kernels.keys import pack_pairs
from gnnlit.utils.formatting import format_count

if TYPE_CHECKING:
    from dgl import DGLGraph

_DEFAULT_EDGE_TYPE = "_E"
_RELATION_FIELDS = ("relation", "etype", "_TYPE")
_NO_SPLIT, _TRAIN = -1, 0  # other split indices follow the order of SPLITS
_MASK_FIELDS_BY_SPLIT = {
    "train": ("train_mask", "train_edge_mask"),
    "valid": ("val_mask", "valid_mask", "valid_edge_mask"),
    "test": ("test_mask", "test_edge_mask"),
}


class DglGraph(Format, name="dgl"):
    """A DGL graph, whose node data become attributes.

    Node 7 is named "7", or "user/7" if there are several node types.
    """

    label = "the DGL graph"

    @classmethod
    def can_read(cls, source: object) -> bool:
        dgl = sys.modules.get("dgl")  # slow to import, and already imported for a DGL graph
        return dgl is not None and isinstance(source, dgl.DGLGraph)

    def read_graph(self, context: ReadContext) -> SourceTables:
        """Read the edges and the node data. Edge masks such as train_mask define the split."""
        graph = self.source
        edges = self.read_edges()
        literal_tables = self.read_node_literals()
        if any(_find_mask_fields(graph.nodes[node_type].data) for node_type in graph.ntypes):
            context.add_note(
                f"{self.label}: ignored its node masks. Only edge masks split triples."
            )
        if not _list_masked_edge_types(graph):
            return SourceTables([EdgeTable(edges)], literal_tables)

        split_indices = _assign_edge_splits(graph.cpu())
        masks = np.stack([split_indices == index for index in range(len(SPLITS))])
        train_count, valid_count, test_count = masks.sum(axis=1)
        context.add_note(
            f"{self.label}: split by its edge masks into {train_count:,} train, {valid_count:,} "
            f"valid and {test_count:,} test edges."
        )
        if unmasked_count := int((~masks.any(axis=0)).sum()):
            context.add_note(
                f"{self.label}: left out {format_count(unmasked_count, 'edge')} in no mask."
            )
        edge_tables = [
            EdgeTable(edges.take_rows(mask), split=split)
            for split, mask in zip(SPLITS, masks, strict=True)
            if split == "train" or mask.any()
        ]
        return SourceTables(edge_tables, literal_tables, is_split=True)

    def read_as_split(self, context: ReadContext) -> SourceTables:
        """Read all edges and the node data, regardless of masks: the caller names the split."""
        return SourceTables([EdgeTable(self.read_edges())], self.read_node_literals())

    def read_edges(self) -> Table:
        """Return all edges as head, relation and tail, by canonical edge type and then edge id."""
        graph = self.source.cpu()
        edges = pd.concat([_extract_edges(graph, etype) for etype in graph.canonical_etypes])
        return convert_frame(edges, self.label)

    def read_node_literals(self) -> list[LiteralTable]:
        """Return a literal table for each field of each node type, except DGL's internal ones."""
        graph = self.source.cpu()
        return [
            LiteralTable(
                convert_frame(_extract_node_values(graph, node_type, field), self.label),
                is_optional=True,
            )
            for node_type in graph.ntypes
            for field in graph.nodes[node_type].data
            if not field.startswith("_") and not field.endswith("_mask")
        ]


def _find_mask_fields(fields: Collection[str]) -> dict[str, str]:
    """Map each split that has a mask among these DGL `fields` to the name of that mask."""
    fields_by_split = {
        split: [name for name in names if name in fields]
        for split, names in _MASK_FIELDS_BY_SPLIT.items()
    }
    return {split: names[0] for split, names in fields_by_split.items() if names}


def _list_masked_edge_types(graph: "DGLGraph") -> list[tuple[str, str, str]]:
    """List the canonical edge types of `graph` that have at least one split mask."""
    return [etype for etype in graph.canonical_etypes if _find_mask_fields(graph.edges[etype].data)]


def _assign_edge_splits(graph: "DGLGraph") -> np.ndarray:
    """Return each edge's index into `SPLITS`, or `_NO_SPLIT`, by edge type and then edge id."""
    masked_splits = {
        edge_type: _read_split_indices(graph, edge_type)
        for edge_type in _list_masked_edge_types(graph)
    }
    return np.concatenate(
        [
            masked_splits[edge_type]
            if edge_type in masked_splits
            else _inherit_reverse_splits(graph, edge_type, masked_splits)
            for edge_type in graph.canonical_etypes
        ]
    )


def _read_split_indices(graph: "DGLGraph", edge_type: tuple[str, str, str]) -> np.ndarray:
    """Return the index into `SPLITS`, or `_NO_SPLIT`, of each edge of a type that has masks.

    An edge in several masks belongs to the last, so that no held-out edge is trained on. But an
    edge in all masks is in train, since `dgl.add_self_loop` sets them all. If the train mask is
    absent or covers every edge, every held-out edge may be in all masks, so only self-loops count.
    """
    fields = graph.edges[edge_type].data
    edge_count = graph.num_edges(edge_type)
    masks = {"train": np.ones(edge_count, dtype=bool)}
    for split, name in _find_mask_fields(fields).items():
        values = fields[name].detach()
        if values.numel() != edge_count:
            raise GnnlitError(
                f"The edge field {name!r} of the DGL graph has shape {tuple(values.shape)}; "
                f"expected ({edge_count},). Keep one value for each edge."
            )
        masks[split] = values.bool().numpy().ravel()
    split_indices = np.full(edge_count, _NO_SPLIT)
    for split, mask in masks.items():
        split_indices[mask] = SPLITS.index(split)

    is_in_all_masks = np.stack(list(masks.values())).all(axis=0)
    if masks["train"].all():
        head_type, _, tail_type = edge_type
        heads, tails = _get_edge_endpoints(graph, edge_type)
        is_in_all_masks &= (heads == tails) & (head_type == tail_type)
    split_indices[is_in_all_masks] = _TRAIN
    return split_indices


def _inherit_reverse_splits(
    graph: "DGLGraph",
    edge_type: tuple[str, str, str],
    masked_splits: Mapping[tuple[str, str, str], np.ndarray],
) -> np.ndarray:
    """Give each edge of a type without masks the split index of its masked reverse, or train.

    Training on the reverse of a held-out edge would leak it. Of several reverses, the one in the
    last split decides. `masked_splits` has the split indices of each edge type with masks.
    """
    head_type, _, tail_type = edge_type
    keys = pack_pairs(*_get_edge_endpoints(graph, edge_type))
    has_reverse = np.zeros(len(keys), dtype=bool)
    split_indices = np.full(len(keys), _NO_SPLIT)
    for masked_type, reverse_splits in masked_splits.items():
        if (masked_type[2], masked_type[0]) != (head_type, tail_type):
            continue
        reverse_heads, reverse_tails = _get_edge_endpoints(graph, masked_type)
        reverse_keys = pack_pairs(reverse_tails, reverse_heads)
        for split_index in np.unique(reverse_splits):
            is_match = np.isin(keys, reverse_keys[reverse_splits == split_index])
            split_indices[is_match] = np.maximum(split_indices[is_match], split_index)
            has_reverse |= is_match
    return np.where(has_reverse, split_indices, _TRAIN)


def _get_edge_endpoints(
    graph: "DGLGraph", edge_type: tuple[str, str, str]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the head and tail node ids of one edge type, each int64 [edge_count]."""
    heads, tails = graph.edges(etype=edge_type)
    return heads.long().numpy(), tails.long().numpy()


def _format_node_names(graph: "DGLGraph", node_type: str, node_ids: np.ndarray) -> pd.Series:
    """Format node ids as entity names: "7", or "user/7" if `graph` has several node types."""
    prefix = f"{node_type}/" if len(graph.ntypes) > 1 else ""
    return prefix + pd.Series(node_ids).astype(str)


def _extract_edges(graph: "DGLGraph", edge_type: tuple[str, str, str]) -> pd.DataFrame:
    """Return the edges of one canonical type as the columns 0, 1 and 2: head, relation, tail.

    In a homogeneous graph, the relation comes from an edge field such as "etype", if there is one.
    """
    head_type, relation, tail_type = edge_type
    heads, tails = _get_edge_endpoints(graph, edge_type)
    frame = pd.DataFrame({0: _format_node_names(graph, head_type, heads), 1: relation})
    frame[2] = _format_node_names(graph, tail_type, tails)
    if graph.is_homogeneous and relation == _DEFAULT_EDGE_TYPE:
        field = next((field for field in _RELATION_FIELDS if field in graph.edata), None)
        frame[1] = graph.edata[field].numpy().ravel() if field else DEFAULT_RELATION
    return frame


def _extract_node_values(graph: "DGLGraph", node_type: str, field: str) -> pd.DataFrame:
    """Return the non-NaN values of a node field as the columns entity, attribute and value.

    A vector field gives the attributes "field[0]", "field[1]" and so on.
    """
    values = graph.nodes[node_type].data[field].detach().double().numpy()
    matrix = values.reshape(len(values), int(np.prod(values.shape[1:])))
    node_ids, columns = np.nonzero(~np.isnan(matrix))
    attributes = [field if values.ndim == 1 else f"{field}[{i}]" for i in range(matrix.shape[1])]
    return pd.DataFrame(
        {
            0: _format_node_names(graph, node_type, node_ids),
            1: np.array(attributes, object)[columns],
            2: matrix[node_ids, columns],
        }
    )
