"""The record of a calibration, with the margins that estimates then need."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence
from typing import Annotated

import msgspec
import numpy as np
import pandas as pd

from offstat.core.arrays import Flags, Floats
from offstat.core.deferred import sparse
from offstat.core.errors import listing
from offstat.io.codebook import Blank
from offstat.io.table import Table
from offstat.release.steps.base import MaskStep
from offstat.release.steps.recoding import band_edges

SLACK = 1e-4
"""How far a margin may be missed, since published totals are rounded and need not quite agree."""


class Side(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """One column of a margin. A class is a level, or a band that holds numbers or narrower bands.

    `blanks` shares each kind of blank out among the classes. One that it omits counts in none.
    """

    column: str
    classes: tuple[str, ...]
    blanks: dict[str, tuple[float, ...]] = {}

    def __post_init__(self) -> None:
        if any(len(shares) != len(self.classes) for shares in self.blanks.values()):
            raise ValueError("a margin's blanks need one share for each class")

    def parts(self, levels: Sequence[str]) -> Floats:
        """Each level's part in each class."""
        parts, bands = np.zeros((len(levels), len(self.classes))), [*map(_ends, self.classes)]
        for level, row in zip(levels, parts, strict=True):
            if level in self.classes:
                row[self.classes.index(level)] = 1
            elif level in self.blanks:
                row[:] = self.blanks[level]
            else:
                low, high = _ends(level)
                row[:] = [a <= low < b and high <= b for a, b in bands]
        return parts


class Margin(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The totals of a table, whose last side changes fastest: of records, or `of_households`."""

    sides: tuple[Side, ...]
    totals: tuple[Annotated[float, msgspec.Meta(ge=0)], ...]
    of_households: bool = False

    def __post_init__(self) -> None:
        if not self.sides or len(self.totals) != math.prod(len(s.classes) for s in self.sides):
            raise ValueError("a margin needs one total for each cell")

    @property
    def name(self) -> str:
        """Its columns."""
        return " by ".join(side.column for side in self.sides)

    def parts(self, table: Table) -> sparse.csr_array:
        """Each record's part in each cell."""
        cell, spread = np.zeros(len(table), np.int64), sparse.csr_array(np.ones((1, 1)))
        for side in self.sides:
            column = table.categories(side.column)
            cell = cell * column.size + column.codes
            spread = sparse.kron(spread, sparse.csr_array(side.parts(column.levels)), format="csr")
        return sparse.csr_array(spread[cell])


class Calibration(MaskStep, frozen=True, kw_only=True, tag="calibration"):
    """The weight raked to the `margins`: multiplied by exp(`parts` @ `exponents`).

    Before that it was averaged among the records, or households, with a suppressed value in one of
    the `averaged` columns. So it follows from what is published, and says nothing of a blank.
    """

    margins: tuple[Margin, ...]
    exponents: tuple[float, ...] = ()
    averaged: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not self.margins or len(self.exponents) not in (0, self.totals.size):
            raise ValueError("a calibration needs margins, and one exponent for each total")
        if self.household is None and any(margin.of_households for margin in self.margins):
            raise ValueError("a margin of households needs the household column")

    @property
    def names(self) -> tuple[str, ...]:
        sides = (side.column for margin in self.margins for side in margin.sides)
        return (self.column, *sides, *self.averaged, *filter(None, [self.household]))

    @property
    def totals(self) -> Floats:
        """Of all the margins in turn."""
        return np.concatenate([margin.totals for margin in self.margins])

    def parts(self, table: Table) -> sparse.csr_array:
        """Each record's part in each total. A household's members share theirs out equally."""
        parts = [margin.parts(table) for margin in self.margins]
        if self.household is None:
            return sparse.hstack(parts, format="csr")
        home = table.groups(self.household).codes
        each = 1 / np.bincount(home)[home][:, None]
        parts = [
            x * each if m.of_households else x for x, m in zip(parts, self.margins, strict=True)
        ]
        members = sparse.csr_array((np.ones(home.size), (home, np.arange(home.size))))
        return sparse.csr_array((members @ sparse.hstack(parts, format="csr"))[home] * each)

    def rows(self, table: Table) -> Flags:
        """The records whose weight was averaged."""
        blank = np.zeros(len(table), np.bool_)
        for name in self.averaged:
            blank |= table.categories(name).is_blank(Blank.SUPPRESSED)
        if self.household is None:
            return blank
        home = table.groups(self.household).codes
        return np.asarray(np.bincount(home, blank)[home] > 0)

    def describe(self) -> str:
        text = (
            f"The weights in {self.column} are calibrated to the totals of "
            f"{listing(margin.name for margin in self.margins)} as published{self.sharing}."
        )
        if self.averaged:
            text += f" Where {listing(self.averaged)} is suppressed, they were first averaged."
        return text

    def advice(self) -> str:
        return (
            f"The estimators allow for the margins of {self.column}, which makes totals more "
            "precise. A blank counts towards them in published shares."
        )

    def tables(self) -> dict[str, pd.DataFrame]:
        tables = {}
        for margin in self.margins:
            cells = pd.MultiIndex.from_product(
                [side.classes for side in margin.sides], names=[s.column for s in margin.sides]
            )
            what = "Households" if margin.of_households else "Population"
            tables[f"{what} by {margin.name}"] = pd.DataFrame({"total": margin.totals}, cells)
        return tables


def _ends(level: str) -> tuple[float, float]:
    """Of a band or a number; NaN for other text."""
    with contextlib.suppress(ValueError):
        return band_edges(level) if level.endswith(")") else (float(level), float(level))
    return math.nan, math.nan
