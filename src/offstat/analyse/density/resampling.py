"""Surfaces from other samples, whose records lie otherwise within their zones."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.random import Generator

from offstat.analyse.density.ground import Ground
from offstat.analyse.density.hotspots import Extent
from offstat.analyse.density.smoothing import Smoother
from offstat.analyse.density.surfaces import Surface
from offstat.analyse.density.zones import sums
from offstat.core.arrays import Floats, Ints
from offstat.core.parallel import Pool, checkpoint

TASKS, REPLICATES_A_TASK = 4, 25
DEPTH = 30
"""A gamma draw is taken for 0 once it is this many powers of e below its zone's usual sum."""


class Spread(NamedTuple):
    """By pixel, over the replicates: the sd of the surface and its root; how often it is hot."""

    sd: Floats
    of_root: Floats
    hot: Floats

    @classmethod
    def of(cls, surface: Surface, ground: Ground, extent: Extent, rng: Generator) -> Self:
        """Resample the surface."""
        shared = _Sampler.of(surface), ground, extent
        tasks = Pool().map(_moments, rng.spawn(TASKS), shared=shared)
        root, first, second, hot = sum(tasks[1:], tasks[0]) / (TASKS * REPLICATES_A_TASK)
        sd, of_root = (np.sqrt(np.maximum(x, 0)) for x in (second - first**2, first - root**2))
        return cls(sd, np.maximum(of_root, surface.least_root_sd), hot)


@dataclass(frozen=True, eq=False)
class _Sampler:
    """Each zone's total is gamma, and its pieces take Dirichlet shares of it."""

    smoother: Smoother
    mask: Floats | float
    floor: Floats
    totals: Floats
    sizes: Floats
    zone: Ints
    pixel: Ints
    shapes: Floats

    @classmethod
    def of(cls, surface: Surface) -> Self:
        zones, counts, (heights, bandwidth) = surface.zones, surface.counts, surface.sharper
        held = counts.total > 0
        cover, totals = zones.cover[np.flatnonzero(held)], counts.total[held]
        zone = np.repeat(np.arange(totals.size), np.diff(cover.indptr))
        shares = cover.data * heights.ravel()[cover.indices]
        return cls(
            smoother=Smoother(bandwidth, heights.shape, zones.mask),
            mask=1.0 if zones.mask is None else zones.mask,
            floor=1e-12 * surface.spread,
            totals=totals,
            sizes=totals**2 / np.maximum(counts.square, counts.variance)[held],
            zone=zone,
            pixel=cover.indices,
            shapes=shares / (np.bincount(zone, shares) * surface.unevenness[held])[zone],
        )

    def draw(self, rng: Generator) -> Floats:
        # Gamma(a) is Gamma(a + 1) exp(-E / a). In a large zone, E alone shows that most are nil.
        falls = rng.standard_exponential(self.shapes.size, np.float32)
        kept = np.flatnonzero(falls < DEPTH * self.shapes)
        shapes, zone = self.shapes[kept], self.zone[kept]
        drawn = rng.standard_gamma(shapes + 1) * np.exp(-falls[kept] / shapes)
        totals = rng.gamma(self.sizes, self.totals / self.sizes)
        drawn *= totals[zone] / np.bincount(zone, drawn)[zone]
        spread = sums(self.pixel[kept], drawn, self.floor.size).reshape(self.floor.shape)
        found = self.smoother.corrected(np.add(spread, self.floor, out=spread))
        found *= self.totals.sum() / (found * self.mask).sum()
        return found


def _moments(shared: tuple[_Sampler, Ground, Extent], rng: Generator) -> Floats:
    sampler, ground, extent = shared
    root, first, second, hot = moments = np.zeros((4, *sampler.floor.shape))
    for _ in range(REPLICATES_A_TASK):
        checkpoint()
        found = sampler.draw(rng)
        root += np.sqrt(found)
        first += found
        second += found**2
        hot += extent.densest(ground, found)
    return moments
