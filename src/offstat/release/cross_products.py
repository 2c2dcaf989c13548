"""Which sums of a residual times another column can be published.

Each is a linear equation in the hidden residuals. The unknowns are fewer than the records: a group
of equal values, such as zeros, has none, and members of a household may share one. A sum is given
only if, with those before it, it comes nowhere near to determining any one unknown.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from offstat.core.arrays import Codes, Flags, Floats, Ints
from offstat.core.cells import find_cells, is_shared
from offstat.io.categories import Categories
from offstat.release.steps import LEAST_HOLDERS
from offstat.release.steps.microaggregation import Term

MOST_LEVERAGE = 0.5
MOST_TERMS, MOST_ENTRIES, MOST_LEVELS = 300, 30_000_000, 120
UNLISTED = 0.05
"""The share of the records whose sums against a column may be unknown, if it is covered."""


class Part(NamedTuple):
    """Some records of the table, with their groups, residuals (record, column) and weights."""

    rows: Ints
    group: Ints
    residuals: Floats
    weights: Floats


def cross_products(
    part: Part, covariates: Mapping[str, Categories], k: int
) -> tuple[list[Term], list[tuple[float | None, ...]], list[list[tuple[str, str]]]]:
    """The terms; their sums, None where withheld; and by column, the uses of covariates covered."""
    width = part.residuals.shape[1]
    terms, cross, covers = (
        list[Term](),
        list[tuple[float | None, ...]](),
        [list[tuple[str, str]]() for _ in range(width)],
    )
    if not covariates:
        return terms, cross, covers
    # An exact sum of a few amounts times unequal weights can be solved, if the amounts are whole.
    least = k if is_shared(part.weights, part.group) else 2 * k
    most = MOST_ENTRIES // part.residuals.size
    guards = [_Guard(part.group, r, least, most) for r in part.residuals.T]
    weighted = part.residuals * part.weights[:, None]
    for name, column in sorted(covariates.items(), key=lambda item: item[1].size):
        codes = column.codes[part.rows]
        listed, has_number = np.zeros((width, column.size), np.bool_), np.zeros(width, np.bool_)
        for code, z in _candidates(column, part.rows, k):
            allowed = np.zeros(width, np.bool_)
            for j, guard in enumerate(guards):
                unlisted = None if code is None else ~listed[j][codes] & (z == 0)
                allowed[j] = guard.admits(z, unlisted)
            if code is None:
                has_number = allowed
            else:
                listed[:, code] = allowed
            if allowed.any():
                terms.append(Term(name, None if code is None else column.levels[code]))
                cross.append(tuple(np.where(allowed, z @ weighted, np.array(None)).tolist()))
        for j, guard in enumerate(guards):
            has_levels = guard.covers(codes, listed[j])
            covers[j] += [(name, "levels")] * has_levels
            covers[j] += [(name, "numbers")] * bool(has_levels or has_number[j])
    return terms, cross, covers


def _candidates(column: Categories, rows: Ints, k: int) -> Iterator[tuple[int | None, Floats]]:
    """The column's number, and then the indicators of its levels, the largest first."""
    least = max(k, LEAST_HOLDERS)
    if (
        column.is_numeric
        and np.count_nonzero(z := np.nan_to_num(column.as_numbers()[rows])) >= least
    ):
        yield None, z
    codes = column.codes[rows]
    counts = np.bincount(codes, minlength=column.size)
    for code in np.argsort(-counts, kind="stable")[:MOST_LEVELS].tolist():
        if counts[code] >= least and (column.size <= MOST_LEVELS or code >= len(column.values)):
            yield code, (codes == code).astype(np.float64)


class _Guard:
    """For one column: the equations published so far, as orthonormal directions in its unknowns.

    A group's total is public already, so only a term's variation within groups tells anything.
    """

    def __init__(self, group: Ints, residuals: Floats, k: int, most: int) -> None:
        self.k, self.active = k, (np.bincount(group, residuals != 0) > 0)[group]
        same = pd.factorize(residuals[self.active])[0]
        self.unknowns = find_cells([group[self.active], same])
        self.group = self.unknowns.codes[:, 0]
        self.size = np.bincount(self.group)[self.group]
        self.room = min(MOST_TERMS, self.group.size // 5, most)
        self.directions: list[Floats] = []
        self.leverage = np.zeros(self.group.size)

    def admits(self, z: Floats, unlisted: Flags | None) -> bool:
        """Whether to publish the sum for `z`. For a level, `unlisted` flags those left over."""
        marked = [z != 0] + ([] if unlisted is None else [unlisted])
        if any(0 < np.count_nonzero(self._by_unknown(x)) < self.k for x in marked):
            return False
        z = self._by_unknown(z)
        new = z - np.bincount(self.group, z)[self.group] / self.size
        for direction in self.directions:
            new -= (new @ direction) * direction
        if new @ new <= 1e-12 * (z @ z):
            return True  # it says nothing that is not known
        new /= np.linalg.norm(new)
        leverage = self.leverage + new**2
        if (
            len(self.directions) >= self.room
            or (leverage > MOST_LEVERAGE * (1 - 1 / self.size) + 1e-9).any()
        ):
            return False
        self.leverage = leverage
        self.directions.append(new)
        return True

    def covers(self, codes: Codes, listed: Flags) -> bool:
        """Whether few records of the unlisted levels share a group with other levels."""
        group = self.group[self.unknowns.of_record]
        pairs = find_cells([group, codes[self.active]])
        mixed = pairs.size * (1 - pairs.size / np.bincount(group)[pairs.codes[:, 0]])
        left = np.bincount(pairs.codes[:, 1], mixed, listed.size)[~listed]
        # The sum for one unlisted level follows from the others.
        return bool(left.sum() - left.max(initial=0) <= max(LEAST_HOLDERS, UNLISTED * group.size))

    def _by_unknown(self, z: Floats | Flags) -> Floats:
        return self.unknowns.total(z[self.active].astype(np.float64)) / self.unknowns.size
