"""The records of masks on amounts. Each keeps zeros, signs and blanks."""

import math
from typing import Annotated, TypeAlias

import msgspec
import numpy as np
import pandas as pd

from offstat.core.arrays import Flags, Floats, Ints
from offstat.core.errors import counted
from offstat.io.categories import Categories, spell
from offstat.io.table import Table
from offstat.release.steps.base import MaskStep
from offstat.release.steps.recoding import Ranges, TailCodes, tidy

LEAST_SD, MOST_SD = 0.01, 0.5
FINE = 0.05
Positive: TypeAlias = Annotated[float, msgspec.Meta(gt=0)]


class Rounding(Ranges, frozen=True, kw_only=True, tag="rounding"):
    """Numbers rounded to a multiple of `base`, or to `digits` significant ones. Halves go up.

    A number that would become zero becomes `base`, with its own sign.
    """

    base: Positive | None = None
    digits: Annotated[int, msgspec.Meta(ge=1, le=12)] | None = None

    def __post_init__(self) -> None:
        if (self.base is None) == (self.digits is None):
            raise ValueError("a rounding needs a base or digits")

    def rounded(self, values: Floats) -> Floats:
        """Each number as it is published."""
        unit = self._units(values)
        steps = np.floor(np.round(values / unit, 9) + 0.5)
        found = np.where(steps == 0, np.sign(values), steps) * unit
        distinct, place = np.unique(found, return_inverse=True)
        return tidy(distinct)[place]

    def edges(self, values: Floats) -> tuple[Floats, Floats]:
        shown = self.rounded(values)
        size = np.abs(shown)
        # Below a power of ten the digits are finer; and the first multiple reaches down to zero.
        inner, outer = size - self._units(size * (1 - 1e-13)) / 2, size + self._units(size) / 2
        if self.base is not None:
            inner = np.where(size < 1.5 * self.base, 1e-9 * self.base * (shown > 0), inner)
        ends = np.sort(np.sign(shown) * np.stack([inner, outer]), axis=0) + 0.0
        return ends[0], ends[1]

    @staticmethod
    def is_coarse(lower: Floats, upper: Floats) -> Flags:
        """Which ranges are wide enough, beside their value, to need a mean."""
        return upper - lower > FINE * np.abs(lower + upper) / 2

    def before(self, limits: Floats) -> Floats:
        """For limits that were put to the rounded numbers: where they cut the true ones."""
        finite = np.where(np.isfinite(limits), limits, 0)
        cuts = np.where(self.rounded(finite) >= finite, *self.edges(finite))
        return np.where(np.isfinite(limits), cuts, limits)

    def _units(self, values: Floats) -> Floats:
        if self.digits is None:
            return np.full(values.shape, self.base, np.float64)
        power = np.floor(np.log10(np.where(values == 0, 1, np.abs(values))))
        return np.asarray(10.0 ** (power + 1 - self.digits))

    def name_of(self, lower: float, upper: float) -> str:
        return spell(self.rounded(np.array([(lower + upper) / 2]))[0])

    def apply(self, table: Table) -> Categories:
        column = table.quantities(self.column)
        values = self.rounded(column.values.to_numpy(np.float64))
        distinct, place = np.unique(values, return_inverse=True)
        is_whole = ((distinct == np.round(distinct)) & (np.abs(distinct) < 1e15)).all()
        return column.mapped(place, pd.Index(distinct.astype(np.int64) if is_whole else distinct))

    def describe(self) -> str:
        if self.digits is not None:
            return f"{self.column} is rounded to {counted(self.digits, 'significant digit')}."
        return f"{self.column} is rounded to multiples of {spell(self.base)}, but never to 0."


class Noise(MaskStep, frozen=True, kw_only=True, tag="noise"):
    """Each number multiplied by a lognormal factor of mean 1 and standard deviation `sd`."""

    sd: Annotated[float, msgspec.Meta(ge=LEAST_SD, le=MOST_SD)]

    @property
    def log_variance(self) -> float:
        """The variance of the factor's logarithm, whose mean is minus half of it."""
        return math.log1p(self.sd**2)

    @property
    def keeps_expectations(self) -> bool:
        return True

    @property
    def remedy(self) -> str:
        return "Estimate it as a number. For its classes, give total the column in by and cuts."

    def describe(self) -> str:
        return (
            f"{self.column} is multiplied by a random factor{self.sharing}, which has mean 1 and "
            f"standard deviation {self.sd:g}."
        )

    def advice(self) -> str:
        return (
            f"Plain means and totals of {self.column} are unbiased, but its spread is too wide and "
            "slopes on it are too flat. The estimators take the noise out."
        )


class StratumTails(MaskStep, frozen=True, kw_only=True, tag="stratum_tails"):
    """Tail codes for each published level of `by`. `rest` serves the levels that are not listed."""

    by: str
    parts: dict[str, TailCodes]
    rest: TailCodes

    @property
    def names(self) -> tuple[str, ...]:
        return (self.column, self.by)

    @property
    def remedy(self) -> str:
        return "Estimate it as a number. For its classes, give total the column in by and cuts."

    def apply(self, table: Table) -> Categories:
        """The coded column."""
        before = table.quantities(self.column)
        numbers = before.as_numbers()
        for part, rows in self.strata(table):
            numbers[rows] = part.coded(numbers[rows])
        return Categories.of(pd.Series(numbers), before.reasons())

    def strata(self, table: Table) -> list[tuple[TailCodes, Ints]]:
        """Each set of codes with its records."""
        by = table.categories(self.by)
        place = pd.Index(list(self.parts), dtype="str").get_indexer(pd.Index(by.levels))[by.codes]
        ends = np.cumsum(np.bincount(place + 1, minlength=len(self.parts) + 1))
        rows = np.split(np.argsort(place, kind="stable"), ends[:-1])
        return list(zip([self.rest, *self.parts.values()], rows, strict=True))

    def describe(self) -> str:
        parts = [self.rest, *self.parts.values()]
        has_means = any(p.top_mean is not None or p.bottom_mean is not None for p in parts)
        return (
            f"Values of {self.column} beyond the limits for their {self.by} are given as "
            f"{'the mean of their tail' if has_means else 'the limit'}."
        )

    def advice(self) -> str:
        return (
            f"The estimators draw {self.column} within its coded tails, to their published means."
        )

    def tables(self) -> dict[str, pd.DataFrame]:
        rows = {
            name: {
                "bottom": part.bottom,
                "mean below": part.means.get("bottom", part.bottom_mean),
                "top": part.top,
                "mean above": part.means.get("top", part.top_mean),
            }
            for name, part in [*self.parts.items(), ("(any other)", self.rest)]
        }
        frame = pd.DataFrame.from_dict(rows, orient="index", dtype=np.float64)
        return {f"Limits of {self.column}": frame.dropna(axis=1, how="all").rename_axis(self.by)}
