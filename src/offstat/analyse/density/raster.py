"""The pixels that a density is worked out on, and the exact part of each that a polygon covers."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from offstat.core.arrays import Floats, Ints

DUST = 1e-11
"""A smaller part of a pixel is rounding error."""


@dataclass(frozen=True, eq=False)
class Raster:
    """Equal rectangles from a lower left corner. Arrays on it are indexed by x, then y."""

    origin: Floats
    pixel: Floats
    shape: tuple[int, int]

    @property
    def size(self) -> int:
        """The number of pixels."""
        return self.shape[0] * self.shape[1]

    @property
    def corner(self) -> Floats:
        """The upper right corner."""
        return self.origin + self.pixel * self.shape

    def centres(self, places: Ints) -> Floats:
        """The middles of the pixels with these flat numbers."""
        steps = np.column_stack(np.divmod(places, self.shape[1]))
        return np.asarray(self.origin + (steps + 0.5) * self.pixel)

    def places(self, points: Floats) -> Ints:
        """The flat number of each point's pixel, or -1 outside."""
        steps = np.floor((points - self.origin) / self.pixel)
        is_inside = ((steps >= 0) & (steps < self.shape)).all(axis=1)
        return np.where(is_inside, steps[:, 0] * self.shape[1] + steps[:, 1], -1).astype(np.int64)

    def interpolate(self, values: Floats, points: Floats) -> Floats:
        """Bilinear between the pixels' middles, and level beyond the outermost."""
        last = np.array(self.shape) - 1
        at = np.clip((points - self.origin) / self.pixel - 0.5, 0, last)
        low = np.minimum(at.astype(np.int64), last - 1)
        (i, j), (u, v) = low.T, (at - low).T
        left = values[i, j] * (1 - v) + values[i, j + 1] * v
        right = values[i + 1, j] * (1 - v) + values[i + 1, j + 1] * v
        return np.asarray(left * (1 - u) + right * u)

    def cover(self, starts: Floats, ends: Floats, owners: Ints, count: int) -> sparse.csr_array:
        """The part of each pixel in each of `count` polygons, from their edges.

        Outer rings run anticlockwise and holes clockwise. By Green's theorem, a stretch of edge
        within one pixel adds its width to every pixel above it, and a trapezium to its own.
        """
        a, b = ((x - self.origin) / self.pixel for x in (starts, ends))
        for axis, size in enumerate(self.shape):
            a, b, edge = _cut(a, b, axis, size)
            owners = owners[edge]
        (x, y), width, height = ((a + b) / 2).T, b[:, 0] - a[:, 0], self.shape[1]
        kept = (x >= 0) & (x < self.shape[0]) & (width != 0)
        y, width = np.clip(y[kept], 0, height), width[kept]
        # A spare row takes what lies above the raster, so that every column's widths cancel.
        column, row = owners[kept] * self.shape[0] + x[kept].astype(np.int64), y.astype(np.int64)
        keys, group = np.unique(column * (height + 1) + row, return_inverse=True)
        column, row = np.divmod(keys, height + 1)
        running = np.r_[0, np.cumsum(np.bincount(group, width))]
        above = running[1:] - running[np.searchsorted(column, column)]
        own = above - np.bincount(group, width * (y % 1))
        is_filled = np.r_[column[1:] == column[:-1], False][: keys.size] & (above > DUST)
        entry, step = _runs(np.where(is_filled, np.diff(row, append=0), 1))
        parts, row = np.where(step == 0, own[entry], above[entry]), row[entry] + step
        kept = (parts > DUST) & (row < height)
        owner, across = np.divmod(column[entry][kept], self.shape[0])
        rows = np.searchsorted(owner, np.arange(count + 1))
        return sparse.csr_array(
            (parts[kept], across * height + row[kept], rows), shape=(count, self.size)
        )


def _cut(a: Floats, b: Floats, axis: int, size: int) -> tuple[Floats, Floats, Ints]:
    """Cut segments where they cross the lines 0 to `size` of an axis; say whose each piece is."""
    start, end = a[:, axis], b[:, axis]
    first = np.maximum(np.floor(np.minimum(start, end)) + 1, 0)
    last = np.minimum(np.ceil(np.maximum(start, end)) - 1, size)
    crossings = np.maximum(last - first + 1, 0).astype(np.int64)
    edge, step = _runs(crossings + 1)
    is_cut = step < crossings[edge]
    of, nth = edge[is_cut], step[is_cut]
    line = np.where(end[of] > start[of], first[of] + nth, last[of] - nth)
    points = a[of] + ((line - start[of]) / (end[of] - start[of]))[:, None] * (b[of] - a[of])
    points[:, axis] = line
    begins, ends = a[edge], b[edge]
    begins[step > 0], ends[is_cut] = points, points
    return begins, ends, edge


def _runs(lengths: Ints) -> tuple[Ints, Ints]:
    """For runs laid end to end: each place's run, and its position in it."""
    run = np.repeat(np.arange(lengths.size), lengths)
    return run, np.arange(run.size) - (np.cumsum(lengths) - lengths)[run]
