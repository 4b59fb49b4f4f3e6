"""The pictures of the tutorial's run."""

from pathlib import Path

import pandas as pd

import gnnlit
from gnnlit.utils.charts import COLOURS, create_figure

BLUE, ORANGE, GREEN, RED = COLOURS[:4]
GREY, DPI = "#b9c0c8", 110
COUNTRY = "Cities.country"


def draw_map(run: gnnlit.Run, workbook: Path, path: Path) -> None:
    """Plot the predicted country of each city that lacks one, and the audit's top three."""
    cities = pd.read_excel(workbook, "Cities", index_col="name")
    blank_cities = cities.index[cities["country"].isna()]
    answers = run.predict_many(pd.DataFrame({"head": blank_cities, "relation": COUNTRY}), top=1)
    suspects = run.audit(top=3)
    layers = {
        ("The country was blank", BLUE): zip(blank_cities, answers["name"], strict=True),
        ("The country looks wrong", RED): zip(
            suspects["head_name"],
            suspects["instead_name"] + ", not " + suspects["tail_name"],
            strict=True,
        ),
    }
    with create_figure(8, 4.2) as figure:
        axes = figure.add_subplot(xlim=(-10.5, 33), ylim=(38, 57.5), aspect=1.15)
        axes.set_axis_off()
        axes.scatter(cities["longitude"], cities["latitude"], s=8, color=GREY, linewidths=0)
        for (legend_label, colour), findings in layers.items():
            labels = dict(findings)
            coordinates = cities.loc[list(labels), ["longitude", "latitude"]]
            axes.scatter(
                *coordinates.T.to_numpy(), s=40, color=colour, label=legend_label, zorder=3
            )
            for city, position in coordinates.iterrows():
                axes.annotate(
                    f"{city}: {labels[city]}",
                    position,
                    (7, -3),
                    textcoords="offset points",
                    color=colour,
                    size=9,
                    bbox={"color": "white", "alpha": 0.8, "pad": 0.5},
                )
        axes.legend(loc="lower right", frameon=True)
        figure.savefig(path, dpi=DPI)


def draw_reasons(run: gnnlit.Run, path: Path) -> None:
    """Plot each signal's contribution to the scores of two answers to one query."""
    weights = {
        country: run.explain(head="Trieste", relation=COUNTRY, tail=country)
        .set_index("signal")["weight"]
        .drop("gap", errors="ignore")
        for country in ("Italy", "Slovenia")
    }
    table = pd.DataFrame(weights).fillna(0).sort_values("Italy", ascending=False)
    with create_figure(8, 2.6) as figure:
        axes = figure.add_subplot(title="Which country is Trieste in?", ylabel="weight")
        table.plot.bar(ax=axes, color=[BLUE, ORANGE], rot=0, xlabel="", fontsize=8)
        figure.savefig(path, dpi=DPI)
