"""Zones from polygons."""

import numpy as np
import pandas as pd
from scipy import fft

from offstat.analyse.density.ground import Ground, apart, covering, inhabited_land, intersections
from offstat.analyse.density.plane import Plane
from offstat.analyse.density.raster import Raster
from offstat.analyse.density.zones import Counts, Zones, margin, pixel_side
from offstat.core.arrays import Floats, Ints
from offstat.core.checks import which_rows
from offstat.core.errors import InputError
from offstat.core.interrupts import interruptibly
from offstat.io.neighbours import dissolved
from offstat.io.projections import on_one_plane
from offstat.io.shapes import Geometries, Shapes, geos

SLIVER = 0.01
"""The share of a zone that may lie in another, as on a map that was simplified."""
IN_A_GROUP = 5
CAUTION = 2
"""Borders are drawn through empty land, so polygons are more uneven within than among them."""


def from_polygons(
    shapes: Shapes, counts: Counts, boundary: Shapes | None, pixels: int | None
) -> Ground:
    """Lay polygons on a raster. Nobody lives outside them, nor outside the `boundary`."""
    shapely, (flat,) = geos(), on_one_plane(shapes)
    plane, land = Plane(flat.crs, shapes.crs), flat.geometry
    interruptibly(lambda: _require_disjoint(flat.geometry))
    if boundary is not None:
        zone, _, pieces = intersections(land, inhabited_land(boundary, plane))
        if not zone.size:
            raise apart("the boundary")
        land = np.full(len(shapes), shapely.Polygon())
        land[np.unique(zone)] = dissolved(pieces, zone)
        if (lost := shapely.is_empty(land) & (counts.total > 0)).any():
            raise InputError(
                f"Areas with a count lie outside the boundary, in {which_rows(lost)}. Widen it."
            )
    kept = np.flatnonzero(~shapely.is_empty(land))
    centres = shapely.get_coordinates(shapely.centroid(flat.geometry))
    typical = np.average(np.log(shapely.area(land[kept])), weights=counts.total[kept])
    side, (low, high) = np.full(2, np.exp(typical / 2)), shapely.total_bounds(land).reshape(2, 2)
    pixel = side * pixel_side(high - low, side, pixels)
    # With a boundary nothing lies in the margin, so the two sides can share one.
    extent = high - low + 1.5 * margin(centres, counts.total, counts.records, side)
    nx, ny = (fft.next_fast_len(int(n) + 4, real=True) for n in extent / pixel)
    raster = Raster((low + high - pixel * (nx, ny)) / 2, pixel, (nx, ny))
    cover, groups = covering(raster, land), np.full((2, len(shapes)), -1)
    groups[:, kept] = _groups(centres[kept])
    mask = cover.sum(axis=0).reshape(raster.shape)
    zones = Zones(raster, cover, mask, side / pixel, groups[0], groups[1], CAUTION)
    return Ground(zones, plane, land, are_polygons=True)


def _require_disjoint(geometry: Geometries) -> None:
    shapely = geos()
    a, b = shapely.STRtree(geometry).query(geometry)
    a, b = a[a < b], b[a < b]
    is_shared = shapely.relate_pattern(geometry[a], geometry[b], "2********")
    a, b = a[is_shared], b[is_shared]
    areas, shared = shapely.area(geometry), shapely.intersection(geometry[a], geometry[b])
    is_large = shapely.area(shared) > SLIVER * np.minimum(areas[a], areas[b])
    if is_large.any():
        rows = which_rows(np.isin(np.arange(len(geometry)), [a[is_large], b[is_large]]))
        raise InputError(
            f"The polygons overlap in {rows}, so records would be counted twice. Keep one level "
            "of areas, or cut the overlaps."
        )


def _groups(centres: Floats) -> Ints:
    """Halve the zones, and then each half, across its longer side. Give two late stages."""
    stages, size = [np.zeros(len(centres), np.int64)] * 3, len(centres)
    while size > IN_A_GROUP:
        by_group = pd.DataFrame(centres).groupby(group := stages[-1])
        spans = (by_group.transform("max") - by_group.transform("min")).to_numpy()
        along = pd.Series(np.where(spans[:, 0] > spans[:, 1], *centres.T)).groupby(group)
        stages.append(2 * group + (along.rank("first", pct=True).to_numpy() > 0.5))
        size -= size // 2
    return np.array([stages[-1], stages[-3]])
