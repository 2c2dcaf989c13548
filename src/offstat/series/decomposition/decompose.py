"""`decompose`: seasonal adjustment with intervals, for one series or many."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, get_args

import numpy as np
import pandas as pd
from numpy.random import Generator

from offstat.core.chains import Sampling
from offstat.core.checks import require_choice, require_list, require_names, require_number
from offstat.core.draws import generator
from offstat.core.errors import ConvergenceError, InputError, OffstatError, advise, listing
from offstat.core.parallel import ExecutorLike, Pool
from offstat.core.progress import announce
from offstat.release.inputs import DataLike
from offstat.series.decomposition.calendars import WEEKDAYS, Calendar, Effect, HolidaysLike
from offstat.series.decomposition.fit import fit_series
from offstat.series.decomposition.model import Series, Settings
from offstat.series.decomposition.result import Decomposition
from offstat.series.decomposition.structure import Method, structure
from offstat.series.decomposition.tables import HEADLINES, Tables
from offstat.series.panel import Panel, read_panel

LEAST_YEARS, MOST_TIMES, MOST_TERMS = 3, 2400, 30


def decompose(
    data: DataLike,
    *,
    time: Sequence[str] | None = None,
    value: Sequence[str] = (),
    by: Sequence[str] = (),
    log: bool | None = None,
    calendar: Sequence[str] | bool | None = None,
    holidays: HolidaysLike | None = None,
    regressors: Sequence[str] = (),
    outliers: bool | None = None,
    future_outliers: bool = False,
    benchmark: bool = False,
    totals: Mapping[int, float] | None = None,
    method: Method = "default",
    sds: Mapping[str, float] | None = None,
    priors: Mapping[str, Sequence[float]] | None = None,
    sampling: Sampling = Sampling(),
    seed: int | None = None,
    workers: int | None = None,
    executor: ExecutorLike | None = None,
) -> Decomposition:
    """Adjust monthly or quarterly series for the seasons and the calendar, with intervals.

    Parameters
    ----------
    data
        One row a period, or with `by`, a period of one series. Blanks and absent rows are gaps.
    time
        The column of dates or periods, or those of the year and of the month or quarter. By
        default they are found.
    value
        The column to adjust, or several. By default, all that are not named otherwise.
    by
        Columns that tell series apart.
    log
        Whether the components multiply. By default they do if the data are positive, unless
        adding fits better.
    calendar
        Which of trading_days, leap_year and easter to try, or none. By default, all.
    holidays
        Moving holidays: a table with a `name` and a `date` for each of their days.
    regressors
        Columns that explain the series. Their effects stay in the adjusted series.
    outliers
        Whether to look for outliers and level shifts, as it does by default.
    future_outliers
        Let forecasts allow for outliers and level shifts yet to come.
    benchmark
        Add the adjusted series forced to the yearly totals of the data.
    totals
        Other totals to force it to, by year.
    method
        "basic" has one seasonal variance and constant variances. "paper" is the model of Bellazzi
        and Magni (2001), by default with no logs, calendar or outliers.
    sds
        Standard deviations to fix: irregular, level, slope, yearly or seasonal. Needs `log`.
    priors
        By the same names, the shape and scale of an inverse gamma prior for the variance.
    seed
        Makes the draws repeatable.
    workers
        Threads to use. By default, one a core.
    """
    require_choice("method", method, get_args(Method))
    panel = read_panel(data, time=time, value=value, by=by, beside=regressors)
    if panel.per_year not in (12, 4):
        raise InputError(
            f"Seasonal adjustment needs months or quarters, and column {panel.times.name!r} does "
            "not hold them. Name in time a column like 2020-01, 2020Q1 or 2020-01-31, or the "
            "columns of the year and of the month or quarter."
        )
    is_paper, names = method == "paper", structure(method, panel.per_year).names
    settings = Settings(
        method=method,
        log=False if log is None and is_paper else log,
        calendar=Calendar.of(_effects(not is_paper if calendar is None else calendar), holidays),
        outliers=not is_paper if outliers is None else bool(outliers),
        future_outliers=bool(future_outliers),
        benchmark=bool(benchmark),
        totals=_totals(totals),
        sds={x: require_number(x, sd, least=0) for x, sd in _by_name("sds", sds, names).items()},
        priors={x: _gamma(x, pair) for x, pair in _by_name("priors", priors, names).items()},
    )
    is_many = len(panel.names) > 1 or bool(require_names("by", by, least=0))
    _require_consistent(settings, [*settings.calendar.holidays, *panel.beside], is_many=is_many)
    pool, rng = Pool(workers, executor), generator(seed)

    def result(tables: Mapping[str, Tables], failures: Mapping[str, str]) -> Decomposition:
        return Decomposition(
            origins=panel.origins, tables=tables, failures=failures, is_many=is_many
        )

    if is_many:
        answer = result(*_adjust_all(panel, settings, sampling, rng, pool))
    else:
        announce("Sampling the components")
        with ConvergenceError.presented(lambda fit: result({panel.names[0]: Tables.of(fit)}, {})):
            fit = fit_series(_series(panel, 0, settings), settings, sampling, rng, pool)
        answer = result({panel.names[0]: Tables.of(fit)}, {})
    if answer.failures:
        advise(f"Could not adjust {listing(answer.failures)}. The result's failures say why.")
    return answer


def _adjust_all(
    panel: Panel, settings: Settings, sampling: Sampling, rng: Generator, pool: Pool
) -> tuple[dict[str, Tables], dict[str, str]]:
    outcomes: dict[str, Tables | OffstatError] = {}
    tasks = {}
    for row, (name, child) in enumerate(zip(panel.names, rng.spawn(len(panel.names)), strict=True)):
        try:
            tasks[name] = (
                f"{row + 1:,} of {len(panel.names):,}",
                _series(panel, row, settings),
                child,
            )
        except InputError as error:
            outcomes[name] = error
    outcomes |= zip(
        tasks, pool.map(_adjust, tasks.values(), shared=(settings, sampling)), strict=True
    )
    tables = {name: x for name, x in outcomes.items() if isinstance(x, Tables)}
    failures = {name: str(outcomes[name]) for name in panel.names if name not in tables}
    if not tables:
        name, first = panel.names[0], outcomes[panel.names[0]]
        kind = ConvergenceError if isinstance(first, ConvergenceError) else InputError
        raise kind(f"No series could be adjusted. For {name!r}: {first}")
    return tables, failures


def _adjust(
    shared: tuple[Settings, Sampling], task: tuple[str, Series, Generator]
) -> Tables | OffstatError:
    place, series, rng = task
    announce(f"Adjusting series {place}")
    try:
        tables = Tables.of(fit_series(series, *shared, rng, Pool(1)))
    except OffstatError as error:
        return type(error)(str(error))  # without the draws that it holds
    except np.linalg.LinAlgError:
        return ConvergenceError("The model is singular for this series. Simplify the model.")
    return replace(tables, fit=tables.fit.without_paths())


def _series(panel: Panel, row: int, settings: Settings) -> Series:
    """From the first value to the last. Less than a year of blanks at the start is a gap."""
    name, year = panel.names[row], panel.per_year or 0
    seen = np.flatnonzero(~np.isnan(panel.values[row]))
    if name in panel.faults:
        raise InputError(panel.faults[name])
    if not seen.size:
        raise InputError(f"Series {name!r} is empty. Give it values, or leave it out.")
    if seen.size < LEAST_YEARS * year:
        raise InputError(
            f"Series {name!r} has {seen.size} values. Seasonal adjustment needs three years of "
            f"them, which is {LEAST_YEARS * year}."
        )
    span = slice(0 if seen[0] < year else seen[0], seen[-1] + 1)
    series = Series(
        times=pd.PeriodIndex(panel.times[span]),
        values=panel.values[row, span],
        regressors={x: values[row, span.start :] for x, values in panel.beside.items()},
    )
    times, values = series.times, series.values
    if len(times) > MOST_TIMES:
        raise InputError(f"Series {name!r} spans over {MOST_TIMES:,} periods. Split it.")
    if np.nanmin(values) == np.nanmax(values):
        raise InputError(f"Series {name!r} is constant, so it needs no adjusting. Leave it out.")
    if not 1e-100 < np.nanmax(np.abs(values)) < 1e100:
        raise InputError(f"Series {name!r} is too large or too small to square. Change its unit.")
    if (counts := np.bincount(np.flatnonzero(series.observed) % year, minlength=year)).min() == 0:
        raise InputError(
            f"Series {name!r} has no value in the season of {times[int(counts.argmin())]}, in any "
            "year. Supply some, or make the series quarterly."
        )
    if settings.log and (values <= 0).any():
        where = listing(times[values <= 0], 3)
        raise InputError(f"Series {name!r} is zero or negative in {where}. Leave out log.")
    for x, regressor in series.regressors.items():
        if (lacks := np.isnan(regressor[: len(times)]) & series.observed).any():
            raise InputError(f"Regressor {x!r} is blank in {listing(times[lacks], 3)}. Fill it.")
    for term in settings.calendar.terms(times):
        if (lacks := np.isnan(term.values)).any():
            where = listing(times[lacks].year.unique(), 3)
            raise InputError(
                f"Holiday {term.name!r} is not listed for {where}. List it for the whole series, "
                "or make it a regressor."
            )
    return series


def _effects(calendar: Sequence[str] | bool) -> Sequence[str]:
    if isinstance(calendar, bool):
        return get_args(Effect) * calendar
    effects = [calendar] if isinstance(calendar, str) else require_list("calendar", calendar)
    for effect in effects if effects != ["none"] else ():
        require_choice("calendar effect", effect, get_args(Effect))
    return effects


def _by_name(argument: str, given: object, names: Sequence[str]) -> Mapping[str, Any]:
    if not isinstance(given, Mapping | None):
        raise InputError(f"{argument} must be a mapping from some of {listing(names)}.")
    for name in given or {}:
        require_choice("standard deviation", name, names)
    return given or {}


def _gamma(name: str, pair: object) -> list[float]:
    numbers = [require_number(f"The prior of {name}", x, least=0) for x in require_list(name, pair)]
    if len(numbers) != 2 or min(numbers) == 0:
        raise InputError(f"The prior of {name} must be a shape and a scale, both above 0.")
    return numbers


def _totals(totals: object) -> dict[int, float]:
    totals = totals.to_dict() if isinstance(totals, pd.Series) else totals or {}
    if not isinstance(totals, Mapping) or not all(str(year).isdecimal() for year in totals):
        raise InputError("totals must map years to numbers, such as {2020: 1500}.")
    return {int(str(year)): require_number(f"The total of {year}", x) for year, x in totals.items()}


def _require_consistent(settings: Settings, terms: Sequence[str], *, is_many: bool) -> None:
    taken = {*HEADLINES, *WEEKDAYS, *get_args(Effect), "events"}
    if clashes := [x for x in terms if x in taken or x.startswith("sd_") or terms.count(x) > 1]:
        raise InputError(f"The name {clashes[0]!r} is taken. Rename that regressor or holiday.")
    if len(terms) > MOST_TERMS:
        raise InputError(f"At most {MOST_TERMS} regressors and holidays can be used. Drop some.")
    if (settings.sds or settings.priors) and settings.log is None:
        raise InputError("sds and priors are in the units of the series or of its log. Set log.")
    if both := settings.sds.keys() & settings.priors.keys():
        raise InputError(f"{min(both)} is both fixed and given a prior. Choose one.")
    if not any(settings.sds.get(name, 1) for name in structure(settings.method, 12).names):
        raise InputError("sds cannot all be 0. Leave one free, or above 0.")
    if settings.totals and is_many:
        raise InputError("totals are those of one series. Adjust it alone, or use benchmark.")
