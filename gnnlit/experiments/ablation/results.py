"""The test ranks of every variant and seed, and their metrics by relation and by degree."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from gnnlit.data import KnowledgeGraph
from gnnlit.evaluation import compute_rank_metrics
from gnnlit.evaluation.uncertainty import MrrDifference

DEGREE_BIN_STARTS = (0, 1, 2, 3, 6, 11, 31, 101)


class TripleGroup(NamedTuple):
    """A subset of the test triples.

    Attributes:
        grouping: "all", "relation" or "degree".
        name: "all", the relation, or the range of degrees.
        rows: The indices of the triples in the test split.
    """

    grouping: str
    name: str
    rows: np.ndarray


def group_test_triples(graph: KnowledgeGraph) -> list[TripleGroup]:
    """Group the test triples: all together, by relation (most frequent first), and by degree.

    A triple's degree is the smaller of its head's and its tail's degree in the training split.
    Empty groups are omitted.
    """
    relations = graph.test[:, 1]
    entity_degrees = np.bincount(graph.train[:, ::2].ravel(), minlength=len(graph.entities))
    triple_degrees = entity_degrees[graph.test[:, ::2]].min(1)
    bin_indices = np.searchsorted(DEGREE_BIN_STARTS, triple_degrees, side="right") - 1
    groups = [TripleGroup("all", "all", np.arange(len(graph.test)))]
    groups += [
        TripleGroup("relation", graph.relations[relation], np.flatnonzero(relations == relation))
        for relation in np.argsort(-np.bincount(relations), kind="stable")
    ]
    groups += [
        TripleGroup("degree", _format_degree_bin(index), np.flatnonzero(bin_indices == index))
        for index in np.unique(bin_indices)
    ]
    return [group for group in groups if len(group.rows)]


def _format_degree_bin(bin_index: int) -> str:
    """Format the range of node degrees in a bin of `DEGREE_BIN_STARTS`: "2", "3–5" or "101+"."""
    start = DEGREE_BIN_STARTS[bin_index]
    if bin_index + 1 == len(DEGREE_BIN_STARTS):
        return f"{start}+"
    end = DEGREE_BIN_STARTS[bin_index + 1] - 1
    return str(start) if start == end else f"{start}–{end}"


@dataclass(frozen=True)
class VariantRanks:
    """The filtered test ranks of an ablation's variants.

    Attributes:
        ranks: Maps each variant to its tail and head ranks, [seed_count, triple_count, 2].
        groups: The subsets of the test triples to report on.
    """

    ranks: dict[str, np.ndarray]
    groups: list[TripleGroup]

    @property
    def seed_count(self) -> int:
        return len(next(iter(self.ranks.values())))

    def compute_mrr(self, variant: str) -> float:
        """Return the mean reciprocal rank of `variant` over all seeds and test triples."""
        return float(np.mean(1 / self.ranks[variant]))

    def compute_gain(self, variant: str, baseline: str) -> MrrDifference:
        """Return the MRR of `variant` minus that of `baseline`, over all test triples."""
        return self.compute_group_gains(variant, baseline, "all")["all"]

    def compute_group_gains(
        self, variant: str, baseline: str, grouping: str
    ) -> dict[str, MrrDifference]:
        """Return the MRR of `variant` minus that of `baseline` in each group of a `grouping`.

        The margins of error are corrected for multiple comparisons.
        """
        differences = (1 / self.ranks[variant] - 1 / self.ranks[baseline]).mean(2)
        groups = [group for group in self.groups if group.grouping == grouping]
        return {
            group.name: MrrDifference.from_paired_differences(
                differences[:, group.rows], comparison_count=len(groups)
            )
            for group in groups
        }

    def build_table(self) -> pd.DataFrame:
        """Tabulate the ranking metrics, with one row for each group of triples and variant."""
        return pd.DataFrame(
            {"by": grouping, "group": name, "triples": len(rows), "variant": variant}
            | _average_metrics_over_seeds(ranks[:, rows])
            for grouping, name, rows in self.groups
            for variant, ranks in self.ranks.items()
        )


def _average_metrics_over_seeds(ranks: np.ndarray) -> dict[str, Any]:
    """Return the mean MRR and Hits@k of `ranks` [seeds, triples, 2], and the MRR's spread."""
    metrics = pd.DataFrame(
        compute_rank_metrics(torch.from_numpy(seed_ranks)) for seed_ranks in ranks
    )
    return {
        "mrr": metrics["mrr"].mean(),
        "std": metrics["mrr"].std(),
        **metrics[["hits@1", "hits@3", "hits@10"]].mean(),
        "mrr_by_seed": metrics["mrr"].tolist(),
    }
