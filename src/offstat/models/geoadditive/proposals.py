"""Proposals for the variances that do not depend on where a chain stands."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.random import Generator

from offstat.core.arrays import Floats
from offstat.core.parallel import checkpoint
from offstat.models.geoadditive.mode import GRID, STEP, Mode, of_effects
from offstat.models.geoadditive.normal import Conditional
from offstat.stats.metropolis import LogDensity, find_mode, fit_proposal
from offstat.stats.proposals import Proposal

SWEEPS = 10
TEMPERED = {1.0: 0.85, 0.5: 0.13, 0.15: 0.02}
"""Powers of a tabulated posterior, and their shares in its proposal."""
NODES = (0.7, 1.4, 2.2, 3.1, 4.2, 5.6, 7.5, 10.0)
"""Distances from the mode, in standard deviations, at which the area variances' ratio is tried."""
LOW = 7.0
"""A fall in the log posterior beyond which it is only extrapolated."""


@dataclass(frozen=True, eq=False)
class Tables:
    """Independent coordinates, each with the chances of the cells of `GRID`."""

    chances: Floats

    @classmethod
    def of(cls, heights: Floats) -> Self:
        """From log densities shaped (version, coordinate, cell): their mean, with fatter tails."""
        chances = np.full(heights.shape[1:], 1e-30)
        for power, share in TEMPERED.items():
            tempered = np.exp(power * (heights - heights.max(axis=2, keepdims=True)))
            chances += share * (tempered / tempered.sum(axis=2, keepdims=True)).mean(axis=0)
        return cls(chances)

    def draw(self, size: int, rng: Generator) -> Floats:
        """Independent points, one a row."""
        cells = np.array([rng.choice(GRID.size, size, p=x) for x in self.chances], np.int64)
        return GRID[cells.reshape(-1, size).T] + STEP * rng.uniform(-0.5, 0.5, (size, len(cells)))

    def log_density(self, values: Sequence[float], first: int = 0) -> float:
        """Of these values of the coordinates from `first` on, up to a constant."""
        start, total = float(GRID[0]), 0.0
        for coordinate, value in enumerate(values, first):
            cell = min(max(round((value - start) / STEP), 0), GRID.size - 1)
            total += math.log(self.chances[coordinate, cell])
        return total


def for_curves(here: Conditional, rng: Generator) -> Tables:
    """Each curve's posterior of h, whatever its shape, over Gibbs sweeps of the others."""
    model = here.quadratic.model
    count = len(model.basis.wiggles)
    heights = np.empty((SWEEPS if count > 1 else 1, count, GRID.size))
    for sweep, curve in np.ndindex(heights.shape[:2]):
        checkpoint()
        heights[sweep, curve], h = here.along(curve, GRID), here.h.copy()
        cell = np.argmax(heights[sweep, curve] + rng.gumbel(size=GRID.size))
        h[len(model.effects) + curve] = GRID[cell]
        here = here.moved(h) or here
    return Tables.of(heights)


@dataclass(frozen=True, eq=False)
class Ridge:
    """The bend along which the two area variances lie: the data tell little but their sum.

    Their log ratio has a table. The other coordinates are the log of the root of their sum, and
    any cluster's h, less the `shifts` that they have at the ratio. This change keeps volumes.
    """

    table: Tables
    ratios: Floats
    shifts: Floats

    @classmethod
    def traced(cls, log_density: LogDensity, h: Floats, covariance: Floats) -> Self:
        """Follow the ridge both ways from the mode, integrating across it by Laplace's method."""
        centre, start = (x[0] for x in _straightened(h[None]))
        width = min(math.sqrt(covariance[0, 0] + covariance[1, 1] - 2 * covariance[0, 1]), 1.0)

        def across(ratio: float, near: Floats) -> tuple[float, Floats]:
            def given(rest: Floats) -> Floats:
                return log_density(_bent(np.full(len(rest), ratio), rest))

            rest, spread = find_mode(given, near)
            return given(rest[None])[0] + np.linalg.slogdet(spread)[1] / 2, rest

        found = {centre: across(centre, start)}
        for side in (-width, width):
            height, rest = found[centre]
            for ratio in centre + side * np.array(NODES):
                if height > max(x[0] for x in found.values()) - LOW:
                    height, rest = found[ratio] = across(ratio, rest)
        ratios = np.array(sorted(found))
        heights = np.interp(GRID, ratios, [found[x][0] for x in ratios])
        heights -= 0.7 * np.abs(GRID - np.clip(GRID, ratios[0], ratios[-1]))
        shifts = np.array([found[x][1] for x in ratios]) - start
        return cls(Tables.of(heights[None, None]), ratios, shifts)

    def points(self, ratios: Floats, rest: Floats) -> Floats:
        """The h at these coordinates."""
        return _bent(ratios, rest + self._shifts_at(ratios))

    def coordinates(self, points: Floats) -> tuple[Floats, Floats]:
        """The inverse of `points`."""
        ratios, rest = _straightened(points)
        return ratios, rest - self._shifts_at(ratios)

    def _shifts_at(self, ratios: Floats) -> Floats:
        return np.column_stack([np.interp(ratios, self.ratios, x) for x in self.shifts.T])


@dataclass(frozen=True, eq=False)
class ForEffects:
    """For the effects' h together: t laws, which lie across the ridge if there is one."""

    laws: Proposal
    ridge: Ridge | None

    @classmethod
    def fitted(cls, mode: Mode, rng: Generator) -> Self:
        """Fit to the posterior with the curves' variances held."""
        here, model = mode.conditional, mode.conditional.quadratic.model
        whole, h = of_effects(here), here.h[: len(model.effects)]
        log_density, start, ridge = whole, h, None
        if {"structured", "unstructured"} <= {*model.places}:
            ridge = traced = Ridge.traced(whole, h, mode.covariance)
            (ratio,), (start,) = ridge.coordinates(h[None])

            def log_density(rest: Floats) -> Floats:
                return whole(traced.points(np.full(len(rest), ratio), rest))

        powers = (0, 0.5) if model.has_paper_priors else (0.5, 1)
        laws = fit_proposal(log_density, start, rng, powers=powers, draws=80 * start.size)[0]
        return cls(laws, ridge)

    def matched(self, points: Floats) -> Self:
        """With the laws refitted to a chain's draws."""
        rest = points if self.ridge is None else self.ridge.coordinates(points)[1]
        return replace(self, laws=self.laws.matched(rest, np.ones(len(rest))))

    def draw(self, size: int, rng: Generator) -> Floats:
        """Independent points."""
        if self.ridge is None:
            return self.laws.draw(size, rng)
        return self.ridge.points(self.ridge.table.draw(size, rng)[:, 0], self.laws.draw(size, rng))

    def log_density(self, points: Floats) -> Floats:
        """Of each point, up to a constant."""
        if self.ridge is None:
            return self.laws.log_density(points)
        ratios, rest = self.ridge.coordinates(points)
        along = [self.ridge.table.log_density([ratio]) for ratio in ratios.tolist()]
        return np.asarray(self.laws.log_density(rest) + along)


def _straightened(points: Floats) -> tuple[Floats, Floats]:
    first, second = points[:, 0], points[:, 1]
    return first - second, np.column_stack([np.logaddexp(2 * first, 2 * second) / 2, points[:, 2:]])


def _bent(ratios: Floats, rest: Floats) -> Floats:
    first = rest[:, 0] - np.logaddexp(0, -2 * ratios) / 2
    return np.column_stack([first, first - ratios, rest[:, 1:]])
