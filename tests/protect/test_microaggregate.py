import numpy as np
import pandas as pd
import pytest

import offstat
from offstat import Blank, InputError, OffstatWarning, UnsafeError

XS = ["x", "y"]


@pytest.fixture
def firms():
    rng = np.random.default_rng(1)
    x = rng.lognormal(size=300)
    return pd.DataFrame(
        {
            "x": x,
            "y": x + rng.normal(size=300),
            "kind": rng.choice(list("abc"), 300),
            "w": rng.integers(1, 9, 300),
        }
    )


def masked(data, **options):
    return offstat.microaggregate(data, **{"columns": XS, "seed": 1, **options}).data


@pytest.mark.parametrize("method", ["search", "mdav", "hypercube"])
def test_values_become_the_means_of_groups_of_k(firms, method):
    release = offstat.microaggregate(firms, columns=XS, k=4, method=method, seed=1)
    group = release.data.groupby(XS).ngroup()
    assert group.value_counts().min() >= 4
    assert release.data[XS].to_numpy() == pytest.approx(
        firms.groupby(group)[XS].transform("mean").to_numpy()
    )
    errors = ((firms[XS] - release.data[XS]) ** 2).mean() / firms[XS].var(ddof=0)
    assert release.measures["loss"] == pytest.approx(100 * errors.mean())
    assert 0.8 < release.measures["affinity"] <= 1


def test_every_option_changes_the_result_as_it_says(firms):
    assert masked(firms).groupby(XS)["kind"].nunique().max() > 1
    assert masked(firms, strata="kind").groupby(XS)["kind"].nunique().max() == 1
    medians = masked(firms, centre="median")
    assert medians[XS].to_numpy() == pytest.approx(
        firms.groupby(medians.groupby(XS).ngroup())[XS].transform("median").to_numpy()
    )
    totals = firms["w"] @ firms[XS]
    assert (firms["w"] @ masked(firms, weight="w")[XS]).tolist() == pytest.approx(totals.tolist())
    assert (firms["w"] @ masked(firms)[XS]).tolist() != pytest.approx(totals.tolist())
    sse, hellinger, mdav = (
        offstat.microaggregate(firms, columns=XS, k=10, seed=1, **options).measures
        for options in ({}, {"criterion": "hellinger"}, {"method": "mdav"})
    )
    assert sse["loss"] < min(hellinger["loss"], mdav["loss"])
    assert hellinger["affinity"] > sse["affinity"]


def test_a_weighted_mean_cannot_be_solved_for_whole_amounts():
    rng, light, heavy = np.random.default_rng(1), 30_931, 66_124
    x = rng.lognormal(10, 0.7, 600).round()
    data = pd.DataFrame({"x": x, "y": 2 * x + 5, "w": rng.choice([light, heavy], 600) / 1000})
    public = masked(data, weight="w")
    solved = []
    for mean, group in public.groupby("x"):
        true, is_light = data["x"][group.index], group["w"] < 50
        assert true.min() <= mean <= true.max()
        if is_light.sum() == 1:  # then light * its amount = the weighted sum, modulo heavy
            total = round(mean * group["w"].sum() * 1000)
            solved.append(total * pow(light, -1, heavy) % heavy == true[is_light].item() % heavy)
    assert len(solved) > 40
    assert sum(solved) <= 2
    assert public["y"].tolist() == pytest.approx((2 * public["x"] + 5).tolist())
    euros, cents = (masked(data.assign(x=n * x), weight="w", method="mdav")["x"] for n in (1, 100))
    assert cents.tolist() == pytest.approx((100 * euros).tolist())


def test_weighted_means_are_not_in_the_plane_of_their_members():
    rng, parts = np.random.default_rng(1), list("abcde")
    data = pd.DataFrame(rng.lognormal(7, 0.5, (90, 5)).round(), columns=parts)
    data = data.assign(total=data.sum(axis=1), w=rng.uniform(20, 90, 90))
    names = [*parts, "total"]
    public = masked(data, columns=names, weight="w", method="mdav")
    for mean, group in public.groupby(parts):
        gaps = data.loc[group.index, parts].to_numpy() - mean
        assert np.linalg.svd(gaps, compute_uv=False)[-1] > 1e-3
    assert public[parts].sum(axis=1).tolist() == pytest.approx(public["total"].tolist(), 1e-12)
    assert (data["w"] @ public[names]).tolist() == pytest.approx(
        (data["w"] @ data[names]).tolist(), 1e-12
    )


def test_a_rare_income_is_not_given_away_by_its_exact_total(firms):
    data = firms.assign(y=0.0, w=firms["w"] + firms.index / 300)
    data.loc[:2, "y"] = 5200, 830, 12_900
    data = data.assign(z=data["x"] ** 2, total=data["x"] ** 2 + data["y"])
    names = [*XS, "z", "total"]
    release = offstat.microaggregate(data, columns=names, weight="w", method="mdav")
    public = release.data
    ratios = (data["w"] @ public[names]) / (data["w"] @ data[names])
    assert ratios["x"] == pytest.approx(1, 1e-12)
    assert 1e-7 < abs(ratios["y"] - 1) < 0.01
    assert (public["y"] + public["z"]).tolist() == pytest.approx(public["total"].tolist(), 1e-12)
    assert release.mechanism[-1].keeps_totals
    data.loc[0, "x"] = 0  # so that the three have no pattern of zeros in common
    apart = masked(data, columns=names, weight="w", method="mdav")
    assert abs((data["w"] @ apart["y"]) / (data["w"] @ data["y"]) - 1) > 1e-7


def test_blanks_stay_and_no_value_goes_out_alone(firms, tmp_path):
    firms.loc[:40, "x"] = np.nan
    firms.loc[[0, 100], "y"] = np.nan
    release = offstat.microaggregate(firms, columns=XS, seed=1)
    assert release.data[XS].isna().equals(firms[XS].isna())
    assert min(release.data[name].value_counts().min() for name in XS) >= 3
    assert release.data[XS].sum().tolist() == pytest.approx(firms[XS].sum().tolist())
    release.save(tmp_path / "out")
    lonely = offstat.microaggregate(firms.assign(x=firms["x"].where(firms.index == 50)), columns=XS)
    assert lonely.table.categories("x").is_blank(Blank.SUPPRESSED).sum() == 1


def test_k_counts_households_for_amounts_that_they_share(survey):
    survey["rent"] = np.random.default_rng(1).lognormal(6, 1, len(survey))[survey["household"]]
    with pytest.warns(OffstatWarning, match="give household"):
        assert (
            offstat.microaggregate(survey, columns=["rent"]).measures["groups of equal values"]
            > 100
        )
    data = masked(survey, columns=["rent"], household="household")
    assert data.groupby("rent")["household"].nunique().min() >= 3
    with pytest.raises(InputError, match="differ on 'income'"):
        masked(survey, columns=["income"], household="household")


def test_constant_collinear_and_single_columns_work(firms):
    data = firms.assign(one=1.0, total=firms["x"] + firms["y"])
    found = masked(data, columns=[*XS, "one", "total"])
    assert (found["one"] == 1).all()
    assert found["total"].tolist() == pytest.approx((found["x"] + found["y"]).tolist())
    assert masked(firms, columns=["x"], method="exact")["x"].nunique() <= 100


def test_the_guard_leaves_out_a_group_that_the_scatter_would_expose(firms):
    plain = pd.DataFrame(np.random.default_rng(1).normal(size=(300, 4)), columns=[*XS, "u", "v"])
    assert offstat.microaggregate(plain, columns=list(plain), seed=1).mechanism[0].flag is None
    firms.loc[7, "x"] = 1e4
    release, everything = (
        offstat.microaggregate(firms, columns=XS, seed=1, scatter=x) for x in ("guarded", "all")
    )
    flagged = release.data["x_flagged"]
    assert flagged[7]
    residuals = (firms[XS] - release.data[XS])[~flagged]
    assert np.array(release.mechanism[0].scatters[0].within) == pytest.approx(
        (residuals.T @ residuals).to_numpy()
    )
    assert everything.mechanism[0].scatters[0].within[0][0] > 1e7
    assert not offstat.microaggregate(firms, columns=XS, scatter="none").mechanism[0].scatters


def test_no_cross_product_singles_out_a_few_records(firms):
    firms["mark"] = np.where(firms.index < 2, "few", "many")
    firms["size"] = np.where(firms.index == 5, 1000, firms["w"])
    release = offstat.microaggregate(firms, columns=XS, seed=1, scatter="all")
    step = release.cleared_for_public(columns=["kind"], exact=["mark", "size"]).mechanism[0]
    terms = {(term.column, term.level) for term in step.scatters[0].terms}
    assert {("kind", "a"), ("kind", "b")} < terms
    assert not terms & {("mark", "few"), ("mark", "many"), ("size", None)}


def test_the_sums_do_not_determine_an_amount_that_few_people_have(survey):
    rng = np.random.default_rng(1)
    survey["rare"] = np.where(rng.random(len(survey)) < 0.01, rng.lognormal(8, 0.3, len(survey)), 0)
    release = offstat.microaggregate(survey, columns=["rare"], scatter="all")
    (scatter,) = (
        release.cleared_for_public(columns=["age", "region", "education"]).mechanism[0].scatters
    )
    holders = survey[release.data["rare"] != 0]
    sums = [
        holders[t.column] if t.level is None else holders[t.column].astype(str) == t.level
        for t in scatter.terms
    ]
    equations = np.column_stack(
        [*sums, pd.get_dummies(release.data["rare"][holders.index])]
    ).astype(float)
    assert np.diag(equations @ np.linalg.pinv(equations)).max() < 0.8


def test_one_large_household_is_not_taken_for_ten_records(survey):
    survey.loc[:9, "household"] = 0
    survey["rent"] = np.random.default_rng(1).normal(900, 99, len(survey))[survey["household"]]
    survey["large"] = survey["household"] == 0
    release = offstat.microaggregate(survey, columns=["rent"], household="household", scatter="all")
    assert not release.cleared_for_public(columns=["large"]).mechanism[0].scatters[0].terms


def test_the_order_of_the_sums_does_not_tell_which_record_came_first(firms):
    firms.loc[:99, "y"] = np.nan

    def listed(data):
        step = offstat.microaggregate(data, columns=XS, seed=1, scatter="all").mechanism[0]
        return [scatter.columns for scatter in step.scatters]

    assert listed(firms) == listed(firms[::-1]) == [("x",), ("x", "y")]


def test_a_flag_takes_no_existing_columns_name(firms):
    firms.loc[7, "x"] = 1e4
    assert masked(firms.assign(x_flagged=7))[["x_flagged", "x_flagged_2"]].loc[7].tolist() == [
        7,
        True,
    ]


def test_the_second_check_counts_the_groups(firms, tmp_path):
    release = offstat.microaggregate(firms, columns=XS)
    release.data.loc[0, "x"] = firms.loc[0, "x"]
    with pytest.raises(UnsafeError, match="fewer than 3 times"):
        release.save(tmp_path / "out")


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"x": ["a"] + [1] * 299}, {}, r"'x' must hold numbers, but has text in 1 row"),
        ({"y": [np.inf] + [1] * 299}, {}, "'y' is infinite"),
        ({}, {"k": 301}, "fewer than k"),
        (
            {"kind": ["z"] + ["a"] * 299},
            {"strata": "kind"},
            r"stratum of kind .* 1 row \(number 1\)",
        ),
        ({}, {"method": "exact"}, "one column"),
        ({}, {"centre": "mode"}, "no centre"),
    ],
)
def test_bad_input_is_named(firms, change, options, message):
    with pytest.raises(InputError, match=message):
        masked(firms.assign(**change), **options)


def test_a_weighted_total_of_one_group_is_never_public(firms):
    firms.loc[7, "x"] = 1e4
    weighted = firms.assign(w=np.random.default_rng(1).uniform(1, 9, len(firms)).round(3))
    release = offstat.microaggregate(weighted, columns=XS, weight="w", seed=1)
    shown = release.data
    assert shown.loc[shown["x_flagged"], XS[0]].nunique() >= 2
    errors = ((weighted[XS[0]] - shown[XS[0]]) * weighted["w"]).groupby(shown[XS[0]]).sum()
    assert (errors.abs() > 1e-7).mean() > 0.95
    assert errors.sum() == pytest.approx(0, abs=1e-6)
