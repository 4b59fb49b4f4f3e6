"""The files of a finished run, and loading them."""

import json
import shutil
from itertools import product

import pytest
import torch

import gnnlit
from gnnlit import GnnlitError

from ..town import write_town
from .editing import mark_as_trained_on_gpu


def test_finished_run_has_only_json_and_safetensors_files(run):
    assert sorted(path.name for path in run.path.iterdir()) == [
        "calibration.json",
        "checksums.json",
        "entities.safetensors",
        "history.jsonl",
        "inputs.json",
        "inputs.safetensors",
        "literals.safetensors",
        "metrics.json",
        "model.safetensors",
        "names.json",
        "rankers.safetensors",
        "run.json",
        "signals.safetensors",
        "triples.safetensors",
    ]
    assert len({path.stat().st_mode for path in run.path.iterdir()}) == 1


def test_metrics_and_history_files_agree(run):
    metrics = json.loads((run.path / "metrics.json").read_text())
    history = [json.loads(line) for line in (run.path / "history.jsonl").read_text().splitlines()]
    assert history == metrics["history"]
    assert [record["epoch"] for record in history] == list(range(1, 21))
    assert metrics["train_seconds"] == history[-1]["seconds"]
    assert (metrics["settings"]["dim"], metrics["workers"]) == (16, 1)
    prefixes = ("", "tail_", "head_", "kind_")
    metric_names = ("mr", "mrr", "hits@1", "hits@3", "hits@10")
    expected_keys = {"triples", *map("".join, product(prefixes, metric_names))}
    for section in ("test", "decoder_test", "baseline_test"):
        assert set(metrics[section]) == expected_keys
    assert metrics["test"]["triples"] == 20
    assert run.evaluate() == {split: metrics[split] for split in ("valid", "test")}


def test_stored_entities_equal_stored_model_output(run):
    with torch.no_grad():
        torch.testing.assert_close(run.model(run.inputs.graph), run.scorer.entities)


def test_null_like_names_survive_saving(run):
    loaded_run = gnnlit.load_run(run.path)
    answers = loaded_run.predict(head="NA", relation="knows", top=100, include_known=True)
    assert {"NA", "null", "nan", "None", "007"} <= set(answers.entity)


def test_moved_run_loads_without_data_or_pickle(train, tmp_path, monkeypatch):
    data_path = write_town(tmp_path / "data")
    expected = train(source=data_path).predict(head="Ida", relation="knows")
    shutil.rmtree(data_path)
    (tmp_path / "run").rename(tmp_path / "moved")
    for loader in ("pickle.load", "pickle.loads", "torch.load"):
        monkeypatch.delattr(loader)
    moved_run = gnnlit.load_run(tmp_path / "moved")
    assert moved_run.predict(head="Ida", relation="knows").equals(expected)


def test_gpu_run_loads_on_cpu(run, tmp_path):
    copy_path = shutil.copytree(run.path, tmp_path / "run")
    mark_as_trained_on_gpu(copy_path)
    assert gnnlit.load_run(copy_path, device="cpu").evaluate() == run.evaluate()


@pytest.mark.parametrize(
    ("file_name", "text", "message"),
    [
        ("run.json", '{"format": 99, "gnnlit": "9.0"}', "format 99.*Use gnnlit 9.0"),
        ("run.json", "[]", "not a run directory"),
        ("entities.safetensors", "cut", "entities.safetensors is missing or damaged"),
        ("names.json", '{"ent', "names.json is missing or damaged"),
    ],
)
def test_unreadable_run_reports_cause(run, tmp_path, file_name, text, message):
    copy_path = shutil.copytree(run.path, tmp_path / "run")
    (copy_path / file_name).write_text(text)
    with pytest.raises(GnnlitError, match=message):
        gnnlit.load_run(copy_path)


def test_run_without_held_out_triples_has_no_metrics_or_probabilities(train, town):
    run = train(source=town / "train.txt", holdout=0, epochs=2)
    assert run.metrics["test"] == dict.fromkeys(run.metrics["test"]) | {"triples": 0}
    answers = run.predict(head="Ida", relation="knows")
    assert len(answers) == 10
    assert answers.probability.isna().all()
    assert run.ranks().empty
    assert run.evaluate_relations().empty
