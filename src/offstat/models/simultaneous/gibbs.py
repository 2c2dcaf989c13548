"""The sampler for a system of continuous equations, which needs only the cross products.

With a weak instrument, an effect and its errors' correlation lie on a long ridge. Regressing an
outcome on its terms and the other equations' errors draws the two together, along the ridge.
A weaker one gives the ridge two arms, one for each sign of the first stage, which a leap joins.
"""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy.random import Generator

from offstat.core.arrays import Flags, Floats, Ints
from offstat.core.chains import Block
from offstat.core.draws import normal_given_precision
from offstat.core.kernel import kernel
from offstat.core.parallel import checkpoint
from offstat.models.simultaneous.system import System

WARM_UP = 200
UNCHECKED = 20
"""The first sweeps ignore the prior of the sds, which could hold a chain at a far start."""
SWEEPS_A_LEAP, WORK_A_CALL = 4, 10**9


class State(NamedTuple):
    """The errors' covariance, from which a sweep draws all else."""

    covariance: Floats
    done: int = 0


class Arrays(NamedTuple):
    """What the kernels need of a `System`. A row of `leaps` is an effect's place, and its input."""

    gram: Floats
    rows: int
    owners: Ints
    places: Ints
    targets: Ints
    free: Flags
    prior: Floats
    prior_pull: Floats
    leaps: Ints

    @classmethod
    def of(cls, system: System) -> Self:
        """An effect may leap if adding its input's error to its output's keeps every zero."""
        free, prior = system.structure.free, system.prior_precision
        may_share = free | np.eye(len(free), dtype=np.bool_)
        leaps = [
            (p, k)
            for p, (j, place) in enumerate(zip(system.owners, system.places, strict=True))
            for k in np.flatnonzero(system.targets == place)
            if (may_share[j] >= may_share[k]).all()
        ]
        return cls(
            system.gram,
            system.columns.shape[1],
            system.owners,
            system.places,
            system.targets,
            free,
            prior,
            prior @ system.prior_mean,
            np.array(leaps, np.int64).reshape(-1, 2),
        )


def advance(system: System, state: State, rng: Generator, steps: int) -> Block[State]:
    """Run one chain on."""
    covariance, size = state.covariance.copy(), len(system.owners)
    coefficients, covariances = np.empty((steps, size)), np.empty((steps, *covariance.shape))
    arrays, stride = Arrays.of(system), max(WORK_A_CALL // size**3, 1)
    for start in range(0, steps, stride):
        checkpoint()
        part = slice(start, start + stride)
        _sweeps(arrays, covariance, state.done + start, rng, coefficients[part], covariances[part])
    state = State(covariance, state.done + steps)
    return Block(state, rng, system.named(coefficients, covariances))


@kernel
def _sweeps(
    arrays: Arrays,
    covariance: Floats,
    done: int,
    rng: Generator,
    coefficients: Floats,
    covariances: Floats,
) -> None:
    """Fill the last two arrays with draws; O(coefficients³) each."""
    size, count = arrays.owners.size, len(covariance)
    for step in range(len(coefficients)):
        b = _coefficients(arrays, covariance, size, 0.0, rng)[0]
        turn, phase = divmod(done + step, SWEEPS_A_LEAP)
        if phase == 0 and len(arrays.leaps):
            b = _leap(arrays, turn % len(arrays.leaps), b, covariance, rng)
        for j in range(count):
            _redraw(arrays, j, b, covariance, done + step < UNCHECKED, rng)
        for p in range(size):
            coefficients[step, p] = b[p]
        for j in range(count):
            for k in range(count):
                covariances[step, j, k] = covariance[j, k]


@kernel
def _coefficients(
    arrays: Arrays, covariance: Floats, held: int, value: float, rng: Generator
) -> tuple[Floats, float]:
    """Draw all the coefficients but `held`, if that is one. Also the log mass that they sum to."""
    gram, _, owners, places, targets, _, prior, prior_pull, _ = arrays
    size, inverse = owners.size, _inverse_without(covariance, len(covariance))
    precision, pull, mass = np.empty((size, size)), np.empty(size), 0.0
    for p in range(size):
        pull[p] = prior_pull[p]
        for j in range(targets.size):
            pull[p] += inverse[owners[p], j] * gram[places[p], targets[j]]
        for q in range(p, size):
            weight = inverse[owners[p], owners[q]]
            precision[p, q] = prior[p, q] + weight * gram[places[p], places[q]]
    if held == size:
        return normal_given_precision(precision, pull, rng), mass
    mass = value * (pull[held] - value * precision[held, held] / 2)
    for p in range(size):
        pull[p] -= value * precision[min(p, held), max(p, held)]
        precision[min(p, held), max(p, held)] = 0.0
    pull[held], precision[held, held] = 0.0, 1.0
    b = normal_given_precision(precision, pull, rng)
    b[held] = value
    for p in range(size):
        mass += (pull[p] ** 2 / precision[p, p] - math.log(precision[p, p])) / 2
    for j in range(targets.size):
        for k in range(targets.size):
            mass -= inverse[j, k] * gram[targets[j], targets[k]] / 2
    return b, mass


@kernel
def _leap(arrays: Arrays, leap: int, b: Floats, covariance: Floats, rng: Generator) -> Floats:
    """Offer an effect any place on its ridge, with every other coefficient integrated out.

    The output's error takes up the change, so that the reduced form's errors stay as they are.
    The tangent of their correlation's arcsine is proposed from a Cauchy distribution.
    """
    p, k = arrays.leaps[leap, 0], arrays.leaps[leap, 1]
    j = arrays.owners[p]
    slope = covariance[j, k] / covariance[k, k]
    rest = covariance[j, j] - slope * covariance[j, k]
    change = slope - math.tan(math.pi * rng.random()) * math.sqrt(rest / covariance[k, k])
    offered, power = covariance.copy(), 1
    for m in range(len(covariance)):
        offered[j, m] = offered[m, j] = covariance[j, m] - change * covariance[k, m]
        power += arrays.free[j, m]
    offered[j, j] = rest + (slope - change) ** 2 * covariance[k, k]
    fresh, gain = _coefficients(arrays, offered, p, b[p] + change, rng)
    loss = _coefficients(arrays, covariance, p, b[p], rng)[1]
    # The Cauchy density is inversely proportional to the variance: hence the powers less 2.
    loss += _log_prior(covariance[j, j], power - 2) - _log_prior(offered[j, j], power - 2)
    if not rng.standard_exponential() > loss - gain:
        return b
    for m in range(len(covariance)):
        covariance[j, m] = covariance[m, j] = offered[j, m]
    return fresh


@kernel
def _inverse_without(covariance: Floats, left_out: int) -> Floats:
    """The inverse of the other errors' covariance, padded with zeros; by bordering."""
    count = len(covariance)
    inverse, slopes = np.zeros((count, count)), np.empty(count)
    for j in range(count):
        if j != left_out:
            rest = covariance[j, j]
            for k in range(j):
                slopes[k] = 0.0
                for m in range(j):
                    slopes[k] += inverse[k, m] * covariance[m, j]
                rest -= slopes[k] * covariance[k, j]
            slopes[j] = -1.0
            for k in range(j + 1):
                for m in range(j + 1):
                    inverse[k, m] += slopes[k] * slopes[m] / rest
    return inverse


@kernel
def _moments(arrays: Arrays, j: int, b: Floats, inverse: Floats) -> tuple[Floats, int, int]:
    """Cross products of equation j's terms, the other errors times `inverse`, and its outcome.

    The slopes on those errors are then the covariances themselves, so that one fixed at zero is
    just left out (Chaudhuri et al. 2007). Also gives the first of its coefficients, and how many.
    """
    gram, _, owners, places, targets, free, _, _, _ = arrays
    width = len(gram)
    basis, size, first = np.zeros((owners.size + targets.size, width)), 0, 0
    for p in range(owners.size):
        first += owners[p] < j
        if owners[p] == j:
            basis[size, places[p]] = 1.0
            size += 1
    own = size
    for k in range(targets.size):
        if free[j, k]:
            for m in range(targets.size):
                basis[size, targets[m]] += inverse[k, m]
            for p in range(owners.size):
                basis[size, places[p]] -= inverse[k, owners[p]] * b[p]
            size += 1
    basis[size, targets[j]] = 1.0
    size += 1
    half, moments = np.zeros((size, width)), np.zeros((size, size))
    for row in range(size):
        for column in range(width):
            weight = basis[row, column]
            if weight != 0:
                for other in range(width):
                    half[row, other] += weight * gram[column, other]
    for row in range(size):
        for column in range(width):
            weight = basis[row, column]
            if weight != 0:
                for other in range(size):
                    moments[row, other] += weight * half[other, column]
    return moments, first, own


@kernel
def _redraw(
    arrays: Arrays, j: int, b: Floats, covariance: Floats, is_unchecked: bool, rng: Generator
) -> None:
    """Draw equation j's coefficients with its covariances, and then its residual variance.

    Each comes from the regression's own posterior, and is accepted by the ratio of the priors.
    """
    _, rows, _, _, _, free, prior, prior_pull, _ = arrays
    inverse = _inverse_without(covariance, j)
    moments, first, own = _moments(arrays, j, b, inverse)
    count, size = len(covariance), len(moments) - 1
    rest = covariance[j, j] - _square(inverse, covariance[j])
    precision, pull = np.empty((size, size)), np.empty(size)
    for p in range(size):
        pull[p] = moments[p, size] / rest + (prior_pull[first + p] if p < own else 0.0)
        for q in range(p, size):
            precision[p, q] = moments[p, q] / rest + (prior[first + p, first + q] if q < own else 0)
    slopes, offered = normal_given_precision(precision, pull, rng), np.zeros(count)
    place = own
    for k in range(count):
        if free[j, k]:
            offered[k] = slopes[place]
            place += 1
    variance, power = rest + _square(inverse, offered), 1 + size - own
    loss = _log_prior(covariance[j, j], power) - _log_prior(variance, power)
    if is_unchecked or rng.standard_exponential() > loss:
        for p in range(own):
            b[first + p] = slopes[p]
        for k in range(count):
            covariance[j, k] = covariance[k, j] = offered[k]
        covariance[j, j] = variance

    residual, place = np.empty(size + 1), own
    for p in range(own):
        residual[p] = b[first + p]
    for k in range(count):
        if free[j, k]:
            residual[place] = covariance[j, k]
            place += 1
    residual[size] = -1.0
    fresh = _square(moments, residual) / (2 * rng.standard_gamma(rows / 2))
    variance = covariance[j, j] - rest + fresh
    loss = _log_prior(covariance[j, j], power) - _log_prior(variance, power)
    if is_unchecked or rng.standard_exponential() > loss - math.log(fresh / rest):
        covariance[j, j] = variance


@kernel
def _log_prior(variance: float, power: int) -> float:
    """The sd's prior, with the Jacobian from it and its free correlations to covariances."""
    return -math.sqrt(variance) - power * math.log(variance) / 2


@kernel
def _square(matrix: Floats, x: Floats) -> float:
    total = 0.0
    for i in range(x.size):
        for k in range(x.size):
            total += x[i] * matrix[i, k] * x[k]
    return total
