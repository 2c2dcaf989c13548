"""From a person's level on the transformed scale back to the usual amount on days of eating.

That is a mean over the day's errors and over the week. Under the power transformation it is nearly
a straight line in the level, so a short table serves.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from offstat.core.arrays import Floats, Ints
from offstat.models.intake.model import Laws, normal_nodes
from offstat.models.intake.recalls import Recalls
from offstat.models.intake.splines import Spline

REACH = 4.0
"""The table spans this many standard deviations between people, and goes on straight."""
LEAST_POWER = 1e-7
ERRORS, ERROR_SHARES = normal_nodes(9)


def box_cox(values: Floats, power: Floats) -> Floats:
    """(values^power - 1) / power."""
    return np.expm1(power * np.log(np.maximum(values, 1e-100))) / power


def inverse_box_cox(values: Floats, power: Floats) -> Floats:
    """0 below the transformation's range."""
    return np.exp(np.minimum(np.log(np.maximum(1 + power * values, 1e-100)) / power, 200))


@dataclass(frozen=True, eq=False)
class Amounts:
    """Transformed usual amounts, by point, error variance and evenly spaced level."""

    table: Floats
    start: Floats
    step: Floats
    power: Floats
    weekend: Floats
    """The weekend's share of the week's amounts."""

    @classmethod
    def of(
        cls, recalls: Recalls, laws: Laws, centres: Floats, spline: Spline | None, size: int = 24
    ) -> Self:
        """For people about these `centres`, which are by point. Amounts are in `recalls.unit`."""
        size *= 3 if recalls.floor else 1  # which bends the line
        power = np.maximum(laws.power + (spline.power if spline else 0), LEAST_POWER)
        reach = REACH * laws.between + np.sqrt(laws.held.min(axis=1)) / 10
        start = centres.min(axis=1) - reach
        step = (centres.max(axis=1) + reach - start) / (size - 1)
        levels = (start[:, None] + step[:, None] * np.arange(size))[:, None]
        days = levels[..., None] + np.sqrt(laws.held)[..., None, None] * ERRORS
        powers = power[:, None, None]
        weekday = (
            inverse_box_cox(spline(days) if spline else days, powers[..., None]) @ ERROR_SHARES
        )
        weekday += recalls.floor / recalls.unit
        amounts = cls(box_cox(weekday, powers), start, step, power, np.zeros(power.size))
        if not recalls.weekend_share:
            return amounts
        rows = np.arange(laws.held.shape[1])[:, None]
        weekend = recalls.weekend_share * amounts.at(rows, levels + laws.amount[:, 1, None, None])
        week = weekend + (1 - recalls.weekend_share) * weekday
        share = weekend[:, 0, size // 2] / np.maximum(week[:, 0, size // 2], 1e-300)
        return cls(box_cox(week, powers), start, step, power, share)

    def at(self, rows: Ints, levels: Floats) -> Floats:
        """The usual amounts at `levels`, whose first axis is the point and which `rows` match."""
        points, variances, size = self.table.shape
        shape = (points, *[1] * (levels.ndim - 1))
        place = (levels - self.start.reshape(shape)) / self.step.reshape(shape)
        below = place.clip(0, size - 2).astype(np.int64)
        entry = (np.arange(points).reshape(shape) * variances + rows) * size + below
        low, high = self.table.take(entry), self.table.take(entry + 1)
        return inverse_box_cox(low + (place - below) * (high - low), self.power.reshape(shape))

    def chances(self, recalls: Recalls, laws: Laws, profiles: Floats) -> Floats:
        """The chance of eating, by point, node and profile; days count by their amounts."""
        log_odds = (laws.chance @ profiles.T)[:, None] + laws.lifts[..., None]
        chances: Floats = special.expit(log_odds)
        if recalls.weekend_share:
            weekend = special.expit(log_odds + laws.chance[:, 1, None, None])
            chances += self.weekend[:, None, None] * (weekend - chances)
        return chances
