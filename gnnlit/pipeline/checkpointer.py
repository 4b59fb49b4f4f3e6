"""Saving a trainer's state to its run directory, and restoring it from there."""

import json
import time
from functools import partial

from torch import Tensor

from gnnlit.storage import checkpoints
from gnnlit.storage.checkpoints import Checkpoint
from gnnlit.storage.layout import CHECKPOINT_FILE, HISTORY_FILE, SHARDS_DIRECTORY
from gnnlit.storage.plugins import translate_weight_mismatch
from gnnlit.storage.run_directory import RunDirectory
from gnnlit.storage.schema.weights import CheckpointKeys
from gnnlit.training import Trainer
from gnnlit.training.checkpoint import (
    CheckpointError,
    capture_state,
    get_sharded_keys,
    load_local_rows,
    restore_state,
)

# Saving may take this long in total, plus this fraction of the time since training started.
BASE_BUDGET_SECONDS = 1.0
BUDGET_FRACTION = 0.05


class Checkpointer:
    """Saves `trainer` after each epoch, but skips epochs while saving is over its time budget.

    Under torchrun, every worker must call each method.
    """

    def __init__(self, directory: RunDirectory, trainer: Trainer) -> None:
        self.directory = directory
        self.trainer = trainer
        self._keys = CheckpointKeys(trainer.model)
        self._start_time = time.perf_counter()
        self._saving_seconds = 0.0
        self._last_saved_epoch = 0

    def restore_trainer(self) -> None:
        """Load the directory's latest checkpoint into the trainer, if there is one."""
        if not self.directory.has_file(CHECKPOINT_FILE):
            return
        checkpoint = checkpoints.read_checkpoint(self.directory)
        tables = self._read_local_tables(checkpoint)
        with (
            self.directory.translate_errors(CHECKPOINT_FILE, CheckpointError),
            translate_weight_mismatch(self.directory.path / CHECKPOINT_FILE),
        ):
            state = {
                self._keys.to_state_key(key): tensor for key, tensor in checkpoint.tensors.items()
            }
            restore_state(self.trainer, state | tables, checkpoint.history)
        self._last_saved_epoch = len(checkpoint.history)
        self.write_history()  # the process may have been killed between writing the two files

    def save_if_within_budget(self) -> None:
        """Write a checkpoint and the history, unless earlier ones have used up the time budget."""
        context = self.trainer.context
        start_time = time.perf_counter()
        budget_seconds = BASE_BUDGET_SECONDS + BUDGET_FRACTION * (start_time - self._start_time)
        # The main process decides, because the workers' clocks differ.
        if not context.run_on_main(lambda: self._saving_seconds <= budget_seconds):
            return
        state = capture_state(self.trainer)
        tables = {key: state.pop(key) for key in get_sharded_keys(self.trainer) & state.keys()}
        shard_checksums = self._write_local_tables(self._keys.to_stored_keys(tables))
        checkpoint = Checkpoint(
            self._keys.to_stored_keys(state), self.trainer.history, shard_checksums
        )
        context.run_on_main(partial(checkpoints.write_checkpoint, self.directory, checkpoint))
        self._last_saved_epoch = len(checkpoint.history)
        self.write_history()
        self._saving_seconds += time.perf_counter() - start_time

    def write_history(self) -> None:
        """Write the trainer's record of each epoch to history.jsonl, on the main process."""
        text = "".join(json.dumps(record) + "\n" for record in self.trainer.history)
        self.trainer.context.run_on_main(
            partial(self.directory.write_text, HISTORY_FILE, text, sync=False)
        )

    def _write_local_tables(self, tables: dict[str, Tensor]) -> dict[str, str]:
        """Write this worker's rows of the sharded `tables`, and return every shard's checksum."""
        if not tables:
            return {}
        context = self.trainer.context
        epoch = len(self.trainer.history)
        context.run_on_main(
            partial(checkpoints.remove_shards_except, self.directory, self._last_saved_epoch)
        )
        checksums_by_rank = context.run_and_gather(
            partial(checkpoints.write_shard, self.directory, epoch, context.rank, tables)
        )
        return {name: checksum for entry in checksums_by_rank for name, checksum in entry.items()}

    def _read_local_tables(self, checkpoint: Checkpoint) -> dict[str, Tensor]:
        """Read this worker's rows of each sharded table, however many workers wrote the shards."""
        stored_keys = {
            key for name in checkpoint.shard_checksums for key in self.directory.read_tensors(name)
        }
        buffers = capture_state(self.trainer)  # filled in place, to avoid a second copy
        tables = {}
        shards_name = f"{SHARDS_DIRECTORY}/{len(checkpoint.history)}"
        with self.directory.translate_errors(shards_name, CheckpointError):
            for stored_key in sorted(stored_keys):
                key = self._keys.to_state_key(stored_key)
                chunks = checkpoints.iter_table_chunks(self.directory, checkpoint, stored_key)
                tables[key] = load_local_rows(self.trainer, key, chunks, buffers.get(key))
        return tables
