"""A study's table as a heat map: numbers are matches@k, and colours the gain from training."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.image import AxesImage

from gnnlit.utils.charts import create_figure, truncate_label

_COLUMN_KEYS = ["representation", "distance", "head"]


class MetricVariant(NamedTuple):
    """A variant of matches@k in a study's table."""

    column_prefix: str
    name: str


def list_metric_variants(table: pd.DataFrame) -> list[MetricVariant]:
    """Return the selected variant of matches@k and the paper's, or one if they are the same."""
    similarity, tie_aware = table[["similarity", "tie_aware"]].iloc[0]
    paper_variant = MetricVariant("paper_", "agreement, name order (the paper's form)")
    if similarity == "agreement" and not tie_aware:
        return [paper_variant]
    tie_rule = "tie-aware" if tie_aware else "name order"
    return [MetricVariant("", f"{similarity}, {tie_rule}"), paper_variant]


def format_aggregation_name(distance: str, head: bool) -> str:
    """Abbreviate an aggregation for a column header, such as "euc+head" or "jac"."""
    return f"{distance[:3]}+head" if head else distance[:3]


def save_heat_map(table: pd.DataFrame, title: str, paths: Iterable[Path]) -> None:
    """Plot a study's `table`, one subplot per k and metric variant, and save it to each path."""
    variants = list_metric_variants(table)
    subplots = [(rows, variant) for _, rows in table.groupby("k") for variant in variants]
    column_count = len(table[_COLUMN_KEYS].drop_duplicates())
    height = len(subplots) * (1.5 + 0.3 * table["method"].nunique())
    with create_figure(max(9, 3.5 + 0.55 * column_count), 0.5 + height) as figure:
        all_axes = figure.subplots(len(subplots), squeeze=False).flat
        for axes, (rows, variant) in zip(all_axes, subplots, strict=True):
            figure.colorbar(_plot_scores(axes, rows, variant), label="Above untrained", pad=0.01)
        figure.suptitle(truncate_label(title, 80), x=0.01, ha="left")
        for path in paths:
            figure.savefig(path, dpi=130)


def _plot_scores(axes: Axes, rows: pd.DataFrame, variant: MetricVariant) -> AxesImage:
    """Draw mean matches@k by method and aggregation, coloured by its gain over the untrained."""
    methods = rows["method"].unique()
    columns = pd.MultiIndex.from_frame(rows[_COLUMN_KEYS]).unique()
    means, untrained_means = (
        rows.pivot(index="method", columns=_COLUMN_KEYS, values=variant.column_prefix + name)
        .reindex(index=methods, columns=columns)
        .to_numpy()
        for name in ("mean", "untrained")
    )
    gains = means - untrained_means
    colour_limit = max(np.nanmax(np.abs(gains)), 0.1)
    image = axes.imshow(gains, cmap="RdBu", vmin=-colour_limit, vmax=colour_limit, aspect="auto")
    for row, column in np.argwhere(~np.isnan(means)):
        colour = "white" if abs(gains[row, column]) > 0.6 * colour_limit else "black"
        axes.text(column, row, f"{means[row, column]:.2f}", ha="center", va="center", color=colour)
    axes.set_yticks(range(len(methods)), methods)
    column_labels = [format_aggregation_name(distance, head) for _, distance, head in columns]
    axes.set_xticks(range(len(columns)), column_labels, size=7.5)

    representations = columns.get_level_values("representation").unique()
    group_width = len(columns) / len(representations)
    group_axis = axes.secondary_xaxis("bottom")
    group_centres = (np.arange(len(representations)) + 0.5) * group_width - 0.5
    group_axis.set_xticks(group_centres, representations)
    group_axis.tick_params(length=0, pad=20)
    for group in range(1, len(representations)):
        axes.axvline(group * group_width - 0.5, color="white", linewidth=4)
    k = rows["k"].iloc[0]
    random_baseline = rows[variant.column_prefix + "chance"].iloc[0]
    axes.set_title(f"Mean matches@{k} by {variant.name}. Chance is {random_baseline:.2f}.")
    axes.grid(False)
    return image
