"""The scores of many sets of variables at once, which is where a search spends its time.

A set S with q cells scores F(S), the sum over its cells of log Gamma(a + n) - log Gamma(a), where
a = alpha / q. A variable's BDeu score is F(parents and itself) - F(parents). Records that crowd
into few cells are counted 64 at a time, in bitmaps; other records, and weighted ones, one by one.
"""

import math
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from offstat.core.arrays import Codes, Flags, Floats, Ints
from offstat.core.kernel import kernel
from offstat.stats.networks.scores import Sample

Columns: TypeAlias = NDArray[np.uint16]

SMALL_COUNT = 32
SMALL_TABLE, LANES = 256, 4
"""A small table is tallied in several lanes, so that a record need not wait for the one before."""


class Bitmaps(NamedTuple):
    """Records by column and in words of 64. A last, constant variable adds nothing to a set."""

    levels: Ints
    first: Ints  # of each variable's levels, numbered through all variables
    widest: Ints  # the variables, those with most levels first
    bits: Ints  # (level, word); with weights, it has no words
    columns: Columns
    weights: Floats
    pieces: Ints  # room for two generations of cells: their words, masks and ends
    cell: Codes  # room for two numbers a record
    tally: Floats  # all zero between uses

    @classmethod
    def of(cls, sample: Sample, most_cells: int) -> Self:
        """Index the records, for tables of up to `most_cells`."""
        codes, levels, weights = sample
        size, first = len(codes), np.append(0, np.cumsum([*levels, 1]))
        marked = size if weights is None else 0
        maps = cls(
            levels=np.diff(first),
            first=first,
            widest=np.argsort(-levels),
            bits=np.zeros((first[-1], -(-marked // 64)), np.int64),
            columns=np.zeros((len(levels) + 1, size), np.uint16),
            weights=np.ones(size) if weights is None else weights,
            pieces=np.zeros((2, 3, marked + 2), np.int64),
            cell=np.empty((2, size), np.int32),
            tally=np.zeros(max(most_cells, int(levels.max()), SMALL_TABLE * LANES)),
        )
        maps.columns[:-1] = codes.T
        _mark(maps.columns, marked, first, maps.bits)
        return maps


class Ledger(NamedTuple):
    """The occupied cells of sets that were counted, from which another alpha scores them again."""

    sets: Ints  # by row: its key, its cells and the end of its counts; [0, 0] is the last row used
    counts: Floats

    @classmethod
    def of(cls, room: int) -> Self:
        """An empty one for `room` counts, whose memory is claimed only as it fills."""
        return cls(np.zeros((1 + room // 64, 3), np.int64), np.empty(room))


@intrinsic  # type: ignore[untyped-decorator]
def _ones(typing: Any, word: Any) -> Any:
    """The number of bits set, in one instruction."""
    return types.int64(types.int64), lambda context, builder, _, words: builder.ctpop(words[0])


@kernel
def _mark(columns: Columns, size: int, first: Ints, bits: Ints) -> None:
    for record in range(size):
        for variable in range(len(columns)):
            level = np.uint64(first[variable] + columns[variable, record])
            bits[level, record >> 6] |= 1 << (record & 63)


@kernel
def score_counts(counts: Floats, prior: float) -> float:
    """F from the occupied cells' counts: small ones by a table, others by Stirling's series."""
    small, log_gamma = np.zeros(SMALL_COUNT), math.lgamma(prior)
    for whole in range(1, SMALL_COUNT):
        small[whole] = small[whole - 1] + math.log(prior + (whole - 1))
    total = 0.0
    for count in counts:
        if count < SMALL_COUNT and count == int(count):
            total += small[np.uint64(count)]
            continue
        z = prior + count
        if z < 8:  # too small for the series, so step up by eight
            total -= math.log(
                z * (z + 1) * (z + 2) * (z + 3) * (z + 4) * (z + 5) * (z + 6) * (z + 7)
            )
            z += 8
        u = 1 / z
        s = u * u
        series = u * (1 / 12 - s * (1 / 360 - s * (1 / 1260 - s * (1 / 1680))))
        total += (z - 0.5) * math.log(z) - z + 0.5 * math.log(2 * math.pi) + series - log_gamma
    return total


@kernel
def refine(coarse: Codes, column: Columns, levels: int, fine: Codes) -> None:
    """Split the records' `coarse` cells by one more variable."""
    for record in range(column.size):
        fine[record] = coarse[record] * np.int32(levels) + column[record]


@kernel
def occupied(cell: Codes, cells: int, weights: Floats, tally: Floats) -> Floats:
    """The counts of a set's occupied cells, from each record's cell."""
    if cells <= SMALL_TABLE:
        for record in range(cell.size):
            tally[np.uint64(cell[record] + (record & (LANES - 1)) * SMALL_TABLE)] += weights[record]
        for lane in range(SMALL_TABLE, LANES * SMALL_TABLE, SMALL_TABLE):
            for place in range(cells):
                tally[place] += tally[lane + place]
                tally[lane + place] = 0.0
    else:
        for record in range(cell.size):
            tally[np.uint64(cell[record])] += weights[record]
    counts, found = np.empty(min(cells, cell.size) + 1), 0
    for visit in range(counts.size - 1):
        slot = np.uint64(visit if cells <= cell.size else cell[visit])
        counts[np.uint64(found)] = tally[slot]
        found += tally[slot] > 0
        tally[slot] = 0.0
    return counts[:found]


@kernel
def _enter(ledger: Ledger, key: int, cells: int, counts: Floats, records: int) -> None:
    """Keep a set's counts, if there is room and they are quicker to score than to count."""
    sets, last = ledger.sets, ledger.sets[0, 0]
    start, row = sets[last, 2], last + 1
    if row < len(sets) and start + counts.size <= ledger.counts.size and 8 * counts.size < records:
        sets[0, 0], sets[row, 0], sets[row, 1], sets[row, 2] = row, key, cells, start + counts.size
        for place in range(counts.size):
            ledger.counts[np.uint64(start + place)] = counts[place]


@kernel
def _split(maps: Bitmaps, base: Flags, passes: np.int64, budget: float) -> tuple[int, int]:
    """Find the occupied cells of `base`, each as the words of its bitmap that are not zero.

    Returns the generation that holds them, and their number; or no cells, as soon as it is clear
    that finding them and reading them `passes` times would take over `budget` steps.
    """
    bits, pieces, first = maps.bits, maps.pieces, maps.first
    old, cells, at, left = 0, 1, bits.shape[1], 0
    for word in range(at):
        pieces[0, 0, word], pieces[0, 1, word] = word, bits[-1, word]
    pieces[0, 2, 1] = at
    for variable in maps.widest:
        left += maps.levels[variable] * base[variable]
    for variable in maps.widest:
        if not base[variable]:
            continue
        if at * (2 * left + (1 + maps.levels[variable] / 4) * passes) > budget:
            return old, 0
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
        old, cells, left = 1 - old, found, left - maps.levels[variable]
    return old, cells if 0 < at * passes <= budget else 0


@kernel
def score_additions(
    maps: Bitmaps,
    ledger: Ledger,
    base: Flags,
    added: Ints,
    keys: Ints,
    alpha: float,
    scores: Floats,
) -> None:
    """Set `scores[x]` to F(base and x) for each x of `added`, and enter it under `keys[x]`."""
    levels, first, bits, columns = maps.levels, maps.first, maps.bits, maps.columns
    size, passes = 1, np.int64(1)  # a literal 1 would compile `_split` twice
    for variable in maps.widest:
        size *= levels[variable] if base[variable] else 1
    for x in added:
        passes += levels[x] - 1
    generation, cells = _split(maps, base, passes, (0.5 + 1.5 * added.size) * maps.weights.size)
    if not cells:
        coarse, fine = maps.cell[0], maps.cell[1]
        coarse[:] = 0
        for variable in maps.widest:
            if base[variable]:
                refine(coarse, columns[variable], levels[variable], fine)
                coarse, fine = fine, coarse
        for x in added:
            refine(coarse, columns[x], levels[x], fine)
            counts = occupied(fine, size * levels[x], maps.weights, maps.tally)
            scores[x] = score_counts(counts, alpha / (size * levels[x]))
            _enter(ledger, keys[x], size * levels[x], counts, fine.size)
        return
    pieces = maps.pieces[generation]
    words, masks, ends, totals = pieces[0], pieces[1], pieces[2], maps.cell[0]
    for cell in range(cells):
        count = 0
        for piece in range(np.uint64(ends[cell]), np.uint64(ends[cell + 1])):
            count += _ones(masks[piece])
        totals[cell] = count
    for x in added:
        counts, found, last = np.empty(cells * levels[x]), 0, first[x + 1] - 1
        for cell in range(cells):
            rest, level = int(totals[cell]), first[x]
            while rest:
                count = rest
                if level < last:
                    count = 0
                    for piece in range(np.uint64(ends[cell]), np.uint64(ends[cell + 1])):
                        count += _ones(masks[piece] & bits[level, np.uint64(words[piece])])
                counts[found] = count
                found, rest, level = found + (count > 0), rest - count, level + 1
        scores[x] = score_counts(counts[:found], alpha / (size * levels[x]))
        _enter(ledger, keys[x], size * levels[x], counts[:found], totals.size)
