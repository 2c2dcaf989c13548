"""Mixtures of multivariate t laws, as proposals for a posterior of a few parameters.

Points are the rows of a matrix, and their coordinates are unbounded. The log of a variance or of
a weight often has a long left tail that no t law fits. So a law may be of exp(power x) instead:
power 1 is the parameter itself, 0.5 its root, and 0 the coordinate x as it stands.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from offstat.core.arrays import Floats

SPARE = 50
"""Further points in a second batch of draws, so that a third is seldom needed."""


@dataclass(frozen=True, eq=False)
class StudentLaw:
    """A t law of the powered coordinates, with scale matrix `root @ root.T`."""

    centre: Floats
    root: Floats
    power: Floats
    df: float

    @classmethod
    def around(cls, point: Floats, scale: Floats, *, power: ArrayLike = 0, df: float = 5) -> Self:
        """The law centred on a point, near which it has this scale matrix."""
        powers = np.broadcast_to(np.asarray(power, np.float64), point.shape)
        slopes = np.exp(_log_slopes(point, powers))
        return cls(_raised(point, powers), slopes[:, None] * np.linalg.cholesky(scale), powers, df)

    def matched(self, points: Floats, weights: Floats) -> Self:
        """The law whose centre and scale matrix are the mean and covariance of weighted points.

        The present law counts as a few more points, so that a handful cannot collapse it.
        """
        raised, shares = _raised(points, self.power), weights / weights.sum()
        centre = shares @ raised
        covariance = (raised - centre).T * shares @ (raised - centre)
        trust = 1 / (1 + (centre.size + 1) * (shares @ shares))
        scale = trust * covariance + (1 - trust) * self.root @ self.root.T
        centre = trust * centre + (1 - trust) * self.centre
        return replace(self, centre=centre, root=np.linalg.cholesky(scale))

    def widened(self, factor: float) -> Self:
        """The law with its spread multiplied."""
        return replace(self, root=factor * self.root)

    def draw(self, size: int, rng: Generator) -> Floats:
        """Draw points. A powered coordinate that falls below 0 is NaN."""
        steps = rng.standard_normal((size, self.centre.size)) @ self.root.T
        points: Floats = self.centre + steps * np.sqrt(self.df / rng.chisquare(self.df, (size, 1)))
        powered = self.power != 0
        positive = np.where(points[:, powered] > 0, points[:, powered], np.nan)
        points[:, powered] = np.log(positive) / self.power[powered]
        return points

    def log_density(self, points: Floats) -> Floats:
        """The log density of each point, in the points' own coordinates."""
        size, df = self.centre.size, self.df
        white = (_raised(points, self.power) - self.centre) @ np.linalg.inv(self.root).T
        constant = math.lgamma((df + size) / 2) - math.lgamma(df / 2)
        constant -= size / 2 * math.log(df * math.pi) + np.log(np.diag(self.root)).sum()
        fall = (df + size) / 2 * np.log1p((white**2).sum(axis=1) / df)
        density: Floats = constant - fall + _log_slopes(points, self.power).sum(axis=1)
        return density


@dataclass(frozen=True, eq=False)
class Proposal:
    """An equal mixture of laws. List a law twice to double its share."""

    laws: Sequence[StudentLaw]

    def matched(self, points: Floats, weights: Floats) -> "Proposal":
        """The mixture with every law matched to weighted points."""
        return Proposal([law.matched(points, weights) for law in self.laws])

    def draw(self, size: int, rng: Generator) -> Floats:
        """Draw independent points."""
        kept, found, tried = [np.empty((0, self.laws[0].centre.size))], 0, 0
        # Choosing the law again for each failed draw leaves one constant out of the density.
        while found < size:
            count = (size - found) * (tried + 1) // (found + 1) + SPARE * bool(tried)
            chosen = rng.integers(len(self.laws), size=min(count, 4 * size))
            points = np.empty((chosen.size, kept[0].shape[1]))
            for number, law in enumerate(self.laws):
                rows = np.flatnonzero(chosen == number)
                points[rows] = law.draw(rows.size, rng)
            kept.append(points[~np.isnan(points.sum(axis=1))])
            found, tried = found + len(kept[-1]), tried + chosen.size
        return np.concatenate(kept)[:size]

    def log_density(self, points: Floats) -> Floats:
        """The log density of each point, up to a constant if any law has a power."""
        total: Floats = np.logaddexp.reduce([law.log_density(points) for law in self.laws])
        return total - math.log(len(self.laws))


def _raised(points: Floats, power: Floats) -> Floats:
    return np.where(power == 0, points, np.exp(np.minimum(power * points, 200)))


def _log_slopes(points: Floats, power: Floats) -> Floats:
    slopes: Floats = np.log(np.where(power == 0, 1, power)) + np.minimum(power * points, 200)
    return slopes
