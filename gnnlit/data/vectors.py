"""Loading of pretrained entity vectors, such as image embeddings."""

import os
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd

from gnnlit.data.file_limits import check_size
from gnnlit.data.files import get_format_suffix, resolve_input_file
from gnnlit.data.readers import word2vec
from gnnlit.data.readers.format import read_table
from gnnlit.data.schema.vector_tables import (
    FRAME_LABEL,
    NamedVectors,
    parse_vector_frame,
    parse_vector_table,
    read_vector_archive,
)
from gnnlit.errors import GnnlitError
from gnnlit.utils.formatting import format_count, format_examples
from gnnlit.utils.names import normalise_name

VectorSource: TypeAlias = str | os.PathLike[str] | pd.DataFrame | pd.Series | np.ndarray | None


def load_vectors(
    source: VectorSource, entities: list[str], encoding: str, notes: list[str]
) -> np.ndarray | None:
    """Return float32 [len(entities), vector_dim] from `source`, or None for None.

    A file or a data frame is matched to `entities` by name. An array, or a data frame with no
    names, must already have a row for each entity.
    """
    if isinstance(source, str | os.PathLike):
        return read_vectors(source, entities, encoding, notes)
    if source is None:
        return None
    if isinstance(source, pd.DataFrame | pd.Series):
        named_vectors = parse_vector_frame(pd.DataFrame(source), entities, notes)
        if named_vectors is not None:
            ids_by_name = {entity: entity_id for entity_id, entity in enumerate(entities)}
            return _align_vectors(named_vectors, entities, ids_by_name, FRAME_LABEL, notes)
    try:
        vectors = np.asarray(source, np.float32)
    except (TypeError, ValueError) as error:
        raise GnnlitError(
            f"vectors is not an array of numbers ({error}). Give one with a row for each entity, "
            "or the path of a file of named vectors."
        ) from None
    if vectors.ndim != 2 or len(vectors) != len(entities) or not np.isfinite(vectors).all():
        raise GnnlitError(
            f"The vectors must be finite numbers, with a row for each of the {len(entities):,} "
            f"entities. Their shape is {vectors.shape}."
        )
    return vectors


def read_vectors(
    path: str | os.PathLike[str], entities: Sequence[str], encoding: str, notes: list[str]
) -> np.ndarray:
    """Read a file of named vectors as float32 [len(entities), vector_dim], in entity order.

    The file is an .npz archive of `names` and `vectors`, word2vec text, or a table of an entity
    column and then numbers. An entity with no vector gets zeros. A vector whose name matches no
    entity is dropped, and reported in `notes`.
    """
    path = resolve_input_file(path)
    ids_by_name = {entity: entity_id for entity_id, entity in enumerate(entities)}
    if get_format_suffix(path) in (".npz", ".npy"):
        named_vectors = read_vector_archive(path)
    elif word2vec.is_word2vec(path, encoding):
        check_size(path)
        named_vectors = word2vec.read_word2vec(path, encoding)
        tokens = word2vec.encode_tokens(entities)
        ids_by_name |= {token: entity_id for entity_id, token in enumerate(tokens)}
    else:
        named_vectors = parse_vector_table(read_table(path, encoding), ids_by_name)
    return _align_vectors(named_vectors, entities, ids_by_name, str(path), notes)


def _align_vectors(
    named_vectors: NamedVectors,
    entities: Sequence[str],
    ids_by_name: Mapping[str, int],
    source: str,
    notes: list[str],
) -> np.ndarray:
    """Reorder `named_vectors` as float32 [len(entities), vector_dim], with zeros where absent.

    `ids_by_name` maps each accepted name to an index into `entities`. Other names are dropped and
    reported in `notes`, under the label `source`.
    """
    names, values = named_vectors.names, named_vectors.values
    if not values.size:
        raise GnnlitError(
            f"{source} has no vectors. Give each entity a row: its name, then numbers."
        )
    _require_finite_values(named_vectors)

    entity_ids = np.array([ids_by_name.get(normalise_name(name), -1) for name in names])
    is_matched = entity_ids >= 0
    if not is_matched.any():
        raise GnnlitError(
            f"{source}: none of its names ({format_examples(names)}) is an entity, such as "
            f"{format_examples(entities)}. Name the vectors by the identifiers in the triples."
        )
    _reject_duplicate_entities(named_vectors, entity_ids)
    if unmatched_names := [names[row] for row in np.flatnonzero(~is_matched)]:
        notes.append(
            f"{source}: left out {format_count(len(unmatched_names), 'vector')} with a name that "
            f"matches no entity ({format_examples(unmatched_names)})."
        )
    vectors = np.zeros((len(entities), values.shape[1]), np.float32)
    vectors[entity_ids[is_matched]] = values[is_matched]
    return vectors


def _require_finite_values(vectors: NamedVectors) -> None:
    """Raise `GnnlitError` at the first value that is NaN or outside the range of float32."""
    is_valid = np.abs(vectors.values) <= np.finfo(np.float32).max
    if not is_valid.all():
        row, column = np.argwhere(~is_valid)[0]
        raise GnnlitError(
            f"{vectors.format_location(row)}: the vector of {vectors.names[row]!r} contains "
            f"{vectors.values[row, column]}, which is not a finite 32-bit number. Correct it, or "
            "remove the row: a vector is optional."
        )


def _reject_duplicate_entities(vectors: NamedVectors, entity_ids: np.ndarray) -> None:
    """Raise `GnnlitError` if two rows of `vectors` have the same non-negative entity id."""
    first_row_by_entity: dict[int, int] = {}
    for row in np.flatnonzero(entity_ids >= 0).tolist():
        first_row = first_row_by_entity.setdefault(entity_ids[row], row)
        if first_row != row:
            raise GnnlitError(
                f"{vectors.format_location(row)}: {vectors.names[row]!r} already has a vector "
                f"({vectors.format_location(first_row)}). Keep one of them, or their mean."
            )
