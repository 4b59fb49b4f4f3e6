"""Take the screenshot in docs/updating.md, of a default run on `world`.

Usage: python -m scripts.docs.screenshot RUN
"""

import argparse
import tempfile
from pathlib import Path

from scripts.benchmarks.serving import ServerProcess, launch_chromium, wait_until_loaded

SCREENSHOT_PATH = Path(__file__).parents[2] / "docs" / "images" / "serve.png"
VIEWPORT = {"width": 1200, "height": 700}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run")
    arguments = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as directory,
        ServerProcess(arguments.run, "--decisions", Path(directory, "decisions.csv")) as server,
        launch_chromium() as browser,
    ):
        page = browser.new_page(viewport=VIEWPORT)
        page.goto(f"{server.url}#/review")
        wait_until_loaded(page)
        page.screenshot(path=SCREENSHOT_PATH)


if __name__ == "__main__":
    main()
