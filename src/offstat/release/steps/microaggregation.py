"""The record of a microaggregation, with the scatter that lets analysts undo its bias."""

from typing import Literal, TypeAlias

import msgspec
import pandas as pd

from offstat.core.errors import listing
from offstat.release.steps.base import Step

Centre: TypeAlias = Literal["mean", "median"]
Guard: TypeAlias = Literal["guarded", "all", "none"]

JITTER = 0.005
"""The most that a weighted mean is jittered, as a share of its group's mean absolute deviation."""


class Term(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A published column's number or, with `level`, the indicator of one of its levels."""

    column: str
    level: str | None = None


class Scatter(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Weighted sums over the unflagged records that have just these `columns` of the step's.

    With r the true values less the published ones, `within` is the sum of r r'. `cross` is the sum
    of z r', with one row for z = 1, one for each of `columns` as published, and one for each term.
    An entry that would disclose too much is None.
    """

    columns: tuple[str, ...]
    terms: tuple[Term, ...]
    within: tuple[tuple[float, ...], ...]
    cross: tuple[tuple[float | None, ...], ...]

    def __post_init__(self) -> None:
        width = len(self.columns)
        heights = (len(self.within), len(self.cross)) == (width, 1 + width + len(self.terms))
        if not heights or any(len(row) != width for row in (*self.within, *self.cross)):
            raise ValueError("a scatter's matrices do not fit its columns and terms")


class Rest(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One column's weighted sums of r and its square, over unflagged records in no `Scatter`."""

    total: float
    squares: float


class Cover(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The other columns whose levels, and those whose numbers, a column's sums are against."""

    levels: tuple[str, ...]
    numbers: tuple[str, ...]


class Microaggregation(Step, frozen=True, kw_only=True, tag="microaggregation"):
    """Numbers replaced by the `centre` of a group of k or more similar records.

    `flag` names the column that marks groups left out of the scatters, if any are. `weight` is the
    weight in the scatters' sums, under which the published totals are the true ones if
    `keeps_totals`. `covers` has the columns that the scatters reach nearly all values of. With
    `household`, k counts households. If it `keeps_signs`, zeros are as they were, and no group
    mixes signs.
    """

    columns: tuple[str, ...]
    k: int
    method: str
    criterion: str
    centre: Centre
    strata: tuple[str, ...] = ()
    household: str | None = None
    keeps_signs: bool = False
    guard: Guard
    flag: str | None = None
    weight: str | None = None
    keeps_totals: bool = False
    scatters: tuple[Scatter, ...] = ()
    rest: dict[str, Rest] = {}
    covers: dict[str, Cover] = {}

    @property
    def changes(self) -> tuple[str, ...]:
        return self.columns

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.columns, *self.strata, *filter(None, [self.flag]))

    @property
    def remedy(self) -> str:
        return "Only its means, by one column's groups, and linear regressions can be estimated."

    def describe(self) -> str:
        within = f" with the same {listing(self.strata)}" if self.strata else ""
        text = (
            f"Each value of {listing(self.columns)} is the {self.centre} of a group of at least "
            f"{self.k} similar {'households' if self.household else 'records'}{within}."
        )
        if self.keeps_signs:
            text += " Zeros and signs are as they were."
        if self.flag:
            text += f" The scatter leaves out groups that it would expose, marked by {self.flag}."
        return text

    def advice(self) -> str:
        if not (self.scatters or self.rest):
            return f"No correction exists for {listing(self.columns)}: variances are understated."
        return (
            f"Plain variances and regressions of {listing(self.columns)} are biased. mean and "
            "regress restore means and linear regressions from the scatter within groups. "
            "Quantiles, logarithms, interactions and logistic models cannot be recovered."
        )

    def tables(self) -> dict[str, pd.DataFrame]:
        return {
            f"Scatter within groups of {listing(part.columns, 3)}": pd.DataFrame(
                part.within, pd.Index(part.columns, name="column"), list(part.columns)
            )
            for part in self.scatters
        }
