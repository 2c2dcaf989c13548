import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import offstat
from offstat import InputError
from offstat.protect.risk import urns
from offstat.protect.risk.assess import METHODS
from offstat.protect.risk.poisson import mean_inverse

KEYS = ["age", "sex", "region", "marital", "education"]


def true_totals(people, sample):
    size = people.groupby(KEYS)["age"].transform("size")[sample.index]
    unique = ~sample.duplicated(KEYS, keep=False)
    return {"tau1": (size[unique] == 1).sum(), "tau2": (1 / size[unique]).sum()}, size


def test_the_default_finds_the_true_risk(people, sample):
    truth, size = true_totals(people, sample)
    result = offstat.assess_risk(sample, keys=KEYS, population=len(people), seed=1)
    summary, records = result.summary(), result.records
    for name, value in truth.items():
        assert summary.loc[name, "lower"] < value < summary.loc[name, "upper"]
    assert records.index.equals(sample.index)
    assert records["p_unique"].sum() == pytest.approx(summary.loc["tau1", "estimate"])
    unique = records["fk"] == 1
    assert (
        records["p_unique"][unique & (size == 1)].mean()
        > 3 * records["p_unique"][unique & (size > 1)].mean()
    )
    assert list(result.diagnostics()) == ["rhat", "ess_bulk", "ess_tail"]


def test_weights_that_follow_a_key_are_allowed_for(people):
    rate = np.where(people["region"].isin(["Islands", "Highlands"]), 0.4, 0.02)
    sample = people.assign(w=1 / rate)[np.random.default_rng(1).random(len(people)) < rate]
    tau2 = true_totals(people, sample)[0]["tau2"]
    weighted, plain = (
        offstat.assess_risk(sample, keys=KEYS, seed=1, **size).summary().loc["tau2", "estimate"]
        for size in ({"weight": "w"}, {"population": len(people)})
    )
    assert weighted == pytest.approx(tau2, rel=0.1)
    assert plain < 0.7 * tau2


def test_a_census_is_exact_and_a_missing_key_is_a_level():
    data = pd.DataFrame({"a": [1, 1, 2, None, None, None], "home": [1, 1, 2, 2, 3, 3]})
    result = offstat.assess_risk(data, keys=["a"], population=6, household="home")
    assert result.records["fk"].tolist() == [2, 2, 1, 3, 3, 3]
    assert result.records["household_risk"].tolist() == pytest.approx(
        [3 / 4] * 2 + [1] * 2 + [5 / 9] * 2
    )
    assert result.summary().loc["tau1"].tolist() == [1, 0, 1, 1]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "keys", [KEYS, ["sex"], ["person"]], ids=["usual", "no uniques", "all unique"]
)
def test_every_method_gives_coherent_figures(sample, method, keys):
    result = offstat.assess_risk(sample[:400], keys=keys, population=20_000, method=method, seed=1)
    summary, records = result.summary(), result.records
    assert (
        (summary["lower"] <= summary["estimate"] + 1e-9)
        & (summary["estimate"] <= summary["upper"] + 1e-9)
    ).all()
    assert (records["p_unique"] <= records["risk"] + 1e-12).all()
    assert (records["risk"] <= 1 / records["fk"] + 1e-12).all()
    assert (summary.loc["tau2", "estimate"] == 0) == (keys == ["sex"])
    assert result.finding()[:20] in result.page().html()


def test_individual_risk_follows_its_formulas():
    data = pd.DataFrame({"a": [1, 2, 2, 3, 3, 3, 4], "w": [10, 4, 6, 10, 10, 10, 1]})
    risk = offstat.assess_risk(data, keys=["a"], weight="w", method="individual").records["risk"]
    x = np.arange(5000)
    exact = [np.sum(stats.nbinom.pmf(x, f, r) / (f + x)) for f, r in ((1, 0.1), (2, 0.2))]
    assert risk[[0, 1, 3, 6]].tolist() == pytest.approx([*exact, 0.1 / 2.1, 1])


def test_mean_inverse_is_exact_for_small_and_large_cells():
    size, outside = (
        x.ravel() for x in np.meshgrid([1, 2, 7, 300], [0, 1e-9, 0.5, 7, 7.1, 299, 301, 9000])
    )
    x = np.arange(12_000)[:, None]
    assert mean_inverse(size, outside) == pytest.approx(
        (stats.poisson.pmf(x, outside) / (size + x)).sum(0), rel=1e-9
    )


def test_the_papers_example_gives_its_theta():
    assert urns.fitted_theta(87_959, 1024) == pytest.approx(162.58, abs=0.005)


def test_ewens_averages_equation_4_over_the_posterior(sample):
    sample, n, big = sample[:300], 300, 5000
    cells = len(sample.drop_duplicates(KEYS[:3]))
    theta = np.geomspace(10, 1e6, 20_000)
    chance = special.softmax(
        cells * np.log(theta) + special.gammaln(theta) - special.gammaln(theta + n)
    )
    options = {"keys": KEYS[:3], "population": big}
    found = offstat.assess_risk(sample, method="ewens", **options).records["p_unique"].max()
    assert found == pytest.approx(chance @ ((n + theta - 1) / (big + theta - 1)), rel=1e-4)
    pinned = offstat.assess_risk(sample, method="mixture-prior", prior=[[1, 50, 0.001]], **options)
    assert pinned.parameters["theta"] == pytest.approx(50, rel=0.01)


def test_urn_moments_equal_the_beta_binomials():
    size = np.array([1, 2, 40])
    x = np.arange(20_001)[:, None]
    chance = stats.betabinom.pmf(x, 20_000, size - 0.4, 100 + 43 - size + 0.4)
    alone, mean, _ = urns._moments(size, urns.Urn(100, 20_043, -0.4))
    assert alone == pytest.approx([chance[0, 0], 0, 0], rel=1e-3)
    assert mean == pytest.approx((chance / (size + x)).sum(axis=0), rel=1e-3)


@pytest.mark.parametrize(
    "method", ["pitman-yor", "samuels", "subsampling", "bayesian-updating", "regression"]
)
def test_urns_recover_a_population_that_an_urn_made(method):
    rng, colours = np.random.default_rng(1), []
    for i in range(40_000):
        colours.append(i if rng.random() < 3000 / (3000 + i) else colours[rng.integers(i)])
    data = pd.DataFrame({"colour": colours[:8000]})
    truth = np.sum(np.bincount(colours)[:8000] == 1)
    found = offstat.assess_risk(data, keys=["colour"], population=40_000, method=method, seed=1)
    assert found.summary().loc["tau1", "estimate"] == pytest.approx(truth, rel=0.15)


def test_loglinear_finds_the_interaction_in_the_data():
    rng = np.random.default_rng(1)
    a, c = rng.integers(0, 30, (2, 3000))
    data = pd.DataFrame({"a": a, "b": (a + rng.integers(0, 3, 3000)) % 30, "c": c})
    result = offstat.assess_risk(data, keys=list("abc"), population=9000, method="loglinear")
    assert result.parameters["two-way terms"] == "a by b"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "weight or population"),
        ({"population": 3}, "below the sample size"),
        ({"weight": "blank"}, r"blank in 1 row \(number 2\)"),
        ({"weight": "zero"}, "zero or negative"),
        ({"weight": "text"}, "must hold numbers"),
        ({"weight": "scaled"}, "Give population"),
        ({"weight": "zeros"}, "Did you mean 'zero'"),
        ({"population": 9, "method": "ewen"}, "Did you mean 'ewens'"),
    ],
)
def test_bad_input_names_the_remedy(options, message):
    data = pd.DataFrame(
        {
            "a": 1,
            "blank": [5, None, 5, 5],
            "zero": [5, 0, 5, 5],
            "text": ["5", "x", "5", "5"],
            "scaled": [0.5, 1.5, 1, 1],
        }
    )
    with pytest.raises(InputError, match=message):
        offstat.assess_risk(data, keys=["a"], **options)
