"""A corrupt run gives the correct results, or an error that names the corrupt file."""

import random
import shutil
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import pytest
import safetensors.torch
import torch

import gnnlit
from gnnlit import GnnlitError
from gnnlit.pipeline import checkpointer
from gnnlit.storage.checkpoints import read_checkpoint, write_checkpoint
from gnnlit.storage.run_directory import RunDirectory

from ..pipeline.interruption import InterruptAfterEpoch, assert_same_run
from ..town import SMALL_SETTINGS
from .editing import edit_file_entry, read_all_files

SETTINGS = SMALL_SETTINGS | {"epochs": 4}


def truncate_file(content, other_content, rng):
    return content[: rng.randrange(len(content))]


def zero_file_tail(content, other_content, rng):
    intact_length = rng.randrange(len(content.rstrip(b"\0")))
    return content[:intact_length].ljust(len(content), b"\0")


def flip_bit(content, other_content, rng):
    corrupt_content = bytearray(content)
    corrupt_content[rng.randrange(len(content))] ^= 1 << rng.randrange(8)
    return corrupt_content


def swap_with_other_run(content, other_content, rng):
    return other_content


def delete_file(content, other_content, rng):
    return None


parametrize_corruptions = pytest.mark.parametrize(
    "corrupt", [truncate_file, zero_file_tail, flip_bit, swap_with_other_run, delete_file]
)


def iter_corrupt_copies(run_path, other_run_path, corrupt, output_directory):
    """For each file of a run, yield its name and a copy of the run with `corrupt` applied to it."""
    rng = random.Random(0)
    for index, path in enumerate(sorted(path for path in run_path.rglob("*") if path.is_file())):
        relative_path = path.relative_to(run_path)
        copy_path = shutil.copytree(run_path, output_directory / str(index))
        content = corrupt(path.read_bytes(), (other_run_path / relative_path).read_bytes(), rng)
        if content is None:
            (copy_path / relative_path).unlink()
        else:
            (copy_path / relative_path).write_bytes(content)
        yield relative_path, copy_path


def compute_all_results(run_path):
    run = gnnlit.load_run(run_path, device="cpu")
    predictions = run.predict(head="p3", relation="knows").to_dict()
    return predictions, run.evaluate(), run.metrics, run.model(run.inputs.graph).tolist()


def resume_run(data_path, run_path):
    return gnnlit.train(data_path, out=run_path, resume=True, progress=False)


@pytest.fixture(scope="module")
def finished_paths(town, tmp_path_factory):
    """A run with a measured model and a reranker, and another run with the same shapes."""
    return [
        gnnlit.train(
            town / "train.txt",
            literals=town / "literals.txt",
            out=tmp_path_factory.mktemp("finished"),
            progress=False,
            evidence=True,
            seed=seed,
            **SETTINGS,
        ).path
        for seed in (0, 1)
    ]


@pytest.fixture
def finished_copy(finished_paths, tmp_path):
    return shutil.copytree(finished_paths[0], tmp_path / "run")


class StoppedRuns(NamedTuple):
    path: Path  # of a run that was interrupted after 3 epochs
    other_path: Path  # of a run with the same shapes and another seed
    uninterrupted_run: gnnlit.Run


@pytest.fixture(scope="module", params=[False, True], ids=["full", "sampled"])
def stopped_runs(request, town, tmp_path_factory):
    settings = SETTINGS | {"sampled": request.param}
    directory = tmp_path_factory.mktemp("stopped")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(checkpointer, "BASE_BUDGET_SECONDS", 1e9)
        for seed in (0, 1):
            listener = InterruptAfterEpoch(3)
            with pytest.raises(KeyboardInterrupt):
                gnnlit.train(
                    town, out=directory / str(seed), progress=listener, seed=seed, **settings
                )
    uninterrupted_run = gnnlit.train(town, out=directory / "whole", progress=False, **settings)
    return StoppedRuns(directory / "0", directory / "1", uninterrupted_run)


@pytest.fixture
def stopped_copy(stopped_runs, tmp_path):
    return shutil.copytree(stopped_runs.path, tmp_path / "run")


@parametrize_corruptions
def test_corrupt_file_of_finished_run_is_unused_or_named(finished_paths, corrupt, tmp_path):
    expected_results = compute_all_results(finished_paths[0])
    error_messages = {}
    for relative_path, copy_path in iter_corrupt_copies(*finished_paths, corrupt, tmp_path):
        try:
            assert compute_all_results(copy_path) == expected_results, relative_path
        except GnnlitError as error:
            error_messages[relative_path.name] = str(error)
    assert [message for name, message in error_messages.items() if name not in message] == []
    assert "entities.safetensors" in error_messages


@parametrize_corruptions
def test_corrupt_file_of_stopped_run_falls_back(town, stopped_runs, corrupt, tmp_path, caplog):
    copies = iter_corrupt_copies(stopped_runs.path, stopped_runs.other_path, corrupt, tmp_path)
    for relative_path, copy_path in copies:
        caplog.clear()
        if relative_path.name == "run.json":
            with pytest.raises(GnnlitError, match=r"run\.json"):
                resume_run(town, copy_path)
            continue
        assert_same_run(resume_run(town, copy_path), stopped_runs.uninterrupted_run)
        if relative_path.name == "checkpoint.safetensors" or relative_path.parent.name == "3":
            (warning,) = caplog.messages
            assert warning.startswith(f"{copy_path / relative_path} is missing or damaged")
            assert warning.endswith("Going back to epoch 2.")
        else:
            assert caplog.messages == []


def test_two_corrupt_checkpoints_leave_files_unchanged(town, stopped_copy):
    for path in stopped_copy.glob("checkpoint*.safetensors"):
        path.write_bytes(path.read_bytes()[:-8] + bytes(8))
    files_before = read_all_files(stopped_copy)
    with pytest.raises(GnnlitError, match=r"checkpoint\.safetensors is missing or damaged"):
        resume_run(town, stopped_copy)
    assert read_all_files(stopped_copy) == files_before


def test_resume_does_not_unpickle(town, stopped_runs, stopped_copy, monkeypatch):
    for loader in ("pickle.load", "pickle.loads", "pickle.Unpickler", "torch.load"):
        monkeypatch.delattr(loader)
    assert_same_run(resume_run(town, stopped_copy), stopped_runs.uninterrupted_run)


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("adam1/exp_avg", r"Optimizer state 'exp_avg' .* has shape"),
        ("model/extra", "unknown key 'model/extra'"),
        ("extra/weight", "extra"),
    ],
)
def test_checkpoint_with_wrong_shape_or_unknown_key_is_rejected(town, stopped_copy, key, message):
    directory = RunDirectory(stopped_copy)
    checkpoint = read_checkpoint(directory)
    tensors = checkpoint.tensors | {key: torch.ones(1)}
    write_checkpoint(directory, replace(checkpoint, tensors=tensors))
    with pytest.raises(GnnlitError, match=rf"checkpoint\.safetensors .*{message}"):
        resume_run(town, stopped_copy)


@pytest.mark.parametrize(
    ("file_name", "key", "transform", "message"),
    [
        ("triples.safetensors", "train", lambda ids: ids + 1, "train entity IDs are not all"),
        ("triples.safetensors", "test", lambda ids: -ids, "test entity IDs are not all"),
        ("triples.safetensors", "valid", lambda ids: ids[:, [0, 0, 2]], "valid relation IDs are"),
        ("triples.safetensors", "test", lambda ids: ids.float(), "expected torch.int64"),
        ("entities.safetensors", "entities", lambda rows: rows[1:], "'entities' has shape"),
        ("inputs.safetensors", "encoded.numbers", lambda rows: rows[1:], "numbers' has shape"),
        ("inputs.safetensors", "tokens.texts.indptr", lambda ends: ends + 1, "index pointer"),
        ("model.safetensors", "decoder.relations", lambda rows: rows[1:], "do not fit"),
        ("names.json", "entities", lambda names: names[1:], "'entities' has length"),
        ("names.json", "relations", lambda names: None, "relations: Input should be"),
        ("calibration.json", "entity", lambda values: values * 2, "'entity' has length"),
        ("inputs.json", "space", lambda space: {}, "space.bins: Field required"),
        ("inputs.json", "relations", lambda count: count - 1, "'relations' is 2; expected 3"),
        ("inputs.safetensors", "tokens.names.indptr", lambda ends: ends[:-1], "indptr' has shape"),
        ("metrics.json", "answers_from", lambda splits: ["all"], "answers_from"),
        ("signals.safetensors", "paths/keys", lambda keys: keys.flip(0), "strictly increasing"),
        ("signals.safetensors", "differences/attributes", lambda ids: ids + 9, "'attributes'.*ID"),
        ("signals.safetensors", "ridge/weights", lambda rows: rows[:, 1:], "'weights'.*float16"),
        ("signals.safetensors", "room/relations", lambda ids: ids + 1, "'relations'.*0 to 5"),
        ("rankers.safetensors", "split/mirrors", lambda ids: ids + 9, "not all from -1 to 5"),
        ("rankers.safetensors", "counted/common", lambda row: row.double(), "expected torch.float"),
    ],
)
def test_shapes_and_ids_are_validated_despite_matching_checksum(
    finished_copy, file_name, key, transform, message
):
    edit_file_entry(finished_copy / file_name, key, transform)
    with pytest.raises(GnnlitError, match=f"{file_name}.*{message}"):
        compute_all_results(finished_copy)


@pytest.mark.parametrize("file_name", ["signals.safetensors", "rankers.safetensors"])
def test_every_truncated_second_stage_array_is_rejected(finished_copy, file_name):
    path = finished_copy / file_name
    content = path.read_bytes()
    keys = [
        key
        for key, tensor in safetensors.torch.load(content).items()
        if len(tensor) and not key.startswith(("final1", "final2"))
    ]
    assert len(keys) > 10
    for key in keys:
        path.write_bytes(content)
        edit_file_entry(path, key, lambda tensor: tensor[:-1])
        with pytest.raises(GnnlitError, match=file_name):
            gnnlit.load_run(finished_copy, device="cpu").predict(head="p3", relation="knows")


def test_missing_literals_file_is_an_error(finished_copy):
    (finished_copy / "literals.safetensors").unlink()
    with pytest.raises(GnnlitError, match=r"literals\.safetensors is missing"):
        gnnlit.load_run(finished_copy, device="cpu").fill()
