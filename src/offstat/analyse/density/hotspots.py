"""The densest pixels, the patches that they form, and the services near them."""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from offstat.analyse.density.ground import Ground, apart
from offstat.analyse.density.zones import membership
from offstat.core.arrays import Flags, Floats, Ints
from offstat.core.checks import require_number
from offstat.core.errors import InputError
from offstat.io.files import TableLike, read_table
from offstat.io.layers import as_shapes, holds_shapes
from offstat.io.neighbours import dissolved
from offstat.io.shapes import Geometries, Shapes, geos
from offstat.io.table import Table

MASS = 0.25
LEVEL = 1 - 1e-9
"""Heights in this ratio differ only by rounding, so a flat area is one hotspot or none."""


class Extent(NamedTuple):
    """How much the hotspots hold: a share of the density, or an area."""

    mass: float | None
    area: float | None

    @classmethod
    def of(cls, mass: float | None, area: float | None) -> Self:
        """Check the user's choice."""
        if area is None:
            mass = MASS if mass is None else mass
            return cls(require_number("mass", mass, least=1e-6, most=1), None)
        if mass is not None:
            raise InputError("Give either mass or area for the hotspots.")
        return cls(None, require_number("area", area, least=1e-300))

    def densest(self, ground: Ground, surface: Floats) -> Flags:
        """The pixels above the level at which they come to that much."""
        is_land, height = ground.inhabited > 0, surface / ground.pixel_areas
        sizes = ground.inhabited * (ground.pixel_areas if self.area else surface)
        wanted = self.area or (self.mass or 1) * sizes.sum()
        is_high = is_land & (height > np.vdot(height, ground.inhabited) / ground.inhabited.sum())
        ranked = is_high if sizes[is_high].sum() >= wanted else is_land  # fewer to sort
        heights, sizes = height[ranked], sizes[ranked]
        order = np.argsort(-heights)
        last = min(int(np.searchsorted(np.cumsum(sizes[order]), wanted)), order.size - 1)
        return np.asarray(is_land & (height >= LEVEL * heights[order[last]]))


class Patches(NamedTuple):
    """Each pixel's hotspot, or -1; and each hotspot's densest pixel. The fullest comes first."""

    of_pixel: Ints
    peaks: Ints

    @classmethod
    def of(cls, ground: Ground, surface: Floats, spread: Floats, extent: Extent) -> Self:
        """Pixels that touch, even at a corner, are one hotspot."""
        from scipy import ndimage

        labels, _ = ndimage.label(extent.densest(ground, surface), np.ones((3, 3)))
        labels = labels.ravel()
        rank = np.argsort(np.argsort(-np.bincount(labels, spread.ravel())[1:], kind="stable"))
        of_pixel, held = np.append(-1, rank)[labels], np.flatnonzero(labels)
        held = held[np.argsort(-(surface / ground.pixel_areas).ravel()[held], kind="stable")]
        return cls(of_pixel, held[np.unique(of_pixel[held], return_index=True)[1]])

    def described(self, ground: Ground, services: Floats | None) -> pd.DataFrame:
        """Each one's peak and area, the services in it, and its peak's distance from one."""
        raster, size = ground.zones.raster, self.peaks.size
        peaks = raster.centres(self.peaks)
        x, y = ground.plane.outward(peaks).T
        areas = membership(self.of_pixel, size) @ (ground.inhabited * ground.pixel_areas).ravel()
        columns = {"x": x, "y": y, "area": areas}
        if services is not None:
            places = raster.places(services)
            patches = self.of_pixel[places[places >= 0]]
            columns["services"] = np.bincount(patches[patches >= 0], minlength=size)
            scales = zip(peaks, ground.plane.lengths(peaks[:, 1]), strict=True)
            ways = [np.hypot(*((services - peak) * scale).T).min() for peak, scale in scales]
            columns["nearest_service"] = np.array(ways)
        return pd.DataFrame(columns, pd.RangeIndex(1, size + 1, name="hotspot"))

    def polygons(self, ground: Ground) -> Geometries:
        """Their outlines, joined from runs of pixels."""
        raster = ground.zones.raster
        of_pixel = np.pad(self.of_pixel.reshape(raster.shape), [(0, 0), (1, 1)], constant_values=-1)
        i, j = np.nonzero(np.diff(of_pixel >= 0, axis=1))
        runs = geos().box(i[::2], j[::2], i[::2] + 1, j[1::2])
        joined = geos().simplify(dissolved(runs, of_pixel[i[::2], j[::2] + 1]), 0)
        return np.asarray(geos().transform(joined, lambda x: raster.origin + x * raster.pixel))


def read_services(
    services: TableLike | Shapes, ground: Ground, names: tuple[str, str]
) -> tuple[Floats, Table]:
    """Points on the raster's plane, from a layer or from a table with the columns `names`."""
    if holds_shapes(services):
        layer = ground.plane.placed(as_shapes(services, "points"))
        points, table = layer.coordinates(), layer.table
    else:
        assert not isinstance(services, Shapes)
        table = read_table(services)
        columns = [table.numbers(table.find(name)) for name in names]
        points = ground.plane.inward(np.column_stack(columns))
    if (ground.zones.raster.places(points) < 0).all():
        raise apart("the services")
    return points, table
