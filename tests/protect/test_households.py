from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import offstat
from offstat import UnsafeError

KEYS = ["region", "age", "sex"]


def rosters(frame, keys=KEYS):
    rows = frame[keys].astype(object).fillna("?").astype(str).agg("|".join, axis=1)
    return rows.groupby(frame["household"].to_numpy()).agg(lambda x: tuple(sorted(x)))


@st.composite
def households(draw):
    person = st.tuples(st.integers(0, 4), st.integers(0, 1))
    home = st.tuples(st.integers(0, 2), st.lists(person, min_size=1, max_size=3))
    homes = draw(st.lists(home, min_size=1, max_size=12)) * draw(st.integers(1, 2))
    homes += [(size % 3, [(i, 0)] * size) for size in (1, 2, 3) for i in range(4)]
    rows = [(i, region, *x) for i, (region, members) in enumerate(homes) for x in members]
    return pd.DataFrame(rows, columns=["household", *KEYS])


@pytest.mark.filterwarnings("ignore::offstat.OffstatWarning")
@given(households(), st.integers(2, 4), st.booleans())
def test_k_counts_households_and_members_show_one_region(frame, k, published):
    shown = offstat.suppress(
        frame, keys=KEYS, k=k, household="household", publish_households=published
    ).data
    assert (shown[KEYS].fillna(frame[KEYS]) == frame[KEYS]).all(axis=None)
    assert shown.groupby("household")["region"].nunique(dropna=False).max() == 1
    assert shown.groupby(KEYS, dropna=False)["household"].nunique().min() >= k
    if published:
        assert min(Counter(rosters(shown)).values()) >= k


def test_only_what_tells_rosters_apart_is_blanked():
    frame = pd.DataFrame({"household": [1, 1, 2, 2, 3, 3], "age": [40, 5, 6, 40, 40, 7]})
    release = offstat.suppress(frame, keys=["age"], household="household", publish_households=True)
    assert release.data["age"].isna().tolist() == [False, True, True, False, False, True]


def test_a_household_of_a_rare_size_must_be_dropped(survey):
    options = {"keys": KEYS, "household": "household", "publish_households": True}
    survey = survey[survey["household"] <= 200]
    with pytest.raises(UnsafeError, match="too few others of the same size"):
        offstat.suppress(survey, k=20, **options)
    fewer = offstat.drop_households(survey, household="household", larger_than=4, weight="weight")
    assert fewer.data["household_size"].max() == 4
    assert fewer.data["weight"].sum() == pytest.approx(survey["weight"].sum())
    assert (
        fewer.mechanism[0].households == survey.query("household_size > 4")["household"].nunique()
    )


def test_a_swap_keeps_each_regions_households_and_people(survey, secret):
    swapped = offstat.swap_households(
        survey, column="region", keys=KEYS, household="household", weight="weight", secret=secret
    ).data
    by = ["region", "household_size"]
    pd.testing.assert_series_equal(*(x.groupby(by)["weight"].sum() for x in (swapped, survey)))
    assert swapped.groupby("household")["region"].nunique().max() == 1
    moved = (swapped["region"] != survey["region"]).groupby(survey["household_size"] > 2).mean()
    assert moved[True] > 0.5


def test_a_weight_is_published_only_if_it_was_swapped_too(survey, secret):
    options = {"column": "region", "keys": ["sex", "marital"], "household": "household"}
    moved = offstat.swap_households(survey, weight="weight", secret=secret, **options)
    moved.cleared_for_public()
    with pytest.raises(UnsafeError, match="weight restores"):
        offstat.swap_households(survey, secret=secret, **options).cleared_for_public(
            weight="weight"
        )


def test_roster_risk_against_the_population(people):
    people = people.assign(age=people["age"] // 5)
    own = rosters(people)
    true = 1 / own.map(own.value_counts())
    sample = people[people["household"] % 20 == 0]
    found = offstat.assess_risk(
        sample,
        keys=KEYS,
        population=len(people),
        household="household",
        publish_households=True,
        seed=1,
    )
    truth = true[sample["household"].unique()].sum()
    assert 0.85 < found.summary().loc["reidentifications", "estimate"] / truth < 1.15
    assert found.records.groupby(sample["household"])["risk"].nunique().max() == 1


def test_a_census_of_rosters_is_counted_exactly(survey):
    found = offstat.assess_risk(
        survey, keys=KEYS, population=len(survey), household="household", publish_households=True
    )
    own = rosters(survey)
    assert found.records["fk"].tolist() == own.map(own.value_counts())[survey["household"]].tolist()


@pytest.mark.parametrize("total", ["household_income", "per_head"])
def test_a_total_that_gives_a_top_coded_part_is_refused(survey, tmp_path, total):
    survey = survey.assign(per_head=survey["household_income"] / survey["household_size"])
    coded = offstat.recode(survey, column="income", top=50_000)
    options = {"columns": ["household_size"], "household": "household"}
    with pytest.raises(UnsafeError, match=f"{total} restores .* of income .* derived"):
        coded.save(tmp_path / "out", exact=["housing_benefit", total], **options)
    noisy = survey["household_income"] * np.random.default_rng(1).lognormal(0, 1, len(survey))
    coded = offstat.recode(survey.assign(other=noisy), column="income", top=50_000)
    coded.save(tmp_path / "out", exact=["housing_benefit", "other"], **options)
