"""The manual's examples that need no download, with less training. All share one run."""

import re
from itertools import pairwise
from pathlib import Path

import pytest

from gnnlit.training.recipes import RECIPES
from scripts.docs.diagram import draw_architecture
from scripts.docs.examples import ELLIPSIS, PAGES, ROOT, Terminal, iter_examples
from scripts.docs.pictures import draw_map, draw_reasons

RECIPE_OVERRIDES = {"default": {"epochs": 8, "cases": 2000}, "fast": {"epochs": 1, "cases": 200}}


@pytest.fixture(scope="module")
def example_outputs(tmp_path_factory):
    """Run each page's examples in one working directory, and return them with their output."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("manual"))
        for name, overrides in RECIPE_OVERRIDES.items():
            patch.setitem(RECIPES, name, override_recipe(RECIPES[name], overrides))
        terminal = Terminal()
        yield {
            page: [
                (example, terminal.get_output(example))
                for example in iter_examples(page.read_text("utf-8"))
            ]
            for page in PAGES
        }


def override_recipe(recipe, values):
    return lambda *arguments: recipe(*arguments) | values


def normalise_line(line):
    """Return the first six words, with numbers masked. Empty trailing columns are not printed."""
    return re.sub(r"[\d.,]+", "0", line).split()[:6]


def parse_first_answer(lines):
    """Return the words of the first row below the table header."""
    row = next(below for line, below in pairwise(lines) if "probability" in line)
    return re.findall(r"[^\W\d]+", row)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_output_starts_as_documented(example_outputs, page):
    for example, output in example_outputs[page]:
        if documented_lines := [line for line in example.documented_lines if line != ELLIPSIS]:
            assert normalise_line(documented_lines[0]) in map(normalise_line, output), (
                example.command
            )
        if example.arguments[1] == "predict":
            assert parse_first_answer(output) == parse_first_answer(documented_lines), (
                example.command
            )


def test_python_examples_and_plots(example_outputs, read_code_blocks):
    namespace = {}
    exec("".join(code for page in PAGES for code in read_code_blocks(page, "python")), namespace)
    links = namespace["links"].query("relation == 'Cities.country'").set_index("head_name")
    countries = {"Basel": "Switzerland", "Graz": "Austria", "Lille": "France", "Vigo": "Spain"}
    assert links["tail_name"][list(countries)].to_dict() == countries
    corrections = namespace["suspects"].set_index("head_name")["instead_name"].to_dict()
    assert corrections == {"Bremen": "Germany", "Linz": "Austria", "Valencia": "Spain"}
    assert namespace["values"].set_index("name")["value"]["Brno"] == "Europe/Prague"
    assert namespace["reasons"]["weight"][0] > 0
    assert len(namespace["vectors"]) == 14

    draw_map(namespace["run"], Path("europe.xlsx"), Path("map.svg"))
    draw_reasons(namespace["run"], Path("reasons.svg"))
    draw_architecture(Path("parts.svg"))
    texts = {"map": "Bremen: Germany, not Belgium", "reasons": "nearest", "parts": "Candidates"}
    for name, text in texts.items():
        assert text in Path(f"{name}.svg").read_text("utf-8")


def test_shell_examples_use_existing_flags(read_commands):
    reference = (ROOT / "docs" / "reference.md").read_text("utf-8")
    flags = set(re.findall(r"--[a-z-]+", reference))
    for page in PAGES:
        used = {word for words in read_commands(page) for word in words if word.startswith("--")}
        assert used <= flags, page.name
