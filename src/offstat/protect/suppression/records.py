"""Which keys to blank in each record, so that its row of keys is not rare."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from offstat.core.arrays import Codes, Flags, Ints
from offstat.core.cells import ANY, find_cells, is_shared, side_by_side
from offstat.core.checks import which_rows
from offstat.core.errors import InputError, UnsafeError, listing
from offstat.io.categories import Categories
from offstat.io.codebook import Blank
from offstat.protect.rosters import households_in_group
from offstat.protect.suppression import rules
from offstat.release.known import patterns, structure_of
from offstat.release.release import Release
from offstat.release.steps.suppression import Rule


class Task(NamedTuple):
    """The keys and their `earlier` blanks. The `fixed` columns count too, but cannot be blanked."""

    columns: Mapping[str, Categories]
    earlier: Mapping[str, Flags]
    fixed: Sequence[Codes]
    k: int
    locked: frozenset[str | None]
    cost: Mapping[str, float]
    homes: Codes | None

    @classmethod
    def of(
        cls,
        release: Release,
        keys: Sequence[str],
        k: int,
        locked: Sequence[str | None],
        cost: Mapping[str, float],
        household: str | None,
        zeros: Sequence[str],
    ) -> "Task":
        """With what no blank can hide fixed: the rules' patterns, levels that are told, `zeros`."""
        table = release.table
        if len(table) < k:
            raise InputError(
                f"The data have fewer than k = {k} records. Lower k, or do not publish."
            )
        columns = {key: table.key(key) for key in keys}
        earlier = {name: column.is_blank(Blank.SUPPRESSED) for name, column in columns.items()}
        for name in earlier.keys() & release.earlier_blanks.keys():
            earlier[name] |= release.earlier_blanks[name][release.input_rows]
        shown = patterns(table, structure_of(release.mechanism), keys)
        for name in sorted(columns.keys() & release.telling.keys()):
            is_told = np.array([level in release.telling[name] for level in columns[name].levels])
            shown.append(np.where(is_told[columns[name].codes], columns[name].codes + 1, 0))
        homes = None if household is None else table.groups(household).codes
        task = cls(columns, earlier, shown, k, frozenset(locked), cost, homes)
        for name in zeros:
            task = task.alike_in(np.nan_to_num(table.amounts(name)) != 0)
        return task

    def alike_in(self, flags: Flags) -> "Task":
        """With the flags fixed too, except where that would put k out of reach."""
        homes = self.homes
        held = [
            column.codes
            for name, column in self.columns.items()
            if name in self.locked or (homes is not None and is_shared(column.codes, homes))
        ]
        area = find_cells([np.zeros(flags.size, np.int32), *held, *self.fixed])
        is_rare = households_in_group(2 * area.of_record + flags, homes) < self.k
        kept = flags & (area.total(is_rare.astype(np.float64)) == 0)[area.of_record]
        return self._replace(fixed=[*self.fixed, kept.astype(np.int32)])

    def held(self, keys: Sequence[str]) -> list[str]:
        """In words, what cannot be blanked."""
        return [key for key in keys if key in self.locked] + ["what blanks cannot hide"] * bool(
            self.fixed
        )


def record_blanks(task: Task, key_sets: Sequence[Sequence[str]], method: Rule) -> dict[str, Flags]:
    """For each key, the records in which it ends up blank."""
    if task.homes is not None:
        task = _with_households_settled(task, task.homes)
    blank = {name: flags.copy() for name, flags in task.earlier.items()}
    waiting = list(key_sets)
    while waiting:
        keys = waiting.pop(0)
        found = _solved(task, keys, task.earlier if method == "source" else blank, method)
        for key, flags in zip(keys, found.T, strict=False):
            new = flags & ~blank[key]
            blank[key] |= new
            if method == "pooled" and new.any():  # a new blank can split another set's groups
                waiting += [s for s in key_sets if key in s and s != keys and s not in waiting]
    return blank


def _solved(task: Task, keys: Sequence[str], blank: Mapping[str, Flags], method: Rule) -> Flags:
    """For one set of keys, the new blanks as (record, key)."""
    own = [np.where(blank[key], ANY, task.columns[key].codes) for key in keys]
    codes, more = side_by_side([*own, *task.fixed]), len(task.fixed)
    cells = find_cells(codes)
    sets = rules.ordered_sets(
        np.array([key not in task.locked for key in keys] + [False] * more),
        np.array([task.cost.get(key, 0.0) for key in keys] + [0.0] * more),
        np.array([task.columns[key].size for key in keys] + [1] * more),
    )
    counts, groups = np.ones(len(codes), np.bool_), cells.of_record
    is_short = np.ones(len(codes), np.bool_)
    while True:
        if task.homes is not None:  # members who are in one group count once
            counts &= ~is_short | _is_first(groups, task.homes, counts)
        sizes = np.bincount(cells.of_record[counts], minlength=len(cells.size))
        masks = rules.RULES[method](rules.Problem(cells._replace(size=sizes), sets, task.k))
        if (stuck := (masks == rules.UNSOLVED)[cells.of_record]).any():
            raise UnsafeError(
                f"With {listing(task.held(keys)) or 'no key'} locked, {which_rows(stuck)} cannot "
                f"reach k = {task.k}. Merge the rare levels, or lock fewer keys."
            )
        flags = rules.as_flags(masks, codes.shape[1])
        if task.homes is None:
            return flags[cells.of_record]
        groups = find_cells(np.where(flags, ANY, cells.codes)).of_record[cells.of_record]
        if not (is_short := households_in_group(groups, task.homes) < task.k).any():
            return flags[cells.of_record]


def _is_first(groups: Ints, homes: Codes, counts: Flags) -> Flags:
    """Among the records that still count, the first of each household in each group."""
    pairs = find_cells([groups[counts], homes[counts]]).of_record
    is_first = np.zeros(groups.size, np.bool_)
    is_first[np.flatnonzero(counts)[np.unique(pairs, return_index=True)[1]]] = True
    return is_first


def _with_households_settled(task: Task, homes: Codes) -> Task:
    """Suppress the keys that members share on one row a household, and then lock them."""
    shared = [name for name, column in task.columns.items() if is_shared(column.codes, homes)]
    first = np.unique(homes, return_index=True)[1]
    if not shared or first.size == homes.size:
        return task
    columns = {n: replace(task.columns[n], codes=task.columns[n].codes[first]) for n in shared}
    earlier = {n: np.bincount(homes, task.earlier[n]) > 0 for n in shared}
    own = task._replace(columns=columns, earlier=earlier, fixed=[], homes=None)
    # Each kind of member, such as a child, must then be in k of the households that look alike.
    for codes, kind in itertools.product(task.fixed, (0, 1)):
        own = own.alike_in(np.bincount(homes, codes == kind) > 0)
    try:
        blank = record_blanks(own, [shared], "pooled")
    except UnsafeError:
        raise UnsafeError(
            f"With {listing(own.held(shared)) or 'no key'} locked, some households have too few "
            f"others to reach k = {task.k}. Merge the rare levels, or lock fewer keys."
        ) from None
    settled = {name: flags[homes] for name, flags in blank.items()}
    return task._replace(earlier={**task.earlier, **settled}, locked=task.locked.union(shared))
