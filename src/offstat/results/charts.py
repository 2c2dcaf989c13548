"""Charts as inline SVG, in colours that colour-blind readers can tell apart.

An SVG holds the position of every point: draw only what the page's readers may see.
"""

import html
import io
import textwrap
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from offstat.results.display import number, printable
from offstat.results.page import Chart

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis

BLUE, ORANGE, INK, SKY, YELLOW = "#0072b2", "#d55e00", "#1d2329", "#56b4e9", "#f0b400"
GREY, FAINT = "#808080", "#e4e8ec"
SERIES = (BLUE, ORANGE, INK, SKY, YELLOW)
"""With grey, any two are 20 apart in CAM02-UCS under deuteranopia, protanopia or tritanopia."""
ORDERED = "viridis_r"
"""The scale for many lines that have an order."""
MOST_ROWS = 40
LONGEST_LABEL = 48
WIDTH = 5.4
"""In inches: narrow enough for the text to be read on a phone. Wider pages enlarge the chart."""
LETTERS = 13
"""How many fit in an inch."""
ROW_LETTERS = 26

_STYLE = {
    "font.size": 10,
    "font.sans-serif": ["DejaVu Sans"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-6, 15),
    **dict.fromkeys(["text.color", "axes.labelcolor", "axes.edgecolor"], INK),
    **dict.fromkeys(["xtick.color", "ytick.color"], INK),
    "grid.color": FAINT,
    "legend.frameon": False,
    "legend.columnspacing": 1.2,
    "legend.handletextpad": 0.5,
    "figure.dpi": 200,  # for the parts of a map that are drawn as pixels
    "svg.fonttype": "none",
    "text.parse_math": False,  # a label with dollar signs is text, not a formula
}


def chart(draw: Callable[["Axes"], None], caption: str, *, height: float = 3.2) -> Chart:
    """Let `draw` fill one pair of axes and name them. What it gives a label goes in the key."""
    import matplotlib.style
    from matplotlib.backends.backend_svg import FigureCanvasSVG
    from matplotlib.figure import Figure

    text = io.StringIO()
    style = {**_STYLE, "svg.hashsalt": caption}
    with matplotlib.style.context(["default", style]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser supplies the font
        figure = Figure(figsize=(WIDTH, height), layout="constrained")
        draw(axes := figure.add_subplot())
        words = html.escape(_in_words(axes))
        _tidy(axes.xaxis, WIDTH * (0.65 if axes.yaxis_inverted() else 0.8))
        _tidy(axes.yaxis, figure.get_figheight() - 0.6)
        key(axes, axes.get_legend_handles_labels()[0])
        metadata = dict.fromkeys(["Date", "Creator", "Format", "Type"])
        canvas: Any = FigureCanvasSVG(figure)
        canvas.print_svg(text, metadata=metadata)  # savefig would draw it twice
    svg = text.getvalue().partition("<svg")[2].replace("'DejaVu Sans', ", "")
    return Chart(f'<svg class="chart" role="img" aria-label="{words}"{svg}', caption)


def bars(
    labels: Sequence[str], series: Mapping[str, ArrayLike], axis: str, caption: str, *, rows: str
) -> Chart:
    """Horizontal bars: one row a label, with one series or two. `rows` says what the labels are."""
    labels = labels[:MOST_ROWS]

    def draw(axes: "Axes") -> None:
        thickness, is_pair = 0.8 / len(series), len(series) > 1
        for i, (name, values) in enumerate(series.items()):
            places = np.arange(len(labels)) + (i - (len(series) - 1) / 2) * thickness
            lengths = np.asarray(values, np.float64)[:MOST_ROWS]
            look: dict[str, Any] = {"hatch": "///" * i, "edgecolor": "white", "linewidth": 0}
            drawn = axes.barh(
                places, lengths, thickness, label=name * is_pair, facecolor=SERIES[i], **look
            )
            axes.bar_label(drawn, [number(x) for x in lengths], padding=3)
        axes.margins(x=0.18)
        label_rows(axes, labels, axis, rows, pitch=0.08 + 0.17 * len(series))

    return chart(draw, caption)


def intervals(
    labels: Sequence[str], summary: pd.DataFrame, axis: str, caption: str, *, rows: str
) -> Chart:
    """The first rows of a summary as points with their intervals. `rows` says what they are."""
    labels, summary = labels[:MOST_ROWS], summary.head(MOST_ROWS)

    def draw(axes: "Axes") -> None:
        places = np.arange(len(labels))
        axes.hlines(places, summary["lower"], summary["upper"], color=BLUE)
        axes.plot(summary["estimate"], places, "o", color=BLUE, markersize=4)
        if summary["lower"].min() < 0 < summary["upper"].max():
            axes.axvline(0, color=GREY, linewidth=0.8, zorder=1)
        label_rows(axes, labels, axis, rows)

    return chart(draw, caption)


def band(
    axes: "Axes", x: ArrayLike, lower: ArrayLike, upper: ArrayLike, colour: str = BLUE
) -> None:
    """Shade an interval along a line. Bands that overlap are darker."""
    axes.fill_between(x, lower, upper, color=colour, alpha=0.2, linewidth=0)


def key(axes: "Axes", handles: Sequence[Any]) -> None:
    """Name these marks above the chart, where the names can hide nothing."""
    if handles:
        names = [shorten(str(x.get_label())) for x in handles]
        sizes, room = [len(name) + 6 for name in names], WIDTH * LETTERS
        across = len(names) if sum(sizes) < room else max(int(room // max(sizes)), 1)
        axes.figure.legend(handles, names, loc="outside upper center", ncols=across)


def shorten(label: str) -> str:
    """A label that leaves room for the chart."""
    label = printable(label)
    return label if len(label) <= LONGEST_LABEL else label[: LONGEST_LABEL - 1] + "…"


def folded(label: str, letters: float, lines: int = 2) -> str:
    """A label on a few lines of so many letters. One that is too long loses its middle."""
    label, width = printable(label), max(int(letters), 12)
    if max(map(len, label.split()), default=0) > width:
        label = label.replace("_", " ")
    parts = textwrap.wrap(label, width)
    if len(parts) > lines:
        parts[lines - 1 :] = ["…" + label[1 - width :]]
    return "\n".join(parts)


def label_rows(
    axes: "Axes", labels: Iterable[str], axis: str, rows: str, *, pitch: float = 0.2
) -> None:
    """Name a horizontal chart's rows, from the top, and both axes. A row gets `pitch` inches."""
    names = [folded(label, ROW_LETTERS) for label in labels]
    pitch = max(pitch, 0.35 * any("\n" in name for name in names))
    has_key = bool(axes.get_legend_handles_labels()[0])
    height = max(0.75 + pitch * len(names), 1.4) + 0.35 * has_key
    axes.figure.set_figheight(height)  # type: ignore[union-attr]
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel=axis, ylabel=rows, ylim=(len(names) - 0.4, -0.6))
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x")


def _tidy(axis: "Axis", inches: float) -> None:
    """Fit an axis's name and numbers to its length, with commas in numbers that are not years."""
    from matplotlib import ticker

    name, largest = axis.label.get_text(), np.abs(axis.get_view_interval()).max()
    if type(axis.get_major_formatter()) is ticker.ScalarFormatter and largest >= 2500:
        unit, words = (1e6, " (millions)") if largest >= 2e6 else (1, "")
        axis.set_major_formatter(lambda x, _: f"{x / unit + 0.0:,.12g}".replace("-", "\u2212"))
        name, largest = name + words, largest / unit
    axis.label.set_text(folded(name, LETTERS * inches, 3))
    if axis is axis.axes.xaxis and isinstance(
        ticks := axis.get_major_locator(), ticker.AutoLocator
    ):
        letters = len(f"{largest:,.0f}" if largest >= 10 else f"{largest:.2g}")
        ticks.set_params(nbins=int(np.clip(LETTERS * inches / (letters + 3), 2, 7)))


def _in_words(axes: "Axes") -> str:
    """For readers who cannot see the chart. Its caption follows it."""
    if axes.axison:
        return f"Chart. Across: {axes.get_xlabel()}. Up: {axes.get_ylabel()}."
    scales = [" ".join(bar.get_ylabel().split()) for bar in axes.figure.axes[1:]]
    return f"Map, shaded by: {scales[0]}." if scales else "Map."
