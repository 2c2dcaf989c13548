import json

import numpy as np
import pandas as pd
import pytest

import offstat
from offstat.cli.main import main

ROWS = ["mean", "p5", "p25", "p50", "p75", "p95"]
FEW = offstat.Sampling(draws=100)


def assert_near_truth(summary, data, weight=None):
    people = data.drop_duplicates("person")
    usual, weights = people["usual"], people[weight] if weight else np.ones(len(people))
    tails = np.percentile(usual, [5, 25, 50, 75, 95], weights=weights, method="inverted_cdf")
    gaps = summary.loc[ROWS, "estimate"] - [np.average(usual, weights=weights), *tails]
    assert (gaps.abs() < 3 * summary.loc[ROWS, "sd"]).all()
    assert summary.loc["p50", "sd"] < 0.1 * usual.mean()


@pytest.fixture(scope="module")
def data(recalls):
    return recalls(2500)


@pytest.fixture(scope="module")
def fit(data, columns):
    options = {"covariates": ["age"], "outcome": "ill", "below": [80], "above": [200]}
    return offstat.usual_intake(data, **columns, **options, seed=1)


def test_the_distribution_and_the_day_effects(fit, data):
    assert_near_truth(fit.summary(), data)
    usual = data.drop_duplicates("person")["usual"]
    shares = fit.summary().loc[["below_80", "above_200"]]
    assert shares["estimate"].tolist() == pytest.approx(
        [(usual < 80).mean(), (usual > 200).mean()], abs=0.03
    )
    pd.testing.assert_frame_equal(pd.concat([fit.share_below(80), fit.share_above([200])]), shares)
    found = fit.parameters["estimate"]
    effects = found[["amount:weekend", "amount:later_recall", "amount:age"]] / 100 ** found["power"]
    assert effects.tolist() == pytest.approx([0.2, -0.15, 0.2], abs=0.05)
    assert (fit.diagnostics()["rhat"] < 1.01).all()
    assert (fit.posterior.diagnostics()["ess_bulk"] > 400).all()


def test_peoples_intervals_cover(fit, data):
    people, truth = fit.people, data.groupby("person")["usual"].first()
    assert truth.between(people["lower"], people["upper"]).mean() == pytest.approx(0.95, abs=0.02)
    assert people["recalls"].equals(data.groupby("person").size().rename("recalls"))


def test_the_slope_is_not_flattened(fit):
    slope, naive, _ = fit.slopes.itertuples()
    assert abs(slope.estimate + 0.01) < 3 * slope.sd < 0.006
    assert naive.lower > -0.007
    assert fit.coefficients.loc["age", "estimate"] == pytest.approx(0.5, abs=0.15)
    assert fit.dose_response["estimate"].is_monotonic_decreasing
    assert "Dose and response" in fit.page().html()


def test_the_papers_method_finds_the_distribution_but_flattens_the_slope(data, columns):
    options = {"covariates": ["age"], "outcome": "ill", "method": "paper", "sampling": FEW}
    with pytest.warns(offstat.OffstatWarning, match="biased towards 0"):
        summary = offstat.usual_intake(data, **columns, **options, seed=1).summary()
    assert_near_truth(summary, data)
    cut, naive, expected = summary["estimate"].iloc[-3:]
    assert cut == pytest.approx(naive, rel=0.25)
    assert expected < 1.6 * cut < 0


def test_weights_undo_an_uneven_sample(recalls, columns):
    data = recalls(4000)
    is_high = data["usual"] > 120
    data = data.assign(weight=np.where(is_high, 4, 1))[~is_high | (data["person"] % 4 == 0)]
    summary = offstat.usual_intake(data, **columns, weight="weight", seed=1).summary()
    assert_near_truth(summary, data, "weight")
    assert summary.loc["mean", "lower"] > 1.15 * data["usual"].mean()


def test_jackknife_replicates_agree_with_their_clusters(data, columns):
    data = data.assign(area=data["usual"].rank(method="dense") // 10 % 40)
    for area in range(40):
        data[f"rep{area}"] = data["weight"] * (data["area"] != area) * 40 / 39
    options = {**columns, "weight": "weight", "by": ["sex"], "seed": 1}
    clustered = offstat.usual_intake(data, **options, cluster="area").summary()
    replicated = offstat.usual_intake(data, **options, replicates=["rep*"]).summary()
    assert replicated["sd"].to_numpy() == pytest.approx(clustered["sd"].to_numpy(), rel=0.06)


@pytest.mark.parametrize("pooled", [False, True])
def test_groups(data, columns, pooled, tmp_path):
    factor = np.where(data["sex"] == "m", 2, 1)
    data = data.assign(intake=data["intake"] * factor, usual=data["usual"] * factor)
    options = {"by": ["sex"], "pooled": pooled, "weight": "weight", "sampling": FEW}
    result = offstat.usual_intake(data, **columns, **options, seed=1)
    for sex, own in data.groupby("sex"):
        assert_near_truth(result.summary().loc[sex], own, "weight")
    assert result.people["estimate"].corr(data.groupby("person")["usual"].first()) > 0.75
    assert "p5[m]" in result.posterior.draws
    assert "(sex f)" in result.finding()


def test_a_food_with_many_zeros(recalls, columns):
    data = recalls(1500, keen=1.5)
    options = {"covariates": ["age"], "outcome": "ill", "weight": "weight", "sampling": FEW}
    result = offstat.usual_intake(data, **columns, **options, seed=1)
    assert_near_truth(result.summary(), data, "weight")
    slope = result.summary().loc["slope"]
    assert abs(slope["estimate"] + 0.01) < 3 * slope["sd"] < 0.008
    people, truth = result.people, data.groupby("person")["usual"].first()
    assert truth.between(people["lower"], people["upper"]).mean() == pytest.approx(0.95, abs=0.025)


def test_a_few_zeros_lower_everyones_intake_unless_they_recur(data, columns):
    def fitted(zeros):
        thinned = data.assign(intake=data["intake"].mask(zeros, 0))
        return offstat.usual_intake(thinned, **columns, method="nci", sampling=FEW, seed=1)

    whole, scattered = fitted(data.index < 0), fitted(data.index % 27 == 0)
    ratios = scattered.summary()["estimate"] / whole.summary()["estimate"]
    assert ratios.to_numpy() == pytest.approx(26 / 27, abs=0.015)
    assert fitted(data["person"] % 27 == 0).share_below(10)["estimate"].item() > 0.015


def test_two_populations_are_fitted_only_where_there_are_two(fit, recalls, columns):
    data = recalls(2500, between=0.1, within=0.3, upper=1.3)
    result = offstat.usual_intake(data, **columns, covariates=["age"], seed=1)
    assert result.parameters.loc["upper_share", "estimate"] == pytest.approx(0.15, abs=0.03)
    assert_near_truth(result.summary(), data)
    assert "upper_share" not in fit.parameters.index


@pytest.mark.parametrize("floor", [40, 10**5])
def test_a_constant_in_every_recall_moves_the_percentiles_by_as_much(recalls, columns, floor):
    data = recalls(1500)
    data[["intake", "usual"]] += floor
    result = offstat.usual_intake(data, **columns, covariates=["age"], weight="weight", seed=1)
    assert_near_truth(result.summary(), data)
    assert result.parameters.loc["floor", "estimate"] == pytest.approx(floor, abs=10)
    assert result.people["estimate"].mean() == pytest.approx(data["usual"].mean(), abs=8)
    assert result.share_below(data["usual"].median())["estimate"].item() == pytest.approx(
        0.5, abs=0.07
    )


def test_one_recall_borrows_its_variances(recalls, fit, columns):
    data = recalls(1500, seed=2, repeats=0).drop(columns="recall")
    options = {**columns, "covariates": ["age"], "seed": 1}
    result = offstat.usual_intake(data, **options, donor=fit)
    assert_near_truth(result.summary(), data)
    assert "The prior and the posterior of within_share" in result.page().html()
    stated = offstat.usual_intake(data.assign(recall=1), **options, within_share=0.61, drift=0.05)
    assert_near_truth(stated.summary(), data)
    assert stated.summary().loc["p5", "sd"] < 0.6 * result.summary().loc["p5", "sd"]


@pytest.mark.parametrize("weight", [None, "weight"])
def test_no_variance_between_people_and_great_skew(recalls, columns, weight):
    options = {**columns, "covariates": ["age"], "weight": weight, "seed": 1}
    skewed = recalls(1000, between=1.5, within=1.5)
    summary = offstat.usual_intake(skewed, **options).summary()
    assert summary.loc["p50", "lower"] < skewed["usual"].median() < summary.loc["p50", "upper"]
    alike = recalls(1000, between=0, repeats=1)
    summary = offstat.usual_intake(alike, **options).summary()
    expected = alike["usual"].quantile([0.05, 0.95]).tolist()
    assert summary.loc[["p5", "p95"], "estimate"].tolist() == pytest.approx(expected, rel=0.15)


def test_units_order_and_workers_change_nothing(recalls, columns):
    data, options = recalls(300), {**columns, "covariates": ["age"], "outcome": "ill", "seed": 1}
    first = offstat.usual_intake(data, **options, workers=1).summary()
    other = data.assign(intake=data["intake"] * 1e6, age=data["age"] * 12 + 40).iloc[::-1]
    second = offstat.usual_intake(other, **options, workers=2).summary()
    factors = np.where(first.index == "slope", 1e6, 1e-6)[:, None]
    assert second.to_numpy() * factors == pytest.approx(first.to_numpy(), rel=1e-3)


def test_recalls_that_lean_left_get_a_spline(data, columns):
    data = data.assign(intake=(1500 - data["intake"]).clip(1), usual=1500 - data["usual"])
    options = {"covariates": ["age"], "outcome": "ill", "weight": "weight", "sampling": FEW}
    result = offstat.usual_intake(data, **columns, **options, seed=1)
    assert_near_truth(result.summary(), data, "weight")
    slope = result.summary().loc["slope"]
    assert abs(slope["estimate"] - 0.01) < 3 * slope["sd"] < 0.006
    assert "A spline follows the power" in result.page().html()


def test_a_weighted_fit_that_presses_hard_on_a_bound_works_and_warns(data, columns):
    """These recalls call for a power of -0.25."""
    data = data.assign(intake=(1 - np.log(data["intake"] / 100) / 5) ** -4)
    with pytest.warns(offstat.OffstatWarning, match="that of the first recalls"):
        result = offstat.usual_intake(data, **columns, weight="weight", sampling=FEW, seed=1)
    assert result.parameters.loc["power", "upper"] < 0.02


def test_whole_servings_do_not_become_lumps_of_people(recalls, columns):
    data = recalls(1500, between=0.25, within=0.3)
    data = data.assign(intake=np.ceil(data["intake"] / 80), usual=data["usual"] / 80 + 0.5)
    summary = offstat.usual_intake(data, **columns, seed=1).summary()
    expected = data["usual"].quantile([0.05, 0.5, 0.95]).tolist()
    assert summary.loc[["p5", "p50", "p95"], "estimate"].tolist() == pytest.approx(
        expected, rel=0.1
    )


def test_codes_can_be_taken_as_categories(recalls, columns):
    data, options = recalls().assign(area=lambda x: x["person"] % 3), {"method": "nci", "seed": 1}
    coded = offstat.usual_intake(data, **columns, covariates=["C(area)"], **options)
    texts = offstat.usual_intake(
        data.astype({"area": str}), **columns, covariates="area", **options
    )
    assert "amount:area[2]" in coded.parameters.index
    pd.testing.assert_frame_equal(coded.parameters, texts.parameters)


def test_the_command_with_a_donor_file(recalls, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    recalls(repeats=0).to_csv("one.csv", index=False)
    recalls(seed=2).drop(columns=["weight", "ill"]).to_csv("two.csv", index=False)
    line = "usual-intake one.csv --person person --intake intake --recall recall --weight weight"
    assert (
        main([*line.split(), "--donor", "two.csv", "--below", "50,80", "--json", "--out", "o"]) == 0
    )
    assert json.loads(capsys.readouterr().out)["summary"][-1]["quantity"] == "below_80"
    assert len(pd.read_csv("o/people.csv")) == 600
    assert "donor survey (unweighted)" in (tmp_path / "o" / "report.html").read_text("utf-8")


def changed(column, value, row=2):
    return lambda data: data.assign(
        **{column: data[column].astype(float).mask(data.index == row, value)}
    )


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda x: x[x["recall"] == 1], {}, "None of the 100 people has a second recall.*donor"),
        (changed("intake", -7.25), {}, r"'intake' is negative in 1 row \(number 3\)"),
        (changed("intake", np.nan), {}, r"'intake' is blank in 1 row \(number 3\)"),
        (changed("weight", 7.25, 104), {"weight": "weight"}, r"'weight' varies.*number 105\)"),
        (changed("age", 7.25, 104), {"covariates": ["age"]}, r"'age' varies.*number 105\)"),
        (lambda x: x.assign(age=x["age"].mask(x["person"] == 2)), {"covariates": ["age"]}, "blank"),
        (changed("weekend", 7.25), {}, r"'weekend' is neither 0 nor 1 in 1 row \(number 3\)"),
        (changed("ill", 7.25), {"outcome": "ill"}, r"'ill' is neither 0 nor 1.*number 3\)"),
        (changed("recall", 1, 104), {}, r"repeats a person's recall in 1 row \(number 105\)"),
        (changed("recall", 0), {}, "Number each person's recalls"),
        (lambda x: x.assign(weekend=0), {}, "never varies"),
        (lambda x: x.assign(ill=0), {"outcome": "ill"}, "10 people with the disease"),
        (lambda x: x.assign(intake=0), {}, "positive for 0 of the people"),
        (lambda x: x.assign(intake=x["usual"]), {}, "copies"),
        (lambda x: x.assign(g=x["person"] < 9), {"by": ["g"]}, "Group True: .*pool the groups"),
        (lambda x: x.assign(c=x["person"].astype(str)), {"covariates": ["c"]}, "over 40 terms"),
        (lambda x: x.assign(g=x["person"] < 9), {"by": ["g"], "pooled": True}, "under 10 people"),
        (lambda x: x.assign(w=1 + 999 * (x["person"] == 9)), {"weight": "w"}, "so uneven"),
        (lambda x: x, {"by": ["sex"], "cluster": "sex"}, "Group f lies in one cluster"),
        (
            lambda x: x.assign(r1=2 * x["weight"] * (x["sex"] == "f")).eval("r2 = 2 * weight - r1"),
            {"by": ["sex"], "pooled": True, "weight": "weight", "replicates": ["r1", "r2"]},
            "Group f lies in one cluster",
        ),
        (lambda x: x.head(0), {}, "no records"),
        (lambda x: x, {"covariates": ["weekend"]}, "two roles"),
        (lambda x: x, {"power": -1}, "from 0 to 5"),
        (lambda x: x, {"below": ["a"]}, "finite number"),
    ],
)
def test_bad_input(recalls, columns, change, options, message):
    with pytest.raises(offstat.InputError, match=message) as error:
        offstat.usual_intake(change(recalls(100)), **columns, **options)
    assert "7.25" not in str(error.value)


def test_what_cannot_be_borrowed_or_allowed_for(recalls, fit, columns):
    food = recalls(keen=1.5, repeats=0)
    with pytest.raises(offstat.InputError, match="Give a donor survey that has second recalls"):
        offstat.usual_intake(food, **columns, within_share=0.5)
    with pytest.raises(offstat.InputError, match="same covariates"):
        offstat.usual_intake(food, **columns, donor=fit)
    with pytest.raises(offstat.InputError, match="Zero intakes are common in one"):
        offstat.usual_intake(food, **columns, covariates=["age"], donor=fit)
    with pytest.raises(offstat.InputError, match="cannot allow"):
        offstat.usual_intake(offstat.add_noise(recalls(), columns=["intake"]), **columns)
