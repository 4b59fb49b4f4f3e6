import sys
from typing import NamedTuple

import pytest

from gnnlit.cli import main
from gnnlit.data.readers.format import Format
from gnnlit.parts import ROLES
from gnnlit.settings import Settings


class CommandResult(NamedTuple):
    exit_status: int
    stdout: str
    stderr: str


@pytest.fixture
def run_cli(capsys, tmp_path, monkeypatch):
    """A function that runs `gnnlit` in this process, with tmp_path as the working directory."""
    monkeypatch.chdir(tmp_path)

    def run_cli(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_info:
            main([str(argument) for argument in arguments])
        return CommandResult(exit_info.value.code, *capsys.readouterr())

    return run_cli


@pytest.fixture
def reset_plugins(monkeypatch):
    """Isolate the classes that a test registers. Call the result to unregister those so far."""
    built_in_registries = {role: role.registry for role in (*ROLES, Format)}
    built_in_settings = Settings.declared_settings
    monkeypatch.setattr(sys, "path", list(sys.path))

    def reset_registries():
        monkeypatch.setattr(Settings, "declared_settings", dict(built_in_settings))
        for role, registry in built_in_registries.items():
            monkeypatch.setattr(role, "registry", dict(registry))

    reset_registries()
    return reset_registries
