"""Training never overwrites anything, and leaves nothing behind when it is rejected."""

from pathlib import Path

import pytest

import gnnlit
from gnnlit import GnnlitError
from gnnlit.pipeline.output_directory import lock_output_directory

from ..storage.editing import read_all_files


def test_occupied_directory_is_rejected_before_data_is_read(run, train, tmp_path):
    (tmp_path / "papers").mkdir()
    (tmp_path / "papers/thesis.txt").write_text("draft")
    files_before = read_all_files(run.path)
    for out, resume, message in [
        (run.path, False, "finished run"),
        ("papers", False, "other files"),
        ("papers", True, "other files"),
        ("papers/thesis.txt", False, "is a file"),
        ("papers/thesis.txt/run", False, "Cannot write"),
    ]:
        with pytest.raises(GnnlitError, match=message):
            train(out, source="missing.tsv", resume=resume)
    assert read_all_files(run.path) == files_before
    assert read_all_files(tmp_path / "papers") == {"thesis.txt": b"draft"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epoch": 3}, "Did you mean 'epochs'"),
        ({"decoder": "complx"}, "no decoder 'complx'"),
        ({"decoder": "complex", "dim": 15}, "14 or 16"),
        ({}, "missing.tsv"),
    ],
)
def test_rejected_run_leaves_no_directory(train, tmp_path, options, message):
    with pytest.raises(GnnlitError, match=message):
        train(source="missing.tsv", **options)
    assert not (tmp_path / "run").exists()


def test_locked_directory_is_rejected(train, tmp_path):
    with (
        lock_output_directory(tmp_path / "run", "", resume=False),
        pytest.raises(GnnlitError, match="Another process"),
    ):
        train(resume=True)


def test_default_directories_never_collide(train, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with lock_output_directory(None, "some/town.tsv.gz", resume=False) as locked_directory:
        assert locked_directory.path == Path("runs/town-1")
        assert [train(None, epochs=1).path.name for _ in range(2)] == ["town-2", "town-3"]


def test_read_options_are_rejected_for_loaded_graph(train, town):
    with pytest.raises(GnnlitError, match="holdout to load_graph"):
        train(source=gnnlit.load_graph(town), holdout=0)
