"""Outliers and level shifts: more variance for the irregular or the level, at one time.

`events[kind, time]` is a place in `VARIANCES`. If d is what a unit event does to the differences
w, its pull is d' inv(V) w and its precision is d' inv(V) d. Those two give the likelihood of any
change in its variance, and follow every change in O(n) steps.
"""

import math
from typing import TypeAlias

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from offstat.core.arrays import Flags, Floats
from offstat.core.kernel import inlined, kernel
from offstat.series.decomposition import bands
from offstat.series.decomposition.structure import WIDTH

Events: TypeAlias = NDArray[np.int8]

KINDS = ("outlier", "level_shift")
VARIANCES = np.array([0.0, 3.0, 20.0, 150.0]) ** 2
CHANCES = np.array([0.99445, 0.005, 0.0005, 0.00005])
LOG_ODDS = np.log(CHANCES / CHANCES[0])
ODDS_OF_ANY = 1 / CHANCES[0] - 1
LOG_ODDS_OF_ANY = math.log(ODDS_OF_ANY)
SIZES = len(VARIANCES)
REACH = 8
"""The length of the stretch within which an event may move in one step."""
MOST_MOVES = 8


@kernel
def extra_variances(events: Events, gaps: Floats) -> Floats:
    """What the events and the gaps add to the variances of the irregular and the level."""
    extras = np.zeros((2, len(gaps)))
    for time in range(len(gaps)):
        extras[0, time] = VARIANCES[events[0, time]] + gaps[time]
        extras[1, time] = VARIANCES[events[1, time]]
    return extras


@kernel
def evidence(factor: Floats, filters: Floats, order: int, differences: Floats) -> Floats:
    """The pulls and the precisions, each by kind and time."""
    size = len(factor) - WIDTH
    weighted, inverse = bands.solved(factor, differences), bands.inverse_band(factor)
    found = np.zeros((2, 2, size + order))
    for kind in range(2):
        pulls = bands.by_time(filters[kind], order, weighted)
        for time in range(size + order):
            found[0, kind, time] = pulls[time]
        for lag in range(order + 1):
            precisions = found[1, kind, order - lag :]
            for k in range(order + 1 - lag):
                weight = (2 if k else 1) * filters[kind, lag] * filters[kind, lag + k]
                if weight != 0:
                    for i in range(size):
                        precisions[i] += weight * inverse[i, bands.ROW + k]
    return found


@kernel
def change_variance(
    factor: Floats, filters: Floats, order: int, found: Floats, kind: int, time: int, by: float
) -> None:
    """Add to the variance of one event, in the factor and in the evidence."""
    effect = unit_effect(filters[kind], order, time, len(factor))
    weighted, pull = bands.solved(factor, effect), found[0, kind, time]
    weight = by / (1 + by * found[1, kind, time])
    for other in range(2):
        shared = bands.by_time(filters[other], order, weighted)
        for t in range(len(shared)):
            found[0, other, t] -= weight * shared[t] * pull
            found[1, other, t] -= weight * shared[t] ** 2
    bands.update(factor, effect, by)


@kernel
def redraw_events(
    factor: Floats,
    filters: Floats,
    order: int,
    differences: Floats,
    allowed: Flags,
    events: Events,
    rng: Generator,
) -> None:
    """Redraw each event given the rest; then lift some, and put each down near by, of any kind."""
    found = evidence(factor, filters, order, differences)
    times, count = events.shape[1], 0
    places = np.zeros(2 * times, np.int64)
    for kind in range(2):
        for time in range(times):
            now, luck = events[kind, time], -rng.standard_exponential()
            pull, precision = found[0, kind, time], found[1, kind, time]
            # No size multiplies the likelihood by over exp(z^2 / 2), which settles most at once.
            if allowed[kind, time] and (now or luck < LOG_ODDS_OF_ANY + pull**2 / precision / 2):
                new = events[kind, time] = _drawn(pull, precision, VARIANCES[now], math.exp(luck))
                if new != now:
                    by = VARIANCES[new] - VARIANCES[now]
                    change_variance(factor, filters, order, found, kind, time, by)
                if new:
                    places[count] = kind * times + time
                    count += 1
    for _ in range(min(count, MOST_MOVES) if rng.random() < 0.5 else 0):
        which = int(rng.random() * count)
        kind, time = places[which] // times, places[which] % times
        change_variance(factor, filters, order, found, kind, time, -VARIANCES[events[kind, time]])
        events[kind, time] = 0
        # Every time in a stretch would have chosen that stretch with the same chance.
        first, best, size = time - int(rng.random() * REACH), -math.inf, 0
        for k in range(2):
            for t in range(max(first, 0), min(first + REACH, times)):
                if allowed[k, t] and not events[k, t]:
                    for s in range(1, SIZES):
                        score = _log_odds(found[0, k, t], found[1, k, t], 0.0, s)
                        score -= math.log(rng.standard_exponential())  # Gumbel's trick
                        if score > best:
                            best, kind, time, size = score, k, t, s
        change_variance(factor, filters, order, found, kind, time, VARIANCES[size])
        events[kind, time], places[which] = size, kind * times + time


@kernel
def unit_effect(filter: Floats, order: int, time: int, rows: int) -> Floats:
    """What a unit event does to the differences."""
    effect = np.zeros(rows)
    for lag in range(max(order - time, 0), WIDTH):
        effect[time - order + lag] = filter[lag]
    return effect


@kernel
def _drawn(pull: float, precision: float, now: float, uniform: float) -> int:
    """An event's size given the rest."""
    top, total = -math.inf, 0.0
    odds = np.zeros(SIZES)
    for size in range(SIZES):
        odds[size] = _log_odds(pull, precision, now, size)
        top = max(top, odds[size])
    for size in range(SIZES):
        odds[size] = math.exp(odds[size] - top)
        total += odds[size]
    left = uniform * total
    for size in range(1, SIZES):
        left -= odds[size]
        if left < 0:
            return size
    return 0


@inlined
def _log_odds(pull: float, precision: float, now: float, size: int) -> float:
    by = VARIANCES[size] - now
    spread = 1 + by * precision
    return float(LOG_ODDS[size] + (by * pull**2 / spread - math.log(spread)) / 2)
