"""The paper's model of rates (section 6): z = y / x is Gamma(c, d), whatever the size x.

A merged area's ratio is the sum of w z, where w are the sizes' shares. Write z as v times its sum,
which is Gamma(m c, d) and independent of the shares v. New w and v then come from their priors,
and are accepted by the density of that sum.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from offstat.analyse.areas.gamma import PAPER_RATE, Sums, effective_counts
from offstat.core.arrays import Floats, Ints
from offstat.core.chains import Block
from offstat.core.draws import log_gamma
from offstat.core.kernel import kernel
from offstat.core.parallel import checkpoint

MOST_RECORDS = 30
"""A larger area's ratio is taken to be gamma, with the right mean and variance."""
SHAPE_STEPS, MOST_TRIES = 4, 1000


class Rates(NamedTuple):
    """Each merged area's records and ratio, the sizes' shape a, and their greatest share."""

    counts: Ints
    ratios: Floats
    size_shape: float
    p: float


class State(NamedTuple):
    """c and d; and by small area, its records' sum of z and sum of log z."""

    shape: float
    rate: float
    sums: Floats


def start(rates: Rates, shape: float) -> State:
    """With no shares yet, so that the first ones proposed are accepted."""
    small = np.count_nonzero(rates.counts <= MOST_RECORDS)
    return State(shape, shape / rates.ratios.mean(), np.full((2, small), np.inf))


def advance(rates: Rates, state: State, rng: Generator, steps: int) -> Block[State]:
    """Run one chain on."""
    is_small = rates.counts <= MOST_RECORDS
    counts, ratios = rates.counts[is_small], rates.ratios[is_small]
    effective = effective_counts(rates.counts[~is_small].astype(np.float64), rates.size_shape)
    large = Sums(effective, effective * rates.ratios[~is_small])
    shape, rate, sums, draws = state.shape, state.rate, state.sums.copy(), np.empty((2, steps))
    for step in range(steps):
        checkpoint()
        _redraw(counts, ratios, rates.size_shape, rates.p, shape, rate, sums, rng)
        shape, rate = _parameters(shape, counts.sum(), sums, large.counts, large.totals, rng)
        draws[:, step] = shape, shape / rate
    return Block(State(shape, rate, sums), rng, {"mean_rate": draws[1], "rate_shape": draws[0]})


@kernel
def _redraw(
    counts: Ints,
    ratios: Floats,
    size_shape: float,
    p: float,
    shape: float,
    rate: float,
    sums: Floats,
    rng: Generator,
) -> None:
    sizes = np.empty(MOST_RECORDS)
    for area, count in enumerate(counts):
        for _ in range(MOST_TRIES):
            whole = largest = 0.0
            for i in range(count):
                sizes[i] = rng.standard_gamma(size_shape)
                whole, largest = whole + sizes[i], max(largest, sizes[i])
            if largest <= p * whole:
                break
        total = weighted = logs = 0.0
        for i in range(count):
            log_value = log_gamma(shape, rng)
            value = math.exp(log_value)
            total, weighted, logs = total + value, weighted + value * sizes[i], logs + log_value
        scale, old = ratios[area] * whole / weighted, sums[0, area]
        new = scale * total
        gain = count * shape * math.log(new / old) - rate * (new - old)
        is_allowed = largest <= p * whole or old == np.inf
        if is_allowed and (old == np.inf or rng.standard_exponential() > -gain):
            sums[0, area], sums[1, area] = new, logs + count * math.log(scale)


@kernel
def _parameters(
    shape: float, records: int, sums: Floats, counts: Floats, totals: Floats, rng: Generator
) -> tuple[float, float]:
    """Walk on log c with d integrated out, and then draw d."""
    size, whole, logs = records + counts.sum(), sums[0].sum() + totals.sum(), sums[1].sum()
    whole, logs = whole + PAPER_RATE, logs + (counts * np.log(totals)).sum()
    spread, best = 3 / math.sqrt(records + counts.size), -np.inf
    for step in range(1 + SHAPE_STEPS):
        c = shape * math.exp(spread * rng.standard_normal()) if step else shape
        height = c * (logs - size * math.log(whole) - PAPER_RATE) + math.log(c)
        height += math.lgamma(size * c + 1) - records * math.lgamma(c)
        for count in counts:
            height -= math.lgamma(count * c)
        if rng.standard_exponential() > best - height:
            shape, best = c, height
    return shape, rng.standard_gamma(size * shape + 1) / whole
