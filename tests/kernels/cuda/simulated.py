"""A simulated T4 GPU: CPU tensors that report a CUDA device.

It raises where CUDA would: when devices are mixed, or when a GPU tensor is converted to NumPy.
Backward passes are not intercepted; test_step.py checks those.
"""

from contextlib import ExitStack, contextmanager
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from gnnlit.utils import hardware

GPU = torch.device("cuda", 0)
CPU = torch.device("cpu")
INDEXING_FUNCTIONS = {"__getitem__", "__setitem__", "index_put_", "index_put"}
CROSS_DEVICE_FUNCTIONS = {
    "copy_",
    "view_as",
    "expand_as",
    "__set__",
    "_has_compatible_shallow_copy_type",
}
CUDA_API_STUBS = {
    "is_available": lambda: True,
    "get_device_capability": lambda device=None: (7, 5),
    "is_bf16_supported": lambda including_emulation: False,
    "mem_get_info": lambda: (15e9, 15e9),
    "get_rng_state": lambda device: None,
    "set_rng_state": lambda state, device: None,
    "manual_seed": lambda seed: None,
}


def get_storage(tensor):
    """Return the tensor's storage, which holds the GPU marker so that views inherit it."""
    return (tensor._values() if tensor.is_sparse else tensor).untyped_storage()


def is_on_gpu(tensor):
    return hasattr(get_storage(tensor), "is_simulated")


def collect_tensors(value):
    """Return the tensors in a nested structure of lists, tuples and dictionaries."""
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, Tensor)]


def mark_as_gpu(result):
    """Mark every tensor in `result` as being on the simulated GPU, and return `result`."""
    for tensor in collect_tensors(result):
        get_storage(tensor).is_simulated = True
    return result


def move_tensor(tensor, device, dtype=None):
    """Simulate `tensor.to(device, dtype)`, which copies if the simulated device changes."""
    if device.type == "meta":
        return tensor.to(device)
    is_to_gpu = device.type == "cuda"
    result = tensor.to(dtype or tensor.dtype, copy=is_to_gpu != is_on_gpu(tensor))
    return mark_as_gpu(result) if is_to_gpu else result


class SimulatedGpuMode(TorchFunctionMode):
    """Runs PyTorch functions on the CPU while tracking and checking each tensor's mock device."""

    def __torch_function__(self, function, types, arguments=(), options=None):
        """Check the devices of the arguments, call `function`, and mark the result's device."""
        options = dict(options or {})
        name = getattr(function, "__name__", "")
        if name == "__get__":
            return self._get_attribute(function, *arguments)
        if name in ("to", "cpu", "pin_memory"):
            return self._simulate_transfer(name, *arguments, **options)
        tensors = collect_tensors([arguments, options])
        uses_gpu = any(map(is_on_gpu, tensors))
        if uses_gpu and name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if options.get("device") is not None:
            uses_gpu = torch.device(options["device"]).type == "cuda"
            options["device"] = CPU if uses_gpu else options["device"]
            if name == "as_tensor":
                return move_tensor(function(*arguments, **options), GPU if uses_gpu else CPU)
        elif uses_gpu and name not in CROSS_DEVICE_FUNCTIONS:
            self._require_same_device(name, arguments, tensors)
        result = function(*arguments, **options)
        return mark_as_gpu(result) if uses_gpu and name not in CROSS_DEVICE_FUNCTIONS else result

    def _get_attribute(self, getter, tensor):
        """Read a tensor property, reporting the CUDA device for a marked tensor."""
        name = getattr(getter.__self__, "__name__", "")
        if not is_on_gpu(tensor):
            return getter(tensor)
        overrides = {"device": GPU, "is_cpu": False, "is_cuda": True}
        return overrides[name] if name in overrides else mark_as_gpu(getter(tensor))

    def _simulate_transfer(self, method_name, tensor, *arguments, **options):
        """Simulate `Tensor.to`, `Tensor.cpu` or `Tensor.pin_memory`."""
        if method_name != "to":
            return move_tensor(tensor, CPU)
        if options.pop("copy", False):
            tensor = mark_as_gpu(tensor.clone()) if is_on_gpu(tensor) else tensor.clone()
        device, dtype, *_ = torch._C._nn._parse_to(*arguments, **options)
        # The tensor whose device the result takes, unless the call names a device.
        template = next(iter(collect_tensors(arguments)), None if device else tensor)
        if template is not None and is_on_gpu(template):
            device = GPU
        return move_tensor(tensor, device or CPU, dtype)

    def _require_same_device(self, function_name, arguments, tensors):
        """Raise as CUDA does if a call with a GPU tensor also has a non-scalar CPU tensor."""
        if function_name in INDEXING_FUNCTIONS and is_on_gpu(arguments[0]):
            tensors = collect_tensors(arguments[2:])  # the indices may be on the CPU
        elif function_name == "__setitem__":
            tensors = collect_tensors(arguments[:1])
        if any(tensor.dim() and not is_on_gpu(tensor) for tensor in tensors):
            raise RuntimeError(f"{function_name}: expected all tensors to be on the same device")


@contextmanager
def simulate_gpu():
    """Make PyTorch and gnnlit see one T4 GPU, on which the eager kernels run, within the block."""
    with ExitStack() as stack:
        stack.enter_context(mock.patch.multiple(torch.cuda, **CUDA_API_STUBS))
        # A CUDA build's optimisers would query the driver for the current stream.
        stack.enter_context(mock.patch("torch.accelerator.current_accelerator", return_value=None))
        stack.enter_context(mock.patch.object(hardware, "_probe_gpu", return_value=None))
        stack.enter_context(
            mock.patch.dict("gnnlit.kernels.cuda.dispatch.fallback_reasons", {GPU: "T4"})
        )
        stack.enter_context(SimulatedGpuMode())
        yield
