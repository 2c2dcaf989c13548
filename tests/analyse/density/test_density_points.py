import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import shapely
from scipy import stats

import offstat
from offstat import InputError

LATTICE = np.stack(np.meshgrid(np.arange(-9, 12, 0.1), np.arange(-8, 9, 0.1)), -1).reshape(-1, 2)
NEAR = LATTICE[np.hypot(*LATTICE.T) < 1]
TOWNS = np.array([stats.multivariate_normal(mean).pdf(LATTICE) for mean in ([0, 0], [4, 1])]) / 2
TRUE = TOWNS.sum(axis=0)
BEST_KERNEL = np.sqrt(1.5 / 2000 ** (2 / 3))
"""The relative error of the best plain kernel estimate of a normal, from 2,000 exact points."""


def fit(data, rounding=1, **options):
    return offstat.density(data, x="x", y="y", rounding=rounding, **{"pixels": 64} | options)


def error(found):
    return np.linalg.norm(found.pdf(LATTICE) - TRUE) / np.linalg.norm(TRUE)


@pytest.mark.parametrize("method", ["em", "sem"])
@pytest.mark.parametrize("rounding", [0, 0.3, 1.5, [2, 0.5]])
def test_it_recovers_the_towns(homes, rounding, method):
    data = (homes[["x", "y"]] / rounding).round() * rounding if rounding else homes
    found = fit(data, rounding, method=method, seed=1)
    assert error(found) < BEST_KERNEL * (1 if method == "em" else 2)
    assert found.pdf(LATTICE).sum() / 100 == pytest.approx(1, abs=0.002)
    assert found.grid.eval("density * area").sum() == pytest.approx(1)
    assert found.grid["count"].sum() == pytest.approx(4000)


def test_a_million_points_do_not_make_it_diverge():
    x, y = (np.round(LATTICE / 2.5 + 1e-6) * 2.5).T
    pixels = pd.DataFrame({"x": x, "y": y, "n": 1e4 * TRUE})
    even = pixels.groupby(["x", "y"])["n"].transform("mean") / 1e4
    found = fit(pixels, 2.5, count="n")
    assert error(found) < np.linalg.norm(even - TRUE) / np.linalg.norm(TRUE) / 2


def test_many_small_towns_are_not_smoothed_into_one():
    rng = np.random.default_rng(2)
    towns = rng.uniform(0, 100, (20, 2))
    points = towns.repeat(100, axis=0) + rng.standard_normal((2000, 2))
    found = fit(pd.DataFrame(points.round(), columns=["x", "y"]), pixels=256)
    assert np.median(found.pdf(towns)) == pytest.approx(1 / 20 / (2 * np.pi), rel=0.25)


def test_units_order_and_anchor_do_not_matter(cells):
    moved = (cells[["x", "y"]][::-1] - 0.5) * 250 + [7e5, 13]
    found = fit(moved, 250, anchor="corner").pdf(LATTICE * 250 + [7e5, 13]) * 250**2
    assert found == pytest.approx(fit(cells).pdf(LATTICE), abs=1e-5)


def test_counts_by_cell_are_as_good_as_records(cells):
    table = cells.groupby(["x", "y"]).size().rename("n").reset_index()
    assert fit(table, count="n").pdf(LATTICE) == pytest.approx(fit(cells).pdf(LATTICE))


@pytest.mark.parametrize("x", [[3], [3] * 50, [1, 2, 2, 3, 3, 3, 4]])
@pytest.mark.parametrize("method", ["em", "sem"])
def test_one_cell_or_one_row(x, method):
    found = fit(pd.DataFrame({"x": x, "y": 5}), method=method, pixels=32, seed=1)
    middle = np.average(found.grid["y"], weights=found.grid["density"])
    assert middle == pytest.approx(5, abs=0.01 if method == "em" else 0.5)  # sem draws the points
    assert found.summary().loc["total"].tolist() == pytest.approx([len(x), 0, len(x), len(x)])


def test_a_boundary_keeps_the_density_level_up_to_its_edge(layer):
    points = np.random.default_rng(1).uniform(0.2, 9.8, (60_000, 2))
    land = shapely.box(0.2, 0.2, 9.8, 9.8) - shapely.box(3.3, 3.3, 6.1, 6.1)
    cells = pd.DataFrame(points[shapely.contains_xy(land, points)].round(), columns=["x", "y"])
    found = fit(cells, boundary=layer([land]))
    heights = found.pdf([[0.25, 5], [3.25, 5], [8, 8], [3.35, 5], [0.15, 5]])
    assert heights * land.area == pytest.approx([1, 1, 1, 0, 0], rel=0.12)
    assert found.totals(layer([land.buffer(1)]))["estimate"][0] == pytest.approx(len(cells))
    with pytest.raises(InputError, match="wholly outside the boundary"):
        fit(cells, boundary=layer([shapely.box(0, 0, 5, 10)]))


def test_totals_keep_cells_and_cover_their_parts(cells, tiles):
    found, whole, parts = fit(cells), tiles(2, 0.5), tiles(0.7)
    totals = found.totals(whole).dropna()
    true = whole.table.frame["count"][totals.index].to_numpy()
    assert totals.to_numpy() == pytest.approx(np.outer(true, [1, 0, 1, 1]), abs=1e-6)
    totals = found.totals(parts).assign(true=parts.table.frame["count"]).query("estimate > 3")
    assert totals.eval("lower <= true <= upper").mean() > 0.93
    assert 0.4 < totals.eval("(true - estimate) / sd").std() < 1.2


def test_intervals_widen_for_homes_that_cluster(layer):
    rng = np.random.default_rng(3)
    points = rng.normal(6, 4, (1500, 2)).repeat(30, axis=0) + rng.normal(0, 0.03, (45_000, 2))
    x, y = np.indices((24, 24)).reshape(2, -1) / 2
    true = np.histogram2d(*points.T, [np.arange(25) / 2] * 2)[0].ravel()
    totals = fit(pd.DataFrame(points.round(), columns=["x", "y"])).totals(
        layer(shapely.box(x, y, x + 0.5, y + 0.5))
    )
    assert totals.assign(true=true).eval("lower <= true <= upper").mean() > 0.93


def test_shares_and_bands(cells):
    found = fit(cells, subgroup="old", seed=1)
    nearby = found.share(np.vstack([NEAR, np.add(NEAR, [4, 1])])).reshape(2, -1)
    assert nearby.mean(axis=1) == pytest.approx([0.8, 0.1], abs=0.04)
    bands = found.bands()
    first, second = (
        stats.multivariate_normal(m).pdf(bands[["x", "y"]]) / 2 for m in ([0, 0], [4, 1])
    )
    bands = bands.assign(true=first + second, part=(0.8 * first + 0.1 * second) / (first + second))
    assert bands["share"].between(0, 1).all()
    assert (found.subgroup.grid["count"] <= bands["count"]).all()
    bands = bands.query("true > 0.01")
    assert bands.eval("lower <= true <= upper").mean() > 0.9
    assert bands.eval("share_lower <= part <= share_upper").mean() > 0.9
    assert bands.eval("(upper - lower) / true").median() < 1
    named = fit(
        cells.assign(old=cells["old"].map({True: "a", False: "b"})), subgroup="old", level="a"
    )
    assert named.share([[1, 1]]) == pytest.approx(found.share([[1, 1]]))


def test_hotspots_and_services(cells):
    found = fit(cells, services=pd.DataFrame({"x": [0.1, 4], "y": [0, 4]}))
    spots = found.hotspots().sort_values("x")
    assert spots[["x", "y"]].to_numpy() == pytest.approx(np.array([[0, 0], [4, 1]]), abs=0.3)
    assert spots["area"].sum() == pytest.approx(-4 * np.pi * np.log(0.75), rel=0.1)
    assert spots["services"].tolist() == [1, 0]
    assert spots["nearest_service"].tolist() == pytest.approx([0.1, 3], abs=0.3)
    assert found.hotspots(area=9)["area"].sum() == pytest.approx(9, abs=0.2)
    assert found.hotspots(0.6)["estimate"].sum() == pytest.approx(2400, rel=0.03)


def test_weights_and_clusters(cells):
    data = cells.assign(w=np.where(cells["x"] < 2, 30, 10), home=range(4000))
    found = fit(data, weight="w")
    assert np.divide(*found.pdf([[0, 0], [4, 1]])) == pytest.approx(3, rel=0.15)
    total = found.summary().loc["total"]
    assert total["estimate"] == pytest.approx(data["w"].sum())
    assert total["sd"] == pytest.approx(np.sqrt(data.eval("w * (w - 1)").sum()), rel=0.02)
    thrice = fit(pd.concat([data] * 3), weight="w", cluster="home")
    assert thrice.bandwidth == pytest.approx(found.bandwidth, rel=0.02)


def test_degrees_give_a_density_for_square_metres(cells, layer):
    data = pd.DataFrame({"lon": 10 + cells["x"] / 50, "lat": 60 + cells["y"] / 100})
    found = offstat.density(data, x="lon", y="lat", rounding=(0.02, 0.01), pixels=64)
    cell = 1116.0 * 1114.1  # the lengths of those steps at 60 degrees north
    assert found.pdf([[10, 60]]) * cell == pytest.approx(fit(cells).pdf([[0, 0]]), rel=0.001)
    west = layer([shapely.box(9, 59, 10.03, 61)], "EPSG:4326").to_geopandas()
    west = west.set_geometry(west.segmentize(0.01)).to_crs(25832)
    assert found.totals(west)["estimate"][0] == pytest.approx((cells["x"] <= 1).sum(), abs=1)


@pytest.mark.filterwarnings("ignore::offstat.OffstatWarning")
@pytest.mark.parametrize("pixels", [24, 200])
def test_suppressed_records_are_put_back(homes, tmp_path, pixels):
    release = offstat.round_coordinates(homes, x="x", y="y", grid=0.15, k=5)
    release.save(tmp_path / "public", columns=["old"])
    found = offstat.density(tmp_path / "public", subgroup="old", pixels=pixels)
    naive = fit(release.data.dropna(), 0.15, pixels=pixels)
    assert error(found) < 0.11 < 0.25 < error(naive)
    totals = found.summary().loc[["total", "subgroup_total"], ["estimate", "sd"]]
    assert totals.to_numpy() == pytest.approx(np.array([[4000, 0], [homes["old"].sum(), 0]]))


def test_a_stray_point_is_pointed_out(cells):
    cells.loc[0, ["x", "y"]] = 1e6
    with pytest.warns(offstat.OffstatWarning, match="strays"):
        assert fit(cells).grid["count"].sum() == pytest.approx(4000)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"rounding": None}, "Give rounding"),
        ({}, {"rounding": -1}, "rounding must be"),
        ({}, {"rounding": 0.7}, "whole number of cells"),
        ({"x": lambda d: np.arange(len(d)) % 20 * 2}, {}, "2 times as coarse"),
        ({"x": lambda d: d["x"].mask(d.index == 4)}, {}, r"blank in 1 row \(number 5\)"),
        ({"x": lambda d: d["x"] + 5e5}, {"crs": "EPSG:4326"}, "labelled as degrees"),
        ({"old": 2}, {"subgroup": "old"}, "not 0 or 1"),
        ({"old": 1}, {"subgroup": "old"}, "nobody or everybody"),
        ({"n": 0}, {"count": "n"}, "above 0"),
        ({}, {"services": pd.DataFrame({"x": [900], "y": [0]})}, "apart from the services"),
        ({}, {"pixels": 10**6}, "pixels must be"),
        ({}, {"mass": 2}, "mass must be"),
    ],
)
def test_bad_input(cells, change, options, message):
    with pytest.raises(InputError, match=message):
        fit(cells.assign(**change), **options)


def test_other_protections_are_refused(homes):
    with pytest.raises(InputError, match="went through noise"):
        fit(offstat.add_noise(homes, columns=["x"]), 0)


def test_points_need_no_geo_extra(cells, tmp_path):
    cells.to_csv(tmp_path / "cells.csv", index=False)
    code = (
        "import sys; sys.modules.update(shapely=None, pyproj=None, geopandas=None); import offstat;"
        "offstat.density('cells.csv', x='x', y='y', rounding=1, pixels=32).save('map')"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert pd.read_csv(tmp_path / "map" / "grid.csv")["count"].sum() == pytest.approx(4000, abs=0.1)


def test_exact_points_that_pixels_cannot_show_are_pointed_out(homes, cells):
    for points in cells, pd.concat([homes, homes[:1].assign(x=1e4, y=1e4)]):
        with pytest.warns(offstat.OffstatWarning, match="more tightly than the pixels"):
            fit(points, 0)


def test_shares_are_not_silently_taken_for_records(cells):
    with pytest.warns(offstat.OffstatWarning, match="shares or thousands"):
        fit(cells.assign(share=1 / len(cells)), count="share")
