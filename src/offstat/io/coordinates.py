"""Columns of coordinates, and the cells of a grid. None of this needs the geo extra."""

import re
from collections.abc import Sequence

import numpy as np

from offstat.core.arrays import Floats
from offstat.core.checks import require_list, require_number, which_rows
from offstat.core.errors import InputError
from offstat.io.shapes import DEGREES, crs_of
from offstat.io.table import Table

MOST_CELLS = 2**40
"""From the origin to a point. Beyond that, numbers cannot tell one cell from the next."""
_LONGITUDE = re.compile(r"(?<![a-z])(lon|long|lng|longitude)(?![a-z])", re.IGNORECASE)
_LATITUDE = re.compile(r"(?<![a-z])(lat|latitude)(?![a-z])", re.IGNORECASE)


def read_points(table: Table, x: str, y: str) -> Floats:
    """A row of x and y for each record. Both are NaN for one that has no location."""
    if x == y:
        raise InputError("x and y must be different columns.")
    points = np.column_stack([table.amounts(x), table.amounts(y)])
    if (half := np.isnan(points[:, 0]) != np.isnan(points[:, 1])).any():
        raise InputError(
            f"Only one of {x!r} and {y!r} is blank in {which_rows(half)}. Fill it, or blank both."
        )
    if np.isnan(points[:, 0]).all():
        raise InputError(f"Columns {x!r} and {y!r} hold no coordinates. Check the data.")
    return points


def system_of(points: Floats, x: str, y: str, crs: str | None) -> tuple[str | None, bool]:
    """The code of the points' coordinate system, and whether it is in degrees.

    With none stated, columns named like longitude and latitude are taken to be those.
    """
    if crs is None and _LATITUDE.search(x) and _LONGITUDE.search(y):
        raise InputError(f"x is the longitude and y the latitude. Swap {x!r} and {y!r}.")
    if crs is None and _LONGITUDE.search(x) and _LATITUDE.search(y):
        code, in_degrees = DEGREES, True
    elif (system := crs_of(crs)) is None:
        return None, False
    elif (authority := system.to_authority()) is None:
        raise InputError("crs must have a code, such as EPSG:27700. Else give crs='planar'.")
    else:
        code, in_degrees = ":".join(authority), system.is_geographic
    if in_degrees and (beyond := np.logical_or(*(np.abs(points) > (360, 90)).T)).any():
        raise InputError(
            f"Columns {x!r} and {y!r} are labelled as degrees, but are not longitudes and "
            f"latitudes in {which_rows(beyond)}. Correct them, or state their true coordinate "
            "system, as in crs='EPSG:27700' or crs='planar'."
        )
    if in_degrees and _straddles_date_line(points[~np.isnan(points[:, 0]), 0]):
        raise InputError(
            f"The points lie on both sides of longitude 180, which would cut the map in two. Add "
            f"360 to the negative values of {x!r}, or project the points."
        )
    return code, in_degrees


def _straddles_date_line(longitudes: Floats) -> bool:
    return bool(longitudes.min() < -179 < 179 < longitudes.max() and np.abs(longitudes).min() > 90)


def require_cell(name: str, size: float | Sequence[float], points: Floats, degrees: bool) -> Floats:
    """A cell's width and height, from one number or two."""
    given = [size] if np.isscalar(size) else require_list(name, size)
    sides = np.array([require_number(name, side, least=1e-12, most=1e12) for side in given])
    if sides.size not in (1, 2):
        raise InputError(f"{name} must be one number, or two: the width and the height.")
    if degrees and sides.max() > 30:
        raise InputError(
            f"The coordinates are in degrees, and so must {name} be: 0.01 is about a kilometre."
        )
    if np.nanmax(np.abs(points) / sides) > MOST_CELLS:
        raise InputError(f"{name} is too fine for coordinates so large. Check their units.")
    return np.resize(sides, 2)
