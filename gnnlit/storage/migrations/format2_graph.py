"""Reading and splitting of a graph as the release of run format 2 did, to resume its runs.

That release ignored a DGL graph's edge masks, skipped every file whose name starts like a
documentation file's, and did not hold out cells together where their columns' blanks coincide.
"""

import os
import re
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from gnnlit.data import KnowledgeGraph, verbatim
from gnnlit.errors import GnnlitError

_SKIPPED_FILE_PATTERN = re.compile(r"(readme|licen[cs]e|copying|citation).*", re.IGNORECASE)


def load_format2_graph(source: Any, **options: Any) -> KnowledgeGraph:
    """Read a graph as the release of run format 2 did. The arguments are those of `load_graph`."""
    dgl = sys.modules.get("dgl")  # already imported for a DGL graph
    if dgl is not None and isinstance(source, dgl.DGLGraph):
        source = _drop_edge_masks(source)
    if not isinstance(source, str | os.PathLike) or not Path(source).expanduser().is_dir():
        return verbatim.load_graph_ignoring_blanks(source, **options)

    directory = Path(source).expanduser().resolve()
    paths = list(directory.iterdir())
    visible_paths = [path for path in paths if not _SKIPPED_FILE_PATTERN.fullmatch(path.name)]
    if len(visible_paths) == len(paths):
        return verbatim.load_graph_ignoring_blanks(source, **options)
    with tempfile.TemporaryDirectory() as temporary_directory:
        view = Path(temporary_directory, directory.name)
        _link_into_directory(visible_paths, view)
        graph = verbatim.load_graph_ignoring_blanks(view, **options)
    label = os.fspath(source)
    notes = [note.replace(str(view), label) for note in graph.notes]
    return replace(graph, source=label, notes=notes)


def _drop_edge_masks(graph: Any) -> Any:
    """Return a shallow copy of a DGL graph without the edge fields whose names end in "_mask"."""
    graph = graph.local_var()
    for edge_type in graph.canonical_etypes:
        fields = graph.edges[edge_type].data
        for name in [name for name in fields if name.endswith("_mask")]:
            del fields[name]
    return graph


def _link_into_directory(paths: list[Path], directory: Path) -> None:
    """Create `directory` with a symbolic link to each of `paths`, or raise `GnnlitError`."""
    try:
        directory.mkdir()
        for path in paths:
            (directory / path.name).symlink_to(path, target_is_directory=path.is_dir())
    except OSError as error:
        raise GnnlitError(f"Cannot link the data files into {directory}: {error}.") from None
