"""The likelihood of correlated probits, with no latent variables to slow a chain.

Outcome j is 1 if index_j + sum over k < j of slopes[j, k] z_k + z_j > 0, for independent standard
normal z. One or two probits have an exact likelihood. With more, each z but the last two is a
quantile of its cut-off normal at a uniform number, as in the GHK simulator, and a row's weight is
the average at u and 1 - u. The uniforms are part of the chain's state, so that is exact too.
"""

import math

import numpy as np

from offstat.core.arrays import Floats
from offstat.core.kernel import inlined, kernel
from offstat.stats.normal import log_cdf, log_orthant, orthant_nodes, quantile_below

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
    nodes = orthant_nodes(slopes[count - 1, max(count - 2, 0)])
    work, total = np.zeros((4, 2, count)), 0.0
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
            _several(index, signs[tile], uniforms[tile], slopes, nodes, work, by_slopes, logs[tile])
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


@inlined
def _limit(index: Floats, slopes: Floats, z: Floats, copy: int, j: int, i: int) -> float:
    total = index[j, i]
    for k in range(min(j, len(index) - 2)):
        total += slopes[j, k] * z[copy, k]
    return float(total)


@kernel
def _several(
    index: Floats,
    signs: Floats,
    uniforms: Floats,
    slopes: Floats,
    nodes: Floats,
    work: Floats,
    by_slopes: Floats,
    logs: Floats,
) -> None:
    """One tile of two or more probits. Replaces each index by the derivative in it."""
    z, z_by_index, by_index, found = work[0], work[1], work[2], work[3]
    count, s, t = len(index), len(index) - 2, len(index) - 1
    copies, shrink = 1 + (count > 2), 1 / math.sqrt(1 + slopes[t, s] ** 2)
    for i in range(TILE):
        if signs[0, i] == 0:
            break
        for copy in range(copies):
            total = 0.0
            for j in range(s):
                sign = signs[j, i]
                top = sign * _limit(index, slopes, z, copy, j, i)
                value, slope = log_cdf(top)
                x, x_by_top = quantile_below(top, abs(copy - uniforms[j, i]))
                z[copy, j], z_by_index[copy, j] = -sign * x, -x_by_top
                by_index[copy, j] = sign * slope
                total += value
            a = signs[s, i] * _limit(index, slopes, z, copy, s, i)
            b = signs[t, i] * _limit(index, slopes, z, copy, t, i) * shrink
            both = signs[s, i] * signs[t, i]
            value, by_a, by_b, by_rho = log_orthant(a, b, both * slopes[t, s], nodes)
            by_index[copy, s], by_index[copy, t] = signs[s, i] * by_a, signs[t, i] * by_b * shrink
            found[copy, 0] = total + value
            found[copy, 1] = shrink**2 * (both * by_rho * shrink - by_b * b * slopes[t, s])
            for j in range(s - 1, -1, -1):
                for later in range(j + 1, count):
                    by_index[copy, j] += (
                        by_index[copy, later] * slopes[later, j] * z_by_index[copy, j]
                    )
        logs[i], share = found[0, 0], 1.0
        if copies == 2:
            ratio = math.exp(-abs(found[0, 0] - found[1, 0]))
            logs[i] = max(found[0, 0], found[1, 0]) + math.log((1 + ratio) / 2)
            share = (1.0 if found[0, 0] > found[1, 0] else ratio) / (1 + ratio)
        by_slopes[t, s] += share * found[0, 1] + (1 - share) * found[1, 1]
        for j in range(count):
            first, second = share * by_index[0, j], (1 - share) * by_index[1, j]
            index[j, i] = first + second
            for k in range(min(j, s)):
                by_slopes[j, k] += first * z[0, k] + second * z[1, k]
