"""The two algorithms. Each alternates between smoothing and sharing out the zones' counts."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from offstat.analyse.density.smoothing import Smoother, at_least, clustered_plug_in, plug_in
from offstat.analyse.density.zones import INFLATION, Counts, Zones, sums
from offstat.core.arrays import Floats, Ints
from offstat.core.errors import ConvergenceError

TUNED_AT = (0, 3, 6)
SETTLED = 1e-3
"""The share of the records that may still move in a sweep."""
MOST_SWEEPS = 2000
BURN_IN, KEPT = 5, 20


class Fit(NamedTuple):
    """A smooth count for each whole pixel, which adds up to the total; and its bandwidth."""

    surface: Floats
    bandwidth: Floats


def smoothed_em(zones: Zones, counts: Counts, bandwidth: Floats | None = None) -> Fit:
    """EM with a bias-corrected kernel estimate as its M step."""
    shape, total = zones.raster.shape, counts.total.sum()
    spread = zones.shared_out(np.ones(shape), counts.total)
    tunings = TUNED_AT if bandwidth is None else (0,)
    for sweep in range(MOST_SWEEPS):
        if sweep in tunings:
            used = bandwidth
            if used is None:
                used = at_least(INFLATION * clustered_plug_in(spread, counts.records), zones.least)
            smoother = Smoother(used, shape, zones.mask)
        surface = smoother.corrected(spread)
        before, spread = spread, zones.shared_out(surface, counts.total)
        if sweep >= tunings[-1] and np.abs(spread - before).sum() < SETTLED * total:
            assert used is not None
            return Fit(_scaled(surface, zones, total), used)
    raise ConvergenceError(
        f"The density had not settled after {MOST_SWEEPS} sweeps. Use method='sem'."
    )


def stochastic_em(
    zones: Zones, counts: Counts, rng: Generator, bandwidth: Floats | None = None
) -> Fit:
    """Gross, Rendtel and others: redraw each record within its zone, and average the estimates."""
    shape, cover = zones.raster.shape, zones.cover
    sizes = np.where(counts.total > 0, np.rint(counts.sizes), 0).astype(np.int64)
    zone = np.repeat(np.arange(sizes.size), np.diff(cover.indptr))
    each = (counts.total / np.maximum(sizes, 1))[zone]
    pilot = Smoother(np.diag(zones.side**2), shape, zones.mask)
    surface = pilot.plain(zones.shared_out(np.ones(shape), counts.total))
    surfaces, bandwidths = np.zeros(shape), np.zeros((2, 2))
    for sweep in range(BURN_IN + KEPT):
        chances = cover.data * surface.ravel()[cover.indices]
        chances *= zones.rates(surface, np.ones(sizes.size))[zone]
        drawn = multinomials(sizes, chances, cover.indptr.astype(np.int64), rng)
        spread = sums(cover.indices, drawn * each, surface.size).reshape(shape)
        used = plug_in(spread, counts.records) if bandwidth is None else bandwidth
        surface = Smoother(used, shape, zones.mask).plain(spread)
        if sweep >= BURN_IN:
            surfaces += surface
            bandwidths += used / KEPT
    return Fit(_scaled(surfaces, zones, counts.total.sum()), bandwidths)


def multinomials(sizes: Ints, chances: Floats, bounds: Ints, rng: Generator) -> Ints:
    """One draw for each run of `chances` between `bounds`, by halving: the sizes cost nothing."""
    running, drawn = np.r_[0, np.cumsum(chances)], np.zeros(chances.size, np.int64)
    low, high = bounds[:-1], bounds[1:]
    while sizes.any():
        is_done = high - low == 1
        drawn[low[is_done]] = sizes[is_done]
        low, high, sizes = (x[~is_done & (sizes > 0)] for x in (low, high, sizes))
        middle = (low + high) // 2
        left = rng.binomial(
            sizes, (running[middle] - running[low]) / (running[high] - running[low])
        )
        low, high, sizes = np.r_[low, middle], np.r_[middle, high], np.r_[left, sizes - left]
    return drawn


def _scaled(surface: Floats, zones: Zones, total: float) -> Floats:
    mass = surface.sum() if zones.mask is None else (surface * zones.mask).sum()
    return np.asarray(surface * (total / mass))
