"""Helpers for tests that interrupt a run and resume it."""

from gnnlit.utils.progress import ProgressListener


class InterruptAfterEpoch(ProgressListener):
    """Simulates Ctrl-C after the first step of the epoch that follows `epoch`."""

    def __init__(self, epoch):
        self.description_prefix = f"epoch {epoch}/"
        self.has_reached_epoch = False

    def on_progress(self, fraction, description):
        if self.has_reached_epoch:
            self.interrupt()
        self.has_reached_epoch = description.startswith(self.description_prefix)

    def interrupt(self):
        raise KeyboardInterrupt


def assert_same_run(resumed_run, uninterrupted_run):
    """Assert that two runs have bit-identical weights, triples and losses."""
    for name in ("model", "entities", "triples"):
        resumed_bytes = (resumed_run.path / f"{name}.safetensors").read_bytes()
        assert resumed_bytes == (uninterrupted_run.path / f"{name}.safetensors").read_bytes()
    assert resumed_run.entities.identifiers == uninterrupted_run.entities.identifiers
    assert get_losses(resumed_run) == get_losses(uninterrupted_run)


def get_losses(run):
    return [record["loss"] for record in run.metrics["history"]]
