"""The record of merged areas: the map, and the variances that their totals alone would lose."""

from typing import Annotated, Literal, TypeAlias

import msgspec
import pandas as pd

from offstat.core.errors import counted, listing
from offstat.release.steps.base import Step

MERGED_AREA, RECORDS = "merged_area", "records"

Share: TypeAlias = Annotated[float, msgspec.Meta(ge=0, le=1)]
Positive: TypeAlias = Annotated[int, msgspec.Meta(ge=1)]


class Dominance(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The limits on the largest respondents, if the office chose to state them."""

    p: Share
    two_largest: Share
    margin: Share


class MergedAreas(Step, frozen=True, kw_only=True, tag="merged_areas"):
    """Records replaced by their number and the totals of `columns` in each merged area.

    Merged area i + 1 is made of `members[i]`. `withheld` areas are in none, and in no other figure
    either. With `weight`, the totals are weighted, and that column holds the sum of the weights.

    `covariance` is that of the grand totals under the design, with `freedom` degrees of freedom.
    Its first row is for the number of records, or the sum of their weights. An entry that would
    disclose too much is None. If it `is_simple`, the records are a simple random sample, out of
    `population` if that is given. `indicators` are the columns of noughts and ones.
    """

    columns: tuple[str, ...]
    method: Literal["search", "greedy", "linear"]
    n: Positive
    dominance: Dominance | None = None
    weight: str | None = None
    is_simple: bool
    population: Positive | None = None
    freedom: Positive
    covariance: tuple[tuple[float | None, ...], ...]
    members: tuple[tuple[str, ...], ...]
    withheld: tuple[str, ...] = ()
    indicators: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if {len(self.covariance), *map(len, self.covariance)} != {1 + len(self.columns)}:
            raise ValueError("the covariance of merged areas does not fit their columns")

    @property
    def changes(self) -> tuple[str, ...]:
        return (MERGED_AREA, RECORDS, *filter(None, [self.weight]), *self.columns)

    @property
    def remedy(self) -> str:
        return "Its rows are totals of merged areas: use area_estimates, mean, ratio or total."

    @property
    def areas(self) -> pd.DataFrame:
        """Every area on the map, and the merged area that it is in."""
        merged = {area: i for i, members in enumerate(self.members, 1) for area in members}
        areas = pd.array(sorted([*merged, *self.withheld]), "str")
        numbers = pd.array([merged.get(area) for area in areas], "Int64")
        return pd.DataFrame({"area": areas, MERGED_AREA: numbers})

    def describe(self) -> str:
        text = (
            f"Areas were merged with their neighbours until each total of {listing(self.columns)} "
            f"had at least {self.n} respondents"
        )
        if (limits := self.dominance) is None:
            text += ". Any limit on the largest respondents' shares is not published."
        else:
            clauses = {
                f"the largest holds at most {100 * limits.p:g}%": limits.p < 1,
                f"the two largest hold at most {100 * limits.two_largest:g}%": limits.two_largest
                < 1,
                f"all but the two largest hold at least {100 * limits.margin:g}% of what the "
                "largest does": limits.margin > 0,
            }
            stated = listing(clause for clause, applies in clauses.items() if applies)
            text += f", of whom {stated}." if stated else "."
        if self.withheld:
            text += f" Nothing is published of {counted(len(self.withheld), 'area')}."
        return text

    def advice(self) -> str:
        return (
            "A row is a merged area, not a record, so a plain mean or variance of the rows is "
            "wrong. mean, ratio and total give the whole sample's figures with their intervals, "
            "and area_estimates adds each merged area's."
        )

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"areas": self.areas}
