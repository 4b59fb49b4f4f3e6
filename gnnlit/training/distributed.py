"""Collective operations of the workers that train one model, over torch.distributed.

A single process is a world of size 1, in which every collective is a no-op.
"""

import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from types import FrameType
from typing import Any, TypeVar, cast

import torch
from torch import Tensor
from torch import distributed as dist

from gnnlit.errors import GnnlitError
from gnnlit.utils.hardware import select_device

T = TypeVar("T")

# A dead process is detected at once, as its connections close. These bound an unresponsive machine.
STEP_TIMEOUT = timedelta(minutes=5)
IO_TIMEOUT = timedelta(hours=12)


@dataclass(frozen=True)
class DistributedContext:
    """This process's rank and its collectives, which every worker must call in the same order."""

    rank: int = 0
    world_size: int = 1
    local_world_size: int = 1  # the workers on this machine
    io_group: "dist.ProcessGroup | None" = None  # with IO_TIMEOUT, to wait for reads and writes

    @property
    def is_main(self) -> bool:
        """Whether this is rank 0, which reports progress and writes all unsharded files."""
        return self.rank == 0

    def select_shard(self, tensor: Tensor) -> Tensor:
        """Split `tensor` evenly along dimension 0 among the workers; return this rank's rows."""
        return tensor.tensor_split(self.world_size)[self.rank]

    def all_reduce_sum(self, tensor: Tensor) -> Tensor:
        """Sum `tensor` over all workers in place, and return it."""
        if self.world_size > 1:
            with self.translate_connection_errors():
                dist.all_reduce(tensor)
        return tensor

    def all_reduce_gradients(self, parameters: Iterable[Tensor]) -> None:
        """Sum the dense gradients of `parameters` over all workers, in one all-reduce.

        Sparse gradients belong to sharded tables, and are skipped.
        """
        if self.world_size == 1:
            return
        gradients = [
            parameter.grad
            for parameter in parameters
            if parameter.grad is not None and not parameter.grad.is_sparse
        ]
        buffer = self.all_reduce_sum(torch.cat([gradient.flatten() for gradient in gradients]))
        flat_sums = buffer.split([gradient.numel() for gradient in gradients])
        for gradient, flat_sum in zip(gradients, flat_sums, strict=True):
            gradient.copy_(flat_sum.view_as(gradient))

    def broadcast(self, tensors: Iterable[Tensor]) -> None:
        """Overwrite `tensors` on every worker with the values on rank 0."""
        if self.world_size == 1:
            return
        for tensor in tensors:
            with self.translate_connection_errors():
                dist.broadcast(tensor, 0)

    def all_to_all(self, rows: Tensor, send_counts: list[int], receive_counts: list[int]) -> Tensor:
        """Send the next `send_counts[i]` of `rows` to rank i; return the received rows by rank."""
        if self.world_size == 1:
            return rows
        received = rows.new_empty(sum(receive_counts), *rows.shape[1:])
        with self.translate_connection_errors():
            dist.all_to_all_single(received, rows.contiguous(), receive_counts, send_counts)
        return received

    def all_gather(self, rows: Tensor) -> Tensor:
        """Concatenate the equally shaped `rows` [B, H] of all workers, differentiably."""
        return rows if self.world_size == 1 else _AllGather.apply(rows, self)

    def run_and_gather(self, function: Callable[[], T]) -> list[T]:
        """Call `function` on every worker, and return all results in rank order.

        A `GnnlitError` or `OSError` on any worker is raised as a `GnnlitError` on all of them.
        """
        if self.world_size == 1:
            return [function()]
        try:
            local_result: T | GnnlitError = function()
        except (GnnlitError, OSError) as error:
            local_result = GnnlitError(f"Worker {self.rank}: {error}" if self.rank else str(error))
        results: list[Any] = [None] * self.world_size
        with self.translate_connection_errors():
            dist.all_gather_object(results, local_result, self.io_group)
        for result in results:
            if isinstance(result, GnnlitError):
                raise result
        return results

    def run_synchronized(self, function: Callable[[], T]) -> T:
        """Call `function` on every worker, wait for all, and return the local result.

        Errors reach every worker, but results are not transmitted.
        """
        local_results: list[T] = []
        self.run_and_gather(lambda: local_results.append(function()))
        return local_results[0]

    def run_on_main(self, function: Callable[[], T]) -> T:
        """Call `function` on rank 0 only, and return its result or raise its error on all ranks."""
        results = self.run_and_gather(lambda: function() if self.is_main else None)
        return cast(T, results[0])

    @contextmanager
    def translate_connection_errors(self) -> Iterator[None]:
        """Convert a collective's `RuntimeError` to a `GnnlitError` that reports a lost worker."""
        try:
            yield
        except RuntimeError as error:
            if self.world_size == 1:
                raise
            # Keep the first sentence, without the backend's "[file:line] " prefix.
            cause = str(error).splitlines()[0].split("] ", 1)[-1].split(". ")[0]
            raise GnnlitError(
                f"Worker {self.rank} of {self.world_size} has lost its connection to another, "
                f"which has died or is unreachable ({cause})."
            ) from None


SINGLE_PROCESS = DistributedContext()


def is_main_process() -> bool:
    """Return whether this process is rank 0 under torchrun, or the only process."""
    return not is_distributed_launch() or os.environ["RANK"] == "0"


def is_distributed_launch() -> bool:
    """Return whether this process is one of several that torchrun started."""
    return "RANK" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1


@contextmanager
def open_distributed_context(device_name: str) -> Iterator[DistributedContext]:
    """Join the process group that torchrun describes, or yield `SINGLE_PROCESS` without torchrun.

    A default group that the caller has initialised is used, and is not destroyed on exit.

    Args:
        device_name: "auto", "cpu" or "cuda", which determines the backend.
    """
    if not is_distributed_launch():
        yield SINGLE_PROCESS
        return
    rank = int(os.environ["RANK"])
    world_size = int(os.environ["WORLD_SIZE"])
    local_world_size = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    uses_gpu = select_device(device_name).type == "cuda"
    if uses_gpu:
        _select_local_gpu(local_world_size)
    creates_default_group = not dist.is_initialized()
    with DistributedContext(rank, world_size).translate_connection_errors():
        if creates_default_group:
            backend = "cpu:gloo,cuda:nccl" if uses_gpu else "gloo"
            dist.init_process_group(backend, timeout=STEP_TIMEOUT)
        io_group = dist.new_group(backend="gloo", timeout=IO_TIMEOUT)
    try:
        with _raise_on_sigterm(rank):
            yield DistributedContext(rank, world_size, local_world_size, io_group)
    finally:
        dist.destroy_process_group(None if creates_default_group else io_group)


def _select_local_gpu(local_world_size: int) -> None:
    """Make the GPU of LOCAL_RANK the current device, or raise if workers outnumber the GPUs."""
    gpu_count = torch.cuda.device_count()
    if local_world_size > gpu_count:
        raise GnnlitError(
            f"{local_world_size} workers need a GPU each, and this machine has {gpu_count}. Lower "
            "torchrun's --nproc-per-node, or use --device cpu."
        )
    torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))


@contextmanager
def _raise_on_sigterm(rank: int) -> Iterator[None]:
    """Convert SIGTERM to a `GnnlitError` within the block, if this is the main thread.

    When a worker dies, torchrun may terminate the others before their collectives fail.
    """

    def handle_sigterm(signal_number: int, frame: FrameType | None) -> None:
        """Raise a `GnnlitError` at the first SIGTERM, and ignore later ones."""
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        raise GnnlitError(
            f"Worker {rank} received SIGTERM, which torchrun sends when another worker dies."
        )

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    handler_on_exit = signal.signal(signal.SIGTERM, handle_sigterm)
    try:
        yield
    except GnnlitError:
        handler_on_exit = signal.SIG_IGN  # the process is exiting, and must first print the error
        raise
    finally:
        signal.signal(signal.SIGTERM, handler_on_exit)


class _AllGather(torch.autograd.Function):
    """An all-gather along dimension 0, whose backward pass is a reduce-scatter."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, context: DistributedContext) -> Tensor:
        """Send `rows` to every worker, and return all workers' rows in rank order."""
        ctx.context = context
        ctx.row_counts = [len(rows)] * context.world_size
        copies = rows.repeat(context.world_size, 1)
        return context.all_to_all(copies, ctx.row_counts, ctx.row_counts)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        """Return the sum of all workers' gradients for this worker's rows."""
        worker_grads = ctx.context.all_to_all(grad, ctx.row_counts, ctx.row_counts)
        return worker_grads.unflatten(0, (len(ctx.row_counts), -1)).sum(0), None
