"""Link prediction on knowledge graphs with literals."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gnnlit.data import KnowledgeGraph as KnowledgeGraph
    from gnnlit.data import load_graph as load_graph
    from gnnlit.dgl_import import dgl as dgl
    from gnnlit.errors import GnnlitError as GnnlitError
    from gnnlit.evidence import Signal as Signal
    from gnnlit.experiments.ablation import Ablation as Ablation
    from gnnlit.experiments.ablation import ablate as ablate
    from gnnlit.experiments.tuning import Tuning as Tuning
    from gnnlit.experiments.tuning import tune as tune
    from gnnlit.inference.export import export as export
    from gnnlit.inference.export import new_links as new_links
    from gnnlit.inference.run import Run as Run
    from gnnlit.inference.run import load_run as load_run
    from gnnlit.pipeline.inspection import inspect_data as inspect_data
    from gnnlit.pipeline.train import train as train
    from gnnlit.pipeline.updating.update import update as update
    from gnnlit.reporting import report as report
    from gnnlit.settings import Settings as Settings
    from gnnlit.web import serve as serve

# Loaded on first use, so that `gnnlit --help` does not wait for PyTorch, nor `predict` for DGL.
_MODULE_BY_NAME = {
    "Ablation": "experiments.ablation",
    "GnnlitError": "errors",
    "KnowledgeGraph": "data",
    "Run": "inference.run",
    "Settings": "parts",
    "Signal": "evidence",
    "Tuning": "experiments.tuning",
    "ablate": "experiments.ablation",
    "dgl": "dgl_import",
    "export": "inference.export",
    "inspect_data": "pipeline.inspection",
    "load_graph": "data",
    "load_run": "inference.run",
    "new_links": "inference.export",
    "procedural": "procedural",
    "report": "reporting",
    "serve": "web",
    "train": "pipeline.train",
    "tune": "experiments.tuning",
    "update": "pipeline.updating.update",
}
__all__ = list(_MODULE_BY_NAME)


def __getattr__(name: str) -> Any:
    """Import a public name from its module on first access."""
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = import_module(f"{__name__}.{_MODULE_BY_NAME[name]}")
    return module if name == _MODULE_BY_NAME[name] else getattr(module, name)


def __dir__() -> list[str]:
    return __all__
