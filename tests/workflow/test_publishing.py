import json
import tomllib

import numpy as np
import pandas as pd
import pytest

import offstat
from offstat import InputError, UnsafeError

JOB = """\
data = "survey.csv"
keys = ["age", "sex", "region", "marital"]
weight = "weight"
household = "household"
keep = ["tenure"]
[limits]
correct = 0.01
claims = 0.001
"""


@pytest.fixture
def job(survey, tmp_path):
    survey.to_csv(tmp_path / "survey.csv", index=False)
    (tmp_path / "job.toml").write_text(JOB)
    return tmp_path / "job.toml"


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_the_main_job(job, survey, keys, tmp_path):
    choice = offstat.publish(job, out=tmp_path / "out")
    public, confidential = tmp_path / "out" / "public", tmp_path / "out" / "confidential"
    kit = ["analyse.R", "analyse.do", "codebook.csv", *(f"copy_{i}.csv" for i in range(1, 6))]
    assert names(public) == [*kit, "data.csv", "datapackage.json", "report.html"]
    assert {
        "report.html",
        "records.csv",
        "candidates.csv",
        "job.toml",
        "secret.txt",
        "versions.json",
    } < {*names(confidential)}
    data = pd.read_csv(public / "data.csv", dtype=str, keep_default_na=False)
    assert sorted(data) == sorted([*keys, "tenure", "weight"])
    assert data.groupby(keys).size().min() >= 3
    assert (data["tenure"] == survey["tenure"]).mean() < 0.56
    assert choice.if_kept_known > choice.summary().loc["correct_after", "estimate"]
    secret = (confidential / "secret.txt").read_text().strip()
    text = "".join(path.read_text("utf-8") for path in public.iterdir())
    assert not [
        word for word in (secret, "survey.csv", "right matches", "household,") if word in text
    ]
    assert json.loads((confidential / "summary.json").read_text())["chosen"] == choice.chosen

    offstat.publish(job, out=tmp_path / "again", secret=secret, workers=1)
    for name in names(public):
        assert (tmp_path / "again" / "public" / name).read_bytes() == (public / name).read_bytes()


def test_if_nothing_is_safe_nothing_public_is_written_or_lost(job, tmp_path):
    offstat.publish(job, out=tmp_path / "earlier")
    before = (tmp_path / "earlier" / "public" / "data.csv").read_bytes()
    job.write_text(JOB + '[[candidate]]\nname = "as it is"\nsteps = []\n')
    with pytest.raises(UnsafeError, match=r"\[as it is\] Breaks k: .*; correct: .*; claims: "):
        offstat.publish(job, out=tmp_path / "out")
    assert names(tmp_path / "out") == ["confidential"]
    with pytest.raises(UnsafeError, match="left as it was"):
        offstat.publish(job, out=tmp_path / "earlier", force=True)
    assert (tmp_path / "earlier" / "public" / "data.csv").read_bytes() == before


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("keys =", "kyes =", "Did you mean 'keys'"),
        ('"marital"', '"martial"', "Did you mean 'marital'"),
        ('weight = "weight"', "", "Give weight or population"),
        ('weight = "weight"', "population = 100", "below the sample size"),
        ('weight = "weight"', 'weight = "income"', "zero or negative"),
        ("claims = 0.001", 'keep = ["health"]', "Move it above"),
        ("[limits]\ncorrect = 0.01\nclaims = 0.001", "", "never assumed"),
        ("survey.csv", "absent.csv", "Cannot read absent.csv"),
        ('["tenure"]', '"tenure"', "Expected array, got str for keep"),
        ("[limits]", "[limits", "not a job file"),
        ("claims = 0.001", '[[estimand]]\nby = ["health"]', "add it to keep"),
    ],
)
def test_a_faulty_job_names_its_remedy(job, tmp_path, old, new, message):
    job.write_text(JOB.replace(old, new))
    with pytest.raises(InputError, match=message) as caught:
        offstat.publish(job, out=tmp_path / "out")
    assert "\n" not in str(caught.value)
    assert names(tmp_path) == ["job.toml", "survey.csv"]


@pytest.mark.filterwarnings("ignore::offstat.OffstatWarning")
@pytest.mark.parametrize("records", [12, 600])
def test_small_files_with_a_level_named_other_are_published(job, survey, tmp_path, records):
    marital = np.select(
        [survey["person"] % 7 == 0, survey["person"] < 4],
        ["Other", survey["person"].astype(str)],
        survey["marital"],
    )
    survey.assign(marital=marital, weight=5000)[:records].to_csv(
        tmp_path / "survey.csv", index=False
    )
    offstat.publish(job, out=tmp_path / "out")
    assert len(pd.read_csv(tmp_path / "out" / "public" / "copy_1.csv")) == records


def test_init_writes_a_job_that_runs_once_its_limits_are_set(job, tmp_path):
    made = offstat.init(tmp_path / "survey.csv", out=tmp_path / "jobs" / "new.toml")
    text = made.read_text()
    assert tomllib.loads(text)["data"] == "../survey.csv"
    assert '"income": an identifier or exact amounts' in text
    with pytest.raises(InputError, match="never assumed"):
        offstat.publish(made, out=tmp_path / "out")
    made.write_text(text.replace("# correct =", "correct ="))
    assert offstat.publish(made, out=tmp_path / "out").release.design.weight == "weight"


def test_the_demo_leaves_a_job_that_can_be_run_but_not_overwritten(tmp_path):
    offstat.demo(out=tmp_path / "demo", records=2000)
    job = tmp_path / "demo" / "confidential" / "job.toml"
    with pytest.raises(InputError, match="holds an input"):
        offstat.publish(job, out=tmp_path / "demo", force=True)
    assert len(offstat.publish(job, out=tmp_path / "again").release.data) == 2000


@pytest.mark.parametrize("records", [1, 7, 3000])
def test_the_generator_makes_whole_households_of_any_size(records):
    survey = offstat.generate_survey(records=records, seed=1)
    homes = survey.groupby("household")
    assert len(survey) == records
    assert (homes[["stratum", "region", "weight", "tenure"]].nunique() == 1).all(axis=None)
    assert homes["person"].transform("size").equals(survey["household_size"])
    assert survey.equals(offstat.generate_survey(records=records, seed=1))
