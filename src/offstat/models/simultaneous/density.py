"""The posterior density of a system with probits, and its gradient.

The errors are taken continuous first. Error j is proportional to z_j plus slopes[j, k] z_k over
k < j, for independent standard normal z, and its norm is the sd of that sum. A free slope is
the sinh of a parameter, and one whose correlation is fixed at zero follows from those before it.
The parameters are the coefficients, the logs of the free sds, and those.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.random import Generator

from offstat.core.arrays import Flags, Floats, Ints
from offstat.core.chains import Draws
from offstat.core.kernel import kernel
from offstat.core.parallel import checkpoint
from offstat.models.simultaneous.probits import TILE, add_probits, tiled
from offstat.models.simultaneous.system import System

TILES_A_CALL = 512
FARTHEST = 14.0
"""No log sd or asinh of a slope is tried beyond this."""


@dataclass(frozen=True, eq=False)
class Target:
    """A system's arrays with the probits last: equation j of the structure is `rank[j]` here."""

    system: System
    rank: Ints
    owners: Ints
    targets: Ints
    free: Flags
    precision: Floats
    columns: Floats
    signs: Floats

    @classmethod
    def of(cls, system: System) -> Self:
        """Put the probits last."""
        is_probit = np.array([equation.is_probit for equation in system.structure.equations])
        order = np.argsort(is_probit, kind="stable")
        rank, outcomes = np.argsort(order), system.columns[system.targets[is_probit]]
        return cls(
            system,
            rank,
            rank[system.owners],
            system.targets[~is_probit],
            np.ascontiguousarray(system.structure.free[np.ix_(order, order)]),
            system.prior_precision,
            tiled(system.columns),
            tiled(np.where(outcomes > 0, 1.0, -1.0)),
        )

    @property
    def size(self) -> int:
        """The number of parameters."""
        return self.owners.size + self.targets.size + int(self.free.sum()) // 2

    def place(self, k: int, j: int) -> int:
        """The parameter for the correlation of two equations, numbered as in the structure."""
        k, j = sorted(self.rank[[k, j]])
        before = np.tril(self.free).ravel()[: j * len(self.free) + k].sum()
        return self.owners.size + self.targets.size + int(before)

    def uniforms(self, rng: Generator) -> Floats:
        """One for each row and each probit but the last two."""
        shape = len(self.signs), max(self.signs.shape[1] - 2, 0), TILE
        return rng.uniform(1e-12, 1 - 1e-12, shape)

    def density(self, uniforms: Floats, position: Floats) -> tuple[float, Floats]:
        """The log posterior up to a constant, and its gradient."""
        if not np.abs(position[self.owners.size :]).max(initial=0) < FARTHEST:
            return -math.inf, np.zeros(position.size)
        height, gradient, _ = self._evaluate(uniforms, position)
        if math.isfinite(height + gradient @ gradient):
            return height, gradient
        return -math.inf, np.zeros(position.size)

    def refreshed(self, uniforms: Floats, position: Floats, rng: Generator) -> Floats:
        """Offer each row fresh uniforms, and accept them by the ratio of its weights."""
        fresh = self.uniforms(rng)
        loss = self._evaluate(uniforms, position)[2] - self._evaluate(fresh, position)[2]
        return np.where((rng.standard_exponential(loss.shape) > loss)[:, None], fresh, uniforms)

    def named(self, positions: Floats) -> Draws:
        """Positions in users' units, by name."""
        first, count = self.owners.size, self.targets.size
        roots = np.array([_slopes(x[first + count :], self.free) for x in positions])
        roots /= np.linalg.norm(roots, axis=2, keepdims=True)
        roots[:, :count] *= np.exp(positions[:, first : first + count, None])
        roots = roots[:, self.rank]
        return self.system.named(positions[:, :first], roots @ roots.transpose(0, 2, 1))

    def _evaluate(self, uniforms: Floats, position: Floats) -> tuple[float, Floats, Floats]:
        system, count = self.system, self.targets.size
        shape = self.owners, system.places, self.targets, self.free
        slopes, plain, whitened = _forward(position, *shape, len(system.gram))
        among = slopes[count:, count:].copy()
        by_whitened, by_among = np.zeros(whitened.shape), np.zeros(among.shape)
        logs, height = np.zeros((len(self.signs), TILE)), 0.0
        for start in range(0, len(logs), TILES_A_CALL):
            checkpoint()
            part = slice(start, start + TILES_A_CALL)
            height += add_probits(
                self.columns[part],
                self.signs[part],
                uniforms[part],
                whitened[count:],
                among,
                by_whitened[count:],
                by_among,
                logs[part],
            )
        by_whitened[:count] = -whitened[:count] @ system.gram
        height += np.vdot(by_whitened[:count], whitened[:count]) / 2
        away = system.prior_mean - position[: self.owners.size]
        pull, rows = self.precision @ away, system.columns.shape[1]
        rest, gradient = _backward(
            position, *shape, rows, slopes, plain, whitened, by_whitened, by_among, pull
        )
        return float(height + rest - away @ pull / 2), gradient, logs


@kernel
def _slopes(parameters: Floats, free: Flags) -> Floats:
    slopes, place = np.zeros(free.shape), 0
    for j in range(len(free)):
        slopes[j, j] = 1.0
        for k in range(j):
            if free[j, k]:
                slopes[j, k] = math.sinh(parameters[place])
                place += 1
            else:
                for m in range(k):
                    slopes[j, k] -= slopes[j, m] * slopes[k, m]
    return slopes


@kernel
def _norm(slopes: Floats, j: int) -> float:
    total = 0.0
    for k in range(j + 1):
        total += slopes[j, k] ** 2
    return math.sqrt(total)


@kernel
def _forward(
    position: Floats, owners: Ints, places: Ints, targets: Ints, free: Flags, width: int
) -> tuple[Floats, Floats, Floats]:
    """The slopes, and two sets of weights on the columns, with a row for each equation.

    `plain` gives a continuous equation's error, or a probit's index. `whitened` gives the former's
    z, or the latter's index given all the continuous errors.
    """
    first, count = owners.size, targets.size
    slopes = _slopes(position[first + count :], free)
    plain, whitened = np.zeros((len(free), width)), np.zeros((len(free), width))
    for j in range(count):
        plain[j, targets[j]] = 1.0
    for p in range(first):
        plain[owners[p], places[p]] += -position[p] if owners[p] < count else position[p]
    for j in range(len(free)):
        scale = _norm(slopes, j) * (math.exp(-position[first + j]) if j < count else 1.0)
        sign = -1.0 if j < count else 1.0
        for column in range(width):
            whitened[j, column] = scale * plain[j, column]
            for k in range(min(j, count)):
                whitened[j, column] += sign * slopes[j, k] * whitened[k, column]
    return slopes, plain, whitened


@kernel
def _backward(
    position: Floats,
    owners: Ints,
    places: Ints,
    targets: Ints,
    free: Flags,
    rows: int,
    slopes: Floats,
    plain: Floats,
    whitened: Floats,
    by_whitened: Floats,
    by_among: Floats,
    pull: Floats,
) -> tuple[float, Floats]:
    """The determinants and the prior of the errors, and the whole gradient by the chain rule.

    Uniform free correlations give the free slopes a density proportional to the product of
    norm(j) ** -(2 + the number of j's free correlations).
    """
    first, count, size = owners.size, targets.size, len(free)
    gradient, by_slopes, height = np.zeros(position.size), np.zeros((size, size)), 0.0
    place = position.size
    for j in range(size - 1, -1, -1):
        norm, sign = _norm(slopes, j), -1.0 if j < count else 1.0
        scale = norm * (math.exp(-position[first + j]) if j < count else 1.0)
        by_log_scale, power = 0.0, (rows if j < count else 0) - 2
        for column in range(plain.shape[1]):
            by_log_scale += by_whitened[j, column] * scale * plain[j, column]
            for k in range(min(j, count)):
                by_slopes[j, k] += sign * by_whitened[j, column] * whitened[k, column]
                by_whitened[k, column] += sign * by_whitened[j, column] * slopes[j, k]
        for p in range(first):
            if owners[p] == j:
                gradient[p] = pull[p] + sign * scale * by_whitened[j, places[p]]
        if j < count:
            log_sd = position[first + j]
            height += (1 - rows) * log_sd - math.exp(log_sd)
            gradient[first + j] = 1 - rows - math.exp(log_sd) - by_log_scale
        for k in range(size):
            power -= free[j, k]
        height += power * math.log(norm)
        for k in range(j - 1, -1, -1):
            by_slopes[j, k] += (by_log_scale + power) * slopes[j, k] / norm**2
            if k >= count:
                by_slopes[j, k] += by_among[j - count, k - count]
            if free[j, k]:
                place -= 1
                cosh = math.cosh(position[place])
                height += math.log(cosh)
                gradient[place] = by_slopes[j, k] * cosh + slopes[j, k] / cosh
            else:
                for m in range(k):
                    by_slopes[j, m] -= by_slopes[j, k] * slopes[k, m]
                    by_slopes[k, m] -= by_slopes[j, k] * slopes[j, m]
    return height, gradient
