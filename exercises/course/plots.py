"""The notebooks' plots. Each function draws one figure and shows it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
from matplotlib.axes import Axes

import gnnlit

_GREY = "#d0d4d9"


def _create_subplots(count: int = 1, width: float = 5, height: float = 3.6) -> list[Axes]:
    """Create a figure with a row of `count` subplots, each `width` by `height` inches."""
    size = (count * width, height)
    _, grid = plt.subplots(1, count, figsize=size, layout="constrained", squeeze=False)
    for axes in grid[0]:
        axes.spines[["top", "right"]].set_visible(False)
    return list(grid[0])


def plot_triples(graphs: Mapping[str, Iterable[Sequence[str]]]) -> None:
    """Draw a node-link diagram of each list of (head, relation, tail), under its title."""
    subplots = _create_subplots(len(graphs), 9 if len(graphs) == 1 else 6.5, 6)
    for axes, (title, rows) in zip(subplots, graphs.items(), strict=True):
        relations = {(head, tail): relation for head, relation, tail in rows}
        colours = {name: f"C{i}" for i, name in enumerate(dict.fromkeys(relations.values()))}
        graph = nx.DiGraph(list(relations))
        positions = nx.kamada_kawai_layout(graph.to_undirected())
        box = {"boxstyle": "round", "facecolor": "#eef0f2", "edgecolor": "none", "alpha": 0.6}
        nx.draw_networkx_labels(graph, positions, ax=axes, font_size=9, bbox=box)
        for edge, relation in relations.items():
            style = {"edge_color": colours[relation], "width": 1.5, "arrowsize": 14}
            nx.draw_networkx_edges(graph, positions, [edge], ax=axes, node_size=1500, **style)
        for relation, colour in colours.items():
            axes.plot([], color=colour, label=relation)
        axes.legend(frameon=False)
        axes.set_title(title)
        axes.margins(0.1)
        axes.axis("off")
    plt.show()


def plot_histograms(samples: Mapping[str, Any], y_label: str, log: bool = False) -> None:
    """Draw a histogram of each of `samples`, with its key as the label of the x-axis."""
    for axes, (label, values) in zip(
        _create_subplots(len(samples), 4, 3), samples.items(), strict=True
    ):
        axes.hist(np.ravel(np.asarray(values)), bins=40, log=log)
        axes.set(xlabel=label, ylabel=y_label)
    plt.show()


def plot_curves(lines: Mapping[str, tuple[Any, Any]], x_label: str, y_label: str) -> None:
    """Plot `lines`, which maps each legend entry to its x and y values."""
    [axes] = _create_subplots(width=6.5)
    for label, points in lines.items():
        axes.plot(*points, label=label)
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.legend(frameon=False)
    plt.show()


def plot_learning_curves(runs: Mapping[str, gnnlit.Run]) -> None:
    """Plot each run's validation MRR by epoch, with its test MRR in the legend."""
    lines = {}
    for name, run in runs.items():
        validated = [record for record in run.metrics["history"] if "valid_mrr" in record]
        label = f"{name} (test {run.metrics['test']['mrr']:.3f})"
        lines[label] = (
            [row["epoch"] for row in validated],
            [row["valid_mrr"] for row in validated],
        )
    plot_curves(lines, "epoch", "validation MRR")


def plot_intervals(
    estimates: Mapping[str, tuple[float, float]], label: str, line: float = 0
) -> None:
    """Plot each (mean, margin) of `estimates` as an error bar, and a vertical line at `line`."""
    [axes] = _create_subplots(width=6.5, height=1 + 0.45 * len(estimates))
    means, margins = np.array(list(estimates.values()), dtype=float).T
    axes.errorbar(means, list(estimates), xerr=margins, fmt="o", capsize=4)
    axes.axvline(line, color=_GREY, zorder=0)
    axes.set(xlabel=label, ylim=(len(estimates) - 0.5, -0.5))
    plt.show()


def plot_bars(values: Mapping[str, float], label: str) -> None:
    """Draw a horizontal bar for each of `values`, with `label` on the x-axis."""
    [axes] = _create_subplots(width=6.5, height=1 + 0.45 * len(values))
    axes.bar_label(axes.barh(list(values), list(values.values())), fmt="%.3f", padding=3)
    axes.set(xlabel=label, ylim=(len(values) - 0.5, -0.5))
    axes.margins(x=0.12)
    plt.show()


def plot_heatmaps(tables: Mapping[str, Any], names: Sequence[str]) -> None:
    """Draw a heat map of each square table, whose rows and columns are both `names`."""
    for axes, (title, table) in zip(
        _create_subplots(len(tables), 5.4, 4.6), tables.items(), strict=True
    ):
        image = axes.imshow(np.asarray(table), cmap="Blues")
        axes.set_xticks(range(len(names)), names, rotation=90)
        axes.set_yticks(range(len(names)), names)
        axes.set_title(title)
        axes.figure.colorbar(image, shrink=0.8)
    plt.show()


def plot_by_country(
    graph: gnnlit.KnowledgeGraph,
    points: Mapping[str, Any],
    markers: Mapping[str, Any] | None = None,
    axis_labels: tuple[str, str] = ("longitude", "latitude"),
) -> None:
    """Scatter each table of `points` [entities, 2], with the cities of eight countries coloured.

    `markers` are named points to add to each subplot.
    """
    cities, _, countries = graph.train[graph.train[:, 1] == graph.relations.index("country")].T
    largest_countries = np.argsort(-np.bincount(countries), kind="stable")[:8]
    subplots = _create_subplots(len(points), 7 if len(points) == 1 else 5, 4.6)
    for axes, (title, table) in zip(subplots, points.items(), strict=True):
        table = np.asarray(table)
        axes.scatter(*table[cities].T, s=8, color=_GREY)
        for country, colour in zip(largest_countries, (0, 1, 2, 3, 4, 5, 6, 8), strict=True):
            country_points = table[cities[countries == country]]
            axes.scatter(*country_points.T, s=10, color=f"C{colour}", label=graph.names[country])
        for name, position in (markers or {}).items():
            axes.plot(*position, "k*", markersize=9)
            box = {"facecolor": "white", "edgecolor": "none", "alpha": 0.8, "pad": 1}
            axes.annotate(name, position, (6, 6), textcoords="offset points", size=9, bbox=box)
        axes.set(title=title, xlabel=axis_labels[0], ylabel=axis_labels[1])
    subplots[-1].legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5), markerscale=2)
    plt.show()


def plot_prediction_map(
    graph: gnnlit.KnowledgeGraph, cities: Any, outcomes: Mapping[str, np.ndarray]
) -> None:
    """Draw a map of `cities` for each Boolean mask in `outcomes`, which marks correct answers."""
    columns = [graph.literals.attributes.index(name) for name in ("longitude", "latitude")]
    positions = graph.literals.numbers[:, columns]
    subplots = _create_subplots(len(outcomes), 5, 4.6)
    for axes, (title, is_correct) in zip(subplots, outcomes.items(), strict=True):
        axes.scatter(*positions.T, s=8, color=_GREY)
        axes.scatter(*positions[cities[is_correct]].T, s=22, color="C0", label="right")
        axes.scatter(*positions[cities[~is_correct]].T, s=40, color="C3", marker="x", label="wrong")
        axes.set(title=title, xlabel="longitude", ylabel="latitude")
    subplots[-1].legend(frameon=False)
    plt.show()


def show_image(path: Any) -> None:
    """Display the image file at `path`."""
    [axes] = _create_subplots(width=12, height=8.5)
    axes.imshow(plt.imread(path))
    axes.axis("off")
    plt.show()
