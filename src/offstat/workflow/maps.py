"""The maps of risk and utility. Each takes the table of candidates, and numbers its rows."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from offstat.results import charts
from offstat.results.page import Chart

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_ROOM = np.array([26, 18])
"""How many numbers fit across a map, and up it."""


class Side(NamedTuple):
    """One axis: its column, its title, the limit on it, its scale, and its line's name."""

    column: str
    title: str
    limit: float | None = None
    scale: str = "linear"
    line: str = "limit"


def numbered(candidates: pd.DataFrame) -> pd.DataFrame:
    """The table with the numbers that the maps show."""
    return candidates.reset_index().set_axis(pd.RangeIndex(1, len(candidates) + 1, name="no."))


def risk_map(candidates: pd.DataFrame, disclosure: Side, discredit: Side) -> Chart:
    """The true risk against the believed one, in the regions of the paper's figure 1."""
    caption = "The risk of each candidate, by its number in the table. " + (
        "Region D meets both limits. In A an intruder would make claims that are mostly "
        "wrong, in C would be right without knowing it, and in B would be right and know it."
    ) * (disclosure.limit is not None and discredit.limit is not None)
    return charts.chart(
        lambda axes: _draw(axes, candidates, disclosure, discredit, "DCAB"), caption
    )


def utility_map(candidates: pd.DataFrame, sek: float | None, pdu: float | None) -> Chart:
    """The true utility against the believed one, in the regions of the paper's figure 2."""
    x = Side("sek", "How right analysts are (SEK)", sek, "symlog", "threshold")
    y = Side("pdu", "How sure analysts are (PDU)", pdu, "symlog", "threshold")
    caption = (
        "Utility, best at the top right. In region F analysts are right and sure, in G right but "
        "unsure, in E sure but wrong, and in H neither."
    )
    return charts.chart(lambda axes: _draw(axes, candidates, x, y, "HGEF"), caption)


def trade_off_map(candidates: pd.DataFrame, risk: Side) -> Chart:
    """Risk against the loss of utility, with the candidates that no other beats on both."""

    def draw(axes: "Axes") -> None:
        scored = candidates.dropna(subset=[risk.column, "distance"]).sort_values(risk.column)
        frontier = scored[scored["distance"] <= scored["distance"].cummin()]
        axes.step(
            frontier[risk.column],
            frontier["distance"],
            where="post",
            color=charts.GREY,
            lw=1,
            label="frontier",
        )
        _draw(
            axes,
            candidates,
            risk,
            Side("distance", "Loss (distance; 1.41 is none)", None, "log"),
            "",
        )

    caption = "Risk against loss. The choice is the lowest point that meets every limit."
    return charts.chart(draw, caption)


def _number(axes: "Axes", points: pd.DataFrame) -> None:
    """Write each point's number above it, and higher where another number is in the way."""
    axes.autoscale_view()
    places = points.to_numpy(np.float64)
    taken = np.empty((0, 2))
    spots = (axes.transScale + axes.transLimits).transform(places) * _ROOM
    for name, place, spot in zip(points.index, map(tuple, places), spots, strict=True):
        lines = 0
        while (np.abs(taken - spot - [0, lines]) < 1).all(axis=1).any():
            lines += 1
        taken = np.vstack([taken, spot + np.array([0, lines])])
        offset = (0, 8 + 9 * lines)
        axes.annotate(str(name), place, offset, textcoords="offset points", size=9, ha="center")


def _draw(axes: "Axes", candidates: pd.DataFrame, x: Side, y: Side, regions: str) -> None:
    from matplotlib import ticker

    points = numbered(candidates).dropna(subset=[x.column, y.column])
    kinds = (
        ("not safe", ~points["safe"], "x", charts.ORANGE, 36),
        ("safe", points["safe"] & ~points["chosen"], "o", charts.BLUE, 30),
        ("chosen", points["chosen"], "*", charts.INK, 170),
    )
    for label, rows, marker, colour, size in kinds:
        if rows.any():
            part = points[rows]
            axes.scatter(
                part[x.column], part[y.column], size, colour, marker=marker, label=label, zorder=3
            )
    for side, axis, line, scale in (
        (x, axes.xaxis, axes.axvline, axes.set_xscale),
        (y, axes.yaxis, axes.axhline, axes.set_yscale),
    ):
        if side.limit is not None:
            is_first = side is x or x.limit is None
            line(side.limit, color=charts.GREY, linestyle="--", lw=1, label=side.line * is_first)
        values = np.abs(points[side.column].to_numpy(np.float64))
        if side.scale != "linear" and values.size and values.max() > 10 * max(values.min(), 1):
            scale(side.scale)
            axis.set_minor_locator(ticker.NullLocator())
        axis.set_major_formatter(ticker.StrMethodFormatter("{x:,g}"))
        axis.set_label_text(side.title)
    axes.margins(0.12)
    if y.limit is None and not points[y.column].any():
        axes.set(ylim=(-0.1, 1), yticks=[0, 1])
    _number(axes, points[[x.column, y.column]].sort_values(x.column))
    if x.limit is not None and y.limit is not None:
        corners = ((0.02, 0.03), (0.97, 0.03), (0.02, 0.93), (0.97, 0.93))
        for letter, corner in zip(regions, corners, strict=False):
            axes.text(*corner, letter, transform=axes.transAxes, color=charts.GREY, weight="bold")
