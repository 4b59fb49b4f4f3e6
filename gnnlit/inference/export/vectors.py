"""Writers of embedding files. `gnnlit.data.vectors.read_vectors` reads each of the formats."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from gnnlit.data.readers import word2vec
from gnnlit.inference.vocabulary import Vocabulary


class VectorFormat(NamedTuple):
    """A file format for embeddings."""

    suffix: str
    write: Callable[[Path, Vocabulary, np.ndarray], None]


def write_npz(path: Path, vocabulary: Vocabulary, vectors: np.ndarray) -> None:
    """Write a NumPy archive with the arrays names (the identifiers), display_names and vectors."""
    np.savez(path, names=vocabulary.identifiers, display_names=vocabulary.names, vectors=vectors)


def write_parquet(path: Path, vocabulary: Vocabulary, vectors: np.ndarray) -> None:
    """Write a Parquet table with the identifier, the display name and the columns v0, v1, ...."""
    names = pd.DataFrame(vocabulary.build_columns(np.arange(len(vectors)), vocabulary.label))
    names.join(pd.DataFrame(vectors).add_prefix("v")).to_parquet(path, index=False)


def write_word2vec(path: Path, vocabulary: Vocabulary, vectors: np.ndarray) -> None:
    """Write the word2vec text format, with the identifiers as the words."""
    word2vec.write_word2vec(path, vocabulary.identifiers, vectors)


VECTOR_FORMATS = {
    "npz": VectorFormat(".npz", write_npz),
    "parquet": VectorFormat(".parquet", write_parquet),
    "word2vec": VectorFormat(".txt", write_word2vec),
}
