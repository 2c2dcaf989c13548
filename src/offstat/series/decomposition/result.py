"""The answer of `decompose`."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import pandas as pd

from offstat.core.checks import require_number, require_whole
from offstat.core.errors import InputError, listing, unknown
from offstat.results.page import Page, Section
from offstat.results.posterior import Posterior
from offstat.results.result import Result
from offstat.series.decomposition import report, tables
from offstat.series.decomposition.checks import SIGNIFICANT
from offstat.series.decomposition.fit import Fit
from offstat.series.decomposition.raftery_lewis import run_lengths
from offstat.series.decomposition.tables import Tables

MOST_STEPS = 240
_SAVED = ("components", "events", "turning_points", "checks", "models")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Decomposition(Result):
    """The components of one series or of many, with 95% intervals.

    For many, each frame's index starts with `series`, and `result[name]` is one series' result.
    """

    OPTIONS: ClassVar[tuple[str, ...]] = ("forecast", "raftery_lewis")

    tables: Mapping[str, Tables]
    failures: Mapping[str, str]
    """By name, why a series could not be adjusted."""
    is_many: bool

    def __getitem__(self, name: str) -> Self:
        if (name := str(name)) in self.failures:
            raise InputError(self.failures[name])
        if name not in self.tables:
            raise unknown("series", name, self.tables)
        one = replace(self.tables[name], fit=self.tables[name].fit.without_paths())
        return replace(self, tables={name: one}, failures={}, is_many=False)

    def __iter__(self) -> Iterator[str]:
        return iter(self.tables)

    @cached_property
    def components(self) -> pd.DataFrame:
        """By time: the trend, seasonal, adjusted series and its changes, each with bounds."""
        return self._stacked(lambda one: one.components)

    @cached_property
    def events(self) -> pd.DataFrame:
        """Outliers and level shifts whose probability is at least 0.05, and their effects."""
        frame = self._stacked(lambda one: one.events)
        return frame.reset_index("series").reset_index(drop=True) if self.is_many else frame

    @cached_property
    def turning_points(self) -> pd.DataFrame:
        """By time, the probabilities that the trend is rising, at a peak, and at a trough."""
        return self._stacked(lambda one: one.turning_points)

    @cached_property
    def checks(self) -> pd.DataFrame:
        """The p-values of tests for seasonality, before and after adjustment."""
        return self._stacked(lambda one: one.checks)

    @cached_property
    def models(self) -> pd.DataFrame:
        """One row a series: what was chosen, and the probability of each calendar effect."""
        rows = [
            {
                "log": one.fit.model.log,
                **one.fit.effect_chances(),
                "events": int((one.events["probability"] >= 0.5).sum()),
                "seasonality_left": bool((one.checks["adjusted"] < SIGNIFICANT).any()),
            }
            for one in self.tables.values()
        ]
        return pd.DataFrame(rows, pd.Index(list(self.tables), name="series"))

    @property
    def posterior(self) -> Posterior:
        """The draws of one series' parameters, or if all are fixed, of its latest trend."""
        if self.is_many:
            raise InputError("Each series has its own posterior. Use result[name].posterior.")
        return Posterior(next(iter(self.tables.values())).fit.parameters())

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """The latest adjusted value, change, growth in percent and trend; then the parameters."""
        if level == 0.95:
            return self._stacked(lambda one: one.summary)
        return self._drawn(lambda fit: tables.summary(fit, level))

    def forecast(self, steps: int, *, level: float = 0.95) -> pd.DataFrame:
        """Forecast the unadjusted series.

        Parameters
        ----------
        steps
            Give a forecast of this many periods in place of the components.
        level
            The probability that its intervals hold.
        """
        if (count := require_whole("steps", steps)) > MOST_STEPS:
            raise InputError(f"A forecast can have at most {MOST_STEPS} steps. Ask for fewer.")
        if level == 0.95 and all(count <= len(one.forecast) for one in self.tables.values()):
            return self._stacked(lambda one: one.forecast.head(count))
        return self._drawn(lambda fit: tables.forecast(fit, count, level))

    def changes(self, lag: int = 1, *, percent: bool = True, level: float = 0.95) -> pd.DataFrame:
        """The change in the adjusted series over `lag` periods."""
        periods = require_whole("lag", lag)
        if any(periods >= len(one.components) for one in self.tables.values()):
            raise InputError("lag must be shorter than the series.")
        return self._drawn(lambda fit: tables.changes(fit, periods, level, percent=percent))

    def raftery_lewis(
        self, quantile: float = 0.025, *, accuracy: float = 0.005, probability: float = 0.95
    ) -> pd.DataFrame:
        """The burn-in and draws that each parameter needs, by Raftery and Lewis's diagnostic.

        Parameters
        ----------
        quantile
            Give the Raftery-Lewis diagnostic for this quantile in place of the components.
        accuracy, probability
            How near the chance below the estimated quantile must be to it, and how surely.
        """
        given = {"quantile": quantile, "accuracy": accuracy, "probability": probability}
        shares = [require_number(x, share, least=1e-6, most=1 - 1e-6) for x, share in given.items()]
        return self._drawn(lambda fit: run_lengths(fit.parameters(), *shares))

    def finding(self) -> str:
        left = list(self.models.index[self.models["seasonality_left"]])
        if not self.is_many:
            warning = " Seasonality is left in the adjusted series." * bool(left)
            return report.finding(*next(iter(self.tables.items()))) + warning
        changes = pd.DataFrame([one.summary.loc["change"] for one in self.tables.values()])
        rose, fell = (changes["lower"] > 0).sum(), (changes["upper"] < 0).sum()
        text = (
            f"Adjusted {len(self.tables):,} series. In their latest period, {rose:,} clearly rose "
            f"and {fell:,} clearly fell, by the 95% intervals of their changes."
        )
        if self.failures:
            text += f" Could not adjust {listing(self.failures, 5)}."
        return text + f" Seasonality is left in {listing(left, 5)}." * bool(left)

    def overview(self) -> pd.DataFrame:
        if not self.is_many:
            return self.summary()
        columns = ["adjusted", "growth", "growth_lower", "growth_upper"]
        latest = self._stacked(lambda one: one.components[columns].tail(1)).reset_index(1)
        return latest.join(self.models[["log", "events", "seasonality_left"]])

    def frames(self) -> Mapping[str, pd.DataFrame]:
        frames = {name: getattr(self, name) for name in _SAVED}
        frames["forecast"] = self._stacked(lambda one: one.forecast)
        if self.failures:
            frames["failures"] = self._failures
        return {name: frame for name, frame in frames.items() if len(frame)}

    def page(self) -> Page:
        if self.is_many:
            failed = [Section("Not adjusted", [self._failures])] * bool(self.failures)
            sections = [Section("Latest figures", [self.overview()]), *failed]
            sections += report.panel_sections(self.tables, self.events)
        else:
            sections = report.sections(*next(iter(self.tables.items())))
        return Page(title="Seasonal adjustment", finding=self.finding(), sections=sections)

    @property
    def _failures(self) -> pd.DataFrame:
        return pd.DataFrame(self.failures.items(), columns=["series", "reason"])

    def _stacked(self, frame_of: Callable[[Tables], pd.DataFrame]) -> pd.DataFrame:
        frames = {name: frame_of(one) for name, one in self.tables.items()}
        return pd.concat(frames, names=["series"]) if self.is_many else frames.popitem()[1].copy()

    def _drawn(self, frame_of: Callable[[Fit], pd.DataFrame]) -> pd.DataFrame:
        """As `_stacked`, but of many series, only one has its draws in memory at a time."""
        return self._stacked(
            lambda one: frame_of(one.fit.without_paths() if self.is_many else one.fit)
        )
