import itertools
import json

import numpy as np
import pandas as pd
import pytest
from dateutil.easter import easter as easter_sunday
from scipy import linalg, special

import offstat
from offstat import InputError, Sampling
from offstat.cli.main import main
from offstat.series.decomposition import calendars, events, priors
from offstat.series.decomposition.checks import seasonality_tests
from offstat.series.decomposition.raftery_lewis import run_lengths

PLAIN = {"log": False, "calendar": False, "outliers": False, "seed": 1}
SDS = {"irregular": 1.0, "level": 0.5, "slope": 0.05, "yearly": 0.1, "seasonal": 0.06}


def simulated(size=96, per_year=12, seed=0):
    rng, time = np.random.default_rng(seed), np.arange(size)
    pattern = 8 * np.sin(2 * np.pi * time / per_year) + 5 * (time % per_year == 2)
    values = 100 + np.cumsum(rng.normal(0, 0.4, size)) + pattern + rng.normal(0, 1, size)
    times = pd.period_range("2010-01", periods=size, freq="M" if per_year == 12 else "Q")
    return pd.Series(values, times, name="y")


def state_space(method, per_year, size):
    """From explicit matrices: the flat start's columns, and each noise's covariance, by part."""
    count = per_year // 3 if method == "paper" else per_year // 2
    blocks, names, shares = [[[1, 1], [0, 1]]], ["level" * (method != "paper"), "slope"], [1, 1]
    for j in range(1, count + 1):
        cos, sin = np.cos(2 * np.pi * j / per_year), np.sin(2 * np.pi * j / per_year)
        name = "yearly" if j == 1 and method == "default" else "seasonal"
        if 2 * j == per_year:
            blocks, names = [*blocks, [[-1]]], [*names, name]
            shares += [0.5 if method == "default" else 1]
        else:
            blocks, shares = [*blocks, [[cos, sin], [-sin, cos]]], [*shares, 1, 1]
            names += ["", name * (j == count)] if method == "paper" else [name, name]
    step, state = linalg.block_diag(*blocks), np.arange(len(names))
    parts = {}
    for part, read in [("trend", state == 0), ("seasonal", (state > 0) & (state % 2 == 0))]:
        start = np.array([read @ np.linalg.matrix_power(step, t) for t in range(size)])
        covariances = dict.fromkeys(SDS, np.zeros((size, size)))
        for name, share, column in zip(names, shares, start.T, strict=True):
            if name:
                effects = linalg.toeplitz(np.append(0, column[:-1]), np.zeros(size))
                covariances[name] = covariances[name] + share * effects @ effects.T
        parts[part] = start, covariances
    return parts


def log_evidence(y, start, covariance):
    solved = np.linalg.solve(covariance, np.column_stack([start, y]))
    inner, pull = start.T @ solved[:, :-1], start.T @ solved[:, -1]
    squares = y @ solved[:, -1] - pull @ np.linalg.solve(inner, pull)
    return -(np.linalg.slogdet(covariance)[1] + np.linalg.slogdet(inner)[1] + squares) / 2


@pytest.mark.parametrize(
    ("method", "per_year"), [("default", 12), ("basic", 4), ("paper", 12), ("paper", 4)]
)
def test_fixed_variances_give_the_exact_smoother_and_forecast(method, per_year):
    left_out = {"default": [], "basic": ["yearly"], "paper": ["yearly", "level"]}[method]
    sds = {name: sd for name, sd in SDS.items() if name not in left_out}
    y = simulated(50, per_year)
    y.iloc[[0, 17, 18, 30]] = np.nan
    result = offstat.decompose(y, method=method, sds=sds, **PLAIN)
    parts = {
        part: (start, sum(sd**2 * by_name[name] for name, sd in sds.items()))
        for part, (start, by_name) in state_space(method, per_year, 65).items()
    }
    start, whole = (parts["trend"][i] + parts["seasonal"][i] for i in range(2))
    parts["y"] = start, whole + np.eye(65)
    seen = np.flatnonzero(y.notna())
    zeros = np.zeros((start.shape[1],) * 2)
    system = np.block([[parts["y"][1][np.ix_(seen, seen)], start[seen]], [start[seen].T, zeros]])
    frame, future = result.components, result.forecast(15)
    found = {x: (frame[x], frame[f"{x}_sd"]) for x in ("trend", "seasonal")}
    found["y"] = [*frame["filled"], *future["estimate"]], [*frame["filled_sd"], *future["sd"]]
    for part, (means, spreads) in found.items():
        shared = np.column_stack([parts[part][1][:, seen], parts[part][0]])[: len(means)]
        weights = np.linalg.solve(system, shared.T).T
        variances = np.diag(parts[part][1])[: len(means)] - np.sum(weights * shared, axis=1)
        np.testing.assert_allclose(means, weights[:, : len(seen)] @ y.iloc[seen], atol=1e-4)
        np.testing.assert_allclose(spreads, np.sqrt(abs(variances)), rtol=0.06, atol=1e-4)


def test_events_calendar_and_a_variance_match_enumeration(monkeypatch):
    """Events are confined to five places, so that every combination can be weighed."""
    y = simulated(24, 4, seed=3)
    y.iloc[10:] += 4.0
    y.iloc[11] += 3.0
    places = [(0, 10), (1, 10), (0, 11), (1, 11), (1, 12)]
    allowed = np.zeros((2, 24), bool)
    allowed[tuple(zip(*places, strict=True))] = True
    monkeypatch.setattr("offstat.series.decomposition.model.Model.allowed", allowed)
    sds = {name: sd for name, sd in SDS.items() if name != "irregular"}
    sampling = Sampling(draws=5000)
    result = offstat.decompose(
        y, log=False, calendar=["easter"], sds=sds, sampling=sampling, seed=1
    )
    fit = result.tables["y"].fit
    scale, parts = fit.model.scale, state_space("default", 4, 24).values()
    start = sum(part[0] for part in parts)
    fixed = sum(sd**2 * part[1][name] for part in parts for name, sd in sds.items())
    easter = 2 * scale * fit.model.terms[0].values
    shapes = np.array([np.arange(24) >= t if kind else np.arange(24) == t for kind, t in places])
    choices = [x for x in itertools.product(range(3), repeat=5) if np.count_nonzero(x) <= 3]
    grid = np.array(list(itertools.product(range(len(choices)), [0, 1], np.arange(0.1, 4, 0.2))))
    heights = []
    for choice, has_easter, sd in grid:
        sizes = list(choices[int(choice)])
        covariance = fixed + sd**2 * np.eye(24) + has_easter * np.outer(easter, easter)
        covariance += scale**2 * (shapes.T * events.VARIANCES[sizes]) @ shapes
        usual = scale * priors.USUAL["irregular"] / 2
        prior = events.LOG_ODDS[sizes].sum() - 1.5 * np.log(2 + (sd / usual) ** 2)
        heights.append(prior + log_evidence(y.to_numpy(), start, covariance))
    weights = special.softmax(heights)
    chances = weights @ (np.array(choices)[grid[:, 0].astype(int)] > 0)
    assert 0.15 < chances.max() < 0.85
    np.testing.assert_allclose([fit.event_chances[x] for x in places], chances, atol=0.02)
    assert result.models["easter"].item() == pytest.approx(weights @ grid[:, 1], abs=0.02)
    sd = result.summary().loc["sd_irregular", "estimate"]
    assert sd == pytest.approx(weights @ grid[:, 2], abs=0.02)


@pytest.fixture(scope="module")
def shop():
    """Sales with a known effect of each kind, and next year's prices."""
    rng, times = np.random.default_rng(5), pd.period_range("2010-01", periods=132, freq="M")
    fair = [f"{year}-{rng.choice([9, 10]):02}-15" for year in range(2010, 2021)]
    days = pd.date_range("2010-01-01", "2020-12-31")
    busy = pd.Series(1.0 * (days.day_of_week == 5) - (days.day_of_week == 6), days.to_period("M"))
    price, time = rng.normal(size=132), np.arange(132)
    logs = 5 + 0.02 * time + 0.2 * np.sin(time * np.pi / 6) + rng.normal(0, 0.01, 132)
    logs += 0.02 * busy.groupby(level=0).sum().to_numpy() - 0.05 * price
    logs += (
        0.1 * times.isin(pd.PeriodIndex(fair, freq="M")) + 0.3 * (time == 40) - 0.3 * (time >= 80)
    )
    sales = np.where(time < 120, np.exp(logs), np.nan)
    frame = pd.DataFrame({"month": times, "sales": sales, "price": price}).sample(
        frac=1, random_state=0
    )
    options = {"holidays": {"fair": fair}, "regressors": ["price"], "benchmark": True}
    return offstat.decompose(frame, seed=1, **options), np.exp(logs)


def test_known_effects_are_found(shop):
    result, truth = shop
    summary, likely = result.summary(), result.events.query("probability > 0.9")
    for name, effect in {"saturday": 0.02, "monday": 0, "fair": 0.1, "price": -0.05}.items():
        assert summary.loc[name, "estimate"] == pytest.approx(effect, abs=0.007)
    assert likely["time"].astype(str).tolist() == ["2013-05", "2016-09"]
    assert likely["kind"].tolist() == ["outlier", "level_shift"]
    np.testing.assert_allclose(np.log(likely["effect"]), [0.3, -0.3], atol=0.03)
    assert result.models[["log", "seasonality_left"]].values.tolist() == [[True, False]]
    assert (result.posterior.diagnostics()["rhat"] < 1.01).all()
    np.testing.assert_allclose(result.forecast(12)["estimate"], truth[120:], rtol=0.04)
    with pytest.raises(InputError, match="2021-01 needs 'fair'"):
        result.forecast(13)


def test_the_parts_multiply_to_the_series(shop):
    frame = shop[0].components
    np.testing.assert_allclose(frame.eval("adjusted * seasonal * calendar"), frame["observed"])
    np.testing.assert_allclose(frame.eval("trend * regression * irregular"), frame["adjusted"])
    np.testing.assert_allclose(frame["growth"], 100 * frame["adjusted"].pct_change(), atol=1e-9)
    yearly = shop[0].changes(12, percent=False)["estimate"]
    np.testing.assert_allclose(yearly, frame["adjusted"].diff(12).dropna())
    sums = frame.groupby(frame.index.year).sum()
    np.testing.assert_allclose(sums["benchmarked"], sums["observed"])


def test_benchmarking_is_the_smoothest_correction():
    totals = {2011: 420.0, 2013: 390.0}
    frame = offstat.decompose(simulated(22, 4), totals=totals, **PLAIN).components
    sums = 1.0 * (np.array([[2011], [2013]]) == np.asarray(frame.index.year))
    steps = np.diff(np.eye(22), axis=0)
    system = np.block([[steps.T @ steps, sums.T], [sums, np.zeros((2, 2))]])
    wanted = np.append(np.zeros(22), [420, 390] - sums @ frame["adjusted"])
    np.testing.assert_allclose(
        frame.eval("benchmarked - adjusted"), np.linalg.solve(system, wanted)[:22]
    )


def test_a_turning_point_is_dated():
    y = simulated(120) - 2.0 * abs(np.arange(120) - 70)
    turns = offstat.decompose(y, seed=1).turning_points
    assert turns["peak"]["2015-09":"2016-01"].sum() > 0.95
    assert turns["trough"].max() < 0.05
    assert turns["rising"]["2013-01"] > 0.95 > 0.05 > turns["rising"]["2018-01"]


def test_units_do_not_matter_and_zeros_and_negatives_work():
    y = simulated().round() - 100
    assert (y == 0).any()
    first, second = (offstat.decompose(x, seed=1).components for x in (y, 1024 * y))
    np.testing.assert_allclose(1024 * first["adjusted"], second["adjusted"], rtol=1e-6)


@pytest.mark.parametrize("off_season", [0, 1])
def test_an_off_season_does_not_make_outliers_of_the_busy_months(off_season):
    rng, y = np.random.default_rng(1), simulated(120)
    y[:] = np.where(y.index.quarter == 3, rng.normal(1000, 100, 120), rng.poisson(off_season, 120))
    result = offstat.decompose(y, sampling=Sampling(cap=8), seed=1)
    assert result.summary().loc["events", "estimate"] < 2
    np.testing.assert_allclose(result.components["trend"], 250, atol=50)


def test_small_counts_are_not_outliers():
    y = simulated(120) * 0 + np.random.default_rng(4).poisson(0.15, 120)
    result = offstat.decompose(y, sampling=Sampling(cap=8), seed=1)
    assert result.summary().loc["events", "estimate"] < (y > 0).sum() / 3


def test_seasonality_that_a_model_misses_is_reported():
    y = simulated(120) + 4 * (-1) ** np.arange(120)  # the paper has no sixth harmonic
    result = offstat.decompose(y, method="paper", seed=1)
    assert "Seasonality is left" in result.finding()
    noises = np.cumsum(np.random.default_rng(0).normal(size=(200, 100)), axis=1)
    alarms = (seasonality_tests(dict(enumerate(noises)), 12) < 0.05).mean(axis=1)
    assert alarms.max() < 0.1
    smooth = np.cumsum(noises, axis=1)
    assert (seasonality_tests(dict(enumerate(smooth)), 12).loc["qs"] < 0.05).mean() < 0.15


def test_a_bad_series_does_not_stop_the_rest(tmp_path):
    wide = pd.DataFrame({"a": simulated(40, 4), "flat": 1.0, "<b>": simulated(30, 4, seed=1)})
    long = wide.rename_axis("quarter").reset_index().melt("quarter")
    with pytest.warns(offstat.OffstatWarning, match="flat"):
        result = offstat.decompose(wide, seed=1, workers=2)
        again = offstat.decompose(wide, seed=1, workers=1)
        assert sorted(offstat.decompose(long, by="variable", **PLAIN)) == ["<b>", "a"]
    pd.testing.assert_frame_equal(result.components, again.components)
    assert "constant" in result.failures["flat"]
    assert str(result.forecast(2).loc["<b>"].index[0]) == "2017Q3"
    np.testing.assert_allclose(
        result["a"].changes()["upper"], result["a"].components["growth_upper"][1:]
    )
    result.save(tmp_path / "out")
    assert "<b>" not in (tmp_path / "out" / "report.html").read_text("utf-8")
    assert pd.read_csv(tmp_path / "out" / "components.csv").shape[0] == 70


def test_the_command_forecasts(tmp_path, capsys):
    simulated(40, 4).rename_axis("quarter").to_csv(tmp_path / "y.csv")
    line = ["decompose", str(tmp_path / "y.csv"), "--calendar", "none", "--log=false", "--seed=1"]
    assert main([*line, "--forecast", "2", "--json"]) == 0
    rows = json.loads(capsys.readouterr().out)["summary"]
    assert [row["quarter"] for row in rows] == ["2020Q1", "2020Q2"]
    assert main([*line, "--raftery-lewis", "0.025", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["summary"][0]["independent"] == 3746


def test_future_outliers_widen_a_forecast():
    """In five years a shift has a chance of 28%, and its sd is over three times the noise's."""
    options = {**PLAIN, "sds": dict.fromkeys(SDS, 0) | {"irregular": 1}}
    calm, wary = (
        offstat.decompose(simulated(), future_outliers=x, **options).forecast(60).iloc[-1]
        for x in (False, True)
    )
    assert wary["estimate"] == pytest.approx(calm["estimate"])
    assert wary["upper"] - wary["lower"] > 2 * (calm["upper"] - calm["lower"])


def test_easter_and_leap_years():
    years = np.arange(1600, 2400)
    assert calendars.easter(years).astype("M8[D]").tolist() == list(map(easter_sunday, years))
    calendar = calendars.Calendar(["leap_year", "easter"], {})
    leap, easter = calendar.terms(pd.period_range("2023-12", "2024-05", freq="M"))
    np.testing.assert_allclose(leap.values, [0, 0, 0.75, 0, 0, 0])
    np.testing.assert_allclose(easter.values, [0, 0, 0, 0.618, -0.618, 0], atol=0.01)
    leap, easter = calendar.terms(pd.period_range("1899Q4", "1900Q2", freq="Q"))
    np.testing.assert_allclose(leap.values, [0, -0.25, 0])
    np.testing.assert_allclose(easter.values, [0, -0.382, 0.382], atol=0.01)


def test_raftery_lewis_on_chains_whose_answer_is_known():
    rng = np.random.default_rng(0)
    free = rng.normal(size=(4, 20_000))
    sticky = np.cumsum(rng.random(free.shape) < 0.1, axis=1) % 2 + 0.01 * free
    table = run_lengths({"free": free, "sticky": sticky}, 0.5, 0.01, 0.95)
    assert table["independent"].tolist() == [9604, 9604]
    np.testing.assert_allclose(table["dependence"], [1, 9], rtol=0.15)


Y = simulated(48)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (Y[:35], {}, "three years"),
        (Y * 0 + 3, {}, "constant"),
        (Y * np.nan, {}, "empty"),
        (Y.mask(Y.index.month == 5), {}, "season of 2010-05"),
        (pd.concat([Y, Y[:1]]), {}, "repeats a time"),
        (Y.set_axis(pd.date_range("2010", periods=48, freq="W")), {}, "months or quarters"),
        (Y - 100, {"log": True}, "zero or negative"),
        (Y.to_frame().assign(x=np.arange(48)), {"regressors": ["x"]}, "a line"),
        (Y.to_frame().assign(x=Y.shift()), {"regressors": ["x"]}, "blank in 2010-01"),
        (Y, {"holidays": {"fair": ["2010-03-01"]}}, "not listed for 2011"),
        (Y, {"calendar": ["eester"]}, "Did you mean 'easter'"),
        (Y, {"sds": {"level": 1}}, "Set log"),
        (Y, {"totals": {2015: 1}}, "all of 2015"),
    ],
)
def test_bad_input_is_refused(data, options, message):
    with pytest.raises(InputError, match=message):
        offstat.decompose(data, seed=1, **options)
