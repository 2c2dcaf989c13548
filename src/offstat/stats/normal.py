"""Normal probabilities in one and two dimensions, for the innermost loop of a kernel.

They come as logs with their derivatives, and stay finite however far out the arguments lie.
"""

import math

import numpy as np
from scipy import special

from offstat.core.arrays import Floats
from offstat.core.kernel import inlined, kernel

_EDGE, _PER_UNIT, _KNOTS = 32.0, 64, 2048
_FAR = 26.0
"""Below minus this a series takes over from the table, so that no product of two underflows."""
_LOG_ROOT = math.log(2 * math.pi) / 2
_LEGENDRE = np.array(np.polynomial.legendre.leggauss(6))
_LAGUERRE = np.array(np.polynomial.laguerre.laggauss(12))
_PANEL = 0.5


def _table() -> Floats:
    """At each knot: the distribution function, and its Taylor terms in the distance from there."""
    x = np.arange(-_EDGE * _PER_UNIT, _EDGE * _PER_UNIT + 1) / _PER_UNIT
    density = np.exp(-x * x / 2 - _LOG_ROOT)
    terms = [special.eval_hermitenorm(k, -x) * density / math.factorial(k + 1) for k in range(5)]
    return np.stack([special.ndtr(x), *terms], axis=1)


_TABLE = _table()
_QUANTILES = special.ndtri(np.arange(_KNOTS) / _KNOTS)
_RATES = np.exp(_QUANTILES**2 / 2 + _LOG_ROOT)


@kernel
def cdf_and_density(x: float) -> tuple[float, float]:
    """Several times as quick as erfc and exp, and good to 9 digits within 4 of zero."""
    x = x if x > -_EDGE else -_EDGE
    x = x if x < _EDGE else _EDGE
    knot = np.uint32(np.int32(x * _PER_UNIT + (_EDGE * _PER_UNIT + 0.5)))
    d = x - (knot / _PER_UNIT - _EDGE)
    a, b, c = _TABLE[knot, 1], _TABLE[knot, 2], _TABLE[knot, 3]
    e, f = _TABLE[knot, 4], _TABLE[knot, 5]
    return (
        _TABLE[knot, 0] + d * (a + d * (b + d * (c + d * (e + d * f)))),
        a + d * (2 * b + d * (3 * c + d * (4 * e + d * 5 * f))),
    )


@kernel
def log_cdf(x: float) -> tuple[float, float]:
    """The log of the distribution function, and its derivative."""
    if x > -_FAR:
        chance, density = cdf_and_density(x)
        return math.log(chance), density / chance
    slope = -x - 1 / x + 2 / (x * x * x)
    return -x * x / 2 - _LOG_ROOT - math.log(slope), slope


@kernel
def quantile_below(top: float, share: float) -> tuple[float, float]:
    """A quantile of the standard normal cut off at `top`, and its derivative in `top`."""
    if not top > -_FAR:
        x = -math.sqrt(top * top - 2 * math.log(share))
        return x, top / x
    chance, edge = cdf_and_density(top)
    chance *= share
    if 0.01 < chance < 0.99:  # a Taylor series about the nearest knot
        knot = np.uint32(np.int32(chance * _KNOTS + 0.5))
        x, rate = _QUANTILES[knot], _RATES[knot]
        d, bend = (chance - knot / _KNOTS) * rate, 0.5 + x * x
        return x + d * (1 + d * (x / 2 + d * bend / 3)), share * edge * rate * (
            1 + d * (x + d * bend)
        )
    tail = max(min(chance, 1 - chance), 1e-200)
    # Abramowitz and Stegun 26.2.23, then one of Halley's steps.
    t = math.sqrt(-2 * math.log(tail))
    x = (2.515517 + t * (0.802853 + t * 0.010328)) / (
        1 + t * (1.432788 + t * (0.189269 + t * 0.001308))
    ) - t
    reached, density = cdf_and_density(x)
    step = (reached - tail) / (density + x * (reached - tail) / 2)
    density *= 1 + x * step
    return (x - step if chance < 0.5 else step - x), share * edge / density


@kernel
def log_orthants(a: Floats, b: Floats, signs: Floats, slope: float) -> Floats:
    """log P(X < a, Y < b) where the correlation is signs * slope / sqrt(1 + slope²).

    The rows of the answer are that, and its derivatives in a, in b and in the correlation.
    The probability is the one under independence, plus the integral of the density over the
    correlation (Plackett 1954). That is smooth in the correlation's atanh, even near 1.
    """
    reach, size, norm = math.asinh(slope), _LEGENDRE.shape[1], math.sqrt(1 + slope * slope)
    panels = int(abs(reach) / _PANEL) + 1
    half, sums, found = reach / panels / 2, np.zeros(a.size), np.empty((4, a.size))
    for node in range(panels * size):
        z = half * (2 * (node // size) + 1 + _LEGENDRE[0, node % size])
        cosh, sinh = math.cosh(z), math.sinh(z)
        weight = half * _LEGENDRE[1, node % size] / cosh / math.sqrt(2 * math.pi)
        for i in range(a.size):
            sums[i] += weight * _bell(b[i] * cosh - signs[i] * a[i] * sinh)
    for i in range(a.size):
        x, y, signed = a[i], b[i], signs[i] * slope
        (chance_x, density_x), (chance_y, density_y) = cdf_and_density(x), cdf_and_density(y)
        chance = chance_x * chance_y + signs[i] * density_x * sums[i]
        given_x, across = cdf_and_density(y * norm - signed * x)
        given_y = cdf_and_density(x * norm - signed * y)[0]
        is_safe = chance > 1e-3 * chance_x * chance_y and min(x, y) > -8
        found[0, i], found[1, i] = chance if is_safe else 0.0, density_x * given_x / chance
        found[2, i], found[3, i] = density_y * given_y / chance, density_x * across * norm / chance
    for i in range(a.size):
        if found[0, i] > 0:
            found[0, i] = math.log(found[0, i])
        else:
            far = _far_orthant(a[i], b[i], signs[i] * slope)
            found[0, i], found[1, i], found[2, i], found[3, i] = far
    return found


@inlined
def _bell(x: float) -> float:
    """exp(-x² / 2) in a form that compiles to vector instructions."""
    y = min(x * x, 200.0) / -512
    y = 1 + y * (1 + y * (1 / 2 + y * (1 / 6 + y * (1 / 24 + y * (1 / 120 + y * (1 / 720))))))
    for _ in range(8):
        y *= y
    return y


@kernel
def _far_orthant(a: float, b: float, slope: float) -> tuple[float, float, float, float]:
    """Where that sum cancels, the density falls almost exponentially from the nearer limit."""
    low, high, norm = min(a, b), max(a, b), math.sqrt(1 + slope * slope)
    edge, steepness = log_cdf(high * norm - slope * low)
    rate, total = max(-low - slope * steepness, 1.0), 0.0
    for i in range(_LAGUERRE.shape[1]):
        x = low - _LAGUERRE[0, i] / rate
        fall = log_cdf(high * norm - slope * x)[0] - edge + (low * low - x * x) / 2
        total += _LAGUERRE[1, i] * math.exp(_LAGUERRE[0, i] + fall)
    value = edge - low * low / 2 - _LOG_ROOT + math.log(total / rate)
    given_a, steepness = log_cdf(b * norm - slope * a)
    by_a = math.exp(given_a - a * a / 2 - _LOG_ROOT - value)
    by_b = math.exp(log_cdf(a * norm - slope * b)[0] - b * b / 2 - _LOG_ROOT - value)
    return value, by_a, by_b, by_a * steepness * norm
