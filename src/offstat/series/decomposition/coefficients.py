"""Calendar effects and regressors, in units that make each prior standard normal."""

import math

import numpy as np
from numpy.random import Generator

from offstat.core.arrays import Flags, Floats, Ints
from offstat.core.kernel import kernel
from offstat.series.decomposition import bands


@kernel
def redraw_coefficients(
    factor: Floats, columns: Floats, groups: Ints, included: Flags, beta: Floats, rng: Generator
) -> None:
    """Redraw which groups are in, with `beta` summed out, and then `beta`.

    The last of `columns` is the series. Group 0 is always in; the others have even prior odds.
    """
    count = len(beta)
    products = bands.products(factor, columns)
    reduced, height = _reduced(products, groups, included)
    for group in range(1, len(included)):
        included[group] = not included[group]
        other, other_height = _reduced(products, groups, included)
        if rng.random() * (1 + math.exp(height - other_height)) < 1:
            reduced, height = other, other_height
        else:
            included[group] = not included[group]
    for j in range(count - 1, -1, -1):
        total = reduced[count, j] + math.sqrt(reduced[j, j]) * rng.standard_normal()
        for k in range(j + 1, count):
            total -= reduced[k, j] * beta[k]
        beta[j] = total / reduced[j, j] if included[groups[j]] else 0.0


@kernel
def _reduced(products: Floats, groups: Ints, included: Flags) -> tuple[Floats, float]:
    """Gaussian elimination on the posterior precision's lower triangle, and the log evidence."""
    count = len(groups)
    reduced, height = np.zeros((count + 1, count + 1)), 0.0
    for j in range(count):
        reduced[j, j] = 1.0
        for k in range(j, count + 1):
            if included[groups[j]] and (k == count or included[groups[k]]):
                reduced[k, j] += products[k, j]
    for j in range(count):
        height += (reduced[count, j] ** 2 / reduced[j, j] - math.log(reduced[j, j])) / 2
        for k in range(j + 1, count + 1):
            share = reduced[k, j] / reduced[j, j]
            for m in range(j + 1, k + 1):
                reduced[k, m] -= share * reduced[m, j]
    return reduced, height
