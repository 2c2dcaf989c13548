"""The map that is merged: its added links, what an earlier release fixed, and the new polygons."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from offstat.core.arrays import Ints
from offstat.core.checks import require_list
from offstat.core.errors import InputError, unknown
from offstat.io.categories import spell
from offstat.io.neighbours import Neighbours, dissolved
from offstat.io.shapes import Shapes
from offstat.io.table import Table
from offstat.release.steps.areas import MERGED_AREA, MergedAreas
from offstat.stats.graphs import Graph


class Geography(NamedTuple):
    """`pairs` of areas are adjacent. The search moves `units`: areas, or earlier merged ones."""

    map: Neighbours
    pairs: Ints
    units: Ints
    """By area; -1 for one that was withheld before."""

    @classmethod
    def of(
        cls, found: Neighbours, links: Sequence[Sequence[str]], earlier: MergedAreas | None
    ) -> Self:
        """Check the arguments."""
        pairs = [np.column_stack(found.graph.pairs()), _linked(found.areas, links)]
        units = np.arange(len(found.areas))
        if earlier is not None:
            units = _earlier_units(found.areas, earlier)
            order = np.argsort(units, kind="stable")
            chain = np.column_stack([order[:-1], order[1:]])
            pairs.append(chain[np.diff(units[order]) == 0])  # they may have needed links too
        return cls(found, np.vstack(pairs), units)

    @property
    def graph(self) -> Graph:
        """The borders between units."""
        ends = self.units[self.pairs]
        return Graph.from_pairs(self.units.max() + 1, *ends[(ends >= 0).all(axis=1)].T)

    def numbered(self, roots: Ints) -> Ints:
        """Each area's merged area, from 0 in the order of the codes; -1 if its unit has no root."""
        of_area = np.append(roots, -1)[self.units]
        return pd.factorize(np.where(of_area < 0, np.nan, of_area))[0].astype(np.int64)

    def members(self, merged: Ints) -> list[tuple[str, ...]]:
        """The codes of the withheld areas, and then those of each merged area."""
        lists: list[list[str]] = [[] for _ in range(merged.max() + 2)]
        for code, number in zip(self.map.areas.tolist(), merged.tolist(), strict=True):
            lists[number + 1].append(code)
        return list(map(tuple, lists))

    def shapes(self, merged: Ints) -> Shapes | None:
        """A polygon for each merged area, and one with no number for all that is withheld."""
        if self.map.shapes is None:
            return None
        numbers, groups = np.unique(merged, return_inverse=True)
        frame = pd.DataFrame({MERGED_AREA: numbers + 1}, dtype="Int64").replace(0, pd.NA)
        geometry = dissolved(self.map.shapes.geometry, groups)
        return replace(self.map.shapes, table=Table.of(frame), geometry=geometry)


def _linked(areas: "pd.Index[str]", links: Sequence[Sequence[str]]) -> Ints:
    listed = require_list("links", links)
    if listed and all(isinstance(item, str) for item in listed):
        listed = [listed]
    pairs = [[spell(code) for code in require_list("A link", link)] for link in listed]
    if any(len(pair) != 2 for pair in pairs):
        raise InputError("Each of links must be a pair of areas, such as an island and its port.")
    for code in (code for pair in pairs for code in pair if code not in areas):
        raise unknown("area", code, areas)
    return np.array([[areas.get_loc(code) for code in pair] for pair in pairs], int).reshape(-1, 2)


def _earlier_units(areas: "pd.Index[str]", earlier: MergedAreas) -> Ints:
    before = earlier.areas
    if before["area"].tolist() != areas.tolist():
        raise InputError("The earlier release has other areas than this map. Give the same map.")
    return pd.factorize(before[MERGED_AREA], sort=True)[0].astype(np.int64)
