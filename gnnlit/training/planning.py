"""Planning a run: selecting its device, resolving its settings and checking its memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from gnnlit.data import KnowledgeGraph
from gnnlit.errors import GnnlitError
from gnnlit.settings import ResolvedSettings, Settings
from gnnlit.training.distributed import SINGLE_PROCESS, DistributedContext
from gnnlit.training.memory import (
    MemoryEstimate,
    estimate_memory,
    estimate_shortlist_occupancy,
    estimate_sizes,
    get_strategy_class,
)
from gnnlit.training.recipes import GraphStatistics, resolve_settings
from gnnlit.training.recipes.sampling import find_incompatible_setting
from gnnlit.training.system_memory import get_available_memory
from gnnlit.utils.hardware import GpuError, run_with_cpu_fallback, select_device

_MIN_SUGGESTED_DIM = 8
_MIN_SUGGESTED_BATCH_SIZE = 64


class TrainingPlan(NamedTuple):
    """The resolved settings of a run that fits in memory, and each worker's estimated memory."""

    settings: ResolvedSettings
    memory: MemoryEstimate


def validate_memory_limit(memory_gigabytes: object) -> None:
    """Raise `GnnlitError` unless `memory_gigabytes` is None or a positive number."""
    if memory_gigabytes is None:
        return
    if not (isinstance(memory_gigabytes, int | float) and memory_gigabytes > 0):
        raise GnnlitError(
            f"memory must be a number of gigabytes above 0, such as 16, not {memory_gigabytes!r}."
        )


def plan_training(
    graph: KnowledgeGraph,
    requested: Settings,
    memory_gigabytes: float | None = None,
    context: DistributedContext = SINGLE_PROCESS,
    vectors: np.ndarray | None = None,
    is_resuming: bool = False,
) -> TrainingPlan:
    """Resolve the `requested` settings for `graph`, and check that the run fits in memory.

    With the device "auto", a single process falls back to the CPU if the GPU is too small.

    Args:
        graph: The data to train on.
        requested: The user's settings.
        memory_gigabytes: A worker's limit on the host and on a GPU; by default, what is available.
        context: The workers that share the model, and this machine's memory.
        vectors: Precomputed entity features, of shape [entity_count, vector_dim].
        is_resuming: The settings cannot change, so the error suggests flags for a new run.

    Raises:
        GnnlitError: The run does not fit. The message suggests flags with which it would.
    """
    statistics = GraphStatistics.from_graph(graph, requested)

    def plan_on_device(device: torch.device) -> TrainingPlan:
        """Resolve the settings for `device`, and raise if their memory estimate exceeds a limit."""
        requested_on_device = requested.with_values(device=device.type)
        settings = resolve_settings(requested_on_device, statistics, context.world_size)
        checker = _MemoryChecker(
            graph,
            vectors,
            requested_on_device,
            settings,
            statistics,
            context,
            _get_memory_limits(memory_gigabytes, device, context),
        )
        return TrainingPlan(settings, checker.check_memory(is_resuming))

    if context.world_size > 1:  # one worker must not change its device without the others
        return plan_on_device(select_device(requested.device))
    return run_with_cpu_fallback(plan_on_device, requested.device)


@dataclass(frozen=True)
class _MemoryLimits:
    """The bytes that one worker may use. `gpu_bytes` is None when training on the CPU."""

    host_bytes: float
    gpu_bytes: float | None

    def exceeds_gpu(self, estimate: MemoryEstimate) -> bool:
        """Return whether training uses a GPU, and its state needs more than `gpu_bytes`."""
        return self.gpu_bytes is not None and estimate.model > self.gpu_bytes

    def describe_shortage(self, estimate: MemoryEstimate) -> str | None:
        """Return the required and available memory if `estimate` exceeds a limit, else None."""
        if self.gpu_bytes is not None and self.exceeds_gpu(estimate):
            return (
                f"{estimate.model / 1e9:.1f} GB on the GPU, which has "
                f"{self.gpu_bytes / 1e9:.1f} GB free"
            )
        host_bytes = estimate.total if self.gpu_bytes is None else estimate.host + estimate.ranker
        if host_bytes > self.host_bytes:
            return (
                f"{host_bytes / 1e9:.1f} GB of memory, and {self.host_bytes / 1e9:.1f} GB is "
                "available"
            )
        return None


def _get_memory_limits(
    memory_gigabytes: float | None, device: torch.device, context: DistributedContext
) -> _MemoryLimits:
    """Return `memory_gigabytes` as both limits, or if it is None the memory that is available."""
    uses_gpu = device.type == "cuda"
    if memory_gigabytes:
        limit_bytes = 1e9 * memory_gigabytes
        return _MemoryLimits(limit_bytes, limit_bytes if uses_gpu else None)
    host_bytes = get_available_memory(context.local_world_size)
    return _MemoryLimits(host_bytes, torch.cuda.mem_get_info()[0] if uses_gpu else None)


class _MemoryChecker:
    """Compares a run's memory estimate with the limits, and searches for settings that fit."""

    def __init__(
        self,
        graph: KnowledgeGraph,
        vectors: np.ndarray | None,
        requested: Settings,
        settings: ResolvedSettings,
        statistics: GraphStatistics,
        context: DistributedContext,
        limits: _MemoryLimits,
    ) -> None:
        self.graph = graph
        self.vectors = vectors
        self.requested = requested
        self.settings = settings
        self.statistics = statistics
        self.context = context
        self.limits = limits
        self.sizes = estimate_sizes(graph, settings, vectors)
        self.max_degree = int(np.bincount(graph.train[:, ::2].ravel()).max())
        self.shortlist_occupancy = 0.0
        if settings.evidence:
            self.shortlist_occupancy = estimate_shortlist_occupancy(graph.train, settings.shortlist)

    def check_memory(self, is_resuming: bool) -> MemoryEstimate:
        """Return a worker's memory estimate; if it exceeds a limit, raise with flags that fit."""
        estimate = self._estimate_memory(self.settings)
        shortage = self.limits.describe_shortage(estimate)
        if shortage is None:
            return estimate
        if self.context.world_size > 1:
            shortage += " to each worker"
        sentences = [f"Training needs about {shortage}."]
        if remedies := self._find_remedies():
            subject = "A new run" if is_resuming else "It"
            sentences.append(f"{subject} would fit with {', or with '.join(remedies)}.")
        else:
            sentences.append(
                "No lower --dim or --batch-size is enough alone: use a machine with more memory."
            )
        if estimate.model > estimate.ranker:
            sentences.append("More machines under torchrun would shard the entity table.")
        sentences.append("--memory GB overrides the detected limit.")
        if self.limits.exceeds_gpu(estimate):
            reason = "the job does not fit on the GPU (--device cuda says what would)"
            raise GpuError(" ".join(sentences), reason)
        raise GnnlitError(" ".join(sentences))

    def _estimate_memory(self, settings: ResolvedSettings) -> MemoryEstimate:
        """Estimate this worker's memory under `settings`, which may differ from the run's."""
        sizes = self.sizes
        if settings.modalities != self.settings.modalities:
            sizes = estimate_sizes(self.graph, settings, self.vectors)
        estimate = estimate_memory(
            sizes,
            self.statistics.triple_count,
            settings,
            self.context.world_size,
            self.max_degree,
            self.shortlist_occupancy,
        )
        return estimate.amortise_over_workers(self.context, settings.device)

    def _find_remedies(self) -> list[str]:
        """Return the flags of the smallest sufficient reduction of each memory-saving setting."""
        remedies = []
        for reductions in _iter_reductions(self.settings):
            changes = next(filter(self._is_sufficient, reductions), None)
            if changes is not None:
                remedies.append(_format_flags(changes))
        return remedies

    def _is_sufficient(self, changes: dict[str, Any]) -> bool:
        """Return whether the requested settings with `changes` are valid and fit in memory."""
        try:
            requested = self.requested.with_values(**changes)
            settings = resolve_settings(requested, self.statistics, self.context.world_size)
            return self.limits.describe_shortage(self._estimate_memory(settings)) is None
        except GnnlitError:  # such as a dim that R-GCN's blocks do not divide
            return False


def _iter_reductions(settings: ResolvedSettings) -> Iterator[list[dict[str, Any]]]:
    """Yield, for each way to save memory, a list of setting changes from mildest to strongest."""
    if not settings.sampled and find_incompatible_setting(settings.model_dump()) is None:
        dims = _list_lower_powers_of_two(settings.dim, _MIN_SUGGESTED_DIM)
        yield [{"sampled": True}, *({"sampled": True, "dim": dim} for dim in dims)]
    minimum_values = {"dim": _MIN_SUGGESTED_DIM, "batch_size": _MIN_SUGGESTED_BATCH_SIZE}
    minimum_values |= get_strategy_class(settings).memory_saving_settings
    for name, minimum in minimum_values.items():
        values = _list_lower_powers_of_two(getattr(settings, name), minimum)
        yield [{name: value} for value in values]
    yield [{"modalities": ()}]
    if settings.evidence:
        yield [{"evidence": False}]


def _list_lower_powers_of_two(value: int, minimum: int) -> list[int]:
    """Return the powers of two that are below `value` and at least `minimum`, descending."""
    powers = (1 << exponent for exponent in reversed(range((value - 1).bit_length())))
    return [power for power in powers if power >= minimum]


def _format_flags(values: dict[str, Any]) -> str:
    """Format setting `values` as command-line flags, such as "--sampled --dim 64"."""
    flags = []
    for name, value in values.items():
        flag_name = name.replace("_", "-")
        if isinstance(value, bool):
            flags.append(f"--{flag_name}" if value else f"--no-{flag_name}")
        else:
            flags.append(f"--{flag_name} {value or 'none'}")
    return " ".join(flags)
