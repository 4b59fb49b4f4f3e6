"""The diagram of the architecture."""

from pathlib import Path

from matplotlib.patches import FancyBboxPatch

from gnnlit.utils.charts import COLOURS, create_figure

# A row's title, and for each of its boxes a name, what it does and its package.
ROWS = {
    "Reading": [
        ("Files", "tables, databases,\nRDF, graphs", "data.readers"),
        ("KnowledgeGraph", "triples, splits\nand literals", "data"),
        ("Features", "bins, words and\nedges by value", "features"),
        ("DGLGraph", "training edges, with\nfeatures on the nodes", "features"),
    ],
    "Stage one:\nentities": [
        ("Fusion", "a gate mixes literals\ninto each vector", "nn"),
        ("Encoder", "messages along\nthe edges", "nn"),
        ("Decoder", "scores every entity\nfor a query", "nn, kernels"),
        ("Candidates", "the decoder's top k and\nthe signals' proposals", "evidence"),
    ],
    "Stage two:\npairs": [
        ("Signals", "paths, peers, words\nand values of a pair", "evidence.signals"),
        ("Rankers", "learned from\nmasked triples", "evidence"),
        ("Calibration", "from scores to\nprobabilities", "calibration"),
        ("Run", "predict, explain,\naudit, fill", "inference"),
    ],
}
WIDTH, HEIGHT = 0.8, 0.66  # of a box, in a grid of unit cells
GREY = "#555f6b"


def draw_architecture(path: Path) -> None:
    """Draw the pipeline as a grid of boxes and arrows, and save it to `path`."""
    with create_figure(9.5, 4.2) as figure:
        axes = figure.add_subplot(xlim=(-1.1, 3.5), ylim=(2.45, -0.45))
        axes.set_axis_off()

        def draw_arrow(start: tuple[float, float], end: tuple[float, float]) -> None:
            axes.annotate("", end, start, arrowprops={"arrowstyle": "-|>", "color": GREY})

        for row, (title, boxes) in enumerate(ROWS.items()):
            colour = COLOURS[row]
            axes.text(-1.08, row, title, color=colour, weight="bold", size=11, va="center")
            for column, (name, description, package) in enumerate(boxes):
                corner = column - WIDTH / 2, row - HEIGHT / 2
                box_style = {"facecolor": (colour, 0.1), "edgecolor": colour}
                axes.add_patch(FancyBboxPatch(corner, WIDTH, HEIGHT, "round,pad=0.01", **box_style))
                centred = {"ha": "center", "va": "center"}
                axes.text(column, row - 0.22, name, weight="bold", **centred)
                axes.text(column, row + 0.01, description, size=9, **centred)
                axes.text(column, row + 0.24, package, size=8, color=GREY, **centred)
                if column:
                    draw_arrow((column - 1 + WIDTH / 2, row), (column - WIDTH / 2, row))
            if row:
                last, above, between = len(boxes) - 1, row - 1 + HEIGHT / 2 + 0.01, row - 0.53
                axes.plot([last, last, 0, 0], [above, between, between, row - 0.48], c=GREY, lw=1)
                draw_arrow((0, between), (0, row - HEIGHT / 2))
        figure.savefig(path, metadata={"Date": None})
