"""Linear algebra on the covariance V of the differenced series.

A band holds V[i + k, i] at [i, k], and its factor L D L' holds D[i] at [i, 0] and L[i + k, i]
beside it. Bands and vectors end in `WIDTH` spare rows, so that no loop needs a test of bounds.
The noise of time t enters difference t - order + lag, with the weight `filter[lag]`.
"""

import math

import numpy as np

from offstat.core.arrays import Floats
from offstat.core.kernel import kernel
from offstat.series.decomposition.structure import WIDTH


@kernel
def extra_band(filters: Floats, order: int, extras: Floats) -> Floats:
    """What V gains from `extras`: more variance, at each time, for the irregular and the level."""
    size = extras.shape[1] - order
    band = np.zeros((size + WIDTH, WIDTH))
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
    band = np.zeros(extra.shape)
    size, scale = len(band) - WIDTH, 1.0
    for i in range(size):
        for k in range(WIDTH):
            band[i, k] = extra[i, k] + scale * covariance[k]
        scale *= growth
    for i in range(size):
        inverse = 1 / band[i, 0]
        for j in range(1, WIDTH):
            share = band[i, j] * inverse
            for k in range(WIDTH - j):
                band[i + j, k] -= share * band[i, j + k]
            band[i, j] = share
    return band


@kernel
def eliminated(factor: Floats, vector: Floats) -> Floats:
    """inv(L) vector."""
    size = len(factor) - WIDTH
    out = np.zeros(len(factor))
    for i in range(size):
        value = out[i] + vector[i]
        out[i] = value
        if value != 0:
            for k in range(1, WIDTH):
                out[i + k] -= value * factor[i, k]
    for k in range(WIDTH):
        out[size + k] = 0.0
    return out


@kernel
def solved(factor: Floats, vector: Floats) -> Floats:
    """inv(V) vector."""
    out = eliminated(factor, vector)
    for i in range(len(factor) - WIDTH - 1, -1, -1):
        value, later = out[i] / factor[i, 0], out[i:]
        for k in range(WIDTH - 1, 0, -1):
            value -= factor[i, k] * later[k]
        out[i] = value
    return out


@kernel
def products(factor: Floats, columns: Floats) -> Floats:
    """The lower triangle of columns inv(V) columns'."""
    size = len(factor) - WIDTH
    found, errors = np.zeros((len(columns), len(columns))), np.zeros(columns.shape)
    precisions = np.zeros(len(factor))
    for i in range(size):
        precisions[i] = 1 / factor[i, 0]
    for j in range(len(columns)):
        column = eliminated(factor, columns[j])
        for i in range(size):
            errors[j, i] = column[i] * precisions[i]
        for k in range(j + 1):
            a = b = c = d = 0.0  # four sums do not wait for each other
            for quarter in range((size + 3) // 4):
                i = 4 * quarter
                a += column[i] * errors[k, i]
                b += column[i + 1] * errors[k, i + 1]
                c += column[i + 2] * errors[k, i + 2]
                d += column[i + 3] * errors[k, i + 3]
            found[j, k] = a + b + c + d
    return found


@kernel
def log_determinant(factor: Floats) -> float:
    """That of V, or NaN if it is not positive definite."""
    total = 0.0
    for i in range(len(factor) - WIDTH):
        total += math.log(factor[i, 0])
    return total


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
    """The band of inv(V), by Takahashi's recursion."""
    inverse = np.zeros(factor.shape)
    for i in range(len(factor) - WIDTH - 1, -1, -1):
        later, row, diagonal = inverse[i:], factor[i], 1 / factor[i, 0]
        for j in range(1, WIDTH):
            total = 0.0
            for k in range(1, j):
                total += row[k] * later[k, j - k]
            for k in range(WIDTH - j):
                total += row[j + k] * later[j, k]
            later[0, j] = -total
            diagonal += row[j] * total
        later[0, 0] = diagonal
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
