"""The likelihood of correlated probits, with no latent variables to slow a chain.

Outcome j is 1 if index_j + sum over k < j of slopes[j, k] z_k + z_j > 0, for independent standard
normal z. One or two probits have an exact likelihood. With more, each z but the last two is a
quantile of its cut-off normal at a uniform number, as in the GHK simulator, and a row's weight is
the average at u and 1 - u. The uniforms are part of the chain's state, so that is exact too.
"""

import math

import numpy as np

from offstat.core.arrays import Floats
from offstat.core.kernel import kernel
from offstat.stats.normal import log_cdf, log_orthants, quantile_below

TILE = 128


def tiled(columns: Floats) -> Floats:
    """Columns shaped (column, row) as (tile, column, row in the tile), padded with zeros."""
    padded = np.pad(columns, [(0, 0), (0, -columns.shape[1] % TILE)])
    tiles = padded.reshape(len(columns), padded.shape[1] // TILE, TILE)
    return np.ascontiguousarray(tiles.transpose(1, 0, 2))


@kernel
def add_probits(
    columns: Floats,
    signs: Floats,
    uniforms: Floats,
    weights: Floats,
    slopes: Floats,
    by_weights: Floats,
    by_slopes: Floats,
    logs: Floats,
) -> float:
    """The log likelihood of these tiles, where the indices are `weights` times the columns.

    Adds its derivatives to `by_weights` and `by_slopes`, and writes each row's part in `logs`.
    `signs` is 1 or -1 by the outcome, and 0 in the padding.
    """
    count, width = weights.shape
    index, sums = np.empty((count, TILE)), np.zeros((count, width, TILE))
    total = 0.0
    for tile in range(len(columns)):
        for j in range(count):
            for i in range(TILE):
                index[j, i] = 0.0
            for column in range(width):
                weight = weights[j, column]
                if weight != 0:
                    for i in range(TILE):
                        index[j, i] += weight * columns[tile, column, i]
        if count == 1:
            for i in range(TILE):
                sign = signs[tile, 0, i]
                if sign != 0:
                    logs[tile, i], slope = log_cdf(sign * index[0, i])
                    index[0, i] = sign * slope
        else:
            _several(index, signs[tile], uniforms[tile], slopes, by_slopes, logs[tile])
        for i in range(TILE):
            total += logs[tile, i]
        for j in range(count):
            for column in range(width):
                for i in range(TILE):
                    sums[j, column, i] += index[j, i] * columns[tile, column, i]
    for j in range(count):
        for column in range(width):
            for i in range(TILE):
                by_weights[j, column] += sums[j, column, i]
    return total


@kernel
def _several(
    index: Floats, signs: Floats, uniforms: Floats, slopes: Floats, by_slopes: Floats, logs: Floats
) -> None:
    """One tile of two or more probits. Replaces each index by the derivative in it.

    Where there are uniforms, the arrays hold the rows twice: at u, and then at 1 - u.
    """
    count, s, t = len(index), len(index) - 2, len(index) - 1
    size, shrink = TILE * (1 + (count > 2)), 1 / math.sqrt(1 + slopes[t, s] ** 2)
    limits, by_index = np.empty((count, size)), np.empty((count, size))
    z, z_by_index, sign = np.empty((s, size)), np.empty((s, size)), np.empty((count, size))
    totals, both = np.zeros(size), np.empty(size)
    for j in range(count):
        for i in range(size):
            limits[j, i], sign[j, i] = index[j, i % TILE], signs[j, i % TILE]
        for k in range(min(j, s)):
            for i in range(size):
                limits[j, i] += slopes[j, k] * z[k, i]
        for i in range(size):
            limits[j, i] *= sign[j, i] * (shrink if j == t else 1.0)
        if j < s:
            for i in range(size):
                value, slope = log_cdf(limits[j, i])
                totals[i], by_index[j, i] = totals[i] + value, sign[j, i] * slope
            for i in range(size):
                x, x_by_top = quantile_below(limits[j, i], abs(i // TILE - uniforms[j, i % TILE]))
                z[j, i], z_by_index[j, i] = -sign[j, i] * x, -x_by_top
    for i in range(size):
        both[i] = sign[s, i] * sign[t, i]
    found = log_orthants(limits[s], limits[t], both, slopes[t, s])
    for i in range(size):
        totals[i] += found[0, i]
        by_index[s, i], by_index[t, i] = sign[s, i] * found[1, i], sign[t, i] * found[2, i] * shrink
    for j in range(s - 1, -1, -1):
        for later in range(j + 1, count):
            for i in range(size):
                by_index[j, i] += by_index[later, i] * slopes[later, j] * z_by_index[j, i]

    shares = np.ones(size)
    for i in range(TILE):
        logs[i] = totals[i]
        if count > 2:
            ratio = math.exp(min(totals[TILE + i] - totals[i], 300.0))
            shares[i], shares[TILE + i] = 1 / (1 + ratio), ratio / (1 + ratio)
            logs[i] = max(totals[i] + math.log((1 + ratio) / 2), totals[TILE + i] - math.log(2))
        logs[i] *= abs(signs[0, i])
    total = 0.0
    for i in range(size):
        by_limit = found[2, i] * limits[t, i] * slopes[t, s]
        total += shares[i] * (both[i] * found[3, i] * shrink - by_limit)
    by_slopes[t, s] += total * shrink**2
    for j in range(count):
        for i in range(size):
            by_index[j, i] *= shares[i]
        for i in range(TILE):
            index[j, i] = by_index[j, i] + (by_index[j, TILE + i] if count > 2 else 0.0)
        for k in range(min(j, s)):
            total = 0.0
            for i in range(size):
                total += by_index[j, i] * z[k, i]
            by_slopes[j, k] += total
