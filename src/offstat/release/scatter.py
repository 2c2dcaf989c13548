"""Measuring what microaggregation took out, without giving any record's value away.

The sums depend on which other columns are published, so they are taken again when a release is
saved. No group may dominate a sum of squares, and `cross_products` guards the rest.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import compress, count
from typing import TYPE_CHECKING

import msgspec
import numpy as np
import pandas as pd

from offstat.core.arrays import Flags, Floats, Ints
from offstat.core.cells import find_cells
from offstat.io.categories import Categories
from offstat.io.table import Table
from offstat.release.cross_products import Part, cross_products
from offstat.release.leaks import truths
from offstat.release.steps import LEAST_HOLDERS, AnyStep, Microaggregation
from offstat.release.steps.microaggregation import JITTER, Cover, Rest, Scatter

if TYPE_CHECKING:
    from offstat.release.release import Release

LEAST_RECORDS = 20
"""Records with a rarer pattern of blanks get only each column's own sums."""
COVERED = 0.9
"""The share of a column's unflagged values that a sum must reach, for estimates to rely on it."""


def retaken(release: "Release", names: Iterable[str]) -> tuple[Table, tuple[AnyStep, ...]]:
    """The table and the mechanism, with every microaggregation's sums against these columns."""
    table, mechanism, weight = release.table, release.mechanism, release.design.weight
    steps = [step for step in mechanism if isinstance(step, Microaggregation)]
    names = [n for n in dict.fromkeys(names) if n not in {weight, *(s.flag for s in steps)}]
    # Analysts impute the blanks first, and rebuild the steps in order, so the sums are against
    # the values from before suppression, and the true values of earlier steps.
    known = truths(h for h in release.hidden if h.by == "suppression")
    for step in steps:
        new = _without(step, {h.column for h in release.hidden})
        if release.amounts.keys() >= set(step.columns):
            true = np.stack([release.amounts[name] for name in step.columns], axis=1)
            others = [name for name in names if name not in step.columns]
            covariates = {name: known.get(name) or table.categories(name) for name in others}
            new, table = _with_scatters(step, table, true, covariates, weight)
            if step is not steps[-1]:
                known |= {n: Categories.of(pd.Series(release.amounts[n])) for n in step.columns}
        mechanism = tuple(new if other is step else other for other in mechanism)
    return table, mechanism


def _with_scatters(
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
    given, weights, residuals = (
        ~np.isnan(masked),
        table.weights(weight),
        np.nan_to_num(true - masked),
    )
    group = find_cells([table.categories(n).codes for n in step.columns]).of_record
    patterns = list(_patterns(given))
    rest = np.setdiff1d(
        np.arange(len(table)), np.concatenate([[], *(rows for rows, _ in patterns)])
    )
    flagged = np.zeros(len(table), np.bool_)
    if step.guard == "guarded":
        for rows in (*(rows for rows, _ in patterns), rest.astype(np.int64)):
            flagged[rows] = _exposed(residuals[rows], weights[rows], group[rows])

    scatters, outside = [], given & ~flagged[:, None]
    needed, reached = COVERED * outside.sum(axis=0), Counter[tuple[int, str, str]]()
    for rows, columns in patterns:
        rows = rows[~flagged[rows]]
        if rows.size > 2 * columns.size + 1:
            part = Part(rows, group[rows], residuals[np.ix_(rows, columns)], weights[rows])
            terms, cross, covers = cross_products(part, covariates, step.k)
            weighted = part.residuals * part.weights[:, None]
            own = np.vstack([weighted.sum(axis=0), masked[np.ix_(rows, columns)].T @ weighted])
            scatters.append(
                Scatter(
                    columns=tuple(step.columns[j] for j in columns),
                    terms=tuple(terms),
                    within=tuple(map(tuple, (part.residuals.T @ weighted).tolist())),
                    cross=(*map(tuple, own.tolist()), *cross),
                )
            )
            outside[rows] = False
            for j, covered in zip(columns.tolist(), covers, strict=True):
                reached.update({(j, *use): rows.size for use in (("", ""), *covered)})

    def cover(j: int) -> Cover:
        levels, numbers = (
            tuple(name for name in covariates if reached[j, name, use] >= needed[j])
            for use in ("levels", "numbers")
        )
        return Cover(levels=levels, numbers=numbers)

    gap, size = np.abs(weights @ residuals), weights @ np.abs(np.nan_to_num(masked))
    slack = 1e-10 * size + 2 * JITTER * ((weights * flagged) @ np.abs(residuals))  # of a lone group
    flag = step.flag or _free_name(f"{step.columns[0]}_flagged", table)
    step = msgspec.structs.replace(
        step,
        flag=flag if flagged.any() else None,
        weight=weight,
        keeps_totals=bool((gap <= slack).all()),
        scatters=tuple(scatters),
        rest=_rest(step, residuals * outside, outside, weights, group),
        covers={
            name: cover(j)
            for j, name in enumerate(step.columns)
            if reached[j, "", ""] >= max(needed[j], 1)
        },
    )
    return step, table.with_column(flag, Categories.of(pd.Series(flagged))) if step.flag else table


def _without(step: Microaggregation, changed: Collection[str]) -> Microaggregation:
    """A loaded step, less its sums against columns that have been protected further since."""

    def trimmed(part: Scatter) -> Scatter:
        stays = [term.column not in changed for term in part.terms]
        cross = compress(part.cross, [True] * (1 + len(part.columns)) + stays)
        terms = compress(part.terms, stays)
        return msgspec.structs.replace(part, terms=tuple(terms), cross=tuple(cross))

    covers = {
        name: Cover(
            *(tuple(x for x in names if x not in changed) for names in (c.levels, c.numbers))
        )
        for name, c in step.covers.items()
    }
    return msgspec.structs.replace(step, scatters=tuple(map(trimmed, step.scatters)), covers=covers)


def _patterns(given: Flags) -> Iterator[tuple[Ints, Ints]]:
    """The rows and the columns of each pattern of blanks that is common enough for a scatter.

    Patterns are sorted, because the order in which they are met would tell of the rows' order.
    """
    kinds = find_cells(given.astype(np.int32))
    least = np.maximum(min(LEAST_RECORDS, kinds.size.max()), 2 * kinds.codes.sum(axis=1) + 2)
    common = np.flatnonzero((kinds.size >= least) & kinds.codes.any(axis=1))
    for kind in common[np.lexsort(kinds.codes[common].T)]:
        yield np.flatnonzero(kinds.of_record == kind), np.flatnonzero(kinds.codes[kind])


def _exposed(residuals: Floats, weights: Floats, group: Ints) -> Flags:
    """Leave groups out until none holds over half of what remains of any sum of squares."""
    held = np.stack([np.bincount(group, weights * r**2) for r in residuals.T], axis=1)
    floor, out = 1e-18 * held.sum(axis=0), np.zeros(len(held), np.bool_)
    while True:
        dominant = (held > np.maximum(held.sum(axis=0) / 2, floor)).any(axis=1)
        if out.sum() == 1 and not dominant.any() and np.ptp(weights[out[group]]) > 0:
            # The sums would leave a lone group's exact weighted total, which can be solved.
            dominant[np.argmax(held.sum(axis=1))] = held.any()
        if not dominant.any():
            return out[group]
        out |= dominant
        held[dominant] = 0


def _rest(
    step: Microaggregation, residuals: Floats, outside: Flags, weights: Floats, group: Ints
) -> dict[str, Rest]:
    """Each column's own sums over the unflagged records that no scatter covers, if safe."""
    sums = {}
    for name, r, rows in zip(step.columns, residuals.T, outside.T, strict=True):
        squares = np.bincount(group[rows], (weights * r**2)[rows], 1)
        if np.count_nonzero(squares) >= LEAST_HOLDERS and squares.max() <= squares.sum() / 2:
            sums[name] = Rest(total=float(weights @ r), squares=float(squares.sum()))
    return sums


def _free_name(stem: str, table: Table) -> str:
    names = (stem if number == 1 else f"{stem}_{number}" for number in count(1))
    return next(name for name in names if name not in table.frame)
