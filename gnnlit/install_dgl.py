"""`python -m gnnlit.install_dgl`: install DGL on a Python that it has no wheel for.

Its last wheels are for Python 3.12, so pip refuses them later on. They run all the same, since
DGL reaches its library through ctypes wherever its one compiled module does not fit.
"""

import importlib.util
import os
import site
import subprocess
import sys
import sysconfig

# The same as for Python 3.12 in pyproject.toml.
REQUIREMENT = "dgl==2.2.1" if sys.platform == "win32" else "dgl==2.1.0"
PIP_OPTIONS = ("--python-version", "3.12", "--only-binary", ":all:", "--no-deps")


def main() -> int:
    """Install DGL with pip unless it is importable, and return the exit status."""
    if importlib.util.find_spec("dgl"):
        return 0
    target_directory = sysconfig.get_path("platlib")
    if not os.access(target_directory, os.W_OK):  # where pip has then put gnnlit, too
        target_directory = site.getusersitepackages()
    command = [sys.executable, "-m", "pip", "install", "--disable-pip-version-check"]
    return subprocess.call([*command, *PIP_OPTIONS, "--target", target_directory, REQUIREMENT])


if __name__ == "__main__":
    sys.exit(main())
