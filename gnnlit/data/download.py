"""Atomic download of a data set, with checksum verification."""

import hashlib
import tarfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from gnnlit.errors import GnnlitError
from gnnlit.utils.files import atomic_write

_TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class RemoteFile:
    """One downloadable file of a data set.

    Attributes:
        url: Its address.
        blob_id: Its expected git blob id.
        file_names: Its local name, or the members to extract from an archive.
        text_separator: If not empty, each line is an entity, a tab, and two texts with this
            separator between them. The texts go to the two files in `file_names`.
    """

    url: str
    blob_id: str
    file_names: tuple[str, ...]
    text_separator: str = ""

    @property
    def is_tar_archive(self) -> bool:
        return self.url.endswith(".tar.gz")

    @property
    def manual_instruction(self) -> str:
        """How to install the file, for a user who downloads it manually."""
        if self.text_separator:
            destinations = " and ".join(self.file_names)
            return f"split at each line's first {self.text_separator!r} into {destinations}"
        return (
            f"{'extracted to' if self.is_tar_archive else 'saved as'} {', '.join(self.file_names)}"
        )


def compute_blob_id(path: Path) -> str:
    """Compute a file's git blob id, which its publisher's repository lists without a download."""
    with path.open("rb") as file:
        header = b"blob %d\0" % path.stat().st_size
        return hashlib.file_digest(file, lambda: hashlib.sha1(header)).hexdigest()


def download_dataset(remote_files: Sequence[RemoteFile], directory: Path) -> Path:
    """Download, verify and install `remote_files` as `directory`, atomically, and return it.

    Raises:
        GnnlitError: The download failed. The message lists the files for a manual download.
    """
    try:
        with atomic_write(directory) as staging_directory:
            staging_directory.mkdir()
            download_path = staging_directory.with_name(f"{directory.name}.download")
            for remote_file in remote_files:
                _download_file(remote_file, download_path)
                _install_file(remote_file, download_path, staging_directory)
    except OSError as error:
        if directory.is_dir():  # a concurrent process completed the same download first
            return directory
        instructions = "".join(
            f"\n  {remote_file.url}\n    {remote_file.manual_instruction}"
            for remote_file in remote_files
        )
        raise GnnlitError(
            f"Could not download {directory.name}: {error}. Try again, or download these files "
            f"manually into {directory} (or $GNNLIT_DATA/{directory.name}):{instructions}"
        ) from None
    return directory


def _download_file(remote_file: RemoteFile, path: Path) -> None:
    """Download `remote_file` to `path`, and raise `OSError` if its checksum is wrong."""
    import pooch  # slow to import

    # pooch's built-in verification supports no hash with git's blob header.
    downloader = pooch.HTTPDownloader(progressbar=True, timeout=_TIMEOUT_SECONDS)
    downloader(remote_file.url, str(path), None)
    blob_id = compute_blob_id(path)
    if blob_id != remote_file.blob_id:
        raise OSError(
            f"the checksum of {remote_file.url} is {blob_id}; expected {remote_file.blob_id}"
        )


def _install_file(remote_file: RemoteFile, download_path: Path, directory: Path) -> None:
    """Extract, split or move the downloaded file into `directory`."""
    if remote_file.is_tar_archive:
        _extract_members(remote_file, download_path, directory)
    elif remote_file.text_separator:
        _split_text_pairs(remote_file, download_path, directory)
    else:
        download_path.rename(directory / remote_file.file_names[0])


def _split_text_pairs(remote_file: RemoteFile, download_path: Path, directory: Path) -> None:
    """Split lines of an entity and two texts into two files of an entity and one text a line."""
    first_lines = []
    second_lines = []
    for line in download_path.read_bytes().splitlines():
        entity, _, texts = line.partition(b"\t")
        first_text, _, second_text = texts.partition(remote_file.text_separator.encode())
        first_lines.append(b"%s\t%s\n" % (entity, first_text))
        second_lines.append(b"%s\t%s\n" % (entity, second_text))
    for name, lines in zip(remote_file.file_names, (first_lines, second_lines), strict=True):
        (directory / name).write_bytes(b"".join(lines))


def _extract_members(remote_file: RemoteFile, archive_path: Path, directory: Path) -> None:
    """Extract the tar members whose base name is in `remote_file.file_names` into `directory`."""
    with tarfile.open(archive_path) as archive:
        for member in archive:
            name = PurePosixPath(member.name).name
            if name in remote_file.file_names and (content := archive.extractfile(member)):
                (directory / name).write_bytes(content.read())
