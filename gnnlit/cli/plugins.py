"""The flag `--plugin FILE`, which imports custom components and formats for any subcommand.

A file is executed only if the command line names it. No settings file or run directory can.
"""

import functools
import importlib.util
import sys
import traceback
from pathlib import Path
from typing import Any

from gnnlit.cli.flags import Command, add_flag_groups, create_flag
from gnnlit.errors import GnnlitError

_PLUGIN_FLAGS = {
    "plugin": create_flag(
        list[Path], "FILE", "Run this Python file first, for custom classes. Repeatable."
    )
}


def add_plugin_flag(command: Command) -> Command:
    """Make a Typer `command` accept `--plugin`, without passing the value on to it.

    The files are imported before the command line is parsed in full, since they may add flags.
    """

    @add_flag_groups(plugin_options=_PLUGIN_FLAGS)
    @functools.wraps(command)
    def call_command(plugin_options: dict[str, list[Path]], **arguments: Any) -> None:
        command(**arguments)

    return call_command


def import_plugin(path: Path) -> None:
    """Import the Python file `path`, which registers the classes that it defines.

    Raises:
        GnnlitError: The file is missing, or raises an exception. The message names the line.
    """
    # The prefix keeps a file such as random.py from shadowing the module of that name.
    spec = importlib.util.spec_from_file_location(f"gnnlit_plugin_{path.stem}", path)
    if not (path.is_file() and spec and spec.loader):
        raise GnnlitError(
            f"There is no Python file {path}. Give --plugin the .py file that defines your classes."
        )
    module = importlib.util.module_from_spec(spec)
    sys.modules[spec.name] = module
    sys.path.append(str(path.parent.absolute()))  # the plugin may import its sibling modules
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        line_numbers = [frame.lineno for frame in frames if frame.filename == spec.origin]
        location = f"{path}, line {line_numbers[-1]}" if line_numbers else str(path)
        cause = error if isinstance(error, GnnlitError) else f"{type(error).__name__}: {error}"
        raise GnnlitError(
            f"{location}: {cause}\nCorrect the plugin. `python {path}` shows the whole traceback."
        ) from None
