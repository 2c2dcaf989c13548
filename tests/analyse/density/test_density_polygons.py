import numpy as np
import pandas as pd
import pytest
import shapely
from shapely import box

import offstat
from offstat import InputError
from offstat.cli.main import main


def fit(data, **options):
    return offstat.density(data, **{"count": "count", "pixels": 48} | options)


@pytest.mark.parametrize(("method", "gain"), [("em", 2.5), ("sem", 1.5)])
def test_it_beats_an_even_spread(tiles, method, gain):
    source, target = tiles(2), tiles(1)
    true = target.table.frame["count"]
    inside = shapely.contains(source.geometry, shapely.centroid(target.geometry)[:, None])
    even = inside @ source.table.frame["count"] / 4
    found = fit(source, method=method, seed=1).totals(target)["estimate"]
    assert found.sum() == pytest.approx(4000)
    assert np.linalg.norm(found - true) < np.linalg.norm(even - true) / gain


def test_awkward_zones_keep_their_totals(layer):
    hole, speck, dust = box(2, 2, 3, 3), box(6, 6, 6.01, 6.01), box(7, 7, 7 + 1e-7, 7 + 1e-7)
    crossed = shapely.Polygon([(10, 0), (14, 4), (14, 0), (10, 4)])
    islands = shapely.MultiPolygon([box(20, 0, 21, 1), box(20, 8, 22, 9)])
    sliver = shapely.Polygon([(0, 10), (10, 10), (10, 10.001)])
    geometry = [box(0, 0, 10, 10) - hole - speck - dust, speck, dust, crossed, islands, sliver]
    zones = layer(geometry, count=[900, 70, 5, 0, 200, 3])
    found = fit(zones)
    expected = np.outer(zones.table.frame["count"], [1, 0, 1, 1])
    assert found.totals(zones).to_numpy() == pytest.approx(expected, abs=1e-4)
    assert found.grid["count"].sum() == pytest.approx(1178)
    assert found.grid.eval("density * area").sum() == pytest.approx(1)
    assert (found.pdf([[2.5, 2.5], [17, 5], [99, 0], [1, 1]]) > 0).tolist() == [0, 0, 0, 1]
    others = found.totals(layer([box(40, 40, 41, 41), hole, box(5, 5, 8, 8)]))
    assert others["estimate"].isna().tolist() == [True, True, False]
    assert others["lower"][2] >= 75


def test_one_polygon_is_level(layer):
    found = fit(layer([box(0, 0, 4, 2)], count=[100]))
    assert found.pdf([[0.01, 0.01], [2, 1]]) == pytest.approx(1 / 8)
    half = found.totals(layer([box(0, 0, 2, 2)])).iloc[0]
    assert half["lower"] < 30 < half["estimate"] == pytest.approx(50)


def test_negative_counts_keep_the_total(tiles):
    zones = tiles(2)
    true = zones.table.frame["count"]
    noisy = true + np.random.default_rng(1).laplace(0, 5, len(true))
    found = fit(zones.with_columns({"count": noisy}), subgroup="old")
    totals = found.totals(zones).assign(true=true)
    assert totals["estimate"].sum() == pytest.approx(noisy.sum())
    assert totals["estimate"].min() >= 0
    assert totals.eval("lower <= true <= upper").mean() > 0.9
    assert "Negative counts" in found.finding()


def test_a_boundary_empties_the_lake(layer):
    zones = layer([box(0, 0, 4, 4), box(4, 0, 8, 4), box(8, 0, 9, 4)], count=[80, 160, 0])
    found = fit(zones, boundary=layer([box(2, -1, 7.5, 5), box(7, -1, 8, 5)]))
    assert found.pdf([[1, 2], [3, 2], [6, 2]]) == pytest.approx([0, 1 / 24, 1 / 24])
    with pytest.raises(InputError, match=r"outside the boundary, in 1 row \(number 1\)"):
        fit(zones, boundary=layer([box(5, 0, 9, 4)]))


def test_degrees_are_projected(layer):
    zones = layer([box(0, 0, 10, 10), box(0, 55, 10, 65)], "EPSG:4326", count=[1000, 1000])
    south, north = fit(zones).pdf([[5, 5], [5, 60]])
    assert north / south == pytest.approx(2 / 1.01, rel=0.02)
    assert south == pytest.approx(0.5 / 1.2254e12, rel=0.01)


def test_a_table_with_its_map(tiles):
    zones = tiles(2).with_columns({"code": [f"Z{i:02}" for i in range(56)]})
    table, points = zones.table.frame[::-1], [[0, 0], [3, 1]]
    assert fit(table, area="code", shapes=zones).pdf(points) == pytest.approx(
        fit(zones).pdf(points)
    )
    records = pd.DataFrame({"code": table["code"].repeat(table["count"])})
    found = fit(records, count=None, area="code", shapes=zones)
    assert found.pdf(points) == pytest.approx(fit(zones).pdf(points))
    assert fit(table[1:], area="code", shapes=zones).totals(zones)["estimate"].isna().sum() == 1
    with pytest.raises(InputError, match="not on the map"):
        fit(table.replace({"Z07": "Q1"}), area="code", shapes=zones)


def test_bad_input(layer):
    zones = layer(
        [box(0, 0, 2, 2), box(5, 0, 6, 1), box(1, 1, 3, 3)], count=[5, 1, 4], old=[1, 2, 0]
    )
    with pytest.raises(InputError, match=r"overlap in 2 rows \(number 1, 3\)"):
        fit(zones)
    with pytest.raises(InputError, match=r"'old' exceeds 'count' in 1 row"):
        fit(zones, subgroup="old")
    with pytest.raises(InputError, match="Give count"):
        fit(zones, count=None)
    with pytest.raises(InputError, match="leave out rounding"):
        fit(zones, rounding=1)
    with pytest.raises(InputError, match="labelled as degrees"):
        fit(layer([box(5e5, 0, 6e5, 1e5)], count=[1]), crs="EPSG:4326")
    with pytest.raises(InputError, match="apart from the target"):
        fit(layer([box(0, 0, 1, 1)], count=[1])).totals(layer([box(5, 5, 6, 6)]))


def test_the_command_saves_maps_and_layers(tiles, layer, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    offstat.write_shapes(tiles(2), "zones.gpkg")
    offstat.write_shapes(layer([box(-9, -9, 2, 9)], name=["<b>West"]), "west.gpkg")
    offstat.write_shapes(layer([shapely.Point(0, 0)]), "homes.gpkg")
    command = "density zones.gpkg --count count --subgroup old --services homes.gpkg --pixels 32"
    assert main([*command.split(), "--target", "west.gpkg", "--out", "map"]) == 0
    page = (tmp_path / "map" / "report.html").read_text("utf-8")
    assert page.count("<svg") == 8
    assert "&lt;b&gt;West" in page
    west = offstat.read_shapes("map/targets.gpkg").table.frame
    assert west["estimate"][0] == pytest.approx(2000, rel=0.05)
    spots = offstat.read_shapes("map/subgroup_hotspots.gpkg")
    assert shapely.area(spots.geometry) == pytest.approx(spots.table.frame["area"].to_numpy())
    assert spots.geometry[0].contains(shapely.Point(0, 0))


def test_a_flat_map_is_one_hotspot(layer):
    found = offstat.density(layer([shapely.Point(0, 0).buffer(5)], count=[300]), count="count")
    assert found.hotspots()["estimate"].tolist() == pytest.approx([300])


def test_a_release_of_noisy_counts_gives_its_noise(layer):
    areas = layer(shapely.box([0, 1], 0, [1, 2], 1), code=["a", "b"])
    people = pd.DataFrame({"code": ["a", "b"] * 3000, "age": ["old", "young", "child"] * 2000})
    levels = {"code": ["a", "b"], "age": ["old", "young", "child"]}
    release = offstat.noisy_counts(people, by=["code", "age"], levels=levels, rho=0.02)
    options = {"area": "code", "shapes": areas, "pixels": 32}
    found = offstat.density(release, subgroup="age", level="old", **options)
    sums = release.data.groupby("code", observed=True)["count"].sum()
    assert found.totals(areas)["estimate"].tolist() == pytest.approx(sums.tolist())
    assert found.totals(areas)["sd"].tolist() == pytest.approx([5 * 3**0.5] * 2)
    assert found.subgroup.totals(areas)["sd"].tolist() == pytest.approx([5, 5])
    with pytest.raises(offstat.InputError, match="give area and shapes"):
        offstat.density(release)
