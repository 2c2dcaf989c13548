"""`round_coordinates`: points become cells of a grid, and cells with few holders become blanks."""

from collections.abc import Sequence
from typing import get_args

import numpy as np
import pandas as pd

from offstat.core.arrays import Flags, Floats, Ints
from offstat.core.cells import find_cells
from offstat.core.checks import require_choice, require_whole
from offstat.core.errors import InputError, advise
from offstat.io.categories import Categories
from offstat.io.codebook import Blank
from offstat.io.coordinates import read_points, require_cell, system_of
from offstat.io.layers import as_shapes, holds_shapes
from offstat.io.shapes import Shapes
from offstat.io.table import Table
from offstat.release.differencing import marks_areas
from offstat.release.inputs import DataLike, as_input
from offstat.release.leaks import Hidden
from offstat.release.release import Release
from offstat.release.steps import LEAST_HOLDERS, MeanWeights, RoundedCoordinates, Step
from offstat.release.steps.coordinates import Anchor, Pool
from offstat.release.steps.recoding import tidy
from offstat.results.display import percent

MANY_BLANKS = 0.1
MOST_LEVELS = 20


def round_coordinates(
    data: DataLike | Shapes,
    *,
    x: str = "x",
    y: str = "y",
    grid: float | Sequence[float],
    k: int = 3,
    anchor: Anchor = "centre",
    household: str | None = None,
    crs: str | None = None,
    weight: str | None = None,
) -> Release:
    """Round coordinates to a grid, and blank them in cells that would point to a home.

    Parameters
    ----------
    data
        The records, a layer of points, or a release to protect further.
    x, y
        The columns of coordinates. For degrees, x is the longitude. A layer that lacks them gets
        them from its points.
    grid
        A cell's side in the coordinates' units, or its width and height.
    k
        The least number of different locations in a published cell. 1 publishes every cell.
    anchor
        "centre" rounds to the nearest multiple of the grid; "corner" rounds down.
    household
        A column of household numbers. k then counts households, so a block of flats counts as many.
    crs
        The coordinate system, such as EPSG:27700, which the release then states.
    weight
        The survey weight, which the release then carries. One that follows districts is averaged
        within each cell.
    """
    require_choice("anchor", anchor, get_args(Anchor))
    k = require_whole("k", k)
    if isinstance(data, Shapes) or holds_shapes(data):
        data, crs = _without_geometry(data, x, y, crs)
    release = as_input(data, columns=[x, y, household, weight], allows=[Step])
    release = release.with_design(weight=weight)
    if clash := {x, y} & {household, *release.design.names}:
        raise InputError(f"Column {clash.pop()!r} is part of the design, not a coordinate.")
    for earlier in release.mechanism:
        if changed := {x, y} & set(earlier.changes):
            raise InputError(
                f"Column {changed.pop()!r} went through {earlier.kind} already. Round the "
                "original coordinates, once."
            )
        if isinstance(earlier, RoundedCoordinates) and k > 1:
            raise InputError(
                f"The release has the cells of {earlier.x!r} and {earlier.y!r} already, and two "
                "cells together can point to one home. Publish one pair; or give k=1, and then "
                "suppress with all four columns as keys."
            )
    table, points = release.table, read_points(release.table, x, y)
    crs, in_degrees = system_of(points, x, y, crs)
    sides = require_cell("grid", grid, points, in_degrees)
    # The inner rounding keeps 0.3 in the cell that starts at 0.3, though 0.3 / 0.1 is under 3.
    steps = np.floor(np.round(points / sides, 9) + (0.5 if anchor == "centre" else 0))
    rows = np.flatnonzero(~np.isnan(points[:, 0]))
    before = table.quantities(x), table.quantities(y)
    if household is None:
        holder = _numbered(before[0].codes.astype(np.int64), before[1].codes.astype(np.int64))
    else:
        holder = table.groups(household).codes.astype(np.int64)
    cells, is_hidden = steps[rows].astype(np.int64), np.zeros(len(table), np.bool_)
    is_hidden[rows] = _too_few(cells, holder[rows], k)
    if is_hidden[rows].all():
        raise InputError(
            f"No cell could be published with {k} holders in it, and in the blanks. "
            "Choose a coarser grid."
        )
    if is_hidden.mean() > MANY_BLANKS:
        advise(f"{percent(is_hidden.mean())} of the locations are blank. Try a coarser grid.")
    step = RoundedCoordinates(
        x=x,
        y=y,
        grid=(float(sides[0]), float(sides[1])),
        anchor=anchor,
        k=k,
        household=household,
        crs=crs,
        in_degrees=in_degrees,
        blanks=int(is_hidden.sum()),
        pools=_pools(cells, holder[rows], is_hidden[rows], max(k, LEAST_HOLDERS)),
    )
    cell = np.zeros(len(table), np.int32)
    cell[rows] = 1 + _numbered(*cells.T)
    hidden = []
    for name, true, along, side in zip((x, y), before, steps.T, sides, strict=True):
        distinct, place = np.unique(along[rows], return_inverse=True)
        values = tidy(distinct * side) + 0.0
        is_whole = (values == np.round(values)).all() and np.abs(values).max() < 1e15
        new_code = np.zeros(len(true.values), np.int64)
        new_code[true.codes[rows]] = place
        rounded = true.mapped(new_code, pd.Index(values.astype(np.int64) if is_whole else values))
        # Encoding it again drops the values that only suppressed records had.
        shown = rounded.blanked(is_hidden, Blank.SUPPRESSED)
        shown = Categories.of(pd.Series(shown.column()), shown.reasons())
        table = table.with_column(name, shown, relabel=True)
        hidden += [
            Hidden(name, "recoding", true, true.has_value & ~is_hidden, cell, peers=(x, y)),
            Hidden(name, "suppression", rounded, is_hidden, peers=(x, y)),
        ]
    release = release.then(step, table, *hidden)
    return release if k == 1 else _with_safe_weight(release, step, points)


def _with_safe_weight(release: Release, step: RoundedCoordinates, points: Floats) -> Release:
    """A weight that follows districts would show where in its cell a home is, so average it."""
    table, weight = release.table, release.design.weight
    if weight is None or any(weight in earlier.names for earlier in release.mechanism):
        return release
    is_placed = ~np.isnan(points[:, 0])
    if not marks_areas(points[is_placed], table.categories(weight).codes[is_placed]):
        return release
    cells = find_cells([table.categories(name).codes for name in step.changes])
    means = (cells.total(table.positives(weight)) / cells.size)[cells.of_record]
    averaging = MeanWeights(
        column=weight, keys=step.changes, hides=step.changes, everywhere=True, adjustment_only=False
    )
    return release.then(averaging, table.with_numbers(weight, means))


def _without_geometry(data: object, x: str, y: str, crs: str | None) -> tuple[Table, str | None]:
    """A layer's records and their coordinates' system. The exact points must not travel on."""
    layer = as_shapes(data, "points", crs=crs)
    if {x, y} & set(layer.table.frame.columns):  # they may be in another system than the points
        return layer.table, crs
    table = layer.with_columns(dict(zip((x, y), layer.coordinates().T, strict=True))).table
    return table, crs if layer.crs is None else layer.crs.to_string()


def _too_few(cells: Ints, holder: Ints, k: int) -> Flags:
    """The records to blank. One blank would mark the lone house, so blanks need k holders too."""
    cell = _numbered(*cells.T)
    holders = _holders(cell, holder)
    is_small = holders < k
    if 0 < np.unique(holder[is_small[cell]]).size < k:
        is_small[np.where(is_small, holders.max() + 1, holders).argmin()] = True
    return is_small[cell]


def _pools(cells: Ints, holder: Ints, is_hidden: Flags, least: int) -> tuple[Pool, ...]:
    """Count the hidden records in ever larger squares, each as soon as it has `least` holders."""
    span, pools = max(map(np.ptp, cells.T)) + 1, list[Pool]()
    cells, holder = cells[is_hidden], holder[is_hidden]
    for level in range(1, min(int(span).bit_length() - 1, MOST_LEVELS + 1)):
        if not holder.size:
            break
        square = _numbered(*(cells >> level).T)
        _, first, records = np.unique(square, return_index=True, return_counts=True)
        is_full = _holders(square, holder) >= least
        found = zip((cells[first[is_full]] >> level).tolist(), records[is_full], strict=True)
        pools += [(level, i, j, int(count)) for (i, j), count in found]
        cells, holder = cells[~is_full[square]], holder[~is_full[square]]
    return tuple(pools)


def _numbered(first: Ints, second: Ints) -> Ints:
    """Number the distinct pairs in their own order, which says nothing of the rows'."""
    a, b = (pd.factorize(part, sort=True)[0] for part in (first, second))
    return np.asarray(pd.factorize(a * (b.max() + 1) + b, sort=True)[0], np.int64)


def _holders(group: Ints, holder: Ints) -> Ints:
    """The number of different holders in each group."""
    size = holder.max() + 1
    return np.bincount(pd.unique(group * size + holder) // size)
