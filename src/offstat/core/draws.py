"""Random draws that Numba's `Generator` lacks."""

import math

import numpy as np
from numpy.random import Generator

from offstat.core.arrays import Floats
from offstat.core.checks import require_whole
from offstat.core.kernel import kernel


def generator(seed: int | None) -> Generator:
    """The generator for a user's `seed`; give each chain one of its `spawn`."""
    if seed is None:
        return np.random.default_rng()
    require_whole("seed", seed, least=0)
    return np.random.default_rng(int(seed))


@kernel
def log_gamma(shape: float, rng: Generator) -> float:
    """The log of a Gamma(shape, 1) draw, which for a small shape would itself round to 0."""
    if shape > 1.0:
        return math.log(rng.standard_gamma(shape))
    return math.log(rng.standard_gamma(shape + 1.0)) - rng.standard_exponential() / shape


@kernel
def log_beta(a: float, b: float, rng: Generator) -> float:
    """The log of a Beta(a, b) draw."""
    first, second = log_gamma(a, rng), log_gamma(b, rng)
    return first - max(first, second) - math.log1p(math.exp(-abs(first - second)))


@kernel
def dirichlet(shape: Floats, rng: Generator) -> Floats:
    """A Dirichlet draw that stays on the simplex however small the shapes are."""
    shares = np.empty(shape.size)
    top = -math.inf
    for i in range(shape.size):
        shares[i] = log_gamma(shape[i], rng)
        top = max(top, shares[i])
    total = 0.0
    for i in range(shape.size):
        shares[i] = math.exp(shares[i] - top)
        total += shares[i]
    for i in range(shape.size):
        shares[i] /= total
    return shares


@kernel
def occupied_tables(customers: int, concentration: float, rng: Generator) -> int:
    """Tables in a Chinese restaurant: the sum of Bernoulli(a / (a + i)) over i < customers."""
    tables, seated = min(customers, 1), 1
    while seated < customers:
        chance = concentration / (concentration + seated)
        if chance > 0.1:
            tables += rng.random() < chance
        else:
            # The chance only falls, so skip ahead at the present one and thin: O(a log n) steps.
            skipped = rng.standard_exponential() / -math.log1p(-chance)
            if not skipped < customers - seated:
                break
            seated += int(skipped)
            tables += rng.random() * chance < concentration / (concentration + seated)
        seated += 1
    return tables


@kernel
def normal_given_precision(precision: Floats, pull: Floats, rng: Generator) -> Floats:
    """A normal draw with mean inverse(precision) @ pull, from the upper triangle.

    Both are left as Gaussian elimination leaves them, with the pivots on the diagonal.
    """
    size = pull.size
    for i in range(size):
        for k in range(i + 1, size):
            share = precision[i, k] / precision[i, i]
            pull[k] -= share * pull[i]
            row, pivot = precision[k, k:], precision[i, k:]
            for m in range(row.size):
                row[m] -= share * pivot[m]
    draw = np.empty(size)
    for i in range(size - 1, -1, -1):
        total = pull[i] + math.sqrt(precision[i, i]) * rng.standard_normal()
        for k in range(i + 1, size):
            total -= precision[i, k] * draw[k]
        draw[i] = total / precision[i, i]
    return draw
