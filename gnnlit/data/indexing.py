"""Conversion of triples of names into sorted, distinct triples of ids."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnnlit.data.arrow_columns import find_indices, get_codes, mask_used_entries
from gnnlit.data.source_tables import HEAD, RELATION, SPLITS, TAIL, SourceTables
from gnnlit.data.table import Table
from gnnlit.kernels.keys import contains_keys, pack_triples, sort_unique_keys, unpack_triples
from gnnlit.utils.formatting import format_count
from gnnlit.utils.limits import check_limit

_UNCACHED_ID = -2


class NameIndex:
    """A mapping from names to ids, where an id is an index into `names`.

    Columns often share an Arrow dictionary, so the ids of each dictionary's entries are cached.
    """

    def __init__(self, names: pa.Array) -> None:
        self.names = names
        # Holding the dictionary keeps its buffer address, and so its cache key, unique.
        self._cache: dict[int, tuple[pa.Array, np.ndarray]] = {}

    @classmethod
    def from_columns(cls, columns: Sequence[pa.DictionaryArray]) -> "NameIndex":
        """Index the distinct names that occur in `columns`, in sorted order."""
        dictionaries: dict[int, pa.Array] = {}
        used_masks: dict[int, np.ndarray] = {}
        for column in columns:
            key = _get_cache_key(column.dictionary)
            dictionaries[key] = column.dictionary
            used_masks[key] = mask_used_entries(column) | used_masks.get(key, False)
        used_entries = [dictionaries[key].filter(is_used) for key, is_used in used_masks.items()]
        names = pa.concat_arrays(used_entries).dictionary_encode()
        order = pc.sort_indices(names.dictionary).to_numpy()
        index = cls(names.dictionary.take(order))

        # The sort already gives the id of each used entry, which fills the cache.
        ranks = np.empty(len(order), np.int32)
        ranks[order] = np.arange(len(order))
        boundaries = np.cumsum([len(entries) for entries in used_entries])[:-1]
        id_chunks = np.split(ranks[get_codes(names)], boundaries)
        for (key, is_used), used_ids in zip(used_masks.items(), id_chunks, strict=True):
            entry_ids = np.full(len(is_used), _UNCACHED_ID, np.int32)
            entry_ids[is_used] = used_ids
            index._cache[key] = (dictionaries[key], entry_ids)
        return index

    def lookup_ids(self, column: pa.DictionaryArray) -> np.ndarray:
        """Return the id of the name in each row of `column`, or -1 for an unknown name."""
        key = _get_cache_key(column.dictionary)
        if key in self._cache:
            _, entry_ids = self._cache[key]
            ids = entry_ids[get_codes(column)]
            if ids.min(initial=0) > _UNCACHED_ID:
                return ids
        entry_ids = find_indices(column.dictionary, self.names)
        self._cache[key] = (column.dictionary, entry_ids)
        return entry_ids[get_codes(column)]


@dataclass
class IndexedTriples:
    """Triples of ids by split, with the vocabularies that define the ids.

    `splits` has the true triples, and `false_triples` those labelled as false. Each array is int64
    [triple_count, 3], sorted and distinct.
    """

    entities: NameIndex
    relations: list[str]
    splits: dict[str, np.ndarray]
    false_triples: dict[str, np.ndarray] = field(default_factory=dict)

    def add_entities(self, names: pa.Array) -> None:
        """Insert new entity `names` in sorted order, and renumber all triples in place."""
        entities = NameIndex(pa.concat_arrays([self.entities.names, names]).sort())
        new_ids = find_indices(self.entities.names, entities.names)
        for triples in (*self.splits.values(), *self.false_triples.values()):
            triples[:, ::2] = new_ids[triples[:, ::2]]
        self.entities = entities


def index_triples(source_tables: SourceTables, source: str, notes: list[str]) -> IndexedTriples:
    """Assign ids to entities and relations in sorted order, and deduplicate the triples.

    A triple that occurs in several splits is kept in the first. What is merged or dropped is
    reported in `notes`; `source` names the data in errors.
    """
    entities, relations = _build_vocabularies(source_tables, source)
    true_keys: dict[str, np.ndarray] = {}
    false_keys: dict[str, np.ndarray] = {}
    for split in SPLITS:
        edge_tables = [edges for edges in source_tables.edge_tables if edges.split == split]
        if not edge_tables:
            continue
        true_rows = [edges.get_true_rows() for edges in edge_tables]
        keys = _pack_distinct_triples(true_rows, entities, relations)
        if duplicate_count := sum(map(len, true_rows)) - len(keys):
            duplicates = format_count(duplicate_count, "repeated triple")
            notes.append(f"{true_rows[0].source}: merged {duplicates}.")
        true_keys[split] = _drop_overlap(split, keys, true_keys, notes)
        false_rows = [
            edges.rows.take_rows(edges.is_false)
            for edges in edge_tables
            if edges.is_false is not None
        ]
        if false_rows:
            false_keys[split] = _pack_distinct_triples(false_rows, entities, relations)
    false_keys = _drop_contradicted_triples(false_keys, true_keys, notes)

    def unpack_splits(keys_by_split: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {
            split: unpack_triples(keys, len(entities.names), len(relations.names))
            for split, keys in keys_by_split.items()
        }

    return IndexedTriples(
        entities, relations.names.to_pylist(), unpack_splits(true_keys), unpack_splits(false_keys)
    )


def _build_vocabularies(source_tables: SourceTables, source: str) -> tuple[NameIndex, NameIndex]:
    """Index the entity names and the relation names, and check the size limits of `source`."""
    tables = [edges.rows for edges in source_tables.edge_tables]
    check_limit(source, "triples", sum(map(len, tables)))
    entity_columns = [table.columns[slot] for table in tables for slot in (HEAD, TAIL)]
    entity_columns += [
        table.rows.columns[0] for table in source_tables.literal_tables if table.defines_entities
    ]
    entities = NameIndex.from_columns(entity_columns)
    relations = NameIndex.from_columns([table.columns[RELATION] for table in tables])
    check_limit(source, "entities", len(entities.names))
    check_limit(source, "relations", len(relations.names))
    return entities, relations


def _get_cache_key(texts: pa.Array) -> int:
    """Return a hash of the memory of `texts`, equal for all its Python wrappers while it lives."""
    return hash((texts.buffers()[1].address, texts.offset, len(texts)))


def _pack_distinct_triples(
    tables: Sequence[Table], entities: NameIndex, relations: NameIndex
) -> np.ndarray:
    """Encode the (head, relation, tail) rows of `tables` as sorted, distinct uint64 keys."""
    key_chunks = [
        pack_triples(
            entities.lookup_ids(table.columns[HEAD]),
            relations.lookup_ids(table.columns[RELATION]),
            entities.lookup_ids(table.columns[TAIL]),
            entity_count=len(entities.names),
            relation_count=len(relations.names),
        )
        for table in tables
    ]
    return sort_unique_keys(np.concatenate(key_chunks) if len(key_chunks) > 1 else key_chunks[0])


def _drop_overlap(
    split: str, keys: np.ndarray, earlier_splits: dict[str, np.ndarray], notes: list[str]
) -> np.ndarray:
    """Remove from the triple `keys` of `split` those in any of `earlier_splits`, with a note."""
    for earlier_split, earlier_keys in earlier_splits.items():
        is_overlap = contains_keys(earlier_keys, keys)
        if is_overlap.any():
            dropped = format_count(int(is_overlap.sum()), f"{split} triple")
            notes.append(f"Overlap: left out {dropped} found in {earlier_split} too.")
            keys = keys[~is_overlap]
    return keys


def _drop_contradicted_triples(
    false_keys: dict[str, np.ndarray], true_keys: dict[str, np.ndarray], notes: list[str]
) -> dict[str, np.ndarray]:
    """Return `false_keys` without the triples that any split has as true, and note the counts."""
    remaining_keys = {}
    for split, keys in false_keys.items():
        is_true = np.any([contains_keys(other, keys) for other in true_keys.values()], axis=0)
        remaining_keys[split] = keys[~is_true]
    remaining_count = sum(map(len, remaining_keys.values()))
    conflict_count = sum(map(len, false_keys.values())) - remaining_count
    if remaining_count:
        notes.append(f"Set aside {format_count(remaining_count, 'triple')} labelled as false.")
    if conflict_count:
        notes.append(
            f"Kept as true {format_count(conflict_count, 'triple')} labelled both true and false."
        )
    return remaining_keys
