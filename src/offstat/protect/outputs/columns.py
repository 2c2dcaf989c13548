"""A column as the check sees it, and the scales on which it is tried."""

import contextlib
import functools
import itertools
import math
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import special

from offstat.core.arrays import Flags, Floats, Ints
from offstat.core.errors import InputError
from offstat.io.table import Table

LONE_LABELS = 10
"""Numbers are amounts, not labels, if more of them than this mark one record each."""
FLAT_ENDS, RAMP = 10, 0.6
"""The records at each end of a curve that share a value, and the width of its straight pieces."""
FARTHEST, MOST_CLIPPED = 6, 0.01


class Column(NamedTuple):
    """Numbers, or the codes of categories, with NaN for a blank."""

    name: str
    values: Floats
    is_category: bool = False

    @classmethod
    def of(cls, table: Table, name: str) -> Self:
        """Read a column as numbers if it can be, and else as categories."""
        series = table.frame[name]
        if series.dtype.kind in "mM":
            seconds = (series - series.min()).dt.total_seconds()
            return cls(name, seconds.to_numpy(np.float64, na_value=np.nan))
        if series.dtype.kind in "biuf":
            values = np.ascontiguousarray(series.to_numpy(np.float64, na_value=np.nan))
            return cls(name, table.amounts(name) if np.isinf(values).any() else values)
        if not isinstance(series.dtype, pd.CategoricalDtype):
            with contextlib.suppress(InputError):
                return cls(name, table.amounts(name))
        categories = table.categories(name)
        return cls(name, np.where(categories.has_value, categories.codes, np.nan), True)

    @property
    def given(self) -> Flags:
        """Which records are not blank."""
        return ~np.isnan(self.values)

    def of_rows(self, rows: Flags) -> Self:
        """The values of some records."""
        return self if rows.all() else self._replace(values=self.values[rows])

    def filled(self) -> Floats:
        """The values, with the mean for each blank."""
        return np.where(self.given, self.values, np.nanmean(self.values))

    def unusual(self) -> Flags:
        """The records with a value other than the one that most have, or else other than 0."""
        given = self.values[self.given]
        sample = given[:: given.size // 5000 + 1]
        usual = float(np.median(sample))
        usual = usual if np.mean(sample == usual) > 0.5 else 0
        return np.asarray(self.given & (self.values != usual))

    def placed(self, source: Ints) -> Self:
        """The value of row `source[i]` in row i, or a blank where that is -1."""
        return self._replace(values=np.append(self.values, np.nan)[source])

    def codes(self) -> Ints:
        """Each record's level, numbered from 0. The blanks have a level too."""
        return pd.factorize(self.values, use_na_sentinel=False)[0]

    def as_labels(self) -> Self | None:
        """The column as categories, if it has numbers that each stand for several records."""
        if self.is_category or pd.unique(self.values[:5000]).size == 5000:
            return None
        sizes = np.bincount(self.codes())
        most_lone = min(LONE_LABELS, sizes.size / 2)
        are_labels = 2 < sizes.size <= self.values.size / 2 and np.sum(sizes == 1) <= most_lone
        return self._replace(is_category=True) if are_labels else None

    def ranked(self) -> Self:
        """The normal scores of the ranks, which no monotone transform changes."""
        given, scores = self.given, np.full(self.values.size, np.nan)
        scores[given] = normal_scores(self.values[given])[0]
        return self._replace(values=scores)

    def logged(self) -> Self:
        """The logarithm of each value's size, with a blank for 0."""
        return self._replace(values=np.log(np.where(self.values, np.abs(self.values), np.nan)))

    def ramps(self) -> list[Self]:
        """Columns whose sums make any curve in the normal scores, and fit no giant by itself."""
        scores, end = self.ranked().values, -special.ndtri(min(FLAT_ENDS / self.given.sum(), 0.5))
        knots = np.linspace(-end, end, math.ceil(2 * end / RAMP) + 1)
        scores = np.nan_to_num(scores)
        return [self._replace(values=scores.clip(*ends)) for ends in itertools.pairwise(knots)]


def normal_scores(values: Floats) -> tuple[Floats, Floats]:
    """Each value's score, which ties share, and the values in order."""
    order = np.argsort(values)
    ordered, scores = values[order], np.empty(values.size)
    if (ordered[1:] != ordered[:-1]).all():
        scores[order] = _quantiles(values.size)[::2]
        return scores, ordered
    starts = np.flatnonzero(np.diff(ordered, prepend=-np.inf))
    ties = np.diff(starts, append=values.size)
    scores[order] = np.repeat(_quantiles(values.size)[2 * starts + ties - 1], ties)
    return scores, ordered


def tail_limits(ordered: Floats, count: int) -> tuple[float, float]:
    """The values at which to clip: the `count`th from each end, or nearer in if tails are long.

    Noise of one standard deviation hardly hides a value that lies many of them out. So such
    values are clipped too, up to a small share of the records.
    """
    size = ordered.size
    count = min(count, (size + 2) // 3)
    most = max(count, int(MOST_CLIPPED * size))
    middle = ordered[size // 2]
    core, tails = ordered[most:-most] - middle, np.r_[ordered[:most], ordered[-most:]]
    total, squares, below, above = core.sum(), core @ core, count, count
    while True:
        clipped = tails.clip(ordered[below - 1], ordered[-above]) - middle
        mean = (total + clipped.sum()) / size
        reach = FARTHEST * np.sqrt(max((squares + clipped @ clipped) / size - mean**2, 0))
        outside = (np.sum(side * (tails - middle - mean) > reach) for side in (-1, 1))
        wanted = [
            min(max(int(x) + 1, now), most) for x, now in zip(outside, (below, above), strict=True)
        ]
        if wanted == [below, above]:
            return float(ordered[below - 1]), float(ordered[-above])
        below, above = wanted


@functools.lru_cache(maxsize=1)
def _quantiles(size: int) -> Floats:
    """The score of each whole or half rank."""
    return np.asarray(special.ndtri(np.arange(1, 2 * size) / (2 * size)))
