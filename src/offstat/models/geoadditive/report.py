"""The report: fixed effects, curves with their bands, maps of effects and of probabilities."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from offstat.core.errors import listing
from offstat.models.geoadditive.families import SCALES
from offstat.results import charts, maps
from offstat.results.page import Chart, Page, Part, Points, Section
from offstat.results.posterior import Posterior

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from offstat.models.geoadditive.result import Geoadditive

_CLASSES = ("Negative at 95%", "Negative at 80%", "Neither", "Positive at 80%", "Positive at 95%")
_PARTS = {
    "total": "The total effect is what the data determine best.",
    "structured": "The structured effect is the part that an area shares with its neighbours.",
    "unstructured": "The unstructured effect is the part that is the area's own.",
}


def page(result: "Geoadditive") -> Page:
    """The whole report."""
    outcome, layout = result.fit.model.outcome, result.fit.layout
    axis = f"Effect on {SCALES.get(outcome.family, outcome.name)}"
    summary, count = result.summary(), len(layout.reported())
    fixed: list[Part] = [summary.iloc[:count]]
    if layout.has_effect_coding:
        fixed.append("Each level is set against the mean of its category's levels.")
    elif layout.references:
        fixed.append(f"The levels are set against {listing(layout.references, 50)}.")
    sizes: list[Part] = [_SIZES, summary.iloc[count:]] if len(summary) > count else []
    return Page(
        title=f"Geoadditive model of {outcome.name}",
        finding=result.finding(),
        sections=[
            Section("Fixed effects", fixed),
            Section("Curves", [_curve(result, name, axis) for name in layout.curves]),
            *_areas(result, axis),
            Section("Sizes of the parts", sizes),
            Section("The fit", [_criteria(result), Points(_method(result))]),
            Section("Total effects by area", [result.areas] if result.parts else []),
        ],
    )


def _curve(result: "Geoadditive", name: str, axis: str) -> Chart:
    wide, narrow = result.curves[name], result.curve(name, level=0.8)

    def draw(axes: "Axes") -> None:
        axes.axhline(0, color=charts.GREY, linewidth=0.8)
        for band in wide, narrow:
            charts.band(axes, band["x"], band["lower"], band["upper"])
        axes.plot(wide["x"], wide["estimate"], color=charts.BLUE)
        axes.set(xlabel=name, ylabel=axis)
        axes.margins(x=0)
        axes.grid(axis="y")

    caption = f"The effect of {name}, centred on the rows, with pointwise 80% and 95% bands."
    return charts.chart(draw, caption, height=2.8)


def _areas(result: "Geoadditive", axis: str) -> list[Section]:
    if result.geography.areas is None:
        return []
    sections: list[Section] = []
    shapes = result.layers().get("areas")
    for part in ("total", *result.parts) if len(result.parts) > 1 else result.parts:
        table = result.area_effects(part)
        parts: list[Part] = [_PARTS[part]]
        if shapes is not None:
            classes = (table["sign_80"] + table["sign_95"] + 2).to_numpy()
            parts += [
                maps.shaded(shapes, table["estimate"], axis, f"The {part} effect.", centre=0),
                maps.classed(shapes, classes, _CLASSES, f"Where the {part} effect's {_EXCLUDES}"),
            ]
        elif not sections:
            parts.append(_extremes(table, axis))
        parts.append(_tally(table))
        sections.append(Section(f"Areas: {part} effect", parts))
    return sections


def _extremes(table: pd.DataFrame, axis: str) -> Chart:
    shown, half = table.sort_values("estimate"), charts.MOST_ROWS // 2
    caption = "Effects and 95% intervals. For maps, give polygons as neighbours."
    if len(shown) > 2 * half:
        shown = pd.concat([shown.head(half), shown.tail(half)])
        caption = f"The {half} lowest and highest areas. {caption}"
    return charts.intervals(list(map(str, shown.index)), shown, axis, caption, rows="Area")


def _tally(table: pd.DataFrame) -> pd.DataFrame:
    counts = [np.bincount(table[name] + 1, minlength=3) for name in ("sign_80", "sign_95")]
    index = pd.Index(["80%", "95%"], name="areas, by interval")
    return pd.DataFrame(counts, index, ["negative", "neither", "positive"])


def _criteria(result: "Geoadditive") -> pd.DataFrame:
    found = result.criteria
    rows = [[f"{found[name]:,.1f}", f"{found[f'p_{name}']:,.1f}"] for name in ("dic", "waic")]
    index = pd.Index(["DIC", "WAIC"], name="criterion")
    return pd.DataFrame(rows, index, ["value (lower is better)", "effective parameters"])


def _method(result: "Geoadditive") -> list[str]:
    if result.posterior is None:
        return ["This is the fit at the mode: its intervals take the variances as known."]
    scalars = {name: x for name, x in result.posterior.draws.items() if x.ndim == 2}
    checks = Posterior(scalars).diagnostics()
    priors = "half-t priors on the sizes of the parts"
    if result.fit.model.has_paper_priors:
        priors = "the paper's inverse gamma priors, which depend on the outcome's units"
    return [
        f"The posterior has {priors}.",
        f"Its {result.fit.size:,} draws are worth at least {checks['ess_bulk'].min():,.0f} "
        f"independent ones for each fixed effect and size. R-hat is {checks['rhat'].max():.3f} at "
        "most.",
    ]


_EXCLUDES = "80% and 95% intervals leave out zero."
_SIZES = (
    "Each is a typical standard deviation, on the scale of the effects. A curve's is that of its "
    "departure from a straight line, or for a first-order walk from a constant."
)
