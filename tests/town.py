"""A small graph whose entity names need escaping, and fixtures that train on it."""

import random

import pytest

import gnnlit

SMALL_SETTINGS = {"dim": 16, "epochs": 6, "batch_size": 32, "device": "cpu"}
SPECIAL_NAMES = [
    "Ida",
    "NA",
    "null",
    "nan",
    "None",
    "007",
    "=1+1",
    "[bold]x[/bold]",
    "\x1b[2Jy",
    "it's",
]
PEOPLE = [*SPECIAL_NAMES, "http://x.example/people#Zoë", *(f"p{i}" for i in range(49))]
DISPLAY_NAMES = {"p0": "Bo Berg", "p1": "Twin", "p2": "Twin", "school": "The School"}


def write_town(directory):
    """Write the graph. Person i is aged 5 + i; the 30 youngest go to school, the rest work."""
    rng = random.Random(0)
    triples = [(p, "goes to", "school" if i < 30 else "mill") for i, p in enumerate(PEOPLE)]
    triples += [(p, "lives in", f"house{i // 10}") for i, p in enumerate(PEOPLE)]
    triples += [
        (p, "knows", other)
        for i, p in enumerate(PEOPLE)
        for other in rng.sample(PEOPLE[i // 10 * 10 :][:10], 3)
    ]
    rng.shuffle(triples)
    files = {
        "test": triples[:20],
        "valid": triples[20:40],
        "train": triples[40:],
        "literals": [(p, "age", str(5 + i)) for i, p in enumerate(PEOPLE)],
        "names": DISPLAY_NAMES.items(),
    }
    directory.mkdir(exist_ok=True)
    for name, rows in files.items():
        text = "".join("\t".join(row) + "\n" for row in rows)
        (directory / f"{name}.txt").write_text(text, encoding="utf-8")
    return directory


@pytest.fixture(scope="session")
def town(tmp_path_factory):
    return write_town(tmp_path_factory.mktemp("data") / "town")


@pytest.fixture(scope="session")
def run(town, tmp_path_factory):
    """A finished run, which tests must not change."""
    settings = SMALL_SETTINGS | {"epochs": 20, "patience": 20}
    return gnnlit.train(town, out=tmp_path_factory.mktemp("run"), progress=False, **settings)


@pytest.fixture
def train(town, tmp_path):
    """Train a small model into a directory under the test's tmp_path."""

    def train(out="run", source=town, **options):
        options = SMALL_SETTINGS | {"progress": False} | options
        return gnnlit.train(source, out=out and tmp_path / out, **options)

    return train
