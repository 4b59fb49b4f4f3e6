"""The status lines that describe a training job, sent to the current progress listener."""

from pathlib import Path

from gnnlit.data import KnowledgeGraph
from gnnlit.training import Trainer
from gnnlit.utils.formatting import format_count, format_graph_summary, format_sample_triples
from gnnlit.utils.progress import report_status

_VALID_MRR_NOTE = (
    "An epoch's valid MRR is lower than the final one: it is taken before the second stage, and "
    "it counts test triples as wrong answers, so that they cannot influence the model."
)


def report_graph_summary(graph: KnowledgeGraph) -> None:
    """Report the size of `graph`, a few of its triples, and the notes from reading it."""
    summary = graph.summary()
    for line in (format_graph_summary(summary), format_sample_triples(summary), *graph.notes):
        report_status(line)


def report_unused_inputs(trainer: Trainer, has_vectors: bool) -> None:
    """Report that the user's vectors or text model have no effect, if the model ignores them."""
    settings = trainer.settings
    space = trainer.inputs.space
    cause = f"the fusion is {settings.fusion} and the modalities are {list(settings.modalities)}"
    if has_vectors and not space.vector_dim:
        report_status(f"The vectors have no effect: {cause}.")
    if settings.text_model and not space.text_model:
        if "text" in settings.active_modalities:
            cause = "the data has no text"
        report_status(f"The text model has no effect: {cause}.")


def report_training_start(trainer: Trainer, run_path: Path, memory_bytes: float) -> None:
    """Report what `trainer` is about to train into `run_path`, with an estimate of its memory."""
    settings = trainer.settings
    for line in trainer.inputs.notes:
        report_status(line)
    resume_note = f", resuming after epoch {len(trainer.history)}" if trainer.history else ""
    report_status(
        f"Training {settings.encoder} + {settings.fusion} + {settings.decoder} of width "
        f"{settings.dim} on {settings.device} ({settings.precision}) for up to "
        f"{format_count(settings.epochs, 'epoch')}, into {run_path}{resume_note}"
    )
    for line in trainer.describe_setup(memory_bytes):
        report_status(line)


def report_last_epoch(trainer: Trainer) -> None:
    """Report the loss and the validation MRR of the epoch that ended training."""
    report_status(trainer.describe_last_epoch())
    if trainer.validator:
        report_status(_VALID_MRR_NOTE)
