"""The published counts with their polygons and noise, and the targets on the same plane."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from offstat.core.arrays import Floats
from offstat.core.checks import require_number, which_rows
from offstat.core.errors import InputError, listing, unknown
from offstat.io.categories import spell
from offstat.io.layers import ShapesLike, as_shapes, holds_shapes
from offstat.io.shapes import Shapes, geos
from offstat.io.table import Table
from offstat.release.inputs import DataLike, as_input
from offstat.release.privacy import Gaussian, PrivacyNoise
from offstat.release.steps import NoisyCounts

MOST_AREAS, MOST_COUNT = 100_000, 1e10


@dataclass(frozen=True, eq=False)
class Published:
    """One count a source. `shapes` has the sources' covariates, and the index of the counts."""

    shapes: Shapes
    value: str
    counts: Floats
    noise: PrivacyNoise | None
    origins: tuple[Path, ...]
    caveats: tuple[str, ...]


def published(
    source: DataLike | Shapes,
    value: str | None,
    noise: PrivacyNoise | None,
    shapes: ShapesLike | None,
    area: str | None,
    where: Mapping[str, Any],
) -> Published:
    """Resolve the sources: polygons with counts, or a table or release together with its map."""
    if not isinstance(noise, PrivacyNoise | None):
        raise InputError("noise must be offstat.Laplace(scale) or offstat.Gaussian(sd).")
    caveats: tuple[str, ...] = ()
    if holds_shapes(source):
        if shapes is not None or area is not None or where:
            raise InputError("shapes, area and where are for a source that has no polygons.")
        layer = as_shapes(source)
        table = layer.table
    elif shapes is None:
        raise InputError("The source has no polygons. Give the map of its areas as shapes.")
    else:
        assert not isinstance(source, Shapes)
        release = as_input(source, columns=[value, area, *where], allows=[NoisyCounts])
        layer, table = as_shapes(shapes), _chosen(release.table, where)
        if step := next((x for x in release.mechanism if isinstance(x, NoisyCounts)), None):
            if noise is not None or value not in (None, step.column):
                raise InputError("A release states its noise and value. Leave them out.")
            as_input(release, columns=step.names, allows=[NoisyCounts])
            value, area = step.column, area or _area_of(step, where, layer)
            table, noise, caveats = _by_area(step, table, area)
        elif area is None:
            raise InputError("Name the column of the areas' codes with area.")
        layer = _joined(layer, table, area)
    if value is None:
        raise InputError("Name the column of counts with value.")
    require_few(len(layer), "sources")
    counts = numbers(table, value, "sources")
    if (huge := np.abs(counts) > MOST_COUNT).any():
        raise InputError(f"Column {value!r} is past {MOST_COUNT:g} in {which_rows(huge)}.")
    return Published(layer, value, counts, noise, (*table.origins, *layer.table.origins), caveats)


def numbers(table: Table, name: str, role: str) -> Floats:
    """A column with no blanks, whose errors say which layer is at fault."""
    try:
        table.require_clear([table.find(name)])
        return table.numbers(table.find(name))
    except InputError as error:
        raise InputError(f"In the {role}: {error}") from None


def totals(table: Table, name: str, role: str) -> Floats:
    """A covariate, which must add up over areas."""
    values = numbers(table, name, role)
    if (values < 0).any():
        raise InputError(
            f"Column {name!r} is negative in {which_rows(values < 0)} of the {role}. A covariate "
            "is a total, such as a population."
        )
    return values


def squares(sources: Shapes, side: float) -> Shapes:
    """The cells of a grid that meet the sources. Their edges are at multiples of `side`."""
    if require_number("grid", side) <= 0:
        raise InputError(f"grid must be above 0, not {side!r}.")
    shapely = geos()
    bounds = shapely.total_bounds(sources.geometry) / side
    low, high = np.floor(bounds[:2]), np.ceil(bounds[2:])
    if np.prod(high - low) > 10 * MOST_AREAS:
        raise InputError(f"The grid is past the limit of {MOST_AREAS:,} cells. Make it coarser.")
    x, y = (axis.ravel() for axis in np.meshgrid(*map(np.arange, low, high)))
    cells = shapely.box(x * side, y * side, (x + 1) * side, (y + 1) * side)
    met = np.unique(shapely.STRtree(cells).query(sources.geometry, "intersects")[1])
    centres = pd.DataFrame({"x": (x[met] + 0.5) * side, "y": (y[met] + 0.5) * side})
    return Shapes(Table.of(centres), cells[met], sources.crs)


def require_few(areas: int, role: str) -> None:
    """Refuse more areas than there is memory for the draws of."""
    if areas > MOST_AREAS:
        raise InputError(
            f"{areas:,} {role} are past the limit of {MOST_AREAS:,}. Take each region apart."
        )


def _area_of(step: NoisyCounts, where: Mapping[str, Any], layer: Shapes) -> str:
    free = [name for name in step.by if name not in where]
    on_map = free if len(free) == 1 else [name for name in free if name in layer.table.frame]
    if len(on_map) != 1:
        raise InputError(f"The release counts by {listing(step.by)}. Name the areas' with area.")
    return on_map[0]


def _by_area(
    step: NoisyCounts, table: Table, area: str
) -> tuple[Table, PrivacyNoise, tuple[str, ...]]:
    """One row an area, the noise in its count, and what a report must say of them."""
    areas, noise, caveats = table.groups(area), step.noise, []
    if step.members is not None:
        caveats.append(f"No more than {step.members} of each household's records were counted.")
    if (cells := areas.counts.max()) > 1:
        if (fewer := areas.counts[areas.codes] < cells).any():
            raise InputError(
                f"Some areas have fewer cells than others, in {which_rows(fewer)}, so their sums "
                "have less noise. Choose one cell an area with where."
            )
        sums = np.bincount(areas.codes, table.numbers(step.column)).astype(float)[areas.codes]
        firsts = np.sort(np.unique(areas.codes, return_index=True)[1])
        table = table.with_numbers(step.column, sums).select([area, step.column]).rows(firsts)
        noise = Gaussian(noise.sd * math.sqrt(cells))
        caveats.append(f"Each count is a sum of {cells} cells, whose noise is taken as Gaussian.")
    return table, noise, tuple(caveats)


def _chosen(table: Table, where: Mapping[str, Any]) -> Table:
    for name, level in where.items():
        column = table.categories(name)
        if spell(level) not in column.levels:
            raise unknown(f"level of {name}", spell(level), column.levels)
        table = table.rows(np.flatnonzero(column.codes == column.levels.index(spell(level))))
    return table


def _joined(layer: Shapes, table: Table, area: str) -> Shapes:
    """The map's polygon for each row of the table, with the columns of both."""
    try:
        on_map = layer.table.groups(layer.table.find(area))
    except InputError as error:
        raise InputError(f"In shapes: {error}") from None
    wanted = table.groups(area)
    for role, codes in (("source", wanted), ("map", on_map)):
        if (again := codes.counts[codes.codes] > 1).any():
            raise InputError(
                f"The {role} repeats an area of {area!r} in {which_rows(again)}. Give each one row."
            )
    row = pd.Index(on_map.levels)[on_map.codes].get_indexer(pd.Index(wanted.levels)[wanted.codes])
    if (row < 0).any():
        raise InputError(
            f"Column {area!r} has areas that are not on the map, in {which_rows(row < 0)}. "
            "Add their polygons, or correct the codes, which may have lost leading zeros."
        )
    own = layer.table.frame.iloc[row].set_axis(table.frame.index)
    frame = pd.concat([table.frame, own.loc[:, ~own.columns.isin(table.frame.columns)]], axis=1)
    codebook = {**layer.table.codebook, **table.codebook}
    joined = Table(frame, codebook, origins=layer.table.origins)
    return replace(layer, table=joined, geometry=layer.geometry[row])
