"""Fixtures that write small input files and load them as graphs."""

import bz2
import gzip
import lzma

import pytest

from gnnlit.data import load_graph

COMPRESSORS = {".gz": gzip.compress, ".bz2": bz2.compress, ".xz": lzma.compress}
PEOPLE = ["Ann", "Bob", "Cy", "Di", "Ed"]


@pytest.fixture
def write_file(tmp_path):
    """Write text or bytes verbatim under `tmp_path`, compressed if the name's suffix says so."""

    def write_file(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        data = content.encode() if isinstance(content, str) else content
        path.write_bytes(COMPRESSORS.get(path.suffix, bytes)(data))
        return path

    return write_file


@pytest.fixture
def write_directory(write_file):
    """Write a directory of TSV files, from texts with " " between cells and "; " between rows."""

    def write_directory(**files):
        for name, rows in files.items():
            content = rows.replace("; ", "\n").replace(" ", "\t") + "\n"
            path = write_file(f"data/{name}.txt", content)
        return path.parent

    return write_directory


@pytest.fixture
def get_triples():
    """Return a split of a graph as a set of (head, relation, tail) names."""

    def get_triples(graph, split="train"):
        return {
            (graph.entities[head], graph.relations[relation], graph.entities[tail])
            for head, relation, tail in getattr(graph, split)
        }

    return get_triples


@pytest.fixture
def load_people(write_file):
    """Load a cycle of `PEOPLE`, with literals from CSV text or any other source."""
    rows = (f"{person}\tknows\t{PEOPLE[index - 1]}\n" for index, person in enumerate(PEOPLE))
    graph_path = write_file("cycle.tsv", "".join(rows))

    def load_people(literals, **options):
        source = write_file("literals.csv", literals) if isinstance(literals, str) else literals
        return load_graph(graph_path, literals=source, holdout=0, **options)

    return load_people


@pytest.fixture
def load_attribute(load_people):
    """Load `PEOPLE` with one attribute, x, whose `values` belong to the first few of them."""

    def load_attribute(*values, separator="\t", **options):
        rows = (
            f"{person}{separator}x{separator}{value}\n"
            for person, value in zip(PEOPLE, values, strict=False)
        )
        return load_people("".join(rows), **options)

    return load_attribute


@pytest.fixture
def visit_triples():
    """Return 36 triples in which 12 people live in and visit 8 towns."""
    people = ["ida", "jon", "kai", "lea", "max", "noa", "ole", "pia", "rex", "sue", "tim", "uma"]
    towns = ["ash", "bay", "cove", "dale", "elm", "ford", "glen", "holm"]
    return [
        (person, "visits" if step == 2 else "lives in", towns[(index + step) % 8])
        for index, person in enumerate(people)
        for step in (0, 2, 5)
    ]


@pytest.fixture
def read_text_graph(write_file, get_triples):
    """Load `content` as a graph file, and return its named triples and its notes as one string."""

    def read_text_graph(content, name="g.csv", **options):
        graph = load_graph(write_file(name, content), holdout=0, **options)
        return get_triples(graph), "\n".join(graph.notes)

    return read_text_graph
