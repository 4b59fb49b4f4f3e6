"""Benchmarks of each kernel, and of a training step, against eager PyTorch and torch.compile."""

import gc
import math
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from gnnlit import kernels
from gnnlit.kernels import Edges, SparseRows, reference
from gnnlit.kernels.operations import LossName

Implementation = Callable[..., Tensor]

STEP_TARGETS = {"speed against eager": 3.0, "speed against compiled": 1.5, "memory saving": 4.0}
VALUE_TOLERANCE = 0.02  # the largest relative difference between the fused and the eager value


class ProblemSizes(NamedTuple):
    """The sizes of the benchmarks' inputs. The training step has its own, larger entity count."""

    entity_count: int
    relation_count: int
    triple_count: int
    attribute_count: int
    step_entity_count: int
    batch_size: int
    dim: int
    repeat_count: int


FULL_SIZES = ProblemSizes(
    14_541, 237, 310_116, 121, 1_000_000, batch_size=2048, dim=256, repeat_count=10
)
TINY_SIZES = ProblemSizes(24, 2, 150, 2, 50, batch_size=4, dim=16, repeat_count=1)


class Benchmark(NamedTuple):
    """Two implementations of one operation, and a function that binds either to random inputs."""

    fused: Implementation
    eager: Implementation
    bind_inputs: Callable[[Implementation], Callable[[], Tensor]]


class Measurement(NamedTuple):
    """The time per call, the peak GPU memory and the mean absolute output; NaN if not measured."""

    milliseconds: float
    mebibytes: float
    value: float

    def __str__(self) -> str:
        """Format the time and the memory as one table cell."""
        if math.isnan(self.milliseconds):
            return "out of memory"
        return f"{self.milliseconds:.2f} ms {format_number(self.mebibytes, '{:,.0f}')} MiB"


def format_number(number: float, template: str = "{:.2f}x") -> str:
    """Format `number`, by default as a ratio, or return "?" for NaN."""
    return "?" if math.isnan(number) else template.format(number)


def create_embeddings(row_count: int, dim: int) -> Tensor:
    """Create a random trainable table whose rows' dot products have unit variance."""
    return (torch.randn(row_count, dim) * dim**-0.25).requires_grad_()


def run_forward_backward(
    implementation: Implementation, first: Tensor, second: Tensor, structure: Tensor | Edges
) -> Tensor:
    """Call `implementation`, backpropagate to its first two inputs, and return its output."""
    output = implementation(first, second, structure)
    torch.autograd.grad(output, (first, second), output.detach())
    return output


def compute_eager_softmax_loss(queries: Tensor, candidates: Tensor, answers: Tensor) -> Tensor:
    """Compute the cross-entropy with one answer per query: PyTorch's best case, no dense labels."""
    return functional.cross_entropy(queries @ candidates.T, answers)


def compute_eager_bce_loss(queries: Tensor, candidates: Tensor, answers: Tensor) -> Tensor:
    """Compute the mean binary cross-entropy of all scores against one-hot `answers`."""
    scores = queries @ candidates.T
    targets = torch.zeros_like(scores).scatter_(1, answers[:, None], 1.0)
    return functional.binary_cross_entropy_with_logits(scores, targets)


def compute_fused_loss(
    queries: Tensor, candidates: Tensor, answers: Tensor, *, loss: LossName, dtype: torch.dtype
) -> Tensor:
    """Compute the mean 1-N loss with gnnlit's kernel, for one answer per query."""
    weights = queries.new_full((len(queries),), 1 / len(queries))
    labels = SparseRows.from_single_columns(answers)
    return kernels.compute_one_to_n_loss(
        queries, candidates, labels, weights, loss=loss, dtype=dtype
    )


def build_loss_benchmark(sizes: ProblemSizes, dtype: torch.dtype, loss: LossName) -> Benchmark:
    """Build the benchmark of the 1-N loss's forward and backward pass."""

    def bind_inputs(implementation: Implementation) -> Callable[[], Tensor]:
        queries = create_embeddings(sizes.batch_size, sizes.dim)
        candidates = create_embeddings(sizes.entity_count, sizes.dim)
        answers = torch.randint(sizes.entity_count, (sizes.batch_size,))
        return partial(run_forward_backward, implementation, queries, candidates, answers)

    eager = compute_eager_softmax_loss if loss == "softmax" else compute_eager_bce_loss
    return Benchmark(partial(compute_fused_loss, loss=loss, dtype=dtype), eager, bind_inputs)


def build_ranks_benchmark(sizes: ProblemSizes) -> Benchmark:
    """Build the benchmark of filtered ranks, with about 30 known answers per query."""

    def bind_inputs(implementation: Implementation) -> Callable[[], Tensor]:
        queries = create_embeddings(sizes.batch_size, sizes.dim).detach()
        candidates = create_embeddings(sizes.entity_count, sizes.dim).detach()
        rows = torch.randint(sizes.batch_size, (30 * sizes.batch_size,))
        columns = torch.randint(sizes.entity_count, (30 * sizes.batch_size,))
        targets = SparseRows.from_single_columns(columns[: sizes.batch_size])
        known_answers = SparseRows.from_pairs(rows, columns, sizes.batch_size)
        return partial(implementation, queries, candidates, targets, known_answers)

    return Benchmark(kernels.compute_filtered_ranks, reference.compute_filtered_ranks, bind_inputs)


def build_messages_benchmark(sizes: ProblemSizes, dtype: torch.dtype) -> Benchmark:
    """Build the benchmark of message passing's forward and backward pass, on a random graph."""

    def bind_inputs(implementation: Implementation) -> Callable[[], Tensor]:
        edge_count = 2 * sizes.triple_count
        node_count = sizes.entity_count
        relation_count = 2 * sizes.relation_count
        # Cubing produces hubs and frequent relations, as real graphs have.
        sources, destinations, relations = (
            (torch.rand(edge_count) ** 3 * (id_count - 1)).long()
            for id_count in (node_count, node_count, relation_count)
        )
        scales = torch.rand(edge_count)
        edges = Edges.from_coo(sources, destinations, relations, scales, node_count, node_count)
        features = create_embeddings(node_count, sizes.dim)
        weights = create_embeddings(relation_count, sizes.dim)
        return partial(run_forward_backward, implementation, features, weights, edges)

    return Benchmark(
        partial(kernels.propagate_messages, dtype=dtype),
        partial(reference.propagate_messages, dtype=dtype),
        bind_inputs,
    )


def build_step_benchmark(sizes: ProblemSizes, dtype: torch.dtype) -> Benchmark:
    """Build the benchmark of one training step: DistMult with the softmax loss and Adam."""

    def bind_inputs(compute_loss: Implementation) -> Callable[[], Tensor]:
        entities = create_embeddings(sizes.step_entity_count, sizes.dim)
        relations = create_embeddings(sizes.relation_count, sizes.dim)
        optimizer = torch.optim.Adam([entities, relations], fused=True)
        head_ids, tail_ids = torch.randint(sizes.step_entity_count, (2, sizes.batch_size))
        relation_ids = torch.randint(sizes.relation_count, (sizes.batch_size,))

        def train_step() -> Tensor:
            loss = compute_loss(entities[head_ids] * relations[relation_ids], entities, tail_ids)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            return loss

        return train_step

    fused = partial(compute_fused_loss, loss="softmax", dtype=dtype)
    return Benchmark(fused, compute_eager_softmax_loss, bind_inputs)


def measure_implementation(
    benchmark: Benchmark, implementation: Implementation, repeat_count: int, device: torch.device
) -> Measurement:
    """Time `repeat_count` calls after one warm-up call, which compiles.

    The peak memory includes the inputs, and the value is that of the last call.
    """
    is_cuda = device.type == "cuda"
    gc.collect()
    torch.manual_seed(0)
    baseline_bytes = torch.cuda.memory_allocated() if is_cuda else 0
    try:
        with device:
            run_once = benchmark.bind_inputs(implementation)
        run_once()
        if is_cuda:
            torch.cuda.synchronize()
            torch.cuda.reset_peak_memory_stats()
        start_time = time.perf_counter()
        for _ in range(repeat_count):
            output = run_once()
        value = output.detach().abs().mean().item()  # synchronises with the device
        seconds = (time.perf_counter() - start_time) / repeat_count
    except torch.OutOfMemoryError:
        return Measurement(math.nan, math.nan, math.nan)
    peak_bytes = torch.cuda.max_memory_allocated() - baseline_bytes if is_cuda else math.nan
    return Measurement(1000 * seconds, peak_bytes / 2**20, value)


def compare_implementations(
    name: str, benchmark: Benchmark, dtype: torch.dtype, sizes: ProblemSizes, device: torch.device
) -> list[float]:
    """Measure the fused, eager and compiled implementations, and print them as one table row.

    Returns:
        The fused implementation's advantage, as ratios in the order of `STEP_TARGETS`.
    """
    autocast = torch.autocast(device.type, torch.bfloat16, enabled=dtype == torch.bfloat16)
    torch.compiler.reset()
    backend = "inductor" if device.type == "cuda" else "aot_eager"
    compiled_function = torch.compile(benchmark.eager, backend=backend, dynamic=False)
    fused, eager, compiled = (
        measure_implementation(benchmark, implementation, sizes.repeat_count, device)
        for implementation in (
            benchmark.fused,
            autocast(benchmark.eager),
            autocast(compiled_function),
        )
    )
    if math.isnan(fused.value) or abs(fused.value - eager.value) > VALUE_TOLERANCE * eager.value:
        raise ArithmeticError(f"{name} gives {fused.value} fused, but {eager.value} in PyTorch")
    ratios = [
        eager.milliseconds / fused.milliseconds,
        compiled.milliseconds / fused.milliseconds,
        eager.mebibytes / fused.mebibytes,
    ]
    print_row(name, fused, eager, compiled, *map(format_number, ratios))
    return ratios


def print_row(*cells: object) -> None:
    """Print the seven cells of one row of the results table in aligned columns."""
    print("{!s:<18}{!s:>22}{!s:>22}{!s:>22}{:>10}{:>13}{:>13}".format(*cells), flush=True)


def describe_target(ratio: float, target: float) -> str:
    """Return whether the measured `ratio` met its `target`, in words."""
    if math.isnan(ratio):
        return "not measured"
    return "met" if ratio >= target else "MISSED"


def run_benchmarks(sizes: ProblemSizes, device: torch.device) -> str:
    """Print the table of all benchmarks, and return the training step's results against targets."""
    print_row("", "gnnlit", "eager", "compiled", "vs eager", "vs compiled", "less memory")
    ranks_benchmark = build_ranks_benchmark(sizes)
    compare_implementations("ranks float32", ranks_benchmark, torch.float32, sizes, device)
    summary_lines = [f"a step at {sizes.step_entity_count:,} entities"]
    for dtype in (torch.bfloat16, torch.float32):
        precision = str(dtype).removeprefix("torch.")
        benchmarks = {
            "softmax": build_loss_benchmark(sizes, dtype, "softmax"),
            "bce": build_loss_benchmark(sizes, dtype, "bce"),
            "messages": build_messages_benchmark(sizes, dtype),
        }
        for name, benchmark in benchmarks.items():
            compare_implementations(f"{name} {precision}", benchmark, dtype, sizes, device)
        step_benchmark = build_step_benchmark(sizes, dtype)
        ratios = compare_implementations(f"step {precision}", step_benchmark, dtype, sizes, device)
        for (metric, target), ratio in zip(STEP_TARGETS.items(), ratios, strict=True):
            summary_lines.append(
                f"  {precision} {metric}: {format_number(ratio)}, target {target}x, "
                f"{describe_target(ratio, target)}"
            )
    return "\n".join(summary_lines)
