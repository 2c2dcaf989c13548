"""Taking multiplicative noise out of an estimate, and out of a completed copy."""

import math

import numpy as np
from numpy.random import Generator

from offstat.analyse.predictors import MOST_FITTED, Predictors
from offstat.core.arrays import Floats
from offstat.stats.censored import gram

STEPS = math.sqrt(3) * np.array([0, -1, 1, -2, 2])
"""In standard deviations of the noise's logarithm."""


def undoing(log_variance: float) -> tuple[Floats, Floats]:
    """Factors f, the first being 1, and weights c that undo noise e as an inverse matrix does PRAM.

    The sum of c g(x e f) has the expectation g(x): exactly if g is 1, x, log x or the square of
    either, and for any other smooth g up to the noise's sixth power. No model of x is needed.
    """
    logs = STEPS * math.sqrt(log_variance)
    noisy = logs - log_variance / 2
    moments = [
        np.ones(logs.size),
        noisy,
        noisy**2 + log_variance,
        np.exp(logs),
        np.exp(2 * logs + log_variance),
    ]
    return np.exp(logs), np.asarray(np.linalg.solve(moments, [1, 0, 0, 1, 1]), np.float64)


def denoised(
    numbers: Floats, log_variance: float, x: Predictors, weights: Floats, rng: Generator
) -> Floats:
    """Draw true amounts, whose logarithms are taken to be normal given the predictors `x`."""
    numbers = numbers.copy()
    for side in (numbers > 0, numbers < 0):
        rows = np.flatnonzero(side)
        if rows.size > 2 * x.width:
            sample = rows[:: math.ceil(rows.size / MOST_FITTED)]
            z, logs = x.matrix(sample), np.log(np.abs(numbers[rows]))
            sums = z.T @ np.log(np.abs(numbers[sample]))
            fitted = x.times(np.linalg.lstsq(gram(z, np.ones(sample.size)), sums)[0], rows)
            spread = np.square(logs - fitted).sum() / (rows.size - x.width)
            kept = 1 - log_variance / max(spread, log_variance)
            noise = math.sqrt(kept * log_variance) * rng.standard_normal(rows.size)
            drawn = np.exp(fitted + kept * (logs - fitted) + noise)
            numbers[rows] = drawn * (weights[rows] @ numbers[rows]) / (weights[rows] @ drawn)
    return numbers
