"""A household's roster: its own keys, and its members' keys in sorted order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from offstat.core.arrays import Codes, Ints
from offstat.core.cells import find_cells, is_shared, side_by_side
from offstat.io.categories import Categories


@dataclass(frozen=True, eq=False)
class Rosters:
    """The households of each size, as matrices (household, member) of rows.

    `shared` says of each column whether it is the household's.
    """

    by_size: Sequence[Ints]
    shared: Sequence[bool]

    @classmethod
    def of(cls, homes: Codes, columns: Sequence[Codes], shared: Sequence[bool]) -> Self:
        """Sort each household's members by the columns, downwards, the first deciding first."""
        order = np.lexsort([*(-codes for codes in reversed(columns)), homes])
        size = np.bincount(homes)[homes[order]]
        return cls([order[size == m].reshape(-1, m) for m in np.unique(size)], shared)

    def places(self, rows: Ints) -> list[tuple[int, Ints]]:
        """For households of one size, each entry of a roster: its column, and its rows."""
        return [
            (column, rows[:, member])
            for column, is_own in enumerate(self.shared)
            for member in range(1 if is_own else rows.shape[1])
        ]

    def wide(self, rows: Ints, columns: Sequence[Codes]) -> Codes:
        """One row a household."""
        return side_by_side([columns[column][where] for column, where in self.places(rows)])

    def numbered(self, columns: Sequence[Codes]) -> Ints:
        """For each record, a number that households with the same roster have in common."""
        numbers, used = np.empty(len(columns[0]), np.int64), 0
        for rows in self.by_size:
            cells = find_cells(self.wide(rows, columns))
            numbers[rows], used = used + cells.of_record[:, None], used + len(cells.size)
        return numbers


def roster_numbers(homes: Codes, columns: Sequence[Codes]) -> Ints:
    """`Rosters.numbered`, for any columns."""
    columns = columns or [np.zeros_like(homes)]
    return Rosters.of(homes, columns, [False] * len(columns)).numbered(columns)


def households_in_group(groups: Ints, homes: Codes | None) -> Ints:
    """For each record, the different households in its group; without households, the records."""
    if homes is None:
        return np.bincount(groups)[groups]
    return np.bincount(find_cells([groups, homes]).codes[:, 0])[groups]


def sorting_order(columns: Mapping[str, Categories], homes: Codes) -> dict[str, bool]:
    """The keys with the most levels first, as ages have; and whether each is the household's."""
    names = sorted(columns, key=lambda name: -columns[name].size)
    return {name: is_shared(columns[name].codes, homes) for name in names}
