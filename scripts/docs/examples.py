"""The commands in the manual's console blocks, and running them in the working directory.

A command's output follows it. A first line of "..." stands for its progress on standard error, and
a last one for the rest. `cat FILE` shows a file that the reader writes, so here it writes it.
"""

import io
import re
import shlex
from collections.abc import Iterator
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple

from gnnlit.cli import main

ROOT = Path(__file__).parents[2]
# In this order, since all use the run that the first one trains.
PAGES = [ROOT / "README.md"] + [
    ROOT / "docs" / f"{name}.md"
    for name in ("tutorial", "how-to", "usage", "training", "literals", "evidence", "procedural")
]
DOWNLOADS = ("movielens", "dblp-acm")  # directories that the reader must fetch
ELLIPSIS = "..."

_BLOCK_PATTERN = re.compile(r"^```console\n(.*?)^```", re.MULTILINE | re.DOTALL)
_COMMAND_PATTERN = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)


class Example(NamedTuple):
    """A command of a console block, with the output that the page shows."""

    command: str
    documented_lines: list[str]
    span: tuple[int, int]  # of the output, in the page's text

    @property
    def arguments(self) -> list[str]:
        return shlex.split(self.command.replace("\\\n", ""), comments=True)


def iter_examples(text: str) -> Iterator[Example]:
    """Yield the examples of a page, except those whose data is not in the working directory."""
    for block in _BLOCK_PATTERN.finditer(text):
        if all(Path(name).exists() for name in DOWNLOADS if name in block[1]):
            for match in _COMMAND_PATTERN.finditer(text, *block.span(1)):
                yield Example(match[1], match[2].splitlines(), match.span(2))


class Terminal:
    """Runs each command once, however many pages show it."""

    def __init__(self) -> None:
        self._outputs: dict[tuple[str, ...], tuple[str, str]] = {}

    def get_output(self, example: Example) -> list[str]:
        """Return the lines that `example` prints, without standard error if the page elides it."""
        arguments = tuple(example.arguments)
        if arguments not in self._outputs:
            self._outputs[arguments] = _capture_output(example)
        stdout, combined = self._outputs[arguments]
        text = stdout if example.documented_lines[:1] == [ELLIPSIS] else combined
        return text.replace(f"{Path.cwd()}/", "").rstrip().splitlines()

    def get_excerpt(self, example: Example) -> list[str]:
        """Return the output of `example`, with ellipses where the page has them."""
        lines, documented_lines = self.get_output(example), example.documented_lines
        if documented_lines[:1] == [ELLIPSIS]:
            lines = [ELLIPSIS, *lines]
        if documented_lines[1:][-1:] == [ELLIPSIS]:
            lines = [*lines[: len(documented_lines) - 1], ELLIPSIS]
        return lines if documented_lines else []


class _TeeBuffer(io.StringIO):
    """A text buffer that also writes to a second buffer."""

    def __init__(self, copy: io.StringIO) -> None:
        super().__init__()
        self.copy = copy

    def write(self, text: str) -> int:
        self.copy.write(text)
        return super().write(text)


def _capture_output(example: Example) -> tuple[str, str]:
    """Run `example`, and return its standard output, alone and merged with standard error."""
    combined = io.StringIO()
    stdout = _TeeBuffer(combined)
    try:
        with redirect_stdout(stdout), redirect_stderr(combined):
            _execute_example(example)
    except SystemExit as system_exit:
        if system_exit.code:
            raise RuntimeError(f"{example.command}\n{combined.getvalue()}") from None
    return stdout.getvalue(), combined.getvalue()


def _execute_example(example: Example) -> None:
    """Run a `gnnlit`, `cat` or `head` command in this process."""
    match example.arguments:
        case ["gnnlit", *arguments]:
            main(arguments)
        case ["cat", file]:
            Path(file).write_text("\n".join([*example.documented_lines, ""]), encoding="utf-8")
            print(*example.documented_lines, sep="\n")
        case ["head", count, file]:
            lines = Path(file).read_text(encoding="utf-8-sig").splitlines()
            print(*lines[: -int(count)], sep="\n")
        case _:
            raise ValueError(f"No such command can be run from a page: {example.command}")
