import importlib
import json
import re
import shlex
import sys
from pathlib import Path

import pytest
import torch

from gnnlit import Settings, load_run
from gnnlit.data.catalogue import BUNDLED_DIRECTORY
from gnnlit.nn import Decoder, Sizes

PAGE = "docs/extending.md"
PARTS = {"encoder": "sage", "fusion": "film", "decoder": "hole"}


@pytest.fixture(autouse=True)
def plugin_files(read_code_blocks, small_world, tmp_path, monkeypatch, reset_plugins):
    """Save each Python block of the page under the file name in its first line."""
    paths = []
    for text in read_code_blocks(PAGE, "python"):
        assert len(text.splitlines()) <= 30
        paths.append(Path(text.splitlines()[0].removeprefix("# ")))
        paths[-1].write_text(text, encoding="utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    yield
    for path in paths:
        sys.modules.pop(path.stem, None)


@pytest.fixture
def run_successfully(run_cli, reset_plugins):
    def run_command(arguments):
        reset_plugins()  # as a new process would
        outcome = run_cli(*arguments)
        assert outcome.exit_status == 0, outcome.stderr
        return outcome.stdout

    return run_command


def extract_words(lines):
    """Return the words of each line. Numbers depend on the graph's size and on the processor."""
    return [re.findall(r"[^\W\d]+", line) for line in lines]


def test_signal_and_format_plugins(read_code_blocks, run_successfully, small_world):
    for name in ("train.txt", "valid.txt", "test.txt"):
        rows = (
            (BUNDLED_DIRECTORY / "world" / name)
            .read_text(encoding="utf-8")
            .splitlines(keepends=True)
        )
        with (small_world / name).open("a", encoding="utf-8") as file:
            file.writelines(row for row in rows if "\tborders\t" in row)
    examples = "".join(read_code_blocks(PAGE, "console")).split("$ ")[1:]
    (train, _), (explain, reasons), (cat, links), (score, table) = (
        (shlex.split(command)[1:], documented_lines)
        for command, *documented_lines in map(str.splitlines, examples)
    )
    run_successfully(train)
    _, _, _, strongest, *others = run_successfully(explain).splitlines()
    assert extract_words([strongest]) == extract_words(reasons[1:2])
    assert float(strongest.split()[0]) > 1
    assert extract_words(reasons[2:3])[0] in extract_words(others)
    Path(*cat).write_text("\n".join(links), encoding="utf-8")
    scored = run_successfully(score).splitlines()
    assert extract_words(scored) == extract_words(table)
    assert float(scored[1].split()[5]) > 10 * float(scored[2].split()[5])


def test_model_plugins_train_and_ablate(read_commands, run_successfully):
    train, ablate = ([*arguments, "--dim", "64"] for arguments in read_commands(PAGE))
    run_successfully(train)
    run = load_run("runs/mine")
    answers = run.predict(head="Paris", relation="country", include_known=True)
    assert answers["entity"][0] == "France"
    assert run.evaluate()["test"] == pytest.approx(run.metrics["test"])
    torch.testing.assert_close(run.model(run.inputs.graph), run.scorer.entities)
    (term,) = run.scorer.terms
    assert term.radius == 0.3
    # All began at zero.
    assert all(weight.any() for weight in (term.weight, *run.model.encoder.parameters()))

    assert " ".join(run_successfully(ablate).split()).count("The variant") == 3
    table = json.loads(Path("runs/compared/ablation.json").read_text())["table"]
    mrr = {row["variant"]: row["mrr"] for row in table if row["by"] == "all"}
    assert len(set(mrr.values())) == 4
    assert min(mrr.values()) > 0.3  # chance is under 0.1
    for setting, name in PARTS.items():
        assert getattr(load_run(f"runs/compared/{name}-0").settings, setting) == name


def test_hole_decoder_matches_its_formula():
    importlib.import_module("hole")
    decoder = Decoder.get_registered_class("hole")(Sizes(2, 2), Settings(dim=3))
    query = decoder.query(torch.tensor([[1.0, 2, 3]]), torch.tensor([[0.0, 1, 10]]))
    torch.testing.assert_close(query, torch.tensor([[23.0, 31, 12]]) / 3**0.5)
