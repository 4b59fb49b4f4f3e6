"""Substring search over the names and identifiers of entities."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gnnlit.inference.run import Run
from gnnlit.utils.names import normalise_name


class EntitySearchIndex:
    """Finds entities by substrings of their name or identifier, ignoring case and accents."""

    def __init__(self, run: Run) -> None:
        self._entities = run.entities
        self._names = _fold_case_and_accents(run.entities.names)
        self._identifiers = _fold_case_and_accents(run.entities.identifiers)
        self._documents = pc.binary_join_element_wise(
            self._names, self._identifiers, _to_string_scalar(" ")
        )
        self._degrees = np.bincount(run.facts[:, ::2].flatten(), minlength=len(self._names))

    def find_entities(self, text: str, top: int) -> pd.DataFrame:
        """Return the best `top` entities whose name or identifier contains every word of `text`.

        Exact matches rank first, then prefixes of the name, then prefixes of a word. The higher
        degree breaks ties.

        Returns:
            A table with `entity`, `name` and `facts`, the degree.
        """
        (query,) = _fold_case_and_accents([normalise_name(text)]).to_pylist()
        entity_ids = np.arange(len(self._documents))
        documents = self._documents
        for word in set(query.split()):
            is_match = pc.match_substring(documents, word)
            entity_ids = entity_ids[np.asarray(is_match)]
            documents = documents.filter(is_match)
        match_tiers = self._compute_match_tiers(entity_ids, query)
        top_ids = entity_ids[np.lexsort((-self._degrees[entity_ids], match_tiers))[:top]]
        return pd.DataFrame(
            {**self._entities.build_columns(top_ids, "entity"), "facts": self._degrees[top_ids]}
        )

    def _compute_match_tiers(self, entity_ids: np.ndarray, query: str) -> np.ndarray:
        """Grade each entity's match: 0 if exact, 1 for a name prefix, 2 for a word prefix, or 3."""
        names = self._names.take(entity_ids)
        identifiers = self._identifiers.take(entity_ids)
        query_scalar = _to_string_scalar(query)
        conditions = [
            pc.or_(pc.equal(names, query_scalar), pc.equal(identifiers, query_scalar)),
            pc.starts_with(names, query),
            pc.match_substring(names, f" {query}"),
        ]
        return np.select([np.asarray(condition) for condition in conditions], [0, 1, 2], 3)


def _fold_case_and_accents(texts: list[str]) -> pa.Array:
    """Lowercase `texts`, strip their combining marks, and make their apostrophes ASCII."""
    decomposed = pc.utf8_normalize(pa.array(texts, pa.large_string()), "NFKD")
    decomposed = pc.replace_substring_regex(decomposed, "[‘’ʻʼ]", "'")  # keyboards differ in these
    return pc.utf8_lower(pc.replace_substring_regex(decomposed, r"\p{Mn}", ""))


def _to_string_scalar(text: str) -> pa.Scalar:
    return pa.scalar(text, pa.large_string())
