"""How much records cluster within a zone, which no smooth surface shows.

It is learnt one level up: zones are merged in fours, the density is fitted again, and the shares
that it gives them are compared with their counts. A second merging shows the trend with scale.
"""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from offstat.analyse.density.fitting import smoothed_em
from offstat.analyse.density.zones import Counts, Zones, membership
from offstat.core.arrays import Floats

MOST_COMPARED = 1500
MOST_TREND = 4
"""Clusters as small as points make a quarter of the area four times as uneven."""
HIDDEN_TREND = 2
"""The fit's own errors, as at a coast, pass for clustering in larger zones and hide the trend."""
_CONCENTRATIONS, _SLOPES = np.geomspace(0.5, 2000, 25), np.linspace(0, 1, 6)
_TYPICAL, _PRIOR_SD = 8, 1.5
_TINY = 1e-6


def clustering(zones: Zones, counts: Counts) -> Floats:
    """By zone: 1 / (1 + the concentration of a Dirichlet that divides it)."""
    first = _Merging.of(zones, counts)
    second = _Merging.of(first.zones, first.counts)
    crowding = _crowding(zones, counts)
    near, far = (level.concentration(crowding) for level in (first, second))
    trend = HIDDEN_TREND * np.exp(np.average(np.log(far / near), weights=counts.total))
    return np.asarray(1 / (1 + near / np.clip(trend, zones.caution, MOST_TREND)))


class _Merging(NamedTuple):
    """Merged zones, and how their counts divide: the clustering at each of some densities."""

    zones: Zones
    counts: Counts
    crowdings: Floats
    clusterings: Floats

    @classmethod
    def of(cls, zones: Zones, counts: Counts) -> Self:
        """Beta-binomial shares, whose concentration is a power of the density; on a grid."""
        alone = -1 - np.arange(zones.parent.size)
        _, member, parent = np.unique(
            np.where(zones.parent < 0, alone, zones.parent), return_index=True, return_inverse=True
        )
        groups, next_parent = membership(parent, member.size), zones.grandparent[member]
        merged = replace(zones, cover=groups @ zones.cover, side=2 * zones.side)
        merged, above = (
            replace(merged, parent=next_parent, grandparent=next_parent),
            counts.summed(groups),
        )
        mass = zones.cover @ smoothed_em(merged, above).surface.ravel()
        expected = mass / np.maximum(groups @ mass, 1e-300)[parent]
        used = np.flatnonzero((above.sizes[parent] > 1) & (mass > 0) & (expected < 1 - _TINY))
        used = used[np.argsort(expected[used])][:: 1 + used.size // MOST_COMPARED]
        group, p = parent[used], np.maximum(expected[used], _TINY)
        trials, crowding = above.sizes[group], _crowding(merged, above)[group]
        seen = trials * counts.total[used] / above.total[group]
        known = crowding if used.size else np.zeros(1)

        def concentrations(at: Floats) -> Floats:
            factors = np.exp(np.outer(_SLOPES, at - known.mean()))
            return np.asarray(_CONCENTRATIONS[:, None, None] * factors)

        a, b = concentrations(crowding) * p, concentrations(crowding) * (1 - p)
        fit = (special.betaln(a + seen, b + trials - seen) - special.betaln(a, b)).sum(axis=2)
        fit -= np.log(_CONCENTRATIONS / _TYPICAL)[:, None] ** 2 / (2 * _PRIOR_SD**2)
        levels = np.linspace(known.min(), known.max(), 20)
        means = np.tensordot(special.softmax(fit), 1 / (1 + concentrations(levels)))
        return cls(merged, above, levels, means)

    def concentration(self, crowding: Floats) -> Floats:
        return np.asarray(1 / np.interp(crowding, self.crowdings, self.clusterings) - 1)


def _crowding(zones: Zones, counts: Counts) -> Floats:
    """The logarithm of each zone's density."""
    areas = np.maximum(zones.cover.sum(axis=1), 1e-300)
    return np.asarray(np.log(np.maximum(counts.total, 1e-300)) - np.log(areas))
