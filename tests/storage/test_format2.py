"""format2/ holds runs that commit cddd97c wrote, and its results for `format2_queries.QUERIES`.

All were trained on format2/data on one CPU thread. Each stopped run was interrupted after epoch 2
of the job that wrote the finished run beside it.

- reranked: every built-in signal, and a decisions file. Only `kin` measures zero on this graph.
- updated: an update of reranked to later_links.csv, with those decisions.
- decoder_only: R-GCN and ComplEx without the second stage.
- sampled: sampled training, whose checkpoint has shards.
- plugin: the pair term and the signal of format2/plugins.py, which declare settings.
"""

import json
import runpy
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch

import gnnlit
from gnnlit import GnnlitError
from gnnlit.storage.loading import load_settings
from gnnlit.storage.opening import open_run_directory

from ..cli.conftest import reset_plugins  # noqa: F401
from .editing import edit_file_entry, read_all_files
from .format2_queries import run_queries

pytestmark = pytest.mark.usefixtures("reset_plugins")

FORMAT2_DIRECTORY = Path(__file__).parent / "format2"
DATA_DIRECTORY = FORMAT2_DIRECTORY / "data"
OPTIONS = {
    "literals": DATA_DIRECTORY / "people.csv",
    "vectors": DATA_DIRECTORY / "vectors.csv",
    "progress": False,
    "device": "cpu",
}
RUN_NAMES = ["reranked", "updated", "decoder_only", "sampled", "plugin"]


def import_plugins(run_name):
    if run_name == "plugin":
        runpy.run_path(str(FORMAT2_DIRECTORY / "plugins.py"))


def load_finished_run(run_name):
    import_plugins(run_name)
    return gnnlit.load_run(FORMAT2_DIRECTORY / run_name / "finished", device="cpu")


def update_to_later_links(run_name, output_directory, **options):
    run_path = FORMAT2_DIRECTORY / run_name / "finished"
    data_path = DATA_DIRECTORY / "later_links.csv"
    return gnnlit.update(run_path, data_path, out=output_directory, **OPTIONS, **options)


def assert_stored_results(run, run_name, tolerance):
    expected_results = json.loads((FORMAT2_DIRECTORY / run_name / "expected.json").read_text())
    actual_results = run_queries(run)
    assert actual_results.keys() == expected_results.keys()
    for query_name, expected_columns in expected_results.items():
        pd.testing.assert_frame_equal(
            pd.DataFrame(actual_results[query_name]),
            pd.DataFrame(expected_columns),
            rtol=tolerance,
            atol=tolerance / 10,
            obj=query_name,
        )


def assert_same_weights(run, expected_run):
    torch.testing.assert_close(
        run.model.state_dict(), expected_run.model.state_dict(), rtol=1e-3, atol=1e-4
    )


@pytest.mark.parametrize("run_name", RUN_NAMES)
def test_finished_run_reproduces_scores_and_probabilities_and_is_not_modified(run_name):
    files_before = read_all_files(FORMAT2_DIRECTORY / run_name)
    run = load_finished_run(run_name)
    assert_stored_results(run, run_name, tolerance=1e-4)
    assert run.evaluate()["test"] == pytest.approx(run.metrics["test"])
    torch.testing.assert_close(run.model(run.inputs.graph).detach(), run.scorer.entities)
    assert len(run.rejected) == (3 if run_name == "updated" else 2)
    assert read_all_files(FORMAT2_DIRECTORY / run_name) == files_before


@pytest.mark.parametrize("run_name", ["reranked", "sampled", "plugin"])
def test_stopped_run_resumes_to_same_result(run_name, tmp_path):
    finished_run = load_finished_run(run_name)
    run_path = shutil.copytree(FORMAT2_DIRECTORY / run_name / "stopped", tmp_path / "run")
    history_lines = (run_path / "history.jsonl").read_text().splitlines()
    run = gnnlit.train(DATA_DIRECTORY / "links.csv", out=run_path, resume=True, **OPTIONS)
    assert run.metrics["history"][:2] == [json.loads(line) for line in history_lines]
    assert json.loads((run_path / "run.json").read_text())["format"] == 3
    assert run.settings == finished_run.settings
    assert_same_weights(run, finished_run)
    # Format 2 favoured missing inverse triples in the measured model too. All else is the same.
    edit_file_entry(
        run_path / "rankers.safetensors",
        "split/test_keeps_inverses",
        lambda _: torch.tensor([False]),
    )
    assert_stored_results(gnnlit.load_run(run_path, device="cpu"), run_name, tolerance=1e-2)


@pytest.mark.parametrize("is_stopped", [False, True], ids=["from the start", "resumed"])
def test_update_reproduces_stored_update(is_stopped, tmp_path):
    if is_stopped:
        shutil.copytree(FORMAT2_DIRECTORY / "updated/stopped", tmp_path / "run")
    run = update_to_later_links("reranked", tmp_path / "run", epochs=3, resume=is_stopped)
    expected_run = load_finished_run("updated")
    assert run.corrections.to_numpy().tolist() == [
        ["p0", "knows", "p30", True],
        ["p31", "member of", "guild1", False],
    ]
    assert run.metrics["update"]["changes"] == expected_run.metrics["update"]["changes"]
    assert_same_weights(run, expected_run)
    assert_stored_results(run, "updated", tolerance=1e-2)


@pytest.mark.parametrize("run_name", ["updated", "decoder_only", "sampled", "plugin"])
def test_incremental_update_keeps_settings_and_rankers(run_name, tmp_path):
    old_run = load_finished_run(run_name)
    links = pd.read_csv(DATA_DIRECTORY / "later_links.csv")
    links.loc[len(links)] = ["p3", "knows", "p44", 1]
    run = gnnlit.update(old_run, links, out=tmp_path / "run", **OPTIONS)
    assert run.metrics["update"]["in_full"] == ""
    assert run.settings == old_run.settings
    assert "p44" in run.known(head="p3", relation="knows")
    torch.testing.assert_close(
        run.stages.calibrator.state_dict(), old_run.stages.calibrator.state_dict(), rtol=0, atol=0
    )


def test_plugin_settings_are_read_with_or_without_plugin():
    directory = open_run_directory(FORMAT2_DIRECTORY / "plugin/finished")
    assert directory.read_manifest().plugin_settings == {"max_distance": 0.3, "pseudocount": 4.0}
    assert load_settings(directory).model_dump()["max_distance"] == 0.3
    with pytest.raises(GnnlitError, match=r"'proximity'.*--plugin"):
        gnnlit.load_run(directory.path, device="cpu")
    assert load_finished_run("plugin").scorer.terms[0].max_distance == 0.3
