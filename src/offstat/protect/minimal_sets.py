"""The search for each record's minimal unique sets of keys."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from offstat.core.arrays import Codes, Floats, Ints
from offstat.core.kernel import kernel
from offstat.core.parallel import Pool, checkpoint

WORK_A_CALL = 50_000_000
BITS_AT_ONCE = 2**31
"""One bit says whether a record is unique on a set. Records are taken in batches of so many."""


class _Search(NamedTuple):
    """The cells' codes, one row a key; the sets as bit masks; and a minimal set's score by size."""

    columns: Codes
    sets: Ints
    worth: Floats


def scores(codes: Codes, size: Ints, largest: int) -> tuple[Floats, Floats]:
    """Each cell's score from sets of up to `largest` keys, and the total of those with each key."""
    count, width = codes.shape
    # Keys with many levels split the groups first, which leaves the least to carry down.
    by_detail = np.argsort(codes.max(axis=0), kind="stable")
    worth = np.array([float(math.factorial(width - depth)) for depth in range(largest + 1)])
    search = _Search(np.ascontiguousarray(codes.T[by_detail]), _sets(width, largest), worth)
    # A batch of cells that are alike can drop the groups of all the others early.
    uniques = np.flatnonzero(size == 1)
    if batches := uniques.size * search.sets.size // BITS_AT_ONCE:
        uniques = uniques[np.lexsort(search.columns[:, uniques])]
    score, by_set = np.zeros(count), np.zeros(search.sets.size)
    parts = np.array_split(uniques, batches + 1)
    for cells, found in zip(parts, Pool().map(_score, parts, shared=search), strict=True):
        score[cells] = found[0]
        by_set += found[1]
    by_key = np.array([by_set[search.sets >> key & 1 > 0].sum() for key in range(width)])
    return score, by_key[np.argsort(by_detail)]


def _sets(width: int, largest: int) -> Ints:
    """Bit masks in increasing order: each follows its subsets, and its parent is still at hand."""
    masks = np.zeros(1, np.int64)
    for key in range(width):
        masks = np.concatenate([masks, masks[np.bitwise_count(masks) < largest] | (1 << key)])
    return masks


def _score(search: _Search, cells: Ints) -> tuple[Floats, Floats]:
    """The scores of some unique cells, by cell and by set."""
    (columns, sets, worth), count = search, search.columns.shape[1]
    slots = np.full(count, -1, np.int32)
    slots[cells] = np.arange(cells.size)
    rows, ends = np.zeros((2, worth.size, count + 1), np.int32)
    rows[0, :count], ends[0, :2] = np.arange(count), (1, count)
    unique = np.zeros((sets.size, cells.size // 8 + 1), np.uint8)
    score, by_set = np.zeros(cells.size), np.zeros(sets.size)
    tallies = np.zeros((4, columns.max() + 2), np.int32)
    step = 1 + WORK_A_CALL // count
    for first in range(1, sets.size, step):
        checkpoint()
        masks = sets[first : first + step]
        subsets = np.searchsorted(sets, masks[:, None] & ~(1 << np.arange(len(columns))))
        _split(
            columns, slots, masks, first, subsets, worth, rows, ends, unique, tallies, score, by_set
        )
    return score, by_set


@kernel
def _split(
    columns: Codes,
    slots: Codes,
    masks: Ints,
    first: int,
    subsets: Ints,
    worth: Floats,
    rows: Codes,
    ends: Codes,
    unique: NDArray[np.uint8],
    tallies: Codes,
    score: Floats,
    by_set: Floats,
) -> None:
    """Split each set's parent groups by its lowest key, and score the cells that become unique.

    `rows[d]` lists the cells still grouped under the current set of d keys; `ends[d]` holds the
    number of groups and then their ends. `unique[s]` has a bit for each slot, which is set if its
    cell is unique on set s. `subsets` are the sets that lack one key.
    """
    held, wanted, place, seen = tallies[0], tallies[1], tallies[2], tallies[3]
    for done in range(masks.size):
        bits, depth, key = unique[first + done], 0, 0
        for bit in range(len(columns) - 1, -1, -1):
            if masks[done] >> bit & 1:
                depth, key, inherited = depth + 1, bit, unique[subsets[done, bit]]
                for i in range(bits.size):
                    bits[i] |= inherited[i]
        levels, above, below = columns[key], rows[depth - 1], rows[depth]
        start = kept = groups = minimal = 0
        for group in range(1, ends[depth - 1, 0] + 1):
            end, distinct = ends[depth - 1, group], 0
            for i in range(start, end):
                level = levels[above[i]]
                seen[distinct] = level
                distinct += held[level] == 0
                held[level] += 1
                wanted[level] += slots[above[i]] >= 0
            for i in range(distinct):
                level = seen[i]
                place[level] = -1
                if held[level] > 1 and wanted[level] > 0 and key > 0:
                    place[level] = kept
                    kept += held[level]
                    groups += 1
                    ends[depth, groups] = kept
            for i in range(start, end):
                level, slot = levels[above[i]], slots[above[i]]
                if place[level] >= 0:
                    below[place[level]] = above[i]
                    place[level] += 1
                elif held[level] == 1 and slot >= 0 and not bits[slot >> 3] >> (slot & 7) & 1:
                    bits[slot >> 3] |= 1 << (slot & 7)
                    score[slot] += worth[depth]
                    minimal += 1
            for i in range(distinct):
                held[seen[i]] = wanted[seen[i]] = 0
            start = end
        ends[depth, 0], by_set[first + done] = groups, minimal * worth[depth]
