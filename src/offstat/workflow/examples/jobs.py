"""Examples of the main job, and of reading and writing."""

from dataclasses import replace
from pathlib import Path

import tomli_w

import offstat
from offstat.io.folders import PUBLIC
from offstat.workflow.examples.base import KEYS, SECRET, Example, Setting, call

ROLES = {
    "keys": ["age", "sex", "region"],
    "weight": "weight",
    "household": "household",
    "keep": ["tenure"],
    "limits": {"correct": 0.02},
}


def demo(given: Setting) -> Example:
    return call(out=given.folder / "demo", records=2000 * given.scale, force=True)


def init(given: Setting) -> Example:
    data = given.written(given.survey(), "survey.csv")
    return call(data, out=given.folder / "job.toml", force=True)


def publish(given: Setting) -> Example:
    return call(_job(given), out=given.folder / "release", force=True)


def approve(given: Setting) -> Example:
    out = given.folder / "draft"
    offstat.publish(_job(given), out=out, draft=True, force=True, secret=SECRET)
    return replace(call(out), obstacle=out / PUBLIC)


def choose_release(given: Setting) -> Example:
    blanking = {"step": "suppress", "k": 3}
    candidates = {
        f"{width}-year ages": [{"step": "recode", "column": "age", "width": width}, blanking]
        for width in (5, 10)
    }
    limits = {"correct": 0.02}
    return call(given.survey(), keys=KEYS, weight="weight", limits=limits, candidates=candidates)


def audit_release(given: Setting) -> Example:
    survey = given.survey()
    banded = offstat.recode(survey, column="age", width=5)
    public = offstat.suppress(banded, keys=KEYS).data[[*KEYS, "tenure"]]
    shuffled = public.sample(frac=1, random_state=given.seed).reset_index(drop=True)
    return call(shuffled, survey, keys=KEYS, weight="weight")


def load_release(given: Setting) -> Example:
    release, out = offstat.suppress(given.survey(), keys=KEYS), given.folder / "public"
    release.save(out, columns=["tenure"], secret=SECRET, force=True)
    return call(out)


def generate_survey(given: Setting) -> Example:
    return call(records=2000 * given.scale)


def read_table(given: Setting) -> Example:
    return call(given.written(given.survey(), "survey.csv"))


def write_table(given: Setting) -> Example:
    return call(given.survey(), given.folder / "survey.csv", force=True)


def _job(given: Setting) -> Path:
    data, job = given.written(given.survey(), "survey.csv"), given.folder / "job.toml"
    job.write_text(tomli_w.dumps({"data": data.name, **ROLES}), encoding="utf-8")
    return job
