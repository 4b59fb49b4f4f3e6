"""Vectorised parsing of canonical N-Triples, as pyoxigraph serialises them.

The canonical form has one statement on each line, with one space between its terms.
"""

from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnnlit.data.arrow_columns import build_column, get_codes

_BLOCK_SIZE = 1 << 21
_IRI_PATTERN = r'<[^\x00-\x20<>"\\]+>'
_NODE_PATTERN = rf"(?:{_IRI_PATTERN}|_:[A-Za-z0-9]+)"
_LITERAL_PATTERN = rf'"(?:[^\x00-\x1f"\\]|\\["\\nr])*"(?:@[a-z]+(?:-[a-z]+)*|\^\^{_IRI_PATTERN})?'
_CANONICAL_LINES_PATTERN = (
    rf"^(?:{_NODE_PATTERN} {_IRI_PATTERN} (?:{_NODE_PATTERN}|{_LITERAL_PATTERN}) \.\n)*$"
)


def iter_line_aligned_blocks(file: BinaryIO) -> Iterator[bytes]:
    """Yield the content of `file` in blocks that end at a line break, except for the last."""
    remainder = b""
    while block := file.read(_BLOCK_SIZE):
        end = block.rfind(b"\n") + 1 or block.rfind(b"\r") + 1
        if end:
            yield remainder + block[:end]
            remainder = block[end:]
        else:
            remainder += block
    yield remainder


def is_canonical(lines: bytes) -> bool:
    """Return whether parsing these N-Triples and serialising them again would change nothing."""
    try:
        text = pa.array([lines], pa.large_binary()).cast(pa.large_string())
    except pa.ArrowInvalid:  # not UTF-8
        return False
    if b"#string>" in lines:  # the serialiser omits the datatype xsd:string
        return False
    return pc.match_substring_regex(text, _CANONICAL_LINES_PATTERN)[0].as_py()


def split_terms(lines: bytes) -> pa.DictionaryArray:
    """Split canonical N-Triples into subject, predicate and object of each line in turn.

    The result has three elements for each line, and each term keeps its trailing space.
    """
    content = np.frombuffer(lines, np.uint8)
    space_offsets = np.flatnonzero(content <= ord(" "))
    line_ends = space_offsets[content[space_offsets] == ord("\n")]
    line_starts = np.append(0, line_ends[:-1] + 1)
    # A malformed IRI may contain spaces. A separator has an angle bracket on at least one side.
    previous_bytes = content[space_offsets - 1]
    next_bytes = content.take(space_offsets + 1, mode="clip")
    is_beside_bracket = (previous_bytes == ord(">")) | (next_bytes == ord("<"))
    separators = space_offsets[(content[space_offsets] == ord(" ")) & is_beside_bracket]
    first_separators = separators.searchsorted(line_starts)

    # Each line has four segments: its three terms, and the final ".\n".
    segment_starts = np.column_stack(
        [
            line_starts,
            separators[first_separators] + 1,
            separators[first_separators + 1] + 1,
            line_ends - 1,
        ]
    )
    offsets = pa.py_buffer(np.append(segment_starts, len(lines)))
    segments = pa.LargeStringArray.from_buffers(segment_starts.size, offsets, pa.py_buffer(lines))
    segments = segments.dictionary_encode()
    term_codes = get_codes(segments).reshape(-1, 4)[:, :3]
    return build_column(term_codes.ravel(), segments.dictionary.cast(pa.string()))
