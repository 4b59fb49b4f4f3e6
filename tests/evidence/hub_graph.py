"""A seeded graph with hubs and literals of every type, on which the signals' outputs are frozen.

`frozen_signals.npz` holds what gnnlit at commit cddd97c computed on this graph. Saved rankers
depend on each signal's exact definition, so neither the graph nor that file may change.

The graph exceeds the signals' sampling limits: it has over 20,000 entities, over 5,000 triples of
one relation, hubs with thousands of edges, and more common features than a ridge regression reads.
It is below the limit of 200,000 entities for dense retrieval.
"""

from typing import NamedTuple

import numpy as np

ENTITY_COUNT = 21_000
RELATION_COUNT = 20
GENRE, REGION, ALBUM, ARTIST, LIKES, OWNS, SIMILAR, SUCCESSOR, TAGGED, FIRST_ALBUM_LABEL = range(10)
# Items have the ids below FIRST_ALBUM, and the other entity types follow.
FIRST_ALBUM, FIRST_ARTIST, FIRST_USER = 18_000, 18_800, 19_000
FIRST_GENRE, FIRST_REGION, FIRST_LABEL, FIRST_TAG = 19_400, 19_600, 19_700, 19_900
# No small graph reaches the ridge regressions' limits on rows and relations, so tests lower them.
REDUCED_MAX_FIT_ROWS, REDUCED_MAX_RELATIONS = 8000, 36
PROPOSAL_COUNTS = (3, 60)


class HubGraph(NamedTuple):
    """The graph's contents, as plain arrays and lists with a row per entity."""

    triples: np.ndarray
    numbers: dict[str, np.ndarray]  # NaN where missing
    categories: dict[str, np.ndarray]  # value codes, -1 where missing
    names: list[str]
    texts: list[str]
    vectors: np.ndarray
    embeddings: np.ndarray


def generate_hub_graph():
    rng = np.random.default_rng(26)
    topics = rng.integers(120, size=ENTITY_COUNT)
    east, north = rng.random((2, ENTITY_COUNT))
    year = rng.integers(1900, 2000, ENTITY_COUNT).astype(float)
    year[1500:3000] = year[:1500] + rng.integers(20, 30, 1500)
    topics[1500:3000] = topics[:1500]
    triples = generate_triples(rng, topics, east, north)

    numbers = {"east": east, "north": north, "year": year}
    for column in numbers.values():
        column[rng.random(ENTITY_COUNT) < 0.1] = np.nan
    categories = {
        "brand": (topics * 2 + rng.integers(2, size=ENTITY_COUNT)),
        "colour": (6 * rng.random(ENTITY_COUNT) ** 2).astype(int),
        "maker": (300 * rng.random(ENTITY_COUNT) ** 2).astype(int),
    }
    for codes in categories.values():
        codes[rng.random(ENTITY_COUNT) < 0.3] = -1

    names, texts = generate_texts(rng, topics)
    # Decaying scales separate the principal axes, which keeps them stable across CPUs.
    vectors = rng.normal(size=(120, 72))[topics] + rng.normal(size=(ENTITY_COUNT, 72))
    vectors[rng.random(ENTITY_COUNT) < 0.2] = 0
    embeddings = rng.normal(size=(ENTITY_COUNT, 80)) * 0.97 ** np.arange(80)
    return HubGraph(
        triples,
        numbers,
        categories,
        names,
        texts,
        vectors.astype(np.float32),
        embeddings.astype(np.float32),
    )


def generate_triples(rng, topics, east, north):
    """Return distinct triples [T, 3] in ascending order."""
    blocks = []

    def add_triples(heads, relation, tails):
        block = np.column_stack(np.broadcast_arrays(heads, relation, tails))
        blocks.append(block[rng.random(len(block)) < 0.95])

    def sample_skewed(limit, size):
        return (limit * rng.random(size) ** 3).astype(int)

    items = np.arange(6000)
    add_triples(items, GENRE, FIRST_GENRE + topics[items])
    items = np.arange(12_000)
    cells = 1 + (east[items] * 8).astype(int) * 8 + (north[items] * 8).astype(int)
    add_triples(items, REGION, FIRST_REGION + np.where(east[items] < 0.4, 0, cells))
    items = np.arange(4000)
    add_triples(items, ALBUM, FIRST_ALBUM + items // 5)
    albums = np.arange(800)
    add_triples(FIRST_ALBUM + albums, ARTIST, FIRST_ARTIST + albums // 4)
    for relation in range(FIRST_ALBUM_LABEL, RELATION_COUNT):
        labels = (albums // 4 + relation * rng.integers(2, size=800)) % (5 * relation)
        add_triples(FIRST_ALBUM + albums, relation, FIRST_LABEL + labels)
    users = FIRST_USER + sample_skewed(400, 16_000)
    liked_items = sample_skewed(3000, 16_000)
    add_triples(users, LIKES, liked_items)
    add_triples(users[:5000], OWNS, liked_items[:5000])
    heads = rng.integers(3000, size=5000)
    tails = (heads + rng.integers(-6, 7, 5000)) % 3000
    add_triples(heads, SIMILAR, tails)
    add_triples(tails[:3000], SIMILAR, heads[:3000])
    add_triples(np.arange(1500), SUCCESSOR, np.arange(1500, 3000))
    add_triples(sample_skewed(21_000, 20_000), TAGGED, FIRST_TAG + sample_skewed(300, 20_000))
    return np.unique(np.concatenate(blocks), axis=0)


def generate_texts(rng, topics):
    """Return each entity's name and text. Entities of one topic share words."""
    letters = np.array(list("abcdefghijklmnop"))
    vocabulary = np.array(["".join(word) for word in letters[rng.integers(16, size=(1500, 5))]])
    names = [""] * ENTITY_COUNT
    texts = [""] * ENTITY_COUNT
    for entity in [*range(3000), *range(FIRST_USER, FIRST_REGION)]:
        topic_words = 300 + topics[entity] * 10 + rng.integers(10, size=5)
        word_count = 400 if entity % 100 == 0 else rng.integers(20)
        common_words = (1500 * rng.random(word_count) ** 3).astype(int)
        names[entity] = " ".join(vocabulary[topic_words[:2]])
        texts[entity] = " ".join(vocabulary[rng.permutation([*topic_words[2:], *common_words])])
    return names, texts
