"""The charts of `usual_intake`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from offstat.models.intake.groups import Analysis, Group
from offstat.results.charts import BLUE, GREY, ORANGE, band

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BARS, CURVES = 40, 200
MEANINGS = {
    "within_share": "Share of the variance that is within people",
    "sd_log_variance": "Spread of people's log error variances",
    "sd_chance": "Spread of people's log odds of eating",
    "correlation": "Correlation of the chance of eating and the amount",
}


def distribution(group: Group, intake: str, limits: Sequence[float], axes: "Axes") -> None:
    """A histogram of first recalls, under the usual intakes' shares of the same bars."""
    days, weights = group.first_days()
    usual = [group.estimate("p5"), group.estimate("p95")]
    low, high = np.quantile(np.append(days, usual), [0.005, 0.98])
    edges = np.linspace(
        low if low > high / 2 else 0, max(high, 1.2 * usual[1] - 0.2 * low), BARS + 1
    )
    bars = 100 * np.histogram(days, edges, weights=weights)[0]
    curves = 100 * np.diff(group.below(edges, max(len(group.figures) // CURVES, 1)))
    lower, middle, upper = np.quantile(curves, [0.025, 0.5, 0.975], axis=0)
    centres = (edges[1:] + edges[:-1]) / 2
    axes.stairs(bars, edges, fill=True, color=GREY, alpha=0.35, label="One day")
    band(axes, centres, lower, upper)
    axes.plot(centres, middle, color=BLUE, label="Usual intake")
    for place, limit in enumerate(x for x in limits if edges[0] < x < edges[-1]):
        axes.axvline(limit, color=ORANGE, linestyle="--", label=None if place else "Limit")
    if bars[0] > (top := 1.5 * max(upper.max(), bars[1:].max())):
        axes.annotate(f" {bars[0]:.0f}% of days", (edges[1], 0.95 * top), color=GREY)
        axes.set_ylim(0, top)
    axes.set(xlabel=intake, ylabel="People in each bar (%)", xlim=edges[[0, -1]])


def dose_response(group: Group, intake: str, outcome: str, axes: "Axes") -> None:
    """The fitted risk, beside that which the raw recalls suggest."""
    assert group.analysis.disease is not None
    intakes, risks = group.risks()
    naive = np.median(group.analysis.disease.plugged["mean_recall"], axis=0, keepdims=True)
    lower, middle, upper = 100 * np.quantile(risks, [0.025, 0.5, 0.975], axis=0)
    band(axes, intakes, lower, upper)
    axes.plot(intakes, middle, color=BLUE, label="Usual intake, with its 95% band")
    axes.plot(intakes, 100 * group.risks(naive)[1][0], "--", color=ORANGE, label="Mean recall")
    axes.set(xlabel=intake, ylabel=f"People with {outcome} (%)", ylim=(0, None))


def prior_and_posterior(analysis: Analysis, name: str, axes: "Axes") -> None:
    """A borrowed parameter's two densities."""
    model, place = analysis.model, analysis.model.names.index(name)
    mean, sd = model.borrowed[name]
    free = np.tile(model.free(analysis.points[0]), (400, 1))
    free[:, place] = np.linspace(mean - 4 * sd, mean + 4 * sd, len(free))
    points = model.natural(free)
    values, prior = points[:, place], special.softmax(model.log_prior(points))
    prior /= np.trapezoid(prior, values)
    shown = prior > prior.max() / 200
    draws = analysis.points[:, place]
    axes.hist(
        draws, 30, density=True, histtype="stepfilled", color=BLUE, alpha=0.4, label="Posterior"
    )
    axes.plot(values[shown], prior[shown], color=ORANGE, label="Prior")
    axes.set(xlabel=MEANINGS[name], ylabel="Density", yticks=[])
