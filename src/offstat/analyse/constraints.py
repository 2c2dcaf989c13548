"""Keeping drawn values to a release's rules, and using its households to draw them well."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.random import Generator

from offstat.analyse.columns import Column
from offstat.core.arrays import Codes, Flags, Ints
from offstat.core.cells import find_cells, speakers
from offstat.io.categories import Categories
from offstat.io.codebook import Blank
from offstat.io.rules import Rule
from offstat.io.table import Table
from offstat.release.known import Known, patterns, structure_of
from offstat.release.release import Release
from offstat.release.steps import Bands, Derived, Groups, Step, Structure

MOST_CASES, MOST_ROUNDS = 1_000_000, 200
LARGEST_SIZE, MOST_FELLOWS = 6, 3


class Bars(NamedTuple):
    """The levels that the rules bar for a column's blanks: `barred[kind[blank], level]`."""

    kind: Ints
    barred: Flags

    @classmethod
    def of(cls, release: Release, column: Column) -> Self:
        """Try every level in each kind of record that the rules can tell apart."""
        rows, size = np.flatnonzero(column.codes < 0), column.pool.size
        free = cls(np.zeros(rows.size, np.int64), np.zeros((1, size), np.bool_))
        structure = structure_of(release.mechanism).about([column.name])
        if not (rows.size and (used := structure.used)):
            return free
        names = ({*used, *structure.applies} & {*release.data.columns}) - {column.name}
        others = {name: release.table.categories(name) for name in sorted(names)}
        codes = [
            (x.codes if n in used else x.reasons() + ~x.has_value)[rows].astype(np.int32)
            for n, x in others.items()
        ]
        kind = find_cells([np.zeros(rows.size, np.int32), *codes]).of_record
        first = rows[np.unique(kind, return_index=True)[1]]
        if first.size * size > MOST_CASES:
            return free
        tried = {n: replace(x, codes=x.codes[first.repeat(size)]) for n, x in others.items()}
        levels = pd.Series([*column.levels, Blank.RARE.value], dtype=object)
        tried[column.name] = Categories.of(levels.iloc[np.tile(np.arange(size), first.size)])
        barred = np.zeros(first.size * size, np.bool_)
        for breach in Known(tried.get, barred.size, release.mechanism).breaches(structure):
            barred |= breach.rows
        return cls(kind, barred.reshape(-1, size))

    def fitted(self, levels: Codes, rng: Generator) -> Codes:
        """The blanks' levels, exchanged at random until none is barred, if that can be had."""
        for _ in range(MOST_ROUNDS):
            misfits = np.flatnonzero(self.barred[self.kind, levels])
            if not misfits.size:
                break
            a = rng.permutation(misfits)[: levels.size // 2]
            # Half the partners are misfits too, since two of those can often help each other.
            a, b = a[::2], np.resize(a[1::2], a[::2].size) if a.size > 1 else a
            b = np.where(rng.random(a.size) < 0.5, b, rng.integers(levels.size, size=a.size))
            is_once = np.bincount(np.append(a, b), minlength=levels.size) == 1
            helps = is_once[a] & is_once[b] & ~self.barred[self.kind[a], levels[b]]
            a, b = a[helps], b[helps]
            levels[a], levels[b] = levels[b], levels[a]
        return levels


def context(release: Release, columns: Sequence[Column]) -> list[Codes]:
    """More variables for the imputation: what applies, and what the household shows."""
    structure, table = structure_of(release.mechanism), release.table
    shown = patterns(table, structure, [column.name for column in columns])
    if structure.household is None:
        return shown
    homes = table.groups(structure.household)
    alike = find_cells([homes.codes, *shown])
    extras = [
        np.minimum(homes.counts, LARGEST_SIZE)[homes.codes],
        np.minimum(alike.size, 3)[alike.of_record],
    ]
    own = (c for c in columns if c.has_blanks and c.name not in structure.household_columns)
    for column in sorted(own, key=lambda column: -column.pool.sum())[:MOST_FELLOWS]:
        extras.append(_of_a_fellow(column.codes, alike.of_record) + 1)
    return [*shown, *(np.asarray(x, np.int32) for x in extras)]


def obeying(release: Release, copy: Table, drawn: Collection[str], rng: Generator) -> Table:
    """A completed copy in which the rules hold and the derived columns add up.

    A record that breaks a rule takes the draws of others that were published alike. If none will
    do, its value is left blank.
    """
    structure = structure_of(release.mechanism)
    names = sorted({*drawn} & {*structure.used})
    published = {name: release.table.categories(name) for name in names}
    pools = {name: copy.categories(name) for name in names}
    used = {*structure.applies, *structure.used}
    columns = {name: copy.categories(name) for name in used if name in copy.frame}
    homes = None if structure.household is None else copy.groups(structure.household).codes
    known = Known(columns.get, len(copy), _kept(release, copy), homes)
    for turn in range(MOST_ROUNDS + 1):
        broken = {name: np.zeros(len(copy), np.bool_) for name in names}
        for breach in known.breaches(structure):
            for name in broken.keys() & set(breach.rule.columns):
                broken[name] |= breach.rows
        if not any(rows.any() for rows in broken.values()):
            break
        for name, rows in broken.items():
            shared = homes if name in structure.household_columns else None
            columns[name] = _redrawn(columns[name], pools[name], published[name], rows, shared, rng)
            if turn == MOST_ROUNDS:
                columns[name] = columns[name].blanked(rows, Blank.SUPPRESSED)
    for name in names:
        copy = copy.with_column(name, columns[name])
    return _rederived(release, copy, structure)


def _of_a_fellow(codes: Codes, groups: Ints) -> Codes:
    """The level of the next other member of each record's group, or else of the one before."""
    order = np.argsort(groups, kind="stable")
    found = np.full(codes.size, -1, np.int32)
    for shift in (1, -1):
        fellow = np.roll(order, shift)
        is_seen = (groups[fellow] == groups[order]) & (codes[fellow] >= 0)
        found[order[is_seen]] = codes[fellow[is_seen]]
    return found


def _redrawn(
    column: Categories,
    pool: Categories,
    published: Categories,
    rows: Flags,
    homes: Codes | None,
    rng: Generator,
) -> Categories:
    """With each of the `rows` taking the draw of a random record that shows what it shows."""
    order = np.argsort(published.codes, kind="stable")
    starts, own = np.cumsum(published.counts) - published.counts, published.codes
    donor = order[starts[own] + rng.integers(published.counts[own])]
    if homes is not None:
        rows, donor = np.bincount(homes, rows)[homes] > 0, donor[speakers(homes)]
    return replace(column, codes=np.where(rows, pool.codes[donor], column.codes))


def _rederived(release: Release, copy: Table, structure: Structure) -> Table:
    for step in release.mechanism:
        if isinstance(step, Derived):
            known = Known.of(copy, _kept(release, copy), structure.household, adds=True)
            values, old = known.exactly(Rule.of(step.rule)), copy.quantities(step.column)
            is_new = ~np.isnan(values) & ~old.was_blank
            new = pd.Series(np.where(is_new, values, old.as_numbers()))
            copy = copy.with_column(step.column, Categories.of(new, old.reasons()))
    return copy


def _kept(release: Release, copy: Table) -> list[Step]:
    """The recodings that a copy still shows, as bands or groups in place of numbers."""
    steps = (step for step in release.mechanism if isinstance(step, Bands | Groups))
    return [step for step in steps if not copy.categories(step.column).is_numeric]
