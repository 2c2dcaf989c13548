"""A table of counts with privacy noise, over cells that are declared and never observed."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from offstat.core.arrays import Flags, Floats, Ints
from offstat.core.checks import require_list, require_names, require_whole, which_rows
from offstat.core.errors import InputError, advise, counted, listing, unknown
from offstat.io.categories import Categories
from offstat.io.files import TableLike, read_table
from offstat.io.layers import as_shapes, holds_shapes
from offstat.io.shapes import Shapes
from offstat.io.table import Table
from offstat.release.inputs import DataLike, as_input
from offstat.release.privacy import Laplace, add_privacy_noise, margin
from offstat.release.release import Release
from offstat.release.steps import Bands, Groups, NoisyCounts

Levels: TypeAlias = Mapping[str, Sequence[Any]] | Sequence[str]

COUNT = "count"
MOST_CELLS = 10_000_000
TELLING_SINGLES = 5
"""A full list with this many cells of one record would also have an empty one."""


class _Declared(NamedTuple):
    """One list of the table's cells, which is crossed with the others."""

    columns: dict[str, Categories]
    size: int


def noisy_counts(
    data: DataLike,
    *,
    by: Sequence[str],
    levels: Levels | None = None,
    cells: TableLike | Shapes | None = None,
    epsilon: float | None = None,
    rho: float | None = None,
    household: str | None = None,
    members: int | None = None,
    count: str | None = None,
) -> Release:
    """Count the records in every declared cell, and add differentially private noise.

    The noise is never repeatable, and each table that is published spends its loss again.

    Parameters
    ----------
    data
        The records, one a person.
    by
        The columns whose combinations are the cells.
    levels
        Each column's possible levels, or just the list for one column. They are public, and must
        not be taken from the data. The level "" stands for every kind of blank.
    cells
        A public table or map that lists the levels, or combinations, of the other columns.
    epsilon
        The privacy loss, for discrete Laplace noise.
    rho
        In its place, the loss of zero-concentrated privacy, for discrete Gaussian noise.
    household
        Protect each whole household, not each person. It needs `members`.
    members
        The most members to count in a household, chosen without looking at the data. The noise
        grows in proportion. 1 counts households.
    count
        For data that are a table already: the exact number of persons in each row, never a weight.
    """
    names = require_names("by", by)
    if COUNT in names:
        raise InputError(f"The counts go in a column named {COUNT!r}. Rename that column of by.")
    if (household is None) != (members is None) or (household is not None and count is not None):
        raise InputError("Give household together with members, and without count.")
    most = None if members is None else require_whole("members", members)
    release = as_input(data, columns=names, allows=[Bands, Groups])
    table = as_input(release, columns=[household, count], allows=[]).table
    if release.rows is not None:
        raise InputError("Some records were dropped by an earlier step. Count the original ones.")
    listed = None if cells is None else _read_cells(cells, data, table)
    lists = _declared(names, levels, listed)
    sizes = [declared.size for declared in lists]
    if (size := math.prod(sizes)) > MOST_CELLS:
        raise InputError(f"{size:,} cells are past the limit of {MOST_CELLS:,}. Use fewer levels.")

    places = np.ravel_multi_index([_places(declared, table) for declared in lists], sizes)
    if household is not None and most is not None:
        places = places[_counted_members(table, household, most)]
    persons = None if count is None else _persons(table, count)
    exact = np.bincount(places, persons, size).astype(np.int64)
    _question_origin(lists, exact.reshape(sizes))
    noisy, noise = add_privacy_noise(exact, epsilon=epsilon, rho=rho, by_most=most or 1)
    if not margin(noise):
        advise("This noise leaves nearly every count as it is. Lower epsilon or rho.")

    # The table is built from the declared lists alone, so no type or label comes from the records.
    columns = {
        name: replace(column, codes=column.codes[rows])
        for declared, rows in zip(lists, np.unravel_index(np.arange(size), sizes), strict=True)
        for name, column in declared.columns.items()
    }
    columns = {name: columns[name] for name in names} | {COUNT: Categories.of(pd.Series(noisy))}
    origins = (*table.origins, *(() if listed is None else listed.origins))
    step = NoisyCounts(
        column=COUNT,
        by=tuple(names),
        cells=size,
        scale=noise.scale if isinstance(noise, Laplace) else noise.sd,
        epsilon=None if epsilon is None else float(epsilon),
        rho=None if rho is None else float(rho),
        members=most,
    )
    counts = replace(Table.from_categories(columns), origins=origins)
    return Release(counts, (step,), cleared=step.names, passed=step.names)


def _read_cells(cells: TableLike | Shapes, data: DataLike, records: Table) -> Table:
    is_map = isinstance(cells, Shapes) or holds_shapes(cells)
    table = as_shapes(cells, None).table if is_map else read_table(cells)  # type: ignore[arg-type]
    if cells is data or set(table.origins) & set(records.origins):
        raise InputError(
            "The cells cannot come from the data: a cell's being listed would show that somebody "
            "is in it. Give a public list that includes the empty ones."
        )
    return table


def _declared(names: list[str], levels: Levels | None, cells: Table | None) -> list[_Declared]:
    """The lists to cross, in the order of the columns."""
    if levels is not None and not isinstance(levels, Mapping):
        if len(names) > 1:
            raise InputError("With several columns, levels must map each one to its list.")
        levels = {names[0]: levels}
    lists = []
    for name, values in (levels or {}).items():
        if name not in names:
            raise unknown("column of by", name, names)
        frame = pd.DataFrame({name: pd.Series(require_list("levels", values), dtype=object)})
        lists.append(_listed(Table.of(frame), [name]))
    if rest := [name for name in names if name not in (levels or {})]:
        if cells is None:
            raise InputError(
                f"Declare every possible level of {listing(rest)}, with levels or cells. Levels "
                "found in the data would show that somebody has them."
            )
        lists.append(_listed(cells.spelt_as(rest), rest))
    elif cells is not None:
        raise InputError("levels covers every column, so cells has no use. Leave one out.")
    return sorted(lists, key=lambda declared: min(map(names.index, declared.columns)))


def _listed(table: Table, names: list[str]) -> _Declared:
    if not len(table):
        raise InputError(f"No level of {listing(names)} is declared. List them all.")
    table.require_clear(names)
    columns = {name: table.categories(name) for name in names}
    if (again := _cells(columns, columns).duplicated()).any():
        raise InputError(
            f"The declared list for {listing(names)} repeats itself in {which_rows(again)}. "
            "List each once, and not from the data."
        )
    return _Declared(columns, len(table))


def _cells(columns: Mapping[str, Categories], declared: Mapping[str, Categories]) -> pd.MultiIndex:
    """Each row's place among each column's declared levels, or -1. All blanks are one level."""
    codes = []
    for name, column in columns.items():
        known = pd.Index(declared[name].value_levels + [""] * bool(declared[name].blanks))
        texts = pd.Index(column.value_levels + [""] * len(column.blanks))
        codes.append(known.get_indexer(texts)[column.codes])
    return pd.MultiIndex.from_arrays(codes)


def _places(declared: _Declared, records: Table) -> Ints:
    """The row of the list that each record falls in."""
    found = _cells({name: records.categories(name) for name in declared.columns}, declared.columns)
    places = _cells(declared.columns, declared.columns).get_indexer(found)
    if (places < 0).any():
        raise InputError(
            f"The declared list for {listing(declared.columns)} has no place for "
            f'{which_rows(places < 0)}. Correct the records, or declare a fuller list; "" stands '
            "for blanks."
        )
    return np.asarray(places, np.int64)


def _counted_members(table: Table, household: str, most: int) -> Flags:
    """Up to `most` records of each household. The first would favour heads over children."""
    homes = table.groups(household).codes
    order = np.lexsort((np.random.default_rng().random(homes.size), homes))
    kept = np.empty(homes.size, bool)
    kept[order] = np.arange(homes.size) - np.searchsorted(homes[order], homes[order]) < most
    if most > 1 and not kept.all():
        advise(
            f"With members = {most}, {counted(int(np.sum(~kept)), 'record')} of larger households "
            "are left out of the counts. That figure is confidential."
        )
    return kept


def _persons(table: Table, count: str) -> Floats:
    persons = table.numbers(count)
    if (faulty := (persons < 0) | (persons % 1 != 0) | (persons > 1e12)).any():
        raise InputError(
            f"Column {count!r} is not a whole number of persons in {which_rows(faulty)}. "
            "The guarantee does not hold for weights."
        )
    return persons


def _question_origin(lists: list[_Declared], exact: Ints) -> None:
    for axis, declared in enumerate(lists):
        totals = exact.sum(axis=tuple(other for other in range(exact.ndim) if other != axis))
        if totals.all() and np.sum(totals == 1) >= TELLING_SINGLES:
            advise(
                f"The list for {listing(declared.columns)} has no empty entry, though several have "
                "one record. If it was taken from the data, the table is not private."
            )
