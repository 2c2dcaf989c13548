"""What the fit knows: zones on a raster, and a count in each. A zone is a cell or a polygon."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from offstat.analyse.density.raster import Raster
from offstat.core.arrays import Floats, Ints

ACROSS = 192
"""Pixels along the side of a square as large as the map, unless the zones need more."""
IN_A_ZONE = 4
"""Pixels along a typical zone's side, unless that makes more than `MOST_ACROSS`."""
MOST_ACROSS = 1024
INFLATION = 1.5
"""With its bias corrected, an estimate does best with this multiple of the plug-in matrix."""


class Counts(NamedTuple):
    """By zone: the total, the sum of its records' squares, and the variance of its own error.

    `shuffled` is that sum for records that may as well be in any other zone that has some.
    """

    total: Floats
    square: Floats
    variance: Floats
    shuffled: Floats

    @property
    def records(self) -> float:
        """The number of equal records that would say as much."""
        return max(float(self.total.sum() ** 2 / self.square.sum()), 1)

    @property
    def sizes(self) -> Floats:
        """The same for each zone."""
        return np.maximum(self.total**2 / np.where(self.square > 0, self.square, 1), 1)

    def summed(self, groups: sparse.csr_array) -> Self:
        """For groups of zones."""
        return type(self)(*(groups @ part for part in self))


@dataclass(frozen=True, eq=False)
class Zones:
    """Areas that do not overlap.

    Attributes
    ----------
    cover
        The part of each pixel that is in each zone, and inhabited.
    mask
        The inhabited part of each pixel, if there is a boundary.
    side
        A typical zone's width and height, in pixels.
    parent, grandparent
        Groups of about 4 neighbours, and of 16; -1 for zones that are unlike the rest.
    caution
        At least how many times as uneven a zone is taken to be within as its group is.
    """

    raster: Raster
    cover: sparse.csr_array
    mask: Floats | None
    side: Floats
    parent: Ints
    grandparent: Ints
    caution: float = 1

    @property
    def least(self) -> Floats:
        """The narrowest kernel. With less, the correction for bias diverges within zones."""
        return np.asarray(np.maximum(self.side / np.sqrt(24), 0.5))

    def rates(self, surface: Floats, totals: Floats) -> Floats:
        """What the surface must be multiplied by in each zone to give its total."""
        mass = self.cover @ surface.ravel()
        return np.asarray(totals / np.where(mass > 0, mass, 1))

    def shared_out(self, surface: Floats, totals: Floats) -> Floats:
        """Each pixel's count, when each zone's is spread in proportion to the surface."""
        factors = self.rates(surface, totals) @ self.cover
        return np.asarray(surface * factors.reshape(surface.shape))


def membership(group: Ints, count: int) -> sparse.csr_array:
    """The matrix that sums members by their group. A member of group -1 is in none."""
    members = np.flatnonzero(group >= 0)
    entries = np.ones(members.size), (group[members], members)
    return sparse.csr_array(entries, shape=(count, group.size))


def sums(group: Ints, values: Floats, count: int) -> Floats:
    """The values added up by group."""
    return np.asarray(np.bincount(group, values, count), np.float64)


def margin(centres: Floats, totals: Floats, records: float, side: Floats) -> Floats:
    """Room around the zones for the widest likely kernel, which the FFT would else wrap around."""
    mean = np.average(centres, axis=0, weights=totals)
    variance = np.average((centres - mean) ** 2, axis=0, weights=totals) + side**2 / 12
    widest = INFLATION * variance / np.cbrt(records)
    return np.asarray(3 * np.sqrt(np.maximum(widest, side**2 / 12)))


def pixel_side(extent: Floats, side: Floats, pixels: int | None) -> float:
    """A pixel's side, as a multiple of the zones' `side`."""
    zones_across = float(np.sqrt(np.prod(extent / side)))
    return zones_across / (pixels or np.clip(IN_A_ZONE * zones_across, ACROSS, MOST_ACROSS))
