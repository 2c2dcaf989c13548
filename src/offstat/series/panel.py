"""A user's table, long or wide, as series on one grid of times."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from offstat.core.arrays import Floats, Ints
from offstat.core.checks import require_names, which_rows
from offstat.core.errors import InputError
from offstat.io.table import Table
from offstat.release.inputs import DataLike, as_input
from offstat.series.times import periods, timeline

MOST_VALUES = 200_000_000
_TIME_NAMES = {"t", "time", "date", "period", "year", "quarter", "month", "week", "day"}
_A_YEAR = {"M": 12, "Q": 4, "Y": 1}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Panel:
    """Series side by side. NaN marks a gap, and the times before a series starts or after it ends.

    Parameters
    ----------
    values
        One row a series, and one column for each of `times`.
    beside
        The columns that explain the series, each shaped like `values`.
    faults
        By name, why a series could not be read. Its row is all NaN.
    """

    names: list[str]
    times: "pd.Index[Any]"
    values: Floats
    beside: Mapping[str, Floats]
    faults: Mapping[str, str]
    origins: tuple[Path, ...]

    @property
    def per_year(self) -> int | None:
        """12, 4 or 1; None if the times are not every month, quarter or year."""
        if not isinstance(self.times, pd.PeriodIndex):
            return None
        is_every = self.times[0] + (len(self.times) - 1) == self.times[-1]
        return _A_YEAR.get(self.times.freqstr.split("-")[0]) if is_every else None


def read_panel(
    data: DataLike,
    *,
    time: Sequence[str] | None = None,
    value: Sequence[str] = (),
    by: Sequence[str] = (),
    beside: Sequence[str] = (),
) -> Panel:
    """One series for each column of `value` (by default, all the others) in each group of `by`.

    Without `time`, a frame's index of dates serves, or columns that plainly hold times, or else
    the order of the rows.
    """
    values, groups = require_names("value", value, least=0), require_names("by", by, least=0)
    others = require_names("regressors", beside, least=0)
    clock = require_names("time", time, least=0)
    release = as_input(
        _with_index(data, clock), columns=[*clock, *values, *groups, *others], allows=()
    )
    clock = clock or _likely_time(release.table, {*values, *groups, *others})
    named = [*clock, *groups, *others]
    values = values or [name for name in release.data.columns if name not in named]
    if len({*named, *values}) < len(named) + len(values):
        raise InputError("A column is named in two roles. Give time, value and by their own.")
    if not values:
        raise InputError("The data have no column of values. Add one beside the times.")
    table = as_input(release, columns=[*named, *values], allows=()).table
    labels, group = _groups(table, groups)
    if not clock:
        place = np.asarray(pd.Series(group).groupby(group).cumcount(), np.int64)
        times: pd.Index[Any] = pd.RangeIndex(1, place.max() + 2, name="time")
    else:
        times, place = timeline(table, clock)
    if len(values) * len(labels) * len(times) > MOST_VALUES:
        raise InputError(f"The series hold over {MOST_VALUES:,} values and gaps. Give fewer.")

    def spread(columns: Floats) -> Floats:
        grid = np.full((len(labels), len(columns), len(times)), np.nan)
        grid[group, :, place] = columns.T
        return grid.reshape(-1, len(times))

    numbers, unread = _numbers(table, values)
    repeated = _repeats(times.name, group, place, is_grouped=bool(groups))
    names, faults = [], {}
    for number, label in enumerate(labels):
        for column in values:
            names.append(" / ".join(label if label and len(values) == 1 else (*label, column)))
            if fault := repeated.get(number) or unread.get(column):
                faults[names[-1]] = fault
    if len(faults) == len(names):
        raise InputError(faults[names[0]])
    if len(set(names)) < len(names):
        raise InputError("Two series would have one name. Take ' / ' out of the columns of by.")
    grid = spread(numbers)
    grid[[name in faults for name in names]] = np.nan
    explaining = {x: spread(np.tile(table.amounts(x), (len(values), 1))) for x in others}
    return Panel(
        names=names,
        times=times,
        values=grid,
        beside=explaining,
        faults=faults,
        origins=table.origins,
    )


def _with_index(data: Any, time: Sequence[str]) -> DataLike:
    """A frame whose index holds the times, with that index as its first column."""
    if isinstance(data, pd.Series):
        data = data.to_frame("value" if data.name is None else data.name)
    if isinstance(data, pd.DataFrame):
        index = data.index
        names = [name for name in index.names if name is not None]
        is_dated = isinstance(index, pd.PeriodIndex | pd.DatetimeIndex) or index.dtype == "str"
        if names and not set(names) & set(data.columns) and (not time or set(time) & set(names)):
            return data.copy().reset_index(names)  # the copy joins the columns' blocks
        if not names and is_dated and "time" not in data and set(time) <= {"time"}:
            return data.copy().rename_axis("time").reset_index()
    return data  # type: ignore[no-any-return]


def _likely_time(table: Table, taken: set[str]) -> list[str]:
    free = [name for name in table.frame.columns.tolist() if name not in taken]
    for name in free:
        if table.variable(name).kind != "number":
            table.require_clear([name])
            if periods(table.categories(name), name) is not None:
                return [name]
    named = {key: name for name in free if (key := name.strip().casefold()) in _TIME_NAMES}
    for season in ("month", "quarter", "period"):
        if {"year", season} <= named.keys():
            is_whole = periods(table.categories(named[season]), named[season]) is not None
            return [named[season]] if is_whole else [named["year"], named[season]]
    return list(named.values())[:1] or [name for name in free[:1] if _is_dated(table, name)]


def _is_dated(table: Table, name: str) -> bool:
    """Whether it holds a year or more of distinct dates as whole numbers, such as 202001."""
    column = table.categories(name)
    if not column.is_numeric or column.blanks or column.size < max(len(table), _A_YEAR["M"]):
        return False
    return not (column.values % 1).any() and periods(column, name) is not None


def _groups(table: Table, names: Sequence[str]) -> tuple[list[tuple[str, ...]], Ints]:
    if not names:
        return [()], np.zeros(len(table), np.int64)
    columns = [table.groups(name) for name in names]
    group = np.zeros(len(table), np.int64)
    for column in columns:
        _, first, group = np.unique(
            group * column.size + column.codes, return_index=True, return_inverse=True
        )
    return [tuple(column.levels[column.codes[row]] for column in columns) for row in first], group


def _numbers(table: Table, names: Sequence[str]) -> tuple[Floats, dict[str, str]]:
    """The columns as rows, and why some of them cannot be read."""
    frame, faults = table.frame[list(names)], {}
    is_plain = np.array([dtype.kind in "iuf" for dtype in frame.dtypes])
    numbers = np.full((len(names), len(frame)), np.nan)
    plain = frame if is_plain.all() else frame.loc[:, is_plain]  # which is slow for many columns
    numbers[is_plain] = plain.to_numpy(np.float64, na_value=np.nan).T
    for row in np.flatnonzero(~is_plain | np.isinf(numbers).any(axis=1)).tolist():
        try:
            numbers[row] = table.amounts(names[row])
        except InputError as error:
            faults[names[row]] = str(error)
    return numbers, faults


def _repeats(time: object, group: Ints, place: Ints, *, is_grouped: bool) -> dict[int, str]:
    """For each group that has a time twice, the message that says so."""
    again = pd.Index(group * (place.max() + 1) + place).duplicated()
    remedy = "" if is_grouped else ", or name the column that tells the series apart in by"
    if str(time).casefold() == "year":
        remedy += ", or name both the year and the month or quarter in time"
    return {
        int(number): f"Column {time!r} repeats a time in {which_rows(again & (group == number))}. "
        f"Keep one row for each time{remedy}."
        for number in np.unique(group[again])
    }
