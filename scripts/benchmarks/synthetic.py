"""Generated graphs of any size, for benchmarks and tests."""

import numpy as np

from gnnlit.data.graph import KnowledgeGraph
from gnnlit.features.literals import Literals

MAX_HELD_OUT_COUNT = 5_000  # for each of the valid and test splits


def generate_graph(
    entities: int,
    relations: int,
    triples: int,
    attributes: int = 0,
    seed: int = 0,
    communities: int | None = None,
) -> KnowledgeGraph:
    """Generate a graph of up to `triples` triples, with skewed degrees and planted communities.

    Entity i is in community i % `communities`, and each relation maps communities to communities.
    The first attribute determines an entity's community, and the others are noise. Half of the
    values are missing.
    """
    rng = np.random.default_rng(seed)
    communities = communities or max(2, round(entities**0.5 / 2))

    def draw_skewed_ids(count: int, power: float) -> np.ndarray:
        """Draw ids below `count`; a larger `power` favours small ids more."""
        return (count * rng.random(2 * triples) ** power).astype(np.int64)

    heads, relation_ids = draw_skewed_ids(entities, 1.5), draw_skewed_ids(relations, 2)
    target_communities = rng.integers(communities, size=(relations, communities))
    tails = (
        draw_skewed_ids(entities // communities, 3) * communities
        + target_communities[relation_ids, heads % communities]
    )
    keys = np.unique((heads * relations + relation_ids) * entities + tails)
    held_out_count = min(MAX_HELD_OUT_COUNT, min(triples, len(keys)) // 10)
    valid, test, train = (
        np.column_stack(np.unravel_index(np.sort(split_keys), (entities, relations, entities)))
        for split_keys in np.split(
            rng.permutation(keys)[:triples], [held_out_count, 2 * held_out_count]
        )
    )

    numbers = rng.random((entities, attributes))
    numbers[:, :1] += np.arange(entities)[:, None] % communities
    numbers[rng.random(numbers.shape) < 0.5] = np.nan
    names, attribute_names = _make_names("entity", entities), _make_names("attribute", attributes)
    literals = Literals(
        attribute_names, dict.fromkeys(attribute_names, "number"), numbers, {}, [""] * entities
    )
    return KnowledgeGraph(
        names,
        names,
        _make_names("relation", relations),
        train,
        valid,
        test,
        literals,
        [],
        "generated",
    )


def _make_names(prefix: str, count: int) -> list[str]:
    """Return `count` zero-padded names, so that they sort in the order of their ids."""
    return [f"{prefix}{index:0{len(str(count))}}" for index in range(count)]
