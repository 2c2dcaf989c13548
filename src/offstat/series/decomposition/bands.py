"""Linear algebra on the covariance V of the differenced series.

A band holds V[i + k, i] at [i, k], and its factor L D L' holds D[i] at [i, 0] and L[i + k, i]
beside it. Bands and vectors end in `WIDTH` spare rows, and a band's rows in zeros, so that no loop
needs a test of bounds.
The noise of time t enters difference t - order + lag, with the weight `filter[lag]`.
"""

import math

import numpy as np

from offstat.core.arrays import Floats
from offstat.core.kernel import kernel
from offstat.series.decomposition.lanes import LANES, load, plus, store, times
from offstat.series.decomposition.structure import WIDTH

ROW = 2 * LANES
"""`WIDTH`, rounded up to whole lanes."""


@kernel
def extra_band(filters: Floats, order: int, extras: Floats) -> Floats:
    """What V gains from `extras`: more variance, at each time, for the irregular and the level."""
    size = extras.shape[1] - order
    band = np.zeros((size + WIDTH, ROW))
    for kind in range(2):
        for time in range(size + order):
            if extras[kind, time] > 0:
                for lag in range(max(order - time, 0), min(WIDTH, size + order - time)):
                    weight = extras[kind, time] * filters[kind, lag]
                    for k in range(WIDTH - lag):
                        band[time - order + lag, k] += weight * filters[kind, lag + k]
    return band


@kernel
def factored(covariance: Floats, growth: float, extra: Floats) -> Floats:
    """The factor of `extra` plus the band whose row i is `covariance` times growth^i."""
    factor, usual = np.zeros((len(extra), ROW + LANES)), np.zeros((1, ROW))
    for k in range(WIDTH):
        usual[0, k] = covariance[k]
    scale = 1.0
    for i in range(len(extra) - WIDTH):
        near = plus(load(extra, i, 0), times(scale, load(usual, 0, 0)))
        far = plus(load(extra, i, LANES), times(scale, load(usual, 0, LANES)))
        pivot = extra[i, 0] + scale * usual[0, 0]
        for j in range(WIDTH - 1, 0, -1):
            if j <= i:
                above = np.uint64(i - j)
                share = -factor[above, 0] * factor[above, j]
                pivot += share * factor[above, j]
                near = plus(near, times(share, load(factor, i - j, j)))
                if j < WIDTH - LANES:
                    far = plus(far, times(share, load(factor, i - j, j + LANES)))
        store(factor, i, 0, times(1 / pivot, near))
        store(factor, i, LANES, times(1 / pivot, far))
        factor[i, 0] = pivot
        scale *= growth
    return factor


@kernel
def solved(factor: Floats, vector: Floats) -> Floats:
    """inv(V) vector."""
    out = np.zeros(len(factor))
    for i in range(len(factor) - WIDTH):
        value = vector[i]
        for k in range(WIDTH - 1, 0, -1):
            if k <= i:
                value -= factor[np.uint64(i - k), k] * out[np.uint64(i - k)]
        out[i] = value
    for i in range(len(factor) - WIDTH - 1, -1, -1):
        row = np.uint64(i)
        value = out[row] / factor[row, 0]
        for k in range(WIDTH - 1, 0, -1):
            value -= factor[row, k] * out[np.uint64(i + k)]
        out[row] = value
    return out


@kernel
def products(factor: Floats, columns: Floats) -> Floats:
    """The lower triangle of columns inv(V) columns', among spare entries."""
    size, count = len(factor) - WIDTH, len(columns)
    width = -(-count // LANES) * LANES
    found, errors = np.zeros((width, width)), np.zeros((size, width))
    for j in range(count):
        for i in range(size):
            errors[i, j] = columns[j, i]
    for first in range(0, count, LANES):
        for i in range(size):
            error = load(errors, i, first)
            for k in range(WIDTH - 1, 0, -1):
                if k <= i:
                    weight = -factor[np.uint64(i - k), k]
                    error = plus(error, times(weight, load(errors, i - k, first)))
            store(errors, i, first, error)
        for i in range(size):
            precision = 1 / factor[i, 0]
            for other in range(0, first + 1, LANES):
                error = times(precision, load(errors, i, other))
                for j in range(np.uint64(first), np.uint64(min(first + LANES, count))):
                    store(found, j, other, plus(load(found, j, other), times(errors[i, j], error)))
    return found


@kernel
def log_determinant(factor: Floats) -> float:
    """That of V, or NaN if it is not positive definite."""
    total, product = 0.0, 1.0
    for i in range(len(factor) - WIDTH):
        product *= factor[i, 0]
        if not 1e-100 < product < 1e100:
            total, product = total + math.log(product), 1.0
    return total + math.log(product)


@kernel
def log_likelihoods(
    covariances: Floats, growths: Floats, extra: Floats, differences: Floats
) -> Floats:
    """The normal log density of one row of differences under each covariance, less a constant."""
    heights = np.zeros(len(growths))
    for i in range(len(growths)):
        factor = factored(covariances[i], growths[i], extra)
        heights[i] = -(log_determinant(factor) + products(factor, differences)[0, 0]) / 2
    return heights


@kernel
def inverse_band(factor: Floats) -> Floats:
    """inv(V)[i + k, i] at [i, ROW + k], for k within the band, by Takahashi's recursion."""
    inverse = np.zeros((len(factor), 2 * ROW))
    for i in range(len(factor) - WIDTH - 1, -1, -1):
        row, near, far = np.uint64(i), load(inverse, i, ROW), load(inverse, i, ROW + LANES)
        for k in range(WIDTH - 1, 0, -1):
            near = plus(near, times(-factor[row, k], load(inverse, i + k, ROW - k)))
            far = plus(far, times(-factor[row, k], load(inverse, i + k, ROW + LANES - k)))
        store(inverse, i, ROW, near)
        store(inverse, i, ROW + LANES, far)
        diagonal = 1 / factor[row, 0]
        for k in range(WIDTH - 1, 0, -1):
            diagonal -= factor[row, k] * inverse[row, ROW + k]
            inverse[np.uint64(i + k), ROW - k] = inverse[row, ROW + k]
        inverse[row, ROW] = diagonal
    return inverse


@kernel
def update(factor: Floats, vector: Floats, weight: float) -> None:
    """Add weight x vector vector' to V, in its factor (Gill et al. 1974, C1). Spends `vector`."""
    for i in range(len(factor) - WIDTH):
        value = vector[i]
        if value != 0:
            pivot = factor[i, 0] + weight * value**2
            share = weight * value / pivot
            weight *= factor[i, 0] / pivot
            factor[i, 0] = pivot
            for k in range(1, WIDTH):
                vector[i + k] -= value * factor[i, k]
                factor[i, k] += share * vector[i + k]


@kernel
def by_time(filter: Floats, order: int, vector: Floats) -> Floats:
    """For each time, the product of `vector` with the differences that its noise makes."""
    size = len(vector) - WIDTH
    out = np.zeros(size + order)
    for lag in range(order + 1):
        weight, shifted = filter[lag], out[order - lag :]
        if weight != 0:
            for i in range(size):
                shifted[i] += weight * vector[i]
    return out
