"""`density`: a map from rounded coordinates, or from counts in polygons."""

from collections.abc import Sequence
from typing import Literal, TypeAlias, get_args

import numpy as np

from offstat.analyse.density import sources
from offstat.analyse.density.fitting import Fit, smoothed_em, stochastic_em
from offstat.analyse.density.hotspots import Extent, read_services
from offstat.analyse.density.plane import Plane
from offstat.analyse.density.records import Records
from offstat.analyse.density.result import Density
from offstat.analyse.density.sources import Setting, Source
from offstat.analyse.density.surfaces import Surface
from offstat.analyse.density.zones import Counts
from offstat.core.arrays import Floats
from offstat.core.checks import require_choice, require_number, require_whole
from offstat.core.draws import generator
from offstat.core.errors import InputError, advise, listing
from offstat.core.progress import announce
from offstat.io.files import TableLike
from offstat.io.layers import ShapesLike, as_shapes, holds_shapes
from offstat.io.shapes import Shapes, geos
from offstat.release import steps
from offstat.release.inputs import DataLike, as_input
from offstat.release.release import Release
from offstat.release.steps.coordinates import Anchor
from offstat.results.display import number

Method: TypeAlias = Literal["em", "sem"]

LEAST_PIXELS, MOST_PIXELS = 16, 4096
_OF_LEVELS = (steps.Bands, steps.Groups, steps.Derived)
_OF_DESIGNS = (*steps.WEIGHT_STEPS, steps.StandIn)


def density(
    data: DataLike | Shapes,
    *,
    x: str | None = None,
    y: str | None = None,
    rounding: float | Sequence[float] | None = None,
    anchor: Anchor | None = None,
    count: str | None = None,
    area: str | None = None,
    shapes: ShapesLike | None = None,
    crs: str | None = None,
    boundary: ShapesLike | None = None,
    subgroup: str | None = None,
    level: str | None = None,
    mass: float | None = None,
    services: TableLike | Shapes | None = None,
    target: ShapesLike | None = None,
    weight: str | None = None,
    cluster: str | None = None,
    method: Method = "em",
    pixels: int | None = None,
    seed: int | None = None,
) -> Density:
    """Estimate a smooth density from rounded coordinates, or from counts in polygons.

    Parameters
    ----------
    data
        Records with rounded coordinates, a release of them, polygons with a count, or a
        release of noisy counts.
    x, y
        The columns of coordinates. A release knows its own.
    rounding
        The side of the grid's cells, or their width and height; 0 for exact coordinates.
    anchor
        Whether a coordinate is its cell's "centre", as by default, or its lower left "corner".
    count
        The number of records that each row stands for. Polygons need it.
    area
        For a table without coordinates: its column of areas' codes.
    shapes
        The map of those areas.
    crs
        The data's coordinate system, such as EPSG:27700, where they state none.
    boundary
        Polygons outside which nobody lives. Holes in them are lakes or parks.
    subgroup
        A column that counts a subgroup, or flags it with 0 and 1, to map its share.
    level
        The value of `subgroup` that marks its members, if the column holds categories.
    mass
        The share of the density that the hotspots hold. By default a quarter.
    services
        Points to set against the hotspots: a layer, or a table with the columns `x` and `y`.
    target
        Other polygons, whose totals the report gives.
    weight
        The survey weight.
    cluster
        A column of groups, such as households, whose records were sampled together.
    method
        "em" corrects the smoothing's bias and draws nothing. "sem" is the paper's stochastic EM.
    pixels
        Pixels across the map. By default, from 192 to 1,024.
    seed
        Makes the bands, and "sem", repeatable.
    """
    require_choice("method", method, get_args(Method))
    require_choice("anchor", anchor or "centre", get_args(Anchor))
    if pixels is not None:
        size = require_number("pixels", pixels, least=LEAST_PIXELS, most=MOST_PIXELS)
        pixels = require_whole("pixels", size)
    extent, rng = Extent.of(mass, None), generator(seed)
    layer = None
    if isinstance(data, Shapes) or holds_shapes(data):
        read = as_shapes(data, None, crs=crs if x is None else None)
        data, layer = read.table, read if x is None else None
    release = as_input(data, columns=[], allows=[steps.NoisyCounts])
    noisy = next((s for s in release.mechanism if isinstance(s, steps.NoisyCounts)), None)
    if noisy is not None:
        if area is None or count not in (None, noisy.column) or (subgroup and level is None):
            raise InputError(
                "For noisy counts give area and shapes, and for a subgroup also its level."
            )
        _refuse("These are noisy counts", weight=weight, cluster=cluster)
        release, count = Release(release.table), noisy.column
    step = _rounding_step(release, x, y)
    x, y = (x, y) if step is None else (step.x, step.y)
    weight, cluster = weight or release.design.weight, cluster or release.design.cluster
    release = as_input(release, columns=[x, y], allows=[steps.RoundedCoordinates] * bool(step))
    release = as_input(release, columns=[count], allows=[])
    release = as_input(release, columns=[area, subgroup], allows=_OF_LEVELS)
    table = as_input(release, columns=[weight, cluster], allows=_OF_DESIGNS).table
    edge = None if boundary is None else as_shapes(boundary)
    records = Records.of(table, count, subgroup, level, weight, cluster)
    if release.design.clustering is not None:
        records = records._replace(effect=release.design.clustering.size)
    if noisy is not None:
        records = records.with_noise(noisy.noise.sd**2, table, subgroup, level)
    setting = Setting(records, edge, pixels)
    layers = [edge, None if target is None else as_shapes(target)]
    announce("Fitting the density")
    if step is not None:
        if rounding is not None and set(np.ravel(rounding).tolist()) == set(step.grid):
            rounding = None
        _refuse("A release states its grid", rounding=rounding, anchor=anchor, crs=crs, area=area)
        source = sources.of_release(table, step, setting)
    elif layer is not None and geos().area(layer.geometry[0]) > 0:
        _refuse("These are polygons", rounding=rounding, anchor=anchor, area=area, shapes=shapes)
        if count is None:
            raise InputError("Give count: the column with each polygon's number of records.")
        source = sources.of_polygons(layer, np.arange(len(layer)), setting)
    elif area is not None and shapes is not None:
        _refuse("The rows are placed by area", x=x, y=y, rounding=rounding, anchor=anchor)
        layers.append(areas := as_shapes(shapes, crs=crs))
        source = sources.of_areas(table, area, areas, count is not None, setting)
    elif layer is not None or (x is not None and y is not None):
        _refuse("The rows are placed by their coordinates", area=area, shapes=shapes)
        if layer is None:
            points, plane = sources.of_columns(table, str(x), str(y), crs)
        else:
            in_degrees = layer.crs is not None and layer.crs.is_geographic
            points, plane = layer.coordinates(), Plane(layer.crs, layer.crs, in_degrees)
        source = sources.of_points(points, plane, rounding, anchor or "centre", setting)
    else:
        raise InputError("Give x, y and rounding; or area and shapes; or polygons and count.")
    names, tables = (x or "x", y or "y"), [table, *(a.table for a in layers if a is not None)]
    sites = None if services is None else read_services(services, source.ground, names)
    total = number(float(source.counts[0].total.sum()))
    surface = _fitted(source, method, rng)
    if source.where == sources.EXACT and _is_pixel_bound(surface):
        advise(
            "The points cluster more tightly than the pixels can show. If they were rounded, give "
            "their rounding. Else check them for strays, or raise pixels."
        )
    return Density(
        origins=tuple(path for t in [*tables, *(sites or ())[1:]] for path in t.origins),
        ground=source.ground,
        surface=surface,
        extent=extent,
        services=None if sites is None else sites[0],
        target=layers[1],
        names=names,
        source=f"{total} {'weighted ' * (weight is not None)}records {source.where}",
        notes=(*source.notes, *_noise_note(records)),
        subgroup_name=subgroup if level is None else f"{subgroup} {level}",
        seed=int(rng.integers(2**62)),
    )


def _rounding_step(
    release: Release, x: str | None, y: str | None
) -> steps.RoundedCoordinates | None:
    found = [s for s in release.mechanism if isinstance(s, steps.RoundedCoordinates)]
    if x is not None or y is not None:
        named = [s for s in found if {x, y} & {s.x, s.y}]
        if named and (x, y) != (named[0].x, named[0].y):
            raise InputError(f"The release has x={named[0].x!r} and y={named[0].y!r}. Give those.")
        found = named
    if len(found) > 1:
        raise InputError("The release has several pairs of coordinates. Choose one with x and y.")
    return found[0] if found else None


def _refuse(reason: str, **arguments: object) -> None:
    if given := [name for name, value in arguments.items() if value is not None]:
        raise InputError(f"{reason}, so leave out {listing(given)}.")


def _fitted(source: Source, method: Method, rng: np.random.Generator) -> Surface:
    """A subgroup and the rest take the whole's bandwidth, so that their ratio is a share."""
    zones, (whole, *parts) = source.ground.zones, source.counts

    def fit(counts: Counts, bandwidth: Floats | None) -> Fit:
        if method == "sem":
            return stochastic_em(zones, counts, rng, bandwidth)
        return smoothed_em(zones, counts, bandwidth)

    found = fit(whole, None)
    return Surface(zones, whole, found, tuple(Surface(zones, x, fit(x, found[1])) for x in parts))


def _is_pixel_bound(surface: Surface) -> bool:
    """Whether the kernel is the narrowest allowed, in every direction."""
    widest = np.sqrt(np.linalg.eigvalsh(surface.fit.bandwidth).max())
    return bool(widest < 1.01 * surface.zones.least.max())


def _noise_note(records: Records) -> list[str]:
    if min(part.min() for part in records.parts) >= 0:
        return []
    return ["Negative counts were taken for noise: they became 0, and the total was kept."]
