"""Lookup and download of data sets, against a local server."""

import hashlib
import re
import tarfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from gnnlit.data import catalogue, load_graph
from gnnlit.data.download import RemoteFile, download_dataset
from gnnlit.errors import GnnlitError


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("GNNLIT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("GNNLIT_DATA", raising=False)
    return tmp_path / "cache" / "datasets"


@pytest.fixture
def server(tmp_path, write_file, monkeypatch):
    """Serve the only data set of a mock catalogue, toy1, from tmp_path/site."""
    labels = write_file("site/labels.txt", "a\tAda, a poet, and more\n")
    archive = labels.with_name("toy.tar.gz")
    with tarfile.open(archive, "w:gz") as tar:
        tar.add(write_file("train.txt", "a\tr\tb\n"), "./train.txt")
        tar.add(labels, "../unlisted.txt")
    server = HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=labels.parent)
    )
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    def build_remote_file(path, *file_names, text_separator=""):
        data = path.read_bytes()
        blob_id = hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()
        url = f"http://127.0.0.1:{server.server_port}/{path.name}"
        return RemoteFile(url, blob_id, file_names, text_separator)

    files = [
        build_remote_file(archive, "train.txt"),
        build_remote_file(labels, "names.txt", "descriptions.txt", text_separator=", "),
        build_remote_file(write_file("site/held.txt", "b\tr\ta\n"), "test.txt"),
    ]
    monkeypatch.setattr(catalogue, "load_catalogue", lambda: {"toy1": files})
    yield server
    stop_server(server)


def stop_server(server):
    server.shutdown()
    server.server_close()


def test_dataset_is_downloaded_once(server, cache_directory, capsys):
    graph = load_graph("Toy-1")
    assert (graph.names, graph.literals.texts) == (["Ada", "b"], ["a poet, and more", ""])
    saved_names = sorted(path.name for path in cache_directory.rglob("*"))
    assert saved_names == ["descriptions.txt", "names.txt", "test.txt", "toy1", "train.txt"]
    output = capsys.readouterr()
    assert output.out == ""
    assert "100%" in output.err
    stop_server(server)
    assert load_graph("toy1").names == ["Ada", "b"]


def test_checksum_mismatch_leaves_no_files(server, cache_directory, write_file):
    write_file("site/labels.txt", "a\tAd")
    with pytest.raises(GnnlitError, match=r"checksum of .*labels\.txt"):
        load_graph("toy1")
    assert list(cache_directory.iterdir()) == []


def test_network_error_lists_manual_download_steps(server, cache_directory):
    stop_server(server)
    with pytest.raises(GnnlitError) as error:
        load_graph("toy1")
    for expected_text in (
        str(cache_directory / "toy1"),
        "toy.tar.gz",
        "extracted to train.txt",
        "saved as test.txt",
    ):
        assert expected_text in str(error.value)


def test_data_directory_takes_precedence_over_cache(server, write_file, monkeypatch):
    write_file("cache/datasets/toy1/train.txt", "cached\tr\tx\n")
    local_path = write_file("local/toy1/train.txt", "local\tr\tx\n")
    assert load_graph("toy1").entities[0] == "cached"
    monkeypatch.setenv("GNNLIT_DATA", str(local_path.parents[1]))
    assert load_graph("toy1").entities[0] == "local"


@pytest.mark.parametrize(
    ("data", "message"), [("wrld", "world, fb15k237"), ("some/where.csv", "no file or directory")]
)
def test_unknown_dataset_is_rejected(data, message):
    with pytest.raises(GnnlitError, match=message):
        load_graph(data)


def test_catalogue_lists_every_split_with_checksum():
    files_by_dataset = catalogue.load_catalogue()
    with_numbers = ["fb15k237", "fb15k", "yago3-10", "litwd1k", "litwd19k", "litwd48k"]
    assert list(files_by_dataset) == [*with_numbers, "wn18rr", "codex-s", "codex-m", "codex-l"]
    for data, files in files_by_dataset.items():
        names = {name for file in files for name in file.file_names}
        assert {"train.txt", "valid.txt", "test.txt"} <= names
        assert ("numerical_literals.txt" in names) == (data in with_numbers)
        assert all(re.fullmatch("[0-9a-f]{40}", file.blob_id) for file in files)


def test_download_keeps_directory_of_concurrent_process(server, write_file):
    directory = write_file("cache/datasets/toy1/train.txt", "first\tr\tx\n").parent
    assert download_dataset(catalogue.load_catalogue()["toy1"], directory) == directory
    assert [path.name for path in directory.parent.rglob("*")] == ["toy1", "train.txt"]
    assert (directory / "train.txt").read_text() == "first\tr\tx\n"
