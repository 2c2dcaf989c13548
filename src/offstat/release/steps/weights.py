"""Records of changes that stop a survey weight from undoing the other steps."""

import numpy as np

from offstat.core.arrays import Flags
from offstat.core.errors import listing
from offstat.io.codebook import Blank
from offstat.io.table import Table
from offstat.release.steps.base import ColumnStep


class MeanWeights(ColumnStep, frozen=True, kw_only=True, tag="mean_weights"):
    """Weights averaged among rows with the same published `keys`, so as not to reveal `hides`.

    Unless `everywhere`, only rows with a suppressed key are changed. With
    `adjustment_only`, what was averaged is the ratio to an unpublished design weight. With
    `household`, whole households of one size are averaged, if they have a blank in `hides`.
    """

    keys: tuple[str, ...]
    hides: tuple[str, ...]
    everywhere: bool
    adjustment_only: bool
    household: str | None = None

    @property
    def names(self) -> tuple[str, ...]:
        return (self.column, *self.keys, *(self.hides if self.household else ()))

    def rows(self, table: Table) -> Flags:
        """The records whose weight is averaged."""
        averaged = np.full(len(table), self.everywhere)
        for key in self.keys if self.household is None else self.hides:
            averaged |= table.categories(key).is_blank(Blank.SUPPRESSED)
        if self.household is None:
            return averaged
        homes = table.groups(self.household).codes
        return np.asarray(np.bincount(homes, averaged)[homes] > 0)

    def describe(self) -> str:
        rows = "households of one size" if self.household else "rows"
        rows = rows if self.everywhere else f"the affected {rows}"
        what = "its adjustment to the design weight" if self.adjustment_only else "it"
        return (
            f"The weight {self.column} would have revealed {listing(self.hides)}, so {what} is "
            f"averaged among {rows} with the same keys."
        )

    def advice(self) -> str:
        return f"Use {self.column} as the weight. Its total is kept."


class RoundedWeights(ColumnStep, frozen=True, kw_only=True, tag="rounded_weights"):
    """Weights averaged within narrow bands, so that they do not mark out households."""

    def describe(self) -> str:
        return (
            f"The weight {self.column} would have shown who lives together, so each weight is "
            "replaced by the mean of those near it."
        )

    def advice(self) -> str:
        return f"Use {self.column} as the weight. Its total is kept."
