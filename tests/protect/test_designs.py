from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import offstat
from offstat import InputError, UnsafeError
from offstat.cli.main import main
from offstat.release.leaks import find_leaks

KEYS = ["region", "age", "sex", "marital"]
REAL = {"weight": "weight", "strata": "stratum", "cluster": "household"}


@pytest.fixture(scope="module")
def survey():
    return offstat.generate_survey(records=6000, seed=5)


@pytest.fixture(scope="module")
def margins(survey):
    """Totals of one population, which the weights miss."""
    true = survey["weight"] * np.where(survey["age"] > 50, 1.2, 0.9)
    bands = pd.cut(survey["age"], [0, 20, 60, 200], right=False).astype(str)
    both = true.groupby([survey["region"], survey["sex"]]).sum().unstack()
    return {"age": true.groupby(bands).sum().to_dict(), "region:sex": both.to_dict("index")}


def totals(release, by):
    return release.data.groupby(by, observed=True)["weight"].sum()


def test_raking_equals_iterative_fitting(survey):
    wanted = {
        name: (1.1 * survey["weight"] + survey["age"]).groupby(survey[name]).sum()
        for name in ("region", "marital")
    }
    fitted = survey["weight"]
    for name in list(wanted) * 50:
        fitted = fitted * survey[name].map(wanted[name] / fitted.groupby(survey[name]).sum())
    release = offstat.calibrate(survey, margins=wanted, weight="weight")
    assert release.data["weight"].to_numpy() == pytest.approx(fitted.to_numpy())


def test_households_get_one_weight_and_keep_both_kinds_of_margin(survey, margins, tmp_path):
    heads = survey.drop_duplicates("household")
    homes = (1.03 * heads.groupby("tenure")["weight"].sum()).to_dict()
    banded = offstat.recode(survey, column="age", width=10, weight="weight")
    release = offstat.calibrate(
        banded, margins=margins, household_margins={"tenure": homes}, household="household"
    )
    weight = release.data["weight"]
    assert (weight.groupby(survey["household"]).nunique() == 1).all()
    assert weight[survey["age"] < 20].sum() == pytest.approx(margins["age"]["[0, 20)"])
    assert totals(release, ["region", "sex"])["North", "male"] == pytest.approx(
        margins["region:sex"]["North"]["male"]
    )
    assert weight[heads.index].groupby(heads["tenure"]).sum().to_dict() == pytest.approx(homes)
    with pytest.raises(offstat.UnsafeError, match="under exact"):
        release.save(tmp_path / "out")
    release.save(tmp_path / "out", exact=["household"])
    known = offstat.total(tmp_path / "out", by=["sex"]).summary()
    assert (known["sd"] < 1e-6 * known["estimate"]).all()


def test_the_command_calibrates_by_household(survey, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    survey.to_csv("survey.csv", index=False)
    line = [
        "calibrate",
        "survey.csv",
        "--weight",
        "weight",
        "--household",
        "household",
        "--out",
        "out",
        "--margins",
    ]
    line.append("sex = { female = 150000, male = 140000 }")
    assert main(line) == 3
    assert "under exact" in capsys.readouterr().err
    assert main([*line, "--exact", "household"]) == 0
    assert offstat.load_release("out").data["household"].is_monotonic_increasing


def test_variances_allow_for_the_margins(people):
    people = people.assign(weight=50.0)
    margins = {name: people[name].value_counts().to_dict() for name in ("activity", "sex")}
    rng, found = np.random.default_rng(1), []
    for _ in range(60):
        sample = people.sample(2000, random_state=rng, replace=True)
        release = offstat.calibrate(sample, margins=margins, weight="weight")
        found.append(offstat.total(release, column="income").summary().iloc[0])
    found = pd.DataFrame(found)
    assert found["sd"].mean() == pytest.approx(found["estimate"].std(), rel=0.25)
    assert (
        found["sd"].mean()
        < 0.8
        * offstat.total(release.data, column="income", weight="weight").summary()["sd"].iloc[0]
    )


def test_the_calibrated_weight_does_not_tell_a_blank(survey, margins, secret, tmp_path):
    banded = offstat.recode(survey, column="age", width=20, weight="weight")
    blanked = offstat.suppress(banded, keys=[*KEYS, "education"])
    is_blank = blanked.data["region"].isna()
    with pytest.raises(UnsafeError, match="weight restores"):
        blanked.save(tmp_path / "out")
    release = offstat.calibrate(blanked, margins=margins)
    release.save(tmp_path / "out", secret=secret)
    assert is_blank.sum() > 100
    assert (
        release.data[is_blank].groupby([*KEYS, "education"], dropna=False)["weight"].nunique() == 1
    ).all()
    found = offstat.total(tmp_path / "out", by=["region"], seed=1).summary()["estimate"]
    assert found.to_dict() == pytest.approx(
        {k: sum(x.values()) for k, x in margins["region:sex"].items()}, rel=0.03
    )


def test_margins_follow_recoding_and_pram(survey, secret):
    wanted = (survey["weight"] + survey["age"]).groupby(survey["marital"]).sum()
    release = offstat.recode(
        survey, column="marital", groups={"wed": ["married"], "single": ["single"]}, other="was"
    )
    release = offstat.pram(release, column="marital", secret=secret)
    release = offstat.calibrate(release, margins={"marital": wanted}, weight="weight")
    found = offstat.total(release, by=["marital"]).summary()["estimate"]
    assert found["was"] == pytest.approx(wanted["divorced"] + wanted["widowed"])


@pytest.mark.parametrize(
    ("wanted", "message"),
    [
        (
            {"sex": {"male": 5}},
            r"'sex' is in none of its margin's classes, or in two, in [\d,]+ rows",
        ),
        ({"sex": {"male": 5, "female": 5, "other": 1}}, "a total but no records"),
        ({"sex": {"male": 5, "female": 5}, "tenure": {"owner": 9, "tenant": 9}}, "same population"),
        ({"sex": {"male": -5, "female": 5}}, "at least 0"),
        ({"sex:tenure": {"male": 5}}, "column by column"),
        ({}, "Give margins"),
    ],
)
def test_bad_margins(survey, wanted, message):
    with pytest.raises(InputError, match=message):
        offstat.calibrate(survey, margins=wanted, weight="weight")


def test_a_change_after_calibration_is_not_written(survey, margins, tmp_path):
    release = offstat.calibrate(survey, margins=margins, weight="weight")
    edited = replace(
        release, table=release.table.with_numbers("weight", survey["weight"].to_numpy())
    )
    with pytest.raises(UnsafeError, match="misses the totals"):
        edited.save(tmp_path / "out")


@pytest.mark.parametrize("make", [offstat.pseudo_design, offstat.replicate_weights])
def test_stand_ins_give_the_real_designs_errors(survey, make, secret, tmp_path):
    release = make(survey, weight="weight", strata="stratum", household="household", secret=secret)
    release.save(tmp_path / "out", columns=["tenure", "age"], exact=["income", "household"])
    public = offstat.load_release(tmp_path / "out")
    assert "stratum" not in public.data
    for function, options in (
        (offstat.total, {"column": "income"}),
        (offstat.gini, {"column": "income"}),
        (offstat.tabulate, {"by": ["tenure"]}),
        (offstat.regress, {"formula": "income ~ age + tenure"}),
    ):
        found, true = function(public, **options), function(survey, **REAL, **options)
        assert found.summary()["sd"].to_numpy() == pytest.approx(
            true.summary()["sd"].to_numpy(), rel=0.15
        )


def test_replicates_are_calibrated_too(survey, margins, secret):
    release = offstat.calibrate(survey, margins=margins, weight="weight")
    release = offstat.replicate_weights(release, replicates=20, strata="stratum", secret=secret)
    young = release.data.loc[survey["age"] < 20, list(release.design.replicates)].sum()
    assert young.to_numpy() == pytest.approx(np.full(16, margins["age"]["[0, 20)"]), rel=1e-6)


def test_pseudo_strata_do_not_follow_a_blanked_region(survey, secret):
    blanked = offstat.suppress(survey, keys=["region", "sex", "marital", "education", "occupation"])
    is_blank = blanked.data["region"].isna().to_numpy()
    assert is_blank.sum() > 100
    assert find_leaks("stratum", blanked.table.categories("stratum"), blanked.hidden)
    release = offstat.pseudo_design(blanked, strata="stratum", secret=secret)
    for name in release.design.names:
        assert not find_leaks(name, release.table.categories(name), release.hidden)
    # Whichever strata the blanked records come from, they are dealt in the same way.
    strata = survey["stratum"].to_numpy().copy()
    strata[is_blank] = np.roll(strata[is_blank], 7)
    table = blanked.table.with_column(
        "stratum", offstat.Table.of(pd.DataFrame({"x": strata})).categories("x")
    )
    hidden = tuple(
        replace(
            h,
            truth=offstat.Table.of(pd.DataFrame({"x": [s.split()[0] for s in strata]})).categories(
                "x"
            ),
        )
        if h.column == "region"
        else h
        for h in blanked.hidden
    )
    other = offstat.pseudo_design(
        replace(blanked, table=table, hidden=hidden), strata="stratum", secret=secret
    )
    assert other.data["pseudo_cluster"].equals(release.data["pseudo_cluster"])


@pytest.mark.parametrize("make", [offstat.pseudo_design, offstat.replicate_weights])
def test_stand_ins_that_rebuild_unpublished_households_are_refused(survey, make, tmp_path):
    release = make(survey, weight="weight", strata="stratum", household="household")
    with pytest.raises(UnsafeError, match="who lives together"):
        release.save(tmp_path / "out", columns=["region", "household_size"])


def test_protection_after_a_stand_in_is_not_written(survey, tmp_path):
    release = offstat.pram(offstat.pseudo_design(survey, strata="stratum"), column="health")
    with pytest.raises(UnsafeError, match="before the last of the protection"):
        release.save(tmp_path / "out")


def test_commands_and_scripts(survey, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    offstat.write_table(survey, "d.csv")
    margin = "sex = {male = 150000, female = 150000}"
    assert not main(
        [
            "calibrate",
            "d.csv",
            "--weight",
            "weight",
            "--margins",
            margin,
            "--columns",
            "region",
            "--out",
            "a",
        ]
    )
    assert not main(
        ["replicate-weights", "a", "--strata", "region", "--replicates", "8", "--out", "b"]
    )
    for folder, extra in ("a", "margins.csv"), ("b", "replicates.csv"):
        offstat.complete(folder, copies=2, seed=1).save(f"{folder}_copies")
        assert len(pd.read_csv(f"{folder}_copies/{extra}")) == len(survey)
        assert extra in (tmp_path / f"{folder}_copies" / "analyse.R").read_text()
        assert "weight_1" not in pd.read_csv(f"{folder}_copies/copy_1.csv")
