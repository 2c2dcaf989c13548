"""The parameters that the sampler moves, and their priors.

A point holds the log of each free standard deviation, in units of the differences' scale, and then
the drift, if there is one: the log of the factor by which all of them grow over the series.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from offstat.core.arrays import Flags, Floats
from offstat.series.decomposition.structure import WIDTH, Structure

USUAL = {"irregular": 0.7, "level": 0.5, "slope": 0.1, "yearly": 0.3, "seasonal": 0.3}
"""Each part's typical share in the standard deviation of the differences. A slope that changes
little is the rule, and to expect more of it widens every forecast."""
DF = 2.0
DRIFT_SD = 0.3


@dataclass(frozen=True, eq=False)
class Prior:
    """Half-t laws, except for the standard deviations that are `fixed` or have `gammas`.

    Both of those are in the series' units, of which `scale` make one of ours. A free irregular
    is never below `floor`.
    """

    structure: Structure
    times: int
    scale: float
    floor: float
    fixed: Mapping[str, float]
    gammas: Mapping[str, Sequence[float]]
    has_drift: bool

    @cached_property
    def is_free(self) -> Flags:
        """Which standard deviations are estimated."""
        return np.array([name not in self.fixed for name in self.structure.names])

    @cached_property
    def usual(self) -> Floats:
        """The point at the scale of each half-t law."""
        shares = np.array([USUAL[name] for name in self.structure.names])
        sds = shares * self.structure.gain / np.sqrt(self.structure.products[:, :, 0].sum(axis=1))
        return np.append(np.log(sds[self.is_free]), [0.0] * self.has_drift)

    @property
    def powers(self) -> Floats:
        """For a proposal: the standard deviations themselves, along which ridges bend least."""
        return np.where(np.arange(self.usual.size) < self.is_free.sum(), 1.0, 0.0)

    def log_density(self, points: Floats) -> Floats:
        """The log prior of each point, up to a constant."""
        total = -((self.drifts(points) / DRIFT_SD) ** 2) / 2
        free = (name for name in self.structure.names if name not in self.fixed)
        for name, x, usual in zip(free, points.T, self.usual, strict=False):
            if name in self.gammas:
                shape, rate = self.gammas[name]
                total -= 2 * shape * x + rate / self.scale**2 * np.exp(np.minimum(-2 * x, 300))
            else:
                total += x - (DF + 1) / 2 * np.logaddexp(np.log(DF), 2 * (x - usual))
        return total

    def sds(self, points: Floats) -> Floats:
        """Every standard deviation at each point, in the middle of the series."""
        given = [self.fixed.get(name, 0.0) / self.scale for name in self.structure.names]
        sds = np.tile(given, (len(points), 1))
        sds[:, self.is_free] = np.exp(np.minimum(points[:, : self.is_free.sum()], 30))
        if self.is_free[0]:
            sds[:, 0] = np.hypot(sds[:, 0], self.floor)
        return sds

    def drifts(self, points: Floats) -> Floats:
        """The drift at each point."""
        return points[:, -1].copy() if self.has_drift else np.zeros(len(points))

    def variances(self, points: Floats) -> tuple[Floats, Floats]:
        """The variances at the first time, and the factor by which they grow each period."""
        drifts = np.clip(self.drifts(points), -10, 10)
        return self.sds(points) ** 2 * np.exp(-drifts[:, None]), np.exp(2 * drifts / self.times)

    def covariances(self, points: Floats) -> tuple[Floats, Floats]:
        """The first row of V's band at each point, and the factor from one row to the next."""
        variances, growths = self.variances(points)
        by_age = np.exp(np.outer(self.structure.order - np.arange(WIDTH), np.log(growths)))
        weights = (variances.T.copy()[:, None] * by_age).reshape(-1, len(points))
        return weights.T @ self.structure.products.reshape(-1, WIDTH), growths
