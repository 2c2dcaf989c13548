"""The scores of many sets of variables at once, which is where a search spends its time.

A set S with q cells scores F(S), the sum over its cells of log Gamma(a + n) - log Gamma(a), where
a = alpha / q. A variable's BDeu score is F(parents and itself) - F(parents).
"""

import math
from typing import Any, NamedTuple, Self

import numpy as np
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from offstat.core.arrays import Codes, Flags, Floats, Ints
from offstat.core.kernel import inlined, kernel
from offstat.stats.networks.scores import Sample

MOST_LEVELS = 2**16 - 1
"""Of all variables together."""


class Bitmaps(NamedTuple):
    """Records in words of 64. A last, constant variable stands for adding nothing to a set."""

    levels: Ints
    first: Ints  # of each variable's levels, numbered through all variables
    widest: Ints  # the variables, those with most levels first
    bits: Ints  # (level, word)
    held: NDArray[np.uint16]  # (record, variable): the level
    weights: Floats  # empty if every record counts once
    pieces: Ints  # room for two generations of cells: their words, masks and ends

    @classmethod
    def of(cls, sample: Sample) -> Self:
        """Index the records."""
        size, levels = len(sample.codes), np.append(sample.levels, 1)
        first = np.append(0, np.cumsum(levels))
        if first[-1] > MOST_LEVELS:
            raise ValueError("too many levels for 16 bits")
        bits = np.zeros((first[-1], -(-size // 64)), np.int64)
        held = np.empty((size, len(levels)), np.uint16)
        _mark(sample.codes, first, bits, held)
        weights = np.empty(0) if sample.weights is None else sample.weights
        pieces = np.zeros((2, 3, size + 2), np.int64)
        return cls(levels, first, np.argsort(-sample.levels), bits, held, weights, pieces)


@intrinsic  # type: ignore[untyped-decorator]
def _ones(typing: Any, word: Any) -> Any:
    """The number of bits set, in one instruction."""
    return types.int64(types.int64), lambda context, builder, _, words: builder.ctpop(words[0])


@kernel
def _mark(codes: Codes, first: Ints, bits: Ints, held: NDArray[np.uint16]) -> None:
    size, width = codes.shape
    for record in range(size):
        for variable in range(width + 1):
            level = first[variable] + (codes[record, variable] if variable < width else 0)
            held[record, variable] = level
            bits[np.uint64(level), record >> 6] |= 1 << (record & 63)


@inlined
def add_cell(
    count: float, prior: float, log_gamma: float, total: float, product: float
) -> tuple[float, float]:
    """Add a cell to F, held as `total + log(product)` so that small counts need no logarithm."""
    z = prior + count
    if count < 12 and count == int(count):
        for step in range(int(count)):
            product *= prior + step
    else:
        shift = 1.0
        while z < 8:
            shift, z = shift * z, z + 1
        if shift != 1:
            product /= shift
        u = 1 / z
        s = u * u
        series = u * (1 / 12 - s * (1 / 360 - s * (1 / 1260 - s * (1 / 1680))))
        total += (z - 0.5) * math.log(z) - z + 0.9189385332046727 + series - log_gamma
    if not 1e-150 < product < 1e150:
        return total + math.log(product), 1.0
    return total, product


@kernel
def _split(maps: Bitmaps, base: Flags) -> tuple[int, int]:
    """Find the occupied cells of `base`, each as the words of its bitmap that are not zero.

    Returns the generation that holds them, and their number.
    """
    bits, pieces, first = maps.bits, maps.pieces, maps.first
    old, cells = 0, 1
    for word in range(bits.shape[1]):
        pieces[0, 0, word], pieces[0, 1, word] = word, bits[-1, word]
    pieces[0, 2, 1] = bits.shape[1]
    for variable in maps.widest:
        if not base[variable]:
            continue
        words, masks, ends = pieces[old, 0], pieces[old, 1], pieces[old, 2]
        new_words, new_masks, new_ends = pieces[1 - old, 0], pieces[1 - old, 1], pieces[1 - old, 2]
        found, at = 0, 0
        for cell in range(cells):
            for level in range(first[variable], first[variable + 1]):
                for piece in range(np.uint64(ends[cell]), np.uint64(ends[cell + 1])):
                    mask = masks[piece] & bits[level, np.uint64(words[piece])]
                    new_words[np.uint64(at)], new_masks[np.uint64(at)] = words[piece], mask
                    at += mask != 0
                if at > new_ends[found]:
                    found += 1
                    new_ends[found] = at
        old, cells = 1 - old, found
    return old, cells


@kernel
def score_additions(maps: Bitmaps, base: Flags, added: Ints, alpha: float, scores: Floats) -> None:
    """Set `scores[x]` to F(base and x), for each x of `added`."""
    levels, first, bits, held, weights = maps.levels, maps.first, maps.bits, maps.held, maps.weights
    generation, cells = _split(maps, base)
    pieces = maps.pieces[generation]
    words, masks, ends = pieces[0], pieces[1], pieces[2]
    for variable in range(base.size):
        alpha /= levels[variable] if base[variable] else 1
    prior, log_gamma, total, product = np.empty((4, added.size))
    tally, passes = np.zeros(first[-1]), 0
    for i, x in enumerate(added):
        prior[i], total[i], product[i] = alpha / levels[x], 0.0, 1.0
        log_gamma[i] = math.lgamma(prior[i])
        passes += levels[x] - 1
    for cell in range(cells):
        low, high, size = np.uint64(ends[cell]), np.uint64(ends[cell + 1]), 0
        for piece in range(low, high):
            size += _ones(masks[piece])
        # A crowded cell is counted a word at a time; a sparse or weighted one, by its records.
        if weights.size == 0 and (ends[cell + 1] - ends[cell] + 3) * passes < size * added.size:
            for x in added:
                rest = size
                for level in range(first[x], first[x + 1] - 1):
                    count = 0
                    for piece in range(low, high):
                        count += _ones(masks[piece] & bits[level, np.uint64(words[piece])])
                    tally[level] = count
                    rest -= count
                tally[first[x + 1] - 1] = rest
        else:
            for piece in range(low, high):
                mask = masks[piece]
                while mask:
                    record = np.uint64(64 * words[piece] + _ones(~mask & (mask - 1)))
                    weight = weights[record] if weights.size else 1.0
                    for i in range(added.size):
                        tally[held[record, np.uint64(added[i])]] += weight
                    mask &= mask - 1
        for i in range(added.size):
            so_far, factor = total[i], product[i]
            for slot in range(np.uint64(first[added[i]]), np.uint64(first[added[i] + 1])):
                if tally[slot] > 0:
                    so_far, factor = add_cell(tally[slot], prior[i], log_gamma[i], so_far, factor)
                    tally[slot] = 0.0
            total[i], product[i] = so_far, factor
    for i, x in enumerate(added):
        scores[x] = total[i] + math.log(product[i])
