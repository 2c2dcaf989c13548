"""One series' answer as frames, in the units of its data."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from offstat.core.arrays import Floats
from offstat.core.errors import InputError
from offstat.results.posterior import Posterior, estimates, tails
from offstat.series.decomposition.benchmarking import benchmarked
from offstat.series.decomposition.checks import seasonality_tests
from offstat.series.decomposition.events import KINDS
from offstat.series.decomposition.fit import Fit
from offstat.series.decomposition.paths import Paths

LEAST_CHANCE = 0.05
"""The probability from which an event is listed."""
HEADLINES = ("adjusted", "change", "growth", "trend")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Tables:
    """A fit and its frames, which outlast its draws of the components."""

    fit: Fit
    summary: pd.DataFrame
    components: pd.DataFrame
    events: pd.DataFrame
    turning_points: pd.DataFrame
    checks: pd.DataFrame
    forecast: pd.DataFrame

    @classmethod
    def of(cls, fit: Fit) -> Self:
        """Summarise the draws."""
        series, paths = fit.model.series, fit.paths
        size, adjusted = len(series.times), paths.adjusted
        logs = np.log(series.values) if fit.model.log else series.values
        adjusted_values = np.where(series.observed, adjusted[:, :size].mean(axis=0), np.nan)
        return cls(
            fit=fit,
            summary=summary(fit, 0.95),
            components=_components(fit),
            events=_events(fit),
            turning_points=_turning_points(fit),
            checks=seasonality_tests(
                {"observed": logs, "adjusted": adjusted_values}, series.per_year
            ),
            forecast=_forecast(fit, paths, 0.95).dropna(),
        )


def summary(fit: Fit, level: float) -> pd.DataFrame:
    """The latest figures, and then the parameters."""
    end = len(fit.model.standard)
    adjusted, trend = (x[:, end - 2 : end] for x in (fit.paths.adjusted, fit.paths.trend))
    latest = [
        _in_units(fit, adjusted, level),
        _changes(fit, adjusted, 1, level, percent=False),
        _changes(fit, adjusted, 1, level, percent=True),
        _in_units(fit, trend, level),
    ]
    frame = estimates(HEADLINES, *np.array(latest)[..., -1].T).dropna()
    return pd.concat([frame, Posterior(fit.draws).summary(level)]) if fit.draws else frame


def changes(fit: Fit, lag: int, level: float, *, percent: bool) -> pd.DataFrame:
    """The change in the adjusted series over `lag` periods."""
    times = fit.model.series.times
    found = _changes(fit, fit.paths.adjusted[:, : len(times)], lag, level, percent=percent)
    return estimates(times, *found).iloc[lag:]


def forecast(fit: Fit, steps: int, level: float) -> pd.DataFrame:
    """The series itself, for some periods past its end."""
    year = fit.model.series.per_year
    frame = _forecast(fit, fit.paths if steps <= year else fit.paths_with(steps), level).head(steps)
    if (unknown := frame.index[frame["estimate"].isna()]).size:
        size = len(fit.model.standard)
        lacks = np.isnan(fit.model.design(steps)[:, size:]).any(axis=1)
        raise InputError(
            f"A forecast for {unknown[0]} needs {fit.model.terms[lacks.argmax()].name!r} then. "
            "List a holiday's later days, or add rows with the regressors and a blank value."
        )
    return frame


def _forecast(fit: Fit, paths: Paths, level: float) -> pd.DataFrame:
    size = len(fit.model.standard)
    times = fit.model.series.times_with(paths.values.shape[1] - size)[size:]
    return estimates(times, *_in_units(fit, paths.values[:, size:], level))


def _components(fit: Fit) -> pd.DataFrame:
    model, paths, size = fit.model, fit.paths, len(fit.model.standard)
    parts = {"trend": paths.trend, "seasonal": paths.seasonal, "adjusted": paths.adjusted}
    if len(model.terms) > len(model.series.regressors):
        parts["calendar"] = paths.calendar
    if model.series.regressors:
        parts["regression"] = paths.regression
    if not model.series.observed.all():
        parts["filled"] = paths.values
    found = {name: _in_units(fit, draws[:, :size], 0.95) for name, draws in parts.items()}
    adjusted = paths.adjusted[:, :size]
    found["change"] = _changes(fit, adjusted, 1, 0.95, percent=False)
    found["growth"] = _changes(fit, adjusted, 1, 0.95, percent=True)
    if model.settings.benchmark or model.settings.totals:
        draws = [np.exp(x) if model.log else x for x in (adjusted, paths.values[:, :size])]
        forced = benchmarked(draws[0], draws[1], model.series, model.settings.totals, model.log)
        found["benchmarked"] = _spread(forced, 0.95)
    irregular = paths.irregular[:, :size].mean(axis=0)
    columns = {"observed": model.series.values, **_with_bounds(found)}
    columns["irregular"] = np.exp(irregular) if model.log else irregular
    return pd.DataFrame(columns, model.series.times)


def _with_bounds(found: Mapping[str, Floats]) -> dict[str, Floats]:
    endings = ("", "_sd", "_lower", "_upper")
    return {
        name + end: x for name, rows in found.items() for end, x in zip(endings, rows, strict=True)
    }


def _events(fit: Fit) -> pd.DataFrame:
    """Each event's effect is that of the draws in which it happens."""
    times, kinds = np.nonzero(fit.event_chances.T >= LEAST_CHANCE)
    effects = np.full((4, len(times)), np.nan)
    irregular, trend = fit.paths.irregular, fit.paths.trend
    for i, (kind, time) in enumerate(zip(kinds, times, strict=True)):
        states = fit.events[(fit.events[:, 1] == kind) & (fit.events[:, 2] == time), 0]
        draws = np.append(states, states + len(fit.points))
        effect = trend[draws, time] - trend[draws, time - 1] if kind else irregular[draws, time]
        if draws.size:
            effects[:, i] = _in_units(fit, effect[:, None], 0.95)[:, 0]
    listed = {
        "time": fit.model.series.times[times],
        "kind": pd.array([KINDS[kind] for kind in kinds], "str"),
        "probability": fit.event_chances[kinds, times],
    }
    return pd.DataFrame(listed | _with_bounds({"effect": effects}))


def _turning_points(fit: Fit) -> pd.DataFrame:
    """A peak is the trend's highest value for half a year on each side, the future included."""
    times, trend, reach = fit.model.series.times, fit.paths.trend, fit.model.series.per_year // 2
    size = len(times)
    middle = trend[:, reach:size]
    lower = np.zeros(middle.shape, np.int8)
    for step in range(1, reach + 1):
        lower += trend[:, reach - step : size - step] < middle
        lower += trend[:, reach + step : size + step] < middle
    rising = (middle > trend[:, reach - 1 : size - 1]).mean(axis=0)
    chances = {"rising": rising, "peak": (lower == 2 * reach).mean(axis=0)}
    return pd.DataFrame(chances | {"trough": (lower == 0).mean(axis=0)}, times[reach:])


def _changes(fit: Fit, draws: Floats, lag: int, level: float, *, percent: bool) -> Floats:
    """A percentage is NaN where it would be of something that may not be above 0."""
    centre = draws.mean(axis=0, keepdims=True)
    values = np.concatenate([centre, draws])
    values = np.exp(values) if fit.model.log else values
    change, base = values[:, lag:] - values[:, :-lag], values[:, :-lag]
    if percent:
        change *= 100 / np.where((base > 0).all(axis=0), base, np.nan)
    found = _spread(change[1:], level)
    found[0] = change[0]  # so that it is the change in the published estimates
    return np.pad(found, ((0, 0), (lag, 0)), constant_values=np.nan)


def _in_units(fit: Fit, draws: Floats, level: float) -> Floats:
    """For logs, the estimate is the geometric mean, and its sd is by the delta method."""
    found = _spread(draws, level)
    if fit.model.log:
        found[[0, 2, 3]] = np.exp(found[[0, 2, 3]])
        found[1] *= found[0]
    return found


def _spread(draws: Floats, level: float) -> Floats:
    """The mean, sd and bounds of each column.

    Single precision is ample for distances from the mean, and sorts twice as fast.
    """
    mean = draws.mean(axis=0)
    distances = draws - mean
    sd = np.sqrt(np.einsum("dt,dt->t", distances, distances) / len(draws))
    distances /= np.where(sd > 0, sd, 1)
    rows = distances.astype(np.float32).T.copy()
    rows.sort(axis=1)
    places = np.round(np.array(tails(level)) * (len(draws) - 1)).astype(np.int64)
    return np.array([mean, sd, *(mean + sd * rows[:, places].T)])
