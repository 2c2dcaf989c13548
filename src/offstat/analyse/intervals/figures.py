"""The charts of the report on answers and ranges."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from offstat.analyse.intervals.answers import Answers
from offstat.core.arrays import Floats
from offstat.results import charts
from offstat.results.page import Chart
from offstat.results.words import words

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_RESPONDENTS = 60
ROW = 4
"""The height of an estimator's row, in respondents' rows."""


def beside(
    answers: Answers, values: Floats, ours: "pd.Series[float]", others: pd.DataFrame, name: str
) -> list[Chart]:
    """Respondents at evenly spaced ranks above the estimators, and then the estimators alone."""
    count = min(len(values), MOST_RESPONDENTS)
    chosen = np.argsort(values)[((np.arange(count) + 0.5) * len(values) / count).astype(int)]
    some, amounts = answers.take(chosen), values[chosen]
    others = others.set_axis(others.index.get_level_values(-1))[list(ours.index)]
    table = pd.concat([ours.to_frame().T, others.dropna(how="all")]).rename(index=words)

    def draw(axes: "Axes") -> None:
        rows = (np.arange(count) + 0.5) * MOST_RESPONDENTS / count
        places, is_open = -ROW * (1.5 + np.arange(len(table))), some.is_open
        axes.hlines(rows, some.lower, some.upper, color=charts.GREY, linewidth=1, label="Bounds")
        axes.hlines(rows[is_open], some.lower[is_open], amounts[is_open], charts.GREY, "dotted")
        axes.plot(some.point, rows, "o", color=charts.BLUE, markersize=3, label="Answer")
        if (placed := ~some.has_point).any():
            axes.plot(amounts[placed], rows[placed], "|", color=charts.INK, mew=2, label="Placed")
        colours = [charts.ORANGE] + [charts.INK] * (len(table) - 1)
        axes.hlines(places, table["lower"], table["upper"], colors=colours)
        axes.scatter(table["estimate"], places, 12, colours)
        axes.axvline(ours["estimate"], color=charts.ORANGE, linewidth=0.8, zorder=0)
        axes.axhline(-ROW / 2, color=charts.GREY, linewidth=0.5)
        axes.set_yticks([MOST_RESPONDENTS / 2, *places], ["Respondents", *table.index])
        axes.set(xlabel=name, ylabel="Estimators, and respondents by rank")

    caption = f"{name}: {count} of {len(values):,} respondents, at evenly spaced ranks."
    closer = charts.intervals(
        list(table.index), table, name, "The same estimators, on a finer scale.", rows="Estimator"
    )
    return [charts.chart(draw, caption, height=4.8), closer]


def positions(answers: Answers, mean: float) -> Chart:
    """Where answers lie between their bounds."""
    some = answers.take(answers.shows_position)
    place, shares = (some.point - some.lower) / some.width, some.weights / some.weights.sum()

    def draw(axes: "Axes") -> None:
        edges = np.linspace(-0.025, 1.025, 22).tolist()
        axes.hist(place, edges, weights=100 * shares, color=charts.BLUE, rwidth=0.9)
        axes.axvline(mean, color=charts.ORANGE, label=f"Mean, weighted by width: {mean:.0%}")
        axes.set_xticks([0, 0.5, 1], ["Lower bound", "Mid-point", "Upper bound"])
        axes.set(xlabel="Place of the answer", ylabel="Answers (%)")

    return charts.chart(draw, "Where answers lie within their bounds.", height=2.8)
