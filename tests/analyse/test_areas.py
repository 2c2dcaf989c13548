"""Estimates from merged areas, against the records' own and against exact posteriors."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import offstat
from offstat import InputError, OffstatWarning, Sampling, area_estimates
from offstat.analyse.areas import rates
from offstat.analyse.areas.gamma import stopping_chances
from offstat.core import diagnostics

PAIRS = pd.DataFrame({"a": range(39), "b": range(1, 40)})


@pytest.fixture(scope="module")
def farms():
    rng, size = np.random.default_rng(1), 300
    x, stratum = rng.gamma(1, 100, size), rng.integers(3, size=size)
    design = {"stratum": stratum, "w": 5.0 + 4 * stratum, "village": rng.integers(60, size=size)}
    amounts = {"x": x, "y": x * rng.gamma(2, 1, size)}
    return pd.DataFrame({"area": rng.integers(40, size=size), **amounts, **design})


def merged(data, **options):
    return offstat.aggregate_areas(data, area="area", value=["x", "y"], neighbours=PAIRS, **options)


def aggregates(seed, size=25):
    rng = np.random.default_rng(seed)
    counts = 3 + rng.poisson(1, size)
    return pd.DataFrame({"n": counts, "x": rng.gamma(counts * 0.8, 2)})


@pytest.mark.parametrize("design", [{}, {"weight": "w", "strata": "stratum", "cluster": "village"}])
def test_a_saved_release_gives_what_the_records_give(farms, tmp_path, design):
    merged(farms, **design).save(tmp_path / "public")
    calls = [(offstat.mean, {}), (offstat.ratio, {"denominator": "x"})]
    for function, options in calls + [(offstat.total, {})] * bool(design):
        expected = function(farms, column="y", **options, **design).summary()
        found = function(tmp_path / "public", column="y", **options).summary()
        pd.testing.assert_frame_equal(found, expected, rtol=1e-8)


def test_the_population_gives_a_total_and_narrows_the_interval(farms):
    error = farms["x"].sem() * np.sqrt(1 - 300 / 1000)
    expected = np.outer([1, 1000], [farms["x"].mean(), error])
    stated, later = merged(farms, population=1000), merged(farms)
    for result in (
        area_estimates(stated, column="x"),
        area_estimates(later, column="x", population=1000),
    ):
        assert result.summary()[["estimate", "sd"]].to_numpy() == pytest.approx(expected)
    with pytest.raises(InputError, match="population's size"):
        offstat.total(later, column="x")
    with pytest.raises(InputError, match="use area_estimates"):
        offstat.mean(later, column="x", by="merged_area")


@pytest.mark.parametrize("method", ["design", "bayes"])
def test_a_census_has_no_error(farms, method):
    result = area_estimates(
        merged(farms, population=300), column="y", denominator="x", method=method
    )
    true = farms["y"].sum() / farms["x"].sum()
    assert result.summary().iloc[0].tolist() == pytest.approx([true, 0, true, true])
    assert result.areas["lower"].to_numpy() == pytest.approx(result.areas["upper"].to_numpy())


def test_the_variance_from_totals_alone_is_unbiased():
    with pytest.warns(OffstatWarning, match="differences between merged areas"):
        found = [area_estimates(aggregates(i), column="x", records="n") for i in range(100)]
    ratios = [x.summary()["sd"].item() ** 2 * x.areas["records"].sum() / 3.2 for x in found]
    assert abs(np.mean(ratios) - 1) < 4 * stats.sem(ratios)


def test_the_posterior_mean_matches_numerical_integration():
    data = aggregates(3)
    a, mean = np.meshgrid(np.geomspace(0.1, 6, 300), np.geomspace(0.6, 5, 300))
    density = np.prod([stats.gamma.pdf(x, n * a, scale=mean / a) for n, x in data.to_numpy()], 0)
    draws = area_estimates(data, column="x", records="n", method="bayes", seed=1).posterior.draws
    for found, grid in ((draws["mean"], mean), (draws["shape"], a), (draws["mean"] ** 2, mean**2)):
        assert abs(found.mean() - np.average(grid, weights=density)) < 4 * stats.sem(found, None)


@pytest.mark.parametrize("denominator", [None, "x"])
def test_units_do_not_matter(farms, denominator):
    totals = merged(farms).data
    given = {"denominator": denominator, "records": "records", "method": "bayes", "seed": 1}
    small, large = (
        area_estimates(totals.assign(y=totals["y"] * unit), column="y", **given).summary().iloc[0]
        for unit in (1, 1e6)
    )
    assert large.tolist() == pytest.approx((small * 1e6).tolist())


def test_the_chance_that_three_exponentials_pass():
    chances = stopping_chances(1.0, 3, 0.6, 5, np.random.default_rng(1))
    assert chances[3] == pytest.approx(1 - 3 * 0.4**2, abs=4 * 0.0016)
    assert chances[2] < 1e-5


def test_the_papers_posterior_learns_the_shape_from_the_counts():
    x = np.random.default_rng(1).gamma(1, 1, 100)
    line = pd.DataFrame({"a": range(99), "b": range(1, 100)})
    given = {"area": "area", "value": "x", "method": "linear", "state_rule": True}
    release = offstat.aggregate_areas(
        pd.DataFrame({"x": x, "area": range(100)}), neighbours=line, **given
    )
    paper, plain = (
        area_estimates(release, column="x", method=method, seed=1).summary()
        for method in ("paper", "bayes")
    )
    assert paper.loc["shape", "sd"] < 0.8 * plain.loc["shape", "sd"]
    assert paper.loc["shape", "lower"] < 1 < paper.loc["shape", "upper"]


@pytest.mark.parametrize("count", [3, 40])
def test_the_chain_of_rates_matches_the_exact_posterior_for_equal_sizes(count):
    """Then an area's ratio is the mean of its rates, which is exactly gamma."""
    rng = np.random.default_rng(2)
    ratios = rng.gamma(count * 0.5, 1 / (2 * count), 30)
    c, d = np.meshgrid(np.linspace(0.05, 2, 300), np.linspace(0.1, 9, 300))
    density = np.prod([stats.gamma.pdf(t, count * c, scale=1 / (count * d)) for t in ratios], 0)
    density *= np.exp(-0.01 * (c + d))
    data = rates.Rates(np.full(30, count), ratios, 1e7, 1.0)
    draws = rates.advance(data, rates.start(data, 1.0), rng, 8000).draws
    for found, grid in ((draws["rate_shape"][500:], c), (draws["mean_rate"][500:], c / d)):
        error = found.std() / np.sqrt(diagnostics.ess_bulk(found[None, :, None]).item())
        assert abs(found.mean() - np.average(grid, weights=density)) < 4 * error


def test_the_papers_ratio_is_repeatable_and_saves(farms, tmp_path):
    given = {"column": "y", "denominator": "x", "method": "paper", "sampling": Sampling(draws=500)}
    release = merged(farms.head(120))
    one, two = (area_estimates(release, **given, p=0.6, seed=1, workers=w) for w in (1, 2))
    assert one.summary().equals(two.summary())
    assert one.summary().loc["mean_rate", "lower"] < 2 < one.summary().loc["mean_rate", "upper"]
    one.save(tmp_path / "out")
    assert len(pd.read_csv(tmp_path / "out" / "areas.csv")) == len(release.data)
    with pytest.raises(InputError, match="needs the rule"):
        area_estimates(release, **given)
    with pytest.raises(InputError, match="simple random sample"):
        area_estimates(merged(farms, weight="w"), column="x", method="bayes")


def test_a_stored_release_still_gives_its_figures():
    folder = Path(__file__).parents[1] / "release" / "format_1_merged_areas"
    result = area_estimates(folder, column="y", denominator="x")
    assert result.summary().iloc[0, :2].tolist() == pytest.approx([0.2007, 0.0397], abs=1e-4)
    assert len(result.layers()["areas"]) == len(result.areas) + 1


def test_a_share_in_a_merged_area_has_a_binomial_interval():
    data = pd.DataFrame({"area": np.repeat([0, 1], 100), "has": np.arange(200) % 100 < 50})
    data.loc[150:194, "has"] = True
    pairs = pd.DataFrame({"a": [0], "b": [1]})
    release = offstat.aggregate_areas(data, area="area", value="has", neighbours=pairs)
    found = offstat.area_estimates(release, column="has").areas[["lower", "upper"]]
    assert found.to_numpy().ravel() == pytest.approx([0.403, 0.597, 0.894, 0.981], abs=0.002)
