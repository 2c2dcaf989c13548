"""The areas and clusters of the rows, and which effects the data can tell apart."""

from dataclasses import dataclass
from typing import Any, Literal, Self, TypeAlias

import numpy as np
import pandas as pd

from offstat.core.arrays import Ints
from offstat.core.checks import which_rows
from offstat.core.errors import InputError, counted, listing
from offstat.io.neighbours import Neighbours, NeighboursLike, as_neighbours
from offstat.io.table import Table
from offstat.models.geoadditive.effects import Effect, independent, structured

Spatial: TypeAlias = Literal["both", "structured", "unstructured"]

STRAY = 1 / 200
"""The share of areas that may be presumed to be islands."""


@dataclass(frozen=True, eq=False)
class Groups:
    """A column of areas or clusters: every code, and each row's place among them.

    `labels` are the codes for the result: numbers if the data's are, so that the two can be joined.
    """

    column: str
    codes: "pd.Index[str]"
    places: Ints
    labels: "pd.Index[Any]"

    @classmethod
    def of(cls, table: Table, column: str) -> Self:
        """The groups that the rows hold."""
        found = table.groups(column)
        if found.size < 2:
            raise InputError(f"Column {column!r} has only one group. Leave it out.")
        codes = pd.Index(found.levels, dtype="str")
        labels = found.values if found.is_numeric else codes
        return cls(column, codes, found.codes.astype(np.int64), labels.rename(column))

    @classmethod
    def of_rows(cls, rows: int) -> Self:
        """Each row by itself, numbered from 1, under a name that no column has."""
        numbers = pd.RangeIndex(1, rows + 1, name="row")
        return cls("\0row", numbers.astype("str"), np.arange(rows), numbers)

    @property
    def counts(self) -> Ints:
        """The rows in each."""
        return np.bincount(self.places, minlength=len(self.codes))

    def find(self, table: Table, *, allow_new: bool) -> Ints:
        """The places of other rows, with -1 for a group that is new."""
        found = table.groups(self.column)
        places = self.codes.get_indexer(pd.Index(found.levels)).astype(np.int64)[found.codes]
        if not allow_new and (places < 0).any():
            raise InputError(
                f"Column {self.column!r} has areas that are not in the fit, in "
                f"{which_rows(places < 0)}. Correct the codes, or fit on a map that has them."
            )
        return places


@dataclass(frozen=True, eq=False)
class Geography:
    """The areas, their map and the clusters, as far as the model has them."""

    areas: Groups | None
    map: Neighbours | None
    clusters: Groups | None
    doubts: tuple[str, ...] = ()

    @classmethod
    def of(
        cls,
        table: Table,
        area: str | None,
        neighbours: NeighboursLike | None,
        cluster: str | None,
        add_islands: bool | None,
    ) -> Self:
        """Put the rows on the map."""
        clusters = None if cluster is None else Groups.of(table, cluster)
        if area is None and neighbours is not None:
            raise InputError("neighbours needs area, the column of the areas' codes.")
        if area is None or neighbours is None:
            return cls(None if area is None else Groups.of(table, area), None, clusters)
        found, places, doubts = _located(neighbours, table, area, add_islands)
        if not np.ptp(places):
            raise InputError(f"Column {area!r} has only one area. Leave it out.")
        labels: pd.Index[Any] = found.areas
        if table.groups(area).is_numeric and labels.str.fullmatch(r"0|-?[1-9][0-9]{0,14}").all():
            labels, order = labels.astype(np.int64).sort_values(return_indexer=True)
            found, places = found.reordered(order), np.argsort(order)[places]
        return cls(Groups(area, found.areas, places, labels.rename(area)), found, clusters, doubts)

    def effects(
        self, spatial: Spatial | None, *, need_repeats: bool, scale_parts: bool
    ) -> tuple[list[Effect], list[str]]:
        """The effects to fit, and why any is left out.

        With `need_repeats`, an effect for each single row cannot be told from the row's own error.
        """
        effects, notes, areas, clusters = [], [], self.areas, self.clusters
        has_borders = self.map is not None and not self.map.graph.islands.all()
        if spatial and (areas is None or (spatial != "unstructured" and not has_borders)):
            raise InputError(f"spatial={spatial!r} needs area, and neighbours that share borders.")
        if self.map is not None and not has_borders and not spatial:
            raise InputError("No two areas of the map are neighbours. Leave neighbours out.")
        if areas is not None:
            if self.map is not None and spatial != "unstructured":
                effects.append(structured(self.map.graph, areas.places, scale_parts=scale_parts))
            if spatial != "structured" and need_repeats and areas.counts.max() == 1:
                if not effects:
                    raise InputError(
                        "With one row an area, an unstructured effect is the row's own error. "
                        "Give neighbours for a structured one, or leave area out."
                    )
                notes.append(
                    "With one row an area, the unstructured effect cannot be told from the row's "
                    "own error, so it is left out."
                )
            elif spatial != "structured":
                effects.append(independent("unstructured", areas.places, len(areas.codes)))
        if clusters is not None:
            is_unstructured = any(effect.name == "unstructured" for effect in effects)
            if need_repeats and clusters.counts.max() == 1:
                notes.append("Every cluster is one row, so there is no cluster effect to fit.")
            elif is_unstructured and areas is not None and _are_alike(areas, clusters):
                notes.append("The clusters are the areas, so theirs is the unstructured effect.")
            else:
                effects.append(independent("cluster", clusters.places, len(clusters.codes)))
        return effects, notes

    def describe(self) -> list[str]:
        """The map's parts, its islands, its areas without rows, and clusters that cross areas."""
        notes = []
        if (
            self.areas
            and self.clusters
            and _pairs(self.areas, self.clusters) > len(self.clusters.codes)
        ):
            notes.append("Some clusters lie in several areas, and have one effect in all of them.")
        if self.map is None or self.areas is None:
            return notes
        graph, codes = self.map.graph, self.areas.codes
        sizes = [f"{x:,}" for x in np.sort(np.bincount(graph.components()))[::-1] if x > 1]
        if len(sizes) > 1:
            notes.append(
                f"The map has {len(sizes)} separate parts, of {listing(sizes)} areas. The "
                "structured effect sums to zero in each."
            )
        if graph.islands.any():
            notes.append(
                f"The map has {counted(graph.islands.sum(), 'island')}, with an independent "
                f"structured effect: {listing(codes[graph.islands])}."
            )
        if (is_empty := self.areas.counts == 0).any():
            notes.append(
                f"The model alone predicts the {counted(is_empty.sum(), 'area')} without rows: "
                f"{listing(codes[is_empty])}."
            )
        return notes


def _located(
    neighbours: NeighboursLike, table: Table, area: str, add_islands: bool | None
) -> tuple[Neighbours, Ints, tuple[str, ...]]:
    """The map, each row's place on it, and a warning of any islands that were presumed."""
    try:
        return *as_neighbours(neighbours, table, area, add_islands=bool(add_islands)), ()
    except InputError as error:
        if add_islands is not None:
            raise
        found, places = as_neighbours(neighbours, table, area, add_islands=True)
        if not _are_islands(found, places):
            raise InputError(f"{error} If all are islands, give add_islands.") from None
    doubt = (
        f"Areas that are in no pair of neighbours are taken as islands: "
        f"{listing(found.areas[found.graph.islands])}. Check them, and confirm with add_islands."
    )
    return found, places, (doubt,)


def _are_islands(found: Neighbours, places: Ints) -> bool:
    """Whether the data show that the areas without pairs are no slips.

    Most programs leave islands out of a table of pairs. Where every area has equally many rows, a
    mistyped code would leave the right one short. A row of totals has a code such as 0, 999 or
    "All", which lies beyond the others. One of subtotals, or of a region's unknown areas, has a
    code that ends in 00 or 99, or a name, which only its reader can tell from an island's.
    """
    is_island, counts = found.graph.islands, np.bincount(places, minlength=len(found.areas))
    in_order = sorted(zip(map(len, found.areas), found.areas, is_island, strict=True))
    is_beyond = in_order[0][-1] or in_order[-1][-1]
    are_plain = found.areas[is_island].str.fullmatch(r"[A-Z]{0,3}[\d.-]*\d(?<!00|99)").all()
    return bool(is_island.mean() <= STRAY and are_plain and not np.ptp(counts) and not is_beyond)


def _pairs(a: Groups, b: Groups) -> int:
    return np.unique(a.places * len(b.codes) + b.places).size


def _are_alike(a: Groups, b: Groups) -> bool:
    return bool(_pairs(a, b) == np.count_nonzero(a.counts) == len(b.codes))
