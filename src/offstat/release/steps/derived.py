"""The record of a column that was recomputed from protected ones."""

from itertools import pairwise

import numpy as np
import pandas as pd

from offstat.core.arrays import Floats
from offstat.core.errors import listing
from offstat.release.steps.base import ColumnStep


class Derived(ColumnStep, frozen=True, kw_only=True, tag="derived"):
    """A column that follows from its `sources` by `rule`, after their protection as before it.

    Adding `shifts` to the published values, in straight lines between the `knots`, gives them the
    original distribution; no one record gets its own value back. `is_unbiased` says that each value
    is right on average as it stands. If `is_dominated`, the shifts leave out what would have
    disclosed a record.
    """

    rule: str
    sources: tuple[str, ...]
    is_changed: bool = True
    is_unbiased: bool = False
    is_dominated: bool = False
    knots: tuple[float, ...] = ()
    shifts: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        if len(self.knots) != len(self.shifts) or any(a >= b for a, b in pairwise(self.knots)):
            raise ValueError("a derived column needs rising knots, each with a shift")

    @property
    def changes(self) -> tuple[str, ...]:
        return (self.column,) if self.is_changed else ()

    @property
    def names(self) -> tuple[str, ...]:
        return (self.column,)

    @property
    def remedy(self) -> str:
        return "Estimate it as a number, with mean, quantile, poverty_rate or regress."

    def reshaped(self, values: Floats) -> Floats:
        """Published values, moved to the original distribution. Zeros and signs stay."""
        if not self.knots:
            return values
        moved = values + np.interp(values, self.knots, self.shifts)
        return np.where(moved * values > 0, moved, values)

    def describe(self) -> str:
        return (
            f"{self.column} is recomputed from the published {listing(self.sources, 4)}, "
            f"as {self.rule}."
        )

    def advice(self) -> str:
        return (
            f"The protection of its sources changes the spread of {self.column}. The estimators "
            "restore its distribution, and widen the intervals of groups and regressions."
        )

    def tables(self) -> dict[str, pd.DataFrame]:
        frame = pd.DataFrame({"published value": self.knots, "shift": self.shifts})
        return (
            {f"Shifts that restore the distribution of {self.column}": frame} if self.knots else {}
        )
