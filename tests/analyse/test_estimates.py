import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special

import offstat
from offstat import InputError, OffstatWarning

MODEL = "y ~ age + x + sex"


def make(rng, count=2000):
    age, x, sex = rng.integers(18, 70, count), rng.normal(size=count), rng.integers(0, 2, count)
    linear = 0.03 * age + x + 0.5 * sex
    return pd.DataFrame(
        {
            "age": age,
            "x": x,
            "sex": np.array(["f", "m"])[sex],
            "area": rng.choice(list("abcde"), count),
            "y": linear + rng.normal(size=count),
            "ill": rng.logistic(size=count) < linear - 2,
            "w": rng.integers(1, 5, count),
            "psu": np.arange(count) // 20,
        }
    )


@pytest.fixture
def data():
    return make(np.random.default_rng(1))


def fitted(data, formula=MODEL, **options):
    return offstat.regress(data, formula=formula, seed=1, **options).summary()


def design_matrix(data):
    return np.column_stack([np.ones(len(data)), data["age"], data["x"], data["sex"] == "m"])


def cluster_errors(scores, data):
    totals = pd.DataFrame(scores).groupby(data["psu"]).sum()
    return np.sqrt(totals.var() * len(totals)).to_numpy()


def saved(release, tmp_path, **options):
    release.save(tmp_path / "out", **options)
    return tmp_path / "out"


def test_least_squares_with_classical_errors(data):
    x, found = design_matrix(data), fitted(data)
    coefficients, squares = np.linalg.lstsq(x, data["y"])[:2]
    assert found.index.tolist() == ["Intercept", "age", "x", "sex[T.m]"]
    assert found["estimate"].to_numpy() == pytest.approx(coefficients)
    assert found["sd"].to_numpy() == pytest.approx(
        np.sqrt(np.diag(np.linalg.inv(x.T @ x)) * squares / (len(x) - 4))
    )


def test_logistic_with_design_based_errors(data):
    x, w, y = design_matrix(data), data["w"].to_numpy(), data["ill"].to_numpy()
    root = optimize.root(lambda b: x.T @ (w * (y - special.expit(x @ b))), np.zeros(4)).x
    chance = special.expit(x @ root)
    scores = x * (w * (y - chance))[:, None] @ np.linalg.inv(x.T * (w * chance * (1 - chance)) @ x)
    found = fitted(data, "ill ~ age + x + sex", family="logistic", weight="w", cluster="psu")
    assert found["estimate"].to_numpy() == pytest.approx(root)
    assert found["sd"].to_numpy() == pytest.approx(cluster_errors(scores, data))


def test_domain_means_keep_the_whole_design(data):
    data.loc[:99, "y"] = np.nan
    found = offstat.mean(data, column="y", by=["sex"], weight="w", cluster="psu").summary().loc["m"]
    w = data["w"] * (data["sex"] == "m") * data["y"].notna()
    mean = (w * data["y"]).sum() / w.sum()
    assert found["estimate"] == pytest.approx(mean)
    assert found["sd"] == pytest.approx(
        cluster_errors((w * (data["y"] - mean) / w.sum()).fillna(0), data)[0]
    )


def test_terms_are_coded_as_in_r(data):
    assert fitted(data, "y ~ sex * x - 1").index.tolist() == ["sex[f]", "sex[m]", "x", "sex[T.m]:x"]
    by_sex = fitted(data, "y ~ x", by=["sex"])
    assert by_sex.loc["m"].to_numpy() == pytest.approx(
        fitted(data[data["sex"] == "m"], "y ~ x").to_numpy()
    )


def test_terms_that_the_data_do_not_determine_are_left_out(data):
    with pytest.warns(OffstatWarning, match="twice"):
        assert fitted(data.assign(twice=2 * data["x"]), "y ~ x + twice").index.tolist() == [
            "Intercept",
            "x",
        ]
    data["ill"] &= data["area"] != "e"
    with pytest.warns(OffstatWarning, match=r"area\[T.e\]"):
        found = fitted(data, "ill ~ x + area", family="binomial")
    expected = fitted(data[data["area"] != "e"], "ill ~ x + area", family="binomial")
    assert found.to_numpy() == pytest.approx(expected.to_numpy())


def test_a_share_of_nobody_still_has_an_interval(data):
    found = offstat.mean(
        data.assign(ill=data["ill"] & (data["sex"] == "m")), column="ill", by=["sex"]
    ).summary()
    assert found.loc["f", "lower"] == 0 < found.loc["f", "upper"] < 0.005


@pytest.mark.parametrize("options", [{}, {"centre": "median"}, {"strata": "area"}, {"k": 25}])
def test_a_saved_microaggregation_gives_the_original_regression(data, tmp_path, options):
    data = data.assign(y=1e6 * data["y"], total=1e6 * data["y"] + data["x"])
    release = offstat.microaggregate(data, columns=["y", "x", "total"], scatter="all", **options)
    folder = saved(release, tmp_path, columns=["age", "sex"])
    assert fitted(folder).to_numpy() == pytest.approx(fitted(data).to_numpy(), rel=1e-7)
    assert fitted(release.data)["sd"].tolist() != pytest.approx(
        fitted(data)["sd"].tolist(), rel=1e-5
    )


def test_weighted_means_by_group_survive_two_microaggregations(data, tmp_path):
    release = data
    for name in ("x", "y"):
        release = offstat.microaggregate(release, columns=[name], k=50, scatter="all")
    folder = saved(release, tmp_path, columns=["age", "sex"], weight="w")
    found, truth = (
        offstat.mean(x, column="y", by=["sex"], weight="w").summary() for x in (folder, data)
    )
    assert found["estimate"].tolist() == pytest.approx(truth["estimate"].tolist())
    assert found["sd"].tolist() == pytest.approx(truth["sd"].tolist(), rel=0.03)
    assert fitted(folder)["estimate"].tolist() == pytest.approx(
        fitted(data, weight="w")["estimate"].tolist()
    )


def test_flagged_groups_keep_the_mean_and_are_mentioned(data):
    data.loc[0, "y"] = 500
    result = offstat.mean(offstat.microaggregate(data, columns=["x", "y"]), column="y")
    assert result.summary()["estimate"].item() == pytest.approx(data["y"].mean())
    assert "flagged record" in result.page().html()
    release = offstat.microaggregate(data, columns=["x", "y"])
    exact = fitted(data[~release.data["x_flagged"]])
    assert fitted(release, unflagged=True).to_numpy() == pytest.approx(exact.to_numpy())


@pytest.mark.parametrize("centre", ["mean", "median"])
def test_with_scattered_blanks_only_overall_means_are_given(centre):
    rng = np.random.default_rng(1)
    data = (
        pd.DataFrame(rng.gamma(2, size=(1500, 10)))
        .add_prefix("v")
        .mask(rng.random((1500, 10)) < 0.25)
    )
    release = offstat.microaggregate(data, columns=list(data), centre=centre, seed=1)
    found, truth = (offstat.mean(x, column="v0", seed=1).summary().iloc[0] for x in (release, data))
    assert abs(found["estimate"] - truth["estimate"]) < 0.3 * truth["sd"]
    assert found["sd"] == pytest.approx(truth["sd"], rel=0.1)
    with pytest.raises(InputError, match="too scattered"):
        fitted(release, "v0 ~ v1")


def test_a_band_that_holds_the_zeros_is_not_spread_evenly(survey):
    release = offstat.recode(survey, column="income", width=20_000, top=60_000)
    found, truth = (
        offstat.mean(x, column="income", by=["activity"], seed=1).summary()
        for x in (release, survey)
    )
    assert ((found["lower"] <= truth["estimate"]) & (truth["estimate"] <= found["upper"])).all()


def test_a_tail_that_one_record_dominates_gets_a_warning_and_a_wide_interval(data):
    data.loc[0, "y"] = 1500
    with pytest.warns(OffstatWarning, match="dominates"):
        found = (
            offstat.mean(offstat.recode(data, column="y", top=4), column="y", seed=1)
            .summary()
            .iloc[0]
        )
    assert found["sd"] > 5 * data["y"][1:].sem()


@pytest.mark.parametrize(
    "analyse",
    [
        lambda release: offstat.regress(release, formula="ill ~ x", family="binomial"),
        lambda release: offstat.regress(release, formula="y ~ x * sex"),
        lambda release: offstat.regress(release, formula="y ~ I(x**2)"),
        lambda release: offstat.regress(release, formula="y ~ x", by=["sex"]),
        lambda release: offstat.mean(release, column="age", by=["x"], cuts={"x": [0]}),
        lambda release: offstat.mean(release.cleared_for_public(), column="y", by=["sex"]),
        lambda release: offstat.mean(release, column="y", by=["sex", "area"]),
        lambda release: offstat.tabulate(release, by=["x"], cuts={"x": [0]}),
    ],
)
def test_what_the_scatter_cannot_restore_is_refused(data, analyse):
    with pytest.raises(InputError, match="can be estimated"):
        analyse(offstat.microaggregate(data, columns=["x", "y"], method="mdav"))


def test_the_mean_of_a_range_is_published_and_kept(survey):
    for options in ({"width": 20_000, "top": 60_000}, {"top": 40_000}):
        release = offstat.recode(survey, column="income", weight="weight", **options)
        found, truth = (
            offstat.mean(x, column="income", weight="weight", seed=1).summary().iloc[0]
            for x in (release, survey)
        )
        assert found["estimate"] == pytest.approx(truth["estimate"], rel=1e-4)
        assert found["sd"] == pytest.approx(truth["sd"], rel=0.1)


def test_a_ranges_mean_tells_no_records_value():
    def means(tail):
        return (
            offstat.recode(pd.DataFrame({"x": [*range(50), *tail]}), column="x", top=80)
            .mechanism[0]
            .means
        )

    assert means([90] * 12) == means(range(81, 90)) == {}
    assert means([*range(81, 92), 10**6])["top"] < 100


STEPS = {
    "top code": lambda data, rng: offstat.recode(data, column="y", top=2.5),
    "bands": lambda data, rng: offstat.recode(
        offstat.recode(data, column="x", width=2), column="y", width=2
    ),
    "PRAM": lambda data, rng: offstat.pram(data, column="sex", keep=0.6, secret=rng.bytes(16)),
    "suppression": lambda data, rng: offstat.suppress(data, keys=["age", "sex", "area"], k=4),
}


@pytest.mark.filterwarnings("ignore::offstat.OffstatWarning")
@pytest.mark.parametrize("step", STEPS)
def test_corrected_coefficients_are_unbiased_with_honest_errors(step):
    rng, errors = np.random.default_rng(2), []
    for _ in range(12):
        found = fitted(STEPS[step](make(rng, 1500), rng), sampling=offstat.Sampling(chains=2))
        errors.append((found["estimate"] - [0, 0.03, 1, 0.5]) / found["sd"])
    assert np.abs(np.mean(errors, axis=0)).max() < 4 / np.sqrt(12)
    assert 0.6 < np.std(errors) < 1.4


def test_published_design_effects_widen_a_households_mean(survey):
    survey["owner"] = survey["tenure"] == "owner"
    release = offstat.recode(survey, column="age", width=5).cleared_for_public(
        columns=["owner", "region"], weight="weight", household="household"
    )
    for column, by in (("owner", []), ("age", []), ("owner", ["region"])):
        found = offstat.mean(release, column=column, by=by, seed=1).summary()["sd"]
        truth = offstat.mean(
            survey, column=column, by=by, weight="weight", cluster="household"
        ).summary()["sd"]
        assert found.mean() == pytest.approx(truth.mean(), rel=0.1)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ agee", {}, "Did you mean 'age'"),
        ("log(x) ~ age", {}, "undefined"),
        ("area ~ x", {}, "over two levels"),
        ("y ~ x", {"family": "binomial"}, "0 or 1"),
        ("y ~ x", {"weight": "w", "errors": "classical"}, "ignore weights"),
        ("y ~ log(sex)", {}, "must hold numbers"),
    ],
)
def test_bad_models_are_named(data, formula, options, message):
    with pytest.raises(InputError, match=message):
        fitted(data, formula, **options)
