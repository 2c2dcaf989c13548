"""Polygons or points with their attributes, and the checks that every layer passes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, Self, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from offstat.core.arrays import Floats
from offstat.core.checks import which_rows
from offstat.core.errors import InputError, needs_extra
from offstat.io.table import Table

Geometries: TypeAlias = NDArray[np.object_]
"""Shapely geometries."""
Kind: TypeAlias = Literal["polygons", "points"]

DEGREES, PLANAR = "EPSG:4326", "planar"


@dataclass(frozen=True, eq=False, repr=False)
class Shapes:
    """A layer of a map.

    Parameters
    ----------
    table
        The attributes, one row a shape.
    geometry
        Each row's valid Shapely geometry, with x (or longitude) first.
    crs
        The pyproj coordinate system, or None for a plane with no stated place on the earth.
    """

    table: Table
    geometry: Geometries
    crs: Any = None

    def __len__(self) -> int:
        return len(self.geometry)

    def __repr__(self) -> str:
        return f"<Shapes: {len(self):,} with {self.table.frame.shape[1]} columns>"

    def coordinates(self) -> Floats:
        """Every vertex, or every point, as a row of x and y."""
        return np.asarray(geos().get_coordinates(self.geometry))

    def with_columns(self, columns: pd.DataFrame | Mapping[str, Any]) -> Self:
        """A copy with more attributes, matched by position. They replace those of the same name.

        Files ignore letter case, so an attribute SD beside a new sd becomes SD_given.
        """
        added = {str(name): pd.Series(values).array for name, values in columns.items()}
        frame, taken = self.table.frame, {name.casefold() for name in added}
        alike = [x for x in frame.columns if x not in added and str(x).casefold() in taken]
        table = Table.of(frame.rename(columns={x: f"{x}_given" for x in alike}).assign(**added))
        return replace(self, table=replace(table, origins=self.table.origins))

    def to_geopandas(self) -> Any:
        """The layer as a GeoDataFrame."""
        with needs_extra("geo", "Maps"):
            import geopandas
        return geopandas.GeoDataFrame(self.table.frame, geometry=self.geometry, crs=self.crs)


def geos() -> Any:
    """The Shapely module."""
    with needs_extra("geo", "Maps"):
        import shapely
    return shapely


def proj() -> Any:
    """The pyproj module."""
    with needs_extra("geo", "Maps"):
        import pyproj
    return pyproj


def crs_of(name: Any) -> Any:
    """The coordinate system that a user names, as in EPSG:4326. None for "planar" or None."""
    if name is None or (isinstance(name, str) and name == PLANAR):
        return None
    try:
        crs = proj().CRS.from_user_input(name)
    except proj().exceptions.CRSError:
        raise InputError(
            f"There is no coordinate system {str(name)[:60]!r}. Give a code such as {DEGREES}."
        ) from None
    return crs if crs.is_geographic or crs.is_projected else None


def require_on_earth(points: Floats, crs: Any, source: str) -> None:
    """Refuse planar coordinates that are labelled as degrees."""
    if crs is not None and crs.is_geographic and (np.abs(points) > (360.001, 90.001)).any():
        raise InputError(
            f"The coordinates of {source} are labelled as degrees, but are not longitudes and "
            "latitudes. State their true coordinate system, as in crs='EPSG:27700'. A GeoJSON "
            "file that states none is in degrees."
        )


def checked(shapes: Shapes, kind: Kind | None, source: str) -> Shapes:
    """The layer in two dimensions with its rings repaired, if every row has a usable shape."""
    shapely, geometry = geos(), shapes.geometry
    if not len(geometry):
        raise InputError(f"There are no shapes in {source}. Check that this is the right layer.")
    if (absent := shapely.is_missing(geometry) | shapely.is_empty(geometry)).any():
        raise InputError(f"There is no shape in {which_rows(absent)} of {source}. Drop the rows.")
    points, owner = shapely.get_coordinates(geometry, return_index=True)
    if not np.isfinite(points).all():
        rows = which_rows(np.bincount(owner, ~np.isfinite(points).all(axis=1)) > 0)
        raise InputError(f"A coordinate is not a number in {rows} of {source}. Correct them.")
    require_on_earth(points, shapes.crs, source)
    is_point = shapely.get_type_id(geometry) == shapely.GeometryType.POINT
    kind = kind or ("points" if is_point.all() else "polygons")
    if shapely.has_z(geometry).any():
        geometry = shapely.force_2d(geometry)
    if kind == "polygons":
        geometry = repaired(geometry)
    if (other := ~is_point if kind == "points" else shapely.area(geometry) == 0).any():
        wanted = "single points" if kind == "points" else "polygons with some area"
        raise InputError(
            f"The shapes of {source} must be {wanted}, and are not in {which_rows(other)}. "
            "Correct or drop the rows."
        )
    return replace(shapes, geometry=geometry)


def repaired(geometry: Geometries) -> Geometries:
    """Valid polygons that cover the same ground: crossed rings are split and spikes dropped."""
    shapely, geometry = geos(), geometry.copy()
    is_mixed = shapely.get_type_id(geometry) == shapely.GeometryType.GEOMETRYCOLLECTION
    faulty = ~shapely.is_valid(geometry)
    geometry[faulty] = shapely.make_valid(
        geometry[faulty], method="structure", keep_collapsed=False
    )
    for row in np.flatnonzero(is_mixed):
        parts = shapely.get_parts(geometry[row])
        geometry[row] = shapely.union_all(parts[shapely.area(parts) > 0])
    return geometry
