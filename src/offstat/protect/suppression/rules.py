"""Which keys to blank in each cell, under each of the three rules.

A set of keys is a bit mask, and every rule tries the sets in the same order.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from offstat.core.arrays import Codes, Flags, Floats, Ints
from offstat.core.cells import ANY, Cells, find_cells, number_rows, sum_matches
from offstat.core.errors import InputError
from offstat.core.kernel import kernel
from offstat.core.parallel import checkpoint
from offstat.release.steps.suppression import Rule

UNSOLVED = -1
WORK_A_CALL = 20_000_000
"""Cell visits between chances for Ctrl-C."""
MOST_WILDCARD_WORK = 2e11


class Problem(NamedTuple):
    """Cells, whose earlier blanks are `ANY`, and the sets of keys that may be blanked in them."""

    cells: Cells
    sets: Ints
    k: int

    @property
    def width(self) -> int:
        """The number of keys."""
        return int(self.cells.codes.shape[1])


def ordered_sets(free: Flags, importance: Floats, levels: Ints) -> Ints:
    """Every set of free keys: smallest first, then least important, then with the most levels."""
    masks, cost, detail = np.zeros(1, np.int64), np.zeros(1), np.ones(1)
    for key in np.flatnonzero(free):
        masks = np.concatenate([masks, masks | (1 << key)])
        cost = np.concatenate([cost, cost + importance[key]])
        detail = np.concatenate([detail, detail * levels[key]])
    return masks[np.lexsort((-detail, cost, np.bitwise_count(masks)))]


def as_flags(masks: Ints, width: int) -> Flags:
    """Bit masks as a (row, key) array."""
    flags: Flags = masks[:, None] & (1 << np.arange(width)) != 0
    return flags


def pooled(problem: Problem) -> Ints:
    """Blank a set where that joins k records that no earlier set has dealt with."""
    masks = _first_fit(problem, count_solved=False)
    if (masks == UNSOLVED).any():
        _place_leftovers(problem, masks)
    return masks


def source(problem: Problem) -> Ints:
    """Blank the first set that leaves values which k records of the input share."""
    return _first_fit(problem, count_solved=True)


def wildcard(problem: Problem) -> Ints:
    """Blank until each record matches k, where a blank in either record matches anything."""
    cells, sets, k = problem
    width, sizes = problem.width, cells.size.astype(np.float64)[:, None]
    masks = np.zeros(len(cells.size), np.int64)
    short = np.flatnonzero(sum_matches(cells.codes, cells.codes, sizes)[:, 0] < k)
    singles = sets[np.bitwise_count(sets) == 1]
    # Each violator first loses one value: a few blanks could otherwise "cover" all the others.
    if short.size and singles.size:
        joined = [_group_sizes(cells, mask)[short] for mask in singles]
        masks[short] = singles[np.argmax(joined, axis=0)]
    rows = find_cells(np.where(as_flags(masks, width), ANY, cells.codes))
    size = rows.total(sizes[:, 0])
    matches = sum_matches(rows.codes, rows.codes, size[:, None])[:, 0].copy()
    queue = np.argsort(matches, kind="stable")[: np.count_nonzero(matches < k)]
    work = width * (len(size) + 2**width)
    if queue.size * work > MOST_WILDCARD_WORK:
        raise InputError("This file is too large for the wildcard rule. Use the pooled rule.")
    columns, more = rows.codes.T.copy(), np.zeros(len(size), np.int64)
    for part in np.array_split(queue, 1 + queue.size * work // (20 * WORK_A_CALL)):
        checkpoint()
        _cover(columns, size, matches, part, sets, float(k), more)
    masks |= more[rows.of_record]
    return np.where(matches[rows.of_record] < k, UNSOLVED, masks)


RULES: dict[Rule, Callable[[Problem], Ints]] = {
    "pooled": pooled,
    "source": source,
    "wildcard": wildcard,
}


def _group_sizes(cells: Cells, mask: int) -> Floats:
    """For each cell, the records that share its keys outside `mask`."""
    visible = [key for key in range(cells.codes.shape[1]) if not mask >> key & 1]
    groups = find_cells(cells.codes[:, visible])
    return groups.total(cells.size.astype(np.float64))[groups.of_record]


def _first_fit(problem: Problem, *, count_solved: bool) -> Ints:
    cells, sets, k = problem
    masks = np.full(len(cells.size), UNSOLVED)
    done = 0
    while done < sets.size and (masks == UNSOLVED).any():
        checkpoint()
        rows = np.flatnonzero(count_solved | (masks == UNSOLVED))
        batch = sets[done : done + 1 + WORK_A_CALL // (10 * rows.size)]
        _try_sets(cells.codes, cells.size, rows, batch, k, count_solved, masks)
        done += batch.size
    return masks


@kernel
def _try_sets(
    codes: Codes, size: Ints, rows: Ints, sets: Ints, k: int, count_solved: bool, masks: Ints
) -> None:
    visible = np.empty(codes.shape[1], np.int64)
    for mask in sets:
        shown = 0
        for key in range(codes.shape[1]):
            if not mask >> key & 1:
                visible[shown] = key
                shown += 1
        group, first = number_rows(codes, rows, visible[:shown])
        total = np.zeros(first.size, np.int64)
        for i in range(rows.size):
            total[group[i]] += size[rows[i]]
        staying = unsolved = 0
        for i in range(rows.size):
            if masks[rows[i]] == UNSOLVED and total[group[i]] >= k:
                masks[rows[i]] = mask
            unsolved += masks[rows[i]] == UNSOLVED
            if count_solved or masks[rows[i]] == UNSOLVED:
                rows[staying] = rows[i]
                staying += 1
        rows = rows[:staying]
        if unsolved == 0:
            return


def _place_leftovers(problem: Problem, masks: Ints) -> None:
    """Within each value of the locked keys, merge the last few records into the cheapest group.

    Only keys on which the merged records differ are blanked, so every blank hides two levels.
    """
    cells, width = problem.cells, problem.width
    locked = ~as_flags(problem.sets[-1:], width)[0]
    area = find_cells(cells.codes[:, locked]).of_record
    solved, unsolved = np.flatnonzero(masks != UNSOLVED), np.flatnonzero(masks == UNSOLVED)
    groups = find_cells(np.where(as_flags(masks[solved], width), ANY, cells.codes[solved]))
    size = groups.total(cells.size[solved].astype(np.float64))
    group_area, group_mask = np.empty(size.size, np.int64), np.zeros(size.size, np.int64)
    group_area[groups.of_record] = area[solved]
    for value in np.unique(area[unsolved]):
        left, near = unsolved[area[unsolved] == value], np.flatnonzero(group_area == value)
        if near.size:
            hosts, first = groups.codes[near], cells.codes[left[0]]
            blank = (hosts != first) | (cells.codes[left] != first).any(axis=0)
            cost = size[near] * (blank & (hosts != ANY)).sum(axis=1)
            best = np.argmin(cost + cells.size[left].sum() * blank.sum(axis=1))
            masks[left] = group_mask[near[best]] = blank[best] @ (1 << np.arange(width))
    masks[solved] |= group_mask[groups.of_record]


@kernel
def _cover(
    columns: Codes, size: Floats, matches: Floats, queue: Ints, sets: Ints, k: float, masks: Ints
) -> None:
    """Give each row in `queue` the smallest set that reaches k and helps the most other rows."""
    width, rows = columns.shape
    differs = np.empty(rows, np.int32)
    for row in queue:
        if matches[row] >= k:
            continue
        differs[:] = 0
        for key in range(width):
            own, bit = columns[key, row], 1 << key
            if own != ANY:
                for other in range(rows):
                    code = columns[key, other]
                    differs[other] |= bit * ((code != own) & (code != ANY))
        reached, helped = np.zeros(1 << width), np.zeros(1 << width)
        for other in range(rows):
            reached[differs[other]] += size[other]
            if matches[other] < k:
                helped[differs[other]] += size[other]
        for key in range(width):  # sums over subsets: what each set of blanks would match
            for mask in range(1 << width):
                if mask >> key & 1:
                    reached[mask] += reached[mask ^ (1 << key)]
                    helped[mask] += helped[mask ^ (1 << key)]
        best = -1
        for mask in sets:
            if best >= 0 and _bit_count(mask) > _bit_count(best):
                break
            if reached[mask] >= k and (best < 0 or helped[mask] > helped[best]):
                best = mask
        if best < 0:
            continue
        for other in range(rows):
            if differs[other] != 0 and differs[other] & ~best == 0:
                matches[other] += size[row]
        masks[row], matches[row] = best, reached[best]
        for key in range(width):
            if best >> key & 1:
                columns[key, row] = ANY


@kernel
def _bit_count(mask: int) -> int:
    count = 0
    while mask:
        mask &= mask - 1
        count += 1
    return count
