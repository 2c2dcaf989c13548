"""Measuring what microaggregation took out, without giving any record's value away.

The sums depend on which other columns are published, so they are taken again when a release is
saved. Two guards apply: no group may dominate a sum of squares, and no combination of the
cross-products may come near to singling out one record's value.
"""

from collections.abc import Collection, Iterator, Mapping
from itertools import compress
from typing import NamedTuple

import msgspec
import numpy as np
import pandas as pd

from offstat.core.arrays import Flags, Floats, Ints
from offstat.core.cells import find_cells, side_by_side
from offstat.io.categories import Categories
from offstat.io.table import Table
from offstat.release.steps import LEAST_HOLDERS, Microaggregation
from offstat.release.steps.microaggregation import Scatter, Term

MOST_LEVERAGE = 0.5
MOST_TERMS, MOST_ENTRIES, MOST_LEVELS = 300, 30_000_000, 120
LEAST_RECORDS = 20
"""Records with a rarer pattern of blanks get no scatter."""


class _Part(NamedTuple):
    """The records that have one pattern of the columns, and are not flagged."""

    rows: Ints
    columns: Ints
    group: Ints


def with_scatters(
    step: Microaggregation,
    table: Table,
    true: Floats,
    covariates: Mapping[str, Categories],
    weight: str | None,
) -> tuple[Microaggregation, Table]:
    """The step with its sums, and the table with its flags. `true` is (record, column)."""
    if step.guard == "none":
        return step, table
    masked = np.stack([table.amounts(name) for name in step.columns], axis=1)
    weights, residuals = table.weights(weight), true - masked
    group = find_cells(side_by_side([table.categories(n).codes for n in step.columns])).of_record
    flagged, scatters = np.zeros(len(table), np.bool_), []
    covered = dict.fromkeys([(name, kind) for name in covariates for kind in (0, 1)], 0)
    for rows, columns in _patterns(masked):
        r = residuals[np.ix_(rows, columns)]
        if step.guard == "guarded":
            flagged[rows] = _exposed(weights[rows, None] * r**2, group[rows])
        part = _Part(rows[~flagged[rows]], columns, group[rows][~flagged[rows]])
        if part.rows.size <= 2 * columns.size + 1:
            continue
        r = residuals[np.ix_(part.rows, columns)]
        weighted = r * weights[part.rows, None]
        terms, cross = (
            [],
            [weighted.sum(axis=0), *(masked[np.ix_(part.rows, columns)].T @ weighted)],
        )
        guard = _Guard(part.group)
        for name, column in sorted(covariates.items(), key=lambda item: item[1].size):
            found = list(_safe_terms(name, column, part.rows, step.k, guard))
            terms += [term for term, _ in found]
            cross += [z @ weighted for _, z in found]
            has_levels = _covers_levels(column, part.rows, {term.level for term, _ in found})
            covered[name, 0] += part.rows.size * has_levels
            covered[name, 1] += part.rows.size * (has_levels or Term(name) in terms)
        scatters.append(
            Scatter(
                columns=tuple(step.columns[j] for j in columns),
                terms=tuple(terms),
                within=tuple(map(tuple, (r.T @ weighted).tolist())),
                cross=tuple(tuple(row.tolist()) for row in cross),
            )
        )
    enough = 0.9 * np.count_nonzero(~flagged & ~np.isnan(masked).all(axis=1))
    gap, size = (np.abs(weights @ np.nan_to_num(x)) for x in (residuals, np.abs(masked)))
    flag = f"{step.columns[0]}_flagged"
    step = msgspec.structs.replace(
        step,
        flag=flag if flagged.any() else None,
        weight=weight,
        keeps_totals=bool((gap <= 1e-10 * size).all()),
        scatters=tuple(scatters),
        levels_of=tuple(name for name in covariates if covered[name, 0] >= enough),
        numbers_of=tuple(name for name in covariates if covered[name, 1] >= enough),
    )
    if flagged.any():
        table = table.with_column(flag, Categories.of(pd.Series(flagged)))
    return step, table


def without(step: Microaggregation, changed: Collection[str]) -> Microaggregation:
    """A loaded step, less its sums against columns that have been protected further since."""

    def trimmed(part: Scatter) -> Scatter:
        stays = [term.column not in changed for term in part.terms]
        cross = compress(part.cross, [True] * (1 + len(part.columns)) + stays)
        return msgspec.structs.replace(
            part, terms=tuple(compress(part.terms, stays)), cross=tuple(cross)
        )

    return msgspec.structs.replace(
        step,
        scatters=tuple(map(trimmed, step.scatters)),
        levels_of=tuple(name for name in step.levels_of if name not in changed),
        numbers_of=tuple(name for name in step.numbers_of if name not in changed),
    )


def _patterns(values: Floats) -> Iterator[tuple[Ints, Ints]]:
    """The rows and the columns of each pattern of blanks that is common enough for a scatter."""
    kinds = find_cells(np.isnan(values).astype(np.int32))
    for kind in np.flatnonzero(kinds.size >= min(LEAST_RECORDS, kinds.size.max())):
        if not kinds.codes[kind].all():
            yield np.flatnonzero(kinds.of_record == kind), np.flatnonzero(kinds.codes[kind] == 0)


def _exposed(squares: Floats, group: Ints) -> Flags:
    """Leave groups out until none holds over half of what remains of any sum of squares."""
    held = np.stack([np.bincount(group, column) for column in squares.T], axis=1)
    floor, out = 1e-18 * held.sum(axis=0), np.zeros(len(held), np.bool_)
    while (dominant := (held > np.maximum(held.sum(axis=0) / 2, floor)).any(axis=1)).any():
        out |= dominant
        held[dominant] = 0
    return out[group]


class _Guard:
    """Admits a term unless, with those before it, it would nearly isolate one record's residual.

    A group's total is public already, so only a term's variation within groups tells anything.
    """

    def __init__(self, group: Ints) -> None:
        self.group, self.size = group, np.bincount(group)[group]
        self.room = min(MOST_TERMS, group.size // 5, MOST_ENTRIES // group.size)
        self.directions: list[Floats] = []
        self.leverage = np.zeros(group.size)

    def admits(self, z: Floats) -> bool:
        if self.room <= 0:
            return False
        new = z - np.bincount(self.group, z)[self.group] / self.size
        for direction in self.directions:
            new -= (new @ direction) * direction
        if new @ new > 1e-12 * (z @ z):
            new /= np.linalg.norm(new)
            if (self.leverage + new**2 > MOST_LEVERAGE * (1 - 1 / self.size) + 1e-9).any():
                return False
            self.leverage += new**2
            self.directions.append(new)
        self.room -= 1
        return True


def _safe_terms(
    name: str, column: Categories, rows: Ints, k: int, guard: _Guard
) -> Iterator[tuple[Term, Floats]]:
    codes = column.codes[rows]
    if column.is_numeric:
        z = np.nan_to_num(column.as_numbers()[rows])
        if np.count_nonzero(z) >= max(k, LEAST_HOLDERS) and guard.admits(z):
            yield Term(name), z
    counts, left = np.bincount(codes, minlength=column.size), rows.size
    for code in np.argsort(-counts, kind="stable")[: MOST_LEVELS + 1]:
        is_listable = column.size <= MOST_LEVELS or code >= len(column.values)
        # The levels that are left over must not be so few that their total is disclosed instead.
        if (
            is_listable
            and counts[code] >= max(k, LEAST_HOLDERS)
            and not 0 < left - counts[code] < k
        ):
            z = (codes == code).astype(np.float64)
            if guard.admits(z):
                left -= counts[code]
                yield Term(name, column.levels[code]), z


def _covers_levels(column: Categories, rows: Ints, listed: set[str | None]) -> bool:
    """Whether, but for one level that follows from the rest, few records are in unlisted levels."""
    if column.size > MOST_LEVELS:
        return False
    counts = np.bincount(column.codes[rows], minlength=column.size)
    unlisted = counts[[level not in listed for level in column.levels]]
    return bool(unlisted.sum() - unlisted.max(initial=0) <= max(LEAST_HOLDERS, 0.05 * rows.size))
