"""The charts of the clusters' report."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from offstat.core.arrays import Flags, Floats, Ints
from offstat.results import charts
from offstat.results.charts import BLUE, GREY, ORANGE
from offstat.results.page import Chart
from offstat.series.clusters.preparing import Prepared
from offstat.series.clusters.tree import Tree

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_BRANCHES = 60
MOST_GAINS = 8
MOST_MEMBERS = 5
MOST_TIMES = 600
_CLEAR = {"color": "white", "pad": 0}


def dendrogram(tree: Tree, names: "pd.Index[str]", codes: Ints) -> Chart:
    """The last merges, each at its place in the order and marked with its gain."""
    shown = min(tree.leaves, MOST_BRANCHES if len(names) <= MOST_BRANCHES else 30)
    hidden, branch = tree.leaves - shown, tree.cut(shown)
    of_leaf = np.empty(tree.leaves, np.int64)
    of_leaf[tree.leaf] = branch
    order = list(dict.fromkeys(of_leaf[tree.leaf_order()].tolist()))
    commonest = [int(np.bincount(codes[branch == b]).argmax()) for b in order]
    labels = [
        f"{own[0] if len(own) == 1 else f'{len(own):,} series'} ({k + 1})"
        for own, k in zip((names[branch == b] for b in order), commonest, strict=True)
    ]

    def draw(axes: "Axes") -> None:
        places = [(0, float(row)) for row in np.argsort(order)[of_leaf]]
        forks: list[tuple[float, float]] = []
        for step, (left, right) in enumerate(tree.children.tolist()):
            (x0, y0), (x1, y1), x = places[left], places[right], max(step - hidden + 1, 0)
            places.append((x, (y0 + y1) / 2))
            if x:
                forks += [(x0, y0), (x, y0), (x, y1), (x1, y1), (np.nan, np.nan)]
            if x > max(shown - 1 - MOST_GAINS, 0):
                gain = f"{tree.gains[step]:+,.{int(abs(tree.gains[step]) < 10)}f}"
                axes.text(
                    x - 0.1, (y0 + y1) / 2, gain, size=9, ha="right", va="center", bbox=_CLEAR
                )
        axes.plot(*np.reshape(forks, (-1, 2)).T, color=GREY, linewidth=1)
        charts.label_rows(axes, labels, "Later merges →", "Series (cluster)", pitch=0.17)
        axes.set(xlim=(0, 1.06 * shown), xticks=[])
        axes.spines[["left", "bottom"]].set_visible(False)

    caption = (
        "The last merges are marked with their gains in log marginal likelihood. In brackets is "
        "the cluster in which most of a branch's series end up."
    )
    return charts.chart(draw, caption)


def scores(tree: Tree, chosen: int) -> Chart:
    """The score after each of the last merges."""
    score = np.append(0, tree.gains.cumsum())[::-1][: max(2 * chosen, 30)]

    def draw(axes: "Axes") -> None:
        axes.plot(np.arange(len(score)) + 1, score, "o-", color=BLUE, markersize=3)
        axes.axvline(chosen, color=ORANGE, linestyle="--", label="Clusters in the result")
        axes.set(xlabel="Clusters left", ylabel="Score (log likelihood)")
        axes.locator_params(axis="x", integer=True)
        axes.invert_xaxis()

    caption = "The score after each merge: the sum of the gains so far."
    return charts.chart(draw, caption, height=2.6)


def members(series: Prepared, fitted: Floats, is_member: Flags, chances: Floats, k: int) -> Chart:
    """A few of a cluster's series, from the most to the least certain, each on its own scale."""
    ranked = np.flatnonzero(is_member)[np.argsort(-chances[is_member], kind="stable")]
    chosen = ranked[np.linspace(0, len(ranked) - 1, min(len(ranked), MOST_MEMBERS)).astype(int)]
    times = series.times
    axis: Any = times.to_timestamp() if isinstance(times, pd.PeriodIndex) else times

    def draw(axes: "Axes") -> None:
        from matplotlib import dates

        for row, i in enumerate(chosen):
            last = np.flatnonzero(~np.isnan(series.values[i]))[-MOST_TIMES:]
            span, unit = slice(last[0], last[-1] + 1), 2.2 * series.moments.scale[i]
            for values, colour, width, name in (
                (series.values, GREY, 0.6, "Observed"),
                (fitted, BLUE, 1.2, "Fitted"),
            ):
                line = row - (values[i, span] - series.moments.centre[i]) / unit
                axes.plot(axis[span], line, color=colour, lw=width, label=None if row else name)
        top, bottom = axes.get_ylim()
        labels = [f"{series.names[i]} ({chances[i]:.2f})" for i in chosen]
        charts.label_rows(axes, labels, "Time", "Series (probability)", pitch=0.45)
        axes.set_ylim(bottom, top)
        if isinstance(axis, pd.DatetimeIndex):
            ticks = dates.AutoDateLocator(minticks=2, maxticks=6)  # type: ignore[no-untyped-call]
            words = dates.ConciseDateFormatter(ticks)  # type: ignore[no-untyped-call]
            axes.xaxis.set(major_locator=ticks, major_formatter=words)

    caption = (
        f"Cluster {k + 1}: {len(chosen)} of its {len(ranked):,} series with their probabilities, "
        "each on its own scale. Fitted values are one step ahead."
    )
    return charts.chart(draw, caption)
