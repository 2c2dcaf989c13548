"""Totals, ratios, quantiles, poverty rates and Gini coefficients by domain, with their influence.

A row's influence is the change in its domain's estimate for each unit added to its weight
(Deville, 1999; Osier, 2009). Weights may be negative, as when PRAM or noise is undone.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from offstat.core.arrays import Floats, Ints

TIED = 1e-10
"""How near a share of the weight must be to a quantile's probability to count as equal."""


class Linearised(NamedTuple):
    """Estimates by domain, and each row's influence on that of its own domain.

    Through a poverty line, each row also has the influence `common` times `loadings[d]` on every
    domain d.
    """

    estimates: Floats
    influence: Floats
    common: Floats | None = None
    loadings: Floats | None = None


@dataclass(frozen=True, eq=False)
class Values:
    """Rows of numbers `y`, each in one of the domains, which have `records` records."""

    y: Floats
    weights: Floats
    domain: Ints
    records: Floats

    def sums(self, x: Floats | float) -> Floats:
        """Each domain's weighted sum."""
        return np.asarray(np.bincount(self.domain, self.weights * x, self.records.size), np.float64)

    @cached_property
    def sizes(self) -> Floats:
        """Each domain's weight, or NaN if it has none."""
        sizes = self.sums(1.0)
        return np.where(sizes > 1e-12 * np.abs(self.weights).sum(), sizes, np.nan)

    def together(self) -> Self:
        """As one domain."""
        everyone = np.zeros_like(self.domain)
        return type(self)(self.y, self.weights, everyone, self.records.sum(keepdims=True))

    @cached_property
    def order(self) -> Ints:
        """The rows by domain and, within it, by value."""
        order = np.argsort(self.y)
        if self.records.size == 1:
            return order
        domain = self.domain[order].astype(np.min_scalar_type(self.records.size))
        return order[np.argsort(domain, kind="stable")]

    def running(self, x: Floats) -> Floats:
        """In `order`, the sums of x up to and including each row of a domain."""
        totals = np.bincount(self.domain, x, self.records.size)
        return np.asarray(
            np.cumsum(x[self.order]) - (np.cumsum(totals) - totals)[self.domain[self.order]]
        )

    def quantiles(self, probability: Floats | float) -> Floats:
        """The first value whose share of the weight passes the probability.

        Where a share equals it, the mean of that value and the next, as Eurostat has it. Rows are
        counted, not searched, because negative weights let the share fall as well as rise.
        """
        domain, shares, starts, ends = self._ranked
        gap = shares - np.broadcast_to(probability, starts.shape)[domain]
        places = (
            starts + np.bincount(domain[gap < margin], minlength=starts.size)
            for margin in (-TIED, TIED)
        )
        low, high = (self.y[self.order[np.minimum(place, ends - 1)]] for place in places)
        return np.where(np.isnan(self.sizes), np.nan, (low + high) / 2)

    @cached_property
    def _ranked(self) -> tuple[Ints, Floats, Ints, Ints]:
        counts = np.bincount(self.domain, minlength=self.records.size)
        shares = self.running(np.nan_to_num(self.weights / self.sizes[self.domain]))
        return self.domain[self.order], shares, np.cumsum(counts) - counts, np.cumsum(counts)


def total(values: Values) -> Linearised:
    """The weighted sum."""
    return Linearised(values.sums(values.y), values.y)


def ratio(values: Values, x: Floats) -> Linearised:
    """The total of y over that of x."""
    below = values.sums(x)
    below[np.abs(below) <= 1e-12 * np.abs(values.weights * x).sum()] = np.nan
    ratios = values.sums(values.y) / below
    return Linearised(ratios, (values.y - ratios[values.domain] * x) / below[values.domain])


def mean(values: Values) -> Linearised:
    """The weighted mean."""
    means = values.sums(values.y) / values.sizes
    return Linearised(means, (values.y - means[values.domain]) / values.sizes[values.domain])


def quantile(values: Values, probability: float) -> Linearised:
    """A quantile. Its slope is taken over the window of Hall and Sheather (1988)."""
    found, z = values.quantiles(probability), float(special.ndtri(probability))
    shape = 1.5 * math.exp(-z * z) / (2 * math.pi) / (2 * z * z + 1)
    window = np.cbrt(special.ndtri(0.975) ** 2 * shape / np.maximum(values.records, 1))
    low, high = np.maximum(probability - window, 0), np.minimum(probability + window, 1)
    slope = (values.quantiles(high) - values.quantiles(low)) / (high - low)
    # Half of a tie counts as below, which treats the least and the greatest value alike.
    below = (1 + np.sign(found[values.domain] - values.y)) / 2
    centred = below - (values.sums(np.nan_to_num(below)) / values.sizes)[values.domain]
    return Linearised(found, -centred * (slope / values.sizes)[values.domain])


def poverty_rate(values: Values, fraction: float, threshold: float | None) -> Linearised:
    """The share below `threshold`, or below a `fraction` of the median of all the domains."""
    if threshold is not None:
        return _share_below(values, threshold)
    everyone = values.together()
    median = quantile(everyone, 0.5)
    line = fraction * float(median.estimates[0])
    # Silverman's bandwidth, from the quartiles, which a long tail does not move.
    spread = float((everyone.quantiles(0.75) - everyone.quantiles(0.25))[0]) or 1.0
    width = 0.79 * spread * np.maximum(values.records, 1) ** -0.2
    heights = np.exp(-np.square((values.y - line) / width[values.domain]) / 2)
    density = values.sums(heights) / (values.sizes * width * math.sqrt(2 * math.pi))
    rates = _share_below(values, line)
    return rates._replace(common=fraction * median.influence, loadings=density)


def _share_below(values: Values, line: float) -> Linearised:
    return mean(replace(values, y=(values.y < line).astype(np.float64)))


def gini(values: Values) -> Linearised:
    """The mean difference between two people, over twice the mean. It needs a positive total."""
    weights, y, domain = values.weights, values.y, values.domain
    totals = values.sums(y)
    totals[totals <= 0] = np.nan
    people, amounts = np.empty(y.size), np.empty(y.size)
    people[values.order] = values.running(weights)
    amounts[values.order] = values.running(weights * y)
    size, whole = values.sizes[domain], totals[domain]
    distance = 2 * (people * y - amounts) + whole - size * y  # from this row to all the others
    ginis = values.sums(distance) / (2 * values.sizes * totals)
    return Linearised(ginis, (distance - ginis[domain] * (whole + size * y)) / (size * whole))
