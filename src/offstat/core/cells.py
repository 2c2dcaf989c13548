"""Cells: the distinct rows of a matrix of category codes, and which of them match."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from offstat.core.arrays import Codes, Flags, Floats, Ints, for_kernel
from offstat.core.kernel import kernel

ANY = -1
"""The code of a value that matches every other."""


class Cells(NamedTuple):
    """Distinct rows in order of first appearance, without ever building the full table."""

    codes: Codes
    size: Ints
    of_record: Ints

    def total(self, values: Floats) -> Floats:
        """Sum the records' values in each cell."""
        return np.bincount(self.of_record, values, len(self.size)).astype(np.float64, copy=False)


def side_by_side(columns: Sequence[Codes | Ints]) -> Codes:
    """The matrix that kernels read: a record's codes are adjacent in memory."""
    return np.stack(columns, axis=1, dtype=np.int32, casting="same_kind")


def find_cells(codes: Codes | Sequence[Codes | Ints]) -> Cells:
    """Group the identical rows of a matrix, or of its columns."""
    columns = list(codes.T) if isinstance(codes, np.ndarray) else codes
    if not columns:
        return find_cells([np.zeros(len(codes), np.int32)])._replace(codes=np.asarray(codes[:1]))
    # Each row becomes one number, whose digits are its codes.
    number, span = np.zeros(len(columns[0]), np.int64), 1
    for column in (np.require(x, requirements="C") for x in columns):
        base = int(column.max(initial=0)) - int(column.min(initial=0)) + 1
        if span * base >= 2**62:
            number, distinct = pd.factorize(number)
            span = distinct.size
        number *= base
        number += column
        span *= base
    cell = pd.factorize(number)[0]
    size = np.bincount(cell)
    first = np.searchsorted(np.maximum.accumulate(cell, out=number), np.arange(size.size))
    return Cells(side_by_side([column[first] for column in columns]), size, cell)


def speakers(groups: Codes) -> Ints:
    """For each record, the first record of its group."""
    _, first, group = np.unique(groups, return_index=True, return_inverse=True)
    return first[group]


def is_shared(values: Codes | Floats, groups: Codes | Ints) -> bool:
    """Whether the records of each group all have the same value."""
    of_group = np.empty(groups.max(initial=0) + 1, values.dtype)
    of_group[groups] = values
    return bool((of_group[groups] == values).all())


@kernel
def number_rows(codes: Codes, rows: Ints, columns: Ints) -> tuple[Ints, Ints]:
    """Number `rows` by their codes in `columns`; also return one row for each number."""
    bits = 1
    while 1 << bits < 2 * rows.size:
        bits += 1
    slots = np.full(1 << bits, -1, np.int32)
    number, first = np.empty(rows.size, np.int64), np.empty(rows.size, np.int64)
    found = 0
    for i in range(rows.size):
        row = rows[i]
        mixed = 0
        for column in columns:
            mixed = (mixed + codes[row, column] + 2) * 0x5851F42D4C957F2D
        slot = (mixed >> (64 - bits)) & (slots.size - 1)
        while slots[slot] >= 0:
            other, differs = first[slots[slot]], 0
            for column in columns:
                differs |= codes[row, column] ^ codes[other, column]
            if differs == 0:
                break
            slot = (slot + 1) & (slots.size - 1)
        if slots[slot] < 0:
            slots[slot], first[found] = found, row
            found += 1
        number[i] = slots[slot]
    return number, first[:found]


def sum_matches(
    queries: Codes, rows: Codes, values: Floats, reach: Sequence[Flags] | None = None
) -> Floats:
    """For each query, add up the `values` (row, quantity) of the rows that match it.

    `ANY` in either matches everything. With `reach`, a query's `ANY` in column j matches only the
    levels that `reach[j]` flags.
    """
    width = int(max(rows.max(initial=0), queries.max(initial=0))) + 1
    allowed = np.ones((rows.shape[1], width), np.bool_)
    for column, flags in enumerate(reach or ()):
        allowed[column, : flags.size] = flags[:width]
    # The search fans out at a query's ANY, so the columns with the most of them go last.
    columns = np.argsort((queries == ANY).sum(axis=0), kind="stable")
    order = np.lexsort(rows[:, columns].T[::-1])
    return _sum_sorted_matches(
        for_kernel(queries[:, columns], np.int32),
        for_kernel(rows[order][:, columns].T, np.int32),
        for_kernel(values[order], np.float64),
        for_kernel(allowed[columns], np.bool_),
    )


@kernel
def _sum_sorted_matches(queries: Codes, columns: Codes, values: Floats, allowed: Flags) -> Floats:
    """Search rows in dictionary order as a trie, whose nodes are runs of equal codes."""
    depth, count = columns.shape
    run_end = np.empty((depth, count), np.int32)
    for j in range(depth):
        for row in range(count - 1, -1, -1):
            same = row + 1 < count and columns[j, row] == columns[j, row + 1]
            same = same and (j == 0 or run_end[j - 1, row] > row + 1)
            run_end[j, row] = run_end[j, row + 1] if same else row + 1
    totals = np.zeros((len(queries), values.shape[1]))
    at, end = np.zeros(depth + 1, np.int64), np.zeros(depth + 1, np.int64)
    for query in range(len(queries)):
        j, at[0], end[0] = 0, 0, count
        while j >= 0:
            if at[j] >= end[j]:
                j -= 1
            elif j == depth:
                for quantity in range(values.shape[1]):
                    totals[query, quantity] += values[at[j], quantity]
                at[j] += 1
            else:
                row, wanted = at[j], queries[query, j]
                code = columns[j, row]
                at[j] = run_end[j, row]
                if code < 0 or code == wanted or (wanted == ANY and allowed[j, code]):
                    at[j + 1], end[j + 1] = row, at[j]
                    j += 1
                elif wanted != ANY:
                    at[j] = _first_at_least(columns[j], at[j], end[j], wanted)
                    if at[j] < end[j] and columns[j, at[j]] != wanted:
                        at[j] = end[j]
    return totals


@kernel
def _first_at_least(sorted_codes: Codes, low: int, high: int, wanted: int) -> int:
    while low < high:
        middle = (low + high) // 2
        if sorted_codes[middle] < wanted:
            low = middle + 1
        else:
            high = middle
    return low
