"""Training a model into a run directory."""

import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gnnlit.data import KnowledgeGraph
from gnnlit.data.sources import load_graph_and_vectors
from gnnlit.data.vectors import VectorSource
from gnnlit.errors import GnnlitError
from gnnlit.inference.run import Run, load_run
from gnnlit.pipeline.execution import TrainingJob, execute_job
from gnnlit.pipeline.options import split_options
from gnnlit.pipeline.output_directory import lock_shared_output_directory
from gnnlit.pipeline.resuming import load_matching_graph
from gnnlit.pipeline.status import report_graph_summary, report_unused_inputs
from gnnlit.process import release_freed_memory, tuned_environment
from gnnlit.settings import Settings
from gnnlit.storage.checkpoints import recover_checkpoint
from gnnlit.storage.fingerprints import Fingerprints, compute_fingerprints, validate_same_data
from gnnlit.storage.layout import MANIFEST_FILE
from gnnlit.storage.loading import load_settings
from gnnlit.storage.opening import open_run_directory
from gnnlit.storage.plugins import validate_components
from gnnlit.storage.run_directory import RunDirectory
from gnnlit.storage.saving import build_manifest, start_run
from gnnlit.storage.settings_comparison import select_resume_settings
from gnnlit.training import Trainer
from gnnlit.training.distributed import (
    DistributedContext,
    is_main_process,
    open_distributed_context,
)
from gnnlit.training.planning import plan_training, validate_memory_limit
from gnnlit.training.recipes import is_reranking_requested, validate_settings
from gnnlit.utils.hardware import select_device, translate_gpu_memory_errors
from gnnlit.utils.progress import ProgressListener, report_status, use_progress

_NO_SECOND_STAGE_NOTE = (
    "With no validation triples there is no second stage, and the answers will be worse. Give the "
    "triples as one file, without --holdout 0: after measuring, the run learns from them all."
)


def train(
    source: Any,
    *,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    progress: bool | ProgressListener = True,
    config: str | Path | None = None,
    vectors: VectorSource = None,
    memory: float | None = None,
    **options: Any,
) -> Run:
    """Train a model, evaluate it and save it.

    Under torchrun, every worker calls this, and they train one model together.

    Args:
        source: A `KnowledgeGraph`, or anything that `load_graph` reads.
        out: A new or empty directory for the run. By default one is created under runs/.
        resume: Continue from the last checkpoint in `out`, or from the start if there is none. The
            saved settings are used. A finished run is returned as it is.
        progress: Whether to report on standard error, or a `ProgressListener` to report to.
        config: A TOML file of settings, which `options` override.
        vectors: A file of vectors by entity, or an array with a row for each of the graph's.
        memory: The gigabytes that a worker may use, instead of the available memory. On a GPU, it
            also limits the GPU's memory.
        options: Fields of `Settings`, and arguments of `load_graph` such as `literals`.
    """
    settings, read_options = split_options(options, config)
    if not isinstance(progress, ProgressListener) and not is_main_process():
        progress = False
    with use_progress(progress):
        return run_training(
            source, settings, read_options, out=out, resume=resume, vectors=vectors, memory=memory
        )


@tuned_environment()
@translate_gpu_memory_errors()
def run_training(
    source: Any,
    settings: Settings,
    read_options: Mapping[str, Any],
    *,
    out: str | os.PathLike[str] | None,
    resume: bool,
    vectors: VectorSource = None,
    memory: float | None = None,
    report_graph: bool = True,
    warn_unused_inputs: bool = True,
) -> Run:
    """Train, evaluate and save a run as `train` does, and report to the current progress listener.

    Args:
        settings: The requested settings.
        read_options: The arguments for `load_graph`.
        report_graph: Report a summary of the data. A study does that once for all its runs.
        warn_unused_inputs: Report inputs that the model ignores. An ablation omits some on purpose.
    """
    validate_settings(settings)
    validate_memory_limit(memory)
    if settings.device == "cuda":
        select_device("cuda")  # without a GPU, fail before the data is read
    with (
        open_distributed_context(settings.device) as context,
        lock_shared_output_directory(out, _get_source_label(source), resume, context) as directory,
    ):
        is_resuming = context.run_on_main(lambda: resume and directory.has_file(MANIFEST_FILE))
        saved_fingerprints = None
        if is_resuming:
            directory = open_run_directory(directory.path)
            _validate_not_stopped_update(directory)
            context.run_on_main(partial(recover_checkpoint, directory))
            settings = select_resume_settings(directory.path, load_settings(directory), settings)
            validate_components(directory, settings)
            saved_fingerprints = directory.read_manifest().fingerprints
        graph, entity_vectors = context.run_synchronized(
            partial(_load_data, source, vectors, settings, read_options, saved_fingerprints)
        )
        fingerprints = compute_fingerprints(graph, entity_vectors)
        _validate_workers_agree(context, fingerprints | settings.get_explicit_values())
        if saved_fingerprints is not None:
            validate_same_data(directory.path, saved_fingerprints, fingerprints)
        if not directory.is_finished:
            if report_graph:
                report_graph_summary(graph)
            if warn_unused_inputs and not len(graph.valid) and is_reranking_requested(settings):
                report_status(_NO_SECOND_STAGE_NOTE)
            job = _start_job(
                directory,
                graph,
                entity_vectors,
                fingerprints,
                settings,
                context,
                memory_gigabytes=memory,
                is_resuming=is_resuming,
            )
            if warn_unused_inputs:
                report_unused_inputs(job.trainer, has_vectors=entity_vectors is not None)
            if job.trainer.settings.device == "cpu":  # also after a fallback from the GPU
                settings = settings.with_values(device="cpu")
            execute_job(job)
            del job
    del graph  # the run loads its own copy, and both may be large
    release_freed_memory()
    return load_run(directory.path, device=settings.device if context.world_size == 1 else "cpu")


def _validate_not_stopped_update(directory: RunDirectory) -> None:
    """Raise GnnlitError if `directory` holds an unfinished update, which `train` cannot resume."""
    if not directory.is_finished and directory.read_manifest().update_origin is not None:
        raise GnnlitError(
            f"{directory.path} holds an unfinished update. Repeat its `gnnlit update` command with "
            "--resume."
        )


def _load_data(
    source: Any,
    vectors: VectorSource,
    settings: Settings,
    read_options: Mapping[str, Any],
    saved_fingerprints: Mapping[str, Any] | None,
) -> tuple[KnowledgeGraph, np.ndarray | None]:
    """Load the graph and its entity vectors, with a validation split if the reranker needs one.

    Args:
        saved_fingerprints: Those of the run that is resumed, which select the loader; or None.
    """
    if saved_fingerprints is None:
        graph, entity_vectors = load_graph_and_vectors(source, vectors, settings.seed, read_options)
    else:
        graph, entity_vectors = load_matching_graph(
            saved_fingerprints, source, vectors, settings.seed, read_options
        )
    if len(graph.test) and is_reranking_requested(settings):
        graph = graph.with_valid(seed=settings.seed)
    return graph, entity_vectors


def _start_job(
    directory: RunDirectory,
    graph: KnowledgeGraph,
    entity_vectors: np.ndarray | None,
    fingerprints: Fingerprints,
    requested_settings: Settings,
    context: DistributedContext,
    *,
    memory_gigabytes: float | None,
    is_resuming: bool,
) -> TrainingJob:
    """Resolve the settings, build the trainer, and write the run's manifest to `directory`."""
    plan = context.run_synchronized(
        lambda: plan_training(
            graph, requested_settings, memory_gigabytes, context, entity_vectors, is_resuming
        )
    )
    _validate_workers_agree(context, {"device": plan.settings.device})
    trainer = context.run_synchronized(
        partial(Trainer, graph, plan.settings, entity_vectors, context, directory.path)
    )
    manifest = build_manifest(graph, plan.settings, trainer.model.sizes, fingerprints)
    context.run_on_main(partial(start_run, directory, manifest, is_resuming))
    # A resumed run of an earlier format now has the current one, and needs no more migration.
    return TrainingJob(RunDirectory(directory.path), graph, trainer, plan.memory.total)


def _validate_workers_agree(context: DistributedContext, values: dict[str, Any]) -> None:
    """Gather `values` from every worker, and raise GnnlitError naming any key that differs."""
    main_values, *values_by_worker = context.run_and_gather(lambda: values)
    for rank, worker_values in enumerate(values_by_worker, 1):
        differing_keys = [
            key
            for key in main_values | worker_values
            if main_values.get(key) != worker_values.get(key)
        ]
        if differing_keys:
            raise GnnlitError(
                f"Workers 0 and {rank} were given different {', '.join(differing_keys)}. Start "
                "every machine with the same command and the same data."
            )


def _get_source_label(source: Any) -> str:
    """Return the path or name of the data `source`, after which a default directory is named."""
    if isinstance(source, KnowledgeGraph):
        return source.source
    return os.fspath(source) if isinstance(source, str | os.PathLike) else "run"
