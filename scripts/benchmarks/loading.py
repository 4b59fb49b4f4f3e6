"""Time load_graph on large generated files, beside the library that parses each format.

.venv/bin/python -m scripts.benchmarks.loading [tsv] [rdf] [values] [sqlite] [--scale FACTOR]
"""

import argparse
import multiprocessing
import resource
import sqlite3
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyoxigraph

COLUMNS = ["head", "relation", "tail"]
RELATION_COUNT = 200
SCHEMA = """
    CREATE TABLE Customer (Id INTEGER PRIMARY KEY, Name TEXT, Country TEXT, Joined DATE);
    CREATE TABLE Product (Id INTEGER PRIMARY KEY, Name TEXT, Price REAL);
    CREATE TABLE Sale (
        Id INTEGER PRIMARY KEY, CustomerId INTEGER REFERENCES Customer,
        ProductId INTEGER REFERENCES Product, Day DATE, Quantity INTEGER, Total REAL
    );
"""


def write_tsv(path, triple_count):
    """Write `triple_count` random triples as tab-separated text."""
    rng = np.random.default_rng(0)
    entity_names = pa.array([f"entity/{i}" for i in range(triple_count // 10)])
    relation_names = pa.array([f"relation/{i}" for i in range(RELATION_COUNT)])
    vocabularies = entity_names, relation_names, entity_names
    columns = [names.take(rng.integers(len(names), size=triple_count)) for names in vocabularies]
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    pyarrow.csv.write_csv(pa.table(columns, COLUMNS), path, options)


def read_tsv(path):
    """Read and dictionary-encode the triples with PyArrow alone."""
    table = pyarrow.csv.read_csv(
        path,
        pyarrow.csv.ReadOptions(column_names=COLUMNS),
        pyarrow.csv.ParseOptions(delimiter="\t"),
    )
    return [column.dictionary_encode() for column in table.columns]


def write_rdf(path, statement_count):
    """Write N-Triples in which each entity has a label, a number and eight links."""
    rng, entity_count = np.random.default_rng(0), statement_count // 10
    integer = "<http://www.w3.org/2001/XMLSchema#integer>"
    with path.open("w") as file:
        for entity in range(entity_count):
            subject = f"<http://example.org/entity/{entity}>"
            file.write(
                f'{subject} <http://www.w3.org/2000/01/rdf-schema#label> "No. {entity}"@en .\n'
            )
            file.write(f'{subject} <http://example.org/size> "{entity % 997}"^^{integer} .\n')
            for relation, tail in rng.integers(
                [RELATION_COUNT, entity_count], size=(8, 2)
            ).tolist():
                link = (
                    f"<http://example.org/relation/{relation}> <http://example.org/entity/{tail}>"
                )
                file.write(f"{subject} {link} .\n")


def write_rdf_values(path, statement_count):
    """Write N-Triples in which each entity has two links, a unique text and a unique number."""
    rng, entity_count = np.random.default_rng(0), statement_count // 4
    decimal = "<http://www.w3.org/2001/XMLSchema#decimal>"
    with path.open("w") as file:
        for entity, tails in enumerate(rng.integers(entity_count, size=(entity_count, 2)).tolist()):
            objects = [f"<http://example.org/entity/{tail}>" for tail in tails]
            objects += [f'"Some words about thing {entity}"', f'"{entity / 4}"^^{decimal}']
            for predicate, term in enumerate(objects):
                prefix = f"<http://example.org/entity/{entity}> <http://example.org/{predicate}>"
                file.write(f"{prefix} {term} .\n")


def read_rdf(path):
    """Parse the statements with pyoxigraph alone, and count them."""
    return sum(1 for _ in pyoxigraph.parse(path=path))


def write_sqlite(path, row_count):
    """Write a database of customers, products and sales, with `row_count` rows in all."""
    rng = np.random.default_rng(0)
    customer_count, product_count = row_count // 10, row_count // 50
    sale_count = row_count - customer_count - product_count

    def draw_dates(count):
        return (np.datetime64("2015-01-01") + rng.integers(3650, size=count)).astype(str)

    def make_names(prefix, numbers):
        return np.char.add(f"{prefix} ", numbers.astype(str))

    tables = {
        "Customer": [
            make_names("Customer", np.arange(customer_count)),
            make_names("Country", rng.integers(50, size=customer_count)),
            draw_dates(customer_count),
        ],
        "Product": [
            make_names("Product", np.arange(product_count)),
            (100 * rng.random(product_count)).round(2),
        ],
        "Sale": [
            1 + rng.integers(customer_count, size=sale_count),
            1 + rng.integers(product_count, size=sale_count),
            draw_dates(sale_count),
            1 + rng.integers(9, size=sale_count),
            (500 * rng.random(sale_count)).round(2),
        ],
    }
    with closing(sqlite3.connect(path)) as database, database:
        database.executescript(SCHEMA)
        for name, columns in tables.items():
            values = zip(*(column.tolist() for column in columns), strict=True)
            database.executemany(f"INSERT INTO {name} VALUES (NULL{', ?' * len(columns)})", values)


def read_sqlite(path):
    """Read the three tables with pandas alone."""
    with closing(sqlite3.connect(path)) as database:
        names = ("Customer", "Product", "Sale")
        return [pd.read_sql(f"SELECT * FROM {name}", database) for name in names]


JOBS = {
    "tsv": ("triples.tsv", 10_000_000, write_tsv, read_tsv),
    "rdf": ("triples.nt", 2_000_000, write_rdf, read_rdf),
    "values": ("values.nt", 2_000_000, write_rdf_values, read_rdf),
    "sqlite": ("shop.sqlite", 1_000_000, write_sqlite, read_sqlite),
}


def time_reader(read, path):
    """Return the CPU seconds and peak GB of `read(path)`, or of `load_graph` if `read` is None."""
    from gnnlit.data import load_graph

    start = time.process_time()
    (read or load_graph)(path)
    seconds = time.process_time() - start
    max_rss = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return seconds, max_rss / (1e9 if sys.platform == "darwin" else 1e9 / 1024)


def call_in_subprocess(function, *arguments):
    """Return `function(*arguments)`, computed in a newly spawned process."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("jobs", nargs="*", default=list(JOBS), help=", ".join(JOBS))
    parser.add_argument("--scale", type=float, default=1, help="factor on the default row counts")
    arguments = parser.parse_args()
    print("job           rows      bare    gnnlit   ratio    memory")
    for job in arguments.jobs:
        name, default_row_count, write, read = JOBS[job]
        row_count = round(default_row_count * arguments.scale)
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, name)
            call_in_subprocess(write, path, row_count)
            (library_seconds, _), (gnnlit_seconds, peak_memory) = (
                call_in_subprocess(time_reader, reader, path) for reader in (read, None)
            )
        print(
            f"{job:7}{row_count:11,}{library_seconds:8.2f} s{gnnlit_seconds:8.2f} s"
            f"{gnnlit_seconds / library_seconds:8.2f}{peak_memory:7.1f} GB"
        )


if __name__ == "__main__":
    main()
