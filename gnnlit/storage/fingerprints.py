"""Digests of a run's data, so that the run resumes only on the same data."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gnnlit.data import KnowledgeGraph
from gnnlit.errors import GnnlitError

Fingerprints = dict[str, dict[str, Any]]  # data component -> {"count": int, "sha256": str}

RESUME_ADVICE = "Resume with what it was started with, or choose another --out."
# Stands in for the fingerprint of the false triples, which is omitted if the data has none.
_NO_FALSE_TRIPLES_FINGERPRINT = {"count": 0, "sha256": ""}


def compute_fingerprints(graph: KnowledgeGraph, vectors: np.ndarray | None) -> Fingerprints:
    """Return the item count and the digest of each component of `graph`, and of its `vectors`.

    There is one per component so that an error can say which one has changed.
    """
    literals = graph.literals
    category_chunks: list[Any] = []
    for attribute, category in literals.categories.items():
        category_chunks += [[attribute, category.values], category.entities, category.codes]
    category_value_count = sum(len(category.codes) for category in literals.categories.values())
    number_count = int(np.isfinite(literals.numbers).sum())
    fingerprints = {
        "entities": _build_fingerprint(len(graph.entities), [graph.entities]),
        "relations": _build_fingerprint(len(graph.relations), [graph.relations]),
        "train triples": _build_fingerprint(len(graph.train), [graph.train]),
        "valid triples": _build_fingerprint(len(graph.valid), [graph.valid]),
        "test triples": _build_fingerprint(len(graph.test), [graph.test]),
        "numbers": _build_fingerprint(number_count, [literals.attributes, literals.numbers]),
        "categories": _build_fingerprint(category_value_count, category_chunks),
        "texts": _build_fingerprint(sum(map(bool, literals.texts)), [literals.texts]),
        "vectors": _build_fingerprint(0, []),
    }
    if vectors is not None:
        fingerprints["vectors"] = _build_fingerprint(len(vectors), [vectors])
    false_triples = np.concatenate([graph.train[:0], *graph.false_triples.values()])
    if len(false_triples):
        fingerprints["false triples"] = _build_fingerprint(len(false_triples), [false_triples])
    return fingerprints


def describe_data_changes(saved: Mapping[str, Any], current: Fingerprints) -> list[str]:
    """Return a phrase for each data component whose `saved` and `current` fingerprints differ.

    A `saved` fingerprint of None was not recorded, and is not compared.
    """
    saved = {**saved, "false triples": saved.get("false triples", _NO_FALSE_TRIPLES_FINGERPRINT)}
    current = {"false triples": _NO_FALSE_TRIPLES_FINGERPRINT} | current
    changed = [name for name in saved if saved[name] not in (None, current[name])]
    if "entities" in changed:  # every ID has shifted, so only a count shows another change
        changed = [
            name
            for name in changed
            if name == "entities" or saved[name]["count"] != current[name]["count"]
        ]
    return [
        f"the {name} differ ({saved[name]['count']:,} then, {current[name]['count']:,} now)"
        for name in changed
    ]


def validate_same_data(path: Path, saved: Mapping[str, Any], current: Fingerprints) -> None:
    """Raise GnnlitError if the `current` fingerprints differ from those `saved` in `path`."""
    if changes := describe_data_changes(saved, current):
        raise GnnlitError(
            f"{path} was trained on other data: {'; '.join(changes)}. {RESUME_ADVICE}"
        )


def _build_fingerprint(count: int, chunks: list[Any]) -> dict[str, Any]:
    """Return `count` with the SHA-256 digest of `chunks`, which are arrays or JSON values."""
    digest = hashlib.sha256()
    for chunk in chunks:
        if isinstance(chunk, np.ndarray):
            digest.update(np.ascontiguousarray(chunk).data)
        else:
            digest.update(json.dumps(chunk).encode())
    return {"count": count, "sha256": digest.hexdigest()}
