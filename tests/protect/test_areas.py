"""Merging areas: the rules, the search, the check, and what is published."""

import itertools
import json
from dataclasses import replace

import geopandas
import numpy as np
import pandas as pd
import pytest
import shapely

import offstat
from offstat import InputError, OffstatWarning, UnsafeError, aggregate_areas
from offstat.cli.main import main
from offstat.protect.areas import aggregate


def line(size):
    return pd.DataFrame({"a": range(size - 1), "b": range(1, size)})


def squares(side, island=False):
    x, y = np.divmod(np.arange(side**2 + island), side)
    x[side**2 :] += 1
    columns = {"area": [f"{i:03}" for i in range(x.size)], "note": "not for the public"}
    return geopandas.GeoDataFrame(columns, geometry=shapely.box(x, y, x + 1, y + 1))


def farms(side, size, seed=1):
    rng = np.random.default_rng(seed)
    area = [f"{i:03}" for i in rng.integers(side**2, size=size)]
    amounts = {
        "x": rng.gamma(0.7, 300, size),
        "y": rng.gamma(1, 50, size) * rng.integers(0, 3, size),
    }
    return pd.DataFrame({"area": area, **amounts, "owner": rng.integers(size // 2, size=size)})


def on_line(*areas, **options):
    data = pd.DataFrame([(i, x) for i, held in enumerate(areas) for x in held], columns=["a", "x"])
    release = aggregate_areas(data, area="a", value="x", neighbours=line(len(areas)), **options)
    return release.areas.astype(int).sort_values("area")["merged_area"].tolist()


def passes(amounts, n=3, p=0.6, two_largest=1, margin=0):
    x = sorted((x for x in amounts if x > 0), reverse=True)
    if len(x) < n:
        return False
    return x[0] <= p * sum(x) and sum(x[:2]) <= two_largest * sum(x) and sum(x[2:]) >= margin * x[0]


@pytest.mark.parametrize("method", ["search", "greedy", "linear"])
@pytest.mark.parametrize("rule", [{}, {"p": 1, "two_largest": 0.9}, {"n": 4, "margin": 0.5}])
@pytest.mark.parametrize("respondent", [None, "owner"])
def test_every_merged_area_is_connected_and_passes_on_every_column(method, rule, respondent):
    data, shapes = farms(7, 200), squares(7)
    given = {"value": ["x", "y"], "method": method, "respondent": respondent, **rule}
    release = aggregate_areas(data, area="area", neighbours=shapes, **given)
    assert release.areas["area"].tolist() == shapes["area"].tolist()
    merged = shapes.merge(release.areas).dissolve("merged_area")
    assert len(merged) > 8
    assert set(merged.geom_type) == {"Polygon"}
    for number, records in data.merge(release.areas).groupby("merged_area"):
        held = records.groupby(respondent).sum() if respondent else records
        assert passes(held["x"], **rule)
        assert passes(held["y"], **rule)
        expected = [number, len(records), *records[["x", "y"]].sum()]
        assert release.data.iloc[number - 1].tolist() == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(6))
def test_the_search_finds_the_optimum_on_a_line(seed):
    rng = np.random.default_rng(seed)
    areas = [rng.gamma(0.7, 1, count).tolist() for count in rng.poisson(2, 25)]
    best = [0]
    for end in range(1, len(areas) + 1):
        fits = [best[i] + 1 for i in range(end) if passes(itertools.chain(*areas[i:end]))]
        best.append(max(fits, default=-99))
    assert max(on_line(*areas)) == best[-1]


def test_the_rules_at_their_edges():
    assert on_line([6, 3, 1], [1, 1, 1]) == [1, 2]
    assert on_line([6.1, 3, 1], [1, 1, 1]) == [1, 1]
    assert on_line([6.1, 3, 1], [1, 1, 1], p=None) == [1, 2]
    assert on_line([2, 2, 0, 0], [2, 2, 2]) == [1, 1]
    assert on_line([5, 5, 1], [1, 1, 1], two_largest=0.9) == [1, 1]
    assert on_line([5, 5, 1], [1, 1, 1], margin=0.2) == [1, 2]
    assert on_line([5, 5, 1], [1, 1, 1], margin=0.21) == [1, 1]
    assert on_line([-9, 3, 1], [3, 3, 3], [3, 3, 3], absolute=True) == [1, 1, 2]
    assert on_line([1, 1, 1], [9], [1, 1, 1]) == [1, 1, 1]


def test_the_linear_algorithm_closes_each_aggregate_as_soon_as_it_passes():
    values, expected, held = np.random.default_rng(1).gamma(1, 1, 100), [], []
    for value in values:
        held.append(value)
        if passes(held):
            expected, held = [*expected, len(held)], []
    expected[-1] += len(held)
    merged = pd.Series(on_line(*values[:, None], method="linear"))
    assert merged.groupby(merged, sort=False).size().tolist() == expected


def test_a_part_does_not_expose_the_rest_of_its_whole():
    data = pd.DataFrame(
        {"area": np.repeat([0, 1], 6), "all": 10, "flag": [1] * 5 + [0, 1] * 3 + [0]}
    )
    data["part"] = [10] * 5 + [7] * 7

    def count(value, **options):
        return len(
            aggregate_areas(data, area="area", value=value, neighbours=line(2), **options).data
        )

    assert count(["all", "part"]) == count("flag") == 1
    assert count(["all", "part"], remainders=False) == count("flag", remainders=False) == 2
    whole = aggregate_areas(data, area="area", value="all", neighbours=line(2))
    assert (len(whole.data), count("part"), count("part", earlier=whole)) == (2, 2, 1)
    del data["all"]
    with pytest.raises(InputError, match=r"earlier release's columns.*'all'"):
        count("part", earlier=whole)


def test_a_large_weight_counts_as_dominance():
    data = pd.DataFrame({"area": np.repeat([0, 1], 3), "x": 2.0, "w": [9, 1, 1, 3, 3, 3]})
    release = aggregate_areas(data, area="area", value="x", neighbours=line(2), weight="w")
    assert release.data.to_numpy().tolist() == [[1, 6, 20, 40]]


def test_an_island_is_named_then_linked_or_withheld():
    data = pd.concat([farms(3, 60), pd.DataFrame({"area": ["009"], "x": 123.0})])
    given = {"area": "area", "value": "x", "neighbours": squares(3, island=True)}
    with pytest.raises(InputError, match="never be met in 009,"):
        aggregate_areas(data, **given)
    linked = aggregate_areas(data, **given, links=[["009", "008"]])
    assert linked.areas["merged_area"].iloc[-2:].nunique() == 1
    with pytest.warns(OffstatWarning, match="Nothing is published of 009"):
        withheld = aggregate_areas(data, **given, withhold=True, population=61)
    empty = aggregate_areas(data[:-1], **given, population=60)
    assert withheld.mechanism == empty.mechanism
    assert withheld.data.equals(empty.data)
    assert withheld.areas["merged_area"].isna().tolist() == [False] * 9 + [True]


def test_a_rerun_gives_the_same_map_and_a_later_release_only_coarsens_it(tmp_path):
    data, given = farms(7, 200), {"area": "area", "neighbours": squares(7)}
    first = aggregate_areas(data, value="x", **given)
    assert aggregate_areas(data[::-1], value="x", **given).areas.equals(first.areas)
    first.save(tmp_path / "first")

    def splits(**options):
        second = aggregate_areas(data, value="y", **given, **options).areas["merged_area"]
        return second.groupby(first.areas["merged_area"]).nunique().max() > 1

    assert splits()
    assert not splits(earlier=tmp_path / "first")


def test_a_sum_of_squares_that_few_respondents_make_up_is_not_published():
    data = farms(1, 200).assign(y=lambda frame: frame["y"] + 1)
    data.loc[:2, "x"] = [9e5, 8e5, 7e5]
    given = {"area": "area", "value": ["x", "y"], "neighbours": squares(1)}
    matrix = np.array(aggregate_areas(data, **given).mechanism[0].covariance, float)
    assert np.isnan(matrix).tolist() == [[0, 1, 0], [1, 1, 1], [0, 1, 0]]
    assert matrix[2, 2] == pytest.approx(200 * data["y"].var())
    small = np.array(aggregate_areas(data[3:15], **given).mechanism[0].covariance, float)
    assert np.isnan(small[1:]).all()


def test_nor_is_one_that_follows_from_the_sums_of_a_whole_and_its_parts():
    data = farms(1, 200).assign(rest=np.append([90, 80, 70], np.ones(197)))
    data["all"] = data["x"] + data["y"] + data["rest"]
    release = aggregate_areas(data, area="area", value=["all", "x", "y"], neighbours=squares(1))
    shown = ~np.isnan(np.array(release.mechanism[0].covariance, float))
    assert shown[1:, 1:].tolist() == np.eye(3, dtype=bool).tolist()


@pytest.mark.parametrize(
    ("roots", "fault"),
    [([0, 1, 0, 1], "not connected"), ([0, 1, 1, 1], "dominate"), ([0, 0, 0, 3], "fewer than 3")],
)
def test_the_check_catches_a_faulty_search(monkeypatch, roots, fault):
    monkeypatch.setattr(aggregate, "partition", lambda *_: np.array(roots))
    with pytest.raises(UnsafeError, match=fault):
        on_line([9, 1, 1], [5, 5, 5], [5, 5, 5], [5, 0, 5])


def test_the_check_catches_a_wrong_total(monkeypatch):
    monkeypatch.setattr(aggregate, "sums_by", lambda *_: np.array([[6.0, 7.0]]))
    with pytest.raises(UnsafeError, match="not the sum"):
        on_line([1, 1], [1, 1, 1, 1])


def test_what_is_published(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    farms(4, 80).to_csv("farms.csv", index=False)
    offstat.write_shapes(squares(4, island=True), "map.gpkg")
    command = "aggregate-areas farms.csv --area area --value x,y --neighbours map.gpkg --p 0.57"
    assert main([*command.split(), "--out", "public", "--encoding", "utf-8"]) == 0
    release = offstat.load_release("public")
    assert release.data.columns.tolist() == ["merged_area", "records", "x", "y"]
    assert offstat.read_table("public/areas.csv").frame.equals(release.areas)
    layer = offstat.read_shapes("public/areas.gpkg")
    assert layer.table.frame.columns.tolist() == release.data.columns.tolist()
    assert shapely.area(layer.geometry).sum() == 17
    [step] = json.loads((tmp_path / "public/datapackage.json").read_text())["offstat:mechanism"]
    assert step["dominance"] is None
    page = (tmp_path / "public/report.html").read_text("utf-8")
    assert "<svg" in page
    assert "57%" not in page
    assert main(["area-estimates", "public", "--column", "x", "--out", "means.gpkg"]) == 0
    assert offstat.read_shapes("means.gpkg").table.frame["estimate"].isna().sum() == 1
    with pytest.raises(UnsafeError, match="not the merged areas of the map"):
        replace(release, table=release.table.rows(np.arange(3))).save("edited")
    with pytest.raises(InputError, match="rows are totals"):
        offstat.quantile(release, column="x")


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"x": [1, -1, 1, 1]}, {}, r"'x' is negative in 1 row \(number 2\)"),
        ({"x": [1, None, 1, 1]}, {}, "'x' is blank"),
        ({"area": [0, 0, 1, 7]}, {}, "not on the map"),
        ({"x": [99, 1, 1, 1]}, {}, "No total can be published"),
        ({"records": 1}, {"value": "records"}, "Rename"),
        ({}, {"p": 60}, "p must be a share"),
        ({}, {"population": 3}, "at least 4"),
        ({}, {"links": [[0, 5]]}, "no area '5'"),
    ],
)
def test_bad_input(change, options, message):
    data = pd.DataFrame({"area": [0, 0, 1, 1], "x": 2.0, **change})
    with pytest.raises(InputError, match=message):
        aggregate_areas(data, **{"area": "area", "value": "x", "neighbours": line(2), **options})
