"""Write the students' notebooks and the solutions, from the sources beside this file."""

import argparse
import re
import shutil
from pathlib import Path

import jupytext

SOURCES = sorted(Path(__file__).parent.glob("[0-9]*.py"))
FIRST_CELL = Path(__file__).with_name("first_cell.py")
_SOLUTION_PATTERN = re.compile(
    r"^( *)# BEGIN SOLUTION\n(.*?)^ *# END SOLUTION\n", re.MULTILINE | re.DOTALL
)
_ANSWER_PATTERN = re.compile(r"^# \*\*Answer\.\*\* .*\n(?:#.*\n)*", re.MULTILINE)


def remove_solutions(source: str) -> str:
    """Replace the solution blocks and the written answers in a notebook's `source` by stubs."""
    stubbed = _SOLUTION_PATTERN.sub(
        r"\1raise NotImplementedError  # replace this line with your code\n", source
    )
    return _ANSWER_PATTERN.sub("# **Your answer.**\n", stubbed)


def remove_solution_markers(source: str) -> str:
    """Remove the markers around the solution blocks in a notebook's `source`."""
    return _SOLUTION_PATTERN.sub(r"\2", source)


def build_notebooks(output_directory: Path, url: str = "") -> None:
    """Write the student and solution notebooks, whose first cell installs gnnlit from `url`."""
    first_cell = FIRST_CELL.read_text(encoding="utf-8").replace('URL = ""', f"URL = {url!r}")
    for name, transform in {
        "student": remove_solutions,
        "solutions": remove_solution_markers,
    }.items():
        # Each directory is complete, so that it can be handed out by itself.
        ignore_caches = shutil.ignore_patterns("__pycache__")
        shutil.copytree(
            Path(__file__).with_name("course"),
            output_directory / name / "course",
            ignore=ignore_caches,
        )
        for source in SOURCES:
            text = transform(source.read_text(encoding="utf-8"))
            notebook = jupytext.reads(f"{first_cell}\n{text}", "py:percent")
            notebook.metadata = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
            jupytext.write(notebook, output_directory / name / f"{source.stem}.ipynb")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="a new or empty directory")
    parser.add_argument("--url", default="", help="the git URL from which notebooks install gnnlit")
    arguments = parser.parse_args()
    output_directory = arguments.out
    if output_directory.is_file() or any(output_directory.glob("*")):
        parser.error(f"{output_directory} is not empty. Give a new or empty directory.")
    build_notebooks(output_directory, arguments.url)
    print(
        f"Wrote {len(SOURCES)} notebooks to each of student/ and solutions/ in {output_directory}."
    )


if __name__ == "__main__":
    main()
