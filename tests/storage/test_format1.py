"""format1/ holds finished and stopped runs that the first release wrote, and its predictions."""

import json
import os
import pickle
import shutil
from pathlib import Path

import pandas as pd
import pytest

import gnnlit
from gnnlit import GnnlitError
from gnnlit.storage import reranker
from gnnlit.storage.opening import open_run_directory

from .editing import edit_file_entry, read_all_files

FORMAT1_DIRECTORY = Path(__file__).parent / "format1"
RUN_NAMES = ["default", "evidence", "kbln", "mtkgnn", "sampled"]
UNSEEN_LITERALS = pd.DataFrame({"entity": ["new"], "age": [7]})
UNSEEN_TRIPLES = pd.DataFrame({"head": ["new"], "relation": ["knows"], "tail": ["p1"]})


def predict_for_unseen_entity(run, **entity_data):
    return run.with_entities(**entity_data).predict(head="new", relation="goes to", top=3)


QUERIES = {
    "tails": lambda run: run.predict(head="p0", relation="knows", top=3),
    "heads": lambda run: run.predict(tail="p0", relation="knows", top=3),
    "relations": lambda run: run.predict(head="p0", tail="p5", top=3),
    "new": lambda run: predict_for_unseen_entity(run, literals=UNSEEN_LITERALS),
    "new and linked": lambda run: predict_for_unseen_entity(
        run, literals=UNSEEN_LITERALS, triples=UNSEEN_TRIPLES
    ),
}


def assert_stored_predictions(run, run_name, tolerance):
    stored_results = json.loads((FORMAT1_DIRECTORY / run_name / "answers.json").read_text())
    for query_name, columns in stored_results.items():
        actual = QUERIES[query_name](run).drop(columns="probability")
        expected = pd.DataFrame(columns).rename(columns={"probability": "share"})
        # Sorted by name, because tied answers may come in either order.
        pd.testing.assert_frame_equal(
            actual.sort_values("name", ignore_index=True),
            expected.sort_values("name", ignore_index=True),
            check_dtype=False,
            rtol=tolerance,
            atol=0,
            obj=query_name,
        )


def resume_on_village(run_path):
    return gnnlit.train(FORMAT1_DIRECTORY / "village", out=run_path, resume=True, progress=False)


@pytest.mark.parametrize("run_name", RUN_NAMES)
def test_finished_run_reproduces_predictions_and_is_not_modified(run_name):
    run_path = FORMAT1_DIRECTORY / run_name / "finished"
    files_before = read_all_files(run_path)
    run = gnnlit.load_run(run_path, device="cpu")
    recomputed_metrics = run.evaluate()["test"]
    stored_metrics = run.metrics["test"]
    assert {key: recomputed_metrics[key] for key in stored_metrics} == pytest.approx(stored_metrics)
    assert_stored_predictions(run, run_name, tolerance=1e-4)
    encoded = run.model(run.inputs.graph).detach().numpy()
    assert encoded == pytest.approx(run.scorer.entities.numpy(), rel=1e-4, abs=1e-7)
    assert read_all_files(run_path) == files_before


@pytest.mark.parametrize("run_name", RUN_NAMES)
def test_stopped_run_resumes_to_same_result(run_name, tmp_path):
    run_path = shutil.copytree(FORMAT1_DIRECTORY / run_name / "stopped", tmp_path / "run")
    history_lines = (run_path / "history.jsonl").read_text().splitlines()
    run = resume_on_village(run_path)
    # The records include their timings, so these epochs were not repeated.
    assert run.metrics["history"][:2] == [json.loads(line) for line in history_lines]
    assert json.loads((run_path / "run.json").read_text())["format"] == 3
    if run_name != "evidence":
        assert_stored_predictions(run, run_name, tolerance=1e-2)
        return
    # Its linear ranker was never fitted, so it finishes with the current second stage.
    assert run.metrics["ranker"]
    finished_run = gnnlit.load_run(FORMAT1_DIRECTORY / run_name / "finished", device="cpu")
    expected_entities = finished_run.scorer.entities.numpy()
    assert run.scorer.entities.numpy() == pytest.approx(expected_entities, rel=1e-2, abs=1e-4)


@pytest.mark.parametrize("run_name", ["kbln", "sampled"])
def test_run_killed_between_checkpoint_and_manifest_upgrade_resumes(run_name, tmp_path):
    run_path = shutil.copytree(FORMAT1_DIRECTORY / run_name / "stopped", tmp_path / "run")
    open_run_directory(run_path).upgrade_checkpoint()
    assert not open_run_directory(run_path).has_legacy_checkpoint()
    assert_stored_predictions(resume_on_village(run_path), run_name, tolerance=1e-2)


def test_stopped_run_keeps_original_triples_and_split(tmp_path):
    """The current reader drops the false row, groups inverses, and reads p8 and the weights."""
    fixture_path = FORMAT1_DIRECTORY / "mirrored"
    data = {"source": fixture_path / "links.csv", "literals": fixture_path / "people.csv"}
    current_graph = gnnlit.load_graph(**data)
    assert (len(current_graph.entities), current_graph.literals.kinds["weight"]) == (9, "number")

    run_path = shutil.copytree(fixture_path / "stopped", tmp_path / "run")
    original_fingerprints = json.loads((run_path / "run.json").read_text())["data"]
    run = gnnlit.train(**data, out=run_path, resume=True, progress=False)
    assert json.loads((run_path / "run.json").read_text())["data"] == original_fingerprints
    assert sum(map(len, run.triples.values())) == 33
    assert len(run.metrics["history"]) == 4


def test_fitted_calibrator_is_cached_and_corrupt_cache_is_refitted(tmp_path, monkeypatch):
    def predict_tails():
        run = gnnlit.load_run(FORMAT1_DIRECTORY / "default/finished", device="cpu")
        return QUERIES["tails"](run)

    monkeypatch.setattr(reranker, "MIN_CACHED_TRIPLE_COUNT", 0)
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path)
    expected = predict_tails()
    (rankers_path,) = tmp_path.rglob("rankers.safetensors")
    with monkeypatch.context() as patch:
        patch.delattr(reranker, "fit_calibrator")
        pd.testing.assert_frame_equal(predict_tails(), expected)
    rankers_path.write_text("truncated")
    pd.testing.assert_frame_equal(predict_tails(), expected)


@pytest.mark.parametrize(
    ("key", "transform"),
    [
        ("keys", lambda keys: keys.flip(0)),
        ("indices", lambda word_ids: word_ids + 10_000),
        ("weights", lambda rows: rows[1:]),
        (None, None),
    ],
)
def test_invalid_or_missing_evidence_file_is_rejected(tmp_path, key, transform):
    run_path = shutil.copytree(FORMAT1_DIRECTORY / "evidence/finished", tmp_path / "run")
    if key:
        edit_file_entry(run_path / "evidence.safetensors", key, transform)
    else:
        (run_path / "evidence.safetensors").unlink()
    with pytest.raises(GnnlitError, match=r"evidence\.safetensors is missing or damaged"):
        gnnlit.load_run(run_path, device="cpu")


def test_unknown_setting_is_rejected(tmp_path):
    run_path = shutil.copytree(FORMAT1_DIRECTORY / "default/finished", tmp_path / "run")
    edit_file_entry(run_path / "run.json", "settings", lambda settings: settings | {"width": 8})
    with pytest.raises(GnnlitError, match=r"run\.json .*unknown key 'width'"):
        gnnlit.load_run(run_path, device="cpu")


def resume_corrupted_run(tmp_path, run_name, file_name, corrupt):
    """Apply `corrupt` to a file of a stopped run, and return the error that resuming raises."""
    run_path = shutil.copytree(FORMAT1_DIRECTORY / run_name / "stopped", tmp_path / "run")
    (run_path / file_name).write_bytes(corrupt((run_path / file_name).read_bytes()))
    with pytest.raises(GnnlitError, match=f"{file_name} is missing or damaged") as error:
        resume_on_village(run_path)
    return str(error.value)


def test_shard_index_cannot_execute_code(tmp_path):
    class DirectoryCreator:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sentinel"),)

    message = resume_corrupted_run(
        tmp_path,
        "sampled",
        "checkpoint-shards/2/.metadata",
        lambda _: pickle.dumps(DirectoryCreator()),
    )
    assert "mkdir, which no checkpoint does" in message
    assert not (tmp_path / "sentinel").exists()


@pytest.mark.parametrize(
    ("run_name", "file_name"),
    [("default", "checkpoint.safetensors"), ("sampled", "checkpoint-shards/2/__0_0.distcp")],
)
def test_checkpoint_with_zeroed_tail_is_rejected(tmp_path, run_name, file_name):
    assert resume_corrupted_run(
        tmp_path, run_name, file_name, lambda content: content[:-200] + bytes(200)
    )
