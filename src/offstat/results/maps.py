"""Maps as inline SVG, in colours that colour-blind readers can tell apart.

A map shows every value and point that it is given: draw only what the page's readers may see.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from offstat.core.arrays import Floats, Ints
from offstat.io.projections import on_one_plane
from offstat.io.shapes import Geometries, Shapes, geos
from offstat.results.charts import FAINT, GREY, INK, LETTERS, ORANGE, chart, folded, key
from offstat.results.display import number
from offstat.results.page import Chart

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SEQUENTIAL, DIVERGING = "YlGnBu", "PuOr_r"
STEPS = ("#542788", "#b2abd2", "#f7f7f7", "#fdb863", "#b35806")
"""Five classes of the diverging scale, from low to high."""
MOST_VERTICES = 8_000
"""A layer with more is drawn as pixels, which keeps the page small."""


def shaded(
    shapes: Shapes,
    values: ArrayLike,
    label: str,
    caption: str,
    *,
    centre: float | None = None,
    log: bool = False,
    missing: str = "No value",
    outlines: Shapes | None = None,
    points: Shapes | None = None,
) -> Chart:
    """Polygons shaded by a value. NaN is hatched in grey, and called `missing` in the key.

    The colours diverge from `centre` if there is one. `log` suits skewed values, zeros included.
    """
    given = {"base": shapes, "outlines": outlines, "points": points}
    present = {name: layer for name, layer in given.items() if layer is not None}
    layers = dict(zip(present, on_one_plane(*present.values()), strict=True))
    geometry, numbers = layers["base"].geometry, np.asarray(values, np.float64)
    known = np.isfinite(numbers)

    def fill(axes: "Axes") -> Any:
        from matplotlib.patches import Patch

        edge = _edge(geometry)
        if not known.all():
            blank: dict[str, Any] = {"facecolor": FAINT, "hatch": "////", **edge}
            _polygons(axes, geometry[~known], **blank)
            key(axes, [Patch(label=missing, **blank)])
        colours = _colours(numbers[known], centre, log)
        return _polygons(axes, geometry[known], array=numbers[known], **colours, **edge)

    left, bottom, right, top = geos().total_bounds(geometry)
    extra = (layers.get("outlines"), layers.get("points"))
    return _map(fill, (left, right, bottom, top), label, caption, *extra)


def classed(shapes: Shapes, classes: Ints, names: Sequence[str], caption: str) -> Chart:
    """Polygons in five named classes, numbered from 0, which diverge from the middle one."""
    geometry = on_one_plane(shapes)[0].geometry

    def fill(axes: "Axes") -> None:
        from matplotlib.patches import Patch

        edge = _edge(geometry)
        _polygons(axes, geometry, facecolor=np.array(STEPS)[classes], **edge)
        keys = [
            Patch(label=name, facecolor=colour, **edge)
            for name, colour in zip(names, STEPS, strict=True)
        ]
        axes.figure.legend(handles=keys[::-1], loc="outside right center")

    left, bottom, right, top = geos().total_bounds(geometry)
    return _map(fill, (left, right, bottom, top), None, caption, None, None)


def image(
    values: ArrayLike,
    extent: tuple[float, float, float, float],
    label: str,
    caption: str,
    *,
    centre: float | None = None,
    log: bool = False,
    outlines: Shapes | None = None,
    points: Shapes | Floats | None = None,
) -> Chart:
    """A grid, whose row 0 is at the bottom and whose NaN are left white.

    `extent` is its left, right, bottom and top edge. The other layers must be on the same plane.
    """
    numbers = np.asarray(values, np.float64)

    def fill(axes: "Axes") -> Any:
        colours = _colours(numbers[np.isfinite(numbers)], centre, log)
        return axes.imshow(numbers, origin="lower", extent=extent, interpolation="none", **colours)

    return _map(fill, extent, label, caption, outlines, points)


def _map(
    fill: Callable[["Axes"], Any],
    extent: tuple[float, float, float, float],
    label: str | None,
    caption: str,
    outlines: Shapes | None,
    points: Shapes | Floats | None,
) -> Chart:
    left, right, bottom, top = extent
    height = float(np.clip(4.2 * (top - bottom) / (right - left), 2.2, 4.6))

    def draw(axes: "Axes") -> None:
        filled = fill(axes)
        if label is not None:
            bar = axes.figure.colorbar(filled, ax=axes, shrink=0.8, aspect=24, pad=0.02)
            bar.set_label(folded(label, LETTERS * 0.9 * height))
            bar.ax.yaxis.set_major_formatter(lambda value, _: _tick(value))
            bar.minorticks_off()
        if outlines is not None:
            width = min(0.9, 12 / np.sqrt(len(outlines)))
            _polygons(axes, outlines.geometry, facecolor="none", edgecolor=INK, linewidth=width)
        if points is not None:
            x, y = (points.coordinates() if isinstance(points, Shapes) else points).T
            many = len(x) > MOST_VERTICES / 10
            axes.plot(x, y, "o", color=ORANGE, mec="white", mew=0.5, ms=4, rasterized=many)
        margin = 0.01 * max(right - left, top - bottom)
        axes.set(xlim=(left - margin, right + margin), ylim=(bottom - margin, top + margin))
        axes.set_aspect("equal")
        axes.set_axis_off()

    return chart(draw, caption, height=height)


def _edge(geometry: Geometries) -> dict[str, Any]:
    return {"edgecolor": GREY, "linewidth": min(0.4, 6 / np.sqrt(len(geometry)))}


def _tick(value: float) -> str:
    return number(value) if abs(value) >= 1000 else f"{round(value, 15) + 0.0:.4g}"


def _colours(values: Floats, centre: float | None, log: bool) -> dict[str, Any]:
    from matplotlib import colors

    if centre is not None:
        reach = np.abs(values - centre).max(initial=0) or 1
        return {"cmap": DIVERGING, "norm": colors.CenteredNorm(centre, reach)}
    low, high = (values.min(), values.max()) if values.size else (0, 0)
    if not log or high <= 0 or high < 100 * low:  # the key needs two powers of ten
        return {"cmap": SEQUENTIAL, "norm": colors.Normalize(low, high)}
    floor = max(values[values > 0].min(), high / 1e5)
    if low >= floor:
        return {"cmap": SEQUENTIAL, "norm": colors.LogNorm(low, high)}
    linear_below = 10 ** np.ceil(np.log10(floor))
    return {"cmap": SEQUENTIAL, "norm": colors.SymLogNorm(linear_below, vmin=low, vmax=high)}


def _polygons(axes: "Axes", geometry: Geometries, **style: Any) -> Any:
    from matplotlib.collections import PathCollection
    from matplotlib.path import Path

    shapely = geos()
    # A hole is left unfilled only if it runs against its shell.
    parts, owner = shapely.get_parts(shapely.orient_polygons(geometry), return_index=True)
    rings, part = shapely.get_rings(parts, return_index=True)
    points, ring = shapely.get_coordinates(rings, return_index=True)
    codes = np.where(np.diff(ring, prepend=-1), Path.MOVETO, Path.LINETO).astype(Path.code_type)
    ends = np.searchsorted(owner[part[ring]], np.arange(len(geometry) + 1))
    paths = [Path(points[a:b], codes[a:b]) for a, b in pairwise(ends)]
    drawn = PathCollection(paths, rasterized=len(points) > MOST_VERTICES, **style)
    return axes.add_collection(drawn, autolim=False)
