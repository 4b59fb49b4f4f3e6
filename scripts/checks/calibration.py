"""Remove some of a graph's facts, train on the rest as one file, and see what is proposed.

    .venv/bin/python -m scripts.checks.calibration [DATA ...] [--out DIRECTORY]

A proposed link counts as true only if it is among the removed facts. Some others are true as well,
so the fractions are lower bounds.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import gnnlit

REMOVED_FRACTION = 0.15
MIN_PROBABILITY = 0.05
BIN_EDGES = [MIN_PROBABILITY, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 1]
TRIPLE_COLUMNS = ["head", "relation", "tail"]
CITY_PAIR_COUNT = 500


def build_triple_table(graph):
    """Return the triples of all splits as a data frame of identifiers."""
    entities, relations = np.array(graph.entities), np.array(graph.relations)
    heads, relation_ids, tails = np.concatenate([graph.train, graph.valid, graph.test]).T
    return pd.DataFrame(
        np.c_[entities[heads], relations[relation_ids], entities[tails]], columns=TRIPLE_COLUMNS
    )


def build_literal_table(graph):
    """Return the numbers, names and texts of `graph` as a wide table, or () if it has none."""
    numbers = pd.DataFrame(graph.literals.numbers, columns=graph.literals.attributes)
    table = numbers.assign(name=graph.names, description=graph.literals.texts)
    table.insert(0, "entity", graph.entities)
    table["name"] = table["name"].where(table["name"] != table["entity"])
    table = table.replace("", None).dropna(axis=1, how="all")
    return table if table.shape[1] > 1 else ()


def print_reliability_table(run, kept, removed):
    """Print, by probability bin, the fraction of proposed links that are `removed` triples.

    The baseline proposes the missing inverse triples of symmetric relations.
    """
    links = gnnlit.new_links(run, top=10 * len(removed), min_probability=MIN_PROBABILITY)
    truth = pd.MultiIndex.from_frame(removed)
    links["true"] = pd.MultiIndex.from_frame(links[TRIPLE_COLUMNS]).isin(truth)
    bins = links.groupby(pd.cut(links.probability, BIN_EDGES), observed=True)
    print(bins[["probability", "true"]].mean().assign(links=bins.size()).round(3).to_string())
    confident, likely = (links[links.probability >= threshold] for threshold in (0.8, 0.5))
    print(
        f"At 0.8 or more: {len(confident):,} links, of which {confident.true.mean():.1%} were "
        "removed."
    )
    print(f"At 0.5 or more: {likely.true.sum() / len(removed):.1%} of the removed facts.")

    inverse_triples = pd.MultiIndex.from_frame(kept[TRIPLE_COLUMNS[::-1]])
    has_inverse = pd.Series(inverse_triples.isin(pd.MultiIndex.from_frame(kept)), kept.index)
    is_symmetric = has_inverse.groupby(kept.relation).transform("mean") > 0.5
    if len(missing_inverses := inverse_triples[is_symmetric & ~has_inverse]):
        print(
            f"Missing inverse triples alone: {len(missing_inverses):,} links, "
            f"{missing_inverses.isin(truth).mean():.1%}."
        )


def print_city_checks(run, kept):
    """Print how often `world` gives a city a second country, or links two cities."""
    cities = kept[kept.relation == "country"]
    second_probability = run.predict_many(cities[["head", "relation"]], top=1).probability
    print(
        f"Cities with a country that get another at over 0.2: "
        f"{(second_probability > 0.2).mean():.2%}"
    )
    # Half of the pairs are in one country, where the two have most in common.
    anywhere = cities.assign(tail=cities["head"].sample(frac=1, random_state=0).to_numpy())
    nearby = cities.assign(tail=cities.groupby("tail")["head"].shift()).dropna()
    pairs = pd.concat(table.sample(CITY_PAIR_COUNT, random_state=1) for table in (anywhere, nearby))
    highest = run.predict_many(pairs[["head", "tail"]], top=1).probability.max()
    print(f"The likeliest relation in {len(pairs):,} pairs of cities: {highest:.4f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="*", default=["codex-s", "world", "litwd1k"])
    parser.add_argument("--seed", type=int, default=0, help="Seed of the removal.")
    parser.add_argument("--out", type=Path, help="Keep the runs here, and reuse those that are.")
    arguments = parser.parse_args()
    for data in arguments.data:
        graph = gnnlit.load_graph(data)
        triples = build_triple_table(graph)
        removed = triples.sample(frac=REMOVED_FRACTION, random_state=arguments.seed)
        kept = triples.drop(removed.index)
        print(f"\n{data}: {len(removed):,} facts removed, {len(kept):,} kept")
        with tempfile.TemporaryDirectory() as temporary_directory:
            out = (arguments.out or Path(temporary_directory)) / Path(data).name
            options = {"out": out, "resume": True, "progress": False}
            run = gnnlit.train(kept, literals=build_literal_table(graph), **options)
            print_reliability_table(run, kept, removed)
            if data == "world":
                print_city_checks(run, kept)


if __name__ == "__main__":
    main()
