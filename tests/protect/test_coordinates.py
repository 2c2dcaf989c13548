from dataclasses import replace
from pathlib import Path

import geopandas
import numpy as np
import pandas as pd
import pytest

import offstat
from offstat import InputError, UnsafeError

pytestmark = pytest.mark.filterwarnings("ignore::offstat.OffstatWarning")


@pytest.fixture
def homes():
    rng = np.random.default_rng(1)
    points = rng.normal(0, 1500, (2000, 2)).round(1)
    return pd.DataFrame(points, columns=["x", "y"]).assign(beds=rng.integers(1, 5, 2000))


def rounded(data, grid=500, **options):
    return offstat.round_coordinates(data, x="x", y="y", grid=grid, **options)


def street(*houses):
    """Houses in a row of cells of side 10: so many in each."""
    x = [10 * cell + 0.1 * house for cell, count in enumerate(houses) for house in range(count)]
    return pd.DataFrame({"x": x, "y": 1.0})


@pytest.mark.parametrize(("anchor", "shift"), [("centre", 0.5), ("corner", 0)])
def test_only_cells_with_few_homes_are_blank(homes, anchor, shift):
    cells = np.floor(homes[["x", "y"]] / [500, 250] + shift) * [500, 250]
    expected = cells.mask(cells.groupby(["x", "y"])["x"].transform("size") < 3)
    found = rounded(homes, (500, 250), anchor=anchor).data
    pd.testing.assert_frame_equal(found[["x", "y"]].astype(float), expected)


def test_decimal_grids_give_tidy_numbers():
    found = rounded(pd.DataFrame({"x": [0.3, 0.31, -0.01], "y": 0.7}), 0.1, anchor="corner", k=1)
    assert found.data.to_numpy().tolist() == [[0.3, 0.7], [0.3, 0.7], [-0.1, 0.7]]


def test_a_lone_blank_is_hidden_among_others():
    blank = rounded(street(6, 1, 4), 10).data["x"].isna()
    assert blank.tolist() == [False] * 6 + [True] * 5


def test_a_large_family_is_one_home_and_flats_are_many():
    data = pd.concat([street(5, 1, 1, 1), pd.DataFrame({"x": [50.0] * 6, "y": 1.0})])
    assert rounded(data, 10).data["x"][8:].isna().all()
    family, flats = (data.assign(home=[*range(8), *homes]) for homes in ([8] * 6, range(8, 14)))
    assert rounded(family, 10, household="home").data["x"][8:].isna().all()
    assert rounded(flats, 10, household="home").data["x"][8:].eq(50).all()


def test_pools_count_the_hidden_records_in_tens(homes):
    release = rounded(homes, 200)
    left = np.floor(homes.loc[release.data["x"].isna(), ["x", "y"]].to_numpy() / 200 + 0.5)
    (step,) = release.mechanism
    for level, i, j, records in step.pools:
        inside = (left // 2**level == (i, j)).all(axis=1)
        assert inside.sum() == records >= 10
        left = left[~inside]
    assert len(left) < 0.1 * step.blanks
    assert rounded(homes[::-1], 200).mechanism == release.mechanism


def test_it_is_saved_with_its_mechanism(homes, tmp_path):
    homes.loc[:1, ["x", "y"]] = np.nan
    release = rounded(homes, crs="EPSG:27700")
    release.save(tmp_path / "public", columns=["beds"])
    assert offstat.load_release(tmp_path / "public").mechanism == release.mechanism
    assert "offstat density FOLDER" in (tmp_path / "public" / "report.html").read_text("utf-8")
    found = offstat.density(tmp_path / "public", pixels=32)
    assert found.grid["count"].sum() == pytest.approx(1998)
    assert "leaves out 2 records" in found.finding()
    with pytest.raises(InputError, match="Use density"):
        offstat.tabulate(release, by=["x"])
    with pytest.raises(InputError, match="states its grid"):
        offstat.density(release, rounding=100)


@pytest.mark.parametrize(("value", "fault"), [(501, "not on its grid"), (90_000, "fewer than 3")])
def test_an_edited_release_is_not_written(homes, tmp_path, value, fault):
    release = rounded(homes)
    x = release.table.categories("x")
    codes = x.codes + ~x.has_value
    codes[x.has_value.argmax()] = len(x.values)
    edited = replace(x, codes=codes, values=x.values.append(pd.Index([value])))
    with pytest.raises(UnsafeError, match=fault):
        replace(release, table=release.table.with_column("x", edited)).save(tmp_path / "public")
    assert not (tmp_path / "public").exists()


def test_columns_that_place_a_home_are_refused(homes, tmp_path):
    homes = homes.assign(lon=homes["x"] / 7e4, district=homes.eval("(x + y > 130) + 2 * (x > 40)"))
    release = rounded(homes)
    with pytest.raises(UnsafeError, match="exact amounts"):
        release.save(tmp_path / "a", columns=["lon"])
    with pytest.raises(UnsafeError, match="'district' marks out areas"):
        release.save(tmp_path / "a", columns=["district"])
    offstat.suppress(release, keys=["x", "y", "district"], k=3, locked=["x", "y"]).save(
        tmp_path / "a"
    )
    assert offstat.density(tmp_path / "a", pixels=32).grid["count"].sum() == pytest.approx(2000)
    with pytest.raises(InputError, match="two cells together"):
        offstat.round_coordinates(release, x="lon", y="beds", grid=1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"grid": 0}, "grid must be"),
        ({"grid": [1, 2, 3]}, "one number, or two"),
        ({"grid": 1}, "coarser grid"),
        ({"k": 0}, "k must be"),
        ({"y": "x"}, "different columns"),
        ({"y": "gaps"}, r"Only one .* 1 row \(number 3\)"),
        ({"crs": "EPSG:4326"}, "labelled as degrees"),
        ({"crs": "EPSG:0"}, "no coordinate system"),
        ({"x": "lon", "y": "lat"}, "in degrees, and so must grid"),
        ({"x": "lat", "y": "lon"}, "Swap"),
    ],
)
def test_bad_input(homes, options, message):
    data = homes.assign(gaps=homes["y"].mask(homes.index == 2), lon=1.5, lat=50.5)
    with pytest.raises(InputError, match=message):
        offstat.round_coordinates(data, **{"x": "x", "y": "y", "grid": 500} | options)


def test_coordinates_are_rounded_once(homes):
    with pytest.raises(InputError, match="already"):
        rounded(rounded(homes), 1000)


def test_the_stored_release_gives_its_density():
    stored = Path(__file__).parents[1] / "release" / "format_1_coordinates"
    grid = offstat.density(stored, pixels=48).grid
    assert grid["count"].sum() == pytest.approx(300)
    assert np.average(grid[["x", "y"]], 0, grid["count"]) == pytest.approx([4e5, 3e5], abs=200)


def test_a_weight_that_follows_districts_cuts_no_cell(homes, tmp_path):
    homes = homes.eval("w = 20 + 9 * (x + y > 130)").eval("other = 10 + beds")
    aligned = rounded(homes.query("abs(x) < 1000 and abs(y) < 1000"), anchor="corner")
    with pytest.raises(UnsafeError, match="'w' marks out areas"):
        aligned.save(tmp_path / "a", weight="w")
    rounded(homes, weight="w").save(tmp_path / "a")
    saved = offstat.load_release(tmp_path / "a").data
    assert saved.groupby(["x", "y"], dropna=False)["w"].nunique().max() == 1
    assert saved["w"].sum() == pytest.approx(homes["w"].sum())
    assert rounded(homes, weight="other").data["other"].equals(homes["other"])


def test_a_layer_of_points_loses_its_geometry(homes, tmp_path):
    points = geopandas.points_from_xy(homes["x"], homes["y"], crs=27700)
    offstat.write_shapes(
        geopandas.GeoDataFrame(homes["beds"], geometry=points), tmp_path / "a.gpkg"
    )
    release = offstat.round_coordinates(tmp_path / "a.gpkg", grid=500)
    expected = rounded(homes, crs="EPSG:27700")
    assert release.mechanism == expected.mechanism
    assert release.data[["x", "y"]].equals(expected.data[["x", "y"]])
    assert "geometry" not in rounded(geopandas.GeoDataFrame(homes, geometry=points)).data


def test_points_around_the_date_line_are_refused():
    fiji = pd.DataFrame({"lon": [179.9, -179.9], "lat": -17})
    with pytest.raises(InputError, match="Add 360"):
        offstat.round_coordinates(fiji, x="lon", y="lat", grid=0.1, k=1)
    found = offstat.round_coordinates(fiji.eval("lon = lon % 360"), x="lon", y="lat", grid=1, k=1)
    assert found.data["lon"].tolist() == [180, 180]
