"""A column of dates, periods or whole numbers as places on a regular grid."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from offstat.core.arrays import Flags, Ints
from offstat.core.checks import which_rows
from offstat.core.errors import InputError
from offstat.io import dates
from offstat.io.categories import Categories, spell
from offstat.io.table import Table

MOST_EMPTINESS = 20
"""A grid may have this many places for each that is used. More suggests a mistyped date."""
_FREQUENCIES = {3: "Q", 12: "Y"}
_OTHER_YEAR = re.compile(r"(?<!\d)(?:1[0-7]|2[2-9])\d\d(?!\d)")


def timeline(table: Table, names: Sequence[str]) -> tuple["pd.Index[Any]", Ints]:
    """Every time from the first to the last, and each row's place among them.

    `names` are one column, or those of the year and of the month or quarter. Dates become periods
    of the frequency that they show. Other whole numbers stay as they are.
    """
    columns = [table.categories(x) for x in names]
    for x, column in zip(names, columns, strict=True):
        if column.blanks:
            rows = which_rows(~column.has_value)
            raise InputError(f"Column {x!r} is blank in {rows}. Give every row a time.")
    if len(names) > 2:
        raise InputError("time is one column, or two: the year, and then the month or quarter.")
    name, column = "-".join(names), columns[0] if len(names) == 1 else _joined(names, *columns)
    given = periods(column, name)
    if given is not None:
        given = _coarsest(name, given[column.codes])
        numbers = np.asarray(given.astype("int64"))
    elif column.is_numeric and (column.values % 1 == 0).all():
        numbers = column.as_numbers().astype(np.int64)
    else:
        raise _unreadable(name, column)
    step = _step(name, numbers, lenient=given is not None and given.freqstr == "M")
    first, last = int(numbers.min()), int(numbers.max())
    if (last - first) // step > MOST_EMPTINESS * len(column.values):
        raise InputError(f"Column {name!r} skips most of its span. Look for a mistyped time.")
    grid = np.arange(first, last + 1, step)
    index = (
        pd.Index(grid) if given is None else pd.PeriodIndex.from_ordinals(grid, freq=given.freqstr)
    )
    return index.rename(name), (numbers - first) // step


def periods(column: Categories, name: str) -> pd.PeriodIndex | None:
    """The distinct values of a column as days, months or quarters, if that is what they are."""
    values = column.values
    if isinstance(values, pd.PeriodIndex):
        return values
    if isinstance(values, pd.DatetimeIndex):
        return values.tz_localize(None).to_period("D")
    texts = _from_numbers(column) if column.is_numeric else column.value_levels
    orders = dates.ORDERS if dates.depend_on_order(texts) else dates.ORDERS[:1]
    readings = {tuple(found) for order in orders if (found := dates.respelt(texts, order))}
    if len(readings) > 1:
        raise InputError(dates.ambiguity(name))
    if not readings:
        moved = [_OTHER_YEAR.sub("2000", text) for text in texts]
        if moved != texts and any(dates.respelt(moved, order) for order in dates.ORDERS):
            rows = which_rows(np.isin(column.codes, np.flatnonzero(np.not_equal(moved, texts))))
            raise InputError(
                f"Column {name!r} has a year outside 1800 to 2199 in {rows}. Correct it, leave "
                "those rows out, or in Python give the times as pandas periods."
            )
        return None
    spelt = readings.pop()
    if "Q" in spelt[0]:
        quarters = [4 * (int(text[:4]) - 1970) + int(text[5]) - 1 for text in spelt]
        return pd.PeriodIndex.from_ordinals(quarters, freq="Q")
    unit = "M" if len(spelt[0]) < 8 else "D"
    return pd.PeriodIndex.from_ordinals(np.array(spelt, f"M8[{unit}]").astype(np.int64), freq=unit)


def _joined(names: Sequence[str], years: Categories, seasons: Categories) -> Categories:
    """Years with months or quarters. Numbers up to 4 are quarters, unless called months."""
    is_year = np.array([bool(re.fullmatch(r"\d{4}", x, re.ASCII)) for x in years.levels])
    if not is_year.all():
        raise InputError(
            f"Column {names[0]!r} does not hold years in {which_rows(~is_year[years.codes])}. "
            "Name the year first in time, and write it with four digits."
        )
    are_quarters = "month" not in names[1].casefold() and all(
        re.fullmatch("0?[1-4]", x) for x in seasons.levels
    )
    texts = [f"Q{x[-1]}" if are_quarters else x for x in seasons.levels]
    spelt = [(dates.respelt([f"2000-{x}"], "dmy") or [""])[0] for x in texts]
    is_season = np.array([len(x) in (6, 7) for x in spelt])
    if not is_season.all() or len(set(map(len, spelt))) > 1:
        where = "" if is_season.all() else f" in {which_rows(~is_season[seasons.codes])}"
        raise InputError(
            f"Column {names[1]!r} does not hold either months or quarters{where}. Write them all "
            "like 1, Jan or Q1, and leave out yearly totals."
        )
    pairs, codes = np.unique(years.codes * seasons.size + seasons.codes, return_inverse=True)
    joined = [years.levels[x // seasons.size] + spelt[x % seasons.size][4:] for x in pairs]
    return Categories(codes.astype(np.int32), pd.Index(joined))


def _from_numbers(column: Categories) -> list[str]:
    """Respell 202001, 20200131, and the decimal years that R writes, such as 2020.083."""
    numbers = column.values.to_numpy(np.float64)
    if not np.isfinite(numbers).all():
        return []
    if (numbers % 1 == 0).all():
        texts = map(spell, numbers)
        return [
            "-".join(filter(None, (x[:4], x[4:6], x[6:]))) if len(x) in (6, 8) else "?"
            for x in texts
        ]
    months = np.round(12 * numbers).astype(np.int64)
    if np.abs(months - 12 * numbers).max() > 0.07:
        return []
    return [f"{month // 12}-{month % 12 + 1}" for month in months]


def _coarsest(name: str, given: pd.PeriodIndex) -> pd.PeriodIndex:
    """The days or months as the months, quarters or years that they stand for."""
    if given.freqstr == "D" and _usual_step(np.asarray(given.astype("int64"))) >= 28:
        days = given.to_timestamp()
        usual = np.bincount(days.day).argmax()
        business = pd.offsets.BMonthBegin(), pd.offsets.BMonthEnd()
        patterns = [days.day == np.minimum(day, days.days_in_month) for day in (usual, 31)]
        patterns += [days == days - offset + offset for offset in business]
        _require_regular(name, np.asarray(max(patterns, key=np.count_nonzero)))
        given = given.asfreq("M")
    if given.freqstr == "M":
        step = _step(name, np.asarray(given.astype("int64")), lenient=True)
        return given.asfreq(_FREQUENCIES.get(step, "M"))
    return given


def _usual_step(numbers: Ints) -> int:
    steps, counts = np.unique(np.diff(np.unique(numbers)), return_counts=True)
    return int(steps[counts.argmax()]) if steps.size else 1


def _step(name: str, numbers: Ints, *, lenient: bool) -> int:
    """The spacing of the grid. If `lenient`, one that is no whole quarters only means gaps."""
    step = _usual_step(numbers)
    if lenient and step % 3:
        return 1
    phases, counts = np.unique(numbers % step, return_counts=True)
    _require_regular(name, numbers % step == phases[counts.argmax()])
    return step


def _require_regular(name: str, fits: Flags) -> None:
    if not fits.all():
        raise InputError(
            f"Column {name!r} is irregular: the times in {which_rows(~fits)} are out of step "
            "with the rest. Correct them, or write periods such as 2020-01 or 2020Q1."
        )


def _unreadable(name: str, column: Categories) -> InputError:
    is_date = np.array(
        [any(dates.respelt([x], order) for order in dates.ORDERS) for x in column.value_levels]
    )
    where = f" in {which_rows(~is_date[column.codes])}" if not is_date.all() else " of one kind"
    return InputError(
        f"Column {name!r} does not hold times{where}. Write them all like 2020-01-31, 2020-01 or "
        "2020Q1."
    )
