import pytest

from gnnlit import GnnlitError
from gnnlit.utils.files import atomic_write, write_output_files


def read_directory(directory):
    return {path.name: path.read_text() for path in directory.iterdir()}


def test_atomic_write_moves_previous_version_to_backup(tmp_path):
    for text in ("first", "second"):
        with atomic_write(tmp_path / "a", sync=True, backup_path=tmp_path / "b") as path:
            path.write_text(text)
    assert read_directory(tmp_path) == {"a": "second", "b": "first"}


def test_failed_write_changes_no_output_file(tmp_path):
    (tmp_path / "a").write_text("original")

    def write_then_fail():
        with write_output_files([tmp_path / "a", tmp_path / "b"], overwrite=True) as paths:
            for path in paths:
                path.write_text("new")
            raise OSError(28, "No space left on device")

    with pytest.raises(GnnlitError, match="No space left on device"):
        write_then_fail()
    assert read_directory(tmp_path) == {"a": "original"}
