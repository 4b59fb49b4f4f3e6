"""Small in-memory graphs with planted structure, and helpers to train on them."""

import numpy as np
import torch

from gnnlit.data import KnowledgeGraph, Literals
from gnnlit.settings import Settings
from gnnlit.training import create_trainer

NOISE_ATTRIBUTE_COUNT = 20
OWNER_COUNT = 20


def build_literals(numbers, categories=None, texts=None):
    """Build `Literals` from `numbers` [entity_count, attribute_count], named a00, a01 and so on."""
    numbers = np.asarray(numbers, float)
    categories = categories or {}
    attributes = [f"a{column:02}" for column in range(numbers.shape[1])]
    attribute_types = dict.fromkeys(attributes, "number") | dict.fromkeys(categories, "category")
    return Literals(attributes, attribute_types, numbers, categories, texts or [""] * len(numbers))


def build_graph(literals, train, valid=(), test=()):
    """Build a graph from splits of ID triples, with generated entity and relation names."""
    splits = [
        np.unique(np.reshape(split, (-1, 3)).astype(np.int64), axis=0)
        for split in (train, valid, test)
    ]
    entities = [f"e{row:05}" for row in range(len(literals.numbers))]
    relations = [f"r{row}" for row in range(np.concatenate(splits)[:, 1].max() + 1)]
    return KnowledgeGraph(entities, entities, relations, *splits, literals)


def fit_trainer(graph, vectors=None, **settings):
    """Train on the CPU with the given `settings`, and return the finished trainer."""
    trainer = create_trainer(graph, Settings.from_values(device="cpu", **settings), vectors)
    trainer.fit()
    return trainer


def build_item_graph(values, triples, target_count, noise, missing, seed):
    """Build a graph of `triples` over items, each also linked to a random owner (relation 1).

    The entities are the rows of `values`, then `target_count` others, then the owners. Items get
    `noise` further random attributes, and a fraction `missing` of all values is removed. A tenth of
    the triples is held out for validation, and a fifth for the test.
    """
    rng = np.random.default_rng(seed)
    item_count = len(values)
    numbers = np.full((item_count + target_count + OWNER_COUNT, values.shape[1] + noise), np.nan)
    numbers[:item_count] = np.hstack([values, rng.lognormal(size=(item_count, noise))])
    numbers[rng.random(numbers.shape) < missing] = np.nan
    owners = item_count + target_count + rng.integers(OWNER_COUNT, size=item_count)
    owner_triples = np.column_stack([np.arange(item_count), np.ones(item_count), owners])
    valid, test, train = np.split(
        rng.permutation(triples), [len(triples) // 10, len(triples) * 3 // 10]
    )
    return build_graph(build_literals(numbers), np.vstack([train, owner_triples]), valid, test)


def build_classification_graph(rule, width, items=400, noise=0, missing=0.0, seed=0):
    """Build a graph of items whose class (relation 0) is `rule` of `width` values in [0, 100)."""
    values = 100 * np.random.default_rng([seed, 1]).random((items, width))
    triples = np.column_stack([np.arange(items), np.zeros(items), items + rule(*values.T)])
    return build_item_graph(values, triples, 2, noise, missing, seed)


def build_date_graph(same_attribute, items=600, missing=0.1, seed=0):
    """Build a graph that links each person (even ID) to the event (odd ID) closest in date."""
    dates = np.random.default_rng([seed, 1]).uniform(1900, 2000, items)
    people = np.arange(0, items, 2)
    events = np.arange(1, items, 2)
    closest_events = events[np.abs(dates[people, None] - dates[events]).argmin(1)]
    values = dates[:, None]
    if not same_attribute:
        values = np.where(np.arange(items)[:, None] % 2 == [0, 1], values, np.nan)
    triples = np.column_stack([people, np.zeros_like(people), closest_events])
    return build_item_graph(values, triples, 0, NOISE_ATTRIBUTE_COUNT, missing, seed)


def score_tails(trainer, triples):
    """Return every entity's score as the tail of each of `triples`, of shape [T, entity_count]."""
    heads, relations, _ = torch.tensor(triples).T
    return trainer.build_scorer().score_entities(heads, relations)


def compute_class_accuracy(graph, trainer, width):
    """Return the binary classification accuracy over test items with `width` finite values."""
    test = graph.test[np.isfinite(graph.literals.numbers[graph.test[:, 0], :width]).all(1)]
    classes = np.unique(graph.train[graph.train[:, 1] == 0, 2])
    return (classes[score_tails(trainer, test)[:, classes].argmax(1)] == test[:, 2]).mean()
