"""A t-SNE projection of a sample of the entity embeddings, coloured by one relation."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import entr
from sklearn.manifold import TSNE

from gnnlit.features.text import normalise_rows
from gnnlit.inference.run import Run
from gnnlit.inference.triple_tables import TRIPLE_COLUMNS
from gnnlit.utils.charts import COLOURS, truncate_label

MAX_POINTS = 1200
MIN_LABEL_SPACING = (0.17, 0.09)  # fractions of the width and the height
MAX_LABEL_LENGTH = 24
DEFAULT_COLOUR = "#c3c9d1"


class EntityMap(NamedTuple):
    """The data of a scatter plot of entities.

    Attributes:
        points: One row per entity: `name`, `x` and `y` in [0, 1], `colour`, and `label` or "".
        relation: The name of the relation whose tails determine the colours, or "".
        legend: Maps each colour to the name of its tail.
    """

    points: pd.DataFrame
    relation: str
    legend: dict[str, str]


def build_entity_map(run: Run) -> EntityMap:
    """Project up to `MAX_POINTS` random entities to the plane, colour them, and label a few."""
    entity_names = run.entities.names
    entity_ids = np.random.default_rng(0).permutation(len(entity_names))[:MAX_POINTS]
    coordinates = _project_to_unit_square(run.scorer.entities[entity_ids].cpu().numpy())
    triples = pd.DataFrame(run.facts.numpy(), columns=TRIPLE_COLUMNS)
    relation, tail_by_head = _select_colour_relation(triples[triples["head"].isin(entity_ids)])
    colour_by_tail = dict(zip(tail_by_head.value_counts().index, COLOURS, strict=False))
    colours = tail_by_head.map(colour_by_tail).reindex(entity_ids).astype(object)
    points = pd.DataFrame(coordinates, index=entity_ids, columns=["x", "y"]).assign(
        name=[entity_names[entity] for entity in entity_ids],
        colour=colours.fillna(DEFAULT_COLOUR),
        degree=np.bincount(run.facts[:, ::2].flatten(), minlength=len(entity_names))[entity_ids],
    )
    # Names that need no truncation have priority as labels, and then those of high degree.
    points["is_short"] = points["name"].str.len() <= MAX_LABEL_LENGTH
    points = points.sort_values(["is_short", "degree"], ascending=False, kind="stable")
    labels = points["name"].map(lambda name: truncate_label(name, MAX_LABEL_LENGTH))
    points["label"] = labels.where(_select_labelled_points(points[["x", "y"]].to_numpy()), "")
    legend = {colour: entity_names[tail] for tail, colour in colour_by_tail.items()}
    return EntityMap(points, run.relations.names[relation] if legend else "", legend)


def _project_to_unit_square(embeddings: np.ndarray) -> np.ndarray:
    """Apply t-SNE to the L2-normalised `embeddings` [N, D], and scale the result [N, 2] to 0..1."""
    if len(embeddings) == 1:
        return np.full((1, 2), 0.5)
    perplexity = max(1, min(30, (len(embeddings) - 1) / 3))
    tsne = TSNE(perplexity=perplexity, max_iter=500, random_state=0)
    coordinates = tsne.fit_transform(normalise_rows(embeddings))
    return (coordinates - coordinates.min(0)) / np.maximum(np.ptp(coordinates, axis=0), 1e-9)


def _select_colour_relation(triples: pd.DataFrame) -> tuple[int, pd.Series]:
    """Select the relation whose most frequent tails colour the most heads most evenly.

    Only heads with exactly one tail under the relation count.

    Returns:
        The relation's ID, and a series from each such head to its tail, which may be empty.
    """
    single_valued = triples.drop_duplicates(["head", "relation"], keep=False)
    tails_by_relation = {
        relation: rows.set_index("head")["tail"]
        for relation, rows in single_valued.groupby("relation")
    }

    def compute_total_entropy(relation: int) -> float:
        """Return the number of coloured heads times the entropy of their colours."""
        counts = tails_by_relation[relation].value_counts().head(len(COLOURS)).to_numpy()
        return counts.sum() * entr(counts / counts.sum()).sum()

    if not tails_by_relation:
        return 0, pd.Series(dtype=int)
    best_relation = max(tails_by_relation, key=compute_total_entropy)
    return best_relation, tails_by_relation[best_relation]


def _select_labelled_points(coordinates: np.ndarray) -> np.ndarray:
    """Greedily select points, in row order, whose labels do not overlap.

    Args:
        coordinates: [N, 2], in the unit square.

    Returns:
        A Boolean mask [N].
    """
    is_selected = np.zeros(len(coordinates), bool)
    for row, point in enumerate(coordinates):
        overlaps = (np.abs(coordinates[is_selected] - point) < MIN_LABEL_SPACING).all(1)
        is_selected[row] = not overlaps.any()
    return is_selected
