"""People and villages whose literals follow from the triples. A fifth of the values is masked."""

from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest

import gnnlit

PERSON_COUNT = 300
VILLAGE_COUNT = 15
SCHOOL_COUNT = 10
CRAFTS = ["Smith", "=Baker", "Weaver"]


def build_valley_tables():
    """Return (links, visible literals, masked literals).

    The school determines `born` to five years, and the village `craft`. `luck` is noise.
    """
    rng = np.random.default_rng(0)
    people = [f"p{i}" for i in range(PERSON_COUNT)]
    village = rng.integers(VILLAGE_COUNT, size=PERSON_COUNT)
    school = rng.integers(SCHOOL_COUNT, size=PERSON_COUNT)
    links = [(p, "lives in", f"v{i}") for p, i in zip(people, village, strict=True)]
    links += [(p, "went to", f"s{i}") for p, i in zip(people, school, strict=True)]
    days = 5 * 365.25 * (school + rng.random(PERSON_COUNT))
    is_typical = rng.random(PERSON_COUNT) < 0.9
    columns = {
        "born": [f"{date(1950, 1, 1) + timedelta(offset):%d/%m/%Y}" for offset in days],
        "craft": np.array(CRAFTS)[(village + ~is_typical) % 3],
        "income": np.round(100 * 1.6**village * rng.lognormal(0, 0.1, PERSON_COUNT)).astype(int),
        "luck": rng.normal(size=PERSON_COUNT).round(2),
    }
    values = pd.DataFrame({"entity": people} | columns).astype(str)
    values = values.melt("entity", var_name="attribute")
    is_masked = rng.random(len(values)) < 0.2
    rare = [("v0", "height", "5"), ("v1", "height", "7")]
    visible = pd.concat([values[~is_masked], pd.DataFrame(rare, columns=values.columns)])
    links = pd.DataFrame(links, columns=["head", "relation", "tail"])
    return links, visible.reset_index(drop=True), values[is_masked]


def train_valley(links, values, out, **options):
    settings = {"dim": 8, "epochs": 1, "evidence": False, "device": "cpu", "progress": False}
    return gnnlit.train({"train": links}, literals=values, out=out, **settings | options)


@pytest.fixture(scope="session")
def valley(tmp_path_factory):
    """A finished run, which tests must not change."""
    return train_valley(*build_valley_tables()[:2], tmp_path_factory.mktemp("valley"))
