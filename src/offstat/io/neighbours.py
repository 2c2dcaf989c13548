"""The `neighbours` argument: a table of pairs of areas, or polygons."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from offstat.core.arrays import Flags, Ints
from offstat.core.checks import which_rows
from offstat.core.errors import InputError
from offstat.io.categories import Categories
from offstat.io.files import TableLike, read_table
from offstat.io.layers import as_shapes, holds_shapes
from offstat.io.shapes import Geometries, Shapes, geos
from offstat.io.table import Table
from offstat.stats.graphs import Graph

NeighboursLike: TypeAlias = TableLike | Shapes

GAP, SHORTEST_BORDER = 0.001, 0.01
"""Two polygons are neighbours if they lie within GAP of each other along SHORTEST_BORDER, both as
shares of the smaller one's width, or share an edge exactly. A common corner is not enough."""


@dataclass(frozen=True, eq=False)
class Neighbours:
    """Every area on a map, with or without records. It is read in the order of codes as text."""

    areas: "pd.Index[str]"
    graph: Graph
    shapes: Shapes | None
    """One polygon an area, in the same order, if the map has polygons."""
    origins: tuple[Path, ...]

    def reordered(self, order: Ints) -> "Neighbours":
        """The same map, with the areas at these places first to last."""
        graph = Graph.from_pairs(order.size, *np.argsort(order)[np.array(self.graph.pairs())])
        if (shapes := self.shapes) is not None:
            table = shapes.table.rows(order)
            table = replace(table, frame=table.frame.reset_index(drop=True))
            shapes = replace(shapes, table=table, geometry=shapes.geometry[order])
        return Neighbours(self.areas[order], graph, shapes, self.origins)


def as_neighbours(
    neighbours: NeighboursLike, table: Table, area: str, *, add_islands: bool = False
) -> tuple[Neighbours, Ints]:
    """The map, and the place on it of each record of `table`, whose column `area` has the codes.

    With `add_islands`, an area that a table of pairs lacks is an island and not an error,
    unless it is a listed one in another spelling.
    """
    wanted = table.groups(area)
    if holds_shapes(neighbours):
        found = _from_polygons(as_shapes(neighbours), area, wanted)
    else:
        assert not isinstance(neighbours, Shapes)
        found = _from_pairs(read_table(neighbours), wanted.levels if add_islands else [])
    places = found.areas.get_indexer(pd.Index(wanted.levels)).astype(np.int64)
    if (places < 0).any():
        raise _absent(found, area, wanted, places < 0)
    return found, places[wanted.codes]


def borders(geometry: Geometries) -> Graph:
    """Which of these valid polygons share a border, or overlap."""
    shapely, size = geos(), len(geometry)
    sharing = _sharing_an_edge(geometry)
    # A map that was rounded or simplified also has borders with no edge in common.
    width = np.sqrt(shapely.area(geometry))
    reach = shapely.bounds(geometry) + GAP * np.outer(width, [-1, -1, 1, 1])
    a, b = shapely.STRtree(geometry).query(shapely.box(*reach.T))
    known = np.isin(np.minimum(a, b) * size + np.maximum(a, b), sharing[0] * size + sharing[1])
    in_doubt = ~known & ((width[a] < width[b]) | ((width[a] == width[b]) & (a < b)))
    a, b = a[in_doubt], b[in_doubt]
    close = shapely.dwithin(geometry[a], geometry[b], GAP * width[a])
    a, b = a[close], b[close]
    nearby = shapely.intersection(geometry[b], shapely.box(*reach[a].T))
    widened = shapely.buffer(nearby, GAP * width[a], quad_segs=2)
    border = shapely.length(shapely.intersection(shapely.boundary(geometry[a]), widened))
    long = border > SHORTEST_BORDER * width[a]
    return Graph.from_pairs(size, np.append(sharing[0], a[long]), np.append(sharing[1], b[long]))


def dissolved(geometry: Geometries, groups: Ints) -> Geometries:
    """One polygon for each group, numbered from 0."""
    order = np.argsort(groups, kind="stable")
    members = np.split(geometry[order], np.flatnonzero(np.diff(groups[order])) + 1)
    return np.array([x[0] if len(x) == 1 else geos().union_all(x) for x in members], object)


def _sharing_an_edge(geometry: Geometries) -> tuple[Ints, Ints]:
    shapely = geos()
    parts, owner = shapely.get_parts(geometry, return_index=True)
    rings, part = shapely.get_rings(parts, return_index=True)
    points, ring = shapely.get_coordinates(rings, return_index=True)
    vertex = pd.factorize(points[:, 0] + 1j * points[:, 1])[0]
    start = np.flatnonzero((ring[1:] == ring[:-1]) & (vertex[1:] != vertex[:-1]))
    ends = vertex[start], vertex[start + 1]
    edge = np.minimum(*ends) * len(points) + np.maximum(*ends)
    order = np.argsort(edge, kind="stable")
    owners, twice = owner[part[ring[start[order]]]], np.diff(edge[order]) == 0
    return Graph.from_pairs(len(geometry), owners[:-1][twice], owners[1:][twice]).pairs()


def _from_polygons(shapes: Shapes, area: str, wanted: Categories) -> Neighbours:
    codes = shapes.table.groups(_code_column(shapes.table, area, wanted))
    areas = pd.Index(sorted(codes.levels), dtype="str")
    groups = areas.get_indexer(pd.Index(codes.levels)).astype(np.int64)[codes.codes]
    geometry = dissolved(shapes.geometry, groups)
    origins = shapes.table.origins
    table = replace(Table.of(pd.DataFrame({area: areas})), origins=origins)
    return Neighbours(areas, borders(geometry), Shapes(table, geometry, shapes.crs), origins)


def _code_column(table: Table, area: str, wanted: Categories) -> str:
    """The map's column of that name, its only column, or the only one of text with these codes."""
    names = list(table.frame.columns)
    if len(names) == 1:
        return names[0]
    try:
        return table.find(area)
    except InputError:
        texts = [name for name in names if table.variable(name).kind != "number"]
    # Numbers are left out, as a column of row numbers would match small codes by chance.
    fitting = [x for x in texts if not set(wanted.levels).isdisjoint(table.categories(x).levels)]
    if len(fitting) != 1:
        raise InputError(
            f"The map has no column {area!r}. Give that name to its column of the areas' codes."
        )
    return fitting[0]


def _from_pairs(table: Table, more: list[str]) -> Neighbours:
    if table.frame.shape[1] != 2:
        raise InputError(
            "A table of neighbours has two columns, and a row for each pair of areas. "
            f"This one has {table.frame.shape[1]}: keep only the two."
        )
    first, second = table.groups(table.frame.columns[0]), table.categories(table.frame.columns[1])
    listed = {*first.levels, *second.value_levels}
    spellings = {code.lstrip("0").casefold() for code in listed} if more else set()
    islands = [code for code in more if code.lstrip("0").casefold() not in spellings]
    areas = pd.Index(sorted({*listed, *islands}), dtype="str")
    a, b = (areas.get_indexer(pd.Index(x.levels))[x.codes] for x in (first, second))
    graph = Graph.from_pairs(len(areas), a, np.where(second.has_value, b, a))
    return Neighbours(areas, graph, None, table.origins)


def _absent(found: Neighbours, area: str, wanted: Categories, is_absent: Flags) -> InputError:
    codes, rows = (
        [wanted.levels[code] for code in np.flatnonzero(is_absent)],
        is_absent[wanted.codes],
    )
    if {code.lstrip("0") for code in codes} <= {code.lstrip("0") for code in found.areas}:
        remedy = "One side has lost its leading zeros: read the codes as text."
    elif found.shapes is None:
        remedy = "Correct the codes, or add their pairs; an island is paired with itself."
    else:
        remedy = "Correct the codes, or add their polygons."
    return InputError(
        f"Column {area!r} has areas that are not on the map, in {which_rows(rows)}. {remedy}"
    )
