"""Opening of input files, with transparent decompression."""

import bz2
import codecs
import gzip
import io
import lzma
import os
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any, BinaryIO

import pyarrow as pa

from gnnlit.data.options import validate_encoding
from gnnlit.errors import GnnlitError
from gnnlit.utils.limits import check_limit

_SUPPORTED_ZIP_METHODS = (
    zipfile.ZIP_STORED,
    zipfile.ZIP_DEFLATED,
    zipfile.ZIP_BZIP2,
    zipfile.ZIP_LZMA,
)
_ZIP_ENCRYPTED_FLAG = 0x1
_PREFIX_BYTE_COUNT = 1 << 18


def _open_first_zip_member(file: BinaryIO) -> IO[bytes]:
    """Open the first regular file in a ZIP archive for reading."""
    archive = zipfile.ZipFile(file)
    return archive.open(_list_zip_members(archive)[0])


_DECOMPRESSORS: dict[str, Callable[[BinaryIO], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": partial(pa.CompressedInputStream, compression="zstd"),
    ".lz4": partial(pa.CompressedInputStream, compression="lz4"),
    ".zip": _open_first_zip_member,
}


def is_compressed(path: Path) -> bool:
    """Return whether `path` is a single compressed file that this module can decompress."""
    suffix = path.suffix.lower()
    return _is_single_file_zip(path) if suffix == ".zip" else suffix in _DECOMPRESSORS


def get_format_suffix(path: Path) -> str:
    """Return the lower-case suffix before any compression suffix: ".csv" for a.CSV.gz."""
    return _strip_compression_suffix(path).suffix.lower()


def get_stem(path: Path) -> str:
    """Return the file name without its format and compression suffixes: "a" for a.csv.gz."""
    return _strip_compression_suffix(path).stem


def resolve_input_file(source: str | os.PathLike[str]) -> Path:
    """Expand "~" in `source`, and check that it is a file within the size limit."""
    path = Path(source).expanduser()
    if not path.is_file():
        raise GnnlitError(f"{path} is not a file. Check the path.")
    check_limit(str(path), "bytes in one file", path.stat().st_size)
    return path


def decompress_stream(path: Path, file: BinaryIO) -> BinaryIO:
    """Wrap `file`, which was opened from `path`, in a decompressor if it needs one."""
    return _DECOMPRESSORS[path.suffix.lower()](file) if is_compressed(path) else file


@contextmanager
def open_bytes(path: Path) -> Iterator[BinaryIO]:
    """Open the decompressed content of `path` as a binary stream."""
    with path.open("rb") as file:
        yield decompress_stream(path, file)


@contextmanager
def open_bytes_after_bom(path: Path) -> Iterator[BinaryIO]:
    """Open the decompressed content of `path`, positioned after any UTF-8 byte-order mark."""
    # Not every decompressor can seek, so the file is opened twice.
    with open_bytes(path) as file:
        has_bom = file.read(len(codecs.BOM_UTF8)) == codecs.BOM_UTF8
    with open_bytes(path) as file:
        if has_bom:
            file.read(len(codecs.BOM_UTF8))
        yield file


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[io.TextIOWrapper]:
    """Open the decompressed content of `path` as a text stream."""
    validate_encoding(encoding)
    with open_bytes(path) as file:
        yield io.TextIOWrapper(file, encoding=encoding)


def read_text(path: Path, encoding: str) -> str:
    """Return the decompressed and decoded content of `path`, without a byte-order mark."""
    text = read_bytes(path).decode(encoding).removeprefix("\ufeff")
    if "\0" in text[:100]:  # UTF-16 with no byte-order mark
        raise UnicodeError
    return text


def read_bytes(path: Path) -> bytes:
    """Return the whole decompressed content of `path`."""
    with open_bytes(path) as file:
        return file.read()


def read_prefix(path: Path) -> bytes:
    """Return the first decompressed bytes of `path`, enough to detect its format."""
    with open_bytes_after_bom(path) as file:
        return file.read(_PREFIX_BYTE_COUNT)


def _is_single_file_zip(path: Path) -> bool:
    """Return whether `path` is a readable ZIP of one file with the suffix that its name implies.

    For example, a.csv.zip must contain exactly one .csv file.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            [member] = _list_zip_members(archive)
    except (OSError, ValueError, NotImplementedError, zipfile.BadZipFile):
        return False
    if member.compress_type not in _SUPPORTED_ZIP_METHODS or member.flag_bits & _ZIP_ENCRYPTED_FLAG:
        return False
    expected_suffix = Path(path.stem).suffix
    return expected_suffix != "" and Path(member.filename).suffix == expected_suffix


def _list_zip_members(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    """List the regular files in `archive`, without the metadata that macOS adds."""
    return [
        member
        for member in archive.infolist()
        if not member.is_dir() and not member.filename.startswith("__MACOSX/")
    ]


def _strip_compression_suffix(path: Path) -> Path:
    """Return the name that `path` would have after decompression."""
    return Path(path.stem) if is_compressed(path) else path
