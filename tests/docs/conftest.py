"""The manual's examples run verbatim. Only the graph and the number of epochs are smaller."""

import re
import shlex
from pathlib import Path

import pytest

from gnnlit.data.catalogue import BUNDLED_DIRECTORY
from gnnlit.training import recipes

from ..cli.conftest import reset_plugins, run_cli  # noqa: F401

ROOT = Path(__file__).parents[2]


@pytest.fixture
def read_code_blocks():
    """Return a function that extracts a page's code blocks in one language."""

    def read_code_blocks(page, language):
        text = (ROOT / page).read_text(encoding="utf-8")
        return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)

    return read_code_blocks


@pytest.fixture
def read_commands(read_code_blocks):
    """Return a function that lists the arguments of the `gnnlit` commands on a page."""

    def read_commands(page):
        lines = "".join(read_code_blocks(page, "sh")).replace("\\\n", "").splitlines()
        command_lines = (shlex.split(line, comments=True) for line in lines)
        return [arguments[1:] for arguments in command_lines if arguments[:1] == ["gnnlit"]]

    return read_commands


@pytest.fixture
def small_world(tmp_path, monkeypatch):
    """Shadow the bundled `world` with a subset of it in the working directory."""
    monkeypatch.chdir(tmp_path)
    directory = tmp_path / "world"
    directory.mkdir()
    for file in (BUNDLED_DIRECTORY / "world").glob("*.txt"):
        rows = file.read_text(encoding="utf-8").splitlines(keepends=True)
        kept = [row for row in rows if re.match(r"[^\t]* \((FR|ES|IT)\)\t", row)]
        (directory / file.name).write_text("".join(kept), encoding="utf-8")
    default = recipes.RECIPES["default"]
    monkeypatch.setitem(
        recipes.RECIPES, "default", lambda *arguments: default(*arguments) | {"epochs": 8}
    )
    return directory
