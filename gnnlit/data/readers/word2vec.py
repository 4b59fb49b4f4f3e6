"""The word2vec text format: a header of count and dimension, then a token and vector a line."""

import re
from collections.abc import Generator, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from gnnlit.data.files import get_format_suffix, open_text
from gnnlit.data.parsing.numbers import is_number
from gnnlit.data.schema.vector_tables import NamedVectors, build_invalid_number_error
from gnnlit.errors import GnnlitError

_VECTOR_LINE_PATTERN = re.compile(r"\S*[^\s,;]( +[-+.\d][-+.\deE]*)+")
_TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", ".xlsx", ".xls", ".ods", ".zip", ".json", ".jsonl")


def encode_tokens(names: Sequence[str]) -> list[str]:
    """Replace the spaces in each name by underscores, and append more until it is unique."""
    used_tokens = set(names)
    tokens = []
    for name in names:
        token = name.replace(" ", "_")
        while token != name and token in used_tokens:
            token += "_"
        used_tokens.add(token)
        tokens.append(token)
    return tokens


def write_word2vec(path: Path, names: Sequence[str], vectors: np.ndarray) -> None:
    """Write `vectors`, of shape [len(names), vector_dim], as word2vec text."""
    vector_format = " %.9g" * vectors.shape[1]  # nine digits round-trip every float32
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.write(f"{len(names)} {vectors.shape[1]}\n")
        for token, vector in zip(encode_tokens(names), vectors, strict=True):
            file.write(token + vector_format % tuple(vector.tolist()) + "\n")


def is_word2vec(path: Path, encoding: str) -> bool:
    """Return whether `path` has no table suffix and starts with a token and numbers."""
    if get_format_suffix(path) in _TABLE_SUFFIXES:
        return False
    with closing(_iter_nonempty_lines(path, encoding)) as lines:
        _, first_line = next(lines, (0, ""))
    return bool(_VECTOR_LINE_PATTERN.fullmatch(first_line))


def read_word2vec(path: Path, encoding: str) -> NamedVectors:
    """Read word2vec text. The header line is optional, as in GloVe's files."""
    line_numbers = []
    names = []
    vectors = []
    for line_number, line in _iter_nonempty_lines(path, encoding):
        name, _, vector_text = line.partition(" ")
        cells = vector_text.split()
        try:
            vectors.append(np.array(cells, float))
        except ValueError:
            invalid_cell = next((cell for cell in cells if not is_number(cell)), vector_text)
            location = f"{path}, line {line_number}"
            raise build_invalid_number_error(location, name, invalid_cell) from None
        line_numbers.append(line_number)
        names.append(name)

    vector_dim = len(vectors[0])
    if _starts_with_header(names, vectors):
        header_line = line_numbers.pop(0)
        declared_count = int(names.pop(0))
        vector_dim = int(vectors.pop(0)[0])
        if declared_count != len(names):
            raise GnnlitError(
                f"{path}, line {header_line}: the header declares {declared_count:,} vectors, but "
                f"{len(names):,} follow. Copy the file again, or correct the count."
            )
    for line_number, name, vector in zip(line_numbers, names, vectors, strict=True):
        if len(vector) != vector_dim:
            raise GnnlitError(
                f"{path}, line {line_number}: expected {vector_dim} numbers after {name!r} and "
                f"found {len(vector)}. Complete the row; in a name, write each space as an "
                "underscore."
            )
    return NamedVectors(names, np.array(vectors), lambda row: f"{path}, line {line_numbers[row]}")


def _starts_with_header(names: Sequence[str], vectors: Sequence[np.ndarray]) -> bool:
    """Return whether the first parsed line is the header "COUNT DIMENSION" instead of a vector.

    If the entities are numbered and have one value each, only the dimension 1 marks a header.
    """
    if not names[0].isdecimal() or len(vectors[0]) != 1:
        return False
    is_next_vector_longer = len(vectors) > 1 and len(vectors[1]) > 1
    return is_next_vector_longer or vectors[0][0] == 1


def _iter_nonempty_lines(path: Path, encoding: str) -> Generator[tuple[int, str], None, None]:
    """Yield the 1-based number and the stripped text of each non-empty line."""
    try:
        with open_text(path, encoding) as text:
            for line_number, line in enumerate(text, 1):
                if content := line.removeprefix("\ufeff").strip():
                    yield line_number, content
    except (OSError, UnicodeError) as error:
        raise GnnlitError(
            f"{path} cannot be read as {encoding.upper()} text ({error}). Save it as UTF-8; "
            "word2vec's binary format is not supported."
        ) from None
