"""The only import of DGL, which is unmaintained and needs workarounds with a current PyTorch."""

import sys
import warnings
from types import ModuleType

from gnnlit.errors import GnnlitError
from gnnlit.process import override_environment

# DGL's library needs OpenMP from the system, except on macOS.
_OPENMP_PACKAGE = (
    "the Microsoft Visual C++ Redistributable: winget install Microsoft.VCRedist.2015+.x64"
    if sys.platform == "win32"
    else "the package libgomp1 (Debian, Ubuntu) or libgomp (Fedora, conda)"
)

# DGL 2 fails to import GraphBolt unless PyTorch is one of a few old versions. We do not use it.
sys.modules.setdefault("dgl.graphbolt", ModuleType("dgl.graphbolt"))
try:
    with override_environment({"DGLBACKEND": "pytorch"}), warnings.catch_warnings():
        # Python 3.12 warns of its docstrings if the installer left no compiled files, as uv does.
        warnings.simplefilter("ignore", SyntaxWarning)
        import dgl
except ModuleNotFoundError as error:
    if error.name != "dgl":
        raise
    raise GnnlitError(
        "DGL is not installed, as pip finds no build of it for Python 3.13 or later. This installs "
        f"one that works:\n  {sys.executable} -m gnnlit.install_dgl"
    ) from None
except OSError as error:
    raise GnnlitError(
        f"DGL's library could not be loaded ({error}). It needs an OpenMP runtime, which is in "
        f"{_OPENMP_PACKAGE}."
    ) from None

__all__ = ["dgl"]
