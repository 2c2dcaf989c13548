"""Shapes from and to GeoJSON, GeoPackage and shapefiles.

GDAL picks a driver by a file's content, and some drivers follow links. So it is given only files
that begin as their names promise, and GeoJSON, whose `crs` may be a link, is parsed here.
"""

import os
import warnings
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import msgspec
import numpy as np
import pandas as pd

from offstat.core.errors import InputError, listing, needs_extra, unknown
from offstat.io.files import PathLike
from offstat.io.folders import new_file
from offstat.io.projections import moved
from offstat.io.shapes import DEGREES, Geometries, Kind, Shapes, checked, crs_of, geos
from offstat.io.table import Table

ShapesLike: TypeAlias = pd.DataFrame | Shapes | PathLike
"""The frame is a GeoDataFrame."""

DRIVERS = {".geojson": "GeoJSON", ".json": "GeoJSON", ".gpkg": "GPKG", ".shp": "ESRI Shapefile"}
_OPENINGS = {".gpkg": b"SQLite format 3\0", ".shp": b"\0\0\x27\x0a"}
_SIDECARS = (".shx", ".dbf", ".prj", ".cpg")


def read_shapes(path: ShapesLike, *, layer: str | None = None, crs: str | None = None) -> Shapes:
    """Read polygons or points with their attributes. Codes stay text, and rings are repaired.

    Parameters
    ----------
    path
        A GeoJSON, GeoPackage or shapefile, or a GeoDataFrame.
    layer
        The layer to read, in a GeoPackage that has several.
    crs
        The coordinate system, such as EPSG:27700 or "planar", where none or a wrong one is stated.
    """
    return as_shapes(path, None, layer=layer, crs=crs)


def as_shapes(
    source: object, kind: Kind | None = "polygons", *, layer: str | None = None, crs: Any = None
) -> Shapes:
    """Resolve an argument that must be a layer of this `kind`; None accepts either."""
    name = "the map"
    if isinstance(source, Shapes):
        shapes = source
    elif isinstance(source, str | os.PathLike):
        path = Path(source)
        name, shapes = path.name, _read_file(path, layer, needs_crs=crs is None)
        shapes = replace(shapes, table=replace(shapes.table, origins=(path.resolve(),)))
    elif holds_shapes(source):
        shapes = _from_frame(source)
    else:
        raise InputError(
            f"Cannot take shapes from a {type(source).__name__}. Give a GeoDataFrame or a path."
        )
    return checked(shapes if crs is None else replace(shapes, crs=crs_of(crs)), kind, name)


def holds_shapes(source: object) -> bool:
    """Whether an argument that may be a table or a layer is a layer."""
    if isinstance(source, str | os.PathLike):
        return Path(source).suffix.lower() in DRIVERS
    if isinstance(source, pd.DataFrame):
        return getattr(source, "active_geometry_name", None) in source.columns
    return isinstance(source, Shapes)


def write_shapes(shapes: ShapesLike, path: PathLike, *, force: bool = False) -> None:
    """Write a layer that only its owner can read.

    Parameters
    ----------
    shapes
        A layer, a GeoDataFrame or a file to convert.
    path
        The file to write: geojson, gpkg or shp.
    force
        Replace an existing file, unless the layer was read from it.
    """
    shapes, path = as_shapes(shapes, None), Path(path)
    if not holds_shapes(path):
        raise InputError(f"Cannot write {path.name}. End the name in one of {listing(DRIVERS)}.")
    sidecars = _SIDECARS if path.suffix.lower() == ".shp" else ()
    with ExitStack() as stack:
        main, *others = (
            stack.enter_context(new_file(file, force=force, inputs=shapes.table.origins))
            for file in (path, *map(path.with_suffix, sidecars))
        )
        main.unlink()  # GDAL would take the empty file for a damaged one
        write_layer(shapes, main)
        for draft in others:
            main.with_name(draft.name).replace(draft)


def write_layer(shapes: Shapes, path: Path) -> None:
    """Write a new file, inside a draft, in the format that its name gives."""
    driver, options = DRIVERS[path.suffix.lower()], {}
    if driver == "GPKG":
        options = {"FID": "feature_number"}  # an attribute named fid need not be unique
    elif shapes.crs is None:
        raise InputError(f"{path.name} needs a coordinate system. State one, or write a .gpkg.")
    elif driver == "ESRI Shapefile":
        _require_shapefile_fit(shapes.table.frame)
    elif shapes.crs.to_epsg() is None:  # GeoJSON can name a system only by its code
        shapes = moved(shapes, crs_of(DEGREES))
    gdal = _gdal()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "'crs' was not provided")
        try:
            gdal.write_dataframe(shapes.to_geopandas(), path, driver=driver, layer_options=options)
        except (gdal.errors.DataSourceError, gdal.errors.DataLayerError):
            raise InputError(
                f"Cannot write {path.name}. Check the free space, and that no two columns have "
                "names that differ only in letter case."
            ) from None


def _require_shapefile_fit(frame: pd.DataFrame) -> None:
    for name, column in frame.items():
        texts = column.dropna().tolist() if column.dtype.kind == "O" else []
        if len(str(name).encode()) > 10 or any(len(str(x).encode()) > 254 for x in texts):
            raise InputError(
                f"A shapefile would cut column {name!r}: it holds names of 10 bytes and texts of "
                "254. Write a .gpkg or .geojson."
            )


def _read_file(path: Path, layer: str | None, *, needs_crs: bool) -> Shapes:
    suffix = path.suffix.lower()
    if "\0" in str(path) or not os.path.isfile(path):  # noqa: PTH113 - never raises
        raise InputError(f"Cannot read {path.name}: there is no such file. Check its name.")
    if suffix not in DRIVERS:
        raise InputError(f"Cannot read shapes from {path.name}. Give one of {listing(DRIVERS)}.")
    damaged = InputError(f"Cannot read {path.name}: it is damaged or incomplete. Export it again.")
    try:
        if suffix not in _OPENINGS:
            return _read_geojson(path, needs_crs)
        with path.open("rb") as file:
            if not file.read(16).startswith(_OPENINGS[suffix]):
                raise damaged
        shapes = _read_with_gdal(path.absolute(), layer)
    except InputError:
        raise
    except msgspec.DecodeError as error:  # it gives the place, and quotes nothing
        raise InputError(
            f"Cannot read {path.name}: it is damaged or incomplete. {error}. Export it again, with "
            "null for a missing number."
        ) from None
    except OSError as error:
        raise InputError(f"Cannot read {path.name}: {error.strerror}. Check the file.") from None
    except (ValueError, LookupError, TypeError, AttributeError, RuntimeError, geos().GEOSException):
        raise damaged from None
    if shapes.crs is None and needs_crs and suffix == ".shp":
        raise InputError(
            f"{path.name} states no coordinate system. Put its .prj file beside it, or read it "
            f"with crs='{DEGREES}' for degrees or crs='planar'."
        )
    return shapes


def _read_with_gdal(path: Path, layer: str | None) -> Shapes:
    gdal = _gdal()
    names = [str(name) for name, kind in gdal.list_layers(path) if kind is not None]
    if layer is not None and layer not in names:
        raise unknown("layer", layer, names)
    if layer is None and len(names) > 1:
        raise InputError(
            f"{path.name} has the layers {listing(names)}. Read one with read_shapes(layer=)."
        )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # about rings, which are repaired
        return _from_frame(gdal.read_dataframe(path, layer=layer or names[0], on_invalid="fix"))


def _read_geojson(path: Path, needs_crs: bool) -> Shapes:
    content = msgspec.json.decode(path.read_bytes().removeprefix(b"\xef\xbb\xbf"))
    if content["type"] == "FeatureCollection":
        features = content["features"]
    else:
        features = [content if content["type"] == "Feature" else {"geometry": content}]
    stated = content.get("crs") or {"properties": {"name": DEGREES}}
    name = stated["properties"].get("name")
    if name is None and needs_crs:
        raise InputError(f"{path.name} does not name its coordinate system. Read it with crs=.")
    rows = [
        ({"id": feature["id"]} if "id" in feature else {}) | (feature.get("properties") or {})
        for feature in features
    ]
    frame = pd.DataFrame(rows, index=range(len(rows)), dtype=object).map(_flat, na_action="ignore")
    crs = crs_of(name) if needs_crs else None
    return Shapes(Table.of(frame), _geometries([feature["geometry"] for feature in features]), crs)


def _flat(value: object) -> object:
    return msgspec.json.encode(value).decode() if isinstance(value, list | dict) else value


def _geometries(entries: list[dict[str, Any] | None]) -> Geometries:
    shapely = geos()
    try:
        texts = [entry and msgspec.json.encode(entry) for entry in entries]
        return np.asarray(shapely.from_geojson(np.array(texts, object)))
    except shapely.GEOSException:  # this slower reader closes an open ring
        try:
            return np.array([entry and shapely.geometry.shape(entry) for entry in entries], object)
        except shapely.errors.ShapelyError as error:
            raise ValueError from error


def _from_frame(frame: Any) -> Shapes:
    plain = pd.DataFrame(frame)  # far quicker to index
    geometry = plain.pop(frame.active_geometry_name).array
    return Shapes(Table.of(plain), np.asarray(geometry), crs_of(geometry.crs))


def _gdal() -> Any:
    with needs_extra("geo", "GeoPackages and shapefiles"):
        import pyogrio
        import pyogrio.errors
    return pyogrio
