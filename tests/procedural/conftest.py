"""Fixtures of small rule sets, and of the paper's published rules."""

import os
from pathlib import Path

import pandas as pd
import pytest

from gnnlit.procedural import read_rules

from ..cli.conftest import run_cli  # noqa: F401


def build_rules(*rows):
    """Build `Rules` from (quality, parameter, value) tuples."""
    return read_rules(pd.DataFrame(rows, columns=["quality", "parameter", "value"]))


@pytest.fixture(scope="session")
def three_rules():
    return build_rules(("warp", "temp", 2.5), ("warp", "fan", -1), ("gaps", "temp", 4))


@pytest.fixture(scope="session")
def four_quality_rules():
    """Six rules that link the qualities A to D with the parameters x, y and z."""
    pairs = ["Ax", "Ay", "Bx", "Cx", "Cz", "Dz"]
    return build_rules(*((*pair, value) for value, pair in enumerate(pairs)))


@pytest.fixture(scope="session")
def published_rules():
    """The paper's 48 rules; the test is skipped if $GNNLIT_DATA lacks them."""
    path = Path(os.environ.get("GNNLIT_DATA", "missing"), "procedural", "rules.csv")
    if not path.is_file():
        pytest.skip("$GNNLIT_DATA has no procedural/rules.csv")
    return read_rules(path)
