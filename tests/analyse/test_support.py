import json

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely

import offstat
from offstat.cli.main import main

NOISE = offstat.Laplace(12)
PLANE = "EPSG:3035"


def layer(polygons, **columns):
    placed = shapely.transform(np.array(polygons), lambda x: 1000 * x + (4e6, 3e6))
    return gpd.GeoDataFrame(columns, geometry=placed, crs=PLANE)


def country(seed):
    """Blocks of a 12 by 12 square, and two ways of joining them that cut across each other."""
    rng, (x, y) = np.random.default_rng(seed), np.indices((12, 12)).reshape(2, -1)
    before = np.round(np.exp(rng.normal(2.5, 1.5, x.size)))
    now = rng.negative_binomial(before / 2 + 0.01, 1 / 3)
    blocks = layer(shapely.box(x, y, x + 1, y + 1), before=before, people=now)
    source = blocks.dissolve(x // 2 * 6 + y // 2, aggfunc="sum")
    source["code"] = [f"{number:03}" for number in range(36)]
    source["noisy"] = source["people"] + np.round(rng.laplace(0, NOISE.scale, 36))
    return blocks, source, blocks.dissolve(x // 3 * 4 + y // 3, aggfunc="sum")


BLOCKS, SOURCE, TARGET = country(0)


def fit(source=SOURCE, target=TARGET, **options):
    options = {"value": "noisy", "noise": NOISE, "seed": 1} | options
    return offstat.change_support(source, target, **options)


@pytest.fixture(scope="module")
def result():
    return fit(covariates=["before"])


def test_draws_are_whole_not_negative_and_add_up(result):
    sources, targets = (result.posterior.draws[name] for name in ("sources", "targets"))
    assert sources.dtype.kind == targets.dtype.kind == "i"
    assert min(sources.min(), targets.min()) >= 0
    assert (sources.sum(axis=2) == targets.sum(axis=2)).all()
    assert result.targets["estimate"].sum() == pytest.approx(result.sources["estimate"].sum())
    assert list(result.targets) == list(result.summary()) == ["estimate", "sd", "lower", "upper"]


def test_estimates_beat_the_published_counts_and_area_weighting_and_cover():
    rows = []
    for seed in range(1, 7):
        _, source, target = country(seed)
        ours, plain = fit(source, target, covariates=["before"]), fit(source, target, method="area")
        for role, truth in (("sources", source["people"]), ("targets", target["people"])):
            table = getattr(ours, role)
            errors = [((getattr(x, role)["estimate"] - truth) ** 2).mean() for x in (ours, plain)]
            rows.append((role, *errors, truth.between(table["lower"], table["upper"]).mean()))
    means = pd.DataFrame(rows, columns=["role", "ours", "plain", "cover"]).groupby("role").mean()
    assert (means["ours"] / means["plain"] < [0.85, 0.2]).all()
    assert (means["cover"] > 0.92).all()


def test_units_and_order_change_nothing(result):
    source, target = (x.assign(before=x["before"] / 1e6).iloc[::-1] for x in (SOURCE, TARGET))
    other = fit(source.to_crs(4326), target, covariates=["before"]).targets
    assert other.index.equals(target.index)
    assert ((other["estimate"] - result.targets["estimate"]) / other["sd"]).abs().max() < 0.15


def test_area_weighting_shares_each_count_by_its_own_area():
    source = layer([shapely.box(0, 0, 4, 1), shapely.box(4, 0, 5, 1)], noisy=[80, -6.5])
    target = layer([shapely.box(3, 0, 5, 1), shapely.box(0, 0, 1, 2), shapely.box(7, 0, 8, 1)])
    with pytest.warns(offstat.OffstatWarning, match="1 target outside.*For 1 target, only"):
        moved = fit(source, target, method="area")
    assert moved.targets["estimate"].tolist() == pytest.approx([13.5, 20, np.nan], nan_ok=True)
    assert moved.covered.tolist() == pytest.approx([1, 0.5, 0])
    assert moved.targets["sd"].isna().all()


@pytest.mark.parametrize("method", ["counts", "paper"])
def test_targets_may_leave_gaps_and_lie_outside(method):
    outside = layer([shapely.box(20, 0, 21, 1)], before=[7.0])
    target = pd.concat([TARGET.iloc[:8], outside], ignore_index=True)
    with pytest.warns(offstat.OffstatWarning, match="no estimate for 1 target"):
        moved = fit(target=target, covariates=["before"], method=method)
    assert moved.targets.iloc[8].isna().all()
    assert np.isnan(moved.posterior.draws["targets"][..., 8]).all()
    half = moved.sources["estimate"][:18].sum()
    assert moved.targets["estimate"].sum() == pytest.approx(
        half, rel=0.1 if method == "paper" else 1e-9
    )


def test_crossed_rings_holes_slivers_and_tiny_zones_keep_the_total():
    bow_tie = shapely.Polygon([(0, 0), (2, 2), (2, 0), (0, 2)])
    speck, ring = shapely.box(3, 1, 3.0001, 1.0001), shapely.box(2, 0, 4, 2)
    source = layer([bow_tie, ring - speck, speck], noisy=[100, 200, 50])
    target = layer([shapely.box(0, 0, 2 + 1e-8, 2), shapely.box(2 + 1e-8, 1e-5, 4, 2)])
    with pytest.warns(offstat.OffstatWarning, match="only the part"):
        moved = fit(source, target, noise=None)
    assert (moved.posterior.draws["targets"] == (100, 250)).all()
    assert "Taken as exact" in moved.finding()


def test_a_new_town_and_very_negative_counts_are_believed_as_far_as_they_can_be():
    source = SOURCE.copy()
    source.loc[0, ["before", "noisy"]] = 0, 400
    source.loc[1, ["before", "noisy"]] = 2, -500
    estimates = fit(source, None, covariates=["before"]).sources["estimate"]
    assert estimates[0] > 350
    assert 0 <= estimates[1] < 5


def test_one_town_in_an_empty_country_converges():
    # A large relative error and large clumps explain this equally well.
    noise = np.round(np.random.default_rng(1).laplace(0, NOISE.scale, 36))
    source = SOURCE.assign(noisy=noise + 5000 * (SOURCE.index == 7))
    moved = fit(source, None, sampling=offstat.Sampling(cap=4))
    assert moved.sources["estimate"].to_numpy() == pytest.approx(source["noisy"] - noise, abs=30)


def test_covariates_that_are_nearly_alike_converge():
    rng, (x, y) = np.random.default_rng(1), np.indices((15, 15)).reshape(2, -1)
    people = rng.lognormal(7, 1, x.size)
    alike = {name: people * rng.normal(1, 0.01, x.size) for name in ("adults", "homes", "voters")}
    source = layer(shapely.box(x, y, x + 1, y + 1), noisy=rng.poisson(people), **alike)
    moved = fit(source, None, noise=None, covariates=list(alike), sampling=offstat.Sampling(cap=8))
    assert moved.summary()["estimate"].filter(like="per unit").sum() == pytest.approx(1, abs=0.01)


def test_many_small_areas_that_differ_from_the_large_ones_keep_their_sum():
    rng, (x, y) = np.random.default_rng(1), np.indices((20, 20)).reshape(2, -1)
    before = np.where(x < 2, 1000, 5)
    noisy = rng.poisson(np.where(x < 2, 1000, 2.5)) + rng.laplace(0, 5, x.size)
    source = layer(shapely.box(x, y, x + 1, y + 1), noisy=noisy, before=before)
    moved = fit(source, None, noise=offstat.Laplace(5), covariates=["before"])
    # The large areas alone would give 1,800. The noise in this sum has an sd of 134.
    assert moved.sources["estimate"][x >= 2].sum() == pytest.approx(900, abs=400)


def test_points_place_people_in_a_grid(result):
    points = BLOCKS.set_geometry(BLOCKS.centroid)
    options = {"target": None, "grid": 1000}
    placed = fit(**options, points=points, covariates=["before"])
    spread = fit(**options, source_covariates=["before"])
    truth = BLOCKS["people"].to_numpy().reshape(12, 12).T.ravel()
    for table, most in ((placed.targets, 15), (spread.targets, 100)):
        table = table[placed.covered > 0]
        assert np.sqrt(np.mean((table["estimate"] - truth) ** 2)) < most
        assert np.mean((table["lower"] <= truth) & (truth <= table["upper"])) > 0.9
    assert len(placed.targets) == 144
    assert (spread.sources["sd"] / result.sources["sd"]).mean() == pytest.approx(1, abs=0.05)


def test_the_totals_interval_does_not_rest_on_the_model(result):
    own, plain = (x.summary().loc["total"] for x in (result, fit(method="area")))
    assert own["lower"] <= plain["lower"] < plain["upper"] <= own["upper"]


def test_a_release_brings_its_noise(tmp_path):
    halves = pd.concat([SOURCE.assign(sex=sex)[["code", "sex", "people"]] for sex in "fm"])
    levels = {"code": list(SOURCE["code"][::-1]), "sex": ["f", "m"]}
    release = offstat.noisy_counts(
        halves, by=list(levels), levels=levels, count="people", epsilon=1
    )
    release.save(tmp_path / "public")
    women = offstat.change_support(release, shapes=SOURCE, where={"sex": "f"}, method="area")
    assert women.given.noise.scale == pytest.approx(1)
    assert np.abs(women.targets["estimate"].to_numpy() - SOURCE["people"][::-1]).max() < 25
    both = offstat.change_support(tmp_path / "public", TARGET, shapes=SOURCE, covariates=["before"])
    assert both.given.noise.sd == pytest.approx(2)
    assert both.summary().at["total", "estimate"] == pytest.approx(halves["people"].sum(), abs=80)
    with pytest.raises(offstat.InputError, match="states its noise"):
        offstat.change_support(release, shapes=SOURCE, noise=NOISE)
    with pytest.raises(offstat.InputError, match="went through bands"):
        offstat.change_support(offstat.recode(release, column="count", width=9), shapes=SOURCE)


def test_the_command_saves_tables_layers_and_maps(tmp_path, monkeypatch, capsys, result):
    monkeypatch.chdir(tmp_path)
    SOURCE.to_file("source.gpkg")
    TARGET.assign(name=[f"<b>{x}" for x in TARGET.index], SD=1).to_file("target.gpkg")
    words = "change-support source.gpkg target.gpkg --value noisy --covariates before --seed 1"
    assert main([*words.split(), "--noise", "laplace:12", "--out", "out", "--json"]) == 0
    rows = json.loads(capsys.readouterr().out)["targets"]
    assert [row["estimate"] for row in rows] == pytest.approx(list(result.targets["estimate"]))
    assert rows[0]["name"] == "<b>0"
    assert list(gpd.read_file("out/targets.gpkg")["upper"]) == list(result.targets["upper"])
    page = (tmp_path / "out" / "report.html").read_text("utf-8")
    assert page.count("<svg") == 4
    assert "&lt;b&gt;0" in page
    assert main([*words.split(), "--noise", "48"]) == 2
    assert "laplace:48" in capsys.readouterr().err


TABLE = pd.DataFrame(SOURCE[["code", "noisy"]])
JOINED = {"shapes": SOURCE, "area": "code"}
BEFORE = {"covariates": ["before"]}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"source": pd.concat([SOURCE, SOURCE[:1]])}, r"sources overlap.*\(number 1, 37\)"),
        ({"target": TARGET.set_geometry(TARGET.buffer(200))}, "separate runs"),
        ({"target": TARGET.set_geometry(TARGET.translate(1e5))}, "No target meets"),
        ({"target": TARGET.set_crs(4326, allow_override=True)}, "labelled as degrees"),
        ({"source": TABLE, "shapes": SOURCE[1:], "area": "code"}, "not on the map, in 1 row"),
        ({"source": pd.concat([TABLE, TABLE[:1]]), **JOINED}, "source repeats an area"),
        ({"source": TABLE}, "no polygons"),
        ({"source": SOURCE.assign(noisy=SOURCE["noisy"].shift())}, "sources: .* blank in 1 row"),
        ({"target": TARGET.drop(columns="before"), **BEFORE}, "targets: There is no column"),
        ({"target": TARGET.assign(before=-1), **BEFORE}, "negative in 16 rows"),
        ({"target": TARGET.assign(before=TARGET["before"] * 2), **BEFORE}, "cannot be met"),
        ({"source": SOURCE.assign(before=0), **BEFORE}, "none of 'before'"),
        ({"source": SOURCE.assign(noisy=-1), "noise": None}, "State the counts' noise"),
        ({"noise": 48}, "offstat.Laplace"),
        ({"covariates": ["noisy"]}, "their own covariate"),
        ({"method": "area", **BEFORE}, "only for the method"),
        ({"method": "paper", "knots": 40}, "allow 34 knots"),
        ({"target": None, "grid": 1}, "past the limit"),
        ({"noise": offstat.Laplace(1e11)}, "too large"),
    ],
)
def test_bad_input_names_its_cause(options, message):
    with pytest.raises(offstat.InputError, match=message):
        fit(**options)
