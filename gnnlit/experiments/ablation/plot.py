"""The figure of an ablation's results: test MRR overall, by degree and by relation."""

import itertools
import textwrap
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from gnnlit.utils.charts import COLOURS, create_figure, truncate_label
from gnnlit.utils.escaping import escape_control_characters

MAX_RELATIONS = 12


def save_plot(table: pd.DataFrame, title: str, paths: Iterable[Path]) -> None:
    """Plot the variants' MRR in an `Ablation.table`, and save the figure to each of `paths`."""
    colours = dict(zip(table["variant"].unique(), itertools.cycle(COLOURS)))
    relation_rows = table[table["by"] == "relation"]
    top_relation_rows = relation_rows.head(MAX_RELATIONS * len(colours))
    relation_title = "By relation"
    if len(top_relation_rows) < len(relation_rows):
        relation_title += f": the {MAX_RELATIONS} commonest"
    with create_figure(12, 8.5) as figure:
        axes = figure.subplot_mosaic([["all", "degree"], ["relation"] * 2], width_ratios=[2, 3])
        _plot_overall_mrr(axes["all"], table[table["by"] == "all"], colours)
        _plot_grouped_mrr(axes["degree"], table[table["by"] == "degree"], colours)
        axes["degree"].set_title("By degree: training triples of the less connected entity")
        _plot_grouped_mrr(axes["relation"], top_relation_rows, colours)
        axes["relation"].set_title(relation_title)
        handles, labels = axes["relation"].get_legend_handles_labels()
        figure.legend(handles, labels, loc="outside lower center", ncols=min(8, len(colours)))
        wrapped_title = textwrap.fill(escape_control_characters(title), 130)
        figure.suptitle(wrapped_title + "\n", x=0.01, ha="left", size=11.5)
        for path in paths:
            figure.savefig(path, dpi=130)


def _plot_overall_mrr(axes: Axes, rows: pd.DataFrame, colours: dict[str, str]) -> None:
    """Draw a horizontal bar for each variant's mean MRR, with a tick for each seed's."""
    axes.barh(rows["variant"], rows["mrr"], color=list(colours.values()), height=0.65)
    for y, (mean_mrr, seed_mrrs) in enumerate(zip(rows["mrr"], rows["mrr_by_seed"], strict=True)):
        axes.plot(seed_mrrs, [y] * len(seed_mrrs), "|", color="black")
        anchor = (max(seed_mrrs), y)
        axes.annotate(f"{mean_mrr:.3f}", anchor, (6, 0), textcoords="offset points", va="center")
    axes.set(title="All test triples", xlabel="Mean MRR, with a tick for each seed")
    axes.margins(x=0.18)
    axes.invert_yaxis()
    axes.grid(False, axis="y")


def _plot_grouped_mrr(axes: Axes, rows: pd.DataFrame, colours: dict[str, str]) -> None:
    """Draw each variant's mean MRR and standard deviation, side by side for each triple group."""
    groups = rows.drop_duplicates("group")
    group_centres = np.arange(len(groups))
    for index, (variant, colour) in enumerate(colours.items()):
        results = rows[rows["variant"] == variant]
        x = group_centres + 0.7 * ((index + 0.5) / len(colours) - 0.5)
        axes.errorbar(x, results["mrr"], results["std"], fmt="o", ms=5, color=colour, label=variant)
    for centre in group_centres[1::2].tolist():
        axes.axvspan(centre - 0.5, centre + 0.5, color="#f4f6f8", zorder=0)
    line_width = 120 // max(len(groups), 4)
    labels = [
        f"{textwrap.fill(truncate_label(name, 2 * line_width), line_width)}\n({triple_count:,})"
        for name, triple_count in zip(groups["group"], groups["triples"], strict=True)
    ]
    axes.set_xticks(group_centres, labels, size=9)
    axes.set(xlim=(-0.5, len(groups) - 0.5), xlabel="Test triples in brackets")
    axes.set_ylabel("MRR ± standard deviation over seeds")
    axes.grid(False, axis="x")
