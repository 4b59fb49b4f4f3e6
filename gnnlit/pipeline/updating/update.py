"""Updating a finished run into a new run directory."""

import os
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gnnlit.cleaning.decisions import DecisionLog
from gnnlit.data import KnowledgeGraph, load_graph
from gnnlit.data.source_tables import SPLITS
from gnnlit.data.sources import load_graph_and_vectors
from gnnlit.data.vectors import VectorSource
from gnnlit.errors import GnnlitError
from gnnlit.inference.run import Run, load_run
from gnnlit.pipeline.execution import TrainingJob, execute_job
from gnnlit.pipeline.options import split_options
from gnnlit.pipeline.output_directory import lock_output_directory
from gnnlit.pipeline.status import report_graph_summary
from gnnlit.pipeline.updating.corrections import (
    apply_corrections,
    collect_corrections,
    select_decision_log,
    to_sorted_rows,
)
from gnnlit.pipeline.updating.id_mapping import GraphIdMapping
from gnnlit.pipeline.updating.plan import plan_update
from gnnlit.pipeline.updating.row_identity import list_edited_rows, validate_same_keys
from gnnlit.pipeline.updating.split_assignment import restore_splits
from gnnlit.process import release_freed_memory, tuned_environment
from gnnlit.settings import Settings
from gnnlit.storage.checkpoints import recover_checkpoint
from gnnlit.storage.fingerprints import Fingerprints, compute_fingerprints, validate_same_data
from gnnlit.storage.layout import CORRECTIONS_FILE, MANIFEST_FILE
from gnnlit.storage.opening import open_run_directory
from gnnlit.storage.plugins import validate_components
from gnnlit.storage.run_directory import RunDirectory
from gnnlit.storage.saving import build_manifest, start_run
from gnnlit.storage.schema.manifest import UpdateOrigin
from gnnlit.training.distributed import is_distributed_launch
from gnnlit.training.planning import plan_training, validate_memory_limit
from gnnlit.utils.hardware import translate_gpu_memory_errors
from gnnlit.utils.progress import ProgressListener, use_progress


@dataclass(frozen=True, eq=False)
class _UpdateData:
    """The current data, with the corrections applied and each triple in its earlier split.

    Attributes:
        correction_rows: The corrections that the new run stores for later updates.
    """

    graph: KnowledgeGraph
    entity_vectors: np.ndarray | None
    fingerprints: Fingerprints
    id_mapping: GraphIdMapping
    correction_rows: list[list[Any]]


@tuned_environment()
@translate_gpu_memory_errors()
def update(
    run: Run | str | os.PathLike[str],
    data: Any,
    *,
    out: str | os.PathLike[str] | None = None,
    corrections: Any = (),
    decisions: str | os.PathLike[str] | bool = True,
    epochs: int | None = None,
    resume: bool = False,
    progress: bool | ProgressListener = True,
    vectors: VectorSource = None,
    memory: float | None = None,
    device: str = "auto",
    **reading: Any,
) -> Run:
    """Continue training a finished run on the current data, and save the result as a new run.

    The earlier run is never modified. The new run's `metrics["update"]` says what changed, and has
    the earlier metrics.

    Args:
        run: A run, or its directory.
        data: All the data, not only what is new: a `KnowledgeGraph`, or what `load_graph` reads.
            If nothing has changed, the run is trained further.
        out: A new or empty directory. By default one is created under runs/.
        corrections: Files or data frames of head, relation, tail and label, which override the
            data. A row with 1 is added. One with 0 is false: it is removed, and never predicted.
            Later updates keep them, and of two for one triple the later wins.
        decisions: Those of a review in `serve`, which count as corrections. By default they are
            read from beside the run; give another file, or False for none.
        epochs: The number of epochs. By default it depends on how much has changed.
        resume, progress, vectors, memory, device: As for `train`.
        reading: Arguments of `load_graph`, such as `literals`. Repeat those that `train` was given.
    """
    _validate_options(reading, epochs, device, memory)
    old_run = load_run(run.path if isinstance(run, Run) else run, device="cpu")
    _validate_updatable(old_run, out, vectors)
    decision_log = select_decision_log(decisions, old_run)
    origin = UpdateOrigin.from_arguments(old_run.state.directory.read_manifest().run_id, epochs)
    with (
        use_progress(progress),
        lock_output_directory(out, os.fspath(old_run.path), resume) as directory,
    ):
        is_resuming = resume and directory.has_file(MANIFEST_FILE)
        if is_resuming:
            directory = open_run_directory(directory.path)
            _validate_same_origin(directory, origin)
            recover_checkpoint(directory)
        current = _load_update_data(old_run, data, vectors, reading, corrections, decision_log)
        if is_resuming:
            saved_fingerprints = directory.read_manifest().fingerprints
            validate_same_data(directory.path, saved_fingerprints, current.fingerprints)
        if not directory.is_finished:
            job = _start_update_job(
                directory,
                old_run,
                current,
                origin,
                device=device,
                memory_gigabytes=memory,
                is_resuming=is_resuming,
            )
            execute_job(job)
            del job
    del current, old_run  # the new run loads its own copy, and all may be large
    release_freed_memory()
    return load_run(directory.path, device=device)


def _validate_options(
    read_options: dict[str, Any], epochs: int | None, device: str, memory: float | None
) -> None:
    """Raise GnnlitError for an invalid option of `update`, or one that would change the run's."""
    if is_distributed_launch():
        raise GnnlitError("Workers can share only `train`. Start an update without torchrun.")
    Settings.from_values(device=device)
    if epochs is not None:
        Settings.from_values(epochs=epochs)
    validate_memory_limit(memory)
    settings, _ = split_options(read_options, None)
    if fixed_names := [*settings.get_explicit_values(), *read_options.keys() & {"holdout"}]:
        raise GnnlitError(
            f"An update keeps the run's {fixed_names[0]}. Leave it out, or use `gnnlit train`."
        )


def _validate_updatable(
    run: Run, out: str | os.PathLike[str] | None, vectors: VectorSource
) -> None:
    """Raise GnnlitError if `run` lacks its plugins or its `vectors`, or if `out` lies inside it."""
    validate_components(run.state.directory, run.settings)
    if out is not None and Path(out).expanduser().resolve().is_relative_to(run.path.resolve()):
        raise GnnlitError(
            f"An update never modifies {run.path}. Give --out a directory outside it."
        )
    if vectors is None and run.inputs.space.vector_dim:
        raise GnnlitError(f"{run.path} was trained with vectors. Give them again, with --vectors.")


def _validate_same_origin(directory: RunDirectory, origin: UpdateOrigin) -> None:
    """Raise GnnlitError unless `directory` was started from the run and epochs of `origin`."""
    if directory.read_manifest().update_origin != origin:
        raise GnnlitError(
            f"{directory.path} was not started as this update: the run or the epochs differ. "
            "Repeat the command that started it, or choose another --out."
        )


def _load_update_data(
    old_run: Run,
    source: Any,
    vectors: VectorSource,
    read_options: dict[str, Any],
    correction_sources: Any,
    decision_log: DecisionLog | None,
) -> _UpdateData:
    """Read the current data, apply all corrections, and restore the splits of `old_run`."""
    if not isinstance(source, KnowledgeGraph):
        read_options = read_options | {"holdout": 0}  # the run's splits are restored below
    graph, entity_vectors = load_graph_and_vectors(source, vectors, 0, read_options)
    encoding = read_options.get("encoding", "utf-8")
    validate_same_keys(old_run, graph, partial(_load_with_key, source, read_options))
    # The run's triples include its corrections, so the rows are compared with those applied.
    edited_rows = list_edited_rows(old_run, apply_corrections(graph, old_run.corrections)[0])
    corrections, notes = collect_corrections(
        old_run, graph, edited_rows, decision_log, correction_sources, encoding
    )
    graph, corrections = apply_corrections(replace(graph, notes=graph.notes + notes), corrections)
    id_mapping = GraphIdMapping.from_run(old_run, graph)
    old_splits = {name: id_mapping.remap_triples(old_run.triples[name]) for name in SPLITS}
    graph = restore_splits(graph, old_splits)
    fingerprints = compute_fingerprints(graph, entity_vectors)
    return _UpdateData(graph, entity_vectors, fingerprints, id_mapping, to_sorted_rows(corrections))


def _load_with_key(source: Any, read_options: dict[str, Any], table: str, key: str) -> None:
    """Read `source` with the columns `key` as the primary key of `table`, to raise its error."""
    if not isinstance(source, KnowledgeGraph):
        other_options = {name: value for name, value in read_options.items() if name != "key"}
        load_graph(source, key=[f"{table}.{key}"], **other_options)


def _start_update_job(
    directory: RunDirectory,
    old_run: Run,
    data: _UpdateData,
    origin: UpdateOrigin,
    *,
    device: str,
    memory_gigabytes: float | None,
    is_resuming: bool,
) -> TrainingJob:
    """Plan the update of `old_run`, build its trainer, and write the manifest and corrections."""
    graph = data.graph
    precision = "fp32" if old_run.settings.precision == "fp32" else "auto"
    settings, memory_estimate = plan_training(
        graph,
        old_run.settings.to_requested(device=device, precision=precision),
        memory_gigabytes,
        vectors=data.entity_vectors,
        is_resuming=True,
    )
    has_new_corrections = data.correction_rows != to_sorted_rows(old_run.corrections)
    plan = plan_update(
        old_run, graph, data.id_mapping, data.entity_vectors, settings, has_new_corrections
    )
    report_graph_summary(replace(graph, notes=[*graph.notes, *plan.list_notes()]))
    create_trainer = partial(
        plan.create_trainer, epoch_count=origin.epoch_count, scratch_directory=directory.path
    )
    trainer = create_trainer(["train"])
    # The new run stores the settings of a full training, which the next update starts from.
    manifest = build_manifest(graph, settings, trainer.model.sizes, data.fingerprints, origin)
    start_run(directory, manifest, is_resuming)
    directory = RunDirectory(directory.path)  # it now has the current format
    directory.write_json(CORRECTIONS_FILE, data.correction_rows)
    return TrainingJob(
        directory,
        graph,
        trainer,
        memory_estimate.total,
        create_final_trainer=create_trainer if plan.is_incremental else None,
        ranker_source=plan.select_ranker_source(),
        extra_metrics={"settings": settings.model_dump(), "update": plan.build_metrics_record()},
    )
