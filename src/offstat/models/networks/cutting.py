"""Bands for a number: about equally full, with round edges and a band for any heavy value."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from offstat.core.arrays import Floats, Ints
from offstat.io.categories import spell
from offstat.release.steps import LEAST_HOLDERS
from offstat.release.steps.recoding import band_label

HEAVY_ZERO = 0.05
LEEWAY = 0.15
"""The share of a band by which an edge may move to be round."""


def choose_cuts(values: Floats, counts: Ints, bands: int) -> list[float]:
    """The inner edges for rising `values`. A heavy value lies between two adjacent floats."""
    shares = counts / counts.sum()
    is_heavy = (shares >= 1 / bands) | ((values == 0) & (shares >= HEAVY_ZERO))
    is_heavy &= counts >= LEAST_HOLDERS
    cuts = {edge for x in values[is_heavy].tolist() for edge in (x, _just_above(x))}
    values, ends = values[~is_heavy], np.cumsum(counts[~is_heavy])
    size = int(ends[-1]) if ends.size else 0
    bands = min(max(bands - int(is_heavy.sum()), 2), size // (2 * LEAST_HOLDERS))
    for band in range(1, bands):
        middle, leeway = band * size / bands, max(LEEWAY * size / bands, LEAST_HOLDERS / 2)
        low, centre, high = values[
            np.searchsorted(ends, [middle - leeway, middle, middle + leeway])
        ]
        cuts.add(roundest(float(low), float(centre), float(high)))
    return sorted(cuts)


def roundest(low: float, centre: float, high: float) -> float:
    """The number from `low` to `high` with the fewest digits; of several, the nearest `centre`."""
    if low <= 0 <= high:
        return 0.0
    top = math.floor(math.log10(max(abs(low), abs(high))))
    for power in range(top, max(top - 15, -300), -1):
        for digit in (10, 5):
            below = math.floor(centre / 10.0**power * 10 / digit)
            near = [float(f"{digit * step}e{power - 1}") for step in (below, below + 1)]
            if inside := [x for x in near if low <= x <= high]:
                return min(inside, key=lambda x: abs(x - centre))
    return centre


def band_names(cuts: Sequence[float]) -> list[str]:
    """Such as `(-inf, 0)`, `0`, `(0, 500)` and `[500, inf)`."""
    edges, names = [-math.inf, *cuts, math.inf], []
    for place, (lower, upper) in enumerate(pairwise(edges)):
        if upper == _just_above(lower):
            names.append(spell(lower))
        elif place and lower == _just_above(edges[place - 1]):
            names.append("(" + band_label(edges[place - 1], upper)[1:])
        else:
            names.append(band_label(lower, upper))
    return names


def _just_above(number: float) -> float:
    return math.nextafter(number, math.inf)
