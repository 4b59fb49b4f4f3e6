"""Streaming checks of a file's decompressed size and nesting depth, made before it is parsed."""

import codecs
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gnnlit.data.files import decompress_stream, is_compressed
from gnnlit.errors import GnnlitError
from gnnlit.utils.limits import LIMITS, check_limit

FILE_SIZE_LIMIT = "bytes in one file"
IN_MEMORY_SIZE_LIMIT = "bytes in a file that is read whole"
_ROW_LIMIT = "rows in one table"

_BLOCK_SIZE = 1 << 22
# After this many bytes, a file is rejected early if its extrapolated total exceeds a limit by
# the margin.
_MIN_EXTRAPOLATION_BYTES = 1 << 26
_EXTRAPOLATION_MARGIN = 1.2

_XML_COMMENT_OR_CDATA_PATTERN = re.compile(rb"<!--.*?-->|<!\[CDATA\[.*?\]\]>", re.DOTALL)
_XML_ENTITY_PATTERN = re.compile(rb"""<!ENTITY[^"'>]*("[^"]*"|'[^']*')""")
_MAX_XML_ENTITY_LENGTH = 1_000
_NON_STRUCTURAL_JSON_BYTES = bytes(set(range(256)) - set(b'[]{}"'))


class Block(NamedTuple):
    """A block of a file's decompressed content.

    Attributes:
        content: The bytes.
        extrapolation_factor: Converts a count up to this block into an estimate for the whole
            file. It is 0 until enough has been read for an estimate.
    """

    content: bytes
    extrapolation_factor: float


def iter_blocks(path: Path, limit_name: str = FILE_SIZE_LIMIT) -> Iterator[Block]:
    """Yield the decompressed content in blocks; raise once its size exceeds `limit_name`."""
    size_on_disk = path.stat().st_size
    check_limit(str(path), limit_name, size_on_disk)
    decompressed_size = 0
    with path.open("rb") as file:
        stream = decompress_stream(path, file)
        while content := stream.read(_BLOCK_SIZE):
            decompressed_size += len(content)
            can_extrapolate = decompressed_size >= _MIN_EXTRAPOLATION_BYTES
            block = Block(content, size_on_disk / file.tell() if can_extrapolate else 0)
            _check_running_count(path, limit_name, decompressed_size, block)
            yield block


def iter_line_blocks(path: Path) -> Iterator[Block]:
    """Yield the blocks of a line-based file; raise if its size, rows or line length is too big."""
    may_exceed_row_limit = is_compressed(path) or path.stat().st_size > LIMITS[_ROW_LIMIT]
    line_count = 0
    bytes_since_line_break = 0
    for block in iter_blocks(path):
        has_line_break = b"\n" in block.content or b"\r" in block.content
        bytes_since_line_break = (
            0 if has_line_break else bytes_since_line_break + len(block.content)
        )
        check_limit(str(path), "bytes in one line", bytes_since_line_break, "has at least")
        if may_exceed_row_limit:
            line_count += int(np.count_nonzero(np.frombuffer(block.content, np.uint8) == ord("\n")))
            _check_running_count(path, _ROW_LIMIT, line_count, block)
        yield block


def check_size(path: Path, limit_name: str = FILE_SIZE_LIMIT) -> None:
    """Raise `GnnlitError` if the size of `path`, on disk or decompressed, exceeds `limit_name`."""
    check_limit(str(path), limit_name, path.stat().st_size)
    if is_compressed(path):
        for _ in iter_blocks(path, limit_name):
            pass


def check_json_nesting(source: str, content: bytes) -> None:
    """Raise `GnnlitError` if the arrays and objects in JSON `content` are nested too deeply."""
    without_escapes = content.replace(b"\\\\", b"").replace(b'\\"', b"")
    tokens = np.frombuffer(without_escapes.translate(None, _NON_STRUCTURAL_JSON_BYTES), np.uint8)
    is_quote = tokens == ord('"')
    is_in_string = is_quote | np.logical_xor.accumulate(is_quote)
    depth_changes = np.where(np.isin(tokens[~is_in_string], list(b"[{")), np.int8(1), np.int8(-1))
    max_depth = int(depth_changes.cumsum(dtype=np.int32).max(initial=0))
    check_limit(source, "levels of nesting", max_depth)


def check_xml_limits(path: Path, encoding: str, limit_name: str = FILE_SIZE_LIMIT) -> None:
    """Raise `GnnlitError` if an XML file is too large, too deep, or risks entity expansion."""
    depth = 0
    previous_byte = b" "
    texts = codecs.iterdecode((block.content for block in iter_blocks(path, limit_name)), encoding)
    for content in map(str.encode, texts):
        if b"\0" in content[:100]:  # UTF-16 with no byte-order mark
            raise UnicodeError
        _check_xml_entities(path, content)
        # The two characters that identify a tag may lie in consecutive blocks.
        depth_changes = _compute_xml_depth_changes(previous_byte + content)
        previous_byte = content[-1:]
        max_depth = depth + int(depth_changes.cumsum().max(initial=0))
        check_limit(str(path), "levels of nesting", max_depth)
        depth += int(depth_changes.sum())


def _check_xml_entities(path: Path, content: bytes) -> None:
    """Reject XML entity definitions whose expansion could multiply the size of the file."""
    for value in _XML_ENTITY_PATTERN.findall(content):
        if value.count(b"&") > 1 or len(value) > _MAX_XML_ENTITY_LENGTH:
            raise GnnlitError(
                f"{path} defines an XML entity that exceeds the limit of one nested entity and "
                f"{_MAX_XML_ENTITY_LENGTH:,} characters. Replace the entity by its expansion."
            )


def _compute_xml_depth_changes(content: bytes) -> np.ndarray:
    """Return +1 for each start tag, -1 for each "</" or "/>", and 0 for each declaration."""
    characters = np.frombuffer(_XML_COMMENT_OR_CDATA_PATTERN.sub(b"", content), np.uint8)
    current, following = characters[:-1], characters[1:]
    is_self_closing = (current == ord("/")) & (following == ord(">"))
    second_characters = following[(current == ord("<")) | is_self_closing]
    is_closing = np.isin(second_characters, list(b"/>"))
    is_declaration = np.isin(second_characters, list(b"!?"))
    return np.select([is_closing, is_declaration], [-1, 0], default=1)


def _check_running_count(path: Path, limit_name: str, count: int, block: Block) -> None:
    """Raise if `count` up to `block`, or its extrapolation to the whole file, exceeds the limit."""
    verb = "decompresses to" if is_compressed(path) else "has"
    estimate = count * block.extrapolation_factor
    if estimate > _EXTRAPOLATION_MARGIN * LIMITS[limit_name]:
        check_limit(str(path), limit_name, int(float(f"{estimate:.2g}")), f"{verb} about")
    check_limit(str(path), limit_name, count, f"{verb} at least")
