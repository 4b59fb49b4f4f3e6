"""Compare `update` with a fresh run on FB15k-237, and measure its stability on `world`.

    .venv/bin/python -m scripts.checks.update [fb15k237] [world] [--out DIRECTORY]

The older graph lacks 2% of the training facts, among them all those of a few entities. Runs that
are in DIRECTORY already are not trained again. The exit status is 1 if a metric misses its target.
"""

import argparse
import json
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import gnnlit

SPLITS = ("train", "valid", "test")
TRIPLE_COLUMNS = ["head", "relation", "tail"]
ADDED_TRIPLE_FRACTION = 0.02
NEW_ENTITY_FRACTION = 0.003
MAX_TIME_RATIO = 0.3
MAX_MRR_LOSS = 0.01
MIN_UNCHANGED_FRACTION = 0.98


def build_earlier_graph(graph, rng):
    """Return `graph` without a random few of its entities and training triples."""
    entity_count = len(graph.entities)
    is_old = np.ones(entity_count, bool)
    is_old[
        rng.choice(np.unique(graph.train[:, 0]), round(NEW_ENTITY_FRACTION * entity_count), False)
    ] = False
    splits = {name: getattr(graph, name) for name in SPLITS}
    splits = {name: part[is_old[part[:, ::2]].all(1)] for name, part in splits.items()}
    rows = rng.permutation(len(splits["train"]))[
        : round((1 - ADDED_TRIPLE_FRACTION) * len(graph.train))
    ]
    splits["train"] = splits["train"][np.sort(rows)]
    old_ids = is_old.cumsum() - 1
    for triples in splits.values():
        triples[:, ::2] = old_ids[triples[:, ::2]]

    def select_old_values(values):
        return [value for value, is_kept in zip(values, is_old, strict=True) if is_kept]

    def select_old_categories(category):
        rows = is_old[category.entities]
        return replace(
            category, entities=old_ids[category.entities[rows]], codes=category.codes[rows]
        )

    literals = graph.literals
    literals = replace(
        literals,
        numbers=literals.numbers[is_old],
        texts=select_old_values(literals.texts),
        categories={
            name: select_old_categories(part) for name, part in literals.categories.items()
        },
    )
    names = {"entities": select_old_values(graph.entities), "names": select_old_values(graph.names)}
    return replace(graph, literals=literals, **names, **splits)


def build_triple_table(run, triples):
    """Convert id triples [T, 3] to a data frame of the run's identifiers."""
    vocabularies = run.entities, run.relations, run.entities
    columns = (
        np.array(vocabulary.identifiers)[ids]
        for vocabulary, ids in zip(vocabularies, triples.T, strict=True)
    )
    return pd.DataFrame(dict(zip(TRIPLE_COLUMNS, columns, strict=True)))


def run_timed_job(job, *arguments, out):
    """Run `job` unless its timing is cached beside `out`, and return (run, CPU seconds)."""
    timing_path = out.with_suffix(".json")
    if not timing_path.exists():
        start_time = time.process_time()
        job(*arguments, out=out, progress=False)
        timing_path.write_text(json.dumps(time.process_time() - start_time))
    return gnnlit.load_run(out), json.loads(timing_path.read_text())


def check_update_cost(out):
    """Return whether an update of FB15k-237 is fast enough, and as accurate as a fresh run."""
    graph = gnnlit.load_graph("fb15k237")
    # The old run comes first, so that neither of the others pays for loading the kernels.
    old, _ = run_timed_job(
        gnnlit.train, build_earlier_graph(graph, np.random.default_rng(0)), out=out / "old"
    )
    new, update_time = run_timed_job(gnnlit.update, old, graph, out=out / "new")
    fresh, fresh_time = run_timed_job(gnnlit.train, graph, out=out / "fresh")
    print(f"FB15k-237: {new.metrics['update']['changes']}")
    time_ratio = update_time / fresh_time
    print(
        f"  CPU seconds: updated {update_time:.0f}, fresh {fresh_time:.0f}, ratio {time_ratio:.2f}"
    )
    for key in ("valid", "test", "decoder_test"):
        mrrs = [run.metrics[key]["mrr"] for run in (new, fresh, old)]
        print("  {} MRR: updated {:.4f}, fresh {:.4f}, old {:.4f}".format(key, *mrrs))
    test = build_triple_table(new, new.triples["test"].numpy())
    test = test[~test[["head", "tail"]].isin(old.entities.identifiers).all(axis=1)]
    mrrs = [run.evaluate(test)["test"]["mrr"] for run in (new, fresh)]
    print(
        "  {} test triples of new entities: updated {:.4f}, fresh {:.4f}".format(len(test), *mrrs)
    )
    mrr_loss = fresh.metrics["test"]["mrr"] - new.metrics["test"]["mrr"]
    return time_ratio <= MAX_TIME_RATIO and mrr_loss <= MAX_MRR_LOSS


def check_update_stability(out):
    """Return whether an update of `world` keeps unrelated answers, and forgets removed triples."""
    graph = gnnlit.load_graph("world")
    rng = np.random.default_rng(0)
    old, _ = run_timed_job(gnnlit.train, build_earlier_graph(graph, rng), out=out / "old")
    graph = replace(graph, train=np.delete(graph.train, rng.choice(len(graph.train), 20), 0))
    new, _ = run_timed_job(gnnlit.update, old, graph, out=out / "new")
    old_triples, new_triples = (build_triple_table(run, run.facts.numpy()) for run in (old, new))
    changed = pd.concat([old_triples, new_triples]).drop_duplicates(keep=False)
    touched, test = (
        {*changed["head"], *changed["tail"]},
        build_triple_table(old, old.triples["test"].numpy()),
    )
    print(f"world: {new.metrics['update']['changes']}")
    unchanged_fractions = {}
    for query_column, answer_column in (("head", "tail"), ("tail", "head")):
        queries = (
            test[~test[query_column].isin(touched)].assign(**{answer_column: ""}).drop_duplicates()
        )
        for include_known in (True, False):
            before, after = (
                run.predict_many(queries, top=1, include_known=include_known)["answer"]
                for run in (old, new)
            )
            is_same, is_untouched = before == after, ~(before.isin(touched) | after.isin(touched))
            unchanged_fractions[answer_column, include_known] = is_same[is_untouched].mean()
            print(
                f"  the same top {answer_column}, {'with' if include_known else 'without'} known "
                "answers: "
                f"{is_same[is_untouched].mean():.1%} of {is_untouched.sum()}; where the answer "
                "may be "
                f"touched, {is_same.mean():.1%} of {len(is_same)}"
            )
    removed = changed.merge(old_triples).to_numpy().tolist()
    trace_counts = [sum(has_trace(run, triple) for triple in removed) for run in (old, new)]
    print(
        f"  of {len(removed)} removed facts, known, cited or counted: {trace_counts[0]}, then "
        f"{trace_counts[1]}"
    )
    return unchanged_fractions["tail", True] >= MIN_UNCHANGED_FRACTION and not trace_counts[1]


def has_trace(run, triple):
    """Return whether `triple` is still stored, indexed, or cited in an explanation of its head."""
    head, relation, tail = triple
    ids = [run.entities.ids[head]], [run.relations.ids[relation]], [run.entities.ids[tail]]
    other_edges = [
        (r, t) for r in run.relations.identifiers for t in run.known(head=head, relation=r)
    ]
    reasons = (
        run.explain(head=head, relation=r, tail=t) for r, t in [(relation, tail), *other_edges[:2]]
    )
    is_cited = any(triple in cited for explanation in reasons for cited in explanation["facts"])
    is_counted = run.stages.reranker.extractor.graph.holds(*ids)[0]
    return bool(tail in run.known(head=head, relation=relation) or is_cited or is_counted)


def main():
    checks = {"fb15k237": check_update_cost, "world": check_update_stability}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(checks), help=" or ".join(checks))
    parser.add_argument("--out", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        passed = [
            checks[name](Path(arguments.out or temporary_directory, name))
            for name in arguments.names
        ]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
