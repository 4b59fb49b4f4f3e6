"""Tests of plugins that add a model component or a file format as one class."""

import json
from pathlib import Path

import pytest

from gnnlit import GnnlitError, load_run, train
from gnnlit.nn import Decoder, setting

from .cli.conftest import reset_plugins, run_cli  # noqa: F401

pytestmark = pytest.mark.usefixtures("reset_plugins")

PLUGIN_SOURCE = '''
import pandas as pd
import torch

from gnnlit.data import Format
from gnnlit.nn import PairTerm, setting


class Arrows(Format, name="arrows"):
    suffixes = (".arrows",)

    def frame(self):
        rows = [line.split(" -> ") for line in self.source.read_text(self.encoding).splitlines()]
        return pd.DataFrame(rows, columns=["head", "relation", "tail"])


class Nearby(PairTerm, name="nearby"):
    """A learned bonus for the entities whose ids are close to the head's."""

    radius: int = setting(1, "The largest difference of two IDs that gets the bonus.", ge=1)

    def __init__(self, sizes, settings):
        super().__init__(sizes, settings)
        self.bonus = torch.nn.Parameter(torch.zeros(sizes.relations, 1))

    def embeddings(self):
        return [self.bonus]

    def forward(self, scores, heads, relations):
        distance = (heads[:, None] - torch.arange(scores.shape[1])).abs()
        return scores + self.bonus[relations] * ((distance > 0) & (distance <= self.radius))
'''
# The penalty drives the embeddings to 0, so that only the pair term can rank the answers.
OPTIONS = {"dim": 4, "epochs": 5, "penalty": 5.0, "device": "cpu", "radius": 2}
EXPECTED_NEIGHBOURS = {"p48", "p49", "p51", "p52"}


@pytest.fixture
def triples_path(tmp_path):
    """A file that links each of 100 entities to the two with the next lower and higher IDs."""
    pairs = [(i, j) for i in range(100) for j in range(100) if 0 < abs(i - j) <= 2]
    path = tmp_path / "street.arrows"
    path.write_text("".join(f"p{i:02} -> sees -> p{j:02}\n" for i, j in pairs))
    return path


def test_plugin_term_and_format_work_in_python(triples_path, tmp_path):
    exec(PLUGIN_SOURCE, {"__name__": "plugin"})
    run = train(
        triples_path,
        out=tmp_path / "run",
        terms=["nearby"],
        evidence=False,
        progress=False,
        **OPTIONS,
    )
    assert len(run.facts) == 394
    assert run.metrics["test"]["mrr"] == 1
    reloaded = load_run(run.path)
    assert reloaded.settings.radius == 2
    assert reloaded.evaluate()["test"] == run.metrics["test"]
    answers = reloaded.predict(head="p50", relation="sees", include_known=True, top=4)
    assert set(answers["entity"]) == EXPECTED_NEIGHBOURS
    with pytest.raises(GnnlitError, match="radius cannot be 0"):
        train(triples_path, out=tmp_path / "other", terms=["nearby"], radius=0)


def test_plugin_term_and_format_work_on_command_line(run_cli, triples_path, reset_plugins):  # noqa: F811
    Path("plugin.py").write_text(PLUGIN_SOURCE)
    flags = [f"--{name}={value}" for name, value in OPTIONS.items()]
    assert "--radius" in run_cli("train", "--plugin", "plugin.py", "--help").stdout
    reset_plugins()  # as a new process would
    result = run_cli(
        "train", triples_path, "--plugin=plugin.py", "--terms=nearby", "--out=run", *flags
    )
    assert result.exit_status == 0, result.stderr
    reset_plugins()
    query = ["--head", "p50", "--relation", "sees", "--include-known", "--top", 4, "--json"]
    assert "trained with the pair term 'nearby'" in run_cli("predict", "run", *query).stderr
    answers = json.loads(run_cli("predict", "run", *query, "--plugin", "plugin.py").stdout)
    assert {answer["entity"] for answer in answers} == EXPECTED_NEIGHBOURS


@pytest.mark.parametrize("name", ["dim", "norm", "out"])
def test_plugin_setting_cannot_reuse_existing_name(name):
    members = {"__annotations__": {name: int}, name: setting(1, "A custom setting.")}
    with pytest.raises(
        GnnlitError, match=f"CustomDecoder declares the setting '{name}', which is taken"
    ):
        type("CustomDecoder", (Decoder,), members)
