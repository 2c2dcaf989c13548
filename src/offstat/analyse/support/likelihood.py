"""The chance of a noisy count with the true one summed out, and draws of the true one.

A true count with mean mu is negative binomial with variance mu (1 + d); in one area of twenty, d
is thirty times as large. The sum runs over bins of true counts, no wider than a Poisson count's
standard deviation, and takes that law at each bin's mean under the noise.
"""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy.random import Generator

from offstat.analyse.support.series import log_gammas, to_exponentials
from offstat.core.arrays import Floats, Ints, for_kernel
from offstat.core.errors import InputError
from offstat.core.kernel import inlined, kernel
from offstat.release.privacy import Gaussian, PrivacyNoise

WIDE_SHARE, WIDE_FACTOR = 0.05, 30.0
DEPTH = 14.0
"""Bins reach to where the noise's log density has fallen by this much."""
MOST_BINS, POINTS_A_BIN = 5_000_000, 64
FIRST, WIDTH, MEAN, WEIGHT = range(4)


class Bins(NamedTuple):
    """Area i has the rows of `table` from `starts[i]`. An error e has chance exp(-|e/unit|^power).

    A bin's WEIGHT is the log of the noise's chance summed over it, less that of MEAN factorial.
    """

    counts: Floats
    unit: float
    power: int
    starts: Ints
    table: Floats

    @classmethod
    def of(cls, counts: Floats, noise: PrivacyNoise | None) -> Self:
        """The bins for published counts. Exact ones get a single bin."""
        power = 2 if isinstance(noise, Gaussian) else 1
        unit = 1e-3 if noise is None else noise.sd * 2 ** (power - 1.5)
        counts, reach = for_kernel(counts, np.float64), unit * DEPTH ** (1 / power)
        nearest = np.round(np.maximum(counts, 0))
        lowest = np.clip(np.ceil(counts - reach), 0, nearest)
        highest = np.maximum(np.floor(np.maximum(counts, 0) + reach), nearest)
        widest = max(1.0, math.floor(2 * unit))
        roots = np.sqrt(highest + 1) - np.sqrt(lowest)
        room = int(np.sum(4 * roots + (highest - lowest) / widest + 2))
        if room > 2 * MOST_BINS:
            raise InputError("The noise is too large for so many areas. Fit each region apart.")
        starts, table = np.zeros(counts.size + 1, np.int64), np.empty((room, 4))
        _fill(counts, unit, power, starts, table, lowest, highest, widest)
        return cls(counts, unit, power, starts, table[: starts[-1]].copy())


@kernel
def log_likelihoods(starts: Ints, table: Floats, means: Floats, excesses: Floats) -> Floats:
    """For each row of `means` and of `excesses`, the log chance of all the published counts."""
    totals, terms = np.zeros(len(means)), np.empty(4 * len(table) + 4)
    for area in range(starts.size - 1):
        bins = table[starts[area] : starts[area + 1]]
        for row in range(len(means)):
            totals[row] += _accumulate(bins, means[row, area], excesses[row, area], terms)
    return totals


@kernel
def draw_truths(
    counts: Floats,
    unit: float,
    power: int,
    starts: Ints,
    table: Floats,
    means: Floats,
    excesses: Floats,
    rng: Generator,
) -> Ints:
    """For each row of `means` and of `excesses`, a draw of every true count."""
    truths, terms = np.empty(means.shape, np.int64), np.empty(4 * len(table) + 4)
    for area in range(counts.size):
        bins, count = table[starts[area] : starts[area + 1]], counts[area]
        held = (math.nan, math.nan)
        for row in range(len(means)):
            if (means[row, area], excesses[row, area]) != held:
                held = (means[row, area], excesses[row, area])
                _accumulate(bins, held[0], held[1], terms)
            place, wanted = 0, rng.random() * terms[len(bins) - 1]
            while terms[place] < wanted:
                place += 1
            first, width = bins[place, FIRST], bins[place, WIDTH]
            least = _fall(count, min(max(count, first), first + width - 1), unit, power)
            truth = first + math.floor(rng.random() * width)
            while _fall(count, truth, unit, power) - least > rng.standard_exponential():
                truth = first + math.floor(rng.random() * width)
            truths[row, area] = int(truth)
    return truths


@kernel
def _accumulate(bins: Floats, mean: float, excess: float, terms: Floats) -> float:
    """Return the log chance of one count. `terms` start with its running sum by bin."""
    count, spreads = len(bins), (excess, excess * WIDE_FACTOR)
    sizes, shifted = (mean / spreads[0], mean / spreads[1]), terms[2 * count + 2 : 4 * count + 4]
    for place in range(count):
        shifted[2 * place] = bins[place, MEAN] + sizes[0]
        shifted[2 * place + 1] = bins[place, MEAN] + sizes[1]
    shifted[-2], shifted[-1] = sizes
    log_gammas(shifted, terms)
    top = -math.inf
    for part, share in enumerate((1 - WIDE_SHARE, WIDE_SHARE)):
        growth = math.log1p(spreads[part])
        base = math.log(share) - terms[2 * count + part] - sizes[part] * growth
        slope, own = math.log(spreads[part]) - growth, terms[part : 2 * count : 2]
        for place in range(count):
            own[place] += base + slope * bins[place, MEAN] + bins[place, WEIGHT]
            if own[place] > top:
                top = own[place]
    to_exponentials(terms[: 2 * count], top)
    total = 0.0
    for place in range(count):
        total += terms[2 * place] + terms[2 * place + 1]
        terms[place] = total
    return top + math.log(total)


@kernel
def _fill(
    counts: Floats,
    unit: float,
    power: int,
    starts: Ints,
    table: Floats,
    lowest: Floats,
    highest: Floats,
    widest: float,
) -> None:
    row = 0
    for area in range(counts.size):
        count, first = counts[area], lowest[area]
        while first <= highest[area]:
            width = min(max(1.0, math.floor(math.sqrt(first))), widest)
            points = int(min(width, POINTS_A_BIN))
            least = _fall(count, min(max(count, first), first + width - 1), unit, power)
            chance = moment = 0.0
            for point in range(points):
                offset = (point + 0.5) * width / points - 0.5
                own = math.exp(least - _fall(count, first + offset, unit, power))
                chance, moment = chance + own, moment + own * offset
            mean = first + moment / chance
            table[row, FIRST], table[row, WIDTH], table[row, MEAN] = first, width, mean
            table[row, WEIGHT] = math.log(chance * width / points) - least - math.lgamma(mean + 1)
            row, first = row + 1, first + width
        starts[area + 1] = row


@inlined
def _fall(count: float, truth: float, unit: float, power: int) -> float:
    distance = abs(count - truth) / unit
    return distance * distance if power == 2 else distance
