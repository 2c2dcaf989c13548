import numpy as np
import pandas as pd
import pytest

import offstat
from offstat import InputError
from offstat.analyse.figures import figure
from offstat.cli.main import main
from offstat.protect.deriving import with_derived
from offstat.stats import figures

DESIGN = {"weight": "w", "strata": "area", "cluster": "home"}


def make(rng, homes=1500):
    size = rng.integers(1, 5, homes)
    home, area = np.repeat(np.arange(homes), size), rng.integers(0, 3, homes)
    return pd.DataFrame(
        {
            "home": home,
            "area": area[home],
            "sex": rng.choice(["f", "m"], home.size),
            "y": np.exp(9 + 0.3 * area + 0.6 * rng.normal(size=homes))[home],
            "x": rng.uniform(1, 3, home.size),
            "w": (rng.uniform(50, 150, homes) * (1 + area))[home],
        }
    )


@pytest.fixture
def data():
    return make(np.random.default_rng(2))


def one(result):
    return result.summary().iloc[0]


def test_a_fixed_poverty_line(data):
    found = one(offstat.poverty_rate(data, column="y", threshold=8000, **DESIGN))
    assert found["estimate"] == pytest.approx(np.average(data["y"] < 8000, weights=data["w"]))


def total_error(scores, data):
    totals = scores.groupby([data["area"], data["home"]]).sum().groupby("area")
    return np.sqrt((totals.var() * totals.size()).sum())


def test_totals_and_ratios_equal_the_textbook(data):
    women = data["w"] * (data["sex"] == "f")
    total = one(offstat.total(data, column="y", by=["sex"], **DESIGN))
    assert total["estimate"] == pytest.approx(women @ data["y"])
    assert total["sd"] == pytest.approx(total_error(women * data["y"], data))
    assert one(offstat.total(data, **DESIGN))["sd"] == pytest.approx(total_error(data["w"], data))
    ratio = one(offstat.ratio(data, column="y", denominator="x", by=["sex"], **DESIGN))
    below = women @ data["x"]
    assert ratio["estimate"] == pytest.approx(total["estimate"] / below)
    scores = women * (data["y"] - ratio["estimate"] * data["x"]) / below
    assert ratio["sd"] == pytest.approx(total_error(scores, data))


def test_quantiles_rates_and_gini_equal_their_definitions(data):
    y, w = data["y"].to_numpy(), data["w"].to_numpy()
    found = offstat.quantile(data, column="y", probability=[0.1, 0.5], weight="w").summary()
    exact = np.quantile(y, [0.1, 0.5], weights=w, method="inverted_cdf")
    assert found["estimate"].to_dict() == {"p10": exact[0], "p50": exact[1]}
    assert one(offstat.quantile(pd.DataFrame({"y": [1, 2, 4, 8]}), column="y"))["estimate"] == 3
    rates = offstat.poverty_rate(data, column="y", by=["area"], weight="w").summary()
    poor = np.bincount(data["area"], w * (y < 0.6 * exact[1])) / np.bincount(data["area"], w)
    assert rates["estimate"].to_numpy() == pytest.approx(poor)
    gini = w @ np.abs(y[:, None] - y) @ w / (2 * w.sum() * (w @ y))
    assert one(offstat.gini(data, column="y", weight="w"))["estimate"] == pytest.approx(gini)


def test_the_influence_on_the_gini_is_its_derivative():
    rng = np.random.default_rng(1)
    y, w, domain = rng.integers(-2, 9, 40) * 1.0, rng.uniform(1, 2, 40), np.arange(40) % 2

    def gini(weights):
        return figures.gini(figures.Values(y, weights, domain, np.full(2, 20.0)))

    slopes = [(gini(w + d).estimates - gini(w).estimates).sum() / 1e-6 for d in 1e-6 * np.eye(40)]
    assert gini(w).influence == pytest.approx(slopes, abs=1e-6)


@pytest.mark.parametrize("statistic", ["quantile", "poverty_rate", "gini"])
def test_errors_match_the_spread_of_repeated_samples(statistic):
    rng = np.random.default_rng(3)
    found = np.array(
        [
            figure(make(rng, 900), statistic, column="y", by=["area"], weight="w", cluster="home")
            .summary()
            .to_numpy()
            for _ in range(150)
        ]
    )
    spread = found[:, :, 0].std(axis=0, ddof=1)
    assert found[:, :, 1].mean(axis=0) == pytest.approx(spread, rel=4 / np.sqrt(2 * 150))


def test_replicates_of_the_jackknife_give_the_clusters_variance(data):
    group = data["home"] % 20
    data = data.assign(
        group=group, **{f"r{i}": data["w"] * (group != i) * 20 / 19 for i in range(20)}
    )
    for function, options in (
        (offstat.gini, {"column": "y"}),
        (offstat.tabulate, {"by": ["sex"]}),
        (offstat.regress, {"formula": "y ~ x"}),
    ):
        clustered = one(function(data, weight="w", cluster="group", **options))
        replicated = one(function(data, weight="w", replicates="r*", **options))
        assert replicated.to_numpy() == pytest.approx(clustered.to_numpy())
    given = offstat.total(data, weight="w", replicates=["r*"], replicate_scale=1)
    assert one(given)["sd"] ** 2 == pytest.approx(
        np.square(data.filter(regex="^r").sum() - data["w"].sum()).sum()
    )
    with pytest.raises(InputError, match="factors"):
        offstat.total(data.assign(w=data["w"] * 9), weight="w", replicates="r*")


def test_design_effects_stand_in_for_households(data):
    release = offstat.recode(data, column="x", width=1, weight="w").cleared_for_public(
        columns=["sex"], exact=["y"], strata="area", household="home"
    )
    for statistic in "total", "gini", "poverty_rate":
        for by in [], ["sex"], ["area"]:
            true = figure(data, statistic, column="y", by=by, **DESIGN).summary()["sd"]
            found = figure(release, statistic, column="y", by=by).summary()["sd"]
            assert found.to_numpy() == pytest.approx(true.to_numpy(), rel=0.25)


def test_randomised_domains_and_top_codes_are_allowed_for(secret):
    data = make(np.random.default_rng(4), 12_000)
    release = offstat.recode(data, column="y", top_quantile=0.9, weight="w")
    release = offstat.pram(release, column="area", keep=0.6, secret=secret)
    for statistic in "total", "quantile", "poverty_rate", "gini":
        true = figure(data, statistic, column="y", by=["area"], weight="w").summary()["estimate"]
        found, naive = (
            figure(
                x, statistic, column="y", by=["area"], weight="w", cluster="home", seed=1
            ).summary()
            for x in (release, release.data)
        )
        assert (abs(found["estimate"] - true) < 2.5 * found["sd"]).all()
        assert (abs(naive["estimate"] - true) > 4 * naive["sd"]).any()


def derived(data, **coding):
    data = data.assign(each=data["y"] / data["x"])
    release = offstat.recode(data, column="y", weight="w", **coding)
    values = (release.data["y"] / data["x"]).to_numpy()
    return data, with_derived(
        release, column="each", rule="y / x", sources=["y", "x"], values=values, household="home"
    )


def test_a_derived_column_gets_its_distribution_back(data):
    data, release = derived(data, top_quantile=0.85)
    for statistic in "mean", "gini", "poverty_rate":
        true = one(figure(data, statistic, column="each", **DESIGN))
        found = one(figure(release, statistic, column="each", **DESIGN))
        assert abs(found["estimate"] - true["estimate"]) < 0.3 * true["sd"]
    true = one(offstat.gini(data, column="each", **DESIGN))
    naive = one(offstat.gini(release.data, column="each", **DESIGN))
    assert true["estimate"] - naive["estimate"] > 3 * true["sd"]
    true = offstat.mean(data, column="each", by=["area"], **DESIGN).summary()["estimate"]
    found = offstat.mean(release, column="each", by=["area"], **DESIGN).summary()
    assert true.between(found["lower"], found["upper"]).all()


def test_a_derived_column_does_not_tell_a_lone_coded_value(data):
    _, release = derived(data, top=data["y"].drop_duplicates().nlargest(2).mean())
    assert not release.mechanism[-1].shifts
    with pytest.warns(offstat.OffstatWarning, match="Too few records"):
        offstat.gini(release, column="each")


def test_refusals(data):
    grouped = offstat.microaggregate(data, columns=["x"], method="mdav")
    assert one(offstat.total(grouped, column="x"))["estimate"] == pytest.approx(data["x"].sum())
    with pytest.raises(InputError, match="distribution is lost"):
        offstat.gini(grouped, column="x")
    with pytest.raises(InputError, match="between 0 and 1"):
        offstat.quantile(data, column="y", probability=50)
    with pytest.raises(InputError, match="must be positive"):
        offstat.gini(data.assign(y=-data["y"]), column="y")


def test_commands(data, tmp_path, capsys):
    offstat.write_table(data, tmp_path / "d.csv")
    assert (
        main(["quantile", str(tmp_path / "d.csv"), "--column", "y", "--probability", "0.1,0.9"])
        == 0
    )
    assert "p90" in capsys.readouterr().out


def test_a_derived_column_with_noisy_and_blank_sources(data, secret):
    data = data.assign(each=data["y"] / data["x"])
    noisy = offstat.add_noise(data, columns=["y"], sd=0.3, household="home", secret=secret)
    values = (noisy.data["y"] / data["x"]).to_numpy()

    def with_blanks(count):
        blanked = np.where(np.arange(values.size) < count, np.nan, values)
        return with_derived(noisy, column="each", rule="y / x", sources=["y", "x"], values=blanked)

    assert one(offstat.mean(with_blanks(0), column="each"))["estimate"] == pytest.approx(
        values.mean()
    )
    total = one(offstat.total(with_blanks(60), column="each", seed=1))["estimate"]
    assert total == pytest.approx(values.sum(), rel=0.008)
    with pytest.raises(InputError, match="Over 2%"):
        offstat.total(with_blanks(200), column="each")
    with pytest.raises(InputError, match="shares its protection"):
        offstat.regress(with_blanks(0), formula="each ~ y")


def test_a_group_has_the_freedom_of_its_clusters_and_needs_two():
    data = pd.DataFrame({"c": np.arange(200) // 10, "y": np.random.default_rng(0).normal(size=200)})
    data["group"] = np.digitize(data["c"], [1, 3])
    with pytest.warns(offstat.OffstatWarning, match="Left out 1 estimate"):
        means = offstat.mean(data, column="y", by=["group"], cluster="c").summary()
    reach = (means["upper"] - means["estimate"]) / means["sd"]
    assert reach.to_dict() == pytest.approx({1: 12.706, 2: 2.120}, abs=1e-3)
    assert len(offstat.total(data, column="y", by=["group"], cluster="c").summary()) == 3
