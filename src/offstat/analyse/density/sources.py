"""The three kinds of input: rounded points, polygons with counts, and a table with its map."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from offstat.analyse.density.cells import Grid, from_cells
from offstat.analyse.density.ground import Ground
from offstat.analyse.density.plane import Plane
from offstat.analyse.density.polygons import from_polygons
from offstat.analyse.density.records import Records
from offstat.analyse.density.zones import Counts
from offstat.core.arrays import Floats, Ints
from offstat.core.checks import which_rows
from offstat.core.errors import InputError, counted
from offstat.io.categories import spell
from offstat.io.codebook import Blank
from offstat.io.coordinates import read_points, require_cell, system_of
from offstat.io.neighbours import as_neighbours
from offstat.io.shapes import Shapes
from offstat.io.table import Table
from offstat.release.steps import RoundedCoordinates
from offstat.release.steps.coordinates import Anchor

EXACT = "at exact points"


class Source(NamedTuple):
    """The zones, their counts as `Records.by_zone` gives them, and words for the report."""

    ground: Ground
    counts: list[Counts]
    where: str
    notes: tuple[str, ...] = ()


class Setting(NamedTuple):
    """What every kind of input comes with."""

    records: Records
    boundary: Shapes | None
    pixels: int | None


def of_release(table: Table, step: RoundedCoordinates, setting: Setting) -> Source:
    """Coordinates that a release says how it rounded."""
    points = read_points(table, step.x, step.y)
    sides = require_cell("The release's grid", step.grid, points, step.in_degrees)
    grid = Grid.of_rounded(points, sides, step.anchor, is_stated=True)
    is_hidden = table.categories(step.x).is_blank(Blank.SUPPRESSED)
    plane, notes = Plane(step.crs, step.crs, step.in_degrees), []
    if is_hidden.any():
        hidden = counted(int(is_hidden.sum()), "suppressed location")
        notes.append(f"The map includes {hidden}, spread over the unpublished cells.")
    if lacking := int(np.sum(np.isnan(points[:, 0]) & ~is_hidden)):
        notes.append(f"It leaves out {counted(lacking, 'record')} that never had a location.")
    records, boundary, pixels = setting
    pools = step.pools if is_hidden.any() else ()
    ground, counts = from_cells(grid, records, is_hidden, pools, plane, boundary, pixels)
    return Source(ground, counts, _in_cells(sides), tuple(notes))


def of_columns(table: Table, x: str, y: str, crs: str | None) -> tuple[Floats, Plane]:
    """Coordinates in a table, which must be complete."""
    points = read_points(table, x, y)
    if (lacking := np.isnan(points[:, 0])).any():
        raise InputError(
            f"Columns {x!r} and {y!r} are blank in {which_rows(lacking)}. Drop the rows; or if "
            "they were suppressed, give the release and not its data."
        )
    code, in_degrees = system_of(points, x, y, crs)
    return points, Plane(code, code, in_degrees)


def of_points(
    points: Floats,
    plane: Plane,
    rounding: float | Sequence[float] | None,
    anchor: Anchor,
    setting: Setting,
) -> Source:
    """Coordinates that someone else rounded, or exact ones."""
    records, boundary, pixels = setting
    if rounding is None:
        raise InputError("Give rounding: the side of the grid's cells, or 0 for exact coordinates.")
    if np.ravel(rounding).tolist() == [0]:
        grid, where = Grid.of_exact(points, pixels), EXACT
    else:
        sides = require_cell("rounding", rounding, points, plane.in_degrees)
        grid, where = Grid.of_rounded(points, sides, anchor, is_stated=False), _in_cells(sides)
    none = np.zeros(len(points), np.bool_)
    return Source(*from_cells(grid, records, none, (), plane, boundary, pixels), where)


def of_polygons(shapes: Shapes, zone: Ints, setting: Setting) -> Source:
    """Polygons, and the one that each row is in."""
    counts = setting.records.by_zone(zone, len(shapes))
    ground = from_polygons(shapes, counts[0], setting.boundary, setting.pixels)
    return Source(ground, counts, f"in {counted(len(shapes), 'area')}")


def of_areas(table: Table, area: str, layer: Shapes, are_counts: bool, setting: Setting) -> Source:
    """Rows with the code of their area. One with no row has no records, but an unknown count."""
    found, zone = as_neighbours(layer, table, area)
    assert found.shapes is not None
    listed, place = np.unique(zone, return_inverse=True)
    if not are_counts or listed.size == len(found.areas):
        return of_polygons(found.shapes, zone, setting)
    shapes = Shapes(found.shapes.table.rows(listed), found.shapes.geometry[listed], layer.crs)
    note = f"The map leaves out {counted(len(found.areas) - listed.size, 'area')} with no count."
    return of_polygons(shapes, place, setting)._replace(notes=(note,))


def _in_cells(sides: Floats) -> str:
    return f"in cells of {spell(sides[0])} by {spell(sides[1])}"
