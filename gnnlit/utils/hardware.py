"""Device selection, the fallback from GPU to CPU, and precision settings."""

import functools
import os
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch

from gnnlit.errors import GnnlitError, describe_root_cause
from gnnlit.utils.logs import warn

T = TypeVar("T")

_CUDNN_LOCK = threading.RLock()  # cuDNN's settings are global to the process


class GpuError(GnnlitError):
    """The GPU cannot run a job that the CPU may be able to run.

    Attributes:
        reason: A clause that completes the warning "Using the CPU, because ...".
    """

    def __init__(self, message: str, reason: str = "the job does not fit on the GPU") -> None:
        super().__init__(message)
        self.reason = reason


def select_device(device_name: str) -> torch.device:
    """Return the device for "cpu", "cuda" or "auto", which prefers a GPU that works."""
    return run_with_cpu_fallback(lambda device: device, device_name)


def run_with_cpu_fallback(job: Callable[[torch.device], T], device_name: str) -> T:
    """Return `job(device)`. Under "auto", retry on the CPU if the GPU is unusable or too small.

    Args:
        job: Raises `GpuError` or `torch.OutOfMemoryError` if the GPU cannot run it.
        device_name: "auto", "cpu" or "cuda".
    """
    if device_name == "cpu" or (device_name == "auto" and not torch.cuda.is_available()):
        return job(torch.device("cpu"))
    try:
        _require_working_gpu()
        with translate_gpu_memory_errors():
            return job(torch.device("cuda"))
    except GpuError as error:
        if device_name != "auto":
            raise
        reason = error.reason
    # Outside the handler, whose traceback would keep the GPU's tensors alive.
    result = job(torch.device("cpu"))
    _warn_of_fallback(reason)
    return result


@functools.cache
def _warn_of_fallback(reason: str) -> None:
    """Warn that the CPU is used, once per `reason`: a study would repeat it for every run."""
    warn(f"Using the CPU, because {reason}.")


def _require_working_gpu() -> None:
    """Raise unless PyTorch finds a CUDA GPU and can run a kernel on it."""
    if not torch.cuda.is_available():
        cause = "finds no CUDA GPU" if torch.version.cuda else "was built without CUDA"
        raise GnnlitError(
            f"The device cuda was requested, but this PyTorch {cause}. Use --device cpu, or "
            "install a CUDA build of PyTorch on a machine with an NVIDIA GPU."
        )
    if failure := _probe_gpu():
        reason = f"this PyTorch cannot run on the GPU ({failure})"
        raise GpuError(
            f"The device cuda was requested, but {reason}. Use --device cpu, or install a build "
            "of PyTorch that supports the GPU and its driver.",
            reason,
        )


@functools.cache
def _probe_gpu() -> str | None:
    """Run a small matrix product on the GPU, and return the error message if it fails.

    PyTorch reports a GPU as available even if it was built without kernels for it.
    """
    local_rank = os.environ.get("LOCAL_RANK")  # under torchrun, each worker probes its own GPU
    device = f"cuda:{int(local_rank) % torch.cuda.device_count()}" if local_rank else "cuda"
    try:
        with warnings.catch_warnings(action="ignore"):  # they repeat the error
            ones = torch.ones(8, 8, device=device)
            (ones @ ones).sum().item()
    except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        return describe_root_cause(error)
    return None


@contextmanager
def translate_gpu_memory_errors() -> Iterator[None]:
    """Convert `torch.OutOfMemoryError` to a `GpuError` that names the settings to change."""
    try:
        yield
    except torch.OutOfMemoryError:
        raise GpuError(
            "The GPU's memory is full. Free some, lower --dim or --batch-size, or use "
            "--device cpu.",
            "the GPU's memory is full",
        ) from None


@contextmanager
def disable_tf32_convolutions(device: torch.device) -> Iterator[None]:
    """Run cuDNN convolutions in full float32 within the block, instead of rounding to TF32."""
    if device.type != "cuda":
        yield
        return
    conv_settings = torch.backends.cudnn.conv  # type: ignore[attr-defined]
    with _CUDNN_LOCK:
        previous_precision = conv_settings.fp32_precision
        conv_settings.fp32_precision = "ieee"
        try:
            yield
        finally:
            conv_settings.fp32_precision = previous_precision


def has_fast_bfloat16(device: torch.device) -> bool:
    """Return whether `device` multiplies bfloat16 natively; emulation is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.backends.cpu.get_cpu_capability() == "AVX512" and (
        torch.cpu._is_avx512_bf16_supported()
    )


def copy_to_device(tensor: torch.Tensor, device: torch.device | str) -> torch.Tensor:
    """Copy a CPU tensor to `device`. A copy to a GPU is asynchronous, through pinned memory."""
    if torch.device(device).type != "cuda":
        return tensor.to(device)
    return tensor.pin_memory().to(device, non_blocking=True)
