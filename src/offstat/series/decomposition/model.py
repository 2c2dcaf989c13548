"""One series as the sampler sees it: transformed, free of units, and differenced."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from offstat.core.arrays import Flags, Floats, Ints
from offstat.core.errors import InputError
from offstat.series.decomposition import bands
from offstat.series.decomposition.calendars import Calendar, Term
from offstat.series.decomposition.events import Events, extra_variances
from offstat.series.decomposition.priors import Prior
from offstat.series.decomposition.scales import scale_and_floor
from offstat.series.decomposition.structure import WIDTH, Method, Structure, structure

GAP = 1e7
"""The variance that makes a bridged value count for nothing. More would cost digits."""
REGRESSOR_SD = 300.0
"""The prior sd of the largest difference that a regressor makes."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Settings:
    """What the user asked for, which is the same for every series."""

    method: Method
    log: bool | None
    calendar: Calendar
    outliers: bool
    future_outliers: bool
    benchmark: bool
    totals: Mapping[int, float]
    sds: Mapping[str, float]
    priors: Mapping[str, Sequence[float]]


@dataclass(frozen=True, kw_only=True, eq=False)
class Series:
    """Values with NaN for the gaps. `regressors` may run on past the last of `times`."""

    times: pd.PeriodIndex
    values: Floats
    regressors: Mapping[str, Floats]

    @property
    def per_year(self) -> int:
        """12 or 4."""
        return 12 if self.times.freqstr == "M" else 4

    @property
    def observed(self) -> Flags:
        """Which times have a value."""
        return ~np.isnan(self.values)

    def times_with(self, ahead: int) -> pd.PeriodIndex:
        """The times, and some more."""
        return pd.period_range(self.times[0], periods=len(self.times) + ahead, name=self.times.name)


@dataclass(frozen=True, kw_only=True, eq=False)
class Model:
    """`standard` is the series or its log, less `centre` and over `scale`, with gaps bridged."""

    series: Series
    settings: Settings
    structure: Structure
    log: bool
    centre: float
    scale: float
    floor: float
    standard: Floats

    @classmethod
    def of(cls, series: Series, settings: Settings, *, log: bool) -> Self:
        """The model of the logs, or of the levels."""
        shape = structure(settings.method, series.per_year)
        values = np.log(series.values) if log else series.values
        time, seen = np.arange(len(values)), series.observed
        centre = float(np.median(values[seen]))
        bridged = np.interp(time, time[seen], values[seen] - centre)
        scale, floor = scale_and_floor(shape, values, bridged, series.per_year, log=log)
        return cls(
            series=series,
            settings=settings,
            structure=shape,
            log=log,
            centre=centre,
            scale=scale,
            floor=floor,
            standard=bridged / scale,
        )

    @cached_property
    def prior(self) -> Prior:
        """Variances that the user sets, or gives a prior, do not drift."""
        fixed, gammas = self.settings.sds, self.settings.priors
        has_drift = self.settings.method == "default" and not (fixed or gammas)
        return Prior(
            self.structure, len(self.standard), self.scale, self.floor, fixed, gammas, has_drift
        )

    @cached_property
    def gaps(self) -> Floats:
        """The variance that each time gains if it has no value."""
        return np.where(self.series.observed, 0, GAP / self.structure.gain)

    @cached_property
    def allowed(self) -> Flags:
        """Where events can be. A shift at the second value would be an outlier at the first."""
        seen = self.series.observed
        return np.array([seen, seen & (np.cumsum(seen) > 2)]) & self.settings.outliers

    @cached_property
    def terms(self) -> list[Term]:
        """The calendar's columns, and then the user's."""
        series, terms = self.series, self.settings.calendar.terms(self.series.times)
        for name, values in series.regressors.items():
            known = self._centred(values)[: len(series.times)]
            time = np.arange(len(known))
            changes = self.structure.differenced(np.where(series.observed, known, np.nan))
            if not (np.abs(changes) > 0).any():
                bridged = np.interp(time, time[series.observed], known[series.observed])
                changes = self.structure.differenced(bridged)
            if (largest := np.nanmax(np.abs(changes))) <= 1e-9 * np.nanmax(np.abs(known)):
                raise InputError(
                    f"Regressor {name!r} is constant, a line or the same every year, so the trend "
                    "and the seasonal already hold it. Leave it out."
                )
            terms.append(Term(name, known, REGRESSOR_SD / largest))
        return terms

    @cached_property
    def effects(self) -> list[str]:
        """The names of the groups of terms. The first, which has none, is always in."""
        return list(dict.fromkeys(["", *(term.effect for term in self.terms)]))

    @cached_property
    def groups(self) -> Ints:
        """Each term's place in `effects`."""
        return np.array([self.effects.index(term.effect) for term in self.terms], np.int64)

    @cached_property
    def columns(self) -> Floats:
        """The differences of the terms, and last those of the series, with the spare rows."""
        rows = np.vstack([np.nan_to_num(self.design(0)), self.standard])
        return np.pad(self.structure.differenced(rows), ((0, 0), (0, WIDTH)))

    def design(self, ahead: int) -> Floats:
        """The terms as rows, times their prior sds. NaN where one is not known."""
        size = len(self.standard) + ahead
        rows = [x.values for x in self.settings.calendar.terms(self.series.times_with(ahead))]
        rows += [
            np.append(self._centred(values), np.full(ahead, np.nan))[:size]
            for values in self.series.regressors.values()
        ]
        sds = np.array([term.prior_sd for term in self.terms])
        return np.asarray(np.reshape(rows, (-1, size)) * sds[:, None])

    def residuals(self, beta: Floats) -> Floats:
        """The differences, less the regression."""
        left: Floats = self.columns[-1] - beta @ self.columns[:-1]
        return left

    def extra_band(self, events: Events) -> Floats:
        """What the events and the gaps add to V."""
        extras = extra_variances(events, self.gaps)
        return bands.extra_band(self.structure.filters, self.structure.order, extras)

    def _centred(self, regressor: Floats) -> Floats:
        centred: Floats = regressor - np.nanmean(regressor[: len(self.standard)])
        return centred
