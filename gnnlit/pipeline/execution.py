"""The sequence that `train` and `update` share: train, evaluate, fine-tune and save."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar, cast

from gnnlit.data import KnowledgeGraph
from gnnlit.errors import GnnlitError
from gnnlit.pipeline.checkpointer import Checkpointer
from gnnlit.pipeline.ranker_reuse import RankerSource
from gnnlit.pipeline.second_stage import (
    build_model_artifacts,
    build_run_artifacts,
    fit_second_stage,
    refit_signals,
)
from gnnlit.pipeline.splits import select_final_splits
from gnnlit.pipeline.status import report_last_epoch, report_training_start
from gnnlit.storage.checkpoints import find_saved_epoch, remove_checkpoints
from gnnlit.storage.run_directory import RunDirectory
from gnnlit.storage.saving import save_model, save_run
from gnnlit.training import Trainer
from gnnlit.training.distributed import DistributedContext
from gnnlit.training.fine_tuning import create_fine_tuning_trainer
from gnnlit.utils.progress import report_status

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class TrainingJob:
    """A run whose manifest has been written, and which is ready to train.

    Attributes:
        trainer: Trains on the train split of `graph`.
        memory_bytes: The estimated peak memory of one worker, which is only reported.
        create_final_trainer: Builds the trainer of the final model from the names of its splits.
            By default, the model of `trainer` is fine-tuned.
        ranker_source: An earlier run whose second stage is reused.
        extra_metrics: Entries that are added to metrics.json, or replace some.
    """

    directory: RunDirectory
    graph: KnowledgeGraph
    trainer: Trainer
    memory_bytes: float
    create_final_trainer: Callable[[list[str]], Trainer] | None = None
    ranker_source: RankerSource | None = None
    extra_metrics: Mapping[str, Any] = field(default_factory=dict)


def execute_job(job: TrainingJob) -> None:
    """Train from the latest checkpoint, if any, then save the run and delete its checkpoints.

    Under torchrun, every worker calls this. An interruption or a `GnnlitError` gets a note that
    says how to resume.
    """
    trainer = job.trainer
    checkpointer = Checkpointer(job.directory, trainer)
    checkpointer.restore_trainer()

    def handle_epoch_end() -> None:
        checkpointer.save_if_within_budget()
        if trainer.is_finished:
            report_last_epoch(trainer)

    try:
        report_training_start(trainer, job.directory.path, job.memory_bytes)
        trainer.fit(on_epoch_end=handle_epoch_end)
        checkpointer.write_history()
        _finish_run(job)
    except (KeyboardInterrupt, GnnlitError) as error:
        if epoch := find_saved_epoch(job.directory):
            error.add_note(
                f"Epoch {epoch} is saved in {job.directory.path}. To continue from there, repeat "
                "the command with --resume."
            )
        raise
    trainer.context.run_on_main(partial(remove_checkpoints, job.directory))


def _finish_run(job: TrainingJob) -> None:
    """Fit and evaluate the second stage of the trained model, train the final one, and save.

    The final model is the trained one unless gnnlit generated a held-out split. All workers train
    it, and only the main process does the rest.
    """
    graph = job.graph
    directory = job.directory
    context = job.trainer.context
    local_weights = job.trainer.model.state_dict()
    result = job.trainer.finalize()
    result = result._replace(record=result.record | dict(job.extra_metrics))
    second_stage = _compute_on_main(
        context, partial(fit_second_stage, graph, result, job.ranker_source)
    )

    final_splits = select_final_splits(graph)
    if final_splits != ["train"]:
        context.run_on_main(
            lambda: save_model(
                directory, build_model_artifacts(result, second_stage), measured=True
            )
        )
        report_status("Learning from the held-out facts too...")
        if job.create_final_trainer:
            final_trainer = job.create_final_trainer(final_splits)
        else:
            final_trainer = create_fine_tuning_trainer(
                result, local_weights, graph, final_splits, context, directory.path
            )
        del result, local_weights  # free the gathered weights before training again
        final_trainer.fit()
        result = final_trainer.finalize()
        second_stage = _compute_on_main(
            context, partial(refit_signals, second_stage, result, job.ranker_source)
        )

    context.run_on_main(
        lambda: save_run(directory, build_run_artifacts(graph, result, second_stage))
    )


def _compute_on_main(context: DistributedContext, function: Callable[[], T]) -> T:
    """Call `function` on the main process while the others wait, without sending them its result.

    An error is raised on every worker. Despite the return type, the other workers get None, so the
    result may be used only inside functions that run on the main process.
    """
    return cast(T, context.run_synchronized(lambda: function() if context.is_main else None))
