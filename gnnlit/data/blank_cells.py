"""Detection of foreign key columns that are blank in the same rows.

A held-out cell should lack what a real blank lacks. If a column is blank wherever its duplicate
is, holding out only one of the two would give the answer away, as no real blank does.
"""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from gnnlit.data.indexing import IndexedTriples
from gnnlit.data.source_tables import LiteralTable
from gnnlit.kernels.keys import pack_pairs

_MIN_BLANK_COUNT = 3  # one or two incomplete rows say little about a table
_SIGNIFICANCE_LEVEL = 1e-3


class CoupledCells(NamedTuple):
    """Cells that must be held out together, because their columns' blanks coincide.

    Attributes:
        relation_groups: The ids of the relations in each set of coupled columns.
        group_keys: int64 [triple_count]. It is equal for the triples of one table row and one set
            of coupled columns, and -1 for the triples of any other relation.
    """

    relation_groups: list[list[int]]
    group_keys: np.ndarray


def find_coupled_cells(
    triples: IndexedTriples, tables: Sequence[LiteralTable]
) -> CoupledCells | None:
    """Group the training triples of each table row whose foreign key columns are blank together.

    The result is None if there are no such columns. Only related tables are examined: in an edge
    list, a blank cannot be told from a relation that does not apply.
    """
    heads, relations, _ = triples.splits["train"].T
    relation_ids = {name: relation for relation, name in enumerate(triples.relations)}
    group_by_relation = np.full(len(triples.relations), -1)
    relation_groups: list[list[int]] = []
    for table in tables:
        columns = [relation_ids[name] for name in table.relation_names if name in relation_ids]
        if len(columns) < 2:
            continue
        row_entities = np.unique(triples.entities.lookup_ids(table.rows.columns[0]))
        blank_masks = [~np.isin(row_entities, heads[relations == column]) for column in columns]
        for indices in group_columns_by_blanks(blank_masks):
            group = sorted(columns[index] for index in indices)
            group_by_relation[group] = len(relation_groups)
            relation_groups.append(group)
    if not relation_groups:
        return None
    groups = group_by_relation[relations]
    return CoupledCells(relation_groups, np.where(groups >= 0, pack_pairs(groups, heads), -1))


def group_columns_by_blanks(blank_masks: Sequence[np.ndarray]) -> list[list[int]]:
    """Return the connected sets of two or more columns in which one's blanks imply another's.

    Args:
        blank_masks: For each column, a Boolean mask of its blank rows, of shape [row_count].
    """
    labels = np.arange(len(blank_masks))
    for (first, first_mask), (second, second_mask) in combinations(enumerate(blank_masks), 2):
        if _is_blank_implied(first_mask, second_mask) or _is_blank_implied(second_mask, first_mask):
            labels[labels == labels[second]] = labels[first]
    groups = [np.flatnonzero(labels == label).tolist() for label in np.unique(labels)]
    return [group for group in groups if len(group) > 1]


def _is_blank_implied(is_blank: np.ndarray, is_other_blank: np.ndarray) -> bool:
    """Return whether a blank in one column usually removes the other column's value too.

    The other column must be filled less than half as often in the blank rows as in the filled
    rows, and that must be improbable for independent columns. Both masks have shape [row_count].
    """
    blank_count = int(is_blank.sum())
    if blank_count < _MIN_BLANK_COUNT or is_blank.all():
        return False
    fill_rate_if_blank = 1 - is_other_blank[is_blank].mean()
    fill_rate_if_filled = 1 - is_other_blank[~is_blank].mean()
    if fill_rate_if_blank >= fill_rate_if_filled / 2:
        return False
    # The Chernoff bound on the probability of so few filled cells is exp(-count * divergence).
    divergence = _compute_bernoulli_divergence(fill_rate_if_blank, 1 - is_other_blank.mean())
    return blank_count * divergence > -math.log(_SIGNIFICANCE_LEVEL)


def _compute_bernoulli_divergence(observed_rate: float, expected_rate: float) -> float:
    """Return the Kullback-Leibler divergence of two Bernoulli distributions, in nats."""
    outcomes = ((observed_rate, expected_rate), (1 - observed_rate, 1 - expected_rate))
    return sum(
        observed * math.log(observed / expected) for observed, expected in outcomes if observed
    )
