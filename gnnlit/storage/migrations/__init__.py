"""Reads runs of earlier formats as if they had the current one.

This module is the entry point, and only `gnnlit.storage.opening` imports it. The package depends on
gnnlit's public interfaces alone, and holds frozen copies of the file names, keys and algorithms
that an earlier release used, so that changes elsewhere cannot alter an old run's scores.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from gnnlit.storage.migrations.base import LegacyFileError, Migration
from gnnlit.storage.migrations.format1 import Format1Migration
from gnnlit.storage.migrations.format2 import Format2Migration

if TYPE_CHECKING:
    from gnnlit.data import KnowledgeGraph

__all__ = ["LegacyFileError", "Migration", "list_graph_loaders", "select_migration"]


def select_migration(manifest: dict[str, Any]) -> Migration | None:
    """Return the migration for the run with this parsed run.json, or None if there is none."""
    if manifest["format"] == 1:
        return Format1Migration(manifest)
    if manifest["format"] == 2:
        return Format2Migration()
    return None


def list_graph_loaders() -> list[Callable[..., "KnowledgeGraph"]]:
    """Return the frozen `load_graph` of each earlier release that read data differently.

    A stopped run stores only digests of its data, so it resumes only on exactly the same graph.
    """
    from gnnlit.storage.migrations.format1_graph import load_format1_graph  # loads the readers
    from gnnlit.storage.migrations.format2_graph import load_format2_graph

    return [load_format2_graph, load_format1_graph]
