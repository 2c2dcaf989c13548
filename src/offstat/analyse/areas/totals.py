"""Merged areas' totals as an analyst has them, and the design-based estimates from them."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from offstat.core.arrays import Floats
from offstat.core.checks import require_whole, which_rows
from offstat.core.errors import InputError
from offstat.release.areas import merging_of
from offstat.release.inputs import DataLike, as_input
from offstat.release.release import Release
from offstat.release.steps.areas import MERGED_AREA, RECORDS, MergedAreas

FROM_TOTALS = (
    "The variance comes from the differences between merged areas. If sizes are very skewed, the "
    "interval is too narrow; if areas truly differ, it is too wide."
)


class Estimate(NamedTuple):
    """A design-based figure. One that `is_exact` is what the records themselves would give."""

    value: float
    variance: float
    freedom: int
    is_exact: bool


@dataclass(frozen=True, eq=False)
class Totals:
    """One row a merged area. A column of None is the number of records, or their weight."""

    release: Release
    step: MergedAreas | None
    counts: Floats
    population: int | None

    @classmethod
    def of(
        cls,
        data: DataLike,
        columns: list[str | None],
        records: str | None = None,
        population: int | None = None,
    ) -> Self:
        """From a release, or from others' totals with their column of `records`."""
        release = as_input(data, columns=[*columns, records], allows=[MergedAreas])
        if (step := merging_of(release.mechanism)) is not None:
            if records not in (None, RECORDS) or (step.weight and population is not None):
                raise InputError("The release states its own design. Leave out those arguments.")
            for name in set(columns) - {*step.columns, None}:
                raise InputError(f"Column {name!r} is not a total of the merged areas' records.")
            release = as_input(release, columns=step.changes, allows=[MergedAreas])
            if step.population and population not in (None, step.population):
                raise InputError("The release states another population. Leave the argument out.")
            records, population = RECORDS, step.population or population
        elif records is None:
            raise InputError("Name the column of each merged area's number of records: records.")
        counts = release.table.positives(records)
        if (counts % 1).any():
            raise InputError(f"Column {records!r} is not a count in {which_rows(counts % 1 > 0)}.")
        if population is not None:
            population = require_whole("population", population, least=int(counts.sum()))
        return cls(release, step, counts, population)

    @property
    def index(self) -> "pd.Index[int]":
        """The merged areas' numbers, or the rows' own index."""
        frame = self.release.data
        return frame.index if self.step is None else pd.Index(frame[MERGED_AREA])

    @property
    def weight(self) -> str | None:
        """The column of summed weights, if the totals are weighted."""
        return None if self.step is None else self.step.weight

    @property
    def unsampled(self) -> float:
        """The share of the population that is not in the sample."""
        return 1 - self.counts.sum() / self.population if self.population else 1.0

    @property
    def may_be_linear(self) -> bool:
        """Whether the records may have been added to aggregates one at a time."""
        if (step := self.step) is None:
            return True
        return step.method == "linear" and bool(self.counts.sum() == sum(map(len, step.members)))

    def column(self, name: str | None) -> Floats:
        """A column's totals."""
        name = name or self.weight
        return self.counts if name is None else self.release.table.numbers(name)

    def ratio(self, column: str | None, denominator: str | None) -> Estimate:
        """The ratio of two grand totals; with no denominator, a mean."""
        y, x = self.column(column), self.column(denominator)
        if x.sum() == 0:
            raise InputError(f"The total of {denominator!r} is zero, so there is no ratio.")
        value = float(y.sum() / x.sum())
        stated = self._stated_variance([(column, 1), (denominator, -value)])
        if stated is not None and self.step is not None:
            return Estimate(value, stated / x.sum() ** 2, self.step.freedom, is_exact=True)
        if (freedom := y.size - 1) < 1:
            raise InputError("One merged area gives no variance. Its totals are in the data.")
        # Lee et al. (2001), section 3.2
        spread = (np.square(y - value * x) / self.counts).sum() / freedom
        variance = self.unsampled * self.counts.sum() * spread / x.sum() ** 2
        return Estimate(value, float(variance), freedom, is_exact=False)

    def total(self, column: str | None) -> Estimate:
        """The population's total."""
        mean, size = self.ratio(column, None), self.population or float(self.column(None).sum())
        total = mean._replace(value=size * mean.value, variance=size**2 * mean.variance)
        if self.weight is None:
            if self.population is None:
                raise InputError("A total needs the population's size: give it to area_estimates.")
            return total
        stated = self._stated_variance([(column, 1)])
        if stated is None:  # the population's size is itself an estimate
            stated = total.variance + (self._stated_variance([(None, mean.value)]) or 0)
        return total._replace(variance=stated)

    def _stated_variance(self, terms: list[tuple[str | None, float]]) -> float | None:
        """Of a combination of the grand totals, if the release has all that it takes."""
        if self.step is None:
            return None
        places = [(None, *self.step.columns).index(name) for name, _ in terms]
        factors = np.array([factor for _, factor in terms])
        matrix = np.array(self.step.covariance, np.float64)[np.ix_(places, places)]
        variance = factors @ matrix @ factors * (1 if self.step.population else self.unsampled)
        return None if np.isnan(variance) else max(float(variance), 0)
