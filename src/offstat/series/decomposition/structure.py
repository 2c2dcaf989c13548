"""The models, as sums of filtered white noises that one differencing operator makes stationary."""

import functools
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.polynomial import polynomial

from offstat.core.arrays import Floats

Method: TypeAlias = Literal["default", "basic", "paper"]

WIDTH = 14
"""The terms of the longest operator, (1 - B)(1 - B^12). As a constant, it unrolls the kernels."""


class Source(NamedTuple):
    """White noise times `above(B) / below(B)`, whose standard deviation is the parameter `sd`."""

    sd: str
    above: list[float]
    below: list[float]


@dataclass(frozen=True, eq=False)
class Structure:
    """A model's sources: the irregular, the level, the slope, and then the harmonics.

    Parameters
    ----------
    names
        The standard deviations.
    shares
        (parameter, source): 1 where the source has that standard deviation.
    above, below
        (source, lag): each source's filter.
    filters
        (source, lag): the same after differencing, so the first is the operator itself.
    angles
        The seasonal frequencies.
    """

    names: list[str]
    shares: Floats
    above: Floats
    below: Floats
    filters: Floats
    angles: Floats
    order: int

    def differenced(self, series: Floats) -> Floats:
        """The operator applied along the last axis. A term that involves NaN is NaN."""
        size, operator = series.shape[-1], self.filters[0]
        lags = np.flatnonzero(operator)
        return np.asarray(sum(operator[k] * series[..., self.order - k : size - k] for k in lags))

    @property
    def gain(self) -> float:
        """How much the operator magnifies white noise, beside (1 - B)(1 - B^12)."""
        return float(np.linalg.norm(self.filters[0]) / 2)

    @functools.cached_property
    def products(self) -> Floats:
        """(parameter, age, lag): what a noise of that age adds to the differences' covariance."""
        padded = np.pad(self.filters, ((0, 0), (0, WIDTH)))
        later = np.lib.stride_tricks.sliding_window_view(padded, WIDTH, axis=1)[:, :WIDTH]
        products: Floats = np.einsum("ps,sa,sal->pal", self.shares, self.filters, later)
        return products

    def fixed_parts(self, size: int) -> Floats:
        """What differencing removes, as rows: a constant, a line, and the fixed waves."""
        time = np.arange(size)
        waves = [np.cos(angle * time) for angle in self.angles]
        waves += [np.sin(angle * time) for angle in self.angles if angle < np.pi - 0.1]
        return np.array([np.ones(size), time / size, *waves])


@functools.cache
def structure(method: Method, per_year: int) -> Structure:
    """The structure of a method, for monthly or quarterly data."""
    count = per_year // 3 if method == "paper" else per_year // 2
    angles = 2 * np.pi * np.arange(1, count + 1) / per_year
    sources = [
        Source("irregular", [1], [1]),
        Source("" if method == "paper" else "level", [1], [1, -1]),  # level shifts need its filter
        Source("slope", [1], [1, -2, 1]),
    ]
    if method == "paper":  # (12), (13): only the last harmonic changes, through its second state
        sources.append(Source("seasonal", [np.sin(angles[-1])], _rotation(angles[-1])))
    else:
        sources += [_harmonic(method, angle, is_first=angle == angles[0]) for angle in angles]
    operator = functools.reduce(polynomial.polymul, map(_rotation, angles), np.array([1, -2, 1]))
    filters = [
        polynomial.polymul(x.above, polynomial.polydiv(operator, x.below)[0]) for x in sources
    ]
    names = list(dict.fromkeys(source.sd for source in sources if source.sd))
    return Structure(
        names=names,
        shares=np.array([[source.sd == name for source in sources] for name in names], float),
        above=_padded([source.above for source in sources], 2),
        below=_padded([source.below for source in sources], 3),
        filters=_padded([np.where(np.abs(x) < 1e-9, 0, x).tolist() for x in filters], WIDTH),
        angles=angles,
        order=len(operator) - 1,
    )


def _rotation(angle: float) -> list[float]:
    """The operator that removes a wave."""
    return [1, 1] if angle > np.pi - 0.1 else [1, -2 * np.cos(angle), 1]


def _harmonic(method: Method, angle: float, *, is_first: bool) -> Source:
    name = "yearly" if is_first and method == "default" else "seasonal"
    if len(_rotation(angle)) == 2:
        return Source(name, [np.sqrt(0.5) if method == "default" else 1], _rotation(angle))
    # The noises on a wave's two states add up to one moving average, with autocovariances 2 and
    # -cos(angle).
    first = np.sqrt(1 + np.sin(angle))
    return Source(name, [first, -np.cos(angle) / first], _rotation(angle))


def _padded(rows: list[list[float]], width: int) -> Floats:
    return np.array([[*row, *[0] * (width - len(row))] for row in rows], np.float64)
