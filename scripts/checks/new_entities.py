"""Hold cities out of `world` altogether, then ask for their countries.

    .venv/bin/python -m scripts.checks.new_entities [--seed N] [--dim N] [--epochs N]

The cities come back once with their numbers alone, and once with only their region and time zone.
All entities get opaque ids and no names, as those would tell the country.
"""

import argparse
import tempfile

import numpy as np
import pandas as pd

import gnnlit

HELD_OUT_FRACTION = 0.1


def make_opaque_ids(graph):
    """Return a shuffled identifier for each entity, which reveals nothing about it."""
    numbers = np.random.default_rng(0).permutation(len(graph.entities))
    return np.array([f"e{number}" for number in numbers])


def build_triple_table(graph, triples):
    """Convert id triples [T, 3] to a data frame of opaque identifiers."""
    entities, relations = make_opaque_ids(graph), np.array(graph.relations)
    heads, relation_ids, tails = triples.T
    return pd.DataFrame(
        {"head": entities[heads], "relation": relations[relation_ids], "tail": entities[tails]}
    )


def hold_out_cities(world, seed):
    """Return the graph without some cities, and their literals, countries and other triples."""
    splits = {
        split: build_triple_table(world, getattr(world, split))
        for split in ("train", "valid", "test")
    }
    triples = pd.concat(splits.values())
    held_out = triples[triples.relation == "country"].sample(
        frac=HELD_OUT_FRACTION, random_state=seed
    )
    kept = {
        split: rows[~rows["head"].isin(held_out["head"]) & ~rows["tail"].isin(held_out["head"])]
        for split, rows in splits.items()
    }
    literals = pd.DataFrame(world.literals.numbers, columns=world.literals.attributes)
    literals.insert(0, "entity", make_opaque_ids(world))
    is_held_out = literals.entity.isin(held_out["head"])
    graph = gnnlit.load_graph(kept, literals=literals[~is_held_out])
    other_triples = triples[
        triples["head"].isin(held_out["head"]) & triples.relation.isin(["region", "timezone"])
    ]
    return graph, literals[is_held_out], held_out, other_triples


def main():
    parser = argparse.ArgumentParser(description=__doc__, argument_default=argparse.SUPPRESS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--dim", type=int)
    parser.add_argument("--epochs", type=int)
    settings = vars(parser.parse_args())
    graph, literals, held_out, other_triples = hold_out_cities(
        gnnlit.load_graph("world"), settings["seed"]
    )
    with tempfile.TemporaryDirectory() as directory:
        run = gnnlit.train(graph, out=directory, **settings)
        linked_triples = other_triples[
            other_triples["head"].isin(
                other_triples["head"][other_triples["tail"].isin(graph.entities)]
            )
        ]
        for source, inputs in {
            "numbers": {"literals": literals},
            "edges": {"triples": linked_triples},
        }.items():
            # Every entity is a candidate. A city that cannot be answered is a miss.
            answers = run.with_entities(**inputs).predict_many(
                held_out[["head", "relation"]], top=1
            )
            hits = answers.answer.fillna("").to_numpy() == held_out["tail"].to_numpy()
            print(
                f"Country Hits@1 of {len(held_out):,} new cities, from {source}: {hits.mean():.3f}"
            )


if __name__ == "__main__":
    main()
