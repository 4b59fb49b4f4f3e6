"""The plot of a run's learning curves."""

from typing import Any

from matplotlib.ticker import MaxNLocator

from gnnlit.utils.charts import COLOURS, create_figure, render_svg

_METRIC_TITLES = {"loss": "Training loss", "valid_mrr": "Validation MRR"}
_MAX_MARKER_COUNT = 40


def plot_learning_curves(history: list[dict[str, Any]], best_epoch: int) -> str:
    """Plot the loss and the validation MRR by epoch, and return an <svg> element.

    Args:
        history: One record per epoch. A metric that no record has gets no subplot.
        best_epoch: The epoch to mark with a vertical line.
    """
    metric_names = [name for name in _METRIC_TITLES if any(name in record for record in history)]
    with create_figure(10, 3) as figure:
        subplots = figure.subplots(1, len(metric_names), squeeze=False)[0]
        for axes, name, colour in zip(subplots, metric_names, COLOURS, strict=False):
            epochs = [record["epoch"] for record in history if name in record]
            values = [record[name] for record in history if name in record]
            marker = "o" if len(epochs) <= _MAX_MARKER_COUNT else ""
            axes.plot(epochs, values, color=colour, marker=marker, markersize=4)
            axes.axvline(best_epoch, color="#66707c", linestyle=":")
            axes.set(title=_METRIC_TITLES[name], xlabel="Epoch")
            axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        return render_svg(figure)
