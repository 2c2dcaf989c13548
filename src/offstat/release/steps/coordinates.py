"""The record of coordinates that were rounded to a grid."""

from typing import Annotated, Literal, TypeAlias

import msgspec

from offstat.core.errors import counted
from offstat.io.categories import spell
from offstat.release.steps.base import Step
from offstat.release.steps.suppression import Count

Anchor: TypeAlias = Literal["centre", "corner"]
Side: TypeAlias = Annotated[float, msgspec.Meta(ge=1e-12, le=1e12)]
Index: TypeAlias = Annotated[int, msgspec.Meta(ge=-(2**40), le=2**40)]
Pool: TypeAlias = tuple[Annotated[int, msgspec.Meta(ge=1, le=20)], Index, Index, Count]


class RoundedCoordinates(Step, frozen=True, kw_only=True, tag="rounded_coordinates"):
    """Points given as the centre or lower left corner of their cell, a multiple of `grid`.

    Every published cell has `k` holders: households if there is a `household`, else distinct
    points. The coordinates of the `blanks` records in other cells are suppressed.

    A pool (level, i, j, records) counts the suppressed records of a square of 2^level cells a side,
    whose first cell is 2^level (i, j), but for those that a smaller pool counts.
    """

    x: str
    y: str
    grid: tuple[Side, Side]
    anchor: Anchor = "centre"
    k: Count
    household: str | None = None
    crs: Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z]+:\w+$")] | None = None
    in_degrees: bool = False
    blanks: Count = 0
    pools: tuple[Pool, ...] = ()

    @property
    def changes(self) -> tuple[str, ...]:
        return (self.x, self.y)

    @property
    def remedy(self) -> str:
        return "Use density, whose totals are for any areas; or release.data for a naive answer."

    def describe(self) -> str:
        place = "centre" if self.anchor == "centre" else "lower left corner"
        text = (
            f"{self.x} and {self.y} give the {place} of a cell of {spell(self.grid[0])} by "
            f"{spell(self.grid[1])}{f' in {self.crs}' if self.crs else ''}."
        )
        if self.k > 1:
            holders = "households" if self.household else "different locations"
            text += f" Each published cell holds at least {self.k} {holders}."
        if self.blanks:
            text += f" To that end, the coordinates of {counted(self.blanks, 'record')} are blank."
        return text

    def advice(self) -> str:
        text = f"A plain kernel estimate from {self.x} and {self.y} has a spike in each cell. "
        if self.blanks:
            text += "Leaving out the suppressed records empties the countryside. "
        return text + "density corrects the map."
