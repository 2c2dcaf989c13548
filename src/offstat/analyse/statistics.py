"""One request for every descriptive figure: a mean, total, ratio, quantile, rate or Gini."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self, TypeAlias, get_args

import numpy as np
import pandas as pd
from scipy import sparse

from offstat.analyse.copies import Needs
from offstat.analyse.domains import Domains, combined
from offstat.analyse.estimates import CUT_STEPS, LEVEL_STEPS
from offstat.analyse.pooling import Found, Rows, Setting
from offstat.core.arrays import Floats, Ints
from offstat.core.checks import require_choice, require_number, require_rising
from offstat.core.errors import InputError
from offstat.io.categories import spell
from offstat.release.inputs import as_input
from offstat.release.release import Release
from offstat.release.steps import Microaggregation, Pram, Recoding
from offstat.stats import figures
from offstat.stats.figures import Linearised, Values
from offstat.stats.variance import Scores

Statistic: TypeAlias = Literal["mean", "total", "ratio", "quantile", "poverty_rate", "gini"]

STATISTICS: tuple[Statistic, ...] = get_args(Statistic)
SUMS = ("mean", "total", "ratio")
"""The statistics that use a column only through its sums."""


@dataclass(frozen=True)
class Figure:
    """The request for a statistic in each domain. A total without a column counts people."""

    statistic: str
    column: str | None
    domains: Domains
    denominator: str | None = None
    probabilities: Sequence[float] = (0.5,)
    fraction: float = 0.6
    threshold: float | None = None

    @classmethod
    def of(
        cls,
        release: Release,
        statistic: str,
        column: str | None,
        domains: Domains,
        *,
        denominator: str | None = None,
        probability: float | Sequence[float] = 0.5,
        fraction: float = 0.6,
        threshold: float | None = None,
    ) -> Self:
        """Check the arguments, and refuse a figure that the release cannot give."""
        require_choice("statistic", statistic, STATISTICS)
        if column is None and statistic != "total":
            raise InputError(f"A {statistic} needs a column.")
        if (denominator is not None) != (statistic == "ratio"):
            raise InputError("A ratio needs a denominator, and no other statistic has one.")
        given = [probability] if isinstance(probability, int | float) else probability
        probabilities = require_rising("probability", given)
        if probabilities[0] <= 0 or probabilities[-1] >= 1:
            raise InputError("probability must lie between 0 and 1, as 0.5 does for the median.")
        if require_number("fraction", fraction, least=0) == 0:
            raise InputError("fraction must be above 0, as 0.6 is for 60% of the median.")
        line = None if threshold is None else require_number("threshold", threshold)
        as_input(release, columns=domains.levels, allows=LEVEL_STEPS)
        as_input(release, columns=domains.numbers, allows=CUT_STEPS)
        if column is not None and statistic not in SUMS:
            _require_distribution(release, column)
        return cls(statistic, column, domains, denominator, probabilities, fraction, line)

    @property
    def columns(self) -> list[str]:
        """The numbers that it describes."""
        return [name for name in (self.column, self.denominator) if name is not None]

    @property
    def name(self) -> str:
        """The figure in a few words."""
        line = f"{100 * self.fraction:g}% of the overall median"
        line = line if self.threshold is None else spell(self.threshold)
        kind = "Median" if list(self.probabilities) == [0.5] else "Quantiles"
        return {
            "mean": f"Mean of {self.column}",
            "total": f"Total of {self.column}" if self.column else "Population",
            "ratio": f"Ratio of {self.column} to {self.denominator}",
            "quantile": f"{kind} of {self.column}",
            "poverty_rate": f"Share with {self.column} below {line}",
            "gini": f"Gini coefficient of {self.column}",
        }[self.statistic]

    @property
    def needs(self) -> Needs:
        by, cut = list(self.domains.classes), self.domains.numbers
        summed = [name for name in self.columns if self.statistic in SUMS and name not in cut]
        return Needs(
            self.domains.levels,
            list(dict.fromkeys([*self.columns, *cut])),
            [by] * (len(by) > 1),
            summed=summed,
        )

    def index(self, setting: Setting) -> "pd.Index[Any]":
        sides = self.domains.sides(setting)
        names = [self.statistic]
        if self.statistic == "quantile":
            names = [f"p{100 * probability:g}" for probability in self.probabilities]
        return combined(sides + [pd.Index(names, name="quantity")] * (len(names) > 1 or not sides))

    def fit(self, setting: Setting, rows: Rows) -> Found:
        size = int(np.prod([len(side) for side in self.domains.sides(setting)]))
        ones = np.ones(rows.record.size)
        y, x = (rows.numbers[n] if n else ones for n in (self.column, self.denominator))
        used = ~np.isnan(y + x)
        if not used.any():
            return Found(*np.full((len(Found._fields), len(self.index(setting))), np.nan))
        # Rows whose domain is not known form one more, since they still bear on a poverty line.
        domain = self.domains.of_rows(setting, rows)[used] % (size + 1)
        record, weights = rows.record[used], rows.weights[used]
        records = np.bincount(domain, weights / setting.sample.weights[record], size + 1)
        people = weights * setting.completer.weights.sum()
        values = Values(y[used], people, domain, np.asarray(records, np.float64))
        parts = self._linearised(values, x[used])
        estimates = np.stack([part.estimates for part in parts], axis=1)
        variances = np.stack([self._variances(setting, record, values, p) for p in parts], axis=1)
        units = values.records
        if self.statistic != "total" and setting.sample.is_clustered:
            units = np.minimum(units, setting.sample.clusters_in(record, domain, size + 1))
        # One record or cluster gives an estimate but no variance, and so nothing to report.
        estimates[units < 1.5] = np.nan
        counts = np.repeat(values.records[:size], len(parts))
        freedom = np.clip(np.repeat(units[:size], len(parts)) - 1, 1, setting.variance.freedom)
        return Found(estimates[:size].ravel(), variances[:size].ravel(), freedom, counts)

    def _linearised(self, values: Values, x: Floats) -> list[Linearised]:
        match self.statistic:
            case "mean":
                return [figures.mean(values)]
            case "total":
                return [figures.total(values)]
            case "ratio":
                return [figures.ratio(values, x)]
            case "quantile":
                return [figures.quantile(values, p) for p in self.probabilities]
            case "poverty_rate":
                return [figures.poverty_rate(values, self.fraction, self.threshold)]
        return [figures.gini(values)]

    def _variances(
        self, setting: Setting, record: Ints, values: Values, found: Linearised
    ) -> Floats:
        if setting.clustering is not None and self.statistic == "total":
            return self._clustered_totals(setting, record, values, found.estimates)
        variances = setting.variance.of(_scores(setting, record, values, found))
        return variances * self._effect(setting)

    def _effect(self, setting: Setting) -> float:
        """Moulton's factor, for clusters that are not published."""
        if (clustering := setting.clustering) is None:
            return 1.0
        alike = max((clustering.correlation(n, of_number=True) for n in self.columns), default=1)
        return clustering.moulton(alike * self.domains.agreement(setting))

    def _clustered_totals(
        self, setting: Setting, record: Ints, values: Values, totals: Floats
    ) -> Floats:
        """A total is a mean, times a domain's share, times the population: each has its effect."""
        clustering, weights = setting.clustering, setting.sample.weights
        assert clustering is not None
        means = figures.mean(values)
        own = _scores(setting, record, values, Linearised(totals, np.ones(record.size))).own
        sizes = np.nan_to_num(values.sizes)
        of_sizes = setting.variance.of(
            Scores(own, sparse.csr_array(weights[:, None]), -sizes[None])
        )
        sides = zip(self.domains.classes, self.domains.sides(setting), strict=True)
        of_sizes *= clustering.effect({n: np.full(len(side), 1 / len(side)) for n, side in sides})
        growth = clustering.totals.get(self.column or "", clustering.population)
        if growth is None:  # an upper bound, for a release that does not say
            growth = clustering.size * setting.sample.unit_variance
        if setting.variance.margins is not None:
            growth = 0.0
        elif self.domains.classes:  # what offsets a whole total need not offset a domain's
            growth = max(growth, 0.0)
        of_means = self._effect(setting) * setting.variance.of(
            _scores(setting, record, values, means)
        )
        return np.maximum(
            sizes**2 * of_means
            + np.nan_to_num(means.estimates) ** 2 * of_sizes
            + totals**2 * growth,
            0,
        )


def _scores(setting: Setting, record: Ints, values: Values, found: Linearised) -> Scores:
    count = setting.sample.weights.size
    own = sparse.csr_array(
        (np.nan_to_num(values.weights * found.influence), (record, values.domain)),
        shape=(count, values.records.size),
    )
    if found.common is None or found.loadings is None:
        return Scores(own)
    common = np.bincount(record, values.weights * found.common, count)
    return Scores(own, sparse.csr_array(common[:, None]), np.nan_to_num(found.loadings)[None])


def _require_distribution(release: Release, column: str) -> None:
    history = [step for step in release.mechanism if column in step.changes]
    if any(isinstance(step, Microaggregation) for step in history):
        raise InputError(
            f"Column {column!r} is microaggregated, so its distribution is lost. Its means, totals "
            "and ratios can be estimated; release.data gives a naive answer."
        )
    if all(any(isinstance(step, kind) for step in history) for kind in (Recoding, Pram)):
        raise InputError(
            f"Column {column!r} is recoded and randomised, so its distribution is lost. "
            "Use mean or tabulate."
        )
