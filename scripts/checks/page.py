"""End-to-end checks of the web page. They need `pip install playwright`, and Chromium.

Usage: python -m scripts.checks.page SCREENSHOTS [--review RUN DATA]... [--special-names]
                                     [--large RUN]

--review         On a copy of RUN: find an entity, read a reason, accept, reject and undo, kill the
                 server and find the decisions again, then update the run from DATA.
--special-names  Train on long names, other scripts, markup and an entity with 10,000 edges, and
                 open each view behind a token, at a laptop's and a phone's width.
--large          Time the first view, and check that a background job shows its progress.

Screenshots are saved in the directory SCREENSHOTS, for visual inspection.
"""

import argparse
import random
import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlencode

import pandas as pd
import psutil
from playwright.sync_api import expect

import gnnlit
from scripts.benchmarks.serving import (
    LAPTOP_VIEWPORT,
    PHONE_VIEWPORT,
    ServerProcess,
    get_cpu_seconds,
    launch_chromium,
    wait_until_loaded,
)

TRIPLE_COLUMNS = ["head", "relation", "tail"]
MAX_FIRST_VIEW_SECONDS = 2
TIMEOUT_MS = 900_000
TOKEN = "a-token-for-this-check"
SPECIAL_NAMES = [
    "Krung Thep Mahanakhon Amon Rattanakosin Mahinthara Ayuthaya Mahadilok Phop Noppharat " * 3,
    "http://data.example/" + "averylongwordwithoutanybreak" * 6,
    "<img src=x onerror=alert(1)>",
    "=1+1",
    "__proto__",
    "a&b=c #1? 100%",
    "東京都千代田区丸の内",
    "القاهرة (مصر)",
    "תל אביב-יפו",
    "नई दिल्ली",
    "Санкт-Петербург",
]


@contextmanager
def assert_no_page_errors(page, server):
    """Fail if `page` has a script error, opens a dialog, or requests a URL outside `server`."""
    errors = []

    def handle_dialog(dialog):
        errors.append(dialog.message)
        dialog.dismiss()

    def handle_request(request):
        if not request.url.startswith(server.url):
            errors.append(request.url)

    page.set_default_timeout(TIMEOUT_MS)
    page.on("pageerror", lambda error: errors.append(error))
    page.on("dialog", handle_dialog)
    page.on("request", handle_request)
    yield
    page.close()
    assert not errors, errors


def take_screenshots(page, path_prefix):
    """Save the view at a phone's and a laptop's width; fail on an error or horizontal overflow."""
    wait_until_loaded(page)
    expect(page.locator(".error")).to_have_count(0)
    for device, viewport in (("phone", PHONE_VIEWPORT), ("laptop", LAPTOP_VIEWPORT)):
        page.set_viewport_size(viewport)
        page.screenshot(path=f"{path_prefix}-{device}.png", full_page=True)
        scroll_width = page.evaluate("document.documentElement.scrollWidth")
        assert scroll_width <= viewport["width"], path_prefix


def get_selected_triple(page):
    """Return the identifiers of the triple that the review's detail pane shows."""
    nodes = page.locator(".triple-summary .node").all()
    head, tail = (node.get_attribute("title").split("\n")[-1] for node in nodes)
    return head, page.locator(".triple-summary .relation").get_attribute("title"), tail


def check_review(page, screenshot_directory, original_run_path, data, temporary_directory):
    """Review a copy of a run, and check that the decisions survive SIGKILL and reach an update."""
    run_name = Path(original_run_path).name
    run_path = shutil.copytree(original_run_path, temporary_directory / run_name)
    screenshot_prefix = screenshot_directory / run_name
    with ServerProcess(run_path) as server, assert_no_page_errors(page, server):
        link = page.request.get(f"{server.url}api/links?top=1", timeout=0).json()[0]
        page.goto(server.url)
        check_link_explanation(page, link, screenshot_prefix)
        decisions = make_decisions(page, link, screenshot_prefix)
        server.kill_and_restart()
        page.goto(f"{server.url}#/decisions")
        page.reload()
        expect(page.locator(".decisions .row")).to_have_count(len(decisions))
        take_screenshots(page, f"{screenshot_prefix}-decisions")
        with page.expect_download() as download:
            page.get_by_role("button", name="Download CSV").click()
        rows = pd.read_csv(download.value.path(), dtype=str, keep_default_na=False)
        triples = map(tuple, rows[TRIPLE_COLUMNS].values)
        assert dict(zip(triples, rows["label"] == "1", strict=True)) == decisions

    updated_path = temporary_directory / f"{run_name}-updated"
    command = [sys.executable, "-m", "gnnlit", "update", run_path, data, "--out", updated_path]
    subprocess.run([*command, "--epochs", "1"], check=True, capture_output=True)
    run = gnnlit.load_run(updated_path)
    for (head, relation, tail), is_accepted in decisions.items():
        assert (tail in run.known(head=head, relation=relation)) == is_accepted
        assert tail not in run.predict(head=head, relation=relation)["entity"].tolist()
    print(f"{run_name}: {len(decisions)} decisions survived kill -9, and the update applied them")


def check_link_explanation(page, link, screenshot_prefix):
    """Navigate from the search field to a proposed `link`, and check its first reason."""
    wait_until_loaded(page)
    page.keyboard.press("/")
    page.keyboard.type(link["head_name"][:-1].upper())
    take_screenshots(page, f"{screenshot_prefix}-search")
    page.locator(".results a").filter(has=page.get_by_text(link["head"], exact=True)).click()
    expect(page.locator("h1")).to_have_text(link["head_name"])
    expect(page.locator(".neighbourhood path").first).to_be_attached()
    take_screenshots(page, f"{screenshot_prefix}-entity")
    page.locator(".proposals a", has_text=link["tail_name"]).first.click()
    expect(page.locator(".reason .path").first).to_be_visible()
    page.reload()  # the URL alone must restore the view
    triple = {column: link[column] for column in TRIPLE_COLUMNS}
    reasons = page.request.get(page.url.split("#")[0] + "api/explain", params=triple).json()
    expect(page.locator(".reason p").first).to_have_text(reasons[0]["text"])
    take_screenshots(page, f"{screenshot_prefix}-reasons")


def make_decisions(page, link, screenshot_prefix):
    """Accept, reject and undo by keyboard and mouse, starting with the top proposed `link`.

    Returns:
        Whether each triple that should now have a decision is accepted.
    """
    decisions = {}
    counter = page.locator("#decision-count")

    def press_shortcut(key, expected_count):
        """Press `key`, wait for the decision count, and return the triple that was selected."""
        triple = get_selected_triple(page)
        page.keyboard.press(key)
        expect(counter).to_have_text(str(expected_count))
        return triple

    page.get_by_role("link", name="Review", exact=True).click()
    expect(page.locator(".queue")).to_be_visible()
    decisions[press_shortcut("a", 1)] = True
    assert decisions.keys() == {tuple(link[column] for column in TRIPLE_COLUMNS)}
    decisions[press_shortcut("r", 2)] = False
    undone_triple = press_shortcut("a", 3)
    press_shortcut("u", 2)
    assert get_selected_triple(page) == undone_triple
    page.keyboard.press("j")
    next_triple = get_selected_triple(page)
    assert next_triple != undone_triple
    page.reload()
    take_screenshots(page, f"{screenshot_prefix}-review")
    assert get_selected_triple(page) == next_triple

    page.get_by_label("Relation").select_option(link["relation"])
    page.wait_for_url(re.compile("relation=.*&at="))
    relations = page.locator(".queue .relation").evaluate_all("tags => tags.map(tag => tag.title)")
    assert set(relations) == {link["relation"]}
    page.get_by_role("link", name="Suspect facts").click()
    expect(page.get_by_text("Stored in the data")).to_be_visible()
    take_screenshots(page, f"{screenshot_prefix}-audit")
    suspect_triple = get_selected_triple(page)
    assert suspect_triple[1] == link["relation"]
    page.get_by_role("button", name="Reject").click()
    expect(counter).to_have_text("3")
    return decisions | {suspect_triple: False}


def train_on_special_names(output_directory):
    """Train a small run on a graph of `SPECIAL_NAMES` and one hub with 10,000 edges."""
    rng = random.Random(0)
    names = [name.strip() for name in SPECIAL_NAMES]
    relation = "is said by those who ought to know to stand <b>near</b>"
    triples = [(f"leaf {i}", "belongs to", "Hub") for i in range(10_000)]
    triples += [(head, relation, tail) for head in names for tail in rng.sample(names, 5)]
    triples += [(names[0], "يعرف", name) for name in names[1:]]
    literals = [(name, "a value with a long name " * 3, i * 1e9) for i, name in enumerate(names)]
    return gnnlit.train(
        pd.DataFrame(triples, columns=TRIPLE_COLUMNS),
        literals=pd.DataFrame(literals[:-1], columns=["entity", "attribute", "value"]),
        out=output_directory,
        dim=8,
        epochs=1,
        holdout=0.01,
        progress=False,
    )


def check_special_names(page, screenshot_directory, temporary_directory):
    """Check that `SPECIAL_NAMES` are never parsed as markup, and overflow no view."""
    run = train_on_special_names(temporary_directory / "special")
    with ServerProcess(run.path, "--token", TOKEN) as server, assert_no_page_errors(page, server):
        page.goto(server.url)
        page.get_by_label("Token").fill(TOKEN)
        page.keyboard.press("Enter")
        expect(page.locator("h1")).to_have_text("special")
        for name in SPECIAL_NAMES:
            page.get_by_label("Find an entity").fill(name[:60])
            page.keyboard.press("Enter")
            expect(page.locator("h1")).to_contain_text(name.strip()[-40:])
            wait_until_loaded(page)
            expect(page.locator("main img, main .relation b, .error")).to_have_count(0)
        relation = run.relations.identifiers[1]
        triple = {"head": SPECIAL_NAMES[0], "relation": relation, "tail": SPECIAL_NAMES[7]}
        routes = {
            "home": ("", {}),
            "long-name": ("entity", {"name": SPECIAL_NAMES[0]}),
            "reasons": ("fact", triple),
            "review": ("review", {"relation": relation}),
            "no-match": ("search", {"text": "nothing like it"}),
            "no-links": ("review", {"relation": "belongs to"}),
            "no-decisions": ("decisions", {}),
            "hub": ("entity", {"name": "Hub"}),
        }
        for name, (view, parameters) in routes.items():
            page.goto(f"{server.url}#/{view}?{urlencode(parameters)}")
            page.reload()
            take_screenshots(page, screenshot_directory / f"special-{name}")
        page.get_by_role("button", name="9,988 more").click()
        expect(page.locator(".group .chip")).to_have_count(212)
        page.goto(f"{server.url}#/entity?{urlencode({'name': SPECIAL_NAMES[-1]})}")
        page.reload()
        page.get_by_role("button", name="Guess missing values").click()
        take_screenshots(page, screenshot_directory / "special-imputation")
        assert "90% sure" in page.locator(".imputation").inner_text()
    print(f"special: {len(SPECIAL_NAMES)} names stay text, and {len(routes)} views fit both widths")


def get_child_cpu_seconds():
    """Return the total CPU time of the child processes: the browser, its driver and the server."""
    return sum(map(get_cpu_seconds, psutil.Process().children(recursive=True)))


def check_large_run(page, screenshot_directory, run_path, temporary_directory):
    """Check that the home view of a large run loads quickly, and that a job shows its progress."""
    with (
        ServerProcess(run_path, "--decisions", temporary_directory / "large.csv") as server,
        assert_no_page_errors(page, server),
    ):
        cpu_start = get_child_cpu_seconds()
        page.goto(server.url)
        page.locator(".results a").first.wait_for()
        seconds = time.perf_counter() - server.ready_time
        cpu_seconds = get_child_cpu_seconds() - cpu_start
        print(f"First view: {seconds:.2f} s after the server was ready; {cpu_seconds:.2f} CPU s")
        take_screenshots(page, screenshot_directory / "large-home")
        page.locator(".results a").last.click()
        expect(page.locator(".neighbourhood")).to_be_visible()
        take_screenshots(page, screenshot_directory / "large-entity")
        page.get_by_role("link", name="Review", exact=True).click()
        expect(page.locator(".progress")).to_contain_text("% done")
        page.screenshot(path=screenshot_directory / "large-progress.png")
    assert seconds <= MAX_FIRST_VIEW_SECONDS


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("screenshots", type=Path)
    parser.add_argument("--review", nargs=2, action="append", default=[], metavar=("RUN", "DATA"))
    parser.add_argument("--special-names", action="store_true")
    parser.add_argument("--large", metavar="RUN")
    arguments = parser.parse_args()
    if not (arguments.review or arguments.special_names or arguments.large):
        parser.error("Give --review, --special-names or --large.")
    screenshot_directory = arguments.screenshots
    screenshot_directory.mkdir(parents=True, exist_ok=True)
    expect.set_options(timeout=TIMEOUT_MS)
    with launch_chromium() as browser, tempfile.TemporaryDirectory() as temporary_name:
        temporary_directory = Path(temporary_name)
        for run_path, data in arguments.review:
            page = browser.new_page(viewport=LAPTOP_VIEWPORT)
            check_review(page, screenshot_directory, run_path, data, temporary_directory)
        if arguments.special_names:
            page = browser.new_page(viewport=LAPTOP_VIEWPORT)
            check_special_names(page, screenshot_directory, temporary_directory)
        if arguments.large:
            page = browser.new_page(viewport=LAPTOP_VIEWPORT)
            check_large_run(page, screenshot_directory, arguments.large, temporary_directory)


if __name__ == "__main__":
    main()
