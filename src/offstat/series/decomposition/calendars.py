"""What the calendar does to a month or a quarter: trading days, leap years and moving holidays."""

import functools
from calendar import isleap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self, TypeAlias

import numpy as np
import pandas as pd

from offstat.core.arrays import Floats, Ints
from offstat.core.checks import require_list, which_rows
from offstat.core.errors import InputError
from offstat.io.files import TableLike
from offstat.release.inputs import as_input
from offstat.series.times import periods

Effect: TypeAlias = Literal["trading_days", "leap_year", "easter"]
HolidaysLike: TypeAlias = TableLike | Mapping[str, Sequence[Any]]

WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday")
DAYS_BEFORE_EASTER = 8


class Term(NamedTuple):
    """A column of the regression, with its prior sd in units of the differences' scale.

    Terms with the same `effect` are in or out together. One with none is always in.
    """

    name: str
    values: Floats
    prior_sd: float
    effect: str = ""


@dataclass(frozen=True, eq=False)
class Calendar:
    """The effects to try, and each holiday's days, counted from 1970."""

    effects: Sequence[str]
    holidays: Mapping[str, Ints]

    @classmethod
    def of(cls, effects: Sequence[str], holidays: HolidaysLike | None) -> Self:
        """Read the holidays."""
        return cls(effects, {} if holidays is None else _read_holidays(holidays))

    def terms(self, times: pd.PeriodIndex) -> list[Term]:
        """Each column has a mean near 0 in every season, so it takes nothing from the seasonal.

        A holiday is NaN outside the years that list it.
        """
        months = 12 if times.freqstr == "M" else 4
        first = np.asarray(times.asfreq("M", "S").astype("int64"))
        starts = np.append(first, first[-1] + 12 // months)
        edges = starts.astype("M8[M]").astype("M8[D]")
        terms = []
        if "trading_days" in self.effects:
            counts = [np.busday_count(edges[:-1], edges[1:], row) for row in np.eye(7, dtype=int)]
            terms += [
                Term(name, 1.0 * (count - counts[6]), 0.5, "trading_days")
                for name, count in zip(WEEKDAYS, counts, strict=False)
            ]
        if "leap_year" in self.effects:
            has_february = (1 - first) % 12 < 12 // months
            is_leap = np.array([isleap(year) for year in 1970 + first // 12])
            terms.append(Term("leap_year", has_february * (is_leap - 0.25), 2, "leap_year"))
        if "easter" in self.effects:
            share = _days_within(_before_easter(), starts) / DAYS_BEFORE_EASTER
            terms.append(Term("easter", share, 2, "easter"))
        return terms + [Term(x, _days_within(days, starts), 5) for x, days in self.holidays.items()]


def easter(years: Ints) -> Ints:
    """Western Easter Sunday, in days from 1970, by the Gregorian computus."""
    golden, century = years % 19, years // 100
    moon = (century - century // 4 - (8 * century + 13) // 25 + 19 * golden + 15) % 30
    moon -= (moon == 29) | ((moon == 28) & (golden > 10))
    march = ((years - 1970) * 12 + 2).astype("M8[M]").astype("M8[D]").astype(np.int64)
    full_moon: Ints = march + 20 + moon
    return full_moon + 7 - (full_moon + 4) % 7  # 1970 began on a Thursday


@functools.cache
def _before_easter() -> Ints:
    return (easter(np.arange(1600, 2400))[:, None] - np.arange(DAYS_BEFORE_EASTER, 0, -1)).ravel()


def _days_within(days: Ints, starts: Ints) -> Floats:
    """The days in each period, less the mean for its season. `starts` are months from 1970."""
    months = days.astype("M8[D]").astype("M8[M]").astype(np.int64)
    length, first, last = starts[1] - starts[0], months[0] // 12, months[-1] // 12
    usual = np.bincount((months - starts[0]) % 12 // length, minlength=12 // length)
    counts = np.diff(np.searchsorted(months, starts))
    excess = counts - np.resize(usual, counts.size) / (last - first + 1)
    return np.where((starts[1:] > 12 * first) & (starts[:-1] < 12 * last + 12), excess, np.nan)


def _read_holidays(holidays: HolidaysLike) -> dict[str, Ints]:
    if isinstance(holidays, Mapping):
        rows = [(x, day) for x, days in holidays.items() for day in require_list("a holiday", days)]
        holidays = pd.DataFrame(rows, columns=["name", "date"])
    table = as_input(holidays, columns=["name", "date"], allows=()).table
    column = table.categories("date")
    given = periods(column, "date")
    if column.blanks:
        raise InputError(f"The holidays have no date in {which_rows(~column.has_value)}. Add it.")
    if given is None or given.freqstr != "D":
        raise InputError("Column 'date' of the holidays must hold days. Write them as 2020-01-31.")
    days, names = np.asarray(given.astype("int64"))[column.codes], table.groups("name")
    return {name: np.unique(days[names.codes == code]) for code, name in enumerate(names.levels)}
