"""Lookup of a data set by path or by name, with a download if necessary."""

import os
import tomllib
from pathlib import Path

from platformdirs import user_cache_path

from gnnlit.data.download import RemoteFile, download_dataset
from gnnlit.errors import GnnlitError

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
# A wheel has the directory inside the package; a clone has it beside the package.
BUNDLED_DIRECTORY = (
    _PACKAGE_DIRECTORY if (_PACKAGE_DIRECTORY / "datasets").is_dir() else _PACKAGE_DIRECTORY.parent
) / "datasets"


def load_catalogue() -> dict[str, list[RemoteFile]]:
    """Read the bundled catalogue.toml, and return the remote files of each data set by name."""
    catalogue = tomllib.loads((BUNDLED_DIRECTORY / "catalogue.toml").read_text(encoding="utf-8"))
    return {
        name: [
            RemoteFile(
                url=entry["url"].format(**catalogue["bases"]),
                blob_id=entry["blob_id"],
                file_names=tuple(entry["file_names"]),
                text_separator=entry.get("text_separator", ""),
            )
            for entry in entries
        ]
        for name, entries in catalogue["datasets"].items()
    }


def get_cache_directory() -> Path:
    """Return the directory of downloaded data sets, under $GNNLIT_CACHE or the user's cache."""
    return Path(os.environ.get("GNNLIT_CACHE") or user_cache_path("gnnlit")) / "datasets"


def locate_dataset(name_or_path: str) -> Path:
    """Return the local path of a data set, and download it first if necessary.

    An existing path is returned as it is. A name is looked up in the bundled data sets, in
    $GNNLIT_DATA, in the cache and in the catalogue, in that order.
    """
    path = Path(name_or_path).expanduser()
    if name_or_path and path.exists():
        return path
    if not name_or_path or path.name != name_or_path:
        raise GnnlitError(f"There is no file or directory {name_or_path!r}. Check the path.")

    catalogue = load_catalogue()
    names_by_key = {_normalise_dataset_name(name): name for name in catalogue}
    name = names_by_key.get(_normalise_dataset_name(name_or_path), name_or_path.lower())
    roots = [BUNDLED_DIRECTORY, os.environ.get("GNNLIT_DATA"), get_cache_directory()]
    for root in filter(None, roots):
        for directory_name in (name_or_path, name):
            directory = Path(root).expanduser() / directory_name
            if directory.is_dir():
                return directory
    if name not in catalogue:
        raise GnnlitError(
            f"{name_or_path!r} is not a file, a directory or the name of a data set. The names "
            f"are world, {', '.join(catalogue)}, and those of the directories in $GNNLIT_DATA."
        )
    return download_dataset(catalogue[name], get_cache_directory() / name)


def _normalise_dataset_name(name: str) -> str:
    """Keep only letters and digits, in lower case, so that "FB15k-237" matches "fb15k237"."""
    return "".join(filter(str.isalnum, name.lower()))
