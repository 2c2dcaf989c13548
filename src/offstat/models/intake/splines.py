"""The paper's transformation to normality: a power, then a cubic spline with free knots.

Sample quantiles are regressed on their normal scores, as in its equation (3). Knots are born, die
and move by reversible jump, with the coefficients integrated out. Only rising curves are allowed.
"""

import math
from dataclasses import dataclass, field
from typing import Self, TypeAlias

import numpy as np
from numpy.random import Generator
from scipy import special

from offstat.core.arrays import Floats

Knots: TypeAlias = tuple[int, ...]

QUANTILES, CANDIDATES, MOST_KNOTS = 200, 50, 12
EXPECTED_KNOTS = 3.0
"""The mean of the Poisson prior on their number."""


@dataclass(frozen=True, eq=False)
class Spline:
    """A rising curve from normal scores to Box-Cox values, straight beyond its ends."""

    power: float
    scores: Floats
    values: Floats
    knots: int

    def __call__(self, scores: Floats) -> Floats:
        return _through(scores, self.scores, self.values)

    def normalised(self, logs: Floats) -> Floats:
        """Log intakes on the normal scale."""
        return _through(special.boxcox(np.exp(logs), self.power), self.values, self.scores)


@dataclass(frozen=True, eq=False)
class Quantiles:
    """Box-Cox quantiles at evenly spaced normal scores, and the splines through them."""

    power: float
    scores: Floats
    values: Floats
    candidates: Floats
    _fits: dict[Knots, tuple[float, Floats]] = field(default_factory=dict)

    @classmethod
    def of(cls, logs: Floats, weights: Floats, power: float | None) -> Self:
        """Without a `power`, take the one from 0 to 1 that is nearest to normal."""
        distinct, place = np.unique(logs, return_inverse=True)
        shares = np.bincount(place, weights) / weights.sum()
        ranks = special.ndtri(np.cumsum(shares) - shares / 2)
        if power is None:
            powers = np.linspace(0, 1, 51)
            moments = [
                np.cov(special.boxcox(np.exp(distinct), x), ranks, aweights=shares) for x in powers
            ]
            power = float(powers[np.argmax([c[0, 1] ** 2 / c[0, 0] for c in moments])])
        scores = np.linspace(ranks[0], ranks[-1], min(QUANTILES, logs.size))
        values = np.interp(scores, ranks, special.boxcox(np.exp(distinct), power))
        return cls(power, scores, values, np.linspace(ranks[0], ranks[-1], CANDIDATES + 6)[3:-3])

    def log_evidence(self, knots: Knots) -> float:
        """Under a unit-information prior on the coefficients; -inf if the curve ever falls."""
        return self._fitted(knots)[0]

    def spline(self, knots: Knots) -> Spline:
        """The least-squares curve; a straight line while no rising spline has been found."""
        evidence, values = self._fitted(knots)
        if evidence == -math.inf:
            slope, intercept = np.polyfit(self.scores, self.values, 1)
            values = intercept + slope * self.scores
        return Spline(self.power, self.scores, values, len(knots))

    def jumped(self, knots: Knots, steps: int, rng: Generator) -> Knots:
        """Run the chain on."""
        for _ in range(steps):
            kind, count = rng.integers(3), len(knots)
            free = [place for place in range(self.candidates.size) if place not in knots]
            proposed, odds = list(knots), 1.0
            if kind == 0 and free and count < MOST_KNOTS:
                proposed.append(free[rng.integers(len(free))])
                odds = EXPECTED_KNOTS / (count + 1)
            elif kind == 1 and count:
                proposed.pop(rng.integers(count))
                odds = count / EXPECTED_KNOTS
            elif kind == 2 and count:
                which = rng.integers(count)
                if (moved := knots[which] + (-2, -1, 1, 2)[rng.integers(4)]) in free:
                    proposed[which] = moved
            new = tuple(sorted(proposed))
            allowance = math.log(odds) + rng.standard_exponential()
            if self.log_evidence(new) + allowance >= self.log_evidence(knots):
                knots = new
        return knots

    def _fitted(self, knots: Knots) -> tuple[float, Floats]:
        if knots not in self._fits:
            z = self.scores[:, None]
            basis = np.hstack([z ** np.arange(4), (z - self.candidates[list(knots)]).clip(0) ** 3])
            # A quantile's variance is p (1 - p) over its density squared.
            roots = np.exp(-(z**2) / 2) / np.sqrt(special.ndtr(z) * special.ndtr(-z))
            values = basis @ np.linalg.lstsq(roots * basis, roots[:, 0] * self.values)[0]
            squares = np.sum((roots[:, 0] * (self.values - values)) ** 2) + 1e-300
            evidence = -(basis.shape[1] * math.log(z.size + 1) + z.size * math.log(squares)) / 2
            self._fits[knots] = (evidence if (np.diff(values) > 0).all() else -math.inf, values)
        return self._fits[knots]


def _through(x: Floats, knots: Floats, values: Floats) -> Floats:
    """Interpolate, and beyond the ends keep the slope of the outer tenth."""
    span = max(knots.size // 10, 1)
    first = (values[span] - values[0]) / (knots[span] - knots[0])
    last = (values[-1] - values[-1 - span]) / (knots[-1] - knots[-1 - span])
    beyond = first * np.minimum(x - knots[0], 0) + last * np.maximum(x - knots[-1], 0)
    return np.asarray(np.interp(x, knots, values) + beyond)
