"""Charts as inline SVG, in colours that colour-blind readers can tell apart.

An SVG holds the position of every point: draw only what the page's readers may see.
"""

import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from offstat.results.display import printable
from offstat.results.page import Chart

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BLUE, ORANGE, GREEN, GREY = "#0072b2", "#d55e00", "#009e73", "#707a84"
MOST_ROWS = 40
LONGEST_LABEL = 44

_STYLE = {
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e4e8ec",
    "legend.frameon": False,
    "savefig.dpi": 160,  # for the parts of a map that are drawn as pixels
    "svg.fonttype": "none",
    "text.parse_math": False,  # a label with dollar signs is text, not a formula
}


def chart(draw: Callable[["Axes"], None], caption: str, *, height: float = 3.8) -> Chart:
    """Let `draw` fill one pair of axes."""
    import matplotlib.style
    from matplotlib.figure import Figure

    text = io.StringIO()
    style = {**_STYLE, "svg.hashsalt": caption}
    with matplotlib.style.context(["default", style]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser supplies the font
        figure = Figure(figsize=(7.2, height), layout="constrained")
        draw(figure.add_subplot())
        metadata = dict.fromkeys(["Date", "Creator", "Format", "Type"])
        figure.savefig(text, format="svg", metadata=metadata)
    svg = text.getvalue()
    return Chart(svg[svg.index("<svg") :], caption)


def bars(labels: Sequence[str], series: Mapping[str, ArrayLike], axis: str, caption: str) -> Chart:
    """Horizontal bars: one row a label, with up to three series side by side."""
    labels = labels[:MOST_ROWS]

    def draw(axes: "Axes") -> None:
        thickness = 0.76 / len(series)
        for i, (name, values) in enumerate(series.items()):
            places = np.arange(len(labels)) + (i - (len(series) - 1) / 2) * thickness
            lengths = np.asarray(values)[:MOST_ROWS]
            axes.barh(places, lengths, thickness, label=name, color=(BLUE, ORANGE, GREEN)[i])
        if len(series) > 1:
            axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=len(series))
        label_rows(axes, labels, axis)

    return chart(draw, caption, height=0.8 + (0.1 + 0.16 * len(series)) * (len(labels) + 1))


def intervals(labels: Sequence[str], summary: pd.DataFrame, axis: str, caption: str) -> Chart:
    """The first rows of a summary as points with their intervals."""
    labels, summary = labels[:MOST_ROWS], summary.head(MOST_ROWS)

    def draw(axes: "Axes") -> None:
        places = np.arange(len(labels))
        axes.hlines(places, summary["lower"], summary["upper"], color=BLUE)
        axes.plot(summary["estimate"], places, "o", color=BLUE, markersize=4)
        label_rows(axes, labels, axis)

    return chart(draw, caption, height=1 + 0.22 * len(labels))


def shorten(label: str) -> str:
    """A label that leaves room for the chart."""
    label = printable(label)
    return label if len(label) <= LONGEST_LABEL else label[: LONGEST_LABEL - 1] + "…"


def label_rows(axes: "Axes", labels: Sequence[str], axis: str) -> None:
    """Name the rows of a horizontal chart, from the top, and its axis."""
    axes.set_yticks(range(len(labels)), [shorten(label) for label in labels])
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.set_xlabel(axis)
    axes.locator_params(axis="x", nbins=6)
    axes.grid(axis="x")
