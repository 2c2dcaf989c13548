"""Regression of a number that is known only to lie in a range, and draws of it within that range.

The number is normal given its predictors, after a transformation asinh(x / c). A small c makes
that a logarithm and a large one leaves x alone; the data choose among a few. The parameters are
Olsen's, gamma = beta / sigma and tau = 1 / sigma, in which the log likelihood is concave.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.random import Generator
from scipy import sparse, special

from offstat.core.arrays import Floats
from offstat.core.parallel import checkpoint

BENDS = {1e-3: 0.3, 0.1: 0.1, 0.3: 0.1, 1.0: 0.1, 3.0: 0.1, 1e3: 0.3}
"""Values of c, in units of a typical number, with their prior chances."""
RIDGE = 0.1
MOST_STEPS = 60
ROWS_AT_ONCE = 250_000

Matrix: TypeAlias = sparse.csr_array | Floats


class Scale(NamedTuple):
    """One transformation, standardised to the numbers at hand."""

    bend: float
    centre: float = 0.0
    spread: float = 1.0

    @classmethod
    def of(cls, bend: float, typical: Floats) -> "Scale":
        """For numbers like `typical`."""
        unit = float(np.median(np.abs(typical[typical != 0]))) if typical.any() else 1.0
        bent = cls(bend * unit).forward(typical)
        return cls(bend * unit, float(bent.mean()), float(bent.std()) or 1 / max(bend, 1))

    def forward(self, x: Floats) -> Floats:
        """To the scale on which the numbers are normal."""
        return (np.arcsinh(x / self.bend) - self.centre) / self.spread

    def back(self, z: Floats) -> Floats:
        """To the numbers' own scale."""
        return self.bend * np.sinh(np.clip(self.centre + self.spread * z, -50, 50))


class Model(NamedTuple):
    """The posterior mode of (gamma, tau), the information there, and the log of its height."""

    scale: Scale
    mode: Floats
    information: Floats
    log_height: float

    def draw(
        self, predict: Callable[[Floats], Floats], lower: Floats, upper: Floats, rng: Generator
    ) -> Floats:
        """Draw the parameters from their normal approximation, and then each row's number.

        `predict` multiplies the rows' predictors by slopes.
        """
        root = np.linalg.cholesky(self.information)
        drawn = self.mode + np.linalg.solve(root.T, rng.standard_normal(self.mode.size))
        tau, centre = max(drawn[-1], self.mode[-1] / 4), predict(drawn[:-1])
        numbers = np.empty(centre.size)
        for start in range(0, centre.size, ROWS_AT_ONCE):
            checkpoint()
            rows = slice(start, start + ROWS_AT_ONCE)
            ends = (tau * self.scale.forward(end[rows]) - centre[rows] for end in (lower, upper))
            numbers[rows] = self.scale.back((centre[rows] + _normal_between(*ends, rng=rng)) / tau)
        return np.clip(numbers, lower, np.nextafter(upper, -np.inf), out=numbers)


def gram(x: Matrix, weights: Floats) -> Floats:
    """X'WX."""
    scaled: Any = x * np.sqrt(weights)[:, None]
    product = scaled.T @ scaled
    return np.asarray(product.toarray() if sparse.issparse(product) else product)


def fit(
    scale: Scale, x: Matrix, lower: Floats, upper: Floats, start: Floats | None = None
) -> Model:
    """Find the mode by Newton's method. A row whose `lower` equals its `upper` is exact."""
    a, b = scale.forward(lower), scale.forward(upper)
    position = np.append(np.zeros(x.shape[1]), 1.0) if start is None else start
    height, slope, information = _log_posterior(position, x, a, b)
    for _ in range(MOST_STEPS):
        checkpoint()
        step = np.linalg.solve(information, slope)
        if step @ slope < 1e-4:
            break
        for fraction in 0.5 ** np.arange(20):
            trial = position + fraction * step
            if trial[-1] > 0 and (found := _log_posterior(trial, x, a, b))[0] >= height:
                position, (height, slope, information) = trial, found
                break
        else:
            break
    stretch = np.log(scale.spread * np.hypot(lower[lower == upper], scale.bend)).sum()
    return Model(scale, position, information, height - float(stretch))


def _normal_between(a: Floats, b: Floats, *, rng: Generator) -> Floats:
    side, a, b = _left_tail(a, b)
    below = _log_between(a, b) - rng.standard_exponential(a.size)
    return np.asarray(side * special.ndtri_exp(np.logaddexp(special.log_ndtr(a), below)))


def _left_tail(a: Floats, b: Floats) -> tuple[Floats, Floats, Floats]:
    """Mirror the ranges that lie above 0, where the normal distribution function loses digits."""
    above = a > 0
    return np.where(above, -1.0, 1.0), np.where(above, -b, a), np.where(above, -a, b)


def _log_between(a: Floats, b: Floats) -> Floats:
    """log(Phi(b) - Phi(a)), for a <= 0."""
    top = special.log_ndtr(b)
    gap = np.minimum(special.log_ndtr(a) - top, -1e-300)
    return np.asarray(top + np.log(-np.expm1(gap)))


def _log_posterior(
    position: Floats, x: Matrix, a: Floats, b: Floats
) -> tuple[float, Floats, Floats]:
    """Its height, gradient and negative Hessian. The prior is worth about one record."""
    gamma, tau = position[:-1], float(position[-1])
    eta, exact = x @ gamma, a == b
    # By row: the height; its derivatives in eta and tau; and minus the three second derivatives.
    rows = np.empty((6, eta.size))
    z, one = a[exact], np.ones(np.count_nonzero(exact))
    error = tau * z - eta[exact]
    rows[:, exact] = (
        math.log(tau) - error**2 / 2,
        error,
        1 / tau - error * z,
        one,
        -z,
        z**2 + tau**-2,
    )
    rows[:, ~exact] = _ranged(eta[~exact], tau, a[~exact], b[~exact])
    height, by_eta, by_tau, eta_eta, eta_tau, tau_tau = rows
    information = np.empty((position.size, position.size))
    information[:-1, :-1] = gram(x, np.maximum(eta_eta, 0)) + RIDGE * np.eye(gamma.size)
    information[-1, :-1] = information[:-1, -1] = x.T @ eta_tau
    information[-1, -1] = tau_tau.sum() + tau**-2 + RIDGE
    slope = np.append(x.T @ by_eta, by_tau.sum() + 1 / tau) - RIDGE * position
    return float(height.sum() + math.log(tau) - RIDGE * position @ position / 2), slope, information


def _ranged(eta: Floats, tau: float, a: Floats, b: Floats) -> tuple[Floats, ...]:
    low, high = tau * a - eta, tau * b - eta
    log_chance = _log_between(*_left_tail(low, high)[1:])
    at_low, at_high = (
        np.exp(-(z**2) / 2 - log_chance) / math.sqrt(2 * math.pi) for z in (low, high)
    )
    a, b, low, high = (np.where(np.isinf(z), 0, z) for z in (a, b, low, high))
    by_eta, by_tau = at_low - at_high, b * at_high - a * at_low
    bend_low, bend_high = low * at_low, high * at_high
    return (
        log_chance,
        by_eta,
        by_tau,
        by_eta**2 + bend_high - bend_low,
        by_eta * by_tau + a * bend_low - b * bend_high,
        by_tau**2 + b**2 * bend_high - a**2 * bend_low,
    )
