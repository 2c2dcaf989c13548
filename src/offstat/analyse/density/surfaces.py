"""One group's fitted density, and how sure its counts and its height are."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse, special

from offstat.analyse.density.clustering import clustering
from offstat.analyse.density.fitting import Fit, smoothed_em
from offstat.analyse.density.ground import Overlay
from offstat.analyse.density.smoothing import at_least
from offstat.analyse.density.zones import Counts, Zones, sums
from offstat.core.arrays import Floats

UNDERSMOOTHING = 0.4
"""Bands come from this multiple of the bandwidth matrix, which trades their bias for width."""
TWICING = 11 / 6
"""The correction for bias multiplies a Gaussian kernel estimate's variance by this."""
WHOLE = 1e-6
"""A piece that lacks less than this share of its zone is the whole zone."""


@dataclass(frozen=True, eq=False)
class Surface:
    """Counts by zone and their fit. With `parts`, counts are shared out as those of its parts."""

    zones: Zones
    counts: Counts
    fit: Fit
    parts: tuple["Surface", ...] = ()

    @property
    def total(self) -> float:
        """The number of records, or their weight."""
        return float(self.counts.total.sum())

    @cached_property
    def spread(self) -> Floats:
        """Each pixel's count. Every zone keeps its total."""
        if self.parts:
            return self.parts[0].spread + self.parts[1].spread
        return self.zones.shared_out(self.fit.surface, self.counts.total)

    def pieces(self, overlay: Overlay) -> sparse.csr_array:
        """The expected count in each target (row) from each zone (column)."""
        if self.parts:
            return self.parts[0].pieces(overlay) + self.parts[1].pieces(overlay)
        rates = self.zones.rates(self.fit.surface, self.counts.total)
        return (overlay(self.fit.surface) * rates).tocsr()

    def totals(self, overlay: Overlay, upper_tail: float) -> tuple[Floats, Floats, Floats, Floats]:
        """Each target's count, with its standard deviation and bounds.

        Whole zones are certain. Each piece of another is beta-binomial, and their sum is taken to
        be a beta variable with the same two moments and the same range.
        """
        pieces = self.pieces(overlay).tocoo()
        (target, zone), size = (x[pieces.data > 0] for x in pieces.coords), pieces.shape[0]
        total = self.counts.total[zone]
        share = np.minimum(pieces.data[pieces.data > 0] / total, 1)
        is_cut = share < 1 - WHOLE
        unevenness = self.unevenness[zone] if is_cut.any() else 0.0
        sure, room, mean, variance, own, dealt = (
            sums(target, values, size)
            for values in (
                total * ~is_cut,
                total * is_cut,
                total * is_cut * share,
                total**2 * is_cut * share * (1 - share) * unevenness,
                (self.counts.variance + self.counts.shuffled)[zone] * share**2,
                self.counts.shuffled[zone] * share,
            )
        )
        if shuffled := self.counts.shuffled.sum():
            own -= dealt**2 / shuffled  # what one pool has more, another has less
            own[own < WHOLE * shuffled] = 0
        middle = np.where(variance > 0, mean / np.where(room > 0, room, 1), 0.5)
        strength = np.maximum(mean * (room - mean) / np.where(variance > 0, variance, 1) - 1, 0.01)
        lower, upper = (
            room * special.betaincinv(strength * middle, strength * (1 - middle), tail)
            for tail in (1 - upper_tail, upper_tail)
        )
        if np.allclose(self.counts.total, np.rint(self.counts.total), rtol=0):
            lower, upper = np.floor(lower + 0.05), np.ceil(upper - 0.05)
        # As in Wilson's interval, a sampled count reaches further up than down, even from 0.
        normal = special.ndtri(upper_tail)
        skew = normal**2 / 2 * min(self._typical_weight, self.counts.variance.sum() / self.total)
        reach = normal**2 * own + skew**2
        below, above = (np.maximum(x, 0) ** 2 + reach for x in (mean - lower, upper - mean))
        estimate = sure + mean
        lower = np.maximum(estimate + skew - np.sqrt(below), 0)
        return estimate, np.sqrt(variance + own), lower, estimate + skew + np.sqrt(above)

    @cached_property
    def unevenness(self) -> Floats:
        """By zone: a piece's share of the count has variance p (1 - p) times this."""
        within = clustering(self.zones, self.counts)
        return within + (1 - within) / self.counts.sizes

    @cached_property
    def sharper(self) -> Fit:
        """The fit that bands are drawn around."""
        narrow = at_least(UNDERSMOOTHING * self.fit.bandwidth, self.zones.least)
        return smoothed_em(self.zones, self.counts, narrow)

    @property
    def one_record(self) -> float:
        """What a typical record adds to the surface at its own place."""
        pixels = 2 * np.pi * np.sqrt(np.linalg.det(self.fit.bandwidth))
        return self._typical_weight / max(float(pixels), 1)

    @property
    def least_root_sd(self) -> float:
        """Sampling gives the root of a surface this sd everywhere, also where nobody was seen."""
        pixels = 4 * np.pi * np.sqrt(np.linalg.det(self.sharper.bandwidth)) / TWICING
        return float(np.sqrt(self._typical_weight / max(float(pixels), 1)) / 2)

    @property
    def _typical_weight(self) -> float:
        return float(self.counts.square.sum() / self.total)
