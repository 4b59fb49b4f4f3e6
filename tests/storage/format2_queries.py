"""The queries whose results are stored beside each format-2 run. They use only the public API."""

import json

import pandas as pd

UNSEEN_LITERALS = pd.DataFrame({"entity": ["unseen"], "age": [31], "craft": ["smith"]})
UNSEEN_TRIPLES = pd.DataFrame({"head": ["unseen"], "relation": ["knows"], "tail": ["p1"]})
SCORED_TRIPLES = pd.DataFrame(
    [
        *((f"p{i}", "lives in", f"village{i % 3}") for i in range(0, 48, 5)),
        *((f"p{i}", "knows", f"p{(7 * i + 1) % 48}") for i in range(0, 48, 5)),
        *((f"p{i}", "member of", f"guild{i % 2}") for i in range(0, 48, 7)),
    ],
    columns=["head", "relation", "tail"],
)


def predict_for_unseen_entity(run):
    extended_run = run.with_entities(literals=UNSEEN_LITERALS, triples=UNSEEN_TRIPLES)
    return extended_run.predict(head="unseen", relation="lives in", top=3)


QUERIES = {
    "tails": lambda run: run.predict(head="p0", relation="knows", top=5),
    "heads": lambda run: run.predict(tail="guild0", relation="member of", top=5),
    "relations": lambda run: run.predict(head="p0", tail="p5", top=3),
    "scores": lambda run: run.score(SCORED_TRIPLES),
    "measured scores": lambda run: run.measured.score(SCORED_TRIPLES),
    "unseen entity": predict_for_unseen_entity,
}


def run_queries(run):
    """Return the result of each of `QUERIES` as JSON columns."""
    return {
        name: json.loads(json.dumps(query(run).to_dict("list"))) for name, query in QUERIES.items()
    }
