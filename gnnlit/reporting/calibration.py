"""A reliability diagram: how often proposed links are held-out triples, by their probability."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from matplotlib.ticker import PercentFormatter

from gnnlit.evaluation.ranking import HELD_OUT_SPLITS
from gnnlit.inference.run import Run
from gnnlit.kernels import isin_triples
from gnnlit.reporting.proposals import propose_links
from gnnlit.utils.charts import COLOURS, create_figure, render_svg

BIN_EDGES = [0.01, 0.1, 0.2, 0.4, 0.6, 0.8, 0.9, 1.0]
_REFERENCE_COLOUR = "#66707c"


class ReliabilityDiagram(NamedTuple):
    """The calibration of the probabilities of proposed links.

    Attributes:
        bins: For each probability interval, `link_count`, `mean_probability` and `hit_rate`, the
            fraction of its links that are held-out triples.
        held_out_fraction: The fraction of the true triples outside the training split that are
            held out, rather than unrecorded, according to the setting `completeness`.
        svg: The plot, as an <svg> element.
    """

    bins: pd.DataFrame
    held_out_fraction: float
    svg: str


def compute_reliability_diagram(run: Run) -> ReliabilityDiagram | None:
    """Bin the links that `run` proposes by probability, and look them up in the held-out splits.

    Args:
        run: A run whose model was not trained on the held-out triples, such as `Run.measured`.

    Returns:
        None if no triple is held out or no link is proposed.
    """
    held_out = torch.cat([run.triples[split] for split in HELD_OUT_SPLITS])
    if not len(held_out):
        return None
    # Otherwise the held-out triples would be filtered from the proposals as known answers.
    proposals = propose_links(run.state.without_splits(HELD_OUT_SPLITS))
    is_hit = isin_triples(proposals.triples, run.scorer.add_implied_triples(held_out)).numpy()
    links = pd.DataFrame({"probability": proposals.probabilities.numpy(), "is_hit": is_hit})
    bins = links.groupby(pd.cut(links["probability"], BIN_EDGES), observed=True).agg(
        link_count=("is_hit", "size"),
        mean_probability=("probability", "mean"),
        hit_rate=("is_hit", "mean"),
    )
    if bins.empty:
        return None
    unrecorded_count = len(run.facts) * (1 / run.settings.completeness - 1)
    held_out_fraction = len(held_out) / (len(held_out) + unrecorded_count)
    return ReliabilityDiagram(bins, held_out_fraction, _plot_reliability(bins, held_out_fraction))


def _plot_reliability(bins: pd.DataFrame, held_out_fraction: float) -> str:
    """Plot each bin's hit rate against its mean probability, with 95% intervals, as SVG.

    The two reference lines are perfect calibration if all true triples are recorded, and if only
    `held_out_fraction` of the true links can be hits.
    """
    # The Agresti-Coull interval, which is not empty at a hit rate of 0 or 1.
    adjusted_counts = bins["link_count"] + 4
    centres = (bins["hit_rate"] * bins["link_count"] + 2) / adjusted_counts
    margins = 2 * np.sqrt(centres * (1 - centres) / adjusted_counts)
    probabilities = bins["mean_probability"]
    with create_figure(4.6, 4.4) as figure:
        axes = figure.subplots()
        axes.plot([0, 1], [0, 1], color=_REFERENCE_COLOUR, label="If every true fact is recorded")
        axes.plot(
            [0, 1],
            [0, held_out_fraction],
            "--",
            color=_REFERENCE_COLOUR,
            label="If as complete as assumed",
        )
        axes.vlines(probabilities, centres - margins, centres + margins, color=COLOURS[4])
        axes.plot(probabilities, bins["hit_rate"], "o-", color=COLOURS[0], clip_on=False)
        axes.set(xlim=(0, 1), ylim=(0, 1), xlabel="Probability", ylabel="Found among the held-out")
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        figure.legend(loc="outside lower center")
        return render_svg(figure)
