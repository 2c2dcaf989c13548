import numpy as np
import pandas as pd
import pytest
from scipy import stats

import offstat
from offstat.analyse.intervals.answers import Answers
from offstat.analyse.intervals.filling import Filled

COLUMNS = {"answer": "x", "lower": "a", "upper": "b"}
CARD = np.array([0, 15, 25, 35, 50, 75, 100, np.inf])


def estimate(data, **options):
    return offstat.interval_mean(data, **COLUMNS, **options)


def incomes(size=600, seed=1):
    """Some give an answer and bounds, some only one or the other."""
    rng = np.random.default_rng(seed)
    x = 50 * np.exp(0.7 * rng.normal(size=size) - 0.245)
    width = x * rng.uniform(0, 0.6, size) * (rng.random(size) > 0.1)
    a = x - width * rng.uniform(0.4, 0.9, size)
    data = pd.DataFrame({"x": x, "a": a, "b": a + width, "w": rng.uniform(1, 3, size), "true": x})
    data.loc[::4, "x"] = np.nan
    data.loc[1::8, ["a", "b"]] = np.nan
    place = np.arange(size)
    return data.assign(stratum=place % 3, psu=place // 12, sex=rng.choice(["f", "m"], size))


def on_card(data, who):
    bracket = np.searchsorted(CARD, data["true"], "right")
    a, b = np.where(who, [CARD[bracket - 1], CARD[bracket]], np.nan)
    return data.assign(x=data["true"].mask(who), a=a, b=b)


def normal(size=40, seed=2):
    rng = np.random.default_rng(seed)
    s = np.exp(rng.normal(size=size)) * (np.arange(size) > 2)
    x = rng.normal(10, 2, size) + s * rng.normal(size=size)
    return pd.DataFrame({"x": x, "a": x - 3 * s, "b": x + 3 * s})


@pytest.mark.parametrize(
    "design",
    [
        {},
        {"weight": "w", "strata": "stratum", "cluster": "psu"},
        {"weight": "w", "replicates": "r*"},
    ],
)
def test_plain_answers_get_the_estimate_and_error_of_mean(design):
    data = incomes().assign(a=np.nan, b=np.nan)
    factors = np.random.default_rng(1).choice([0.5, 1.5], (20, len(data)))
    data = data.assign(**{f"r{i}": data["w"] * factor for i, factor in enumerate(factors)})
    ours = estimate(data, by=["sex"], **design).summary()
    theirs = offstat.mean(data, column="x", by=["sex"], **design).summary()
    assert list(ours.index) == list(theirs.index)
    np.testing.assert_allclose(ours[["estimate", "sd"]], theirs[["estimate", "sd"]], rtol=1e-10)
    assert (ours["upper"] > theirs["upper"]).all()  # incomes are skewed
    np.testing.assert_allclose(ours["lower"], theirs["lower"])


def test_the_default_by_its_formulas():
    data = incomes()
    x, w, d, m = data["x"], data["w"], data["b"] - data["a"], (data["a"] + data["b"]) / 2
    both, ranges = x.notna() & d.notna(), x.isna()
    c = (w * (x - m))[both].sum() / (w * d)[both].sum()
    y = x.fillna(m + c * d)
    mu, lever = np.average(y, weights=w), (w * d)[ranges].sum() / (w * d)[both].sum()
    z = w * (y - mu + lever * (x - m - c * d).fillna(0)) / w.sum()
    se, k = np.sqrt(600 / 599 * (z**2).sum()), (z**3).sum() / (z**2).sum() ** 1.5
    t = stats.t.ppf(0.975, 599)
    hall = mu - se * 3 / k * (np.cbrt(1 + k * (-t - k / 6)) - 1)
    found = estimate(data, weight="w")
    assert list(found.summary().loc["mean"]) == pytest.approx([mu, se, mu - t * se, hall])
    assert found.position == pytest.approx(0.5 + c)
    np.testing.assert_allclose(found.records["amount"], y)


@pytest.mark.parametrize("layout", ["own bounds", "card", "thin tail", "low open brackets"])
def test_scores_are_the_derivatives_of_the_filled_total(layout):
    data = incomes(500 if layout == "thin tail" else 4000)
    if layout in ("card", "thin tail"):
        data = on_card(data, data["x"].isna())
    elif layout == "low open brackets":
        data.loc[data["x"].isna() & (data.index % 3 == 0) & (data["a"] < 40), "b"] = np.nan
    x, a, b, w = data[["x", "a", "b", "w"]].replace(np.inf, np.nan).to_numpy().T
    change = np.random.default_rng(2).normal(size=len(w)) + (data["true"] > 60).to_numpy()
    scores = Filled(Answers(x, a, b, w)).influence(w)[0]
    up, down = (w @ Filled(Answers(x, a, b, w * (1 + h * change))).values for h in (1e-6, -1e-6))
    assert scores @ change == pytest.approx(
        (up - down) / 2e-6, rel=0.05 if layout == "thin tail" else 1e-5
    )


def test_an_open_top_bracket_is_blank_or_infinite(tmp_path):
    data = incomes(5000)
    data = on_card(data, data["true"] >= 100)
    found = estimate(data)
    assert found.records["amount"][data["x"].isna()].mean() == pytest.approx(145.7, abs=10)
    assert found.records["gave"].value_counts()["open top bracket"] == data["x"].isna().sum()
    data.to_csv(tmp_path / "data.csv")
    for same in (data.replace(np.inf, np.nan), tmp_path / "data.csv"):
        pd.testing.assert_frame_equal(estimate(same).summary(), found.summary())
    rescaled = data.assign(**{name: 1000 * data[name] - 7 for name in "xab"})
    assert estimate(rescaled).summary()["upper"].item() == pytest.approx(
        1000 * found.summary()["upper"].item() - 7
    )


def test_a_card_takes_the_mean_of_the_answers_in_each_bracket():
    data = incomes()
    data = on_card(data, data["x"].isna())
    amounts = estimate(data).records["amount"][data["a"] == 50]
    np.testing.assert_allclose(amounts, data["x"][data["x"].between(50, 75)].mean())


@pytest.mark.parametrize("ticks", ["everyone", "those who give no answer"])
def test_a_card_is_not_placed_by_one_position(ticks):
    data = incomes(8000)
    is_silent = data.index % 5 < np.where(data["true"] < 50, 1, 4)
    data = on_card(data, np.ones(len(data), bool)).assign(x=data["true"].mask(is_silent))
    if ticks != "everyone":
        data.loc[~is_silent, "a"], data.loc[~is_silent, "b"] = data["x"] - 1, data["x"] + 1
    amounts = estimate(data).records["amount"]
    for lower, upper in [(0, 15), (75, 100), (100, np.inf)]:
        inside = data["true"].between(lower, upper)
        np.testing.assert_allclose(amounts[inside & is_silent], data["x"][inside].mean())


def test_a_card_alone_follows_the_slope_of_its_shares():
    true = stats.expon.ppf((np.arange(20_000) + 0.5) / 20_000, scale=30)
    data = on_card(pd.DataFrame({"true": true}), true > 0)
    with pytest.warns(offstat.OffstatWarning, match="guessed"):
        amounts = estimate(data).records["amount"]
    means = data.assign(placed=amounts).groupby("a")[["true", "placed"]].mean()[:-1]
    # Unequal widths leave a second-order error. Mid-points miss by 0.28 to 1.7.
    np.testing.assert_allclose(means["placed"], means["true"], atol=0.05)


@pytest.mark.parametrize("seed", range(4))
def test_amounts_with_a_ceiling_have_an_interval(seed):
    data = pd.DataFrame({"true": np.random.default_rng(seed).uniform(0, 130, 200)})
    row = estimate(on_card(data, data.index % 3 == 0)).summary().iloc[0]
    assert row["estimate"] == pytest.approx(data["true"].mean(), abs=1.5)
    assert row["sd"] == pytest.approx(data["true"].sem(), rel=0.2)


def test_bounds_alone_give_mid_points_and_a_wider_interval():
    data = incomes(20_000).dropna(subset="a")
    with pytest.warns(offstat.OffstatWarning, match="mid-points"):
        row = offstat.interval_mean(data, lower="a", upper="b").summary().iloc[0]
    assert row["estimate"] == pytest.approx(data[["a", "b"]].to_numpy().mean())
    assert row["lower"] < data["true"].mean() < row["upper"]


def test_a_large_group_stands_alone_and_a_small_one_borrows():
    data = incomes()
    data.loc[[0, 4, 8], "sex"], data.loc[12, "sex"] = "ranges", "single"
    found = estimate(data, by="sex", weight="w")
    assert list(found.summary().index) == ["f", "m", "ranges"]
    assert "1 group of one record" in " ".join(found.notes)
    assert found.records["amount"].notna().all()
    alone = estimate(data[data["sex"] == "f"], weight="w").summary().iloc[0]
    assert found.summary().loc["f", "estimate"] == pytest.approx(alone["estimate"])
    assert found.summary().loc["f", "sd"] == pytest.approx(alone["sd"], rel=0.005)
    whole = estimate(data, weight="w").records["amount"]
    np.testing.assert_allclose(found.records["amount"][[0, 4, 8]], whole[[0, 4, 8]])


def test_the_interval_covers():
    rows = [estimate(incomes(100, seed), weight="w").summary().iloc[0] for seed in range(150)]
    assert 0.89 < np.mean([row["lower"] < 50 < row["upper"] for row in rows]) < 0.995


@pytest.mark.filterwarnings("ignore::offstat.OffstatWarning")
@pytest.mark.parametrize("method", ["hierarchical", "paper"])
def test_the_models_agree_with_a_plain_grid(method):
    data = normal(20)
    used = data[data["b"] > data["a"]] if method == "paper" else data
    x, s = used["x"].to_numpy(), (used["b"] - used["a"]).to_numpy() / 6
    mu, tau = np.linspace(6, 14, 201)[:, None, None], np.linspace(0.2, 7, 69)[:, None]
    kappa = np.exp(np.linspace(-2, 2.5, 41)[1::2]) if method == "hierarchical" else np.ones(1)
    variance = tau[..., None] ** 2 + (kappa[:, None] * s) ** 2
    heights = -(np.log(variance) + (x - mu[..., None]) ** 2 / variance).sum(axis=-1) / 2
    if method == "paper":
        heights += -((mu - data["x"].median()) ** 2) / 0.5 - 3 / tau**2 - 3 * np.log(tau)
    chances = np.exp(heights - np.log(kappa) ** 2 / 2)
    chances /= chances.sum()
    found = estimate(data, method=method, delta=0.5, phi=3)
    row, mean = found.summary(0.8).iloc[0], (chances * mu).sum()
    below = np.interp([row["lower"], row["upper"]], mu.ravel() + 0.02, chances.sum((1, 2)).cumsum())
    assert row["estimate"] == pytest.approx(mean, abs=1e-3)
    assert row["sd"] == pytest.approx(np.sqrt((chances * (mu - mean) ** 2).sum()), abs=1e-3)
    assert below == pytest.approx([0.1, 0.9], abs=1e-3)
    assert found.parameters["tau"].item() == pytest.approx((chances * tau).sum(), rel=1e-3)
    trust = tau**2 / variance[..., -1]
    theta, spread = mu + trust * (x[-1] - mu), trust * (kappa * s[-1]) ** 2
    first = (chances * theta).sum()
    second = (chances * (spread + (theta - first) ** 2)).sum()
    assert list(found.records.iloc[-1, 2:]) == pytest.approx([first, second**0.5], rel=5e-3)


def test_the_grid_follows_a_sharp_or_distant_posterior():
    data = normal(50_000)
    found = estimate(data, method="hierarchical")
    assert list(found.parameters.iloc[0][["tau", "kappa"]]) == pytest.approx([2, 1], abs=0.05)
    assert found.parameters["tau_sd"].item() == pytest.approx(0.01, abs=0.003)
    far = offstat.interval_mean(normal(), **COLUMNS, phi=1e20).estimators.loc["bayes_median"]
    assert far["sd"] == pytest.approx(np.sqrt(1e20 / 18 / 37), rel=1e-4)


def test_the_papers_estimators():
    data = normal()
    table = estimate(data, delta=0.1, phi=3).estimators
    x, margin = data["x"], 1.96 * data["x"].sem()
    assert list(table.iloc[0, :4]) == pytest.approx(
        [x.mean(), x.sem(), x.mean() - margin, x.mean() + margin]
    )
    assert list(table["estimate"][1:3]) == pytest.approx([x.median(), x.mean()])
    assert list(table.loc["argi", ["lower", "upper"]]) == pytest.approx(
        list(data[["a", "b"]].mean())
    )
    paper = estimate(data, method="paper", prior_mean="midpoint", delta=0.1, phi=3).summary()
    assert list(table.loc["bayes_midpoint"][:4]) == pytest.approx(list(paper.iloc[0]))
    assert table.loc["bayes_median", "records"] == 37
    assert estimate(incomes(), weight="w").estimators["estimate"][3:].isna().all()


def test_the_models_warn_when_widths_go_with_amounts():
    with pytest.warns(offstat.OffstatWarning, match="widths go with"):
        estimate(incomes(), method="hierarchical")


def test_zero_widths_and_constant_answers_work():
    x = normal()["x"]
    exact = pd.DataFrame({"x": x, "a": x, "b": x})
    for method in ("design", "hierarchical"):
        assert estimate(exact, method=method).summary().iloc[0, 0] == pytest.approx(x.mean())
    assert list(estimate(exact * 0).summary().iloc[0]) == [0, 0, 0, 0]
    with pytest.raises(offstat.InputError, match="all equal"):
        estimate(exact * 0, method="hierarchical")


@pytest.mark.parametrize(
    ("row", "options", "message"),
    [
        ([np.nan, 7777, 1], {}, r"'a' is above 'b' in 1 row \(number 6\)"),
        ([7777, 1, 2], {}, r"'x' is outside its bounds in 1 row \(number 6\)"),
        ([1, 7777, np.nan], {}, "outside its bounds"),
        ([np.nan, np.nan, 7777], {}, r"'a' is blank in 1 row \(number 6\)"),
        ([np.nan, 7777, np.nan], {}, "too few other amounts"),
        ([1, 1, 1], {"method": "paper", "weight": "w"}, "takes no weights"),
        ([1, 1, 1], {"method": "paper", "by": "w"}, "needs 5 answers"),
        ([1, 1, 1], {"delta": 0}, "delta must be"),
        ([1, 1, 1], {"kappa": 1}, "kappa applies only"),
    ],
)
def test_bad_input(row, options, message):
    data = normal(8).assign(w=[1, 2] * 4)
    data.loc[5, ["x", "a", "b"]] = row
    with pytest.raises(offstat.InputError, match=message) as caught:
        estimate(data, **options)
    assert "7777" not in str(caught.value)


def test_a_release_supplies_its_design(survey, tmp_path):
    data = survey.assign(x=survey["income"], a=survey["income"] - 1, b=survey["income"] + 1)
    release = offstat.recode(data, column="age", width=20).with_design(weight="weight")
    amounts = ["x", "a", "b"]
    release.save(tmp_path / "public", columns=amounts, exact=amounts, cluster="household")
    theirs = offstat.mean(tmp_path / "public", column="x").summary().iloc[0, :2]
    assert offstat.load_release(tmp_path / "public").design.effects is not None
    assert list(estimate(tmp_path / "public").summary().iloc[0, :2]) == pytest.approx(list(theirs))


def test_a_protected_amount_is_refused():
    with pytest.raises(offstat.InputError, match="cannot allow"):
        estimate(offstat.round_amounts(incomes(), columns=["x"], base=10))


def test_the_report_of_groups(tmp_path):
    data = normal().assign(group=["<b>", "$x$"] * 20)
    with pytest.warns(offstat.OffstatWarning):
        found = estimate(
            data.assign(b=data["b"] + data["x"] ** 3), by="group", method="hierarchical"
        )
    found.save(tmp_path / "out")
    page = (tmp_path / "out" / "report.html").read_text("utf-8")
    assert page.count("<svg") == 6
    assert "<b>" not in page
    assert len(pd.read_csv(tmp_path / "out" / "estimators.csv")) == 12


def test_a_group_within_one_cluster_gets_no_estimate():
    data = pd.DataFrame({"c": np.arange(60) // 10, "y": np.random.default_rng(0).normal(size=60)})
    data = data.assign(low=data["y"] - 1, high=data["y"] + 1, group=np.minimum(data["c"], 1))
    found = offstat.interval_mean(
        data, answer="y", lower="low", upper="high", by=["group"], cluster="c"
    )
    assert found.summary().index.tolist() == [1]
