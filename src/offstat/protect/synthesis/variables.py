"""The columns as the model sees them: few levels each, and no level that is too rare to show."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy import sparse

from offstat.core.arrays import Codes, Flags, Floats
from offstat.core.cells import is_shared
from offstat.core.errors import InputError
from offstat.io.categories import Categories
from offstat.io.scales import is_quantity, round_above
from offstat.io.table import Table
from offstat.release.leaks import LUCK
from offstat.release.screening import count_holders
from offstat.release.steps import LEAST_HOLDERS

KEY_BANDS, GIVEN_BANDS, GIVEN_LEVELS = 20, 8, 60
MOST_LEVELS = 2000
TAIL = 0.01
CUTS, SHARP = 2, 0.25
"""A band is cut up to this often, where chi-squared over its records, less chance, is this high."""


class Key(NamedTuple):
    """A key to redraw, over the levels that may be drawn. `band` gives each level's wider class."""

    name: str
    column: Categories
    band: Codes
    is_redrawn: Flags
    is_shared: bool

    @classmethod
    def of(
        cls,
        table: Table,
        name: str,
        is_redrawn: Flags,
        k: int,
        homes: Codes | None,
        rng: Generator,
    ) -> Self:
        """A level that fewer than k hold would show that its holder took part, so it is replaced.

        A number takes the nearest that is common enough, and a category a random one.
        """
        column = table.key(name)
        is_scale = is_quantity(table, name, column)
        is_common_to_members = homes is not None and is_shared(column.codes, homes)
        is_common = (column.counts if homes is None else count_holders(column, homes)) >= k
        is_common[column.codes[~is_redrawn]] = True
        common = np.flatnonzero(is_common[: len(column.values)])
        if not common.size or is_common[column.codes].mean() < 0.5 or common.size > MOST_LEVELS:
            raise InputError(
                f"The key {name!r} has too many levels, or too rare ones, to be redrawn. "
                "Recode it first."
            )
        codes, rare = column.codes.copy(), np.flatnonzero(~is_common[column.codes])
        odds = 1 / column.counts[common]  # the small categories are most like it
        codes[rare] = rng.choice(common, rare.size, p=odds / odds.sum())
        if is_scale:
            numbers, rare = column.values.to_numpy(np.float64), rare[column.has_value[rare]]
            middles = (numbers[common][1:] + numbers[common][:-1]) / 2
            codes[rare] = common[np.searchsorted(middles, numbers[column.codes[rare]])]
        column = replace(column, codes=codes)
        column = Categories.of(pd.Series(column.column()), column.reasons())
        band = _bands(column, KEY_BANDS) if is_scale else np.arange(column.size, dtype=np.int32)
        return cls(name, column, band, is_redrawn, is_common_to_members)

    @property
    def scores(self) -> Floats | None:
        """If it is a quantity in bands, each level in standard deviations, and 0 for a blank."""
        if np.bincount(self.band).max() == 1:
            return None
        score = np.zeros(self.column.size)
        score[self.column.codes] = _score(self.column)
        return score

    def split_by(self, others: Iterable[Codes]) -> Self:
        """With each band cut where another column changes sharply, as work does at 16 or 65."""
        if np.bincount(self.band).max() == 1:
            return self
        tables, band = [cross(self.column.codes, other) for other in others], self.band.copy()
        for _ in range(CUTS if tables else 0):
            for levels in [np.flatnonzero(band == number) for number in range(band.max() + 1)]:
                sharpness = np.max([_sharpness(table[levels]) for table in tables], axis=0)
                if sharpness.max() > SHARP:
                    band[levels[sharpness.argmax() + 1 :]] = band.max() + 1
        return self._replace(band=band)


class Given(NamedTuple):
    """A column that stays as it is: its classes, whether it is blank, and a quantity's score."""

    classes: Codes
    is_blank: Codes
    score: Floats | None

    @classmethod
    def of(cls, table: Table, name: str) -> Self:
        """A quantity has bands, and any other column its commonest levels."""
        column, score = table.categories(name), None
        if is_quantity(table, name, column):
            classes, score = _bands(column, GIVEN_BANDS), _score(column)
        else:
            rank = np.argsort(np.argsort(-column.counts, kind="stable"))
            classes = np.minimum(rank, GIVEN_LEVELS).astype(np.int32)
        return cls(classes[column.codes], (~column.has_value).astype(np.int32), score)


def cross(a: Codes, b: Codes) -> Floats:
    """The table of counts."""
    return np.asarray(sparse.coo_array((np.ones(a.size), (a, b))).toarray())


def _score(column: Categories) -> Floats:
    """In standard deviations, and cut off at the outer 1%, so that no sum rests on one record."""
    numbers = column.as_numbers()
    numbers = np.clip(numbers, *np.nanquantile(numbers, [TAIL, 1 - TAIL]))
    spread = np.nanstd(numbers)
    if not (np.isfinite(spread) and spread > 0):
        return np.zeros(numbers.size)
    return np.asarray(np.nan_to_num((numbers - np.nanmean(numbers)) / spread))


def _sharpness(table: Floats) -> Floats:
    """For a cut after each row, how much its sides differ: 0 by chance, and 1 if wholly."""
    below = np.cumsum(table[:, table.any(axis=0)], axis=0)
    totals, share = below[-1], below.sum(axis=1) / table.sum()
    gaps = ((below - np.outer(share, totals)) ** 2 / totals).sum(axis=1)
    excess = gaps / np.maximum(share * (1 - share), 1e-12) - totals.size - LUCK * totals.size**0.5
    is_held = np.minimum(share, 1 - share) * table.sum() >= LEAST_HOLDERS
    return np.asarray(excess * is_held / table.sum())


def _bands(column: Categories, count: int) -> Codes:
    """For each level, one of about `count` bands. A common 0 and each blank stand apart.

    The bands are about equally full, and start at round numbers, as analysts' classes do.
    """
    values, held = column.values.to_numpy(np.float64), column.counts[: len(column.values)]
    is_zero = (values == 0) & (held > held.sum() / count) & (held < held.sum())
    edges = np.quantile(
        values, np.arange(1, count) / count, weights=held * ~is_zero, method="inverted_cdf"
    )
    if np.ptp(edges) > 0:
        width = round_above(0.99 * float(np.median(np.diff(np.unique(edges)))))
        edges = np.round(edges / width) * width
    band = np.where(is_zero, count, np.searchsorted(edges, values, "right"))
    band = np.append(band, count + 1 + np.arange(len(column.blanks)))
    return np.unique(band, return_inverse=True)[1].astype(np.int32)
