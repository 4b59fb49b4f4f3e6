"""The Python API leaves global process state unchanged. Only the command changes it for good."""

import json
import os
import platform
import subprocess
import sys

import pytest

from gnnlit.process import tuned_environment

HOST_PROGRAM = """
import ctypes, json, os, platform, random, signal, sys

# The import side effects of these libraries are not gnnlit's.
import numba, numpy, rich.style, sklearn, torch, torch._dynamo


class Usage(ctypes.Structure):  # mallinfo of malloc.h
    _fields_ = [("before", ctypes.c_int * 3), ("mapped", ctypes.c_int), ("after", ctypes.c_int * 6)]


def maps_large_blocks():
    if platform.libc_ver()[0] != "glibc":
        return None
    usage = ctypes.CDLL(None).mallinfo
    usage.restype = Usage
    initial_count, block = usage().mapped, numpy.empty(200 << 20, numpy.uint8)
    return usage().mapped > initial_count


def get_process_state():
    return {
        "environment": dict(os.environ),
        "maps large blocks": maps_large_blocks(),
        "threads": [torch.get_num_threads(), numba.get_num_threads()],
        "random": [hash(torch.get_rng_state().numpy().tobytes()), hash(random.getstate()),
                   hash(numpy.random.get_state()[1].tobytes())],
        "flags": [torch.is_grad_enabled(), str(torch.get_default_dtype()),
                  torch.get_float32_matmul_precision(), torch.backends.cudnn.allow_tf32,
                  torch.backends.mkldnn.enabled, torch.are_deterministic_algorithms_enabled()],
        "keeps subnormals": bool(torch.tensor(1e-40) * 2 > 0),
        "signals": [str(signal.getsignal(each)) for each in (signal.SIGINT, signal.SIGTERM)],
    }


numba.get_num_threads()  # its start resets the threads that it shares with PyTorch
torch.set_num_threads(3)
states = {"before": get_process_state()}
import gnnlit
states["import"] = get_process_state()
for sampled in (False, True):
    options = {"dim": 4, "epochs": 1, "device": "cpu", "sampled": sampled, "progress": False}
    run = gnnlit.train(sys.argv[1], **options)
gnnlit.load_run(run.path).predict(head="Ida", relation="knows")
states["calls"] = get_process_state()

from gnnlit.cli import run_command
sys.argv[1:] = ["--help"]
try:
    run_command()
finally:
    print(json.dumps(states | {"command": get_process_state()}))
"""


@pytest.fixture(scope="module")
def states(town, tmp_path_factory):
    command, directory = [sys.executable, "-c", HOST_PROGRAM, town], tmp_path_factory.mktemp("host")
    environment = {name: os.environ[name] for name in os.environ.keys() - {"DGLBACKEND"}}
    process = subprocess.run(
        command, capture_output=True, text=True, cwd=directory, env=environment
    )
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout.splitlines()[-1])


@pytest.mark.parametrize("phase", ["import", "calls"])
def test_api_preserves_process_state(states, phase):
    assert states[phase] == states["before"]


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc's allocator is tuned")
def test_command_tunes_allocator(states):
    assert states["before"]["maps large blocks"]
    assert not states["command"]["maps large blocks"]


def test_tuned_environment_keeps_user_values_and_restores(monkeypatch):
    monkeypatch.setenv("GOMP_SPINCOUNT", "5")
    monkeypatch.delenv("LRU_CACHE_CAPACITY", raising=False)
    with tuned_environment():
        assert (os.environ["GOMP_SPINCOUNT"], os.environ["LRU_CACHE_CAPACITY"]) == ("5", "256")
    assert (os.environ["GOMP_SPINCOUNT"], os.getenv("LRU_CACHE_CAPACITY")) == ("5", None)
