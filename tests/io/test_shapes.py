"""Layers in and out, their projections, and their neighbours."""

import json

import geopandas
import numpy as np
import pandas as pd
import pytest
import shapely
from pyproj import Geod
from shapely import Polygon, box

from offstat import InputError, Table, read_shapes, write_shapes
from offstat.io.layers import as_shapes
from offstat.io.neighbours import as_neighbours, borders
from offstat.io.projections import equal_area, moved, moved_points, on_one_plane
from offstat.io.shapes import crs_of


def layer(geometry, crs=None, **columns):
    return geopandas.GeoDataFrame(columns, geometry=geometry, crs=crs)


def geojson(path, *rings, **members):
    features = [
        {"type": "Feature", "id": f"0{i}", "geometry": {"type": "Polygon", "coordinates": [ring]}}
        for i, ring in enumerate(rings)
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features, **members}))
    return path


def records(*codes):
    return Table.of(pd.DataFrame({"area": codes}))


@pytest.mark.parametrize("suffix", ["geojson", "gpkg", "shp"])
def test_a_layer_comes_back_with_its_codes_as_text(tmp_path, suffix):
    holed = box(4e5, 2e5, 5e5, 3e5) - box(4.2e5, 2.2e5, 4.4e5, 2.4e5)
    given = layer([holed, box(0, 0, 1, 1)], 27700, code=["01001", "NA"], name=["Łódź", "2020-01"])
    path = tmp_path / f"map.{suffix}"
    write_shapes(given.assign(count=[3.5, np.nan]), path)
    back = read_shapes(path)
    assert back.table.frame[["code", "name"]].equals(given[["code", "name"]])
    assert np.array_equal(back.table.amounts("count"), [3.5, np.nan], equal_nan=True)
    assert shapely.equals(back.geometry, given.geometry).all()
    assert back.crs.to_epsg() == 27700
    with pytest.raises(InputError, match="is an input"):
        write_shapes(back, path, force=True)
    with pytest.raises(InputError, match="exists"):
        write_shapes(given, path)


def test_crossed_and_open_rings_are_repaired(tmp_path):
    bow, open_ring = [[0, 0], [2, 2], [2, 0], [0, 2], [0, 0]], [[3, 0], [4, 0], [4, 1], [3, 1]]
    shapes = read_shapes(geojson(tmp_path / "a.geojson", bow, open_ring))
    assert shapely.is_valid(shapes.geometry).all()
    assert shapely.area(shapes.geometry).tolist() == [2, 1]
    assert shapes.table.frame["id"].tolist() == ["00", "01"]


def test_planar_coordinates_labelled_as_degrees_are_refused(tmp_path):
    path = geojson(tmp_path / "a.geojson", [[0, 0], [5e5, 0], [5e5, 5e5], [0, 0]])
    with pytest.raises(InputError, match="labelled as degrees"):
        read_shapes(path)
    assert read_shapes(path, crs="EPSG:27700").crs.is_projected
    assert read_shapes(path, crs="planar").crs is None


@pytest.mark.parametrize("suffix", ["geojson", "gpkg", "shp"])
@pytest.mark.parametrize("content", ["", "[1]", '{"type": "x"}', "<OGRVRTDataSource/>"])
def test_a_file_that_is_not_what_its_name_says_is_refused(tmp_path, suffix, content):
    (tmp_path / f"a.{suffix}").write_text(content)
    with pytest.raises(InputError, match="damaged"):
        read_shapes(tmp_path / f"a.{suffix}")


def test_what_would_be_guessed_or_cut_is_refused(tmp_path):
    one = layer([box(0, 0, 1, 1)], 4326, code=["a"])
    for name in ("old", "new"):
        one.to_file(tmp_path / "two.gpkg", layer=name)
    with pytest.raises(InputError, match="old and new"):
        read_shapes(tmp_path / "two.gpkg")
    assert len(read_shapes(tmp_path / "two.gpkg", layer="new")) == 1
    with pytest.raises(InputError, match="would cut column 'a_very_long_name'"):
        write_shapes(one.assign(a_very_long_name=1), tmp_path / "a.shp")
    write_shapes(one, tmp_path / "a.shp")
    (tmp_path / "a.prj").unlink()
    with pytest.raises(InputError, match="states no coordinate system"):
        read_shapes(tmp_path / "a.shp")
    with pytest.raises(InputError, match=r"no shape in 1 row \(number 2\)"):
        read_shapes(layer([box(0, 0, 1, 1), None]))
    with pytest.raises(InputError, match="must be polygons"):
        as_shapes(layer([shapely.Point(0, 0)]))


@pytest.mark.parametrize(
    "boxes",
    [
        [(5, 58, 12, 62), (20, 68, 30, 71)],
        [(177, -19, 180, -16), (-180, -19, -178, -16)],
        [(x, -40, x + 50, 60) for x in range(-180, 180, 60)],
    ],
)
@pytest.mark.parametrize("crs", [4326, 3857])
def test_areas_on_the_plane_are_those_on_the_earth(boxes, crs):
    polygons = shapely.segmentize([box(*x) for x in boxes], 0.1)
    given = as_shapes(layer(polygons, 4326).to_crs(crs))
    [flat] = on_one_plane(given)
    true = [Geod(ellps="WGS84").geometry_area_perimeter(x)[0] for x in polygons]
    assert shapely.area(flat.geometry) == pytest.approx(true, rel=1e-4)
    points = given.coordinates()[np.abs(shapely.get_coordinates(polygons)[:, 0]) < 180]
    there = moved_points(points, given.crs, flat.crs)
    assert moved_points(there, flat.crs, given.crs) == pytest.approx(points, rel=1e-7)


def test_a_national_grid_is_kept_and_a_bare_plane_is_not_mixed_with_it():
    grid = crs_of("EPSG:27700")
    assert equal_area(np.array([[4e5, 2e5], [5e5, 6e5]]), grid) is grid
    with pytest.raises(InputError, match="State it for both"):
        moved(as_shapes(layer([box(0, 0, 1, 1)])), grid)


def test_neighbours_share_a_border_and_not_just_a_corner():
    polygons = [
        box(0, 0, 1, 1),
        box(1, 0, 2, 1),
        box(1, 1, 2, 2),
        Polygon([(2.0001, 0.5), (3, 0.5), (3, 1.5), (2.0001, 1.5)]),  # a gap, and no common vertex
        box(0.2, 0.2, 0.4, 0.4),  # inside the first, which has no hole for it
        box(5, 5, 6, 6),
    ]
    graph = borders(np.array(polygons))
    assert np.column_stack(graph.pairs()).tolist() == [[0, 1], [0, 4], [1, 2], [1, 3], [2, 3]]
    assert graph.islands.tolist() == [False] * 5 + [True]
    assert graph.components().tolist() == [0, 0, 0, 0, 0, 1]


def test_polygons_and_pairs_give_one_map():
    boxes = [box(2, 0, 3, 1), box(0, 0, 1, 1), box(1, 0, 2, 1), box(7, 0, 8, 1), box(9, 0, 10, 1)]
    polygons = layer(boxes, code=["03", "01", "02", "04", "04"], row=range(5))
    pairs = pd.DataFrame({"a": ["02", "02", "01", "04"], "b": ["01", "03", "02", None]})
    for neighbours in (polygons, pairs):
        found, places = as_neighbours(neighbours, records("04", "01"), "area")
        assert found.areas.tolist() == ["01", "02", "03", "04"]
        assert places.tolist() == [3, 0]
        assert np.column_stack(found.graph.pairs()).tolist() == [[0, 1], [1, 2]]


def test_an_area_absent_from_the_map_is_told_by_its_rows():
    pairs = pd.DataFrame({"a": ["01"], "b": ["02"]})
    with pytest.raises(InputError, match=r"not on the map, in 1 row \(number 3\)\."):
        as_neighbours(pairs, records("01", "02", "09"), "area")
    with pytest.raises(InputError, match="leading zeros"):
        as_neighbours(pairs, records(1, 2), "area")
    found, _ = as_neighbours(pairs, records("09"), "area", add_islands=True)
    assert found.graph.islands.tolist() == [False, False, True]
    with pytest.raises(InputError, match="leading zeros"):
        as_neighbours(pairs, records(1, 2, 9), "area", add_islands=True)
