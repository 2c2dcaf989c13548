"""From estimated bounds to confidence limits, narrowed by any third file."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from offstat.combine.matching.bounds import Bound, Bounder
from offstat.combine.matching.files import Third
from offstat.core.arrays import Flags, Floats
from offstat.core.errors import InputError
from offstat.results.posterior import tails
from offstat.stats.design import share_interval


@dataclass(frozen=True, eq=False)
class Limits:
    """Bounds on the means of some values. `below` bounds their negatives from above."""

    bounder: Bounder
    above: Bound
    below: Bound
    reach: Floats
    """The least and the greatest that each value is in an allowed cell."""
    seen: Floats | None
    """Each value's mean in the third file, and its variance."""

    @classmethod
    def of(cls, bounder: Bounder, values: Sequence[Floats]) -> Self:
        """Estimate both bounds of each value."""
        files, grid = bounder.files, bounder.grid
        reach = np.array([[x[grid.allowed].min(), x[grid.allowed].max()] for x in values]).T
        seen = None
        if files.third is not None and grid.is_common_free:
            survey, cell = files.third
            seen = np.array([survey.mean(x[0].ravel()[cell]) for x in values]).T
        return cls(bounder, bounder.upper(values), bounder.upper(values, sign=-1), reach, seen)

    @property
    def errors(self) -> Floats:
        """The larger standard error of each value's two bounds, or that of a third file."""
        if self.seen is not None:
            return np.asarray(self.seen[1] ** 0.5)
        return np.asarray(np.maximum(self.above.variance[-1], self.below.variance[-1]) ** 0.5)

    def at(self, level: float) -> Floats:
        """The lower and the upper limits. A third file takes half of the chance of a miss."""
        tail, third = tails(level)[0], self.bounder.files.third
        if third is None or self.seen is None:
            return self._of_two_files(tail)
        own, other = self._of_two_files(tail / 2), self._of_third(third, self.seen, tail / 2)
        both = np.array([np.maximum(own[0], other[0]), np.minimum(own[1], other[1])])
        return np.where(both[0] <= both[1], both, own)

    def conflicts(self, tail: float) -> Flags:
        """Where the third file lies outside the bounds."""
        third, own = self.bounder.files.third, self._of_two_files(tail)
        if third is None or self.seen is None:
            return np.zeros(own.shape[1], np.bool_)
        other = self._of_third(third, self.seen, tail)
        return np.asarray((other[0] > own[1] + 1e-12) | (other[1] < own[0] - 1e-12))

    def _of_two_files(self, tail: float) -> Floats:
        surveys = self.bounder.files.a, self.bounder.files.b
        freedom = min(survey.design.freedom for survey in surveys)
        lower, upper = (
            x.limit(special.stdtrit(freedom, 1 - tail)) for x in (self.below, self.above)
        )
        ends = np.clip([-lower.min(axis=0), upper.min(axis=0)], *self.reach)
        return np.asarray(np.sort(ends, axis=0) + 0.0)

    def _of_third(self, third: Third, seen: Floats, tail: float) -> Floats:
        (mean, variance), survey = seen, third.survey
        unit, freedom = np.array(survey.unit_variance * survey.effect), survey.design.freedom
        z = special.stdtrit(freedom, 1 - tail)
        half = z * np.sqrt(variance) + z**2 * unit * np.ptp(self.reach, axis=0) / 2
        wilson = share_interval(mean, variance, unit, freedom, 1 - tail)
        return np.where(self._is_share, wilson, [mean - half, mean + half])

    @property
    def _is_share(self) -> Flags:
        return np.asarray((self.reach[0] >= 0) & (self.reach[1] <= 1))


def question_limits(bounder: Bounder, level: float) -> tuple[Floats, float]:
    """The limits on the grid's question, and their larger standard error."""
    grid = bounder.grid
    if grid.group.all():
        limits = Limits.of(bounder, [grid.target])
        return limits.at(level)[:, 0], float(limits.errors[0])
    size = float(Limits.of(bounder, [grid.group]).above.estimate[-1, 0])
    if size < 1e-12 or not grid.group[grid.allowed].any():
        raise InputError("The group after | holds nobody. Ask about another.")
    ends = _ratio_limits(bounder, level)
    errors = Limits.of(bounder, [grid.target - ratio * grid.group for ratio in ends]).errors
    return ends, float(errors.max()) / size


def _ratio_limits(bounder: Bounder, level: float) -> Floats:
    """Limits for a share of a group: the ratios r at which share - r x group may be 0 (Fieller)."""
    from scipy.optimize import brentq

    grid = bounder.grid
    inside = grid.target[grid.allowed & (grid.group > 0)]

    def excess(ratio: float, side: int) -> float:
        value = (2 * side - 1) * (grid.target - ratio * grid.group)
        return float(Limits.of(bounder, [value]).at(level)[1, 0]) - 1e-12

    ends = [float(inside.min()), float(inside.max())]
    found = [
        brentq(excess, *ends, (side,), 1e-9) if excess(ends[1 - side], side) > 0 else ends[1 - side]
        for side in (0, 1)
    ]
    return np.asarray(np.sort(np.round(found, 8)) + 0.0)
