"""The words and maps of a density's report."""

import math
from decimal import Decimal
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from offstat.core.errors import counted
from offstat.io.shapes import Shapes, geos
from offstat.io.table import Table
from offstat.results import maps
from offstat.results.display import number, percent
from offstat.results.page import Chart, Page, Part, Points, Section

if TYPE_CHECKING:
    from offstat.analyse.density.result import Density

EMPTY, FAINT = 0.001, 0.02
"""Parts of the average record's density, under which a map is white, and one of shares is."""
MOST_OUTLINES = 500
SKEWED = 100
"""Counts whose peak is so many times their mean get a logarithmic scale."""

_COUNTS = (
    "Whole cells or polygons keep their counts. The interval for a part of one allows for as much "
    "clustering within it as is seen among neighbouring ones."
)


def finding(fit: "Density") -> str:
    """What the hotspots hold, and what the services miss."""
    focus, (unit, name) = fit.focus, _unit(fit)
    spots = focus.hotspots()
    whose = f"the subgroup ({fit.subgroup_name})" if fit.surface.parts else "them"
    text = (
        f"From {fit.source}: about {percent(spots['estimate'].sum() / focus.surface.total)} of "
        f"{whose} are in {counted(len(spots), 'hotspot')}, on "
        f"{number(spots['area'].sum() / unit)} {name}."
    )
    if "services" in spots:
        lacking = int((spots["services"] == 0).sum())
        text += (
            f" Services are missing from {lacking} of them." if lacking else " Each has a service."
        )
    return " ".join([text, *fit.notes])


def located(spots: pd.DataFrame) -> pd.DataFrame:
    """With small coordinates spelt out: the usual three digits would not place a point."""
    if spots[["x", "y"]].abs().to_numpy().max() > 1000:
        return spots
    spelt = spots[["x", "y"]].map(lambda value: Decimal(f"{value:.7g}"))
    return spots.assign(x=spelt["x"], y=spelt["y"])


def named_targets(fit: "Density") -> pd.DataFrame:
    """The targets' totals, beside the first column that tells them apart."""
    assert fit.target is not None
    frame = fit.target.table.frame
    names = [n for n, x in frame.items() if x.dtype.kind != "f" and x.is_unique]
    names.sort(key=lambda name: frame[name].dtype.kind in "iu")
    index = pd.Index(frame[names[0]]) if names else pd.RangeIndex(1, len(frame) + 1, name="row")
    return fit.targets.set_axis(index)


def page(fit: "Density") -> Page:
    """The maps of the density and its uncertainty, then those of what else was asked for."""
    bands, (unit, name) = fit.bands(), _unit(fit)
    label, scale = f"Count per {name.replace('squares', 'square')}", fit.surface.total * unit
    widths = (bands["upper"] - bands["lower"]) / 2 * scale
    whole: list[Part] = [
        _image(fit, bands["density"] * scale, label, "The estimated density.", has_outlines=True),
        _image(fit, widths, label, "Its uncertainty: half the width of each point's 95% band."),
        fit.summary(),
    ]
    sections = [Section("Density", whole)]
    if fit.surface.parts:
        sections.append(Section(f"Subgroup: {fit.subgroup_name}", _subgroup(fit, bands, label)))
    sections.append(Section("Hotspots", _hotspots(fit)))
    if fit.target is not None:
        sections.append(Section("Totals for the target areas", _targets(fit, fit.target)))
    return Page(title="Density map", finding=finding(fit), sections=[*sections, _method(fit)])


def _subgroup(fit: "Density", bands: pd.DataFrame, label: str) -> list[Part]:
    own = fit.subgroup.grid["density"] * fit.subgroup.surface.total * _unit(fit)[0]
    is_seen = bands["density"] > FAINT * np.average(bands["density"], weights=bands["count"])
    widths = (bands["share_upper"] - bands["share_lower"]) / 2
    return [
        _image(fit, own, label, "The subgroup's density."),
        _image(
            fit,
            100 * bands["share"].where(is_seen),
            "Share (%)",
            "The subgroup's share. Places with hardly anyone are white.",
        ),
        _image(
            fit,
            100 * widths.where(is_seen),
            "Percentage points",
            "Its uncertainty: half the width of each point's 95% band.",
        ),
    ]


def _hotspots(fit: "Density") -> list[Part]:
    focus, (unit, name) = fit.focus, _unit(fit)
    spots, metres = focus.hotspots(), fit.ground.plane.metres
    held = "the area asked for" if fit.extent.mass is None else percent(fit.extent.mass)
    text = (
        f"The densest places that hold {held} of the {'subgroup' if fit.surface.parts else 'map'}. "
        f"x and y are a hotspot's peak, its area is in {name}, and the estimate is its count."
    )
    caption = "How often each place is in a hotspot, over maps that the data also allow."
    spots["area"] /= unit
    if fit.services is not None:
        text += f" Distances are in {'km' if metres else 'the units of the coordinates'}."
        caption += " Dots are services."
        spots["nearest_service"] *= metres / 1000 if metres else 1
    chances = focus.bands()["p_hotspot"]
    chart = _image(fit, chances, "Probability", caption, has_outlines=True, has_services=True)
    return [text, chart, located(spots)]


def _targets(fit: "Density", target: Shapes) -> list[Part]:
    totals = fit.targets
    widths = (totals["upper"] - totals["lower"]) / 2
    off = "Off the map"
    return [
        _COUNTS,
        maps.shaded(target, totals["estimate"], "Count", "The estimated counts.", missing=off),
        maps.shaded(target, widths, "Count", "Half the width of each 95% interval.", missing=off),
        named_targets(fit),
    ]


def _method(fit: "Density") -> Section:
    raster, plane = fit.ground.zones.raster, fit.ground.plane
    lengths = plane.lengths((raster.origin + raster.corner)[1:] / 2)[0] * (plane.metres or 1)
    unit = " m" if plane.metres else ""
    x, y = map(number, np.sqrt(np.diag(fit.bandwidth)) * lengths)
    width, height = map(number, raster.pixel * lengths)
    points = [
        f"The kernel's standard deviations are {x} and {y}{unit}, on pixels of {width} by "
        f"{height}{unit}. Finer detail than a cell or polygon cannot be recovered.",
        "The bands allow for sampling and for clustering within cells or polygons. They hold for "
        "each point alone, and for the density as smoothed.",
    ]
    if fit.ground.land is None:
        points.append("No boundary was given, so some density lies beyond any coast or border.")
    return Section("Method", [Points(points)])


def _unit(fit: "Density") -> tuple[float, str]:
    """A unit of area that suits the map: its size in the plane's own, and its name."""
    if metres := fit.ground.plane.metres:
        return (1000 / metres) ** 2, "km²"
    raster = fit.ground.zones.raster
    side = 10.0 ** math.floor(math.log10(np.sqrt(np.prod(raster.corner - raster.origin)) / 8))
    return side**2, "square units" if side == 1 else f"squares of side {side:,.12g}"


def _image(
    fit: "Density",
    values: "pd.Series[float]",
    label: str,
    caption: str,
    *,
    has_outlines: bool = False,
    has_services: bool = False,
) -> Chart:
    """A column of the grid, cut to where there is something to see."""
    ground, raster = fit.ground, fit.ground.zones.raster
    picture = np.full(raster.size, np.nan)
    picture[values.index] = values
    is_shown = ground.inhabited > 0
    if ground.land is None:
        surface = fit.surface.fit.surface
        is_shown = surface > EMPTY * np.average(surface, weights=surface)
    picture[~is_shown.ravel()] = np.nan
    places = np.argwhere(is_shown)
    low, high = places.min(axis=0), places.max(axis=0) + 1
    scale = ground.plane.lengths((raster.origin + raster.corner)[1:] / 2)[0]
    (left, bottom), (right, top) = (raster.origin + np.array([low, high]) * raster.pixel) * scale
    outlines = None
    if has_outlines and ground.land is not None and len(ground.land) <= MOST_OUTLINES:
        lines = geos().transform(ground.land, lambda points: points * scale)
        outlines = Shapes(Table.of(pd.DataFrame()), lines)
    return maps.image(
        picture.reshape(raster.shape)[low[0] : high[0], low[1] : high[1]].T,
        (left, right, bottom, top),
        label,
        caption,
        log=label.startswith("Count") and values.max() > SKEWED * np.nanmean(picture),
        outlines=outlines,
        points=fit.services * scale if has_services and fit.services is not None else None,
    )
