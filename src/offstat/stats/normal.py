"""Normal probabilities in one and two dimensions, for the innermost loop of a kernel.

They come as logs with their derivatives, and stay finite however far out the arguments lie.
"""

import math

import numpy as np
from scipy import special

from offstat.core.arrays import Floats
from offstat.core.kernel import kernel

_EDGE, _PER_UNIT = 32.0, 64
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


@kernel
def cdf_and_density(x: float) -> tuple[float, float]:
    """Several times as quick as erfc and exp, and good to 9 digits within 4 of zero."""
    if not abs(x) < _EDGE:
        return (1.0 if x > 0 else 0.0), 0.0
    knot = np.uint64((x + _EDGE) * _PER_UNIT + 0.5)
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
def orthant_nodes(slope: float) -> Floats:
    """What `log_orthant` needs for the correlation slope / sqrt(1 + slope²), of either sign.

    The probability is that under independence, plus the integral of the density over the
    correlation (Plackett 1954). That is smooth in the correlation's atanh, even near 1.
    """
    reach, size = math.asinh(abs(slope)), _LEGENDRE.shape[1]
    panels = int(reach / _PANEL) + 1
    half, nodes = reach / panels / 2, np.empty((panels * size, 3))
    for i in range(panels * size):
        z = half * (2 * (i // size) + 1 + _LEGENDRE[0, i % size])
        nodes[i, 0], nodes[i, 1] = math.cosh(z), math.sinh(z)
        nodes[i, 2] = half * _LEGENDRE[1, i % size] / math.cosh(z)
    return nodes


@kernel
def log_orthant(
    a: float, b: float, slope: float, nodes: Floats
) -> tuple[float, float, float, float]:
    """log P(X < a, Y < b), and its derivatives in a, b and the correlation."""
    sign, norm = math.copysign(1.0, slope), math.sqrt(1 + slope * slope)
    (chance_a, density_a), (chance_b, density_b) = cdf_and_density(a), cdf_and_density(b)
    total = 0.0
    for i in range(nodes.shape[0]):
        total += nodes[i, 2] * cdf_and_density(b * nodes[i, 0] - sign * a * nodes[i, 1])[1]
    chance = chance_a * chance_b + sign * density_a * total
    if not (chance > 1e-3 * chance_a * chance_b and min(a, b) > -8):
        return _far_orthant(a, b, slope)
    given_a, across = cdf_and_density(b * norm - slope * a)
    given_b = cdf_and_density(a * norm - slope * b)[0]
    density_a, density_b = density_a / chance, density_b / chance
    return math.log(chance), density_a * given_a, density_b * given_b, density_a * across * norm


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
