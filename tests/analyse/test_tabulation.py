import numpy as np
import pandas as pd
import pytest

import offstat
from offstat import InputError


def estimates(data, by, **options):
    return offstat.tabulate(data, by=by, seed=1, **options).summary()


def hits(data, people, by, **options):
    truth = people.groupby(by).size() / len(people)
    truth = truth[truth >= 0.005]
    found = estimates(data, by, **options).reindex(truth.index)
    return list((found["lower"] <= truth) & (truth <= found["upper"]))


def test_plain_shares_with_weights_and_blanks():
    data = pd.DataFrame({"x": [2, 1, 1, None], "w": [5, 1, 2, 2]})
    table = offstat.tabulate(data, by=["x"], weight="w").table
    assert list(table) == ["x", "estimate", "sd", "lower", "upper", "imputed"]
    assert table["x"].tolist() == [1, 2, "not answered"]
    assert table["estimate"].tolist() == pytest.approx([0.3, 0.5, 0.2])


def test_pram_is_undone_by_the_inverse_matrix(sample, secret):
    release = offstat.pram(sample, column="tenure", keep=0.6, secret=secret)
    seen = (release.data["tenure"] == "owner").mean()
    found = estimates(release, ["tenure"]).loc["owner"]
    assert found["estimate"] == pytest.approx((seen - 0.2) / 0.6)
    assert found["sd"] == pytest.approx(np.sqrt(seen * (1 - seen) / (len(sample) - 1)) / 0.6)


@pytest.mark.parametrize("strata", [None, "tenure"])
def test_intervals_cover_after_pram(people, strata):
    rng, corrected, naive = np.random.default_rng(1), [], []
    for _ in range(60):
        release = offstat.pram(
            people.sample(3000, random_state=rng),
            column="education",
            strata=strata,
            secret=rng.bytes(16),
        )
        corrected += hits(release, people, ["education", "sex"])
        naive += hits(release.data, people, ["education", "sex"])
    assert 0.92 < np.mean(corrected) < 0.98
    assert np.mean(naive) < 0.8


def test_a_one_way_table_after_suppression_is_that_of_the_original(sample, keys, tmp_path):
    offstat.suppress(sample, keys=keys).save(tmp_path / "out")
    original = estimates(sample, ["age"])
    listed = original[original["estimate"] * len(sample) > 9.5]
    found = estimates(tmp_path / "out", ["age"])
    assert found.loc[listed.index].to_numpy() == pytest.approx(listed.to_numpy())
    assert found["estimate"].sum() == pytest.approx(1)


def test_cross_tables_cover_after_suppression(people, keys):
    rng, corrected, naive = np.random.default_rng(1), [], []
    people = people.assign(age=people["age"] // 3)
    for _ in range(4):
        release = offstat.suppress(people.sample(3000, random_state=rng), keys=keys)
        corrected += hits(release, people, ["age", "marital"])
        naive += hits(release.data.dropna(), people, ["age", "marital"])
    assert np.mean(corrected) >= 0.9
    assert np.mean(naive) < 0.75


@pytest.mark.parametrize("pram_first", [True, False])
def test_pram_and_suppression_chain_in_either_order(
    people, sample, keys, secret, pram_first, tmp_path
):
    def pram(data):
        return offstat.pram(data, column="region", secret=secret)

    def suppress(data):
        return offstat.suppress(data, keys=keys, importance=["age"])

    (suppress(pram(sample)) if pram_first else pram(suppress(sample))).save(
        tmp_path / "out", secret=secret
    )
    found = estimates(tmp_path / "out", ["region"])
    truth = people["region"].value_counts(normalize=True)
    assert (np.abs(found["estimate"] - truth) < 3.5 * found["sd"]).all()


def test_a_class_that_divides_a_band_gets_a_wide_interval(sample):
    release = offstat.recode(sample, column="age", width=10, top=80)
    for cuts, exact in (([20, 60], True), ([15, 65, 85], False)):
        found, original = (
            estimates(data, ["age"], cuts={"age": cuts}) for data in (release, sample)
        )
        assert np.allclose(found, original) == exact
        assert exact or (found["sd"] > 1.3 * original["sd"]).all()
        assert (
            (found["lower"] < original["estimate"]) & (original["estimate"] < found["upper"])
        ).all()


def test_groups_can_be_merged_or_divided(sample):
    merged = {"fine": ["very good", "good"], "poor": ["fair", "bad"]}
    release = offstat.recode(sample, column="health", groups=merged)
    direct = estimates(sample, ["health"], groups={"health": merged})
    pd.testing.assert_frame_equal(estimates(release, ["health"]), direct)
    parts = {"best": ["very good"], "rest": ["good", "fair", "bad"]}
    assert (estimates(release, ["health"], groups={"health": parts})["sd"] > 0.2).all()
    with pytest.raises(InputError, match="leave out"):
        estimates(release, ["health"], groups={"health": {"best": ["very good"], "worst": ["bad"]}})


def test_rare_ages_fall_in_the_class_that_has_room_for_them(sample, keys):
    sample = sample[(sample["age"] < 60) | (sample["person"] % 3 == 0)]
    cuts = {"age": [18, 40]}
    found = estimates(offstat.suppress(sample, keys=keys), ["age"], cuts=cuts)
    assert found.to_numpy() == pytest.approx(estimates(sample, ["age"], cuts=cuts).to_numpy())


def test_rare_levels_beyond_the_listed_ones_have_room(secret):
    data = pd.DataFrame({"age": np.repeat(np.r_[20:50, 60:80], [30] * 30 + [5] * 20)})
    found = estimates(offstat.pram(data, column="age", secret=secret), ["age"], cuts={"age": [60]})
    assert found["lower"].iloc[1] < 0.1 < found["upper"].iloc[1]


def test_a_level_that_is_rare_only_in_one_stratum_is_not_lost(sample, secret):
    release = offstat.pram(sample, column="age", strata="region", keep=0.9, secret=secret)
    found, truth = (
        estimates(data, ["age"], cuts={"age": [18, 65, 80]}) for data in (release, sample)
    )
    assert (np.abs(found["estimate"] - truth["estimate"]) < 2 * found["sd"]).all()


def test_withheld_counts_leave_room_for_a_level_that_is_not_visible():
    data = pd.DataFrame({"b": [0] * 900 + list(range(1, 101)), "c": ["u"] * 900 + ["v"] * 100})
    found = estimates(offstat.suppress(data, keys=["b"], linked={"b": ["c"]}), ["c"]).loc["u"]
    assert found["lower"] < 0.9 < found["upper"]


def test_groups_that_divide_a_top_code_get_a_wide_interval():
    release = offstat.recode(pd.DataFrame({"x": np.repeat(range(6), 100)}), column="x", top=3)
    found = estimates(release, ["x"], groups={"x": {"low": [0, 1, 2, 3], "high": [4, 5]}})
    assert found["estimate"].tolist() == pytest.approx([2 / 3, 1 / 3])
    assert (found["sd"] > 0.1).all()


def test_a_top_code_is_shown_as_one(sample):
    assert (
        estimates(offstat.recode(sample, column="age", top=80), ["age"]).index[-1] == "80 or more"
    )


@pytest.mark.parametrize("by", [["region"], ["tenure"], ["sex"], ["region", "tenure"]])
def test_published_design_effects_stand_in_for_households(survey, by):
    release = offstat.recode(survey, column="age", width=5).cleared_for_public(
        columns=["region", "tenure", "sex"],
        weight="weight",
        strata="stratum",
        household="household",
    )
    design = estimates(survey, by, weight="weight", strata="stratum", cluster="household")
    found = estimates(release, by)
    assert found["estimate"].to_numpy() == pytest.approx(design["estimate"].to_numpy())
    assert 0.9 < np.sqrt((found["sd"] ** 2).sum() / (design["sd"] ** 2).sum()) < 1.3


def test_where_no_correction_exists_it_refuses(sample):
    release = offstat.recode(
        offstat.pram(sample, column="household_size"), column="household_size", top=4
    )
    with pytest.raises(InputError, match="no correction exists"):
        estimates(release, ["household_size"])
    with pytest.raises(InputError, match="too large"):
        estimates(sample, ["person", "household"])
