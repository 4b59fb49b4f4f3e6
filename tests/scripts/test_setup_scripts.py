"""The set-up scripts, run with a fake Python that logs its arguments."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
FAKE_PYTHON = """#!/bin/sh
case "$*" in
  "-m venv"*) mkdir -p "$4/bin"; for name in python gnnlit pytest; do cp "$0" "$4/bin/$name"; done;;
  -c*|*--version) ;;
  *) echo "${0##*/} in ${PWD##*/}: $*" >> "$LOG";;
esac
"""


@pytest.fixture
def write_file(tmp_path):
    def write_file(name, text):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
        return path

    return write_file


@pytest.fixture
def run_script(tmp_path, write_file):
    clone = tmp_path / "my clone"
    shutil.copytree(ROOT / "scripts", clone / "scripts")
    for name in ("pyproject.toml", "setup.py", "constraints.txt"):
        shutil.copy(ROOT / name, clone)
    python = write_file("elsewhere/python", FAKE_PYTHON)
    python.chmod(0o755)

    def run_script(script, *arguments, python=python):
        log = write_file("log", "")
        environment = os.environ | {"PYTHON": str(python), "LOG": str(log)}
        command = [f"../my clone/scripts/{script}", *arguments]
        options = {"capture_output": True, "text": True, "check": True}
        subprocess.run(command, cwd=tmp_path / "elsewhere", env=environment, **options)
        return log.read_text().splitlines()

    return run_script


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([], "world"),
        (["--epochs", "2"], "world --epochs 2"),
        (["my.csv", "--seed", "1"], "my.csv --seed 1"),
        (["fb15k237", "conve", "--dim", "8"], "fb15k237 --decoder conve --dim 8"),
    ],
)
def test_run_trains_in_working_directory(run_script, arguments, expected):
    assert run_script("run.sh", *arguments)[-1] == f"gnnlit in elsewhere: train {expected}"


def test_installs_only_when_requirements_change(run_script, write_file):
    install, dgl, _ = run_script("run.sh")
    assert dgl.endswith("-m gnnlit.install_dgl")
    assert "constraints.txt --editable" in install
    assert install.endswith("my clone")
    assert len(run_script("run.sh")) == 1
    install, _, tests = run_script("test.sh", "-q")
    assert install.endswith("my clone[dev]")
    assert tests == "pytest in my clone: -q"
    assert len(run_script("test.sh")) == len(run_script("run.sh")) == 1
    write_file("my clone/constraints.txt", "torch==2.11.0\n")
    assert len(run_script("run.sh")) == 3


def test_missing_python_error_names_versions(run_script):
    with pytest.raises(subprocess.CalledProcessError) as failure:
        run_script("run.sh", python="false")
    assert "needs Python 3.11 to 3.14" in failure.value.stderr
