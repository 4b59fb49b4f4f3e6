"""Tests that a GPU that cannot run Triton falls back to eager PyTorch, with a one-line warning.

The CPU replaces the GPU, with Triton's interpreter where the kernels must run.
"""

import dataclasses
import math
import sys
from importlib.util import find_spec

import pytest
import torch

from gnnlit.kernels import SparseRows, cuda
from gnnlit.kernels.cuda import dispatch, eager

needs_triton = pytest.mark.skipif(find_spec("triton") is None, reason="needs Triton")
CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def clear_self_test_results(monkeypatch):
    monkeypatch.setattr(dispatch, "fallback_reasons", {})
    dispatch._find_fallback_reason.cache_clear()
    yield
    dispatch._find_fallback_reason.cache_clear()


@pytest.fixture
def interpreter():
    from .interpreter import interpret_kernels

    with interpret_kernels():
        yield


def assert_correct_results():
    """Assert that the CUDA backend gives a hand-computed loss, gradient and rank."""
    queries = torch.ones(1, 1)
    logits = torch.tensor([[0.0], [math.log(3)]], requires_grad=True)
    labels = SparseRows.from_single_columns(torch.tensor([0]))
    loss = cuda.compute_one_to_n_loss(
        queries, logits, labels, torch.ones(1), "softmax", 0.0, torch.float32
    )
    loss.backward()
    assert [loss.item(), *logits.grad[:, 0]] == pytest.approx([math.log(4), -0.75, 0.75], rel=1e-5)
    with torch.no_grad():
        assert cuda.compute_filtered_ranks(queries, logits, labels, labels).tolist() == [2]


def assert_falls_back(caplog, reason):
    """Assert that the results are correct, and that one single-line warning contains `reason`."""
    assert_correct_results()
    (message,) = caplog.messages
    assert message.startswith("The GPU runs plain PyTorch, which is slower, because ")
    assert reason in message
    assert "\n" not in message


@needs_triton
def test_kernels_that_pass_self_tests_are_selected(interpreter, caplog):
    rng_state = torch.get_rng_state()
    assert_correct_results()
    with torch.inference_mode():
        for self_test, variant in [
            (dispatch._run_messages_self_test, ()),
            (dispatch._run_block_loss_self_test, ()),
            (dispatch._run_loss_self_test, ("bce", 0.1)),
        ]:
            selected = dispatch.select_implementation(self_test, CPU, 260, *variant, torch.bfloat16)
            assert selected.__name__ == "gnnlit.kernels.cuda.fused"
    assert caplog.messages == []
    assert torch.equal(torch.get_rng_state(), rng_state)


def test_falls_back_without_triton(monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "triton", None)
    for module_name in ("fused", "loss"):
        monkeypatch.delitem(sys.modules, f"gnnlit.kernels.cuda.{module_name}", raising=False)
    assert_falls_back(caplog, "triton is not installed")


@needs_triton
@pytest.mark.parametrize(
    ("compiler", "reason"),
    [(None, "Failed to find C compiler"), ("/bin/false", "gcc and Python's headers")],
    ids=["no compiler", "no headers"],
)
def test_falls_back_if_launcher_cannot_be_built(monkeypatch, tmp_path, caplog, compiler, reason):
    from triton.runtime import build

    def build_launcher(*arguments, **options):
        build.compile_module_from_src("#include <Python.h>", "launcher")

    monkeypatch.setattr("triton.runtime.jit.JITFunction.run", build_launcher)
    if hasattr(build, "_find_compiler"):  # bypass its cache
        monkeypatch.setattr(build, "_find_compiler", build._find_compiler.__wrapped__)
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    if compiler:
        monkeypatch.setenv("CC", compiler)
    assert_falls_back(caplog, reason)


@needs_triton
def test_falls_back_on_rocm_without_tf32x3(interpreter, monkeypatch, caplog):
    from triton.backends.amd.compiler import HIPOptions
    from triton.runtime.interpreter import interpreter_builder

    options = dataclasses.replace(
        interpreter_builder.options,
        allowed_dot_input_precisions=HIPOptions.allowed_dot_input_precisions,
    )
    monkeypatch.setattr(interpreter_builder, "options", options)
    assert_falls_back(caplog, "tf32x3")


@needs_triton
def test_falls_back_if_kernel_gives_wrong_result(interpreter, monkeypatch, caplog):
    from gnnlit.kernels.cuda import fused

    def compute_doubled_loss(*arguments):
        return 2 * eager.compute_one_to_n_loss(*arguments)

    monkeypatch.setattr(fused, "compute_one_to_n_loss", compute_doubled_loss)
    assert_falls_back(caplog, "a wrong result")


def test_falls_back_on_t4(monkeypatch, caplog):
    monkeypatch.setattr("torch.cuda.get_device_capability", lambda device: (7, 5))
    device = torch.device("cuda", 0)
    assert dispatch.select_implementation(dispatch._run_ranks_self_test, device, 16) is eager
    assert "older than Ampere" in caplog.text
