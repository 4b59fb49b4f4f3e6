"""Installation and start-up on simulated platforms."""

import os
import runpy
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from gnnlit import GnnlitError

ROOT = Path(__file__).parents[1]
CONCURRENT_CALLS_PROGRAM = """
from concurrent.futures import ThreadPoolExecutor
import numba, torch
from gnnlit.kernels.cpu.layout import transpose_matrix

def is_transposed_correctly(number):
    matrix = torch.arange(250_000.0).view(500, 500) + number
    return torch.equal(transpose_matrix(matrix), matrix.T)

numba.get_num_threads()  # on one core, Numba's TBB hangs at exit unless this thread starts it
with ThreadPoolExecutor(4) as pool:
    print(all(pool.map(is_transposed_correctly, range(300))), numba.threading_layer())
"""


def run_python(*arguments, cwd=None, **variables):
    options = {"capture_output": True, "encoding": "utf-8", "timeout": 600}
    return subprocess.run(
        [sys.executable, *arguments], cwd=cwd, env=os.environ | variables, **options
    )


def list_dgl_requirements(platform, version):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    machine = {"sys_platform": platform, "python_version": version}
    return [
        f"dgl{requirement.specifier}"
        for requirement in map(Requirement, project["dependencies"])
        if requirement.name == "dgl" and requirement.marker.evaluate(machine)
    ]


@pytest.mark.parametrize(
    ("platform", "wheel_versions"),
    [("linux", ["1.1.3", "2.1.0"]), ("darwin", ["1.1.3", "2.1.0"]), ("win32", ["2.2.1", "2.2.1"])],
)
def test_dgl_requirement_has_wheel_for_each_python(monkeypatch, platform, wheel_versions):
    declared = [
        list_dgl_requirements(platform, version) for version in ("3.11", "3.12", "3.13", "3.14")
    ]
    assert declared == [[f"dgl=={version}"] for version in wheel_versions] + [[], []]

    commands = []
    monkeypatch.setattr("sysconfig.get_path", lambda name: str(ROOT))
    monkeypatch.setattr(subprocess, "call", commands.append)
    monkeypatch.setattr(sys, "platform", platform)
    main = runpy.run_module("gnnlit.install_dgl")["main"]
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    main()
    options = "--python-version 3.12 --only-binary :all: --no-deps --target"
    assert " ".join(*commands).endswith(f"{options} {ROOT} {declared[1][0]}")


def test_missing_dgl_error_names_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "dgl", None)
    with pytest.raises(GnnlitError) as error:
        runpy.run_path(ROOT / "gnnlit/dgl_import.py")
    assert str(error.value).endswith(f"\n  {sys.executable} -m gnnlit.install_dgl")


@pytest.mark.parametrize(
    ("platform", "package"), [("linux", "libgomp1"), ("win32", "Visual C++ Redistributable")]
)
def test_missing_openmp_error_names_package(monkeypatch, tmp_path, platform, package):
    (tmp_path / "dgl.py").write_text("raise OSError('libgomp.so.1: cannot open shared object')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "dgl", raising=False)
    monkeypatch.setattr(sys, "platform", platform)
    with pytest.raises(GnnlitError, match="cannot open shared object") as error:
        runpy.run_path(ROOT / "gnnlit/dgl_import.py")
    assert package in str(error.value)


@pytest.mark.parametrize("layer", ["workqueue", "omp", "tbb"])
def test_kernels_can_be_called_from_several_threads(layer):
    libraries = {"LD_LIBRARY_PATH": f"{sys.prefix}/lib"} if layer == "tbb" else {}
    threads = {"NUMBA_NUM_THREADS": "2", "OMP_NUM_THREADS": "2", "OMP_WAIT_POLICY": "passive"}
    result = run_python(
        "-c", CONCURRENT_CALLS_PROGRAM, NUMBA_THREADING_LAYER=layer, **libraries, **threads
    )
    if layer != "workqueue" and "No threading layer could be loaded" in result.stderr:
        pytest.skip(f"this machine has no {layer}")
    assert result.stdout == f"True {layer}\n", result.stderr


def test_kernels_run_without_writable_cache(tmp_path):
    """Files occupy the paths of the cache directories, which blocks even root."""
    package = tmp_path / "gnnlit"
    shutil.copytree(ROOT / "gnnlit", package, ignore=shutil.ignore_patterns("__pycache__"))
    for blocked in (package / "kernels/cpu/__pycache__", tmp_path / "home"):
        blocked.touch()
    homes = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(tmp_path / "home"))
    result = run_python("-c", CONCURRENT_CALLS_PROGRAM, cwd=tmp_path, **homes)
    assert result.stdout.startswith("True"), result.stderr
    assert result.stderr.count("Set NUMBA_CACHE_DIR") == 1


def test_piped_output_is_utf8_under_windows_code_page(run):
    query = "--relation", "lives in", "--tail", "house1", "--top", "100", "--include-known"
    result = run_python(
        "-m", "gnnlit", "predict", run.path, *query, "--csv", PYTHONIOENCODING="cp1251"
    )
    assert "people#Zoë" in result.stdout, result.stderr
