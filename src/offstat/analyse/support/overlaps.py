"""The areas that polygons have in common, without building their intersections.

A polygon is the signed sum of the strips below its edges. So the area common to two is a sum over
pairs of edges above the same x, of minus half the signed area between them. That sum is continuous
in every vertex: shared borders and slivers need no special care.
"""

from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from offstat.core.arrays import Floats, Ints, for_kernel
from offstat.core.kernel import kernel
from offstat.core.parallel import checkpoint
from offstat.io.shapes import Geometries, geos

EDGES_A_CALL = 2_000_000
LEFT, RIGHT, HEIGHT, SLOPE, SIGN, REACH = range(6)


class Outlines(NamedTuple):
    """Polygon i has the edges from `starts[i]`, in the order of their left ends.

    An edge's HEIGHT is at its left end, and its REACH is the furthest right end so far.
    """

    geometry: Geometries
    areas: Floats
    starts: Ints
    edges: Floats

    @classmethod
    def of(cls, geometry: Geometries) -> Self:
        """From valid polygons on a plane."""
        shapely = geos()
        parts, owner = shapely.get_parts(shapely.orient_polygons(geometry), return_index=True)
        rings, part = shapely.get_rings(parts, return_index=True)
        points, ring = shapely.get_coordinates(rings, return_index=True)
        first = np.flatnonzero((np.diff(ring) == 0) & (np.diff(points[:, 0]) != 0))
        polygon = owner[part[ring[first]]]
        order = np.lexsort((np.minimum(points[first, 0], points[first + 1, 0]), polygon))
        (x, y), (next_x, next_y) = points[first[order]].T, points[first[order] + 1].T
        right, height = np.maximum(x, next_x), np.where(x < next_x, y, next_y)
        starts = np.searchsorted(polygon, np.arange(len(geometry) + 1)).astype(np.int64)
        reach = np.concatenate([np.maximum.accumulate(right[a:b]) for a, b in pairwise(starts)])
        slope, sign = (next_y - y) / (next_x - x), np.sign(next_x - x)
        edges = np.column_stack([np.minimum(x, next_x), right, height, slope, sign, reach])
        return cls(geometry, shapely.area(geometry), starts, edges)

    def overlaps(self, other: "Outlines") -> tuple[Ints, Ints, Floats]:
        """The pairs whose bounding boxes meet, and their common areas; with itself, each once."""
        own, theirs = geos().STRtree(other.geometry).query(self.geometry)
        if other is self:
            own, theirs = own[own < theirs], theirs[own < theirs]
        own, theirs = for_kernel(own, np.int64), for_kernel(theirs, np.int64)
        work = np.cumsum(np.diff(self.starts)[own] + np.diff(other.starts)[theirs])
        cuts = np.flatnonzero(np.diff(work // EDGES_A_CALL)) + 1
        areas = []
        for pairs in zip(np.split(own, cuts), np.split(theirs, cuts), strict=True):
            checkpoint()
            areas.append(_common_areas(self.starts, self.edges, other.starts, other.edges, *pairs))
        return own, theirs, np.concatenate(areas)


@kernel
def _common_areas(
    starts: Ints, edges: Floats, other_starts: Ints, other_edges: Floats, own: Ints, theirs: Ints
) -> Floats:
    areas = np.zeros(own.size)
    for pair in range(own.size):
        a = edges[starts[own[pair]] : starts[own[pair] + 1]]
        b = other_edges[other_starts[theirs[pair]] : other_starts[theirs[pair] + 1]]
        i, j = _first_past(a, b[0, LEFT]), _first_past(b, a[0, LEFT])
        total = 0.0
        while i < len(a) and j < len(b):
            if a[i, LEFT] > b[j, LEFT]:
                a, b, i, j = b, a, j, i
            for k in range(j, len(b)):
                width = min(a[i, RIGHT], b[k, RIGHT]) - b[k, LEFT]
                if width <= 0:
                    break
                near = a[i, HEIGHT] + a[i, SLOPE] * (b[k, LEFT] - a[i, LEFT]) - b[k, HEIGHT]
                far = near + (a[i, SLOPE] - b[k, SLOPE]) * width
                gap = abs(near + far) if near * far >= 0 else (near**2 + far**2) / abs(near - far)
                total += a[i, SIGN] * b[k, SIGN] * gap * width
            i += 1
        areas[pair] = -total / 4
    return areas


@kernel
def _first_past(edges: Floats, x: float) -> int:
    low, high = 0, len(edges)
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if edges[middle, REACH] > x else (middle + 1, high)
    return low
