"""Experimental controls that remove the literals' information, to measure their contribution."""

from dataclasses import replace

import numpy as np

from gnnlit.features.literals import CategoricalAttribute, Literals


def shuffle_literals(
    literals: Literals, vectors: np.ndarray | None, seed: int
) -> tuple[Literals, np.ndarray | None]:
    """Permute each attribute's values, and the vectors, among the entities that have them."""
    rng = np.random.default_rng(seed)

    def sample_permutation(selection: np.ndarray) -> np.ndarray:
        """Return a permutation of all entities that moves only `selection` (IDs or a mask)."""
        permutation = np.arange(len(literals.numbers))
        permutation[selection] = rng.permutation(permutation[selection])
        return permutation

    numbers = literals.numbers.copy()
    for column in numbers.T:
        column[:] = column[sample_permutation(~np.isnan(column))]
    categories = {}
    for name, category in literals.categories.items():
        entities = sample_permutation(np.unique(category.entities))[category.entities]
        order = np.argsort(entities, kind="stable")
        categories[name] = CategoricalAttribute(
            category.values, entities[order], category.codes[order]
        )
    entities_with_text = np.flatnonzero([bool(text) for text in literals.texts])
    texts = [literals.texts[entity] for entity in sample_permutation(entities_with_text)]
    if vectors is not None:
        vectors = vectors[sample_permutation(np.flatnonzero(vectors.any(1)))]
    return replace(literals, numbers=numbers, categories=categories, texts=texts), vectors


def shuffle_names(names: list[str], seed: int) -> list[str]:
    """Permute the non-empty names among the entities that have one."""
    rng = np.random.default_rng([seed, 1])
    nonempty_names = [name for name in names if name]
    permuted_names = (nonempty_names[index] for index in rng.permutation(len(nonempty_names)))
    return [next(permuted_names) if name else "" for name in names]


def reduce_to_presence(
    literals: Literals, vectors: np.ndarray | None
) -> tuple[Literals, np.ndarray | None]:
    """Replace every value by one constant, which keeps only the pattern of missing values."""
    categories = {}
    for name, category in literals.categories.items():
        entities = np.unique(category.entities)
        categories[name] = CategoricalAttribute(["present"], entities, np.zeros_like(entities))
    numbers = np.where(np.isnan(literals.numbers), np.nan, 1.0)
    texts = ["present" if text else "" for text in literals.texts]
    if vectors is not None:
        vectors = np.array(vectors.any(1, keepdims=True), np.float32)
    return replace(literals, numbers=numbers, categories=categories, texts=texts), vectors
