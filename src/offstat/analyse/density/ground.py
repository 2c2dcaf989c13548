"""Zones on the earth: polygons and boundaries on the raster, and how other areas divide them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
from scipy import sparse

from offstat.analyse.density.plane import Plane
from offstat.analyse.density.raster import Raster
from offstat.analyse.density.zones import Zones, membership
from offstat.core.arrays import Flags, Floats, Ints
from offstat.core.errors import InputError
from offstat.core.interrupts import interruptibly
from offstat.io.shapes import Geometries, Shapes, geos, repaired

Overlay: TypeAlias = Callable[[Floats], sparse.csr_array]
"""Sums a surface over the part of each target (row) that is in each zone (column)."""

SPECK = 1e-6
"""A polygon with less than this part of a pixel's area is placed as a point."""


@dataclass(frozen=True, eq=False)
class Ground:
    """The zones and their place.

    `land` is where people may be: the zones' own polygons if `are_polygons`, else the boundary.
    """

    zones: Zones
    plane: Plane
    land: Geometries | None
    are_polygons: bool

    @cached_property
    def pixel_areas(self) -> Floats:
        """The true area of a whole pixel, by its y."""
        raster = self.zones.raster
        lengths = self.plane.lengths(raster.centres(np.arange(raster.shape[1]))[:, 1])
        return np.asarray(np.prod(lengths * raster.pixel, axis=1))

    @cached_property
    def inhabited(self) -> Floats:
        """The part of each pixel that is land."""
        return np.ones(self.zones.raster.shape) if self.zones.mask is None else self.zones.mask

    def holds(self, points: Floats) -> Flags:
        """Which points are on the raster, and on land."""
        places = self.zones.raster.places(points)
        part = np.where(places < 0, 0, self.inhabited.ravel()[places])
        is_held = part > 1 - SPECK
        if self.land is not None and (doubtful := np.flatnonzero((part > 0) & ~is_held)).size:
            tree = geos().STRtree(geos().points(points[doubtful]))
            is_held[doubtful[tree.query(self.land, predicate="intersects")[1]]] = True
        return is_held

    def overlay_of_pixels(self, parts: sparse.csr_array) -> Overlay:
        """For targets that hold these parts of each pixel's land."""
        return lambda surface: (parts * surface.ravel()).tocsr() @ self.zones.cover.T

    def overlay(self, targets: Shapes) -> Overlay:
        """For polygons, which are cut along the zones' own borders and not the pixels'."""
        raster, geometry = self.zones.raster, self.plane.placed(targets).geometry
        if self.land is None:
            parts = covering(raster, geometry)
        else:
            target, zone, pieces = intersections(geometry, self.land)
            parts = covering(raster, pieces)
        if not parts.nnz:
            raise apart("the target areas")
        if self.are_polygons:
            shape = len(targets), self.zones.cover.shape[0]
            return lambda x: sparse.csr_array((parts @ x.ravel(), (target, zone)), shape=shape)
        if self.land is not None:
            parts = membership(target, len(targets)) @ parts
            parts.data /= np.maximum(self.inhabited.ravel()[parts.indices], parts.data)
        return self.overlay_of_pixels(parts)


def apart(what: str) -> InputError:
    """The error for a layer that lies somewhere else."""
    return InputError(
        f"The data lie wholly apart from {what}. Check the coordinate systems, and state the "
        "data's with crs."
    )


def covering(raster: Raster, geometry: Geometries) -> sparse.csr_array:
    """The part of each pixel that is in each polygon."""
    shapely, sizes = geos(), geos().area(geometry) / raster.pixel.prod()
    whole, specks = np.flatnonzero(sizes >= SPECK), np.flatnonzero((sizes > 0) & (sizes < SPECK))
    parts, owner = shapely.get_parts(shapely.orient_polygons(geometry[whole]), return_index=True)
    rings, part = shapely.get_rings(parts, return_index=True)
    points, ring = shapely.get_coordinates(rings, return_index=True)
    start = np.flatnonzero(ring[1:] == ring[:-1])
    owners = whole[owner[part[ring[start]]]]
    cover = raster.cover(points[start], points[start + 1], owners, len(geometry))
    places = raster.places(shapely.get_coordinates(shapely.point_on_surface(geometry[specks])))
    specks, places = specks[places >= 0], places[places >= 0]
    return cover + sparse.csr_array((sizes[specks], (specks, places)), shape=cover.shape)


def intersections(first: Geometries, second: Geometries) -> tuple[Ints, Ints, Geometries]:
    """The pairs of polygons that have some area in common, and that area."""
    shapely = geos()
    a, b = shapely.STRtree(second).query(first)
    pieces = interruptibly(lambda: shapely.intersection(first[a], second[b]))
    is_real = shapely.area(pieces) > 0
    return a[is_real], b[is_real], repaired(pieces[is_real])


def inhabited_land(boundary: Shapes, plane: Plane) -> Geometries:
    """A boundary as polygons that do not overlap."""
    geometry = plane.placed(boundary).geometry
    return np.asarray(geos().get_parts(interruptibly(lambda: geos().union_all(geometry))))
