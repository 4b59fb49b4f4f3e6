"""The Matplotlib style of every plot. Labels are plain text, never parsed as mathtext."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import matplotlib.style
from matplotlib.figure import Figure

from gnnlit.utils.escaping import escape_control_characters
from gnnlit.utils.names import get_local_name

# Paul Tol's colours, which stay apart under the common kinds of colour blindness.
COLOURS = ("#0077bb", "#ee7733", "#009988", "#cc3311", "#33bbee", "#aa3377", "#999933", "#332288")

_STYLE = {
    "text.parse_math": False,
    "svg.fonttype": "none",  # the viewer's fonts know more scripts than matplotlib's own
    "svg.hashsalt": "gnnlit",
    "font.size": 10,
    "axes.titlelocation": "left",
    "axes.titlesize": 11,
    "axes.titleweight": "bold",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9aa3ad",
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8ebef",
    "legend.frameon": False,
}


@contextmanager
def create_figure(width: float, height: float) -> Iterator[Figure]:
    """Yield a figure of `width` by `height` inches. Draw and save it inside the block."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield Figure(figsize=(width, height), layout="constrained")


def render_svg(figure: Figure) -> str:
    """Render `figure` as an inline <svg> element. Call it inside the `create_figure` block."""
    buffer = io.StringIO()
    empty_metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
    figure.savefig(buffer, format="svg", metadata=empty_metadata)
    document = buffer.getvalue()
    return document[document.index("<svg") :]


def truncate_label(name: str, max_length: int = 32) -> str:
    """Shorten `name` to its last `max_length` characters, where paths and IRIs differ."""
    text = escape_control_characters(get_local_name(name))
    return text if len(text) <= max_length else "…" + text[1 - max_length :]
