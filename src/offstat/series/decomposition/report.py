"""The page of a seasonal adjustment."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from offstat.core.arrays import Floats
from offstat.core.errors import listing
from offstat.results.charts import BLUE, GREY, INK, ORANGE, ORDERED, band, chart
from offstat.results.display import estimate_in, number, percent
from offstat.results.page import Chart, Part, Section
from offstat.series.decomposition.checks import RECENT_YEARS, SIGNIFICANT
from offstat.series.decomposition.tables import Tables, forecast

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_CHARTS = 12
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")


def finding(name: str, one: Tables) -> str:
    """The latest figure and its change, and the events that are more likely than not."""
    summary, year = one.summary, one.fit.model.series.per_year
    row, unit = ("growth", "%") if "growth" in summary.index else ("change", "")
    level, change = estimate_in(summary.loc[["adjusted"]], 0), summary.T[row]
    text = (
        f"Adjusted {name} in {one.components.index[-1]}: {level}, a change of "
        f"{number(change['estimate'])}{unit} ({number(change['lower'])}{unit} to "
        f"{number(change['upper'])}{unit}) on the {'month' if year == 12 else 'quarter'} before."
    )
    by_time = one.events[one.events["probability"] >= 0.25].groupby("time")
    events = [
        f"{' or '.join(rows['kind']).replace('_', ' ')} in {time}"
        for time, rows in by_time
        if rows["probability"].sum() >= 0.5
    ]
    return text + f" Likely: {listing(events, 4)}." * bool(events)


def sections(name: str, one: Tables) -> list[Section]:
    """All about one series."""
    model, year, frame = one.fit.model, one.fit.model.series.per_year, one.components
    kind = "factors, which multiply the trend" if model.log else "amounts, which add to the trend"
    columns = ["observed", "adjusted", "adjusted_lower", "adjusted_upper"]
    columns += ["benchmarked"] * ("benchmarked" in frame) + [
        "growth",
        "growth_lower",
        "growth_upper",
    ]
    seasonal: list[Part] = [
        f"The components are {kind}.",
        chart(partial(_draw_years, one), "The seasonal pattern, one line a year."),
        chart(partial(_draw_part, one, "seasonal"), "The seasonal, with its 95% band.", height=2.4),
    ]
    if chances := one.fit.effect_chances():
        listed = (f"{x.replace('_', ' ')} {percent(round(p, 2))}" for x, p in chances.items())
        seasonal.append(f"The probability that each calendar effect is present: {listing(listed)}.")
    if "calendar" in frame and (model.settings.calendar.holidays or max(chances.values()) >= 0.5):
        caption = "The calendar's effect, with its 95% band."
        seasonal.append(chart(partial(_draw_part, one, "calendar"), caption, height=2.4))
    turns = one.turning_points.tail(year)
    return [
        Section(
            "Adjusted series and trend",
            [
                _series_chart(name, one),
                "Growth is in percent of the period before.",
                frame[columns].tail(year).dropna(axis=1, how="all"),
            ],
        ),
        Section("Seasonal and calendar", seasonal),
        Section(
            "Outliers and level shifts", _events(one.events, is_sought=model.settings.outliers)
        ),
        Section(
            "Turning points",
            [
                "The probability that the trend rose into each period, and that it is then at its "
                "highest or lowest for half a year on each side.",
                turns.round(2),
            ],
        ),
        Section("Forecast", _forecast(name, one)),
        Section(
            "Is seasonality left?",
            [
                f"A p-value under {SIGNIFICANT} shows seasonality in the changes. QS tests their "
                "correlation from year to year, and Kruskal-Wallis their differences by season, "
                f"over the whole series and in its last {RECENT_YEARS} years.",
                one.checks.round(3),
            ],
        ),
        Section(
            "Estimates",
            [
                "The latest figures; each component's standard deviation, and sd_growth, the "
                "factor by which they grow over the series; the coefficients; the number of events."
                + " The deviations and coefficients are on the log scale."
                * model.log,
                one.summary,
            ],
        ),
    ]


def panel_sections(tables: Mapping[str, Tables], events: pd.DataFrame) -> list[Section]:
    """The likely events of many series, and a chart for each of the first few."""
    shown = list(tables.items())[:MOST_CHARTS]
    is_sought = shown[0][1].fit.model.settings.outliers
    drawn: list[Part] = [_series_chart(name, one, 2.5) for name, one in shown]
    if len(tables) > len(shown):
        drawn.append(f"These are the first {len(shown)}. Adjust one alone for its whole report.")
    likely = events[events["probability"] >= 0.5]
    return [
        Section("Likely outliers and level shifts", _events(likely, is_sought=is_sought)),
        Section("Series", drawn),
    ]


def _events(events: pd.DataFrame, *, is_sought: bool) -> list[Part]:
    if events.empty:
        return ["None was found." if is_sought else "None was looked for."]
    return [
        "Both kinds stay in the adjusted series, and a level shift is part of the trend. The "
        "effect is a factor where the components multiply.",
        events.drop(columns="effect_sd")
        .round({"probability": 2})
        .replace("level_shift", "level shift"),
    ]


def _forecast(name: str, one: Tables) -> list[Part]:
    if one.forecast.empty:
        return ["A forecast needs later values of the regressors, or later days of the holidays."]
    caption = "The unadjusted series and its forecast, with 50%, 80% and 95% bands."
    return [chart(partial(_draw_fan, name, one), caption), one.forecast]


def _series_chart(name: str, one: Tables, height: float = 3.2) -> Chart:
    def draw(axes: "Axes") -> None:
        frame = one.components
        axes.plot(_years(frame), frame["observed"], color=GREY, lw=0.6, alpha=0.7, label="Observed")
        _line(axes, frame, "adjusted", color=BLUE, label="Adjusted")
        _line(axes, frame, "trend", color=ORANGE, label="Trend", linestyle="--")
        likely = frame.loc[one.events["time"][one.events["probability"] >= 0.5]]
        if len(likely):
            axes.plot(_years(likely), likely["adjusted"], "o", c=INK, mfc="none", label="Event")
        _time_axis(axes, name)

    caption = f"The adjusted series and the trend of {name}, with 95% bands."
    return chart(draw, caption, height=height)


def _draw_part(one: Tables, name: str, axes: "Axes") -> None:
    _line(axes, one.components, name, color=BLUE)
    _time_axis(axes, _component(one, name))


def _component(one: Tables, name: str) -> str:
    return f"{name.capitalize()} {'factor' if one.fit.model.log else 'amount'}"


def _draw_years(one: Tables, axes: "Axes") -> None:
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import Normalize
    from matplotlib.ticker import MaxNLocator

    times, year = one.fit.model.series.times, one.fit.model.series.per_year
    seasons, values = (
        np.asarray(times.month - 1) * year // 12,
        one.components["seasonal"].to_numpy(),
    )
    colours = ScalarMappable(Normalize(times[0].year, times[-1].year), ORDERED)
    for each in times.year.unique():
        chosen = times.year == each
        axes.plot(seasons[chosen], values[chosen], color=colours.to_rgba(np.array(each)), lw=1)
    axes.axhline(1 if one.fit.model.log else 0, color=GREY, lw=0.6)
    axes.set_xticks(range(year), _MONTHS if year == 12 else ["Q1", "Q2", "Q3", "Q4"])
    axes.set(xlabel="Month" if year == 12 else "Quarter", ylabel=_component(one, "seasonal"))
    axes.tick_params(axis="x", labelsize=9)
    ticks = MaxNLocator(6, integer=True)
    axes.figure.colorbar(colours, ax=axes, ticks=ticks, format="%d", label="Year", pad=0.02)


def _draw_fan(name: str, one: Tables, axes: "Axes") -> None:
    past, future = one.components.tail(4 * one.fit.model.series.per_year), one.forecast
    for level in (0.5, 0.8, 0.95):
        ends = forecast(one.fit, len(future), level)
        band(axes, _years(ends), ends["lower"], ends["upper"])
    axes.plot(_years(past), past["observed"], color=GREY, label="Observed")
    axes.plot(_years(future), future["estimate"], color=BLUE, label="Forecast")
    _time_axis(axes, name)


def _line(axes: "Axes", frame: pd.DataFrame, name: str, **look: Any) -> None:
    band(axes, _years(frame), frame[f"{name}_lower"], frame[f"{name}_upper"], look["color"])
    axes.plot(_years(frame), frame[name], lw=1, **look)


def _time_axis(axes: "Axes", name: str) -> None:
    axes.locator_params(axis="x", integer=True, steps=[1, 2, 5, 10])
    axes.set(xlabel="Year", ylabel=name)
    axes.grid(axis="y")


def _years(frame: pd.DataFrame) -> Floats:
    months = pd.PeriodIndex(frame.index).asfreq("M", "S")
    return np.asarray(months.year + (months.month - 1) / 12)
