"""Risk in a cell whose count outside the sample is Poisson."""

import math

import numpy as np

from offstat.core.arrays import Floats, Ints
from offstat.core.kernel import kernel


def chance_unique(size: Ints, outside: Floats) -> Floats:
    """P(F = 1) for cells with `size` records in the sample and a mean of `outside` beyond it."""
    return np.where(size == 1, np.exp(-outside), 0.0)


@kernel
def mean_inverse(size: Ints, outside: Floats) -> Floats:
    """E[1 / F] for the same cells, which is 1F1(1; f + 1; -v) / f."""
    means = np.empty(size.size)
    for cell in range(size.size):
        f, v = size[cell], outside[cell]
        if v > f:  # integrate t^(f - 1) exp(-v (1 - t)) by parts; errors shrink while v > f
            mean = -math.expm1(-v) / v
            for i in range(1, f):
                mean = (1 - i * mean) / v
        else:  # the series, whose terms fall from the first
            term = mean = 1 / f
            i = 1
            while abs(term) > 1e-15 * mean:
                term *= -v / (f + i)
                mean += term
                i += 1
        means[cell] = mean
    return means
