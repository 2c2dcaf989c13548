"""The coordinates that a density is worked out in, and the way to and from the user's."""

import importlib.util
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from offstat.core.arrays import Floats
from offstat.io.projections import metres_per_unit, moved, moved_points
from offstat.io.shapes import Shapes, crs_of

RADIUS, ECCENTRICITY_SQUARED = 6_378_137, 0.00669438
"""Of the WGS 84 ellipsoid."""


@dataclass(frozen=True, eq=False)
class Plane:
    """Cells stay in their own system, where they are rectangles; polygons go to an equal-area one.

    Attributes
    ----------
    system, given
        The coordinate systems of the raster and of the input: a code, a pyproj object or None.
    in_degrees
        Whether the raster is. Areas and distances are then given in metres.
    """

    system: Any = None
    given: Any = None
    in_degrees: bool = False

    @cached_property
    def crs(self) -> Any:
        """The raster's system for pyproj, which is loaded only now."""
        return crs_of(self.system)

    @property
    def metres(self) -> float | None:
        """The length of the unit of areas and distances, if that can be known."""
        return 1.0 if self.in_degrees else metres_per_unit(self.crs) if has_geo() else None

    def placed(self, layer: Shapes) -> Shapes:
        """A layer on this plane. If either states no system, they are taken to share one."""
        if self.system is None or (layer.crs is None and self.system is self.given):
            return Shapes(layer.table, layer.geometry, self.crs)
        return moved(Shapes(layer.table, layer.geometry, layer.crs or self.given), self.crs)

    def inward(self, points: Floats) -> Floats:
        """From the input's coordinates to the raster's."""
        return points if self.system is self.given else moved_points(points, self.given, self.crs)

    def outward(self, points: Floats) -> Floats:
        """From the raster's coordinates to the input's."""
        return points if self.system is self.given else moved_points(points, self.crs, self.given)

    def lengths(self, y: Floats) -> Floats:
        """For each y, a row with the true lengths of a unit step in x and in y."""
        if not self.in_degrees:
            return np.ones((y.size, 2))
        latitude = np.radians(np.clip(y, -89.999, 89.999))
        bulge = 1 - ECCENTRICITY_SQUARED * np.sin(latitude) ** 2
        radii = np.column_stack([np.cos(latitude), (1 - ECCENTRICITY_SQUARED) / bulge])
        return np.asarray(np.radians(RADIUS) * radii / np.sqrt(bulge)[:, None])


def has_geo() -> bool:
    """Whether the geo extra is installed."""
    return all(map(importlib.util.find_spec, ("shapely", "pyproj", "geopandas")))
