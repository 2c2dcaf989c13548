"""Draws of the components, given the chain's states (Durbin and Koopman's simulation smoother)."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.random import Generator

from offstat.core.arrays import Floats
from offstat.core.kernel import inlined, kernel
from offstat.core.parallel import checkpoint
from offstat.series.decomposition import bands
from offstat.series.decomposition.events import CHANCES, VARIANCES, Events, extra_variances
from offstat.series.decomposition.model import Model
from offstat.series.decomposition.structure import WIDTH

BLOCK = 250
IRREGULAR, TREND, SEASONAL = range(3)

_Past: TypeAlias = tuple[float, float, float]
"""A source's latest noise, and its two latest values."""


class States(NamedTuple):
    """Draws of the chain, one a row."""

    points: Floats
    events: Events
    beta: Floats


@dataclass(frozen=True, kw_only=True, eq=False)
class Paths:
    """Draws by time, of the series or of its log.

    Each state gives two, mirrored about its mean: the first of all the states, then the second. So
    the mean of the draws has no Monte Carlo error but that of the states.
    """

    trend: Floats
    seasonal: Floats
    calendar: Floats
    regression: Floats
    values: Floats
    """The series itself, which is uncertain only in the gaps and in the future."""

    @cached_property
    def adjusted(self) -> Floats:
        """The series without the seasonal and the calendar."""
        return self.values - self.seasonal - self.calendar

    @cached_property
    def irregular(self) -> Floats:
        """What is left, outliers included."""
        return self.adjusted - self.trend - self.regression


def draw_paths(model: Model, states: States, ahead: int, rng: Generator) -> Paths:
    """Draw the components up to `ahead` periods past the series."""
    count, size, shape = len(states.points), len(model.standard), model.structure
    design = model.design(ahead)
    own = len(design) - len(model.series.regressors)
    calendar, regression = states.beta[:, :own] @ design[:own], states.beta[:, own:] @ design[own:]
    left = model.standard - states.beta @ np.nan_to_num(design[:, :size])
    variances, growths = model.prior.variances(states.points)
    covariances, _ = model.prior.covariances(states.points)
    events = np.pad(states.events, ((0, 0), (0, 0), (0, ahead)))
    if model.settings.future_outliers:
        events[:, :, size:] = rng.choice(len(CHANCES), (count, 2, ahead), p=CHANCES)
    parts = np.zeros((2, 3, count, size + ahead))
    for first in range(0, count, BLOCK):
        checkpoint()
        for_block = (covariances, growths, variances @ shape.shares, events, left)
        filters = (shape.above, shape.below, shape.filters, shape.order)
        last = min(first + BLOCK, count)
        _smooth(*for_block, *filters, model.gaps, first, last, rng, parts)
    # What the sources leave is a line and a fixed pattern, whose flat prior the data overrule.
    rest = -parts[..., :size].sum(axis=1)
    rest[0] += left
    basis = shape.fixed_parts(size + ahead)
    weights = rest @ np.linalg.pinv(basis[:, :size])
    parts[:, TREND] += weights[..., :2] @ basis[:2]
    parts[:, SEASONAL] += weights[..., 2:] @ basis[2:]
    # The irregular of a gap is independent of the data, and must not keep the gap's variance.
    gaps = np.flatnonzero(~model.series.observed)
    spread = np.sqrt(variances[:, :1] * growths[:, None] ** gaps)
    parts[:, IRREGULAR][..., gaps] = [0 * spread, spread * rng.standard_normal(spread.shape)]
    parts *= model.scale
    parts[0, TREND] += model.centre
    mirrored = np.empty((3, 2 * count, size + ahead))
    np.add(parts[0], parts[1], out=mirrored[:, :count])
    np.subtract(parts[0], parts[1], out=mirrored[:, count:])
    values, trend, seasonal = mirrored  # the first is the irregular until the rest are added
    calendar, regression = (np.tile(model.scale * x, (2, 1)) for x in (calendar, regression))
    for part in (trend, seasonal, calendar, regression):
        values += part
    given = np.log(model.series.values) if model.log else model.series.values
    np.copyto(values[:, :size], given, where=model.series.observed)
    return Paths(
        trend=trend, seasonal=seasonal, calendar=calendar, regression=regression, values=values
    )


@kernel
def _smooth(
    covariances: Floats,
    growths: Floats,
    variances: Floats,
    events: Events,
    series: Floats,
    above: Floats,
    below: Floats,
    filters: Floats,
    order: int,
    gaps: Floats,
    first: int,
    last: int,
    rng: Generator,
    parts: Floats,
) -> None:
    """For some states, add each part's mean to `parts[0]` and a draw of its error to `parts[1]`.

    Every source starts from 0. The variances stay in the future as they are at the end.
    """
    size, total, sources = len(gaps), parts.shape[3], len(filters)
    spreads, noises = np.zeros((sources, total)), np.zeros((sources, total))
    for state in range(first, last):
        extras = extra_variances(events[state], gaps)
        growth = 1.0
        for time in range(total):
            for source in range(sources):
                spreads[source, time] = growth * variances[state, source]
            for kind in range(2):
                spreads[kind, time] += (
                    extras[kind, time] if time < size else VARIANCES[events[state, kind, time]]
                )
            growth *= growths[state] if time < size else 1.0
        extra = bands.extra_band(filters, order, extras)
        factor = bands.factored(covariances[state], growths[state], extra)
        differences = np.zeros((2, len(factor)))
        _add_differences(filters[0], order, series[state], 1.0, differences[0])
        for source in range(sources):
            for time in range(total):
                noises[source, time] = np.sqrt(spreads[source, time]) * rng.standard_normal()
            _add_differences(filters[source], order, noises[source], -1.0, differences[1])
        of_mean, of_error = (
            bands.solved(factor, differences[0]),
            bands.solved(factor, differences[1]),
        )
        for source in range(sources):
            part = min((source + 1) // 2, SEASONAL)
            pulls = bands.by_time(filters[source], order, of_mean)
            error_pulls = bands.by_time(filters[source], order, of_error)
            weights = above[source, 0], above[source, 1], below[source, 1], below[source, 2]
            mean = error = (0.0, 0.0, 0.0)
            for time in range(total):
                expected, noise = 0.0, noises[source, time]
                if time < size:
                    expected = spreads[source, time] * pulls[time]
                    noise += spreads[source, time] * error_pulls[time]
                mean, error = _filtered(weights, mean, expected), _filtered(weights, error, noise)
                parts[0, part, state, time] += mean[1]
                parts[1, part, state, time] += error[1]


@inlined
def _filtered(weights: tuple[float, ...], past: _Past, noise: float) -> _Past:
    now, before, back, further = weights
    return noise, now * noise + before * past[0] - further * past[2] - back * past[1], past[1]


@kernel
def _add_differences(filter: Floats, order: int, noise: Floats, sign: float, out: Floats) -> None:
    for lag in range(order + 1):
        weight, shifted = sign * filter[lag], noise[order - lag :]
        if weight != 0:
            for i in range(len(out) - WIDTH):
                out[i] += weight * shifted[i]
