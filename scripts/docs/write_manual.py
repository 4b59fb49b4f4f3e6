"""Run the manual's examples, write their output into the pages, and draw the pictures.

    .venv/bin/python -m scripts.docs.write_manual [--jobs JOBS]

JOBS is the directory that scripts.checks.jobs takes. Without it, those examples stay as they are.
"""

import argparse
import contextlib
import shutil
import tempfile
from pathlib import Path

import gnnlit
from scripts.docs.diagram import draw_architecture
from scripts.docs.examples import DOWNLOADS, PAGES, ROOT, Terminal, iter_examples
from scripts.docs.pictures import draw_map, draw_reasons

IMAGES = ROOT / "docs" / "images"
EXAMPLE_IMAGES = ("runs/europe-ablation/ablation.png", "runs/procedural-1/heat-map.png")


def update_page(page: Path, terminal: Terminal) -> None:
    """Replace the output of each example in `page` with what it prints now."""
    text = page.read_text(encoding="utf-8")
    outputs = [(example.span, terminal.get_excerpt(example)) for example in iter_examples(text)]
    for (start, end), lines in reversed(outputs):
        text = text[:start] + "".join(f"{line}\n" for line in lines) + text[end:]
    page.write_text(text, encoding="utf-8")


def draw_pictures(images: Path) -> None:
    """Draw the manual's images into `images`, from the runs that the examples wrote."""
    run = gnnlit.load_run("runs/europe-1")
    draw_map(run, Path("europe.xlsx"), images / "europe.png")
    draw_reasons(run, images / "reasons.png")
    draw_architecture(images / "architecture.svg")
    for path in EXAMPLE_IMAGES:
        shutil.copy(path, images)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=lambda path: Path(path).absolute())
    jobs = parser.parse_args().jobs
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        for name in DOWNLOADS if jobs else ():
            shutil.copytree(jobs / name, name)
        terminal = Terminal()
        for page in PAGES:
            update_page(page, terminal)
        draw_pictures(IMAGES)


if __name__ == "__main__":
    main()
