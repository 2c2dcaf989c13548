"""The model's parameters and priors, and the laws of recalls that they imply.

A positive recall, transformed by a Box-Cox power, is z'b + u + e: u is the person's, and e the
day's. All else that varies between people is summed over nodes: the variance of e, membership of
an upper population, and the propensity to eat the food at all.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from offstat.core.arrays import Flags, Floats, Ints

BOUNDS = {
    "within_share": (0.0, 1.0),
    "sd_log_variance": (0.0, np.inf),
    "power": (0.0, 1.0),
    "sd_chance": (0.0, np.inf),
    "correlation": (-1.0, 1.0),
    "upper_share": (0.02, 0.98),
    "separation": (0.0, 1.0),
}
HIGHEST_POWER = 5.0
"""The upper bound for recalls that lean to the left, and so need a power above 1."""
HALF_NORMAL = {"sd_log_variance": 1.0, "sd_chance": 2.5}
"""The scales of these two priors. The other bounded parameters are uniform."""
FURTHEST_VARIANCE = 3.0
"""Usual intake holds a log variance within this many standard deviations: else at power 0 the
population has no mean."""
LOGIT_TO_PROBIT = 0.346
"""Noise of variance s² flattens a logistic curve by about the root of 1 + this times s²."""


def normal_nodes(count: int) -> tuple[Floats, Floats]:
    """Gauss-Hermite nodes of the standard normal law, and their shares."""
    nodes, shares = np.polynomial.hermite_e.hermegauss(count)
    return nodes, shares / shares.sum()


class Laws(NamedTuple):
    """The model at several points. Every array starts with the point; most go on by node."""

    amount: Floats
    chance: Floats
    """Coefficients of the log odds of eating: none unless the model has two parts."""
    power: Floats
    between: Floats
    """The standard deviation of u."""
    spread: Floats
    """That of u at a given node."""
    shares: Floats
    shifts: Floats
    variances: Floats
    lifts: Floats
    """What a node adds to the log odds of eating."""
    held: Floats
    """The distinct variances, held within `FURTHEST_VARIANCE`."""
    rows: Ints
    """Each node's place among those, the same at every point."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Model:
    """Which parameters there are. A point lists them in the order of `names`.

    Points are in natural coordinates, within `BOUNDS`, unless they are called free.
    """

    terms: int
    scale: float
    """The unit of b and of the total standard deviation."""
    power: float | None
    higher_powers: bool = False
    unequal: bool = False
    two_parts: bool = False
    two_populations: bool = False
    nodes: int = 9
    borrowed: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """Normal priors for free coordinates: mean and standard deviation."""
    stress: float = 1.0
    """The power of the prior, against a likelihood that unequal weights make too sure."""

    @cached_property
    def names(self) -> list[str]:
        """The coordinates."""
        names = [f"amount {term}" for term in range(self.terms)]
        names += [f"chance {term}" for term in range(self.terms * self.two_parts)]
        names += ["log_total", "within_share"]
        names += ["sd_log_variance"] * self.unequal + ["power"] * (self.power is None)
        names += ["sd_chance", "correlation"] * self.two_parts
        return names + ["upper_share", "separation"] * self.two_populations

    @cached_property
    def bounds(self) -> Floats:
        """The lower and the upper bound of each coordinate."""
        bounds = BOUNDS | {"power": (0.0, HIGHEST_POWER)} if self.higher_powers else BOUNDS
        return np.transpose([bounds.get(name, (-np.inf, np.inf)) for name in self.names])

    def contains(self, points: Floats) -> Flags:
        """Which points lie within the bounds."""
        lows, highs = self.bounds
        inside = (points > lows) & (points < highs) & (np.abs(points) < 50)
        return np.asarray(inside.all(axis=1))

    def natural(self, free: Floats) -> Floats:
        """Points from free coordinates: logits where there are two bounds, and logs for one."""
        points = free.copy()
        for place, low, high in self._bounded:
            x = np.clip(free[..., place], -30, 30)
            points[..., place] = (
                np.exp(x) if high == np.inf else low + (high - low) * special.expit(x)
            )
        return points

    def free(self, points: Floats) -> Floats:
        """The inverse of `natural`."""
        free = points.copy()
        for place, low, high in self._bounded:
            x = points[..., place]
            free[..., place] = np.log(x - low) - (0 if high == np.inf else np.log(high - x))
        return free

    def slopes(self, points: Floats) -> Floats:
        """How fast each coordinate moves with its free one."""
        slopes = np.ones(points.shape)
        for place, low, high in self._bounded:
            x = points[..., place]
            slopes[..., place] = (x - low) * (1 if high == np.inf else (high - x) / (high - low))
        return slopes

    def log_prior(self, points: Floats) -> Floats:
        """Up to a constant. Coefficients' priors matter only for a level that is never eaten."""
        prior: Floats = -np.square(points) @ self._precisions / 2
        if self.borrowed:
            places = [self.names.index(name) for name in self.borrowed]
            means, sds = np.transpose(list(self.borrowed.values()))
            gaps = (self.free(points)[:, places] - means) / sds
            prior -= (gaps**2 / 2 + np.log(self.slopes(points)[:, places])).sum(axis=1)
        return prior

    def log_free_prior(self, free: Floats) -> Floats:
        """The prior of free coordinates, stressed."""
        points = self.natural(free)
        prior: Floats = self.log_prior(points) + np.log(self.slopes(points)).sum(axis=1)
        return self.stress * prior

    def laws(self, points: Floats) -> Laws:
        """Work out the nodes at each point."""
        given = {name: column[:, None] for name, column in zip(self.names, points.T, strict=True)}
        total = self.scale * np.exp(given["log_total"])
        between = total * np.sqrt(1 - given["within_share"])
        variances = held = total**2 * given["within_share"]
        spread, shifts, lifts, chance = between, 0 * total, 0 * total, points[:, :0]
        amount, (nodes, shares) = self.scale * points[:, : self.terms], self._nodes
        rows = np.zeros(nodes.size, np.int64)
        if self.unequal:
            sd, rows = given["sd_log_variance"], np.arange(nodes.size)
            held = variances * np.exp(
                sd * nodes.clip(-FURTHEST_VARIANCE, FURTHEST_VARIANCE) - sd**2 / 2
            )
            variances = variances * np.exp(sd * nodes - sd**2 / 2)
        if self.two_parts:
            sd, correlation = given["sd_chance"], given["correlation"]
            # The coordinates are what the data fix whatever these two are: the population's log
            # odds, and the mean and variance over days of eating, which favour keen eaters.
            chance = points[:, self.terms : 2 * self.terms] * np.sqrt(1 + LOGIT_TO_PROBIT * sd**2)
            lifts = sd * nodes
            eating = special.softmax(np.log(shares) + special.log_expit(chance[:, :1] + lifts), 1)
            mean, square = eating @ nodes[:, None], eating @ nodes[:, None] ** 2
            between = between / np.sqrt(1 - correlation**2 * (1 - square + mean**2))
            spread, shifts = between * np.sqrt(1 - correlation**2), between * correlation * nodes
            amount[:, :1] -= between * correlation * mean
        if self.two_populations:
            upper, separation = given["upper_share"], given["separation"]
            gap = between * np.sqrt(separation / (upper * (1 - upper)))
            shifts = np.repeat(gap * np.hstack([-upper, 1 - upper]), nodes.size, axis=1)
            shares = np.hstack([(1 - upper) * shares, upper * shares])
            spread = between * np.sqrt(1 - separation)
            variances, rows = np.tile(variances, 2), np.tile(rows, 2)
        blank = np.zeros((len(points), rows.size))
        return Laws(
            amount=amount,
            chance=np.ascontiguousarray(chance),
            power=given.get("power", 0 * total + (self.power or 0))[:, 0].copy(),
            between=between[:, 0],
            spread=spread[:, 0].copy(),
            shares=blank + shares,
            shifts=blank + shifts,
            variances=blank + variances,
            lifts=blank + lifts,
            held=held,
            rows=rows,
        )

    @cached_property
    def _nodes(self) -> tuple[Floats, Floats]:
        if not self.two_parts:
            return normal_nodes(self.nodes if self.unequal else 1)
        nodes = np.linspace(-4.6, 4.6, self.nodes)  # even steps follow a steep logistic better
        return nodes, special.softmax(-(nodes**2) / 2)

    @cached_property
    def _bounded(self) -> list[tuple[int, float, float]]:
        return [
            (place, low, high) for place, (low, high) in enumerate(self.bounds.T) if low > -np.inf
        ]

    @cached_property
    def _precisions(self) -> Floats:
        sds = np.array([HALF_NORMAL.get(name, np.inf) for name in self.names])
        sds[1 : self.terms] = 1.0 if self.two_parts else 5.0
        if self.two_parts:
            sds[self.terms : 2 * self.terms] = [5.0] + [2.5] * (self.terms - 1)
        return np.asarray(sds**-2.0)
