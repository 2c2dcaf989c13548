"""Zones from rounded points: the cells of their grid, and the pools of suppressed records."""

import math
from typing import NamedTuple, Self

import numpy as np
from scipy import fft, sparse

from offstat.analyse.density.ground import Ground, apart, covering, inhabited_land
from offstat.analyse.density.plane import Plane
from offstat.analyse.density.raster import Raster
from offstat.analyse.density.records import Records
from offstat.analyse.density.zones import (
    MOST_ACROSS,
    Counts,
    Zones,
    margin,
    membership,
    pixel_side,
)
from offstat.core.arrays import Flags, Floats, Ints
from offstat.core.checks import which_rows
from offstat.core.errors import InputError, advise
from offstat.io.shapes import Shapes
from offstat.release.steps.coordinates import Anchor, Pool

OFF_GRID = 0.02
"""The part of a cell by which a point may miss the grid, having been written with few digits."""
TELLING_CELLS = 12
"""So many different places are not all on a coarser grid by chance."""
EXACT_ACROSS = 400
NOWHERE = np.iinfo(np.int64).min


class Grid(NamedTuple):
    """Each record's cell, or NOWHERE; the lower left corner of cell (0, 0); and a cell's sides."""

    cells: Ints
    origin: Floats
    sides: Floats
    is_exact: bool = False

    @classmethod
    def of_rounded(cls, points: Floats, sides: Floats, anchor: Anchor, *, is_stated: bool) -> Self:
        """A grid that no release states may be shifted, and is checked against the points."""
        is_known = ~np.isnan(points[:, 0])
        start = np.zeros(2) if is_stated else points[is_known.argmax()]
        steps = (points - start) / sides
        cells = np.rint(steps)
        if (is_off := np.maximum(*np.abs(steps - cells).T) > OFF_GRID).any():
            raise InputError(
                "The coordinates are not a whole number of cells from the first row's, in "
                f"{which_rows(is_off)}. Check rounding, and that they are still in the "
                "system they were rounded in. For exact coordinates, give rounding=0."
            )
        found = np.where(is_known[:, None], np.nan_to_num(cells).astype(np.int64), NOWHERE)
        for along in () if is_stated else found.T:
            if (factor := np.gcd.reduce(along)) > 1 and np.unique(along).size >= TELLING_CELLS:
                raise InputError(
                    f"The coordinates lie on a grid {factor} times as coarse as rounding says. "
                    "Give their true rounding."
                )
        return cls(found, start - sides * (0.5 if anchor == "centre" else 0), sides)

    @classmethod
    def of_exact(cls, points: Floats, pixels: int | None) -> Self:
        """Cells as small as pixels."""
        low, span = points.min(axis=0), np.ptp(points, axis=0)
        if not span.all():
            raise InputError("Exact coordinates must vary in both x and y. Give their rounding.")
        sides = np.full(2, max(np.sqrt(span.prod()), span.max() / 4) / (pixels or EXACT_ACROSS))
        return cls(((points - low) / sides).astype(np.int64), low, sides, is_exact=True)


def from_cells(
    grid: Grid,
    records: Records,
    is_hidden: Flags,
    pools: tuple[Pool, ...],
    plane: Plane,
    boundary: Shapes | None,
    pixels: int | None,
) -> tuple[Ground, list[Counts]]:
    """Lay cells on a raster whose pixels divide them evenly. Records with no place are left out."""
    is_shown = grid.cells[:, 0] != NOWHERE
    rows, shown = np.flatnonzero(is_shown | is_hidden), np.flatnonzero(is_shown)
    squares = np.array(pools, np.int64).reshape(-1, 4)
    frame = _Frame.around(grid, shown, records, squares, pixels)
    size = frame.shape[0] * frame.shape[1]
    zone = np.full(is_shown.size, size)
    zone[shown] = frame.numbers(grid.cells[shown])
    members = sparse.eye_array(size, format="csr")
    spread = sparse.eye_array(size, size + 1, format="csr")
    if is_hidden.any():
        pooled, shares = frame.pooled(squares, zone[shown], int(is_hidden.sum()))
        members = sparse.vstack([members, pooled], format="csr")
        spread = sparse.block_diag([sparse.eye_array(size), shares[:, None]], format="csr")
    counts = [x.summed(spread) for x in records.rows(rows).by_zone(zone[rows], size + 1)]
    for part in counts if records.weight is not None else counts[1:]:
        part.shuffled[size:] = part.square[size:]  # a pool counts its records, but names none
    raster = frame.raster(grid)
    cell = np.arange(size).reshape(frame.shape).repeat(frame.split, 0).repeat(frame.split, 1)
    cover, land, mask = members @ membership(cell.ravel(), size), None, None
    if boundary is not None:
        land = inhabited_land(boundary, plane)
        mask = covering(raster, land).sum(axis=0).reshape(raster.shape)
        if not mask.any():
            raise apart("the boundary")
        cover = (cover * mask.ravel()).tocsr()
        cover.eliminate_zeros()
        if (is_lost := (cover.sum(axis=1) == 0) & (counts[0].total > 0)).any():
            lost = np.where(is_shown, is_lost[:size].take(zone, mode="clip"), is_hidden)
            lost &= is_shown | is_lost[size:].any()
            raise InputError(
                f"Records are in cells wholly outside the boundary, in {which_rows(lost)}. "
                "Widen the boundary, or drop the rows."
            )
    groups = (np.append(frame.squares(side), [-1] * (cover.shape[0] - size)) for side in (2, 4))
    parent, grandparent = (group.astype(np.int64) for group in groups)
    zones = Zones(raster, cover, mask, np.full(2, float(frame.split)), parent, grandparent)
    return Ground(zones, plane, land, are_polygons=False), counts


class _Frame(NamedTuple):
    """A rectangle of zones. A zone is 2^`merge` cells a side, and `split` pixels."""

    first: Ints
    shape: tuple[int, int]
    merge: int
    split: int

    @classmethod
    def around(
        cls, grid: Grid, shown: Ints, records: Records, squares: Ints, pixels: int | None
    ) -> Self:
        cells, level = grid.cells[shown], squares[:, :1]
        # By column, which is far quicker than by axis.
        ends = np.array([[x.min() for x in cells.T], [x.max() for x in cells.T]])
        ends = np.vstack([ends, squares[:, 1:3] << level, (squares[:, 1:3] + 1 << level) - 1])
        low, high, one = ends.min(axis=0), ends.max(axis=0), np.ones(2)
        sizes = np.abs(records.counts[shown]) + 1e-9
        room = np.ceil(margin(cells.astype(np.float64), sizes, sizes.sum(), one)).astype(np.int64)
        low, high = low - room, high + room
        side = pixel_side(high - low + 1.0, one, pixels)
        merge = max(math.floor(math.log2(side * 1.5)), 0) if side > 1 else 0
        merge += bool(
            np.prod((high - low + 1.0) / 2**merge) > 2 * max(MOST_ACROSS, pixels or 0) ** 2
        )
        if merge and not grid.is_exact:
            advise(
                f"The points span so many cells that a pixel holds {2**merge} by {2**merge}. "
                "Check them for strays, or raise pixels."
            )
        first, split = low >> merge, 1 if grid.is_exact else max(round(1 / side), 1)
        nx, ny = (fft.next_fast_len(int(n) + 2, real=True) for n in (high >> merge) - first)
        return cls(first, (nx, ny), merge, fft.next_fast_len(split, real=True))

    def numbers(self, cells: Ints) -> Ints:
        i, j = ((cells >> self.merge) - self.first).T
        return np.asarray(i * self.shape[1] + j)

    def squares(self, side: int) -> Ints:
        """Each zone's square of so many zones a side."""
        i, j = (np.arange(n) + a % side for n, a in zip(self.shape, self.first, strict=True))
        return np.ravel(i[:, None] // side * (j[-1] // side + 1) + j // side)

    def raster(self, grid: Grid) -> Raster:
        sides, shape = grid.sides * 2**self.merge, np.multiply(self.shape, self.split).tolist()
        return Raster(grid.origin + self.first * sides, sides / self.split, (shape[0], shape[1]))

    def pooled(
        self, squares: Ints, published: Ints, hidden: int
    ) -> tuple[sparse.csr_array, Floats]:
        """Each pool's zones and its share of the hidden records. The last pool takes the rest."""
        owner, count = np.full(self.shape, len(squares)), len(squares) + 1
        starts = ((squares[:, 1:3] << squares[:, :1]) >> self.merge) - self.first
        is_small = squares[:, 0] <= self.merge
        for pool in np.argsort(-squares[:, 0], kind="stable")[: np.count_nonzero(~is_small)]:
            (i, j), side = starts[pool], 1 << squares[pool, 0] - self.merge
            owner[i : i + side, j : j + side] = pool
        if not self.merge:
            owner.ravel()[published] = -1
        places = np.flatnonzero(is_small), starts[is_small] @ (self.shape[1], 1)
        within = sparse.csr_array((np.ones(places[0].size), places), shape=(count, owner.size))
        members = membership(owner.ravel(), count) + within
        records = np.append(squares[:, 3], hidden - squares[:, 3].sum())
        if records[-1] < 0 or records[members.sum(axis=1) == 0].any():
            raise InputError("The release's pools do not fit its records. Use it as published.")
        return members, records / hidden
