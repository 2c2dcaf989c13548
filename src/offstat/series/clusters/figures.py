"""The charts of the clusters' report."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from offstat.core.arrays import Flags, Floats, Ints
from offstat.results import charts
from offstat.results.charts import BLUE, GREEN, GREY, ORANGE
from offstat.results.page import Chart
from offstat.series.clusters.preparing import Prepared
from offstat.series.clusters.tree import Tree

if TYPE_CHECKING:
    from matplotlib.axes import Axes

COLOURS = (BLUE, ORANGE, GREEN, "#cc79a7", "#e69f00", "#56b4e9", "#000000")
MOST_BRANCHES = 60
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
        f"{charts.shorten(own[0]) if len(own) == 1 else f'{len(own):,} series'} ({k + 1})"
        for own, k in zip((names[branch == b] for b in order), commonest, strict=True)
    ]

    def draw(axes: "Axes") -> None:
        places = [(0, float(row)) for row in np.argsort(order)[of_leaf]]
        for step, (left, right) in enumerate(tree.children.tolist()):
            (x0, y0), (x1, y1), x = places[left], places[right], max(step - hidden + 1, 0)
            places.append((x, (y0 + y1) / 2))
            if x:
                axes.plot([x0, x, x, x1], [y0, y0, y1, y1], color=GREY, linewidth=1)
                gain = f"{tree.gains[step]:+,.{int(abs(tree.gains[step]) < 10)}f}"
                axes.text(
                    x - 0.1, (y0 + y1) / 2, gain, size=7, ha="right", va="center", bbox=_CLEAR
                )
        axes.set_yticks(range(shown), labels, fontsize=8)
        for label, k in zip(axes.get_yticklabels(), commonest, strict=True):
            label.set_color(COLOURS[k % len(COLOURS)])
        axes.set(
            xlim=(0, 1.06 * shown), ylim=(shown - 0.4, -0.8), xticks=[], xlabel="Later merges →"
        )
        axes.tick_params(length=0)
        axes.spines[["left", "bottom"]].set_visible(False)

    caption = (
        "Each merge is marked with its gain in log marginal likelihood. In brackets is the cluster "
        "in which most of a branch's series end up."
    )
    return charts.chart(draw, caption, height=1 + 0.16 * shown)


def scores(tree: Tree, chosen: int) -> Chart:
    """The score after each of the last merges."""
    score = np.append(0, tree.gains.cumsum())[::-1][: max(2 * chosen, 30)]

    def draw(axes: "Axes") -> None:
        axes.plot(np.arange(len(score)) + 1, score, "o-", color=BLUE, markersize=3)
        axes.axvline(chosen, color=ORANGE, linestyle="--", label="Clusters in the result")
        axes.set(xlabel="Clusters left", ylabel="Score")
        axes.locator_params(axis="x", integer=True)
        axes.invert_xaxis()
        axes.legend()

    caption = "The score after each merge: the sum of the gains so far."
    return charts.chart(draw, caption, height=2.6)


def members(series: Prepared, fitted: Floats, is_member: Flags, chances: Floats, k: int) -> Chart:
    """A few of a cluster's series, from the most to the least certain, each on its own scale."""
    ranked = np.flatnonzero(is_member)[np.argsort(-chances[is_member], kind="stable")]
    chosen = ranked[np.linspace(0, len(ranked) - 1, min(len(ranked), MOST_MEMBERS)).astype(int)]
    times = series.times
    axis: Any = times.to_timestamp() if isinstance(times, pd.PeriodIndex) else times

    def draw(axes: "Axes") -> None:
        for row, i in enumerate(chosen):
            last = np.flatnonzero(~np.isnan(series.values[i]))[-MOST_TIMES:]
            span, unit = slice(last[0], last[-1] + 1), 2.2 * series.moments.scale[i]
            for values, colour, name in (
                (series.values, GREY, "Observed"),
                (fitted, COLOURS[k % len(COLOURS)], "Fitted"),
            ):
                line = (values[i, span] - series.moments.centre[i]) / unit - row
                axes.plot(axis[span], line, color=colour, linewidth=1, label=None if row else name)
        labels = [f"{charts.shorten(series.names[i])} ({chances[i]:.2f})" for i in chosen]
        axes.set_yticks(-np.arange(len(chosen)), labels)
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2)

    caption = (
        f"Cluster {k + 1}: {len(chosen)} of its {len(ranked):,} series with their probabilities, "
        "each on its own scale. Fitted values are one step ahead."
    )
    return charts.chart(draw, caption, height=0.9 + 0.55 * len(chosen))
