"""Device selection and the CPU fallback, with simulated GPUs."""

import pytest
import torch

import gnnlit
from gnnlit import GnnlitError, Settings
from gnnlit.training.planning import plan_training
from gnnlit.utils import hardware
from scripts.benchmarks.synthetic import generate_graph

NO_KERNEL_ERROR = "CUDA error: no kernel image is available for execution on the device"


@pytest.fixture
def gpu(monkeypatch):
    """Make PyTorch report a GPU."""
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("torch.cuda.is_bf16_supported", lambda including_emulation: True)
    monkeypatch.setattr("torch.accelerator.is_available", lambda: False)  # Adam checks it
    caches = hardware._probe_gpu, hardware._warn_of_fallback
    for cache in caches:
        cache.cache_clear()
    yield
    for cache in caches:
        cache.cache_clear()


@pytest.fixture
def unsupported_gpu(gpu, monkeypatch):
    """Simulate a GPU for which this PyTorch build has no kernels."""
    ones = torch.ones

    def fail_on_gpu(*shape, **options):
        if torch.device(options.get("device") or "cpu").type == "cuda":
            raise torch.AcceleratorError(f"{NO_KERNEL_ERROR}\nFor debugging consider passing")
        return ones(*shape, **options)

    monkeypatch.setattr(torch, "ones", fail_on_gpu)


@pytest.fixture
def small_gpu(gpu, monkeypatch):
    """Simulate a working GPU with 1 MB of free memory."""
    monkeypatch.setattr(hardware, "_probe_gpu", lambda: None)
    monkeypatch.setattr("torch.cuda.mem_get_info", lambda: (10**6, 10**9))


def test_auto_falls_back_from_unsupported_gpu(unsupported_gpu, train, caplog):
    assert train(device="auto").settings.device == "cpu"
    assert hardware.select_device("auto").type == "cpu"  # and it does not warn again
    assert caplog.messages == [
        f"Using the CPU, because this PyTorch cannot run on the GPU ({NO_KERNEL_ERROR})."
    ]


def test_cuda_raises_on_unsupported_gpu(unsupported_gpu, train):
    with pytest.raises(GnnlitError, match=f"{NO_KERNEL_ERROR}.* Use --device cpu"):
        train(device="cuda")


def test_auto_falls_back_from_small_gpu(small_gpu, train, caplog):
    assert train(device="auto").settings.device == "cpu"
    (line,) = caplog.messages
    assert line.startswith("Using the CPU, because the job does not fit on the GPU")


def test_memory_option_overrides_free_gpu_memory(small_gpu):
    graph, settings = generate_graph(20_000, 5, 50_000), Settings(device="cuda", dim=16)
    with pytest.raises(GnnlitError, match=r"on the GPU, which has 0\.0 GB free"):
        plan_training(graph, settings, None)
    resolved, estimate = plan_training(graph, settings, 4)
    assert resolved.device == "cuda"
    assert 2**30 < estimate.model < 1.2 * 2**30  # the tiles of the eager backend, and a small model


def test_load_run_falls_back_when_gpu_is_full(small_gpu, run, monkeypatch, caplog):
    move = torch.Tensor.to

    def fail_on_gpu(tensor, *arguments, **options):
        if any(getattr(argument, "type", None) == "cuda" for argument in arguments):
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return move(tensor, *arguments, **options)

    monkeypatch.setattr(torch.Tensor, "to", fail_on_gpu)
    assert gnnlit.load_run(run.path).evaluate() == run.evaluate()
    assert caplog.messages == ["Using the CPU, because the GPU's memory is full."]
    with pytest.raises(GnnlitError, match=r"memory is full.* --device cpu"):
        gnnlit.load_run(run.path, device="cuda")


@pytest.fixture
def convolutions():
    settings = torch.backends.cudnn.conv
    previous_precision = settings.fp32_precision
    yield settings
    settings.fp32_precision = previous_precision


def test_predict_works_with_user_cudnn_precision(run, convolutions):
    expected = run.predict(head="p3", relation="knows")
    convolutions.fp32_precision = "ieee"
    assert run.predict(head="p3", relation="knows").equals(expected)


@pytest.mark.parametrize("user_precision", ["tf32", "ieee"])
def test_disable_tf32_restores_precision(convolutions, user_precision):
    convolutions.fp32_precision = user_precision
    with hardware.disable_tf32_convolutions(torch.device("cuda")):
        assert convolutions.fp32_precision == "ieee"
    assert convolutions.fp32_precision == user_precision
