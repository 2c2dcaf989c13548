"""Single tables with the files' margins: the nearest to independence, and those tilted from it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from offstat.combine.matching.files import Files
from offstat.combine.matching.margins import Margins, Part, ratio
from offstat.combine.matching.rules import Grid
from offstat.core.arrays import Floats
from offstat.core.parallel import checkpoint

MOST_STEPS = 500
SETTLED = 1e-9
MOST_UNITS = 20_000
PRIOR_COUNT = 0.5
"""What a cell of the third file is taken to hold under independence, before it is counted."""


@dataclass(frozen=True, eq=False)
class Ridge:
    """Tables that are `odds` (by pattern, y and z) scaled to each unit's margins."""

    odds: Floats

    @classmethod
    def fit(
        cls, margins: Margins, grid: Grid, log_odds: Floats, third: Floats | None = None
    ) -> Self:
        """The tables nearest to `log_odds` that obey the rules, by iterative proportional fitting.

        An inequality tilts them only as far as it must. `third` has counts by y and z, whose
        association they take on.
        """
        log_odds = np.broadcast_to(log_odds, grid.allowed.shape)
        parts = margins.thinned(MOST_UNITS).parts(grid)
        scales = [np.ones_like(part.q) for part in parts]
        multipliers, factors = np.zeros(len(grid.limits)), np.ones(grid.allowed.shape[1:])
        for _ in range(MOST_STEPS if grid.limits or third is not None else 0):
            odds, table = _odds(log_odds, grid) * factors, np.zeros(grid.allowed.shape)
            for i, part in enumerate(parts):
                scales[i] = _sweep(odds[part.pattern], part, scales[i])
                table[part.pattern] = _table(odds[part.pattern], part, scales[i])
            change = 0.0
            for i, (_, values) in enumerate(grid.limits):
                step = np.vdot(table, values) / max(float(np.vdot(table, values**2)), 1e-12)
                step = max(step, -multipliers[i])
                multipliers[i] += step
                log_odds, table = log_odds - step * values, table * np.exp(-step * values)
                change = max(change, abs(step))
            if third is not None:
                expected = table.sum(axis=0) * third.sum() + PRIOR_COUNT * factors
                steps = (third + PRIOR_COUNT) / expected
                factors, change = factors * steps, max(change, np.abs(np.log(steps)).max() / 10)
            if change < 1e-5:
                break
        return cls(_odds(log_odds, grid) * factors)

    def scales(self, part: Part) -> Floats:
        """By level of z and unit, the factors that meet the margins.

        Where the zeros leave no such table, the rows are met and the columns come near.
        """
        odds, scales = self.odds[part.pattern], np.empty_like(part.q)
        todo, now = np.arange(part.units.size), part.q
        for step in range(MOST_STEPS):
            before, now = now, _sweep(odds, part, now)
            if step % 20 == 0 or step == MOST_STEPS - 1:
                scales[:, todo] = now
                moves = (np.abs(now - before) > SETTLED * (now + 1e-30)).any(axis=0)
                part = part._replace(p=part.p[:, moves], q=part.q[:, moves])
                todo, now = todo[moves], now[:, moves]
                if not todo.size:
                    break
        return scales

    def table(self, margins: Margins, grid: Grid) -> Floats:
        """The shares of the population, by pattern, y and z."""
        table = np.zeros(self.odds.shape)
        for part in margins.thinned(MOST_UNITS).parts(grid):
            table[part.pattern] = _table(self.odds[part.pattern], part, self.scales(part))
        return table


def third_counts(files: Files) -> Floats | None:
    """The third file's table at its effective size, raked to the margins of the larger files."""
    if files.third is None:
        return None
    survey, cell = files.third
    size = 1 / survey.unit_variance
    table = np.bincount(cell, survey.weights / cell.size, np.prod(files.shape)).reshape(files.shape)
    p = np.bincount(files.y.of_record, files.a.weights) / len(files.a)
    q = np.bincount(files.z.of_record, files.b.weights) / len(files.b)
    odds = table + np.outer(p, q) / size
    whole = Part(0, np.zeros(1, np.int64), np.ones(1), p[:, None], q[:, None])
    return size * _table(odds, whole, Ridge(odds[None]).scales(whole))


def _odds(log_odds: Floats, grid: Grid) -> Floats:
    top = log_odds.max(axis=2, keepdims=True)
    return np.asarray(np.exp(np.maximum(log_odds - top, -60)) * grid.allowed)


def _sweep(odds: Floats, part: Part, scales: Floats) -> Floats:
    checkpoint()
    scales = ratio(part.q, odds.T @ ratio(part.p, odds @ scales))
    return np.where(part.q > 0, np.maximum(ratio(scales, scales.max(axis=0)), 1e-100), 0)


def _table(odds: Floats, part: Part, scales: Floats) -> Floats:
    return np.asarray(odds * ((ratio(part.p, odds @ scales) * part.mass) @ scales.T))
