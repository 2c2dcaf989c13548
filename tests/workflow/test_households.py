"""A household survey through `publish`: its structure, its limits, its review and its editions."""

import json
import shutil
import tomllib
from collections import Counter

import numpy as np
import pandas as pd
import pytest

import offstat
from offstat import InputError, UnsafeError
from offstat.cli.main import main

pytestmark = pytest.mark.filterwarnings("ignore::offstat.OffstatWarning")

JOB = """\
data = "people.csv"
household_data = "homes.csv"
keys = ["region", "age", "sex", "marital"]
amounts = ["income", "housing_benefit"]
keep = ["tenure", "activity"]
weight = "weight"
strata = "stratum"
household = "household"
publish_households = true
id = "person"
pointers = ["spouse"]
edits = ["age >= 18 or marital != 'married'"]
copies = 2
[applies]
activity = "age >= 16"
income = "age >= 16"
[derived]
household_income = "sum(income) + housing_benefit"
[calibrate]
sex = "input"
[limits]
correct = 0.2
dropped = 0.1
[[candidate]]
name = "bands"
steps = [
    { step = "recode", column = "age", width = 20, top = 60 },
    { step = "suppress" },
    { step = "add_noise", sd = 0.05 },
    { step = "recode", column = "income", top_quantile = 0.98, tail = "mean" },
]
[[estimand]]
statistic = "gini"
column = "household_income"
tolerance = 1
"""
OF_HOMES = ["household", "stratum", "region", "tenure", "housing_benefit", "weight"]
SECRET = "5" * 32


def write(folder, survey, job=JOB):
    survey[OF_HOMES].drop_duplicates().to_csv(folder / "homes.csv", index=False)
    survey.drop(columns=OF_HOMES[1:]).to_csv(folder / "people.csv", index=False)
    (folder / "job.toml").write_text(job)
    return folder / "job.toml"


def read(path):
    return pd.read_csv(path, na_values=["(not applicable)"], keep_default_na=False)


@pytest.fixture(scope="module")
def homes():
    survey = offstat.generate_survey(records=4000, seed=3)
    is_child = survey["age"] < 16
    return survey.assign(**{x: survey[x].mask(is_child) for x in ("activity", "income")})


@pytest.fixture(scope="module")
def run(homes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("households")
    choice = offstat.publish(write(folder, homes), out=folder / "out", secret=SECRET)
    return choice, folder / "out"


def test_every_roster_occurs_three_times_under_new_numbers(run, homes):
    data = read(run[1] / "public" / "data.csv")
    rows = data[["region", "age", "sex", "marital"]].agg("|".join, axis=1)
    rows += data["income"].isna().astype(str)
    assert (
        min(Counter(rows.groupby(data["household"]).agg(lambda x: tuple(sorted(x)))).values()) >= 3
    )
    assert data["household"].is_monotonic_increasing
    assert data["person"].tolist() == list(range(1, len(data) + 1))
    sizes = [frame.groupby("household").size().head(1000).to_numpy() for frame in (data, homes)]
    assert np.mean(sizes[0] == sizes[1]) < 0.35
    married = data[data["spouse"] > 0]
    partners = data.set_index("person").loc[married["spouse"]]
    assert partners["spouse"].tolist() == married["person"].tolist()
    assert set(married["marital"]) == {"married"}
    assert "stratum" not in data


@pytest.mark.parametrize("name", ["data.csv", "copy_1.csv", "copy_2.csv"])
def test_the_structure_holds_in_the_data_and_the_copies(run, name):
    data = read(run[1] / "public" / name)
    shared = data.groupby("household")[["region", "tenure", "housing_benefit", "weight"]]
    assert shared.nunique().max().max() == 1
    total = data.groupby("household")["income"].transform("sum") + data["housing_benefit"]
    assert np.allclose(total, data["household_income"], atol=0.006, rtol=0)
    if name == "data.csv":
        known = data[data["age"] != "(suppressed)"]
        assert (known["income"].isna() == known["age"].isin(["[0, 16)"])).all()
    else:
        assert (data["income"].isna() == (data["age"] < 16)).all()
        assert (data["activity"].isna() == (data["age"] < 16)).all()
        assert data.query("marital == 'married'")["age"].min() >= 18


def test_no_estimate_puts_a_child_to_work(run):
    table = offstat.tabulate(run[1] / "public", by=["age", "activity"], seed=1).table
    is_impossible = (table["age"] == "[0, 16)") != (table["activity"] == "not applicable")
    assert table["estimate"][is_impossible].max() == 0


def test_the_design_and_the_figures_are_kept(run, homes):
    choice, out = run
    totals = offstat.total(out / "public", by=["sex"], seed=1).summary()["estimate"]
    assert np.allclose(totals, homes.groupby("sex")["weight"].sum(), rtol=0.01)
    design = {"weight": "weight", "strata": "stratum", "cluster": "household"}
    official = offstat.gini(homes, column="household_income", **design).summary().iloc[0]
    (figure,) = choice.figures.to_dict("records")
    assert (figure["official"], figure["official sd"]) == pytest.approx(tuple(official[:2]))
    found = offstat.gini(out / "public", column="household_income").summary().iloc[0]
    assert found["sd"] == pytest.approx(official["sd"], rel=0.15)
    assert found["estimate"] == pytest.approx(figure["corrected"])
    assert set(choice.limits["limit"]) >= {"k", "correct", "tolerance"}


def test_a_draft_is_released_byte_for_byte_from_the_chosen_steps(run, tmp_path):
    job, out = run[1] / "confidential" / "chosen.toml", tmp_path / "draft"
    assert [x["name"] for x in tomllib.loads(job.read_text())["candidate"]] == ["bands"]
    assert main(["publish", str(job), "--out", str(out), "--draft", "--secret", SECRET]) == 0
    assert [path.name for path in out.iterdir()] == ["confidential"]
    assert not any(path.stat().st_mode & 0o077 for path in out.rglob("*.*"))

    edited = shutil.copytree(out, tmp_path / "edited")
    (edited / "confidential" / "draft" / "analyse.R").write_text("other")
    with pytest.raises(InputError, match="has been changed"):
        offstat.approve(edited)
    assert not (edited / "public").exists()

    assert main(["approve", str(out)]) == 0
    for path in (run[1] / "public").iterdir():
        assert (out / "public" / path.name).read_bytes() == path.read_bytes()
    receipt = json.loads((out / "confidential" / "released.json").read_text())
    assert [x[:7] for x in receipt["inputs"].values()] == ["sha256:"] * 2
    with pytest.raises(InputError, match="no draft"):
        offstat.approve(out)


def test_a_corrected_edition_shows_nothing_new_of_unchanged_records(run, homes, tmp_path):
    first, out = run
    corrected = homes[homes["household"] != 7].copy()
    earner = corrected.query("10_000 < income < 20_000 and household_size == 1").index[0]
    corrected.loc[earner, ["income", "household_income"]] += 500
    corrected.loc[corrected.query("25 < age < 35").index[:10], "age"] += 20
    job = write(
        tmp_path, corrected.sample(frac=1, random_state=1), JOB.replace("copies = 2", "copies = 0")
    )
    second = offstat.publish(job, out=tmp_path / "second", corrects=out)
    a, b = (x.release.data.set_index("person") for x in (first, second))
    a, b = a.align(b, join="inner", axis=0)
    for name in ("region", "age", "sex"):
        assert not (a[name].isna() & b[name].notna()).any()
    differs = (a["income"] != b["income"]) & a["income"].notna()
    assert a.index[differs].tolist() == [homes["person"][earner]]
    assert b["pseudo_cluster"].groupby(a["pseudo_cluster"]).nunique().max() == 1
    for step, again in zip(*(x.release.mechanism for x in (first, second)), strict=True):
        assert step == again or step.kind not in ("bands", "tail_codes", "derived")
    with pytest.raises(InputError, match="holds an input"):
        offstat.publish(job, out=out, corrects=out, force=True)


def test_two_editions_share_no_order(survey, secret, tmp_path):
    people = survey[["age", "person"]].head(500)
    for name, rows in ("all", people), ("fewer", people.iloc[1:]):
        offstat.recode(rows, column="age", width=5).save(
            tmp_path / name, exact=["person"], secret=secret
        )
    a, b = (read(tmp_path / name / "data.csv")["person"] for name in ("all", "fewer"))
    assert (
        np.mean(np.isin(a.diff().dropna() * 1000 + a[1:] + 1, b.diff().dropna() * 1000 + b[1:]))
        < 0.05
    )


def test_a_total_that_is_masked_beside_its_parts_is_refused(homes):
    steps = [{"step": "add_noise", "sd": 0.05}]
    steps += [{"step": "recode", "column": "income", "top_quantile": 0.98, "tail": "mean"}]
    choice = offstat.choose_release(
        homes,
        amounts=["income", "housing_benefit", "household_income"],
        population=200_000,
        household="household",
        publish_households=True,
        limits={"k": 1},
        candidates={"noise": steps},
    )
    assert "household_income restores" in choice.refusal


def test_a_records_risk_is_its_highest_over_the_amounts(homes, secret):
    def largest(amounts):
        choice = offstat.choose_release(
            homes,
            keys=["sex"],
            amounts=amounts,
            population=200_000,
            household="household",
            publish_households=True,
            limits={"k": 1},
            candidates={"noise": [{"step": "add_noise"}]},
            estimands=[{"by": "sex"}],
            secret=secret,
        )
        return choice.records["risk_released"]

    names = ["income", "housing_benefit"]
    assert np.allclose(largest(names), np.maximum(*(largest([name]) for name in names)))


def test_microaggregated_amounts_are_repeated_or_refused(survey, tmp_path):
    job = tmp_path / "job.toml"
    job.write_text(
        'data = "s.csv"\nkeys = ["sex"]\namounts = ["income"]\nkeep = ["tenure"]\nid = "person"\n'
        "population = 200000\ncopies = 0\nlimits.correct = 0.5"
    )

    def edition(frame, name, **options):
        frame.to_csv(tmp_path / "s.csv", index=False)
        return offstat.publish(job, out=tmp_path / name, **options).release

    survey = survey.head(600)
    first = edition(survey, "first")
    second = edition(
        survey.assign(tenure=survey["tenure"].shift(1).bfill()),
        "second",
        corrects=tmp_path / "first",
    )
    assert second.data["income"].equals(first.data["income"])
    assert second.mechanism[-1].scatters == first.mechanism[-1].scatters
    with pytest.raises(UnsafeError, match="were corrected"):
        edition(
            survey.assign(income=survey["income"] + (survey.index == 5)),
            "third",
            corrects=tmp_path / "first",
        )


@pytest.mark.parametrize(
    ("column", "row", "value", "message"),
    [
        ("income", "age == 3", 5.0, r"'income' breaks its rule 'age >= 16' in 1 row"),
        ("marital", "age == 3", "married", r"edit rule .* in 1 row"),
        ("household_income", "age == 3", 1.0, r"'household_income' differs .* in 1 row"),
        ("region", "age == 3", "Elsewhere", r"differ on 'region', in 1 row"),
        ("household", "age == 3", np.nan, r"'household' is blank in 1 row"),
        ("spouse", "age == 3", 1, r"'spouse' points to no member .* in 1 row"),
    ],
)
def test_input_that_breaks_its_structure(homes, column, row, value, message):
    broken = homes.astype({"household": float})
    broken.loc[broken.query(f"{row} and household > 5").index[0], column] = value
    job = tomllib.loads(JOB)
    names = ("keys", "amounts", "weight", "household", "publish_households", "id", "pointers")
    options = {name: job[name] for name in (*names, "edits", "applies", "derived", "limits")}
    with pytest.raises(InputError, match=message):
        offstat.choose_release(broken, household_columns=["region"], **options)


def test_each_limit_is_checked_for_each_intruder(homes):
    limits = {
        "record_risk": 1e-6,
        "household_risk": 0.9,
        "diversity": 2,
        "area_population": {"region": 10_000},
        "blanks": 0.5,
        "subgroup": [
            {"name": "widowers", "where": "marital == 'widowed' and sex == 'male'", "blanks": 0.01}
        ],
    }
    choice = offstat.choose_release(
        homes,
        keys=["region", "age", "sex"],
        sensitive=["health"],
        weight="weight",
        household="household",
        limits=limits,
        scenarios=[
            {"name": "neighbour", "keys": ["region", "marital"], "limits": {"record_risk": 0.5}}
        ],
        candidates={"plain": [{"step": "suppress"}]},
        estimands=[{"by": ["age"], "cuts": {"age": [40]}, "tolerance": 1e-9}],
        seed=1,
    )
    met = choice.limits.set_index(["scenario", "limit", "subject"])["met"].to_dict()
    assert {key[:2] for key, is_met in met.items() if not is_met} == {
        *(("", x) for x in ("record_risk", "diversity", "area_population", "blanks", "tolerance"))
    }
    assert met["neighbour", "record_risk", ""]
    assert met["neighbour", "k", ""]
    assert not met["", "blanks", "age among widowers"]
    assert choice.release is None
    assert "broken" in choice.page().html()


def test_the_ladder_merges_small_areas_and_protects_a_household_column_once(homes):
    choice = offstat.choose_release(
        homes,
        keys=["region", "sex"],
        weight="weight",
        household="household",
        limits={"area_population": {"region": 15_000}},
        calibrate={"sex": {"female": 100_000, "male": 98_000}},
        seed=1,
    )
    data = choice.release.data
    assert data.groupby("region", observed=True)["weight"].sum().min() > 15_000
    assert np.allclose(data.groupby("sex")["weight"].sum(), [100_000, 98_000])
    randomised = offstat.choose_release(
        homes,
        keys=["region"],
        population=200_000,
        household="household",
        limits={"correct": 0.5},
        candidates={"pram": [{"step": "pram", "column": "region"}]},
    ).release.data
    assert (randomised["region"] != homes["region"]).mean() > 0.1
    assert randomised.groupby("household")["region"].nunique().max() == 1


def test_replicate_weights_replace_the_design(homes, secret):
    options = {"weight": "weight", "strata": "stratum"}
    release = offstat.choose_release(
        homes,
        keys=["sex"],
        keep=["tenure"],
        household="household",
        publish_households=True,
        replicates=128,
        limits={"correct": 0.5},
        secret=secret,
        **options,
    ).release
    assert len(release.design.replicates) == 128
    assert "stratum" not in release.named
    ours = offstat.tabulate(release, by=["tenure"]).table["sd"][0]
    official = offstat.tabulate(homes, by=["tenure"], cluster="household", **options).table["sd"][0]
    assert ours == pytest.approx(official, rel=0.2)


def test_pram_that_breaks_a_rule_is_not_published(homes):
    choice = offstat.choose_release(
        homes,
        keys=["age", "marital"],
        population=200_000,
        edits=["age >= 18 or marital != 'married'"],
        limits={"k": 1},
        candidates={"pram": [{"step": "pram", "column": "marital"}]},
    )
    assert 'breaks "age >= 18' in choice.refusal
