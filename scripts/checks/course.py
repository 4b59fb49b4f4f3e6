"""Run the course's solutions in full under Jupyter, as a hosted service would.

    .venv/bin/python -m scripts.checks.course [NOTEBOOK ...] [--out DIRECTORY]

Each notebook is in a directory without the package `course`. The kernel has a new environment that
borrows this one's packages, PyTorch among them, but not its gnnlit: the first cell must install
that, from the last commit of this clone. The exit status is 1 if a notebook fails.
"""

import argparse
import os
import re
import runpy
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import venv
from pathlib import Path

import jupytext

ROOT = Path(__file__).resolve().parents[2]
BUILD = runpy.run_path(str(ROOT / "exercises" / "build.py"))
SOURCES = {source.stem: source for source in BUILD["SOURCES"]}


class NotebookHost:
    """A virtual environment that has Jupyter, and lacks gnnlit."""

    def __init__(self, directory, notebooks):
        venv.create(directory, with_pip=True)
        paths = sysconfig.get_paths("venv", {"base": directory, "platbase": directory})
        # Python reads no .pth file in a borrowed directory, so an editable gnnlit stays behind.
        Path(paths["purelib"], "borrowed.pth").write_text(sysconfig.get_path("purelib"))
        self.python = shutil.which("python", path=paths["scripts"])
        self.notebooks = notebooks
        excluded_names = ("PYTHONPATH", "COURSE_QUICK", "MPLBACKEND")
        self.environment = {
            name: value for name, value in os.environ.items() if name not in excluded_names
        }
        # A kernel that the user has registered as python3 must not override this one.
        self.environment["JUPYTER_DATA_DIR"] = str(directory / "jupyter")
        if self.run("-c", "import gnnlit").returncode == 0:
            sys.exit("This check needs gnnlit installed with `pip install -e`, as .venv has it.")
        self.run("-m", "pip", "install", "nbclient>=0.10", "ipykernel").check_returncode()

    def run(self, *arguments):
        options = {"cwd": self.notebooks, "env": self.environment, "capture_output": True}
        return subprocess.run([self.python, *arguments], text=True, **options)

    def execute(self, notebook):
        return self.run("-c", "from nbclient.cli import main; main()", "--inplace", notebook)


def check_notebook(host, notebook):
    """Execute a solution notebook, and return whether every task passes and it draws two images."""
    start_times = os.times()
    process = host.execute(notebook)
    seconds = sum(os.times()[2:4]) - sum(start_times[2:4])
    if process.returncode:
        print(f"{notebook.stem} failed:\n{process.stderr[-3000:]}", flush=True)
        return False
    outputs = [
        output for cell in jupytext.read(notebook).cells for output in cell.get("outputs", ())
    ]
    passed = re.findall("✓", "".join(output.get("text", "") for output in outputs))
    task_count = SOURCES[notebook.stem].read_text(encoding="utf-8").count("BEGIN SOLUTION")
    image_count = sum("image/png" in output.get("data", ()) for output in outputs)
    print(
        f"{notebook.stem}: {len(passed)} of {task_count} tasks right, {image_count} pictures, "
        f"{seconds:.0f} CPU seconds",
        flush=True,
    )
    return len(passed) == task_count and image_count >= 2


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notebooks", nargs="*", default=list(SOURCES), help="such as 7_signals")
    parser.add_argument("--out", type=Path, help="a directory for the notebooks with their output")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.notebooks if name not in SOURCES]:
        parser.error(f"There is no notebook {unknown[0]}. Choose from {', '.join(SOURCES)}.")
    with tempfile.TemporaryDirectory() as name:
        temporary_directory = Path(name)
        BUILD["build_notebooks"](temporary_directory, ROOT.as_uri())
        shutil.rmtree((notebooks := temporary_directory / "solutions") / "course")
        host = NotebookHost(temporary_directory / "venv", notebooks)
        passed = [
            check_notebook(host, notebooks / f"{notebook}.ipynb")
            for notebook in arguments.notebooks
        ]
        if arguments.out:
            shutil.copytree(notebooks, arguments.out, dirs_exist_ok=True)
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
