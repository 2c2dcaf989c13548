"""Planes on which areas are true, and the way to and from them."""

from dataclasses import replace
from typing import Any

import numpy as np

from offstat.core.arrays import Floats
from offstat.core.errors import InputError
from offstat.io.shapes import DEGREES, Shapes, crs_of, geos, proj, repaired, require_on_earth

MOST_DISTORTION = 0.01
"""A projection is kept if it stretches no area by more than this share."""
LONGEST_EDGE = 0.25
"""In degrees. A longer edge is cut up, as it bends on the way to a plane."""
_SAMPLE = 500


def equal_area(points: Floats, crs: Any) -> Any:
    """A coordinate system that keeps areas around these points, which are given in `crs`.

    That is `crs` itself if it is None or a projection that is true enough there, as national
    grids are. Otherwise it is Lambert's azimuthal projection, in metres, about their centre.
    """
    if crs is None:
        return None
    require_on_earth(points, crs, "the points")
    extremes = points[[*points.argmin(axis=0), *points.argmax(axis=0)]]
    sample = np.vstack([extremes, points[:: 1 + len(points) // _SAMPLE]])
    if crs.is_projected:
        projection = proj().Proj(crs)
        stretch = projection.get_factors(*projection(*sample.T, inverse=True)).areal_scale
        if np.abs(stretch - 1).max() <= MOST_DISTORTION:
            return crs
    longitude, latitude = moved_points(sample, crs, crs_of(DEGREES)).T
    around = np.sort(longitude % 360)
    gaps = np.diff(around, append=around[0] + 360)
    if gaps.max() < 90:  # the whole world has no centre
        return crs_of("EPSG:6933")
    middle = (around[gaps.argmax()] + gaps.max() / 2) % 360 - 180  # opposite the widest gap
    height = (latitude.min() + latitude.max()) / 2
    return crs_of(f"+proj=laea +lon_0={middle:.0f} +lat_0={height:.0f} +datum=WGS84 +units=m")


def on_one_plane(*layers: Shapes) -> list[Shapes]:
    """The layers in one equal-area system, which is chosen for the first."""
    crs = equal_area(layers[0].coordinates(), layers[0].crs)
    return [moved(layer, crs) for layer in layers]


def moved(shapes: Shapes, crs: Any) -> Shapes:
    """The layer in another coordinate system."""
    if _are_same(shapes.crs, crs):
        return shapes
    shapely, geometry = geos(), shapes.geometry
    if shapes.crs.is_geographic and crs.is_projected:
        geometry = shapely.segmentize(geometry, LONGEST_EDGE)
    geometry = shapely.transform(geometry, lambda points: moved_points(points, shapes.crs, crs))
    return replace(shapes, geometry=repaired(geometry), crs=crs)


def moved_points(points: Floats, source: Any, target: Any) -> Floats:
    """Rows of x and y, or of longitude and latitude, in another coordinate system."""
    if _are_same(source, target):
        return points
    transformer = proj().Transformer.from_crs(source, target, always_xy=True)
    result = np.column_stack(transformer.transform(points[:, 0], points[:, 1]))
    if not np.isfinite(result).all():
        raise InputError(
            f"Some coordinates have no place in {source.name} or on the map that they are used "
            "with. Check each layer's coordinate system."
        )
    return result


def metres_per_unit(crs: Any) -> float | None:
    """The length of a projection's unit, or None for a plane with no stated system."""
    return None if crs is None else float(crs.axis_info[0].unit_conversion_factor)


def _are_same(source: Any, target: Any) -> bool:
    if (source is None) != (target is None):
        raise InputError(
            "One layer states its coordinate system and another does not. State it for both."
        )
    return source is None or bool(source.equals(target, ignore_axis_order=True))
