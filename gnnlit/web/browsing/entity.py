"""The stored triples and literals of one entity."""

from typing import Any

import numpy as np
import pandas as pd

from gnnlit.cleaning.imputation.formatting import format_values
from gnnlit.features.literals import Literals
from gnnlit.inference.run import Run


def list_incident_triples(run: Run, entity_id: int) -> pd.DataFrame:
    """List the triples of all splits whose head or tail is `entity_id`.

    Returns:
        A table sorted by `end` (the slot of `entity_id`, "head" or "tail"), `relation` and `name`.
        `entity` and `name` identify the neighbour in the other slot.
    """
    heads, relations, tails = run.facts.numpy().T
    outgoing = np.flatnonzero(heads == entity_id)
    incoming = np.flatnonzero(tails == entity_id)
    relation_ids = np.concatenate([relations[outgoing], relations[incoming]])
    neighbour_ids = np.concatenate([tails[outgoing], heads[incoming]])
    triples = pd.DataFrame(
        {
            "end": np.repeat(["head", "tail"], [len(outgoing), len(incoming)]),
            "relation": run.relations.take_identifiers(relation_ids),
            **run.entities.build_columns(neighbour_ids, "entity"),
        }
    )
    return triples.sort_values(["end", "relation", "name"], ignore_index=True)


def list_entity_literals(literals: Literals, entity_id: int) -> list[dict[str, Any]]:
    """List an entity's numbers, dates and categories, formatted as in the source data.

    Returns:
        Records with `attribute`, `kind` (its type) and `value`. A run stores no text literals.
    """
    values: list[tuple[str, Any]] = []
    for attribute in literals.attributes:
        number = literals.get_column(attribute)[[entity_id]]
        if np.isfinite(number[0]):
            (value,) = format_values(literals, attribute, number, is_stored=True)
            values.append((attribute, value))
    for attribute, category in literals.categories.items():
        codes = category.codes[category.entities == entity_id]
        values += [(attribute, category.display_values[code]) for code in codes]
    return [
        {"attribute": attribute, "kind": literals.kinds[attribute], "value": value}
        for attribute, value in values
    ]
