"""The tests that a column must pass before it is published."""

import numpy as np
import pytest

import offstat
from offstat import UnsafeError


@pytest.fixture
def extras(survey):
    rng, count = np.random.default_rng(1), len(survey)
    rent = rng.integers(300, 90_000, survey["household"].max() + 1)[survey["household"]]
    return survey.assign(
        code=[f"P{i}" for i in rng.permutation(count)],
        note=np.where(
            np.arange(count) == 7, "her brother is the mayor of the town where she was born", ""
        ),
        email=np.where(np.arange(count) == 7, "someone@example.org", "none"),
        bonus=np.where(rng.random(count) < 0.002, rng.integers(1000, 9000, count), 0),
        large_rent=np.where(
            (survey["household_size"] >= 3) & (survey["household"] % 20 == 0), rent, 0
        ),
    )


@pytest.mark.parametrize(
    "name", ["person", "household", "income", "code", "note", "email", "bonus", "large_rent"]
)
def test_identifying_columns_are_refused_unless_meant(extras, name, tmp_path):
    release = offstat.recode(extras, column="age", width=10)
    with pytest.raises(UnsafeError, match=f"'{name}'"):
        release.save(tmp_path / "out", columns=[name], household="household")
    assert not list(tmp_path.iterdir())
    release.save(tmp_path / "out", exact=[name])
    assert name in offstat.load_release(tmp_path / "out").data


def test_ordinary_columns_pass(sample, keys):
    ordinary = ["tenure", "health", "birth_country", "household_size", "occupation"]
    assert set(ordinary) < set(
        offstat.suppress(sample, keys=keys).cleared_for_public(columns=ordinary).named
    )


@pytest.mark.parametrize("jitter", [0, 0.002])
def test_a_weight_that_gives_the_region_is_refused(survey, keys, jitter):
    survey["weight"] *= 1 + jitter * np.random.default_rng(1).normal(size=len(survey))
    release = offstat.suppress(survey, keys=keys, importance=["age"])
    with pytest.raises(UnsafeError, match=r"weight restores \S+ values of region"):
        release.cleared_for_public(weight="weight")
    assert offstat.suppress(survey, keys=keys, locked=["region"]).cleared_for_public(
        weight="weight"
    )


def test_one_telling_value_is_enough_to_restore_a_blank(sample, keys):
    ferry = sample.assign(ferry=sample["region"] == "Islands")
    with pytest.raises(UnsafeError, match="ferry restores"):
        offstat.suppress(ferry, keys=keys, importance=["age"]).cleared_for_public(columns=["ferry"])


def test_columns_that_undo_bands_or_pram_are_refused(sample):
    data = sample.assign(cohort=sample["age"] // 5)
    with pytest.raises(UnsafeError, match="age hidden by recoding"):
        offstat.recode(data, column="age", width=10).cleared_for_public(columns=["cohort"])
    assert offstat.recode(data, column="age", width=5).cleared_for_public(columns=["cohort"])
    with pytest.raises(UnsafeError, match="region hidden by PRAM"):
        offstat.pram(data, column="region").cleared_for_public(columns=["stratum"])


@pytest.mark.parametrize("household", ["household", None])
def test_a_weight_that_marks_households_is_rounded(survey, household):
    own = np.random.default_rng(1).uniform(20, 90, survey["household"].max() + 1)
    survey["weight"] = own[survey["household"]]
    release = offstat.recode(survey, column="age", width=5).cleared_for_public(
        weight="weight", household=household
    )
    assert release.data.groupby("weight")["household"].nunique().min() >= 5
    assert release.data["weight"].sum() == pytest.approx(survey["weight"].sum())
    assert np.abs(release.data["weight"] / survey["weight"] - 1).max() < 0.1


@pytest.mark.parametrize("cuts", [[16, 25, 35, 45, 55, 65], [40]])
def test_a_weight_that_only_narrows_a_key_down_is_refused(sample, keys, cuts):
    oversampling = np.where(sample["person"] % 3, 1, 2.1)
    release = offstat.suppress(
        sample.assign(w=(20 + np.digitize(sample["age"], cuts)) * oversampling, plain=oversampling),
        keys=keys,
    )
    with pytest.raises(UnsafeError, match="of age hidden by suppression"):
        release.cleared_for_public(weight="w")
    assert release.cleared_for_public(weight="plain").design.weight == "plain"


def test_a_weight_that_splits_one_band_is_refused(people):
    release = offstat.recode(people.assign(w=20 + (people["age"] >= 18)), column="age", width=5)
    with pytest.raises(UnsafeError, match="hidden by recoding"):
        release.cleared_for_public(weight="w")


@pytest.mark.filterwarnings("ignore::offstat.OffstatWarning")
def test_a_key_of_another_set_is_tested_too(survey, keys):
    release = offstat.suppress(survey, keys=[keys, ["stratum", "tenure"]], importance=["age"])
    with pytest.raises(UnsafeError, match="stratum restores"):
        release.cleared_for_public()


@pytest.mark.filterwarnings("ignore::offstat.OffstatWarning")
def test_a_step_does_not_excuse_numbers_of_people_or_households(survey):
    survey["pooled"] = survey.groupby("household")["income"].transform("sum")
    for release in (
        offstat.recode(survey, column="person", bottom=0),
        offstat.recode(survey, column="pooled", top=90_000),
        offstat.suppress(survey, keys=["household"]),
        offstat.suppress(survey, keys=["person"], k=1),
    ):
        with pytest.raises(UnsafeError, match="each mark out"):
            release.cleared_for_public()
    assert offstat.recode(survey, column="income", top=90_000).cleared_for_public().named == [
        "income"
    ]


def test_household_amounts_are_found_without_household_numbers(extras):
    with pytest.raises(UnsafeError, match="large_rent"):
        offstat.recode(extras, column="age", width=5).cleared_for_public(columns=["large_rent"])


def test_a_method_refuses_a_step_that_it_cannot_allow_for(sample, keys):
    with pytest.raises(offstat.InputError, match="went through suppression"):
        offstat.assess_risk(offstat.suppress(sample, keys=keys), keys=keys, population=10**5)
